"""xpgrad without compilation."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import xpgrad as xg
from benchmarks.runners import Step
from benchmarks.workloads import Array, Workload
from xpgrad import xp
from xpgrad.nn import functional as F


def _scan(step: Callable[[Any, Array], Any], carry: Any, xs: Array) -> Any:
    return xg.scan(lambda state, x: (step(state, x), None), carry, xs)[0]


OPS = SimpleNamespace(
    attention=lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    conv2d=lambda x, w: F.conv2d(x, w, padding="same"),
    cross_entropy=F.cross_entropy,
    gelu=lambda x: F.gelu(x, "tanh"),
    layer_norm=lambda x: F.layer_norm(x, x.shape[-1:]),
    scan=_scan,
    segment_sum=xg.segment_sum,
    sigmoid=F.sigmoid,
)


def differentiate(workload: Workload) -> Callable[..., Any]:
    loss = workload.loss
    return xg.value_and_grad(lambda params, *data: loss(xp, OPS, params, *data))


def prepare(workload: Workload) -> Step:
    step, params, data = differentiate(workload), workload.params, workload.data
    return Step(lambda: step(params, *data))
