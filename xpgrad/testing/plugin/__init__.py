"""The working parts of the pytest plugin. `pytest_xpgrad` has its options, and loads these when needed."""

from __future__ import annotations

import pytest

from xpgrad.errors import XpgradError
from xpgrad.testing.plugin.backends import Backends

_CHECK_OPTIONS = ("output", "baseline", "calls", "timeout")


def activate(config: pytest.Config) -> None:
    try:
        backends = Backends(config)
        config.pluginmanager.register(backends, "xpgrad-backends")
        if config.getoption("xpgrad_check") is not None:
            from xpgrad.testing.plugin.check import Check

            config.pluginmanager.register(Check(config, backends), "xpgrad-check")
            return
    except XpgradError as error:
        raise pytest.UsageError(f"xpgrad: {error.message}") from None
    for option in _CHECK_OPTIONS:
        if config.getoption(f"xpgrad_{option}") is not None:
            raise pytest.UsageError(f"--xpgrad-{option} has no effect without --xpgrad-check=PACKAGE.")
