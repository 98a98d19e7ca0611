"""The quick way to a variant agrees with the slow one, and new shapes are compiled when they earn it."""

import collections
import dataclasses
import gc
import itertools
import sys
import weakref

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import nn, xp
from xpgrad.compiler import admission
from xpgrad.compiler.kinds import Kind, describe
from xpgrad.compiler.llvm import recycling
from xpgrad.nn import optim

X = np.arange(6.0).reshape(2, 3)
Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Box:
    item: object


class Options:
    pass


ARGUMENTS = [
    *(X, X.T, X.T.copy(), X[:, ::-1], X.astype("f4"), X.astype("i8"), X.astype(">f8"), X[None], X[:, :0]),
    *(np.array(1.0), np.float64(1), np.float32(1), xg.to(X, "strict"), np.array(["a"]), np.array(["b"])),
    *(0.0, -0.0, float("nan"), 1.0, 1, True, 10**30, 1j, "a", b"a", None, slice(1), slice(2), slice(0.5)),
    *(
        [X],
        (X,),
        [X, X],
        [],
        [[X]],
        [None],
        Pair(X, X),
        (X, X),
        Box(X),
        Box([X]),
        Box(1),
        Options(),
        nn.Tanh(),
    ),
    *({"a": X}, {"b": X}, {"a": X, "b": X}, {"b": X, "a": X}, {1: X}, collections.OrderedDict(a=X), {}),
]


def test_a_kind_recognises_exactly_the_calls_with_its_key():
    f = xg.jit(xp.sin)
    f(X)
    trees = [((argument,), {}) for argument in ARGUMENTS] + [((), {"x": X}), ((), {"y": X}), ((X, X), {})]
    described = [describe(abs, tree, {}) for tree in trees]
    for call, key in described:
        kind = Kind(key, call)
        kind.variants = f._variants
        assert kind.prepare(call)
        for other, other_key in described:
            found = kind.recognise(other.tree)
            assert (found is not None) == (other_key == key), (call.tree, other.tree)
            if found is not None:
                assert list(map(id, found.leaves + found.roots)) == list(map(id, other.leaves + other.roots))


def test_a_change_is_seen_after_many_calls_that_were_alike():
    model = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.5), nn.Dropout(1.0).eval()).double()
    f = compiled(lambda x: model(x))
    for change in [
        lambda: setattr(model[1], "negative_slope", 0.25),
        lambda: setattr(model[0], "bias", nn.Parameter(-np.ones(3))),
        lambda: setattr(model[0].weight, "value", np.eye(3)[::-1].T),
        lambda: setattr(model[0].weight, "value", np.eye(3, dtype="f4")),
        lambda: model.insert(0, nn.Tanh()),
        model.train,
        lambda: None,
    ]:
        for _ in range(3):
            assert_close(f(X), model(X), 1e-12)
        change()


def test_calls_leave_no_references_behind():
    model, optimiser, strided = nn.Linear(3, 2).double(), optim.Adam(), X.T.copy().T
    step = compiled(lambda x, ids: optimiser.update(model, xg.grad(lambda m: xp.sum(m(x)[ids]))(model)))
    good, bad = np.array([1]), np.array([5])

    def counts():
        for x in (X, X, X, strided, strided):
            step(x, good)
            with pytest.raises(IndexError):
                step(x, bad)
        gc.collect()
        return list(map(sys.getrefcount, (X, strided, good, bad, model, model.weight, X.dtype, vars(model))))

    counts()
    assert counts() == counts()


def test_an_error_in_a_check_reaches_the_caller():
    class Holder:
        stops = False

        def __init__(self):
            self.scale = 2

        def __getattribute__(self, name):
            if Holder.stops and name == "__dict__":
                raise KeyboardInterrupt
            return super().__getattribute__(name)

    f, holder = compiled(lambda x, holder: x * holder.scale), Holder()
    for _ in range(3):
        f(X, holder)
    Holder.stops = True
    with pytest.raises(KeyboardInterrupt):
        f(X, holder)


def test_freed_outputs_are_recycled_and_live_ones_never():
    f, x = compiled(lambda x, c: (x + c, x - c)), np.zeros(50_003)
    kept = [f(x, np.float64(n))[0][::2] for n in range(6)]
    last = f(x, np.float64(7))[0]
    address, reference = last.ctypes.data, weakref.ref(last)
    assert last.flags.owndata and last.base is None
    del last
    assert reference() is None and recycling.bytes_kept() >= 2 * x.nbytes
    again = f(x, np.float64(8))
    assert address in [array.ctypes.data for array in again]
    for n, view in enumerate(kept):
        assert (view == n).all()
    grown = again[0]
    del again
    grown.resize(200_000, refcheck=False)
    assert (grown[:50_003] == 8).all() and (grown[50_003:] == 0).all()
    assert np._core.multiarray.get_handler_name(np.empty(50_003)) == "default_allocator"


def test_recycled_memory_is_bounded_and_goes_when_shapes_change():
    f = compiled(lambda x: x + 1)
    kept = [f(np.zeros(1 << 20)) for _ in range(2 + recycling.MOST_BYTES // (8 << 20) + 2)]
    del kept
    assert recycling.MOST_BYTES // 2 < recycling.bytes_kept() <= recycling.MOST_BYTES
    for _ in range(2):
        f(np.zeros(70_001))
    assert recycling.bytes_kept() == 8 * 70_001


def calls_with(f, lengths):
    with pytest.warns(xg.EagerFallbackWarning, match="6 sets of shapes") as caught:
        for length in lengths:
            assert float(f(xg.to(np.ones(length), "strict"))) == length
    assert len(caught) == 1


@pytest.mark.parametrize("epochs", [1, 5])
def test_of_many_shapes_only_the_first_few_are_compiled(epochs):
    calls_with(f := xg.jit(xp.sum), [*range(200)] * epochs)
    assert (f.stats.traces, f.stats.eager_calls) == (6, 194 * epochs)


def test_buckets_end_up_compiled():
    calls_with(f := xg.jit(xp.sum), [*range(30)] * 6)
    assert (f.stats.traces, f.stats.eager_calls) == (30, 24 * 3)


def test_one_warning_covers_new_shapes_and_the_limit():
    calls_with(f := xg.jit(xp.sum), itertools.chain(*([n] * 8 for n in range(70))))
    assert f.stats.traces == 64


def test_the_record_of_shapes_is_bounded_and_keeps_one_that_recurs():
    record = admission.Admission()
    calls = (describe(abs, ((np.empty((n, 0)),), {}), {})[0] for n in range(3000))
    usual = describe(abs, ((X,), {}), {})[0]
    answers = [(record.admits(call), n >= 2000 and record.admits(usual)) for n, call in enumerate(calls)]
    assert sum(new for new, _ in answers) == 6 and answers[-1][1] and len(record._calls) <= 1024


def test_a_huge_closure_is_searched_once_and_not_checked():
    records, model = [{"id": n, "tags": [n]} for n in range(5000)], nn.Tanh()
    f = xg.jit(lambda x: model(x) * len(records))
    assert_close(f(X), 5000 * np.tanh(X))
    assert len(f._variants[0].checks.rows) < 100


def test_the_quickest_path_still_follows_the_backend_and_names_a_bad_index(other_backend):
    f, g = compiled(lambda: xp.arange(3.0) * 2), compiled(lambda x, ids: x[ids])
    for _ in range(3):
        f(), g(X, np.array([1]))
    with xg.use_backend(other_backend):
        assert xg.backend_of(f()).name == other_backend
    with pytest.raises(IndexError, match=r"Index 9 .*test_dispatch\.py"):
        g(X, np.array([9]))
