"""`profile`: where the time of one call goes."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from types import MethodType
from typing import Any

import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.memory import in_units
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import synchronize
from xpgrad.backends.transfers import WAIT, Transfer
from xpgrad.compiler.executables import Executable, Replay
from xpgrad.compiler.jit import Jitted
from xpgrad.compiler.steps import Step, ops_text, program_of, steps_of
from xpgrad.compiler.variant import Variant
from xpgrad.core.frames import current_frame
from xpgrad.core.graph import Graph, Var
from xpgrad.core.values import Value, placement
from xpgrad.errors import ArgumentTypeError, UnsupportedError

_MOST_ROWS = 30


@dataclass(frozen=True, kw_only=True)
class KernelTime:
    """A kernel, library call or backend op, which ran `calls` times.

    `ops` names what it works out. `lines` are the user's, as "file:line", the one with most ops first.
    """

    description: str
    ops: tuple[str, ...]
    lines: tuple[str, ...]
    calls: int
    seconds: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Profile:
    """The seconds of one call. `total` is the sum of the other three and of `kernels`, the slowest first.

    `launches` counts the kernels and library calls that were queued on a device. `transfers` are the
    copies between it and the host, and the waits for it, in order.
    """

    total: float
    tracing: float
    compiling: float
    dispatch: float
    kernels: tuple[KernelTime, ...]
    launches: int = 0
    transfers: tuple[Transfer, ...] = ()

    def __repr__(self) -> str:
        rows = [(getattr(self, name), "", name, "") for name in ("total", "tracing", "compiling", "dispatch")]
        for kernel in self.kernels[:_MOST_ROWS]:
            places = [os.path.basename(line) for line in kernel.lines]
            where = ", ".join(places[:2]) + (f" and {len(places) - 2} more" if len(places) > 2 else "")
            ops = ops_text(kernel.ops)
            what = (
                kernel.description
                if ops in ("", *kernel.description.split())
                else f"{kernel.description}: {ops}"
            )
            rows.append((kernel.seconds, str(kernel.calls), where or "-", what))
        if rest := self.kernels[_MOST_ROWS:]:
            rows.append((sum(kernel.seconds for kernel in rest), "", f"{len(rest)} more kernels", ""))
        table = [("Time", "Share", "Calls", "Where", "What")]
        for seconds, calls, where, what in rows:
            table.append((_duration(seconds), f"{seconds / (self.total or 1):.0%}", calls, where, what))
        a, b, c, d = (max(len(row[column]) for row in table) for column in range(4))
        lines = [f"{v:>{a}}  {w:>{b}}  {x:>{c}}  {y:{d}}  {z}".rstrip() for v, w, x, y, z in table]
        return "\n".join(lines + self._traffic() if self.launches or self.transfers else lines)

    def _traffic(self) -> list[str]:
        lines = [f"Device launches: {self.launches:,}. Host transfers: {len(self.transfers):,}."]
        for own, count in Counter(self.transfers).most_common(_MOST_ROWS):
            what = "a wait for the device" if own.kind == WAIT else f"{in_units(own.bytes)} {own.kind}"
            lines.append(f"  {count:,} x {what}, at {os.path.basename(own.where)}")
        return lines


def _duration(seconds: float) -> str:
    scale, unit = (1, " s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.1f} {unit}"


class _TimedReplay(Replay):
    """Waits for the device after each op, so that each gets its own time."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.seconds: list[float] = []

    def __call__(self, inputs: list[Value]) -> list[Value]:
        graph, values = self.graph, dict(zip(self.graph.inputs, inputs))
        with np.errstate(all="ignore"):
            for node, dying in zip(graph.nodes, graph._dying):
                operands = [values[atom] if type(atom) is Var else atom for atom in node.inputs]
                start = perf_counter()
                values.update(zip(node.outputs, node.run(operands, plain=True)))
                (node.outputs[0].backend or NUMPY).synchronize()
                self.seconds.append(perf_counter() - start)
                for var in dying:
                    del values[var]
        outputs = [values[atom] if type(atom) is Var else atom for atom in graph.outputs]
        return [(placement(out) or NUMPY).copy(out) for out in outputs]


class Meter:
    """Gathers the times of a call as `jit` makes it. Its own work is the stage "measuring"."""

    def __init__(self) -> None:
        self.stages: dict[str, float] = defaultdict(float)
        self._runs: list[tuple[Variant, Any]] = []

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = perf_counter()
        try:
            yield
        finally:
            self.stages[stage] += perf_counter() - start

    def timed(self, variant: Variant) -> Executable:
        """What to run in place of the variant's executable."""
        with self.timing("measuring"):
            executable: Any = variant.executable
            if program_of(variant) is None:
                timings = (executable := _TimedReplay(variant.graph)).seconds
            else:
                executable, timings = executable.timed()
            self._runs.append((variant, timings))
        return executable  # type: ignore[no-any-return]

    def launches(self) -> int:
        return sum(
            calls
            for variant, timings in self._runs
            if not variant.is_native and program_of(variant) is not None
            for step, calls, _ in _step_times(variant, timings)
            if step.kind != "host"
        )

    def kernels(self) -> list[KernelTime]:
        """Steps that are alike and come from the same lines, as those of a Python loop do, count as one."""
        totals: dict[Any, list[Any]] = defaultdict(lambda: [0, 0.0])
        if "eager" in self.stages:
            totals["the whole function, run eagerly", (), ()] = [1, self.stages["eager"]]
        for variant, timings in self._runs:
            for step, calls, seconds in _step_times(variant, timings):
                total = totals[step.description, step.ops, step.lines]
                total[:] = total[0] + calls, total[1] + seconds
        found = [
            KernelTime(description=description, ops=ops, lines=lines, calls=calls, seconds=seconds)
            for (description, ops, lines), (calls, seconds) in totals.items()
            if calls
        ]
        return sorted(found, key=lambda kernel: -kernel.seconds)


def _step_times(variant: Variant, timings: Any) -> Iterator[tuple[Step, int, float]]:
    steps = steps_of(variant)
    if (program := program_of(variant)) is None:
        yield from ((step, 1, seconds) for step, seconds in zip(steps, timings))
        return
    if not variant.is_native:
        yield from ((step, calls, seconds) for step, (calls, seconds) in zip(steps, timings))
        return
    for step in steps:
        if step.kind != "loop":
            starts = [step.words.start]
            while (following := starts[-1] + program.words[starts[-1]]) in step.words:
                starts.append(following)
            yield step, int(timings[np.add(starts, 1)].max()), int(timings[starts].sum()) / 1e9


def profile(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Call `f` once, compiled, and split the time into tracing, compiling, dispatch and kernels.

    The call has all its effects, and its result is dropped. A plain `f` is wrapped in a new `jit`.
    """
    if not callable(f):
        raise ArgumentTypeError(f"profile takes a function and then its arguments, not a {type(f).__name__}.")
    if current_frame() is not None:
        raise UnsupportedError("Inside a transform nothing is compiled or run yet. Call profile outside it.")
    if type(f) is MethodType and isinstance(f.__func__, Jitted):
        args, f = (f.__self__, *args), f.__func__
    jitted, meter = f if isinstance(f, Jitted) else Jitted(f), Meter()
    synchronize()
    log: list[Transfer] = []
    with transfers.logging(log), meter.timing("all"):
        # Held, since freeing it is no part of the call.
        _result = jitted._dispatch((args, kwargs), meter)
        synchronize()
    stages, kernels = meter.stages, meter.kernels()
    total, tracing, compiling = stages["all"] - stages["measuring"], stages["tracing"], stages["compiling"]
    dispatch = total - tracing - compiling - sum(kernel.seconds for kernel in kernels)
    return Profile(
        total=total,
        tracing=tracing,
        compiling=compiling,
        dispatch=dispatch,
        kernels=tuple(kernels),
        launches=meter.launches(),
        transfers=tuple(log),
    )
