import importlib.util
import shutil
import sys
from unittest import mock

import pytest

import xpgrad as xg
from tests.compiler.device import toolchains
from tests.conftest import require
from tests.helpers import compiled, host
from xpgrad.compiler.device import spirv


@pytest.fixture
def cupy_package():
    toolchains.need("CuPy", importlib.util.find_spec("cupy") is not None)


@pytest.fixture(params=["dpnp", "cupy"])
def device(request):
    """A backend with generated kernels. Any SPIR-V that it is given is validated first."""
    render = spirv.render

    def validated(functions):
        toolchains.validate(binary := render(functions))
        return binary

    with mock.patch.object(spirv, "render", validated if toolchains.has_validator() else render):
        yield require(request.param)


@pytest.fixture(params=["dpnp", "cupy", "stand-in"])
def on_device(request):
    """Calls a function compiled for a device, from and to NumPy's arrays."""
    if request.param != "stand-in":
        backend = require(request.param)
        return lambda f, *args: host(compiled(f)(*xg.to(args, backend)))
    request.getfixturevalue("cupy_package")
    toolchains.need("g++ on Linux", sys.platform == "linux" and shutil.which("g++"))
    from tests.compiler.device import stand_in

    def call(f, *args):
        with stand_in.numpy_as_a_device():
            return compiled(f)(*args)

    return call
