"""Reads and writes with any key, against NumPy."""

import numpy as np
import pytest
from hypothesis import strategies as st

import xpgrad as xg
from tests.ad.checks import assert_matches, for_examples, inner, numeric_grad
from tests.helpers import assert_close, compiled
from xpgrad import xp


def draw_key(draw, shape, rng):
    """A valid key: its index arrays broadcast together, or its one mask stands alone among them."""
    common = draw(st.sampled_from([(3,), (2, 2), (1,), (), (0,)]))
    arrays = draw(st.sampled_from(["integers", "mask", "mixed", "none"]))
    bound = st.none() | st.integers(-5, 5)
    items, axis, skipped, masked = [], 0, False, False
    while axis < len(shape):
        size = shape[axis]
        kinds = ["slice", "new", "int" if size else "slice", "slice" if skipped else "ellipsis"]
        if arrays in ("integers", "mixed") and size:
            kinds = ["array", "array", *kinds]
        if arrays in ("mask", "mixed") and not masked:
            kinds = ["mask", *kinds]
        kind = draw(st.sampled_from(kinds))
        taken = 1
        if kind == "slice":
            items.append(slice(draw(bound), draw(bound), draw(st.sampled_from([None, -1, 2, -2]))))
        elif kind == "int":
            items.append(draw(st.integers(-size, size - 1)))
        elif kind == "array":
            own = (1,) if arrays == "mixed" else common[draw(st.integers(0, len(common))) :]
            items.append(np.asarray(rng.integers(-size, size, own), draw(st.sampled_from(["int64", "int8"]))))
        elif kind == "mask":
            taken, masked = draw(st.sampled_from([1, 2, 0])), True
            items.append(np.asarray(rng.random(shape[axis : axis + taken]) < 0.6))
        elif kind == "ellipsis":
            taken, skipped = draw(st.integers(0, len(shape) - axis)), True
            items.append(...)
        else:
            taken = 0 if len(items) < 6 else 1
            items.append(slice(None) if taken else None)
        axis += taken
    return tuple(items)


def draw_problem(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shape = draw(st.sampled_from([(3, 2, 2), (3, 4), (5,), (2, 1, 3, 2), (2, 0, 3), ()]))
    x = np.asarray(rng.normal(size=shape))
    return x, draw_key(draw, shape, rng), rng


def moved(key, backend):
    return tuple(xg.to(item, backend) if isinstance(item, np.ndarray) else item for item in key)


def check_linear(draw, backend, f, key, point, rng):
    """`f(xp, key, *point)` is linear, so it is its own derivative, and a long step differences it exactly."""
    expected = np.asarray(f(np, key, *point))
    weights = np.asarray(rng.normal(size=expected.shape))
    gradients = numeric_grad(lambda *xs: inner(f(np, key, *xs), weights), *point, step=1.0)
    key, point, weights = moved(key, backend), xg.to(point, backend), xg.to(weights, backend)

    def everything(point, weights):
        value, pullback = xg.vjp(lambda *xs: f(xp, key, *xs), *point)
        return [value, xg.jvp(lambda *xs: f(xp, key, *xs), point, point)[1], *pullback(weights)]

    run = compiled(everything) if draw(st.integers(0, 3)) == 3 else everything
    assert_matches(run(point, weights), [expected, expected, *gradients], 1e-12, backend)


def test_reads(backend):
    def check(draw):
        x, key, rng = draw_problem(draw)
        check_linear(draw, backend, lambda xp, key, x: x[key], key, [x], rng)

    for_examples(backend, check, share=15)


def written(xp, key, x, new):
    x = xp.asarray(x, copy=True)
    x[key] = new
    return x


def increased(xp, key, x, new):
    x = xp.asarray(x, copy=True)
    x[key] += new
    return x


@pytest.mark.parametrize("write", [written, increased])
def test_writes(backend, write):
    def check(draw):
        x, key, rng = draw_problem(draw)
        place = x[key].shape
        shape = [draw(st.sampled_from([size, 1])) for size in place[draw(st.integers(0, len(place))) :]]
        check_linear(draw, backend, write, key, [x, np.asarray(rng.normal(size=shape))], rng)

    for_examples(backend, check, share=8)


def test_each_example_of_a_vmap_has_its_own_indices(backend):
    rng = np.random.default_rng(0)
    x, new, ids = rng.normal(size=(4, 3, 2)), rng.normal(size=(4, 5)), rng.integers(-3, 3, (4, 5))

    def f(xp, x, new, ids):
        return written(xp, (ids, 1), x, new), x[ids[0], ::-1]

    expected = [np.stack(column) for column in zip(*[f(np, *example) for example in zip(x, new, ids)])]
    assert_matches(xg.vmap(lambda *xs: f(xp, *xs))(*xg.to((x, new, ids), backend)), expected, 0, backend)


def test_lists_and_python_booleans_are_keys(backend):
    x = np.arange(6.0).reshape(3, 2)
    for key in ([2, 0], [], [True, False, True], ([0, 1], [1, 0]), True, (slice(None), False), range(2)):
        assert_close(xg.vjp(lambda x, key=key: x[key], xg.to(x, backend))[0], x[key])


ACCESSES = {
    "read": lambda x, ids: x[ids],
    "write": lambda x, ids: written(xp, ids, x, 1.0),
    "take": lambda x, ids: xp.take(x, ids),
    "take_along_axis": lambda x, ids: xp.take_along_axis(x, ids),
    "segment_sum": lambda x, ids: xg.segment_sum(x[:2], ids, 3),
}


@pytest.mark.parametrize("access", ACCESSES.values(), ids=ACCESSES)
@pytest.mark.parametrize("bad", [np.array([0, 3]), np.array([-4, 0]), np.array([0, 2**64 - 1], np.uint64)])
def test_an_index_array_out_of_range_raises(backend, access, bad):
    x, bad, good = xg.to((np.ones(3), bad, np.zeros_like(bad)), backend)

    def loss(x, ids):
        return xp.sum(access(x, ids))

    jitted = compiled(loss)
    jitted(x, good)
    for call in (xg.grad(loss), jitted, lambda x, ids: xg.vmap(loss, (None, 0))(x, xp.stack([good, ids]))):
        with pytest.raises(IndexError, match="out of range"):
            call(x, bad)


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (3, IndexError, "Index 3 is out of range"),
        ((0, -3), IndexError, "Index -3 is out of range"),
        ((0, 0, 0), IndexError, "Too many indices"),
        ((..., ...), IndexError, "Too many indices"),
        (1.0, IndexError, "Index with integers"),
        (np.array([1.0]), IndexError, "integers or booleans"),
        (np.array([True, False]), IndexError, "does not fit"),
        (([0, 1], [0, 1, 0]), IndexError, "cannot be broadcast"),
        (slice(None, None, 0), IndexError, "step cannot be 0"),
        (slice(1.5), TypeError, "integers or None"),
    ],
)
def test_a_bad_key_is_explained(key, error, message):
    for access in (lambda x: x[key], lambda x: written(xp, key, x, 0.0)):
        with pytest.raises(error, match=message) as caught:
            xg.vjp(access, np.ones((3, 2)))
        assert isinstance(caught.value, xg.XpgradError)


def test_a_write_must_fit_its_place():
    with pytest.raises(ValueError, match=r"shape \(3,\) to a place of shape \(2,\)"):
        xg.vjp(lambda x: written(xp, slice(2), x, x), np.ones(3))


def test_a_mask_that_differs_between_examples_can_be_written_but_not_read():
    x = np.array([[1.0, -1.0], [-2.0, -3.0]])
    assert_close(xg.vmap(lambda x: written(xp, x < 0, x, 0.0))(x), np.maximum(x, 0))
    with pytest.raises(TypeError, match=r"xp\.where"):
        xg.vmap(lambda x: x[x < 0])(x)


def in_a_loop(x, ids):
    xg.scan(lambda carry, k: (carry, x[k]), 0.0, ids)
    return x


UNUSED = {
    "partly used": lambda x, ids: x[ids][0],
    "not used": lambda x, ids: (x[ids], x)[1],
    "no derivative needs it": lambda x, ids: xg.grad(lambda a: a + xp.sum(x[ids]))(1.0),
    "overwritten": lambda x, ids: xp.where(xp.asarray(False), x[ids], 0.0),
    "in a loop": in_a_loop,
}


@pytest.mark.parametrize("name", UNUSED)
def test_compiled_code_checks_an_index_whose_element_is_never_used(name, backend):
    f, x = compiled(UNUSED[name]), xg.to(np.arange(3.0), backend)
    f(x, xg.to(np.array([0, -3, 2]), backend))
    with pytest.raises(IndexError, match="out of range"):
        f(x, xg.to(np.array([0, 3, 2]), backend))


def test_an_index_behind_a_guard_that_fails_is_not_checked():
    f = compiled(lambda x, k: (x[k], x[0])[1] if k < 3 else x[1])
    assert [f(np.arange(3.0), np.array(k)) for k in (2, 7, 1)] == [0, 1, 0]
