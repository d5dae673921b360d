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
from border_hydra.export.traced_policy import NO_ACTION, TracedPolicy, quietly, trace_policy

OPSET = 18
_ML = "ai.onnx.ml"


def export_onnx(policy: Policy, out: Path, statistics: Statistics | None = None) -> list[Path]:
    """Write the policy to `out`, with any `NormalizeObservation` wrappers' `statistics` as metadata."""
    agent, spaces = policy.agent, policy.spaces
    require("onnxscript", "onnx", "export --format onnx")
    runtime = require("onnxruntime", "onnx", "export --format onnx")
    with new_files(out) as staging:
        traced = trace_policy(policy, marks_invalid=True)
        names = [part.name for part in traced.inputs] + [f"state.{name}" for name in traced.state]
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
        session = runtime.InferenceSession(proto.SerializeToString(), providers=["CPUExecutionProvider"])
        traced.check(session.run(traced.outputs, dict(zip(names, traced.example, strict=True))), "ONNX")
        (staging / out.name).write_bytes(_labelled(proto, traced, spaces).SerializeToString())
    return [out]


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
    if isinstance(spaces.action, Labels):
        known = np.array(spaces.action.labels)
        none = "" if known.dtype.kind == "U" else NO_ACTION
        labels = numpy_helper.from_array(np.array([*known.tolist(), none]), "action.labels")
        inner = retyped(graph.output[0], labels.data_type)
        graph.initializer.extend([labels, numpy_helper.from_array(np.array(-1), "action.last")])
        graph.node.append(helper.make_node("Max", [inner, "action.last"], ["action.index"]))
        graph.node.append(helper.make_node("Gather", [labels.name, "action.index"], ["action"]))
    return model
