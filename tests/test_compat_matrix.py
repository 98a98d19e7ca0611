"""The stored results are complete, and unsupported only where a reason is on record."""

import re
import tomllib
from pathlib import Path

from xpgrad.testing.matrix import files, markdown
from xpgrad.testing.matrix.results import merge
from xpgrad.testing.op_cases import CASES

FOLDER = Path(__file__).parent.parent / "compat-matrix"
STORED = files.read(FOLDER / "results.json")


def test_every_op_has_a_row_and_no_cell_failed():
    rows = {run.backend: set(run.rows) for run in STORED.runs if not run.absent}
    assert {"numpy", "strict", "dpnp"} <= set(rows)
    assert all(names == set(CASES) for names in rows.values()), "Run `make matrix`."
    assert STORED.counts()["failed"] == 0


def test_the_unsupported_cells_are_those_on_the_list():
    entries = tomllib.loads((FOLDER / "unsupported.toml").read_text("utf-8"))["unsupported"]
    listed = {
        (case, backend) for entry in entries for case in entry["cases"] for backend in entry["backends"]
    }
    cells = [(case, run.backend, cell) for run in STORED.runs for case, _, cell in run.cells()]
    assert {(case, backend) for case, backend, cell in cells if cell.status == "unsupported"} == listed
    assert all(entry["reason"] for entry in entries)


def test_the_markdown_is_of_the_same_run_and_names_no_path():
    text = (FOLDER / "results.md").read_text("utf-8")
    compiled = [files.read(FOLDER / name) for name in ("cuda.json", "rocm.json")]
    assert all(set(CASES) < set(matrix.cases) and not matrix.counts()["passed"] for matrix in compiled)
    assert text == markdown.render(merge([STORED, *compiled]))
    assert not re.search(r"[ (]/\w+/|[A-Z]:\\", text)
