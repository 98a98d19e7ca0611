import pickle

import numpy as np
import pytest

import xpgrad as xg
from tests.conftest import REQUIRED
from tests.helpers import assert_close
from xpgrad import nn, xp
from xpgrad.nn import functional as F

X = np.array([0.3, -1.2, 2.0])
FAST = {"backends": ["numpy", "strict"]}


def statuses(report):
    return {(outcome.backend, outcome.engine): outcome.status for outcome in report.outcomes}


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
    assert str(report).split()[:4] == ["backend", "tape", "forward", "finite_diff"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("size", [3, 500])
def test_correct_functions_pass_to_second_order(dtype, size):
    x = np.linspace(-1, 0.9, size) * (1 + 0.5j if "complex" in dtype else 1)

    def f(tree, scale, *, power):
        return {
            "norm": xp.sum(xp.abs(tree[0]) ** 2) * scale,
            "each": xp.exp(tree[0]) ** power,
            "n": xp.argmax(xp.real(tree[0])),
        }

    assert xg.check_grads(f, [x.astype(dtype)], 1.5, argnums=(0, 1), kwargs={"power": 2}, order=2, **FAST)


@pytest.mark.parametrize(
    "f", [lambda x: xp.sum(x) * 0, lambda x: xp.sum(F.softmax(x)), lambda x: xp.sum(x - xp.mean(x))]
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_gradient_that_cancels_to_zero_passes(f, dtype):
    assert xg.check_grads(f, X.astype(dtype), **FAST)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1, 1e-9])
@pytest.mark.parametrize("x", [X, np.linspace(-1, 1, 1000)], ids=["small", "large"])
@pytest.mark.parametrize("factor", [-1, 1.001, np.nan])
def test_a_wrong_rule_fails_on_the_engines_that_use_it(factor, x, scale, dtype):
    wrong = sine_with_rule(lambda x: xp.cos(x) * factor)
    error = failure(lambda x: xp.sum(wrong(x)) * scale, x.astype(dtype), backends=["numpy"])
    assert list(statuses(error.report).values()) == ["failed", "failed", "passed"]
    assert "finite differences give" in str(error)


def test_a_rule_that_is_wrong_only_at_second_order():
    g = sine_with_rule(lambda x: sine_with_rule(xp.sin)(x + np.pi / 2))
    assert xg.check_grads(g, X, **FAST)
    assert "order 2" in str(failure(g, X, order=2, **FAST))


def test_a_fault_on_one_backend():
    def f(x):
        return x * (1.01 if xg.backend_of(x).name == "strict" else 1)

    found = statuses(failure(f, X, engines=["tape"], **FAST).report)
    assert found == {("numpy", "tape"): "passed", ("strict", "tape"): "failed"}


def test_what_was_asked_for_must_run():
    def f(x):
        return xp.sum(x * X)

    assert statuses(xg.check_grads(f, X))["strict", "tape"] == "not run"
    assert "xg.to" in str(failure(f, X, backends=["strict"]))
    with pytest.raises(RuntimeError, match="no device"):
        xg.check_grads(f, X, backends=["strict:99"])
    with pytest.raises(ValueError, match="Unknown engine"):
        xg.check_grads(f, X, engines=["tap"])


def test_a_function_that_captured_another_backends_arrays_is_checked_there():
    weights, x = xg.to((X, X), "strict:device1")
    found = statuses(xg.check_grads(lambda x: xp.sum(x * x * weights), x))
    assert (found["numpy", "tape"], found["strict", "tape"]) == ("not run", "passed")


def test_comparing_nothing_is_no_pass():
    assert "Nothing could be compared" in str(failure(xp.sin, X, backends=[]))
    assert "no usable reference" in str(failure(lambda x: x * np.nan, X, **FAST))
    with pytest.raises(ValueError, match="nothing to check"):
        xg.check_grads(xp.sin, np.zeros(0))


def test_a_model_with_dropout_and_state_is_checked_and_left_alone():
    model, calls = nn.Sequential(nn.Linear(3, 30), nn.Tanh(), nn.Dropout(0.5), nn.Linear(30, 1)), nn.Buffer(0)

    def loss(model, x):
        calls.value = calls + 1
        return xp.sum(model(x) ** 2)

    xg.seed(1)
    assert xg.check_grads(loss, model, X.astype("f4"), **FAST)
    after = F.dropout(np.ones(50))
    xg.seed(1)
    assert_close(after, F.dropout(np.ones(50)))
    assert calls.value == 0


def test_tolerances_can_be_given():
    slightly_off = sine_with_rule(lambda x: xp.cos(x) * 1.001)
    assert xg.check_grads(slightly_off, X, rtol=1e-2, **FAST)
    assert xg.check_grads(slightly_off, X, atol=1e-2, **FAST)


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
    assert statuses(failure(f, X, backends=["numpy"]).report)["numpy", "tape"] == "failed"


@pytest.mark.parametrize(("factor", "offset", "size"), [(0, 1e7, 3), (1.01, 1e4, 500)])
def test_a_large_float32_loss_hides_no_fault(factor, offset, size):
    wrong = sine_with_rule(lambda x: xp.cos(x) * factor)
    x = np.linspace(0, 1, size, dtype="f4")
    assert "got" in str(failure(lambda x: xp.sum(wrong(x)) + offset, x, engines=["tape"], **FAST))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("margin", [5, 12, 18, 25, 30, 40])
def test_a_confident_classifier_passes(dtype, margin):
    logits = (margin * np.eye(3) + np.linspace(-0.5, 0.5, 9).reshape(3, 3)).astype(dtype)
    assert xg.check_grads(F.cross_entropy, logits, np.arange(3))


def test_a_function_that_depends_on_its_dtype_passes():
    assert xg.check_grads(lambda x: xp.log(x * x + xp.finfo(x.dtype).eps), X.astype("f4") / 100, **FAST)
