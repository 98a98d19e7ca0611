"""Checking a source's cases on every backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing

from xpgrad.ad.registry import resolve_engine
from xpgrad.backends import registry
from xpgrad.errors import ArgumentValueError, BackendUnavailableError
from xpgrad.testing.matrix import environment
from xpgrad.testing.matrix.case import Source
from xpgrad.testing.matrix.isolation import Process, ProcessLostError
from xpgrad.testing.matrix.results import Cell, Matrix, Row, Run
from xpgrad.testing.matrix.selection import Selection
from xpgrad.testing.matrix.worker import Job, Started
from xpgrad.testing.report import FAILED, NOT_RUN, VALUES

DEFAULT_SECONDS, MOST_SECONDS = 300, 1_000_000
# A short limit for each case must not count against importing the libraries.
_LEAST_SECONDS_TO_START = 120
# A device that has stopped answering would otherwise cost the time limit for every case.
_MOST_HANGS_IN_A_ROW = 3

Progress = Callable[[str, int, int], None]


class _Lane:
    """One backend's process, started again whenever it is lost."""

    def __init__(self, job: Job, seconds: float) -> None:
        self.job, self.seconds = job, seconds
        self.process: Process | None = None
        self.hangs = 0
        # Once this is set, it is every later cell.
        self.given_up: Cell | None = None

    def close(self) -> None:
        if self.process is not None:
            self.process.close()
        self.process = None

    def start(self) -> Started:
        self.process = Process()
        try:
            started: Started = self.process.ask(self.job, max(self.seconds, _LEAST_SECONDS_TO_START))
        except ProcessLostError as error:
            started, self.given_up = Started({}), Cell(FAILED, reason=f"While starting, it {error}")
        if started.absent:
            self.given_up = Cell(NOT_RUN, reason=started.absent)
        if self.given_up:
            self.close()
        return started

    def check(self, name: str) -> Row:
        if self.process is None and not self.given_up:
            self.start()
        if self.process is None:
            assert self.given_up is not None
            return dict.fromkeys(self.job.columns, self.given_up)
        row: Row
        try:
            (row, spoilt), self.hangs = self.process.ask(name, self.seconds), 0
        except ProcessLostError as error:
            row, spoilt = dict.fromkeys(self.job.columns, Cell(FAILED, reason=str(error))), True
            self.hangs = self.hangs + 1 if error.hung else 0
        if self.hangs == _MOST_HANGS_IN_A_ROW:
            self.given_up = Cell(
                NOT_RUN, reason=f"The backend was given up after {self.hangs} hangs in a row."
            )
        if spoilt:
            self.close()
        return row


def _chosen_cases(names: Sequence[str], selection: Selection) -> list[str]:
    for pattern in selection.patterns:
        if not any(map(Selection(patterns=(pattern,)).has_case, names)):
            some = ", ".join(map(repr, names[:5]))
            raise ArgumentValueError(
                f"No case matches {pattern!r}. Use a name or a glob; the first are {some}."
            )
    return list(filter(selection.has_case, names))


def run_matrix(
    title: str,
    source: Source,
    selection: Selection,
    *,
    also: Sequence[str] = (),
    order: int = 1,
    seconds: float = DEFAULT_SECONDS,
    label: str | None = None,
    facts: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Matrix:
    """A backend that `selection` names must be there. If it names none, all are tried, and those in `also`.

    `facts` join each run's environment.
    """
    names = _chosen_cases(list(source()), selection)
    columns = selection.columns
    if not columns:
        raise ArgumentValueError("finite_diff has no compiled mode. Add another engine, or the eager mode.")
    engines = [engine for engine in selection.engines if engine != VALUES]
    for engine in engines:
        resolve_engine(engine)
    machine = {
        **environment.of_machine(),
        **environment.versions(engines),
        **(facts or {}),
        "order": str(order),
    }
    relative = environment.path_remover()
    with ExitStack() as stack:
        # All start before any works, so that a missing backend is reported at once.
        runs = []
        for backend in selection.backends or dict.fromkeys([*registry.backend_names(), *also]):
            lane = stack.enter_context(closing(_Lane(Job(source, backend, columns, order), seconds)))
            own, absent = lane.start()
            if absent and selection.backends:
                raise BackendUnavailableError(absent)
            found = {} if absent else {**own, **machine}
            runs.append(
                (lane, Run(backend, label or environment.default_label(), found, absent=relative(absent)))
            )
        for lane, run in runs:
            for done, name in enumerate([] if run.absent else names):
                if progress is not None:
                    progress(run.backend, done, len(names))
                run.rows[name] = {
                    column: cell._replace(reason=relative(cell.reason), reproducer=relative(cell.reproducer))
                    for column, cell in lane.check(name).items()
                }
            lane.close()
    return Matrix(title, [run for _, run in runs])
