"""HIPS autograd. It has no neural-network operations, so they are written from NumPy's."""

import math
from types import SimpleNamespace

import autograd
import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive

from benchmarks.runners import Step, loop_scan
from benchmarks.workloads import Array, Workload

XP = SimpleNamespace(
    cos=anp.cos,
    exp=anp.exp,
    linalg=SimpleNamespace(vector_norm=anp.linalg.norm),
    log=anp.log,
    max=anp.max,
    mean=anp.mean,
    permute_dims=anp.transpose,
    reshape=anp.reshape,
    roll=anp.roll,
    sqrt=anp.sqrt,
    sum=anp.sum,
    tanh=anp.tanh,
)


def _below_max(x: Array) -> Array:
    # Softmax does not depend on the shift, so it stays off the tape.
    return x - np.max(autograd.tracer.getval(x), axis=-1, keepdims=True)


def _attention(q: Array, k: Array, v: Array) -> Array:
    tokens, width = q.shape[-2:]
    future = np.triu(np.full((tokens, tokens), -np.inf, q.dtype), 1)
    weights = anp.exp(_below_max((q * width**-0.5) @ anp.swapaxes(k, -1, -2) + future))
    return (weights @ v) / anp.sum(weights, axis=-1, keepdims=True)


def _conv2d(x: Array, w: Array) -> Array:
    # One BLAS product per tap; autograd's own ``convolve`` does not use BLAS.
    (height, width), (rows, columns) = x.shape[2:], w.shape[2:]
    padded = anp.pad(x, ((0, 0), (0, 0), (rows // 2,) * 2, (columns // 2,) * 2), "constant")
    taps = (
        anp.tensordot(w[:, :, i, j], padded[:, :, i : i + height, j : j + width], ([1], [1]))
        for i, j in np.ndindex(rows, columns)
    )
    return anp.swapaxes(sum(taps), 0, 1)


def _cross_entropy(logits: Array, labels: Array) -> Array:
    shifted = _below_max(logits)
    return anp.mean(anp.log(anp.sum(anp.exp(shifted), axis=1)) - shifted[np.arange(len(labels)), labels])


def _gelu(x: Array) -> Array:
    return 0.5 * x * (1 + anp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _layer_norm(x: Array) -> Array:
    centred = x - anp.mean(x, axis=-1, keepdims=True)
    return centred / anp.sqrt(anp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5)


@primitive
def _segment_sum(values: Array, ids: Array, n: int) -> Array:
    # ``add.at`` is faster on flat operands than on rows.
    width = values.shape[1]
    totals = np.zeros(n * width, values.dtype)
    np.add.at(totals, (ids[:, None] * width + np.arange(width)).ravel(), values.ravel())
    return totals.reshape(n, width)


defvjp(_segment_sum, lambda totals, values, ids, n: lambda cotangent: cotangent[ids])

OPS = SimpleNamespace(
    attention=_attention,
    conv2d=_conv2d,
    cross_entropy=_cross_entropy,
    gelu=_gelu,
    layer_norm=_layer_norm,
    scan=loop_scan,
    segment_sum=_segment_sum,
    sigmoid=lambda x: 0.5 * anp.tanh(0.5 * x) + 0.5,
)


def prepare(workload: Workload) -> Step:
    loss, params, data = workload.loss, workload.params, workload.data
    # One argument per parameter: a traced list would add a node for every element read from it.
    step = autograd.value_and_grad(
        lambda *params: loss(XP, OPS, list(params), *data), tuple(range(len(params)))
    )
    return Step(lambda: step(*params))
