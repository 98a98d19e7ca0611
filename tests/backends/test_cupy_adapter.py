"""The CuPy adapter's own logic, on a stand-in made of NumPy. This is no evidence about any GPU."""

import contextlib
import importlib.util
import sys
from types import SimpleNamespace

import numpy as np
import pytest

# What CuPy's `add.at` and `maximum.at` accept on both CUDA and ROCm.
ATOMIC = {"int32", "uint32", "uint64", "float32", "float64"}


def atomic(ufunc):
    def at(target, ids, values):
        assert target.dtype.name in ATOMIC and values.dtype == target.dtype
        ufunc.at(target, ids, values)

    return SimpleNamespace(at=at)


class NoDriver(RuntimeError):
    pass


def no_driver():
    raise NoDriver("cudaErrorInsufficientDriver")


@pytest.fixture
def adapter(monkeypatch):
    runtime = SimpleNamespace(CUDARuntimeError=NoDriver, getDeviceCount=no_driver)
    stand_in = SimpleNamespace(
        add=atomic(np.add), maximum=atomic(np.maximum), cuda=SimpleNamespace(runtime=runtime)
    )
    vars(stand_in).update(zeros=np.zeros, arange=np.arange, uint64=np.uint64)
    monkeypatch.setitem(sys.modules, "cupy", stand_in)
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace())
    source = importlib.util.find_spec("xpgrad.backends.cupy_adapter").origin
    spec = importlib.util.spec_from_file_location("adapter_on_a_stand_in", source)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32", "complex64"])
def test_scatter_add_uses_only_atomic_dtypes(adapter, dtype):
    unit = 1 + 2j if dtype == "complex64" else 1
    target, values = np.ones(3, dtype), (np.array([-5, 2, 7]) * unit).astype(dtype)
    adapter.CuPyBackend("cupy", np, SimpleNamespace(id=0)).scatter_add(target, np.array([0, 2, 0]), values)
    assert target.tolist() == [1 + 2 * unit, 1, 1 + 2 * unit]


def test_last_writer(adapter):
    backend = adapter.CuPyBackend("cupy", np, SimpleNamespace(id=0))
    assert backend.last_writer(np.array([2, 0, 2]), 4).tolist() == [1, -1, 2, -1]


def test_operations_run_with_factorisation_errors_on(adapter):
    active = []

    @contextlib.contextmanager
    def errstate(**options):
        active.append(options)
        yield
        active.pop()

    adapter.cupyx.errstate, adapter.cupy.cuda.Device = errstate, contextlib.nullcontext
    assert adapter.CuPyBackend("cupy", np, SimpleNamespace(id=0)).run(active.copy) == [{"linalg": "raise"}]


def test_no_driver_is_explained(adapter):
    with pytest.raises(RuntimeError, match=r"no GPU was found \(cudaErrorInsufficientDriver\); install"):
        adapter.load()
