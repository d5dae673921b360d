"""Runs many small functions as one native program, beside PyTorch."""

import torch

from border_hydra.engine.backends.native import compile_members


def native_and_eager(cases):
    """`cases` maps a name to a function and its arguments. Gives both ways' results, and arguments after."""
    operands = {
        name: [tensor[None].contiguous().clone() for tensor in args] for name, (_, *args) in cases.items()
    }

    def everything(given):
        results = {}
        for name, (function, *_) in cases.items():
            found = function(*(tensor[0] for tensor in given[name]))
            for index, each in enumerate(found if isinstance(found, tuple | list) else [found]):
                results[f"{name}: result {index}"] = each.detach()[None]
        return results

    def arguments(given):
        return {f"{name}: argument {i}": each for name, own in given.items() for i, each in enumerate(own)}

    copies = {name: [tensor.clone() for tensor in own] for name, own in operands.items()}
    program = compile_members(everything, operands)
    return program() | arguments(operands), everything(copies) | arguments(copies)


def assert_as_in_pytorch(cases, rtol=2e-5, atol=2e-5):
    torch.testing.assert_close(*native_and_eager(cases), rtol=rtol, atol=atol, equal_nan=True)


def with_gradients(function):
    """The result, and the gradients of an uneven sum of it."""

    def both(*args):
        args = [each.detach().requires_grad_(each.is_floating_point()) for each in args]
        result = function(*args)
        weights = torch.linspace(-1, 2, result.numel()).view(result.shape)
        trained = [each for each in args if each.requires_grad]
        return result, *torch.autograd.grad((result * weights).sum(), trained, materialize_grads=True)

    return both
