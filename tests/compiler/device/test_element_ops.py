"""Every elementwise function and cast that has device code, against NumPy, at the values that break code."""

import numpy as np
import pytest

from tests.compiler.llvm.test_element_ops import (
    DTYPES,
    assert_matches,
    cases,
    reference,
    special_values,
    without_cancellation,
)
from xpgrad import xp

REAL = [dtype for dtype in DTYPES if not dtype.startswith("complex")]


@pytest.mark.parametrize("dtype", REAL)
def test_every_function_and_cast(on_device, dtype):
    own = [case for case in cases(dtype) if (case[0], dtype) != ("nextafter", "float16")]
    names, functions, operands = zip(*own)
    # Ops that share operands share a kernel, and there are fewer to compile.
    shared = {x.tobytes(): x for args in operands for x in args}
    places = [[list(shared).index(x.tobytes()) for x in args] for args in operands]
    # What a float out of range becomes differs between processors.
    source = np.array([0, 1, 2.5, 100.75, 127], dtype) if "float" in dtype else special_values(dtype)

    def f(arrays, source):
        results = [function(*[arrays[n] for n in own]) for function, own in zip(functions, places)]
        return results, [xp.astype(source, target) for target in REAL]

    results, casts = on_device(f, list(shared.values()), source)
    with np.errstate(all="ignore"):
        for name, found, args in zip(names, results, operands, strict=True):
            expected = reference(name, *args)
            if name == "logaddexp":
                found = without_cancellation(found, expected, np.maximum(*args))
            assert_matches(name, found, expected)
        for target, found in zip(REAL, casts, strict=True):
            assert_matches(f"to {target}", found, source.astype(target))


def test_a_double_is_rounded_to_float16_once(on_device):
    x = np.array([1 + 2.0**-11 + 2.0**-40, 65519.99, 2.0**-25 * (1 + 2.0**-40)])
    assert on_device(lambda x: xp.astype(x, xp.float16), x).tolist() == [1 + 2.0**-10, 65504, 2.0**-24]


def test_a_product_is_rounded_before_it_is_added(on_device):
    x, y, z = np.random.default_rng(0).normal(size=(3, 1000)).astype(np.float32)
    np.testing.assert_array_equal(on_device(lambda x, y, z: x * y + z, x, y, z), x * y + z)


def test_host_scalars_and_literals_of_every_dtype_reach_a_kernel(on_device):
    scalars = [special_values(dtype)[-2] for dtype in DTYPES]
    arrays = [special_values(dtype)[:2] for dtype in DTYPES]

    def f(mask, arrays, *given):
        return [xp.where(mask, s, x) for own in (given, scalars) for s, x in zip(own, arrays)]

    # Closed over, since moving them to the device would make them arrays.
    from xpgrad.core.cells import HostCell

    cells = list(map(HostCell, scalars))
    results = on_device(
        lambda *args: f(*args, *[cell.value for cell in cells]), np.array([True, False]), arrays
    )
    for found, scalar, x in zip(results, scalars * 2, arrays * 2, strict=True):
        assert found.tobytes() == np.array([scalar, x[1]], x.dtype).tobytes()


def test_sines_and_cosines_of_sines_and_cosines(on_device):
    def f(xp, x):
        for _ in range(2):
            x, y = xp.sin(x), xp.cos(x)
            x = xp.sin(x) * xp.cos(x) + xp.sin(y) * xp.cos(y) + xp.sin(xp.abs(y))
        return x

    x = np.linspace(-4, 4, 32)
    np.testing.assert_allclose(on_device(lambda x: f(xp, x), x), f(np, x), rtol=1e-13)
