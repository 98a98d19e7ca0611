"""Sparse derivatives: results, given patterns, the number of passes, and reuse."""

import numpy as np
import pytest
import scipy.sparse

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled, host
from tests.jacobians.engines import ENGINES, Pulling, Pushing, tolerance
from xpgrad import nn, xp
from xpgrad.errors import TooLargeError
from xpgrad.jacobians.sparsity import plan, propagation

X = np.array([0.3, -0.7, 1.1, 0.4, 2.0])


def chain(x):
    return x[1:] * xp.sin(x[:-1])


def chain_jacobian(x):
    n = len(x)
    return np.eye(n - 1, n) * (x[1:] * np.cos(x[:-1]))[:, None] + np.eye(n - 1, n, 1) * np.sin(x[:-1, None])


def stencil(u):
    padded = np.pad(u, 1)
    return padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * u + u**3


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize("sparsity", ["auto", chain_jacobian(X) != 0], ids=["auto", "given"])
def test_every_engine_gives_a_csr_array(name, sparsity):
    found = xg.jacobian(chain, engine=ENGINES[name], sparsity=sparsity)(X)
    assert type(found) is scipy.sparse.csr_array and found.nnz == 8 and found.has_canonical_format
    assert_close(found.toarray(), chain_jacobian(X), atol=tolerance(name))


@EAGER_AND_COMPILED
def test_the_result_stays_on_its_backend_in_single_precision(backend, wrap):
    x = xg.to(X.astype(np.float32), backend)
    found = wrap(xg.jacobian(chain, sparsity="auto"))(x)
    assert (type(found) is xg.sparse.Matrix) == (backend in ("strict", "dpnp"))
    assert xg.backend_of(found @ x) is xg.backend_of(x) and host(found.data).dtype == np.float32
    assert_close(found.toarray(), chain_jacobian(X), rtol=1e-5)


def test_the_stencil_takes_few_passes_and_is_coloured_once(monkeypatch):
    u, engine = np.random.default_rng(0).normal(size=(300, 300)), Pushing()
    line = scipy.sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(300, 300))
    jacobian = xg.jacobian(stencil, sparsity="auto", engine=engine)
    jacobian(2 * u)
    assert engine.passes <= 7
    monkeypatch.setattr(plan, "colour", None)
    monkeypatch.setattr(propagation, "entries", None)
    expected = scipy.sparse.kronsum(line, line) + scipy.sparse.diags_array(3 * u.ravel() ** 2)
    assert (found := jacobian(u)).nnz == expected.nnz and abs(found - expected).max() < 1e-12


class Both(Pushing, Pulling):
    name = "both"


def test_a_full_row_and_a_full_column_take_one_pass_each():
    engine, x = Both(), np.linspace(1, 2, 50)
    found = xg.jacobian(lambda x: xp.concat([xp.sum(x)[None], x[0] * x[1:]]), sparsity="auto", engine=engine)(
        x
    )
    expected = x[0] * np.eye(50)
    expected[:, 0], expected[0] = x, 1
    assert_close(found.toarray(), expected)
    assert engine.passes == 3


def test_a_hessian_with_a_full_row_uses_its_symmetry():
    engine, x = Pushing(), np.linspace(1, 2, 50)
    found = xg.hessian(lambda x: x[0] * xp.sum(x[1:] ** 2), sparsity="auto", engine=(engine, "tape"))(x)
    expected = 2 * x[0] * np.eye(50)
    expected[:, 0] = expected[0] = 2 * np.append(0, x[1:])
    assert_close(found.toarray(), expected)
    assert engine.passes <= 3


@pytest.mark.parametrize("seed", range(12))
def test_random_patterns_in_every_mode(seed):
    random = np.random.default_rng(seed)
    size = random.integers(1, 40)
    a = random.normal(size=(size, size)) * (random.random((size, size)) < 0.06)
    a[random.integers(size, size=seed % 3)], a[:, random.integers(size, size=seed % 2)] = 1.5, 2.5
    x = np.ones(size)
    for engine in None, "tape", "forward":
        options = {"engine": engine, "chunk_size": seed % 4 or None}
        assert_close(xg.jacobian(lambda x: a @ x, sparsity=a, **options)(x).toarray(), a)
        assert_close(xg.hessian(lambda x: x @ a @ x, sparsity="auto", **options)(x).toarray(), a + a.T)


@EAGER_AND_COMPILED
def test_trees_and_modules_have_a_matrix_for_each_block(wrap):
    model, x = nn.Linear(5, 2), X.astype(np.float32)

    def f(model, x):
        return {"y": model(x), "best": xp.argmax(x), "none": x[:0]}

    found = wrap(xg.jacobian(f, (0, 1), sparsity="auto"))(model, x)
    assert_close(found["y"][0]["weight"].toarray(), np.kron(np.eye(2), x))
    assert_close(found["y"][1].toarray(), model.weight.value)
    assert (found["y"][0]["weight"].nnz, found["best"][1].nnz, found["none"][1].shape) == (10, 0, (0, 5))


@pytest.mark.parametrize("sparsity", ["auto", np.eye(2)], ids=["auto", "given"])
def test_complex_derivatives(exact_engine, sparsity):
    z = np.array([1 + 2j, -0.5j])

    def jacobian(f, x):
        return xg.jacobian(f, engine=exact_engine, sparsity=sparsity)(x).toarray()

    assert_close(jacobian(xp.exp, z), np.diag(np.exp(z)))
    assert_close(jacobian(lambda z: xp.abs(z) ** 2, z), np.diag(2 * z))
    assert_close(jacobian(lambda x: xp.exp(1j * x), X[:2]), np.diag(1j * np.exp(1j * X[:2])))
    with pytest.raises(ValueError, match="not holomorphic"):
        jacobian(xp.conj, z)


@pytest.mark.parametrize(
    "form",
    [np.ndarray.tolist, scipy.sparse.coo_array, scipy.sparse.lil_matrix, xg.sparse.csr_array, np.ones_like],
)
def test_a_pattern_comes_in_many_forms(form):
    found = xg.jacobian(chain, sparsity=form(chain_jacobian(X)))(X)
    assert_close(found.toarray(), chain_jacobian(X))


def test_an_earlier_result_is_a_pattern_even_where_it_was_zero():
    def f(p):
        return [chain(p["x"]), p["a"] * p["x"]]

    earlier = xg.jacobian(f, sparsity="auto")({"x": 0 * X, "a": 0.0})
    whole = scipy.sparse.block_array([list(row.values()) for row in earlier])
    for pattern in earlier, whole:
        found = xg.jacobian(f, sparsity=pattern)({"x": X, "a": 2.0})
        assert_close(found[0]["x"].toarray(), chain_jacobian(X))
        assert_close(found[1]["a"].toarray(), X[:, None])


@EAGER_AND_COMPILED
@pytest.mark.parametrize(("scale", "dtype"), [(1, np.float32), (1e-20, np.float64), (1e20, np.float64)])
def test_a_pattern_that_is_too_small_is_refused(exact_engine, wrap, scale, dtype):
    jacobian = xg.jacobian(lambda x: scale * chain(x), sparsity=np.eye(4, 5), engine=exact_engine)
    with pytest.raises(ValueError, match="leaves out entries"):
        wrap(jacobian)(X.astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_entries_that_cancel_raise_no_false_alarm(exact_engine, dtype):
    x = np.linspace(0, 3, 2000, dtype=dtype)
    jacobian = xg.jacobian(
        lambda x: xp.sin(x) ** 2 + xp.cos(x) ** 2, sparsity=scipy.sparse.eye_array(2000), engine=exact_engine
    )
    assert abs(jacobian(x)).max() < 1e-6


def test_a_pattern_of_the_wrong_kind_is_refused():
    with pytest.raises(ValueError, match="4 rows and 5 columns"):
        xg.jacobian(chain, sparsity=np.eye(5))(X)
    with pytest.raises(xg.XpgradError, match="structure"):
        xg.jacobian(lambda x: (x, x), sparsity={"x": np.eye(5)})(X)


def test_too_many_entries_or_passes_are_refused():
    x = np.ones(1_000_000)
    with pytest.raises(TooLargeError, match=r"pattern with 1,000,00\d,\d+,000 entries"):
        xg.jacobian(lambda x: x - xp.mean(x), sparsity="auto")(x)
    with pytest.raises(TooLargeError, match="needs reverse mode"):
        xg.jacobian(lambda x: (x, xp.sum(x)), sparsity="auto", engine="forward")(x)


def test_an_infinite_slope_leaves_the_other_entries_alone(exact_engine):
    jacobian = xg.jacobian(lambda x: xp.sqrt(x) + xp.roll(x, 1), engine=exact_engine, sparsity="auto")
    assert_close(jacobian(np.array([0.0, 1, 4])).toarray(), [[np.inf, 0, 1], [1, 0.5, 0], [0, 1, 0.25]])


def test_a_result_may_be_changed_in_place():
    for jacobian in xg.jacobian(chain, sparsity="auto"), compiled(xg.jacobian(chain, sparsity="auto")):
        jacobian(0 * X).eliminate_zeros()
        assert_close(jacobian(X).toarray(), chain_jacobian(X))


@EAGER_AND_COMPILED
def test_it_is_a_matrix_inside_other_transforms(wrap):
    jacobian = xg.jacobian(lambda x: x**3 + xp.roll(x, 1), sparsity="auto")

    def dense(x):
        return np.diag(3 * x**2) + np.roll(np.eye(5), 1, axis=0)

    def uses(x):
        each = xg.vmap(lambda x: jacobian(x).toarray())(xp.stack([x, 2 * x]))
        scanned = xg.scan(lambda x, _: (2 * x, jacobian(x) @ x), x, length=2)[1]
        return xg.sparse.solve(jacobian(x), x), xg.grad(lambda x: jacobian(x).sum())(x), each, scanned

    step, gradient, each, scanned = host(wrap(uses)(X))
    assert_close(step, np.linalg.solve(dense(X), X))
    assert_close(gradient, 6 * X)
    assert_close(each, [dense(X), dense(2 * X)])
    assert_close(scanned, [dense(X) @ X, dense(2 * X) @ (2 * X)])
