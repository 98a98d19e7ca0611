import itertools

import pytest

from tests.testing.matrix.samples import COMPILED_TAPE, absent, matrix, run
from xpgrad.testing.matrix.results import Cell, merge
from xpgrad.testing.matrix.selection import Selection
from xpgrad.testing.matrix.verdict import judge

ALL = Selection()
STATUSES = ["passed", "compiled only", "not run", "unsupported", "failed"]


def test_machines_stand_side_by_side():
    laptop = matrix(run(label="laptop", a="passed"), absent("cupy", "laptop"), absent("dpnp", "laptop"))
    server = matrix(run(label="gpu", a="failed"), run("cupy", "gpu", a="passed"), absent("dpnp", "gpu"))
    found = {name: dict(own.counts()) for name, own in merge([laptop, server]).named_runs()}
    assert found == {
        "numpy on laptop": {"passed": 1},
        "numpy on gpu": {"failed": 1},
        "cupy on gpu": {"passed": 1},
        "dpnp on laptop": {},
    }


def test_parts_of_one_run_join_and_no_order_hides_a_failure():
    parts = [
        matrix(run(a="passed", b="not run")),
        matrix(run(a="failed")),
        matrix(run(b="passed", c="passed")),
    ]
    for order in itertools.permutations(parts):
        assert merge(order) == matrix(run(a="failed", b="passed", c="passed"))
    assert parts[0] == matrix(run(a="passed", b="not run"))


def test_other_versions_under_one_label_are_kept_apart():
    old, new = run(a="passed"), run(a="passed")
    new.environment = {"python": "3.13.0"}
    assert [name for name, _ in merge([matrix(old), matrix(new)]).named_runs()] == ["numpy", "numpy #2"]


@pytest.mark.parametrize(("before", "now"), list(itertools.product(STATUSES, STATUSES)))
def test_a_regression_is_a_step_down(before, now):
    verdict = judge(matrix(run(a=now, b="passed")), matrix(run(a=before, b="passed")), ALL)
    assert verdict.passed == (STATUSES.index(now) <= STATUSES.index(before))
    assert verdict.passed or f"a on numpy (tape) was {before}, now {now}" in verdict.lines[0]


@pytest.mark.parametrize(("status", "passed"), [("passed", True), ("unsupported", False), ("failed", False)])
def test_a_new_case_must_not_fail(status, passed):
    assert judge(matrix(run(a="passed", new=status)), matrix(run(a="passed")), ALL).passed == passed


def test_what_went_missing_is_a_regression_unless_it_was_left_out():
    baseline = matrix(run(a="passed", b="passed"), run("dpnp", a="passed"))
    baseline.runs[0].rows["a"][COMPILED_TAPE] = Cell("passed", 0)
    now = matrix(run(a="passed"), absent("dpnp"))
    narrow = {"backends": ("numpy",), "modes": ("eager",), "patterns": ("a*",)}
    assert judge(now, baseline, Selection(**narrow)).passed
    for field, line in zip(narrow, ["dpnp is not installed", "a on numpy (tape compiled)", "b on numpy"]):
        verdict = judge(now, baseline, Selection(**narrow | {field: ()}))
        assert not verdict.passed and line in verdict.lines[0]


def test_a_machine_is_held_to_its_own_results_or_else_to_the_best():
    baseline = matrix(run(label="old", a="failed", b="passed"), run(label="new", a="passed", b="passed"))
    passed = [
        judge(matrix(run(label=own, a="failed", b="passed")), baseline, ALL).passed
        for own in ("old", "new", "x")
    ]
    assert passed == [True, False, False]


def test_comparing_nothing_is_no_pass():
    assert not judge(matrix(run(a="not run", b="compiled only")), None, ALL).passed
    assert not judge(matrix(run(a="passed")), matrix(), ALL).passed
    assert not judge(matrix(run(a="not run")), matrix(run(a="not run")), ALL).passed
    assert not judge(matrix(run(a="passed", b="failed")), None, ALL).passed
    assert judge(matrix(run(a="passed", b="unsupported")), None, ALL).passed
