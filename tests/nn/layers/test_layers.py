"""What a comparison of one call with PyTorch's does not show."""

import numpy as np
import pytest
import torch
from scipy import stats

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled, host, with_peak_bytes
from xpgrad import nn, xp
from xpgrad.nn import functional as F

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape)


def peak_mebibytes(f, *args):
    return with_peak_bytes(f, *args)[1] / 2**20


@EAGER_AND_COMPILED
def test_a_large_convolution_needs_little_more_than_its_result(wrap):
    x, w = np.ones((1, 64, 256, 256), "f4"), np.ones((64, 64, 3, 3), "f4")
    loss = wrap(lambda x, w: xp.mean(F.conv2d(x, w, padding=1) ** 2))
    wrap(xp.sin)(np.ones(2))  # The compiler's own memory is not the convolution's.
    assert 16 < peak_mebibytes(loss, x, w) < 48


@EAGER_AND_COMPILED
def test_long_attention_keeps_no_score_matrix_for_its_gradient(wrap):
    q = normal(1, 4096, 4).astype("f4")
    gradient = wrap(xg.grad(lambda q: xp.sum(F.scaled_dot_product_attention(q, q, q, is_causal=True) ** 2)))
    wrap(xp.sin)(np.ones(2))
    assert peak_mebibytes(gradient, q) < 4096**2 * 4 / 2**20 / 2


def test_attention_in_blocks_drops_the_same_weights_and_has_second_derivatives(monkeypatch, backend):
    q, direction = xg.to((normal(2, 3, 2), normal(2, 3, 2)), backend)

    def curvature():
        xg.seed(1)
        gradient = xg.grad(lambda q: xp.sum(F.scaled_dot_product_attention(q, q, q, None, 0.3, True) ** 2))
        return xg.jvp(gradient, (q,), (direction,))[1]

    whole = host(curvature())
    for name in ("HOST", "DEVICE"):
        monkeypatch.setattr(f"xpgrad.nn.functional.attention._BLOCK_ON_{name}", 6)
    assert_close(curvature(), whole, 1e-9, 1e-12)


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_batched_second_derivatives_of_convolutions_are_pytorchs(name, axes):
    arrays = [normal(*(3,) * (axis == 0), *shape) for axis, shape in zip(axes, [(2, 4, 4, 3), (4, 2, 2, 2)])]

    def penalty(library, functional):
        def loss(x, w):
            return (getattr(functional, name)(x, w, stride=(2, 1), padding=1, groups=2) ** 3).sum()

        slope = library.grad(loss, (0, 1))
        return library.vmap(library.grad(lambda x, w: sum((g**2).sum() for g in slope(x, w)), (0, 1)), axes)

    expected = penalty(torch.func, torch.nn.functional)(*map(torch.tensor, arrays))
    for found, wanted in zip(penalty(xg, F)(*arrays), expected):
        assert_close(found, wanted.numpy(), 1e-9, 1e-9)


@pytest.mark.parametrize(
    "make",
    [
        lambda nn: nn.Linear(60, 300),
        lambda nn: nn.Bilinear(6, 5, 300),
        lambda nn: nn.Conv2d(8, 300, 3, groups=2),
        lambda nn: nn.ConvTranspose1d(8, 300, 3, groups=2),
        lambda nn: nn.Embedding(30, 40, padding_idx=2),
        lambda nn: nn.LSTM(5, 80, proj_size=7),
        lambda nn: nn.GRUCell(5, 100),
        lambda nn: nn.MultiheadAttention(200, 2, add_bias_kv=True, kdim=9),
        lambda nn: nn.Transformer(64, 2, 1, 1, 200, batch_first=True),
        lambda nn: nn.Sequential(nn.BatchNorm1d(3), nn.GroupNorm(1, 2), nn.RMSNorm(2), nn.PReLU()),
    ],
)
def test_layers_start_from_pytorchs_distributions(make):
    torch.manual_seed(0)
    own = make(nn).state_dict()
    for key, expected in make(torch.nn).state_dict().items():
        assert own[key].dtype == expected.numpy().dtype
        assert stats.ks_2samp(own[key].ravel(), expected.ravel(), method="asymp").pvalue > 1e-4 or (
            np.array_equal(own[key], expected)
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("uniform_", {"a": -1, "b": 3}),
        ("normal_", {"mean": 1, "std": 0.2}),
        ("trunc_normal_", {"std": 2, "a": -0.5, "b": 3}),
        ("trunc_normal_", {"std": 0.02}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
        ("orthogonal_", {"gain": 3}),
    ],
)
def test_initialisers_draw_from_pytorchs_distributions(name, options):
    torch.manual_seed(0)
    found = getattr(nn.init, name)(nn.Parameter(np.zeros((20, 100, 5), "f4")), **options).value
    expected = getattr(torch.nn.init, name)(torch.zeros(20, 100, 5), **options)
    assert found.dtype == np.float32 and stats.ks_2samp(found.ravel(), expected.ravel()).pvalue > 1e-3


def test_an_orthogonal_start_is_orthogonal_and_a_layer_is_made_on_its_device(backend):
    layer = nn.Linear(5, 3, device=backend, dtype=xp.float64)
    assert xg.backend_of(layer).name == backend
    matrix = host(nn.init.orthogonal_(layer.weight).value)
    assert_close(matrix @ matrix.T, np.eye(3), 0, 1e-12)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [(nn.Dropout1d, (9, 8, 3)), (nn.Dropout2d, (9, 8, 2, 3)), (nn.Dropout3d, (72, 1, 2, 2))],
)
def test_channel_dropout_drops_whole_channels(layer, shape):
    rows = layer(0.5)(np.ones(shape)).reshape(72, -1)
    assert (rows == rows[:, :1]).all() and set(rows[:, 0]) == {0, 2}


def test_inplace_writes_over_the_input_but_never_a_captured_array():
    x = np.array([-1.0, 2.0])

    def f(x):
        F.relu(y := x * 2, inplace=True)
        return xp.sum(y)

    assert_close(xg.grad(f)(x), [0, 2])
    assert_close(xg.grad(lambda w: xp.sum(F.relu(x, inplace=True) * w))(x), [0, 2])
    assert x[0] == -1 and nn.ReLU(inplace=True)(x) is x and x[0] == 0


@pytest.mark.parametrize(
    "layer",
    [nn.LayerNorm(8), nn.RMSNorm(8), nn.BatchNorm1d(4), nn.AvgPool1d(8), nn.Softmax(-1), nn.Conv1d(4, 2, 3)],
    ids=repr,
)
def test_half_precision_does_not_overflow_on_the_way(layer):
    x = RNG.uniform(2e4, 4e4, (2, 4, 8)).astype("f2")
    found = layer.half()(x)
    assert found.dtype == np.float16
    assert_close(found, layer.double()(x.astype("f8")), 2e-3, 2e-3)


@pytest.mark.parametrize(
    ("layer", "shape", "result"),
    [
        (nn.Conv2d(2, 3, 3), (0, 2, 5, 5), (0, 3, 3, 3)),
        (nn.ConvTranspose1d(2, 3, 3), (0, 2, 5), (0, 3, 7)),
        (nn.Sequential(nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.Flatten()), (0, 2, 4, 4), (0, 8)),
        (nn.Sequential(nn.GroupNorm(1, 2), nn.Linear(4, 3), nn.LogSoftmax(-1)), (0, 2, 4), (0, 2, 3)),
        (nn.TransformerEncoderLayer(4, 2, 4), (3, 0, 4), (3, 0, 4)),
    ],
)
def test_an_empty_batch_has_zero_gradients(layer, shape, result):
    x = np.zeros(shape, "f4")
    assert layer(x).shape == result
    assert not any(gradient.any() for gradient in xg.grad(lambda m: xp.sum(m(x)))(layer).values())


def test_options_that_are_numpy_scalars_do_not_widen_the_result():
    x, rate = normal(2, 4).astype("f4"), np.float64(0.1)
    layers = [
        nn.LeakyReLU(rate),
        nn.ELU(rate),
        nn.Softplus(rate),
        nn.Softshrink(rate),
        nn.Hardtanh(-rate, rate),
    ]
    layers += [nn.Threshold(rate, rate), nn.LayerNorm(4, rate), nn.BatchNorm1d(4, rate, rate)]
    layers += [lambda x: F.cross_entropy(x, [0, 1], label_smoothing=rate), lambda x: F.normalize(x, eps=rate)]
    assert {layer(x).dtype.name for layer in layers} == {"float32"}


@pytest.mark.parametrize("f", [F.softsign, F.hardswish, F.hardshrink, F.softshrink, F.tanhshrink])
def test_narrow_integers_do_not_wrap(f):
    for x in np.array([0, 1, 255], "u1"), np.array([-128, 127], "i1"):
        assert_close(f(x), f(x.astype("f8")))


@pytest.mark.parametrize("shape", [(200_000, 2), (8, 150, 150, 2)])
def test_batch_norm_is_accurate_with_the_channels_innermost_and_a_large_mean(shape):
    x = np.moveaxis(normal(*shape).astype("f4") + 1000, -1, 1)
    expected = stats.zscore(x.astype("f8"), axis=(0, *range(2, x.ndim)))
    assert_close(F.batch_norm(x, None, None, training=True), expected, 0, 2e-4)


def test_a_compiled_layer_sees_a_changed_option():
    model = nn.Sequential(nn.LeakyReLU(0.5), nn.MaxPool1d(1))
    f, x = compiled(model), np.array([[-2.0, -4.0]])
    assert_close(f(x), [[-1, -2]])
    model[0].negative_slope = 2
    assert_close(f(x), [[-4, -8]])
    model[1].stride = 2
    assert_close(f(x), [[-4]])
    model.append(nn.Softsign())
    assert_close(f(x), [[-0.8]])


def test_a_saturated_probability_has_a_finite_loss_and_gradient():
    x, y = np.array([0.0, 1, 0, 1]), np.array([0.0, 1, 1, 0])
    value, slope = xg.value_and_grad(lambda x: F.binary_cross_entropy(x, y, reduction="sum"))(x)
    assert value == 200
    assert_close(slope, [1, -1, 0, 0])


def test_other_functions_are_pytorchs():
    x, labels = normal(3, 4), np.array([2, 0, 1])
    theirs = torch.nn.functional
    assert_close(F.one_hot(labels), theirs.one_hot(torch.tensor(labels)))
    assert_close(F.normalize(x, 1, 0), theirs.normalize(torch.tensor(x), 1, 0))
    assert_close(
        F.mse_loss(x, x * 2, weight=x**2),
        theirs.mse_loss(*map(torch.tensor, (x, x * 2)), weight=torch.tensor(x**2)),
    )
    assert_close(
        nn.Transformer.generate_square_subsequent_mask(3),
        torch.nn.Transformer.generate_square_subsequent_mask(3),
    )
    assert nn.ConvTranspose1d(3, 1, 3, 2)(x, output_size=(10,)).shape == (1, 10)
    options = {"batch_first": True, "padding_value": 5, "padding_side": "left"}
    expected = torch.nn.utils.rnn.pad_sequence([torch.tensor(x), torch.tensor(x[:1])], **options)
    assert_close(nn.utils.rnn.pad_sequence([x, x[:1]], **options), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3)(np.ones((1, 8, 8, 3))), "Channels come before"),
        (lambda: nn.Conv2d(3, 4, 3)(np.ones((3, 2, 2))), "larger than the input"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "must divide"),
        (lambda: nn.Conv1d(3, 4, 3, 2, "same"), "stride of 1"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), "one integer or 2"),
        (lambda: nn.MaxPool2d(2)(np.ones((4, 4))), r"\(N, C, H, W\)"),
        (lambda: nn.MaxPool1d(5)(np.ones((1, 4))), "does not fit"),
        (lambda: nn.BatchNorm1d(3)(np.ones((1, 3))), "more than one value"),
        (lambda: nn.BatchNorm1d(3)(np.ones((2, 1))), r"weight must have shape \(1,\)"),
        (lambda: nn.BatchNorm2d(3)(np.ones((2, 3))), "takes 4 axes"),
        (lambda: xg.vmap(nn.BatchNorm1d(3))(np.ones((2, 2, 3))), "vmap"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), "must end in"),
        (lambda: nn.Embedding(3, 2)(np.array([-1])), "out of range"),
        (lambda: nn.Embedding(3, 2)(np.array([1.0])), "must be integers"),
        (lambda: nn.LSTM(2, 3)(np.ones((4, 1, 2)), np.ones((1, 1, 3))), "a pair"),
        (lambda: nn.GRU(2, 3)(np.ones((4, 2, 2)), np.ones((1, 1, 3))), "the state must have shape"),
        (lambda: nn.GRU(2, 3)(np.ones((4, 2, 2)), lengths=[5, 1]), "from 0 to 4"),
        (lambda: compiled(nn.GRU(2, 3))(np.ones((4, 2, 2)), lengths=np.array([5, 1])), "out of range"),
        (
            lambda: nn.MultiheadAttention(4, 2)(*[np.ones((3, 2, 4))] * 3, np.ones((3, 2), bool)),
            "must have shape",
        ),
        (lambda: F.scaled_dot_product_attention(*[np.ones((2, 2))] * 3, np.eye(2, dtype=int)), "boolean"),
        (lambda: F.silu(np.arange(3), inplace=True), "cannot write floats"),
        (lambda: nn.init.ones_(nn.Linear(2, 2).bias[:1]), "Fill a copy and assign it"),
        (lambda: nn.Sequential(nn.ReLU), "Call it"),
        (lambda: nn.ReLU().train("eval"), "True or False"),
        (lambda: nn.utils.rnn.PackedSequence(np.ones((3, 2)), [1, 2]), "never rise"),
        (lambda: F.fold(np.ones((4, 5)), 3, 2), r"takes \(N, C \* 4, 4\)"),
        (lambda: F.unfold(np.ones((1, 2, 2)), 3), "larger than"),
        (lambda: F.grid_sample(np.ones((1, 1, 2, 2)), np.ones((1, 2, 2, 3))), "grid_sample takes"),
        (lambda: F.affine_grid(np.ones((2, 3)), (1, 1, 2, 2)), "affine_grid takes"),
        (lambda: F.softmax(np.ones((2, 2, 2))), "Pass dim"),
        (lambda: F.pad(np.ones((1, 2)), (2, 0), "reflect"), "too short"),
        (lambda: F.interpolate(np.ones((1, 1, 2)), 3, mode="bilinear"), "2 axes"),
        (lambda: F.l1_loss(np.ones(2), np.ones(2), reduction="all"), "'mean', 'sum', 'none'"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(xg.XpgradError, match=message):
        call()


def test_a_large_start_is_one_stream_and_can_be_skipped(monkeypatch):
    monkeypatch.setattr(nn.init, "_PIECE", 64)
    monkeypatch.setattr(nn.init, "_WORTH_COMPILING", 128)
    assert not nn.utils.skip_init(nn.Linear, 4, 50).weight.value.any()
    expected = xg.random.Generator(0).uniform((50, 4), low=-0.5, high=0.5, dtype="float32")
    assert_close(nn.Linear(4, 50).weight.value, expected, 0)
