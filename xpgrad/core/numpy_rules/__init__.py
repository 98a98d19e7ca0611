"""NumPy's functions and ufuncs on handles, with NumPy's signatures, dtypes and views.

Importing this package fills the tables in `table`. `calls` runs a rule, and says what happens with none.
"""

from xpgrad.core.numpy_rules import (  # noqa: F401
    calculus,
    creation,
    diagonals,
    fft,
    inspection,
    joining,
    linalg,
    moments,
    padding,
    pointwise,
    polynomials,
    products,
    quantiles,
    ranges,
    reductions,
    selection,
    shapes,
    sorting,
    statistics,
    ufuncs,
)
