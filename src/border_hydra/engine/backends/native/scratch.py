"""Places a program's intermediate results in its scratch memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from border_hydra.engine.backends.huge_pages import LINE
from border_hydra.engine.backends.native.steps import Buffer


class Use(NamedTuple):
    """Lists the buffers that one pass reads or writes."""

    buffers: list[Buffer]
    may_overwrite: dict[Buffer, list[Buffer]]  # for each output, the inputs that it reads element for element


def lay_out(uses: Sequence[Use]) -> tuple[dict[Buffer, int], int]:
    """Return each buffer's first byte, and the total size.

    To stay in the cache, a result overwrites an input that is no longer needed, or takes the first gap that
    fits.
    """
    last_use = {buffer: index for index, use in enumerate(uses) for buffer in use.buffers}
    starts: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for index, use in enumerate(uses):
        live = [buffer for buffer in live if last_use[buffer] >= index]
        spent = {buffer for buffer in live if last_use[buffer] == index}
        for buffer in use.buffers:
            if buffer in starts or buffer.slot is not None:
                continue
            if reused := next((each for each in use.may_overwrite.get(buffer, ()) if each in spent), None):
                spent.remove(reused)
                start = starts[reused]
            else:
                start = 0
                for other in sorted(live, key=starts.__getitem__):
                    if starts[other] - start >= _size(buffer):
                        break
                    start = max(start, starts[other] + _size(other))
            starts[buffer] = start
            live.append(buffer)
    return starts, max((start + _size(buffer) for buffer, start in starts.items()), default=0)


def _size(buffer: Buffer) -> int:
    """Return a buffer's bytes plus a spare cache line.

    Without the spare line, loads would wait for stores whose addresses differ only by whole pages.
    """
    return (math.ceil(buffer.size * buffer.dtype.itemsize / LINE) + 1) * LINE
