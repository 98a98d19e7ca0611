"""Loop kernels and the plan that orders them. Nothing here depends on a target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from xpgrad.backends.base import DType
from xpgrad.core.graph import Node
from xpgrad.core.values import Shape


def has_arithmetic(dtype: DType) -> bool:
    """Kernels only move the other dtypes, float16 and complex."""
    return dtype.kind in "biu" or (dtype.kind == "f" and dtype.itemsize in (4, 8))


class Buffer:
    """Elements in C order. A temporary's place is chosen by `buffers`; any other has a pointer of its own."""

    __slots__ = ("dtype", "is_check", "on_host", "same_as", "size", "temporary")

    def __init__(
        self,
        size: int,
        dtype: DType,
        *,
        temporary: bool = True,
        is_check: bool = False,
        on_host: bool = False,
    ) -> None:
        # Whether it stays behind on the host, in a plan for a device.
        self.on_host = on_host
        # Whether it is written though nothing reads it, since working out its value may fail.
        self.is_check = is_check
        self.size = size
        self.dtype = dtype
        self.temporary = temporary
        self.same_as: Buffer | None = None

    @property
    def storage(self) -> Buffer:
        buffer = self
        while buffer.same_as is not None:
            buffer = buffer.same_as
        return buffer


class Index(NamedTuple):
    """`offset` plus a stride for each loop axis, plus a multiple of each gathered value."""

    offset: int
    strides: tuple[int, ...]
    gathers: tuple[tuple[Expr, int], ...] = ()

    def plus(self, other: Index, scale: int = 1) -> Index:
        return Index(
            self.offset + scale * other.offset,
            tuple([a + scale * b for a, b in zip(self.strides, other.strides)]),
            self.gathers + tuple([(value, scale * stride) for value, stride in other.gathers]),
        )


class Expr:
    """One element's value: a "literal", a "load", a loop "position", or an elementwise op by its name.

    A "wrapped" is a position too, less `literal` where it is not below that.

    `Expressions` makes equal ones identical. `args` holds an op's operands, or an index's gathered values.
    """

    __slots__ = ("args", "buffer", "dtype", "index", "literal", "op")

    def __init__(
        self, op: str, dtype: DType, args: tuple[Expr, ...], buffer: Any, index: Any, literal: Any
    ) -> None:
        self.op = op
        self.dtype = dtype
        self.args = args
        self.buffer: Buffer = buffer
        self.index: Index = index
        self.literal = literal


class Expressions:
    def __init__(self) -> None:
        self._made: dict[Any, Expr] = {}

    def make(
        self,
        op: str,
        dtype: DType,
        args: tuple[Expr, ...] = (),
        buffer: Buffer | None = None,
        index: Index | None = None,
        literal: Any = None,
    ) -> Expr:
        if index is not None:
            args = tuple([value for value, _ in index.gathers])
        key = op, dtype, args, buffer, index, None if literal is None else literal.tobytes()
        if key not in self._made:
            self._made[key] = Expr(op, dtype, args, buffer, index, literal)
        return self._made[key]

    def load(self, buffer: Buffer, index: Index) -> Expr:
        return self.make("load", buffer.dtype, buffer=buffer, index=index)

    def rewritten(
        self,
        statements: Sequence[Statement],
        replacements: dict[Expr, Expr],
        strides: Callable[[Any], Any] = tuple,
    ) -> list[Statement]:
        """`statements` with some expressions replaced, and every index's strides mapped."""
        done = dict(replacements)

        def moved(index: Index) -> Index:
            return Index(
                index.offset, strides(index.strides), tuple([(done[v], step) for v, step in index.gathers])
            )

        for e in in_order(statements):
            if e not in done:
                args = tuple([done[arg] for arg in e.args])
                done[e] = self.make(e.op, e.dtype, args, e.buffer, e.index and moved(e.index), e.literal)
        return [s._replace(index=moved(s.index), value=done[s.value]) for s in statements]


class Statement(NamedTuple):
    """Writes `value` to `buffer[index]`. `combine` names the op that merges it with what is there, if any.

    With `reduces`, it merges the values along the kernel's reduce axes instead. `nodes` are those of the
    graph that it works out, the stored one last.
    """

    buffer: Buffer
    index: Index  # type: ignore[assignment]
    value: Expr
    combine: str | None = None
    reduces: bool = False
    nodes: tuple[Node, ...] = ()


def in_order(statements: Iterable[Statement]) -> list[Expr]:
    """Every expression that the statements use, operands first."""
    found: dict[Expr, None] = {}
    roots = [root for s in statements for root in (s.value, *(value for value, _ in s.index.gathers))]
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        expr, ready = pending.pop()
        if ready:
            found[expr] = None
        elif expr not in found:
            pending.append((expr, True))
            pending += [(arg, False) for arg in reversed(expr.args)]
    return list(found)


class Kernel:
    """Nested loops over `extents`. An axis is parallel unless it is in `reduce` or `serial`."""

    __slots__ = ("_ordered", "extents", "reduce", "serial", "statements")

    def __init__(
        self, extents: Shape, statements: list[Statement], reduce: Shape = (), serial: Shape = ()
    ) -> None:
        self.extents = extents
        self.statements = statements
        self.reduce = reduce
        self.serial = serial
        self._ordered: tuple[list[Statement], list[Expr]] = [], []

    @property
    def expressions(self) -> list[Expr]:
        """Operands first."""
        if self._ordered[0] != self.statements:
            self._ordered = list(self.statements), in_order(self.statements)
        return self._ordered[1]

    @property
    def nodes(self) -> list[Node]:
        return [node for statement in self.statements for node in statement.nodes]

    def describe(self) -> str:
        loops = " x ".join(map(str, self.extents)) or "1"
        return f"{'reduction' if any(s.reduces for s in self.statements) else 'loop'} over {loops}"

    def accesses(self) -> list[Expr | Statement]:
        """Whatever has a buffer and an index into it."""
        return [*(expr for expr in self.expressions if expr.op == "load"), *self.statements]

    def reads(self) -> set[Buffer]:
        return {expr.buffer for expr in self.expressions if expr.op == "load"}

    def buffers(self) -> set[Buffer]:
        return self.reads() | {statement.buffer for statement in self.statements}


class Copy(Kernel):
    """A whole buffer to another, before that one is updated.

    It is dropped if the source is not needed again.
    """

    __slots__ = ()


class Contraction(Kernel):
    """One sum of the products of two loads, which fills its buffer. A target may have better code for it.

    `library` is the same work as a call, if it is a matrix product.
    """

    __slots__ = ("library",)
    library: LibraryCall | None


class Strided(NamedTuple):
    """An array as a library sees it. Offset and strides count elements."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: tuple[int, ...]


class LibraryCall(NamedTuple):
    """An op with no lowering, run by the backend. An operand is a `Strided` or a literal."""

    node: Node
    operands: list[Any]
    results: list[Strided]

    def reads(self) -> set[Buffer]:
        return {operand.buffer for operand in self.operands if type(operand) is Strided}

    def buffers(self) -> set[Buffer]:
        return self.reads() | {result.buffer for result in self.results}


class Cursor(NamedTuple):
    """`pointer` starts `start` elements into `target`, and moves by `step` after each pass."""

    pointer: Buffer
    target: Buffer
    start: int
    step: int = 0


class Carry(NamedTuple):
    """A pass reads `current` and writes `following`. They point at `result` and `spare` by turns."""

    current: Buffer
    following: Buffer
    result: Buffer
    spare: Buffer


class Repeat(NamedTuple):
    """`body`, `count` times. After each pass the cursors move, and each carry's pointers change places.

    With `flag`, a pass is made only if that is true, and `count` is 1 or, for no limit, None.
    """

    count: int | None  # type: ignore[assignment]
    body: list[Step]
    cursors: list[Cursor]
    carries: list[Carry]
    flag: Buffer | None = None
    where: str = ""

    def describe(self) -> str:
        if self.flag is None:
            return f"repeat {self.count} times"
        return "repeat while a flag holds" if self.count is None else "run if a flag holds"

    def reads(self) -> set[Buffer]:
        return {cursor.target for cursor in self.cursors}.union(*[step.reads() for step in self.body])

    def buffers(self) -> set[Buffer]:
        return {cursor.target for cursor in self.cursors}.union(*[step.buffers() for step in self.body])


Step: TypeAlias = Kernel | LibraryCall | Repeat


class Plan(NamedTuple):
    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Step]


def all_steps(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Repeat):
            yield from all_steps(step.body)


def c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)
