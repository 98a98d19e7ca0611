import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import nn, xp
from xpgrad.nn import optim

X = np.random.default_rng(0).normal(size=(20, 2))
Y = X @ [[1.0], [-2.0]] + 3 + np.random.default_rng(1).normal(size=(20, 1))


def test_a_module_reaches_the_least_squares_fit(backend):
    model, x, y = xg.to((nn.Linear(2, 1, dtype=xp.float64), X, Y), backend)
    closure = compiled(xg.value_and_grad(lambda m: xp.mean((m(x) - y) ** 2)))
    assert optim.LBFGS(line_search_fn="strong_wolfe").update(model, closure) is model
    best = np.linalg.lstsq(np.c_[X, np.ones(20)], Y)[0]
    assert_close(model.weight.value, best[:2].T, 1e-4)
    assert_close(model.bias.value, best[2], 1e-4)
    assert closure.stats.traces == 1


def barrier(x):
    with np.errstate(invalid="ignore"):
        return np.sum(10 * x - np.log(x)), 10 - 1 / x


def test_the_search_backs_away_from_a_loss_that_is_not_finite():
    found = optim.LBFGS(lr=5, max_iter=50, line_search_fn="strong_wolfe").update(
        np.array([1.0, 2.0]), barrier
    )
    assert_close(found, [0.1, 0.1], 1e-4)


def test_a_failure_leaves_the_parameters_as_they_were():
    weight = nn.Parameter(np.array([1.0, 2.0]))
    with pytest.raises(FloatingPointError, match="strong_wolfe"):
        optim.LBFGS(lr=5).update(weight, lambda w: barrier(w.value))
    assert weight.value.tolist() == [1, 2]


def test_under_jit_it_runs_eagerly_and_says_so():
    def run(wrap):
        weight, optimiser = nn.Parameter(np.array([1.0, 2.0], np.float32)), optim.LBFGS(max_iter=2)
        step = wrap(lambda: optimiser.update(weight, xg.value_and_grad(lambda w: xp.sum(xp.cosh(w)))))
        return [step().value for _ in range(2)]

    with pytest.warns(xg.EagerFallbackWarning, match="compile its closure"):
        found = run(xg.jit)
    assert found[1].dtype == np.float32
    assert_close(np.array(found), run(lambda f: f), 0)


def test_a_history_is_not_used_for_other_parameters():
    optimiser, closure = optim.LBFGS(max_iter=2), xg.value_and_grad(lambda w: xp.sum(xp.cosh(w)))
    optimiser.update(np.ones(2), closure)
    with pytest.raises(ValueError, match="Make a new one"):
        optimiser.update(np.ones(3), closure)
