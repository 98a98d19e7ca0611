"""What many tests share."""

import contextlib
import subprocess
import sys
import textwrap
import threading
import tracemalloc

import numpy as np
import pytest

import xpgrad as xg
from xpgrad.compiler.llvm import executable


def host(tree):
    return xg.to(tree, "numpy")


def assert_close(found, expected, rtol=1e-10, atol=0.0):
    """An array on any backend against NumPy values of the same shape."""
    found = np.asarray(host(found))
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol)


def compiled(f):
    """`jit(f)`, failing on any call that ran eagerly. `.stats` is the jitted function's."""
    jitted = xg.jit(f)

    def call(*args, **kwargs):
        result = jitted(*args, **kwargs)
        assert jitted.stats.traces > 0 and jitted.stats.eager_calls == 0
        return result

    call.stats = jitted.stats
    return call


EAGER_AND_COMPILED = pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])


def with_peak_bytes(f, *args):
    """The result, and the most memory that the call held."""
    executable._arenas.clear()  # Scratch memory left by an earlier call would hide what this one needs.
    tracemalloc.start()
    try:
        return f(*args), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_python(code, env=None, timeout=300):
    """The output of a program that must succeed in a fresh interpreter."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=env,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def turns_on(backend):
    """dpnp 0.20 crashes when threads use it at once, even without xpgrad, so users need a lock."""
    return threading.Lock() if backend.startswith("dpnp") else contextlib.nullcontext()
