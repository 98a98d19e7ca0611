"""xpgrad's pytest plugin. Every pytest run loads this, so it imports xpgrad only once something asks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pytest

_FIXTURES = ("xpgrad_backend", "xpgrad_engine")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("xpgrad", "checking array code on every backend")

    def names(flag: str, text: str) -> None:
        group.addoption(flag, action="append", metavar="NAMES", help=text)

    names("--xpgrad-backends", "use these backends only, with commas between (default: all)")
    names("--xpgrad-engines", "use these engines only (default: tape,forward,finite_diff)")
    names("--xpgrad-require", "fail unless something ran on each of these backends")
    names("--xpgrad-check", "record the tests' calls to these packages, and check them on every backend")
    group.addoption(
        "--xpgrad-output",
        action="append",
        metavar="FILE",
        help="write .json, .md, .xml (JUnit) or .html; may be repeated (default: xpgrad-matrix.json)",
    )
    group.addoption(
        "--xpgrad-baseline", metavar="FILE", help="fail only on what is worse than in this matrix"
    )
    group.addoption(
        "--xpgrad-calls", type=int, metavar="N", help="calls to check of each function (default: 10)"
    )
    group.addoption(
        "--xpgrad-timeout",
        type=float,
        metavar="SECONDS",
        help="for one function on one backend (default: 300)",
    )
    parser.addini("xpgrad_require", "backends that something must run on", type="args")


def _plugin(config: pytest.Config) -> Any:
    if not config.pluginmanager.has_plugin("xpgrad-backends"):
        from xpgrad.testing.plugin import activate

        activate(config)
    return config.pluginmanager.get_plugin("xpgrad-backends")


def pytest_configure(config: pytest.Config) -> None:
    given = (value is not None for name, value in vars(config.option).items() if name.startswith("xpgrad_"))
    if (any(given) or config.getini("xpgrad_require")) and not config.option.help:
        _plugin(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    for fixture in _FIXTURES:
        if fixture in metafunc.fixturenames:
            _plugin(metafunc.config).parametrize(metafunc, fixture)


@pytest.fixture
def xpgrad_backend(request: pytest.FixtureRequest) -> Iterator[Any]:
    """Each xpgrad backend in turn, selected for the test. It has `.name`, `.xp` and `.device`."""
    yield from _plugin(request.config).selected_backend(request)


@pytest.fixture
def xpgrad_engine(request: pytest.FixtureRequest) -> Any:
    """The name of each xpgrad engine in turn, for `engine=`."""
    return _plugin(request.config).engine(request)
