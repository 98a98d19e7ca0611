"""xpgrad with the value and gradient compiled as one function."""

from typing import Any

import xpgrad as xg
from benchmarks.runners import Step
from benchmarks.runners.xpgrad_eager import OPS, differentiate
from benchmarks.workloads import Workload

__all__ = ["OPS", "prepare"]


def require_compiled(step: Any) -> None:
    if step.stats.eager_calls:
        raise RuntimeError(f"jit fell back to eager execution in {step.stats.eager_calls} calls")


def prepare(workload: Workload) -> Step:
    step, params, data = xg.jit(differentiate(workload)), workload.params, workload.data
    return Step(lambda: step(params, *data), audit=lambda: require_compiled(step))
