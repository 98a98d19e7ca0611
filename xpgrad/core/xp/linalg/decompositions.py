"""Factorisations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from xpgrad.core import primitives as ops
from xpgrad.core.aliasing import View
from xpgrad.core.handle import Handle
from xpgrad.core.parts import Layout
from xpgrad.core.primitives.matrices import eigen, triangular
from xpgrad.core.primitives.matrices import qr as orthogonal
from xpgrad.core.primitives.matrices import svd as singular
from xpgrad.core.primitives.matrices.algebra import dagger, identity
from xpgrad.core.primitives.matrices.orders import orders_wanted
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


class _OnFirstRead:
    """The step to a view of a whole array. `action` keeps the values, and is taken once."""

    action: Callable[[Value], Value] | None = None

    def read(self, parent: Value) -> Value:
        action, self.action = self.action, None
        return parent if action is None else action(parent)

    def write(self, parent: Value, new: Value) -> Value:
        return new

    def layout(self, parent: Layout) -> Layout:
        return parent


def _watched(vectors: Value, a: Value, give: Give, watch: Callable[[Value], Value]) -> Any:
    """The vectors as a result. Forward mode checks them when they are first used, if they ever are."""
    if 0 in a.shape or not orders_wanted(a):
        return give(vectors)
    step = _OnFirstRead()
    link = View(give(vectors), step)
    step.action, link.version = watch, -1
    return Handle(None, link)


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
    values, vectors = _factors(primitive, square(primitive.name, a))
    return give(values), _watched(
        vectors, a, give, lambda v: eigen.watched_eigenvectors(primitive.name, a, values, v)
    )


def eigh(x: Any, /) -> EighResult:
    """Rising eigenvalues, and eigenvectors as columns, of the Hermitian matrix in the lower triangle."""
    return EighResult(*_eigenpairs(eigen.eigh, x))


def eig(x: Any, /) -> EigResult:
    """Eigenvalues and eigenvectors, always complex. Each vector has length 1 and a real largest element."""
    return EigResult(*_eigenpairs(eigen.eig, x))


def eigvalsh(x: Any, /) -> Any:
    """The rising eigenvalues of the Hermitian matrix in the lower triangle."""
    a, give = floating(x)
    return give(_factors(eigen.eigvalsh, square("eigvalsh", a)))


def eigvals(x: Any, /) -> Any:
    """The eigenvalues, always complex, in no set order."""
    a, give = floating(x)
    return give(_factors(eigen.eigvals, square("eigvals", a)))


def svd(x: Any, /, *, full_matrices: bool = True) -> SVDResult:
    """`U`, falling singular values `S`, and `Vh`. With `full_matrices`, `U` and `Vh` are square."""
    a, give = floating(x)
    out = _factors(singular.svd, matrices("svd", a), full=bool(full_matrices))
    u, vh = (
        _watched(vectors, a, give, lambda v: singular.watched_singular_vectors(v, a, out))
        for vectors in (out[1], dagger(out[2]))
    )
    return SVDResult(u, give(out[0]), vh)


def svdvals(x: Any, /) -> Any:
    """The falling singular values."""
    a, give = floating(x)
    return give(_factors(singular.singular_values, matrices("svdvals", a)))
