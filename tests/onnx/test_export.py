"""Exported graphs, against onnxruntime and against the function that they came from."""

import os
from unittest import mock

import numpy as np
import onnx
import pytest

import xpgrad as xg
from examples import char_lstm, gpt2, mnist_cnn, siamese_resnet
from tests.onnx.support import assert_runs_as, assert_same, exported, floats, on_onnxruntime
from xpgrad import nn, xp
from xpgrad.core import trees
from xpgrad.nn import functional as F
from xpgrad.testing.op_cases import CASES


def tokens(batch):
    return np.random.default_rng(batch).integers(0, 30, (batch, 6))


EXAMPLES = {
    "cnn": (lambda: mnist_cnn.CNN(4), lambda n: floats(n, 1, 28, 28), "Conv BatchNormalization MaxPool Relu"),
    "resnet": (siamese_resnet.ResNet18, lambda n: floats(n, 3, 32, 32), "Conv BatchNormalization MaxPool"),
    "lstm": (lambda: char_lstm.CharLSTM(30, 8, 2), tokens, "Scan Gather"),
    "transformer": (lambda: gpt2.GPT2(30, 8, 16, 2, 2), tokens, "LayerNormalization Gelu MatMul"),
}


def loss(model, x):
    return xp.mean(xp.sin(trees.flatten(model(x))[0][0]))


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_go_out_and_come_back(name, path):
    make, batch, own_ops = EXAMPLES[name]
    model = make()
    model(batch(4))  # So that the running statistics are not the trivial ones.
    assert set(own_ops.split()) <= set(exported(path, model.eval(), batch(2), dynamic_batch=True))
    assert_runs_as(path, model, batch(5))
    assert onnx.load(path).graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    found, expected = (xg.grad(loss)(own, batch(3)) for own in (xg.onnx.load(path), model))
    assert list(found) == list(expected)
    assert_same(found, expected, 1e-4)


@pytest.mark.parametrize("name", ["cnn", "lstm", "transformer"])
def test_a_gradient_exports(name, path):
    make, batch, _ = EXAMPLES[name]
    model = make().eval()
    xg.onnx.export(xg.grad(loss), (model, batch(2)), path, dynamic_batch=True)
    onnx.checker.check_model(str(path), full_check=True)
    expected = xg.grad(loss)(model, batch(3))
    assert xg.onnx.load(path).output_names == tuple(f"output.{key}" for key in expected)
    flat = [
        np.concatenate([x.ravel() for x in own])
        for own in (on_onnxruntime(path, batch(3)), expected.values())
    ]
    assert_same(*flat)


# onnxruntime lacks kernels for some ops in float64 and the small integers, so these take float32.
def test_every_op_exports_or_is_refused_by_name(path):
    passed = []
    for name, case in CASES.items():
        if "float32" not in case.dtypes or case.creates or case.shaped_by_data:
            continue
        example = case.example("float32")

        def f(*arrays, example=example):
            floats = [xp.asarray(x, copy=True) for x in arrays]
            return example.function(*floats)

        try:
            exported(path, f, *example.arrays)
            passed.append(name)
        except xg.errors.UnsupportedError as error:
            assert "no ONNX form" in str(error), name
        except Exception as error:
            error.add_note(f"The op is {name}.")
            raise
    assert len(passed) >= 150


LAYERS = {
    "MaxPool": lambda x: F.max_pool2d(x, (3, 2), (2, 1), (1, 0), (1, 2), ceil_mode=True),
    "AveragePool": lambda x: F.avg_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "GlobalAveragePool": lambda x: F.adaptive_avg_pool2d(x, 1),
    "GlobalMaxPool": lambda x: F.adaptive_max_pool2d(x, 1),
    "InstanceNormalization": F.instance_norm,
    "GroupNormalization": lambda x: F.group_norm(x, 2, floats(4), floats(4)),
    "LayerNormalization": lambda x: F.layer_norm(x, (8, 9), floats(8, 9)),
    "Softmax": lambda x: F.softmax(x, 1),
    "LogSoftmax": lambda x: F.log_softmax(x, -2),
    "Conv": lambda x: F.conv2d(x, floats(6, 2, 2, 3), floats(6), 2, (1, 0), (2, 1), 2),
    "ConvTranspose": lambda x: F.conv_transpose2d(x, floats(4, 3, 2, 3), None, 3, 1, 2, 2),
    "Gather": lambda x: F.adaptive_avg_pool2d(x, (3, 5)) + F.avg_pool2d(x, (4, 2), 2, ceil_mode=True),
    "If": lambda x: xg.cond(xp.sum(x) > 0, xp.sin, lambda y: y * 2, x),
    "Scan": lambda x: xg.scan(lambda c, y: (xp.tanh(c + y), c), x[:, 0], xp.moveaxis(x, 1, 0), reverse=True)[
        1
    ],
    "Exp": lambda x: xg.checkpoint(xp.exp)(x) * xp.expm1(x) * xp.log1p(x * x * 1e-6),
    "ScatterElements": lambda x: xg.segment_sum(x.mT[:, ::2, ::-1], xp.arange(x.shape[0]) % 2, 2),
    "Range": lambda x: (
        x * xp.reshape(xp.arange(x.shape[0], dtype=x.dtype), (-1, 1, 1, 1)) - xp.var(x, axis=0)
    ),
}


@pytest.mark.parametrize("op", LAYERS)
def test_layers_use_onnxs_own_ops_and_keep_their_slopes(op, path):
    f, x = LAYERS[op], floats(3, 4, 8, 9)
    assert op in exported(path, f, x, opset=21, dynamic_batch=True)
    assert_runs_as(path, f, floats(5, 4, 8, 9))

    def slope(f):
        return xg.grad(lambda x: xp.sum(xp.sin(f(x))))

    assert_same(slope(xg.onnx.load(path))(x), slope(f)(x), 1e-4)
    exported(path, slope(f), x)


@pytest.mark.parametrize("opset", [13, 17, 18, 23])
def test_the_opset_is_the_one_asked_for(opset, path):
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.LayerNorm(4), nn.GELU(), nn.Softmax(1), nn.Flatten())
    exported(path, lambda x: xp.max(model(x), axis=1), floats(2, 2, 5), opset=opset)
    assert [(own.domain, own.version) for own in onnx.load(path).opset_import] == [("", opset)]


def test_a_while_loop_runs_as_long_as_each_input_needs(path):
    def f(x):
        return xg.while_loop(lambda x: xp.sum(x) < 100, lambda x: x * 2, x)

    assert "Loop" in exported(path, f, np.float32([1, 2]))
    step = xg.jit(xg.onnx.load(path))
    for x, factor in (np.float32([30, 30]), 2), (np.float32([0.5, 0.25]), 256), (np.float32([99, 9]), 1):
        assert_same([on_onnxruntime(path, x)[0], step(x)], [x * factor] * 2)
    assert step.stats.traces == 1


def test_frozen_parameters_buffers_scalars_and_stopped_gradients_come_back(path):
    class Model(nn.Module):
        def __init__(self):
            self.gain, self.frozen = nn.Parameter(np.float32(2)), nn.Parameter(floats(3), requires_grad=False)
            self.table, self.unused = nn.Buffer(floats(3)), nn.Parameter(floats(1))

        def forward(self, x):
            return x * self.gain * xg.stop_gradient(self.gain * x) + self.frozen * self.table

    exported(path, Model(), x := np.float32([1, 2, 3]))
    loaded = xg.onnx.load(path)
    assert (list(loaded.state_dict()), loaded.input_names) == (["gain", "frozen", "table"], ("x",))
    assert xg.grad(lambda m: xp.sum(m(x)))(loaded) == {"gain": 28}


def test_trees_names_and_a_batch_on_another_axis(path, backend):
    def f(weights, series, scale):
        return {"total": xp.mean(series @ weights["w"], axis=1) * scale, "same": series, "count": 3}

    args = {"w": floats(3, 2)}, floats(4, 5, 3), 2.0
    xg.onnx.export(f, (*xg.to(args[:2], backend), 2.0), path, dynamic_batch=(None, 1, None))
    model = xg.onnx.load(path)
    assert model.input_names == ("weights.w", "series")
    assert model.output_names == ("output.total", "output.same", "output.count")
    assert_runs_as(path, f, args[0], floats(4, 7, 3), 2.0)
    xg.onnx.export(xp.sin, floats(2), path, input_names=["a b"], output_names=["é"])
    assert xg.onnx.load(path).output_names == ("é",)


CUTS = {
    "the last rows": lambda x: x[-4:],
    "all but the last rows": lambda x: xp.sum(x[:-4], axis=0),
    "a long roll": lambda x: xp.roll(x, 8, axis=0) - xp.roll(x, -5, axis=0),
    "a table of limited length": lambda x: x + xp.asarray(np.ones((1024, 6), "f4"))[: x.shape[0]] * x,
    "a square made by NumPy": lambda x: np.ones((x.shape[0],) * 2, "f4") @ x,
    "a variance's slope": xg.grad(lambda x: xp.var(x, correction=1)),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_dynamic_batch_is_right_at_every_small_size(name, path):
    exported(path, CUTS[name], floats(30, 6), dynamic_batch=True)
    for size in (1, 3, 4, 5, 7, 9, 40):
        assert_same(on_onnxruntime(path, x := floats(size, 6))[0], CUTS[name](x))


def test_the_slope_of_tanh_keeps_its_tail(path):
    exported(path, xg.grad(lambda x: xp.sum(xp.tanh(x))), x := np.float32([-20, -9, 0, 12]))
    np.testing.assert_allclose(on_onnxruntime(path, x)[0], np.cosh(x) ** -2, rtol=1e-5)


def written_to(x):
    x[0] = 1
    return x


REFUSED = {
    "turns an array into a Python bool": lambda x: x if xp.sum(x) > 0 else -x,
    "turns an array into a Python int": lambda x: x[x > 0],
    "turns an array into a Python ndarray": lambda x: np.asarray(x),
    "draws random numbers": lambda x: F.dropout(x),
    "writes to an argument": written_to,
    "(?s)no ONNX form.*callback, at .*test_export.py.*cholesky": lambda x: xp.linalg.cholesky(
        xg.callback(np.sin, x.T @ x, out_like=np.eye(3, dtype="f4"))
    ),
    "gives a str": lambda x: "text",
    "the ops change with the batch size": lambda x: sum(row for row in x),
    "the ops change.*Remove the Python loop or branch": lambda x: xp.sin(x) if x.shape[0] < 256 else x,
    "at a size of 1": lambda x: x * 2 if x.shape[0] == 1 else x,
    "at a size of 4": lambda x: x * 2 if 3 < x.shape[0] < 16 else x,
    "at a size of 7": lambda x: x[1:] * (2 if x.shape[0] == 7 else 1),
    "cannot be dynamic: the ops": lambda x: xp.sum(x[:2000], axis=0),
    "cannot be dynamic: the ops change": lambda x: x * 2 if x.shape[0] % 8 == 0 else x,
    "a constant changes": lambda x: x * float(np.log(x.shape[0])),
    "at a size of 23 the function fails": lambda x: xp.reshape(x, (2, -1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_a_graph_would_do_differently_is_refused(message, path):
    path.write_text("an older file")
    with pytest.raises(xg.XpgradError, match=message):
        xg.onnx.export(REFUSED[message], floats(4, 3), path, dynamic_batch=True)
    assert path.read_text() == "an older file" and os.listdir(path.parent) == [path.name]


def test_a_branch_names_its_line(path):
    f = REFUSED["turns an array into a Python bool"]
    with pytest.raises(ValueError, match=rf"test_export.py:{f.__code__.co_firstlineno}\)"):
        xg.onnx.export(f, floats(3), path)


def test_a_norm_in_training_warns_and_is_left_unchanged(path):
    model = nn.BatchNorm1d(3)
    with pytest.warns(UserWarning, match=r"model.eval\(\)"):
        xg.onnx.export(model, floats(4, 3), path, dynamic_batch=True)
    assert not model.running_mean.value.any()
    assert_runs_as(path, model, floats(6, 3))


@pytest.mark.parametrize(
    "options",
    [
        {"opset": 9},
        {"opset": "20"},
        {"dynamic_batch": (0,)},
        {"dynamic_batch": True},
        {"input_names": ["a", "a"]},
    ],
)
def test_bad_options_are_named(options, path):
    with pytest.raises(ValueError, match=next(iter(options))):
        xg.onnx.export(xp.add, (floats(2, 1), floats(3)), path, **options)


def test_large_weights_go_to_a_file_beside_the_model(path):
    with mock.patch("xpgrad.onnx.writing._MOST_INSIDE", 1000):
        exported(path, nn.Linear(40, 50), floats(2, 40))
    assert path.stat().st_size < 2000 < path.with_name("model.onnx.data").stat().st_size
