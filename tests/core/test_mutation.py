"""Writes, aliases and views give NumPy's result or an error, and never corrupt a derivative."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled, host
from xpgrad import xp
from xpgrad.errors import MutationError


def alias(xp, x):
    y = x * 2
    z = y
    z += x * x
    return y


def write_through_a_slice(xp, x):
    y = xp.sin(x)
    row = y[1, :]
    row[::2] = x[0, :2] ** 2
    return y


def view_sees_a_later_write(xp, x):
    y = x * 1
    column = y[:, 1]
    y[0, :] *= x[1, :]
    return column * column


def chained_views(xp, x):
    y = xp.exp(x)
    y.T[::-1, :][0, :] = x[:, 0]
    y[1][2] += x[0, 0]
    return y


def overlapping_shift(xp, x):
    y = xp.reshape(x * x, (-1,))
    y[1:] += y[:-1]
    return y


def reshape_is_a_view(xp, x):
    y = x * x
    flat = xp.reshape(y, (-1,))
    flat[4] = xp.sin(flat[0])
    return y


def reshape_of_a_transpose_is_a_copy(xp, x):
    y = xp.zeros((3, 4), dtype=x.dtype)
    y += x
    flat = xp.reshape(y.T, (-1,))
    flat[0] = 7.0
    return y * xp.sum(flat)


def gather_is_a_copy(xp, x):
    y = x * x
    rows = y[xp.asarray([0, 2])]
    rows[0] = 5.0
    return y + xp.sum(rows)


def element_is_a_copy(xp, x):
    y = x[0] * 1
    first = y[0]
    first += 10
    y[0] = 3.0
    return y * first


def scalar_rebinds(xp, x):
    total = xp.sum(x)
    before = total
    total += x[0, 0]
    return before * total


def zero_dimensional_array_is_written(xp, x):
    total = xp.zeros((), dtype=x.dtype)
    same = total
    total += x[0, 0] ** 2
    return same * 1


def computed_index_gives_a_view(xp, x):
    y = x * x
    y[xp.argmax(x[:, 0])][1] = x[0, 0]
    return y


def zero_dimensional_index_gives_a_copy(xp, x):
    y = x * x
    row = y[xp.asarray(1)]
    row += 1
    return y * row


def mask_and_repeated_index(xp, x):
    y = x * 1
    y[y > 0] = 0.5
    y[xp.asarray([0, 0, 2]), xp.asarray([1, 1, 3])] = x[0, :3] ** 2
    return y


def fill_in_a_loop(xp, x):
    y = xp.zeros(5, dtype=x.dtype)
    y[0] = x[0, 0]
    for i in range(1, 5):
        y[i] = xp.sin(y[i - 1]) * x[1, i - 1]
    return y


def overwrite_what_a_rule_kept(xp, x):
    y = xp.exp(x)
    z = y * y
    y[...] = 0
    return z + y


def rows_by_iteration(xp, x):
    y = x * 1
    for row in y:
        row *= row[0]
    return y


def splitting_an_axis_gives_a_view_in_any_layout(xp, x):
    y = x.T * 2
    upper, lower = xp.reshape(y, (2, 2, 3))
    upper[0, :] = lower[1, :] ** 2
    return y


def write_through_the_complex_parts(xp, x):
    z = xp.exp(1j * x)
    real = xp.real(z)
    real *= x
    xp.imag(z)[0, :] = real[1, :]
    return xp.real(z * z) + real


def write_to_the_argument(xp, x):
    x[0] *= x[1]
    return x * x


PROGRAMS = [f for f in list(globals().values()) if getattr(f, "__module__", "") == __name__]
X = np.random.default_rng(0).normal(size=(3, 4))


def by_differences(f, x, step=1e-6):
    directions = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + d) - f(x - d)) / (2 * step) for d in directions], x.shape)


@pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.sweep(one_in=3)
def test_values_and_gradients_follow_numpy(program, transform, backend, exact_engine):
    def loss(namespace, x):
        return namespace.sum(namespace.cos(program(namespace, x)))

    x = xg.to(X, backend)
    value, gradient = transform(xg.value_and_grad(lambda x: loss(xp, x), engine=exact_engine))(x)
    assert_close(value, loss(np, X.copy()))
    assert_close(gradient, by_differences(lambda x: loss(np, x), X), atol=1e-7)
    assert_close(x, X, rtol=0)


@pytest.mark.parametrize("program", [p for p in PROGRAMS if p is not write_to_the_argument])
def test_under_vmap(program):
    batch = np.stack([X, -X, X[::-1]])
    assert_close(xg.vmap(lambda x: program(xp, x))(batch), [program(np, x) for x in batch])


STEPS = {
    "transpose": lambda xp, a: a.T,
    "reverse": lambda xp, a: a[::-1],
    "every other": lambda xp, a: a[..., ::2],
    "tail": lambda xp, a: a[-1:],
    "flatten": lambda xp, a: xp.reshape(a, (-1,)),
    "ravel": lambda xp, a: a.ravel(),
    "fold": lambda xp, a: xp.reshape(a, (-1, 2 if a.size % 2 == 0 else 1)),
    "new axis": lambda xp, a: a[None],
    "compute": lambda xp, a: a + 1,
    "copy": lambda xp, a: xp.asarray(a, copy=True),
    "copy method": lambda xp, a: a.copy(),
    "like": lambda xp, a: xp.ones_like(a),
    "gather": lambda xp, a: a[..., [0, -1]],
    "sum": lambda xp, a: xp.sum(a[None], axis=0),
    "broadcast": lambda xp, a: xp.broadcast_to(a, (2, *a.shape)) * 1,
    "write": lambda xp, a: a.__iadd__(100),
}


@settings(max_examples=1500)
@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 20)), max_size=10), st.sampled_from("CF")
)
def test_any_chain_of_views_and_writes_gives_numpys_result_or_raises(steps, order):
    def program(namespace, x):
        arrays = [x]
        for name, source in steps:
            arrays.append(STEPS[name](namespace, arrays[-1 - source % min(3, len(arrays))]))
        return [array * 1 for array in arrays]

    x = np.asarray(np.arange(24.0).reshape(2, 3, 4), order=order)
    expected = program(np, x.copy(order="K"))
    try:
        found = xg.jvp(lambda x: program(xp, x), (x,), (x,))[0]
    except MutationError:
        names = {name for name, _ in steps}
        assert "write" in names and names & {"flatten", "fold", "ravel"}
        return
    for a, b in zip(found, expected, strict=True):
        assert_close(a, b, rtol=0)


def test_a_reshape_of_unknown_layout_raises_only_when_the_difference_would_show():
    def write_then_read(x, read_source):
        y = x.T * 2
        flat = xp.reshape(y, (-1,))
        flat[0] = 0
        return xp.sum(y if read_source else flat)

    assert_close(xg.grad(write_then_read)(X, False), np.where(np.arange(12).reshape(3, 4) == 0, 0, 2.0))
    with pytest.raises(MutationError, match="copy=True"):
        xg.grad(write_then_read)(X, True)


def test_writing_one_complex_part_leaves_the_other_as_it_was(backend):
    kept = np.array([np.inf, -np.inf, np.nan, -0.0, 0.0, -2.0])
    z = np.zeros(6, complex)
    z.real = z.imag = kept

    def f(z, part):
        part(z)[...] = xp.flip(xp.asarray(kept))
        return xp.real(z), xp.imag(z)

    for part, expected in (xp.real, (kept[::-1], kept)), (xp.imag, (kept, kept[::-1])):
        found = host(xg.vjp(lambda z, part=part: f(z, part), xg.to(z, backend))[0])
        np.testing.assert_array_equal(found, expected)
        assert np.array_equal(*(np.signbit(parts[1][expected[1] == 0]) for parts in (found, expected)))


@EAGER_AND_COMPILED
def test_a_scalar_is_assigned_into_as_a_zero_dimensional_array(backend, exact_engine, wrap):
    def f(x):
        total, first, last = xp.sum(x * x), x[0], x[2]
        total[total < 0] = xp.nan
        first[first > 0] = total
        last[()] *= 10
        total[...] = total * x[1]
        return total + first + last + x[0]

    x = np.array([1.0, 2.0, 3.0])
    assert_close(wrap(xg.grad(f, engine=exact_engine))(xg.to(x, backend)), 6 * x + [1, 14, 10])


def test_overlapping_arguments_raise_once_one_is_written_and_the_other_read(backend):
    def f(a, b):
        a[1] = 0
        return xp.sum(a * b)

    x = xg.to(np.arange(4.0), backend)
    with pytest.raises(MutationError, match="shares memory"):
        xg.grad(f)(x[:3], x[1:])
    assert_close(xg.grad(lambda a, b: xp.sum(a * b))(x, x), np.arange(4.0))


def test_a_broadcast_is_read_only(backend):
    def f(x):
        xp.broadcast_to(x, (2, 3))[0, 0] = 1
        return xp.sum(x)

    with pytest.raises(MutationError, match="read-only"):
        xg.grad(f)(xg.to(np.ones(3), backend))


def test_a_captured_array_changed_after_use_does_not_change_the_gradient(backend):
    weights = xg.to(np.array([1.0, 2, 3]), backend)

    def f(x):
        total = xp.sum(x * weights)
        weights[...] = 0
        return total

    assert_close(xg.grad(f)(xg.to(np.ones(3), backend)), [1, 2, 3])


def test_a_pullback_is_unmoved_by_later_writes_to_its_arguments_and_results(backend):
    x = xg.to(np.array([1.0, 2.0]), backend)
    y, pullback = xg.vjp(lambda x: xp.exp(x * x), x)
    x[...] = 0
    y[...] = 0
    assert_close(pullback(xg.to(np.ones(2), backend))[0], [2 * np.e, 4 * np.e**4])


def test_a_lifted_array_is_not_written_and_cannot_be_used_stale():
    buffer = np.zeros(2)

    def f(x, reuse):
        lifted = xp.asarray(buffer)
        lifted[0] = x
        return xp.sum(lifted * (buffer if reuse else lifted))

    assert_close(xg.grad(f)(3.0, False), 6.0)
    assert not buffer.any()
    with pytest.raises(MutationError, match="out of date"):
        xg.grad(f)(3.0, True)


@pytest.mark.parametrize(
    "inner",
    [
        lambda f, x: xg.scan(lambda c, _: (f(c), None), x, length=3),
        lambda f, x: xg.grad(lambda y: xp.sum(f(y)))(x),
        lambda f, x: xg.vmap(f)(x),
    ],
)
def test_an_inner_transform_cannot_write_to_an_outer_handle(inner):
    def outer(x):
        count = xp.zeros(1)

        def f(y):
            count[0] += 1
            return y

        inner(f, x)
        return xp.sum(count * x)

    with pytest.raises(MutationError, match="made outside"):
        xg.grad(outer)(np.ones(2))


def test_in_place_operators_keep_dtype_and_shape():
    def f(x, other):
        x += other
        return x

    assert xg.jvp(lambda x: f(x, np.ones(2)), (np.ones(2, "f4"),), (np.ones(2, "f4"),))[0].dtype == "f4"
    with pytest.raises(TypeError, match="in place"):
        compiled(f)(np.arange(2), 0.5)
    with pytest.raises(ValueError, match="in place"):
        compiled(f)(np.ones(2), np.ones((3, 2)))


def test_gradients_are_the_callers_own(backend):
    x = xg.to(np.ones(2), backend)
    a, b = xg.grad(lambda a, b: xp.sum(a + b), (0, 1))(x, x)
    a[0] = 5
    assert_close(b, [1, 1])
