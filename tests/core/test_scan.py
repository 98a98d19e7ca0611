"""`scan` against a Python loop."""

import itertools

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches, numeric_grad, numeric_jvp
from tests.helpers import assert_close, compiled, host
from xpgrad import xp
from xpgrad.nn import functional as F


def python_scan(f, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for step in range(len(xs))[:: -1 if reverse else 1]:
        carry, ys[step] = f(carry, xs[step])
    return carry, np.stack(ys)


def recurrent(xp, scan, w, xs):
    def step(h, x):
        h = xp.tanh(w * h + x)
        return h, h * x

    last, ys = scan(step, w, xs)
    return xp.sum(last) + xp.sum(ys**2)


def backwards(xp, scan, w, xs):
    last, ys = scan(lambda h, x: (xp.sin(h) * x + w, h), xs[0, :], xs, reverse=True)
    return xp.sum(last * ys[0, :] + ys[1, :])


def number_as_carry(xp, scan, w, xs):
    (total, count), ys = scan(lambda c, x: ((c[0] * w + x, c[1] + 1), x * c[1]), (0, 0), xs)
    return xp.sum(total**2) / count + xp.sum(xp.sin(ys))


def shifting(xp, scan, w, xs):
    """A derivative takes two steps to reach the last part of the carry."""
    ones = xp.ones_like(w)
    last, ys = scan(
        lambda c, x: ({"a": w * x, "b": c["a"], "c": c["b"] * c["c"]}, c["c"]), dict.fromkeys("abc", ones), xs
    )
    return xp.sum(last["c"] * last["a"]) + xp.sum(ys)


def forgetting(xp, scan, w, xs):
    return xp.sum(scan(lambda c, x: (xp.ones_like(c), xp.sin(c * x)), w, xs)[1])


def passing_through(xp, scan, w, xs):
    last, ys = scan(lambda c, x: (c, w), xs[1, :], xs)
    return xp.sum(last * ys**2)


def nested(xp, scan, w, xs):
    def outer(h, row):
        total, ys = scan(lambda c, x: (xp.sin(c + x * w[0]), c * h[1]), h[0], row)
        return ys + total * w, total

    last, totals = scan(outer, w, xs)
    return xp.sum(last) * xp.sum(totals)


def indexing(xp, scan, w, xs):
    def step(buffer, k):
        buffer = xp.asarray(buffer, copy=True)
        buffer[k % 2] = buffer[(k + 1) % 2] * xs[k, 0]
        return buffer, buffer[0]

    last, ys = scan(step, w, xp.arange(3))
    return xp.sum(last**2) + xp.sum(ys)


def using_captures_alone(xp, scan, w, xs):
    """Some ops in the body have no operand that belongs to it, and their rules make new arrays."""
    ids, ones = xp.asarray([1, 1]), xp.ones(1, dtype=w.dtype)

    def step(h, x):
        return h * w[ids] + x * xp.concat([w[:1], ones]) + xp.prod(xs), h

    last, ys = scan(step, w, xs)
    return xp.sum(last * ys)


LOOPS = [
    using_captures_alone,
    recurrent,
    backwards,
    number_as_carry,
    shifting,
    forgetting,
    passing_through,
    nested,
    indexing,
]
each_loop = pytest.mark.parametrize("loop", LOOPS)
W, XS = np.array([0.6, -0.8]), np.array([[0.3, 1.1], [-0.7, 0.4], [0.9, -1.2]])


def both(loop):
    return (lambda w, xs: loop(xp, xg.scan, w, xs)), (lambda w, xs: loop(np, python_scan, w, xs))


@each_loop
@pytest.mark.sweep(one_in=3)
def test_values_and_gradients(loop, exact_engine, backend):
    f, reference = both(loop)
    expected = [reference(W, XS), *numeric_grad(reference, W, XS)]
    run = xg.value_and_grad(f, (0, 1), engine=exact_engine)
    for call in (run, compiled(run)):
        value, gradients = call(*xg.to((W, XS), backend))
        assert_matches([value, *gradients], expected, 1e-8, backend)


@each_loop
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_one_argument_at_a_time(loop, engine, dtype):
    f, reference = both(loop)
    for number, expected in enumerate(numeric_grad(reference, W, XS)):
        found = xg.grad(f, number, engine=engine)(W.astype(dtype), XS.astype(dtype))
        assert_matches(found, expected.astype(dtype), 1e-7 if dtype is np.float64 else 1e-4)


@each_loop
@pytest.mark.parametrize("backend", ["numpy", "strict:device1"])
def test_second_order(loop, backend):
    f, reference = both(loop)
    direction = W[::-1], XS[::-1]
    expected = numeric_jvp(lambda *x: numeric_grad(reference, *x, step=1e-4), (W, XS), direction, 1e-4)
    point, direction = xg.to(((W, XS), direction), backend)
    for inner in ("tape", "forward"):
        gradient = xg.grad(f, (0, 1), engine=inner)
        assert_matches(xg.jvp(gradient, point, direction)[1], expected, 1e-5, backend)
        assert_matches(xg.vjp(gradient, *point)[1](direction), expected, 1e-5, backend)


@each_loop
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
@pytest.mark.sweep(one_in=3)
def test_under_vmap_in_either_order(loop, axes, backend):
    f, reference = both(loop)
    args = [x if axis is None else np.stack([x, 0.5 - x]) for x, axis in zip((W, XS), axes)]

    def looped(*args):
        return np.array(
            [reference(*[x if a is None else x[k] for x, a in zip(args, axes)]) for k in range(2)]
        )

    expected, moved = numeric_grad(lambda *args: looped(*args).sum(), *args), xg.to(args, backend)
    assert_matches(xg.vmap(f, axes)(*moved), looped(*args), 1e-12, backend)
    assert_matches(
        xg.grad(lambda *xs: xp.sum(xg.vmap(f, axes)(*xs)), (0, 1))(*moved), expected, 1e-8, backend
    )
    each = host(xg.vmap(xg.grad(f, (0, 1)), axes)(*moved))
    assert_matches([g.sum(0) if axis is None else g for g, axis in zip(each, axes)], expected, 1e-8)


def test_trees_in_and_out(backend):
    xs = xg.to({"a": XS, "b": (np.arange(3), None)}, backend)
    last, ys = xg.scan(lambda c, x: ([c[0] + x["a"]], {"k": x["b"][0] * 2, "one": 1.0}), [0.0], xs)
    assert_matches(
        [last[0], ys["k"], ys["one"]], [XS.sum(0), np.array([0, 2, 4]), np.ones(3)], 1e-15, backend
    )


def test_no_steps(engine, backend):
    def f(w, xs):
        last, ys = xg.scan(lambda h, x: (h * x * w, h + x), w, xs)
        assert ys.shape == (0, 2)
        return xp.sum(last**2) + xp.sum(ys)

    gradient = xg.grad(f, (0, 1), engine=engine)
    assert_matches(gradient(*xg.to((W, XS[:0]), backend)), [2 * W, XS[:0]], 1e-8, backend)


def test_no_steps_with_a_single_precision_constant_as_carry(engine):
    def f(w):
        return xp.sum(xg.scan(lambda h, _: (h * w, None), xp.ones(2, dtype=xp.float32), length=0)[0] * w)

    assert_matches(xg.grad(f, engine=engine)(W.astype(np.float32)), np.ones(2, np.float32), 1e-4)


def test_a_python_scalar_carry_acts_as_in_a_python_loop():
    assert xg.scan(lambda c, _: (c * 2, None), 1, length=5) == (32, None)
    assert xg.scan(lambda c, _: (c / 2, None), 1, length=2) == (0.25, None)
    assert xg.scan(lambda c, x: (c + x, None), 0.0, np.ones(3, np.float32))[0].dtype == np.float32
    assert_close(xg.scan(lambda c, x: (x, c), 0.5, np.arange(3.0))[1], [0.5, 0, 1])


def test_the_body_is_traced_a_fixed_number_of_times_however_long_the_loop():
    calls = []

    def f(w):
        return xg.scan(lambda c, _: (calls.append(1) or c * w, None), w, length=500)[0]

    assert_close(xg.grad(f)(1.001), 501 * 1.001**500)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xg.scan(lambda c, x: (c, x), 0.0), "number of steps"),
        (lambda: xg.scan(lambda c, x: (c, x), 0.0, (W, XS)), "number of steps"),
        (lambda: xg.scan(lambda c, x: (c, x), 0.0, W, length=3), "number of steps"),
        (lambda: xg.scan(lambda c, x: (c, x), 0.0, length=-1), "number of steps"),
        (lambda: xg.scan(lambda c, x: (c, x), 0.0, length=2.0), "length must be an integer"),
        (lambda: xg.scan(lambda c, x: c + x, 0.0, W), "must return a pair"),
        (lambda: xg.scan(lambda c, x: ((c, c), x), 0.0, W), "structure"),
        (lambda: xg.scan(lambda c, x: (c[:1], x), W, W), r"float64\[2\] and leaves it as float64\[1\]"),
        (lambda: xg.scan(lambda c, x: (c + x, x), np.float32(0), W), "float32.*float64"),
        (lambda: xg.scan(lambda c, x: (x, c), 0.5, np.arange(2)), "float64.*int64"),
        (lambda: xg.scan(lambda c, x: (0.5, c), np.array(1), W), "int64.*float64"),
        (lambda: xg.scan(lambda c, x: (x, c), 1000, np.ones(2, np.int8)), "does not fit in int8"),
        (lambda: xg.scan(lambda c, x: (c if x > 0 else -c, x), W, W), r"xp\.where"),
    ],
)
def test_errors(call, message):
    with pytest.raises(xg.XpgradError, match=message):
        call()


def noisy(xp, scan, dropout, x):
    h = xp.zeros(4, dtype=x.dtype)
    h[1:3] = dropout(x[0, 1:3]) ** 2

    def step(h, row):
        h = xp.tanh(h + dropout(row))
        return h, xp.sum(h * row)

    last, ys = scan(step, h, x)
    ys[:2] = ys[1:] * last[:2]
    return xp.sum(dropout(ys) ** 2) + xp.sum(last)


def test_compiled_batched_gradients_of_a_function_that_scans_writes_and_drops_out(exact_engine, backend):
    xs = np.random.default_rng(0).normal(size=(2, 3, 4))
    gradient = xg.grad(lambda x: noisy(xp, xg.scan, lambda x: F.dropout(x, 0.3), x), engine=exact_engine)
    run = compiled(xg.vmap(gradient))
    xg.seed(7)
    found = [run(xg.to(xs, backend)) for _ in range(2)]

    # The same stream, drawn eagerly. All examples of one call share its draws.
    xg.seed(7)
    calls = [[F.dropout(np.ones(size), 0.3) for size in (2, 4, 4, 4, 3)] for _ in found]
    assert all(0 < np.mean(np.concatenate(scales) == 0) < 1 for scales in calls)
    assert not np.array_equal(*map(np.concatenate, calls))
    for gradients, scales in zip(found, calls):
        draws = itertools.cycle(scales)

        def reference(x, draws=draws):
            return noisy(np, python_scan, lambda x: x * next(draws), x)

        assert_matches(gradients, np.stack([numeric_grad(reference, x)[0] for x in xs]), 1e-8, backend)
    assert run.stats.traces == 1
