"""A sparse derivative, as the caller's tree of matrices."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core.boundary import Results
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.jacobians.derivative import Derivative
from xpgrad.jacobians.sparsity.blocks import sparse_blocks
from xpgrad.jacobians.sparsity.compiled import compiled_matrices
from xpgrad.jacobians.sparsity.detection import Effort
from xpgrad.jacobians.sparsity.matrices import BlockPattern, matrix


def sparse_derivative(wanted: Derivative, sparsity: Any, chunk: int | None) -> Callable[[Results], Any]:
    """Compute the blocks now. The function returned hands them to the caller."""
    ready = compiled_matrices(wanted.call, wanted.engines, chunk) if isinstance(sparsity, str) else None
    if ready is None:
        with wanted.call.frame(wanted.engines[0]):
            blocks = sparse_blocks(wanted, sparsity, chunk, Effort())

    def build(results: Results) -> Any:
        def give(pattern: BlockPattern, values: Value) -> Any:
            return matrix(pattern, [results.give(values)])

        def empty(output: Value, primal: Value) -> Any:
            return give(
                BlockPattern.empty(output, primal), ops.zeros((0,), dtype_of(primal), placement(primal))
            )

        return wanted.tree(
            itertools.starmap(give, itertools.chain(*blocks)) if ready is None else ready, empty
        )

    return build
