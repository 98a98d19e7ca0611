"""The onnx package's own node cases: `python -m tests.onnx.node_cases [BACKEND] [--jit]` counts them."""

import collections
import functools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import xpgrad as xg
from xpgrad.errors import UnsupportedError


@functools.cache
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def has_standard_dtypes(case):
    standard = {
        onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))
        for name in np.__array_namespace_info__().dtypes()
    }
    return all(
        value.type.tensor_type.elem_type in standard
        for value in (*case.model.graph.input, *case.model.graph.output)
    )


def _array(x):
    return numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def check(case, path, backend="numpy", wrap=lambda model: model):
    path.write_bytes(case.model.SerializeToString())
    model = xg.onnx.load(path, backend=backend)
    for inputs, outputs in case.data_sets:
        found = xg.to(wrap(model)(*xg.to(list(map(_array, inputs)), backend)), "numpy")
        for own, expected in zip(
            found if type(found) is tuple else [found], map(_array, outputs), strict=True
        ):
            assert (own.shape, own.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(own, expected, rtol=case.rtol, atol=case.atol)


def outcomes(chosen, **options):
    """For each case's name, None or the exception."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in chosen:
            try:
                found[case.name] = check(case, Path(folder, "model.onnx"), **options)
            except Exception as error:
                found[case.name] = error
    return found


def main(arguments):
    backend = next((own for own in arguments if own != "--jit"), "numpy")
    found = outcomes(cases(), backend=backend, **({"wrap": xg.jit} if "--jit" in arguments else {}))
    lacking = collections.Counter()
    for name, error in found.items():
        if isinstance(error, UnsupportedError) and "does not support: " in error.message:
            lacking.update(
                own.partition(" (x")[0] for own in error.message[:-1].partition("support: ")[2].split(", ")
            )
        elif error:
            print(f"{name}: {type(error).__name__}: {' '.join(str(error).split())[:200]}")
    print("Unsupported:", ", ".join(f"{name} ({count})" for name, count in sorted(lacking.items())))
    for title, chosen in (
        ("in all", cases()),
        ("with the standard's dtypes", list(filter(has_standard_dtypes, cases()))),
    ):
        print(f"{sum(found[case.name] is None for case in chosen)} of {len(chosen)} pass, {title}")


if __name__ == "__main__":
    main(sys.argv[1:])
