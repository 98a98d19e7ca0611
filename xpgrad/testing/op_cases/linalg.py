"""Products, `xp.linalg` and `xg.linalg`."""

import importlib
import math
from typing import Any

import numpy as np

import xpgrad as xg
from xpgrad.testing.op_cases.reference import REFERENCE
from xpgrad.testing.op_cases.source import Source
from xpgrad.testing.op_cases.table import Built, Call, case, reduction

reduction("linalg.vector_norm", "fc", least=1, ord=(2, 3, 1, 0, 1.5, 0.5, -1, math.inf, -math.inf))


@case("matmul linalg.matmul")
def _(s: Source, call: Call) -> Built:
    lead, inner = s.shape(max_rank=1), s.size()
    left = s.pick((*s.broadcastable(lead), s.size(), inner), (inner,))
    right = s.pick((*s.broadcastable(lead), inner, s.size()), (inner,))
    return call(), s.array(left), s.array(right)


@case("tensordot linalg.tensordot", "fci")
def _(s: Source, call: Call) -> Built:
    shared, rows, columns = s.shape(max_rank=2), s.shape(max_rank=1), s.shape(max_rank=1)
    if s.flag():
        axes = list(range(len(shared))), list(range(-1, -len(shared) - 1, -1))
        return call(axes=axes), s.array(shared + rows), s.array(columns + shared[::-1])
    return call(axes=len(shared)), s.array(rows + shared), s.array(shared + columns)


@case("vecdot linalg.vecdot")
def _(s: Source, call: Call) -> Built:
    lead, size = s.shape(max_rank=1), s.size()
    if s.flag():
        return call(axis=-1 - len(lead)), s.array((size, *lead)), s.array((2, size, *lead))
    return call(), s.array((*s.broadcastable(lead), size)), s.array((*lead, size))


case("linalg.outer", "fci")(lambda s, call: (call(), s.array((s.size(),)), s.array((s.size(),))))
case("linalg.inv linalg.slogdet", "fc")(lambda s, call: (call(), s.matrices()))


@case("linalg.solve", "fc")
def _(s: Source, call: Call) -> Built:
    a = s.matrices()
    size = a.shape[-1]
    return call(), a, s.array(s.pick((size,), (size, s.size()), (2, *(1,) * (a.ndim - 2), size, 1)))


def _scipy() -> Any:
    return importlib.import_module("scipy.linalg")


def _complex(x: Any) -> Any:
    return x.astype(np.promote_types(x.dtype, np.complex64))


def _separated(s: Source, height: Any = None, width: Any = None, least: int = 0) -> Any:
    """Matrices whose eigenvalues and singular values lie apart, with a positive definite triangle."""
    height = s.pick(*[size for size in (2, 3, 1, 0) if size >= least]) if height is None else height
    width = height if width is None else width
    steps = np.eye(height, width) * (1 + 0.8 * np.arange(width))
    return (s.array((*s.pick((), (2,), (0,)), height, width), -1, 1) / 5 + steps).astype(s.dtype)


def _oblong(s: Source, least: int = 0) -> Any:
    shapes = (3, 2), (2, 3), (2, 2), (3, 1), (1, 1), (0, 2), (2, 0)
    return _separated(s, *s.pick(*[shape for shape in shapes if min(shape) >= least]))


def _columns(s: Source, a: Any) -> Any:
    height = a.shape[-2]
    return s.array(s.pick((height, 2), (height,), (2, *(1,) * (a.ndim - 2), height, 1), (height, 0)))


def _by_matrix(function: Any, a: Any, b: Any = None) -> Any:
    """A SciPy function, applied to each matrix of broadcast stacks."""
    if b is not None and b.ndim == 1:
        return _by_matrix(function, a, b[:, None])[..., 0]
    operands = [a] if b is None else [a, b]
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in operands])
    result = np.zeros((*stack, a.shape[-1], operands[-1].shape[-1]), a.dtype)
    for at in np.ndindex(stack if a.size and result.size else 0):
        result[at] = function(*[np.broadcast_to(x, stack + x.shape[-2:])[at] for x in operands])
    return result


case("linalg.det", "fc")(lambda s, call: (call(), _separated(s, s.pick(4, 3, 2, 1, 0))))
case("linalg.eigvalsh", "fc")(lambda s, call: (call(), _separated(s)))
case("linalg.svdvals", "fc")(lambda s, call: (call(), _oblong(s)))
case("linalg.cholesky", "fc")(lambda s, call: (call(upper=s.flag()), _separated(s)))
case("linalg.qr", "fc")(lambda s, call: (call(mode=s.pick("complete", "reduced")), _oblong(s)))
case("linalg.matrix_rank", "fc")(lambda s, call: (call(rtol=s.pick(None, 1e-4)), _oblong(s, least=1)))
case("linalg.pinv", "fc")(lambda s, call: (call(rtol=s.pick(None, 1e-4)), _oblong(s)))
case("linalg.diagonal")(lambda s, call: (call(offset=s.pick(1, 0, -1, 4)), s.any_array(min_rank=2)))
case("linalg.trace", "fci")(lambda s, call: (call(offset=s.pick(1, 0, -1, -4)), s.any_array(min_rank=2)))


@case("linalg.matrix_power", "fci")
def _(s: Source, call: Call) -> Built:
    if s.dtype.startswith("int"):
        return call(s.pick(3, 0, 1)), s.array((*s.shape(max_rank=1), 2, 2))
    return call(s.pick(-3, 2, 0, 1, 5)), _separated(s) / 2


@case("linalg.cross", "fci")
def _(s: Source, call: Call) -> Built:
    lead = s.shape(max_rank=1)
    if s.flag():
        return (
            call(axis=-1 - len(lead)),
            s.array((3, *s.pick(lead, (1,) * len(lead)))),
            s.array((2, 3, *lead)),
        )
    return call(), s.array((*s.broadcastable(lead), 3)), s.array((*lead, 3))


@case("linalg.matrix_norm", "fc")
def _(s: Source, call: Call) -> Built:
    order = s.pick("nuc", 2, -2, "fro", 1, -1, math.inf, -math.inf)
    return call(ord=order, keepdims=s.flag()), _oblong(s, least=1)


def _projectors(xp: Any, left: Any, right: Any) -> Any:
    """The outer products of matching columns, in which their signs and phases cancel."""
    return left[..., :, None, :] * xp.conj(right)[..., None, :, :]


@case("linalg.eigh", "fc")
def _(s: Source, call: Call) -> Built:
    def f(xp: Any, a: Any) -> Any:
        values, vectors = xp.linalg.eigh(a)
        return values, _projectors(xp, vectors, vectors)

    return f, _separated(s)


@case("linalg.eig linalg.eigvals", "fc")
def _(s: Source, call: Call) -> Built:
    def f(xp: Any, a: Any) -> Any:
        if call.name == "linalg.eigvals":
            # Power sums, since the order of the eigenvalues is not fixed.
            values = _complex(np.linalg.eigvals(a)) if xp is REFERENCE else xp.linalg.eigvals(a)
            return xp.sum(values * values, axis=-1), xp.sum(xp.sin(values), axis=-1)
        values, vectors = map(_complex, np.linalg.eig(a)) if xp is REFERENCE else xp.linalg.eig(a)
        return xp.sum(vectors * vectors * values[..., None, :], axis=-1)

    return f, _separated(s)


@case("linalg.svd", "fc")
def _(s: Source, call: Call) -> Built:
    full = not s.flag()

    def f(xp: Any, a: Any) -> Any:
        u, values, vh = xp.linalg.svd(a, full_matrices=full)
        v, count = xp.conj(vh.mT), values.shape[-1]
        extra = [x[..., count:] @ xp.conj(x[..., count:].mT) for x in (u, v) if x.shape[-1] > count]
        return values, _projectors(xp, u[..., :count], v[..., :count]), *extra

    return f, _oblong(s)


@case("linalg.solve_triangular", "fc")
def _(s: Source, call: Call) -> Built:
    options = {"trans": s.pick("C", 0, 1), "lower": s.flag(), "unit_diagonal": s.flag()}

    def f(xp: Any, a: Any, b: Any) -> Any:
        if xp is REFERENCE:
            return _by_matrix(lambda a, b: _scipy().solve_triangular(a, b, **options), a, b)
        return xg.linalg.solve_triangular(a, b, **options)

    a = _separated(s)
    return f, a, _columns(s, a)


@case("linalg.cho_factor linalg.cho_solve", "fc")
def _(s: Source, call: Call) -> Built:
    lower = s.flag()

    def solved(library: Any, a: Any, b: Any) -> Any:
        pair = library.cho_factor(a, lower=lower) if call.name == "linalg.cho_factor" else (a, lower)
        return library.cho_solve(pair, b)

    def f(xp: Any, a: Any, b: Any) -> Any:
        if xp is REFERENCE:
            return _by_matrix(lambda a, b: solved(_scipy(), a, b), a, b)
        return solved(xg.linalg, a, b)

    a = _separated(s)
    return f, a, _columns(s, a)


@case("linalg.lstsq", "fc")
def _(s: Source, call: Call) -> Built:
    height, width = s.pick((3, 2), (2, 3), (2, 2), (3, 1), (0, 2))
    a = (s.array((height, width), -1, 1) / 5 + np.eye(height, width) * (1 + np.arange(width))).astype(s.dtype)
    b = s.array(s.pick((height, 2), (height,)))
    return lambda xp, a, b: (np if xp is REFERENCE else xg).linalg.lstsq(a, b), a, b


@case("linalg.expm", "fc")
def _(s: Source, call: Call) -> Built:
    return (
        lambda xp, a: _by_matrix(_scipy().expm, a) if xp is REFERENCE else xg.linalg.expm(a),
        _separated(s),
    )


def _hermitian_function(name: str, scalar: Any, *arguments: Any) -> None:
    def f(xp: Any, a: Any) -> Any:
        if xp is not REFERENCE:
            return getattr(xg.linalg, name)(a, *arguments)
        values, vectors = np.linalg.eigh((a + a.mT.conj()) / 2)
        return (vectors * scalar(values)[..., None, :]) @ vectors.mT.conj()

    case(f"linalg.{name}", "fc")(lambda s, call: (f, _separated(s, s.pick(2, 1, 0))))


_hermitian_function("expmh", np.exp)
_hermitian_function("logmh", np.log)
_hermitian_function("sqrtmh", np.sqrt)
_hermitian_function("invsqrtmh", lambda w: w**-0.5)
_hermitian_function("powmh", lambda w: w**1.5, 1.5)
_hermitian_function("funmh", np.sin, xg.xp.sin)
