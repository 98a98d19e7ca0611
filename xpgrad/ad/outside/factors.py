"""A library's factorisations, in the order and with the signs that the caller's backend gave them.

Each takes the matrix, the factors that were `given`, and which of them are `wanted`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xpgrad.ad.outside.mirror import Mirror
from xpgrad.core.primitives.matrices.algebra import dagger, hermitian_from_lower
from xpgrad.core.values import Value

# Newton's steps towards orthonormal columns. Each doubles the order to which derivatives are right.
_POLISHING_STEPS = 3


def require_distinct(values: Value, what: str, *, nonzero: bool = False) -> None:
    """Libraries divide by the gaps, and rounding over rounding would pass for a derivative."""
    numbers = values.raw
    floor = np.finfo(numbers.dtype).eps ** 0.75 * np.abs(numbers).max(axis=-1, keepdims=True)
    is_close = np.abs(numbers[..., :, None] - numbers[..., None, :]) <= floor[..., None]
    if (is_close.sum(axis=-1) > 1).any() or (nonzero and (np.abs(numbers) <= floor).any()):
        raise NotImplementedError(f"the matrix has {what}, where the library's derivative is not defined")


def _phases(vectors: Value, given: Value) -> Value:
    """The row of constants that turns each of `vectors` into the one that was given."""
    overlaps = np.sum(np.conj(vectors.values()) * given.raw, axis=-2, keepdims=True)
    if not np.all(np.abs(np.abs(overlaps) - 1) < 1e-2):
        raise NotImplementedError("the matrix does not determine its factors")
    return vectors.backend.from_numpy(overlaps / np.abs(overlaps))


def eigh(backend: Mirror, x: Value, given: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
    if not wanted[1]:
        return [*eigvalsh(backend, x, given, wanted), given[1]]
    require_distinct(given[0], "repeated eigenvalues")
    values, vectors = backend.xp.linalg.eigh(hermitian_from_lower(x))
    return [values, vectors * _phases(vectors, given[1])]


def eigvalsh(backend: Mirror, x: Value, given: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
    return [backend.xp.linalg.eigvalsh(hermitian_from_lower(x))]


def svdvals(backend: Mirror, x: Value, given: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
    return [backend.xp.linalg.svdvals(x)]


def _completed(backend: Mirror, vectors: Value, given: Value) -> Value:
    """With the columns that span the rest. They follow `vectors` and do not turn among themselves."""
    extra = given[..., vectors.shape[-1] :]
    if not extra.shape[-1]:
        return vectors
    extra = extra - vectors @ (dagger(vectors) @ extra)
    for _ in range(_POLISHING_STEPS):
        extra = 1.5 * extra - 0.5 * (extra @ (dagger(extra) @ extra))
    return backend.xp.concat([vectors, extra], axis=-1)


def svd(backend: Mirror, x: Value, given: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
    if not any(wanted[1:]):
        return [*svdvals(backend, x, given, wanted), *given[1:]]
    is_real_square = x.shape[-1] == x.shape[-2] and x.dtype.kind == "f"
    require_distinct(given[0], "repeated or zero singular values", nonzero=not is_real_square)
    u, values, vh = backend.xp.linalg.svd(x, full_matrices=False)
    factors = [values]
    for own, theirs, is_wanted in zip((u, dagger(vh)), given[1:], wanted[1:]):
        own = own * _phases(own, theirs[..., : values.shape[-1]])
        factors.append(_completed(backend, own, theirs) if is_wanted else theirs)
    return factors


def qr(backend: Mirror, x: Value, given: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
    if given[0].shape[-1] > min(x.shape[-2:]):
        raise NotImplementedError('mode="complete" has no derivative for a tall matrix')
    sizes = np.abs(given[1].raw[..., : given[1].shape[-2]])
    if (np.linalg.diagonal(sizes) <= np.finfo(sizes.dtype).eps ** 0.8 * sizes.max(axis=-2)).any():
        raise NotImplementedError("a leading column depends on those before it")
    q, r = backend.xp.linalg.qr(x)
    phases = _phases(q, given[0])
    return [q * phases, dagger(phases) * r]


def _reordered(x: Value, order: Value) -> Value:
    """`x[..., order]` for each matrix of a stack."""
    grid = np.indices(x.shape, sparse=True)
    return x[*grid[:-1], order if order.ndim == x.ndim else order[..., None, :]]


def _order(values: Value, given: Value) -> Value:
    """For each given eigenvalue, the position of the library's that is nearest and not yet taken."""
    gaps = np.abs(given.raw[..., :, None] - values.values()[..., None, :])
    order = np.empty(given.shape, int)
    for k in range(given.shape[-1]):
        order[..., k] = gaps[..., k, :].argmin(axis=-1)
        np.put_along_axis(gaps, order[..., k, None, None], np.inf, axis=-1)
    return order


def eigvals(backend: Mirror, x: Value, given: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
    values = backend.xp.linalg.eigvals(x)
    return [_reordered(values, _order(values, given[0]))]


def eig(backend: Mirror, x: Value, given: Sequence[Value], wanted: Sequence[bool]) -> list[Value]:
    if not wanted[1]:
        return [*eigvals(backend, x, given, wanted), given[1]]
    require_distinct(given[0], "repeated eigenvalues")
    xp = backend.xp
    values, vectors = xp.linalg.eig(x)
    order = _order(values, given[0])
    vectors = _reordered(vectors, order)
    # The largest element of each is real, and stays so.
    largest = np.abs(given[1].raw.real).argmax(axis=-2, keepdims=True)
    pivots = xp.sum(xp.where(np.arange(x.shape[-1])[:, None] == largest, vectors, 0), axis=-2, keepdims=True)
    vectors = vectors * (xp.abs(pivots) / pivots)
    return [_reordered(values, order), vectors * _phases(vectors, given[1])]
