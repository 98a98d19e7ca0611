"""Hypothesis strategies for inputs at which derivatives can be checked. They give NumPy arrays.

Hypothesis's own floats seek out zeros, ties and extremes, where a derivative is undefined or differences are
noise. Here Hypothesis chooses, and shrinks, the shapes, dtypes and options, and the elements are generic.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterable
from typing import Any

import numpy as np

from xpgrad.core.operands import as_dtype, as_shape
from xpgrad.errors import ArgumentTypeError, ArgumentValueError
from xpgrad.testing.op_cases import CASES, Example
from xpgrad.testing.op_cases.source import first_choice

try:
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as numpy_strategies
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "xpgrad.testing.strategies needs Hypothesis. Install it with `pip install xpgrad[hypothesis]`.",
        name=error.name,
    ) from error

__all__ = ["arrays", "broadcastable_arrays", "matrices", "op_calls"]

_SMALL: dict[str, Any] = {"min_dims": 0, "max_dims": 3, "min_side": 1, "max_side": 4}
# Hypothesis likes to repeat a seed, so each array of an example also gets a number of its own.
_NUMBERS = st.shared(st.builds(itertools.count), key="xpgrad array numbers")
_GENERATORS = st.builds(
    lambda seed, numbers: np.random.default_rng([seed, next(numbers)]), st.integers(0, 2**32 - 1), _NUMBERS
)


def _strategy(given: Any, default: st.SearchStrategy[Any], check: Any) -> st.SearchStrategy[Any]:
    """A plain value is checked at once, and a drawn one when it is drawn."""
    given = default if given is None else given
    return given.map(check) if isinstance(given, st.SearchStrategy) else st.just(check(given))


def _size(size: Any) -> int:
    return as_shape([size])[0]


def _dtypes(dtype: Any) -> st.SearchStrategy[Any]:
    def checked(dtype: Any) -> np.dtype[Any]:
        if (own := as_dtype(dtype)).kind not in "fc":
            raise ArgumentTypeError(
                f"These strategies give real or complex floats. For {own}, use hypothesis.extra.numpy."
            )
        return own

    return _strategy(dtype, st.sampled_from(["float64", "float32"]), checked)


def _check_range(low: float, high: float) -> None:
    if not 0 < high - low < math.inf:
        raise ArgumentValueError(f"low and high must be finite, with low < high; got {low} and {high}.")


def _generic(rng: np.random.Generator, shape: tuple[int, ...], dtype: Any, low: float, high: float) -> Any:
    """Each element lies in the middle half of its own share of the range."""
    size = math.prod(shape)

    def part() -> Any:
        return low + (high - low) * ((rng.permutation(size) + rng.uniform(0.25, 0.75, size)) / max(size, 1))

    return (part() + 1j * part() if dtype.kind == "c" else part()).astype(dtype).reshape(shape)


def arrays(
    shape: Any = None, dtype: Any = None, *, low: float = -2, high: float = 2
) -> st.SearchStrategy[Any]:
    """An array between `low` and `high`, whose elements lie at least `(high - low) / (2 * size)` apart.

    `shape` and `dtype` may be strategies. By default there are up to 3 axes of up to 4 elements, in float64
    or float32. The range holds for each part of a complex number.
    """
    _check_range(low, high)
    shapes = _strategy(shape, numpy_strategies.array_shapes(**_SMALL), as_shape)
    return st.builds(_generic, _GENERATORS, shapes, _dtypes(dtype), st.just(low), st.just(high))


def broadcastable_arrays(
    count: int = 2, dtype: Any = None, *, low: float = -2, high: float = 2
) -> st.SearchStrategy[tuple[Any, ...]]:
    """`count` arrays of one dtype whose shapes broadcast. All their elements lie apart, as in `arrays`."""
    _check_range(low, high)
    if _size(count) == 0:
        raise ArgumentValueError("count must be at least 1.")

    def build(rng: np.random.Generator, shapes: Any, dtype: Any) -> tuple[Any, ...]:
        sizes = list(map(math.prod, shapes.input_shapes))
        parts = np.split(_generic(rng, (sum(sizes),), dtype, low, high), np.cumsum(sizes[:-1], dtype=int))
        return tuple(part.reshape(shape).copy() for part, shape in zip(parts, shapes.input_shapes))

    shapes = numpy_strategies.mutually_broadcastable_shapes(num_shapes=count, **_SMALL)
    return st.builds(build, _GENERATORS, shapes, _dtypes(dtype))


def matrices(
    rows: Any = None, columns: Any = None, dtype: Any = None, *, positive_definite: bool = False
) -> st.SearchStrategy[Any]:
    """A matrix of full rank, whose singular values lie apart, between 1 and 3. It is square by default.

    With `positive_definite` it is also exactly symmetric, or Hermitian. The sizes may be strategies.
    """
    if positive_definite and columns is not None:
        raise ArgumentValueError("A positive definite matrix is square. Give `rows` alone.")

    def build(rng: np.random.Generator, height: int, width: int | None, dtype: Any) -> Any:
        width = height if width is None else width
        rank, wide = min(height, width), np.promote_types(dtype, np.float64)
        left, right = (np.linalg.qr(_generic(rng, (n, rank), wide, -1, 1))[0] for n in (height, width))
        # QR's convention would fix the sign of the determinant.
        left = left * rng.choice([-1, 1], rank)
        scaled = left * _generic(rng, (rank,), np.dtype("float64"), 1, 3)
        matrix = scaled @ (left if positive_definite else right).conj().T
        return ((matrix + matrix.conj().T) / 2 if positive_definite else matrix).astype(dtype)

    widths = st.none() if columns is None else _strategy(columns, st.nothing(), _size)
    return st.builds(build, _GENERATORS, _strategy(rows, st.integers(1, 4), _size), widths, _dtypes(dtype))


@st.composite
def _calls(draw: st.DrawFn, name: str, dtypes: tuple[str, ...]) -> Example:
    call = CASES[name].drawn(lambda count: draw(st.integers(0, count - 1)), dtypes)
    # It must not hold `draw`, through which `jit` would search all of Hypothesis for models.
    seed = draw(st.integers(0, 255))
    call.source.choose = random.Random(seed).randrange if seed else first_choice
    return call


def op_calls(names: str | Iterable[str] | None = None, dtypes: Any = None) -> st.SearchStrategy[Example]:
    """A valid call of an op of xpgrad, such as "sum", "linalg.svd" or "special.erf"; by default, of any.

    It has `name`, `arrays`, `argnums` (the floats among them), `function(*arrays)`, and
    `reference(*arrays)`, which uses NumPy or SciPy. `dtypes` limits the dtypes of the data.
    """
    wanted = list(CASES) if names is None else [names] if isinstance(names, str) else list(names)
    if unknown := [name for name in wanted if name not in CASES]:
        raise ArgumentValueError(f"xpgrad has no op {unknown[0]!r}. Names are like 'sum' or 'linalg.svd'.")
    listed = dtypes if dtypes is None or isinstance(dtypes, (list, tuple, set, frozenset)) else [dtypes]
    allowed = None if listed is None else {as_dtype(dtype).name for dtype in listed}
    own = {name: tuple(d for d in CASES[name].dtypes if allowed is None or d in allowed) for name in wanted}
    if not any(own.values()):
        raise ArgumentValueError(f"There is no call of {names or 'any op'!r} in the dtypes {dtypes!r}.")
    return st.one_of([_calls(name, dtypes) for name, dtypes in own.items() if dtypes])
