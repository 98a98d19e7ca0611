"""Loading: what becomes a parameter, old opsets, external weights, and files that are wrong."""

import copy
import pickle
import random

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

import xpgrad as xg
from tests.examples.support import download
from tests.helpers import compiled
from tests.onnx.support import assert_same, floats, model_of, on_onnxruntime, one_node, saved
from xpgrad import nn, xp
from xpgrad.errors import ModelError, UnsupportedError
from xpgrad.nn import functional as F
from xpgrad.nn import optim

NET = """net (float[N, 2, 4] x) => (float[N, 3] y) {
    normed = BatchNormalization(x, scale, shift, mean, variance)
    powered = Pow(normed, exponent)
    size = Shape<end = 1>(x)
    shape = Concat<axis = 0>(size, rest)
    flat = Reshape(powered, shape)
    y = Gemm<transB = 1>(flat, forward)
}"""


def net():
    vectors = {name: np.float32([0.5, 2]) for name in ("scale", "shift", "mean", "variance")}
    return model_of(NET, **vectors, exponent=np.float32([2]), rest=[-1], forward=floats(3, 8))


def test_equal_weights_stored_once_train_apart_and_a_scalar_trains_if_named(path):
    text = """net (float[2] x) => (float[2] y) {
        second = Identity(first)
        a = Mul(x, first)
        b = Add(a, second)
        y = Mul(b, gain)
    }"""
    saved(path, model_of(text, first=np.float32([1, 1]), gain=np.float32(3)))
    slopes = xg.grad(lambda m: xp.sum(m(np.float32([2, 5]))))
    assert_same(slopes(xg.onnx.load(path)), {"first": np.float32([6, 15]), "second": np.float32([3, 3])})
    assert slopes(xg.onnx.load(path, parameters=["gain"]))["gain"] == 9
    with pytest.raises(ValueError, match="gian"):
        xg.onnx.load(path, parameters="gian")


def test_it_trains_compiles_and_moves_like_any_module(path, backend):
    model, x = xg.onnx.load(saved(path, net())), floats(5, 2, 4)
    assert isinstance(model, nn.Module) and "x -> y" in repr(model)
    assert [name for name, _ in model.named_parameters()] == ["scale", "shift", "forward_"]
    expected = on_onnxruntime(path, x)
    model, x, optimiser = xg.to(model, backend), xg.to(x, backend), optim.Adam(lr=0.01)
    for own in (
        model,
        xg.onnx.load(path, backend=backend),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert_same(own(x=x), expected)

    @compiled
    def step(x):
        loss, grads = xg.value_and_grad(lambda m: xp.mean(m(x) ** 2))(model)
        optimiser.update(model, grads)
        return loss

    with xg.transfer_guard():
        losses = [step(x) for _ in range(5)]
    assert float(losses[-1]) < 0.9 * float(losses[0]) and step.stats.traces == 1
    xg.save(path.with_suffix(".safetensors"), model)
    assert_same(
        xg.load(path.with_suffix(".safetensors"), like=xg.onnx.load(path, backend=backend))(x), model(x)
    )


def test_its_gradients_pass_the_checker_and_it_can_be_mapped_and_exported_again(path):
    model, x = xg.onnx.load(saved(path, net())), floats(5, 2, 4)
    xg.check_grads(lambda m, x: xp.sum(m(x)), model, x, argnums=(0, 1), backends=["numpy"])
    assert_same(xg.vmap(model)(x[:, None])[:, 0], model(x))
    xg.onnx.export(model, x, path, dynamic_batch=True)
    assert_same(on_onnxruntime(path, x[:3]), model(x[:3]))


def test_a_pretrained_model_matches_onnxruntime_and_learns():
    name = "Xenova/all-MiniLM-L6-v2"
    file, tokenizer = download(name, "onnx/model.onnx"), Tokenizer.from_file(download(name, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(
        ["A cat sleeps.", "Rates rose again today.", "A dog naps.", "Banks lend less."]
    )
    inputs = [
        np.array([getattr(row, part) for row in rows]) for part in ("ids", "attention_mask", "type_ids")
    ]
    model, optimiser = xg.onnx.load(file), optim.Adam(lr=2e-5)
    assert_same(model(*inputs), on_onnxruntime(file, *inputs))
    assert sum(parameter.size for parameter in model.parameters()) == 22_565_376

    def loss(model, *inputs):
        embeddings = F.normalize(xp.sum(model(*inputs) * inputs[1][..., None], axis=1))
        return F.cross_entropy(embeddings[:2] @ embeddings[2:].T * 5, xp.asarray([1, 0]))

    @compiled
    def step(*inputs):
        value, grads = xg.value_and_grad(loss)(model, *inputs)
        optimiser.update(model, grads)
        return value

    losses = [float(step(*inputs)) for _ in range(6)]
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.5 * losses[0]


X, LENGTHS = floats(2, 3, 5, 6), np.int32([4, 2, 3])
SEQUENCE = floats(4, 3, 2)


def recurrent(gates, *more):
    return [
        SEQUENCE,
        floats(2, gates * 5, 2),
        floats(2, gates * 5, 5),
        floats(2, gates * 10),
        LENGTHS,
        floats(2, 3, 5),
        *more,
    ]


BOTH_WAYS = {"hidden_size": 5, "direction": "bidirectional"}
AGAINST_ONNXRUNTIME = [
    ("Softmax", 11, [X], {"axis": 1}),
    ("Hardmax", 11, [X], {}),
    ("Slice", 9, [X], {"starts": [1, -3], "ends": [9, -1], "axes": [1, 3]}),
    ("Slice", 13, [X, *np.array([[-99, 9], [-99, -99], [2, 3], [-1, -2]])], {}),
    ("Squeeze", 11, [X[:1, :1]], {"axes": [-3]}),
    ("Unsqueeze", 11, [X], {"axes": [-1, 0]}),
    ("ReduceSum", 11, [X], {"axes": [1], "keepdims": 0}),
    ("Clip", 7, [X], {"min": -0.5}),
    ("Pad", 7, [X], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "value": 1.5}),
    ("Pad", 7, [X], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "mode": "reflect"}),
    ("Split", 11, [X], {"axis": 2, "split": [1, 4], "outputs": 2}),
    ("TopK", 9, [np.round(X)], {"k": 3, "outputs": 2}),
    ("Upsample", 7, [X], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", 9, [X, np.float32([1, 1, 2, 3])], {"mode": "linear"}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 2.5])], {}),
    ("Resize", 10, [X, np.float32([1, 1, 0.6, 2.5])], {"mode": "linear"}),
    ("Resize", 13, [X, None, None, np.array([2, 3, 7, 4])], {"mode": "cubic"}),
    ("Dropout", 10, [X], {"ratio": 0.9}),
    ("BatchNormalization", 7, [X, *np.abs(floats(4, 3))], {}),
    ("Div", 13, [np.int32([7, -7, 7, -7, 6]), np.int32([2, 2, -2, -2, -3])], {}),
    ("Conv", 11, [X, floats(6, 1, 2, 3)], {"auto_pad": "SAME_LOWER", "strides": [2, 1], "group": 3}),
    ("ConvTranspose", 11, [X, floats(3, 2, 3, 3)], {"auto_pad": "SAME_LOWER", "strides": [2, 2]}),
    ("MaxPool", 12, [X], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 2], "strides": [2, 2], "outputs": 2}),
    (
        "AveragePool",
        19,
        [X],
        {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
    ),
    ("LSTM", 14, recurrent(4, floats(2, 3, 5), floats(2, 15)), {**BOTH_WAYS, "outputs": 3}),
    ("LSTM", 14, recurrent(4), {**BOTH_WAYS, "outputs": 3, "clip": 0.7, "input_forget": 1}),
    ("GRU", 7, recurrent(3), {**BOTH_WAYS, "outputs": 2}),
    ("GRU", 14, recurrent(3), {**BOTH_WAYS, "outputs": 2, "linear_before_reset": 1}),
    ("RNN", 14, recurrent(1), {**BOTH_WAYS, "outputs": 2, "activations": ["Relu", "Tanh"]}),
]


@pytest.mark.parametrize(("op", "opset", "arrays", "options"), AGAINST_ONNXRUNTIME)
def test_old_opsets_and_options_that_the_node_cases_miss(op, opset, arrays, options, path):
    saved(path, one_node(op, arrays, opset=opset, **options))
    given = [x for x in arrays if x is not None]
    assert_same(xg.onnx.load(path)(*given), on_onnxruntime(path, *given))


def test_broadcasting_before_opset_7(path):
    saved(path, one_node("Add", [X, floats(3)], opset=6, broadcast=1, axis=1))
    assert_same(xg.onnx.load(path)(X, floats(3)), X + floats(3)[:, None, None])


def test_local_functions_weights_in_branches_and_nodes_out_of_order(path):
    model = model_of("""net (float[2] x, bool flag) => (float[2] y) {
        y = If(flag) <
            then_branch = a () => (float[2] t) <float[2] w = {3, 4}> { t = Mul(z, w) },
            else_branch = b () => (float[2] e) { e = Neg(z) }>
        z = local.Leak<slope = 0.5>(x)
    }
    <domain: "local", opset_import: ["": 20]> Leak <slope> (p) => (q) {
        q = LeakyRelu<alpha: float = @slope>(p)
    }""")
    loaded, x = xg.onnx.load(saved(path, model)), np.float32([-2, 1])
    step = compiled(xg.value_and_grad(lambda m, flag: xp.sum(m(x, flag))))
    assert_same(
        [step(loaded, np.array(True)), step(loaded, np.array(False))],
        list(map(np.float32, (1, [-1, 1], 0, [0, 0]))),
    )
    assert step.stats.traces == 1


def test_inputs_are_checked_and_results_are_the_callers_own(path):
    model = model_of(
        "net (int64[N, 2] i) => (float[N, 2] y, float[3] z) { y = Gather(w, i) z = Identity(w) }", w=floats(3)
    )
    loaded = xg.onnx.load(saved(path, model))
    for given in ([[0, 2]], np.uint8([[0, 2]])):
        y, z = loaded(given)
        assert_same(y, floats(3)[None, ::2])
        z[:] = 0
    for given, message in (
        ([0, 2], r"'i' has shape \('N', 2\)"),
        (floats(1, 2), "is int64"),
        ([[0, 3]], "out of range"),
    ):
        with pytest.raises(xg.XpgradError, match=message):
            loaded(given)
    with pytest.raises(TypeError, match=r"takes the inputs \['i'\]"):
        loaded(j=[[0, 1]])


def test_everything_unsupported_is_in_one_error(path):
    model = model_of("""net (float[2] x, bfloat16[2] h, bool flag) => (float[2] y) {
        a = local.Mystery(x)
        b = local.Mystery(a)
        c = GridSample<mode = "cubic">(b, b)
        y = If(flag) <
            then_branch = p () => (float[2] t) { t = RoiAlign(c, c, c) },
            else_branch = q () => (float[2] e) { e = Cast<to = 8>(c) }>
    }""")
    listed = "GridSample with mode=cubic, RoiAlign, local.Mystery (x2), the dtype bfloat16, the dtype string."
    with pytest.raises(UnsupportedError) as caught:
        xg.onnx.load(saved(path, model))
    assert caught.value.message.endswith(listed)


def with_external_weights(folder, **changes):
    folder.mkdir(exist_ok=True)
    (folder / "weights").mkdir()
    onnx.save(
        net(),
        file := folder / "net.onnx",
        save_as_external_data=True,
        location="weights/all.bin",
        size_threshold=0,
    )
    model = onnx.load(file, load_external_data=False)
    for entry in model.graph.initializer[-1].external_data:
        entry.value = changes.get(entry.key, entry.value)
    return saved(file, model)


def test_external_weights_load_from_anywhere_and_through_a_hubs_links(tmp_path, path):
    file, x = with_external_weights(tmp_path / "blobs"), floats(1, 2, 4)
    (tmp_path / "snapshot").mkdir()
    for name in ("net.onnx", "weights"):
        (tmp_path / "snapshot" / name).symlink_to(file.with_name(name))
    for own in (file, tmp_path / "snapshot" / "net.onnx"):
        assert_same(xg.onnx.load(own)(x), xg.onnx.load(saved(path, net()))(x))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"location": "../outside.bin"}, "not inside the model's folder"),
        ({"location": "weights/../../model-2/outside.bin"}, "not inside"),
        ({"location": "ABSOLUTE"}, "not inside"),
        ({"location": "link.bin"}, "not inside"),
        ({"location": "gone.bin"}, "is missing"),
        ({"location": "weights"}, "is missing"),
        ({"offset": "99999"}, "does not have the 96 bytes"),
        ({"offset": "-4"}, "does not have"),
        ({"length": "8"}, "does not have"),
        ({"length": "many"}, "does not fit"),
    ],
)
def test_external_weights_that_are_elsewhere_or_short(tmp_path, changes, message):
    (outside := tmp_path / "outside.bin").write_bytes(bytes(1000))
    changes = {key: value.replace("ABSOLUTE", str(outside)) for key, value in changes.items()}
    file = with_external_weights(tmp_path / "model", **changes)
    file.with_name("link.bin").symlink_to(outside)
    with pytest.raises(ModelError, match=message):
        xg.onnx.load(file)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, nothing)", "nothing gives 'nothing'"),
        ("y = Add(x, z) z = Neg(y)", "depends on itself"),
        ("y = Neg(x) y = Abs(x)", "two nodes give 'y'"),
        ("y = Add(x)", "is malformed"),
        ("y = Concat(x, x)", "lacks its attribute 'axis'"),
        ("y = Softmax<axis = 0.5>(x)", "attribute 'axis'"),
    ],
)
def test_a_graph_that_makes_no_sense(body, message, path):
    with pytest.raises(ModelError, match=message):
        xg.onnx.load(saved(path, model_of(f"net (float[2] x) => (float[2] y) {{ {body} }}")))


def test_files_that_are_no_models(path):
    with pytest.raises(FileNotFoundError):
        xg.onnx.load(path)
    whole = net().SerializeToString()
    for content in (
        b"",
        b"version https://git-lfs.github.com/spec/v1\n",
        whole[:-9],
        whole[: len(whole) // 2],
    ):
        path.write_bytes(content)
        with pytest.raises(ModelError, match=r"model\.onnx"):
            xg.onnx.load(path)
    with pytest.raises(ModelError, match="cannot be read"):
        xg.onnx.load(path.parent)


def test_a_mutated_file_loads_and_runs_or_gives_one_of_our_errors(path):
    whole, rng, refused = net().SerializeToString(), random.Random(0), 0
    for _ in range(1500):
        content = bytearray(whole)
        for _ in range(rng.choice([1, 1, 3])):
            content[rng.randrange(len(content))] = rng.choice([rng.randrange(256), rng.randrange(12)])
        path.write_bytes(content)
        try:
            xg.onnx.load(path)(floats(1, 2, 4))
        except xg.XpgradError:
            refused += 1
    assert 750 < refused < 1500
