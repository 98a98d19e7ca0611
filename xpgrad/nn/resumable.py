"""What optimisers, schedules and loaders share: state that is saved, checked, and only then loaded."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import trees
from xpgrad.core.cells import Cell, HostCell
from xpgrad.core.frames import current_frame
from xpgrad.core.values import placement
from xpgrad.errors import StateDictError, UnsupportedError

# Changes an object, and cannot fail.
Commit: TypeAlias = Callable[[], None]


def refuse_in_transform(what: str) -> None:
    if current_frame() is not None:
        raise UnsupportedError(f"{what} cannot run inside jit or another transform. Call it between steps.")


def _content(leaf: Any) -> Any:
    if not isinstance(leaf, Cell):
        return leaf
    value = leaf._read()
    return value if isinstance(leaf, HostCell) else (placement(value) or NUMPY).read_only(value)


class Resumable:
    @property
    def _kind(self) -> str:
        """The name in saved state. A user's subclass keeps its base's."""
        return next(base for base in type(self).__mro__ if base.__module__.startswith("xpgrad.")).__name__

    def _state(self) -> dict[str, Any]:
        """A tree of cells and plain values."""
        raise NotImplementedError

    def _prepare(self, state: Mapping[str, Any]) -> Commit:
        """Check and convert `state`, changing nothing. A `ValueError` says what does not fit."""
        raise NotImplementedError

    def _saved(self) -> dict[str, Any]:
        return {"kind": self._kind, **self._state()}

    def _prepared(self, state: Any) -> Commit:
        try:
            kind = state.get("kind") if isinstance(state, Mapping) else None
            if not isinstance(kind, str) or kind != self._kind:
                raise ValueError(f"it was saved from {kind if isinstance(kind, str) else 'something else'}.")
            return self._prepare(state)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            reason = f"it has no {error}." if type(error) is KeyError else getattr(error, "message", error)
            raise StateDictError(
                f"The state does not fit this {self._kind}, which is unchanged: {reason}"
            ) from error

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to carry on, as a tree of arrays and plain values that never changes."""
        refuse_in_transform("state_dict")
        leaves, structure = trees.flatten(self._saved())
        return structure.unflatten(map(_content, leaves))  # type: ignore[no-any-return]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the state that `state_dict` gave: all of it or, with an error, none."""
        refuse_in_transform("load_state_dict")
        self._prepared(state_dict)()
