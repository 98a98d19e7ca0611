"""The derivatives of one order at one point, by finite differences, and the probes that they can answer."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xpgrad.testing.checking.probes import LOSS_WEIGHT, Directions, balancing, signed
from xpgrad.testing.checking.rounding import Noise
from xpgrad.testing.checking.slopes import Ladder, Slopes
from xpgrad.testing.checking.subject import PULL, Sampler
from xpgrad.testing.checking.vectors import Host, Layout, gaps, largest, length

# With more inputs than this, a step of the usual length crosses some kink in any network.
MANY_INPUTS = 1 << 14
_SHORTENED = 2.0**-10
# A result counts as no smaller than this many times its error, so that noise is not scaled up.
_NOISE_FLOOR = 1e6
# An error below this is that of a result that is exactly 0.
_UNDERFLOW = 1e-300


class Expected(NamedTuple):
    """One row for each probe. `scale` is the size of the terms that an entry sums, and `gain` the probe's."""

    value: Host
    scale: Host
    error: Host
    blur: Host
    gain: Host


class Reference:
    """A probe is a vector of weights to pull back, or a mixture of the directions to push forward.

    The results in `rows` and the directions in `columns` are those that have slopes.
    """

    def __init__(
        self, sampler: Sampler, point: Host, outputs: Layout, directions: Directions, aim: float, limit: float
    ) -> None:
        self.sampler, self.point, self.outputs, self.directions = sampler, point, outputs, directions
        self._ladder = Ladder(sampler, point, sampler.centre, sampler.epsilon, aim)
        self._limit = limit
        self._measure()
        if (self.rough & np.isfinite(sampler.centre)).any():
            self.sharpen()

    def sharpen(self) -> bool:
        """Measure again with more care, unless that has been done."""
        if self._ladder.noise is not None:
            return False
        noise = Noise(lambda: self.sampler.exactly(self.point)).after(3)
        if not self.directions.are_units:
            shift = self.point * self.sampler.epsilon * signed(np.random.default_rng(1), self.point.size)
            # A jump at the very point lies on one side only.
            sides = [gaps(self.sampler(self.point + sign * shift), self.sampler.centre) for sign in (2, -2)]
            noise = noise + np.nan_to_num(np.minimum(*sides), posinf=0)
        self._ladder.noise = noise
        self._measure()
        return True

    def _measure(self) -> None:
        shortened = _SHORTENED if self.point.size > MANY_INPUTS and self.sampler.epsilon < 1e-10 else 1.0
        found = [self._ladder.along(vector, shortened=shortened) for vector in self.directions.vectors]
        slope, error, self.rough, blur = Slopes(*map(np.stack, zip(*found)))
        self.is_singular = not np.isfinite(error).all()
        is_lost = self.rough.all(axis=0) if self.directions.are_units else self.rough.any(axis=0)
        self.rows: Host = ~np.asarray(is_lost)
        self.columns: Host = ~np.asarray(self.rough[:, self.rows].any(axis=1)) & self.rows.any()
        known = self.columns[:, None] & self.rows
        self.slope, self.error, self.blur = (np.where(known, part, 0) for part in (slope, error, blur))
        self._sizes = np.abs(self.slope) + _NOISE_FLOOR * self.error * (self.error > _UNDERFLOW)
        rng = np.random.default_rng(0)
        self.weights = self._weights(rng)
        self.mixtures = self._mixtures(rng)

    def _weights(self, rng: np.random.Generator) -> Host:
        """Random ones, and others that make every result count, however small its slopes."""
        if self.rows.size == 1:
            return LOSS_WEIGHT * self.rows[None]
        evened = balancing(self._sizes.max(axis=0), self._limit)
        return np.stack([signed(rng, self.rows.size) * self.rows * factor for factor in (1, evened)])

    def _mixtures(self, rng: np.random.Generator) -> Host:
        if not self.directions.are_units:
            return np.eye(self.columns.size)[self.columns]
        if self.columns.size == 1:
            return LOSS_WEIGHT * self.columns[None]
        evened = balancing((self._sizes * np.abs(self.weights[-1])).max(axis=1), self._limit)
        return np.stack([signed(rng, self.columns.size) * self.columns * factor for factor in (1, evened)])

    def lowering_weights(self) -> Host:
        """For the next order. Whole arrays are evened out: a small slope says nothing of its own slope."""
        clear = np.where(np.abs(self.slope) > 10 * self.error, self.slope, 0)
        factors = balancing(np.array([largest(clear[:, span]) for span in self.outputs.spans]), self._limit)
        sizes = [span.stop - span.start for span in self.outputs.spans]
        return np.asarray(self.weights[0] * np.repeat(factors, sizes))

    def probes(self, sweep: str) -> Host:
        return self.weights if sweep == PULL else self.mixtures

    def expected(self, sweep: str, probes: Host) -> Expected:
        if sweep == PULL:
            scale = np.stack([length(self.slope * weights) for weights in probes])
            value, gain = probes @ self.slope.T, length(probes)[:, None]
            error, blur = (
                np.stack([length(part * weights) for weights in probes]) for part in (self.error, self.blur)
            )
            return Expected(value, self._evened(scale.T).T, 2 * error, blur, gain)
        sizes = np.abs(probes)
        scale = sizes @ self._evened(np.abs(self.slope))
        return Expected(
            probes @ self.slope, scale, sizes @ self.error, sizes @ self.blur, sizes.sum(1)[:, None]
        )

    def _evened(self, sizes: Host) -> Host:
        """A slope in a random direction may be small by luck, so it is held to the largest of its group."""
        if self.directions.are_units:
            return sizes
        groups = self.directions.groups
        return np.stack([sizes[groups == group].max(axis=0) for group in groups])

    def is_resolved(self) -> bool:
        """Whether any slope stands clear of its error."""
        return bool((np.abs(self.slope) > 10 * self.error).any())
