"""Whole derivatives, dense and sparse, on any engine."""

from xpgrad.jacobians.operators import hessian, hvp, jacobian

__all__ = ["hessian", "hvp", "jacobian"]
