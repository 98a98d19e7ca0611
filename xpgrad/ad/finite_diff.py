"""Derivatives from nearby values alone: the reference that uses none of the rules."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xpgrad.ad.engine import Arrays, FlatFunction
from xpgrad.ad.engines import handles, on_values, values_of
from xpgrad.ad.nearby import evaluate_nearby
from xpgrad.backends.base import DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.batching import Batched
from xpgrad.core.frames import Frame, Rerun
from xpgrad.core.values import Tracer, Value, dtype_of, placement, tick
from xpgrad.errors import UnsupportedError

# Each rung's step is this much smaller than the last. Later rungs are tried only while they may help.
_SHRINK = 2.0**-5
_RUNGS = 8


class _Replay:
    """Holds what `stop_gradient` gave at the base point, and notes the coarsest precision used."""

    def __init__(self, outer: Rerun | None) -> None:
        self.outer = outer
        self.since = tick()
        self.held: list[Value] = []
        self.replaying: Iterator[Value] | None = None
        self.epsilon = 0.0

    def narrowed(self, dtype: DType) -> None:
        self.epsilon = max(self.epsilon, float(np.finfo(dtype).eps))
        if self.outer is not None:
            self.outer.narrowed(dtype)

    def hold(self, value: Value) -> Value:
        if type(value) is Batched and value.trace.id > self.since:
            return Batched(value.trace, self.hold(value.primal))  # type: ignore[arg-type]
        if self.replaying is None:
            self.held.append(value if self.outer is None else self.outer.hold(value))
            return self.held[-1]
        held = next(self.replaying, None)
        if held is None or held.shape != value.shape:
            raise UnsupportedError(
                "finite_diff: the function takes another path next to this point, so its stop_gradient "
                "values cannot be held fixed. Move away from the branch, or use another engine."
            )
        return ops.convert(held, dtype_of(value))


class Estimate(NamedTuple):
    slope: Value
    error: Value


def widened(value: Value) -> Value:
    return ops.convert(value, (placement(value) or NUMPY).default_dtype(dtype_of(value).kind))


def _largest(value: Value) -> Value:
    if 0 in value.shape:
        return dtype_of(value).type(0)
    axes = tuple(range(len(value.shape)))
    return ops.reshaped(ops.reduce_max(value, axes=axes), ()) if axes else value


class Differences:
    """Central differences of `f` about one point, in the widest floats that the device has."""

    def __init__(self, f: FlatFunction, primals: Arrays) -> None:
        self.f = on_values(f)
        values = values_of(primals)
        with Frame() as frame:
            frame.rerun = self.replay = _Replay(frame.rerun)
            self.overwritten = dict(frame.shared.overwritten)
            self.outputs = self.f(values)
        self.point = list(map(widened, values))
        self.replay.epsilon = 0.0

    def _at(self, directions: Sequence[Value], step: Value) -> list[Value]:
        moved = [
            ops.add(x, ops.multiply(d, ops.convert(step, dtype_of(d))))
            for x, d in zip(self.point, directions)
        ]
        return self.near(moved)

    def near(self, moved: Sequence[Value]) -> list[Value]:
        """`f` at another point, with no custom rule and with `stop_gradient` values held."""
        self.replay.replaying = iter(self.replay.held)
        with Frame() as frame, np.errstate(all="ignore"):
            frame.rerun = self.replay
            # An array that `f` lifts and writes to is as new for each evaluation.
            frame.shared.overwritten = dict(self.overwritten)
            outputs = evaluate_nearby(self.f, moved)
        if [out.shape for out in outputs] != [out.shape for out in self.outputs]:
            raise UnsupportedError("finite_diff: the result's shape changes next to this point.")
        for value in (*moved, *outputs):
            self.replay.narrowed(dtype_of(value))
        return list(map(widened, outputs))

    def _rung(self, directions: Sequence[Value], step: Value) -> list[tuple[Estimate, Value]]:
        """For each output, a fourth-order estimate, and whether its error is as low as rounding allows."""
        samples = [self._at(directions, ops.multiply(step, share)) for share in (1.0, -1.0, 0.5, -0.5)]
        found = []
        for far_up, far_down, up, down in zip(*samples):
            width, real_width = (
                ops.convert(step, dtype) for dtype in (dtype_of(up), ops.real_dtype(dtype_of(up)))
            )
            coarse = ops.divide(ops.subtract(far_up, far_down), ops.multiply(width, 2))
            fine = ops.divide(ops.subtract(up, down), width)
            change = ops.divide(ops.subtract(fine, coarse), 3)
            rounding = ops.divide(ops.multiply(ops.absolute(up), 4 * self.replay.epsilon), real_width)
            floor = ops.add(
                ops.multiply(rounding, 16), ops.multiply(ops.absolute(fine), self.replay.epsilon**0.5)
            )
            gap = ops.absolute(change)
            found.append(
                (Estimate(ops.add(fine, change), ops.add(gap, rounding)), ops.less_equal(gap, floor))
            )
        return found

    def _step(self, directions: Sequence[Value], size: Callable[[Value], Value]) -> Value:
        """The step that moves no element by more than a set share of `size(|element|)`."""
        speed = np.float64(0)
        for x, d in zip(self.point, directions):
            # A NaN or an infinity, which `f` may discard, has no say.
            sizes = ops.where(ops.isfinite(x), ops.absolute(x), ops.real_dtype(dtype_of(x)).type(1))
            own = _largest(ops.divide(ops.absolute(d), size(sizes)))
            speed = ops.maximum(ops.convert(speed, dtype_of(own)), own)
        return ops.divide(self.replay.epsilon**0.27, _one_for_zero(ops.stop_gradient(speed)))

    def along(self, tangents: Arrays) -> list[Estimate]:
        """For each output, the slope along `tangents`."""
        directions = list(map(widened, values_of(tangents)))
        with np.errstate(all="ignore"):
            if not self.replay.epsilon:
                self._at(directions, np.float64(0))
            # A large element gets a step above its rounding, but not in proportion: think of sin(1e6).
            step = self._step(
                directions, lambda size: ops.maximum(ops.multiply(size, self.replay.epsilon**0.2), 1)
            )
            best = self._rung(directions, step)
            for _ in range(_RUNGS - 1):
                if all(_known_to_hold(settled) for _, settled in best):
                    break
                still_large = ops.less(self._step(directions, _one_for_zero), step)
                step = ops.multiply(step, _SHRINK)
                best = [
                    _better(old, new, still_large) for old, new in zip(best, self._rung(directions, step))
                ]
        return [estimate for estimate, _ in best]


def _one_for_zero(value: Value) -> Value:
    return ops.where(ops.equal(value, 0), dtype_of(value).type(1), value)


def _known_to_hold(flags: Value) -> bool:
    # Where the numbers are not known, as under `jit` and `vmap`, every rung is taken.
    return not isinstance(flags, Tracer) and bool((placement(flags) or NUMPY).xp.all(flags))


def _convincing(estimate: Estimate) -> Value:
    return ops.less(estimate.error, ops.multiply(ops.absolute(estimate.slope), 1e-3))


def _better(
    old: tuple[Estimate, Value], new: tuple[Estimate, Value], still_large: Value
) -> tuple[Estimate, Value]:
    (earlier, settled), (later, now_settled) = old, new
    # When a smaller step does worse, rounding has taken over; unless the step still dwarfs a tiny
    # input, as next to a pole.
    too_early = ops.logical_and(still_large, ops.logical_not(_convincing(earlier)))
    worse = ops.less_equal(earlier.error, later.error)
    keep = ops.logical_or(
        settled, ops.logical_and(worse, ops.logical_not(ops.logical_and(too_early, _convincing(later))))
    )
    done = ops.where(keep, ops.logical_or(settled, ops.logical_not(too_early)), now_settled)
    return Estimate(*(ops.where(keep, a, b) for a, b in zip(earlier, later))), done


class FiniteDiffEngine:
    name = "finite_diff"
    nests = True
    # One direction at a time, so that the function sees plain numbers and the step can adapt.
    batches = False

    def at(self, f: FlatFunction, primals: Arrays) -> Callable[[Arrays], tuple[Arrays, Arrays]]:
        """`jvp` at one point, as a function of the tangents."""
        differences = Differences(f, primals)
        outputs = differences.outputs

        def jvp(tangents: Arrays) -> tuple[Arrays, Arrays]:
            estimates = differences.along(tangents)
            slopes = [ops.convert(e.slope, dtype_of(out)) for e, out in zip(estimates, outputs)]
            return handles(outputs), handles(slopes)

        return jvp

    def jvp(self, f: FlatFunction, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        return self.at(f, primals)(tangents)
