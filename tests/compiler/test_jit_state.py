"""A compiled step sees changes to the modules and optimisers that it captured."""

import functools
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import nn, xp
from xpgrad.nn import optim

X = np.ones((4, 3), np.float32)
captured_model = None


def test_new_weights_need_no_trace(backend):
    with xg.use_backend(backend):
        layer = nn.Linear(3, 1, bias=False)
    f = compiled(layer)
    for weight in (1, 2):
        layer.weight.value = xg.to(np.full((1, 3), weight, np.float32), backend)
        assert_close(f(xg.to(X, backend)), np.full((4, 1), 3 * weight))
    assert f.stats.traces == 1


def test_training_mode_and_plain_attributes():
    model = nn.Sequential(nn.Dropout(1.0))
    f = compiled(lambda x: model(x))
    for _ in range(2):
        assert_close(f(X), 0 * X)
        model.eval()
        assert_close(f(X), X)
        model.train()
    assert f.stats.traces == 2
    model[0].p = 0.0
    assert_close(f(X), X)


def test_a_function_that_sets_the_mode_itself_is_traced_once():
    model = nn.Dropout(1.0)

    @compiled
    def evaluate(x):
        y = model.eval()(x)
        model.train()
        return y

    for _ in range(3):
        assert_close(evaluate(X), X)
    assert evaluate.stats.traces == 1


def test_freezing():
    model = nn.Linear(3, 2)
    f = compiled(lambda x: xg.grad(lambda m: xp.sum(m(x)))(model))
    assert list(f(X)) == ["weight", "bias"]
    model.weight.requires_grad = False
    assert list(f(X)) == ["bias"]
    model.weight.requires_grad = True
    assert list(f(X)) == ["weight", "bias"]
    assert f.stats.traces == 2


def test_a_new_learning_rate_needs_no_trace(backend):
    weight, optimiser = nn.Parameter(xg.to(np.zeros(2), backend)), optim.Adam(lr=1.0, eps=0)
    step = compiled(lambda gradient: optimiser.update(weight, gradient))
    for rate in (1.0, 0.25, 0.0):
        optimiser.lr = rate
        assert step(xg.to(np.array([3.0, -3.0]), backend)) is weight
    assert_close(weight.value, [-1.25, 1.25])
    assert step.stats.traces == 1


class Holder:
    def run(self, x):
        return self.models["main"][0](x)


class Slotted:
    __slots__ = ("model",)


def by_closure():
    model = None

    def rebind(new):
        nonlocal model
        model = new

    return lambda x: model(x), rebind


def by_global():
    def helper(x):
        return captured_model(x)

    return lambda x: helper(x), lambda new: globals().update(captured_model=new)


def by_containers():
    holder = Holder()
    holder.models = {"main": [None]}
    return holder.run, lambda new: holder.models["main"].__setitem__(0, new)


def by_slot_and_partial():
    holder = Slotted()
    return functools.partial(lambda h, x: h.model(x), holder), lambda new: setattr(holder, "model", new)


def by_layer():
    outer = nn.Sequential(nn.ReLU())
    return outer, lambda new: outer.__setitem__(0, new)


def by_inner_transforms():
    f, rebind = by_closure()
    return xg.vmap(xg.jit(f)), rebind


@pytest.mark.parametrize(
    "route", [by_closure, by_global, by_containers, by_slot_and_partial, by_layer, by_inner_transforms]
)
def test_a_name_rebound_to_another_model(route):
    function, rebind = route()
    f = compiled(function)
    models = [nn.Linear(3, 2), nn.Linear(3, 2), nn.Tanh(), nn.Sigmoid()]
    for model in models * 2:
        rebind(model)
        assert_close(f(X), model(X), 1e-5)
    assert f.stats.traces == len(models)


def test_models_as_arguments_are_not_kept_alive_or_counted_against_the_limit():
    f = compiled(lambda model, x: (model, model(x)))
    gc.disable()
    try:
        for _ in range(70):
            model = nn.Linear(3, 2)
            assert_close(f(model, X)[1], model(X), 1e-5, 1e-6)
            assert f(model, X)[0] is model
            weight = weakref.ref(model.weight)
            del model
            assert weight() is None
    finally:
        gc.enable()
    assert f.stats.traces == 70 and f.stats.compiles <= 1


def test_state_that_is_set_up_on_the_first_call():
    class RunningTotal(nn.Module):
        total = None

        def forward(self, x):
            if self.total is None:
                self.total = nn.Buffer(x * 10)
            self.total += x
            return self.total.value

    f = compiled(RunningTotal())
    assert [f(np.ones(1))[0] for _ in range(4)] == [11, 12, 13, 14]
    assert f.stats.traces == 2


def test_an_optimiser_made_inside_starts_afresh_on_each_call():
    @compiled
    def descend(x):
        optimiser = optim.Adam(lr=0.5, eps=0)
        return xg.scan(lambda x, _: (optimiser.update(x, xp.ones_like(x)), None), x, length=4)[0]

    for _ in range(3):
        assert_close(descend(np.zeros(2)), [-2, -2])
    assert descend.stats.traces == 1


def test_a_model_made_inside_comes_back_new_each_time():
    make = compiled(lambda: nn.Linear(2, 2))
    first, second = make(), make()
    xg.seed(0)
    assert_close(first.weight.value, nn.Linear(2, 2).weight.value, 0)
    assert_close(second.weight.value, nn.Linear(2, 2).weight.value, 0)


def test_attributes_of_a_module_that_is_used_through_its_own_method():
    class Head(nn.Module):
        def __init__(self):
            self.options, self.activations, self.losses = SimpleNamespace(scale=1), [np.sin], []

        def loss(self, x):
            return self.activations[0](x) * self.options.scale

    head = Head()
    f = compiled(lambda x: head.loss(x))
    assert_close(f(X), np.sin(X), 1e-6)
    head.options.scale = 2
    assert_close(f(X), 2 * np.sin(X), 1e-6)
    head.activations = [np.cos]
    for step in range(3):
        head.losses.append(step)
        assert_close(f(X), 2 * np.cos(X), 1e-6)
    assert f.stats.traces == 3


def test_a_mode_that_the_function_sets_is_set_on_every_call():
    model = nn.Dropout(1.0)
    evaluate = compiled(lambda x: model.eval()(x))
    for _ in range(2):
        model.train()
        evaluate(X)
        assert not model.training


def test_a_name_that_held_no_model_at_first():
    teacher, extras = None, []
    f = compiled(lambda x: (x if teacher is None else teacher(x)) + sum(extra(x) for extra in extras))
    assert_close(f(X), X)
    teacher = nn.Tanh()
    assert_close(f(X), np.tanh(X), 1e-6)
    extras.append(nn.ReLU())
    assert_close(f(X), np.tanh(X) + X, 1e-6)


def test_state_in_a_plain_attribute_raises_rather_than_standing_still():
    class Sum(nn.Module):
        def forward(self, x):
            self.total = self.total + x
            return self.total

    model = Sum()
    model.total = 0 * X
    f = xg.jit(model)
    f(X)
    with pytest.raises(RuntimeError, match=r"nn\.Buffer"):
        f(X)


def test_new_values_in_a_sparse_matrix_of_a_module_are_seen():
    module = nn.Module()
    module.matrix = xg.sparse.eye(2)
    f = compiled(lambda m, x: m.matrix @ x)
    assert_close(f(module, np.ones(2)), [1, 1])
    module.matrix.data = module.matrix.data * 2
    assert_close(f(module, np.ones(2)), [2, 2])


def test_a_guard_that_only_the_first_trace_has_does_not_make_every_call_trace():
    calls, is_set_up = nn.Buffer(np.zeros(())), []

    @compiled
    def f(x):
        if not is_set_up:
            is_set_up.append(bool(calls.value == 0))
        calls.value = calls.value + 1
        return x * calls

    assert [f(np.ones(())) for _ in range(5)] == [1, 2, 3, 4, 5]
    assert f.stats.traces == 2
