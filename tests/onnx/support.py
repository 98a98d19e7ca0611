import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import xpgrad as xg
from xpgrad.core import trees


def on_onnxruntime(path, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(str(path), options)
    return session.run(
        None, {own.name: np.asarray(x) for own, x in zip(session.get_inputs(), inputs, strict=True)}
    )


def assert_same(found, expected, tolerance=1e-5):
    """Two trees, leaf by leaf, relative to each one's largest element."""
    for own, wanted in zip(
        *[trees.flatten(xg.to(tree, "numpy"))[0] for tree in (found, expected)], strict=True
    ):
        own, wanted = np.asarray(own), np.asarray(wanted)
        scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)
        np.testing.assert_allclose(own, wanted, 0, tolerance * scale, strict=True)


def exported(path, f, *args, **options):
    """The file's ops. It passes the checker, and onnxruntime and `load` both agree with `f`."""
    xg.onnx.export(f, args, path, **options)
    onnx.checker.check_model(str(path), full_check=True)
    assert_runs_as(path, f, *args)
    return [node.op_type for node in onnx.load(path).graph.node]


def assert_runs_as(path, f, *args):
    inputs = [x for x in trees.flatten(args)[0] if isinstance(x, np.ndarray)]
    expected = xg.jit(f)(*args)
    assert_same(on_onnxruntime(path, *inputs), expected)
    assert_same(xg.onnx.load(path)(*inputs), expected)


def model_of(text, opset=20, **weights):
    """From ONNX's text form of a graph."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def saved(path, model):
    path.write_bytes(model.SerializeToString())
    return path


def one_node(op, arrays, outputs=1, opset=20, **attributes):
    names = [f"x{n}" if x is not None else "" for n, x in enumerate(arrays)]
    node = helper.make_node(op, names, [f"y{n}" for n in range(outputs)], **attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(names, arrays)
        if name
    ]
    graph = helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)
