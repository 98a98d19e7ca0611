"""Checks of a backend: the adapter's own methods, then each family of ops against plain NumPy."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import xpgrad as xg
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import xp
from xpgrad.errors import IndexingError, MixedBackendsError
from xpgrad.testing.conformance.engines import A, X
from xpgrad.testing.conformance.subject import Subject, bound, require

IDS = np.array([2, 0, 2, 2])


def _against_numpy(s: Subject, cases: dict[str, Callable[[Any, Any], Any]], operand: Any = A) -> None:
    for name, case in cases.items():
        with np.errstate(all="ignore"):
            s.same(case(xp, s.array(operand)), case(np, operand), name)


def every_dtype_makes_the_round_trip(s: Subject) -> None:
    for dtype in s.backend.dtypes:
        numbers = np.array([[0, 1, 100], [7, 0, 3]]).astype(dtype)
        if dtype.kind in "fc":
            numbers[0, 0] = 1 + np.finfo(dtype).eps
        for array in (numbers, numbers.T, numbers[0, 0, ...], numbers[:0]):
            back = xg.to(xg.to(array, s.backend), "numpy")
            is_same = back.dtype == dtype and np.array_equal(back, array)
            require(is_same, f"{array!r} came back from the backend as {back!r}.")


def copies_share_no_memory(s: Subject) -> None:
    source = s.backend.to_numpy(s.array(X))
    x = s.backend.from_numpy(source)
    source[0] = 9
    s.same(x, X, "An array from from_numpy, once its source has changed,")
    s.backend.to_numpy(x)[0] = 9
    s.same(x, X, "An array, once the result of to_numpy has changed,")
    s.backend.copy(x)[0] = 9
    s.same(x, X, "An array, once its copy has changed,")
    with suppress(ValueError, TypeError, RuntimeError):
        s.backend.read_only(x)[0] = 9
    s.same(x, X, "An array, once the result of read_only was written to,")


def claims_about_memory_are_safe(s: Subject) -> None:
    x = s.array(A)
    part = x[1:, :]
    part[0, 0] = 9
    is_view = s.backend.to_numpy(x)[1, 0] == 9
    require(s.backend.may_overlap(x, x), "may_overlap is False for an array and itself.")
    require(not is_view or s.backend.may_overlap(x, part), "may_overlap is False for an array and its view.")
    require(
        not is_view or not s.backend.is_contiguous(x[:, ::2]), "is_contiguous is True for a strided view."
    )


def scatters(s: Subject) -> None:
    rows = np.arange(12.0).reshape(4, 3)
    target, expected = s.array(A), A.copy()
    s.backend.scatter_add(target, s.array(IDS), s.array(rows))
    np.add.at(expected, IDS, rows)
    s.same(target, expected, "scatter_add with repeated ids")
    s.backend.replace_rows(target, s.array(IDS[:2]), s.array(rows[:2]))
    expected[IDS[:2]] = rows[:2]
    s.same(target, expected, "replace_rows")
    s.same(s.backend.last_writer(s.array(IDS), 3), np.array([1, -1, 3]), "last_writer")


def creation(s: Subject) -> None:
    found = xp.zeros((2, 3)), xp.arange(4), xp.eye(2), xp.full((2,), True), xp.asarray([1.5])
    s.same(
        found, (np.zeros((2, 3)), np.arange(4), np.eye(2), np.full(2, True), np.array([1.5])), "A new array"
    )


def elementwise(s: Subject) -> None:
    cases: dict[str, Callable[[Any, Any], Any]] = {
        "arithmetic": lambda xp, a: xp.subtract(xp.divide(xp.multiply(a, a), 3), xp.add(a[0, :], 1)),
        "exp, log and sqrt": lambda xp, a: [xp.exp(a), xp.log(a), xp.sqrt(a)],
        "sin and tanh": lambda xp, a: [xp.sin(a), xp.tanh(a)],
        "remainder of negative numbers": lambda xp, a: xp.remainder(a, 0.75),
        "rounding of halves": lambda xp, a: xp.round(a),
        "maximum with NaN": lambda xp, a: xp.maximum(xp.sqrt(a), 1.0),
        "where": lambda xp, a: xp.where(xp.less(a, 0.5), a, 0.0),
        "float32 beside a Python number": lambda xp, a: xp.multiply(xp.astype(a, xp.float32), 0.1),
    }
    _against_numpy(s, cases)


def reductions_and_sorting(s: Subject) -> None:
    cases: dict[str, Callable[[Any, Any], Any]] = {
        "sum": lambda xp, a: [xp.sum(a, axis=0), xp.sum(a), xp.sum(a[:0, :], axis=0)],
        "max and argmax": lambda xp, a: [xp.max(a, axis=1, keepdims=True), xp.argmax(a, axis=0)],
        "cumulative_sum": lambda xp, a: xp.cumulative_sum(a, axis=1),
        "a stable argsort": lambda xp, a: xp.argsort(xp.less(xp.tile(a, (1, 9)), 0.6), stable=True),
    }
    _against_numpy(s, cases)


def shapes_and_indexing(s: Subject) -> None:
    cases: dict[str, Callable[[Any, Any], Any]] = {
        "reshape of a transpose": lambda xp, a: xp.reshape(xp.permute_dims(a, (1, 0)), (9,)),
        "concat and roll": lambda xp, a: xp.roll(xp.concat([a, a], axis=1), 1, axis=0),
        "flip": lambda xp, a: xp.flip(a, axis=1),
        "take": lambda xp, a: xp.take(a, xp.asarray([-1, 0, 0]), axis=1),
    }
    _against_numpy(s, cases)
    with suppress(IndexingError):
        xp.take(s.array(X), s.array([3]))
        require(False, "An index that is out of range raised nothing.")


def products_and_extensions(s: Subject) -> None:
    cases: dict[str, Callable[[Any, Any], Any]] = {
        "matmul": lambda xp, a: xp.matmul(a[:2, :], xp.stack([a, xp.flip(a, axis=0)]))
    }
    # The standard lets a library leave these out.
    if hasattr(s.backend.xp, "linalg"):
        cases["linalg.solve"] = lambda xp, a: xp.linalg.solve(a, a[:, 1:] + 1)
    if hasattr(s.backend.xp, "fft"):
        cases["fft.rfft"] = lambda xp, a: xp.fft.rfft(a)
    _against_numpy(s, cases)


def random_bits_are_numpys(s: Subject) -> None:
    with xg.use_backend(NUMPY):
        expected = xg.random.Generator(3).bits((5,))
    s.same(xg.random.Generator(3).bits((5,)), expected, "A draw of bits")


def mixing_with_numpy_is_refused(s: Subject) -> None:
    with suppress(MixedBackendsError):
        xp.add(s.array(X), X)
        require(s.backend is NUMPY, "An op on this backend's array and NumPy's raised nothing.")


def transforms(s: Subject) -> None:
    a, ids = s.array(A), s.array(IDS)

    def f(x: Any) -> Any:
        y = a @ x
        y[1] = x[0]
        return xp.sum(xp.sin(y)[ids]) + y[1]

    def slope(x: Any) -> Any:
        return (np.cos(x @ A.T) * [1, 0, 3]) @ A + [1, 0, 0]

    for engine in ("tape", "forward"):
        s.same(xg.grad(f, engine=engine)(s.array(X)), slope(X), f"The gradient by {engine}")
    s.same(xg.jit(xg.grad(f))(s.array(X)), slope(X), "The compiled gradient")
    s.same(xg.vmap(xg.grad(f))(a), slope(A), "The mapped gradient")
    s.same(xg.scan(lambda total, row: (total + row, total), a[0, :], a)[0], A[0] + A.sum(0), "A scan")


_CHECKS = [
    every_dtype_makes_the_round_trip,
    copies_share_no_memory,
    claims_about_memory_are_safe,
    scatters,
    creation,
    elementwise,
    reductions_and_sorting,
    shapes_and_indexing,
    products_and_extensions,
    random_bits_are_numpys,
    mixing_with_numpy_is_refused,
    transforms,
]


def backend_checks(backend: str | Backend) -> list[Callable[[], None]]:
    """The checks that a registered `backend` must pass: functions of no arguments that raise if it fails."""
    return bound(_CHECKS, backend)
