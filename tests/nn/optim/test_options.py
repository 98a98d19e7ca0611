"""Groups, options that change, narrow floats, and derivatives through an update."""

import copy

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled, host
from xpgrad import nn, xp
from xpgrad.nn import optim


def zeroed():
    model = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    for parameter in model.parameters():
        parameter.value = 0.0
    return model


def ones_for(model):
    return {path: xp.ones_like(parameter.value) for path, parameter in model.named_parameters()}


def descents(model):
    return [-float(xp.sum(parameter.value)) for parameter in model.parameters()]


@EAGER_AND_COMPILED
@pytest.mark.parametrize(
    ("choose", "expected"),
    [
        (lambda m: "*.bias", [1, 4, 1, 4]),
        (lambda m: "1", [1, 1, 4, 4]),
        (lambda m: ["0.weight", m[1].bias], [4, 1, 1, 4]),
        (lambda m: m[0], [4, 4, 1, 1]),
        (lambda m: m[0].parameters(), [4, 4, 1, 1]),
        (lambda m: lambda path, parameter: parameter.ndim > 1, [4, 1, 4, 1]),
    ],
)
def test_a_group_names_its_parameters_in_any_way(wrap, choose, expected):
    model = zeroed()
    update = wrap(optim.SGD(lr=0.5, param_groups=[{"params": choose(model), "lr": 2}]).update)
    for _ in range(2):
        update(model, ones_for(model))
    assert descents(model) == expected


def test_the_first_group_that_matches_wins_and_the_rest_follow_the_optimiser():
    model = zeroed()
    groups = [{"params": "0.bias", "lr": 3}, {"params": "*.bias", "maximize": True}]
    optimiser = optim.SGD(lr=1, param_groups=groups)
    optimiser.lr = 2
    for group in optimiser.param_groups:
        group["lr"] *= 2
    optimiser.update(model, ones_for(model))
    assert descents(model) == [4, 6, 4, -4] and optimiser.lr == 4


def test_a_group_survives_a_move_and_may_be_frozen():
    model = zeroed()
    model[0].requires_grad_(False)
    optimiser = optim.SGD(lr=1, param_groups=[{"params": model[0], "lr": 3}, {"params": "0.*"}])
    model, optimiser = xg.to((model, optimiser), "strict")
    optimiser.update(model, ones_for(model))
    model, optimiser = host(model).requires_grad_(), copy.deepcopy(host(optimiser))
    optimiser.update(model, ones_for(model))
    assert descents(model) == [3, 3, 2, 2]


@pytest.mark.parametrize(("params", "message"), [("*.bais", "matches none"), (zeroed(), "not among")])
def test_a_group_that_names_nothing_is_refused(params, message):
    model = zeroed()
    with pytest.raises(ValueError, match=message):
        optim.SGD(param_groups=[{"params": params}]).update(model, ones_for(model))
    assert descents(model) == [0] * 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.Adam(zeroed().parameters(), lr=0.1), "takes no parameters"),
        (lambda: optim.Adam(param_groups=[{"params": "a", "momentum": 0.9}]), "the options are"),
        (lambda: optim.Adam(param_groups=[{"lr": 0.1}]), "is a dict such as"),
        (lambda: optim.Adam(param_groups=[{"params": [np.ones(2)]}]), "paths or patterns"),
        (lambda: optim.Adam(param_groups=[{"params": "a", "eps": -1}]), "eps must be"),
        (lambda: optim.Adam(betas=0.9), "pair"),
        (lambda: optim.Adam(amsgrad="no"), "True or False"),
        (lambda: optim.SGD(nesterov=True), "needs a momentum"),
        (lambda: optim.SGD().param_groups[0]["learning_rate"], "no option"),
        (lambda: optim.SGD().update([np.arange(2)], [np.ones(2)]), "updates floats"),
        (lambda: optim.SGD().update(np.ones(2), np.ones(2) * 1j), "imaginary"),
        (lambda: optim.SGD().update(np.ones(2), xg.to(np.ones(2), "strict")), "both"),
        (lambda: optim.LBFGS(history_size=0), "at least 1"),
        (lambda: optim.LBFGS(line_search_fn="wolfe"), "strong_wolfe"),
        (lambda: optim.LBFGS().update(np.ones(2), np.ones(2)), "takes a function"),
        (lambda: optim.LBFGS().update(np.ones(2), xp.sum), r"\(loss, gradients\)"),
        (lambda: optim.clip_grad_norm(zeroed(), 1), "Pass the gradients"),
        (lambda: optim.clip_grad_norm([np.ones(2)], -1), "max_norm"),
        (lambda: optim.clip_grad_norm([np.array([np.inf])], 1, error_if_nonfinite=True), "not finite"),
        (lambda: optim.lr_scheduler.StepLR(optim.SGD(), 0), "step_size"),
        (lambda: optim.lr_scheduler.StepLR(0.1, 3), "takes an optimiser"),
        (lambda: optim.lr_scheduler.LambdaLR(optim.SGD(), [abs, abs]), "2 entries for 1"),
        (lambda: optim.lr_scheduler.LambdaLR(optim.SGD(), lambda t: None), "result of lr_lambda"),
        (lambda: optim.lr_scheduler.OneCycleLR(optim.LBFGS(), 1, 10), "no momentum"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(xg.XpgradError, match=message):
        make()


def test_a_compiled_step_sees_every_option():
    def run(wrap):
        weight, optimiser = nn.Parameter(np.ones(2)), optim.Adam(lr=0.1)
        step = wrap(lambda gradient: optimiser.update(weight, gradient))
        changes = [{}, {"betas": (0.5, 0.6), "eps": 0.1}, {"weight_decay": 0.3}, {"weight_decay": 0.6}]
        for number, change in enumerate([*changes, {"amsgrad": True}, {"maximize": True}]):
            for name, value in change.items():
                setattr(optimiser, name, value)
            step(np.array([1.0, -2.0]) / (1 + number))
        return weight.value, step

    found, step = run(compiled)
    assert_close(found, run(lambda f: f)[0])
    assert step.stats.traces == 4


def test_an_option_set_inside_a_compiled_step_holds_from_then_on():
    weight, optimiser = nn.Parameter(np.ones(1)), optim.SGD(lr=0.5)

    @compiled
    def step(decay):
        optimiser.update(weight, xp.zeros(1))
        optimiser.weight_decay = decay

    for decay in (1.0, 0.5, 0.25, 0.0, 0.0):
        step(np.array(decay))
    assert weight.value[0] == 0.5 * 0.75 * 0.875
    with pytest.raises(ValueError, match="at least 0"):
        step(np.array(-1.0))


@EAGER_AND_COMPILED
@pytest.mark.parametrize("kind", [optim.Adam, optim.RMSprop])
def test_float16_is_updated_in_float32(wrap, kind):
    # Each of these squares is out of float16's range, and so is eps.
    gradient = np.array([0, 1e-5, 3e4], np.float16)
    narrow, wide = (
        wrap(kind(lr=0.01).update)(np.ones(3, dtype), gradient.astype(dtype)) for dtype in ("f2", "f8")
    )
    assert narrow.dtype == np.float16 and narrow.tolist() == wide.astype(np.float16).tolist()
    assert narrow[0] == 1 and max(narrow[1:]) < 1


def test_plain_descent_on_arrays_is_differentiable(engine):
    def after_a_step(x):
        return xp.sum(optim.SGD(lr=0.1).update(x, xg.grad(lambda y: xp.sum(y**3))(x)))

    assert_close(xg.grad(after_a_step, engine=engine)(np.array([1.0, 2.0])), [0.4, -0.2], 1e-6)


def through_a_loop(x):
    optimiser = optim.SGD(0.1, momentum=0.9)
    return xp.sum(xg.scan(lambda x, _: (optimiser.update(x, x * x), None), x, length=3)[0])


def through_a_cell(x):
    return xp.sum(optim.SGD().update(nn.Parameter(np.ones(2)), x).value)


def through_the_rate(x):
    return xp.sum(optim.SGD(lr=x[0]).update(xp.ones(2), xp.ones(2)))


@pytest.mark.parametrize("f", [through_a_loop, through_a_cell, through_the_rate])
def test_a_derivative_through_state_is_refused(f, engine):
    with pytest.raises(NotImplementedError, match="carry no derivative"):
        xg.grad(f, engine=engine)(np.ones(2))


def test_an_optimiser_may_be_the_solver_of_a_root():
    def solve(f, start):
        optimiser = optim.SGD(0.3, momentum=0.2)
        return xg.scan(lambda x, _: (optimiser.update(x, f(x)), None), start, length=100)[0]

    slope = xg.grad(lambda a: xg.custom_root(lambda x: x - a * a, xp.zeros(()), solve))
    assert_close(slope(3.0), 6)


@EAGER_AND_COMPILED
def test_clipping_stays_in_range(backend, wrap):
    gradients = xg.to({"a": np.array([3e30, 0], np.float32), "b": [np.array(-4e30, np.float32)]}, backend)
    clipped, norm = wrap(optim.clip_grad_norm)(gradients, 10.0)
    assert_close(norm, np.float32(5e30), 1e-6)
    assert_close(clipped["a"], [6, 0], 1e-6)
    assert_close(clipped["b"][0], -8, 1e-6)


def test_each_example_may_be_clipped_under_vmap():
    rows = np.array([[3.0, 4.0], [0.3, 0.4]])
    clipped, norms = xg.vmap(lambda row: optim.clip_grad_norm({"w": row}, 1))(rows)
    assert_close(clipped["w"], [[0.6, 0.8], [0.3, 0.4]], 1e-6)
    assert_close(norms, [5, 0.5])
    assert optim.clip_grad_value(np.array([3 - 0.5j]), 1).tolist() == [1 - 0.5j]


@EAGER_AND_COMPILED
def test_accumulating_unequal_batches_gives_the_gradient_of_all(backend, wrap):
    x = np.random.default_rng(0).normal(size=(7, 2))
    gradient = xg.grad(lambda p, x: xp.mean((x @ p["w"][0]) ** 2))
    point, accumulator = xg.to({"w": (np.array([1.0, -2.0]),)}, backend), optim.Accumulator()
    add, take = wrap(lambda p, x: accumulator.add(gradient(p, x), x.shape[0])), wrap(accumulator.take)
    for _ in range(2):
        for rows in (x[:3], x[3:6], x[6:]):
            add(point, xg.to(rows, backend))
        assert_close(take()["w"][0], 2 * x.T @ (x @ [1, -2]) / 7)
    with pytest.raises(ValueError, match="call add first"):
        take()


def test_an_accumulator_changes_its_keys_only_when_empty():
    accumulator = optim.Accumulator()
    accumulator.add({"a": np.ones(1), "b": np.ones(1)})
    with pytest.raises(ValueError, match="Call take"):
        accumulator.add({"a": np.ones(1)})
    accumulator.take()
    for _ in range(2):
        accumulator.add({"a": np.full(1, 6e4, np.float16)})
    assert {key: mean.tolist() for key, mean in accumulator.take().items()} == {"a": [6e4]}


def test_one_cycle_ends():
    step = compiled(optim.lr_scheduler.OneCycleLR(optim.SGD(), 1, 3).step)
    for _ in range(3):
        step()
    with pytest.raises(ValueError, match="all 3"):
        step()
