"""Which shapes are worth compiling. It counts calls and never times them, so every run decides alike."""

from __future__ import annotations

import numpy as np

from xpgrad.compiler.kinds import Call, is_input

MOST_VARIANTS = 64
SHAPES_COMPILED_AT_ONCE = 6
# Among many shapes, a few repeats are chance. So one more call is needed for each so many that are known.
_LEAST_CALLS, _SHAPES_PER_FURTHER_CALL = 3, 16
_MOST_REMEMBERED = 1024


class Admission:
    def __init__(self) -> None:
        self._free = SHAPES_COMPILED_AT_ONCE
        # By the hash of the shapes, the calls that ran eagerly; None once they may be compiled.
        self._calls: dict[int, int | None] = {}

    def _would_admit(self, shapes: int) -> bool:
        calls = self._calls.get(shapes, 0)
        needed = _LEAST_CALLS + len(self._calls) // _SHAPES_PER_FURTHER_CALL
        return calls is None or self._free > 0 or calls + 1 >= needed

    def would_admit(self, call: Call) -> bool:
        return self._would_admit(_shapes(call))

    def admits(self, call: Call) -> bool:
        """Count a call that has no variant, and say whether to make one."""
        is_admitted = self._would_admit(shapes := _shapes(call))
        # Taken out first, so that the shapes seen longest ago are at the front.
        calls = self._calls.pop(shapes, 0)
        self._free -= is_admitted and calls is not None
        self._calls[shapes] = None if is_admitted or calls is None else calls + 1
        if len(self._calls) > _MOST_REMEMBERED:
            self._calls = dict(list(self._calls.items())[_MOST_REMEMBERED // 4 :])
        return is_admitted


def _shapes(call: Call) -> int:
    return hash(tuple([tuple(x.shape) for x in call.leaves if type(x) is np.ndarray or is_input(x)]))


# Why a call runs eagerly.
NEW_SHAPES = (
    f"its arguments have had more than {SHAPES_COMPILED_AT_ONCE} sets of shapes. Further ones are compiled "
    f"only once they have recurred a few times, up to {MOST_VARIANTS} variants: pad to a few shapes"
)
SHARED_MEMORY = "it writes to an argument that shares memory with another"
