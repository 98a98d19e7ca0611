"""Reading and changing parts of a value in time proportional to the part."""

from __future__ import annotations

from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core.frames import current_frame
from xpgrad.core.values import Value


def is_staging() -> bool:
    frame = current_frame()
    return frame is not None and frame.stage is not None


class Scratch:
    """The one exception to values being immutable.

    It is `owned` while every array inside `value`, tangents and masks too, came from an update made
    here and has been shown to nobody. Then updates are in place and reads copy. Whoever takes `value`
    must drop the scratch. A graph would keep the arrays that it meets, and plans its own buffers.
    """

    __slots__ = ("owned", "value")

    def __init__(self, value: Value, *, owned: bool = False) -> None:
        self.value = value
        self.owned = owned and not is_staging()

    def read(self, reader: ops.Reader, *indices: Value, **params: Any) -> Value:
        self.owned = self.owned and not is_staging()
        return (reader.copying if self.owned else reader)(self.value, *indices, **params)

    def update(self, update: ops.Update, part: Value, *indices: Value, **params: Any) -> None:
        eager = not is_staging()
        chosen = update.in_place if self.owned and eager else update
        self.value, self.owned = chosen(self.value, part, *indices, **params), eager
