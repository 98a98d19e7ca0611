"""One random case for each public function.

A case is drawn as `(f, arrays)`, where `f(xp, *arrays)` runs on `xpgrad.xp` and on `REFERENCE` alike.
Choices list the most telling option first, since Hypothesis always starts with that.
"""

from tests.ad.cases import extras, linalg, special, standard  # noqa: F401
from tests.ad.cases.source import CASES, DTYPES, REFERENCE, draw_case

__all__ = [
    "CASES",
    "CREATION",
    "DIFFERENTIABLE",
    "DTYPES",
    "ONLY_ON_HANDLES",
    "REFERENCE",
    "SHAPED_BY_DATA",
    "draw_case",
]

# Outside a transform, `[]` is the array library's own.
ONLY_ON_HANDLES = {"getitem", "setitem"}
CREATION = {"zeros", "ones", "empty", "eye", "arange", "fft.fftfreq", "fft.rfftfreq"}
# These refuse a batch.
SHAPED_BY_DATA = {"nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values"}
DIFFERENTIABLE = [name for name, (kinds, _) in CASES.items() if "f" in kinds and name not in CREATION]
