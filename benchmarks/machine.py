"""Measures the machine's peak arithmetic rate and read bandwidth, with small loops on every thread."""

import ctypes
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from benchmarks.floors import WORKING_SETS, bandwidth_figure, peak_figure
from benchmarks.isolation import usable_processors

_TRIALS = 4
_ITERATIONS = 10_000_000
_READ_BYTES = 2**27  # in one trial
_LOADS = 8  # in one iteration


def _registers() -> tuple[int, int]:
    """The bytes in a vector register, and enough independent sums to keep every unit busy without spills."""
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return 64, 24
    if features.get("sse2"):
        return 32 if features.get("avx") else 16, 12
    return 16, 24


def _loop(vector: str, sums: int, update: Callable[[int], str]) -> str:
    """IR for ``run(data, count)``, in which ``update(k)`` takes ``%sum{k}`` to ``%next{k}``."""

    def each(line: Callable[[int], str]) -> str:
        return "\n".join(map(line, range(sums)))

    start = each(
        lambda k: (
            f"%at{k} = getelementptr {vector}, ptr %data, i64 {k}\n%start{k} = load {vector}, ptr %at{k}"
        )
    )
    return f"""
        define void @run(ptr %data, i64 %count, i64 %mask) "min-legal-vector-width"="512" {{
        entry:
            {start}
            br label %loop
        loop:
            %i = phi i64 [0, %entry], [%after, %loop]
            {each(lambda k: f"%sum{k} = phi {vector} [%start{k}, %entry], [%next{k}, %loop]")}
            %row = and i64 %i, %mask
            {each(update)}
            %after = add i64 %i, 1
            %done = icmp eq i64 %after, %count
            br i1 %done, label %end, label %loop
        end:
            {each(lambda k: f"store {vector} %next{k}, ptr %at{k}")}
            ret void
        }}"""


def _compile(source: str) -> Any:
    target = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), target)
    engine.finalize_object()
    return engine


def _aligned_zeros(size: int) -> Any:
    # Written, since untouched pages all map to one page of zeros, which stays in the cache.
    block = np.full(size + 64, 0, np.uint8)
    return block[-block.ctypes.data % 64 :][:size]


def _best_seconds(engine: Any, blocks: Sequence[Any], count: int, mask: int = 0) -> float:
    """The shortest time in which a thread for each block ran the loop."""
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    run = signature(engine.get_function_address("run"))
    times = []
    with ThreadPoolExecutor(len(blocks)) as pool:
        for _ in range(_TRIALS):
            start = perf_counter()
            list(pool.map(lambda block: run(block.ctypes.data, count, mask), blocks))
            times.append(perf_counter() - start)
    return min(times)


def peak_rate(dtype: str, threads: int) -> float:
    """Floating-point operations a second, in fused multiply-adds on registers."""
    width, sums = _registers()
    size = np.dtype(dtype).itemsize
    lanes = width // size
    vector = f"<{lanes} x {'float' if size == 4 else 'double'}>"
    fused = f"{vector} @llvm.fmuladd.v{lanes}f{8 * size}"
    source = _loop(
        vector,
        sums,
        lambda k: f"%next{k} = call {fused}({vector} %start0, {vector} %sum{k}, {vector} %start1)",
    )
    engine = _compile(f"declare {fused}({vector}, {vector}, {vector})\n{source}")
    seconds = _best_seconds(engine, [_aligned_zeros(width * sums) for _ in range(threads)], _ITERATIONS)
    return 2 * lanes * sums * _ITERATIONS * threads / seconds


def read_rates(threads: int) -> dict[int, float]:
    """Bytes a second, by the size of the data that the threads share out and read over and over."""
    width, _ = _registers()
    vector, row = f"<{width // 8} x i64>", width * _LOADS

    def read(k: int) -> str:
        return f"""
            %from{k} = getelementptr [{_LOADS} x {vector}], ptr %data, i64 %row, i64 {k}
            %read{k} = load {vector}, ptr %from{k}
            %next{k} = add {vector} %sum{k}, %read{k}"""

    engine, rates = _compile(_loop(vector, _LOADS, read)), {}
    for size in WORKING_SETS:
        # A power of two, for the mask. Rounding down can only raise the rate, and so lower a floor.
        rows = 1 << max(size // threads // row, 1).bit_length() - 1
        blocks = [_aligned_zeros(rows * row) for _ in range(threads)]
        count = max(_READ_BYTES // row, rows)
        rates[size] = count * row * threads / _best_seconds(engine, blocks, count, rows - 1)
    return rates


def measure(threads: int) -> dict[str, float]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    peaks = {peak_figure(dtype): peak_rate(dtype, threads) for dtype in ("float32", "float64")}
    return peaks | {bandwidth_figure(size): rate for size, rate in read_rates(threads).items()}


if __name__ == "__main__":
    print(json.dumps(measure(int(os.environ.get("XPGRAD_NUM_THREADS", usable_processors())))))
