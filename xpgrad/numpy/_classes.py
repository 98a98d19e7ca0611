"""The names of NumPy that are not functions, but make or recognise arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import aliasing, xp
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import Handle, is_weak
from xpgrad.core.numpy_rules import calls
from xpgrad.core.numpy_rules.arguments import (
    array,
    arrays_in,
    available,
    backend_of,
    converted,
    fresh,
    shaped,
)
from xpgrad.core.numpy_rules.ranges import arange, linspace, meshgrid
from xpgrad.errors import UnsupportedError
from xpgrad.numpy._functions import lifted


def _has_handles(x: Any) -> bool:
    if isinstance(x, slice):
        x = x.start, x.stop, x.step
    if isinstance(x, tuple) and any(isinstance(item, slice) for item in x):
        return any(map(_has_handles, x))
    return not all(isinstance(found, np.ndarray) for found in arrays_in(x))


class _StandIn(type):
    """A class that equals one of NumPy's, and also takes handles."""

    original: Any

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if cls.original is not np.ndarray and len(args) == 1 and _has_handles(args[0]):
            return calls.run(lambda x: fresh(converted(array(x), cls.original)), args, options)
        result, frame = cls.original(*args, **options), current_frame()
        return result if frame is None else lifted(result, list(arrays_in(args)), frame, exact=True)

    def __instancecheck__(cls, x: Any) -> bool:
        if type(x) is not Handle or is_weak(x):
            return isinstance(x, cls.original)
        return issubclass(x.dtype.type if aliasing.is_scalar(x) else np.ndarray, cls.original)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.original)

    def __eq__(cls, other: object) -> bool:
        return cls is other or bool(cls.original == other)

    def __hash__(cls) -> int:
        return hash(cls.original)

    def __repr__(cls) -> str:
        return repr(cls.original)


def _stand_in(original: type) -> type:
    return _StandIn(original.__name__, (original,), {"original": original, "__module__": "numpy"})


_SCALAR_TYPES = {
    kind for dtype in NUMPY.dtypes for kind in dtype.type.__mro__ if issubclass(kind, np.generic)
}
_BY_CLASS = {kind: _stand_in(kind) for kind in (*_SCALAR_TYPES, np.ndarray)}
# What these names are inside a transform.
STAND_INS = {name: _BY_CLASS[x] for name, x in vars(np).items() if isinstance(x, type) and x in _BY_CLASS}


def _points(span: slice) -> Any:
    """A slice as `r_` and `mgrid` read it: an imaginary step is a count."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex):
        return linspace(start, span.stop, int(abs(span.step)))
    return arange(start, span.stop, span.step)


def _in_dtype(x: Any, dtype: Any) -> Any:
    return converted(x, available(dtype, backend_of(x)))


class _Indexed:
    """One of NumPy's objects that make an array from a subscript."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.__doc__ = original.__doc__

    def __getitem__(self, key: Any) -> Any:
        frame = current_frame()
        if frame is None:
            return self.original[key]
        return self._with_handles(key) if _has_handles(key) else lifted(self.original[key], [], frame)

    def _with_handles(self, key: Any) -> Any:
        raise NotImplementedError


class _Grid(_Indexed):
    def _with_handles(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _points(key)
        bounds = [x for span in key for x in (span.start, span.stop, span.step) if x is not None]
        dtype = xp.result_type(0, *[abs(x) if isinstance(x, complex) else x for x in bounds])
        vectors = [_in_dtype(_points(span), dtype) for span in key]
        grids = meshgrid(*vectors, sparse=self.original.sparse, indexing="ij")
        return grids if self.original.sparse else xp.stack(grids)


class _Joiner(_Indexed):
    def _with_handles(self, key: Any) -> Any:
        items = list(key) if isinstance(key, tuple) else [key]
        settings = [self.original.axis, self.original.ndmin, self.original.trans1d]
        if isinstance(items[0], str):
            if (directive := items.pop(0)) in ("r", "c"):
                raise UnsupportedError("np.matrix has its own arithmetic, so it cannot hold a handle.")
            settings[: directive.count(",") + 1] = map(int, directive.split(","))
        axis, rank, position = settings
        parts = [_points(item) if isinstance(item, slice) else array(item) for item in items]
        # A Python number takes the dtype of the rest.
        dtype = xp.result_type(
            *[item if isinstance(item, (int, float, complex)) else x for item, x in zip(items, parts)]
        )
        return xp.concat(
            [_in_dtype(_padded(x, rank, position), dtype) for x in parts],
            axis=axis,
        )


def _padded(x: Any, rank: int, position: int) -> Any:
    """`x` with at least `rank` dimensions, its own beginning at `position`."""
    missing = max(rank - x.ndim, 0)
    before = position + (missing + 1) * (position < 0)
    return shaped(x, (1,) * before + x.shape + (1,) * (missing - before)) if missing else x


class vectorize(np.vectorize):
    """`numpy.vectorize`. Inside a transform the function may take and return handles."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        frame = current_frame()
        given = {key: x for key, x in (*enumerate(args), *options.items()) if key not in self.excluded}
        is_numeric = all(_has_handles(x) or np.asarray(x).dtype in NUMPY.dtypes for x in given.values())
        if (
            frame is None
            or self.signature is not None
            or not callable(self.pyfunc)
            or not (given and is_numeric)
        ):
            return super().__call__(*args, **options)
        # Constants stay on the host, so that the function can branch on them anywhere.
        arrays = {key: array(x) if _has_handles(x) else np.asarray(x) for key, x in given.items()}
        shape = np.broadcast_shapes(*[x.shape for x in arrays.values()])
        arrays = {key: np.broadcast_to(x, shape) for key, x in arrays.items()}
        results = []
        for place in np.ndindex(shape):
            one = {key: _element(x, place) for key, x in arrays.items()}
            positional = [one.get(n, x) for n, x in enumerate(args)]
            results.append(
                self.pyfunc(*positional, **{name: one.get(name, x) for name, x in options.items()})
            )
        several = bool(results) and isinstance(results[0], tuple)
        columns = list(zip(*results)) if several else [results]
        gathered = [_gathered(x, shape, self.otypes and self.otypes[n], frame) for n, x in enumerate(columns)]
        return tuple(gathered) if several else gathered[0]


def _element(x: Any, place: tuple[int, ...]) -> Any:
    # As in NumPy, the function gets Python's integers, which never overflow.
    return x[place] if type(x) is Handle or x.dtype.kind in "fc" else x[place].item()


def _gathered(results: Any, shape: tuple[int, ...], dtype: Any, frame: Any) -> Any:
    """As in NumPy, the first result decides the dtype where none is given."""
    if _has_handles(results):
        return shaped(converted(array(results), dtype or array(results[0]).dtype), shape)
    dtype = dtype or (np.asarray(results[0]).dtype.char if results else None)
    return lifted(np.array(results, dtype).reshape(shape), [], frame)


def ndenumerate(arr: Any) -> Any:
    """`numpy.ndenumerate`, which also walks a handle."""
    if not _has_handles(arr):
        return np.ndenumerate(arr)
    elements = array(arr)
    return ((place, elements[place]) for place in np.ndindex(elements.shape))


REPLACEMENTS: dict[str, Any] = {
    "c_": _Joiner(np.c_),
    "mgrid": _Grid(np.mgrid),
    "ndenumerate": ndenumerate,
    "ogrid": _Grid(np.ogrid),
    "r_": _Joiner(np.r_),
    "vectorize": vectorize,
}
