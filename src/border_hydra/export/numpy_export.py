"""Exporting a policy as a list of NumPy operations, with a copy of the module that runs them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, fx

from border_hydra.agents.core.policy import Policy
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.labels import Labels
from border_hydra.envs.wrapper_statistics import Statistics
from border_hydra.errors import InputError
from border_hydra.export import numpy_policy
from border_hydra.export.output import new_files, new_folder
from border_hydra.export.traced_policy import TracedPolicy, action_parts, column_names, quietly, trace_policy

_SAME_AS = {
    **dict.fromkeys(["view", "_unsafe_view"], "reshape"),
    **dict.fromkeys(["mm", "bmm"], "matmul"),
    **dict.fromkeys(["to", "_to_copy", "type_as", "clone", "contiguous", "detach", "alias"], "cast"),
}
_USE_ONNX = "Use --format onnx, which takes any network that can be traced."


def export_numpy(
    policy: Policy, out: Path, statistics: Statistics | None = None, deterministic: bool = True
) -> list[Path]:
    """Write NAME.py and NAME.npz if `out` is one of the two, else a folder with policy.py and policy.npz."""
    paired = out.suffix in (".py", ".npz")
    module, weights = ((out if paired else out / "policy").with_suffix(end) for end in (".py", ".npz"))
    with new_files(module, weights) if paired else new_folder(out) as staging:
        traced = trace_policy(policy, deterministic)
        arrays, program = _translate(traced, policy.spaces)
        arrays |= {f"normalize_observation.{name}": values for name, values in (statistics or {}).items()}
        np.savez(staging / weights.name, **arrays, program=np.array(json.dumps(program)))
        try:
            noise = traced.example[len(traced.example) - len(traced.noise) :]
            actions = numpy_policy.Policy(staging / weights.name)(**_nested_example(traced), noise=noise)
        except (TypeError, ValueError) as error:  # a known operator with an option that ours lacks
            raise InputError(f"The policy has no NumPy form: {error}. {_USE_ONNX}") from error
        traced.check([part.follow(actions) for part in action_parts(policy.spaces)], "NumPy")
        if names := _names_and_labels(traced, policy.spaces, program["output"]):
            np.savez(staging / weights.name, **arrays, program=np.array(json.dumps(program | names)))
        (staging / module.name).write_bytes(Path(numpy_policy.__file__).read_bytes())
    return [module, weights]


def _names_and_labels(traced: TracedPolicy, spaces: Spaces, output: Any) -> dict[str, Any]:
    """Return the names of the table's columns, and the labels of any categories, to be stored."""
    values = numpy_policy.nested(output, str)
    named = {part.follow(values): part.space for part in action_parts(spaces)}
    named |= {part.name: part.space for part in traced.inputs}
    labels = {name: space.labels for name, space in named.items() if isinstance(space, Labels)}
    return column_names(spaces) | ({"labels": labels} if labels else {})


def _nested_example(traced: TracedPolicy) -> Any:
    """Arrange the example's arrays as the exported policy's arguments, `obs` and any `mask`."""
    root: dict[Any, Any] = {}
    for part, array in zip(traced.inputs, traced.example, strict=False):
        *parents, last = part.path
        node = root
        for key in parents:
            node = node.setdefault(key, {})
        node[last] = array
    return root


def _outline(space: gym.Space, values: Iterator[str]) -> Any:
    """Arrange the names of the action's arrays as the space nests them, in a form that JSON keeps."""
    if isinstance(space, gym.spaces.Dict):
        return {"dict": [[key, _outline(part, values)] for key, part in space.spaces.items()]}
    if isinstance(space, gym.spaces.Tuple):
        return {"tuple": [_outline(part, values) for part in space.spaces]}
    return next(values)


def _translate(traced: TracedPolicy, spaces: Spaces) -> tuple[dict[str, Any], dict[str, Any]]:
    """Translate the graph into arrays and a program. Whatever is constant is stored as its result."""
    with quietly():  # with no decompositions, this only rewrites in-place operators as pure ones
        module = traced.program.run_decompositions({}).module()
    interpreter = fx.Interpreter(module, garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(*map(torch.from_numpy, traced.example), enable_io_processing=False)
    outputs: Any = module.graph.output_node().args[0]
    needed = set(outputs)
    for node in reversed(module.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)

    sources = module.graph.find_nodes(op="placeholder")
    varying = set(sources)
    arrays: dict[str, Any] = {}
    steps = []

    def encode(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [encode(item) for item in argument]
        if isinstance(argument, fx.Node):
            if argument not in varying:
                arrays[f"_{argument.name}"] = torch.as_tensor(interpreter.env[argument]).detach().numpy()
            return {"value": f"_{argument.name}"}
        if argument is None or isinstance(argument, int | float | str):
            return argument
        raise InputError(f"The policy has no NumPy form: an operator is given {argument}. {_USE_ONNX}")

    for node in module.graph.nodes:
        if node not in needed or varying.isdisjoint(node.all_input_nodes):
            continue
        varying.add(node)
        name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
        name = _SAME_AS.get(name, name)
        if name not in numpy_policy.OPERATIONS:
            raise InputError(f"The policy has no NumPy form: it uses PyTorch's {name}. {_USE_ONNX}")
        args, kwargs = (node.args[:1], {}) if name == "cast" else (node.args, node.kwargs)
        result = interpreter.env[node]
        steps.append(
            {
                "value": f"_{node.name}",
                "op": name,
                "args": encode(args),
                "kwargs": {key: encode(argument) for key, argument in kwargs.items()},
                "dtype": str(result.dtype).removeprefix("torch.") if isinstance(result, Tensor) else None,
            }
        )

    inputs = [
        {
            "value": f"_{node.name}",
            "name": part.name,
            "path": part.path,
            "shape": part.shape,
            "dtype": part.dtype,
            "categories": part.categories,
        }
        for node, part in zip(sources, traced.inputs, strict=False)
    ]
    results = iter([output["value"] for output in encode(outputs)])
    action, renewed = _outline(spaces.action, results), list(results)
    memory = slice(len(inputs), len(inputs) + len(traced.state))
    state = [
        {"value": f"_{node.name}", "next": value, "shape": blank.shape[1:], "dtype": blank.dtype.name}
        for node, value, blank in zip(sources[memory], renewed, traced.example[memory], strict=True)
    ]
    noise = [
        {"value": f"_{node.name}", "kind": each.kind, "shape": each.shape}
        for node, each in zip(sources[memory.stop :], traced.noise.values(), strict=True)
    ]
    program = {"inputs": inputs, "state": state, "noise": noise, "steps": steps, "output": action}
    return arrays, program | {"policy_key": spaces.policy_key, "whole_keys": spaces.keys_of_whole}
