"""Ordering steps, and joining a statement to an earlier kernel that runs the same loops over shared data."""

from __future__ import annotations

from xpgrad.compiler.kernel import Buffer, Expr, Expressions, Kernel, Statement, Step, in_order
from xpgrad.core.values import Shape

# Joining moves work earlier, which keeps its result alive for longer.
_LOOK_BACK = 16
# Larger kernels run out of registers and prefetch streams, and are slow to compile.
_MOST_EXPRESSIONS = 160
_MOST_BUFFERS = 24


class _Open:
    """A kernel that statements may still join."""

    def __init__(self, kernel: Kernel, position: int) -> None:
        self.kernel = kernel
        self.position = position
        self.expressions: set[Expr] = set()
        self.buffers: set[Buffer] = set()
        # The value behind each load that would read back an element just stored.
        self.forwarded: dict[Expr, Expr] = {}

    def suits(self, reduce: Shape) -> bool:
        own, rank = self.kernel.reduce, len(self.kernel.extents)
        if own == reduce or (own and reduce):
            return own == reduce
        # Reduce axes run innermost, and a store must keep walking its buffer in order.
        axes = own or reduce
        return axes == tuple(range(rank - len(axes), rank))


class Steps:
    """The steps of one plan or loop body, in order."""

    def __init__(self, expressions: Expressions) -> None:
        self.steps: list[Step] = []
        self._expressions = expressions
        self._written: dict[Buffer, int] = {}
        self._open: list[_Open] = []

    def append(self, step: Step, *written: Buffer) -> None:
        self._written.update(dict.fromkeys(written, len(self.steps)))
        self.steps.append(step)
        self._open = [entry for entry in self._open if entry.position >= len(self.steps) - _LOOK_BACK]

    def fuse(self, extents: Shape, statement: Statement, reduce: Shape = ()) -> None:
        """Add a statement that fills a part of a buffer which nothing has touched yet."""
        used = in_order([statement])
        loads = [expr for expr in used if expr.op == "load"]
        host = next(
            (entry for entry in reversed(self._open) if self._fits(entry, extents, reduce, used, loads)), None
        )
        if host is None:
            self._open.append(host := _Open(Kernel(extents, [], reduce), len(self.steps)))
            self.append(host.kernel)
        elif any(load in host.forwarded for load in loads):
            (statement,) = self._expressions.rewritten([statement], host.forwarded)
        host.kernel.statements.append(statement)
        host.kernel.reduce = host.kernel.reduce or reduce
        host.expressions.update(used)
        host.buffers.update([statement.buffer, *(load.buffer for load in loads)])
        self._written[statement.buffer] = max(host.position, self._written.get(statement.buffer, 0))
        if not statement.reduces:
            host.forwarded[self._expressions.load(statement.buffer, statement.index)] = statement.value

    def _fits(self, entry: _Open, extents: Shape, reduce: Shape, used: list[Expr], loads: list[Expr]) -> bool:
        if entry.kernel.extents != extents or not entry.suits(reduce):
            return False
        for load in loads:
            written = self._written.get(load.buffer, -1)
            if written > entry.position or (written == entry.position and load not in entry.forwarded):
                return False
        read = {load.buffer for load in loads}
        return (
            not read.isdisjoint(entry.buffers)
            and len(entry.buffers | read) < _MOST_BUFFERS
            and len(entry.expressions.union(used)) <= _MOST_EXPRESSIONS
        )
