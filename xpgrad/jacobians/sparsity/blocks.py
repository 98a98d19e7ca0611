"""A sparse derivative's blocks: the pattern, and then the cheapest way to its values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from xpgrad.core.frames import current_frame
from xpgrad.core.values import Value, dtype_of
from xpgrad.errors import TooLargeError
from xpgrad.jacobians.dense import require_room_for_blocks
from xpgrad.jacobians.derivative import Derivative
from xpgrad.jacobians.modes import Modes
from xpgrad.jacobians.sparsity import evaluation, gathers, patterns
from xpgrad.jacobians.sparsity.detection import Effort, detect
from xpgrad.jacobians.sparsity.matrices import SparseBlocks
from xpgrad.jacobians.sparsity.staged import stage
from xpgrad.sparse.pattern import Pattern

# A smaller pattern would not repay a second detection.
_WORTH_CUTTING = 20_000
# The cut function's pattern is abandoned once it is this many times the size of the whole one's.
_MOST_GROWTH = 16


def _through_gathers(
    wanted: Derivative, pattern: Pattern, chunk: int | None, effort: Effort
) -> SparseBlocks | None:
    """The blocks, if differentiating at the function's gathers halves the passes. Only `jit` asks."""
    modes, primals, frame = wanted.modes, wanted.primals, current_frame()
    if frame is None or frame.stage is None or not frame.stage.outermost or frame.rerun is not None:
        return None
    if pattern.count < _WORTH_CUTTING or not modes.follow_rules:
        return None

    def plan_of(own: Pattern, inputs: Sequence[Value]) -> Any:
        return evaluation.plan_of(own, wanted.sizes.outputs, inputs, modes, symmetric=False)

    whole = plan_of(pattern, primals)
    if whole.passes < 4 or not (staged := stage(wanted.call)):
        return None
    if (cut := gathers.cut_at_gathers(staged[0], primals)) is None:
        return None
    try:
        own = detect(
            cut.staged.function, cut.inputs, modes, effort._replace(most=_MOST_GROWTH * pattern.count)
        )
    except TooLargeError:
        return None
    if 2 * plan_of(own, cut.inputs).passes > whole.passes:
        return None
    blocks = evaluation.evaluate(modes, cut.staged.function(), cut.inputs, wanted.sizes, chunk, own)
    return gathers.in_own_columns(cut, blocks, [[block.pattern for block in row] for row in whole.blocks])


def sparse_blocks(wanted: Derivative, sparsity: Any, chunk: int | None, effort: Effort) -> SparseBlocks:
    """`sparsity` is "auto" or a pattern."""
    outputs, primals = wanted.sizes.outputs, wanted.primals
    outer, inner = wanted.modes, Modes.of(wanted.engines[-1])
    dtypes = [dtype_of(x) for x in (*outputs, *primals)]
    is_real = all(dtype.kind == "f" for dtype in dtypes)
    if wanted.is_second:
        require_room_for_blocks(wanted.own_sizes, primals, "Jacobian, of which this is the derivative,")
    if is_found := isinstance(sparsity, str):
        pattern = detect(partial(wanted.function, None), primals, outer, effort)
        if is_real and not wanted.is_second and (blocks := _through_gathers(wanted, pattern, chunk, effort)):
            return blocks
    else:
        pattern = patterns.given_pattern(sparsity, outputs, primals, wanted.blocks_in)
    symmetric = wanted.is_second and is_real and [x.shape for x in wanted.own_sizes.outputs] == [()]
    return evaluation.evaluate(
        outer,
        wanted.function(wanted.engines[-1]),
        primals,
        wanted.sizes,
        chunk,
        patterns.symmetrised(pattern) if symmetric else pattern,
        symmetric=symmetric,
        # The pattern of a Hessian is found from the rules, which another inner engine may not go by.
        check=not is_found or (wanted.is_second and not inner.follow_rules),
        inner=inner,
    )
