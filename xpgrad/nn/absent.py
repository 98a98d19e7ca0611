"""Advice for code that is ported from PyTorch and uses a member that has no place here."""

from __future__ import annotations

from typing import NoReturn


class Absent:
    """Reading it is an `AttributeError` that says what to write. Instances and subclasses may define it."""

    def __init__(self, advice: str) -> None:
        self.advice = advice

    def __set_name__(self, owner: type, name: str) -> None:
        self.message = f"{owner.__name__} has no {name!r}. {self.advice}"

    def __get__(self, holder: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(self.message)
