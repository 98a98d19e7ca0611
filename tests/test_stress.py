"""Hard use. Each works, or fails quickly and clearly with nothing lost."""

import contextlib
import multiprocessing
import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xpgrad as xg
from tests.conftest import require
from tests.helpers import assert_close, compiled, run_python, turns_on
from xpgrad import nn, xp
from xpgrad.errors import TooDeepError
from xpgrad.nn import optim
from xpgrad.testing.matrix import files, markdown, page

FIXTURES = Path(__file__).with_name("fixtures")
ON_POSIX = pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX's signals and limits")


def test_eight_threads_trace_compile_and_call_the_same_functions(backend):
    slope = xg.jit(xg.grad(lambda x: xp.sum(xp.sin(x) * x) if x[0] > 0 else xp.sum(x * x)))
    start, turn = threading.Barrier(8), turns_on(backend)

    def work(seed):
        rng = np.random.default_rng(seed)
        start.wait()
        for _ in range(15):
            x = rng.normal(size=rng.choice([3, 70_000]))
            expected = np.cos(x) * x + np.sin(x) if x[0] > 0 else 2 * x
            with turn:
                assert_close(slope(xg.to(x, backend)), expected, atol=1e-14)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert slope.stats.eager_calls == 0


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_compiled_functions_and_models_go_to_other_processes(method, tmp_path):
    (script := tmp_path / "script.py").write_text(f"""
import multiprocessing, numpy as np, xpgrad as xg

@xg.jit
def total(model, x):
    return xg.xp.sum(model(x))

if __name__ == "__main__":
    model, x = xg.nn.Linear(300, 300), np.ones((300, 300), np.float32)
    own = total(model, x)
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.starmap(total, [(model, x)] * 2) == [own] * 2)
""")
    assert (
        run_python(f"import subprocess, sys; subprocess.run([sys.executable, {str(script)!r}])") == "True\n"
    )


@ON_POSIX
@pytest.mark.parametrize(("name", "wrap"), [("numpy", "xg.jit"), ("dpnp", "xg.jit"), ("numpy", "")])
def test_ctrl_c_at_any_moment_leaves_whole_steps(name, wrap):
    """Each step adds 1 to every parameter, so a step that was half made would show."""
    code = f"""
        import random, signal, numpy as np, xpgrad as xg
        from xpgrad import nn, xp

        model = xg.to(nn.ParameterList([nn.Parameter(np.zeros(50)) for _ in range(40)]), {require(name)!r})
        optimiser, rng, x = nn.optim.SGD(lr=1.0), random.Random(0), xg.to(np.ones(50), {name!r})

        def new_step(number):
            def step(x):
                optimiser.update(model, xg.grad(lambda m: -sum(xp.sum(p * x) for p in m))(model))
                return x * number
            return {wrap}(step)

        (step := new_step(0))(x)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for number in range(90):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 0.004 if number % 15 else 0.2))
                own = step if number % 15 else new_step(number)
                for _ in range(10**5):
                    own(x)
                raise SystemExit("The interrupt was lost")
            except KeyboardInterrupt:
                counts = np.unique(list(xg.to(model.state_dict(), "numpy").values()))
                assert len(counts) == 1, counts
        new_step(-1)(x)
        print(xg.to(model[7].value, "numpy")[0] - counts[0])
    """
    assert run_python(code) == "1.0\n"


def test_ctrl_c_while_optree_loads_waits_for_it():
    code = """
        import signal, sys, xpgrad as xg

        def interrupt(event, args):
            if event == "import" and args[0] == "optree._C":
                signal.raise_signal(signal.SIGINT)

        sys.addaudithook(interrupt)
        try:
            xg.grad(lambda tree: tree["x"] ** 2)({"x": 3.0})
        except KeyboardInterrupt:
            print("optree" in sys.modules, xg.grad(lambda tree: tree["x"] ** 2)({"x": 3.0})["x"])
    """
    assert run_python(code) == "True 6.0\n"


@ON_POSIX
def test_a_full_disk_and_no_usable_home(tmp_path):
    code = f"""
        import os, resource, signal, numpy as np, xpgrad as xg
        from xpgrad.cli import main

        os.chdir({str(tmp_path)!r})
        model, x = xg.nn.Linear(90, 90), np.ones((1, 90), np.float32)
        assert np.allclose(xg.jit(model)(x), model(x), atol=1e-5)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        os.environ["XPGRAD_CACHE_DIR"] = "cache"
        assert xg.jit(xg.xp.exp)(np.zeros(1)) == 1
        writes = [lambda: xg.save("old.safetensors", model), lambda: xg.onnx.export(model, x, "old.onnx")]
        for write in writes:
            try:
                write()
            except xg.XpgradError as error:
                print(isinstance(error, OSError))
        print(main(["matrix", {str(FIXTURES / "matrix-1.json")!r}, "-o", "old.json"]))
    """
    old = [tmp_path / f"old.{kind}" for kind in ("safetensors", "onnx", "json")]
    for path in old:
        path.write_text("kept")
    unset = ("XPGRAD_CACHE_SIZE", "XPGRAD_CACHE_DIR", "XDG_CACHE_HOME")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    words = run_python(code, env | {"HOME": os.devnull, "PYTHONDONTWRITEBYTECODE": "1"}).split()
    assert (words[:2], words[-1]) == (["True", "True"], "2")
    assert [path.read_text() for path in old] == ["kept"] * 3
    assert {path.name for path in tmp_path.iterdir()} <= {"cache", *(path.name for path in old)}


def nested(depth):
    tree = np.ones(3)
    for _ in range(depth):
        tree = [tree]
    return tree


def test_trees_that_hold_themselves_or_are_very_deep(tmp_path):
    (cyclic := [np.ones(3)]).append(cyclic)
    (module := nn.Linear(3, 3)).tree = nested(100_000)
    uses = [xg.grad(len), xg.jit(len), xg.vmap(len), lambda tree: optim.SGD(lr=1).update(tree, tree)]
    for use in uses:
        with pytest.raises(TooDeepError, match="holds itself"):
            use(cyclic)
    for use in (*uses, lambda tree: xg.to(tree, "numpy"), lambda tree: xg.save(tmp_path / "x", tree)):
        with pytest.raises(TooDeepError):
            use(module.tree)
    for use in (module.state_dict, lambda: list(module.parameters())):
        with pytest.raises(TooDeepError):
            use()
    xg.save(tmp_path / "x", xg.jit(lambda tree: tree)(xg.to(nested(100), "numpy")))
    assert str(xg.load(tmp_path / "x")) == str(nested(100))


def test_a_mutated_matrix_file_is_refused_or_can_be_shown(tmp_path):
    whole, rng, shown = (FIXTURES / "matrix-1.json").read_bytes(), random.Random(0), 0
    pieces = [b"", b"[", b"{}", b"null", b"1e999", b"-1", b'"', b"\xff", b"\\ud800", b"[" * 5000, b"9" * 5000]
    for _ in range(1000):
        start = rng.randrange(len(whole))
        (path := tmp_path / "m.json").write_bytes(
            whole[:start] + rng.choice(pieces) + whole[start + rng.randrange(6) :]
        )
        with contextlib.suppress(xg.XpgradError):
            matrix = files.read(path)
            shown += bool(markdown.render(matrix).encode() and page.render(matrix).encode())
    assert 50 < shown < 950


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["numpy", "dpnp", "cupy"])
def test_arrays_past_two_to_the_31_elements(name):
    size = 2**31 + 11
    with xg.use_backend(require(name)):
        x, ids = xp.zeros(size, dtype=xp.int8), xp.asarray([size - 1, 2**31, -2])
    x[size - 1], x[2**31] = 5, 3

    def f(x, ids):
        y = xp.roll(x, 2) + 1
        return y, xp.sum(y, dtype=xp.int64), x[ids], xp.max(x[::-1][:5])

    y, *small = compiled(f)(x, ids)
    assert [own.tolist() for own in xg.to(small, "numpy")] == [size + 8, [5, 3, 0], 5]
    assert (int(y[1]), int(y[2**31 + 2]), int(y[size - 1])) == (6, 4, 1)


@pytest.mark.heavy
def test_a_million_ops():
    def f(x):
        for _ in range(500_000):
            x = x * 1.000001 + 1e-6
        return xp.sum(x)

    assert_close(xg.grad(f)(np.ones(2)), [1.000001**500_000] * 2, rtol=1e-9)
    assert_close(compiled(f)(np.zeros(1)), 1.000001**500_000 - 1, rtol=1e-9)
