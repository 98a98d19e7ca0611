"""Find a plate's conductivity from its measured temperatures, by differentiating a sparse solve.

Steady heat flow, -div(k grad u) = q, on the unit square with u = 0 outside it, by finite volumes.
Run with `python examples/heat_conductivity.py`; it needs SciPy.
"""

import numpy as np
import scipy.optimize

import xpgrad as xg

SIDE = 16
CELLS = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
# The cells on either side of each inner face, and the cell inside each outer one.
FIRST = np.concatenate([CELLS[:-1].ravel(), CELLS[:, :-1].ravel()])
SECOND = np.concatenate([CELLS[1:].ravel(), CELLS[:, 1:].ravel()])
EDGE = np.concatenate([CELLS[0], CELLS[-1], CELLS[:, 0], CELLS[:, -1]])

X, Y = ((position.ravel() + 0.5) / SIDE for position in np.indices((SIDE, SIDE)))


def bump(x, y, width):
    return np.exp(-((X - x) ** 2 + (Y - y) ** 2) / width**2)


# One column for each experiment: a heater in each quarter of the plate.
HEATERS = np.stack([bump(x, y, 0.15) for x in (0.25, 0.75) for y in (0.25, 0.75)], axis=1)
TRUE_CONDUCTIVITY = 1 + 3 * bump(0.6, 0.4, 0.2)


def temperatures(conductivity):
    faces = 2 / (1 / conductivity[FIRST] + 1 / conductivity[SECOND])
    values = np.concatenate([faces, faces, -faces, -faces, 2 * conductivity[EDGE]])
    rows = np.concatenate([FIRST, SECOND, FIRST, SECOND, EDGE])
    cols = np.concatenate([FIRST, SECOND, SECOND, FIRST, EDGE])
    matrix = xg.sparse.coo_array((values, (rows, cols)), shape=(CELLS.size, CELLS.size))
    return xg.sparse.solve(matrix, HEATERS)


def misfit(log_conductivity, measured):
    return np.sum((temperatures(np.exp(log_conductivity)) - measured) ** 2)


def recover(measured):
    """The conductivity that best explains `measured`, starting from 1 everywhere."""
    objective = xg.jit(xg.value_and_grad(misfit))
    start, options = np.zeros(CELLS.size), {"maxiter": 150}
    found = scipy.optimize.minimize(objective, start, (measured,), "L-BFGS-B", jac=True, options=options)
    return np.exp(found.x)


if __name__ == "__main__":
    measured = temperatures(TRUE_CONDUCTIVITY)
    for name, guess in (("first guess", np.ones(CELLS.size)), ("recovered", recover(measured))):
        error = np.max(np.abs(guess / TRUE_CONDUCTIVITY - 1))
        print(f"{name}: misfit {misfit(np.log(guess), measured):.1e}, largest conductivity error {error:.1%}")
