"""A matrix as JUnit XML: a suite for each run, and a test for each cell."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from xpgrad.testing.matrix.results import Cell, Matrix
from xpgrad.testing.matrix.wording import printable
from xpgrad.testing.report import FAILED, NOT_RUN, PASSED


def _add_test(suite: Element, group: str, name: str, cell: Cell) -> None:
    test = SubElement(suite, "testcase", classname=printable(group), name=printable(name))
    if cell.status == PASSED:
        SubElement(test, "system-out").text = cell.summary
    elif cell.status == FAILED:
        failure = SubElement(test, "failure", message=printable(cell.reason))
        failure.text = printable(f"{cell.reason}\n{cell.reproducer}".strip(), keep="\n")
    else:
        SubElement(test, "skipped", message=printable(f"{cell.status}: {cell.reason}"))


def _count(element: Element) -> None:
    for attribute, tag in [("tests", "testcase"), ("failures", "failure"), ("errors", "error")]:
        element.set(attribute, str(len(list(element.iter(tag)))))


def render(matrix: Matrix) -> str:
    root = Element("testsuites", name=printable(matrix.title))
    for name, run in matrix.named_runs():
        suite = SubElement(root, "testsuite", name=printable(name))
        properties = SubElement(suite, "properties")
        for key, fact in {"label": run.label, **run.environment}.items():
            SubElement(properties, "property", name=printable(key), value=printable(fact))
        if run.absent:
            _add_test(suite, name, "every case", Cell(NOT_RUN, reason=run.absent))
        for case, column, cell in run.cells():
            _add_test(suite, f"{name}.{column.engine}.{column.mode}", case, cell)
        _count(suite)
        suite.set("skipped", str(len(list(suite.iter("skipped")))))
    _count(root)
    ElementTree.indent(root, " ")
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
