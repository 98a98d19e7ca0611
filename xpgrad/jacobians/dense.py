"""The dense Jacobian of a flat function, as one block for each result and argument."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from xpgrad.ad.engine import FlatFunction
from xpgrad.ad.sweeps import sweep
from xpgrad.ad.unit_directions import UnitDirections, direction_count
from xpgrad.core import primitives as ops
from xpgrad.core.values import Value, placement
from xpgrad.jacobians.convention import block_dtype, entries
from xpgrad.jacobians.memory import fitting_chunk, require_room
from xpgrad.jacobians.modes import Modes, first_that_works
from xpgrad.jacobians.survey import Survey

# By result, then by argument.
Blocks: TypeAlias = list[list[Value]]


def zero_block(output: Value, primal: Value) -> Value:
    return ops.zeros((*output.shape, *primal.shape), block_dtype(output, primal), placement(primal))


def require_room_for_blocks(sizes: Survey, primals: Sequence[Value], what: str) -> None:
    rows, columns = ([math.prod(x.shape) for x in group] for group in (sizes.outputs, primals))
    size = sizes.examples * sum(
        height * width * block_dtype(output, primal).itemsize
        for output, height in zip(sizes.outputs, rows)
        for primal, width in zip(primals, columns)
    )
    batch = f", for each of {sizes.examples:,} examples," if sizes.examples != 1 else ""
    require_room(
        size,
        placement(primals[0]) if primals else None,
        f"A dense {what} of {sum(rows):,} x {sum(columns):,} entries{batch}",
        'If most are 0, pass sparsity="auto" or a pattern. For products with it, use xg.jvp, xg.vjp or '
        "xg.hvp.",
    )


def _block(stacked: Value, span: range, output: Value, primal: Value, modes: Modes) -> Value:
    """From the directions `span` of `stacked`, which are the first axis in reverse mode and else the last."""
    reverse = modes.forward is None
    size, axis = (math.prod(output.shape), 0) if reverse else (math.prod(primal.shape), len(output.shape))
    if not size:
        return zero_block(output, primal)
    real, imaginary = (ops.slice_axis(stacked, axis, s) if s else None for s in (span[:size], span[size:]))
    found = entries(real, imaginary, block_dtype(output, primal), modes, reverse=reverse)
    return ops.reshaped(found, (*output.shape, *primal.shape))


def dense_blocks(
    modes: Modes, f: FlatFunction, primals: Sequence[Value], sizes: Survey, chunk: int | None
) -> Blocks:
    outputs = sizes.outputs
    rows, columns = (sum(map(direction_count, group)) for group in (outputs, primals))
    if not rows or not columns:
        return [[zero_block(output, primal) for primal in primals] for output in outputs]
    size = chunk or fitting_chunk(sizes.bytes_per_direction, placement(primals[0]))

    def blocks(mode: Modes) -> Blocks:
        reverse = mode.forward is None
        linear = mode.linear_map(f, primals, reverse=reverse)
        units = UnitDirections(linear.domain)
        found = sweep(linear, units, size, last=not reverse)
        return [
            [
                _block(found[j if reverse else i], units.spans[i if reverse else j], output, primal, mode)
                for j, primal in enumerate(primals)
            ]
            for i, output in enumerate(outputs)
        ]

    return first_that_works(blocks, modes.singly(reverse_first=rows < columns))
