"""The values of a pattern's entries, from one pass for each colour."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xpgrad.ad.engine import FlatFunction
from xpgrad.ad.sweeps import LinearMap, sweep
from xpgrad.ad.unit_directions import ones_at
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.alerts import alert
from xpgrad.core.primitives.searching import flattened
from xpgrad.core.primitives.segments import totals
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ArgumentValueError
from xpgrad.jacobians.convention import block_dtype, entries, largest_finite, magnitude
from xpgrad.jacobians.memory import fitting_chunk, require_room
from xpgrad.jacobians.modes import Modes, first_that_works
from xpgrad.jacobians.sparsity.matrices import BlockPattern
from xpgrad.jacobians.sparsity.plan import Block, Plan, Seeds, plan_for
from xpgrad.jacobians.survey import Survey
from xpgrad.sparse.pattern import Pattern

# By result, then by argument.
SparseBlocks: TypeAlias = list[list[tuple[BlockPattern, Value]]]

_TOO_SMALL = (
    "The sparsity pattern leaves out entries that are not 0, so those that it has would be wrong. Add them, "
    'or pass sparsity="auto". A Hessian must also be symmetric: check any custom rule with xg.check_grads.'
)


def _is_complex(x: Value) -> bool:
    return dtype_of(x).kind == "c"


class _Colours:
    """One direction for each colour. If an array is complex, as many imaginary ones follow."""

    def __init__(self, domain: Sequence[Value], seeds: Seeds) -> None:
        self.domain, self.seeds = domain, seeds
        self.count = seeds.passes * (2 if any(map(_is_complex, domain)) else 1)

    def _direction(self, like: Value, colours: Value, number: Value) -> Any:
        if _is_complex(like):
            # Or an element with no colour, which is -1, would pass for the imaginary part of another.
            colours = ops.where(ops.less(colours, 0), dtype_of(colours).type(-self.count), colours)
        return ones_at(colours, number, like, self.seeds.passes)

    def __call__(self, number: Value, among: range) -> list[Any]:
        return [
            None if colours is None else self._direction(like, colours.on(placement(like)), number)
            for like, colours in zip(self.domain, self.seeds.colours)
        ]


def _passes(linear: LinearMap, seeds: Seeds, like: Sequence[Value], sizes: Survey, chunk: int) -> list[Value]:
    """The map's results, which are `like` these, for every colour and flattened."""
    colours = _Colours(linear.domain, seeds)
    require_room(
        colours.count * sizes.examples * sum(math.prod(x.shape) * dtype_of(x).itemsize for x in like),
        placement(linear.domain[0]),
        f"The {colours.count:,} passes that this sparsity pattern needs",
        "A full row needs reverse mode and a full column forward mode; with no engine= both are used.",
    )
    return list(map(flattened, sweep(linear, colours, chunk)))


def _values(
    block: Block, found: dict[bool, list[Value]], plan: Plan, ends: Sequence[Value], modes: Modes
) -> Value:
    """`ends` are the block's result and argument."""
    dtype, backend, parts = block_dtype(*ends), placement(ends[1]), []
    for reverse, result, positions in block.sources:
        stacked, at = found[reverse][result], positions.on(backend)
        seeded, read = ends if reverse else ends[::-1]
        half = (plan.reverse if reverse else plan.forward).passes * math.prod(read.shape)
        imaginary = ops.take(stacked, ops.add(at, half)) if _is_complex(seeded) else None
        parts.append(entries(ops.take(stacked, at), imaginary, dtype, modes, reverse=reverse))
    if block.order is not None:
        return ops.take(ops.concat(*parts, axis=0), block.order.on(backend))
    return parts[0] if parts else ops.zeros((0,), dtype, backend)


def _weights(like: Value, seed: int) -> Value:
    """Numbers from 1 to 2 that follow no pattern, made without touching anyone's generator."""
    numbers = 1 + np.random.default_rng(seed).random(tuple(like.shape))
    return (placement(like) or NUMPY).from_numpy(np.asarray(numbers, dtype_of(like)))


def _disagreement(direct: Value, terms: Sequence[tuple[Value, Value]], tolerance: float) -> Value:
    """Whether the flat `direct` differs from the sum of `terms`, which are values and their positions."""
    size, dtype = direct.shape[0], dtype_of(direct)
    gap, scale = direct, ops.zeros((size,), ops.real_dtype(dtype), placement(direct))
    for values, positions in terms:
        gap = ops.subtract(gap, totals(ops.convert(values, dtype), positions, size))
        scale = ops.add(scale, totals(ops.convert(magnitude(values), dtype_of(scale)), positions, size))
    # An entry that cancels to 0 keeps the rounding error of terms that cannot be seen from here.
    floor = ops.multiply(ops.maximum(largest_finite(scale), 1), tolerance**0.5)
    differs = ops.less(ops.multiply(ops.add(scale, floor), tolerance), magnitude(gap))
    return ops.reduce_sum(differs, axes=(0,))


def _checked(blocks: SparseBlocks, linear: LinearMap, tolerance: float, *, reverse: bool) -> SparseBlocks:
    """One more pass, in a direction that moves every element, must agree with the entries found."""
    weights = [_weights(like, seed) for seed, like in enumerate(linear.domain)]
    lines = list(zip(*blocks)) if reverse else blocks
    faults = []
    for direct, line in zip(linear.apply(weights), lines):
        terms = []
        for (pattern, values), weight in zip(line, weights):
            seeded, read = pattern.on(placement(values))[:: 1 if reverse else -1]
            values = ops.conjugate(values) if reverse and _is_complex(weight) else values
            terms.append(
                (
                    ops.multiply(values, ops.convert(ops.take(flattened(weight), seeded), dtype_of(values))),
                    read,
                )
            )
        faults.append(_disagreement(flattened(direct), terms, tolerance))
    fault = functools.reduce(ops.logical_or, faults)
    return [
        [
            (pattern, alert(values, fault, message=_TOO_SMALL, fatal=ArgumentValueError))
            for pattern, values in row
        ]
        for row in blocks
    ]


def sparse_blocks(
    modes: Modes,
    f: FlatFunction,
    primals: Sequence[Value],
    sizes: Survey,
    chunk: int | None,
    pattern: Pattern,
    *,
    symmetric: bool,
    tolerance: float,
    check: bool,
) -> SparseBlocks:
    """With `check`, a pattern that misses more than the relative `tolerance` raises."""
    outputs = sizes.outputs
    shapes = [tuple(tuple(x.shape) for x in group) for group in (outputs, primals)]
    size = chunk or fitting_chunk(sizes.bytes_per_direction, placement(primals[0]) if primals else None)

    def attempt(modes: Modes) -> SparseBlocks:
        plan = plan_for(
            pattern,
            *shapes,
            forward=modes.forward is not None,
            reverse=modes.reverse is not None,
            symmetric=symmetric,
        )
        maps, found = {}, {}
        for reverse, seeds, like in (False, plan.forward, outputs), (True, plan.reverse, primals):
            if seeds.passes:
                maps[reverse] = modes.linear_map(f, primals, reverse=reverse)
                found[reverse] = _passes(maps[reverse], seeds, like, sizes, size)
        blocks = [
            [
                (block.pattern, _values(block, found, plan, (output, x), modes))
                for block, x in zip(row, primals)
            ]
            for row, output in zip(plan.blocks, outputs)
        ]
        if not (check or plan.uses_symmetry) or 0 in pattern.shape:
            return blocks
        reverse = next(iter(maps), modes.forward is None)
        linear = maps.get(reverse) or modes.linear_map(f, primals, reverse=reverse)
        with np.errstate(all="ignore"):
            return _checked(blocks, linear, tolerance, reverse=reverse)

    singly = modes.singly(reverse_first=False)
    return first_that_works(attempt, [modes, *singly] if len(singly) > 1 else singly)
