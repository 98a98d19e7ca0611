"""Every rule against NumPy itself: values, dtypes, views, derivatives, batching and compilation."""

import numpy as np
import pytest

from tests.conftest import require
from tests.numpy import checks
from tests.numpy.expressions import ALL, DATA_DEPENDENT, FIXED, Expression
from xpgrad.core.numpy_rules.table import FUNCTIONS, UFUNCS
from xpgrad.core.xp.numpy_protocols import METHODS

# NumPy lets these views be written to. A handle refuses, as tests/core/test_mutation.py shows.
READ_ONLY_HERE = ("np.broadcast_arrays(", "np.meshgrid(u, v, copy=False)", "np.real(z)", "np.imag(z)")


@pytest.mark.parametrize("text", ALL)
def test_on_numpy(text):
    checks.check_values(text, "numpy")
    checks.check_single(text, "numpy")
    checks.check_derivatives(text, "numpy")
    checks.check_second(text, "numpy")
    if not text.startswith(READ_ONLY_HERE):
        checks.check_aliasing(text, "numpy")
    if text in FIXED:
        checks.check_batched(text, "numpy")


@pytest.mark.parametrize("text", ALL)
def test_on_strict(text):
    checks.check_values(text, require("strict"))


@pytest.mark.parametrize(
    "texts",
    [*(FIXED[n : n + 16] for n in range(0, len(FIXED), 16)), *([text] for text in DATA_DEPENDENT)],
    ids=lambda texts: texts[0],
)
def test_jit_changes_no_value(texts):
    checks.check_compiled(texts, "numpy")


# Compiling derivatives, and ops on a device, cost more. Rules are made of ops that are checked one by one,
# so a share of the lines is enough; set HYPOTHESIS_PROFILE=long for all.


@pytest.mark.parametrize("text", checks.share(ALL, 16))
def test_jit_changes_no_derivative(text):
    checks.check_compiled_derivatives(text, "numpy")


@pytest.mark.parametrize("text", checks.share(ALL, 10))
def test_on_other_backends(text, other_backend):
    checks.check_values(text, other_backend)
    if other_backend != "dpnp" or text in checks.share(ALL, 40):
        checks.check_derivatives(text, other_backend)


def _names_used():
    return {name for text in ALL for name in Expression(text).mentioned}


def test_every_rule_has_a_line():
    # These give no array, or none that differences can check; test_edges.py has them.
    elsewhere = """array2string array_repr array_str can_cast common_type einsum_path iscomplexobj isfortran
        isrealobj isscalar iterable may_share_memory ndim nextafter result_type shape shares_memory size
        row_stack spacing trapz item itemsize nbytes tobytes tofile"""
    names = {f.__name__ for f in (*FUNCTIONS, *UFUNCS)} | {name for name in METHODS if name[0] != "_"}
    assert names - _names_used() - set(elsewhere.split()) == set()


def test_every_numeric_ufunc_has_a_rule():
    ufuncs = {x for x in vars(np).values() if isinstance(x, np.ufunc)}
    assert ufuncs - set(UFUNCS) == {np.isnat}


# What HIPS autograd 1.8 registers, with a derivative or as having none.
AUTOGRAD_FUNCTIONS = """
    absolute add all allclose amax amin angle any append arccos arccosh arcsin arcsinh arctan arctan2 arctanh
    argmax argmin argpartition argsort argwhere around array array_equal array_equiv array_split astype
    atleast_1d atleast_2d atleast_3d broadcast_to ceil clip column_stack concatenate conjugate cos cosh
    count_nonzero cross cumsum deg2rad degrees diag diagonal diff divide dot dsplit einsum empty_like equal
    exp exp2 expand_dims expm1 fabs fix flatnonzero fliplr flipud floor floor_divide fmax fmin full full_like
    gradient greater greater_equal hsplit hstack hypot imag inner isclose iscomplex iscomplexobj isfinite
    isinf isnan isneginf isposinf isreal isscalar kron less less_equal linspace log log10 log1p log2 logaddexp
    logaddexp2 logical_and logical_not logical_or logical_xor matmul max maximum mean min minimum moveaxis
    multiply nan_to_num ndim negative nonzero not_equal ones_like outer pad partition power prod rad2deg
    radians ravel real real_if_close reciprocal remainder repeat reshape result_type rint roll rollaxis rot90
    round searchsorted select shape sign sin sinc sinh size sort split sqrt square squeeze stack std subtract
    sum swapaxes tan tanh tensordot tile trace transpose tril triu trunc var vsplit vstack where zeros_like
"""
AUTOGRAD_LINALG = "cholesky det eig eigh inv norm pinv slogdet solve svd"
AUTOGRAD_FFT = "fft fft2 fftn fftshift ifft ifft2 ifftn ifftshift irfft irfft2 irfftn rfft rfft2 rfftn"
AUTOGRAD_METHODS = """
    all any argmax argmin argpartition argsort astype clip compress cumprod cumsum diagonal flatten max mean
    min nonzero prod ptp ravel repeat reshape round searchsorted squeeze std sum swapaxes take trace transpose
    var
"""


@pytest.mark.parametrize(
    ("module", "names"), [(np, AUTOGRAD_FUNCTIONS), (np.linalg, AUTOGRAD_LINALG), (np.fft, AUTOGRAD_FFT)]
)
def test_every_function_that_autograd_knows_has_a_rule(module, names):
    assert [name for name in names.split() if getattr(module, name) not in FUNCTIONS | UFUNCS] == []


def test_every_method_that_autograd_knows_is_there():
    assert set(AUTOGRAD_METHODS.split()) <= set(METHODS)
