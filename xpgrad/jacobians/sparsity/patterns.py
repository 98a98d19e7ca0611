"""Patterns as users give them, and as they are joined."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.handle import ArrayLike
from xpgrad.core.operands import from_sequence, is_array, is_plain_array, plain, unbox
from xpgrad.core.values import BOOL, Shape, Value
from xpgrad.errors import ArgumentTypeError, ShapeError
from xpgrad.jacobians.sparsity.sets import Ints, distinct
from xpgrad.sparse.inputs import is_foreign_sparse
from xpgrad.sparse.matrix import Matrix, is_sparse
from xpgrad.sparse.pattern import Pattern, on_host


def _from_keys(shape: tuple[int, int], keys: Ints) -> Pattern:
    keys = keys if np.all(keys[1:] > keys[:-1]) else distinct(keys)
    return Pattern(shape, *np.divmod(keys, max(shape[1], 1)), is_sorted=True)


def pattern_from(shape: tuple[int, int], rows: Ints, cols: Ints) -> Pattern:
    """From entries in any order, which may repeat."""
    return _from_keys(shape, rows * shape[1] + cols)


@functools.lru_cache(maxsize=2)
def united(a: Pattern, b: Pattern) -> Pattern:
    return a if a == b else _from_keys(a.shape, np.concatenate([a.keys, b.keys]))


@functools.lru_cache(maxsize=2)
def symmetrised(pattern: Pattern) -> Pattern:
    return united.__wrapped__(pattern, pattern_from(pattern.shape, pattern.cols, pattern.rows))


def offsets_of(shapes: Sequence[Shape]) -> list[int]:
    """Where each array's elements begin when all are laid end to end, and then the total."""
    return list(itertools.accumulate(map(math.prod, shapes), initial=0))


def _is_one_matrix(given: Any) -> bool:
    if isinstance(given, (list, tuple)):
        first = given
        while isinstance(first, (list, tuple)) and first:
            first = first[0]
        return isinstance(first, (int, float, np.generic))
    return is_sparse(given) or is_array(given) or isinstance(given, ArrayLike)


def _entries(given: Any, shape: tuple[int, int], full_shape: Shape) -> tuple[Ints, Ints]:
    """A sparse matrix's stored entries, whatever they hold, or an array's that are not 0."""
    if not _is_one_matrix(given):
        raise ArgumentTypeError(
            f"A sparsity pattern is a sparse matrix or a boolean array, not a {type(given).__name__}."
        )
    if isinstance(given, (list, tuple)):
        given = from_sequence(given, None, NUMPY)
    if tuple(given.shape) not in (shape, full_shape):
        raise ShapeError(
            f"The sparsity pattern has shape {tuple(given.shape)}, but this derivative has {shape[0]} rows "
            f"and {shape[1]} columns: one for each element of the result, and of the argument."
        )
    if isinstance(given, Matrix):
        keys = given._entries().pattern.keys
    elif is_foreign_sparse(given):
        stored = given.tocoo()
        keys = on_host(stored.row) * given.shape[-1] + on_host(stored.col)
    else:
        given = np.asarray(given) if isinstance(given, np.matrix) else given
        keys = np.flatnonzero(
            on_host(ops.convert(plain(given) if is_plain_array(given) else unbox(given), BOOL))
        )
    return np.divmod(keys, max(shape[1], 1))


def given_pattern(
    given: Any, outputs: Sequence[Value], primals: Sequence[Value], blocks_in: Callable[[Any, int], list[Any]]
) -> Pattern:
    """From one matrix for the whole derivative, or a tree with one for each block."""
    tops, lefts = (offsets_of([x.shape for x in group]) for group in (outputs, primals))
    shape, pairs = (tops[-1], lefts[-1]), list(itertools.product(range(len(outputs)), range(len(primals))))
    if _is_one_matrix(given):
        full_shape = (*outputs[0].shape, *primals[0].shape) if len(pairs) == 1 else shape
        return pattern_from(shape, *_entries(given, shape, full_shape))
    keys = [np.zeros(0, np.int64)]
    for (i, j), block in zip(pairs, blocks_in(given, len(pairs))):
        own = tops[i + 1] - tops[i], lefts[j + 1] - lefts[j]
        rows, cols = _entries(block, own, (*outputs[i].shape, *primals[j].shape))
        keys.append((rows + tops[i]) * shape[1] + cols + lefts[j])
    return _from_keys(shape, np.concatenate(keys))
