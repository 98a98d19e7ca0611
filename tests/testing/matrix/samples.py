"""Small matrices, made without running anything."""

from xpgrad.testing.matrix.results import Cell, Column, Matrix, Run

TAPE, COMPILED_TAPE = Column("tape", "eager"), Column("tape", "compiled")


def run(backend="numpy", label="here", **statuses):
    """One case for each keyword, with one cell."""
    rows = {
        case: {TAPE: Cell(status, 1e-9 if status == "passed" else None)} for case, status in statuses.items()
    }
    return Run(backend, label, {"python": "3.12.1"}, rows)


def absent(backend, label="here"):
    return Run(backend, label, {}, absent=f"{backend} is not installed.")


def matrix(*runs):
    return Matrix("mylib", list(runs))


def every_status():
    own = run(a="passed", b="unsupported", c="compiled only", d="not run")
    own.rows["e"] = {TAPE: Cell("failed", 0.5, "wrong sign", "f(x)\ng(x)"), COMPILED_TAPE: Cell("passed", 0)}
    return matrix(own, absent("cupy"))
