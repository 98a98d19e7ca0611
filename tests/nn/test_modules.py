import contextvars
import copy
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import xpgrad as xg
from tests.helpers import assert_close, compiled, host
from xpgrad import nn, xp
from xpgrad.nn import functional as F

RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(size=(5, 4)), np.array([0, 3, 1, 1, 2])
BOTH = pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])


class Tied(nn.Module):
    def __init__(self):
        self.blocks = [nn.Linear(2, 2), {"last": nn.Linear(2, 2, bias=False)}]
        self.blocks[1]["last"].weight = self.blocks[0].weight
        self.frozen = nn.Parameter(np.float32(2), requires_grad=False)
        self.seen = nn.Buffer(0)

    def forward(self, x):
        return self.blocks[1]["last"](self.blocks[0](x)) * self.frozen


def test_linear_has_pytorchs_layout_and_initialisation():
    layer = nn.Linear(400, 300)
    assert (layer.weight.shape, layer.bias.shape, layer.weight.dtype) == ((300, 400), (300,), np.float32)
    assert 0.0499 < np.abs(layer.weight.value).max() <= 0.05
    assert layer.weight.value.std() == pytest.approx(0.05 / 3**0.5, rel=0.01)
    x = RNG.normal(size=(2, 3, 400))
    assert_close(layer(x), x @ layer.weight.value.T + layer.bias.value)
    with pytest.raises(ValueError, match="does not fit"):
        layer(x[..., :5])


def test_the_seed_gives_the_same_weights_on_every_backend(backend):
    expected = nn.Linear(3, 4).weight.value
    xg.seed(0)
    with xg.use_backend(backend):
        layer = nn.Linear(3, 4)
    assert xg.backend_of(layer).name == backend
    assert_close(layer.weight.value, expected, 0)


@BOTH
def test_a_gradient_is_keyed_by_path_with_tied_weights_once_and_frozen_ones_absent(
    backend, engine, transform
):
    model, x = Tied(), np.array([1, -2], np.float32)
    weight, bias = model.blocks[0].weight.value, model.blocks[0].bias.value
    found = transform(xg.grad(lambda m, x: xp.sum(m(x)), engine=engine))(*xg.to((model, x), backend))
    assert list(found) == ["blocks.0.weight", "blocks.0.bias"]
    assert xg.backend_of(found).name == backend and host(found)["blocks.0.bias"].dtype == np.float32
    back = 2 * weight.sum(axis=0)
    assert_close(found["blocks.0.bias"], back, 1e-5)
    assert_close(found["blocks.0.weight"], 2 * (weight @ x + bias) + np.outer(back, x), 1e-5)


def test_per_example_gradients():
    layer, xs = nn.Linear(2, 1, dtype=xp.float64), RNG.normal(size=(3, 2))
    found = xg.vmap(xg.grad(lambda m, x: m(x)[0]), in_axes=(None, 0))(layer, xs)
    assert_close(found["weight"], xs[:, None, :])
    assert_close(found["bias"], np.ones((3, 1)))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: xg.to(model, "numpy")])
def test_a_copy_is_independent_and_keeps_ties(duplicate):
    model = Tied().eval()
    other = duplicate(model)
    other.blocks[0].weight.value *= 0
    assert other.blocks[1]["last"].weight is other.blocks[0].weight
    assert model.blocks[0].weight.value.all() and not other.training and not other.frozen.requires_grad


@BOTH
def test_cross_entropy(backend, exact_engine, transform):
    step = transform(xg.value_and_grad(F.cross_entropy, engine=exact_engine))
    loss, gradient = step(*xg.to((LOGITS + 1000, LABELS.astype(np.uint8)), backend))
    assert_close(loss, -special.log_softmax(LOGITS, 1)[range(5), LABELS].mean())
    assert_close(gradient, (special.softmax(LOGITS, 1) - np.eye(4)[LABELS]) / 5)


def test_cross_entropy_options():
    each = -special.log_softmax(LOGITS, 1)[range(5), LABELS]
    assert_close(F.cross_entropy(LOGITS, LABELS, reduction="none"), each)
    assert_close(F.cross_entropy(LOGITS, LABELS, ignore_index=1), each[LABELS != 1].mean())
    assert_close(F.cross_entropy(LOGITS, np.eye(4)[LABELS], reduction="sum"), each.sum())
    assert_close(F.cross_entropy(LOGITS.T[None], LABELS[None]), each.mean())
    assert_close(xg.vmap(F.cross_entropy)(LOGITS, LABELS), each)


def test_a_masked_logit_gets_no_gradient():
    assert_close(xg.grad(F.cross_entropy)(np.array([0, -np.inf, 0]), np.array(0)), [-0.5, 0, 0.5])


@BOTH
@pytest.mark.parametrize("label", [4, -1])
def test_a_class_out_of_range_raises(backend, transform, label):
    with pytest.raises(IndexError):
        transform(F.cross_entropy)(*xg.to((LOGITS, np.array([0, 1, 2, 3, label])), backend))


def test_mismatched_targets_are_refused():
    with pytest.raises(ValueError, match="shape"):
        F.mse_loss(np.ones((3, 1)), np.ones(3))
    with pytest.raises(TypeError, match="integers"):
        F.cross_entropy(LOGITS, LABELS.astype(float))
    assert_close(F.mse_loss(LOGITS, 0 * LOGITS), np.mean(LOGITS**2))


@BOTH
def test_activations(backend, transform):
    x = np.array([-800, -1.0, 0, 2, 800])

    def value_and_slope(f):
        return transform(lambda x: xg.jvp(f, (x,), (xp.ones_like(x),)))(xg.to(x, backend))

    for f, value, slope in [
        (F.relu, np.maximum(x, 0), [0, 0, 0, 1, 1]),
        (F.sigmoid, special.expit(x), special.expit(x) * special.expit(-x)),
        (F.softmax, special.softmax(x), 0 * x),
    ]:
        found = value_and_slope(f)
        assert_close(found[0], value)
        assert_close(found[1], slope)


@BOTH
def test_dropout(backend, transform):
    x, drop = xg.to(np.ones(4000, np.float32), backend), transform(nn.Dropout(0.25))
    first, second = host(drop(x)), host(drop(x))
    assert set(first.tolist()) == {0, float(np.float32(4 / 3))} and first.dtype == np.float32
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.03) and (first != second).any()
    xg.seed(0)
    assert_close(F.dropout(np.ones(4000, np.float32), 0.25), first, 0)


@pytest.mark.parametrize("wrap", [xg.jit, functools.partial, lambda layer: layer.forward])
def test_a_wrapped_layer_is_trained_and_moved(wrap):
    model, x = xg.to((nn.Sequential(wrap(nn.Linear(2, 1))), np.ones(2, "f4")), "strict")
    found = xg.grad(lambda m: m(x)[0])(model)
    assert_close(found["0.weight"], [[1, 1]])


def test_a_copys_closures_use_the_copy():
    class Closed(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(2, 1)
            self.apply = xg.vmap(lambda x: self.layer(x))

    found = xg.grad(lambda m: xp.sum(m.apply(np.ones((3, 2), "f4"))))(xg.to(Closed(), "numpy"))
    assert_close(found["layer.bias"], [3])


def test_an_array_cannot_take_a_parameters_place_and_goes_into_a_buffer():
    model = Tied()
    with pytest.raises(TypeError, match=r"frozen\.value"):
        model.frozen = model.frozen - 1
    seen = model.seen
    model.seen = model.seen + 2
    assert model.seen is seen and seen.value == 2


@BOTH
def test_stop_gradient_of_a_module(engine, transform):
    layer, x = nn.Linear(2, 1, dtype=xp.float64), np.ones(2)
    found = transform(xg.grad(lambda m: (m(x) * xg.stop_gradient(m)(x))[0], engine=engine))(layer)
    assert_close(found["bias"], layer(x), 1e-8)


def test_a_module_in_a_thread_that_cannot_see_the_transform_raises():
    with ThreadPoolExecutor(1) as pool:

        def loss(model, x, run):
            return pool.submit(run, model, x * xp.sum(model.bias) * 0 + x).result()[0]

        layer, x = nn.Linear(2, 1), np.ones(2, "f4")
        with pytest.raises(NotImplementedError, match="copy_context"):
            xg.grad(loss)(layer, x, lambda model, x: model(x))
        found = xg.grad(lambda m, x: loss(m, x, contextvars.copy_context().run))(layer, x)
    assert_close(found["weight"], [[1, 1]])


@pytest.mark.parametrize("persistent", [True, False])
def test_a_buffer_that_is_none_for_a_while_stays_a_buffer(persistent):
    model = nn.Module()
    model.register_buffer("table", None, persistent)
    for size in (2, 3):
        model.table = np.ones(size)
        assert [buffer.shape for buffer in model.buffers()] == [(size,)]
        assert list(model.state_dict()) == ["table"] * persistent
        model.table = None


class Remembering(nn.Module):
    state = None

    def forward(self, x, carries):
        self.state = (x + self.state[0] if carries and self.state else x * 1,)
        return self.state[0]


def test_jit_refuses_state_in_a_plain_attribute_unless_it_is_never_read():
    step = compiled(Remembering())
    assert [step(np.ones(1), False) for _ in range(4)] == [1] * 4 and step.stats.traces == 2
    step = compiled(Remembering())
    step(np.ones(1), True)
    with pytest.raises(RuntimeError, match=r"nn\.Buffer"):
        step(np.ones(1), True)


def test_members_that_only_pytorch_has_say_what_to_write_and_leave_their_names_free():
    layer = nn.Linear(1, 1)
    for holder, name, advice in [
        (layer, "to", "xg.to"),
        (layer.weight, "data", "value"),
        (nn.optim.SGD(), "step", "update"),
    ]:
        with pytest.raises(AttributeError, match=advice):
            getattr(holder, name)
    assert nn.ModuleDict({"to": layer}).to is layer
