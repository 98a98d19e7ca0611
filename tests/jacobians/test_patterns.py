"""A detected pattern holds for all inputs on the path, is no larger than it must be, and is never stale."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled
from xpgrad import nn, xp
from xpgrad.jacobians.sparsity import recording
from xpgrad.nn import functional as F
from xpgrad.testing.op_cases import CASES

N = 6
POINTS = np.random.default_rng(0).normal(size=(40, N))
BAND = np.eye(N) - 2 * np.eye(N, k=1)
IDS = np.array([4, 0, 0, 2, 5, 4])


def stored(matrix):
    return (
        scipy.sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).toarray()
        > 0
    )


def mutated(x):
    y = xp.sin(x)
    y[1:3] *= x[4:]
    y[np.array([0, 5, 0])] = x[:3]
    y[np.array([3])] = x[0]
    for k in (4, 5):
        y[k] += y[k - 1]
    x[::2] = 0
    return y * xp.exp(x)


def indexed_loop(x):
    def step(y, k):
        y[k] = x[k] * x[k - 1]
        return y, None

    return xg.scan(step, xp.zeros(N), xp.arange(1, N))[0]


def counted_loop(x):
    return xg.scan(lambda k, _: (k + 1, x[k] ** 2), 0, length=N)[1]


def written_at_the_largest(x):
    y = xp.sin(x)
    y[xp.argmax(x)] = x[0]
    return y


@xg.custom_vjp
def shifted_gradient(x):
    return x


shifted_gradient.defvjp(lambda x: (x, None), lambda _, g: (xp.roll(g, 1),))


@xg.custom_jvp
def shifted_tangent(x):
    return x


shifted_tangent.defjvp(lambda x, t: (x[0], xp.roll(t[0], 2)))


def nearest(x):
    ids = xg.callback(lambda x: np.argsort(x), xg.stop_gradient(x), out_like=IDS)
    return x[ids] ** 2


# For these, the pattern is just the entries that are not 0 at some point.
TIGHT = {
    "slices": lambda x: x[1:] * x[:-1] + xp.flip(x)[1:],
    "where": lambda x: xp.where(x > 0, xp.roll(x, 1), x**2),
    "fixed where": lambda x: xp.where(xp.arange(N) % 2 == 0, xp.roll(x, 1), x),
    "maximum": lambda x: xp.maximum(x, xp.roll(x, 1)) + xp.clip(xp.roll(x, 3), 0, 1),
    "reductions": lambda x: xp.max(xp.reshape(x, (3, 2)), axis=1) * xp.std(xp.reshape(x, (2, 3)), axis=0),
    "sort": lambda x: xp.sort(xp.reshape(x, (2, 3)), axis=1),
    "sort columns": lambda x: xp.sort(xp.reshape(x, (3, 2)), axis=0),
    "argmax": lambda x: x[xp.argmax(x)] * x[:2],
    "gather": lambda x: x[IDS] * x,
    "segments": lambda x: xg.segment_sum(x**2, IDS, N) + xp.roll(xg.segment_max(x, IDS % 3, 3), 1)[IDS % 3],
    "running": lambda x: xp.concat([xp.cumulative_sum(x[:3]), xp.cumulative_prod(x[3:])]),
    "constant matrix": lambda x: xp.tanh(BAND @ x) @ BAND,
    "constant factor": lambda x: xp.sum(BAND * xp.sin(x[:, None] + x), axis=1),
    "sparse matrix": lambda x: xg.sparse.csr_array(BAND) @ xp.reshape(xp.concat([x, x**2]), (N, 2)),
    "sparse values": lambda x: xg.sparse.coo_array((x, (IDS, np.arange(N))), shape=(N, N)) @ x,
    "einsum": lambda x: xg.einsum("bi,bj->bij", xp.reshape(x, (3, 2)), xp.reshape(x, (3, 2))),
    "solves": lambda x: xp.linalg.solve(xp.reshape(x, (3, 2, 1)) * np.ones(2) + np.eye(2), np.eye(2)[:, :1]),
    "fft": lambda x: xp.abs(xp.fft.fft(xp.reshape(x, (2, 3)))),
    "convolve": lambda x: np.convolve(x, np.array([1.0, 2.0]), "same"),
    "conv2d": lambda x: F.conv2d(xp.reshape(x, (1, 1, 2, 3)), BAND[None, None, :2, :2], padding=1),
    "conv2d kernel": lambda x: F.conv2d(np.ones((1, 2, 2, 4)), xp.reshape(x, (2, 1, 1, 3)), groups=2),
    "transposed conv2d": lambda x: F.conv_transpose2d(
        xp.reshape(x, (1, 1, 2, 3)), np.ones((1, 2, 3, 2)), stride=2
    ),
    "pooling": lambda x: (
        F.max_pool2d(xp.reshape(x, (1, 1, 2, 3)), 2, 1) + F.avg_pool2d(xp.reshape(x, (1, 1, 2, 3)), 2, 1)
    ),
    "pad": lambda x: np.diff(np.pad(x, 2, "reflect"), 2) ** 2,
    "vmap": lambda x: xg.vmap(lambda row: row / xp.linalg.vector_norm(row))(xp.reshape(x, (3, 2))),
    "mutation": mutated,
    "write by value": written_at_the_largest,
    "scan of steps": lambda x: xg.scan(lambda c, _: (xp.sin(c + xp.roll(c, 1)), c), x, length=3)[1],
    "scan that settles": lambda x: xg.scan(lambda c, _: (c * 0.9 + x[0] * 0.1, c), x, length=9)[1],
    "scan of slices": lambda x: xg.scan(lambda c, x: (x, c * x), 1.0, x, reverse=True)[1],
    "scan with indices": indexed_loop,
    "scan with a counter": counted_loop,
    "while with a counter": lambda x: xg.while_loop(
        lambda s: s[0] < 2, lambda s: (s[0] + 1, xp.sin(s[1] + xp.roll(s[1], 1))), (0, x)
    )[1],
    "cond": lambda x: xg.cond(x[0] > 0, lambda: xp.roll(x, 1), lambda: x**2),
    "checkpoint": xg.checkpoint(lambda x: x[1:] * x[:-1]),
    "custom_vjp": lambda x: shifted_gradient(xp.sin(x)),
    "custom_jvp": lambda x: shifted_tangent(xp.sin(x)),
    "custom in a scan": lambda x: xg.scan(lambda c, _: (shifted_gradient(c), None), x, length=2)[0],
    "callback": nearest,
    "stop_gradient": lambda x: x * xg.stop_gradient(xp.sum(x)),
    "gradient": xg.grad(lambda x: xp.sum(xp.sin(x[1:] * x[:-1]))),
}
LOOSE = {
    "while": lambda x: xg.while_loop(lambda y: xp.sum(y**2) < 9, lambda y: y + xp.roll(y, 1) ** 2, x),
    "eigenvalues": lambda x: xp.linalg.eigvalsh(x[:, None] * x + BAND @ BAND.T)[:2],
    "sparse solve": lambda x: xg.sparse.solve(xg.sparse.diags(x**2 + 1) + xg.sparse.csr_array(BAND), x),
    "interp": lambda x: np.interp(x[:2], np.arange(4.0) - 2, x[2:]),
    "root": lambda x: xg.custom_fixed_point(
        lambda y: 0.5 * y + xp.roll(x, 1), xp.zeros(N), lambda g, y: 2 * g(y)
    ),
}


@pytest.mark.parametrize("name", [*TIGHT, *LOOSE])
def test_the_pattern_holds_everywhere(name):
    f = (TIGHT | LOOSE)[name]
    dense = xg.vmap(xg.jacobian(f))(POINTS).reshape(len(POINTS), -1, N)
    anywhere = np.any(dense != 0, axis=0)
    for engine, x, expected in zip([None, "tape"], POINTS, dense):
        found = xg.jacobian(f, sparsity="auto", engine=engine)(x)
        assert_close(found.toarray(), expected, atol=1e-9)
        assert np.array_equal(stored(found), anywhere) if name in TIGHT else stored(found)[anywhere].all()


@pytest.mark.parametrize(
    "name", ["where", "fixed where", "sort", "constant matrix", "mutation", "cond", "callback", "while"]
)
def test_one_trace_serves_every_point(name):
    f = (TIGHT | LOOSE)[name]
    jacobian = compiled(xg.jacobian(f, sparsity="auto"))
    for x in POINTS[:5]:
        assert_close(jacobian(x).toarray(), xg.jacobian(f)(x).reshape(-1, N), atol=1e-9)
    assert np.array_equal(stored(jacobian(x)), stored(xg.jacobian(f, sparsity="auto")(x)))
    assert jacobian.stats.traces == 1


@pytest.mark.parametrize("name", ["where", "sort", "mutation", "scan with indices", "cond", "custom_vjp"])
def test_differences_follow_the_values(name):
    f, x = TIGHT[name], POINTS[0]
    expected = xg.jacobian(xp.sin if name == "custom_vjp" else f)(x).reshape(-1, N)
    assert_close(xg.jacobian(f, sparsity="auto", engine="finite_diff")(x).toarray(), expected, atol=1e-7)


@pytest.mark.parametrize("name", [name for name in TIGHT if "custom" not in name and name != "stop_gradient"])
def test_the_pattern_of_a_hessian_holds(name):
    def loss(x):
        return xp.sum(xp.sin(TIGHT[name](x)))

    found, dense = xg.hessian(loss, sparsity="auto")(POINTS[0]), xg.vmap(xg.hessian(loss))(POINTS[:9])
    assert_close(found.toarray(), dense[0], atol=1e-9)
    assert stored(found)[np.any(dense != 0, axis=0)].all()


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.differentiable])
def test_every_op_gives_its_dense_jacobian(name):
    call = CASES[name].example("float64")
    found, dense = (
        itertools.chain(*xg.jacobian(call.inexact, call.argnums, sparsity=sparsity)(*call.arrays))
        for sparsity in ("auto", None)
    )
    for block, expected in zip(found, dense, strict=True):
        assert_close(block.toarray(), expected.reshape(block.shape), atol=1e-10)


def test_zeros_at_this_point_are_stored():
    jacobian = xg.jacobian(lambda x, a: (a @ x) * xp.roll(x, 1), sparsity="auto")
    assert jacobian(np.zeros(N), np.zeros((N, N))).nnz == N * N
    assert xg.jacobian(lambda x: x * np.array(xg.stop_gradient(x)), sparsity="auto")(np.zeros(N)).nnz == N


@EAGER_AND_COMPILED
def test_a_new_path_has_its_own_pattern(wrap):
    jacobian = wrap(xg.jacobian(lambda x: xp.roll(x, 1) if x[0] > 0 else xp.roll(x, 2), sparsity="auto"))
    for sign, shift in (1, 1), (-1, 2), (1, 1):
        assert_close(jacobian(sign * np.ones(N)).toarray(), np.roll(np.eye(N), shift, axis=0))


@EAGER_AND_COMPILED
@pytest.mark.parametrize("through", ["argument", "cell"])
def test_indices_masks_and_matrices_may_change(wrap, through):
    cells = [nn.Buffer(value) for value in (IDS, IDS > 0, BAND)]

    def f(x, *given):
        ids, mask, matrix = given or [cell.value for cell in cells]
        return x[ids], xp.where(mask, x, 0), matrix @ x + xp.sum(matrix * x, axis=1)

    jacobian = wrap(xg.jacobian(f, sparsity="auto"))
    for changed in (IDS, IDS > 0, BAND), (IDS[::-1], IDS > 0, BAND), (IDS, IDS < 4, BAND.T):
        for cell, value in zip(cells, changed):
            cell.value = value
        found = jacobian(POINTS[0], *(changed if through == "argument" else ()))
        for block, expected in zip(found, [np.eye(N)[changed[0]], np.diag(changed[1]), 2 * changed[2]]):
            assert_close(block.toarray(), expected)


def test_captured_arrays_and_numbers_may_change_in_place():
    ids, matrix, options = IDS.copy(), BAND.copy(), {"shift": np.int64(1)}
    jacobian = xg.jacobian(lambda x: xp.roll(matrix @ x[ids], options["shift"]), sparsity="auto")
    changes = [(ids, 0, 4), (ids, 1, 3), (matrix, (5, 0), 7), (options, "shift", np.int64(2))]
    for holder, key, value in changes:
        holder[key] = value
        expected = np.roll(matrix @ np.eye(N)[ids], options["shift"], axis=0)
        assert_close(jacobian(POINTS[0]).toarray(), expected)


@EAGER_AND_COMPILED
def test_indices_that_could_reach_too_far_are_part_of_the_path(wrap):
    jacobian = wrap(xg.jacobian(xp.sort, sparsity="auto"))
    for x in np.random.default_rng(0).normal(size=(2, 2000)):
        found = jacobian(x)
        assert np.array_equal(found.indices, np.argsort(x)) and np.all(found.data == 1)


@EAGER_AND_COMPILED
def test_the_steps_of_a_large_stencil_loop_are_part_of_the_path(wrap):
    def advected(u, end):
        return xg.while_loop(lambda s: s[0] < end, lambda s: (s[0] + 1, s[1] + xp.roll(s[1], 1)), (0.0, u))[1]

    jacobian, size = wrap(xg.jacobian(advected, sparsity="auto")), 600
    for weights in [1, 3, 3, 1], [1, 4, 6, 4, 1]:
        found = jacobian(np.ones(size), np.array(len(weights) - 1.5))
        assert found.nnz == size * len(weights)
        assert_close(found[[9]].data, weights)
    hessian = wrap(xg.hessian(lambda u, end: xp.sum(advected(u, end) ** 2) / 2, sparsity="auto"))
    assert_close(hessian(np.ones(size), np.array(1.5))[[9]].data, [1, 4, 6, 4, 1])


def test_steps_that_depend_on_the_direction_are_not_part_of_the_path(monkeypatch):
    def solved(b):
        """The x with x = b + (roll(x) - x) / 4. For a constant `b` its first step is the last."""

        def step(state):
            return (new := b + (xp.roll(state[0], 1) - state[0]) / 4), new - state[0]

        return xg.while_loop(lambda s: xp.max(abs(s[1])) > 1e-13, step, (b, xp.ones_like(b)))[0]

    monkeypatch.setattr(recording, "_MOST_FILLED", 0)
    solve = xg.custom_jvp(solved)
    solve.defjvp(lambda p, t: (solve(*p), solved(*t)))
    found = xg.jacobian(solve, sparsity="auto", engine="forward")(np.ones(50))
    assert_close(found[[9]].toarray()[0, :10], 0.8 * 0.2 ** np.arange(9.0, -1, -1), atol=1e-12)


def test_the_steps_of_a_large_elementwise_loop_are_not():
    def roots(a):
        return xg.while_loop(lambda x: xp.max(abs(x * x - a)) > 1e-12, lambda x: (x + a / x) / 2, a)

    jacobian = compiled(xg.jacobian(roots, sparsity="auto"))
    for a in 4.0, 100.0:
        assert_close(jacobian(np.full(600, a)).data, np.full(600, 0.5 / a**0.5))
    assert jacobian.stats.traces == 1
