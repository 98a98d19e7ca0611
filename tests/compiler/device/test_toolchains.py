"""The kernels of every op and workload, through NVRTC and the SPIR-V validator. None runs here."""

import ast
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler.device import corpus, cupy_signatures, toolchains
from xpgrad.compiler.device import cuda, spirv

SHARES = 4
PACKAGE = Path(xg.__file__).parent
USERS_OF_CUPY = [path for path in PACKAGE.rglob("*.py") if re.search(r"^import cupy", path.read_text(), re.M)]


@pytest.mark.parametrize("share", range(SHARES))
def test_every_kernel_compiles_for_cuda_and_is_valid_spirv(share, cupy_package):
    toolchains.need("spirv-val", toolchains.has_validator())
    entries = list(corpus.entries().values())
    size = -(-len(entries) // SHARES)
    functions = corpus.distinct(f for make in entries[share * size : (share + 1) * size] for f in make())
    toolchains.validate(spirv.render(functions))
    code = toolchains.compile_cuda(cuda.render(functions), "sm_90")
    assert len(functions) > 20 and all(function.name.encode() in code for function in functions)


def test_the_tools_refuse_bad_code(cupy_package):
    toolchains.need("spirv-val", toolchains.has_validator())
    functions = corpus.functions_of(lambda x: x + 1, np.ones(9))
    with pytest.raises(AssertionError, match="undefined"):
        toolchains.compile_cuda(cuda.render(functions).replace("threadIdx", "thread"), "sm_90")
    with pytest.raises(AssertionError, match="error"):
        toolchains.validate(spirv.render(functions)[:-4])


def dotted(node):
    if isinstance(node, ast.Attribute):
        return (start := dotted(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) and node.id in ("cupy", "cupyx") else None


@pytest.mark.parametrize("path", USERS_OF_CUPY, ids=lambda path: path.stem)
def test_each_call_fits_the_installed_cupy(path, cupy_package):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    for name in filter(None, map(dotted, nodes)):
        cupy_signatures.resolve(name)
    calls = [node for node in nodes if isinstance(node, ast.Call) and dotted(node.func)]
    for call in calls:
        cupy_signatures.check_call(dotted(call.func), *call.args, **{k.arg: k.value for k in call.keywords})
    assert len(calls) > 5


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("cuda.MemoryPool.used_bytes", {}),
        ("cuda.MemoryPool.free_bytes", {}),
        ("cuda.MemoryPool.free_all_blocks", {}),
        ("fft._cache.PlanCache.clear", {}),
        ("ndarray.copy", {"order": "C"}),
        ("ndarray.astype", {"dtype": float, "order": "C"}),
    ],
)
def test_the_methods_that_the_adapter_calls(method, options, cupy_package):
    assert f".{method.rpartition('.')[2]}" in (PACKAGE / "backends/cupy_adapter.py").read_text()
    cupy_signatures.check_call(f"cupy.{method}", "self", **options)


def test_what_the_runtime_reads_from_cupys_objects(cupy_package):
    import cupy

    assert issubclass(cupy.cuda.memory.OutOfMemoryError, MemoryError)
    assert hasattr(cupy.cuda.MemoryPointer, "__add__") and hasattr(cupy.cuda.PinnedMemoryPointer, "ptr")
    assert inspect.isdatadescriptor(cupy.ndarray.data)


@pytest.mark.parametrize(
    "path", ["cupy.RawModule", "cupy.empty", "cupy.cuda.Event", "cupy.RawKernel.__call__"]
)
def test_a_wrong_keyword_is_noticed(path, cupy_package):
    with pytest.raises(TypeError):
        cupy_signatures.check_call(path, *[0] * (4 if "call" in path else 1), nonsense=1)
