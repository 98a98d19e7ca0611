import inspect
import pickle
import threading

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close
from xpgrad import nn, xp
from xpgrad.core.rules import Binary
from xpgrad.nn import functional as F
from xpgrad.nn import optim

X = np.array([4.0, -1.0, 0.0])
pytestmark = pytest.mark.filterwarnings("ignore:divide by zero")


def caught(f, *args):
    with pytest.raises(FloatingPointError) as info, xg.detect_nans():
        f(*args)
    return info.value


def line_of(f, text):
    lines, first = inspect.getsourcelines(f)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if text in line)}"


def in_values(x):
    y = x * 2
    z = xp.log(y)
    return xp.sum(xp.sin(z) * y)


def in_slopes(x):
    y = xp.sqrt(xp.abs(x))
    return xp.sum(xp.cos(y))


def scanned(f):
    return lambda x: xp.sum(xg.scan(lambda c, v: (c + 1, f(v)), 0.0, x)[1])


def in_while(f):
    return lambda x: xg.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] + f(x)), (0, 0.0))[1]


WRAPPERS = {
    "plain": lambda f: f,
    "jit": xg.jit,
    "vmap": lambda f: lambda x: xp.sum(xg.vmap(f)(x)),
    "scan": scanned,
    "while_loop": in_while,
    "cond": lambda f: lambda x: xg.cond(x[0] > 0, f, xp.sum, x),
    "checkpoint": xg.checkpoint,
    "vmap of scan": lambda f: lambda x: xp.sum(xg.vmap(scanned(f))(xp.stack([x, x]))),
}


@pytest.mark.parametrize("outer", [lambda f: f, xg.jit, xg.grad], ids=["plain", "jit", "grad"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_nan_among_the_values_names_its_op_and_line(wrapper, outer):
    error = caught(outer(WRAPPERS[wrapper](in_values)), X[:2])
    assert (error.op, error.where) == ("log", line_of(in_values, "xp.log"))
    assert "log(-2)" in str(error)
    assert "z = xp.log(y)" in str(error)
    assert "backward" not in str(error)


@pytest.mark.parametrize("outer", [lambda f: f, xg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_nan_in_the_backward_pass_names_the_forward_line(wrapper, outer):
    error = caught(outer(xg.grad(WRAPPERS[wrapper](in_slopes))), X)
    assert (error.op, error.where) == ("sqrt", line_of(in_slopes, "xp.sqrt"))
    assert "the backward pass of sqrt" in str(error)


@pytest.mark.parametrize("wrapper", ["plain", "vmap", "scan"])
def test_forward_mode_tells_a_value_from_a_tangent(wrapper):
    tangent = caught(xg.grad(WRAPPERS[wrapper](in_slopes), engine="forward"), X)
    assert "the forward-mode derivative of sqrt" in str(tangent)
    assert tangent.where == line_of(in_slopes, "xp.sqrt")
    value = caught(xg.grad(WRAPPERS[wrapper](in_values), engine="forward"), X[:2])
    assert "made by log at" in str(value)


def test_second_derivatives():
    def f(x):
        return xp.sum(xp.cos(xp.abs(x) ** 1.5))

    with xg.detect_nans():
        xg.grad(f)(X)
    assert caught(xg.hessian(f), X).where == line_of(f, "return")


def test_on_every_backend(backend):
    assert caught(xg.grad(in_slopes), xg.to(X, backend)).op == "sqrt"


def masked_write(x):
    y = xp.log(x)
    y[x <= 0] = 0
    return xp.sum(y)


@pytest.mark.parametrize("wrapper", ["plain", "jit", "checkpoint"])
@pytest.mark.parametrize(
    "f",
    [lambda x: xp.sum(xp.where(x > 0, xp.log(x), 0)), lambda x: xp.log(x)[0], masked_write],
    ids=["where", "index", "write"],
)
def test_a_discarded_nan_raises_nothing(f, wrapper, exact_engine):
    with xg.detect_nans():
        found = xg.grad(WRAPPERS[wrapper](f), engine=exact_engine)(X)
    assert found.tolist() == [0.25, 0, 0]


@pytest.mark.parametrize("wrapper", ["plain", "scan"])
def test_a_discarded_nan_does_not_take_the_blame_for_another(wrapper):
    def f(x):
        both = xp.stack([xp.log(x), xp.asin(x)])
        return xp.sum(xp.where(x > 0, both[0] + both[1], 0))

    assert caught(xg.grad(WRAPPERS[wrapper](f)), X).op == "asin"


def test_the_element_the_step_and_the_infinity_are_named():
    assert "element [1]" in str(caught(xp.log, X))
    assert "step 1 of a scan" in str(caught(scanned(in_values), X))
    assert "The infinity came from the backward pass of sqrt" in str(
        caught(xg.grad(lambda x: xp.sqrt(xp.sum(x * x))), np.zeros(2))
    )


def test_a_nan_that_was_given_is_not_blamed_on_an_op():
    given = np.array([1.0, np.nan])
    assert "No op made" in str(caught(xg.grad(lambda x: xp.sum(xp.sin(x))), given))
    with xg.detect_nans():
        assert xg.grad(lambda x: xp.sum(xp.where(xp.isnan(x), 0, x * x)))(given).tolist() == [2, 0]
        assert np.isnan(xp.sin(given)[1])


def test_custom_rules_and_host_code():
    @xg.custom_vjp
    def mine(x):
        return x * 1

    mine.defvjp(lambda x: (mine(x), x), lambda x, g: (g * xp.sqrt(x),))
    assert "the backward pass of mine" in str(caught(xg.grad(lambda x: xp.sum(mine(x))), X))
    mine.defvjp(lambda x: (mine(x), x), lambda x, g: (np.sqrt(np.asarray(x)),))
    assert "the backward pass of mine" in str(caught(xg.grad(lambda x: xp.sum(mine(x * 2))), X))
    assert caught(xg.jit(lambda x: xg.callback(np.sqrt, x, out_like=x) + 1), X).op == "callback"


def test_an_error_about_a_nan_says_where_it_came_from():
    with pytest.raises(np.linalg.LinAlgError) as info, xg.detect_nans():
        xg.jit(lambda a: xp.linalg.svdvals(xp.log(a)))(-np.ones((2, 2)))
    assert "made by log" in info.value.__notes__[0]


def test_a_step_that_fails_changes_no_parameter():
    model, opt = nn.Linear(3, 1), optim.Adam(lr=0.1)
    before = model.weight.value

    @xg.jit
    def step(x):
        opt.update(model, xg.grad(lambda m: xp.sum(xp.cos(xp.sqrt(m(x) * 0))))(model))

    assert caught(step, X.astype("f4")).op == "sqrt"
    assert np.array_equal(model.weight.value, before)


def test_results_are_unchanged_and_the_block_leaves_nothing_behind():
    def f(x):
        y = xg.scan(lambda c, v: (c * v + 1, c), 1.0, x, reverse=True)[1]
        return xp.sum(F.softmax(y) * xg.special.xlogy(x, xp.abs(x)))

    method, expected = Binary.__call__, xg.grad(f)(X[:2])
    with xg.detect_nans(), xg.detect_nans():
        assert_close(xg.jit(xg.grad(f))(X[:2]), expected)
        assert xg.check_grads(xp.log, X, backends=["numpy"])
    assert pickle.loads(pickle.dumps(caught(xp.log, X))).op == "log"
    assert Binary.__call__ is method


def test_other_threads_are_not_watched():
    found = []

    def elsewhere():
        with np.errstate(all="ignore"):
            found.append(xg.value_and_grad(in_values)(X)[0])

    with xg.detect_nans():
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
    assert np.isnan(found[0])


def test_outside_transforms_a_function_of_several_ops_is_judged_by_its_result():
    assert caught(xg.special.softmax, np.array([-np.inf, -np.inf])).op == "subtract"
    assert caught(F.softmax, np.array([-np.inf, -np.inf])).where.startswith(__file__)
    assert "`" in str(caught(lambda x: x / x, X))
    with xg.detect_nans():
        assert xg.special.logsumexp(np.array([np.inf, 1])) == np.inf
        assert xg.special.xlogy(np.zeros(1), np.zeros(1)) == 0


def test_a_scalar_nan_is_followed_through_a_broadcast():
    assert caught(xg.jit(lambda x: xp.broadcast_to(xp.log(xp.sum(-x)), (2,))), X).op == "log"
    assert caught(xg.grad(xp.sqrt, engine="finite_diff"), 0.0).op == "sqrt"


def test_an_infinity_in_an_argument_is_not_blamed_on_the_first_op():
    with (
        pytest.raises(FloatingPointError, match="infinity came from an array given to exp"),
        xg.detect_nans(),
    ):
        xg.jit(lambda x: xp.exp(x) * 0)(np.array([1.0, np.inf]))
