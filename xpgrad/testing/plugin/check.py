"""`--xpgrad-check`: record while the tests run, and check when they have ended."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Generator
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import pytest

from xpgrad.errors import ArgumentValueError, XpgradError
from xpgrad.testing.matrix import environment, files, terminal
from xpgrad.testing.matrix.recording import Recorder, recorded_cases
from xpgrad.testing.matrix.results import Matrix
from xpgrad.testing.matrix.runner import DEFAULT_SECONDS, MOST_SECONDS, run_matrix
from xpgrad.testing.matrix.verdict import judge
from xpgrad.testing.plugin.backends import Backends, fail_session, runs_tests
from xpgrad.testing.report import PASSED

_DEFAULT_CALLS = 10
_DEFAULT_OUTPUT = "xpgrad-matrix.json"


def _limit(config: pytest.Config, name: str, default: int) -> Any:
    value = config.getoption(f"xpgrad_{name}")
    if value is not None and not 0 < value <= MOST_SECONDS:
        raise ArgumentValueError(f"--xpgrad-{name} must be above 0 and at most {MOST_SECONDS}, not {value}.")
    return value or default


class Check:
    def __init__(self, config: pytest.Config, backends: Backends) -> None:
        self.config, self.backends = config, backends
        self.libraries = [
            name.strip() for text in config.getoption("xpgrad_check") for name in text.split(",")
        ]
        for name in self.libraries:
            if not all(part.isidentifier() for part in name.split(".")):
                raise ArgumentValueError(
                    f"--xpgrad-check takes the name that you import, and {name!r} is none."
                )
        self.calls, self.seconds = (
            _limit(config, "calls", _DEFAULT_CALLS),
            _limit(config, "timeout", DEFAULT_SECONDS),
        )
        here, baseline = config.invocation_params.dir, config.getoption("xpgrad_baseline")
        self.outputs = [here / name for name in config.getoption("xpgrad_output") or [_DEFAULT_OUTPUT]]
        self.baseline = None if baseline is None else files.read(here / baseline)
        files.check_outputs(self.outputs, None if baseline is None else here / baseline)
        self.recorder = Recorder(self.libraries)
        self.facts: dict[str, str] = {}
        self.import_path: list[str] = []
        self.lines: list[str] = []
        self.recorder.watcher.start()

    def pytest_unconfigure(self) -> None:
        self.recorder.watcher.stop()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self.recorder.enter_test(item.nodeid, getattr(item, "module", None))
        try:
            return (yield)
        finally:
            self.recorder.enter_test("", None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).get("xpgrad"):
            exported, facts, path = sent
            self.recorder.absorb(exported)
            self.facts |= facts
            self.import_path += path
        else:
            self.lines.append("An xdist worker was lost, with the calls that it had recorded.")

    def _versions(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for package in {library.partition(".")[0] for library in self.libraries} & sys.modules.keys():
            version = getattr(sys.modules[package], "__version__", None)
            installed = (
                {} if version else environment.versions(metadata.packages_distributions().get(package, ()))
            )
            found |= {package: str(version)} if version else installed
        return found

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.recorder.watcher.stop()
        self.facts |= self._versions()
        if hasattr(self.config, "workerinput"):
            sent = self.recorder.export(), self.facts, list(map(str, sys.path))
            self.config.workeroutput["xpgrad"] = sent  # type: ignore[attr-defined]
        elif runs_tests(self.config):
            try:
                if self._check(session):
                    return
            except XpgradError as error:
                self.lines.append(error.message)
            fail_session(session)

    def _check(self, session: pytest.Session) -> bool:
        if session.exitstatus not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or session.shouldfail:
            raise ArgumentValueError("The tests did not run to their end, so nothing was checked or written.")
        for library in self.libraries:
            if not self.recorder.watcher.has_seen(library):
                raise ArgumentValueError(f"The tests imported no public Python function of {library!r}.")
        matrix = self._run()
        self.backends.ran.update(run.backend for run in matrix.runs if run.counts()[PASSED])
        verdict = judge(matrix, self.baseline, self.backends.selection)
        self.lines += [*terminal.overview(matrix), *verdict.lines]
        for path in self.outputs:
            files.write(matrix, path)
            self.lines.append(f"Wrote {path}")
        return verdict.passed

    def _run(self) -> Matrix:
        # Under xdist, only the workers have the folders that collecting the tests adds.
        sys.path[:0] = [entry for entry in dict.fromkeys(self.import_path) if entry not in sys.path]
        with tempfile.TemporaryDirectory() as folder:
            self.recorder.save(file := Path(folder, "calls"), self.calls)
            return run_matrix(
                ", ".join(self.libraries),
                partial(recorded_cases, file),
                self.backends.selection,
                also=self.backends.required,
                seconds=self.seconds,
                facts=self.facts,
                progress=self._progress,
            )

    def _progress(self, backend: str, done: int, total: int) -> None:
        reporter = self.config.pluginmanager.get_plugin("terminalreporter")
        if reporter is not None and not done:
            reporter.write(f"\nxpgrad: checking {total} functions on {backend}", flush=True)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.lines:
            terminalreporter.section("xpgrad")
            terminalreporter.write_line("\n".join(self.lines))
