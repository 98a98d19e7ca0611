"""Programs from the disk cache give what freshly compiled ones do."""

import ctypes
import json
import os
from unittest import mock

import llvmlite
import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import assert_close, compiled, run_python
from xpgrad import xp
from xpgrad.compiler.llvm import assembler, elf, image, machine
from xpgrad.testing.programs import exact_program

X = np.linspace(0.1, 2, 12).reshape(3, 4)
links_images = pytest.mark.skipif(not machine.LINKS_IMAGES, reason="LLVM loads the code on this system")


@pytest.fixture(autouse=True)
def folder(disk):
    return disk


def cold(f, *args):
    with plans.forgetting(), mock.patch.object(assembler, "assemble", wraps=assembler.assemble) as assemble:
        result = compiled(f)(*args)
    assert assemble.call_count == 1
    return result


def warm(f, *args):
    refuse = {"side_effect": AssertionError("not from the cache")}
    with (
        plans.forgetting(),
        mock.patch.object(assembler, "assemble", **refuse),
        mock.patch.object(machine.Code, "_generate", **refuse),
    ):
        return compiled(f)(*args)


def test_a_new_process_compiles_only_what_is_new():
    code = """
        import json, sys, numpy as np, xpgrad as xg
        from xpgrad.compiler.llvm import machine
        texts, generate = [], machine.Code._generate
        machine.Code._generate = lambda code, text, *rest: texts.append(text) or generate(code, text, *rest)
        x = np.ones((SIZE, SIZE), np.float32)
        f = xg.jit(lambda x: xg.xp.max(x @ x SIGN 1))
        result = float(f(x))
        heavy = ("llvmlite.binding", ".llvm.direct", ".compiler.lower", ".compiler.kernel", ".llvm.render")
        loaded = [name for name in sys.modules if name.endswith(heavy)]
        print(json.dumps([result, f.stats.compiles, texts, loaded]))
    """

    def run(size, sign, seed):
        program = code.replace("SIZE", size).replace("SIGN", sign)
        return json.loads(run_python(program, {**os.environ, "PYTHONHASHSEED": seed}))

    first, again, other = run("600", "+", "1"), run("600", "+", "2"), run("500", "-", "3")
    assert first[:2] == [601, 1] and again[:3] == [601, 0, []] and other[:2] == [499, 1]
    assert again[3] == ([] if machine.LINKS_IMAGES else ["llvmlite.binding"])
    # The runner, the pool and the product were not compiled again.
    assert not set(other[2]) & set(first[2]) and 0 < len(other[2]) <= len(first[2]) - 3


def loops(x):
    total, rows = xg.scan(lambda c, row: (c + xp.sort(-row), c * row), xp.zeros(4), x)
    return xg.while_loop(lambda t: xp.sum(t) > -100, lambda t: t * 2, total) + rows


@pytest.mark.parametrize(
    "f",
    [
        loops,
        lambda x: xp.linalg.solve(x @ x.T + xp.eye(3), x[:, ::-2]),
        lambda x: xp.var(xp.fft.fft(x) * 2j, axis=0),
        lambda x: xp.astype(xp.astype(x, xp.float16) ** 2 + 0.5, xp.float64),
        lambda x: x[:0],
    ],
    ids=["loops", "solve", "complex", "float16", "empty"],
)
def test_loops_and_library_calls(f):
    first = cold(f, X)
    assert_close(first, xg.vjp(f, X)[0] if f is loops else f(X), 1e-12)
    assert_close(warm(f, X), first, 0)


def test_random_programs():
    programs = list(map(exact_program, range(8)))
    results = [cold(program.function, *map(np.copy, program.arrays)) for program in programs]
    for program, first in zip(programs, results):
        np.testing.assert_equal(warm(program.function, *map(np.copy, program.arrays)), first)


def test_a_callback_is_the_callers_own():
    def calling(host):
        return lambda x: xg.callback(host, x * 2, out_like=X) + 1

    assert_close(cold(calling(np.sin), X), np.sin(X * 2) + 1)
    assert_close(warm(calling(np.cos), X), np.cos(X * 2) + 1)


def test_an_error_names_the_callers_own_line():
    def first(x):
        return xp.linalg.inv(x)

    def second(x):
        return xp.linalg.inv(x)

    cold(first, np.eye(2))
    with pytest.raises(np.linalg.LinAlgError) as caught:
        warm(second, np.zeros((2, 2)))
    assert caught.value.where == f"{__file__}:{second.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_whichever_entry_is_lost_the_program_is_rebuilt(folder, harm):
    cold(xp.negative, X)
    before = set(folder.glob("*.xpgrad"))
    cold(xp.exp, X)
    entries = set(folder.glob("*.xpgrad")) - before
    assert len(entries) == 2
    for path in entries:
        harm(path)
        assert_close(cold(xp.exp, X), np.exp(X))
        assert_close(warm(xp.exp, X), np.exp(X))


def test_code_that_was_evicted_is_written_again_for_a_program_that_shares_it(folder):
    with plans.forgetting():
        (kept := compiled(xp.exp))(X)
        for path in folder.glob("*.xpgrad"):
            path.unlink()
        compiled(lambda x, _: xp.exp(x))(X, X)
        del kept
    assert_close(warm(lambda x, _: xp.exp(x), X, X), np.exp(X))


@pytest.mark.parametrize(
    ("holder", "name", "value"),
    [
        (machine, "source_digest", lambda: "edited"),
        (machine, "_processor_identity", lambda: "another"),
        (llvmlite, "__version__", "99.0.0"),
        (np, "__version__", "99.0.0"),
    ],
    ids=["source", "processor", "llvmlite", "numpy"],
)
def test_entries_are_for_one_compiler_and_processor(monkeypatch, holder, name, value):
    cold(xp.sin, X)
    monkeypatch.setattr(holder, name, value)
    monkeypatch.setattr(machine, "_environment", machine._environment.__wrapped__)
    assert_close(cold(xp.sin, X), np.sin(X))
    assert_close(warm(xp.sin, X), np.sin(X))


def test_nothing_is_written_once_the_source_has_been_edited(folder, monkeypatch):
    cold(xp.negative, X)
    before = set(folder.iterdir())
    monkeypatch.setattr(machine, "is_as_imported", lambda: False)
    assert_close(cold(xp.sin, X), np.sin(X))
    assert set(folder.iterdir()) == before


def test_where_llvm_must_load_the_code(monkeypatch):
    monkeypatch.setattr(machine, "LINKS_IMAGES", False)
    monkeypatch.setattr(image, "load", None)
    for run in (cold, warm):
        assert_close(run(lambda x: xp.exp(x) % 0.7, X), np.exp(X) % 0.7)


def call(code, name, argument):
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.addresses[name])(argument)


@links_images
def test_calls_constants_and_outside_functions_are_linked():
    text = """
        @table = private constant [3 x i64] [i64 -5, i64 -6, i64 -7], align 64
        declare i64 @labs(i64)
        define i64 @entry(i64 %n) nounwind noinline {
          %at = getelementptr i64, ptr @table, i64 %n
          %value = load i64, ptr %at
          ret i64 %value
        }
        define i64 @size(i64 %n) nounwind {
          %value = call i64 @entry(i64 %n)
          %size = call i64 @labs(i64 %value) nobuiltin
          ret i64 %size
        }
        define i64 @address(i64 %n) nounwind { ret i64 ptrtoint (ptr @labs to i64) }
    """
    with mock.patch.object(image, "load", wraps=image.load) as load:
        code = machine.Code(text, ["entry", "size", "address"])
    assert load.call_count == 1 and (call(code, "entry", 1), call(code, "size", 2)) == (-6, 7)
    assert call(code, "address", 0) == int.from_bytes(bytes(image.libc().labs), "little")


@links_images
def test_what_the_linker_does_not_understand_is_left_to_llvm():
    text = """
        @total = internal global i64 40
        define i64 @add(i64 %n) nounwind {
          %old = atomicrmw add ptr @total, i64 %n monotonic
          ret i64 %old
        }
    """
    with pytest.raises(image.Unlinkable, match="neither code nor constants"):
        elf.link(machine.llvm().emit(text, machine.host(), optimise=True), ["add"])
    for code in (machine.Code(text, ["add"]), machine.Code(text, ["add"])):
        assert [call(code, "add", 2), call(code, "add", 0)] == [40, 42]
