"""The user's line for an op that is recorded."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Self

from xpgrad.errors import user_frame


class Charging:
    """A `with` block whose ops stand for code at `line`: they differentiate it, or run its graph again.

    Users' code that runs inside, such as a custom rule, keeps its own lines.
    """

    __slots__ = ("_token", "caller", "line")

    def __enter__(self) -> Self:
        self.caller, self.line = id(user_frame()), ""
        self._token = _charging.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _charging.reset(self._token)
        del self._token


_charging: ContextVar[Charging | None] = ContextVar("xpgrad_charging", default=None)


def recorded_line() -> str:
    frame, charging = user_frame(), _charging.get()
    if charging is not None and charging.line and charging.caller == id(frame):
        return charging.line
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"
