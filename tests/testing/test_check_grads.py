import html.parser
import json
import pickle

import numpy as np
import pytest

import xpgrad as xg
from tests.conftest import REQUIRED
from tests.helpers import assert_close
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.testing import Culprit, Outcome, Report
from xpgrad.testing.programs import smooth_program

X = np.array([0.3, -1.2, 2.0])
FAST = {"backends": ["numpy"], "modes": ["eager"]}


def statuses(report, mode="eager"):
    asked = [outcome for outcome in report.outcomes if outcome.reason != "not asked for"]
    return {(outcome.backend, outcome.engine): outcome.status for outcome in asked if outcome.mode == mode}


def sine_with_rule(slope):
    f = xg.custom_vjp(lambda x: xp.sin(x))
    f.defvjp(lambda x: (f(x), x), lambda x, g: (g * slope(x),))
    return f


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        xg.check_grads(*args, **options)
    assert not caught.value.report.passed
    return caught.value


def test_by_default_every_backend_and_engine_is_run_or_listed():
    report = xg.check_grads(lambda x: xp.tanh(x) * x[0], X)
    found = statuses(report)
    assert {name for name, _ in found} >= {"numpy", "cupy", "dpnp", "strict"} >= REQUIRED
    for (name, _), status in found.items():
        assert status == ("passed" if name in xg.available_backends() else "not run")
    for (name, engine), status in statuses(report, "compiled").items():
        assert status == ("not run" if engine == "finite_diff" else found[name, engine])
    assert str(report).splitlines()[1].split() == ["backend", "mode", "tape", "forward", "finite_diff"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("size", [3, 500])
def test_correct_functions_pass_to_second_order(dtype, size):
    x = np.linspace(-1, 0.9, size) * (1 + 0.5j if "complex" in dtype else 1)

    options = {"backends": ["numpy", "strict"]} if (dtype, size) == ("complex64", 3) else FAST

    def f(tree, scale, *, power):
        return {
            "norm": xp.sum(xp.abs(tree[0]) ** 2) * scale,
            "each": xp.exp(tree[0]) ** power,
            "n": xp.argmax(xp.real(tree[0])),
        }

    assert xg.check_grads(f, [x.astype(dtype)], 1.5, argnums=(0, 1), kwargs={"power": 2}, order=2, **options)


@pytest.mark.parametrize(
    "f", [lambda x: xp.sum(x) * 0, lambda x: xp.sum(F.softmax(x)), lambda x: xp.sum(x - xp.mean(x))]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_gradient_that_cancels_to_zero_passes(f, dtype):
    assert xg.check_grads(f, X.astype(dtype), **FAST)


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e-9), ("float64", 1e9)])
@pytest.mark.parametrize("x", [X, np.linspace(-1, 1, 1000)], ids=["small", "large"])
@pytest.mark.parametrize("factor", [1.001, np.nan])
def test_a_wrong_rule_fails_on_the_engines_that_use_it(factor, x, scale, dtype):
    wrong = sine_with_rule(lambda x: xp.cos(x) * factor)
    error = failure(lambda x: xp.sum(wrong(x)) * scale, x.astype(dtype), **FAST)
    assert list(statuses(error.report).values()) == ["failed", "failed", "passed"]
    assert "finite differences give" in str(error)


def test_a_rule_that_is_wrong_only_at_third_order():
    g = sine_with_rule(
        lambda x: sine_with_rule(lambda y: sine_with_rule(xp.sin)(y + np.pi / 2))(x + np.pi / 2)
    )
    assert xg.check_grads(g, X, order=2, **FAST)
    assert "order 3" in str(failure(g, X, order=3, engines=["tape"], **FAST))


def test_a_fault_on_one_backend():
    def f(x):
        return x * (1.01 if xg.backend_of(x).name == "strict" else 1)

    found = statuses(failure(f, X, engines=["tape"], backends=["numpy", "strict"]).report)
    assert found == {("numpy", "tape"): "passed", ("strict", "tape"): "failed"}


def test_what_was_asked_for_must_run():
    def f(x):
        return xp.sum(x * X)

    assert statuses(xg.check_grads(f, X, modes=["eager"]))["strict", "tape"] == "unsupported"
    assert not xg.check_grads(f, X, backends=["numpy", "strict"], raises=False)
    assert "xg.to" in str(failure(f, X, backends=["strict"]))
    with pytest.raises(RuntimeError, match="no device"):
        xg.check_grads(f, X, backends=["strict:99"])
    with pytest.raises(ValueError, match="Unknown engine"):
        xg.check_grads(f, X, engines=["tap"])


def test_a_function_that_captured_another_backends_arrays_is_checked_there():
    weights, x = xg.to((X, X), "strict:device1")
    found = statuses(xg.check_grads(lambda x: xp.sum(x * x * weights), x, modes=["eager"]))
    assert (found["numpy", "tape"], found["strict", "tape"]) == ("unsupported", "passed")


def test_comparing_nothing_is_no_pass():
    assert "Nothing could be compared" in str(failure(xp.sin, X, backends=[]))
    assert "not finite" in str(failure(lambda x: x * np.nan, X, **FAST))
    assert "Nothing could be compared" in str(failure(xp.sin, np.zeros(0), **FAST))
    assert "Nothing could be compared" in str(failure(lambda x: None, X, order=0, **FAST))


def test_a_model_with_dropout_and_state_is_checked_and_left_alone():
    model, calls = nn.Sequential(nn.Linear(3, 30), nn.Tanh(), nn.Dropout(0.5), nn.Linear(30, 1)), nn.Buffer(0)

    def loss(model, x):
        calls.value = calls + 1
        return xp.sum(model(x) ** 2)

    xg.seed(1)
    assert xg.check_grads(loss, model, X.astype("f4"), backends=["numpy", "strict"])
    assert xg.check_grads(loss, model, X.astype("f4"), order=0, **FAST)
    after = F.dropout(np.ones(50))
    xg.seed(1)
    assert_close(after, F.dropout(np.ones(50)))
    assert calls.value == 0


def test_tolerances_can_be_given():
    slightly_off = sine_with_rule(lambda x: xp.cos(x) * 1.001)
    assert xg.check_grads(slightly_off, X, rtol=1e-2, **FAST)
    assert xg.check_grads(slightly_off, X, atol=1e-2, **FAST)
    failure(xp.sin, X.astype("f4"), rtol=1e-12, engines=["tape"], **FAST)


def test_the_error_crosses_processes():
    error = failure(sine_with_rule(xp.sin), X, **FAST)
    assert pickle.loads(pickle.dumps(error)).report == error.report


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (lambda x: (xp.sum(x**2), x), lambda x, g: (2 * x,)),
        (lambda x: (xp.sum(x**2) + 1, x), lambda x, g: (2 * x * g,)),
    ],
    ids=["ignores its cotangent", "wrong value"],
)
def test_faults_in_a_scalar_rule(forward, backward):
    f = xg.custom_vjp(lambda x: xp.sum(x**2))
    f.defvjp(forward, backward)
    assert statuses(failure(f, X, **FAST).report)["numpy", "tape"] == "failed"


@pytest.mark.parametrize(("factor", "offset", "size"), [(0, 1e7, 3), (1.01, 1e4, 500)])
def test_a_large_float32_loss_hides_no_fault(factor, offset, size):
    wrong = sine_with_rule(lambda x: xp.cos(x) * factor)
    x = np.linspace(0, 1, size, dtype="f4")
    assert "got" in str(failure(lambda x: xp.sum(wrong(x)) + offset, x, engines=["tape"], **FAST))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("margin", [12, 30, 40])
def test_a_confident_classifier_passes(dtype, margin):
    logits = (margin * np.eye(3) + np.linspace(-0.5, 0.5, 9).reshape(3, 3)).astype(dtype)
    assert xg.check_grads(F.cross_entropy, logits, np.arange(3), **FAST)


def test_a_function_that_depends_on_its_dtype_passes():
    assert xg.check_grads(lambda x: xp.log(x * x + xp.finfo(x.dtype).eps), X.astype("f4") / 100, **FAST)


def reason(report, engine="tape"):
    return next(outcome.reason for outcome in report.outcomes if outcome.engine == engine)


def in_host_code(f):
    """A sine with the right rule, whose rounding no op shows."""
    g = xg.custom_vjp(lambda x: f(np.asarray(x)))
    g.defvjp(lambda x: (g(x), x), lambda x, t: (t * xp.cos(x),))
    return g


def writing(x):
    x[0] *= x[1]
    return x


HARD_BUT_RIGHT = {
    "tiny": (xp.log, np.abs(X) * 1e-20),
    "next to a pole": (lambda x: 1 / x, X * 1e-12),
    "huge": (xp.log, np.abs(X) * 1e30),
    "eighteen decades": (xp.log, np.logspace(-12, 6, 100)),
    "fast": (lambda x: xp.sin(1e6 * x), X),
    "narrow": (lambda x: xp.tanh(1e8 * x), X * 1e-8),
    "wide range of results": (xp.exp, np.array([-80.0, 0, 80])),
    "cancellation": (lambda x: (xp.sin(x) + 1e6) - 1e6, X),
    "cancellation in host code": (in_host_code(lambda x: (np.sin(x) + 1e7) - 1e7), X),
    "single in host code": (in_host_code(lambda x: np.sin(x.astype("f4")).astype(x.dtype)), X),
    "single inside": (lambda x: xp.sin(xp.astype(x, xp.float32)), X),
    "ill-conditioned": (
        lambda b: xp.linalg.solve(
            b + xp.astype(xp.asarray(1 / (np.arange(6)[:, None] + np.arange(1, 7))), b.dtype),
            xp.ones(6, dtype=b.dtype),
        ),
        np.zeros(6),
    ),
    "next to a kink": (xp.abs, np.array([1e-7, -3e-5, 1e-12])),
    "next to an edge": (xp.asin, np.array([1 - 1e-6, 0.5])),
    "nearly singular": (xp.linalg.cholesky, np.diag([1e-7, 1])),
    "flat": (lambda x: x**3 + x * xp.abs(x), np.zeros(2)),
    "stopped": (lambda x: x * xg.stop_gradient(xp.sin(x)), X),
    "writes to its argument": (writing, X),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("case", HARD_BUT_RIGHT)
def test_a_hard_function_raises_no_alarm_and_hides_no_fault(case, dtype):
    f, x = HARD_BUT_RIGHT[case]
    given = x.astype(dtype)
    assert statuses(xg.check_grads(f, given, **FAST))["numpy", "forward"] == "passed"
    assert np.array_equal(given, x.astype(dtype))
    if case != "flat" and dtype == "float32":
        off = xg.custom_jvp(lambda y: y * 1)
        off.defjvp(lambda ys, ts: (off(*ys), ts[0] * 1.01))
        report = failure(lambda x: f(off(x)), given, engines=["tape"], **FAST).report
        assert report.outcomes[0].culprit.op == "<lambda>"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_random_correct_programs_raise_no_alarm(seed, dtype):
    program = smooth_program(seed, dtype=dtype)
    assert xg.check_grads(program.function, *program.arrays, argnums=program.argnums, **FAST)


def test_half_precision():
    assert xg.check_grads(lambda x: xp.sum(xp.tanh(x) * x), X.astype("f2"), order=2, **FAST)
    failure(sine_with_rule(lambda x: xp.cos(x) * 1.01), X.astype("f2"), **FAST)


@pytest.mark.parametrize(
    ("f", "x", "words"),
    [
        (xp.abs, [0, 1, -2], ["left out argument 0[0]", "kink", "abs at"]),
        (xp.max, [1, 1, 0], ["and 1 more", "max at"]),
        (xp.sqrt, [0, 1, 4], ["no finite slope", "sqrt at"]),
        (F.relu, np.arange(-50, 50), ["left out result[50]", "relu"]),
        (lambda x: xp.sum(xp.abs(x)), np.arange(-50, 50), ["kink", "close by"]),
        (lambda x: xp.sum(xp.sqrt(x)), np.arange(100), ["edge", "close by"]),
    ],
)
def test_a_kink_is_named_and_the_rest_is_compared(f, x, words):
    x = np.array(x, float)
    report = xg.check_grads(f, x, **FAST)
    assert [word for word in words if word not in reason(report)] == []
    wrong = sine_with_rule(lambda x: xp.cos(x) * 1.01)
    assert failure(lambda x: f(x) + wrong(x), x, engines=["tape"], **FAST).report.outcomes[0].culprit


@pytest.mark.parametrize(
    ("f", "x", "status", "word"),
    [
        (xp.abs, 0.0, "not run", "kink"),
        (lambda x: xp.sin(x) + 1e17, 1.0, "not run", "noisy"),
        (lambda x: xp.abs(xp.astype(x, xp.float32)), 0.0, "not run", "casts to a narrower float"),
        (lambda x: F.relu(x) - F.relu(-x), 0.0, "failed", "No rule is wrong"),
        (lambda x: xp.where(x * x == 4, 8.0, x**3), 2.0, "failed", "No rule is wrong"),
        (lambda x: x * np.random.default_rng().random(), 1.0, "failed", "another value each time"),
    ],
)
def test_what_is_no_wrong_rule_is_not_called_one_and_does_not_pass(f, x, status, word):
    outcome = failure(f, x, **FAST).report.outcomes[0]
    assert (outcome.status, outcome.culprit) == (status, None)
    assert word in outcome.reason


def test_a_kink_in_one_element_does_not_excuse_a_nan_in_another():
    wrong = sine_with_rule(lambda x: xp.cos(x) * xp.where(x > 1, np.nan, 1))
    assert "got nan" in reason(failure(lambda x: xp.abs(x) + wrong(x), np.arange(3.0), **FAST).report)


def test_a_rule_that_rounding_ruins_does_not_pass():
    assert "unstable" in str(failure(sine_with_rule(lambda x: (xp.cos(x) + 1e15) - 1e15), X, **FAST))


@pytest.mark.parametrize("size", [3, 100])
def test_a_small_result_beside_a_large_one_hides_no_fault(size):
    wrong = sine_with_rule(lambda x: xp.cos(x) * 1.001)
    report = failure(
        lambda x: {"a": 1e9 * xp.cos(x), "b": 1e-9 * wrong(x)}, np.linspace(0, 1, size), **FAST
    ).report
    assert list(statuses(report).values()) == ["failed", "failed", "passed"]


def test_a_small_gradient_beside_a_large_one_hides_no_fault():
    wrong, x = sine_with_rule(lambda x: xp.cos(x) * 1.001), np.linspace(0, 1, 100)
    error = failure(
        lambda p: (xp.sum(p["a"] ** 2), 1e-9 * xp.sum(wrong(p["b"]))), {"a": x, "b": x[:5]}, **FAST
    )
    assert "argument 0.b" in reason(error.report)


def test_values_alone_integers_and_empty_arrays():
    def off_by_one(n):
        return n + (xg.backend_of(n).name == "strict")

    both = {"backends": ["numpy", "strict"]}
    report = xg.check_grads(lambda n, x: (n * 2, x > 0, 1.5), np.arange(3), X, order=0, **both)
    assert statuses(report, "compiled") == {("numpy", "values"): "passed", ("strict", "values"): "passed"}
    failure(off_by_one, np.array([2**62]), order=0, **both)
    for f, x in (xp.argmax, X), (xp.sum, np.zeros(0)):
        report = xg.check_grads(f, x, raises=False, **FAST)
        assert not report.passed and "give order=0" in reason(report)
    assert xg.check_grads(lambda p: xp.sum(p[0]) + xp.sum(p[1] ** 2), [np.zeros((0, 2)), X], order=2, **FAST)
    with pytest.raises(TypeError, match="Cannot differentiate"):
        xg.check_grads(xp.sin, np.arange(3), raises=False)


def test_a_result_on_another_device_fails():
    elsewhere = xg.to(X, "strict:device1")
    assert "device" in str(failure(lambda x: (x, xp.asarray(elsewhere)), X, backends=["strict"]))


def test_host_code_is_not_compiled_and_that_fails_only_if_it_was_asked_for():
    f = in_host_code(np.sin)
    assert statuses(xg.check_grads(f, X, backends=["numpy"]), "compiled")["numpy", "tape"] == "unsupported"
    assert "runs it eagerly" in str(failure(f, X, backends=["numpy"], modes=["eager", "compiled"]))


def test_a_function_that_raises():
    with pytest.raises(ZeroDivisionError):
        xg.check_grads(lambda x: 1 // 0, X)
    assert "ZeroDivisionError" in reason(xg.check_grads(lambda x: 1 // 0, X, raises=False, **FAST))


@pytest.mark.parametrize(
    "option", [{"order": -1}, {"order": 1.5}, {"rtol": -1}, {"atol": np.nan}, {"modes": ["jit"]}]
)
def test_bad_options_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option)).removesuffix("s")):
        xg.check_grads(xp.sin, X, **option)


def test_names_stay_text_in_every_format():
    name = """<script>a</script> | "b" 'c' &amp;"""
    outcome = Outcome(name, name, "eager", "failed", np.nan, name, Culprit(*[name] * 5))
    report = Report((outcome,), name)
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(report._repr_html_())
    assert {tag for tag, _ in tags} == {"div", "table", "caption", "tr", "th", "td", "pre"}
    assert dict(tags)["td"]["title"] == name
    assert "".join(texts).count(name) == str(report).count(name) == 11
    assert json.loads(report.to_json())["outcomes"][0]["error"] is None
    assert Report.from_json(report.to_json()) == report
    assert "\x1b" not in str(Report((outcome,), "\x1b[2J"))
    with pytest.raises(ValueError, match="not the JSON"):
        Report.from_json("[]")


def test_a_reproducer_survives_a_name_that_is_no_identifier():
    wrong = sine_with_rule(xp.sin)
    wrong.name = "a'\nimport <b>"
    script = failure(wrong, X, **FAST).report.outcomes[0].culprit.reproducer
    with pytest.raises(AssertionError, match="check failed"):
        exec(script, {"custom_function": wrong})


def test_differences_allow_a_discarded_nan_and_a_write_to_a_lifted_array():
    def f(x):
        buffer = xp.asarray(X)
        buffer[1:] = xp.where(xp.isnan(x), 0, x * x)
        return xp.sum(buffer)

    x = np.array([3, np.nan])
    assert_close(xg.grad(f, engine="finite_diff")(x), [6, 0])
    assert set(statuses(xg.check_grads(f, x, **FAST)).values()) == {"passed"}


def test_a_slope_that_noise_hides_is_no_pass_beside_one_that_it_does_not():
    report = failure(xp.add, np.array([-7e16]), np.array([1e-9]), argnums=(0, 1), **FAST).report
    assert "too noisy" in reason(report)


def test_a_float32_kernel_behind_a_custom_rule_is_judged_at_its_own_precision():
    def wrapped(factor):
        f = xg.custom_vjp(lambda x: xp.asarray(np.sin(np.asarray(x, "float32")).astype(x.dtype)))
        f.defvjp(lambda x: (f(x), x), lambda x, g: (g * xp.cos(x) * factor,))
        return f

    x = np.random.default_rng(0).normal(size=300).astype("float32")
    report = xg.check_grads(wrapped(1), x, **FAST)
    assert all(outcome.error < 0.11 for outcome in report.outcomes if outcome.status == "passed")
    failure(wrapped(1.01), x, engines=["tape"], **FAST)


def test_running_statistics_in_float32_do_not_blunt_the_reference():
    xg.seed(0)
    model = nn.Sequential(nn.Linear(5, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 1))
    x = np.random.default_rng(0).normal(size=(8, 5)).astype("float32")
    options = {"engines": ["tape"], **FAST}
    assert reason(xg.check_grads(lambda m: xp.sum(m(x)), model, **options)) == ""
    slightly_wrong = sine_with_rule(lambda x: 1.0001 * xp.cos(x))
    failure(lambda m: xp.sum(slightly_wrong(m(x))), model, **options)
