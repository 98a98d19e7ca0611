"""`jit(f)` behaves as `f`: variants, guards, arguments and falling back."""

import pickle
import threading
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import nn, xp
from xpgrad.compiler.jit import MOST_VARIANTS

X = np.array([1.0, -2.0, 3.0])


def test_it_traces_once_for_each_shape_and_dtype(backend):
    f = compiled(lambda x: xp.sum(x * x))
    for x in (X, -X, X[:2], X.astype("f4"), X):
        result = f(xg.to(x, backend))
        assert xg.backend_of(result).name == backend
        assert_close(result, np.sum(x * x))
    assert f.stats.traces == 3
    assert (f.stats.kernels > 0) == (backend != "strict")


def test_a_recreated_lambda_costs_a_trace_and_no_compile():
    functions = [compiled(lambda x, c=c: xp.cos(x) * c + 0.125) for c in (X, 2 * X)]
    assert_close(functions[0](X), np.cos(X) * X + 0.125)
    assert_close(functions[1](X), np.cos(X) * 2 * X + 0.125)
    assert [f.stats.compiles for f in functions] == [1, 0]


def test_a_failed_guard_traces_the_other_path(backend):
    f = compiled(lambda x: x * 2 if xp.sum(x) > 0 else x - int(xp.max(x)))
    for x, expected in [
        (X, 2 * X),
        (-X, -X - 2),
        (2 * X, 4 * X),
        (-1.1 * X, -1.1 * X - 2),
        (-2 * X, -2 * X - 4),
    ]:
        assert_close(f(xg.to(x, backend)), expected)
    assert f.stats.traces == 3


def test_a_while_loop_on_a_value():
    def halve(x):
        while xp.max(x) > 1:
            x = x / 2
        return x

    f = compiled(halve)
    for scale in (1, 5, 0.1, 1, 5):
        assert_close(f(scale * X), halve(scale * X))
    assert f.stats.traces == 3


def test_a_mask_guards_on_how_many_it_selects(backend):
    f = compiled(lambda x: x[x > 0] * 2)
    for x in (X, X[::-1].copy(), -X, -abs(X), X):
        assert_close(f(xg.to(x, backend)), x[x > 0] * 2)
    assert f.stats.traces == 3


def test_code_behind_a_failed_guard_does_not_raise(backend):
    f = compiled(lambda x, i: x[i] if i < 3 else x[0] * 0)
    assert [float(f(*xg.to((X, np.array(i)), backend))) for i in (1, 7, 2)] == [-2, 0, 3]
    with pytest.raises(IndexError, match=r"Index -9 .*test_jit\.py"):
        f(*xg.to((X, np.array(-9)), backend))


def test_writes_commit_after_the_last_guard(backend):
    count = nn.Buffer(xg.to(np.array(0), backend))

    @compiled
    def f(x):
        count.value = count + 1
        x += 1
        return 1.0 if x[0] > 2 else -1.0

    x = xg.to(np.zeros(2), backend)
    assert [f(x) for _ in range(4)] == [-1, -1, 1, 1]
    assert_close(x, [4, 4])
    assert_close(count.value, 4)


def test_it_writes_to_its_arguments_and_through_views(backend):
    @compiled
    def f(state, step):
        state["w"][0, :] -= step
        return state["w"] * 1

    base = xg.to(np.zeros((2, 4)), backend)
    for _ in range(2):
        result = f({"w": base[:, ::2]}, xg.to(np.ones(2), backend))
    assert_close(base, [[-2, 0, -2, 0], [0, 0, 0, 0]])
    assert_close(result, [[-2, -2], [0, 0]])


def test_it_rebinds_entries_of_its_arguments():
    @compiled
    def f(state):
        state["total"] = state["total"] + state["parts"][0]
        state["parts"].reverse()

    parts = [np.ones(1), np.full(1, 10.0)]
    state, first = {"total": np.zeros(1), "parts": parts}, parts[0]
    for _ in range(3):
        f(state)
    assert state["total"] == 12 and state["parts"] is parts and parts[1] is first


def test_a_read_only_argument_is_not_written_and_nothing_else_is():
    count, frozen, other = nn.Buffer(0), np.ones(2), np.ones(2)
    frozen.flags.writeable = False

    def f(a, b):
        count.value = count + 1
        a += 1
        b += 1

    with pytest.raises(ValueError, match="read-only"):
        xg.jit(f)(other, frozen)
    assert count.value == 0 and (other == 1).all()


def test_overlapping_arguments_give_numpys_result_or_raise():
    def f(a, b):
        a += 1
        return a * b

    jitted, x = xg.jit(f), X.copy()
    assert_close(jitted(X.copy(), X.copy()), (X + 1) * X)
    with pytest.warns(xg.EagerFallbackWarning, match="shares memory"):
        assert_close(jitted(x, x), (X + 1) ** 2)
    assert_close(x, X + 1)
    with pytest.raises(ValueError, match="shares memory"):
        jitted(x[1:], x[:2])


def test_returned_arrays_are_new_on_every_call(backend):
    constant = xg.to(X, backend)
    f = compiled(lambda x: (x, x * 2, x * 2, constant, xp.zeros(3)))
    x = xg.to(X, backend)
    first = f(x)
    for number, array in enumerate(first):
        array[...] = number
    for found, expected in zip(f(x), (X, 2 * X, 2 * X, X, 0 * X)):
        assert_close(found, expected)
    for number, array in enumerate(first):
        assert_close(array, [number] * 3)


def test_captured_arrays_are_fixed_when_traced():
    large = np.ones(200_000)
    f = compiled(lambda x: xp.sum(x * large))
    assert f(np.ones(1)) == 200_000
    large[:] = 2
    assert f(np.ones(1)) == 200_000


def test_python_arguments_choose_a_variant():
    f = compiled(lambda x, n, *, mode="add": x + n if mode == "add" else x * n)
    x = np.arange(3)
    assert f(x, 1).dtype == np.int64 and f(x, 1.0).dtype == np.float64
    assert_close(f(x, 2, mode="times"), 2 * x)
    assert np.signbit(f(X, 0.0, mode="times")[0]) != np.signbit(f(X, -0.0, mode="times")[0])


def test_dict_order_is_part_of_the_call():
    f = compiled(lambda d: xp.concat(list(d.values())))
    assert_close(f({"a": X[:1], "b": X[1:2]}), [1, -2])
    assert_close(f({"b": X[1:2], "a": X[:1]}), [-2, 1])


def test_a_float_that_keeps_changing_becomes_an_input(backend):
    f = compiled(lambda x, rate: (x * (1 - rate) ** 2, rate / 2))
    for rate in np.linspace(0, 1, 100).tolist():
        scaled, half = f(xg.to(X.astype("f4"), backend), rate)
        assert xg.to(scaled, "numpy").dtype == np.float32 and type(half) is float and half == rate / 2
        assert_close(scaled, X * (1 - rate) ** 2, 1e-6)
    assert f.stats.traces == 3


def test_a_float_that_became_an_input_is_still_a_float():
    f = compiled(lambda x, scale: x * scale if isinstance(scale, float) and np.isscalar(scale) else x)
    for scale in (0.5, 1.5, 2.5, 3.5):
        assert_close(f(X, scale), X * scale)
    assert f.stats.traces == 3


def test_it_pickles_without_its_code():
    f = xg.jit(xp.sin)
    f(X)
    assert_close(pickle.loads(pickle.dumps(f))(X), np.sin(X))


def test_a_compiled_gradient_of_a_python_float():
    f = compiled(xg.grad(lambda x: xp.sin(x) * x))
    for x in np.linspace(0, 1, 10).tolist():
        assert_close(f(x), np.cos(x) * x + np.sin(x))


def test_attributes_of_an_object_argument_are_watched():
    f = compiled(lambda x, options: x * options.scale + options.shift)
    options = SimpleNamespace(scale=2, shift=X)
    assert_close(f(X, options), 3 * X)
    options.scale = 3
    assert_close(f(X, options), 4 * X)
    options.shift = -X
    assert_close(f(X, options), 2 * X)


def test_as_a_method():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @xg.jit
        def apply(self, x):
            return x * self.scale

    two, three = Scaler(2), Scaler(3)
    assert [scaler.apply(X)[0] for scaler in (two, three, two)] == [2, 3, 2]
    assert (Scaler.apply.stats.traces, Scaler.apply.stats.eager_calls) == (2, 0)


def test_past_the_limit_new_variants_run_eagerly_with_one_warning():
    f = xg.jit(lambda x, n: x + n)
    x = xg.to(X, "strict")
    with pytest.warns(xg.EagerFallbackWarning, match=f"{MOST_VARIANTS} variants") as caught:
        results = [f(x, n) for n in range(MOST_VARIANTS + 5)]
    assert len(caught) == 1 and caught[0].filename == __file__
    assert_close(results[-1], X + MOST_VARIANTS + 4)
    assert_close(f(x, 0), X)
    assert (f.stats.traces, f.stats.eager_calls) == (MOST_VARIANTS, 5)


def test_a_plain_array_makes_the_call_eager_with_one_warning():
    count = nn.Buffer(0)

    @xg.jit
    def f(x):
        count.value = count + 1
        try:
            middle = np.median(np.asarray(x))
        except Exception:
            middle = 0
        x[0] = middle
        return x * 2

    x = np.array([5.0, 1.0, 2.0])
    with pytest.warns(xg.EagerFallbackWarning, match="callback") as caught:
        results = [f(x), f(x)]
    assert len(caught) == 1 and f.stats.eager_calls == 2 and count.value == 2
    assert_close(results[1], [4, 2, 4])
    assert_close(x, [2, 1, 2])


def test_inside_another_transform_it_inlines(engine):
    f = xg.jit(lambda x: xp.sum(xp.sin(x)))
    assert_close(xg.grad(f, engine=engine)(X), np.cos(X), 1e-8)
    assert_close(compiled(lambda x: f(x) + f(2 * x))(X), np.sum(np.sin(X) + np.sin(2 * X)))
    assert f.stats.traces == 0


def test_creation_follows_the_selected_backend(other_backend):
    f = compiled(lambda: xp.arange(3.0) * 2)
    assert xg.backend_of(f()).name == "numpy"
    with xg.use_backend(other_backend):
        assert xg.backend_of(f()).name == other_backend


def test_threads_share_a_compiled_function():
    f = compiled(xg.grad(lambda x: xp.sum(xp.exp(x)) if x[0] > 0 else xp.sum(x * x)))
    found = {}

    def work(number):
        x = np.full(5 + number % 3, (-1.0) ** number)
        found[number] = [f(x)[0] for _ in range(50)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(np.array([found[n] for n in range(8)]), [[-2 if n % 2 else np.e] * 50 for n in range(8)])


class Batch(dict):
    pass


class Slotted:
    __slots__ = ("scale",)

    def __init__(self, scale):
        self.scale = scale


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda n: slice(n, n + 1), lambda s: xp.arange(5)[s][0]),
        (lambda n: Batch(x=np.full(1, n)), lambda batch: batch["x"]),
        (Slotted, lambda holder: holder.scale),
        (lambda n: MappingProxyType({"a": n}), lambda mapping: mapping["a"]),
        (lambda n: SimpleNamespace(xs=[np.full(1, n)]), lambda holder: holder.xs[0]),
        (lambda n: SimpleNamespace(d={"a": {"b": n}}), lambda holder: holder.d["a"]["b"]),
        (lambda n: {n}, max),
    ],
)
def test_another_object_argument_never_gets_stale_code(make, read):
    f = compiled(lambda x, other: x * read(other))
    for n in (1, 2, 3, 1):
        assert_close(f(X, make(n)), X * n)


def test_changes_deep_inside_an_object_argument_are_seen_and_unread_ones_are_not():
    f = compiled(lambda x, holder: x * holder.inner.scale + holder.shift)
    holder = SimpleNamespace(inner=Slotted(2), shift=np.zeros(3), history=[])
    assert_close(f(X, holder), 2 * X)
    holder.inner.scale = 3
    assert_close(f(X, holder), 3 * X)
    holder.shift[:] = 1
    for step in range(3):
        holder.history.append(step)
        assert_close(f(X, holder), 3 * X + 1)
    assert f.stats.traces == 3


def test_a_write_to_a_plain_array_in_an_object_argument_happens_on_every_call():
    @compiled
    def bump(holder):
        holder.x += 1

    holder = SimpleNamespace(x=np.zeros(1))
    for _ in range(3):
        bump(holder)
    assert holder.x == 3


def test_it_fills_an_empty_container_argument():
    f = compiled(lambda found, x: found.update(total=xp.sum(x), seen=True))
    for scale in (1, 2):
        f(found := {}, scale * X)
        assert found == {"total": 2 * scale, "seen": True}


def test_a_float_that_became_an_input_can_be_a_key_or_text():
    table = {f"top{n / 2}": n for n in range(5)} | {n / 2: 10 * n for n in range(5)}
    f = compiled(lambda x, key: x * (table[f"top{key}"] + table[key]))
    for n in range(5):
        assert_close(f(X, n / 2), 11 * n * X)


def test_an_array_of_an_unknown_library_is_refused():
    class Tensor:
        __dlpack__ = None

    for call in (xg.jit(abs), xg.grad(abs), lambda x: xg.to(x, "numpy")):
        with pytest.raises(TypeError, match="register_backend"):
            call(Tensor())


def test_an_array_that_no_argument_affects_may_become_a_plain_one(backend):
    def f(x):
        weights = xp.zeros(3)
        weights[1:] = 2.0

        def step(total, _):
            return total + float(xp.sum(weights + xp.arange(3.0))) * x, None

        return xg.scan(step, x, length=2)[0] * sum(weights.tolist())

    run = compiled(f)
    assert [float(run(xg.to(np.array(x), backend))) for x in (1.0, 2.0)] == [60, 120]
    assert run.stats.traces == 1
