"""Rules that compute: elementwise ops, casts, reductions and products."""

from __future__ import annotations

import math

import numpy as np

from xpgrad.testing.programs.conditions import WHOLE
from xpgrad.testing.programs.movement import SIZES
from xpgrad.testing.programs.writer import Variable, Writer, need

FLOATS = ["float32", "float64"]
DTYPES = [*FLOATS * 4, *["int64", "int32", "int8", "bool"] * 2, "int16", "uint8", "uint32"]

_ON_NUMBERS = [
    *["-X", "xp.abs(X)", "X**2", "xp.square(X)", "X * 1", "X + 0", "X * 0", "X - X", "2 - X", "3 * X + 1"],
    *["X + xp.ones_like(X)", "xp.sign(X)", "X // 3", "X % 5", "xp.clip(X, 1, 3)", "X > 0", "X != 1"],
]
_ON_INTEGERS = [*_ON_NUMBERS, "X & 6", "X ^ 5", "~X", "X >> 1", "X << 2"]
# Each takes whole numbers to whole numbers, with nothing that is inexact near a step of the rounding.
_EXACT = {
    "f": [
        *_ON_NUMBERS,
        *["X * xp.round(3 * xp.tanh(X))", "xp.floor(X / 2)", "xp.ceil(X * 0.25)", "xp.round(X / 2)"],
        *["xp.trunc(X / 4)", "xp.round(xp.sqrt(X * X + 9))", "xp.round(xp.exp(xp.clip(X, -2, 3)))"],
        *["X % -3", "X * 4 / 2", "xp.where(xp.isfinite(X), X, 2)"],
    ],
    "i": [*_ON_INTEGERS, "X // -2", "X % -3"],
    "u": _ON_INTEGERS,
    "b": ["~X", "X * 3", "xp.where(X, 2.0, -1.0)"],
}
_SMOOTH = [
    *[
        "xp.sin(X)",
        "xp.cos(X)",
        "xp.tanh(X)",
        "xp.exp(X / 2)",
        "xp.expm1(X / 4)",
        "xp.atan(X)",
        "xp.asinh(X)",
    ],
    *["xp.log(1 + X * X)", "xp.log1p(X**2)", "xp.sqrt(X * X + 1)", "1 / (1 + xp.exp(-X))", "X**3 / 4", "-X"],
    *["(2 + xp.sin(X)) ** 1.5", "0.5 - X * 1.25", "xp.square(X)", "xp.cosh(X / 2)", "X * 0"],
]
# With the places of their kinks.
_KINKED: dict[str, list[float]] = {
    "xp.abs(X)": [0],
    "xp.maximum(X, 0.25)": [0.25],
    "xp.clip(X, -1, 0.5)": [-1, 0.5],
    "xp.where(X > 0.5, xp.log(xp.maximum(X, 0.5)), X)": [0.5],
    "X * xp.sign(X - 1)": [1],
}
_EXACT_PAIRS = ["X + Y", "X + Y", "X - Y", "X * Y", "X * Y", "xp.maximum(X, Y)", "xp.minimum(X, Y)", "X <= Y"]
_SMOOTH_PAIRS = [
    *["X + Y", "X - Y", "X * Y", "X * Y", "X / (1 + Y * Y)", "xp.logaddexp(X, Y)", "xp.atan2(X, 1 + Y * Y)"],
    *[
        "xp.hypot(X, 2 + xp.cos(Y))",
        "(1.5 + xp.tanh(X)) ** xp.sin(Y)",
        "xp.maximum(X, Y)",
        "xp.minimum(X, Y)",
    ],
]


def _small(w: Writer, x: Variable, bound: int = 200) -> tuple[Variable, str]:
    """An operand whose products neither round nor grow ill-conditioned, and the condition for that."""
    x = w.within(x, 4 if w.smooth else bound)
    return x, f"below({x}, {8 if w.smooth else bound})"


def unary(w: Writer, x: Variable) -> Variable:
    x, is_small = _small(w, x)
    options = _EXACT[x.dtype.kind] if not w.smooth else _SMOOTH if w.below(5) else list(_KINKED)
    form = w.one_of(options)
    kinks = _KINKED.get(form, []) if w.smooth else []
    return w.let(form.replace("X", x.name), is_small, *[f"apart({x}, {kink})" for kink in kinks])


def binary(w: Writer, x: Variable) -> Variable:
    y = w.fitted(x.shape, x.dtype if w.below(3) else None)
    (x, first), (y, second) = [_small(w, x), _small(w, y)][:: w.one_of([1, -1])]
    if x.dtype.kind == y.dtype.kind == "b":
        return w.let(f"{x} {w.one_of('&|^+*')} {y}")
    form = w.one_of(_SMOOTH_PAIRS if w.smooth else _EXACT_PAIRS)
    untied = f"apart({x}, {y})" * (w.smooth and "mum(" in form)
    return w.let(form.replace("X", x.name).replace("Y", y.name), first, second, untied)


def mirrored(w: Writer, x: Variable) -> Variable:
    """Reads one array at two places at once, which must keep its kernel apart from the one that made it."""
    need(x.shape and x.dtype.kind != "b")
    (x, is_small), axis = _small(w, x), w.below(len(x.shape))
    lead, least = ":, " * axis, min(x.shape[-2:])
    options = [f"{x} - xp.flip({x}, axis={axis})", f"{x} * xp.roll({x}, 1, axis={axis})"]
    options += [f"{x}[{lead}1:] * {x}[{lead}:-1]", f"{x} + {x}[{lead}-1:]"]
    if len(x.shape) > 1:
        square = f"{x}[..., :{least}, :{least}]"
        options += [f"{square} - 2 * {square}.mT"] * 2
    return w.let(w.one_of(options), is_small)


def counted(w: Writer, x: Variable) -> Variable:
    """Adds an array that is made from nothing."""
    need(x.shape and x.dtype.kind == "f")
    (x, is_small), size = _small(w, x), x.shape[-1]
    where = f"dtype={w.named(x.dtype)}, device=device"
    options = [f"xp.full(({size},), 2, {where})", f"xp.zeros({x.shape}, {where})"]
    options += [f"xp.arange({size}, {where}) % 3", f"xp.arange({size}, 0, -1, {where}) % 4"]
    if len(x.shape) > 1:
        options += [f"xp.eye({x.shape[-2]}, {size}, k={w.below(3) - 1}, {where})"]
    return w.let(f"{x} + {w.one_of(options)}", is_small)


def chosen(w: Writer, x: Variable) -> Variable:
    other, limit = w.fitted(x.shape, x.dtype if w.below(4) else None), w.fitted(x.shape, x.dtype)
    mask = f"{x} < {limit}"
    if x.shape and w.below(3) == 0:
        mask = f"xp.{w.one_of(['any', 'all'])}({mask}, axis={w.below(len(x.shape))}, keepdims=True)"
    return w.let(f"xp.where({mask}, {x}, {other})", f"apart({x}, {limit})" * w.smooth)


def cast(w: Writer, x: Variable) -> Variable:
    return w.converted(x, np.dtype(w.one_of(DTYPES)))


def through_library(w: Writer, x: Variable) -> Variable:
    """A detour through a dtype that kernels only move."""
    need(x.dtype.kind == "f")
    (x, is_small), odd = _small(w, x, 30), w.one_of(["float16", "complex64", "complex128"])
    moved = w.one_of(["{}", "xp.flip({})", "xp.roll({}, 1)"] if x.shape else ["{}"])
    moved = moved.format(
        f"xp.astype({x}, xp.{odd})" if odd != "float16" else f"xp.astype({x}, np.dtype('{odd}'))"
    )
    value = f"{moved} + 1" if odd == "float16" else f"xp.imag({moved} * (1 + 2j) + 1j)"
    return w.let(f"xp.astype({value}, xp.{x.dtype})", is_small, f"finite({x})")


def poisoned(w: Writer, x: Variable) -> Variable:
    need(x.dtype.kind == "f")
    return w.let(f"xp.where({x} == {w.below(4)}, {w.one_of(['xp.nan', 'xp.inf', '-xp.inf'])}, {x})")


def _summable(w: Writer, x: Variable, terms: int) -> tuple[Variable, str]:
    return _small(w, x, max(min(WHOLE // max(terms, 1), 10_000), 4))


def reduced(w: Writer, x: Variable) -> Variable:
    axes = tuple(axis for axis in range(len(x.shape)) if w.below(3))
    terms = math.prod(x.shape[axis] for axis in axes)
    (x, is_small), over = _summable(w, x, terms), f"axis={axes}, keepdims={bool(w.below(2))}"
    options = [f"xp.sum({x}, {over})"] * 3
    if not w.smooth:
        options += [
            f"xp.{name}({x}, {over})" for name in ["any", "count_nonzero", *["max", "min"] * 2 * bool(terms)]
        ]
        options += [f"xp.prod(xp.clip({x}, -1, 1), {over})"] * (x.dtype.kind in "fi")
    elif terms:
        options += [f"xp.mean({x}, {over})", f"xp.var({x}, {over})", f"xp.log(xp.sum(xp.exp({x}), {over}))"]
        options += [f"xp.prod(1 + xp.tanh({x}) / {terms + 1}, {over})"] * (terms < 100)
        options += [f"xp.linalg.vector_norm(2 + xp.sin({x}), {over})"] * bool(axes)
    return w.let(w.one_of(options), is_small)


def along_axis(w: Writer, x: Variable) -> Variable:
    need(x.shape and x.size)
    axis = w.below(len(x.shape))
    (x, is_small), at = _summable(w, x, x.shape[axis]), f"axis={axis}"
    order = f"xp.argsort({x}, {at}, stable=True)"
    by_rank = [f"xp.sort({x}, {at})", f"xp.take_along_axis({x}, {order}, {at})", f"xp.min({x}, {at})"]
    by_rank += [f"xp.take_along_axis({x}, xp.argmax({x}, {at}, keepdims=True), {at})"]
    others = [f"xp.cumulative_sum({x}, {at})", f"{x} - xp.sum({x}, {at}, keepdims=True)"]
    if x.dtype.kind != "b":
        by_rank += [f"{x} - xp.max({x}, {at}, keepdims=True)"] * 2
        others += [f"xp.diff({x}, {at})"]
    if w.smooth:
        others += [f"xp.exp({x}) / xp.sum(xp.exp({x}), {at}, keepdims=True)"]
    else:
        by_rank += [f"xp.argmin({x}, {at})", order]
    form = w.one_of(by_rank + others)
    return w.let(form, is_small, f"untied({x}, {axis})" * (w.smooth and form in by_rank))


def product(w: Writer, x: Variable) -> Variable:
    need(x.shape and x.shape[-1] <= 1000 and x.dtype.kind != "b")
    size, stack = x.shape[-1], x.shape[:-2] if w.below(2) else ()
    width = w.one_of(
        [n for n in SIZES if n * max(x.size // max(size, 1), size) <= w.draft.most_elements] or [1]
    )
    form, shape = w.one_of(
        [
            *[("X @ Y", (*stack, size, width))] * 3,
            ("X @ xp.matrix_transpose(Y)", (*stack, width, size)),
            ("X @ Y", (size,)),
            ("xp.vecdot(X, Y)", x.shape),
            ("xp.tensordot(Y, X, axes=((0,), (-1,)))", (size, width)),
            ('xg.einsum("...i,ji->j...", X, Y) * 1', (width, size)),
        ]
    )
    y = w.fitted(shape, x.dtype, exactly=True)
    (x, first), (y, second) = _small(w, x, 100), _small(w, y, 100)
    return w.let(form.replace("X", x.name).replace("Y", y.name), first, second)


def scattered(w: Writer, x: Variable) -> Variable:
    need(x.shape and x.dtype.kind != "b")
    (x, is_small), count = _summable(w, x, x.shape[0]), w.one_of(SIZES[:14])
    return w.let(f"xg.segment_sum({x}, {w.ids(count, x.shape[:1], negative=False)}, {count})", is_small)
