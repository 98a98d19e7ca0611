import io
import json

import pytest
from rich.console import Console

from benchmarks import report
from benchmarks.__main__ import exit_status, parse
from benchmarks.filling import FillTimes, seconds_for
from benchmarks.harness import Settings
from benchmarks.import_time import ImportTimes
from benchmarks.results import Result, Status, combine, pair_ratios
from benchmarks.targets import judge

MIB = 2**20


def timed(steady=1.0, cold=1.0, memory=MIB):
    return Result(Status.OK, steady=steady, cold=cold, memory=memory)


def run_of(results, imports=None):
    references = dict.fromkeys(results, "torch")
    return report.Run(Settings(1, 60, 1), results, references, imports, judge(results, imports))


def test_ratios_are_ours_over_the_peers_and_need_both():
    ratios = pair_ratios(
        {"xpgrad.jit": timed(1, 6, 0), "jax.jit": timed(4, 2, 8 * MIB), "torch": Result(Status.FAILED)}
    )
    assert ratios == {"xpgrad.jit / jax.jit": {"steady": 0.25, "cold": 3, "memory": 0.125}}


def test_processes_combine_by_median():
    combined = combine([timed(1, 90, None), timed(50, 8, None), timed(2, 7, None)])
    assert combined == Result(Status.OK, steady=2, cold=8, memory=None, processes=3)


def test_one_mismatch_discards_the_other_timings():
    mismatch = Result(Status.MISMATCH, "value is off")
    assert combine([timed(), mismatch]) == mismatch


def test_targets_are_met_missed_or_not_measured():
    results = {
        "distance": {"xpgrad.jit": timed(1, 3), "jax.jit": timed(1, 2)},
        "chain": {"xpgrad": timed(0.6), "torch": timed(1)},
        "mixture": {"xpgrad.jit": timed(), "jax.jit": Result(Status.NOT_RUN)},
        "stiffness": {"xpgrad.jit": timed()},
    }
    assert {verdict.subject: verdict.outcome for verdict in judge(results, ImportTimes(0.14, 0.1))} == {
        "distance, steady": "met",
        "distance, cold": "missed",
        "mixture, steady": "not measured",
        "mixture, cold": "not measured",
        "chain, steady": "missed",
        "import": "met",
    }


@pytest.mark.parametrize(
    ("ours", "check", "expected"),
    [
        (timed(0.4), True, 0),
        (timed(0.6), True, 1),
        (timed(0.6), False, 0),
        (Result(Status.FAILED), True, 1),
        (Result(Status.MISMATCH), False, 1),
    ],
)
def test_exit_status(ours, check, expected):
    assert exit_status(run_of({"chain": {"xpgrad": ours, "torch": timed(1)}}), check=check) == expected


def test_report_shows_errors_verbatim_within_80_columns():
    by_runner = {"xpgrad.jit": timed(0.002), "torch.compile": timed(0.008)}
    run = run_of({"transformer": by_runner | {"jax.jit": Result(Status.FAILED, "[/bold] f32[red]")}})
    output = io.StringIO()
    report.show(run, Console(file=output, width=80))
    assert "[/bold] f32[red]" in output.getvalue()
    assert "xpgrad.jit / torch.compile" in output.getvalue()
    assert "\N{HORIZONTAL ELLIPSIS}" not in output.getvalue()


def test_json_holds_figures_ratios_and_outcomes():
    run = run_of({"chain": {"xpgrad": timed(1), "torch": timed(4)}})
    saved = json.loads(json.dumps(report.as_json(run)))
    assert saved["results"]["chain"]["torch"]["steady"] == 4
    assert saved["ratios"]["chain"]["xpgrad / torch"]["steady"] == 0.25
    assert [verdict["outcome"] for verdict in saved["verdicts"]] == ["met"]


@pytest.mark.parametrize("argv", [["--threads", "0"], ["--timeout", "0"], ["--workloads", "nothing"]])
def test_bad_options_are_refused(argv, capsys):
    with pytest.raises(SystemExit):
        parse(argv)
    assert argv[0] in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("times", "outcome"),
    [(FillTimes(1, 11.9), "met"), (FillTimes(1, 12.1), "missed"), (FillTimes(reason="slow"), "not measured")],
)
def test_filling_is_judged_by_its_growth(times, outcome):
    assert [(verdict.subject, verdict.outcome) for verdict in judge({}, None, times)] == [("fill", outcome)]


def test_a_wrong_gradient_of_filling_is_never_timed(monkeypatch):
    assert seconds_for(50) > 0
    monkeypatch.setattr("xpgrad.xp.sum", lambda u: u[-1])
    with pytest.raises(ArithmeticError):
        seconds_for(50)
