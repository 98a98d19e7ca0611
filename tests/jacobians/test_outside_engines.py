"""PyTorch's and JAX's derivatives, in every pairing with ours."""

import importlib.util
import itertools

import numpy as np
import pytest
from scipy.optimize import rosen_hess

import xpgrad as xg
from tests.helpers import assert_close
from tests.jacobians.test_second_order import V, X, rosenbrock
from xpgrad import xp

OUTSIDE = [name for name in ("torch", "jax") if importlib.util.find_spec(name)]
PAIRS = [
    pair
    for pair in itertools.product(["tape", "forward", "finite_diff", *OUTSIDE], repeat=2)
    if set(pair) & set(OUTSIDE)
]


def is_opaque(outer, inner):
    return inner in OUTSIDE and outer not in (inner, "finite_diff")


@pytest.mark.parametrize("name", OUTSIDE)
@pytest.mark.parametrize("sparsity", [None, "auto"])
@pytest.mark.parametrize("rows", [2, 3])
def test_jacobians(name, sparsity, rows):
    found = xg.jacobian(lambda x: (xp.sin(x) * x[0])[:rows], engine=name, sparsity=sparsity)(X)
    expected = np.diag(np.cos(X) * X[0]) + np.outer(np.sin(X), [1, 0, 0])
    assert_close(found.toarray() if sparsity else found, expected[:rows])


@pytest.mark.parametrize(("outer", "inner"), PAIRS)
def test_every_pair_gives_the_same_hessian_or_raises(outer, inner):
    pair = outer, inner
    attempts = [
        (lambda: xg.hessian(rosenbrock, engine=pair)(X), rosen_hess(X)),
        (lambda: xg.hessian(rosenbrock, engine=pair, sparsity="auto")(X).toarray(), rosen_hess(X)),
        (lambda: xg.hvp(rosenbrock, (X,), (V,), engine=pair), rosen_hess(X) @ V),
        (lambda: xg.grad(lambda x: x * xg.grad(lambda y: x + y, engine=inner)(1.0), engine=outer)(3.0), 1),
        (lambda: xg.grad(lambda x: xg.grad(lambda y: x * y * y, engine=inner)(x), engine=outer)(3.0), 12),
    ]
    for attempt, expected in attempts:
        if is_opaque(outer, inner):
            with pytest.raises(NotImplementedError, match="cannot see into it"):
                attempt()
        else:
            assert_close(attempt(), expected, atol=1e-3 if "finite_diff" in pair else 1e-9)
