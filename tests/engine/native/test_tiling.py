"""Large batches, which run in tiles, against PyTorch and against themselves on other numbers of threads."""

import random

import pytest
import torch
from torch.nn import functional as F

from border_hydra.engine.backends.native import compile_members
from border_hydra.engine.backends.native.fusion import without_repeats, without_unused
from border_hydra.engine.backends.native.steps import Product
from border_hydra.engine.backends.native.tiling import Tiles, tile
from border_hydra.engine.backends.native.trace import trace
from border_hydra.training.hardware import repeatable_torch
from tests.engine.native.cases import assert_as_in_pytorch, native_and_eager, with_gradients

WIDTH = 8


def in_halves(x, w):
    out = x.clone()
    out[: len(x) // 2] += x[len(x) // 2 :] @ w
    return out


# Each maps (rows, WIDTH) to the same. Some keep the rows apart, and the others mix them in some way.
LAYERS = {
    "product": lambda x, w: (x @ w).relu(),
    "transposed weights": lambda x, w: x @ w.T + w[0],
    "narrow": lambda x, w: x @ w[:, :2] @ w[:2],
    "ensemble": lambda x, w: torch.bmm(x.expand(2, -1, -1), torch.stack([w, w.T])).relu().sum(0),
    "samples per row": lambda x, w: (x.view(-1, 2) @ w[:2]).view(len(x), 4, WIDTH).amax(1),
    "columns": lambda x, w: torch.cat([x[:, 5:], x[:, :5] * w[0, :5]], 1),
    "by columns": lambda x, w: (w @ x.T).relu().T.contiguous(),
    "per row": lambda x, w: x * x.gather(1, (x[:, :1] > 0).long()),
    "batch sum": lambda x, w: x - x.sum(0).clamp(-2, 2),
    "batch maximum": lambda x, w: x + x.detach().amax() - x.detach().amin(0),
    "gram matrix": lambda x, w: x @ (x.T @ x).detach().sign(),
    "row by row": lambda x, w: (x[:, :2] @ x[:, 2:4].T).detach()[:, :WIDTH] + x,
    "shifted": lambda x, w: torch.cat([x[1:], x[:1]]) + x,
    "first row": lambda x, w: x * x[0],
    "reshaped": lambda x, w: x.T.reshape(-1, WIDTH) + x,
    "halves": in_halves,
    "sorted by PyTorch": lambda x, w: x + x.detach().sort(0).values,
}


def network(names):
    def forward(x, w):
        x = x @ w
        for name in names:
            x = LAYERS[name](x, w).clamp(-3, 3)
        return x

    def with_whole_gradients(x, w):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        out = forward(x, w)
        return out, *torch.autograd.grad((out * x.detach()).sum(), [x, w])

    return with_whole_gradients


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_random_networks_and_their_gradients_are_as_in_pytorch(seed):
    """The inputs are small whole numbers, so no rounding can tip a comparison."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    rows, names = rng.choice([512, 600, 1152, 1300]), rng.sample(list(LAYERS), len(LAYERS))
    cases = {}
    for start in range(0, len(names) if seed else 3, 3):
        x, w = (torch.randint(-1, 2, (n, WIDTH), generator=generator).float() for n in (rows, WIDTH))
        cases[", ".join(names[start : start + 3])] = network(names[start : start + 3]), x, w
    assert_as_in_pytorch(cases, rtol=1e-5, atol=1e-2)


def weighted_loss(x, weight, first, second, last):
    logits = F.elu(F.linear(x, first).tanh() @ second.T) @ last.T
    return (logits.log_softmax(1)[:, 0] * weight.detach()).sum() / weight.detach().sum()


def loss_arguments(rows, width=32):
    generator = torch.Generator().manual_seed(0)
    shapes = (rows, 5), (rows,), (width, 5), (width, width), (3, width)
    return [torch.rand(shape, generator=generator) - (len(shape) - 1) / 2 for shape in shapes]


def stages_of(rows):
    def gradients(tensors):
        return dict(zip("abc", with_gradients(weighted_loss)(*tensors)[3:], strict=True))

    return tile(without_unused(without_repeats(trace(gradients, loss_arguments(rows), []).steps)))


def test_a_loss_that_divides_by_a_sum_over_the_batch_still_has_all_its_products_in_one_stage():
    stages = [stage.steps if isinstance(stage, Tiles) else stage for stage in stages_of(4096)]
    counts = [sum(isinstance(step, Product) for step in steps) for steps in stages]
    assert sorted(counts)[-2:] == [0, 3 + 3 + 2]  # forward, the weights' gradients, the hidden layers'
    tiles = stages_of(4096)[counts.index(8)]
    assert max(tiles.per_tile.values()) < 4096 * 32 // tiles.count  # no hidden layer is kept for all rows


@pytest.mark.parametrize("rows", [256, 1031])
def test_a_batch_that_is_small_or_has_no_equal_parts_runs_whole(rows):
    assert not any(isinstance(stage, Tiles) for stage in stages_of(rows))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "width"), [(2560, 32), (100, 200)], ids=["tiles", "columns"])
def test_results_are_the_same_bit_for_bit_on_any_number_of_threads(rows, width):
    found = []
    for threads in (1, 2, 3):
        with repeatable_torch(threads):
            ours, eager = native_and_eager(
                {"loss": (with_gradients(weighted_loss), *loss_arguments(rows, width))}
            )
        torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-5)
        found.append(ours)
    torch.testing.assert_close(found[1:], found[:-1], rtol=0, atol=0)


def test_an_index_out_of_bounds_in_the_last_tile_is_reported():
    operands = [torch.ones(1, 1024, 4), torch.ones(1, 4, 3), torch.zeros(1, 1024, 1, dtype=torch.int64)]
    program = compile_members(lambda given: {"out": (given[0] @ given[1]).gather(2, given[2])}, operands)
    assert program()["out"].eq(4).all()
    operands[2][0, -1] = 3
    with pytest.raises(RuntimeError, match="out of bounds"):
        program()
