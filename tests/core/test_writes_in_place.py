"""Small writes reuse one buffer. That must change no number, and make filling an array linear."""

import tracemalloc

import numpy as np
import pytest

import xpgrad as xg
from benchmarks.workloads import BUILDERS
from tests.ad.checks import hessian, numeric_jvp
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.backends.numpy_adapter import NumPyBackend

SHAPE = (4, 6)


def random_key(rng, shape, fancy):
    def entry(size):
        start = int(rng.integers(size))
        return [start, start - size, slice(start, start + 2), slice(start, None, -2), slice(None)][
            rng.integers(5)
        ]

    key = [entry(size) for size in shape]
    for axis in range(len(shape)) if fancy else ():
        if rng.random() < 0.5:
            key[axis] = rng.integers(-shape[axis], shape[axis], 2).tolist()
    return tuple(key)


def random_program(seed):
    """Reads, writes and kept values on one array and its views, in any order."""

    def f(xp, x):
        rng = np.random.default_rng(seed)
        u = (
            xp.zeros(SHAPE, dtype=x.dtype)
            if seed % 2
            else xp.reshape(xp.sin(x[:, None] + xp.arange(8.0)), SHAPE)
        )
        views, kept, total = [u, u.T, xp.reshape(u, (3, 8)), xp.reshape(u, (-1,))], [], x[0] * 0
        for _ in range(25):
            target, source = (views[rng.integers(len(views))] for _ in range(2))
            key, other = (random_key(rng, v.shape, rng.random() < 0.3) for v in (target, source))
            action, weight = rng.integers(8), x[int(rng.integers(3))]
            if action < 2:
                target[key] = xp.sin(xp.sum(source[other])) + weight
            elif action == 2:
                target[key] += weight * xp.cos(target[key])
            elif action == 3:
                target[key] = 0.5
            elif action == 4 and source[other].ndim:
                views.append(source[other])
            elif action == 5:
                kept.append(xp.sin(source[other]) * source[other])
            elif action == 6:
                total = total + xp.sum(source * source) * weight
        return total + sum(xp.sum(xp.sin(v)) for v in views + kept)

    return f


X = np.array([0.3, -0.7, 0.45])


def by_complex_step(f, x=X):
    return np.array([f(np, x + 1e-30j * unit).imag * 1e30 for unit in np.eye(3)])


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_follow_numpy_to_second_order(seed):
    f = random_program(seed)

    def ours(x):
        return f(xp, x)

    expected = by_complex_step(f)
    for engine in ("tape", "forward"):
        value, gradient = xg.value_and_grad(ours, engine=engine)(X)
        assert_close(value, f(np, X))
        assert_close(gradient, expected, 1e-9, 1e-9)
        batched = xg.vmap(xg.grad(ours, engine=engine))(np.stack([X / 2, X]))
        assert_close(batched[1], gradient, 1e-12, 1e-12)
    (curvature,) = numeric_jvp(lambda x: by_complex_step(f, x), [X], [np.ones(3)], 1e-8)
    for engine in ("tape", "forward"):
        gradient = xg.grad(ours, engine=engine)
        assert_close(xg.jvp(gradient, (X,), (np.ones(3),))[1], curvature, 1e-5, 1e-5)
        assert_close(xg.vjp(gradient, X)[1](np.ones(3))[0], curvature, 1e-5, 1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sweep(one_in=3)
def test_random_programs_compiled_and_on_every_backend(seed, backend, exact_engine):
    f = random_program(seed)
    gradient = xg.grad(lambda x: f(xp, x), engine=exact_engine)
    expected = by_complex_step(f)
    for run in (gradient, compiled(gradient)):
        assert_close(run(xg.to(X, backend)), expected, 1e-9, 1e-9)


def test_a_pullback_can_be_called_again_and_compiled():
    f = random_program(3)
    _, pullback = xg.vjp(lambda x: f(xp, x), X)
    expected = by_complex_step(f)
    for run in (pullback, compiled(pullback), pullback):
        assert_close(run(np.array(1.0))[0], expected, 1e-9, 1e-9)


def test_a_loop_body_keeps_the_contents_that_it_read(exact_engine):
    def f(x):
        u = xp.zeros(8)
        u[0], u[1] = x[0], x[1]
        total, _ = xg.scan(lambda total, k: (total + u[k] * u[0], None), 0.0, xp.arange(2))
        u[0] = u[1] = 100
        return total

    assert_close(xg.grad(f, engine=exact_engine)(X), [2 * X[0] + X[1], X[0], 0])


@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
def test_an_overwritten_nan_is_discarded_at_second_order(exact_engine):
    def f(x):
        u = xp.zeros(8)
        u[0], u[1], u[[2, 2]] = xp.sqrt(x[1]), xp.log(x[1]), xp.sqrt(x[1:])
        u[0] = x[0] ** 3
        return u[0] + u[2] ** 4

    assert_close(hessian(f, X, exact_engine, exact_engine), np.diag([6 * X[0], 0, 2]))


def test_printing_a_view_shows_later_writes():
    def f(x):
        head = x[:2]
        x[0] = 5
        assert str(head) == "[ 5.  -0.7]"
        return xp.sum(head)

    assert_close(xg.grad(f)(X), [0, 1, 0])


def by_element(u, k, a):
    u[k, 0] = u[k - 1, 0] * a + 1


def by_row(u, k, a):
    u[k] += u[k - 1] * a + 1


def through_views(u, k, a):
    u.T[0][k] = xp.reshape(u, (-1,))[(k - 1) * u.shape[1]] * a + 1


def by_index_arrays(u, k, a):
    u[[k, k], [0, 1]] += u[[k - 1], [0]] * a + 1


@pytest.mark.parametrize("step", [by_element, by_row, through_views, by_index_arrays])
@pytest.mark.parametrize("engines", ["tape", "forward", "tape tape", "tape forward", "forward tape"])
def test_filling_makes_no_more_whole_arrays_for_more_steps(step, engines, monkeypatch):
    made = []

    def counting(function):
        def counted(*args, **options):
            result = function(*args, **options)
            made.append(np.size(result) >= 400)
            return result

        return counted

    monkeypatch.setattr(NumPyBackend, "copy", counting(NumPyBackend.copy))
    for name in ("full", "where"):
        monkeypatch.setattr(np, name, counting(getattr(np, name)))

    def fill(a, steps):
        u = xp.zeros((200, 2))
        for k in range(1, steps + 1):
            step(u, k, a)
        return u[steps, 0]

    def whole_arrays(steps):
        derivative, polynomial = fill, np.polynomial.Polynomial(np.ones(steps))
        for engine in engines.split():
            derivative, polynomial = xg.grad(derivative, engine=engine), polynomial.deriv()
        made.clear()
        assert_close(derivative(0.9, steps), polynomial(0.9))
        return sum(made)

    assert 0 < whole_arrays(10) == whole_arrays(40)


def test_stiffness_has_one_gradient_buffer_for_its_sliced_array(monkeypatch):
    workload = BUILDERS["stiffness"](np.random.default_rng(0))
    (points,), (neighbours,) = workload.params, workload.data
    sliced_bytes = neighbours.size * 3 * points.itemsize
    gradient = xg.grad(lambda params, ids: workload.loss(xp, None, params, ids))
    gradient([points], neighbours)

    # Whatever makes them, arrays of that size show in the allocator's own record between ops.
    seen, update = set(), xg.core.scratch.Scratch.update

    def watched(scratch, *args, **params):
        update(scratch, *args, **params)
        traces = tracemalloc.take_snapshot().traces
        if scratch.value.shape == (*neighbours.shape, 3):
            seen.add((scratch.value.ctypes.data, sum(trace.size == sliced_bytes for trace in traces)))

    monkeypatch.setattr(xg.core.scratch.Scratch, "update", watched)
    tracemalloc.start()
    try:
        gradient([points], neighbours)
    finally:
        tracemalloc.stop()
    assert [alive for _, alive in seen] == [1]
