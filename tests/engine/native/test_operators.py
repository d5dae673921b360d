"""What a native program computes, against PyTorch."""

import math
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from border_hydra.engine.backends.native import compile_members
from border_hydra.engine.backends.native.fusion import fuse, without_repeats, without_unused
from border_hydra.engine.backends.native.steps import Product, TorchCall, Unsupported
from border_hydra.engine.backends.native.trace import trace
from tests.engine.native.cases import assert_as_in_pytorch, with_gradients

GENERATOR = torch.Generator().manual_seed(0)
X, Y = torch.randn(2, 19, 7, generator=GENERATOR)
CUBE = torch.randn(3, 18, 5, generator=GENERATOR)
IMAGES = torch.randn(2, 3, 9, 8, generator=GENERATOR), torch.randn(3, 3, 3, 3, generator=GENERATOR) / 4
INDEX = torch.randint(7, (19, 1), generator=GENERATOR)

DIFFERENTIABLE = {
    **{
        f.__name__: (f, 3 * X)
        for f in (F.elu, F.gelu, F.silu, F.softplus, F.leaky_relu, F.hardtanh, torch.abs)
    },
    **{f.__name__: (f, X, Y) for f in (F.mse_loss, F.smooth_l1_loss, F.huber_loss, torch.minimum, torch.div)},
    "tanh and sigmoid": (lambda x: x.tanh() + x.sigmoid(), 3 * X),
    "other ELUs": (lambda x: F.selu(x) + F.elu(x * 2, 0.5, inplace=True) + F.elu(x, -1.0), 3 * X),
    "in place": (lambda x: F.silu(x * 2, inplace=True).sigmoid_(), X),
    "softmax": (lambda x: x.softmax(1) + x.log_softmax(0), CUBE),
    "logsumexp": (lambda x: (90 * x).logsumexp(1) + x.logsumexp((0, 1), keepdim=True)[0], CUBE),
    "cross entropy": (lambda x, i: F.cross_entropy(x, i[:, 0], reduction="none"), X, INDEX),
    "layer norm": (lambda x, w, b: F.layer_norm(x, (7,), w, b), X, Y[0], Y[1]),
    "layer norm, turned": (lambda x: F.layer_norm(x.mT, (5, 18)), CUBE),
    "powers": (lambda x, y: x.abs() ** y + x**2 + x**3 + 2**y + x.abs() ** 0.5 + x.abs() ** 1.5, X, Y),
    "clamps": (lambda x, y: x.clamp(-0.5, 0.5) + x.clamp(min=y) + x.clamp(max=0.1), X, Y),
    "lerp": (lambda x, y: x.lerp(y, 0.3) + x.lerp(y, y.sigmoid()), X, Y),
    "choices": (lambda x, y: torch.where((x > 0) & ~(y < 0), x, y).masked_fill(y > 1, -3.0), X, Y),
    "sums": (lambda x: x.sum((0, 2)) + x.mean(0).sum(-1) + x.sum(1, keepdim=True).mean() + x.norm(), CUBE),
    "extremes": (
        lambda x: x.max(1).values + x.amin(1) + x.min(0, keepdim=True).values.sum(1) + x.max(),
        CUBE,
    ),
    "spread": (lambda x: x.std(0) + x.var((0, 1), correction=0) + x.std(), CUBE),
    "gather": (lambda x, i: x.gather(1, i) + x.gather(-1, torch.cat([i, i, 6 - i], 1)), X, INDEX),
    "joins": (lambda x, y: torch.stack([torch.cat([x, y[:, :2]], 1)[:, 1::2], y[:, 3:]], -1), X, Y),
    "parts": (lambda x: x[1, :, ::2] * x.unbind(0)[2].chunk(2, -1)[0], CUBE),
    "deep layer": (lambda x, w, b: F.linear(x, w[:, :5], b[:, 0]).tanh(), CUBE, X, Y),
    "scaled product": (lambda x, y: torch.addmm(y[:7], x.T, y, beta=0.5, alpha=2), X, Y),
    "PyTorch's own": (lambda x, w: F.conv1d(x.relu(), w[:4, :18, None]).sort(1).values.cumsum(2), CUBE, X.T),
    "indexing": (
        lambda x, i: x[torch.arange(19), i[:, 0]] + x[:, i[:3, 0]].topk(2).values.logsumexp(1),
        X,
        INDEX,
    ),
    "images": (
        lambda x, w: F.conv2d(F.max_pool2d(F.conv2d(x, w, padding=1).relu_(), 2), w).view(2, -1),
        *IMAGES,
    ),
    "doubles": (lambda x: (x.double().exp() * 1.1).float(), X),
}
TIES = torch.tensor([[1.0, 3, 3], [math.nan, 1, math.nan], [-math.inf] * 3, [0, math.inf, math.nan]])
BYTES = torch.arange(0, 256, 5, dtype=torch.uint8)
PLAIN = {
    "first of equals, and NaN": (
        lambda x: (x.argmax(1), *x.min(1), x.amax(0), x.argmin(0, keepdim=True)),
        TIES,
    ),
    "NaN survives": (
        lambda x: (x.clamp(0, 2), x.maximum(x * 0 + 1), torch.ones(3).minimum(x), x.relu()),
        TIES,
    ),
    "bytes": (lambda x: (x / 255, x + 200, x > 100, x.sum(), x.float().mean(), x.bool()), BYTES),
    "whole numbers": (lambda x: ((x * 3).long() // 2, (x * 3).int().abs().clamp(max=2), x.sign()), X),
    "truths": (
        lambda x: ((x > 0).sum(1), (x > 0) + (x < -1), (x > 0).any(0), (x > 0) * 0.5, (x > 0).amax(1)),
        X,
    ),
    "tests with other results": (lambda x: ((x * 3).long().ge_(0.5), (x / 9).sum(1, dtype=torch.bool)), X),
    "bytes beside a wider number": (lambda x: x > -1, BYTES),
    "given a place": (lambda x, y: torch.add(x, y, out=torch.empty(19, 7)) * 2, X, Y),
    "both zeros": (lambda x: (x.copysign(0.0), x.copysign(-0.0)), X),
    "a long mean": (lambda x: (x[0, 0] * 0 + 0.1).expand(2**22).mean(), X),
    "one hot": (lambda i: (F.one_hot(i[:, 0], 7), torch.zeros(19, 7).scatter_(1, i, 2.0)), INDEX),
    "added at a few places, and at many": (
        lambda x, i: [x.scatter_add(1, i.repeat(1, n), x[:, :1].repeat(1, n)) for n in (3, 17)],
        X,
        INDEX,
    ),
    "constants": (lambda x: x * torch.tensor([1.0, 2, 3, 4, 5, 6, 7]).mul_(2) + torch.arange(7) + Y, X),
    "nothing": (lambda x: (x[:0].sum(0), torch.cat([x[:0], x]), x[:, :0] @ x.T[:0]), X),
    "shifted in place": (lambda x: x[1:].copy_(x[:-1].clone()), X),
    "read before it is changed": (lambda x: (x.T * 2, x.add_(1).T * 2, x[0].zero_() + 1, x.T * 2), X),
}


def passes_of(function, *args):
    steps = trace(lambda given: dict(enumerate(function(*given))), args, []).steps
    return fuse(without_unused(without_repeats(steps)))


@pytest.mark.slow
def test_operators_and_their_gradients():
    assert_as_in_pytorch({name: (with_gradients(f), *args) for name, (f, *args) in DIFFERENTIABLE.items()})


def test_types_ties_and_aliases():
    assert_as_in_pytorch(PLAIN)


def test_only_unusual_operators_are_left_to_pytorch():
    for name, (function, *args) in DIFFERENTIABLE.items():
        steps = [each.steps[0] for each in passes_of(with_gradients(function), *args)]
        called = {step.operator for step in steps if isinstance(step, TorchCall)} - {"aten.linspace.default"}
        unusual = ("PyTorch's own", "indexing", "images", "doubles", "scaled product", "other ELUs")
        assert bool(called) == (name in unusual), (name, called)


def test_a_layer_is_one_pass_and_is_not_computed_twice():
    def twice(x, w, b):
        return [F.linear(x, w, b).relu() * F.linear(x, w, b).relu_()]

    (only,) = passes_of(twice, X, Y, Y[:, 0].clone())
    assert isinstance(only.steps[0], Product)


def random_function(seed):
    """Views, broadcasts, products and writes in place, mixed to tempt a wrong order or a wrong reuse."""

    def function(*args):
        rng, pool, n = random.Random(seed), list(args), len(args[0])
        views = [lambda x: x, lambda x: x, lambda x: x.T]
        spread = [*views, lambda x: x[1:2].expand(n, n), lambda x: x[:, 2:3], lambda x: x[0, 1]]
        for _ in range(30):
            a, b = rng.choice(views)(rng.choice(pool)), rng.choice(spread)(rng.choice(pool))
            kind = rng.randrange(8)
            if kind < 2:
                pool.append((a * b).clamp(-2, 2) if kind else (a - b).tanh())
            elif kind == 2:
                pool.append((a @ b.expand(n, n) / n + b).sin())
            elif kind == 3:
                pool.append(a * 0.5 + a.mean(rng.randrange(2), keepdim=True))
            elif kind == 4:
                pool.append((a.reshape(2, -1) * 0.7).view(n, n))
            elif kind == 5:
                a.mul_(0.5).add_(b.clone(), alpha=0.5)
            elif kind == 6:
                a[rng.randrange(2) :: 2].mul_(-0.9)
            else:
                pool.append(torch.cat([a[:, n // 2 :], a[:, : n // 2]], 1))
        return rng.sample(pool, 4)

    return function


@pytest.mark.slow
@pytest.mark.parametrize("side", [6, 50])
def test_random_programs(side):
    generator = torch.Generator().manual_seed(side)
    given = torch.randn(6, 3, side, side, generator=generator)
    assert_as_in_pytorch({seed: (random_function(side + seed), *args) for seed, args in enumerate(given)})


def test_an_index_out_of_bounds_is_an_error():
    index = INDEX[None].clone()
    program = compile_members(lambda given: {"q": given[0][0].gather(1, given[1][0])[None]}, [X[None], index])
    for wrong in (7, -1):
        index[0, 11] = wrong
        with pytest.raises(RuntimeError, match="out of bounds"):
            program()
    index[0, 11] = 6
    assert program()["q"][0, 11] == X[11, 6]


def test_a_write_through_a_view_of_a_convolution_is_left_to_inductor():
    def function(x, w):
        image = F.conv2d(x, w)
        return [image.view(2, -1).relu_(), image]

    with pytest.raises(Unsupported, match="view of an image"):
        passes_of(function, *IMAGES)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [torch.add(x, x, out=torch.empty(0)) * 2],
        lambda x: [torch.as_strided_scatter(x * 2, x[0], (7,), (1,), 7)],
    ],
)
def test_what_handles_storage_is_left_to_inductor(function):
    with pytest.raises(Unsupported, match=r"resizes|storage"):
        passes_of(function, X)


def test_recurrent_layers_attention_and_instance_norm():
    with torch.random.fork_rng(devices=[]):
        lstm, attention = nn.LSTM(5, 4), nn.TransformerEncoderLayer(5, 1, 8, dropout=0)
    functions = lambda x: lstm(x)[0], attention, F.instance_norm
    assert_as_in_pytorch({i: (with_gradients(f), CUBE) for i, f in enumerate(functions)}, atol=1e-4)


def test_a_tensor_that_is_closed_over_is_read_at_each_call():
    scale = torch.ones(40)
    program = compile_members(lambda x: {"y": x * scale[20:27]}, X[None])
    scale.fill_(3)
    assert torch.equal(program()["y"][0], 3 * X)
