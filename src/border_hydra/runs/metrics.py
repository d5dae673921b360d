"""Writes metrics.jsonl, which has one JSON object per line."""

import json
import math
import os
from pathlib import Path

from border_hydra.console import log


class MetricsFile:
    """Appends rows to a run's metrics.jsonl. A checkpoint stores its `size`, in bytes."""

    def __init__(self, run_dir: Path, keep_bytes: int = 0) -> None:
        """Open the file and cut it to `keep_bytes`, since a resume repeats the rows after its checkpoint."""
        path = run_dir / "metrics.jsonl"
        kept = path.read_bytes()[:keep_bytes] if keep_bytes and path.exists() else b""
        if len(kept) < keep_bytes or kept[-1:] not in (b"", b"\n"):
            log.warning(f"{path} was changed since the checkpoint, so it may have a gap.")
        self.size = kept.rfind(b"\n") + 1
        self._file = path.open("ab")
        self._file.truncate(self.size)

    def append(self, row: dict[str, float]) -> None:
        # JSON has no NaN or infinity.
        line = json.dumps({k: v if math.isfinite(v) else None for k, v in row.items()}).encode() + b"\n"
        self._file.write(line)
        self._file.flush()
        self.size += len(line)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
