"""How close is close enough."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.testing.checking.rounding import Noise
from xpgrad.testing.checking.vectors import Host

# An error that was estimated from a few samples is allowed this many times over.
MARGIN = 4
# Rounding is measured in more runs only while a gap is still unexplained.
_SAMPLES = 2, 8


class Tolerance(NamedTuple):
    """For floats of precision `epsilon`, normal from `1 / range` to `range`. The rest is what users gave."""

    epsilon: float
    range: float
    rtol: float | None
    atol: float | None

    @classmethod
    def for_dtypes(cls, dtypes: Iterable[DType], rtol: float | None, atol: float | None) -> Tolerance:
        limits = [np.finfo(dtype) for dtype in (np.dtype(np.float64), *dtypes) if dtype.kind in "fc"]
        narrowest = min(limits, key=lambda own: own.bits)
        return cls(float(narrowest.eps), 1 / float(narrowest.smallest_normal), rtol, atol)

    def no_finer_than(self, epsilon: float) -> Tolerance:
        return self._replace(epsilon=max(self.epsilon, epsilon))

    @property
    def _default(self) -> float:
        return 1e-6 if self.epsilon < 1e-10 else 2e-5 if self.epsilon < 1e-5 else 1e-2

    @property
    def relative(self) -> float:
        return self._default if self.rtol is None else self.rtol

    @property
    def allows_noise(self) -> bool:
        """Not if users have said how much may be lost, or asked for more than usual."""
        return self.atol is None and self.relative >= self._default

    def around(self, scale: Host, gain: Any = 1) -> Host:
        # A device may flush what is not normal to 0.
        floor = min(1 / self.range, 1e-6) if self.atol is None else self.atol * gain
        return self.relative * scale + floor


def fits_with_noise(gap: Host, allowed: Host, noise: Noise) -> bool:
    def fits(factor: float, samples: int) -> bool:
        return bool((gap <= allowed + factor * noise.after(samples)).all())

    if not np.isfinite(gap).all():
        return False
    few, many = _SAMPLES
    return fits(MARGIN, few) or ((noise.may_branch or fits(1e4, few)) and fits(MARGIN, many))
