"""Cutting at gathers, and compiling repeated calls, change no result. The size limits are lowered here."""

import functools

import numpy as np
import pytest

import xpgrad as xg
from benchmarks.bundle import projected, scene
from tests.helpers import assert_close, compiled
from xpgrad import nn, xp
from xpgrad.jacobians.sparsity import blocks, gathers
from xpgrad.jacobians.sparsity import compiled as repeated

RANDOM = np.random.default_rng(0)
X, EDGES = RANDOM.normal(size=(7, 4)), RANDOM.integers(7, size=(2, 30))


@pytest.fixture(autouse=True)
def uses(monkeypatch):
    """The name of each fast path that gave a result."""
    for module, name in (blocks, "_WORTH_CUTTING"), (repeated, "_LEAST_ELEMENTS"), (repeated, "_LEAST_WORK"):
        monkeypatch.setattr(module, name, 0)
    repeated._family.cache_clear()
    found = []

    def watch(holder, name, label):
        def watched(*args, original=getattr(holder, name)):  # noqa: B008
            if (result := original(*args)) is not None:
                found.append(label)
            return result

        monkeypatch.setattr(holder, name, watched)

    watch(gathers, "in_own_columns", "cut")
    watch(repeated._Family, "function_for", "compiled")
    return found


def assert_is_jacobian(found, f, x, *args):
    assert_close(found.toarray(), xg.jacobian(f)(x, *args).reshape(found.shape), atol=1e-12)


def test_bundle_adjustment(uses):
    cameras, points, camera_of, point_of, seen = scene(40, 3, 12)

    def residuals(cameras, points):
        return projected(xp, cameras[camera_of], points[point_of]) - seen

    found = compiled(xg.jacobian(residuals, (0, 1), sparsity="auto"))(cameras, points)
    for block, dense in zip(found, xg.jacobian(residuals, (0, 1))(cameras, points)):
        assert_close(block.toarray(), dense.reshape(block.shape), atol=1e-10)
    assert [block.nnz for block in found] == [80 * 9, 80 * 3] and uses == ["cut"]


def lengths(x, edges):
    return xp.sum(xp.sin(x[edges[0]] - 2 * x[edges[1]]), axis=1)


CUT = {
    "repeated columns": lengths,
    "views and gathers of gathers": lambda x, edges: xp.prod(x.T[::-1].T[edges[0]][edges[1]], axis=1),
    "also used whole": lambda x, edges: xp.concat([lengths(x, edges), x[:, 0] ** 2]),
    "by vmap": lambda x, edges: xg.vmap(lambda k: xp.prod(x[k]))(edges[0]),
    "a held gather": lambda x, edges: lengths(x, edges) * xg.stop_gradient(x[edges[1], 0]),
}


@pytest.mark.parametrize("name", CUT)
def test_a_cut_follows_changing_indices(name, uses):
    jacobian = compiled(xg.jacobian(CUT[name], sparsity="auto"))
    for x, edges in (X, EDGES), (X, 6 - EDGES), (2 * X, EDGES):
        assert_is_jacobian(jacobian(x, edges), CUT[name], x, edges)
    assert uses == ["cut"] * jacobian.stats.traces == ["cut", "cut"]


def test_a_cut_on_a_device_can_be_differentiated(backend, uses):
    def total(x, edges, sparsity):
        jacobian = xg.jacobian(lengths, sparsity=sparsity)(x, edges)
        return xp.sum((jacobian.data if sparsity else jacobian) ** 2)

    found = compiled(xg.grad(total))(*xg.to((X, EDGES), backend), "auto")
    assert_close(found, xg.grad(total)(X, EDGES, None))
    assert uses == ["cut"]


def test_indices_from_floats_are_not_cut_or_guarded(uses):
    def f(x, keys):
        return xp.prod(x[xp.argsort(keys) % 7], axis=1)

    jacobian = compiled(xg.jacobian(f, sparsity="auto"))
    for keys in RANDOM.normal(size=(2, 30)):
        assert_is_jacobian(jacobian(X, keys), f, X, keys)
    assert jacobian.stats.traces == 1 and not uses


def test_a_repeated_call_sees_every_change(uses):
    edges, mask, matrix, scale = EDGES.copy(), np.arange(30) % 2 == 0, np.eye(30), nn.Buffer(np.ones(30))

    def f(x, weights):
        return matrix @ xp.where(mask, lengths(x, edges), 0) * scale * weights

    def check(weights):
        found = xg.jacobian(f, sparsity="auto")(X, weights)
        assert_is_jacobian(found, f, X, weights)
        return found

    first, second = check(np.zeros(30)), check(np.ones(30))
    assert np.array_equal(first.indices, second.indices) and np.array_equal(first.indptr, second.indptr)
    scale.value = np.arange(1.0, 31)
    for array, key, value in (matrix, (0, 0), 3), (matrix, (1, 2), 1), (mask, 1, True), (edges, (0, 2), 6):
        array[key] = value
        check(np.ones(30))
    # The last change was one too many to compile for.
    assert uses.count("compiled") == 4


def test_state_and_other_results_are_kept(uses):
    calls = nn.Buffer(np.zeros(1))

    def f(x):
        calls.value += 1
        return xp.sum(x**3 * calls), {"top": xp.max(x)}

    for count in 1, 2, 3:
        found, aux = xg.hessian(f, has_aux=True, sparsity="auto")(X)
        assert_close(found.toarray(), np.diag(6 * count * X.ravel()))
        assert aux == {"top": X.max()} and calls.value == count
    assert uses == ["compiled"] * 2


def test_python_that_needs_values_runs_op_by_op(uses):
    def f(x):
        try:
            return x**2 if x[0, 0] > 0 else -x
        except Exception:
            return 0 * x

    for x in abs(X), abs(X), -abs(X):
        assert_is_jacobian(xg.jacobian(f, sparsity="auto")(x), f, x)
    assert not uses


def test_a_function_may_keep_the_arrays_that_it_makes(uses):
    weights = functools.cache(lambda n: xp.ones(n) + xp.arange(n))
    jacobian = xg.jacobian(lambda x: x**2 * weights(x.shape[1]), sparsity="auto")
    for _ in range(2):
        assert_close(jacobian(X).diagonal(), (2 * X * [1, 2, 3, 4]).ravel())
    assert uses == ["compiled"]


def test_a_repeated_call_still_traps_floating_point_errors():
    jacobian = xg.jacobian(xp.log, sparsity="auto")
    with np.errstate(invalid="raise"):
        assert_close(jacobian(abs(X)).diagonal(), 1 / abs(X).ravel())
        with pytest.raises(FloatingPointError):
            jacobian(X)
