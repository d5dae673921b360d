"""Writes a program's stages as one C++ source file, and places their intermediate results."""

from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import NamedTuple

from border_hydra.engine.backends.native.cpp import PassCode
from border_hydra.engine.backends.native.fusion import Pass, fuse, squeezed
from border_hydra.engine.backends.native.operators import C_TYPES, large_product_by_blas
from border_hydra.engine.backends.native.scratch import Use, lay_out
from border_hydra.engine.backends.native.steps import Buffer, Loop, Product, Step, TorchCall
from border_hydra.engine.backends.native.tiling import Tiles

_HEADERS = "functions.h", "products.h", "threads.h"


class _TiledPasses(NamedTuple):
    tiles: Tiles
    before_share: list[Pass]
    passes: list[Pass]


class Source:
    """Holds the C++ `text`, and the `parts`, `starts` and sizes of a `BuiltProgram`."""

    def __init__(self, stages: Sequence[list[Step] | Tiles]) -> None:
        pieces: list[Pass | _TiledPasses] = []
        for stage in stages:
            if isinstance(stage, Tiles):
                pieces.append(_TiledPasses(stage, fuse(stage.before_share), fuse(stage.steps)))
            else:
                pieces += fuse(list(map(large_product_by_blas, stage)))
        passes = [each for piece in pieces for each in _passes(piece)]
        users = Counter(buffer for each in passes for buffer in {view.buffer for view in each.views})
        stored = {buffer for buffer, count in users.items() if count > 1 or buffer.slot is not None}
        self._code = {
            each: PassCode(each, stored, may_share=each is piece)
            for piece in pieces
            for each in _passes(piece)
            if not _torch_call(each)
        }
        self.starts, self.scratch_bytes = lay_out(list(map(self._shared_use, pieces)))
        self.private_bytes = 0
        self.parts: list[str | TorchCall] = []
        self._names: dict[str, str] = {}  # by definition, since layers of one shape can share their code
        bodies: dict[str, str] = {}
        for piece in pieces:
            if call := _torch_call(piece):
                self.parts.append(call)
                continue
            if not self.parts or isinstance(self.parts[-1], TorchCall):
                self.parts.append(f"part{len(self.parts)}")
            text = self._run_once(piece) if isinstance(piece, Pass) else self._loop_over_tiles(piece)
            bodies[str(self.parts[-1])] = bodies.get(str(self.parts[-1]), "") + text
        start = "DenormalsFlushed flushed;\nchar *scratch = memory->scratch, **slots = memory->slots;\n"
        self.text = "\n".join(
            [
                *(files(__package__).joinpath(name).read_text("utf-8") for name in _HEADERS),
                *(f"SHARED void {name}{definition}" for definition, name in self._names.items()),
                *(f'extern "C" void {n}(Memory* memory) {{\n{start}{body}}}' for n, body in bodies.items()),
            ]
        )

    def _shared_use(self, piece: Pass | _TiledPasses) -> Use:
        """List the buffers that a piece needs in the memory that all threads share."""
        if isinstance(piece, Pass):
            return _use(piece, self._code.get(piece))
        shared = piece.tiles.per_tile | piece.tiles.per_share
        used = (buffer for each in piece.passes for buffer, _ in self._code[each].pointers)
        return Use([buffer for buffer in used if buffer in shared], {})

    def _run_once(self, group: Pass) -> str:
        code = self._code[group]
        addresses = {buffer: self._address(buffer) for buffer, _ in code.pointers}
        if code.shares == 1:
            return self._call(group, addresses)
        assert code.panel
        self.private_bytes = max(self.private_bytes, code.panel.size * code.panel.dtype.itemsize)
        return _shared_out(code.shares, self._call(group, addresses | {code.panel: "(float*)own"}))

    def _call(self, group: Pass, addresses: dict[Buffer, str]) -> str:
        code = self._code[group]
        parameters = [f"{C_TYPES[buffer.dtype]}* {name}" for (buffer, _), name in code.pointers.items()]
        arguments = [f"{addresses[buffer]} + {offset}" for buffer, offset in code.pointers]
        if code.shares > 1:
            parameters, arguments = [*parameters, "long share"], [*arguments, "share"]
        definition = f"({', '.join(parameters)}) {{\n{code.body}}}"
        return f"{self._names.setdefault(definition, f'pass{len(self._names)}')}({', '.join(arguments)});\n"

    def _address(self, buffer: Buffer) -> str:
        base = f"(scratch + {self.starts[buffer]})" if buffer.slot is None else f"slots[{buffer.slot}]"
        return f"({C_TYPES[buffer.dtype]}*){base}"

    def _loop_over_tiles(self, piece: _TiledPasses) -> str:
        tiles = piece.tiles
        uses = [_use(each, self._code[each]) for each in piece.passes]
        addresses = {
            buffer: f"{self._address(buffer)} + {index} * {moves[buffer]}"
            for index, moves in (("tile", tiles.per_tile), ("share", tiles.per_share))
            for buffer in moves
            if buffer in self.starts or buffer.slot is not None
        }
        own = [Use([b for b in use.buffers if b not in addresses], use.may_overwrite) for use in uses]
        starts, size = lay_out(own)
        self.private_bytes = max(self.private_bytes, size)
        addresses |= {buffer: f"({C_TYPES[buffer.dtype]}*)(own + {at})" for buffer, at in starts.items()}
        before, body = ("".join(self._call(each, addresses) for each in some) for some in piece[1:])
        first, stop = (f"{share} * {tiles.count} / {tiles.shares}" for share in ("share", "(share + 1)"))
        loop = f"for (long tile = {first}; tile < {stop}; tile++) {{\n{body}}}\n"
        return _shared_out(tiles.shares, before + loop)


def _shared_out(shares: int, body: str) -> str:
    return f"share_out(memory, {shares}, [=](long share, char* own) {{\n{body}}});\n"


def _passes(piece: Pass | _TiledPasses) -> list[Pass]:
    return [piece] if isinstance(piece, Pass) else piece.before_share + piece.passes


def _torch_call(piece: Pass | _TiledPasses) -> TorchCall | None:
    return piece.steps[0] if isinstance(piece, Pass) and isinstance(piece.steps[0], TorchCall) else None


def _use(group: Pass, code: PassCode | None) -> Use:
    """List the buffers that a pass touches, and the inputs that each of its outputs may overwrite."""
    if code is None:
        return Use([view.buffer for view in group.views], {})
    head = group.steps[0]
    layouts: dict[Buffer, set[object]] = {buffer: set() for buffer, _ in code.pointers}
    for view in map(squeezed, group.views):
        layouts.get(view.buffer, set()).add((view.buffer.dtype, view.buffer.size, view.offset, view.strides))
    written = {view.buffer for step in group.steps for view in step.writes}
    factors = {view.buffer for view in head.reads} if isinstance(head, Product) else set()
    folds = isinstance(head, Loop) and head.fold
    read = [] if folds else [b for b in layouts if b not in written | factors and len(layouts[b]) == 1]
    return Use(
        list(layouts),
        {out: [b for b in read if layouts[b] == layouts[out]] for out in written & set(layouts)},
    )
