"""The workloads on a device, beside PyTorch and JAX on the same one: ``python -m benchmarks.devices``."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter
from typing import Any

import numpy as np

import xpgrad as xg
from benchmarks import workloads
from benchmarks.compare import find_mismatch
from benchmarks.isolation import run_python, usable_processors
from benchmarks.runners import Step, name_outputs
from benchmarks.runners.xpgrad_eager import differentiate
from benchmarks.runners.xpgrad_jit import require_compiled
from benchmarks.worker import time_calls
from benchmarks.workloads import Workload

EAGER, COMPILED = OURS = "xpgrad", "xpgrad.jit"
PEERS = "torch", "torch.compile", "jax.jit"
BATCHES = 1, 4, 16, 64, 256, 1024, 4096, 16_384
MOSTLY_OVERHEAD = "chain", "resblocks"


@dataclass(frozen=True)
class Timing:
    """The seconds of a median step and of the first, or why there are none."""

    seconds: float | None = None
    first: float | None = None
    reason: str = ""
    is_wrong: bool = False


Timings = dict[str, dict[str, Timing]]


def _ours(workload: Workload, runner: str, backend: str) -> Step:
    step = differentiate(workload)
    step = xg.jit(step) if runner == COMPILED else step
    params, data = xg.to((workload.params, workload.data), backend)

    def call() -> Any:
        outputs = step(params, *data)
        xg.synchronize()
        return outputs

    audit = (lambda: require_compiled(step)) if runner == COMPILED else lambda: None
    return Step(call, lambda outputs: name_outputs(xg.to(outputs, "numpy")), audit)


def _kind(backend: str) -> str:
    """PyTorch's name for the backend's device."""
    with xg.use_backend(backend) as found:
        return "cuda" if found.name == "cupy" else "xpu" if found.device.sycl_device.is_gpu else "cpu"


def _torch(workload: Workload, runner: str, backend: str) -> Step:
    import torch

    from benchmarks.runners.torch_eager import OPS, XP

    # TF32 has fewer digits than the others compute with.
    device, torch.backends.cudnn.allow_tf32 = _kind(backend), False
    params = [torch.tensor(param, device=device, requires_grad=True) for param in workload.params]
    data = [torch.tensor(array, device=device) for array in workload.data]

    def loss(params: Any, *data: Any) -> Any:
        return workload.loss(XP, OPS, params, *data)

    forward = torch.compile(loss, fullgraph=True, dynamic=False) if runner == "torch.compile" else loss

    def call() -> Any:
        value = forward(params, *data)
        gradients = torch.autograd.grad(value, params)
        getattr(torch, device).synchronize()
        return value, gradients

    return Step(call, lambda outputs: name_outputs(outputs, lambda tensor: tensor.detach().cpu().numpy()))


def _jax(workload: Workload, runner: str, backend: str) -> Step:
    import jax

    from benchmarks.runners.jax_jit import OPS

    jax.config.update("jax_enable_x64", any(param.dtype == np.float64 for param in workload.params))
    jax.config.update("jax_default_matmul_precision", "highest")
    device = jax.devices({"cuda": "gpu", "xpu": "sycl", "cpu": "cpu"}[_kind(backend)])[0]
    params, data = jax.device_put((workload.params, workload.data), device)
    step = jax.jit(jax.value_and_grad(lambda params, *data: workload.loss(jax.numpy, OPS, params, *data)))
    return Step(lambda: jax.block_until_ready(step(params, *data)))


_PREPARE: dict[str, Callable[..., Step]] = {"xpgrad": _ours, "torch": _torch, "jax": _jax}


def _timed(step: Step, expected: Any) -> Timing:
    start = perf_counter()
    outputs = step.call()
    first = perf_counter() - start
    if mismatch := find_mismatch(step.read(outputs), expected):
        return Timing(reason=mismatch, is_wrong=True)
    seconds = median(time_calls(step.call, 0.5, 1 if first > 5 else 5))
    step.audit()
    return Timing(seconds, first)


def _on_numpy(workload: Workload) -> tuple[Step, Any]:
    step = _ours(workload, COMPILED, "numpy")
    return step, step.read(step.call())


def _job(name: str, runner: str, backend: str, path: str) -> None:
    workload = workloads.build(name)
    timing = _timed(_PREPARE[runner.partition(".")[0]](workload, runner, backend), _on_numpy(workload)[1])
    Path(path).write_text(json.dumps(vars(timing)))


def time_in_a_new_process(name: str, runner: str, backend: str, timeout: float) -> Timing:
    """Each library has the device's memory to itself."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "timing.json")
        code = "import sys, benchmarks.devices; benchmarks.devices._job(*sys.argv[1:])"
        try:
            arguments = ["-c", code, name, runner, backend, str(path)]
            _, line = run_python(arguments, threads=usable_processors(), timeout=timeout)
        except subprocess.TimeoutExpired:
            return Timing(reason=f"no result within {timeout:g} s")
        return Timing(**json.loads(path.read_text())) if path.exists() else Timing(reason=line)


def by_batch_size(backend: str, batches: Sequence[int] = BATCHES) -> dict[int, tuple[Timing, Timing]]:
    """The compiled `mlp` step on the device and on NumPy."""
    found, base = {}, workloads.build("mlp")
    for batch in batches:
        workload = replace(base, data=tuple(np.resize(x, (batch, *x.shape[1:])) for x in base.data))
        on_numpy, expected = _on_numpy(workload)
        found[batch] = _timed(_ours(workload, COMPILED, backend), expected), _timed(on_numpy, expected)
    return found


def crossover(times: dict[int, tuple[Timing, Timing]]) -> int | None:
    """The least batch size from which the device wins at every size that was tried."""
    least = None
    for batch, (device, host) in sorted(times.items(), reverse=True):
        if not (device.seconds and host.seconds and device.seconds < host.seconds):
            break
        least = batch
    return least


def targets(timings: Timings, *, is_gpu: bool) -> Iterator[tuple[str, float | None, float]]:
    """Each target's subject, its ratio if all that it needs was measured, and its limit."""

    def ratio(name: str, other: str) -> float | None:
        ours, theirs = (timings.get(name, {}).get(runner, Timing()).seconds for runner in (COMPILED, other))
        return ours / theirs if ours and theirs else None

    known = [own for name in workloads.BUILDERS if (own := ratio(name, EAGER))]
    mean = geometric_mean(known) if len(known) == len(workloads.BUILDERS) else None
    yield "compiled / eager, geometric mean", mean, 1 / 3
    for name in MOSTLY_OVERHEAD:
        yield f"compiled / eager, {name}", ratio(name, EAGER), 0.1
    for name in timings if is_gpu else ():
        yield f"compiled / PyTorch eager, {name}", ratio(name, "torch"), 1


def _shown(timing: Timing) -> str:
    return f"{timing.seconds * 1e3:.3g} ms" if timing.seconds else "WRONG" if timing.is_wrong else "-"


def add_options(parser: argparse.ArgumentParser, runners: Sequence[str]) -> None:
    add, names = parser.add_argument, list(workloads.BUILDERS)
    add("--backend", default="dpnp", help="such as cupy, cupy:1 or dpnp:gpu (default: %(default)s)")
    add("--workloads", nargs="+", choices=names, default=names, metavar="NAME")
    add("--runners", nargs="+", choices=[*OURS, *PEERS], default=runners, metavar="NAME")
    add("--batches", nargs="+", type=int, default=BATCHES, metavar="SIZE")
    add("--timeout", type=float, default=180, help="seconds allowed for one process (default: %(default)s)")


def measure(options: argparse.Namespace) -> tuple[Timings, dict[str, str], bool]:
    """Prints as it goes. Gives the timings, the findings as text, and whether every target was met."""
    timings: Timings = {}
    for name in options.workloads:
        row = timings[name] = {
            runner: time_in_a_new_process(name, runner, options.backend, options.timeout)
            for runner in options.runners
        }
        print(f"{name}: " + ", ".join(f"{runner} {_shown(own)}" for runner, own in row.items()), flush=True)
        for runner, own in row.items():
            if own.reason or runner == COMPILED:
                print(f"  {runner}: {own.reason or f'the first call took {own.first:.2f} s'}")
    findings, met = {}, True
    for subject, ratio, limit in targets(timings, is_gpu=_kind(options.backend) != "cpu"):
        is_met = ratio is not None and ratio <= limit
        verdict = "not measured" if ratio is None else f"{ratio:.3f}, {'met' if is_met else 'MISSED'}"
        findings[subject], met = f"{verdict} (at most {limit:.2g})", met and is_met
    times = by_batch_size(options.backend, options.batches)
    for batch, (device, host) in times.items():
        print(f"mlp at batch {batch}: {_shown(device)} on the device, {_shown(host)} on NumPy")
    least = crossover(times)
    findings["the device beats NumPy on mlp"] = (
        f"from batch {least}" if least else f"at no batch up to {max(times)}"
    )
    print(*(f"{subject}: {text}" for subject, text in findings.items()), sep="\n")
    return timings, findings, met and not any(device.is_wrong for device, _ in times.values())


def checked_backend(parser: argparse.ArgumentParser, name: str) -> xg.Backend:
    try:
        with xg.use_backend(name) as backend:
            return backend if backend.kernel_language else parser.error(f"{name} is not CuPy or dpnp")
    except xg.XpgradError as error:
        parser.error(error.message)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.devices", description=__doc__)
    add_options(parser, OURS)
    parser.add_argument("--check", action="store_true", help="exit with status 1 unless every target is met")
    options = parser.parse_args(argv)
    backend = checked_backend(parser, options.backend)
    print(f"On {backend.name} {backend.version}, device {backend.describe_device(backend.device)}")
    timings, _, met = measure(options)
    is_wrong = any(own.is_wrong for row in timings.values() for own in row.values())
    return int(is_wrong or (options.check and not met))


if __name__ == "__main__":
    sys.exit(main())
