"""Splits a large batch into tiles of rows, each of which goes through many steps while it is in the cache.

A tile runs forward and backward through the whole network before the next one starts. Tiles depend on each
other only through sums over the batch, such as a weight's gradient, so threads can share them out.

With `count` tiles, a buffer whose `period` is T gives its element x to tile number (x // T) % count. A step
is tiled only if it agrees with the period of every buffer that it touches. A period of 0 marks a buffer that
all tiles read alike, such as a weight.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from border_hydra.engine.backends.native.steps import Buffer, Loop, Product, Step, TorchCall, View

FEWEST_ROWS = 512  # a smaller batch stays in the cache as it is
TILE_ROWS = 128
# Sums over the batch are added up within each share of the tiles, and then over the shares. Since their
# number is fixed, rounding does not depend on how many threads take them.
MOST_SHARES = 8


@dataclass(eq=False)
class Tiles:
    """Runs `steps` for each of `count` tiles, which form `shares` runs of neighbours.

    The steps address the first tile. A buffer moves on by `per_tile` elements with each tile, or by
    `per_share` with each share. Each thread has its own copy of the buffers that are in neither.
    """

    count: int
    shares: int
    steps: list[Step] = field(default_factory=list)
    before_share: list[Step] = field(default_factory=list)
    per_tile: dict[Buffer, int] = field(default_factory=dict)
    per_share: dict[Buffer, int] = field(default_factory=dict)


class _Cut(NamedTuple):
    """Holds a step's part in the first tile, and the period of each of its views, with the result's first."""

    step: Loop | Product
    periods: list[int]


def tile(steps: Sequence[Step]) -> list[list[Step] | Tiles]:
    """Return stages in running order: steps that run once, and steps that run for each tile."""
    first = next((step for step in steps if isinstance(step, Product)), None)
    count = _tile_count(first.out.shape[1]) if first else 1
    if not first or count == 1:
        return [list(steps)]
    periods = {first.out.buffer: first.out.strides[1] * first.out.shape[1] // count}
    cuts = _cut_all(steps, count, periods)
    shares, accumulators = min(count, MOST_SHARES), dict[Buffer, int]()
    marked: list[tuple[Step, bool]] = []  # with whether it is tiled
    for index, step in enumerate(steps):
        if (cut := cuts.get(index)) is None:
            marked.append((step, False))
        elif cut.periods[0]:
            marked += _with_weights_in_rows(cut)
        elif isinstance(cut.step, Product):
            marked += _summed_by_share(cut.step, shares, accumulators)
        else:
            marked += _folded_by_tile(cut.step, count, periods)
    stages = _in_stages(marked)
    homes: defaultdict[Buffer, set[int]] = defaultdict(set)
    for index, (own, _) in enumerate(stages):
        for view in (view for step in own for view in (*step.reads, *step.writes)):
            homes[view.buffer].add(index)
    shared = {buffer for buffer, used in homes.items() if len(used) > 1 or buffer.slot is not None}
    return [
        _tiles(Tiles(count, shares), own, periods, accumulators, shared) if tiled else own
        for own, tiled in stages
    ]


def _tile_count(rows: int) -> int:
    """Return the number of equal tiles that suits a batch best, or 1 if there is none."""
    sizes = [size for size in range(TILE_ROWS // 4, 2 * TILE_ROWS + 1) if rows % size == 0]
    if rows < FEWEST_ROWS or not sizes:
        return 1
    return rows // min(sizes, key=lambda size: (size % 8 > 0, abs(math.log(size / TILE_ROWS))))


def _cut_all(steps: Sequence[Step], count: int, periods: dict[Buffer, int]) -> dict[int, _Cut]:
    """Spread the known periods from buffer to buffer, and return the steps that can be tiled, by index."""
    cuts: dict[int, _Cut] = {}
    order, found = list(enumerate(steps)), -1
    while len(cuts) > found:
        found = len(cuts)
        for index, step in (*order, *reversed(order)):
            if index not in cuts and not isinstance(step, TorchCall) and (cut := _cut(step, count, periods)):
                cuts[index] = cut
    return cuts


def _cut(step: Loop | Product, count: int, periods: dict[Buffer, int]) -> _Cut | None:
    """Cut a step as its buffers' periods ask, and note the periods that follow for its other buffers."""
    views = _over_all_axes(step)
    known = next((view for view in views if periods.get(view.buffer) and any(view.strides)), None)
    if known is None:
        return None
    period = periods[known.buffer]
    spans = enumerate(zip(known.shape, known.strides, strict=True))
    axis = next((i for i, (n, s) in spans if s and period % s == 0 and n * s % (count * period) == 0), None)
    if axis is None:
        return None
    inner = period // known.strides[axis]
    outer = known.shape[axis] // (count * inner)  # above 1 where an ensemble's axis was merged with the rows
    own = [view.strides[axis] * inner for view in views]

    def part(view: View) -> View:
        shape, strides = list(view.shape), list(view.strides)
        shape[axis] = inner
        if outer > 1:
            shape.insert(axis, outer)
            strides.insert(axis, strides[axis] * inner * count)
        return replace(view, shape=tuple(shape), strides=tuple(strides))

    parts = list(map(part, views))
    cut: Loop | Product
    if isinstance(step, Loop):
        cut = step.map_views(part)
    else:
        cut = Product(parts[0].axes((0, 1, 2)), parts[1].axes((0, 1, 3)), parts[2].axes((0, 3, 2)))
        if outer > 1 or cut.is_large:
            return None
    implied: dict[Buffer, int] = {}
    # A sum over the batch is written after the tiles, so its buffer may have any period.
    for view, each in list(zip(parts, own, strict=True))[0 if own[0] else 1 :]:
        agrees = implied.setdefault(view.buffer, periods.get(view.buffer, each)) == each
        if not agrees or (each and not _within_first_tile(view, each, count)):
            return None
    periods |= implied
    return _Cut(cut, own)


def _over_all_axes(step: Loop | Product) -> list[View]:
    """Return the result and the inputs with one shape. A product's is (G, M, N, K)."""
    if isinstance(step, Loop):
        return [step.out, *step.inputs]
    shape = (*step.out.shape, step.a.shape[2])
    (ag, am, ak), (bg, bk, bn) = step.a.strides, step.b.strides
    strides = (*step.out.strides, 0), (ag, am, 0, ak), (bg, 0, bn, bk)
    pairs = zip((step.out, step.a, step.b), strides, strict=True)
    return [replace(view, shape=shape, strides=own) for view, own in pairs]


def _within_first_tile(view: View, period: int, count: int) -> bool:
    cycle = period * count
    reach = sum((n - 1) * s for n, s in zip(view.shape, view.strides, strict=True) if s % cycle)
    return view.offset % cycle + reach < period


def _with_weights_in_rows(cut: _Cut) -> list[tuple[Step, bool]]:
    """Transpose a product's weights once, where each tile would otherwise do that again."""
    step = cut.step
    if isinstance(step, Loop):
        return [(step.simplified(), True)]
    if cut.periods[2] or step.b.strides[2] == 1 or step.b.shape[2] < step.NARROW:
        return [(step, True)]
    weights = _new_like(step.b, 1)
    return [(Loop(weights, "{0}", (step.b,)).simplified(), False), (replace(step, b=weights), True)]


def _summed_by_share(step: Product, shares: int, accumulators: dict[Buffer, int]) -> list[tuple[Step, bool]]:
    """Add each tile's product to its share's total, and then add up the shares."""
    groups, rows, columns = step.out.shape
    across = (0, 2, 1) if columns < min(rows, step.NARROW) else (0, 1, 2)  # so that whole vectors are stored
    own, total = (_new_like(step.out.axes(across), copies).axes(across) for copies in (1, shares))
    size = accumulators[total.buffer] = groups * rows * columns
    add = Loop(total, "{0} + {1}", (total, own))
    axes = [axis for axis, n in enumerate(total.shape) if n > 1]
    return [
        (replace(step, out=own), True),
        (add.map_views(lambda view: view.axes(axes)), True),
        (_combination(step.out, total, shares, size, "add"), False),
    ]


def _folded_by_tile(step: Loop, count: int, periods: dict[Buffer, int]) -> list[tuple[Step, bool]]:
    """Fold each tile into a place of its own, and then fold those."""
    assert step.fold
    out = replace(
        step.out, shape=tuple(n if s else 1 for n, s in zip(step.out.shape, step.out.strides, strict=True))
    )
    partial = _new_like(out, count)
    size = periods[partial.buffer] = math.prod(out.shape)
    return [
        (replace(step, out=partial.expand(step.out.shape)).simplified(), True),
        (_combination(out, partial, count, size, step.fold), False),
    ]


def _new_like(view: View, copies: int) -> View:
    """Return a contiguous view of this shape, at the start of a new buffer with room for several."""
    strides = tuple(math.prod(view.shape[axis + 1 :]) for axis in range(len(view.shape)))
    return View(Buffer(view.buffer.dtype, copies * math.prod(view.shape)), 0, view.shape, strides)


def _combination(out: View, first: View, copies: int, size: int, fold: str) -> Loop:
    shape = (copies, *out.shape)
    source = View(first.buffer, 0, shape, (size, *first.strides))
    return Loop(out.expand(shape), "{0}", (source,), fold).simplified()


def _in_stages(marked: Sequence[tuple[Step, bool]]) -> list[tuple[list[Step], bool]]:
    """Group the steps into stages that alternate between tiled and not, each step as late as it can run.

    So a forward pass waits for its backward pass, even if that needs a sum over the batch to come first.
    """
    stages: defaultdict[int, list[Step]] = defaultdict(list)  # counted from the end; the odd ones are tiled
    later: defaultdict[Buffer, list[tuple[int, bool]]] = defaultdict(list)
    for step, tiled in reversed(marked):
        own = [(view.buffer, False) for view in step.reads] + [(view.buffer, True) for view in step.writes]
        # By whole buffers, since a tiled step's views show only the first tile.
        stage = max((s for buffer, writes in own for s, wrote in later[buffer] if writes or wrote), default=0)
        stage += stage % 2 != tiled
        stages[stage].append(step)
        for buffer, writes in own:
            later[buffer].append((stage, writes))
    return [(stages[stage][::-1], stage % 2 == 1) for stage in sorted(stages, reverse=True)]


def _tiles(
    tiles: Tiles,
    steps: Sequence[Step],
    periods: dict[Buffer, int],
    accumulators: dict[Buffer, int],
    shared: set[Buffer],
) -> Tiles:
    """Fill in a tiled stage. A buffer that no other stage uses shrinks to the size of one tile."""
    shrunk: dict[Buffer, Buffer] = {}

    def place(view: View) -> View:
        buffer, period = view.buffer, periods.get(view.buffer)
        if buffer in accumulators:
            tiles.per_share[buffer] = accumulators[buffer]
        elif buffer in shared:
            tiles.per_tile[buffer] = period or 0
        elif period:
            cycle = period * tiles.count
            small = shrunk.setdefault(buffer, Buffer(buffer.dtype, math.ceil(buffer.size / cycle) * period))
            strides = tuple(s if s % cycle else s // tiles.count for s in view.strides)
            return View(small, view.offset // cycle * period + view.offset % cycle, view.shape, strides)
        return view

    tiles.steps = [step.map_views(place) for step in steps]
    tiles.before_share = [
        Loop(View(total, 0, (n,), (1,)), "0", ()).simplified() for total, n in tiles.per_share.items()
    ]
    return tiles
