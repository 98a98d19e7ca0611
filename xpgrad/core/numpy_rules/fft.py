"""`np.fft`."""

from __future__ import annotations

from typing import Any

from xpgrad.core import xp
from xpgrad.core.numpy_rules.arguments import array, deliver, operand
from xpgrad.core.numpy_rules.creation import require_default_device
from xpgrad.core.numpy_rules.table import Rule, register


def _along_one(transform: Rule) -> Rule:
    return lambda a, n=None, axis=-1, norm=None, out=None: deliver(
        transform(array(a), n=n, axis=axis, norm=norm), out, "same_kind"
    )


def _along_many(transform: Rule, default_axes: Any) -> Rule:
    return lambda a, s=None, axes=default_axes, norm=None, out=None: deliver(
        transform(array(a), s=s, axes=axes, norm=norm), out, "same_kind"
    )


def _frequencies(of_unit_spacing: Rule) -> Rule:
    def function(n: Any, d: Any = 1.0, device: Any = None) -> Any:
        result = of_unit_spacing(n) / operand(d)
        require_default_device(device, result)
        return result

    return function


for _name in ("fft", "ifft", "rfft", "irfft"):
    register(f"fft.{_name}", _along_one(getattr(xp.fft, _name)))
    register(f"fft.{_name}2", _along_many(getattr(xp.fft, f"{_name}n"), (-2, -1)))
    register(f"fft.{_name}n", _along_many(getattr(xp.fft, f"{_name}n"), None))
register("fft.hfft", _along_one(xp.fft.hfft))
register("fft.ihfft", _along_one(xp.fft.ihfft))
register("fft.fftshift", lambda x, axes=None: xp.fft.fftshift(array(x), axes=axes))
register("fft.ifftshift", lambda x, axes=None: xp.fft.ifftshift(array(x), axes=axes))
register("fft.fftfreq", _frequencies(xp.fft.fftfreq))
register("fft.rfftfreq", _frequencies(xp.fft.rfftfreq))
