"""SciPy and scikit-learn with their array API support on, and what they say with it off."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import pairwise

import xpgrad as xg
from xpgrad.errors import ConversionError

HERE = Path(__file__).parent


def test_with_array_api_support(backend):
    selection = "not (strict or dpnp or cupy)" if backend == "numpy" else backend
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE / "array_api", "-k", selection],
        env={**os.environ, "SCIPY_ARRAY_API": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 60


@pytest.mark.parametrize(
    ("f", "remedy"), [(stats.zscore, "SCIPY_ARRAY_API=1"), (pairwise.rbf_kernel, "array_api_dispatch=True")]
)
def test_without_it_the_error_names_the_setting(f, remedy):
    with pytest.raises(ConversionError, match=remedy):
        xg.vjp(f, np.eye(3))
