"""Both modes against central differences of the same call on plain NumPy arrays."""

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled, host
from tests.passthrough.array_api.cases import CORE, MORE

STEP = 1e-6


def over(*tables):
    return pytest.mark.parametrize(
        "call",
        [
            pytest.param(call, id=f"{area}.{call.name}")
            for table in tables
            for area, calls in table.items()
            for call in calls
        ],
    )


def slope(call, position, direction):
    def at(step):
        return call(*(x + step * direction if n == position else x for n, x in enumerate(call.inputs)))

    return (at(STEP) - at(-STEP)) / (2 * STEP)


def check(call, backend="numpy", wrap=lambda f: f):
    random = np.random.default_rng(1)
    value = call(*call.inputs)
    directions = tuple(random.normal(size=x.shape) for x in call.inputs)
    weights = random.normal(size=value.shape)
    slopes = np.stack([slope(call, n, direction) for n, direction in enumerate(directions)])
    scale = np.abs(slopes).max()
    assert 1e-3 < scale < np.inf, "a lost derivative would pass"

    def both_modes(inputs, directions, weights):
        result, pullback = xg.vjp(call, *inputs, engine="tape")
        return result, *xg.jvp(call, inputs, directions, engine="forward"), pullback(weights)

    *results, tangent, gradients = wrap(both_modes)(*xg.to((call.inputs, directions, weights), backend))
    assert xg.backend_of(tangent).name.startswith(backend)
    for result in results:
        assert_close(result, value, rtol=1e-9, atol=1e-11)
    assert_close(tangent, slopes.sum(axis=0), rtol=1e-6, atol=1e-7 * scale)
    projections = np.array(list(map(np.vdot, host(gradients), directions)))
    assert_close(projections, slopes @ weights, rtol=1e-6, atol=1e-7 * scale)


def test_the_core_has_sixty_functions_from_every_area():
    sizes = {area: len({call.name for call in calls}) for area, calls in CORE.items()}
    assert len(sizes) == 7 and min(sizes.values()) >= 4
    assert sum(sizes.values()) >= max(60, 2 * sizes["special"])


@over(CORE)
def test_on_every_backend(call, backend):
    check(call, backend)


@over(CORE)
def test_compiled(call):
    check(call, wrap=compiled)


@over(MORE)
def test_on_numpy(call):
    check(call)
