import json
import sys
import zipfile

import numpy as np
import pytest

import xpgrad as xg
from tests.testing.matrix import samples
from xpgrad.cli import inputs, main
from xpgrad.testing.matrix import files

MODEL = """
import numpy as np
import xpgrad as xg
from xpgrad import xp

def loss(w, x, /, scale=1.0, b=None, *, axis=None):
    return xp.sum(xp.tanh(x @ w) * scale, axis=axis)

@xg.custom_jvp
def cube(x):
    return x**3

cube.defjvp(lambda primals, tangents: (primals[0] ** 3, 2 * primals[0] ** 2 * tangents[0]))

def cubes(x):
    return cube(x) + 1

def anything(*args, **kwargs): ...

CASES = {"loss <a|b>": (loss, np.ones(2), np.eye(2)), "cube": [xg.testing.Case(cube, np.full(2, 0.7))]}
"""
QUICK = ["--backends", "numpy", "--engines", "tape", "--modes", "eager"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "model.py").write_text(MODEL)
    yield tmp_path
    sys.modules.pop("model", None)


def parsed(*texts, function="anything"):
    request = inputs.Request(f"model.py:{function}", texts, None, 0, None, None)
    (case,) = inputs.single_case(request)[function]
    return case._args, case._kwargs


@pytest.mark.parametrize(
    ("text", "shape", "dtype"),
    [
        *[(text, (3, 4), "float64") for text in ("3x4", "3,4", "(3, 4)", "3X4", "float64[3x4]")],
        ("5", (5,), "float64"),
        ("()", (), "float64"),
        ("complex64[]", (), "complex64"),
        ("Float32[2, 0]", (2, 0), "float32"),
        ("bool[2]", (2,), "bool"),
    ],
)
def test_shapes(text, shape, dtype):
    (array,), _ = parsed(text)
    assert (array.shape, array.dtype) == (shape, dtype)


def test_ranges_and_literals():
    args, kwargs = parsed(
        "int8[200]:-1..2", "200:0.5..1.5", "-2.5", "axis=1", "axes=(0,1)", "mode=edge", "w=2x2"
    )
    assert set(args[0]) == {-1, 0, 1, 2} and 0.5 <= args[1].min() < 0.6 < 1.4 < args[1].max() <= 1.5
    assert kwargs.pop("w").shape == (2, 2)
    assert (args[2], kwargs) == (-2.5, {"axis": 1, "axes": (0, 1), "mode": "edge"})


def test_archives_go_by_name_or_number_whatever_their_order():
    np.savez_compressed("data.npz", b=np.full(1, 3.0), x=np.full(1, 2, ">f4"), w=np.ones(1))
    args, _ = parsed("data.npz", function="loss")
    assert args == (1, 2, 1.0, 3) and args[1].dtype == np.float32
    np.savez("many.npz", *np.arange(12.0))
    assert parsed("many.npz", "data.npz:x")[0] == (*range(12), 2)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["3y4"], "Cannot understand the input '3y4'"),
        (["float8[2]"], "unknown dtype"),
        (["100000x100000"], "at most 100,000,000 elements"),
        (["uint8[2]:-1..1"], "numbers that fit uint8"),
        (["3:2..1"], "in order"),
        (["3:0..inf"], "in order"),
        (["none.npy"], "Cannot read none.npy: No such file"),
        (["text.npy"], "not in NumPy's format"),
        (["cut.npy"], "Cannot read cut.npy"),
        (["objects.npy"], "Cannot read objects.npy"),
        (["words.npy"], "dtype <U1"),
        (["other.npz"], "holds no array"),
        (["data.npz:y"], "no array 'y'. It has: x"),
        (["data.npz", "x=1"], "'x' is given twice"),
        (["data.npz"], r"takes \(w, x, scale, b, axis\)"),
    ],
)
def test_bad_inputs(texts, message, folder):
    np.save("cut.npy", np.ones(99))
    (folder / "cut.npy").write_bytes((folder / "cut.npy").read_bytes()[:-9])
    (folder / "text.npy").write_text("1,2,3")
    np.save("objects.npy", np.array([{}]))
    np.save("words.npy", np.array(["a"]))
    np.savez("data.npz", x=np.ones(2))
    with zipfile.ZipFile("other.npz", "w") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.raises(xg.XpgradError, match=message):
        parsed(*texts, function="loss")


def test_check_passes_a_right_function_everywhere(capsys):
    np.save("x.npy", np.eye(3))
    assert (
        main(["check", "model.py:loss", "3", "--backends", "numpy,strict", "x.npy", "-o", "out/m.json"]) == 0
    )
    assert capsys.readouterr().out.count("passed") == 14
    with open("out/m.json") as file:
        assert [run["backend"] for run in json.load(file)["runs"]] == ["numpy", "strict"]


def test_check_names_the_culprit_and_its_line(capsys):
    assert main(["check", "model.py:cubes", "4", *QUICK]) == 1
    output = capsys.readouterr().out
    assert "of cube at model.py:16 " in output and "To reproduce" in output


def test_check_does_not_pass_on_values_alone(capsys):
    assert main(["check", "xpgrad.xp:log", "3:-2..-1", "--backends", "numpy", "--modes", "eager"]) == 1
    assert "No derivative could be compared" in capsys.readouterr().out


def test_a_module_of_cases_then_a_baseline(capsys, folder):
    outputs = [part for suffix in ("json", "md", "xml", "html") for part in ("-o", f"m.{suffix}")]
    assert main(["matrix", "model.py", *QUICK, *outputs]) == 1
    found = files.read(folder / "m.json")
    assert [(case, cell.status) for case, _, cell in found.runs[0].cells()] == [
        ("loss <a|b>", "passed"),
        ("cube", "failed"),
    ]
    assert found.runs[0].environment["numpy"] == np.__version__
    assert not any(str(folder) in path.read_text("utf-8") for path in folder.glob("m.*"))
    assert main(["matrix", "m.json", "--baseline", "m.json"]) == 0
    (folder / "model.py").write_text(MODEL.replace("* scale", "* float(w[0])"))
    capsys.readouterr()
    assert main(["matrix", "model.py", *QUICK, "--baseline", "m.json"]) == 1
    assert "regression: loss <a|b> on numpy (tape) was passed, now failed" in capsys.readouterr().out


def test_own_ops(folder):
    chosen = ["--cases", "linalg.sv*", "--cases", "zeros", "--dtypes", "float32,complex128"]
    assert main(["matrix", *chosen, "--backends", "strict", "--modes", "eager", "-o", "m.json"]) == 0
    rows = files.read(folder / "m.json").runs[0].rows
    assert {name: [cell.status for cell in row.values()] for name, row in rows.items()} == {
        "zeros": ["passed", *["not run"] * 3],
        "linalg.svd": ["passed"] * 4,
        "linalg.svdvals": ["passed"] * 4,
    }


def test_results_merge(folder):
    files.write(samples.matrix(samples.run(a="passed"), samples.absent("cupy")), folder / "cpu.json")
    files.write(samples.matrix(samples.run("cupy", "gpu", a="passed")), folder / "gpu.json")
    assert main(["matrix", "cpu.json", "gpu.json", "-o", "cpu.json"]) == 0
    assert [name for name, _ in files.read(folder / "cpu.json").named_runs()] == [
        "numpy on here",
        "cupy on gpu",
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check model.py 3", "path.py:function"),
        ("check none.py:f 3", "There is no file none.py"),
        ("check model.py:lose 3", "It defines: loss, cube, cubes"),
        ("check broken.py:f 3", "ZeroDivisionError at"),
        ("check model.py:cube 3 --argnums 1", "--argnums has 1"),
        ("check model.py:cube int64[3] --argnums 0", "only floating-point"),
        ("check model.py:cube 3 --engines tap", "Unknown engine 'tap'"),
        ("check model.py:cube 3 --modes jit", "Unknown mode 'jit'"),
        ("matrix json", "must define CASES"),
        ("matrix odd.py", "CASES['a'] must be a tuple"),
        ("matrix model.py --cases nothing", "No case matches 'nothing'"),
        ("matrix model.py -o m.csv", "Cannot tell the format"),
        ("matrix model.py -o model.py/m.json", "Cannot write"),
        ("matrix model.py --baseline none.json", "Cannot read none.json"),
        ("matrix model.py --baseline old.json -o ./old.json", "is the baseline"),
        ("matrix old.json model.py", "model.py is no file of results"),
        ("matrix --dtypes float", "Unknown dtype 'float'"),
    ],
)
def test_bad_input_is_one_line_and_status_2(command, message, capsys, folder):
    (folder / "broken.py").write_text("1 / 0")
    (folder / "odd.py").write_text("CASES = {'a': 3}")
    files.write(samples.every_status(), folder / "old.json")
    assert main(command.split()) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
