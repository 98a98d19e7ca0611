"""Times ``import xpgrad`` beside ``import numpy``."""

from benchmarks.studies import Limit, Study

# Interpreter start-up is left out: it would pull the ratio towards 1.
_SCRIPT = """
from time import perf_counter
start = perf_counter()
import LIBRARY
print('{"LIBRARY s": %f}' % (perf_counter() - start))
"""

STUDY = Study(
    "import",
    {library: ["-c", _SCRIPT.replace("LIBRARY", library)] for library in ("xpgrad", "numpy")},
    (Limit("`import xpgrad` / `import numpy`", "xpgrad s", "numpy s", 1.5),),
    repeats=11,
)
