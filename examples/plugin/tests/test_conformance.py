"""Run after `pip install .`. Nothing here imports the package: xpgrad finds it by name."""

import pytest

from xpgrad.testing import backend_checks, engine_checks


@pytest.mark.parametrize("check", engine_checks("secant", exact=False))
def test_engine(check):
    check()


@pytest.mark.parametrize("check", backend_checks("toy"))
def test_backend(check):
    check()


@pytest.mark.parametrize("check", engine_checks("secant", backend="toy", exact=False))
def test_engine_on_backend(check):
    check()
