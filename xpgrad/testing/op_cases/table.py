"""The table of cases, and the ways to add to it."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import xpgrad as xg
from xpgrad.errors import ArgumentValueError
from xpgrad.testing.op_cases.reference import REFERENCE
from xpgrad.testing.op_cases.source import Chooser, Source, first_choice

DTYPES = {
    "f": ["float64", "float32"],
    "c": ["complex128", "complex64"],
    "i": ["int64", "int32", "int8"],
    "u": ["uint8"],
    "b": ["bool"],
}

# `(f, *arrays)`, where `f(xp, *arrays)` runs on `xpgrad.xp` and on `REFERENCE` alike.
Built = tuple[Any, ...]
Domain = tuple[float, float]


@dataclass(frozen=True)
class _PlainCall:
    path: list[str]
    args: tuple[Any, ...]
    options: dict[str, Any]

    def __call__(self, xp: Any, *arrays: Any) -> Any:
        return functools.reduce(getattr, self.path, xp)(*arrays, *self.args, **self.options)


@dataclass(frozen=True)
class Call:
    """Makes the plain call of an op: the arrays, then further arguments."""

    name: str

    def __call__(self, *args: Any, **options: Any) -> Callable[..., Any]:
        return _PlainCall(self.name.split("."), args, options)


Builder = Callable[[Source, Call], Built]


class Example:
    """One valid call of an op."""

    def __init__(self, case: Case, source: Source) -> None:
        self._f, *arrays = case.build(source, Call(case.name))
        self._on_handles_only = case.on_handles_only
        self.name = case.name
        self.arrays: list[Any] = arrays
        self.argnums = tuple(place for place, x in enumerate(arrays) if x.dtype.kind in "fc")
        self.source = source

    def function(self, *arrays: Any) -> Any:
        """The op in xpgrad."""
        return self._f(xg.xp, *arrays)

    def value(self, *arrays: Any) -> Any:
        """`function`, within a transform if the op is only xpgrad's there."""
        if self._on_handles_only:
            return xg.vjp(lambda *_: self.function(*map(xg.xp.asarray, arrays)))[0]
        return self.function(*arrays)

    def inexact(self, *arrays: Any) -> list[Any]:
        """The real and complex floating-point results of `function`."""
        result = self.function(*arrays)
        results = result if isinstance(result, (tuple, list)) else [result]
        return [y for y in results if xg.xp.isdtype(y.dtype, ("real floating", "complex floating"))]

    def reference(self, *arrays: Any) -> Any:
        """The op in NumPy or SciPy."""
        return self._f(REFERENCE, *arrays)

    def __repr__(self) -> str:
        f, shown = self._f, list(map(np.array_repr, self.arrays))
        if isinstance(f, _PlainCall):
            shown += [*map(repr, f.args), *[f"{name}={value!r}" for name, value in f.options.items()]]
        return f"{self.name}({', '.join(shown)})"


@dataclass(frozen=True)
class Case:
    """The valid calls of one op."""

    name: str
    dtypes: tuple[str, ...]
    build: Builder
    # It takes no array, so its result is on the selected backend.
    creates: bool = False
    shaped_by_data: bool = False
    # Outside a transform, the op is the array library's own.
    on_handles_only: bool = False
    # What only some backends have: "special" (their own Bessel functions) or "sparse_lu".
    needs: str | None = None

    @property
    def differentiable(self) -> bool:
        return "float64" in self.dtypes and not self.creates

    @property
    def batches(self) -> bool:
        return not (self.creates or self.shaped_by_data)

    def example(self, dtype: str | None = None, seed: int | None = None) -> Example:
        """The example of a seed, or without one the fixed example, which is never empty."""
        choose: Chooser = first_choice if seed is None else random.Random(seed).randrange
        return self.drawn(choose, [dtype or self.dtypes[0]])

    def drawn(self, choose: Chooser, dtypes: Sequence[str]) -> Example:
        """The example that `choose` leads to. Its data are of one or more of `dtypes`."""
        if not dtypes or not set(dtypes) <= set(self.dtypes):
            raise ArgumentValueError(f"{self.name} has examples in {self.dtypes}, not in {tuple(dtypes)}.")
        return Example(self, Source(choose, dtypes))


CASES: dict[str, Case] = {}


def case(names: str, kinds: str = "fciub", **traits: Any) -> Callable[[Builder], Builder]:
    """Registers a builder of `names`. `kinds` are keys of `DTYPES`, and `traits` are fields of `Case`."""
    dtypes = tuple(dtype for kind in kinds for dtype in DTYPES[kind])

    def register(build: Builder) -> Builder:
        CASES.update({name: Case(name, dtypes, build, **traits) for name in names.split()})
        return build

    return register


def unary(names: str, kinds: str, low: float = -2.0, high: float = 2.0) -> None:
    case(names, kinds)(lambda s, call: (call(), s.array(s.shape(), low, high)))


def binary(names: str, kinds: str, first: Domain = (-2, 2), second: Domain = (-2, 2)) -> None:
    @case(names, kinds)
    def build(s: Source, call: Call) -> Built:
        shape = s.shape()
        x = s.array(s.broadcastable(shape), *first)
        form = s.pick("alike", "mixed", "number")
        if form == "number":
            return call(s.array((), *second).item()), x
        dtype = s.pick(*s.dtypes) if form == "mixed" else s.dtype
        return call(), x, s.array(s.broadcastable(shape), *second, dtype)


def reduction(names: str, kinds: str, least: int = 0, **choices: Sequence[Any]) -> None:
    @case(names, kinds)
    def build(s: Source, call: Call) -> Built:
        x = s.any_array(least=least)
        options = {name: s.pick(*values) for name, values in choices.items()}
        return call(axis=s.axes(x.ndim), keepdims=s.flag(), **options), x
