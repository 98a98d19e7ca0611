"""The adapters for SciPy's solvers."""

import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.integrate import solve_ivp

import xpgrad as xg
from tests.helpers import assert_close
from xpgrad import nn, xp
from xpgrad.solvers import Dynamics, Objective, Residuals

START = {"head": 0.5, "tail": np.array([[0.8, 1.2], [0.9, 0.7]])}


def rosenbrock(p, scale=100.0):
    x = xp.concat([p["head"][None], xp.reshape(p["tail"], (-1,))])
    return xp.sum(scale * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(("sparsity", "jit"), [(None, True), ("auto", True), ("auto", False)])
def test_an_objective_gives_host_derivatives_from_any_backend(backend, sparsity, jit):
    problem = Objective(rosenbrock, xg.to(START, backend), sparsity=sparsity, jit=jit)
    x, p = problem.x0, np.arange(5.0)
    assert x.tolist() == [0.5, 0.8, 1.2, 0.9, 0.7]
    assert problem.fun(x) == pytest.approx(optimize.rosen(x), rel=1e-12)
    assert_close(problem.jac(x), optimize.rosen_der(x))
    assert_close(problem.hessp(x, p), optimize.rosen_hess_prod(x, p))
    hess = problem.hess(x)
    assert type(hess) is (sparse.csr_array if sparsity else np.ndarray)
    assert_close(hess.toarray() if sparsity else hess, optimize.rosen_hess(x))
    assert xg.backend_of(problem.unflatten(x)["head"]).name == backend


@pytest.mark.parametrize(
    ("method", "second"),
    [("L-BFGS-B", None), ("trust-exact", "hess"), ("trust-ncg", "hessp"), ("trust-constr", "hess")],
)
def test_minimize(method, second):
    problem = Objective(rosenbrock, START, sparsity="auto" if method == "trust-constr" else None)
    options = {second: getattr(problem, second)} if second else {}
    found = optimize.minimize(problem.fun, problem.x0, (10.0,), method, problem.jac, tol=1e-10, **options)
    best = problem.unflatten(found.x)
    assert_close(best["head"], 1, atol=1e-4)
    assert_close(best["tail"], np.ones((2, 2)), atol=1e-4)


def test_a_module_is_fitted_in_a_copy():
    model, xs = nn.Linear(2, 1), np.random.default_rng(0).normal(size=(9, 2)).astype(np.float32)
    before, problem = model.weight.value, Residuals(lambda m: m(xs)[:, 0] - (xs @ [2, -1] + 3), model)
    fitted = problem.unflatten(optimize.least_squares(problem.fun, problem.x0, problem.jac).x)
    assert_close(fitted.weight.value, [[2, -1]], rtol=1e-5)
    assert fitted.bias.value.dtype == np.float32 and np.array_equal(model.weight.value, before)
    assert_close(problem.flatten(fitted), [2, -1, 3], rtol=1e-5)


@pytest.mark.parametrize("sparsity", [None, "auto"])
def test_complex_trees_with_bounds_and_keywords(sparsity):
    def residuals(p, *, target):
        return {"z": p["z"] ** 2 - target, "rest": [p["a"] - 5, xp.conj(p["z"][0]) - (2 - 1j)]}

    problem = Residuals(residuals, {"a": 0.0, "z": np.array([1 + 1j, 1 + 2j])}, sparsity=sparsity)
    upper = problem.flatten({"z": np.full(2, 9 + 9j), "a": 1})
    assert upper.tolist() == [1, 9, 9, 9, 9]
    keywords = {"target": np.array([3 + 4j, 8j])}
    found = optimize.least_squares(problem.fun, problem.x0, problem.jac, (-9, upper), kwargs=keywords)
    assert sparse.issparse(found.jac) == bool(sparsity)
    assert_close(problem.unflatten(found.x)["z"], [2 + 1j, 2 + 2j], atol=1e-3)
    assert_close(problem.unflatten(found.x)["a"], 1, atol=1e-3)


@pytest.mark.parametrize(("method", "sparsity"), [("Radau", "auto"), ("BDF", "auto"), ("LSODA", None)])
def test_a_stiff_system_whose_rates_come_in_another_order(method, sparsity):
    traced = []

    def rates(t, state, k):
        traced.append(1)
        return {"slow": xp.cos(t), "fixed": None, "fast": -k * state["fast"]}

    system = Dynamics(rates, {"fast": np.ones(2), "slow": 0.0, "fixed": 3.0}, sparsity=sparsity)
    k = np.array([1.0, 1e5])
    path = solve_ivp(system.fun, (0, 1), system.x0, method, jac=system.jac, args=(k,), rtol=1e-7, atol=1e-9)
    states = system.unflatten(path.y)
    assert path.njev and len(traced) < 6
    assert_close(states["fast"], np.exp(-np.outer(k, path.t)), atol=1e-5)
    assert_close(states["slow"], np.sin(path.t), atol=1e-5)
    assert_close(states["fixed"], np.full(len(path.t), 3))


@pytest.mark.parametrize("start", [[1.0, 0.0], (1.0, 0.0), np.array([1.0, 0.0])])
@pytest.mark.parametrize("join", [list, xp.stack])
def test_lists_and_vectors_stand_for_each_other(start, join):
    system = Dynamics(lambda t, y: join([y[1], -y[0]]), start, jit=False)
    assert_close(system.jac(0, system.x0), [[0, 1], [-1, 0]])


def test_results_share_no_memory_with_what_was_given():
    start = np.ones(2)
    problem = Residuals(lambda x: x, start, jit=False)
    found = [start, problem.x0, problem.fun(problem.x0), problem.unflatten(problem.x0)]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(found) for b in found[:n])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Objective(xp.sum, np.ones(2, bool)), "floating-point"),
        (lambda: Objective(xp.sum, {}), "nothing to solve"),
        (lambda: Objective(xp.sum, np.ones(2), sparsity="yes"), "auto"),
        (lambda: Objective(xp.sin, np.ones(2)).fun(np.ones(2)), "scalar"),
        (lambda: Objective(xp.sum, np.ones(2)).fun(np.ones(3)), "2 numbers"),
        (lambda: Objective(xp.sum, np.ones(2)).fun(np.ones(2) * 1j), "real vector"),
        (lambda: Objective(rosenbrock, START).flatten({"head": 1.0}), "structure"),
        (lambda: Residuals(lambda x: None, np.ones(2)).fun(np.ones(2)), "no residuals"),
        (lambda: Dynamics(lambda t, y: y.T, np.ones((2, 3))).fun(0, np.ones(6)), r"shape \(3, 2\)"),
        (lambda: Dynamics(lambda t, y: 1j * y, np.ones(2)).fun(0, np.ones(2)), "start complex"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(xg.XpgradError, match=message):
        attempt()


def test_a_start_may_be_whole_numbers():
    problem = Objective(lambda p: p[0] ** 2 + xp.sum(p[1] ** 3), [1, np.arange(2)], jit=False)
    assert_close(problem.jac(problem.x0 + 0.5), [3, 0.75, 6.75])
