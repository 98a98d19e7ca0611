"""Arrays as they really come give the clean result, and those with other arithmetic are refused by name."""

import collections
import dataclasses

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled
from xpgrad import xp

CLEAN = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]])


def read_only(x, _):
    x = x.copy()
    x.flags.writeable = False
    return x


def mapped(x, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, x)
    return np.load(path, mmap_mode="r")


def in_a_record(x, _):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


FORMS = {
    "fortran": lambda x, _: np.asfortranarray(x),
    "reversed": lambda x, _: np.flip(np.flip(x).copy()),
    "read-only": read_only,
    "mapped": mapped,
    "big-endian": lambda x, _: x.astype(x.dtype.newbyteorder(">")),
    "mapped big-endian fortran": lambda x, at: mapped(np.asfortranarray(x, x.dtype.newbyteorder(">")), at),
    "unaligned": in_a_record,
}


@EAGER_AND_COMPILED
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["float64", "float16"])
def test_in_every_role(form, dtype, wrap, tmp_path, exact_engine):
    x, ids = CLEAN.astype(dtype), np.array([2, 0, 2], np.int16)
    odd, odd_ids, odd_mask = (FORMS[form](array, tmp_path) for array in (x, ids, x > 0))

    def f(w, data, given_ids):
        y = w * data + odd * w
        y[0, given_ids] += w[1, odd_ids] * 0
        return xp.sum(y) + xp.sum(w[odd_mask]) + xp.sum(xp.reshape(w, (-1,))[:2]) + xp.sum(w.T @ odd)

    expected = 2 * CLEAN + (CLEAN > 0) + [[1, 1, 0], [0, 0, 0]] + CLEAN.sum(axis=1, keepdims=True)
    gradient = wrap(xg.grad(f, engine=exact_engine))(odd, odd, odd_ids)
    assert type(gradient) is np.ndarray and gradient.dtype == dtype and gradient.flags.writeable
    assert_close(gradient, expected)
    assert_close(
        wrap(lambda x, t: xg.jvp(xp.square, (x,), (t,), engine=exact_engine)[1])(odd, odd), 2 * x * x
    )
    assert_close(wrap(lambda x, t: xg.vjp(xp.square, x, engine=exact_engine)[1](t)[0])(odd, odd), 2 * x * x)
    assert_close(wrap(xg.vmap(xp.sum, in_axes=1))(odd), x.sum(axis=0))
    assert_close(
        wrap(lambda xs: xg.scan(lambda c, x: (c + x, None), xs[0], xs)[0])(odd), x[0] + x.sum(axis=0)
    )
    assert_close(odd, x)


@pytest.mark.parametrize("form", FORMS)
def test_moving_to_a_backend(form, backend, tmp_path):
    odd = FORMS[form](CLEAN, tmp_path)
    assert_close(xg.to(odd, backend), CLEAN)
    lifted = xg.grad(lambda w: xp.sum(w * xp.asarray(odd)))
    assert_close(lifted(xg.to(CLEAN, backend)), CLEAN)


@pytest.mark.parametrize("form", ["fortran", "reversed", "big-endian", "unaligned"])
def test_a_compiled_write_reaches_the_argument(form, tmp_path):
    def double_first_row(x):
        x[0] *= 2

    odd = FORMS[form](CLEAN, tmp_path)
    compiled(double_first_row)(odd)
    assert_close(odd, CLEAN * [[2], [1]])


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    scale: object
    rest: object


@EAGER_AND_COMPILED
def test_scalars_in_containers(wrap, engine):
    def f(tree):
        pair, frozen = tree["pair"], tree["list"][0]
        return pair.first * pair.second + frozen.scale**2 + 3 * frozen.rest[0] + xp.abs(tree["list"][1]) ** 2

    tree = {"pair": Pair(2.0, np.float32(3)), "list": [Frozen(np.float16(1.5), (np.array(1.0, ">f8"),)), 1j]}
    found = wrap(xg.grad(f, engine=engine))(tree)
    assert (type(found["pair"]), type(found["list"][0])) == (Pair, Frozen)
    leaves = [*found["pair"], found["list"][0].scale, found["list"][0].rest[0], found["list"][1]]
    assert [leaf.dtype.name for leaf in leaves] == ["float64", "float32", "float16", "float64", "complex128"]
    assert_close(np.array(leaves), [3, 2, 3, 3, 2j], 1e-6)


REFUSED = {
    "MaskedArray": lambda: np.ma.masked_less(CLEAN, 0),
    "matrix": lambda: np.matrix(CLEAN),
    "object": lambda: CLEAN.astype(object),
}
USES = {
    "differentiated": lambda odd: xg.grad(xp.sum)(odd),
    "in a tree": lambda odd: xg.grad(lambda tree: xp.sum(tree["a"]))({"a": odd}),
    "data": lambda odd: xg.grad(lambda w, data: xp.sum(w * data))(CLEAN, odd),
    "captured on the right": lambda odd: xg.grad(lambda w: xp.sum(w + odd))(CLEAN),
    "captured on the left": lambda odd: xg.grad(lambda w: xp.sum(odd * w))(CLEAN),
    "through a ufunc": lambda odd: xg.grad(lambda w: xp.sum(np.add(odd, w)))(CLEAN),
    "through a function": lambda odd: xg.grad(lambda w: xp.sum(np.concatenate([odd, w])))(CLEAN),
    "lifted": lambda odd: xg.grad(lambda w: xp.sum(xp.asarray(odd) * w))(CLEAN),
    "assigned": lambda odd: xg.vjp(lambda w: w.__setitem__(..., odd), CLEAN),
    "tangent": lambda odd: xg.jvp(xp.sin, (CLEAN,), (odd,)),
    "cotangent": lambda odd: xg.vjp(xp.sin, CLEAN)[1](odd),
    "compiled": lambda odd: xg.jit(xp.sum)(odd),
    "batched": lambda odd: xg.vmap(xp.sum)(odd),
    "scanned": lambda odd: xg.scan(lambda c, x: (c, x), 0.0, odd),
    "moved": lambda odd: xg.to(odd, "strict"),
}


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("name", REFUSED)
def test_arrays_with_other_arithmetic_are_refused_by_name(name, use):
    with pytest.raises(TypeError, match=name) as caught:
        USES[use](REFUSED[name]())
    assert isinstance(caught.value, xg.XpgradError)
