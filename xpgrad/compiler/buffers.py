"""Planning memory: drop the stores and copies that are not needed, then pack what is left into one arena."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

from xpgrad.compiler.kernel import Buffer, Copy, Kernel, Repeat, Step

ALIGNMENT = 64


def tidy(steps: Sequence[Step]) -> list[Step]:
    """Without stores that nothing reads, and with updates in place where the source is finished with.

    A loop body reaches outside only through pointers, so its temporaries are its own.
    """
    read_later: set[Buffer] = set()
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Repeat):
            step = step._replace(body=tidy(step.body))
        elif isinstance(step, Kernel):
            step.statements = [s for s in step.statements if not s.buffer.temporary or s.buffer in read_later]
            if not step.statements:
                continue
            source = step.statements[0].value.buffer
            if type(step) is Copy and source.temporary and source not in read_later:
                source.same_as = step.statements[0].buffer.storage
                read_later.add(source)
                continue
        read_later |= step.reads()
        kept.append(step)
    return kept[::-1]


def _lifetimes(steps: Sequence[Step], spans: dict[Buffer, list[int]], now: int) -> int:
    for step in steps:
        start = now
        if isinstance(step, Repeat):
            now = _lifetimes(step.body, spans, now)
        for buffer in (
            [cursor.target for cursor in step.cursors] if isinstance(step, Repeat) else step.buffers()
        ):
            spans.setdefault(buffer.storage, [start, now])[1] = now
        now += 1
    return now


def place(steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
    """A byte offset for each temporary, so that two that are alive together never overlap; and the total."""
    spans: dict[Buffer, list[int]] = {}
    end = _lifetimes(steps, spans, 0)
    born, dying = defaultdict(list), defaultdict(list)
    for buffer, (first, last) in spans.items():
        if buffer.temporary:
            born[first].append(buffer)
            dying[last].append(buffer)
    arena = _Arena()
    offsets: dict[Buffer, int] = {}
    for now in range(end):
        for buffer in sorted(born[now], key=_bytes, reverse=True):
            offsets[buffer] = arena.take(_bytes(buffer))
        for buffer in dying[now]:
            arena.release(offsets[buffer], _bytes(buffer))
    return offsets, arena.size


def _bytes(buffer: Buffer) -> int:
    return -(-max(buffer.size * buffer.dtype.itemsize, 1) // ALIGNMENT) * ALIGNMENT


class _Arena:
    """Best fit over a sorted list of gaps, each (start, end)."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        fitting = [
            (end - start, number) for number, (start, end) in enumerate(self.gaps) if end - start >= size
        ]
        if not fitting:
            start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
            self.size = start + size
            return start
        number = min(fitting)[1]
        start, end = self.gaps[number]
        self.gaps[number : number + 1] = [(start + size, end)] if end - start > size else []
        return start

    def release(self, start: int, size: int) -> None:
        end, number = start + size, bisect.bisect(self.gaps, (start, start))
        if number < len(self.gaps) and self.gaps[number][0] == end:
            end = self.gaps.pop(number)[1]
        if number and self.gaps[number - 1][1] == start:
            number -= 1
            start = self.gaps.pop(number)[0]
        self.gaps.insert(number, (start, end))
