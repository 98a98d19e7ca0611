"""From calls to cells, on one backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import use_backend
from xpgrad.core import trees
from xpgrad.core.cells import Stateful
from xpgrad.core.operands import is_array, unbox
from xpgrad.core.transfer import to
from xpgrad.core.values import HOST_SCALARS, dtype_of
from xpgrad.errors import UnsupportedError
from xpgrad.testing.checker import check_grads
from xpgrad.testing.checking.comparison import NO_FLOATS
from xpgrad.testing.checking.order import VACUOUS_ERROR
from xpgrad.testing.matrix.case import Case
from xpgrad.testing.matrix.results import Cell, Column, Row, worst
from xpgrad.testing.report import FAILED, MODES, NOT_RUN, PASSED, UNSUPPORTED, VALUES, Outcome

NO_DERIVATIVE = Cell(NOT_RUN, reason="nothing to differentiate")
# Against a case's own reference, by the size in bytes of the narrowest float involved.
_TOLERANCE = {8: 1e-9, 4: 1e-4, 2: 2e-2}


def _dtypes(tree: Any) -> list[np.dtype[Any]]:
    return [dtype_of(unbox(leaf)) for leaf in trees.flatten(tree)[0] if is_array(leaf)]


def _is_differentiable(argument: Any) -> bool:
    leaves = trees.flatten(argument)[0]
    kinds = {dtype.kind for dtype in _dtypes(argument)}
    floats = all(is_array(leaf) or isinstance(leaf, (Stateful, float)) for leaf in leaves)
    return floats and kinds <= {"f", "c"} and any(type(leaf) is not float for leaf in leaves)


def _lacking_dtype(case: Case, backend: Backend) -> str:
    leaves = trees.flatten((case._args, case._kwargs))[0]
    arrays = [leaf for leaf in leaves if type(leaf) not in HOST_SCALARS]
    return next((str(dtype) for dtype in _dtypes(arrays) if dtype not in backend.dtypes), "")


def _raised(error: Exception) -> Cell:
    status = UNSUPPORTED if isinstance(error, UnsupportedError) else FAILED
    return Cell(status, reason=f"{type(error).__name__}: {error}")


def _cell(outcome: Outcome) -> Cell:
    if outcome.status == PASSED:
        if outcome.reason and (outcome.error or 0) > VACUOUS_ERROR:
            return Cell(NOT_RUN, reason=outcome.reason)
        return Cell(PASSED, outcome.error, outcome.reason)
    if outcome.reason.endswith(NO_FLOATS):
        return NO_DERIVATIVE
    culprit, reason = outcome.culprit, outcome.reason
    if culprit is not None:
        reason = str(culprit) if reason in str(culprit) else f"{reason.rstrip('.')}. {culprit}"
    return Cell(outcome.status, outcome.error, reason, culprit.reproducer if culprit else "")


def _check(case: Case, backend: Backend, columns: Sequence[Column], order: int, argnums: Any) -> Row:
    modes = list(dict.fromkeys(column.mode for column in columns))
    try:
        report = check_grads(
            case._f if order else case._values,
            *case._args,
            argnums=argnums,
            kwargs=case._kwargs,
            backends=[backend],
            engines=list(dict.fromkeys(column.engine for column in columns)) if order else None,
            # Naming both would add a compiled form of finite differences.
            modes=None if len(modes) == len(MODES) else modes,
            order=order,
            rtol=case._rtol,
            atol=case._atol,
            raises=False,
        )
    except Exception as error:
        return dict.fromkeys(columns, _raised(error))
    found = {Column(o.engine, o.mode): _cell(o) for o in report.outcomes if o.backend == str(backend)}
    return {column: found[column] for column in columns}


def _against_reference(case: Case, backend: Backend) -> Cell:
    """Agreement among backends would not show a fault that they share."""
    assert case._reference is not None
    try:
        args, kwargs = to((case._args, case._kwargs), NUMPY)
        expected = list(map(np.asarray, trees.flatten(case._reference(*args, **kwargs))[0]))
    except ImportError as error:
        return Cell(NOT_RUN, reason=f"the reference needs {error.name or error}")
    args, kwargs = to((case._args, case._kwargs), backend)
    found = list(map(np.asarray, trees.flatten(to(case._values(*args, **kwargs), NUMPY))[0]))
    forms = [", ".join(f"{array.dtype}{list(array.shape)}" for array in side) for side in (found, expected)]
    if forms[0] != forms[1]:
        return Cell(FAILED, reason=f"the result is {forms[0]}, and the reference gives {forms[1]}")
    floats = [dtype for dtype in _dtypes((case._args, expected)) if dtype.kind in "fc"]
    default = _TOLERANCE[min((np.finfo(dtype).bits // 8 for dtype in floats), default=8)]
    rtol, errors = default if case._rtol is None else case._rtol, [0.0]
    for own, wanted in zip(found, expected):
        if wanted.dtype.kind in "fc":
            finite = np.isfinite(wanted)
            scale = float(np.max(np.abs(wanted[finite]), initial=0))
            atol = rtol * scale / 100 if case._atol is None else case._atol
            wrong = ~np.isclose(own, wanted, rtol, atol, equal_nan=True)
            errors.append(float(np.max(np.abs(own[finite] - wanted[finite]), initial=0)) / (scale or 1))
        else:
            wrong = own != wanted
        if np.any(wrong):
            place = tuple(np.argwhere(wrong)[0].tolist())
            return Cell(
                FAILED,
                reason=f"value{list(place) or ''} is {own[place]}, and the reference gives {wanted[place]}",
            )
    return Cell(PASSED, max(errors))


def _check_call(case: Case, backend: Backend, columns: Sequence[Column], order: int) -> Row:
    if obstacle := case._obstacle():
        return dict.fromkeys(columns, Cell(NOT_RUN, reason=obstacle))
    row = {column: Cell(NOT_RUN, reason=why) for column in columns if (why := case._omits(backend, column))}
    values = [column for column in columns if column.engine == VALUES and column not in row]
    row |= _check(case, backend, values, 0, ()) if values else {}
    if case._reference is not None and any(cell.status == PASSED for cell in row.values()):
        verdict = _against_reference(case, backend)
        for column in [column for column, cell in row.items() if cell.status == PASSED]:
            row[column] = worst([row[column], verdict]) if verdict.status == PASSED else verdict
    if derivatives := [column for column in columns if column.engine != VALUES and column not in row]:
        order, argnums = order if case._order is None else case._order, case._argnums
        if argnums is None:
            argnums = [number for number, argument in enumerate(case._args) if _is_differentiable(argument)]
        if not order:
            row |= dict.fromkeys(derivatives, Cell(NOT_RUN, reason="only values were asked for"))
        elif isinstance(argnums, Sequence) and not argnums:
            row |= dict.fromkeys(derivatives, NO_DERIVATIVE)
        else:
            row |= _check(case, backend, derivatives, order, argnums)
    return {column: row[column] for column in columns}


def _combined(cells: Sequence[Cell], labels: Sequence[str], left_out: int) -> Cell:
    """The worst of several calls' cells. Its reason says which call that was."""
    meaningful = [cell for cell in cells if cell is not NO_DERIVATIVE] or cells
    cell = worst(meaningful)
    alike = sum(other.status == cell.status for other in meaningful)
    label = labels[next(number for number, other in enumerate(cells) if other is cell)]
    if cell.status == PASSED:
        total = len(meaningful) + left_out
        return cell if alike == total else cell._replace(reason=f"{alike} of {total} calls could be compared")
    if not label or cell is NO_DERIVATIVE:
        return cell
    share = f"{alike} of {len(meaningful)} calls, such as " if len(meaningful) > 1 else ""
    return cell._replace(reason=f"{cell.reason} [{share}{label}]")


def check_row(cases: Sequence[Case] | str, backend: Backend, columns: Sequence[Column], order: int) -> Row:
    """A call is left out where the backend lacks its dtype, unless all are."""
    if isinstance(cases, str):
        return dict.fromkeys(columns, Cell(NOT_RUN, reason=cases))
    rows, labels, lacking = [], [], ""
    for number, case in enumerate(cases, 1):
        try:
            if dtype := _lacking_dtype(case, backend):
                lacking = dtype
                continue
            with use_backend(backend):
                rows.append(_check_call(case, backend, columns, order))
        except Exception as error:  # Whatever one call raises, the others are still checked.
            rows.append(dict.fromkeys(columns, _raised(error)))
        labels.append(case._label or (f"call {number}" if len(cases) > 1 else ""))
    if not rows:
        return dict.fromkeys(columns, Cell(UNSUPPORTED, reason=f"the device has no {lacking}"))
    return {
        column: _combined([row[column] for row in rows], labels, len(cases) - len(rows)) for column in columns
    }
