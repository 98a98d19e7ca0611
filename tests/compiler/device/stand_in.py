"""CuPy's runtime on the host: NumPy's memory, and the CUDA source built by a C++ compiler with `grid.h`.

Every call is held to the signature of the real CuPy. This is no evidence about any GPU.
"""

import contextlib
import ctypes
import functools
import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from tests.compiler import plans
from tests.compiler.device.cupy_signatures import check_call
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler import executables
from xpgrad.compiler.device import executable

# Wrapping signed integers or a bad shift would be undefined on a GPU too, so they stop the process.
_FLAGS = "-O0 -shared -fPIC -ffp-contract=off -U_FORTIFY_SOURCE -fsanitize-undefined-trap-on-error"
_FLAGS += " -fsanitize=signed-integer-overflow,shift,integer-divide-by-zero,bounds"
called = set()
# The source of each module that has been run.
sources = []


def like(path):
    def decorate(function):
        @functools.wraps(function)
        def checked(*args, **options):
            check_call(path, *args[function.__name__ == "__init__" :], **options)
            called.add(path)
            return function(*args, **options)

        return checked

    return decorate


class Pointer:
    def __init__(self, array, offset=0):
        self.array, self.offset = array, offset
        self.ptr = array.ctypes.data + offset

    def __add__(self, offset):
        return Pointer(self.array, self.offset + offset)


class Array(np.ndarray):
    data = property(Pointer)


class Kernel:
    def __init__(self, entry, parameters):
        self.entry, self.parameters = entry, parameters

    @like("cupy.RawKernel.__call__")
    def __call__(self, grid, block, args):
        assert type(args) is tuple and 0 < grid[0] < 2**31 and block[0] * block[1] <= 256
        for arg, kind in zip(args, self.parameters, strict=True):
            assert type(arg) in ((Array, np.uint64) if kind == "xu1*" else (np.int64,))
        words = np.array([arg.ctypes.data if type(arg) is Array else int(arg) for arg in args], np.int64)
        assert not self.entry(*grid, *block, ctypes.c_void_p(words.ctypes.data)), "a barrier was passed by"


class RawModule:
    @like("cupy.RawModule")
    def __init__(self, code, options):
        sources.append(code)
        self.parameters, entries = {}, []
        for name, listed, body in re.findall(r"(xpgrad_\w+)\((.*)\) \{\n((?: .*\n)*)", code):
            self.parameters[name] = kinds = [parameter.split()[0] for parameter in listed.split(", ")]
            call = f"{name}({', '.join(f'({kind})a[{n}]' for n, kind in enumerate(kinds))})"
            entries.append(
                f'extern "C" int run_{name}(int groups, int x, int y, const long long* a) {{ return run_grid('
                f"[](const long long* a) {{ {call}; }}, {int('__syncthreads' in body)}, groups, x, y, a); }}"
            )
        with tempfile.TemporaryDirectory() as folder:
            header, library = Path(__file__).with_name("grid.h"), f"{folder}/kernels.so"
            command = ["g++", *_FLAGS.split(), "-include", header, "-x", "c++", "-", "-o", library]
            subprocess.run(command, input="\n".join([code, *entries]), text=True, check=True)
            self.library = ctypes.CDLL(library)

    @like("cupy.RawModule.get_function")
    def get_function(self, name):
        return Kernel(self.library[f"run_{name}"], self.parameters[name])


class Event:
    @like("cupy.cuda.Event")
    def __init__(self, **options):
        self.is_recorded = False

    @like("cupy.cuda.Event.record")
    def record(self):
        self.is_recorded = True

    @like("cupy.cuda.Event.synchronize")
    def synchronize(self):
        assert self.is_recorded


def _empty(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xFF
    return array.view(Array)


def _view(shape, dtype, pointer, strides):
    return np.ndarray(
        shape, dtype, np.asarray(pointer.array).reshape(-1).view(np.uint8), pointer.offset, strides
    )


CUPY = SimpleNamespace(
    RawModule=RawModule,
    empty=like("cupy.empty")(_empty),
    ndarray=like("cupy.ndarray")(_view),
    ascontiguousarray=like("cupy.ascontiguousarray")(lambda x: np.ascontiguousarray(x).view(Array)),
    matmul=like("cupy.matmul")(lambda *args, **options: np.matmul(*args, **options)),
    cuda=SimpleNamespace(
        Event=Event,
        alloc_pinned_memory=like("cupy.cuda.alloc_pinned_memory")(lambda n: Pointer(np.ones(n, np.uint8))),
        runtime=SimpleNamespace(is_hip=False),
    ),
)


@functools.cache
def _runtime():
    source = importlib.util.find_spec("xpgrad.compiler.device.cupy_runtime").origin
    spec = importlib.util.spec_from_file_location("runtime_on_a_stand_in", source)
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, cupy=CUPY):
        spec.loader.exec_module(module)
    return module.CuPyRuntime(NUMPY)


@contextlib.contextmanager
def numpy_as_a_device(runtime=None):
    """Inside, `jit` treats NumPy's arrays as a GPU's."""
    run = executable.DeviceExecutable._run
    with (
        plans.forgetting(),
        mock.patch.object(NUMPY, "kernel_language", "cuda"),
        mock.patch.object(executables, "_devices", lambda graph: {NUMPY}),
        mock.patch.object(executable, "runtime_for", lambda backend: runtime or _runtime()),
        mock.patch.object(executable.DeviceExecutable, "_run", lambda *a: list(map(np.asarray, run(*a)))),
    ):
        yield
