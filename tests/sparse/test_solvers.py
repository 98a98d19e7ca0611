"""Sparse solves: their derivatives, how often they factorise, and what they refuse."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import xpgrad as xg
from tests.ad.checks import assert_matches, numeric_grad, numeric_jvp
from tests.conftest import require
from tests.helpers import assert_close, compiled, with_peak_bytes
from xpgrad import sparse, xp
from xpgrad.backends.sparse_lu import Factors

# Not symmetric, and with a repeat.
ROWS, COLS = np.array([0, 1, 2, 0, 2, 1, 0]), np.array([0, 1, 2, 1, 0, 2, 0])
VALUES, B = np.array([1.0, 3, 4, 1, -2, 0.5, 1.5]), np.array([1.0, -2, 3])


def made(values, rows=ROWS, cols=COLS):
    return sparse.coo_array((values, (rows, cols)), shape=(3, 3))


def densely(values, rows=ROWS):
    return scipy.sparse.coo_array((values, (rows, COLS)), shape=(3, 3)).toarray()


def loss(values, b):
    return xp.sum(xp.abs(sparse.solve(made(values), b) + 1) ** 3)


def reference(values, b):
    return np.sum(np.abs(np.linalg.solve(densely(values), b) + 1) ** 3)


@pytest.fixture(params=["numpy", "cupy"])
def solving_backend(request):
    return require(request.param)


@pytest.fixture(params=["eager", "compiled"])
def wrap(request):
    return compiled if request.param == "compiled" else lambda f: f


@pytest.fixture
def factors(monkeypatch):
    """A weak reference to each factorisation made. Nothing may wait for the garbage collector."""
    made, factorise = [], Factors.__init__
    monkeypatch.setattr(
        Factors, "__init__", lambda self, *args: (made.append(weakref.ref(self)), factorise(self, *args))[1]
    )
    gc.disable()
    yield made
    gc.enable()


@pytest.mark.parametrize(("of_values", "of_b"), [(1, 1), (1, 1 + 2j), (1 + 0.3j * np.arange(7), 1)])
def test_first_and_second_derivatives(of_values, of_b, exact_engine, solving_backend):
    point = VALUES * of_values, np.stack([B, B[::-1]], axis=1) * of_b
    direction, gradient = [x[::-1].conj() for x in point], xg.grad(loss, (0, 1), engine=exact_engine)
    second = numeric_jvp(gradient, point, direction)
    assert_matches(gradient(*xg.to(point, solving_backend)), numeric_grad(reference, *point), 1e-6)
    point, direction = xg.to((point, direction), solving_backend)
    assert_matches(xg.jvp(gradient, point, direction)[1], second, 1e-6)
    assert_matches(compiled(lambda *x: xg.vjp(gradient, *x)[1](direction))(*point), second, 1e-6)


@pytest.mark.parametrize(
    "derivative",
    [
        xg.value_and_grad(loss, (0, 1)),
        lambda v, b: xg.jvp(loss, (v, b), (v, b)),
        lambda v, b: xg.jvp(xg.grad(loss), (v, b), (v, b)),
        lambda v, b: xg.grad(lambda v: xp.sum(xg.grad(loss)(v, b) ** 2))(v),
        lambda v, b: xg.vmap(xg.grad(loss), (None, 0))(v, xp.stack([b, -b])),
        lambda v, b: xg.vmap(xg.grad(loss), (0, None))(xp.stack([v, -v]), b),
        xg.grad(lambda v, b: xp.sum(xg.vmap(loss, (0, None))(xp.stack([v, -v]), b))),
    ],
    ids=["gradient", "jvp", "forward hvp", "reverse hvp", "many b", "many matrices", "gradient of a batch"],
)
def test_each_call_factorises_once_and_keeps_nothing(derivative, wrap, factors):
    f = wrap(derivative)
    for calls in (1, 2, 3):
        f(VALUES * calls, B)
        assert len(factors) == calls
        assert [reference() for reference in factors] == [None] * calls


@pytest.mark.parametrize("solver", [lambda a: sparse.splu(a).solve, lambda a: lambda b: sparse.solve(a, b)])
def test_one_factorisation_serves_every_step_of_a_loop(solver, wrap, factors):
    def f(values):
        solve = solver(made(values))
        return xp.sum(xg.scan(lambda x, _: (solve(x), None), xp.asarray(B), length=4)[0])

    (expected,) = numeric_grad(lambda v: np.sum(np.linalg.matrix_power(densely(v), -4) @ B), VALUES)
    assert_close(wrap(xg.grad(f))(VALUES), expected, rtol=1e-7)
    assert len(factors) == 1


def test_a_matrix_that_changes_in_a_loop(wrap, exact_engine):
    def f(values):
        return xp.sum(xg.scan(lambda x, v: (sparse.solve(made(v), x), None), xp.asarray(B), values)[0])

    def unrolled(values):
        return np.sum(np.linalg.solve(densely(values[1]), np.linalg.solve(densely(values[0]), B)))

    values = np.stack([VALUES, VALUES**2])
    assert_close(wrap(xg.grad(f, engine=exact_engine))(values), numeric_grad(unrolled, values)[0], rtol=1e-6)


def test_a_pullback_holds_its_factors_and_a_changed_matrix_gets_new_ones(factors):
    a = made(VALUES)
    lu, pullback = sparse.splu(a), xg.vjp(lambda b: sparse.solve(a, b), B)[1]
    a.data *= 2
    for _ in range(2):
        assert_close(pullback(B)[0], np.linalg.solve(densely(VALUES).T, B))
        assert_close(lu.solve(B), np.linalg.solve(densely(VALUES), B))
    assert len(factors) == 2
    assert_close(sparse.solve(a, B), lu.solve(B) / 2)
    del lu, pullback
    assert [reference() for reference in factors] == [None] * 3


def test_transposed_solves_and_stacks():
    values, b = VALUES + 1j * VALUES[::-1], np.arange(12.0).reshape(2, 3, 2) + 1j
    lu, matrix = sparse.splu(made(values)), densely(values)
    for trans, expected in {"N": matrix, "T": matrix.T, "H": matrix.conj().T}.items():
        assert_close(lu.solve(b, trans), np.linalg.solve(expected, b))


def test_batches_of_values_and_of_indices(wrap):
    values, rows = np.stack([VALUES, VALUES**2, -VALUES]), np.stack([ROWS, 2 - ROWS])
    solve = xg.vmap(xg.vmap(lambda v, r: sparse.solve(made(v, r), B), (0, None)), (None, 0))
    expected = [[np.linalg.solve(densely(v, r), B) for v in values] for r in rows]
    assert_close(wrap(solve)(values, rows), expected)
    assert wrap(solve)(values[:0], rows).shape == (2, 0, 3)


def test_a_scipy_matrix_is_a_constant(wrap):
    a = scipy.sparse.csr_matrix(densely(VALUES))
    gradient = wrap(xg.grad(lambda b: xp.sum(sparse.solve(a, b))))(B)
    assert_close(gradient, np.linalg.solve(densely(VALUES).T, np.ones(3)))


@pytest.mark.parametrize(
    ("of_values", "of_b", "result", "tolerance"),
    [
        ("float32", "float32", "float32", 1e-6),
        ("float32", "float64", "float64", 1e-14),
        ("float32", "complex64", "complex64", 1e-6),
        ("float16", "float16", "float16", 1e-3),
        ("int64", "int64", "float64", 1e-14),
    ],
)
def test_dtypes(of_values, of_b, result, tolerance):
    a, b = made((2 * VALUES).astype(of_values)), B.astype(of_b)
    expected = np.linalg.solve(densely(2 * VALUES), B).astype(result)
    assert_matches([sparse.solve(a, b), sparse.splu(a).solve(b)], [expected] * 2, tolerance)


@pytest.mark.parametrize("bad", [3, -1])
def test_a_traced_index_out_of_range_raises(bad):
    with pytest.raises(IndexError, match="out of range"):
        xg.jit(lambda rows: sparse.solve(made(VALUES, rows), B))(np.array([*ROWS[:-1], bad]))


def test_empty_systems():
    assert sparse.solve(sparse.csr_array((0, 0)), np.ones(0)).shape == (0,)
    assert sparse.solve(made(VALUES), np.ones((3, 0))).shape == (3, 0)


def floating_plate(side, dtype):
    """Heat flow with no fixed temperature: singular, though rounding leaves no pivot of exactly 0."""
    step, eye = scipy.sparse.diags([1.0, -1.0], [0, 1], (side - 1, side)), scipy.sparse.eye(side)
    edges = scipy.sparse.vstack([scipy.sparse.kron(step, eye), scipy.sparse.kron(eye, step)])
    conductivity = np.random.default_rng(side).uniform(0.1, 10, edges.shape[0])
    return (edges.T @ scipy.sparse.diags(conductivity) @ edges).astype(dtype)


@pytest.mark.parametrize(
    "matrix",
    [
        scipy.sparse.csr_array((3, 3)),
        scipy.sparse.csr_array([[1.0, 2], [2, 4]]),
        scipy.sparse.csr_array(np.arange(1, 10).reshape(3, 3) / 10),
        floating_plate(40, "float64"),
        floating_plate(10, "float32"),
        scipy.sparse.block_diag([floating_plate(5, "float64"), scipy.sparse.eye(4)]),
    ],
)
def test_a_singular_matrix_raises(matrix, wrap):
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        wrap(sparse.solve)(sparse.from_scipy(matrix), np.ones(matrix.shape[0], matrix.dtype))


def test_a_badly_scaled_matrix_is_not_singular():
    scale = np.array([1e-100, 1, 1e100])
    assert_close(sparse.solve(made(VALUES) * scale, B), np.linalg.solve(densely(VALUES), B) / scale)
    pinned = floating_plate(5, "float64") + scipy.sparse.coo_array(([1e30], ([0], [0])), (25, 25))
    assert_close(sparse.solve(pinned, 1e30 * np.eye(25)[0]), np.ones(25))


def test_a_backend_with_no_solver_says_what_to_do(other_backend):
    if other_backend == "cupy":
        pytest.skip("CuPy has one")
    for solve in (sparse.solve, xg.jit(sparse.solve)):
        with pytest.raises(NotImplementedError, match=r"no sparse solver.*xg\.to"):
            solve(*xg.to((made(VALUES), B), other_backend))


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (made(VALUES)[:2], B[:2], "square"),
        (made(VALUES), B[:2], "do not fit"),
        (made(VALUES), 1.0, "do not fit"),
        (made(VALUES), made(VALUES), "dense"),
        (np.eye(3), B, "Expected a sparse matrix"),
        (made(VALUES * np.nan), B, "NaN"),
    ],
)
def test_misuse_is_named(a, b, words):
    with pytest.raises(xg.XpgradError, match=words):
        sparse.solve(a, b)


def test_a_large_system_stays_sparse(wrap):
    size = 100_000

    def total(reaction):
        a = sparse.diags([-1.0, reaction + 2, -1.0], [-1, 0, 1], (size, size))
        return xp.sum(sparse.solve(a.T @ a, a @ xp.ones(size)))

    gradient, peak = with_peak_bytes(wrap(xg.grad(total)), np.full(size, 2.0))
    # Far from the ends the solution is 1 / reaction.
    assert_close(gradient[100:-100], np.full(size - 200, -0.25))
    assert peak < 2000 * size


@pytest.mark.parametrize(
    "use",
    [
        lambda a, x: a @ x,
        lambda a, x: x @ a,
        lambda a, x: a * x,
        lambda a, x: x * a,
        lambda a, x: a * x[0],
        lambda a, x: x[0] * a,
        lambda a, x: a / x[0],
        lambda a, x: a.dot(x),
        lambda a, x: a.multiply(x),
        lambda a, x: type(a)((x, ([0, 1, 2], [0, 1, 2]))),
        lambda a, x: scipy.sparse.linalg.spsolve(a, x),
    ],
)
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
def test_scipys_own_operations_point_here(use, kind):
    with pytest.raises(TypeError, match=r"xg\.sparse"):
        xg.grad(lambda x: use(kind(densely(VALUES)), x).sum())(B)
