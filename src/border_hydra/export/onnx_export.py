"""Exporting a policy as one ONNX file."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from border_hydra.agents.core.policy import Policy
from border_hydra.envs.spaces import Spaces
from border_hydra.envs.spaces.labels import Labels
from border_hydra.envs.wrapper_statistics import Statistics
from border_hydra.errors import InputError, require
from border_hydra.export.output import new_files
from border_hydra.export.traced_policy import (
    NO_ACTION,
    TracedPolicy,
    action_parts,
    column_names,
    quietly,
    trace_policy,
)

OPSET = 18
_ML = "ai.onnx.ml"


def export_onnx(
    policy: Policy, out: Path, statistics: Statistics | None = None, deterministic: bool = True
) -> list[Path]:
    """Write the policy to `out`, with any `NormalizeObservation` wrappers' `statistics` as metadata."""
    agent, spaces = policy.agent, policy.spaces
    require("onnxscript", "onnx", "export --format onnx")
    runtime = require("onnxruntime", "onnx", "export --format onnx")
    with new_files(out) as staging:
        traced = trace_policy(policy, deterministic, marks_invalid=True)
        names = [part.name for part in traced.inputs] + [f"state.{name}" for name in traced.state]
        names += [f"noise.{name}" for name in traced.noise]
        try:
            with quietly():
                exported = torch.onnx.export(
                    traced.program,
                    input_names=names,
                    output_names=[*traced.outputs, *(f"next_state.{name}" for name in traced.state)],
                    opset_version=OPSET,
                    dynamo=True,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(f"{type(agent).__name__}.act has no ONNX form: {reason}") from error
        assert exported is not None
        graph = exported.model.graph
        for value in (*graph.inputs, *graph.outputs):
            assert value.shape is not None
            value.shape = value.shape.copy()  # the original is frozen
            value.shape[0] = "batch"
        for node in graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        proto = exported.model_proto
        for name, values in (statistics or {}).items():
            proto.metadata_props.add(key=f"normalize_observation.{name}", value=json.dumps(values.tolist()))
        for key, columns in column_names(spaces).items():
            proto.metadata_props.add(key=key, value=json.dumps(columns))
        session = runtime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
        traced.check(session.run(traced.outputs, dict(zip(names, traced.example, strict=True))), "ONNX")
        _draw_noise_within(proto.graph, traced)
        (staging / out.name).write_bytes(_labelled(proto, traced, spaces).SerializeToString())
    return [out]


def _draw_noise_within(graph: Any, traced: TracedPolicy) -> None:
    """Replace the inputs of noise, with which the export was checked, by nodes that draw it."""
    from onnx import helper, numpy_helper

    for noise in reversed(traced.noise.values()):
        name = graph.input.pop().name
        graph.initializer.append(numpy_helper.from_array(np.array(noise.shape, np.int64), f"{name}.row"))
        nodes = [
            helper.make_node("Shape", [graph.input[0].name], [f"{name}.rows"], end=1),
            helper.make_node("Concat", [f"{name}.rows", f"{name}.row"], [f"{name}.shape"], axis=0),
            helper.make_node("ConstantOfShape", [f"{name}.shape"], [f"{name}.zeros"]),
            helper.make_node(f"Random{noise.kind.title()}Like", [f"{name}.zeros"], [name]),
        ]
        for node in reversed(nodes):
            graph.node.insert(0, node)


def _labelled(model: Any, traced: TracedPolicy, spaces: Spaces) -> Any:
    """Make the model take and give the dataset's labels, not their indices. A trace cannot hold text."""
    from onnx import TensorProto, helper, numpy_helper

    graph, before = model.graph, []

    def retyped(value: Any, kind: int) -> str:
        inner = f"{value.name}.place"
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [inner if name == value.name else name for name in names]
        value.type.tensor_type.elem_type = kind
        return inner

    for value, part in zip(graph.input, traced.inputs, strict=False):
        if isinstance(part.space, Labels):
            table: Any = {"keys_strings": part.space.labels, "values_int64s": range(part.space.n)}
            inner = retyped(value, TensorProto.STRING)
            before.append(helper.make_node("LabelEncoder", [value.name], [inner], domain=_ML, **table))
    if before:
        model.opset_import.append(helper.make_opsetid(_ML, 2))
    for node in before:
        graph.node.insert(0, node)
    for value, action in zip(graph.output, action_parts(spaces), strict=False):
        if isinstance(action.space, Labels):
            known, name = np.array(action.space.labels), value.name
            none = "" if known.dtype.kind == "U" else NO_ACTION
            labels = numpy_helper.from_array(np.array([*known.tolist(), none]), f"{name}.labels")
            inner = retyped(value, labels.data_type)
            graph.initializer.extend([labels, numpy_helper.from_array(np.array(-1), f"{name}.last")])
            graph.node.append(helper.make_node("Max", [inner, f"{name}.last"], [f"{name}.index"]))
            graph.node.append(helper.make_node("Gather", [labels.name, f"{name}.index"], [name]))
    return model
