"""What a rule is given.

An operand is an array of labels if a direction reaches it, a `Known` if it is a constant, and otherwise None.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from xpgrad.jacobians.sparsity.constants import Known
from xpgrad.jacobians.sparsity.sets import Ints, Sets


class Context(Sets):
    """The sets of one program, and what has been noticed while following it."""

    # The times that a rule asked for something that changes from step to step of a loop.
    per_step_reads = 0
    # Whether a direction went into an integer or a boolean.
    was_tested = False

    def read(self, operand: Any, *, guard: bool = False) -> Any:
        if type(operand) is not Known:
            return None
        self.per_step_reads += operand.per_step
        return operand.value(guard=guard)


def has_labels(operand: Any) -> TypeGuard[Ints]:
    return type(operand) is np.ndarray


def labels_of(operand: Any, like: Any) -> Ints:
    return operand if has_labels(operand) else np.broadcast_to(np.int64(0), like.shape)


def union_of(sets: Sets, parts: Sequence[Any]) -> Ints:
    return functools.reduce(sets.union, filter(has_labels, parts))


def union_of_all(sets: Sets, parts: Sequence[Any]) -> Ints:
    """One label, for every element of every part."""
    return sets.along(np.concatenate([part.ravel() for part in filter(has_labels, parts)]), [0]).reshape(())
