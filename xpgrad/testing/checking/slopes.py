"""The reference: finite differences that say how good they are, and where there is no slope to find."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpgrad.testing.checking.vectors import Host, largest

# Each step is this many times smaller than the last.
_SHRINK = 32.0
# The inner points, as a share of the step. At one half, values that were rounded to a grid often look exact.
_INNER = 0.618
_QUICK_RUNGS, _CAREFUL_RUNGS, _LONGER_RUNGS = 5, 8, 2


class Slopes(NamedTuple):
    """For each result: the slope, its error, and whether it is `rough`: at a kink, a jump or a NaN.

    `blur` is the error that rounding alone gives at an ordinary step.
    """

    slope: Host
    error: Host
    rough: Host
    blur: Host


class _Rung(NamedTuple):
    slope: Host
    error: Host
    rounding: Host

    def within(self, share: float) -> Host:
        return self.error < share * np.abs(self.slope)

    def is_noise(self) -> Host:
        """Whether rounding explains all of the error."""
        return np.isfinite(self.error) & (self.error <= 8 * self.rounding)

    def updated(self, take: Host, other: _Rung) -> _Rung:
        return _Rung(*(np.where(take, new, old) for old, new in zip(self, other)))


class Ladder:
    """Five-point differences of `f` about `point`, at steps that shrink or grow until they suit it.

    `aim` is the relative error at which to stop. With `noise`, the measured rounding error of each result,
    the search is careful: it goes much further, and asks for a second step that agrees.
    """

    def __init__(
        self, f: Callable[[Host], Host], point: Host, centre: Host, epsilon: float, aim: float
    ) -> None:
        self.f, self.point, self.centre, self.epsilon, self.aim = f, point, centre, epsilon, aim
        self.noise: Any = None

    def _rung(self, direction: Host, step: float, reach: float) -> _Rung:
        shares = 1, -1, _INNER, -_INNER
        rises = [self.f(self.point + share * step * direction) - self.centre for share in shares]
        far_up, far_down, up, down = (rise / (abs(share) * step) for rise, share in zip(rises, shares))
        outer, inner = (far_up - far_down) / 2, (up - down) / 2
        change = (inner - outer) * (_INNER**2 / (1 - _INNER**2))
        # The gap between the slopes on the two sides, less what curvature explains.
        jump = (up + down - _INNER * (far_up + far_down)) / (1 - _INNER)
        size = np.abs(self.centre) + np.abs(rises[0]) + np.abs(inner) * reach
        rounding = 2 * (self.epsilon * size + (0 if self.noise is None else self.noise) + 5e-324) / step
        error = np.abs(change) + np.abs(jump) / 2 + rounding
        return _Rung(inner + change, np.where(np.isfinite(error), error, np.inf), rounding)

    def _steps(self, sizes: Host, speeds: Host, shortened: float) -> list[float]:
        share = self.epsilon**0.27
        # A large element gets a step above its rounding, but not in proportion: think of sin(1e6).
        first = share * shortened * float(np.min(np.maximum(sizes * self.epsilon**0.2, 1) / speeds))
        if self.noise is None:
            return [first / _SHRINK**n for n in range(_QUICK_RUNGS)]
        floor = 64 * self.epsilon * float(np.min(sizes / speeds))
        steps = [first, *(step for n in range(1, _CAREFUL_RUNGS) if (step := first / _SHRINK**n) > floor)]
        # An element may be far smaller than any of those, and next to a pole.
        own = share * float(np.min(sizes / speeds, initial=np.inf, where=sizes > 0))
        return steps + [step for n in range(2) if 0 < (step := own / _SHRINK**n) < steps[-1]]

    def along(self, direction: Host, *, shortened: float = 1.0) -> Slopes:
        moved = direction != 0
        sizes, speeds = np.abs(self.point[moved]), np.abs(direction[moved])
        sizes[~np.isfinite(sizes)] = 0
        # A step is rounded as it is added. With many elements, the measured noise has to show that.
        reach = float(sizes[0] / speeds[0]) if sizes.size == 1 else 0.0
        steps = self._steps(sizes, speeds, shortened)
        best = first = self._rung(direction, steps[0], reach)
        done = ~np.isfinite(self.centre) | (self._is_settled(best) & (self.noise is None))
        for step in steps[1:]:
            if done.all():
                break
            best, done = self._finer(best, self._rung(direction, step, reach), done)
        # A slope of 0 is never good to a share of itself, but where f is smooth its error falls.
        fading = np.isfinite(first.error) & (best.error < 1e-2 * first.error)
        best = self._coarser(best, best.slope == first.slope, direction, steps[0], reach)
        rough = ~(best.within(1e-2) | best.is_noise() | fading)
        blur = np.where(np.isfinite(first.rounding), first.rounding * shortened, 0)
        return Slopes(best.slope, best.error, rough, blur)

    def _is_settled(self, rung: _Rung) -> Host:
        return rung.within(self.aim) | rung.is_noise()

    def _finer(self, best: _Rung, new: _Rung, done: Host) -> tuple[_Rung, Host]:
        """The better of two estimates, and where there is no need for a third."""
        fair, agrees = best.within(0.05), np.abs(new.slope - best.slope) <= 4 * (best.error + new.error)
        # A step that misses every change in a rounded result finds a perfect 0.
        is_lower = (new.error < np.where(new.is_noise(), 0.25, 1) * best.error) & ~(fair & (new.slope == 0))
        # The longer step may have passed over something narrow.
        sees_more = new.within(1e-3) & ~(agrees & (fair | best.is_noise()))
        take = ~done & (is_lower | sees_more)
        # Where a shorter step does worse, rounding has taken over, and it shows how large that is.
        is_past_best = ~done & ~take & (fair | (best.is_noise() & agrees))
        seen = np.where(is_past_best & ~new.is_noise() & np.isfinite(new.error), new.error / _SHRINK, 0)
        best = best._replace(error=np.maximum(best.error, seen)).updated(take, new)
        return best, done | is_past_best | (take & self._is_settled(new))

    def _coarser(self, best: _Rung, open_: Host, direction: Host, step: float, reach: float) -> _Rung:
        """Longer steps, for results that are large beside their changes."""
        for _ in range(_LONGER_RUNGS):
            if largest(best.error[open_]) <= self.aim * largest(best.slope):
                break
            step *= _SHRINK
            new = self._rung(direction, step, reach)
            open_ = open_ & (4 * new.error < best.error) & (np.abs(new.slope - best.slope) <= 4 * best.error)
            best = best.updated(open_, new)
        return best
