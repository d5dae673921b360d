"""The C++ kernels against PyTorch's, at every width of vector that this processor has."""

import math
import os
import platform
import random
import shutil

import pytest
import torch

from tests.engine.native.cases import assert_as_in_pytorch, native_and_eager

COMPILERS = ["g++", "clang++"]
if platform.machine() == "x86_64":
    COMPILERS += ["g++ -mno-avx512f", "g++ -mno-avx"]


@pytest.fixture(params=COMPILERS, autouse=True)
def _compiler(request, monkeypatch):
    if not shutil.which(request.param.split()[0]):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setitem(os.environ, "CXX", request.param)


def product_cases(seed=0, count=24):
    """Small whole numbers, whose sums are exact in any order."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    lengths = [1, 2, 3, 5, 6, 7, 12, 16, 17, 31, 33, 64, 65, 83, 130]
    layouts = {
        "rows": (lambda m, n: (m, n), lambda x: x),
        "columns": (lambda m, n: (n, m), lambda x: x.mT),
        "gaps": (lambda m, n: (m + 1, 2 * n + 70), lambda x: x[:, 1:, 70::2]),
        "wide": (lambda m, n: (m, n + 70), lambda x: x[:, :, 3:-67]),
    }
    cases = {}
    for _ in range(count):
        (m, k, n), (left, right), groups = (
            rng.choices(lengths, k=3),
            rng.choices([*layouts], k=2),
            rng.randint(1, 2),
        )
        shapes = (groups, *layouts[left][0](m, k)), (groups, *layouts[right][0](k, n)), (n,), (groups, m, n)

        def layer(a, b, bias, mask, left=layouts[left][1], right=layouts[right][1]):
            return torch.ops.aten.threshold_backward(torch.baddbmm(bias, left(a), right(b)).relu(), mask, 0)

        tensors = [torch.randint(-4, 5, shape, generator=generator).float() for shape in shapes]
        cases[f"{groups}×{m}×{k}×{n}, {left} by {right}"] = layer, *tensors
    return cases


@pytest.mark.slow
def test_products_of_odd_shapes_and_layouts_are_exact():
    assert_as_in_pytorch(product_cases(), rtol=0, atol=0)


def test_products_with_few_outputs_are_exact():
    generator = torch.Generator().manual_seed(0)
    shapes = [(128, 64, 1), (48, 32, 2), (1, 256, 80), (35, 16, 6), (130, 48, 3)]
    cases = {
        f"{m}×{k}×{n}": (
            lambda x, w: (x @ w.T, (x @ w.T).T @ x),
            *(torch.randint(-4, 5, (rows, k), generator=generator).float() for rows in (m, n)),
        )
        for m, k, n in shapes
    }
    assert_as_in_pytorch(cases, rtol=0, atol=0)


def function_cases():
    sizes = torch.cat(
        [torch.logspace(-37, 38, 3001), torch.linspace(0, 4, 2001), torch.linspace(4, 110, 1001)]
    )
    x = torch.cat([sizes, -sizes, torch.tensor([math.inf, -math.inf, math.nan, 2e-38, 1.0, -1.0])])
    names = ["exp", "expm1", "log", "log1p", "tanh", "atanh", "sigmoid", "erf", "sin", "cos"]
    names += ["sqrt", "rsqrt", "reciprocal", "abs", "relu"]
    angles = x[~(x.abs() > 1e5) | x.isinf()]
    cases = {name: (getattr(torch, name), angles if name in ("sin", "cos") else x) for name in names}
    return cases | {"elu": (torch.nn.functional.elu, x)}


def test_functions_are_right_to_a_few_last_places_over_their_whole_range():
    cases = function_cases()
    ours, _ = native_and_eager(cases)
    for name, (function, x) in cases.items():
        exact = function(x.double()).float()
        found = ours[f"{name}: result 0"][0]
        torch.testing.assert_close(
            found, exact, rtol=1e-6, atol=1e-37, equal_nan=True, msg=lambda m, n=name: n + m
        )


def test_tanh_reaches_one_and_never_passes_it():
    x = torch.cat([torch.linspace(5, 10, 100_001), torch.tensor([1e3, 3e38, math.inf])])
    found = native_and_eager({"tanh": (torch.tanh, torch.stack([x, -x]))})[0]["tanh: result 0"][0]
    assert found.abs().max() == 1
    assert found[:, -4:].tolist() == [[1] * 4, [-1] * 4]
