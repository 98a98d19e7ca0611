"""PyTorch without compilation, on its native fused operations."""

from collections.abc import Callable
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.runners import Step, loop_scan, name_outputs
from benchmarks.workloads import Workload

# PyTorch's argument parser takes ``axis`` and ``keepdims`` itself, so these need no wrappers.
XP = SimpleNamespace(
    cos=torch.cos,
    exp=torch.exp,
    linalg=torch.linalg,
    log=torch.log,
    max=torch.amax,
    mean=torch.mean,
    permute_dims=torch.permute,
    reshape=torch.reshape,
    roll=lambda x, shift, axis: torch.roll(x, shift, axis),
    sqrt=torch.sqrt,
    sum=torch.sum,
    tanh=torch.tanh,
)

OPS = SimpleNamespace(
    attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    conv2d=lambda x, w: F.conv2d(x, w, padding="same"),
    cross_entropy=F.cross_entropy,
    gelu=lambda x: F.gelu(x, approximate="tanh"),
    layer_norm=lambda x: F.layer_norm(x, x.shape[-1:]),
    scan=loop_scan,
    segment_sum=lambda values, ids, n: values.new_zeros((n, *values.shape[1:])).index_add_(0, ids, values),
    sigmoid=torch.sigmoid,
)


def step_for(loss: Callable[..., Tensor], workload: Workload) -> Step:
    params = [torch.tensor(param, requires_grad=True) for param in workload.params]
    data = [torch.tensor(array) for array in workload.data]

    def call() -> tuple[Tensor, tuple[Tensor, ...]]:
        value = loss(params, *data)
        return value, torch.autograd.grad(value, params)

    return Step(call, lambda outputs: name_outputs(outputs, lambda tensor: tensor.detach().numpy()))


def prepare(workload: Workload) -> Step:
    loss = workload.loss
    return step_for(lambda params, *data: loss(XP, OPS, params, *data), workload)
