"""The reverse of a composite that ran as one kernel. It is the reverse of its ops, masks included."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xpgrad.ad.tape import Tape, record
from xpgrad.core import masks
from xpgrad.core.eager_kernels import Composite
from xpgrad.core.frames import outside_transforms
from xpgrad.core.masks import Masked
from xpgrad.core.primitive import VALUE_AND_MASK
from xpgrad.core.values import ON_HOST, Value


def _apart(tangents: Sequence[Any]) -> list[Value]:
    """The value of each tangent and its whole mask, with None for what it lacks."""
    parts = []
    for t in tangents:
        parts += [t.value, masks.live_mask(t, t.value)] if type(t) is Masked else [t, None]
    return parts


def _together(parts: Sequence[Value], *, clean: bool) -> list[Any]:
    return [t if live is None else Masked(t, live, clean) for t, live in zip(parts[::2], parts[1::2])]


def _reverse(*operands: Value, composite: Composite, needs: Sequence[int]) -> list[Value]:
    """From the operands and the results' cotangents to the operands', with cotangents taken apart."""
    pull = record(composite.in_steps, operands[: len(needs)], needs)[1]
    found = pull(_together(operands[len(needs) :], clean=False), consume=True)
    return _apart([_cleaned(t, keep_mask=need == VALUE_AND_MASK) for t, need in zip(found, needs)])


def _cleaned(t: Any, *, keep_mask: bool) -> Any:
    return Masked(masks.dense(t), t.live, True) if keep_mask and type(t) is Masked else masks.dense(t)


def _pull(composite: Composite, primals: list[Value], needs: Sequence[int], t: Sequence[Any]) -> list[Any]:
    """Only the operands were kept, so it is worked out again: by a kernel, if the cotangents are plain."""
    if ON_HOST.issuperset(
        type(part.value if type(part) is Masked else part) for part in t if part is not None
    ):
        reverse = Composite(_reverse, (("composite", composite), ("needs", needs)), composite.rows)
        if (parts := reverse.compiled([*primals, *_apart(t)])) is not None:
            return _together(parts, clean=True)
    with outside_transforms():
        pull = record(composite.in_steps, primals, needs)[1]
    return pull(t, consume=True)


Tape.pull_composite = _pull
