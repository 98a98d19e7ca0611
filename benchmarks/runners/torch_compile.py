"""PyTorch with the loss, and so its backward pass, compiled by Inductor."""

import torch

from benchmarks.runners import Step
from benchmarks.runners.torch_eager import OPS, XP, step_for
from benchmarks.workloads import Workload

__all__ = ["OPS", "prepare"]


def prepare(workload: Workload) -> Step:
    loss = workload.loss
    # ``fullgraph`` turns a graph break, which would time eager code, into an error.
    compiled = torch.compile(
        lambda params, *data: loss(XP, OPS, params, *data), fullgraph=True, dynamic=False
    )
    return step_for(compiled, workload)
