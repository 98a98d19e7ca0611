"""What is saved comes back."""

import collections
import dataclasses
import math
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled, host
from xpgrad import nn, xp
from xpgrad.nn import optim
from xpgrad.nn.data import DataLoader


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def exactly(tree):
    if isinstance(tree, dict):
        return [(exactly(key), exactly(part)) for key, part in tree.items()]
    if isinstance(tree, (list, tuple)):
        return type(tree), list(map(exactly, tree))
    if isinstance(tree, (np.ndarray, np.generic)):
        return type(tree), tree.dtype, tree.shape, tree.tobytes()
    return type(tree), repr(tree)


DTYPES = st.sampled_from(list(map(np.dtype, "?bHiqQefdFD")))
ARRAYS = hnp.arrays(DTYPES, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))
PLAIN = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.complex_numbers() | st.text() | st.binary()
)
KEYS = st.sampled_from(["a", "a.a", "a#1", "", "__metadata__", "\ud800", "0", 0, 1.5, None, (1, "a")])
TREES = st.recursive(
    ARRAYS | ARRAYS.map(np.transpose) | DTYPES.flatmap(hnp.from_dtype) | PLAIN,
    lambda parts: st.lists(parts) | st.tuples(parts, parts) | st.dictionaries(KEYS, parts),
    max_leaves=8,
)


@given(tree=TREES)
def test_any_tree_comes_back_to_the_bit(tmp_path_factory, tree):
    xg.save(path := tmp_path_factory.getbasetemp() / "tree", tree)
    assert exactly(xg.load(path)) == exactly(xg.load(path, like=tree)) == exactly(tree)


def test_awkward_names_and_values(path):
    one = np.ones(1)
    tree = {"a": {"a": one, 0: 2 * one, "0": 3 * one}, "a.a": 4 * one, "__metadata__": 5 * one, "\ud800": one}
    tree |= {"z": np.array([[1j, 2], [3, -0.0]]).T, "rest": (10**30, -0.0, math.nan, complex(math.inf, 1))}
    xg.save(path, tree)
    assert exactly(xg.load(path)) == exactly(tree)
    xg.save(path, np.arange(6, dtype=">i4")[::-2])
    assert exactly(xg.load(path)) == exactly(np.array([5, 3, 1], np.int32))


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: object
    name: str


Point = collections.namedtuple("Point", "x y")


def test_like_gives_containers_dtypes_and_backends(path, backend):
    tree = Settings(Point(np.array([0.5]), 2), "a"), SimpleNamespace(losses=[3.0, 2.0], best=np.ones(1))
    xg.save(path, xg.to(tree, backend))
    assert xg.load(path)[0]["scale"]["y"] == 2
    like = (
        Settings(Point(xg.to(np.zeros(1, np.float32), backend), 0), ""),
        SimpleNamespace(losses=[], best=None),
    )
    settings, log = xg.load(path, like=like)
    assert (type(settings), type(settings.scale), settings.name, log.losses) == (Settings, Point, "a", [3, 2])
    assert xg.backend_of(settings.scale.x).name == backend and type(log.best) is np.ndarray
    assert exactly(host(settings.scale.x)) == exactly(np.array([0.5], np.float32))
    with xg.use_backend(backend):
        assert xg.backend_of(xg.load(path)[1]["best"]).name == backend


class Tied(nn.Module):
    def __init__(self):
        self.first, self.drop, self.second = nn.Linear(3, 3), nn.Dropout(0.3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.noise = xg.random.Generator(int(xg.random.default_generator.integers(high=1000)))

    def forward(self, x):
        return self.second(self.drop(self.first(x + self.noise.uniform(x.shape, dtype=x.dtype))))


class Run:
    """Everything that has state, and a step that uses it all."""

    def __init__(self, seed, backend="numpy", wrap=lambda f: f, kind=optim.AdamW):
        xg.seed(seed)
        with xg.use_backend(backend):
            self.model = model = Tied()
        self.optimiser = optimiser = kind(0.1, param_groups=[{"params": "*.bias", "weight_decay": 0.5}])
        schedule, sums = optim.lr_scheduler.OneCycleLR(optimiser, 0.1, 40), optim.Accumulator()
        self.loader = DataLoader(np.eye(9, 3, dtype=np.float32), 3, shuffle=True, backend=backend)
        self.state = {"model": model, "optimiser": optimiser, "more": [schedule, sums, self.loader]}

        def step(x):
            sums.add(gradients := xg.grad(lambda m: xp.sum(m(x) ** 2))(model))
            optimiser.update(model, sums.take())
            sums.add(gradients, 0.5)
            schedule.step()

        self.step = wrap(step)

    def train(self, steps):
        while steps:
            for x in self.loader:
                self.step(x)
                if not (steps := steps - 1):
                    break
        return np.concatenate([host(p.value).ravel() for p in self.model.parameters()])


def saved_and_finished(path, **options):
    """Saved in the middle of an epoch, and trained two steps more."""
    run = Run(0, **options)
    for number, x in enumerate(run.loader):
        run.step(x)
        if number == 0:
            xg.save(path, run.state)
    return run, run.train(0)


@EAGER_AND_COMPILED
@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
def test_a_fresh_run_and_a_used_one_carry_on_to_the_bit(path, wrap, kind):
    run, expected = saved_and_finished(path, wrap=wrap, kind=kind)
    for resumed in (Run(1, wrap=wrap, kind=kind), run):
        assert xg.load(path, like=resumed.state)["model"] is resumed.model
        assert resumed.train(2).tobytes() == expected.tobytes()
        assert wrap is not compiled or resumed.step.stats.traces == 1


def test_a_run_moves_between_backends(path, other_backend):
    expected = saved_and_finished(path)[1]
    there = Run(1, other_backend)
    xg.load(path, like=there.state)
    assert xg.backend_of(there.optimiser).name == other_backend
    there.train(1)
    xg.save(path, there.state)
    xg.load(path, like=(back := Run(2)).state)
    assert_close(back.train(1), expected, 1e-4)


@EAGER_AND_COMPILED
def test_state_that_was_loaded_alone_follows_its_parameters(path, wrap):
    optimiser, gradients = optim.Adam(0.1), {"w": np.array([1.0, -3.0])}
    point = optimiser.update({"w": np.ones(2)}, {"w": np.ones(2)})
    xg.save(path, optimiser)
    fresh = xg.load(path, like=optim.Adam())
    with pytest.raises(ValueError, match=r"State was loaded for \['w'\]"):
        fresh.update({"v": np.ones(2)}, {"v": np.ones(2)})
    with pytest.raises(ValueError, match="another shape"):
        fresh.update({"w": np.ones(3)}, {"w": np.ones(3)})
    found = wrap(fresh.update)(*xg.to((point, gradients), "strict"))
    assert_close(found["w"], optimiser.update(point, gradients)["w"])


def test_loading_an_unused_optimiser_makes_a_compiled_step_start_afresh(path):
    run = Run(0, wrap=compiled)
    xg.save(path, run.state)
    expected = run.train(2)
    xg.load(path, like=run.state)
    assert run.train(2).tobytes() == expected.tobytes()


def test_lbfgs_keeps_its_history(path):
    closure = xg.value_and_grad(lambda w: xp.sum(xp.cosh(w * xp.asarray([1.0, 2.0, 3.0]))))
    optimiser = optim.LBFGS(max_iter=3, history_size=2, line_search_fn="strong_wolfe")
    point = optimiser.update(np.ones(3), closure)
    xg.save(path, optimiser)
    found = xg.load(path, like=optim.LBFGS()).update(point, closure)
    assert found.tobytes() == optimiser.update(point, closure).tobytes()


def test_a_model_alone_leaves_the_default_generator_alone(path):
    run = Run(0)
    xg.save(path, run.state | {"generator": xg.random.default_generator})
    following = xg.random.default_generator.bits()
    model = Tied()
    xg.seed(5)
    assert list(xg.load(path, like={"model": xg.jit(model)})) == ["model"]
    assert model.first.bias.value.tolist() == run.model.first.bias.value.tolist()
    assert xg.random.default_generator.bits() == xg.random.Generator(5).bits()
    xg.load(path, like={"generator": xg.random.default_generator})
    assert xg.random.default_generator.bits() == following


def test_an_optimiser_that_a_module_holds_is_saved_with_it(path):
    def make():
        model = nn.Linear(1, 1)
        model.optimiser = optim.SGD(1, momentum=0.5)
        return model

    model, gradients = make(), {"bias": np.ones(1)}
    model.optimiser.update(model, gradients)
    xg.save(path, model)
    before, fresh = model.bias.value, xg.load(path, like=make())
    assert_close(fresh.optimiser.update(fresh, gradients).bias.value, before - 1.5, 1e-6)
    assert xg.load(path, like=nn.Linear(1, 1)).bias.value == before


class Average:
    def __init__(self, total):
        self.total = np.array([total])

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total[...] = state["total"]
        if self.total < 0:
            raise ArithmeticError


def test_users_objects_load_all_or_nothing(path):
    like = [Average(0.0), Average(0.0), nn.Parameter(np.zeros(1))]
    xg.save(path, [Average(1.0), Average(-1.0), np.ones(1)])
    with pytest.raises(ArithmeticError):
        xg.load(path, like=like)
    assert [like[0].total, like[1].total, like[2].value] == [0, 0, 0]
    xg.save(path, [Average(1.0), Average(2.0), np.ones(1)])
    xg.load(path, like=like)
    assert [like[0].total, like[1].total, like[2].value] == [1, 2, 1]


def test_a_subclass_keeps_all_its_state_or_is_refused(path):
    class Forgetful(optim.SGD):
        def __init__(self, total):
            super().__init__(lr=total)
            self.totals = {"w": np.array([total])}

    class Careful(Forgetful):
        def state_dict(self):
            return {"base": super().state_dict(), "totals": self.totals}

        def load_state_dict(self, state):
            super().load_state_dict(state["base"])
            self.totals = state["totals"]

    with pytest.raises(TypeError, match="'totals', which would not be saved"):
        xg.save(path, Forgetful(2.0))
    xg.save(path, [Careful(2.0), collections.deque([1.5, 2.5], 2)])
    loaded, window = xg.load(path, like=[Careful(1.0), collections.deque(maxlen=2)])
    assert loaded.lr == loaded.totals["w"] == 2 and list(window) == [1.5, 2.5] and window.maxlen == 2


def test_every_mismatch_is_listed_and_nothing_changes(path, tmp_path):
    run = saved_and_finished(path)[0]
    xg.save(path, run.state | {"a": np.ones(2), "b": np.ones(1), "c": {"x": np.ones(1), "y": np.ones(1)}})
    other = Run(1, kind=optim.Adam)
    other.model.first.bias = nn.Parameter(np.ones(4))
    like = other.state | {"a": np.ones(3), "b": np.ones(1, int), "c": {"x": np.ones(1)}, "step": 0}
    xg.save(before := tmp_path / "before", like)
    with pytest.raises(ValueError, match="nothing was loaded") as caught:
        xg.load(path, like=like)
    for part in ("first.bias", "saved from AdamW", "(2,) in the file", "is float64", "['y']", "['step']"):
        assert part in str(caught.value)
    xg.save(path, like)
    assert path.read_bytes() == before.read_bytes()


@pytest.mark.parametrize(
    ("saved", "like", "message"),
    [
        ({"model": nn.Linear(1, 1)}, nn.Linear(1, 1), r"a dict of \['model'\]"),
        (np.array([300]), np.zeros(1, np.int8), "do not fit in int8"),
        (np.array([1e300]), np.zeros(1, np.float32), "do not fit in float32"),
        ([np.ones(1)] * 2, [np.ones(1)], "also has"),
        (optim.SGD(), optim.SGD(param_groups=[{"params": "a"}]), "1 parameter groups, not 2"),
        (optim.SGD(param_groups=[{"params": "b"}]), optim.SGD(param_groups=[{"params": "a"}]), "patterns"),
        (nn.Linear(1, 1), optim.SGD(), "something else"),
        (1, object(), "Cannot load into"),
    ],
)
def test_what_does_not_fit_is_named(path, saved, like, message):
    xg.save(path, saved)
    with pytest.raises(xg.XpgradError, match=message):
        xg.load(path, like=like)


def test_a_plain_file_fills_nested_trees_and_tied_weights(path):
    tensors = {
        "net.first.weight": np.eye(2, dtype=np.float16),
        "scales.0": np.ones(1),
        "scales.1": np.zeros(1),
    }
    safetensors.numpy.save_file(tensors, path, {"format": "pt"})
    net = nn.Module()
    net.first = net.second = nn.Linear(2, 2, bias=False)
    loaded = xg.load(path, like={"net": net, "scales": (np.zeros(1), np.ones(1))})
    assert exactly(net.second.weight.value) == exactly(np.eye(2, dtype=np.float32))
    assert loaded["scales"] == (1, 0)
    with pytest.raises(ValueError, match="also has"):
        xg.load(path, like={"net": net})
    with xg.use_backend("strict"):
        assert host(xg.load(path))["net.first.weight"].dtype == np.float32


def test_pytorch_reads_a_module_and_writes_one(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    ours = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3))
    ours[2].weight, x = ours[0].weight, np.arange(6, dtype=np.float32).reshape(2, 3)
    ours(x)
    xg.save(path, ours)
    theirs.load_state_dict(load_file(path))
    assert_close(ours.eval()(x), theirs.eval()(torch.tensor(x)).detach().numpy(), 1e-5, 1e-6)
    for dtype in (torch.bfloat16, torch.float16):
        save_file(theirs.to(dtype).state_dict(), path)
        for key, array in xg.load(path, like=ours).state_dict().items():
            assert np.array_equal(array, theirs.state_dict()[key].double().numpy())
    save_file({"w": torch.tensor([-math.inf, 3e38, 1e-40], dtype=torch.bfloat16)}, path)
    assert exactly(xg.load(path)["w"]) == exactly(load_file(path)["w"].float().numpy())
    save_file({"w": torch.ones(1).to(torch.float8_e5m2)}, path)
    with pytest.raises(ValueError, match="F8_E5M2"):
        xg.load(path)
