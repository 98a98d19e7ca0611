"""Compiled random programs against plain NumPy. XPGRAD_TEST_SEEDS=1000:2000 runs other seeds."""

import contextlib
import os

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.compiler.random_programs import PlainNumPy, Xpgrad, random_function, random_inputs
from tests.helpers import compiled
from xpgrad import xp

SEEDS = range(*map(int, os.environ.get("XPGRAD_TEST_SEEDS", "0:70").split(":")))
TARGETS = [
    contextlib.nullcontext,
    plans.tiny_chunks,
    plans.baseline_processor,
    lambda: plans.vectors_of(64),
    plans.tiny_chunks,
]


def run_compiled(seed, f, inputs):
    before = [array.copy() for array in inputs]
    with TARGETS[seed % len(TARGETS)](), plans.recorded_plans() as recorded:
        jitted = compiled(f)
        jitted(*inputs)
        plans.spoil_scratch_memory()
        outputs = jitted(*inputs)
    (plan,) = recorded
    plans.assert_in_bounds(plan)
    assert_equal(inputs, before)
    return outputs


def assert_equal(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_values(seed):
    inputs = random_inputs(seed)
    found = run_compiled(seed, random_function(seed, Xpgrad), inputs)
    assert_equal(found, random_function(seed, PlainNumPy)(*inputs))


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_batches(seed):
    inputs = random_inputs(seed, batch=(3,))
    found = run_compiled(seed, xg.vmap(random_function(seed, Xpgrad)), inputs)
    examples = [random_function(seed, PlainNumPy)(*[x[n, ...] for x in inputs]) for n in range(3)]
    assert_equal(found, [np.stack(rows) for rows in zip(*examples)])


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_gradients(seed):
    def loss(*arrays):
        outputs = [xp.astype(out, xp.float64) for out in random_function(seed, Xpgrad)(*arrays)]
        return sum(xp.sum(out * xp.flip(out) + out) for out in outputs)

    # In float64, since ties share a gradient in fractions, which round.
    inputs = [array.astype(np.float64) for array in random_inputs(seed)]
    gradient = xg.grad(loss, (0, 1, 2))
    for found, expected in zip(run_compiled(seed, gradient, inputs), gradient(*inputs), strict=True):
        # The program may pass through float32 and float16 on its way.
        scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
        np.testing.assert_allclose(found, expected, 0, 1e-5 * scale, strict=True)
