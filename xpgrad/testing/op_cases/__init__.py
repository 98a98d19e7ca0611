"""A generator of valid calls for each public op, with a reference in plain NumPy or SciPy.

To add ops, register them with `table.case` in a module that is imported here.
"""

from xpgrad.testing.op_cases import extras, layers, linalg, sparse, special, standard  # noqa: F401
from xpgrad.testing.op_cases.reference import REFERENCE
from xpgrad.testing.op_cases.table import CASES, Case, Example

__all__ = ["CASES", "REFERENCE", "Case", "Example"]
