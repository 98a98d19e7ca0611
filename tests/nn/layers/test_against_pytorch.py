"""Every layer and loss against PyTorch's: keys, outputs, gradients and updated buffers."""

import functools
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import xpgrad as xg
from tests.helpers import assert_close, compiled, host
from tests.nn.layers.cases import CASES, draw_case
from tests.nn.layers.trees import leaves, mapped, to_torch
from xpgrad import nn, xp
from xpgrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TESTED_ELSEWHERE = {
    *(
        "Module",
        "Parameter",
        "Buffer",
        "Sequential",
        "ModuleList",
        "ModuleDict",
        "ParameterList",
        "ParameterDict",
    ),
    *("TransformerEncoder", "TransformerDecoder", "CTCLoss"),
}
# The others differ from one of these only in their number of axes.
DISTINCT = sorted(name for name in CASES if not name.endswith(("1d", "3d")))
# PyTorch's slope is 1 / 6 rounded to single precision.
SINGLE = {"Hardsigmoid"}


def floats_as(dtype, tree):
    return mapped(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, tree)


class Pair:
    """One layer in both libraries, and PyTorch's results for a random weighting of the outputs."""

    def __init__(self, draw, name, dtype=np.float64):
        options, inputs, call, self.rng = draw_case(draw, name)
        options, self.inputs, self.call = floats_as(dtype, (options, inputs, call))
        training, self.tolerance = options.pop("training", True), 1e-10
        if dtype is np.float32 or name in SINGLE:
            self.tolerance = 5e-5 if dtype is np.float32 else 1e-7
        theirs, self.layer = getattr(torch.nn, name)(**to_torch(options)), getattr(nn, name)(**options)
        for layer in (theirs, self.layer):
            (layer.double() if dtype is np.float64 else layer).train(training)
        assert list(self.layer.state_dict()) == list(theirs.state_dict())
        for key, value in theirs.state_dict().items():
            drawn = self.rng.uniform(0.3, 1, value.shape) * (
                1 if "var" in key else self.rng.choice([-1, 1], value.shape)
            )
            value.copy_(torch.as_tensor(drawn)) if value.is_floating_point() and key not in options else None
        self.layer.load_state_dict(theirs.state_dict())
        self._run(theirs.double(), dtype)

    def _run(self, theirs, dtype):
        """Always in double precision: on some CPUs PyTorch's single is off by more than the tolerance."""
        inputs, call = floats_as(np.float64, (self.inputs, self.call))
        tensors = mapped(lambda x: torch.tensor(x, requires_grad=x.dtype.kind == "f"), inputs)
        outputs = leaves(theirs(*tensors, **to_torch(call)))
        self.outputs = floats_as(dtype, [y.detach().numpy() for y in outputs])
        self.weights = [
            self.rng.standard_normal(y.shape).astype(y.dtype) for y in self.outputs if y.dtype.kind == "f"
        ]
        sources = [*theirs.parameters(), *(x for x in leaves(tensors) if x.requires_grad)]
        found = torch.autograd.grad(
            [y for y in outputs if y.is_floating_point()],
            sources,
            to_torch(floats_as(np.float64, self.weights)),
            materialize_grads=True,
        )
        self.gradients = floats_as(dtype, [gradient.numpy() for gradient in found])
        self.state = {key: floats_as(dtype, value.numpy()) for key, value in theirs.state_dict().items()}

    def on(self, backend):
        """A copy of the layer and of the float inputs, and the function of those."""
        layer, inputs, call = xg.to((self.layer, self.inputs, self.call), backend)
        moving = [x.dtype.kind == "f" for x in leaves(self.inputs)]

        def f(layer, floats):
            floats, flags = iter(floats), iter(moving)
            return leaves(layer(*mapped(lambda x: next(floats) if next(flags) else x, inputs), **call))

        return layer, list(itertools.compress(leaves(inputs), moving)), f

    def assert_equal(self, found, expected):
        for own, wanted in zip(leaves(host(found)), expected, strict=True):
            assert own.dtype == wanted.dtype
            scale = np.max(np.abs(wanted), where=np.isfinite(wanted), initial=1)
            assert_close(own, wanted, self.tolerance, self.tolerance * scale)

    def check_reverse(self, backend, wrap=lambda f: f):
        layer, floats, f = self.on(backend)

        def loss(layer, floats, weights):
            outputs = f(layer, floats)
            return sum(xp.sum(y * w) for y, w in zip(outputs, weights)), outputs

        gradients, outputs = wrap(xg.grad(loss, (0, 1), has_aux=True))(
            layer, floats, xg.to(self.weights, backend)
        )
        assert all(
            xg.backend_of(x) is xg.backend_of(xg.to(np.ones(1), backend))
            for x in leaves((gradients, outputs))
        )
        self.assert_equal(outputs, self.outputs)
        self.assert_equal(gradients, self.gradients)
        self.assert_equal(layer.state_dict(), self.state.values())

    def check_forward(self, backend):
        layer, floats, f = self.on(backend)
        direction = [self.rng.standard_normal(g.shape).astype(g.dtype) for g in self.gradients]
        names, moved = [name for name, _ in layer.named_parameters()], xg.to(direction, backend)
        tangents = dict(zip(names, moved)), moved[len(names) :]
        pushed = host(xg.jvp(lambda *args: f(*args)[: len(self.weights)], (layer, floats), tangents)[1])
        terms = np.concatenate([np.ravel(g * d) for g, d in zip(self.gradients, direction)])
        found = sum(np.sum(t * w) for t, w in zip(pushed, self.weights, strict=True))
        assert abs(found - terms.sum()) <= self.tolerance * (1 + np.abs(terms).sum())


def test_every_class_has_a_case():
    assert {name for name in nn.__all__ if name[0].isupper()} == {*CASES, *TESTED_ELSEWHERE}


@pytest.mark.parametrize("name", sorted(CASES))
def test_drawn_options(name):
    @settings(max_examples=settings().max_examples * 2 // 3)
    @given(st.data())
    def check(data):
        pair = Pair(data.draw, name)
        pair.check_reverse("numpy")
        pair.check_forward("numpy")
        layer, floats, f = pair.on("numpy")
        pair.assert_equal(f(layer, floats), pair.outputs)
        pair.assert_equal(layer.state_dict(), pair.state.values())

    check()


@pytest.mark.parametrize("name", DISTINCT)
@pytest.mark.sweep(one_in=3)
def test_single_precision_on_each_backend(name, backend):
    pair = Pair(None, name, np.float32)
    pair.check_reverse(backend, compiled)
    if backend != "numpy":
        pair.check_forward(backend)


@pytest.mark.parametrize("name", DISTINCT)
def test_per_example_gradients_are_those_of_a_loop(name):
    pair = Pair(None, name)
    layer, floats, f = pair.on("numpy")
    layer.eval()  # Examples cannot each update a running mean.
    scales = np.array([1.0, 0.9, 0.8])

    def loss(layer, scale):
        return xp.sum(xp.sin(f(layer, [x * scale for x in floats])[0] * scale))

    gradient = xg.grad(loss, (0, 1))
    rows = zip(*[leaves(gradient(layer, scale)) for scale in scales])
    pair.assert_equal(xg.vmap(gradient, (None, 0))(layer, scales), list(map(np.stack, rows)))


def assert_same_function(own, theirs, arrays):
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    expected = theirs(*tensors)
    weights = np.random.default_rng(0).standard_normal(expected.shape)
    found, pull = xg.vjp(own, *arrays)
    assert_close(found, expected.detach().numpy(), 1e-9, 1e-12)
    for one, other in zip(pull(weights), torch.autograd.grad(expected, tensors, torch.tensor(weights))):
        assert_close(one, other.numpy(), 1e-9, 1e-12)


@given(st.data())
def test_ctc(data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    rng = np.random.default_rng(pick(*range(20)))
    blank, steps, lengths = pick(0, 3), np.array([7, 5, pick(6, 2)]), np.array([3, pick(2, 0), 3])
    targets = rng.integers(1, 3, (3, 4))
    targets = pick(targets, np.concatenate([row[:length] for row, length in zip(targets, lengths)]))
    options = {"blank": blank, "reduction": pick("mean", "sum", "none"), "zero_infinity": True}
    assert_same_function(
        lambda x: nn.CTCLoss(**options)(F.log_softmax(x, 2), targets, steps, lengths),
        lambda x: torch.nn.CTCLoss(**options)(x.log_softmax(2), *to_torch([targets, steps, lengths])),
        [rng.standard_normal((7, 3, 4))],
    )


@given(
    st.sampled_from(["bilinear", "bicubic"]),
    st.sampled_from([{"size": (3, 11)}, {"size": (9, 1)}, {"scale_factor": 0.45}, {"scale_factor": 1.5}]),
    st.booleans(),
)
def test_antialiasing(mode, size, align_corners):
    options = {"mode": mode, "antialias": True, "align_corners": align_corners, **size}
    assert_same_function(
        lambda x: F.interpolate(x, **options),
        lambda x: torch.nn.functional.interpolate(x, **options),
        [np.random.default_rng(0).standard_normal((1, 2, 9, 7))],
    )


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    ("mode", "size"), [("bilinear", (4, 5)), ("nearest", (4, 5)), ("bilinear", (2, 1, 3))]
)
def test_a_spatial_transformer(padding_mode, align_corners, mode, size):
    rng, rank = np.random.default_rng(0), len(size)

    def warp(functional, x, theta):
        grid = functional.affine_grid(theta, (2, 3, *range(3, 3 + rank)), align_corners)
        return functional.grid_sample(x, grid, mode, padding_mode, align_corners)

    assert_same_function(
        functools.partial(warp, F),
        functools.partial(warp, torch.nn.functional),
        [rng.standard_normal((2, 3, *size)), rng.standard_normal((2, rank, rank + 1))],
    )


def test_a_warp_on_each_backend(backend):
    x = np.arange(6, dtype="f4").reshape(1, 1, 2, 3)
    flip = np.array([[[-1, 0, 0], [0, 1, 0]]], "f4")

    def warp(x, theta):
        return F.grid_sample(x, F.affine_grid(theta, x.shape), padding_mode="reflection")

    for f in (warp, compiled(warp)):
        assert_close(f(*xg.to((x, flip), backend)), x[..., ::-1], 1e-6, 1e-6)


def test_a_packed_sequence_has_pytorchs_fields_and_is_made_from_them(backend):
    x, lengths = np.random.default_rng(0).standard_normal((4, 3, 2)), [2, 1, 3]
    theirs = torch.nn.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths, enforce_sorted=False)
    own = nn.utils.rnn.pack_padded_sequence(xg.to(x, backend), lengths)
    for found, wanted in zip(own, theirs, strict=True):
        assert_close(found, wanted.numpy())
    expected = torch.nn.utils.rnn.pad_packed_sequence(theirs)
    for fields in (list(own), list(own)[:3]):
        for found, wanted in zip(nn.utils.rnn.pad_packed_sequence(type(own)(*fields)), expected):
            assert_close(found, wanted.numpy())


@pytest.mark.parametrize("block", [1, 12, 40, 90, 1 << 20])
@given(st.data())
def test_attention_in_blocks_of_any_size(block, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    rng, heads = np.random.default_rng(0), pick(6, 1, 2)
    arrays = [rng.standard_normal(shape) for shape in [(3, 6, 5, 2), (3, heads, 4, 2), (3, heads, 4, 3)]]
    options = {"scale": pick(None, 0.3), "enable_gqa": heads == 2}
    shape = pick((5, 4), (3, 1, 1, 4), (6, 5, 4))
    kind = pick("causal", "flags", "added", "none")
    options |= {"causal": {"is_causal": True}, "flags": {"attn_mask": rng.random(shape) < 0.4}}.get(kind, {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xpgrad.nn.functional.attention._BLOCK_ON_HOST", block)
        assert_same_function(
            lambda *xs: F.scaled_dot_product_attention(*xs, **options),
            lambda *xs: torch.nn.functional.scaled_dot_product_attention(*xs, **to_torch(options)),
            arrays + [rng.standard_normal(shape)] * (kind == "added"),
        )


@pytest.mark.parametrize("block", [1, 100, 700])
@pytest.mark.parametrize("name", ["Conv1d", "Conv3d", "ConvTranspose2d"])
@settings(max_examples=4)
@given(st.data())
def test_convolution_in_blocks_of_any_size(name, block, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xpgrad.core.primitives.sliding._BLOCK_ON_HOST", block)
        patch.setattr("xpgrad.core.primitives.sliding._table", lambda *_: None)
        Pair(data.draw, name).check_reverse("numpy")


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_sequences_of_different_lengths(name, batch_first):
    options = {"num_layers": 2, "bidirectional": True, "batch_first": batch_first}
    theirs, own = (getattr(library, name)(2, 3, **options).double() for library in (torch.nn, nn))
    own.load_state_dict(theirs.state_dict())
    lengths, x = [2, 4, 1], np.random.default_rng(0).standard_normal((3, 5, 2) if batch_first else (5, 3, 2))

    def packed(layer, rnn, x):
        out, state = layer(rnn.pack_padded_sequence(x, lengths, batch_first, enforce_sorted=False))
        return [rnn.pad_packed_sequence(out, batch_first, 7.0)[0], out.data, *leaves(state)]

    for part in range(3):
        assert_same_function(
            lambda x, part=part: packed(own, nn.utils.rnn, x)[part],
            lambda x, part=part: packed(theirs, torch.nn.utils.rnn, x)[part],
            [x],
        )
    expected = packed(own, nn.utils.rnn, x)[2:]
    np.moveaxis(x, int(batch_first), 0)[1:, 2] = np.nan
    for found, wanted in zip(leaves(compiled(own)(x, lengths=np.array(lengths))[1]), expected, strict=True):
        assert_close(found, wanted)
