"""What a handle converts to, and how it meets plain arrays and NumPy's functions."""

import copy
import dataclasses
from collections import namedtuple

import array_api_compat
import numpy as np
import pytest
import scipy.sparse

import xpgrad as xg
from tests.helpers import assert_close, compiled, run_python
from xpgrad import xp
from xpgrad.errors import ConversionError, LeakedHandleError

X = np.array([0.5, -1.5, 2.0])


def test_every_array_inside_a_transform_has_the_xp_namespace(backend):
    def f(w, data, *, extra):
        assert array_api_compat.array_namespace(w, data, extra["a"], xp.zeros(2)) is xp
        assert not isinstance(w, np.ndarray)
        assert xg.backend_of(xp.zeros(2)) is xg.backend_of(w)
        return xp.sum(w * data)

    x = xg.to(X, backend)
    assert_close(xg.grad(f)(x, x, extra={"a": x}), X)


def test_bool_and_int_work_with_a_derivative(engine):
    assert_close(xg.grad(lambda x: x**2 * int(x) if x > 0 else -x, engine=engine)(2.5), 10.0, 1e-8)


@pytest.mark.parametrize("convert", [float, complex, np.asarray, np.from_dlpack, lambda x: x.item()])
def test_conversions_that_would_lose_a_derivative_raise(convert, exact_engine):
    with pytest.raises(ConversionError, match="stop_gradient"):
        xg.grad(lambda x: convert(x) * x, engine=exact_engine)(2.0)


@pytest.mark.parametrize("convert", [bool, int, float, np.asarray])
def test_batched_and_looped_handles_do_not_convert(convert):
    with pytest.raises(ConversionError, match="vmap"):
        xg.vmap(convert)(X)
    with pytest.raises(ConversionError, match="loop"):
        xg.scan(lambda c, x: (c, convert(x)), 0.0, X)


def test_a_handle_with_no_derivative_converts_read_only():
    def f(x, data):
        assert not np.asarray(data).flags.writeable
        return (
            xp.sum(x)
            * float(data[0])
            * np.histogram2d(data, data, 1)[0].item()
            / 3
            * np.median(data)
            * float(xg.stop_gradient(x)[2])
        )

    assert_close(xg.grad(f)(X, X), [0.5] * 3)


@pytest.mark.parametrize("write", ["buffer[0] = x[0]", "buffer[...] = x", "buffer += x"])
def test_writing_a_derivative_into_a_plain_array_names_the_remedy(write):
    def f(x):
        exec(write, {"buffer": np.zeros(3), "x": x})
        return xp.sum(x)

    with pytest.raises(ConversionError, match=r"xp\.zeros"):
        xg.grad(f)(X)


def test_writing_a_derivative_into_another_backends_array_raises(other_backend):
    def f(x):
        buffer = xg.backend_of(x).xp.zeros(3)
        buffer += x
        return xp.sum(buffer)

    with pytest.raises(TypeError):
        xg.grad(f)(xg.to(X, other_backend))


def test_printing_always_works():
    seen = []

    def f(x):
        seen.append(f"{x!r} {x} {xp.sum(x):.2f}")
        return xp.sum(x)

    xg.grad(f)(X)
    compiled(f)(X)
    xg.vmap(f)(X)
    assert "-1.5" in seen[0] and seen[0].endswith("1.00")
    assert "float64[3] in jit" in seen[1]
    assert "in vmap" in seen[2]


@pytest.mark.parametrize(
    "use", [lambda h: h * 2, lambda h: h * h, xp.sin, xp.sum, bool, np.asarray, lambda h: h[0]]
)
def test_a_leaked_handle_raises_and_says_what_to_do(use, engine):
    kept = []
    xg.grad(lambda x: xp.sum(kept.append(x * 2) or x), engine=engine)(np.ones(1))
    with pytest.raises(LeakedHandleError, match="has_aux"):
        use(kept[-1])
    with pytest.raises(LeakedHandleError):
        xg.grad(lambda x: xp.sum(x * kept[-1]))(np.ones(1))


def test_captured_arrays_defer_to_handles(backend):
    matrix = xg.to(np.arange(6.0).reshape(2, 3), backend)

    def f(x):
        return xp.sum(matrix @ x) + xp.sum(matrix * x - matrix / x) + xp.sum(xp.where(matrix < x, x, 0))

    expected = np.array([3, 5, 7]) * (2 + 1 / X**2) + [1, 0, 0]
    assert_close(xg.grad(f)(xg.to(X, backend)), expected)


def test_numpy_scalars_meet_any_backend(backend):
    gradient = xg.grad(lambda x: xp.sum(np.sqrt(4.0) * x + x / np.float32(2)))(xg.to(X, backend))
    assert_close(gradient, [2.5] * 3)


def test_numpy_functions_and_methods(exact_engine):
    def f(x):
        y = np.concatenate([np.sin(x), x.reshape(3, 1).T[0]])
        return np.dot(y, y) + np.where(x > 0, x, 0).sum() + copy.deepcopy(x).mean(axis=0)

    assert_close(xg.grad(f, engine=exact_engine)(X), np.sin(2 * X) + 2 * X + (X > 0) + 1 / 3)


def test_a_numpy_function_with_no_rule_is_named():
    with pytest.raises(ConversionError, match=r"numpy\.histogram2d.*custom_vjp"):
        xg.grad(lambda x: np.histogram2d(x, x)[0].sum())(X)


def test_errors_point_at_the_users_line():
    with pytest.raises(ValueError, match=r"cannot be broadcast.*test_handles\.py:\d+") as caught:
        xg.grad(lambda x: xp.sum(x + np.ones(2)))(X)
    assert isinstance(caught.value, xg.XpgradError)


def _memory_mapped(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return np.load(tmp_path / "x.npy", mmap_mode="r")


@pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "form",
    [
        lambda _: X[::-1].copy()[::-1],
        lambda _: X.astype(">f8"),
        lambda _: np.frombuffer(b"\0" + X.tobytes(), offset=1),
        _memory_mapped,
    ],
    ids=["reversed", "big-endian", "unaligned", "memory-mapped"],
)
def test_unusual_arrays_give_the_clean_result(form, transform, tmp_path):
    gradient = transform(xg.grad(lambda x: xp.sum(x**3)))(form(tmp_path))
    assert type(gradient) is np.ndarray and gradient.dtype == np.float64
    assert_close(gradient, 3 * X**2)


@pytest.mark.parametrize("transform", [xg.grad, xg.jit])
def test_masked_arrays_are_refused_by_name(transform):
    with pytest.raises(TypeError, match="MaskedArray"):
        transform(xp.sum)(np.ma.masked_less(X, 0))


@dataclasses.dataclass(frozen=True)
class Pair:
    first: object
    second: object


Point = namedtuple("Point", "x y")


@pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_trees_keep_their_types_and_order(transform):
    tree = {"z": Pair(X, [2.0]), "a": Point(X, None)}
    found = transform(xg.grad(lambda t: xp.sum(t["z"].first * t["a"].x) * t["z"].second[0]))(tree)
    assert list(found) == ["z", "a"] and type(found["z"]) is Pair and found["a"].y is None
    assert_close(found["z"].first, 2 * X)
    assert_close(found["z"].second[0], np.sum(X * X))


@pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_a_dataclass_keeps_attributes_that_are_not_fields(transform):
    @dataclasses.dataclass
    class Scaled:
        x: object
        scale = 1

    tree, gradient = Scaled(X), transform(xg.grad(lambda tree: xp.sum(tree.x) * tree.scale))
    for tree.scale in (3, 4):
        assert_close(gradient(tree).x, [tree.scale] * 3)


def test_asarray_alone_takes_a_plain_numpy_array_to_the_backend_in_use(other_backend):
    assert_close(xg.grad(lambda x: xp.sum(x * xp.asarray(X)))(xg.to(X, other_backend)), X)
    with xg.use_backend(other_backend):
        assert xg.backend_of(xp.asarray(X)).name == other_backend
        for result in (
            xp.sin(X),
            xp.astype(X, xp.float32),
            xp.reshape(X, (3, 1)),
            xp.zeros_like(X),
            xp.flip(X),
        ):
            assert type(result) is np.ndarray


def test_exit_is_clean_while_a_daemon_thread_flattens_trees():
    code = """
        import threading
        from xpgrad.core import trees
        running = threading.Event()

        def forever():
            while trees.flatten(((1.0,), {})):
                running.set()

        threading.Thread(target=forever, daemon=True).start()
        print(running.wait())
    """
    assert run_python(code) == "True\n"


def test_a_scalar_handle_is_a_key_as_its_number_is():
    weights = {0: 2.0, 1: 3.0, 2: 5.0}
    assert_close(xg.grad(lambda x: sum(weights[k] * x[k] for k in xp.arange(3)))(X), [2, 3, 5])
    with pytest.raises(TypeError, match="cannot be a key"):
        xg.grad(lambda x: weights[x])(X)


def test_a_complex_handle_does_not_become_a_float():
    with pytest.raises(TypeError, match=r"Use xp\.real"):
        xg.grad(lambda x, z: x * float(z))(1.0, np.array(1j))


@pytest.mark.parametrize(
    "transform", [lambda f: xg.vjp(f, X), lambda f: xg.vmap(f)(X[None]), lambda f: xg.jit(f)(X)]
)
def test_a_scipy_matrix_times_a_handle_points_to_xg_sparse(transform):
    with pytest.raises((ConversionError, xg.EagerFallbackWarning), match=r"xg\.sparse"):
        transform(lambda x: scipy.sparse.eye_array(3).tocsr() @ x)
