"""What runs inside a backend's process: the first request is a `Job`, and each later one a case's name."""

from __future__ import annotations

import faulthandler
import os
import sys
import warnings
from typing import NamedTuple

import numpy as np

from xpgrad.ad.registry import resolve_engine
from xpgrad.backends.base import Backend
from xpgrad.backends.selection import resolve
from xpgrad.errors import XpgradError
from xpgrad.testing.matrix import environment, evaluation
from xpgrad.testing.matrix.case import Source
from xpgrad.testing.matrix.isolation import MARK, decode, encode
from xpgrad.testing.matrix.results import Column, Row
from xpgrad.testing.report import FAILED, VALUES


class Job(NamedTuple):
    source: Source
    backend: str
    columns: list[Column]
    order: int


class Started(NamedTuple):
    """The backend's version and device, or why it is absent."""

    environment: dict[str, str]
    absent: str = ""


class Checked(NamedTuple):
    """`spoilt` asks for a new process: after some faults, a GPU fails every later call."""

    row: Row
    spoilt: bool


def _still_works(backend: Backend) -> bool:
    try:
        return bool(backend.to_numpy(backend.from_numpy(np.ones(1, np.float32)))[0] == 1)
    except Exception:
        return False


class _Worker:
    def start(self, job: Job) -> Started:
        # First, since a module of cases may register backends and engines.
        self.job, self.cases = job, job.source()
        try:
            self.backend = resolve(job.backend)
            for engine in {column.engine for column in job.columns} - {VALUES}:
                resolve_engine(engine)
        except XpgradError as error:
            return Started({}, error.message)
        return Started(environment.of_backend(self.backend))

    def check(self, name: str) -> Checked:
        row = evaluation.check_row(self.cases[name], self.backend, self.job.columns, self.job.order)
        failed = any(cell.status == FAILED for cell in row.values())
        return Checked(row, failed and not _still_works(self.backend))


def serve() -> None:
    # The code under test must not read the requests or print among the answers.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A child that outlived a crash would keep the pipe open, and the crash would look like a hang.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=answers.close)
    faulthandler.enable(sys.stderr)
    warnings.simplefilter("ignore")
    worker = _Worker()
    for line in requests:
        request, seconds = decode(line)
        faulthandler.dump_traceback_later(seconds, exit=True, file=2)
        answer = worker.start(request) if isinstance(request, Job) else worker.check(request)
        faulthandler.cancel_dump_traceback_later()
        answers.write(MARK + encode(answer))
        answers.flush()
