import io
import shutil
from xml.etree import ElementTree

import pytest
from rich.console import Console

from benchmarks import __main__ as command
from benchmarks import page, report
from benchmarks.__main__ import exit_status, parse
from benchmarks.isolation import ROOT, Settings
from benchmarks.record import Run
from benchmarks.results import Result, Status, combine
from benchmarks.studies import Findings
from benchmarks.targets import STUDIES, judge
from benchmarks.workloads import BUILDERS

MIB = 2**20
STEP_MEAN, STEP_WORST = "Compiled step / best peer: mean of 11", "Compiled step / best peer: worst"


def timed(steady=1.0, cold=1.0, warm=None, memory=100 * MIB):
    return Result(Status.OK, steady=steady, cold=cold, warm=warm, memory=memory)


@pytest.fixture
def run():
    """Every target is met, and a different peer is the fastest, the first and the leanest."""
    by_runner = {
        "xpgrad": timed(2, 0.5),
        "xpgrad.jit": timed(0.8, 2, 0.5, 60 * MIB),
        "torch": timed(5, 0.1, memory=80 * MIB),
        "torch.compile": timed(2, 50),
        "jax.jit": timed(3, 10),
    }
    return Run(Settings(1, 60, 1), "a processor", {name: dict(by_runner) for name in [*BUILDERS, "resnet18"]})


@pytest.fixture
def manual(tmp_path):
    return shutil.copy(ROOT / "docs" / "performance.md", tmp_path / "performance.md")


def verdicts(run):
    return {verdict.subject: verdict for verdict in judge(run)}


def test_processes_combine_by_median():
    combined = combine([timed(1, 90, 3, None), timed(50, 8, 4, None), timed(2, 7, 9, None)])
    assert combined == Result(Status.OK, steady=2, cold=8, warm=4, memory=None, processes=3)


def test_one_mismatch_discards_the_other_timings():
    mismatch = Result(Status.MISMATCH, "value is off")
    assert combine([timed(), mismatch]) == mismatch


def test_each_mean_is_against_its_own_peer(run):
    means = [verdict.ratio for verdict in judge(run) if "mean" in verdict.subject]
    assert means == pytest.approx([0.4, 0.2, 0.05, 0.4, 0.75])
    assert exit_status(run, check=True) == 0


def test_one_workload_over_its_cap_fails_a_good_mean(run):
    run.results["lstm"]["jax.jit"] = timed(0.4, 10)
    found = verdicts(run)
    assert found[STEP_MEAN].ratio == pytest.approx((0.4**10 * 2) ** (1 / 11))
    assert found[STEP_MEAN].outcome == "met"
    assert (found[STEP_WORST].ratio, found[STEP_WORST].outcome) == (2, "missed")
    assert found[STEP_WORST].note == "over: lstm"
    assert (exit_status(run, check=True), exit_status(run, check=False)) == (1, 0)


def test_memory_counts_only_where_the_leanest_peer_needs_over_50_mib(run):
    run.results["mlp"]["torch"] = timed(5, memory=10 * MIB)
    mean = verdicts(run)["Compiled memory / leanest peer: mean of 10"]
    assert (mean.ratio, mean.outcome) == (pytest.approx(0.75), "met")


@pytest.mark.parametrize(
    ("workload", "status", "outcome"),
    [("chain", "timed out", "met"), ("chain", "failed", "incomplete"), ("conv", "timed out", "incomplete")],
)
def test_a_missing_peer_is_named_and_only_the_stated_timeout_is_excused(run, workload, status, outcome):
    run.results[workload]["torch.compile"] = Result(status)
    mean = verdicts(run)[STEP_MEAN]
    assert (mean.outcome, mean.note) == (outcome, f"torch.compile {status}: {workload}")
    assert exit_status(run, check=True) == (outcome != "met")


def test_a_missing_workload_cannot_improve_a_mean(run):
    del run.results["conv"]
    run.results["mlp"]["xpgrad.jit"] = Result(Status.FAILED)
    mean = verdicts(run)["Compiled step / best peer: mean of 9"]
    assert (mean.outcome, mean.note) == ("incomplete", "xpgrad.jit failed: mlp; not run: conv")


def test_a_wrong_result_fails_without_check(run):
    run.studies["fill"] = Findings(mismatch=True)
    assert exit_status(run, check=False) == 1
    run.studies.clear()
    run.results["mlp"]["xpgrad"] = Result(Status.MISMATCH)
    assert exit_status(run, check=False) == 1


@pytest.mark.parametrize(("long", "outcome"), [(11.9, "met"), (12.1, "missed"), (None, "not measured")])
def test_a_study_is_judged_by_its_ratio(run, long, outcome):
    run.studies["fill"] = Findings({"20000 s": 1} | ({"200000 s": long} if long else {}))
    assert judge(run)[-1].outcome == outcome


def test_report_shows_errors_verbatim_within_80_columns(run):
    run.results["transformer"]["jax.jit"] = Result(Status.FAILED, "[/bold] f32[red]")
    output = io.StringIO()
    report.show(run, Console(file=output, width=80))
    assert "[/bold] f32[red]" in output.getvalue()
    assert "\N{HORIZONTAL ELLIPSIS}" not in output.getvalue()


def test_the_page_has_a_place_for_every_section_and_keeps_its_prose(run, manual):
    run.studies = {name: Findings(reasons=["<!-- /shapes --> | x"]) for name in STUDIES}
    run.results["conv"]["jax.jit"] = timed(0.2, 10)
    method = manual.read_text().partition("## Method")[2]
    page.refresh(run, manual)
    once = manual.read_text()
    assert "| `conv` | `jax.jit` | 4.00 | 0.20 | 0.05 | 0.40 | 0.75 |" in once
    assert once.endswith(method)
    assert r"&lt;!-- /shapes --> \| x" in once

    drawn = ElementTree.parse(manual.with_name("performance.svg"))
    assert [shape.get("class") for shape in drawn.iter()].count("more") == 1
    page.refresh(run, manual)
    assert manual.read_text() == once


def test_borrowed_peers_are_marked_and_kept_from_the_page(run, manual, tmp_path, capsys):
    run.save(earlier := tmp_path / "earlier.json")
    options = parse(["--peers-from", str(earlier), "--threads", "1", "--workloads", "mlp"])
    tuning = command.plan(options)
    assert options.runners == ["xpgrad", "xpgrad.jit"]
    assert list(tuning.results["mlp"]) == ["torch", "torch.compile", "jax.jit"]
    report.show(tuning, Console(width=200))
    assert "NOT FROM ONE RUN" in capsys.readouterr().out
    with pytest.raises(ValueError, match="not from one run"):
        page.refresh(tuning, manual)


def test_an_interrupted_run_leaves_its_figures(monkeypatch, tmp_path):
    def interrupted(*_):
        yield "torch", {"torch": timed(7)}
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "run_job", interrupted)
    monkeypatch.setattr(command.compileall, "compile_dir", lambda *_, **__: None)
    assert command.main(["--workloads", "inference", "fill", "--json", str(tmp_path / "run.json")]) == 130
    saved = Run.load(tmp_path / "run.json")
    assert saved.results == {"inference": {"torch": timed(7)}}
    assert [verdict.outcome for verdict in judge(saved)] == ["not measured"] * 2


@pytest.mark.parametrize(
    "argv",
    [
        ["--threads", "0"],
        ["--timeout", "0"],
        ["--workloads", "nothing"],
        ["--peers-from", __file__],
        ["--check", "--peers-from", "run.json"],
    ],
)
def test_bad_options_are_refused(argv, capsys):
    with pytest.raises(SystemExit):
        parse(argv)
    assert argv[0] in capsys.readouterr().err.splitlines()[-1]
