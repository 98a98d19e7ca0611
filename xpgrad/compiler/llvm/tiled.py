"""The step of a plan that is a tiled product, or that packs an operand for one."""

from __future__ import annotations

from collections.abc import Sequence

from xpgrad.compiler.kernel import Buffer, Contraction, Expr, Expressions, Index, Kernel, Statement
from xpgrad.compiler.llvm.block_moves import MOST_AXES, walk_words
from xpgrad.compiler.llvm.tiling import (
    Header,
    Layout,
    Packing,
    Tile,
    Walks,
    best_layout,
    packing_layout,
    size_of,
)


class Tiled(Kernel):
    """A contraction that is `left @ right`."""

    __slots__ = ("layout", "left", "right", "tile")
    layout: Layout
    left: Expr
    right: Expr
    tile: Tile

    @property
    def chunks(self) -> int:
        return -(-self.layout.header.tasks // self.layout.header.tasks_per_chunk)

    @property
    def packed_size(self) -> int:
        header = self.layout.header
        return header.panel_length * (header.columns + -header.columns % self.tile.width)

    def describe(self) -> str:
        header, batch = self.layout.header, size_of(self.layout.walks.result_batch)
        if header.packing == Packing.ONLY:
            return f"packing of {header.terms} x {header.columns}"
        stack = f"{batch} x " * (batch > 1)
        return f"product of {stack}{header.rows} x {header.terms} and {header.terms} x {header.columns}"

    def _start_of(self, buffer: Buffer) -> Expr:
        return Expressions().load(buffer, Index(0, (0,) * len(self.extents)))

    def packing(self, source: Buffer, start: int, packed: Buffer) -> Tiled:
        """The step that fills `packed`, given that the right operand's buffer lies at `start` in `source`."""
        load = Expressions().load(source, self.right.index._replace(offset=self.right.index.offset + start))
        step = Tiled(
            self.extents, [Statement(packed, self._start_of(packed).index, load, nodes=tuple(self.nodes))]
        )
        step.tile, step.layout, step.left, step.right = (
            self.tile,
            packing_layout(self.tile, self.layout),
            load,
            load,
        )
        return step

    def read_packed(self, packed: Buffer) -> None:
        self.right = self._start_of(packed)
        value = Expressions().make("multiply", packed.dtype, (self.left, self.right))
        self.statements = [self.statements[0]._replace(value=value)]

    def operands(self) -> list[tuple[Buffer, int]]:
        (result,), factors = self.statements, (self.left, self.right)
        return [*((load.buffer, load.index.offset) for load in factors), (result.buffer, result.index.offset)]

    def words(self) -> tuple[int, ...]:
        """The header, where each walk starts, and the walks."""
        starts, rest = [], list[int]()
        for walk in self.layout.walks:
            starts.append(len(Header._fields) + len(Walks._fields) + len(rest))
            rest += walk_words(walk)
        return (*map(int, self.layout.header), *starts, *rest)


def tiled(kernel: Contraction, vector_bytes: int, registers: int, uses: Sequence[int]) -> Tiled | None:
    """None if there is no tiled code for it. `uses` says how often each factor is used without changing."""
    (statement,) = kernel.statements
    dtype, factors = statement.value.dtype, statement.value.args
    if dtype.kind != "f" or len(kernel.extents) > MOST_AXES:
        return None
    result = Tiled(kernel.extents, [statement], kernel.reduce)
    result.tile = Tile.fitting(dtype.itemsize, vector_bytes, registers)
    strides = [*(load.index.strides for load in factors), statement.index.strides]
    result.layout, swapped = best_layout(result.tile, kernel.extents, kernel.reduce, tuple(uses), *strides)
    result.left, result.right = factors[::-1] if swapped else factors
    return result
