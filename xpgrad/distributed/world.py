"""The processes of a job, and keeping them in step.

Every collective operation begins with one exchange of the same size, in which each rank says what it is
about to do. So ranks that disagree, or one that has ended, cause an error and not a hang.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import importlib.util
import os
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from xpgrad.errors import MissingExtraError, RankError, require_extra

T = TypeVar("T")

# What launchers set: the number of ranks, or at least that there is one.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
_SIGNS = (*_SIZES, "PMIX_RANK", "PMI_RANK")
_ENDING = "the end of the script"


def _is_launched() -> bool:
    return any(name in os.environ for name in _SIGNS)


@functools.cache
def communicator() -> Any:
    """xpgrad's own, so that its messages never meet the user's. None if this is the only rank."""
    try:
        if not _is_launched() and importlib.util.find_spec("mpi4py") is None:
            return None
        require_extra("mpi4py.MPI", "mpi")
    except MissingExtraError:
        if _is_launched():
            raise
        return None
    from mpi4py import MPI
    from mpi4py.util import pkl5

    stated = next((int(os.environ[name]) for name in _SIZES if os.environ.get(name, "").isdecimal()), 1)
    if MPI.COMM_WORLD.size == 1:
        if stated > 1:
            raise RankError(
                f"mpiexec started {stated} ranks, but MPI sees one, so each would train alone. Use the "
                "mpiexec of the MPI library that mpi4py loads."
            )
        return None
    sys.excepthook = functools.partial(_end_job, MPI.COMM_WORLD)
    atexit.register(_leave)
    _share_processors(MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size)
    return pkl5.Intracomm(MPI.COMM_WORLD.Dup())


def join_if_launched() -> None:
    if _is_launched():
        communicator()


def _share_processors(neighbours: int) -> None:
    """Unless the launcher has bound each rank to its own."""
    total = os.cpu_count() or 1
    if neighbours > 1 and (not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) == total):
        os.environ.setdefault("XPGRAD_NUM_THREADS", str(max(total // neighbours, 1)))


def _end_job(world: Any, kind: type[BaseException], error: BaseException, trace: Any) -> None:
    try:
        # In one write, so that two ranks' lines do not mix.
        text = "".join(traceback.format_exception(kind, error, trace))
        sys.stderr.write(f"Rank {world.rank} of {world.size} failed, which ends the job.\n{text}")
        sys.stderr.flush()
        sys.stdout.flush()
        time.sleep(0.2)  # For the launcher to pass that on.
    finally:
        world.Abort(1)


def _leave() -> None:
    from mpi4py import MPI

    while not MPI.Is_finalized():
        try:
            meet(_ENDING)
            return
        except RankError:  # The others have been told, and may try again.
            continue


def rank() -> int:
    """This process's number, from 0."""
    return 0 if (world := communicator()) is None else int(world.rank)


def size() -> int:
    """How many processes the job has."""
    return 1 if (world := communicator()) is None else int(world.size)


def barrier() -> None:
    """Wait until every rank has called this."""
    meet("barrier")


@functools.lru_cache(maxsize=64)
def _digest(operation: str, details: str) -> float:
    return float(int.from_bytes(hashlib.sha256(f"{operation}\n{details}".encode()).digest()[:6], "little"))


def _difference(claims: Sequence[tuple[str, str]]) -> str:
    other = next(number for number, claim in enumerate(claims) if claim != claims[0])
    (operation, ours), (its_operation, theirs) = claims[0], claims[other]
    if operation != its_operation:
        return (
            f"Rank 0 has reached {operation}, and rank {other} has reached {its_operation}. Every rank must "
            "make the same distributed calls in the same order."
        )
    pairs = zip([*ours.splitlines(), "nothing more"], [*theirs.splitlines(), "nothing more"])
    first, second = next(pair for pair in pairs if pair[0] != pair[1])
    return f"The ranks differ in {operation}: rank 0 has {first}, and rank {other} has {second}."


def meet(operation: str, details: str = "", number: float = 0) -> Any:
    """Each rank's `number`, once all have said the same `operation` and lines of `details`."""
    if (world := communicator()) is None:
        return np.array([number], np.float64)
    heard = np.empty((world.size, 2))
    world.Allgather(np.array([_digest(operation, details), number], np.float64), heard)
    if (heard[:, 0] != heard[0, 0]).any():
        raise RankError(_difference(world.allgather((operation, details))))
    return heard[:, 1]


def from_first(operation: str, work: Callable[[], T], details: str = "") -> T:
    """What `work` gives on rank 0, for all. If it raises, all do."""
    meet(operation, details)
    if (world := communicator()) is None:
        return work()
    if world.rank:
        result, failure = world.bcast(None)
        if failure is not None:
            kind, message = failure
            raise kind(f"On rank 0: {message}")
        return result  # type: ignore[no-any-return]
    try:
        own = work()
    except Exception as error:
        is_ours = type(error).__module__ == RankError.__module__
        world.bcast((None, (type(error), error.args[0]) if is_ours else (RankError, repr(error))))
        raise
    world.bcast((own, None))
    return own
