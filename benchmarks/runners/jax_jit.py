"""JAX with the value and gradient compiled as one function."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.runners import Step
from benchmarks.workloads import Workload


def _attention(q: Array, k: Array, v: Array) -> Array:
    # JAX puts tokens before heads.
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).swapaxes(1, 2)


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1))


def _scan(step: Callable[[Any, Array], Any], carry: Any, xs: Array) -> Any:
    return jax.lax.scan(lambda state, x: (step(state, x), None), carry, xs)[0]


OPS = SimpleNamespace(
    attention=_attention,
    conv2d=lambda x, w: jax.lax.conv(x, w, (1, 1), "SAME"),
    cross_entropy=_cross_entropy,
    gelu=lambda x: jax.nn.gelu(x, approximate=True),
    layer_norm=lambda x: jax.nn.standardize(x, epsilon=1e-5),
    scan=_scan,
    segment_sum=jax.ops.segment_sum,
    sigmoid=jax.nn.sigmoid,
)


def configure(*, float64: bool) -> None:
    jax.config.update("jax_platforms", "cpu")
    # Every call is waited for, so handing it to another thread would only add latency.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_enable_x64", float64)


def prepare(workload: Workload) -> Step:
    configure(float64=any(param.dtype == np.float64 for param in workload.params))
    loss = workload.loss
    params, data = jax.block_until_ready(jax.device_put((workload.params, workload.data)))
    step = jax.jit(jax.value_and_grad(lambda params, *data: loss(jnp, OPS, params, *data)))

    def call() -> tuple[Array, list[Array]]:
        value, gradients = step(params, *data)
        # Cheaper than ``jax.block_until_ready``, which walks the tree.
        value.block_until_ready()
        for gradient in gradients:
            gradient.block_until_ready()
        return value, gradients

    return Step(call)
