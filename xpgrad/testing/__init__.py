"""Checking a function's derivatives across engines and backends."""

from xpgrad.testing.checker import check_grads
from xpgrad.testing.conformance import backend_checks, engine_checks
from xpgrad.testing.matrix.case import Case
from xpgrad.testing.report import Culprit, GradientCheckError, Outcome, Report

__all__ = [
    "Case",
    "Culprit",
    "GradientCheckError",
    "Outcome",
    "Report",
    "backend_checks",
    "check_grads",
    "engine_checks",
]
