"""Updates, rates and clipping against PyTorch's, over drawn options."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.nn import optim

torch = pytest.importorskip("torch")

RATES, FLAGS = st.floats(1e-3, 0.3), st.booleans()
SHARES = st.just(0.0) | st.floats(0.05, 0.95)
SHARED = {"lr": RATES, "weight_decay": SHARES, "maximize": FLAGS}
ADAM = {**SHARED, "betas": st.tuples(SHARES, SHARES), "eps": st.floats(1e-8, 0.1), "amsgrad": FLAGS}
OPTIONS = {
    "SGD": st.fixed_dictionaries({}, optional={**SHARED, "momentum": SHARES, "dampening": SHARES})
    | st.fixed_dictionaries({"momentum": st.floats(0.1, 0.9), "nesterov": st.just(True)}, optional=SHARED),
    "Adam": st.fixed_dictionaries({}, optional=ADAM),
    "AdamW": st.fixed_dictionaries({}, optional=ADAM),
    "RMSprop": st.fixed_dictionaries(
        {},
        optional={
            **SHARED,
            "alpha": st.floats(0.3, 0.99),
            "eps": st.floats(1e-8, 0.1),
            "momentum": SHARES,
            "centered": FLAGS,
        },
    ),
}


def draw_arrays(rng):
    return {
        "w": rng.normal(size=(2, 3)),
        "b": rng.normal(size=3).astype(np.float32),
        "z": rng.normal(size=2) + 1j * rng.normal(size=2),
        "s": np.array(rng.normal()),
    }


def follow_torch(name, options, own, wrap=lambda f: f, backend="numpy"):
    """`own` are the options of a group that has `z` and `s`. `s` has a gradient only from the third step."""
    rng = np.random.default_rng(0)
    start = draw_arrays(rng)
    theirs = {key: torch.tensor(array) for key, array in start.items()}
    groups = [{"params": [theirs["z"], theirs["s"]], **own}, {"params": [theirs["w"], theirs["b"]]}]
    reference = getattr(torch.optim, name)(groups, **options)
    optimiser = getattr(optim, name)(**options, param_groups=[{"params": ["z", "s"], **own}])
    ours, update = xg.to(start, backend), wrap(optimiser.update)
    for step in range(6):
        gradients = draw_arrays(rng) | ({"s": None} if step < 2 else {})
        for key, gradient in gradients.items():
            theirs[key].grad = None if gradient is None else torch.tensor(gradient)
        reference.step()
        ours = update(ours, xg.to(gradients, backend))
    for key, array in xg.to(ours, "numpy").items():
        assert array.dtype == start[key].dtype
        tolerance = 2e-5 if key == "b" else 1e-11
        assert_close(array, theirs[key].numpy(), tolerance, tolerance)


@pytest.mark.parametrize("name", OPTIONS)
@settings(max_examples=2 * settings().max_examples)
@given(data=st.data())
def test_updates(name, data):
    own = data.draw(st.fixed_dictionaries({}, optional=SHARED))
    follow_torch(name, data.draw(OPTIONS[name]), own)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
        ("AdamW", {"amsgrad": True, "betas": (0.7, 0.5)}),
        ("RMSprop", {"momentum": 0.5, "centered": True}),
    ],
)
def test_compiled_updates_on_every_backend(backend, name, options):
    follow_torch(name, {"lr": 0.1, **options}, {"lr": 0.02, "maximize": True}, compiled, backend)


def rosenbrock(lib, p):
    x = p["x"]
    return lib.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + lib.sum(
        abs(p["z"] - x[0] * 1j) ** 2
    )


def bumpy(lib, p):
    return lib.sum(lib.sin(3 * p["x"]) + 0.1 * p["x"] ** 4) + lib.sum(lib.sqrt(1 + abs(p["z"]) ** 2))


@settings(max_examples=2 * settings().max_examples)
@given(
    loss=st.sampled_from([rosenbrock, bumpy]),
    seed=st.integers(0, 1000),
    options=st.fixed_dictionaries(
        {"max_iter": st.integers(1, 4)},
        optional={
            "max_eval": st.integers(1, 12),
            "history_size": st.integers(1, 4),
            "tolerance_grad": st.sampled_from([1e-7, 0.5]),
            "tolerance_change": st.sampled_from([1e-9, 0.05]),
        },
    ),
    search=st.sampled_from([(0.1, None), *((rate, "strong_wolfe") for rate in (0.01, 1.0, 30.0))]),
)
def test_lbfgs_tries_the_same_points(loss, seed, options, search):
    rng = np.random.default_rng(seed)
    ours = {"x": rng.normal(size=3), "z": rng.normal(size=2) + 1j * rng.normal(size=2)}
    theirs = {key: torch.tensor(array, requires_grad=True) for key, array in ours.items()}
    options = {**options, "lr": search[0], "line_search_fn": search[1]}
    reference, optimiser = torch.optim.LBFGS(theirs.values(), **options), optim.LBFGS(**options)
    expected, found = [], []

    def their_closure():
        reference.zero_grad()
        (value := loss(torch, theirs)).backward()
        expected.append(value.item())
        return value.detach()

    def closure(point):
        value, gradients = xg.value_and_grad(lambda p: loss(xp, p))(point)
        found.append(value)
        return value, gradients

    for _ in range(2):
        reference.step(their_closure)
        ours = optimiser.update(ours, closure)
    assert_close(np.array(found), expected, 1e-7, 1e-7)
    for key, array in ours.items():
        assert_close(array, theirs[key].detach().numpy(), 1e-7, 1e-7)


STEPS, GAMMAS, FACTORS = st.integers(1, 7), st.floats(0.1, 1.2), st.floats(0.05, 1)


def warm_up(step):
    return (step + 1) / 4 if step < 4 else 1 / math.sqrt(step - 3)


def schedule(name, **options):
    return st.tuples(st.just(name), st.fixed_dictionaries(options))


SIMPLE = {
    "StepLR": schedule("StepLR", step_size=STEPS, gamma=GAMMAS),
    "MultiStepLR": schedule("MultiStepLR", milestones=st.lists(st.integers(0, 9), max_size=4), gamma=GAMMAS),
    "ExponentialLR": schedule("ExponentialLR", gamma=GAMMAS),
    "ConstantLR": schedule("ConstantLR", factor=FACTORS, total_iters=STEPS),
    "LinearLR": schedule("LinearLR", start_factor=FACTORS, end_factor=SHARES, total_iters=STEPS),
    "PolynomialLR": schedule("PolynomialLR", total_iters=STEPS, power=st.floats(0.5, 3)),
    "CosineAnnealingLR": schedule("CosineAnnealingLR", T_max=STEPS, eta_min=st.floats(0, 0.01)),
    "LambdaLR": schedule("LambdaLR", lr_lambda=st.sampled_from([warm_up, [warm_up, lambda t: 0.9**t]])),
    "CosineAnnealingWarmRestarts": schedule(
        "CosineAnnealingWarmRestarts", T_0=STEPS, T_mult=st.integers(1, 3), eta_min=st.floats(0, 0.01)
    ),
}
ONE_CYCLE = schedule(
    "OneCycleLR",
    max_lr=st.sampled_from([0.4, [0.3, 0.7]]),
    total_steps=st.integers(17, 25),
    pct_start=st.floats(0.1, 0.45),
    anneal_strategy=st.sampled_from(["cos", "linear"]),
    cycle_momentum=FLAGS,
    three_phase=FLAGS,
)
PLATEAU = schedule(
    "ReduceLROnPlateau",
    mode=st.sampled_from(["min", "max"]),
    factor=st.floats(0.1, 0.9),
    patience=st.integers(0, 2),
    threshold=st.floats(0, 0.3),
    threshold_mode=st.sampled_from(["rel", "abs"]),
    cooldown=st.integers(0, 2),
    min_lr=st.sampled_from([0, [0.05, 0.02]]),
)
METRICS = [*np.random.default_rng(2).normal(size=7).tolist(), math.nan, *np.linspace(-2, 2, 8).tolist()]


def follow_rates(build, *, jitted=False, name="Adam"):
    """`build(module, optimiser)` makes a schedule from either library."""
    groups = [{"params": [torch.ones(1)], "lr": 0.5}, {"params": [torch.ones(1)]}]
    their_optimiser = getattr(torch.optim, name)(groups, lr=0.1)
    optimiser = getattr(optim, name)(lr=0.1, param_groups=[{"params": "a", "lr": 0.5}])
    theirs, ours = build(torch.optim.lr_scheduler, their_optimiser), build(optim.lr_scheduler, optimiser)
    step = compiled(ours.step) if jitted else ours.step
    for number, metric in enumerate(METRICS):
        for own, their in zip(optimiser.param_groups, their_optimiser.param_groups):
            for option in {"lr", "betas", "momentum"} & set(own):
                assert own[option] == pytest.approx(their[option], rel=1e-9, abs=1e-14), (number, option)
            if number == 5:
                own["lr"] = their["lr"] = 0.25
        their_optimiser.step()
        metrics = [np.float64(metric)] * isinstance(ours, optim.lr_scheduler.ReduceLROnPlateau)
        theirs.step(*metrics)
        step(*metrics)
    assert ours.last_epoch == len(METRICS)
    assert not jitted or step.stats.traces == 1


def made(module, optimiser, drawn):
    return getattr(module, drawn[0])(optimiser, **drawn[1])


@pytest.mark.parametrize("kind", [*SIMPLE.values(), PLATEAU], ids=[*SIMPLE, "ReduceLROnPlateau"])
@given(data=st.data())
def test_rates(kind, data):
    drawn = data.draw(kind)
    follow_rates(lambda module, optimiser: made(module, optimiser, drawn))


@given(ONE_CYCLE, st.sampled_from(["Adam", "SGD"]))
def test_one_cycle(drawn, name):
    follow_rates(lambda module, optimiser: made(module, optimiser, drawn), name=name)


@given(st.lists(st.one_of(*SIMPLE.values()), min_size=3, max_size=3), st.integers(1, 5), st.integers(1, 5))
def test_sequential_rates(parts, first, second):
    def build(module, optimiser):
        schedules = [made(module, optimiser, drawn) for drawn in parts]
        return module.SequentialLR(optimiser, schedules, [first, first + second])

    follow_rates(build)


@given(st.lists(st.one_of(*SIMPLE.values()), min_size=1, max_size=3))
def test_chained_rates(parts):
    follow_rates(lambda module, o: module.ChainedScheduler([made(module, o, drawn) for drawn in parts]))


def in_sequence(module, optimiser):
    parts = [
        module.LinearLR(optimiser, 0.1, total_iters=2),
        module.LambdaLR(optimiser, warm_up),
        module.CosineAnnealingLR(optimiser, 2),
        module.PolynomialLR(optimiser, 2),
        module.CosineAnnealingWarmRestarts(optimiser, 1, 2),
    ]
    return module.SequentialLR(optimiser, parts, [2, 4, 8, 11])


@pytest.mark.parametrize(
    "build",
    [
        in_sequence,
        lambda m, o: m.ChainedScheduler([m.ExponentialLR(o, 0.9), m.StepLR(o, 2), m.MultiStepLR(o, [3])]),
        lambda m, o: m.OneCycleLR(o, 0.4, 20),
        lambda m, o: m.ReduceLROnPlateau(o, patience=1, cooldown=1),
    ],
    ids=["sequential", "chained", "one cycle", "plateau"],
)
def test_a_schedule_inside_jit_is_traced_once_and_stays_on_the_host(build):
    with xg.use_backend("strict"):
        follow_rates(build, jitted=True)


@given(st.floats(0.01, 10), st.sampled_from([1, 2, 3.5, math.inf]))
@example(math.inf, 2)
def test_clipping(limit, order):
    gradients = draw_arrays(np.random.default_rng(1))

    def with_gradients(arrays):
        tensors = [torch.zeros_like(torch.tensor(array)) for array in arrays]
        for tensor, array in zip(tensors, arrays):
            tensor.grad = torch.tensor(array)
        return tensors

    theirs = with_gradients(list(gradients.values()))
    expected = torch.nn.utils.clip_grad_norm_(theirs, limit, order)
    clipped, norm = optim.clip_grad_norm(gradients, limit, order)
    assert_close(norm, expected.numpy(), 1e-6)
    for key, tensor in zip(gradients, theirs):
        assert clipped[key].dtype == gradients[key].dtype
        assert_close(clipped[key], tensor.grad.numpy(), 1e-6)
    torch.nn.utils.clip_grad_value_(theirs := with_gradients([gradients["b"]]), limit)
    assert_close(optim.clip_grad_value(gradients, limit)["b"], theirs[0].grad.numpy(), 0)
