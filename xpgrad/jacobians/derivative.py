"""One call's first or second derivative, from its flat blocks to the caller's tree."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from xpgrad.ad.engine import Arrays, Engine, FlatFunction, cannot_nest, nests
from xpgrad.ad.engines import handles, values_of
from xpgrad.ad.flattening import FlatCall, derivative_frame
from xpgrad.ad.unit_directions import direction_count
from xpgrad.core import trees
from xpgrad.core.boundary import Arguments, Results
from xpgrad.core.graph import Var
from xpgrad.core.values import Value, placement
from xpgrad.jacobians.convention import block_dtype
from xpgrad.jacobians.dense import dense_blocks, require_room_for_blocks, zero_block
from xpgrad.jacobians.memory import fitting_chunk
from xpgrad.jacobians.modes import Modes
from xpgrad.jacobians.survey import Survey, bytes_of, survey


class Derivative:
    """The Jacobian of a flat function: the user's, or with two `engines` the one that gives its Jacobian."""

    def __init__(self, call: FlatCall, engines: Sequence[Engine | None], *, is_many: bool) -> None:
        self.call, self.primals, self.engines, self.is_many = call, call.primals, engines, is_many
        self.is_second = len(engines) == 2
        self.modes = Modes.of(engines[0])
        if self.is_second and engines[1] is not None and not nests(engines[1]):
            raise cannot_nest(engines[1])
        self._own_sizes: Survey | None = None

    @property
    def own_sizes(self) -> Survey:
        # Not `cached_property`, which before Python 3.12 would hold one lock while any user's function runs.
        if self._own_sizes is None:
            self._own_sizes = survey(self.call, self.primals)
        return self._own_sizes

    @property
    def sizes(self) -> Survey:
        return self._sizes_of_jacobian() if self.is_second else self.own_sizes

    def _blocks_of(self, outputs: Iterable[Value]) -> list[Var]:
        return [
            Var((*output.shape, *x.shape), block_dtype(output, x), placement(x))
            for output in outputs
            for x in self.primals
        ]

    def _sizes_of_jacobian(self) -> Survey:
        own, inner = self.own_sizes, Modes.of(self.engines[1])
        ends = (inner.forward, self.primals), (inner.reverse, own.outputs)
        count = min(sum(map(direction_count, arrays)) for engine, arrays in ends if engine is not None)
        count = min(count, fitting_chunk(own.bytes_per_direction, self.call.backend))
        blocks = self._blocks_of(own.outputs)
        # All that the tape keeps has a tangent, and so has each of the inner directions.
        held = own.total + own.peak * count + own.examples * sum(map(bytes_of, blocks))
        return Survey(blocks, own.examples, held, held)

    def function(self, inner: Engine | None, boxing: Callable[..., Arguments] = Arguments) -> FlatFunction:
        """What is differentiated once more. `inner` takes a Hessian's first derivative."""
        f, sizes = partial(self.call, boxing=boxing), self.own_sizes

        def jacobian(*arrays: Any) -> Arrays:
            with derivative_frame(inner):
                blocks = dense_blocks(Modes.of(inner), f, values_of(arrays), sizes, None)
            return handles(list(itertools.chain(*blocks)))

        return jacobian if self.is_second else f

    def _nested(self, take: Callable[[], Any], depth: int) -> Any:
        if not depth:
            return take()
        tree = self.call.parameters.arrange([self._nested(take, depth - 1) for _ in self.primals])
        return tree if self.is_many else tree[0]

    def tree(self, blocks: Iterable[Any], constant: Callable[[Value, Value], Any]) -> Any:
        """`constant(output, primal)` makes a block of a result that has no derivative, such as an integer."""
        remaining, parts = iter(blocks), []
        for exact in self.call.exact:
            own = remaining
            if exact is not None:
                outputs = self._blocks_of([exact]) if self.is_second else [exact]
                own = itertools.starmap(constant, itertools.product(outputs, self.primals))
            parts.append(self._nested(own.__next__, len(self.engines)))
        return self.call.structure.unflatten(parts)

    def blocks_in(self, tree: Any, count: int) -> list[Any]:
        """The inverse of `tree`."""
        numbers, structure = trees.flatten(self.tree(range(count), lambda *_: -1))
        found = dict(zip(numbers, trees.flatten_like(structure, tree, "A tree of sparsity patterns")))
        return [found[number] for number in range(count)]

    def dense(self, chunk: int | None) -> Callable[[Results], Any]:
        """Compute the blocks now. The function returned hands them to the caller."""
        require_room_for_blocks(self.sizes, self.primals, "Hessian" if self.is_second else "Jacobian")
        blocks = dense_blocks(self.modes, self.function(self.engines[-1]), self.primals, self.sizes, chunk)
        return lambda results: self.tree(
            map(results.give, itertools.chain(*blocks)), lambda *ends: results.give(zero_block(*ends))
        )
