"""Keeping a varied sample of the calls that tests make to a library."""

from __future__ import annotations

import hashlib
import itertools
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from xpgrad.testing.matrix.calls import NotStoredError, Replay, Snapshot, StoredCall
from xpgrad.testing.matrix.case import Case, Cases
from xpgrad.testing.matrix.watching import Watcher

# A property test makes thousands of calls that differ only in their numbers.
_MOST_CALLS_IN_A_TEST = 20
_MOST_FORMS = 256
_LARGEST_PLAIN_NUMBER = 1e6


class _Candidate(NamedTuple):
    """Of the calls with one form, the least by `rank` is kept, whatever the order of the tests."""

    rank: tuple[Any, ...]
    dtypes: str
    call: tuple[Any, ...]


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _candidate(call: StoredCall, hosts: Sequence[Any]) -> tuple[str, _Candidate]:
    """A call's form (all but its numbers and sizes), and how much it would tell."""
    arrays = [host for host in hosts if isinstance(host, np.ndarray)]
    floats = [array for array in arrays if array.dtype.kind in "fc"]
    form = _digest(call.template, repr([(array.dtype, array.ndim) for array in arrays]).encode())
    # Finite differences need moderate numbers, away from the zeros and ties where kinks lie.
    rank = (
        not floats,
        any(not array.size for array in arrays),
        not all(np.isfinite(array).all() for array in floats),
        any(float(np.abs(array).max(initial=0)) > _LARGEST_PLAIN_NUMBER for array in floats),
        any(np.count_nonzero(np.unique(array)) < array.size for array in floats),
        -min(sum(array.size for array in arrays), 4),
        _digest(call.template, *(array.tobytes() for array in arrays)),
        call.label,
    )
    dtypes = sorted({array.dtype.name if array.dtype.kind in "fc" else array.dtype.kind for array in arrays})
    return form, _Candidate(rank, " ".join(dtypes), tuple(call))


class Recorder:
    def __init__(self, libraries: Sequence[str]) -> None:
        self.watcher = Watcher(libraries, self._observe)
        self.test = ""
        self.test_module: ModuleType | None = None
        self._forms: dict[str, dict[str, _Candidate]] = {}
        self._obstacles: dict[str, Counter[str]] = {}
        self._seen: Counter[str] = Counter()
        self._thread = threading.local()
        self._lock = threading.RLock()

    def enter_test(self, name: str, module: ModuleType | None) -> None:
        self.test, self.test_module = name, module
        self._seen.clear()

    def _observe(
        self, path: str, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        __tracebackhide__ = True
        # The library's calls to itself are checked as part of the outer call.
        if getattr(self._thread, "inside", False) or not self.test:
            return f(*args, **kwargs)
        self._thread.inside = True
        try:
            snapshot = self._attempt(path, self._snapshot, path, f, args, kwargs)
            result = f(*args, **kwargs)
            if snapshot is not None:
                self._attempt(path, self._keep, path, snapshot, result)
            return result
        finally:
            self._thread.inside = False

    def _attempt(self, path: str, step: Callable[..., Any], *args: Any) -> Any:
        """Recording must never change how a test ends."""
        with self._lock:
            obstacles = self._obstacles.setdefault(path, Counter())
            try:
                return step(*args)
            except Exception as error:
                is_known = isinstance(error, NotStoredError)
                obstacles[str(error) if is_known else f"{type(error).__name__}: {error}"] += 1
                return None

    def _snapshot(self, path: str, f: Callable[..., Any], args: Any, kwargs: Any) -> Snapshot | None:
        self._seen[path] += 1
        return (
            Snapshot(f, args, kwargs, self.test_module) if self._seen[path] <= _MOST_CALLS_IN_A_TEST else None
        )

    def _keep(self, path: str, snapshot: Snapshot, result: Any) -> None:
        self._add(path, *_candidate(snapshot.stored(path, result, self.test), snapshot.hosts))

    def _add(self, path: str, form: str, candidate: _Candidate) -> None:
        forms = self._forms.setdefault(path, {})
        forms[form] = min(forms.get(form, candidate), candidate)
        if len(forms) > _MOST_FORMS:
            del forms[max(forms)]

    def export(self) -> bytes:
        return pickle.dumps((self.watcher.names, self._forms, self._obstacles))

    def absorb(self, exported: bytes) -> None:
        """Take in what one of this run's xdist workers recorded."""
        names, functions, obstacles = pickle.loads(exported)
        for path, name in names.items():
            self.watcher.add_name(path, name)
        for path, forms in functions.items():
            for form, candidate in forms.items():
                self._add(path, form, candidate)
        for path, counts in obstacles.items():
            self._obstacles.setdefault(path, Counter()).update(counts)

    def _why_none(self, path: str) -> str:
        if path not in self._obstacles:
            return "no test calls it"
        if not self._obstacles[path]:
            return "every call in the tests raises"
        counts = self._obstacles[path]
        return "no call was recorded: " + max(sorted(counts), key=counts.__getitem__)

    def save(self, file: Path, most: int) -> None:
        """Up to `most` calls of each function, for `recorded_cases`."""
        rows = {
            name: _varied(self._forms.get(path, {}).values(), most) or self._why_none(path)
            for path, name in sorted(self.watcher.names.items(), key=lambda entry: entry[1])
        }
        file.write_bytes(pickle.dumps(rows))


def _varied(candidates: Iterable[_Candidate], most: int) -> list[StoredCall]:
    """The best of each combination of dtypes, then the second best of each, and so on."""
    groups: dict[str, list[_Candidate]] = {}
    for candidate in sorted(candidates):
        groups.setdefault(candidate.dtypes, []).append(candidate)
    in_turn = (
        candidate for turn in itertools.zip_longest(*groups.values()) for candidate in turn if candidate
    )
    return [StoredCall(*candidate.call) for candidate in itertools.islice(in_turn, most)]


def _replays(calls: Sequence[StoredCall]) -> list[Case] | str:
    try:
        return list(map(Replay, calls))
    except Exception as error:  # A module's class that only its test could import.
        return f"its arguments cannot be rebuilt outside its test ({type(error).__name__}: {error})"


def recorded_cases(file: Path) -> Cases:
    rows = pickle.loads(file.read_bytes())
    return {name: calls if isinstance(calls, str) else _replays(calls) for name, calls in rows.items()}
