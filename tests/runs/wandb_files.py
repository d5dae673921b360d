"""Reads W&B's offline files, for which W&B has no Python reader.

A file is a 7-byte header and then a LevelDB log: blocks of 32 KiB, holding chunks that each start with a
checksum, a length and whether they are a whole record or its first, a middle or its last part.
"""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK = 32768
FILE_HEADER = 7
CHUNK_HEADER = struct.Struct("<IHB")
WHOLE, LAST = 1, 4


@dataclass
class OfflineRun:
    """A run as W&B would show it after a sync. A resumed run has one file per process."""

    id: str = ""
    name: str = ""
    project: str = ""
    group: str = ""
    sweep: str = ""
    tags: list = field(default_factory=list)
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    axes: dict = field(default_factory=dict)  # a metric's name or pattern: its x-axis
    artifacts: list = field(default_factory=list)
    exit_code: int | None = None
    files: list = field(default_factory=list)


def read_records(path):
    data = Path(path).read_bytes()
    assert data.startswith(b":W&B"), f"{path} is not a W&B file"
    position, parts = FILE_HEADER, []
    while position + CHUNK_HEADER.size <= len(data):
        left_in_block = BLOCK - position % BLOCK
        if left_in_block < CHUNK_HEADER.size:
            position += left_in_block
            continue
        _, length, kind = CHUNK_HEADER.unpack_from(data, position)
        start = position + CHUNK_HEADER.size
        position = start + length
        if position > len(data):  # the writer was killed
            return
        parts.append(data[start:position])
        if kind in (WHOLE, LAST):
            yield Record.FromString(b"".join(parts))
            parts = []


def read_offline_run(run_dir):
    """The one W&B run in a run folder."""
    files = sorted(
        Path(run_dir).glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns
    )
    assert files, f"{run_dir} holds no offline W&B run"
    run = OfflineRun(files=files)
    for path in files:
        run.exit_code = None
        for record in read_records(path):
            _apply(record, run)
    return run


def _apply(record, run):
    match record.WhichOneof("record_type"):
        case "run":
            assert run.id in ("", record.run.run_id), "the folder holds more than one W&B run"
            run.id, run.name, run.project = record.run.run_id, record.run.display_name, record.run.project
            run.group, run.sweep, run.tags = record.run.run_group, record.run.sweep_id, list(record.run.tags)
            _update(run.config, record.run.config.update)
        case "config":
            _update(run.config, record.config.update)
        case "history":
            run.history.append(_update({}, record.history.item))
        case "summary":
            _update(run.summary, record.summary.update)
        case "metric":
            run.axes[record.metric.name or record.metric.glob_name] = record.metric.step_metric
        case "artifact":
            run.artifacts.append(record.artifact)
        case "exit":
            run.exit_code = record.exit.exit_code
    run.config.pop("_wandb", None)


def _update(target, items):
    for item in items:
        *parents, key = item.nested_key or [item.key]
        node = target
        for parent in parents:
            node = node.setdefault(parent, {})
        node[key] = json.loads(item.value_json)
    return target
