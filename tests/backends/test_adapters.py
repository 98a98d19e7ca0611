import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xpgrad as xg
from tests.helpers import assert_close, compiled, run_python
from xpgrad import nn, xp
from xpgrad.backends.selection import resolve


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "int8", "int64"])
@given(ids=st.lists(st.integers(0, 4), max_size=20), width=st.sampled_from([(), (0,), (3,)]))
def test_scatter_add(backend, dtype, ids, width):
    adapter, ids = resolve(backend), np.array(ids, np.int64)
    values = (np.arange(len(ids) * np.prod(width, dtype=int)) - 9).reshape(len(ids), *width).astype(dtype)
    values = values * (1 + 2j) if dtype == "complex128" else values
    expected = np.ones((5, *width), dtype)
    target = adapter.from_numpy(expected)
    adapter.scatter_add(target, adapter.from_numpy(ids), adapter.from_numpy(values))
    for position, row in zip(ids, values):
        expected[position, ...] += row
    np.testing.assert_array_equal(adapter.to_numpy(target), expected, strict=True)


def test_scatter_add_keeps_a_nan_or_a_huge_value_to_its_own_row(backend):
    values, ids = xg.to((np.array([np.nan, 1e30, 1, 2, np.inf, 3]), np.array([0, 1, 2, 2, 3, 4])), backend)
    assert_close(xg.segment_sum(values, ids, 5), [np.nan, 1e30, 3, np.inf, 3], 0)


@given(ids=st.lists(st.integers(0, 4), max_size=12))
def test_last_writer(backend, ids):
    adapter = resolve(backend)
    found = adapter.last_writer(adapter.from_numpy(np.array(ids, np.int64)), 6)
    last = {position: number for number, position in enumerate(ids)}
    assert adapter.to_numpy(found).tolist() == [last.get(position, -1) for position in range(6)]


def test_to_copies_trees_and_keeps_what_was_shared(backend):
    x = np.arange(6, dtype=np.float32).reshape(2, 3).T[::-1]
    tree = xg.to({"a": [x, x], "n": 3, "name": "text", "mask": x > 2}, backend)
    assert xg.backend_of(tree).name == backend and tree["a"][0] is tree["a"][1]
    assert (tree["n"], tree["name"]) == (3, "text")
    back = xg.to(tree, "numpy")
    tree["a"][0][...] = -1
    np.testing.assert_array_equal(back["a"][0], x, strict=True)
    np.testing.assert_array_equal(back["mask"], x > 2, strict=True)
    assert x.min() == 0


def test_a_dtype_that_the_device_lacks_is_refused():
    with pytest.raises(TypeError, match="has no float64"):
        xg.to(np.ones(2), "strict:no_float64")
    with xg.use_backend("strict:no_float64"):
        assert xg.to(xp.divide(xp.arange(1, 2), 2), "numpy").dtype == np.float32


@pytest.mark.parametrize(
    "transform", [lambda f: f, xg.grad, xg.jit, xg.vmap, lambda f: xg.grad(f, engine="forward")]
)
@pytest.mark.parametrize(
    "combine",
    [xp.add, lambda a, b: xp.stack([a, b]), lambda a, b: xp.where(a > 0, a, b), lambda a, b: xp.matmul(a, b)],
)
def test_mixing_backends_names_both_and_the_remedy(other_backend, transform, combine):
    a, b = np.ones((2, 2)), xg.to(np.ones((2, 2)), other_backend)
    for first, second in ((a, b), (b, a)):
        with pytest.raises(xg.XpgradError, match=r"xg\.to") as caught:
            transform(lambda x, y: xp.sum(combine(x, y)))(first, second)
        assert "numpy" in str(caught.value) and other_backend in str(caught.value)


@pytest.mark.parametrize("transform", [xg.grad, xg.jit])
def test_a_captured_array_of_another_backend_is_not_moved(other_backend, transform):
    a, b = np.ones(2), xg.to(np.ones(2), other_backend)
    for f, x in [
        (lambda x: xp.sum(a * x), b),
        (lambda x: xp.sum(b * x), a),
        (lambda x: xp.sum(xp.sum(x) * b), a),
    ]:
        with pytest.raises(TypeError, match=r"xg\.to"):
            transform(f)(x)


def test_mixing_devices():
    with pytest.raises(TypeError, match="'strict:cpu' and 'strict:device1'"):
        xp.add(xg.to(np.ones(2), "strict"), xg.to(np.ones(2), "strict:device1"))


def test_deferral_changes_nothing_else(other_backend):
    x = xg.to(np.ones(2), other_backend)
    x += x * 2
    x[0] = 5
    assert_close(x, [5, 3])
    with pytest.raises(TypeError):
        x * object()


def test_a_module_creates_arrays_beside_its_parameters(other_backend):
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x + xp.ones(2, dtype=xp.float32))

    model = Shifted(2, 1)
    moved = xg.to(model, other_backend)
    assert_close(moved(0), model(0), 1e-6)
    assert_close(
        compiled(lambda: moved(xp.asarray(0.0, dtype=xp.float32, device=xg.backend_of(moved))))(),
        model(0),
        1e-6,
    )


def test_a_conforming_namespace_is_a_whole_backend():
    output = run_python("""
        import numpy as np, xpgrad as xg
        import array_api_strict
        from xpgrad.backends import registry
        del registry._BUILT_IN["strict"]
        xg.register_backend(xg.Backend("Toy", array_api_strict))
        x = xg.to(np.arange(3.0), "toy")
        gradient = xg.jit(xg.grad(lambda x: xg.xp.sum(x[[0, 2, 2]] ** 2)))(x)
        print(xg.backend_of(gradient).name, xg.to(gradient, "numpy"), "toy" in xg.available_backends())
    """)
    assert output == "toy [0. 0. 8.] True\n"


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ValueError, match="new name"):
        xg.register_backend(xg.Backend("numpy", np))
