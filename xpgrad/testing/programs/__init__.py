"""Seeded random array programs, written as source that runs on xpgrad and on plain NumPy alike."""

from xpgrad.testing.programs.generation import exact_program, smooth_program
from xpgrad.testing.programs.program import Program
from xpgrad.testing.programs.shrinking import shrunk

__all__ = ["Program", "exact_program", "shrunk", "smooth_program"]
