"""Factorisations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xpgrad.core import primitives as ops
from xpgrad.core.aliasing import on_first_read
from xpgrad.core.frames import current_frame
from xpgrad.core.primitives.matrices import eigen, triangular
from xpgrad.core.primitives.matrices import qr as orthogonal
from xpgrad.core.primitives.matrices import svd as singular
from xpgrad.core.primitives.matrices.alerts import repeated_message, warned
from xpgrad.core.primitives.matrices.algebra import dagger, identity, pairs, repeated
from xpgrad.core.primitives.matrices.orders import orders_wanted
from xpgrad.core.primitives.matrices.parting import parted
from xpgrad.core.values import Spec, Value, placement
from xpgrad.core.xp.linalg.arguments import Give, floating, matrices, square
from xpgrad.errors import ArgumentValueError


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _of_nothing(spec: Spec, like: Value) -> Value:
    """A factor of an empty matrix: it is empty too, or an identity."""
    zeros = ops.zeros(*spec, placement(like))
    return zeros if 0 in spec.shape else ops.add(zeros, identity(zeros))


def _factors(primitive: Any, a: Value, **params: Any) -> Any:
    if 0 not in a.shape:
        return primitive(a, **params)
    specs = primitive.shape(a, **params)
    return [_of_nothing(spec, a) for spec in specs] if primitive.multiple else _of_nothing(specs, a)


def _watched(vectors: Value, a: Value, give: Give, watch: Callable[[Value], Value]) -> Any:
    """The vectors as a result. Forward mode checks them when they are first used, if they ever are."""
    return give(vectors) if 0 in a.shape or not orders_wanted(a) else on_first_read(give(vectors), watch)


def _linked(name: str, a: Value, *factors: Value) -> Sequence[Value]:
    """The values and any vectors of `a`, with a warning if they repeat and another call gave the rest.

    No rule sees both calls, so none could tell that the result is V f(w) V^H.
    """
    frame = current_frame()
    if frame is None or 0 in a.shape or not orders_wanted(a):
        return factors
    earlier = frame.noted(name, a) or 0
    frame.note(name, a, max(earlier, len(factors)))
    if not earlier or earlier == len(factors) == 1:
        return factors
    return [warned(x, pairs(repeated(factors[0])), repeated_message(name)) for x in factors]


def cholesky(x: Any, /, *, upper: bool = False) -> Any:
    """The `L` in `x = L @ L^H`, from the lower triangle of `x`; with `upper`, `L^H` from the upper one."""
    a, give = floating(x)
    square("cholesky", a)
    (factor,) = _factors(triangular.cholesky, dagger(a) if upper else a)
    return give(dagger(factor) if upper else factor)


def qr(x: Any, /, *, mode: str = "reduced") -> QRResult:
    """Orthonormal columns and an upper triangle whose product is `x`. "complete" makes `Q` square."""
    if mode not in ("reduced", "complete"):
        raise ArgumentValueError(f"The mode of qr is 'reduced' or 'complete', not {mode!r}.")
    a, give = floating(x)
    height, width = matrices("qr", a).shape[-2:]
    return QRResult(*map(give, _factors(orthogonal.qr, a, complete=mode == "complete" and height > width)))


def _eigenpairs(primitive: Any, x: Any) -> tuple[Any, Any]:
    a, give = floating(x)
    name = primitive.name
    values, vectors = _linked(name, a, *_factors(primitive, square(name, a)))
    return give(parted(values, a, lambda: eigen.in_eigenbasis(name, a, vectors))), _watched(
        vectors, a, give, lambda v: eigen.watched_eigenvectors(name, a, values, v)
    )


def _eigenvalues(primitive: Any, of_pairs: Any, x: Any) -> Any:
    a, give = floating(x)
    name = of_pairs.name
    (values,) = _linked(name, a, _factors(primitive, square(primitive.name, a)))
    return give(parted(values, a, lambda: eigen.in_eigenbasis(name, a, of_pairs(ops.stop_gradient(a))[1])))


def eigh(x: Any, /) -> EighResult:
    """Rising eigenvalues, and eigenvectors as columns, of the Hermitian matrix in the lower triangle."""
    return EighResult(*_eigenpairs(eigen.eigh, x))


def eig(x: Any, /) -> EigResult:
    """Eigenvalues and eigenvectors, always complex. Each vector has length 1 and a real largest element."""
    return EigResult(*_eigenpairs(eigen.eig, x))


def eigvalsh(x: Any, /) -> Any:
    """The rising eigenvalues of the Hermitian matrix in the lower triangle."""
    return _eigenvalues(eigen.eigvalsh, eigen.eigh, x)


def eigvals(x: Any, /) -> Any:
    """The eigenvalues, always complex, in no set order."""
    return _eigenvalues(eigen.eigvals, eigen.eig, x)


def svd(x: Any, /, *, full_matrices: bool = True) -> SVDResult:
    """`U`, falling singular values `S`, and `Vh`. With `full_matrices`, `U` and `Vh` are square."""
    a, give = floating(x)
    out = _linked("svd", a, *_factors(singular.svd, matrices("svd", a), full=bool(full_matrices)))
    u, vh = (
        _watched(vectors, a, give, lambda v: singular.watched_singular_vectors(v, a, out))
        for vectors in (out[1], dagger(out[2]))
    )
    return SVDResult(u, give(parted(out[0], a, lambda: singular.in_singular_bases(a, out), falling=True)), vh)


def svdvals(x: Any, /) -> Any:
    """The falling singular values."""
    a, give = floating(x)
    (values,) = _linked("svd", a, _factors(singular.singular_values, matrices("svdvals", a)))
    return give(
        parted(
            values,
            a,
            lambda: singular.in_singular_bases(a, singular.svd(ops.stop_gradient(a), full=False)),
            falling=True,
        )
    )
