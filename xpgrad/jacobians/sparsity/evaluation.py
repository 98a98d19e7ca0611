"""The values of a pattern's entries, from one pass for each colour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.ad.engine import FlatFunction
from xpgrad.ad.sweeps import LinearMap, sweep
from xpgrad.ad.unit_directions import ones_at
from xpgrad.core import primitives as ops
from xpgrad.core.primitives.searching import flattened
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.jacobians.convention import block_dtype, entries
from xpgrad.jacobians.memory import fitting_chunk, require_room
from xpgrad.jacobians.modes import Modes, first_that_works
from xpgrad.jacobians.sparsity.matrices import SparseBlocks
from xpgrad.jacobians.sparsity.plan import Block, Plan, Seeds, plan_for
from xpgrad.jacobians.sparsity.verification import verified
from xpgrad.jacobians.survey import Survey
from xpgrad.sparse.pattern import Pattern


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


def plan_of(
    pattern: Pattern, outputs: Sequence[Value], primals: Sequence[Value], modes: Modes, *, symmetric: bool
) -> Plan:
    shapes = [tuple(tuple(x.shape) for x in group) for group in (outputs, primals)]
    forward, reverse = (engine is not None for engine in modes)
    return plan_for(pattern, *shapes, forward=forward, reverse=reverse, symmetric=symmetric)


def evaluate(
    modes: Modes,
    f: FlatFunction,
    primals: Sequence[Value],
    sizes: Survey,
    chunk: int | None,
    pattern: Pattern,
    *,
    symmetric: bool = False,
    check: bool = False,
    inner: Modes | None = None,
) -> SparseBlocks:
    """With `check`, a pattern that is too small raises. `inner` takes any derivative within `f`."""
    outputs, used = sizes.outputs, (modes, inner or modes)
    size = chunk or fitting_chunk(sizes.bytes_per_direction, placement(primals[0]) if primals else None)

    def attempt(modes: Modes) -> SparseBlocks:
        plan = plan_of(pattern, outputs, primals, modes, symmetric=symmetric)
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
        tolerance = max(each.tolerance(dtype_of(x)) for each in used for x in (*outputs, *primals))
        with np.errstate(all="ignore"):
            return verified(
                blocks, linear, tolerance, reverse=reverse, exact=all(each.follow_rules for each in used)
            )

    singly = modes.singly(reverse_first=False)
    return first_that_works(attempt, [modes, *singly] if len(singly) > 1 else singly)
