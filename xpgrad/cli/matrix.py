"""`xpgrad check` and `xpgrad matrix`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.cli.inputs import Request, single_case
from xpgrad.errors import ArgumentValueError
from xpgrad.testing.matrix import files, sources, terminal
from xpgrad.testing.matrix.case import Source
from xpgrad.testing.matrix.evaluation import NO_DERIVATIVE
from xpgrad.testing.matrix.results import Matrix, merge
from xpgrad.testing.matrix.runner import DEFAULT_SECONDS, run_matrix
from xpgrad.testing.matrix.selection import Selection, split_names
from xpgrad.testing.matrix.verdict import Verdict, judge
from xpgrad.testing.report import PASSED, VALUES


def _run(
    title: str, source: Source, selection: Selection, options: Namespace, facts: dict[str, str] | None = None
) -> Matrix:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("starting", total=None)
        return run_matrix(
            title,
            source,
            selection,
            order=options.order,
            seconds=options.timeout or DEFAULT_SECONDS,
            label=options.label,
            facts=facts,
            progress=lambda backend, done, total: bar.update(
                task, description=backend, completed=done, total=total
            ),
        )


def _selection(options: Namespace, patterns: Sequence[str] = ()) -> Selection:
    engines = split_names(options.engines) or (() if options.order else (VALUES,))
    return Selection(split_names(options.backends), engines, split_names(options.modes), tuple(patterns))


def _baseline(options: Namespace) -> Matrix | None:
    """Every file is tried before the run, which may be long."""
    baseline = None if options.baseline is None else files.read(options.baseline)
    files.check_outputs(options.output, options.baseline)
    return baseline


def _finish(matrix: Matrix, verdict: Verdict, options: Namespace, show: Callable[[Matrix], list[str]]) -> int:
    try:
        for path in options.output:
            files.write(matrix, path)
    finally:
        text = "\n".join([*show(matrix), *verdict.lines])
        encoding = Console().encoding
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0 if verdict.passed else 1


def run_check(options: Namespace) -> int:
    selection, baseline = _selection(options), _baseline(options)
    request = Request(
        options.target, options.inputs, options.argnums, options.seed, options.rtol, options.atol
    )
    matrix = _run(os.path.basename(options.target), partial(single_case, request), selection, options)
    verdict = judge(matrix, baseline, selection)
    if verdict.passed and baseline is None:
        verdict = _all_compared(matrix, selection)
    return _finish(matrix, verdict, options, partial(terminal.in_full, case=matrix.cases[0]))


def _all_compared(matrix: Matrix, selection: Selection) -> Verdict:
    """Equal values must not pass for right derivatives, nor one backend for another that was named."""
    cells = [(run.backend, column, cell) for run in matrix.runs for _, column, cell in run.cells()]
    passed = {name for backend, column, cell in cells if cell.status == PASSED for name in (backend, *column)}
    for name in (*selection.backends, *selection.engines, *selection.modes):
        if name not in passed:
            return Verdict(False, [f"{name} was asked for, and nothing could be compared with it."])
    slopes = [cell for _, column, cell in cells if column.engine != VALUES and cell != NO_DERIVATIVE]
    if slopes and not any(cell.status == PASSED for cell in slopes):
        return Verdict(
            False, ["No derivative could be compared. Try other inputs, or --order 0 for values alone."]
        )
    return Verdict(True, [])


def _is_module(source: str) -> bool:
    if source.endswith(".py"):
        return True
    return not source.lower().endswith(".json") and not (os.path.exists(source) and not os.path.isdir(source))


def _matrix(options: Namespace, selection: Selection) -> Matrix:
    dtypes = split_names(options.dtypes)
    if not options.sources:
        for name in set(dtypes) - set(map(str, NUMPY.dtypes)):
            raise ArgumentValueError(f"Unknown dtype {name!r}. Use names such as float32 and complex128.")
        facts = {"dtypes": ", ".join(dtypes)} if dtypes else {}
        return _run(
            "xpgrad",
            partial(sources.own_ops, dtypes, in_full=bool(selection.patterns)),
            selection,
            options,
            facts,
        )
    if dtypes:
        raise ArgumentValueError("--dtypes applies only to xpgrad's own ops.")
    if not any(map(_is_module, options.sources)):
        return selection.part_of(merge([files.read(Path(source)) for source in options.sources]))
    if len(options.sources) > 1:
        module = next(filter(_is_module, options.sources))
        raise ArgumentValueError(
            f"{module} is no file of results. Give one module of cases, or any .json results."
        )
    module = options.sources[0]
    title = Path(module).stem if module.endswith(".py") else module
    return _run(title, partial(sources.module_cases, module), selection, options)


def run_matrix_command(options: Namespace) -> int:
    selection, baseline = _selection(options, options.cases), _baseline(options)
    matrix = _matrix(options, selection)
    return _finish(matrix, judge(matrix, baseline, selection), options, terminal.overview)
