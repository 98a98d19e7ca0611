"""Checking a function's derivatives across engines and backends."""

from xpgrad.testing.checker import check_grads
from xpgrad.testing.report import GradientCheckError, Outcome, Report

__all__ = ["GradientCheckError", "Outcome", "Report", "check_grads"]
