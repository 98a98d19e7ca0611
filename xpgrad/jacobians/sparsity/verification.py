"""Catching a pattern that is too small, from a direction that moves every element."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from xpgrad.ad.sweeps import LinearMap
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.primitives.searching import flattened
from xpgrad.core.primitives.segments import totals
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.jacobians.checks import largest_finite, magnitude, unless
from xpgrad.jacobians.sparsity.matrices import SparseBlocks

_TOO_SMALL = (
    "The sparsity pattern leaves out entries that are not 0, so those that it has would be wrong. Add them, "
    'or pass sparsity="auto". A Hessian must also be symmetric: check any custom rule with xg.check_grads.'
)
# It has no short binary form, so rounding errors do not scale by it.
_RESCALING = 1.2345678901234567


def _weights(like: Value, seed: int) -> Value:
    """Numbers from 1 to 2 that follow no pattern, made without touching anyone's generator."""
    numbers = 1 + np.random.default_rng(seed).random(tuple(like.shape))
    return (placement(like) or NUMPY).from_numpy(np.asarray(numbers, dtype_of(like)))


def _disagreement(
    direct: Value, rescaled: Value, terms: Sequence[tuple[Value, Value]], tolerance: float
) -> Value:
    """Whether the flat `direct` differs from the sum of `terms`, which are values and their positions."""
    size, dtype = direct.shape[0], dtype_of(direct)
    gap, scale = direct, ops.zeros((size,), ops.real_dtype(dtype), placement(direct))
    for values, positions in terms:
        gap = ops.subtract(gap, totals(ops.convert(values, dtype), positions, size))
        scale = ops.add(scale, totals(ops.convert(magnitude(values), dtype_of(scale)), positions, size))
    # An entry that cancels to 0 keeps the rounding error of terms that cannot be seen from here. They are
    # taken to be of order 1, except where a second pass shows that the result is more than such an error.
    largest = largest_finite(scale)
    unseen = ops.maximum(largest, 1)
    if rescaled is not None:
        noise = magnitude(ops.subtract(rescaled, ops.multiply(direct, _RESCALING)))
        is_clean = ops.less(noise, ops.multiply(magnitude(direct), 16 * float(np.finfo(dtype).eps)))
        unseen = ops.where(is_clean, largest, unseen)
    allowed = ops.multiply(ops.add(scale, ops.multiply(unseen, tolerance**0.5)), tolerance)
    return ops.reduce_sum(ops.less(allowed, magnitude(gap)), axes=(0,))


def verified(
    blocks: SparseBlocks, linear: LinearMap, tolerance: float, *, reverse: bool, exact: bool
) -> SparseBlocks:
    """`blocks`, or an error if `linear` disagrees with them. An `exact` map has only rounding errors."""
    weights = [_weights(like, seed) for seed, like in enumerate(linear.domain)]
    results = list(map(flattened, linear.apply(weights)))
    again: list[Value] = [None] * len(results)
    if exact:
        again = list(map(flattened, linear.apply([ops.multiply(weight, _RESCALING) for weight in weights])))
    faults = []
    for direct, rescaled, line in zip(results, again, zip(*blocks) if reverse else blocks):
        terms = []
        for (pattern, values), weight in zip(line, weights):
            seeded, read = pattern.on(placement(values))[:: 1 if reverse else -1]
            values = ops.conjugate(values) if reverse and dtype_of(weight).kind == "c" else values
            factors = ops.convert(ops.take(flattened(weight), seeded), dtype_of(values))
            terms.append((ops.multiply(values, factors), read))
        faults.append(_disagreement(direct, rescaled, terms, tolerance))
    fault = functools.reduce(ops.logical_or, faults)
    return [
        [(pattern, unless(values, fault, message=_TOO_SMALL)) for pattern, values in row] for row in blocks
    ]
