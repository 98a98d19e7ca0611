"""The backend and engine fixtures, and the rule that a required backend must really run."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from xpgrad.ad.registry import resolve_engine
from xpgrad.backends import registry
from xpgrad.backends.base import Backend
from xpgrad.backends.selection import resolve, use_backend
from xpgrad.errors import ArgumentValueError, BackendUnavailableError, XpgradError
from xpgrad.testing.matrix.selection import DEFAULT_ENGINES, Selection, split_names
from xpgrad.testing.report import VALUES

_RAN_ON = pytest.StashKey[str]()


def fail_session(session: pytest.Session) -> None:
    if session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def runs_tests(config: pytest.Config) -> bool:
    idle = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
    return not any(config.getoption(option, False) for option in idle)


def _is_parametrized(metafunc: pytest.Metafunc, fixture: str) -> bool:
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if fixture in (names.replace(",", " ").split() if isinstance(names, str) else names):
            return True
    return False


def _parameter(request: pytest.FixtureRequest) -> Any:
    if not hasattr(request, "param"):
        pytest.fail(
            f"Name {request.fixturename} among the test's arguments, so that it can vary.", pytrace=False
        )
    return request.param


class Backends:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.required = split_names(config.getoption("xpgrad_require") or config.getini("xpgrad_require"))
        self.selection = Selection(
            *(split_names(config.getoption(f"xpgrad_{o}")) for o in ("backends", "engines"))
        )
        for name in self.required:
            if not self.selection.has_backend(name):
                raise ArgumentValueError(f"{name} is required, but --xpgrad-backends leaves it out.")
        # The backends on which a test's body, or a check, ran to its end.
        self.ran: set[str] = set()
        self._unmet: list[str] = []

    def names(self) -> list[str]:
        return list(self.selection.backends or dict.fromkeys([*registry.backend_names(), *self.required]))

    def parametrize(self, metafunc: pytest.Metafunc, fixture: str) -> None:
        engines = [engine for engine in self.selection.engines or DEFAULT_ENGINES if engine != VALUES]
        if not _is_parametrized(metafunc, fixture):
            metafunc.parametrize(
                fixture, self.names() if fixture == "xpgrad_backend" else engines, indirect=True
            )

    def engine(self, request: pytest.FixtureRequest) -> Any:
        return _parameter(request)

    def selected_backend(self, request: pytest.FixtureRequest) -> Iterator[Backend]:
        name = _parameter(request)
        try:
            backend = resolve(name)
        except BackendUnavailableError as error:
            pytest.skip(error.message)
        request.node.stash[_RAN_ON] = str(name).strip().lower()
        with use_backend(backend):
            yield backend

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """After every conftest.py has had the chance to register a backend or an engine."""
        try:
            for name in (*self.required, *self.selection.backends):
                resolve(name)
            for engine in set(self.selection.engines) - {VALUES}:
                resolve_engine(engine)
        except XpgradError as error:
            raise pytest.UsageError(f"xpgrad: {error.message}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        # On the report, which is what xdist sends to the process that decides the exit status.
        report.xpgrad_backend = item.stash.get(_RAN_ON, "")
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and not report.skipped:
            self.ran.add(getattr(report, "xpgrad_backend", ""))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if runs_tests(self.config) and not hasattr(self.config, "workerinput"):
            self._unmet = [name for name in self.required if name not in self.ran]
        if self._unmet:
            fail_session(session)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for name in self._unmet:
            terminalreporter.write_line(f"xpgrad: {name} is required, but nothing ran on it.", red=True)
