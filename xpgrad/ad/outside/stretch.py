"""The derivative of a stretch of ops by another library, as one primitive that nothing else sees into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.ad.engine import cannot_nest
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.frames import outside_transforms
from xpgrad.core.graph import Graph
from xpgrad.core.primitive import PRIMITIVES, Primitive
from xpgrad.core.values import Params, Spec, Value, placement, spec_of

if TYPE_CHECKING:
    from xpgrad.ad.outside.bridge import Bridge

Linear: TypeAlias = Callable[[Sequence[Value]], list[Value]]
# For each enclosing `vmap`, outermost first: its size, and which operands have its axis.
Batches: TypeAlias = tuple[tuple[int, tuple[bool, ...]], ...]


class Stretch(NamedTuple):
    """The pushforward of `graph` in its first `moving` inputs, or with `reverse` the adjoint of that.

    The operands are the graph's inputs and then the directions. It `is_flat` if the library can run all
    of it: it has no loop, and no op whose derivative is stated rather than computed.
    """

    engine: Bridge
    graph: Graph
    moving: int
    reverse: bool
    is_flat: bool
    batches: Batches = ()

    def specs(self) -> list[Spec]:
        sizes = tuple(size for size, _ in self.batches)
        ends = self.graph.inputs[: self.moving] if self.reverse else self.graph.outputs
        return [Spec((*sizes, *var.shape), var.dtype) for var in ends]

    def run(self, operands: Sequence[Value], linearise: Callable[[Stretch, Sequence[Value]], Linear]) -> Any:
        """One example at a time. Those that differ only in direction share one linearisation."""
        count = len(self.graph.inputs)

        def over(batches: Batches, values: Sequence[Value], linear: Linear | None) -> list[Value]:
            if linear is None and not any(any(flags[:count]) for _, flags in batches):
                linear = linearise(self, values[:count])
            if linear is not None and not batches:
                return linear(values[count:])
            size, flags = batches[0]
            rows = [
                over(
                    batches[1:],
                    [ops.slice_axis(x, 0, k) if own else x for x, own in zip(values, flags)],
                    linear,
                )
                for k in range(size)
            ]
            return list(map(ops.stack, zip(*rows)))

        return over(self.batches, operands, None)


def _batch(args: Sequence[Value], batched: Sequence[bool], size: int, *, stretch: Stretch) -> Any:
    stretch = stretch._replace(batches=((size, tuple(batched)), *stretch.batches))
    if size:
        results = derivative(*args, stretch=stretch)
    else:
        results = [ops.zeros(*spec, placement(args[batched.index(True)])) for spec in stretch.specs()]
    return results, [True] * len(results)


class _Derivative(Primitive):
    differentiable = True

    def locate(self, backends: Sequence[Backend | None], params: Params) -> Any:
        return super().locate(backends, params) or NUMPY

    def evaluate(self, args: Sequence[Value], params: Params) -> Any:
        stretch: Stretch = params["stretch"]
        home = self.locate(list(map(placement, args)), params)
        with outside_transforms(), np.errstate(all="ignore"):
            if not stretch.is_flat:
                found = stretch.run(args, stretch.engine.unrolled)
                return [home.copy(ops.spread(x, tuple(x.shape), home)) for x in found]
            on_host = [(placement(x) or NUMPY).to_numpy(x) for x in args]
            return list(map(home.from_numpy, stretch.engine.replay.derivative(stretch, on_host)))

    def jvp(self, trace: Any, args: Sequence[Value], tangents: Any, params: Params) -> Any:
        raise cannot_nest(params["stretch"].engine)

    def vjp(self, trace: Any, args: Sequence[Value], needs: Any, params: Params) -> Any:
        raise cannot_nest(params["stretch"].engine)


derivative: Primitive = _Derivative(
    "outside_derivative",
    impl=NotImplemented,
    shape=lambda *args, stretch: stretch.specs(),
    batch=_batch,
    multiple=True,
)


def _given(backend: Backend, *args: Value, count: int, **_: Any) -> list[Value]:
    return list(args[count:])


# A factorisation of its first `count` operands, and then the factors that the caller's backend found. Signs
# and order are a library's own choice, and the function may have gone on to depend on the backend's.
factorised: Primitive = Primitive(
    "factorised",
    impl=_given,
    shape=lambda *args, count, **_: list(map(spec_of, args[count:])),
    batch=NotImplemented,
    multiple=True,
)
factorised.differentiable = True

# Neither has rules of its own, and only this package makes them.
del PRIMITIVES[derivative.name], PRIMITIVES[factorised.name]
