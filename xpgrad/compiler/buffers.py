"""Planning memory: drop the stores and copies that are not needed, then pack what is left into one arena."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

from xpgrad.compiler.kernel import Buffer, Carry, Copy, Kernel, Repeat, Step

ALIGNMENT = 64


def tidy(steps: Sequence[Step], carries: Sequence[Carry] = ()) -> list[Step]:
    """Without stores that nothing reads, and with updates in place where the source is finished with.

    A loop body reaches outside only through pointers, so its temporaries are its own.
    `carries` are those of the loop whose body `steps` is.
    """
    carried = {carry.current: carry for carry in carries}
    read_later: set[Buffer] = set()
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Repeat):
            step = step._replace(body=tidy(step.body, step.carries))
        elif isinstance(step, Kernel):
            step.statements = [
                s
                for s in step.statements
                if not s.buffer.temporary or s.buffer.is_check or s.buffer in read_later
            ]
            if not step.statements:
                continue
            source, target = step.statements[0].value.buffer, step.statements[0].buffer
            if type(step) is Copy and source not in read_later and _joined(source, target, carried):
                read_later.add(source)
                continue
        read_later |= step.reads()
        kept.append(step)
    return kept[::-1]


def _joined(source: Buffer, target: Buffer, carried: dict[Buffer, Carry]) -> bool:
    """Make `source` and `target` the same memory, if the plan is free to."""
    if source.on_host != target.on_host:
        return False
    if source.temporary:
        source.same_as = target.storage
        return True
    if (carry := carried.get(source)) and target.storage is carry.following:
        carry.spare.same_as = carry.result.storage
        return True
    return False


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


def place(steps: Sequence[Step], *, on_host: bool = False) -> tuple[dict[Buffer, int], int]:
    """A byte offset for each temporary, so that two that are alive together never overlap; and the total."""
    spans: dict[Buffer, list[int]] = {}
    end = _lifetimes(steps, spans, 0)
    born, dying = defaultdict(list), defaultdict(list)
    for buffer, (first, last) in spans.items():
        if buffer.temporary and buffer.on_host == on_host:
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
    """Best fit. Gaps that touch are merged."""

    def __init__(self) -> None:
        self.size = 0
        self._by_size: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def _open_gap(self, start: int, end: int) -> None:
        bisect.insort(self._by_size, (end - start, start))
        self._end_of[start], self._start_of[end] = end, start

    def _close_gap(self, start: int) -> int:
        """Returns the gap's end."""
        end = self._end_of.pop(start)
        del self._start_of[end], self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end

    def take(self, size: int) -> int:
        best = bisect.bisect_left(self._by_size, (size, 0))
        # Where no gap fits the arena grows, from the start of any gap at its end.
        tail = self._start_of.get(self.size, self.size)
        start = self._by_size[best][1] if best < len(self._by_size) else tail
        if start < self.size and (end := self._close_gap(start)) > start + size:
            self._open_gap(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def release(self, start: int, size: int) -> None:
        end = start + size
        if end in self._end_of:
            end = self._close_gap(end)
        if start in self._start_of:
            start = self._start_of[start]
            self._close_gap(start)
        self._open_gap(start, end)
