"""Writing a block of a program line by line, running each line on NumPy to learn what it gives."""

from __future__ import annotations

import itertools
import math
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from xpgrad.testing.programs import conditions
from xpgrad.testing.programs.conditions import Unfit

T = TypeVar("T")
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Variable:
    """`owner` names the array whose memory it shares."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    owner: str

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass
class Draft:
    """What the blocks of one program share. Each of `rules` adds a few lines to a block."""

    random: random.Random
    rules: Sequence[Callable[[Writer, Variable], object]]
    smooth: bool
    most_elements: int
    constants: list[str] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def new_name(self, prefix: str = "v") -> str:
        return f"{prefix}{next(self.numbers)}"

    def data(self, shape: Shape, dtype: object, low: int = -4, high: int = 4, *, varies: bool = False) -> str:
        """An expression for random NumPy data, which with `varies` differs for each example `k`."""
        rng = f"np.random.default_rng({self.random.randrange(10**6)}{' + k' * varies})"
        if self.smooth and np.dtype(str(dtype)).kind == "f":
            return f'np.asarray(rng.uniform(-2, 2, {shape}).astype("float32"), "{dtype}")'.replace("rng", rng)
        return f'{rng}.integers({low}, {high + 1}, {shape}).astype("{dtype}")'


class Writer:
    """`worlds` hold the value of every name, for each example. Only the arrays of `writable` may change."""

    def __init__(
        self, draft: Draft, worlds: list[dict[str, Any]], visible: Sequence[Variable] = (), depth: int = 0
    ) -> None:
        self.draft, self.worlds, self.depth = draft, worlds, depth
        self.smooth = draft.smooth
        self.variables = list(visible)
        self.writable: set[str] = set()
        self.unread: dict[str, Variable] = {}
        self.lines: list[str] = []

    # Choices

    def below(self, count: int) -> int:
        return self.draft.random.randrange(count)

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def pick(self) -> Variable:
        """Mostly a recent variable, and seldom an empty one, after which little is left to compute."""
        options = [x for x in self.variables if x.size or self.below(4) == 0] or self.variables
        return self.one_of(options[-2:] if self.below(3) else options)

    def extend(self, count: int) -> None:
        """Applies `count` rules, passing over most that do not fit."""
        for _ in range(3 * count):
            try:
                self.one_of(self.draft.rules)(self, self.pick())
            except Unfit:
                continue
            if (count := count - 1) == 0:
                return

    # Lines

    def run(self, lines: Sequence[str], made: Sequence[str] = ()) -> None:
        """Adds lines that assign the names `made`, or raises `Unfit`."""
        code = compile(conditions.tested(lines), "<draft>", "exec")
        for world in self.worlds:
            exec(code, world)
        if any(self.worlds[0][name].size > self.draft.most_elements for name in made):
            raise Unfit
        for name in re.findall(r"\bv\d+\b", " ".join(lines)):
            self.unread.pop(name, None)
        self.lines += lines

    def note(self, name: str, owner: str | None = None, *, writable: bool = True) -> Variable:
        value = self.worlds[0][name]
        x = self.unread[name] = Variable(name, value.shape, value.dtype, owner or name)
        self.variables.append(x)
        # Whether a view of a 0-d result is linked to it depends on whether NumPy made a scalar.
        if owner is None and writable and x.shape:
            self.writable.add(name)
        return x

    def let(self, expression: str, *needs: str, view_of: Variable | None = None) -> Variable:
        name = self.draft.new_name()
        self.run([stating(f"{name} = {expression}", *needs)], [name])
        return self.note(name, None if view_of is None else view_of.owner)

    def may_write(self, x: Variable) -> bool:
        return bool(x.shape) and x.owner in self.writable and self.worlds[0][x.name].flags.writeable

    def block(self, *, writable: bool = True, **parameters: str) -> Writer:
        """A writer for a body, whose parameters start as the given expressions."""
        inner = Writer(self.draft, [dict(world) for world in self.worlds], self.variables, self.depth + 1)
        for name, expression in parameters.items():
            for world in inner.worlds:
                world[name] = np.array(eval(expression, world))
            inner.note(name, writable=writable)
        return inner

    def shape_of(self, expression: str) -> Shape:
        return tuple(eval(expression, self.worlds[0]).shape)

    # Operands

    def named(self, dtype: np.dtype[Any]) -> str:
        return "dtype" if self.smooth and dtype.kind == "f" else f"xp.{dtype}"

    def constant(self, shape: Shape, dtype: np.dtype[Any], low: int = -4, high: int = 4) -> str:
        name, data = self.draft.new_name("c"), self.draft.data(shape, dtype, low, high)
        self.draft.constants.append(f"{name} = {data}")
        value = eval(data, {"np": np})
        for world in self.worlds:
            world[name] = value
        return f"xp.asarray({name}, dtype={self.named(dtype)}, device=device)"

    def within(self, x: Variable, bound: int) -> Variable:
        """`x`, or something made from it whose elements are no larger than `bound`."""
        peak = max(conditions.largest(world[x.name]) for world in self.worlds)
        if peak <= bound:
            return x
        if self.smooth:
            return self.let(f"{x} / {2 ** math.ceil(math.log2(peak / bound) + 1)}")
        return self.let(self.one_of([f"{x} % 5", f"xp.clip({x}, {0 if x.dtype.kind == 'u' else -4}, 4)"]))

    def converted(self, x: Variable, dtype: np.dtype[Any]) -> Variable:
        if x.dtype.kind != "f" or dtype.kind in "fb":
            return self.let(f"xp.astype({x}, {self.named(dtype)})")
        # A float that is out of an integer's range has no defined value there.
        x = self.within(x, 100)
        whole = f"xp.abs({x})" if dtype.kind == "u" else x
        return self.let(f"xp.astype({whole}, xp.{dtype})", f"finite({x})", f"below({x}, 127)")

    def _cut(self, x: Variable, shape: Shape) -> Variable:
        """Some of the elements of `x`. A window is best, since kernels fuse through it."""
        wanted = shape[len(shape) - min(len(shape), len(x.shape)) :]
        if x.size and self.below(4):
            dropped = [str(self.below(n)) for n in x.shape[: len(x.shape) - len(wanted)]]
            lengths = [(own, n if n <= own else 1) for own, n in zip(x.shape[len(dropped) :], wanted)]
            spans = [f"{(start := self.below(own - n + 1))}:{start + n}" for own, n in lengths]
            return self.let(f"{x}[{', '.join([*dropped, *spans, '...'])}]", view_of=x)
        flat = f"xp.reshape({x}, ({x.size},))[:{math.prod(shape)}]"
        return self.let(f"xp.reshape({flat}, {shape}, copy=True)")

    def fitted(self, shape: Shape, dtype: np.dtype[Any] | None, *, exactly: bool = False) -> Variable:
        """Something of `dtype`, or of any, that broadcasts to `shape`. It is mostly made of a variable."""
        size = math.prod(shape)
        options = [x for x in self.variables if x.size >= size or _broadcasts(x.shape, shape)]
        if options and self.below(6):
            x = self.within(self.one_of(options[-5:]), 4 if self.smooth else 100)
            x = x if _broadcasts(x.shape, shape) else self._cut(x, shape)
            x = x if dtype is None or dtype == x.dtype else self.converted(x, dtype)
        else:
            own, dtype = tuple(n if self.below(3) else 1 for n in shape), dtype or self.pick().dtype
            x = self.let(self.constant(own, dtype, *{"u": (0, 4), "b": (0, 1)}.get(dtype.kind, ())))
            self.writable.discard(x.name)
        return self.let(f"xp.broadcast_to({x}, {shape})", view_of=x) if exactly and x.shape != shape else x

    def ids(self, size: int, shape: Shape, *, negative: bool = True) -> str:
        """Indices, with repeats, that are constant or computed."""
        dtype = np.dtype(self.one_of(["int64", "int32"]))
        if self.smooth or self.below(2):
            return self.constant(shape, dtype, -size * negative, size - 1)
        computed = f"{self.fitted(shape, dtype, exactly=True)} % {size}"
        if len(shape) > 1:
            # NumPy writes in memory order, so only in C order is it the last of repeated indices that wins.
            computed = f"xp.reshape(xp.reshape({computed}, ({math.prod(shape)},)), {shape})"
        return f"{computed} - {size}" if negative and self.below(3) == 0 else computed


def _broadcasts(own: Shape, shape: Shape) -> bool:
    return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1]))


def stating(line: str, *needs: str) -> str:
    stated = ", ".join(filter(None, needs))
    return f"{line}{conditions.NEEDS}{stated}" if stated else line


def need(condition: object) -> None:
    """Gives up on the running rule unless `condition` holds."""
    if not condition:
        raise Unfit
