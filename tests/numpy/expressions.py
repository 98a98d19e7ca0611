"""Calls of every NumPy function that has a rule, as source text, and the arrays that they name.

Each line is evaluated with `np` as NumPy and as `xpgrad.numpy`. It may hold statements before its result,
with a semicolon after each; ` | ` separates lines that share a row.
"""

import numpy as np

_rng = np.random.default_rng(7)


def _floats(*shape, low=-2.0, high=2.0):
    return _rng.uniform(low, high, shape)


ARRAYS = {
    "s": np.asarray(0.7),
    "v": _floats(5),
    "w": _floats(5),
    "u": _floats(3),
    "p": _floats(5, low=0.2, high=0.9),
    "knots": np.cumsum(_floats(5, low=0.5, high=1.0)) - 2,
    "A": _floats(3, 4),
    "B": _floats(4, 3),
    "P": _floats(3, 4, low=0.2, high=0.9),
    "M": _floats(3, 3, low=-1, high=1) + np.diag([4.0, 6.0, 9.0]),
    "S": _floats(2, 3, 3, low=-1, high=1) + np.diag([4.0, 6.0, 9.0]),
    "T": _floats(2, 3, 4),
    "e": _floats(0, 3),
    "z": _floats(5) + 1j * _floats(5),
    "Z": _floats(3, 3, low=-1, high=1) + 1j * _floats(3, 3, low=-1, high=1) + np.diag([4.0, 6.0, 9.0]),
    "N": np.where([[0, 1, 0, 0], [0, 0, 0, 0], [1, 1, 0, 1]], np.nan, _floats(3, 4)),
    "i": np.array([3, 0, 3, 1, 2]),
    "K": np.array([[4, -7, 0, 2], [1, 9, -3, 2], [4, -7, 0, 2]]),
    "m": np.array([True, False, True, True, False]),
}


def _lines(text):
    return [line.strip() for row in text.strip().splitlines() for line in row.split(" | ")]


def _each(template, names):
    return [template.replace("?", name) for name in names.split()]


UFUNCS = [
    *_each(
        "np.?(p)",
        """absolute fabs arccos arcsin arcsinh arctan arctanh cbrt ceil conjugate cos cosh deg2rad degrees exp
        exp2 expm1 floor isfinite isinf isnan log log10 log1p log2 logical_not negative positive rad2deg
        radians reciprocal rint sign signbit sin sinh sqrt square tan tanh trunc""",
    ),
    *_each(
        "np.?(v, w)",
        """add arctan2 copysign divide divmod equal floor_divide fmax fmin fmod greater greater_equal hypot
        less less_equal logaddexp logaddexp2 logical_and logical_or logical_xor maximum minimum multiply
        not_equal remainder subtract vecdot""",
    ),
    *_each("np.?(K, 3)", "bitwise_and bitwise_or bitwise_xor right_shift fmod gcd lcm power divide"),
    *_each("np.?(K)", "invert bitwise_count fabs sin floor"),
    *_lines("""
    np.arccosh(1 + p) | np.power(p, v) | np.power(2, v) | np.float_power(p, v) | np.left_shift(i, 2)
    np.modf(3 * v) | np.frexp(9 * v) | np.ldexp(v, i) | np.heaviside(np.round(v), w) | np.cbrt(v)
    np.reciprocal(i + 1) | np.fmax(N, P) | np.fmin(0.5, N) | np.abs(z) | np.sign(z) | np.square(m)
    np.matmul(A, B) | np.matvec(S, u) | np.vecmat(z[:3], Z) | np.vecdot(A, P, axis=0, keepdims=True)
    np.add(v, [1, 2, 3, 4, 5]) | np.multiply([s, 2 * s], 3) | np.add(i, i, dtype=float) | np.exp(s)
    y = np.ones_like(v); np.multiply(v, w, out=y); y | y = v.copy(); np.log(w, out=y, where=w > 0)
    y = np.zeros_like(A); np.sin(v[:4], y); y | y = v.copy(); np.add(y[1:], y[:-1], out=y[1:]); y
    y = np.zeros((2, 5)); np.divmod(v, w, out=(y[0], y[1])); y | np.multiply(A, 2, order="F").ravel("K")
    np.add.reduce(A) | np.multiply.reduce(T, (0, 2), keepdims=True) | np.maximum.reduce(A, 1, initial=0.5)
    np.minimum.reduce([v, w, p]) | np.logaddexp.reduce(T, None) | np.subtract.reduce(A, 1) | np.fmax.reduce(N)
    np.hypot.reduce(v, where=m) | np.logical_and.reduce(A > 0) | np.bitwise_or.reduce(K, 1) | np.add.reduce(m)
    np.add.accumulate(A) | np.multiply.accumulate(A, 1) | np.maximum.accumulate(v) | np.divide.accumulate(p)
    np.logaddexp.accumulate(A, -1) | np.add.reduceat(v, [0, 3, 1]) | np.subtract.outer(A, u)
    y = np.zeros(4); np.add.at(y, i, v); y | y = A.copy(); np.subtract.at(y, ([0, 0, 2], [1, 1, 3]), u); y
    y = v.copy(); np.multiply.at(y, i, w); y | y = v.copy(); np.maximum.at(y, i, w); y
    y = A.copy(); np.add.at(y[1:], (slice(None), [0, 0]), s); y | y = i.copy(); np.add.at(y, i, 1); y
    """),
]

REDUCTIONS = [
    *_each("np.?(T)", "sum prod mean var std max min amax amin ptp argmax argmin cumsum cumprod median"),
    *_each(
        "np.?(T, (0, 2), keepdims=True)", "sum prod mean var std max min ptp median average count_nonzero"
    ),
    *_each("np.?(N, 1)", "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian nancumsum nancumprod"),
    *_each("np.?(N, axis=0, keepdims=True)", "nanargmax nanargmin nanmean"),
    *_each("np.?(A, 1, where=P > 0.3)", "sum prod mean var std all any"),
    *_each("np.?(K, 0)", "sum mean std max cumsum median nanmean nanmax average"),
    *_each("np.?(s)", "sum mean max cumsum argmax median var"),
    *_each("np.?(z)", "sum mean var nanstd max min prod"),
    *_lines("""
    np.sum(e, 0) | np.sum(s, 0) | np.sum(v, initial=s) | np.sum(m) | np.sum(i, None, float)
    np.sum([s, s * s]) | np.prod(e, 0, initial=2) | np.max(e, 0, initial=s)
    np.min(A, 0, where=P > 0.5, initial=1.5) | np.max(m) | y = np.zeros(4); np.sum(A, 0, None, y); y
    y = np.zeros(3); np.max(A, 1, y); y | np.all(A > 0, 1) | np.var(A, 0, ddof=1) | np.std(A, correction=1)
    np.std(A, 1, mean=P[:, :1]) | np.nanvar(N, ddof=1) | np.cumulative_sum(A, axis=1, include_initial=True)
    np.cumulative_prod(v) | np.any(A > 1.5, keepdims=True) | np.average(A, 1, p[:4])
    np.average(A, weights=P, returned=True) | np.average(T, (2, 1), P.T) | np.median(v)
    np.average(A, 0, returned=True) | np.median(A, 1) | np.median(N, 1) | np.nanmax(N, initial=0.0)
    np.quantile(v, 0.3) | np.quantile(T, [0, 0.45, 1], (0, 2), keepdims=True) | np.quantile(A, p, 1)
    np.percentile(A, [[10], [60]], 0) | np.percentile(K, 35) | np.quantile(K, 1) | np.quantile(N, 0.4, 1)
    np.nanquantile(N, [0.2, 0.9], 1) | np.nanpercentile(N, 30) | np.quantile(v, np.array([0.1, 0.7]))
    np.quantile(A, [0, 0.3, 1], 1, method="inverted_cdf", weights=p[:4]) | np.cov(A) | np.cov(v)
    np.cov(v, w, bias=True) | np.cov(A, rowvar=False, ddof=2) | np.cov(Z)
    np.cov(v, w, fweights=i, aweights=p) | np.corrcoef(A) | np.corrcoef(v, w) | np.corrcoef(Z)
    """),
    *_each(
        "np.quantile(T, [0, 0.02, 0.125, 0.375, 0.5, 0.6, 0.99, 1], -1, method='?')",
        """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull
        median_unbiased normal_unbiased lower higher midpoint nearest""",
    ),
]

SHAPES = _lines("""
    np.reshape(T, (4, -1)) | np.reshape(T, (4, 6), order="F") | np.reshape(A.T, 12, order="A") | np.ravel(T)
    np.ravel(T, "F") | np.ravel(np.moveaxis(T, 0, -1), "K") | np.ravel(s) | np.transpose(T)
    np.flip(T, (0, 2)) | np.transpose(T, (1, -1, 0)) | np.swapaxes(T, 0, -1) | np.rollaxis(T, 2)
    np.rollaxis(T, 0, -1) | np.flip(A) | np.matrix_transpose(T) | np.squeeze(T[:1, :, :1])
    np.squeeze(T[:1], 0) | np.expand_dims(A, (0, -1)) | np.fliplr(A) | np.flipud(A) | np.rot90(A)
    np.rot90(T, 2) | np.rot90(T, -1, (2, 0)) | np.rot90(A, 4) | np.atleast_1d(s, v) | np.atleast_2d(s, v, A)
    np.atleast_3d(s, v, A, T) | np.broadcast_to(u, (2, 3)) | np.broadcast_arrays(u[:, None], v, s)
    np.split(A, 2, 1) | np.split(v, [1, 4, 9]) | np.array_split(v, 3) | np.hsplit(A, [1]) | np.hsplit(v, 5)
    np.vsplit(A, 3) | np.dsplit(T, 2) | np.unstack(A, axis=1)
    np.lib.stride_tricks.sliding_window_view(A, (2, 3)) | np.lib.stride_tricks.sliding_window_view(T, 2, 1)
    np.concatenate([A, P], 1) | np.concatenate((A, v, [s]), None) | np.concatenate(T) | np.stack([v, w], -1)
    np.concatenate([i, m], dtype=float) | np.hstack([0, v, s]) | np.hstack([A, P]) | np.vstack([u, B])
    np.dstack([v, w]) | np.column_stack([u, A]) | np.append(v, s) | np.append(B, [u], 0) | np.append([], v)
    np.block([[M, A], [B, np.eye(4)]]) | np.block([s, v, 1]) | np.block([[u], [u]]) | np.tile(u, (2, 2))
    np.repeat(A, 2) | np.repeat(A, [2, 0, 1], 0) | np.repeat(s, 3) | np.resize(u, (2, 4)) | np.roll(A, 5)
    np.roll(A, (1, -2), (0, 1)) | np.roll(v, i[0]) | np.delete(A, 1, 1) | np.delete(v, [0, -1])
    np.delete(A, slice(1, None, 2)) | np.insert(v, 2, s) | np.insert(A, 1, u, 1) | np.insert(v, [4, 0, 4], u)
    np.insert(A, [1], u[:, None], 1) | np.insert(v, -1, u) | np.insert(A, slice(0, 2), 7, 0) | np.diag(u)
    np.diag(u, -2) | np.diag(A, 1) | np.diag(B, -2) | np.diag(A, 9) | np.diagflat(A[:2, :2], 1)
    np.diagonal(T, -1, 2, 1) | np.trace(T) | np.trace(A, 1) | np.tril(T, 1) | np.triu(u) | np.triu(A, -1)
    y = B.copy(); np.fill_diagonal(y, u); y | y = np.zeros((5, 2)); np.fill_diagonal(y, s, wrap=True); y
    M[np.triu_indices_from(M, 1)] | M[np.tril_indices_from(M)] | M[np.diag_indices_from(M)]
    A[np.ix_(i % 3, i)] | np.r_[0, v, s, 1:3] | np.c_[u, A] | np.r_["0,2", v, w] | np.r_["1,2,0", v, w]
    np.r_[0:s:4j] | np.mgrid[0:s:3j, 0:2] | np.ogrid[0:s:3j, 0:2] | np.meshgrid(u, v)
    np.meshgrid(u, v, s, indexing="ij") | np.meshgrid(u, v, sparse=True) | np.meshgrid(u, v, copy=False)
""")

CREATION = _lines("""
    np.array([[s, -s], [0, u[0]]]) | np.array((v, w)) | np.array(s, ndmin=2) | np.asarray(A) | np.copy(A)
    np.asarray([i, i], float) | np.asanyarray([s]) | np.ascontiguousarray(A.T).ravel("K") | np.float64(i)
    np.asfortranarray(A).ravel("K") | np.require(A.T, requirements="C") | np.astype(v, complex)
    np.array([e]) | np.full((2, 3), u) | np.full(2, s) | np.full_like(A, s) | np.full_like(i, 2.5)
    np.ones_like(A, shape=2) | np.zeros_like(A, int) | np.empty_like(e) | np.zeros_like([s, s])
    np.fromiter((x * x for x in u), float) | np.linspace(s, 3, 4)
    np.linspace(u, 2 * s, 3, False, True, axis=1) | np.linspace(0, s, 1) | np.linspace(0, i[0], 4, dtype=int)
    np.logspace(s, 1, 3) | np.logspace(0, 1, 2, base=p) | np.geomspace(s, p + 1, 3)
    np.geomspace(-s, -9, 4, False) | np.fromfunction(lambda a, b: a * s + b, (2, 3))
    np.vectorize(lambda a, b: a * b * s)(u, [[1.0], [2.0]]) | np.apply_over_axes(np.sum, T, (0, 2))
    np.apply_along_axis(lambda r: np.outer(r, r[:2]), 1, T) | np.apply_along_axis(np.dot, 0, A, u)
""")

SELECTION = _lines("""
    np.where(m, v, 0) | np.where(A > 0, A, [1, 2, 3, 4]) | np.select([v > 1, v > 0], [w, 2], s)
    np.piecewise(v, [v < -1, v > 0], [np.sin, np.sqrt, 3]) | np.take(A, [[0, -1], [5, 5]]) | np.take(A, 2, 1)
    np.take(u, i - 1, mode="clip") | np.take(u, 2 * i, mode="wrap") | np.take_along_axis(A, np.argsort(P), 1)
    np.choose(i, [v, w, 1.0, s]) | np.choose(i, [v, w], mode="wrap") | np.clip(v, -1, s) | np.clip(A, None, P)
    np.clip(i, 0.5, 2) | np.clip(v, min=0) | y = v.copy(); np.clip(y, 0, 1, out=y); y
    y = A.copy(); np.copyto(y, v[:4], where=P > 0.5); y | y = v.copy(); np.copyto(y[1:], 2); y
    y = A.copy(); np.put(y, [1, 7, -1, 1], u); y | y = v.copy(); np.putmask(y, m, u); y
    y = v.copy(); np.place(y, m, u[:2]); y | y = A.copy(); np.put_along_axis(y, P.argmax(1)[:, None], s, 1); y
    np.unravel_index(3 * i, (3, 4)) | np.unravel_index(A.argmax(), A.shape, "F") | np.sort(A)
    np.sort(A, None) | np.ravel_multi_index((i, i), (4, 3), ("raise", "wrap")) | np.sort(T, 1, "stable")
    np.sort(z) | np.argsort(A, 0) | np.sort_complex(v) | np.argmax(Z, 0) | np.partition(v, 2)[2]
    np.argpartition(A, (0, 3))[:, ::3] | np.lexsort((v, i)) | np.searchsorted(knots, v)
    np.searchsorted(v, s, "right", np.argsort(v)) | np.isin(K, i, invert=True) | np.round(v, 1)
    np.around(50 * z, -1) | np.round(7 * K, -1) | np.fix(v) | np.real(z) | np.imag(z) | np.imag(v)
    np.angle(z) | np.angle(v, deg=True) | np.sinc(v) | np.sinc(s - 0.7) | np.sinc(z) | np.i0(v) | np.isreal(z)
    np.iscomplex(z) | np.nan_to_num(N, nan=s) | np.nan_to_num(z) | np.isposinf(v) | np.isneginf(v)
    np.isclose(v, v + 1e-3 * i, atol=1.5e-3) | np.isclose(N, N, equal_nan=True) | np.allclose(v, w)
    np.array_equal(v, v) | np.array_equiv(i, [i, i]) | np.histogram(v, 3, (-2, 2), weights=w)
    np.histogram(v, knots, density=True) | np.histogram_bin_edges(v, 4)
""")

# The shape or dtype of the result, or whether there is one, depends on the values.
DATA_DEPENDENT = _lines("""
    np.nonzero(K) | v[np.where(v > 0)] | np.argwhere(K > 1) | np.flatnonzero(m) | np.compress([0, 1, 1], A, 0)
    np.extract(A > 0, P) | A.compress(m[:4], axis=1) | K.nonzero() | np.unique(v)
    np.unique(K, True, True, True) | np.unique(N, return_counts=True) | np.unique(K, True, True, True, axis=0)
    np.unique(A, axis=1) | np.unique_all(K) | np.unique_counts(i) | np.unique_inverse(v)
    np.sort(np.unique_values(i)) | np.union1d(v, u) | np.intersect1d(K, i, return_indices=True)
    np.setdiff1d(K, i) | np.setxor1d(K, i) | np.trim_zeros(v * m) | np.bincount(i) | np.bincount(i, v, 6)
    np.digitize(v, knots) | np.digitize(v, knots[::-1], True) | np.repeat(v, i) | np.delete(v, m)
    np.real_if_close(v + 0j) | np.real_if_close(z) | np.arange(s, 3, s) | np.arange(i[0]) | np.eye(i[0], k=1)
    np.zeros(i[2:4]) | np.ones(i[0]) | np.empty(i[1]) | np.identity(i[0]) | np.tri(i[0]) | np.indices(i[2:4])
    np.triu_indices(i[0]) | np.tril_indices(i[0]) | np.diag_indices(i[0]) | np.asarray_chkfinite(v)
    np.emath.sqrt(v) | np.emath.log(p) | np.emath.log2(v) | np.emath.log10(v) | np.emath.arccos(p)
    np.emath.arcsin(p) | np.emath.arctanh(p) | np.poly(z) | np.sort(np.roots(np.poly(knots)))
    np.sort(np.roots([1, s, 3])) | np.sort(np.linalg.eigvals(M))
    x, V = np.linalg.eig(M); (V * np.sin(x)) @ np.linalg.inv(V)
    x, V = np.linalg.eig(M - M.T + np.diag(u)); (V * np.exp(x)) @ np.linalg.inv(V) | np.linalg.lstsq(B, v[:4])
    np.linalg.lstsq(A, M, rcond=1e-4) | np.polyfit(knots, v, 2, full=True)[:4]
    np.polyfit(knots, np.c_[v, w], 1, cov=True) | np.linalg.lstsq(np.c_[v, v], w, 1e-4)[:3]
""")

CALCULUS = [
    *_lines("""
    np.diff(A) | np.diff(A, 2, 0) | np.diff(v, prepend=0, append=u) | np.diff(m)
    np.ediff1d(A, s, [1.0, 2.0]) | np.gradient(v) | np.gradient(A, s) | np.gradient(v, knots)
    np.gradient(v, knots, edge_order=2) | np.gradient(A, 0.5, knots[:4], edge_order=2)
    np.gradient(K, axis=1) | np.gradient(T, axis=(0, -1)) | np.trapezoid(v) | np.trapezoid(v, knots)
    np.trapezoid(A, dx=s, axis=0) | np.trapezoid(T, knots[:3], axis=1) | np.trapezoid(A, P) | np.unwrap(4 * v)
    np.unwrap(3 * A, axis=0, period=2 * s) | np.unwrap(K, period=4) | np.unwrap(4 * v, 5.0)
    np.interp(A, knots, v) | np.interp(s, knots, z) | np.interp(2 * w, knots, v, s, -1)
    np.interp(3 * v, w, p, period=2.5) | np.interp(v, [0, 1], [s, 3]) | np.interp(v, [0.0], [s])
    np.convolve(v, s) | np.convolve(i, i) | np.convolve(m, m) | np.correlate(z, z[:2], "full")
    """),
    *_each("np.convolve(v, u, '?'), np.convolve(u[:2], v, '?')", "full same valid"),
    *_each("np.correlate(v, w[:4], '?'), np.correlate(u[:2], v, '?')", "full same valid"),
    *_each(
        "np.pad(A, ((1, 7), (9, 2)), '?')",
        "constant edge linear_ramp maximum mean median minimum reflect symmetric wrap",
    ),
    *_each("np.pad(A, ((1, 7), (9, 2)), '?', reflect_type='odd')", "reflect symmetric"),
    *_lines("""
    np.pad(v, 2, constant_values=(s, 3)) | np.pad(A, (0, 1), constant_values=((1, 2), (3, s))) | np.pad(v, 0)
    np.pad(A, 2, "linear_ramp", end_values=(s, -1)) | np.pad(A, 1, "mean", stat_length=(2, 9)) | np.pad(e, 1)
    np.pad(K, 1, "mean") | np.pad(K, 3, "linear_ramp") | np.pad(v[:1], 2, "reflect")
    np.pad(v, 1, "empty")[1:-1]
    np.pad(A, 1, lambda line, widths, axis, options: line.__setitem__(0, line[1] * line[2]))
    np.polyval(u, A) | np.polyval([1, s], 2) | np.polyval(np.poly1d([1, 2, 3]), v) | np.vander(u)
    np.vander(i, 2) | np.vander(v, 3, True) | np.polyadd(u, v) | np.polysub(u, v) | np.polymul(u, v)
    np.polyder(v, 2) | np.poly(u) | np.polyint(u) | np.polyint(u, 2, [s, 1]) | np.poly(M)
    np.polynomial.polynomial.polyval(v, A) | np.polyfit(knots, v, 2) | np.polyfit(knots, np.c_[v, w], 1, w=p)
    """),
]

SERIES = [
    f"np.polynomial.{family}.{call.replace('?', prefix)}"
    for family, prefix in [
        ("polynomial", "poly"),
        ("chebyshev", "cheb"),
        ("legendre", "leg"),
        ("hermite", "herm"),
        ("hermite_e", "herme"),
        ("laguerre", "lag"),
    ]
    for call in ("?val(v, u)", "?val2d(v, w, A)", "?vander(v, 3)", "?der(A, 1, s, 1)")
] + ["np.polynomial.chebyshev.chebgrid2d(u, [0, 1], A)", "np.polynomial.legendre.legvander2d(v, w, [1, 2])"]

PRODUCTS = _lines("""
    np.dot(v, w) | np.dot(A, B) | np.dot(s, A) | np.dot(T, B) | np.dot(M, T) | np.dot(u, T)
    np.dot([s, 1, s], u) | y = np.zeros_like(M); np.dot(A, B, y); y | np.inner(T, A) | np.inner(s, v)
    np.outer(A, u) | np.vdot(Z, M) | np.kron(A, u) | np.kron(M, B) | np.tensordot(T, A)
    np.tensordot(T, B, ([1, 2], [1, 0])) | np.cross(u, B) | np.cross(A, P, axis=0)
    np.cross(A, u, axisa=0, axisc=0) | np.einsum("ij,jk", A, B) | np.einsum("...ii", S)
    np.einsum(A, [0, 1], B, [1, 2], [2, 0]) | np.einsum("i,ij,j->", u, M, [s, 1, 2], optimize="greedy")
    np.linalg.multi_dot([u, A, B, M, u]) | np.linalg.multi_dot([A, B]) | np.linalg.multi_dot([M, A, B])
""")

LINALG = [
    *_each(
        "np.linalg.?(S)", "det inv slogdet svdvals pinv cholesky eigvalsh cond matrix_rank trace diagonal"
    ),
    *_each("np.linalg.norm(v, ?)", "None 0 1 2 3 -1.5 np.inf -np.inf"),
    *_each("np.linalg.norm(T, ?, (2, 1), True)", "None 'fro' 'nuc' 1 -1 2 -2 np.inf -np.inf"),
    *_lines("""
    np.linalg.norm(T) | np.linalg.norm(A, 2) | np.linalg.norm(T, axis=1) | np.linalg.norm(z)
    np.linalg.norm(K) | np.linalg.norm([s, 1]) | np.linalg.norm(A, keepdims=True) | np.linalg.solve(M, u)
    np.linalg.solve(S, A) | np.linalg.cholesky(Z) | np.linalg.cholesky(M, upper=True)
    np.linalg.eigvalsh(Z, "U") | np.linalg.cond(M, 1) | x, V = np.linalg.eigh(M); x, V * V
    r = np.linalg.eigh(Z, "U"); abs(r.eigenvectors) | np.linalg.det(Z)
    U, x, V = np.linalg.svd(A, False); x, U @ V | np.linalg.svd(M, compute_uv=False, hermitian=True)
    Q, R = np.linalg.qr(B); Q * Q, R * R | np.linalg.qr(B, "r") ** 2 | np.linalg.pinv(A, 1e-4)
    np.linalg.pinv(M, hermitian=True) | np.linalg.matrix_power(M, -2) | np.linalg.matrix_rank(M, 5.0)
    np.linalg.matrix_rank(v) | np.linalg.tensorinv(np.kron(M, S[0, :2, :2]).reshape(6, 2, 3), 1)
    np.linalg.tensorsolve(np.kron(M, S[0, :2, :2]).reshape(2, 3, 6), B[:2]) | np.linalg.cross(B, u)
    np.linalg.matmul(A, B) | np.linalg.outer(u, v) | np.linalg.vecdot(A, P) | np.linalg.matrix_transpose(T)
    np.linalg.tensordot(A, B, axes=1) | np.linalg.vector_norm(T, axis=(0, 1), ord=1)
    np.linalg.matrix_norm(T)
    """),
]

FFT = [
    *_each("np.fft.?(A), np.fft.?(A, 5, 0, 'ortho')", "fft ifft rfft irfft hfft ihfft"),
    *_each("np.fft.?(T), np.fft.?(T, (3, 5), (2, 0))", "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"),
    *_lines("np.fft.fftshift(A) | np.fft.ifftshift(A, 0) | np.fft.fftfreq(5, s) | np.fft.rfftfreq(4, d=s)"),
]

METHODS = [
    *_each(
        "T.?(1)", "sum prod mean var std max min argmax argmin argsort cumsum cumprod all any round repeat"
    ),
    *_each("Z.?()", "conj conjugate copy flatten ravel transpose trace diagonal view squeeze"),
    *_lines("""
    T.reshape(6, -1) | T.reshape((6, 4), order="F") | T.flatten("F") | T.transpose(1, 0, 2) | T.swapaxes(0, 1)
    A.dot(B) | A.clip(0) | A.clip(max=s) | A.take([0, 2], axis=1) | i.astype(float) | knots.searchsorted(s)
    i.choose([v, w, p, s]) | v.argpartition(2)[2] | A.T.flat[1:7] | sum(A.flat) | A.T.copy("K").ravel("K")
    y = z.copy(); y.real = v; y | y = z.copy(); y.imag = s; y | np.sum(A.flat) | np.array(A.T.flat)
    [x * sum(place) for place, x in np.ndenumerate(A)] | np.bincount(i, v, 4) | np.digitize(v, knots, True)
    y = A.copy(); y.sort(0); y | y = v.copy(); y.partition(1); y[1] | y = A.copy(); y[0].fill(s); y
    y = M.copy(); y.flat[::4] += u; y | y = A.copy(); y.flat = u; y | y = v.copy(); y.put([0, 3], s); y
    """),
]

FIXED = [
    *UFUNCS,
    *REDUCTIONS,
    *SHAPES,
    *CREATION,
    *SELECTION,
    *CALCULUS,
    *SERIES,
    *PRODUCTS,
    *LINALG,
    *FFT,
    *METHODS,
]
ALL = [*FIXED, *DATA_DEPENDENT]


class Expression:
    """One line as a function of `np` and of the arrays that it names. It gives a flat list of results."""

    def __init__(self, text):
        *statements, result = text.split("; ")
        self.code = compile("; ".join([*statements, f"result = {result}"]), text, "exec")
        self.mentioned = _names_in(self.code)
        self.names = [name for name in ARRAYS if name in self.mentioned]
        self.arrays = [ARRAYS[name] for name in self.names]

    def __call__(self, namespace, *arrays):
        scope = {"np": namespace, **dict(zip(self.names, arrays, strict=True))}
        exec(self.code, scope)
        return _flattened(scope["result"])


def _names_in(code):
    inner = [
        name for constant in code.co_consts if hasattr(constant, "co_names") for name in _names_in(constant)
    ]
    return [*code.co_names, *inner]


def _flattened(result):
    return [x for part in result for x in _flattened(part)] if isinstance(result, (list, tuple)) else [result]
