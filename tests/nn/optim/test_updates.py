import pickle
import tracemalloc

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled, host
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim

BOTH = pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])
GRADIENTS = np.random.default_rng(0).normal(size=(5, 3))


def adam_from_the_paper(x, gradients, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
    m = v = 0
    for t, g in enumerate(gradients, 1):
        g = g + weight_decay * x
        m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g * g
        x = x - lr * (m / (1 - betas[0] ** t)) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
    return x


@BOTH
@pytest.mark.parametrize("options", [{}, {"betas": (0.5, 0.8), "eps": 0.1, "weight_decay": 0.3}])
def test_adam_on_a_tree(backend, transform, options):
    update = transform(optim.Adam(lr=0.1, **options).update)
    start = tree = xg.to({"w": [np.ones(3)], "b": np.ones(3, np.float32)}, backend)
    for gradient in xg.to(list(GRADIENTS), backend):
        tree = update(tree, {"b": gradient, "w": [gradient]})
    expected = adam_from_the_paper(np.ones(3), GRADIENTS, 0.1, **options)
    assert_close(tree["w"][0], expected)
    assert_close(tree["b"], expected, 1e-5)
    assert host(tree["b"]).dtype == np.float32
    assert_close(start["w"][0], np.ones(3))


def test_state_survives_a_move(backend):
    model, optimiser = nn.Linear(3, 1, bias=False, dtype=xp.float64), optim.Adam(lr=0.1)
    expected = adam_from_the_paper(model.weight.value, GRADIENTS[:, None], 0.1)
    for number, gradient in enumerate(GRADIENTS):
        if number == 2:
            model, optimiser = xg.to((model, optimiser), backend)
        assert optimiser.update(model, {"weight": xg.to(gradient[None], xg.backend_of(model))}) is model
    assert_close(model.weight.value, expected)


def training_step(backend):
    xg.seed(0)
    with xg.use_backend(backend):
        model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 2))
    optimiser = optim.Adam(lr=0.05)

    def step(x, y):
        loss, gradients = xg.value_and_grad(lambda m: F.cross_entropy(m(x), y))(model)
        optimiser.update(model, gradients)
        return loss

    return step


def test_a_compiled_step_on_any_backend_follows_the_eager_one(backend):
    x = np.random.default_rng(1).normal(size=(40, 3)).astype(np.float32)
    data = x, (x[:, 0] > 0).astype(int)
    eager = training_step("numpy")
    expected = [eager(*data) for _ in range(12)]
    step = compiled(training_step(backend))
    assert_close(np.array([host(step(*xg.to(data, backend))) for _ in range(12)]), expected, 1e-4)
    assert expected[-1] < 0.6 * expected[0] and step.stats.traces == 1


@pytest.mark.parametrize(
    ("gradient", "message"),
    [
        ({"weight": np.ones((1, 2)), "bias": np.ones(2)}, "'bias' has shape"),
        ({"weights": np.ones((1, 2))}, "weights"),
        ([np.ones((1, 2))], "dict"),
    ],
)
def test_a_bad_gradient_changes_nothing(gradient, message):
    model = nn.Linear(2, 1)
    before = model.weight.value
    with pytest.raises(ValueError, match=message):
        optim.Adam().update(model, gradient)
    assert_close(model.weight.value, before, 0)


@pytest.mark.parametrize("options", [{"lr": -1}, {"lr": float("nan")}, {"betas": (1, 0.9)}, {"lr": "0.1"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match="must be a number"):
        optim.Adam(**options)


def test_differentiating_through_an_update_is_refused():
    with pytest.raises(NotImplementedError, match="carry no derivative"):
        xg.grad(lambda x: xp.sum(optim.Adam().update(x, x * x)))(np.ones(2))


def test_a_compiled_update_allocates_no_array(monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)
    weight, optimiser, gradient = nn.Parameter(np.ones(10**5)), optim.AdamW(), np.ones(10**5)
    update = compiled(lambda g: optimiser.update(weight, g))
    tracemalloc.start()
    try:
        update(gradient)
        before, _ = tracemalloc.get_traced_memory(), tracemalloc.reset_peak()
        update(gradient)
        after = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # One kernel works out the step's scalars, and one passes over the arrays.
    assert update.stats.kernels == 2
    assert after[1] - before[0] < 0.1 * gradient.nbytes


@BOTH
def test_updates_and_schedules_in_loops_and_branches(backend, transform):
    weight, optimiser = nn.Parameter(xg.to(np.ones(3), backend)), optim.Adam(lr=0.1)
    schedule = optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1.0 if step < 4 else 0.0)

    def apply(gradient):
        optimiser.update(weight, gradient)
        schedule.step()

    def step(_, gradient):
        return None, xg.cond(xp.all(xp.isfinite(gradient)), apply, lambda _: None, gradient)

    gradients = xg.to(np.insert(GRADIENTS, 2, np.nan, axis=0), backend)
    transform(lambda rows: xg.scan(step, None, rows))(gradients)
    assert_close(weight.value, adam_from_the_paper(np.ones(3), GRADIENTS[:4], 0.1))
    assert schedule.last_epoch == 5


def test_under_vmap_only_an_optimiser_with_no_state_takes_a_batch():
    points = np.ones((5, 3))
    assert_close(xg.vmap(optim.SGD(lr=0.1).update)(points, GRADIENTS), 1 - 0.1 * GRADIENTS)
    with pytest.raises(ValueError, match="each example of a vmap"):
        xg.vmap(optim.Adam().update)(points, GRADIENTS)


def test_an_optimiser_and_its_schedule_pickle_together():
    schedule = optim.lr_scheduler.ExponentialLR(optim.Adam(lr=0.2), 0.5)
    x = schedule.optimizer.update(np.ones(3), GRADIENTS[0])
    copy = pickle.loads(pickle.dumps(schedule))
    for own in (schedule, copy):
        own.step()
    assert_close(copy.optimizer.update(x, GRADIENTS[1]), schedule.optimizer.update(x, GRADIENTS[1]), 0)
