"""The methods of an array that are not just NumPy's function of the same name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.handle import ArrayLike
from xpgrad.core.numpy_rules import creation, selection, shapes, sorting
from xpgrad.core.numpy_rules.arguments import array, converted, flat, fresh, overwrite, shaped, spread
from xpgrad.core.numpy_rules.joining import resize
from xpgrad.core.numpy_rules.table import Rule
from xpgrad.core.operands import as_axis, as_dtype, unbox
from xpgrad.errors import ArgumentTypeError, ShapeError, UnsupportedError


class FlatIterator(ArrayLike):
    """`x.flat`: the elements in C order, to read or to write."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self._position = 0

    def _read(self) -> Any:
        return unbox(flat(self.base))

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._position >= self.base.size:
            raise StopIteration
        self._position += 1
        return self[self._position - 1]

    def __getitem__(self, key: Any) -> Any:
        return fresh(flat(self.base)[key])

    def __setitem__(self, key: Any, source: Any) -> None:
        elements, new = flat(self.base), converted(flat(source), self.base.dtype)
        if new.size:
            elements[key] = resize(new, elements[key].shape)
            overwrite(self.base, shaped(elements, self.base.shape))


def _unpacked(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else sizes


def _fill(a: Any, value: Any) -> None:
    value = converted(array(value), a.dtype)
    if value.ndim:
        raise ShapeError(f"fill takes one number, not an array of shape {value.shape}.")
    overwrite(a, spread(value, a.shape))


def _sort(a: Any, axis: int = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> None:
    overwrite(a, sorting.sort(a, as_axis(axis, a.ndim), kind, order))


def _partition(a: Any, kth: Any, axis: int = -1, kind: str = "introselect", order: Any = None) -> None:
    overwrite(a, sorting.partition(a, kth, as_axis(axis, a.ndim), kind, order))


def _view(a: Any, dtype: Any = None) -> Any:
    if dtype is not None and as_dtype(dtype) != a.dtype:
        raise UnsupportedError("A handle's memory cannot be read as another dtype. Use astype, real or imag.")
    return array(a)[...]


def _conjugate(a: Any) -> Any:
    return xp.conj(a) if a.dtype.kind == "c" else array(a)


def _set_real(a: Any, source: Any) -> None:
    overwrite(a.real, spread(converted(array(source), a.real.dtype), a.shape))


def _set_imag(a: Any, source: Any) -> None:
    if a.dtype.kind != "c":
        raise ArgumentTypeError(f"An array of {a.dtype} has no imaginary part to set.")
    _set_real(a.imag, source)


RULES: dict[str, Rule] = {
    "astype": creation.astype_method,
    "compress": lambda a, condition, axis=None, out=None: selection.compress(condition, a, axis, out),
    "conj": _conjugate,
    "conjugate": _conjugate,
    "copy": creation.copy_method,
    "fill": _fill,
    "flat": FlatIterator,
    "flatten": shapes.flatten,
    "imag": _set_imag,
    "real": _set_real,
    "partition": _partition,
    "put": lambda a, indices, values, mode="raise": selection.put(a, indices, values, mode),
    "reshape": lambda a, *shape, order="C", copy=None: shapes.reshape(a, _unpacked(shape), order, copy=copy),
    "sort": _sort,
    "tobytes": lambda a, order="C": np.asarray(shapes.flatten(a, order)).tobytes(),
    "tofile": lambda a, *args, **options: np.asarray(a).tofile(*args, **options),
    "transpose": lambda a, *axes: shapes.transpose(a, _unpacked(axes) if axes else None),
    "view": _view,
}
