"""Fit the rates and the starting populations of a predator-prey model to noisy counts.

The ODE is integrated by Runge-Kutta steps in a `scan`, and SciPy's `least_squares` gets the exact Jacobian
of that integration, compiled. Run with `python examples/fit_ode.py`; it needs SciPy.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import xpgrad as xg
from xpgrad import xp

TIMES, STEPS_BETWEEN = np.linspace(0, 10, 41), 10
TRUTH = {"birth": 1.1, "predation": 0.4, "death": 0.9, "growth": 0.2, "start": np.array([8.0, 2.0])}
GUESS = {"birth": 1.0, "predation": 0.5, "death": 1.0, "growth": 0.25, "start": np.array([7.0, 3.0])}


def rates(t, state, p):
    prey, predators = state[0], state[1]
    return xp.stack(
        [prey * (p["birth"] - p["predation"] * predators), predators * (p["growth"] * prey - p["death"])]
    )


def populations(p):
    """At `TIMES`."""
    h = (TIMES[1] - TIMES[0]) / STEPS_BETWEEN

    def step(y, t):
        k1 = rates(t, y, p)
        k2 = rates(t + h / 2, y + h / 2 * k1, p)
        k3 = rates(t + h / 2, y + h / 2 * k2, p)
        k4 = rates(t + h, y + h * k3, p)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), y

    times = h * np.arange((len(TIMES) - 1) * STEPS_BETWEEN + 1)
    return xg.scan(step, p["start"], times)[1][::STEPS_BETWEEN]


def misfit(p, counts):
    return xp.log(populations(p) / counts)


def observe(noise):
    """Counts from the true model, by another integrator, with this relative error."""
    model = xg.solvers.Dynamics(rates, TRUTH["start"])
    path = solve_ivp(
        model.fun, TIMES[[0, -1]], model.x0, "LSODA", TIMES, args=(TRUTH,), jac=model.jac, rtol=1e-10, atol=0
    )
    return path.y.T * np.exp(np.random.default_rng(0).normal(0, noise, path.y.T.shape))


def fit(counts):
    """The parameters, and their standard errors."""
    problem = xg.solvers.Residuals(misfit, GUESS)
    found = least_squares(problem.fun, problem.x0, problem.jac, bounds=(0, np.inf), args=(counts,))
    variance = 2 * found.cost / (found.fun.size - found.x.size)
    errors = np.sqrt(variance * np.diag(np.linalg.inv(found.jac.T @ found.jac)))
    return problem.unflatten(found.x), problem.unflatten(errors)


if __name__ == "__main__":
    fitted, errors = fit(observe(noise=0.05))
    for name, truth in TRUTH.items():
        print(f"{name}: {np.round(fitted[name], 3)} +- {np.round(errors[name], 3)}, truly {truth}")
