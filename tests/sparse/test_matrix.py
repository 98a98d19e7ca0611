"""Making sparse matrices, and their arithmetic, against dense NumPy."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import xpgrad as xg
from tests.ad.checks import assert_matches, inner, numeric_grad
from tests.helpers import assert_close, compiled, host, with_peak_bytes
from xpgrad import nn, sparse, xp

# Out of order, with a repeat, a zero and an empty row.
ROWS, COLS = np.array([2, 0, 2, 0, 3, 2]), np.array([1, 2, 1, 0, 2, 0])
VALUES = np.array([1.0, 2, 3, 4, 0, -5])
DENSE = np.array([[4.0, 0, 2], [0, 0, 0], [-5, 4, 0], [0, 0, 0]])
INDPTR, INDICES, DATA = [0, 2, 2, 4, 5], [0, 2, 0, 1, 2], np.array([4.0, 2, -5, 4, 0])


def made(values, rows=ROWS, cols=COLS):
    return sparse.coo_array((values, (rows, cols)), shape=(4, 3))


def densely(values):
    matrix = np.zeros((4, 3), values.dtype)
    np.add.at(matrix, (ROWS, COLS), values)
    return matrix


def dense(result):
    return result.toarray() if isinstance(result, sparse.Matrix) else result


def test_repeats_are_summed_and_zeros_kept(backend):
    for indices in ((ROWS, COLS), (list(ROWS), list(COLS)), xg.to((ROWS.astype("uint8"), COLS), backend)):
        a = sparse.coo_array((xg.to(VALUES, backend), indices))
        assert (a.shape, a.nnz, a.dtype, a.ndim) == ((4, 3), 5, np.float64, 2)
        assert_matches(
            [a.data, a.row, a.col], [DATA, np.array([0, 0, 2, 2, 3]), np.array(INDICES)], 0, backend
        )
        assert_close(a.to_scipy().toarray(), DENSE)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["coo", "csr", "csc", "lil", "dok", "bsr", "dia"])
def test_every_scipy_format_is_copied(form, kind):
    source = getattr(scipy.sparse, f"{form}_{kind}")(scipy.sparse.coo_array((VALUES, (ROWS, COLS))))
    for make in (sparse.from_scipy, sparse.coo_array, sparse.csr_array, sparse.csc_array):
        a = make(source)
        assert_close(a.toarray(), DENSE)
        a.data *= 2
        assert_close(a.toarray(), 2 * DENSE)
    assert_close(source.toarray(), DENSE)


def test_other_sources(backend):
    data, indices, indptr = xg.to((DATA, np.array(INDICES), np.array(INDPTR)), backend)
    assert_matches(sparse.csr_array((data, INDICES, INDPTR)).toarray(), DENSE, 0, backend)
    assert_matches(sparse.csc_array((data, indices, indptr), (3, 4)).toarray(), DENSE.T, 0, backend)
    assert_matches(sparse.csr_array(xg.to(DENSE, backend)).data, DATA[:4], 0, backend)
    assert_matches(
        sparse.coo_array((VALUES, np.stack([ROWS, COLS])), dtype="float32").data, DATA.astype("f"), 0
    )
    assert_matches(
        sparse.from_scipy(scipy.sparse.coo_array(DENSE), device=backend).toarray(), DENSE, 0, backend
    )
    traced = compiled(lambda *parts: sparse.csr_array(parts, shape=(4, 3)).toarray())
    assert_matches(traced(data, indices, indptr), DENSE, 0, backend)


@pytest.mark.parametrize(
    ("diagonals", "offsets", "shape"),
    [
        ([1.0, -2, 3], [-1, 0, 1], (4, 3)),
        ([np.arange(3.0), np.arange(4.0)], [1, 0], None),
        (np.arange(12.0).reshape(3, 4), np.array([-2, 0, 1]), (4, 4)),
        ([1.0, 2], -1, None),
        (2.0, 2, (2, 5)),
    ],
)
def test_diags_is_scipys(diagonals, offsets, shape):
    expected = scipy.sparse.diags(
        np.atleast_1d(diagonals) if np.isscalar(diagonals) else diagonals, offsets, shape
    )
    assert_matches(sparse.diags(diagonals, offsets, shape).toarray(), expected.toarray(), 0)


def test_the_zeros_of_a_dense_argument_are_guarded():
    f = compiled(sparse.csr_array)
    for given in (DENSE, DENSE[::-1].copy()):
        assert f(given).nnz == 4
        assert_close(f(given).toarray(), given)


def test_eye_and_empty_matrices(backend):
    for k in (0, 1, -2, 9):
        assert_matches(sparse.eye(4, 3, k=k, device=backend).toarray(), np.eye(4, 3, k), 0, backend)
    for shape in ((2, 3), (0, 3), (3, 0)):
        a, x = xg.to((sparse.csr_array(shape), np.ones((shape[1], 2))), backend)
        assert_close(a @ x, np.zeros((shape[0], 2)))
        assert_close((a.T @ a).toarray(), np.zeros((shape[1],) * 2))
        assert_close(a.diagonal(), np.zeros(min(shape)))


# Each is run on a sparse `a` and on a dense one. `x` has the shape (4, 3).
OPERATIONS = {
    "products": lambda a, x: [a @ x[0, :], a @ x.T, x[:, 0] @ a, x.T @ a, a.T @ x],
    "stacks": lambda a, x: [a @ xp.stack([x.T, 2 * x.T]), xp.stack([x.T, 2 * x.T]) @ a],
    "scaling": lambda a, x: [2 * a, -a / 4, a * x[0, 0], x[0, :] * a, a * x[:, :1], a / x, a.conj(), abs(a)],
    "sums": lambda a, x: [a + a, sum([a, a * x]), a.T @ a - a[:3], a - x, x - a, 0 - a],
    "sparse products": lambda a, x: [a @ a.T, a[1:] * a[:3]],
    "totals": lambda a, x: [a.sum(), a.sum(axis=0), np.sum(a, -1), *map(a.diagonal, (0, 2, -2, 5))],
    "parts": lambda a, x: [a[::-1, 1:], a[[2, 0, 2]][:, [True, False, True]], a[np.ix_([2, -4], [1, 0])]],
    "elements": lambda a, x: [a[2, 1], a[1, 1], a[[0, 2, 1], [2, 0, 0]], a[2], a[:, 0]],
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_arithmetic_and_its_derivatives(name, backend):
    rng = np.random.default_rng(0)
    values, x = (rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in (6, (4, 3)))

    def reference(values, x):
        return OPERATIONS[name](densely(values), x)

    def f(values, x, rows, cols):
        return list(map(dense, OPERATIONS[name](made(values, rows, cols), x)))

    expected = reference(values, x)
    weights = [np.asarray(rng.normal(size=np.shape(y)), y.dtype) for y in expected]
    gradients = numeric_grad(lambda *point: inner(reference(*point), weights), values, x)
    values, x, rows, cols, weights = xg.to((values, x, ROWS, COLS, weights), backend)

    def pulled(values, x, rows, cols, engine=None):
        return xg.vjp(lambda *point: f(*point, rows, cols), values, x, engine=engine)[1](weights)

    assert_matches(compiled(f)(values, x, rows, cols), expected, 1e-12, backend)
    assert_matches(pulled(values, x, ROWS, COLS), gradients, 1e-7, backend)
    if backend == "numpy":
        assert_matches(f(values, x, rows, cols), expected, 1e-12)
        assert_matches(pulled(values, x, rows, cols, "forward"), gradients, 1e-7)
        assert_matches(compiled(pulled)(values, x, rows, cols), gradients, 1e-7)


def test_plain_arrays_and_scipy_matrices_on_the_left(backend):
    a, x = xg.to((made(VALUES), np.arange(4.0)), backend)
    other = scipy.sparse.csr_array(DENSE)
    assert_matches([x @ a, dense(x[:3] * a)], [np.arange(4.0) @ DENSE, np.arange(3.0) * DENSE], 0, backend)
    found = [other.T @ a, other - 3 * a, other * a, np.float64(2) * a, sparse.kron(other, a)]
    expected = [DENSE.T @ DENSE, -2 * DENSE, DENSE**2, 2 * DENSE, np.kron(DENSE, DENSE)]
    assert_matches(list(map(dense, found)), expected, 0, backend)


def test_scaling_in_place_reaches_aliases_as_in_scipy():
    def f(values, scale):
        a = alias = made(values)
        a *= scale
        a /= 2
        a += a
        return alias.toarray()

    assert_close(f(VALUES, 6.0), 3 * DENSE)
    assert_close(xg.jvp(f, (VALUES, 6.0), (0 * VALUES, 1.0))[1], DENSE / 2)


def test_nothing_is_as_long_as_an_axis():
    a = sparse.coo_array(([3.0], ([5], [7])), shape=(2 * 10**7,) * 2)
    found, peak = with_peak_bytes(lambda: (a @ a.T + a)[[5]][:, ::-1])
    assert_close(found.data, [3, 9])
    assert peak < 10**7


def test_dtypes_promote_as_numpys():
    for first, second in [("float32", "float32"), ("int8", "float32"), (bool, bool), ("float16", "float16")]:
        values, x = VALUES.astype(first), np.ones(3, second)
        assert_matches(made(values) @ x, densely(values) @ x, 0)
        assert_matches(compiled(lambda v: made(v).sum(axis=1))(values), densely(values).sum(axis=1), 0)
    assert (0.5 * made(VALUES.astype("float32"))).dtype == np.float32


def test_a_matrix_is_a_tree_of_its_values(backend, engine):
    a, x = xg.to((made(VALUES), np.array([1.0, 2, 3])), backend)
    gradient = xg.grad(lambda a, x: xp.sum(a @ x), engine=engine)(a, x)
    assert gradient.nnz == 5 and xg.backend_of(gradient) is xg.backend_of(x)
    assert_close(gradient.toarray(), [[1, 0, 3], [0, 0, 0], [1, 2, 0], [0, 0, 3]], rtol=1e-6)
    assert_close((a - gradient).data, DATA - [1, 3, 1, 2, 3], rtol=1e-6)


def test_jit_tells_patterns_apart_and_returns_matrices(backend):
    f = compiled(lambda a: a.T @ a)
    for rows in (ROWS, ROWS.copy(), 3 - ROWS, ROWS[::-1]):
        a = made(VALUES, rows)
        assert_close(f(xg.to(a, backend)).toarray(), a.toarray().T @ a.toarray())
    assert f.stats.traces == 3


def test_traced_indices_need_no_new_trace_until_the_pattern_is_asked_for():
    product, entries = compiled(lambda *parts: made(*parts) @ np.ones(3)), compiled(made)
    for rows in (ROWS, ROWS[::-1].copy(), ROWS * 0):
        expected = scipy.sparse.csr_array((VALUES, (rows, COLS)), shape=(4, 3))
        assert_close(product(VALUES, rows, COLS), expected.sum(axis=1))
        assert_close(entries(VALUES, rows, COLS).data, expected.data)
    assert product.stats.traces == 1


def test_vmap_and_scan_over_matrices_and_indices(backend):
    values, rows, x = xg.to((np.stack([VALUES, -VALUES]), np.stack([ROWS, 3 - ROWS]), np.ones(3)), backend)
    batch, totals = xg.vmap(made)(values), DENSE.sum(axis=1)
    assert_close(xg.vmap(lambda a: a @ x)(batch), [totals, -totals])
    assert_close(xg.vmap(lambda v, r: made(v, r) @ x)(values, rows), [totals, -totals[::-1]])
    last, steps = xg.scan(lambda a, b: (a + 2 * b, a @ x), made(values[0, :]), batch)
    assert_close(last.toarray(), DENSE)
    assert_close(steps, [totals, 3 * totals])
    with pytest.raises(ValueError, match="vmap"):
        batch @ x
    with pytest.raises(TypeError, match="where the sparse matrix has entries"):
        xg.vmap(made)(values, rows)


def test_a_pattern_first_sorted_in_a_loop_body_serves_afterwards():
    def f(values):
        a = made(values)
        return xg.scan(lambda total, _: (total + xp.sum(a.data), None), 0.0, length=2)[0] + xp.sum(a.data)

    assert_close(compiled(xg.grad(f))(VALUES), np.full(6, 3))


def test_a_matrix_shares_nothing_with_its_sources():
    values, rows = VALUES.copy(), ROWS.copy()
    a = made(values, rows)
    others = [
        a.copy(),
        a.conj(),
        a.astype(float),
        a.T.T,
        a[:],
        sparse.csr_array(a),
        host(a),
        copy.deepcopy(a),
    ]
    others.append(pickle.loads(pickle.dumps(a)))
    values[:], rows[:], a.row[:], a.to_scipy().data[:] = 0, 0, 0, 0
    assert_close(a.toarray(), DENSE)
    a.data[:] = 0
    for other in others:
        assert_close(other.toarray(), DENSE)


def test_the_data_of_a_matrix_in_a_module_may_be_a_parameter():
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = made(VALUES)
            self.weight.data = nn.Parameter(self.weight.data)

    gradient = xg.grad(lambda layer: xp.sum(layer.weight @ np.arange(3.0)))(Layer())
    assert_close(gradient["weight.data"], INDICES)


@pytest.mark.parametrize("bad", [4, -1, 2**40])
def test_an_index_out_of_range_raises(bad, backend):
    values, rows, cols, x = xg.to((VALUES, np.array([*ROWS[1:], bad]), COLS, np.ones(3)), backend)
    for f in (made, xg.jit(made), xg.jit(lambda *parts: made(*parts) @ x)):
        with pytest.raises(IndexError, match="out of range"):
            f(values, rows, cols)


@pytest.mark.parametrize("indptr", [[1, 2, 2, 4, 5], [0, 2, 1, 4, 5], [0, 2, 2, 4, 4], [0, 2, 2, 4, 9]])
def test_a_broken_indptr_raises(indptr):
    def f(indptr):
        return sparse.csr_array((DATA, INDICES, indptr), shape=(4, 3)) @ np.ones(3)

    for call in (f, xg.jit(f)):
        with pytest.raises(IndexError):
            call(np.array(indptr))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda a: made(VALUES[1:]), "one length"),
        (lambda a: made(VALUES, ROWS * 1.0), "integers"),
        (lambda a: sparse.coo_array(([], ([], []))), "needs shape"),
        (lambda a: sparse.coo_array((VALUES, ROWS, COLS)), "Give"),
        (lambda a: sparse.csr_array((DATA, INDICES, INDPTR), shape=(3, 3)), "indptr must have 4"),
        (lambda a: sparse.csr_array(a, shape=(3, 4)), "shape="),
        (lambda a: sparse.from_scipy(DENSE), "scipy.sparse"),
        (lambda a: sparse.from_scipy(scipy.sparse.coo_array(VALUES)), "two dimensions"),
        (lambda a: xg.grad(lambda x: sparse.csr_array(x).sum())(DENSE), "lose their derivatives"),
        (lambda a: sparse.diags([np.ones(2)], [0], (3, 3)), "has 3 elements"),
        (lambda a: sparse.diags([1, 2], [0], (3, 3)), "one offset for each"),
        (lambda a: a @ np.ones(4), "do not fit"),
        (lambda a: a @ 2.0, "do not fit"),
        (lambda a: a @ a, "do not fit"),
        (lambda a: a * np.ones(4), "do not fit"),
        (lambda a: a + a.T, "do not fit"),
        (lambda a: a + 1, "would fill"),
        (lambda a: a != 0, "cannot be compared"),
        (lambda a: a.__setitem__((0, 0), 1), "no item assignment"),
        (lambda a: a[4], "out of range"),
        (lambda a: a[0, 0, 0], "one or two"),
        (lambda a: scipy.sparse.csr_matrix(DENSE) * a, "Say which"),
        (lambda a: np.linalg.solve(a, VALUES), "xg.sparse.solve"),
        (lambda a: a @ xg.to(np.ones(3), "strict"), "never moves"),
        (lambda a: xg.grad(lambda a: a.to_scipy().sum())(a), "derivative"),
    ],
)
def test_misuse_is_named(call, words):
    with pytest.raises(xg.XpgradError, match=words):
        call(made(VALUES))
