"""Marking a public name as superseded. It keeps working: nothing that was released is removed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from xpgrad.errors import warn_user

F = TypeVar("F", bound=Callable[..., Any])


def deprecated(*, since: str, use: str, argument: str | None = None) -> Callable[[F], F]:
    """Warns at the user's line when the function is called, or only when it is given `argument` by name."""

    def decorate(function: F) -> F:
        subject = function.__qualname__ + ("" if argument is None else f"'s argument {argument!r}")
        message = f"{subject} is deprecated since xpgrad {since}, and keeps working. Use {use}."

        @functools.wraps(function)
        def warning(*args: Any, **kwargs: Any) -> Any:
            if argument is None or argument in kwargs:
                warn_user(message, DeprecationWarning)
            return function(*args, **kwargs)

        warning.__doc__ = f"{function.__doc__ or ''}\n\n{message}".strip()
        return cast(F, warning)

    return decorate
