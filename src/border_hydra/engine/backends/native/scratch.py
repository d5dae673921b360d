"""Where a program's intermediate results lie in its scratch memory."""

from collections.abc import Sequence
from typing import NamedTuple

from border_hydra.engine.backends.native.steps import Buffer
from border_hydra.engine.backends.pages import LINE


class Use(NamedTuple):
    """Of one pass."""

    buffers: list[Buffer]
    in_step: dict[Buffer, list[Buffer]]  # for one that it writes, those that it reads element for element


def lay_out(uses: Sequence[Use]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's first byte, and the size of all.

    To stay in the cache, a result overwrites an input that is spent, or takes the first gap that fits.
    """
    last_use = {buffer: turn for turn, use in enumerate(uses) for buffer in use.buffers}
    starts: dict[Buffer, int] = {}
    live: list[Buffer] = []
    for turn, use in enumerate(uses):
        live = [buffer for buffer in live if last_use[buffer] >= turn]
        spent = {buffer for buffer in live if last_use[buffer] == turn}
        for buffer in use.buffers:
            if buffer in starts or buffer.slot is not None:
                continue
            if before := next((each for each in use.in_step.get(buffer, ()) if each in spent), None):
                spent.remove(before)
                start = starts[before]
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
    """With a line to spare, since a load waits for any store whose address differs only by whole pages."""
    return (-(-buffer.size * buffer.dtype.itemsize // LINE) + 1) * LINE
