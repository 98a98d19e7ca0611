"""The numbers that a gradient check compares: `<weights, J direction>`, for a fixed set of directions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.ad import completion
from xpgrad.ad.engine import Arrays, FlatFunction
from xpgrad.ad.engines import TapeEngine, handles, values_of
from xpgrad.ad.finite_diff import Differences, FiniteDiffEngine, widened
from xpgrad.ad.flattening import FlatCall
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.values import Value, concrete, dtype_of, placement
from xpgrad.errors import ShapeError

Host = np.ndarray[Any, Any]

# With up to this many elements in all, each is probed alone; with more, each array in a few random
# directions.
_MOST_UNIT_DIRECTIONS = 64
_RANDOM_DIRECTIONS = 3
_LOSS_WEIGHT = -0.75


def to_host(arrays: Sequence[Any]) -> list[Host]:
    values = [concrete(value, np.ndarray) for value in values_of(arrays)]
    return [(placement(value) or NUMPY).to_numpy(value) for value in values]


def _beside(hosts: Sequence[Host | None], like: Sequence[Value]) -> Arrays:
    return handles(
        [
            ops.zeros_like(own)
            if host is None
            else (placement(own) or NUMPY).from_numpy(host.astype(dtype_of(own)))
            for host, own in zip(hosts, like, strict=True)
        ]
    )


def _random_like(rng: np.random.Generator, array: Host) -> Host:
    """Few enough bits that every float dtype holds them exactly, and none near 0."""

    def part() -> Host:
        return np.asarray(rng.integers(128, 256, array.shape) * rng.choice([-1, 1], array.shape) / 256)

    return np.asarray(part() + 1j * part()) if array.dtype.kind == "c" else part()


def _inner(weights: Sequence[Host], arrays: Sequence[Host]) -> float:
    return float(
        sum(np.sum(np.conj(weight) * array).real for weight, array in zip(weights, arrays, strict=True))
    )


def _magnitude(weights: Sequence[Host], arrays: Sequence[Host]) -> float:
    return _inner([np.abs(weight) for weight in weights], [np.abs(array) for array in arrays])


class Direction(NamedTuple):
    """A direction within primal number `slot`. `label` says which, for a report."""

    slot: int
    vector: Host
    label: str


class Reference(NamedTuple):
    """For each direction, the probe, its estimated error, and the size of the terms that it sums."""

    probes: Host
    errors: Host
    sizes: Host


class Measurement(NamedTuple):
    probes: Host
    values: list[Host]


class Probes:
    def __init__(self, primals: Sequence[Host], outputs: Sequence[Host], names: Sequence[str]) -> None:
        rng = np.random.default_rng(0)
        # Never 1, which would hide a rule that ignores its cotangent.
        is_loss = len(outputs) == 1 and not outputs[0].shape and outputs[0].dtype.kind == "f"
        self.weights = [np.array(_LOSS_WEIGHT)] if is_loss else [_random_like(rng, out) for out in outputs]
        # Dividing a probe by this gives what a report should show: for a loss, the derivative itself.
        self.unit = _LOSS_WEIGHT if is_loss else 1.0
        self.lowering = [_random_like(rng, primal) for primal in primals]
        self.directions: list[Direction] = []
        few = sum(primal.size for primal in primals) <= _MOST_UNIT_DIRECTIONS
        for slot, (primal, name) in enumerate(zip(primals, names)):
            if not few and primal.size > _RANDOM_DIRECTIONS:
                label = f"{name}, in a random direction"
                self.directions += [
                    Direction(slot, _random_like(rng, primal), label) for _ in range(_RANDOM_DIRECTIONS)
                ]
                continue
            for index in np.ndindex(primal.shape):
                for unit, part in [(1, ""), (1j, ", imaginary part")][: 1 + (primal.dtype.kind == "c")]:
                    vector = np.zeros(primal.shape, type(unit * 1.0))
                    vector[index] = unit
                    self.directions.append(Direction(slot, vector, f"{name}{list(index) or ''}{part}"))

    def _tangents(self, direction: Direction, point: Sequence[Value]) -> Arrays:
        return _beside([direction.vector if n == direction.slot else None for n in range(len(point))], point)

    def _derivative(self, engine: Any, f: FlatFunction) -> FlatFunction:
        return lambda *xs: completion.jvp(engine, f, xs, _beside(self.lowering, values_of(xs)))[1]

    def _of_order(self, engine: Any, call: FlatCall, order: int) -> FlatFunction:
        """A function whose first derivative is `call`'s of that order.

        Differences of differences would be noise.
        """
        f: FlatFunction = call
        for _ in range(order - 1):
            f = self._derivative(TapeEngine() if type(engine) is FiniteDiffEngine else engine, f)
        return f

    def reference(self, call: FlatCall, order: int) -> Reference:
        with call.frame():
            differences = Differences(self._of_order(TapeEngine(), call, order), handles(call.primals))
            rows = []
            for direction in self.directions:
                tangents = self._tangents(direction, call.primals)
                slopes, errors = (to_host(handles(part)) for part in zip(*differences.along(tangents)))
                # Other steps meet other rounding, which shows what cancellation inside `f` has cost.
                again = to_host(handles([e.slope for e in differences.along(tangents, stretch=0.61)]))
                probe = _inner(self.weights, slopes)
                error = _magnitude(self.weights, errors) + abs(probe - _inner(self.weights, again))
                rows.append((probe, error, _magnitude(self.weights, slopes)))
        return Reference(*np.array(rows).reshape(-1, 3).T)

    def measure(self, engine: Any, call: FlatCall, order: int, *, widen: bool = False) -> Measurement:
        """The probes by the engine's own mode, and the values that it gave. `widen` runs it in float64."""
        f = self._of_order(engine, call, order)
        with call.frame():
            point = list(map(widened, call.primals)) if widen else call.primals
            if not hasattr(engine, "vjp"):
                pushed = [engine.jvp(f, handles(point), self._tangents(d, point)) for d in self.directions]
                probes = [_inner(self.weights, to_host(tangents)) for _, tangents in pushed]
                return Measurement(np.array(probes), to_host(pushed[0][0]))
            outputs, pullback = engine.vjp(f, handles(point))
            gradients = to_host(pullback(_beside(self.weights, values_of(outputs))))
            values = to_host(outputs)
        if [gradient.shape for gradient in gradients] != [tuple(primal.shape) for primal in point]:
            raise ShapeError("The engine's gradients do not have the shapes of the arguments.")
        probes = [
            _inner([d.vector[d.vector != 0]], [gradients[d.slot][d.vector != 0]]) for d in self.directions
        ]
        return Measurement(np.array(probes), values)
