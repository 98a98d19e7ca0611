import os
import threading

import numpy as np
import pytest

import xpgrad as xg
from tests.conftest import REQUIRED, require
from tests.helpers import run_python
from xpgrad import xp
from xpgrad.backends import selection


@pytest.fixture(autouse=True)
def unselected(monkeypatch):
    monkeypatch.setattr(selection, "_process_wide", None)
    monkeypatch.delenv("XPGRAD_BACKEND", raising=False)


def made_on():
    return str(xg.backend_of(xp.zeros(1)))


def test_every_required_backend_loads():
    assert set(xg.available_backends()) >= REQUIRED


def test_call_block_and_variable_in_any_case(monkeypatch):
    monkeypatch.setenv("XPGRAD_BACKEND", " Strict:Device1 ")
    assert made_on() == "strict:device1"
    xg.set_backend("STRICT")
    with xg.use_backend("NumPy:CPU") as chosen:
        assert made_on() == "numpy"
        assert (chosen.name, chosen.xp, chosen.device) == ("numpy", np, "cpu")
    assert made_on() == "strict:cpu"


def test_a_block_is_undone_by_an_error_and_unseen_by_other_threads():
    seen = []
    with pytest.raises(KeyError), xg.use_backend("strict"):
        thread = threading.Thread(target=lambda: seen.append(made_on()))
        thread.start()
        thread.join()
        raise KeyError
    assert seen == ["numpy"] and made_on() == "numpy"


def test_device_suffixes(backend):
    suffix = {"cupy": "0"}.get(backend, "cpu")
    with xg.use_backend(f"{backend}:{suffix}".upper()) as chosen:
        assert xg.backend_of(xp.ones(2)) is chosen is xg.get_backend()
        assert xp.ones(2).device == chosen.device
        xg.synchronize()
    with pytest.raises(RuntimeError, match=rf"no device '99'. Use one of '{backend}:"):
        xg.set_backend(f"{backend}:99")


def test_auto_takes_a_gpu_or_else_numpy():
    with xg.use_backend("auto") as chosen:
        assert chosen.name in ("cupy", "numpy") or "gpu" in str(chosen)
        assert (chosen.name == "cupy") == ("cupy" in xg.available_backends())


def test_an_unknown_backend_lists_the_known_ones(monkeypatch):
    with pytest.raises(
        ValueError, match=r"Unknown backend 'nunpy'\. Use one of 'numpy', 'cupy', 'dpnp', 'strict'"
    ):
        xg.set_backend("nunpy")
    monkeypatch.setenv("XPGRAD_BACKEND", "nunpy")
    with pytest.raises(ValueError, match="XPGRAD_BACKEND is set to 'nunpy'"):
        xg.get_backend()


@pytest.mark.parametrize(
    ("name", "library", "remedy"),
    [
        ("cupy", "cupy", "pip install cupy-rocm"),
        ("dpnp", "dpnp", "pip install dpnp"),
        ("strict", "array_api_strict", "pip install array-api-strict"),
    ],
)
def test_a_missing_backend_says_what_to_install(name, library, remedy):
    output = run_python(f"""
        import sys
        sys.modules[{library!r}] = None
        import xpgrad as xg
        try:
            xg.set_backend({name!r})
        except xg.XpgradError as error:
            print(error)
        print(xg.grad(lambda x: x * x)(3.0), xg.get_backend().name)
    """)
    assert f"'{name}' is unavailable: {library} is not installed" in output and remedy in output
    assert output.endswith("6.0 numpy\n")


def test_import_loads_no_compiler_and_no_device_library():
    heavy = ["llvmlite", "cupy", "dpnp", "dpctl", "array_api_strict", "array_api_compat", "rich", "optree"]
    assert run_python(f"import sys, xpgrad; print([m for m in {heavy} if m in sys.modules])") == "[]\n"


def test_eager_derivatives_load_no_compiler():
    code = "import sys, xpgrad as xg; xg.jit(abs); xg.grad(xg.xp.sin)(1.0); print('llvmlite' in sys.modules)"
    assert run_python(code) == "False\n"


@pytest.mark.parametrize("first", ["import xpgrad as xg, dpnp", "import dpnp, xpgrad as xg"])
def test_dpnp_needs_nothing_set(first):
    require("dpnp")
    clean = {name: value for name, value in os.environ.items() if name != "OCL_ICD_FILENAMES"}
    code = f"{first}\nc = dpnp.ones(2)\nprint(xg.grad(lambda x: c @ x)(dpnp.ones(2)))"
    assert run_python(code, clean) == "[1. 1.]\n"


def test_a_users_opencl_setting_is_kept():
    code = "import os, xpgrad; xpgrad.available_backends(); print(os.environ['OCL_ICD_FILENAMES'])"
    assert run_python(code, {**os.environ, "OCL_ICD_FILENAMES": "mine.so"}) == "mine.so\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_started_device_backend_refuses_a_forked_child():
    require("dpnp")
    output = run_python("""
        import os, numpy as np, xpgrad as xg
        x = xg.to(np.ones(2), "dpnp")
        if os.fork() == 0:
            try:
                xg.xp.sin(x)
            except RuntimeError as error:
                print(error, xg.grad(xg.xp.sin)(0.0), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "'spawn'" in output and output.endswith("1.0\n")
