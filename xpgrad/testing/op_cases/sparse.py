"""`xg.sparse`, against dense NumPy arrays."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

import xpgrad as xg
from xpgrad.testing.op_cases.reference import REFERENCE
from xpgrad.testing.op_cases.source import Shape, Source
from xpgrad.testing.op_cases.table import Built, Call, case


def _positions(s: Source, shape: Shape) -> tuple[Any, Any]:
    """Rows and columns, in no order and with repeats."""
    count = s.pick(5, 1, 0)
    rows, cols = (s.array((count,), 0, size - 1, "int64") for size in shape)
    return rows, cols


def _matrix(xp: Any, values: Any, rows: Any, cols: Any, shape: Shape) -> Any:
    if xp is not REFERENCE:
        return xg.sparse.coo_array((values, (rows, cols)), shape=shape)
    matrix = np.zeros(shape, values.dtype)
    np.add.at(matrix, (rows, cols), values)
    return matrix


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if isinstance(matrix, xg.sparse.Matrix) else matrix


def _shape(s: Source) -> Shape:
    return s.pick(3, 2, 1), s.size(1)


def _operation(name: str, kinds: str, operation: Callable[..., Any], operand: str | None = None) -> None:
    """`operand` is the kind of a second argument of the same shape, "sparse" or "dense"."""

    @case(f"sparse.{name}", kinds)
    def _(s: Source, call: Call) -> Built:
        shape = _shape(s)
        places = [_positions(s, shape)]
        if operand == "sparse":
            # Some entries are in both.
            rows, cols = (np.concat([old[:2], new]) for old, new in zip(places[0], _positions(s, shape)))
            places.append((rows, cols))

        def f(xp: Any, *arrays: Any) -> Any:
            matrices = [_matrix(xp, values, *at, shape) for values, at in zip(arrays, places)]
            return [_dense(y) for y in operation(xp, *matrices, *arrays[len(places) :])]

        dense = [s.array(s.broadcastable(shape), 0.5, 3)] if operand == "dense" else []
        return f, *[s.array(rows.shape) for rows, _ in places], *dense


_operation("coo_array", "fci", lambda xp, a: [a])
_operation("transpose", "fci", lambda xp, a: [a.T.conj()])
_operation("abs", "fci", lambda xp, a: [abs(-a)])
_operation("diagonal", "fci", lambda xp, a: [a.diagonal(), a.diagonal(-1)])
_operation("sum", "fci", lambda xp, a: [a.sum(), a.sum(axis=0), a.sum(axis=1)])
_operation("getitem", "fci", lambda xp, a: [a[::-1, :1], a[-1], a[np.array([0, -1, 0]), np.array([0, 0, 0])]])
_operation("scale", "fc", lambda xp, a, x: [a * x, a / x], "dense")
_operation("add", "fci", lambda xp, a, b: [a + b, a - b], "sparse")
_operation("multiply", "fci", lambda xp, a, b: [a * b], "sparse")
_operation("compose", "fci", lambda xp, a, b: [a @ b.T], "sparse")
_operation("kron", "fci", lambda xp, a, b: [(np if xp is REFERENCE else xg.sparse).kron(a, b)], "sparse")


@case("sparse.matmul", "fci")
def _(s: Source, call: Call) -> Built:
    shape, from_right = _shape(s), s.flag()
    rows, cols = _positions(s, shape)

    def f(xp: Any, values: Any, x: Any, rows: Any, cols: Any) -> Any:
        matrix = _matrix(xp, values, rows, cols, shape)
        return x @ matrix if from_right else matrix @ x

    other = s.shape(max_rank=1)
    x = s.array((*other, shape[0]) if from_right else (shape[1], *other))
    return f, s.array(rows.shape), x, rows, cols


@case("sparse.csr_array sparse.csc_array", "fci")
def _(s: Source, call: Call) -> Built:
    shape, axis = _shape(s), int(call.name == "sparse.csc_array")
    places = list(_positions(s, shape))
    places[axis].sort()
    pointers = np.searchsorted(places[axis], np.arange(shape[axis] + 1))

    def f(xp: Any, values: Any) -> Any:
        if xp is REFERENCE:
            return _matrix(xp, values, places[0], places[1], shape)
        make = xg.sparse.csc_array if axis else xg.sparse.csr_array
        return make((values, places[1 - axis], pointers), shape=shape).toarray()

    return f, s.array(places[0].shape)


@case("sparse.diags", "fci")
def _(s: Source, call: Call) -> Built:
    size, offset = s.pick(3, 2), s.pick(1, -1, 0)

    def f(xp: Any, main: Any, other: Any) -> Any:
        if xp is REFERENCE:
            return np.diag(main) + np.diag(other, offset)
        return xg.sparse.diags([main, other], [0, offset]).toarray()

    return f, s.array((size,)), s.array((size - abs(offset),))


@case("sparse.eye", "fci", creates=True)
def _(s: Source, call: Call) -> Built:
    shape, k, dtype = _shape(s), s.pick(-1, 0, 1), np.dtype(s.dtype)
    return (lambda xp: _dense((np if xp is REFERENCE else xg.sparse).eye(*shape, k=k, dtype=dtype)),)


@case("sparse.from_scipy", "fci")
def _(s: Source, call: Call) -> Built:
    shape, form = _shape(s), s.pick("csr_array", "csc_matrix", "coo_array")
    dense = np.tril(s.array(shape))

    def f(xp: Any, x: Any) -> Any:
        if xp is REFERENCE:
            return dense @ x
        matrix = getattr(importlib.import_module("scipy.sparse"), form)(dense)
        return xg.sparse.from_scipy(matrix, device=x.device) @ x

    return f, s.array((shape[1], *s.shape(max_rank=1)))


@case("sparse.solve sparse.splu", "fc", needs="sparse_lu")
def _(s: Source, call: Call) -> Built:
    size, trans = s.pick(3, 2, 1), s.pick("H", "N", "T") if call.name == "sparse.splu" else "N"
    rows, cols = (np.concat([np.arange(size), at]) for at in _positions(s, (size, size)))
    # A dominant diagonal keeps the matrix regular.
    values = (s.array(rows.shape, -1, 1) / 3 + 3 * (np.arange(rows.size) < size)).astype(s.dtype)

    def f(xp: Any, values: Any, b: Any) -> Any:
        a = _matrix(xp, values, rows, cols, (size, size))
        if xp is REFERENCE:
            return np.linalg.solve({"N": a, "T": a.T, "H": a.T.conj()}[trans], b)
        return xg.sparse.splu(a).solve(b, trans) if call.name == "sparse.splu" else xg.sparse.solve(a, b)

    return f, values, s.array((size, *s.shape(max_rank=1)))
