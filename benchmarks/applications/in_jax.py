"""The applications as JAX functions: channels last, as in Flax, and the training state donated."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import applications
from benchmarks.runners import Step
from benchmarks.runners.jax_jit import OPS, configure

Tree: TypeAlias = dict[str, Array]


def _loss(params: Tree, statistics: Tree, images: Array, labels: Array) -> tuple[Array, Tree]:
    updated = {}

    def conv_norm(name: str, x: Array, stride: int = 1) -> Array:
        weight = params[f"{name}.conv.weight"]
        padding = [(len(weight) // 2,) * 2] * 2
        x = jax.lax.conv_general_dilated(
            x, weight, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        mean, count = x.mean((0, 1, 2)), x.size // x.shape[-1]
        variance = jnp.square(x).mean((0, 1, 2)) - jnp.square(mean)
        for part, seen in ("running_mean", mean), ("running_var", variance * (count / (count - 1))):
            key = f"{name}.norm.{part}"
            updated[key] = 0.9 * statistics[key] + 0.1 * seen
        scale = params[f"{name}.norm.weight"] * jax.lax.rsqrt(variance + 1e-5)
        return (x - mean) * scale + params[f"{name}.norm.bias"]

    x = jax.nn.relu(conv_norm("stem", images, 2))
    x = jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), ((0, 0), (1, 1), (1, 1), (0, 0))
    )
    for number, (_, _, stride) in enumerate(applications.BLOCKS):
        name = f"blocks.{number}"
        change = conv_norm(f"{name}.second", jax.nn.relu(conv_norm(f"{name}.first", x, stride)))
        x = jax.nn.relu(change + (x if stride == 1 else conv_norm(f"{name}.shortcut", x, stride)))
    logits = x.mean((1, 2)) @ params["head.weight"].T + params["head.bias"]
    return OPS.cross_entropy(logits, labels), updated


def _train(state: tuple[Tree, ...], images: Array, labels: Array) -> tuple[Array, tuple[Tree, ...]]:
    params, statistics, velocity = state
    (loss, statistics), gradients = jax.value_and_grad(_loss, has_aux=True)(
        params, statistics, images, labels
    )
    velocity = jax.tree.map(lambda v, g: applications.MOMENTUM * v + g, velocity, gradients)
    params = jax.tree.map(lambda p, v: p - applications.LEARNING_RATE * v, params, velocity)
    return loss, (params, statistics, velocity)


def _kernels_permuted(arrays: applications.Arrays, axes: tuple[int, ...]) -> applications.Arrays:
    return {name: x.transpose(axes) if x.ndim == 4 else x for name, x in arrays.items()}


def resnet18(compiled: bool) -> Step:
    configure(float64=False)
    params = _kernels_permuted(applications.resnet_state(), (2, 3, 1, 0))
    statistics = {name: params.pop(name) for name in list(params) if "running" in name}
    state = jax.tree.map(jnp.array, (params, statistics, jax.tree.map(np.zeros_like, params)))
    images, labels = applications.resnet_batch()
    batch = jax.device_put((images.transpose(0, 2, 3, 1), labels))
    jax.block_until_ready((state, batch))
    step = jax.jit(_train, donate_argnums=0) if compiled else _train

    def train() -> Array:
        nonlocal state
        loss, state = jax.block_until_ready(step(state, *batch))
        return loss

    def read(loss: Array) -> applications.Arrays:
        # Copies: a view would stop the next call from reusing the buffer.
        arrays = jax.tree.map(np.array, state[0] | state[1])
        return applications.training_outcome(loss, _kernels_permuted(arrays, (3, 2, 0, 1)))

    return Step(train, read)


def _logits(layers: list[tuple[Array, Array]], x: Array) -> Array:
    for weight, bias in layers[:-1]:
        x = jnp.tanh(x @ weight + bias)
    weight, bias = layers[-1]
    return x @ weight + bias


def inference(compiled: bool) -> Step:
    configure(float64=False)
    layers, x = jax.block_until_ready(jax.device_put(applications.classifier()))
    predict = jax.jit(_logits) if compiled else _logits
    return Step(
        lambda: predict(layers, x).block_until_ready(), read=lambda logits: {"value": np.asarray(logits)}
    )
