"""Keeps a copy of the replay buffers' observations on the GPU, so that a batch is sent as row numbers."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from border_hydra.buffers.buffer import Buffer
from border_hydra.buffers.replay import Replay
from border_hydra.engine.engine import Engine
from border_hydra.engine.inputs import Inputs, batch_layout
from border_hydra.runs import gpu_assignment

UPLOAD_BYTES = 2**26  # the most that is sent to the device at a time
SHARE_OF_FREE_MEMORY = 0.5  # for all the workers on a GPU; the rest is for their updates


def bytes_available(device: torch.device) -> float:
    """Return the bytes that observations may take on a device. On a CPU a copy would gain nothing."""
    if device.type != "cuda":
        return 0
    return worker_share(
        torch.cuda.mem_get_info(device)[0], torch.cuda.device_count(), gpu_assignment.current()
    )


def worker_share(free: int, gpus: int, slot: gpu_assignment.WorkerSlot) -> float:
    """Return this worker's part of the `free` bytes of a GPU that other workers may use too."""
    return SHARE_OF_FREE_MEMORY * free / slot.sharers(gpus)


class DeviceReplay:
    """Stores the observations of the dataset once, followed by those that each member has collected.

    The host still draws the rows and sums the n-step returns, so batches are the same with or without it.
    """

    def __init__(self, engine: Engine, replays: Sequence[Replay]) -> None:
        self._replays = replays
        self._dataset_rows = replays[0].dataset_rows
        shape, dtype = _layout(engine, replays)
        self._store = torch.zeros(shape, dtype=dtype, device=engine.device)
        self._rows_per_upload = max(1, UPLOAD_BYTES // self._store[:, 0].nbytes)
        self._uploaded = [0] * len(replays)  # each replay's count of transitions at the last upload
        self._batch = [tensor.flatten(0, 1) for tensor in engine.hand_over_observations()]

        rows_shape = 2, len(replays), len(engine.batches[0]["reward"])
        self._inputs = Inputs({"places": (rows_shape[1:], torch.int64)}, engine.device, rows_shape[0])
        self._rows = np.zeros(rows_shape, np.int64)
        self._offsets = replays[0].capacity * np.arange(len(replays))[:, None]
        self.batches = [
            {name: array for name, array in batch.items() if name not in ("obs", "next_obs")}
            | {"row": self._rows[0, member], "last_row": self._rows[1, member]}
            for member, batch in enumerate(engine.batches)
        ]
        for start in range(0, self._dataset_rows, self._rows_per_upload):
            self._upload({0: np.arange(start, min(start + self._rows_per_upload, self._dataset_rows))})

    def deliver(self) -> None:
        """Fill the update's observations from the rows that were sampled into `batches`, without waiting."""
        new = [replay.rows_since(count) for replay, count in zip(self._replays, self._uploaded, strict=True)]
        self._uploaded = [replay.collected for replay in self._replays]
        step = max(1, self._rows_per_upload // len(new))
        for start in range(0, max(map(len, new)), step):
            self._upload({member: rows[start : start + step] for member, rows in enumerate(new)})
        self._inputs.arrays["places"][...] = self._places(self._rows, self._offsets)
        self._inputs.send()
        for column, places, out in zip(self._store, self._inputs.tensors["places"], self._batch, strict=True):
            torch.index_select(column, 0, places.view(-1), out=out)

    def _places(self, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Turn a replay's row numbers into rows of the store."""
        return np.where(rows < self._dataset_rows, rows, rows + offsets)

    def _upload(self, rows_by_member: dict[int, np.ndarray]) -> None:
        # PyTorch reuses pinned memory only once the copies from it are done.
        store, count = self._store, sum(map(len, rows_by_member.values()))
        staged = torch.empty((2, count, *store.shape[2:]), dtype=store.dtype, pin_memory=store.is_cuda)
        places = torch.empty(count, dtype=torch.int64, pin_memory=store.is_cuda)
        start = 0
        for member, rows in rows_by_member.items():
            if len(rows):
                part = slice(start, start + len(rows))
                self._replays[member].read_observations(rows, *staged.numpy()[:, part])
                places.numpy()[part] = self._places(rows, self._offsets[member])
                start = part.stop
        places, staged = (tensor.to(store.device, non_blocking=True) for tensor in (places, staged))
        store.index_copy_(1, places, staged)


def _layout(engine: Engine, replays: Sequence[Replay]) -> tuple[tuple[int, ...], torch.dtype]:
    """Return the store's type and its shape, (2, rows, ...): observations, then next observations."""
    rows = replays[0].dataset_rows + len(replays) * replays[0].capacity
    shape, dtype = batch_layout(engine.agents[0], rows)["obs"]
    return (2, *shape), dtype


def keep_on_device(engine: Engine, buffers: Sequence[Buffer]) -> DeviceReplay | None:
    """Copy the observations to the device, or return None if they do not fit or are not replayed."""
    replays = [buffer for buffer in buffers if isinstance(buffer, Replay)]
    if not replays:
        return None
    shape, dtype = _layout(engine, replays)
    return (
        DeviceReplay(engine, replays)
        if math.prod(shape) * dtype.itemsize <= bytes_available(engine.device)
        else None
    )
