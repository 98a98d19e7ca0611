"""Fixtures that run a test on every backend and engine."""

import gc
import os
import platform
import sys
import zlib
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import xpgrad as xg
from xpgrad.compiler import disk_cache

# Seeded, so that CI is repeatable. HYPOTHESIS_PROFILE=long draws many new examples.
_UNTIMED = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=15, derandomize=True, **_UNTIMED)
settings.register_profile("long", max_examples=300, **_UNTIMED)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# The platforms on which the `test` extra installs dpnp.
DPNP_HAS_WHEELS = sys.version_info < (3, 15) and (sys.platform, platform.machine()) in {
    ("linux", "x86_64"),
    ("win32", "AMD64"),
}
REQUIRED = {"numpy", "strict"} | ({"dpnp"} if DPNP_HAS_WHEELS else set())


def pytest_configure():
    """On arrays this small, idle threads spin for longer than the work takes. Workers inherit this."""
    for name in ("DPCPP_CPU_NUM_CUS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    # No test depends on what another compiled, or touches the user's cache. The `disk` fixture gives one.
    os.environ["XPGRAD_CACHE_SIZE"] = "0"


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="run the whole of each sweep, not a sample")


def _is_sampled(item):
    """A sweep over hundreds of ops runs whole on NumPy. A slower backend gets a fixed part of it."""
    if (sweep := item.get_closest_marker("sweep")) is None:
        return item.get_closest_marker("heavy") is None
    given = [own for own in item.callspec.params.values() if isinstance(own, str)]
    is_slow = any(own.partition(":")[0] in ("strict", "dpnp") for own in given)
    return not is_slow or zlib.crc32(item.name.encode()) % sweep.kwargs["one_in"] == 0


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--every-case") and not config.getoption("keyword"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_sampled(item)])
        items[:] = filter(_is_sampled, items)


def pytest_collection_finish():
    """The tests and the libraries they import last for the whole run. No collection need walk them."""
    gc.collect()
    gc.freeze()


def require(name):
    """Skip a backend that this machine cannot have. One that it must have fails instead."""
    try:
        with xg.use_backend(name):
            return name
    except xg.XpgradError as error:
        if name in REQUIRED:
            raise
        pytest.skip(error.message)


@pytest.fixture(scope="session", params=["numpy", "strict", "dpnp", "cupy"])
def backend(request):
    """A backend's name. It is not selected: move arrays there with `xg.to`."""
    return require(request.param)


@pytest.fixture(scope="session", params=["strict", "dpnp", "cupy"])
def other_backend(request):
    return require(request.param)


@pytest.fixture(scope="session", params=["tape", "forward", "finite_diff"])
def engine(request):
    return request.param


@pytest.fixture(scope="session", params=["tape", "forward"])
def exact_engine(request):
    return request.param


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """An empty disk cache, for this process and its children. Gives the folder of its entries."""
    monkeypatch.setenv("XPGRAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("XPGRAD_CACHE_SIZE")
    return Path(disk_cache.folder())


@pytest.fixture(autouse=True)
def seeded():
    xg.seed(0)
