"""Recording a library's calls, and replaying them on another backend."""

import importlib
import inspect
import pickle
import sys

import array_api_strict as strict
import numpy as np
import pytest
from array_api_compat import numpy as compat

import xpgrad as xg
from xpgrad import nn
from xpgrad.backends.selection import resolve
from xpgrad.testing.matrix.evaluation import check_row
from xpgrad.testing.matrix.recording import Recorder, recorded_cases
from xpgrad.testing.matrix.selection import Selection

IMPLEMENTATION = """
import numpy as np
import xpgrad as xg
from array_api_compat import array_namespace

def double(x):
    return x * 2

def outer(x):
    return double(x) + 1

def apply(f, x):
    return f(x)

def ramp(n, xp, *, dtype=None, device=None):
    return xp.arange(n, dtype=dtype, device=device)

def halve_in_place(x):
    x /= 2

def noisy(x):
    return x + np.random.default_rng().random()

def describe(x):
    return "an array"

@xg.custom_vjp
def ruled(x):
    return x * x

ruled.defvjp(lambda x: (x * x, x), lambda x, g: (g * x,))

class Scaler:
    def __init__(self, by):
        self.by = by

    def scale(self, x):
        return x * self.by

    def fit(self, x):
        self.mean = array_namespace(x).mean(x)
        return self
"""
X = np.array([0.5, -1.5, 2.5])


@pytest.fixture
def recorder(tmp_path, monkeypatch):
    (package := tmp_path / "recorded").mkdir()
    (package / "__init__.py").write_text("from recorded._inner import *")
    (package / "_inner.py").write_text(IMPLEMENTATION)
    (package / "later.py").write_text("from recorded._inner import double\ndef triple(x): return x * 3")
    monkeypatch.syspath_prepend(tmp_path)
    recorder = Recorder(["recorded"])
    recorder.watcher.start()
    recorder.enter_test("test_it", sys.modules[__name__])
    yield recorder
    recorder.watcher.stop()
    for name in ("recorded", "recorded._inner", "recorded.later"):
        sys.modules.pop(name, None)


@pytest.fixture
def lib(recorder):
    return importlib.import_module("recorded")


@pytest.fixture
def rows(recorder, tmp_path):
    def rows(most=10):
        recorder.watcher.stop()
        recorder.save(tmp_path / "calls", most)
        return {name.partition(".")[2]: row for name, row in recorded_cases(tmp_path / "calls").items()}

    return rows


def checked(cases):
    """On strict: the eager values, the compiled values, and the tape."""
    columns = Selection(engines=("values", "tape")).columns
    return list(check_row(cases, resolve("strict"), columns, 1).values())[:3]


def statuses(cases):
    return [cell.status for cell in checked(cases)]


def test_the_library_looks_and_acts_as_before(lib, rows):
    original = inspect.unwrap(lib.ramp)
    assert inspect.signature(lib.ramp) == inspect.signature(original)
    assert pickle.loads(pickle.dumps([lib.ramp, lib.ruled])) == [lib.ramp, lib.ruled]
    assert type(lib.__loader__).__name__ == "SourceFileLoader" and callable(lib.ruled.defvjp)
    with pytest.raises(TypeError, match="NoneType"):
        lib.apply(None, X)
    assert rows()["apply"] == "every call in the tests raises"
    assert lib.ramp is original


def test_only_outermost_calls_count_under_their_shortest_name(lib, rows):
    lib.outer(X)
    importlib.import_module("recorded.later").triple(X)
    found = rows()
    assert [name for name, row in found.items() if not isinstance(row, str)] == ["later.triple", "outer"]
    assert found["double"] == "no test calls it" and "later.double" not in found


def test_a_library_that_was_imported_first(lib, recorder, monkeypatch, tmp_path):
    recorder.watcher.stop()
    monkeypatch.setitem(globals(), "double", lib.double)
    late = Recorder(["recorded"])
    late.watcher.start()
    late.enter_test("test_it", None)
    globals()["double"](X)
    late.watcher.stop()
    late.save(tmp_path / "calls", 9)
    assert len(recorded_cases(tmp_path / "calls")["recorded.double"]) == 1


def test_arrays_and_namespaces_move_from_closures_and_objects(lib, rows):
    captured = X + 1
    lib.apply(lambda x: compat.sin(x) * captured, X)
    lib.Scaler(strict.asarray(X)).scale(strict.asarray(X))
    lib.Scaler(2).fit(X)
    found = rows()
    assert [statuses(found[name]) for name in ("apply", "Scaler.scale", "Scaler.fit")] == [["passed"] * 3] * 3
    (case,) = found["apply"]
    np.testing.assert_allclose(case._f(*case._args), np.sin(X) * captured)


@pytest.mark.parametrize("namespace", [np, compat, strict])
def test_a_namespaces_function_follows_its_arguments(namespace, lib, rows):
    lib.apply(namespace.acos, namespace.asarray(X / 3))
    assert statuses(rows()["apply"]) == ["passed"] * 3


def test_creation_follows_the_backend(lib, rows):
    lib.ramp(3, np, dtype=np.float32, device="cpu")
    (case,) = cases = rows()["ramp"]
    assert statuses(cases) == ["passed", "passed", "not run"]
    with xg.use_backend("strict:device1") as backend:
        made = case._f()
    assert xg.backend_of(made) is backend and made.dtype == strict.float32


def test_arguments_are_taken_before_they_are_overwritten(lib, rows):
    lib.halve_in_place(X.copy())
    (case,) = cases = rows()["halve_in_place"]
    assert case._args[0].tolist() == X.tolist() and statuses(cases) == ["passed"] * 3


def test_calls_inside_a_derivative_and_with_modules(lib, rows):
    xg.grad(lambda x: lib.ruled(x).sum())(X)
    lib.apply(nn.Linear(3, 1), X.astype("float32"))
    found = rows()
    assert statuses(found["ruled"]) == ["passed", "passed", "failed"]
    assert statuses(found["apply"]) == ["passed"] * 3


def test_what_cannot_be_checked_says_why(lib, rows):
    lib.noisy(X), lib.describe(X), lib.double(2), lib.outer(np.ones(100_001))
    lib.apply(lambda x, steps=(n for n in "ab"): x, X)
    found = rows()
    assert checked(found["noisy"])[0].reason.startswith("it gives another result each time")
    reasons = {
        "describe": "no arrays or numbers",
        "double": "takes no arrays",
        "outer": "100000",
        "apply": "generator",
    }
    assert all(words in found[name] for name, words in reasons.items())


def test_the_sample_is_varied_and_prefers_generic_numbers(lib, rows):
    for x in (np.zeros(4), np.full(4, np.nan), X, np.ones((2, 2)), np.arange(3), X.astype("float32")):
        lib.double(x)
    chosen = {str(case._args[0].dtype): case._args[0].tolist() for case in rows(most=3)["double"]}
    assert chosen == {"float64": X.tolist(), "float32": X.tolist(), "int64": [0, 1, 2]}
