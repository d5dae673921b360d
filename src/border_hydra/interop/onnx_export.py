"""The policy as one ONNX file."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from border_hydra.agents.base import Agent
from border_hydra.envs.spaces import Spaces
from border_hydra.errors import InputError, require
from border_hydra.interop.output import new_files
from border_hydra.interop.traced_policy import trace_policy

OPSET = 18


def export_onnx(agent: Agent, spaces: Spaces, out: Path) -> list[Path]:
    require("onnxscript", "onnx", "export --format onnx")
    runtime = require("onnxruntime", "onnx", "export --format onnx")
    with new_files(out) as staging:
        traced = trace_policy(agent, spaces)
        names = [part.name for part in traced.inputs]
        try:
            with _quiet():
                exported = torch.onnx.export(
                    traced.program,
                    input_names=names,
                    output_names=["action"],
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
            value.shape = type(value.shape)(["batch", *value.shape[1:]])
        for node in graph.all_nodes():
            node.metadata_props.clear()  # stack traces, with this machine's paths
        model = exported.model_proto.SerializeToString()

        session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
        traced.check(session.run(None, dict(zip(names, traced.example, strict=True)))[0], "ONNX")
        (staging / out.name).write_bytes(model)
    return [out]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about packages that no policy needs, and about its own internals."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
