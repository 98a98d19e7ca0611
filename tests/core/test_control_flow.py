"""`cond`, `while_loop` and checkpoints against the same functions in Python's own control flow."""

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import hessian
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled, run_python, with_peak_bytes
from xpgrad import nn, xp

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


def grown(x, limit=10.0):
    """x[0] times the least power of x[1] that takes it past `limit`."""
    _, value = xg.while_loop(lambda s: s[1] <= limit, lambda s: (s[0] + 1, s[1] * x[1]), (0, x[0]))
    return value


def growth(x, limit=10.0):
    """The gradient and Hessian of `grown`."""
    a, r = x
    n = max(0, int(np.floor(np.log(limit / a) / np.log(r))) + 1)
    mixed = n * r ** (n - 1)
    return [r**n, a * mixed], [[0, mixed], [mixed, a * n * (n - 1) * r ** (n - 2)]]


POINTS = np.array([[1.0, 3.0], [20.0, 2.0], [0.7, 1.05], [4.0, 2.6]])


@EAGER_AND_COMPILED
def test_while_loop_for_any_number_of_steps_from_one_trace(wrap, exact_engine, backend):
    gradient = wrap(xg.grad(grown, engine=exact_engine))
    for x in POINTS:
        assert_close(gradient(xg.to(x, backend)), growth(x)[0])
    assert wrap is not compiled or gradient.stats.traces == 1


@EAGER_AND_COMPILED
def test_while_loop_by_differences(wrap):
    x = POINTS[0].astype(np.float32)
    assert_close(wrap(xg.grad(grown, engine="finite_diff"))(x), growth(POINTS[0])[0], 1e-6)


@pytest.mark.parametrize("steps", [31, 32, 33, 64, 1000, 4097])
def test_compiled_reverse_mode_undoes_each_step_at_its_own_state(steps):
    def last(x, count):
        return xg.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, xp.sin(s[1])), (0, x))[1]

    state, slope = 1.0, 1.0
    for _ in range(steps):
        state, slope = np.sin(state), slope * np.cos(state)
    assert_close(compiled(xg.grad(last))(np.array(1.0), np.array(steps)), slope)


@EAGER_AND_COMPILED
@pytest.mark.parametrize("outer", ["tape", "forward"])
def test_while_loop_to_second_order(wrap, outer, exact_engine):
    gradient = xg.grad(grown, engine=exact_engine)
    row = wrap(xg.grad(lambda x: gradient(x)[1], engine=outer))
    for x in POINTS[:3]:
        assert_close(row(x), growth(x)[1][1])


@EAGER_AND_COMPILED
def test_examples_of_a_batch_stop_at_different_steps(wrap, exact_engine, backend):
    chosen = POINTS[[0, 1, 3]]
    points, expected = xg.to(chosen, backend), [growth(x)[0] for x in chosen]
    assert_close(wrap(xg.vmap(xg.grad(grown, engine=exact_engine)))(points), expected)
    assert_close(wrap(xg.grad(lambda xs: xp.sum(xg.vmap(grown)(xs)), engine=exact_engine))(points), expected)


@EAGER_AND_COMPILED
def test_while_loop_inside_scan_and_two_vmaps(wrap, exact_engine):
    def total(xs):
        return xg.scan(lambda sum, x: (sum + grown(x), None), 0.0, xs)[0]

    expected = np.array([growth(x)[0] for x in POINTS])
    assert_close(wrap(xg.grad(total, engine=exact_engine))(POINTS), expected)
    twice = xg.vmap(xg.vmap(xg.grad(grown, engine=exact_engine)))
    assert_close(wrap(twice)(POINTS.reshape(2, 2, 2)), expected.reshape(2, 2, 2))


@EAGER_AND_COMPILED
def test_a_finished_example_meets_no_error_and_spreads_no_nan(wrap, exact_engine):
    def walk(weight, table, start):
        def step(state):
            k, total = state
            return k + 1, total + (weight @ xp.sqrt(table[k])[None])[0]

        return xg.while_loop(lambda s: s[0] < 3, step, (start, 0.0))[1]

    def loss(weight, tables, starts):
        return xp.sum(xg.vmap(walk, (None, 0, 0))(weight, tables, starts))

    tables, starts = np.array([[1.0, 4, 9], [-1, -1, 16], [-1, -1, -1]]), np.array([0, 2, 3])
    assert_close(wrap(xg.grad(loss, engine=exact_engine))(np.ones((1, 1)), tables, starts), [[10]])


@EAGER_AND_COMPILED
def test_while_loop_fills_a_buffer_and_writes_cells(wrap, backend):
    calls = xg.to(nn.Buffer(np.array(0)), backend)

    def squares(x, count):
        def step(state):
            k, buffer = state["k"], state["buffer"]
            buffer[k] = x * k * k
            calls.value += 1
            return {"buffer": buffer, "k": k + 1}

        return xg.while_loop(lambda s: s["k"] < count, step, {"k": 0, "buffer": xp.zeros(4)})["buffer"]

    with xg.use_backend(backend):
        assert_close(wrap(squares)(*xg.to((np.array(2.0), np.array(3)), backend)), [0, 2, 8, 0])
    assert_close(calls.value, 3)


@pytest.mark.filterwarnings("error")
def test_the_other_branch_may_fail_on_plain_values():
    table = np.array([1.0, -2.0])
    assert [xg.cond(k < 1, lambda k=k: np.sqrt(table[k]), lambda: 0.0) for k in range(3)] == [1, 0, 0]
    with pytest.raises(IndexError):
        xg.cond(True, lambda: table[2], lambda: 0.0)


def test_python_numbers_stay_numbers():
    assert xg.while_loop(lambda n: n < 100, lambda n: n * 3, 1) == 243
    assert type(found := xg.cond(False, lambda: 1, lambda: 2.5)) is float and found == 2.5


def test_a_loop_behind_a_guard_that_fails_does_not_run():
    f = compiled(lambda x: xg.while_loop(lambda v: v < 100, lambda v: v * 2, x) if x > 0 else x)
    assert [f(np.array(x)) for x in (3.0, -3.0, 5.0)] == [192, -3, 160]


def test_ctrl_c_ends_a_compiled_loop():
    program = """
        import _thread, signal, threading, numpy as np, xpgrad as xg
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts by ignoring it.
        f = xg.jit(lambda x: xg.while_loop(lambda v: v > 0, lambda v: v + 1, x))
        f(np.array(-1.0))
        try:
            threading.Timer(0.2, _thread.interrupt_main).start()
            f(np.array(1.0))
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(program, timeout=120).strip() == "stopped"


def with_operands(x):
    return xg.cond(x[0] > 0, lambda v: xp.sqrt(v[0]) * v[1], lambda v: xp.sum(v * v), x)


def with_closures(x):
    return xg.cond(x[0] > 0, lambda: xp.sqrt(x[:1]) @ x[1:], lambda: xp.sum(x * x))


BRANCH_POINTS = np.array([[4.0, 3.0], [-1.0, 2.0], [0.0, 1.0]])
BRANCH_SLOPES = [[0.75, 2], [-2, 4], [0, 2]]


@EAGER_AND_COMPILED
@pytest.mark.parametrize("f", [with_operands, with_closures])
@pytest.mark.sweep(one_in=3)
def test_only_the_chosen_branch_has_a_derivative(f, wrap, exact_engine, backend):
    gradient, points = xg.grad(f, engine=exact_engine), xg.to(BRANCH_POINTS, backend)
    run = wrap(gradient)
    for k, slope in enumerate(BRANCH_SLOPES):
        assert_close(run(points[k, :]), slope)
    assert wrap is not compiled or run.stats.traces == 1
    assert_close(wrap(xg.vmap(gradient))(points), BRANCH_SLOPES)
    assert_close(wrap(xg.grad(lambda xs: xp.sum(xg.vmap(f)(xs)), engine=exact_engine))(points), BRANCH_SLOPES)


@pytest.mark.parametrize("f", [with_operands, with_closures])
def test_cond_to_second_order_on_every_pair_of_engines(f, engine, exact_engine):
    assert_close(hessian(f, BRANCH_POINTS[0], engine, exact_engine), [[-3 / 32, 0.25], [0.25, 0]], 1e-7, 1e-9)
    assert_close(hessian(f, BRANCH_POINTS[1], exact_engine, engine), 2 * np.eye(2), 1e-7, 1e-7)


@EAGER_AND_COMPILED
def test_the_other_branch_does_not_run_even_on_captured_values(wrap, exact_engine):
    def f(matrix, k):
        return xg.cond(
            k < 2, lambda: xp.sum(xp.linalg.solve(matrix, matrix[k] * 0 + 1)), lambda: matrix[0, 0]
        )

    gradient = wrap(xg.grad(f, engine=exact_engine))
    assert_close(gradient(np.ones((2, 2)), np.array(5)), [[1, 0], [0, 0]])
    assert_close(gradient(np.eye(2), np.array(1)), -np.ones((2, 2)))


@EAGER_AND_COMPILED
def test_branches_return_trees_and_write_their_own_cells(wrap):
    first, second = nn.Buffer(np.array(0.0)), nn.Buffer(np.array(0.0))

    def left(x):
        first.value += 1
        x[0] = 7
        return {"a": x, "b": 1, "name": "same"}

    def right(x):
        second.value += x[0]
        return {"name": "same", "b": x[1], "a": -x}

    f, x = wrap(lambda pred, x: xg.cond(pred, left, right, x)), np.array([2, 3], np.float32)
    found = [f(np.array(pred), x) for pred in (True, False, False)]
    assert [(r["a"].tolist(), r["b"], r["name"]) for r in found[:2]] == [
        ([7, 3], 1, "same"),
        ([-2, -3], 3, "same"),
    ]
    assert (first.value, second.value, found[0]["b"].dtype, x.tolist()) == (1, 4, np.float32, [2, 3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: xg.cond(x > 0, abs, abs, x), "must be one boolean"),
        (lambda x: xg.cond(True, abs, xp.sum, x), r"float64\[2\] where the other returns float64\[\]"),
        (lambda x: xg.cond(True, abs, xp.isnan, x), "one shape and dtype"),
        (lambda x: xg.cond(True, abs, lambda x: (x, x), x), "one structure"),
        (lambda x: xg.cond(True, lambda: "a", lambda: "b"), "only between arrays and numbers"),
        (lambda x: xg.cond(True, x, x), "two functions"),
        (lambda x: xg.while_loop(lambda v: None, abs, x), "must be a boolean"),
        (lambda x: xg.while_loop(xp.any, lambda v: v[1:], x), "enters the body of the loop as"),
        (lambda x: xg.while_loop(lambda s: s[0] < 1, lambda s: s[0], (0, x)), "must have the structure"),
        (lambda x: xg.while_loop(xp.any, lambda v: v * 0 if v[0] else v, x), "xg.cond"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(xg.XpgradError, match=message):
        call(np.ones(2))


@EAGER_AND_COMPILED
def test_a_checkpoint_repeats_random_numbers_and_writes_once(wrap, exact_engine, backend):
    def gradient_with(decorate):
        xg.seed(1)
        model = xg.to(nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.5), nn.Linear(8, 1)), backend)
        calls = xg.to(nn.Buffer(np.array(0)), backend)

        def block(m, x, *, scale):
            calls.value += 1
            return m(x) * scale

        def loss(m, x):
            return xp.sum(decorate(block)(m, x, scale=2.0) * decorate(m)(x))

        found = wrap(xg.grad(loss, engine=exact_engine))(model, xg.to(np.ones((2, 3), np.float32), backend))
        assert_close(calls.value, 1)
        return xg.to(found, "numpy")

    plain, found = gradient_with(lambda f: f), gradient_with(xg.checkpoint)
    assert np.any(plain["0.weight"])
    for name, expected in plain.items():
        assert_close(found[name], expected, 1e-4, 1e-6)


@EAGER_AND_COMPILED
def test_a_checkpointed_function_may_branch_and_write_to_its_argument(wrap, engine):
    @xg.checkpoint
    def bend(y):
        if xp.sum(y * y) > 2:
            y[0] *= y[1]
        return xp.sum(y[y > 0])

    def f(x):
        y = x * 1
        return bend(y) + y[0]

    gradient = wrap(xg.grad(f, engine=engine))
    assert_close(gradient(np.array([2.0, 3.0, -1.0])), [6, 5, 0], 1e-7, 1e-9)
    assert_close(gradient(np.array([0.5, -0.5, 0.5])), [2, 0, 1], 1e-7, 1e-9)


def peak_bytes(run, *args):
    return with_peak_bytes(run, *args)[1]


@pytest.mark.parametrize("through", ["argument", "closure"])
def test_checkpoints_keep_their_inputs_alone(through):
    def block(x):
        for _ in range(30):
            x = xp.sin(x)
        return x

    def deep(x, decorate):
        for _ in range(10):
            x = decorate(block)(x) if through == "argument" else decorate(lambda x=x: block(x))()
        return xp.sum(x)

    x, gradient = np.ones(10_000), xg.grad(deep)
    assert_close(gradient(x, xg.checkpoint), gradient(x, lambda f: f))
    assert peak_bytes(gradient, x, xg.checkpoint) < peak_bytes(gradient, x, lambda f: f) / 4


@EAGER_AND_COMPILED
@pytest.mark.parametrize("length", [0, 3, 16, 23])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_checkpointed_scan_changes_no_number(length, reverse, wrap, exact_engine):
    def loss(rate, xs, checkpoint):
        last, ys = xg.scan(
            lambda c, x: (xp.sin(c * rate + x), c), 0.0, xs, reverse=reverse, checkpoint=checkpoint
        )
        return last + xp.sum(ys * xp.arange(length))

    run, xs = xg.value_and_grad(loss, (0, 1), engine=exact_engine), np.linspace(0, 1, length)
    (value, found), (plain, expected) = wrap(run)(0.9, xs, True), run(0.9, xs, False)
    for a, b in zip((value, *found), (plain, *expected)):
        assert_close(a, b)


def test_a_checkpointed_scan_peaks_below_a_tenth():
    def loss(x, checkpoint):
        return xp.sum(xg.scan(lambda c, _: (xp.sin(c), None), x, length=10_000, checkpoint=checkpoint)[0])

    x, gradient = np.ones(200), xg.grad(loss)
    assert peak_bytes(gradient, x, True) < peak_bytes(gradient, x, False) / 10


@pytest.mark.parametrize(
    "same",
    [
        lambda y: xg.cond(y[0] > 0, lambda: y, lambda: -y),
        lambda y: xg.cond(y[0] < 0, lambda: -y, lambda: y[:]),
        xg.checkpoint(lambda y: y),
        xg.checkpoint(lambda y: y[:]),
    ],
)
def test_a_write_to_a_result_leaves_what_it_came_from_alone(same, engine):
    def f(x):
        y = 2 * x
        same(y)[0] = 0
        return xp.sum(y * y)

    assert f(np.ones(2)) == 8
    assert_close(xg.grad(f, engine=engine)(np.ones(2)), [8, 8], rtol=1e-6)
