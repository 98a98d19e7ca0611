"""State dicts, containers, and finding and printing a module's parts."""

import copy

import numpy as np
import pytest
import torch

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled
from xpgrad import nn, xp


def assorted(nn, array):
    """One model in either library."""

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(3, 2), nn.Linear(2, 3, bias=False)
            self.head.weight = self.embed.weight
            self.register_buffer("seen", array([1.0]))
            self.register_buffer("scratch", array([2.0]), persistent=False)
            self.register_buffer("absent", None)
            self.scale = nn.Parameter(array([3.0]))
            self.blocks = nn.ModuleList([nn.Sequential(nn.BatchNorm1d(2), nn.ReLU()), self.head])
            self.named = nn.ModuleDict({"b": nn.PReLU(), "a": nn.Tanh()})
            self.extra = nn.ParameterList([array([4.0])])
            self.table = nn.ParameterDict([("k", array([5.0]))])
            self.listed_again = [self.head]

    return Model()


@pytest.fixture
def model():
    return assorted(nn, lambda values: np.array(values, "f4"))


def test_keys_and_their_order_are_pytorchs(model):
    theirs = assorted(torch.nn, torch.tensor)
    assert list(model.state_dict()) == list(theirs.state_dict())
    for method in ("named_parameters", "named_buffers", "named_modules", "named_children"):
        assert list(dict(getattr(model, method)())) == list(dict(getattr(theirs, method)()))
    assert list(dict(model.named_parameters("m", recurse=False))) == ["m.scale"]


def test_loading_takes_the_cells_dtype_and_backend_and_reaches_compiled_code(model, backend):
    model = xg.to(model, backend)
    read = compiled(lambda: model.scale * model.head.weight)
    read()
    state = assorted(torch.nn, torch.tensor).double().state_dict()
    del state["head.weight"], state["blocks.0.0.num_batches_tracked"]
    assert model.load_state_dict(state) == ([], [])
    assert model.scale.dtype == np.float32 and xg.backend_of(model).name == backend
    assert_close(read(), 3 * state["embed.weight"].numpy(), 1e-6)


def test_a_state_dict_is_a_snapshot_and_loading_copies(model):
    before, given = model.state_dict(), {"scale": np.array([7], "f4")}
    model.load_state_dict(given, strict=False)
    given["scale"][0] = 8
    assert before["scale"] == 3 and model.scale.value == 7


def test_a_mismatch_lists_every_key_and_changes_nothing(model):
    state = model.state_dict() | {"scale": np.ones(1), "seen": np.ones(2), "new": np.ones((4, 5))}
    state |= {"head.weight": np.zeros((3, 2)), "table.k": "text", "extra.0": np.ones(1, complex)}
    del state["named.b.weight"]
    with pytest.raises(RuntimeError) as raised:
        model.load_state_dict(state)
    for fault in [
        "'seen' has shape (2,), but the module's has (1,)",
        "'new' (4, 5) is unexpected",
        "'named.b.weight' (1,) is missing",
        "'head.weight' is tied to 'embed.weight', but their values differ",
        "'table.k' is not a numeric array",
        "'extra.0' is complex128",
    ]:
        assert fault in str(raised.value)
    assert model.scale.value == 3
    keys = model.blocks[0][0].load_state_dict({"bias": [1, 2], "other": 0}, strict=False)
    assert keys == (["weight", "running_mean", "running_var"], ["other"])


def test_train_goes_through_each_modules_own_and_survives_a_cycle():
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            return super().train(False)

    model = nn.Sequential(Frozen(nn.Dropout()), nn.Dropout())
    model[1].parent = model
    assert [module.training for module in model.eval().train().modules()] == [True, False, False, True]
    visited = []
    model.apply(lambda module: visited.append(type(module).__name__))
    assert visited == ["Dropout", "Frozen", "Dropout", "Sequential"]
    assert model.state_dict() == {} and "..." in repr(model)


def test_containers_are_edited_as_pytorchs_are():
    def edited(nn):
        model = nn.Sequential(nn.PReLU(1), nn.PReLU(2), nn.PReLU(3))
        model.insert(1, nn.PReLU(4))
        del model[2]
        model[-1] = nn.PReLU(5)
        model.add_module("last", nn.PReLU(6))
        named = nn.ModuleDict({"tail": model[1:], "gone": nn.PReLU()})
        named.pop("gone")
        named.update({"list": nn.ModuleList(model).append(nn.PReLU(7))[2:]})
        return [(key, tuple(value.shape)) for key, value in named.state_dict().items()]

    assert edited(nn) == edited(torch.nn)
    with pytest.raises(TypeError, match="one by one"):
        nn.Sequential([nn.ReLU()])
    with pytest.raises(ValueError, match="already has a member"):
        nn.ModuleDict({"keys": nn.ReLU()})


def test_a_deep_copy_keeps_ties_and_shares_nothing(model):
    other = copy.deepcopy(model).double()
    assert other.head.weight is other.embed.weight and not other.scratch.persistent
    assert (other.scale.dtype, model.scale.dtype) == (np.float64, np.float32)
    assert list(xg.grad(lambda m: xp.sum(m.head(m.embed(np.arange(2)))))(other))[:2] == [
        "scale",
        "embed.weight",
    ]


def test_printing():
    model = nn.Sequential(nn.Conv2d(3, 400, 3, padding=1, bias=False), nn.Sequential(nn.PReLU(), nn.GELU()))
    model[1].requires_grad_(False)
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Conv2d(in_channels=3, out_channels=400, kernel_size=(3, 3), padding=(1, 1), bias=False)",
        "  (1): Sequential(",
        "    (0): PReLU()",
        "    (1): GELU()",
        "  )",
        ")",
    ]
    assert model.summary().splitlines() == [
        "Module  Type        Parameters  Shapes",
        "(root)  Sequential",
        "0       Conv2d          10,800  weight (400, 3, 3, 3)",
        "1       Sequential",
        "1.0     PReLU                1  weight (1,) frozen",
        "1.1     GELU",
        "10,801 parameters, 10,800 trainable; 0.04 MiB with buffers",
    ]


def test_bfloat16_tensors_and_those_that_need_a_gradient_load():
    theirs, own = torch.nn.Linear(2, 2).bfloat16(), nn.Linear(2, 2)
    own.load_state_dict(dict(theirs.named_parameters()))
    assert_close(own.weight.value, theirs.weight.detach().float().numpy(), 0)


@EAGER_AND_COMPILED
def test_a_functional_call_differentiates_through_a_training_step(wrap, exact_engine):
    def adapted_loss(library, call, model, x):
        def loss(weights):
            return (call(model, weights, x)[0] ** 2).sum()

        def outer(weights):
            return loss({key: weights[key] - 0.1 * g for key, g in library.grad(loss)(weights).items()})

        return outer

    x, model, theirs = np.arange(6.0).reshape(3, 2), nn.GRU(2, 2).double(), torch.nn.GRU(2, 2).double()
    weights, before = {key: 0.5 * value for key, value in model.state_dict().items()}, model.state_dict()
    expected = torch.func.grad(adapted_loss(torch.func, torch.func.functional_call, theirs, torch.tensor(x)))(
        {key: torch.tensor(value) for key, value in weights.items()}
    )
    found = wrap(xg.grad(adapted_loss(xg, nn.functional_call, model, x), engine=exact_engine))(weights)
    for key, value in model.state_dict().items():
        assert_close(found[key], expected[key].numpy(), 1e-9)
        assert_close(value, before[key], 0)


def test_a_functional_call_runs_an_ensemble_and_keeps_other_writes():
    norm, x = nn.BatchNorm1d(1, eps=0), np.array([[1], [3]], "f4")
    found = xg.vmap(lambda w: nn.functional_call(norm, {"weight": w}, x))(np.array([[2], [5]], "f4"))
    assert_close(found, [[[-2], [2]], [[-5], [5]]])
    assert type(nn.functional_call(norm, {"running_mean": np.ones(1, "f4")}, x)) is np.ndarray
    assert norm.num_batches_tracked.value == 2 and norm.running_mean.value == np.float32(0.2)
    with pytest.raises(ValueError, match="has no"):
        nn.functional_call(norm, {"wieght": x}, x)
