"""Whether an engine agrees with the reference, allowing for what rounding costs this very function."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xpgrad.ad.engine import Engine
from xpgrad.ad.engines import TapeEngine, handles
from xpgrad.ad.flattening import FlatCall
from xpgrad.errors import ArgumentValueError, XpgradError
from xpgrad.testing.probes import Host, Probes, Reference, to_host

# By the size in bytes of the narrowest float involved.
_RELATIVE_TOLERANCE = {8: 1e-6, 4: 3e-4, 2: 3e-2}
# A number is held to its own size, but not to less than this share of the largest of its kind.
_SMALLEST_SHARE = 1e-2
# An error that was estimated from a few samples is allowed this many times over.
_MARGIN = 10
# The reference says nothing once its error is this share of what it measures.
_USELESS_ERROR = 1e-2
# Below this share of the input's and the value's size, differences cannot tell a slope from 0.
_RESOLUTION = 1e-10


class Disagreement(Exception):
    def __init__(self, reason: str, error: float | None = None) -> None:
        self.reason = reason
        self.error = error


def _largest(*arrays: Host) -> float:
    return max(float(np.max(np.abs(array), initial=0, where=np.isfinite(array))) for array in arrays)


class Comparison:
    """The reference for one function at one point."""

    def __init__(self, call: FlatCall, order: int, rtol: float | None, atol: float | None) -> None:
        with call.frame():
            self.values = to_host(call(*handles(call.primals)))
        primals = to_host(handles(call.primals))
        paths = [path.partition(".") for path in call.parameters.paths()]
        names = [f"argument {call.argnums[int(position)]}{dot}{rest}" for position, dot, rest in paths]
        self.probes = Probes(primals, self.values, names)
        if not self.probes.directions or not any(value.size for value in self.values):
            raise ArgumentValueError(
                "There is nothing to check: no floating-point elements go in, or none come out."
            )
        self.references = [self.probes.reference(call, level) for level in range(1, order + 1)]
        narrowest = max(
            (np.finfo(array.dtype) for array in (*primals, *self.values)), key=lambda info: info.eps
        )
        self.epsilon = float(narrowest.eps)
        self.rtol = _RELATIVE_TOLERANCE[narrowest.bits // 8] if rtol is None else rtol
        self.atol = atol
        self.size = max(1.0, _largest(*primals, *self.values))
        self.value_rounding, self.rounding = [0.0] * len(self.values), [0.0] * order
        if narrowest.bits < 64:
            self._measure_rounding(call)

    def _measure_rounding(self, call: FlatCall) -> None:
        """How far the tape moves when run in float64. A wrong rule is wrong in both, so it is not excused."""
        for level in range(len(self.references)):
            try:
                narrow, wide = (
                    self.probes.measure(TapeEngine(), call, level + 1, widen=flag) for flag in (False, True)
                )
            except XpgradError:
                return  # The tape's own outcome will say why, unless `f` merely insists on its dtype.
            self.rounding[level] = _largest(narrow.probes - wide.probes)
            if level == 0:
                self.value_rounding = [_largest(a - b) for a, b in zip(narrow.values, wide.values)]

    def compare(self, engine: Engine, call: FlatCall) -> float:
        """The largest relative error. Raises `Disagreement`."""
        errors = []
        for level, reference in enumerate(self.references):
            measured = self.probes.measure(engine, call, level + 1)
            if level == 0:
                self._compare_values(measured.values)
            errors.append(self._compare_probes(measured.probes, reference, level))
        return max(errors)

    def _compare_values(self, values: Sequence[Host]) -> None:
        for found, expected, rounding in zip(values, self.values, self.value_rounding, strict=True):
            if (found.shape, found.dtype) != (expected.shape, expected.dtype):
                raise Disagreement(
                    f"the value is {found.dtype}{list(found.shape)}, "
                    f"not {expected.dtype}{list(expected.shape)}"
                )
            # A result that is a small difference of larger terms is only as exact as they are.
            slack = self.rtol * _SMALLEST_SHARE * _largest(expected, self.references[0].sizes)
            slack += _MARGIN * max(rounding, self.epsilon * self.size if _is_flat(self.references[0]) else 0)
            if not np.allclose(
                found, expected, self.rtol, slack if self.atol is None else self.atol, equal_nan=True
            ):
                raise Disagreement(
                    f"the value differs from the reference by {np.max(np.abs(found - expected)):.3g}"
                )

    def _compare_probes(self, found: Host, reference: Reference, level: int) -> float:
        labels = [f"order {level + 1}, {direction.label}" for direction in self.probes.directions]
        largest = _largest(reference.sizes)
        scales = np.maximum(reference.sizes, _SMALLEST_SHARE * largest)
        resolution = _RESOLUTION * self.size
        for label, scale, error in zip(labels, scales, reference.errors):
            if not error <= _USELESS_ERROR * scale + _MARGIN * resolution:
                raise Disagreement(
                    f"{label}: finite differences give no usable reference; f is not finite or not smooth"
                )
        slack = _MARGIN * self.rounding[level]
        if _is_flat(reference):
            slack += max(resolution, self.epsilon * self.size)
        # Any one estimate of the reference's error may be small by luck.
        doubt = _MARGIN * np.maximum(reference.errors, np.median(reference.errors))
        gaps = np.abs(found - reference.probes)
        excess = gaps - (self.rtol * scales + doubt + (slack if self.atol is None else self.atol))
        error, worst = float(np.max(gaps)) / (largest or 1), int(np.argmax(np.nan_to_num(excess, nan=np.inf)))
        if not excess[worst] <= 0:
            got, expected = (probes[worst] / self.probes.unit for probes in (found, reference.probes))
            raise Disagreement(
                f"{labels[worst]}: got {got:.8g}, finite differences give {expected:.8g}", error
            )
        return error


def _is_flat(reference: Reference) -> bool:
    return _largest(reference.sizes) <= _MARGIN * _largest(reference.errors)
