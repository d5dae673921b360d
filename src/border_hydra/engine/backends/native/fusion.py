"""Drops the steps that are repeated or unused, and joins the rest into few passes over memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import mul

import torch

from border_hydra.engine.backends.native.steps import Buffer, Loop, Product, Shape, Step, View

SMALL = 2048  # elements; such a loop costs less to run than to compile, so it joins any of its shape
_ANYWHERE = Buffer(torch.float32, 0)


@dataclass(eq=False)
class Pass:
    """Groups loops of one shape that run together, element by element. A matrix product may come first."""

    steps: list[Step]
    shape: Shape | None  # None if nothing may join

    @property
    def views(self) -> list[View]:
        return [view for step in self.steps for view in (*step.reads, *step.writes)]


def without_repeats(steps: Sequence[Step]) -> list[Step]:
    """Drop the steps that repeat an earlier one, as when two of IQL's phases compute target Q-values."""
    writers = Counter(view.buffer for step in steps for view in step.writes)
    written: Counter[Buffer] = Counter()
    earlier: dict[object, Step] = {}
    duplicates: dict[Buffer, Buffer] = {}
    kept = []
    for step in steps:
        step = _with_buffers(step, duplicates)
        own = [view.buffer for view in step.writes]
        first = step
        if own and all(buffer.slot is None and writers[buffer] == 1 for buffer in own):
            state = *(written[view.buffer] for view in step.reads), *((each.dtype, each.size) for each in own)
            anonymous = _with_buffers(step, dict.fromkeys(own, _ANYWHERE))
            key = anonymous, repr(anonymous), state  # as text too, since -0.0 == 0
            first = earlier.setdefault(key, step)
        if first is step:
            kept.append(step)
            written.update(own)
        else:
            duplicates.update(zip(own, (view.buffer for view in first.writes), strict=True))
    return kept


def _with_buffers(step: Step, places: dict[Buffer, Buffer]) -> Step:
    return step.map_views(lambda view: replace(view, buffer=places.get(view.buffer, view.buffer)))


def without_unused(steps: Sequence[Step]) -> list[Step]:
    needed: set[Buffer] = set()
    kept = []
    for step in reversed(steps):
        if not step.writes or any(v.buffer.slot is not None or v.buffer in needed for v in step.writes):
            kept.append(step)
            needed.update(view.buffer for view in step.reads)
    return kept[::-1]


def fuse(steps: Sequence[Step]) -> list[Pass]:
    """Group the steps into passes, so that a bias and a ReLU, say, join their matrix product."""
    passes: list[Pass] = []
    uses: defaultdict[Buffer, list[tuple[Pass, View, bool]]] = defaultdict(list)
    for step in steps:
        own = [(view, False) for view in step.reads] + [(view, True) for view in step.writes]
        before = {
            other
            for view, writes in own
            for other, theirs, wrote in uses[view.buffer]
            if (writes or wrote) and view.overlaps(theirs)
        }
        home = _place(step, passes, max(map(passes.index, before), default=-1))
        for view, writes in own:
            uses[view.buffer].append((home, view, writes))
    return passes


def _place(step: Step, passes: list[Pass], last: int) -> Pass:
    """Add a step to a pass that can take it, or to a new one. It must not run before pass number `last`."""
    place, shape = len(passes), None
    if isinstance(step, Product):
        shape = squeezed(step.out).shape
        # A layer's weight gradient goes before its input's, which can then overwrite the input.
        if last < place - 1 and isinstance(other := passes[-1].steps[0], Product):
            place -= any(ours.buffer is theirs.buffer for ours in step.reads for theirs in other.reads)
    elif isinstance(step, Loop) and not step.fold and step.vectorizes:
        shape, small = step.out.shape, math.prod(step.out.shape) <= SMALL
        later = passes[last + 1 if small else max(last + 1, place - 1) :]
        alike = [each for each in later if each.shape == shape and isinstance(each.steps[0], Loop)]
        for each in passes[max(last, 0) : last + 1] + alike:
            if _join(each, step):
                return each
        if small:  # as early as it may, or a scalar would part two long loops that could have been one
            place = last + 1
    passes.insert(place, Pass([step], shape))
    return passes[place]


def _join(group: Pass, loop: Loop) -> bool:
    """Add the loop to the pass if that changes no result, and return whether it was added."""
    head = group.steps[0]
    shape = None if group.shape is None else _common_shape(group.shape, loop.out.shape)
    if shape is None or (isinstance(head, Product) and shape != group.shape):
        return False
    loop = loop.map_views(lambda view: view.reshape(shape))
    steps = group.steps
    if shape != group.shape:
        steps = [step.map_views(lambda view: view.reshape(shape)) for step in steps]
    for step in steps:
        (out,) = step.writes
        if isinstance(step, Product):
            if any(loop.out.overlaps(factor) for factor in step.reads):
                return False
            pairs = [(view, squeezed(out)) for view in (*loop.inputs, loop.out)]
        else:
            pairs = [(view, out) for view in (*loop.inputs, loop.out)] + [(loop.out, v) for v in step.reads]
        if any(ours.overlaps(theirs) and ours != theirs for ours, theirs in pairs):
            return False
    group.steps, group.shape = [*steps, loop], shape
    return True


def squeezed(view: View) -> View:
    return view.axes([axis for axis, n in enumerate(view.shape) if n > 1])


def _common_shape(first: Shape, second: Shape) -> Shape | None:
    """Return a shape that both shapes become by splitting axes, if there is one."""
    if math.prod(first) != math.prod(second):
        return None
    ends = sorted({1, *accumulate(first, mul), *accumulate(second, mul)})
    return None if any(b % a for a, b in pairwise(ends)) else tuple(b // a for a, b in pairwise(ends))
