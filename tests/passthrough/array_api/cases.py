"""Unmodified functions of SciPy and scikit-learn, by area."""

import math

from scipy import fft, integrate, signal, special, stats
from scipy.signal import windows
from scipy.spatial.transform import RigidTransform, Rotation, Slerp
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, naive_bayes, preprocessing
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import pairwise
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline

from tests.passthrough.array_api.calls import Call, each

CLASSES = [0, 1, 1, 0, 1, 0]


def bell(t, width):
    return math.e ** (-width * t * t)


def rotation_method(name, *args):
    return Call(f"Rotation.{name}", lambda quats: getattr(Rotation.from_quat(quats), name)(*args))


def to_rotation(name, f, inputs):
    return Call(f"Rotation.{name}", lambda *arrays: f(*arrays).as_matrix(), inputs)


def transform_method(name):
    return Call(f"RigidTransform.{name}", lambda twists: getattr(rigid(twists), name)())


def rigid(twists):
    return RigidTransform.from_exp_coords(twists)


def transformer(kind, *args, **options):
    return Call(kind.__name__, lambda X, Y: kind(*args, **options).fit(X).transform(Y))


def regressor(name, make):
    return Call(name, lambda X, x, Y: make().fit(X, x[:6]).predict(Y))


def classifier(kind):
    return Call(kind.__name__, lambda xp, X, Y: kind().fit(X, xp.asarray(CLASSES)).predict_proba(Y))


def ridge():
    return linear_model.Ridge(solver="svd")


def mixture():
    return GaussianMixture(2, init_params="random", random_state=0, tol=1e3, reg_covar=0.1)


# These run on every backend, and compiled.
CORE = {
    "special": [
        *each(special, "erf expit logit ndtr entr gammaln", "u"),
        *each(special, "xlogy rel_entr", "p q"),
        *each(special, "logsumexp softmax", "X", axis=1),
    ],
    "stats": [
        *each(stats, "gmean hmean skew kurtosis sem zscore gzscore gstd variation", "p"),
        *each(stats, "kstat circmean circvar differential_entropy", "p"),
        *each(stats, "entropy zmap pearsonr", "p q"),
        *each(stats, "moment", "X", order=3),
        *each(stats, "trim_mean", "x", proportiontocut=0.2),
        Call("boxcox_llf", lambda p: stats.boxcox_llf(0.3, p)),
    ],
    "integrate": [
        *each(integrate, "trapezoid cumulative_trapezoid", "y t"),
        Call("cumulative_simpson", lambda y, t: integrate.cumulative_simpson(y, x=t, initial=0)),
        *each(integrate, "romb", "y"),
    ],
    "signal": [
        *each(signal, "fftconvolve oaconvolve", "x v"),
        *each(signal, "hilbert", "x"),
        *each(signal, "hilbert2", "X"),
        *each(signal, "resample", "x", num=6),
        *each(signal, "gauss_spline", "x", n=3),
        *each(signal, "freqz", "v p u"),
        Call("windows.general_cosine", lambda v: windows.general_cosine(8, v)),
    ],
    "fft": [
        *each(fft, "fft ifft rfft irfft hfft ihfft fftshift", "x"),
        *each(fft, "fftn rfftn irfftn", "X"),
        *each(fft, "fht", "x", dln=0.1, mu=0.5),
    ],
    "spatial.transform": [
        *map(rotation_method, ["as_matrix", "as_rotvec", "as_mrp", "magnitude"]),
        to_rotation("from_rotvec", Rotation.from_rotvec, "X"),
        to_rotation("from_mrp", Rotation.from_mrp, "X"),
        Call("Rotation.apply", lambda quats, X: Rotation.from_quat(quats).apply(X)),
    ],
    "sklearn": [
        *each(pairwise, "cosine_similarity euclidean_distances rbf_kernel polynomial_kernel", "X Y"),
        *each(metrics, "mean_squared_error r2_score", "X Y", multioutput="raw_values"),
        *each(preprocessing, "normalize", "X"),
        transformer(preprocessing.MinMaxScaler),
        transformer(decomposition.PCA, 2, svd_solver="full"),
        regressor("Ridge", ridge),
    ],
}

# These run eagerly on NumPy.
MORE = {
    "special": [
        *each(special, "cbrt cosm1 erfc erfcx erfinv exp2 exp10 exprel gamma loggamma rgamma psi sinc", "u"),
        *each(special, "i0 i0e i1 i1e j0 j1 k0 k0e k1 k1e y0 y1 log_ndtr ndtri log_softmax", "u"),
        *each(special, "betaln binom poch boxcox boxcox1p inv_boxcox inv_boxcox1p kl_div xlog1py", "p u"),
        *each(special, "chdtr chdtrc chdtri gammainc gammaincc gammaincinv gammainccinv pdtr pdtrc", "p u"),
        *each(special, "huber pseudo_huber stdtr stdtrit", "p u"),
        *each(special, "betainc betaincc betaincinv fdtr fdtrc fdtri gdtr gdtrc", "p q u"),
        Call("polygamma", lambda p: special.polygamma(2, p)),
        Call("multigammaln", lambda p: special.multigammaln(p + 2, 3)),
        Call("zeta", lambda p, q: special.zeta(p + 1, q)),
    ],
    "stats": [
        *each(stats, "tmean tvar tstd tsem tmin tmax describe iqr median_abs_deviation sigmaclip", "p"),
        *each(stats, "skewtest kurtosistest normaltest jarque_bera lmoment kstatvar circstd mode", "p"),
        *each(stats, "power_divergence chisquare combine_pvalues false_discovery_control", "u"),
        *each(stats, "ttest_ind ttest_rel f_oneway alexandergovern bartlett levene", "x y"),
        *each(stats, "epps_singleton_2samp", "x y"),
        *each(stats, "quantile", "x u"),
        Call("pmean", lambda p, q: stats.pmean(p, 1.5, weights=q)),
        Call("ttest_1samp", lambda x, v: stats.ttest_1samp(x, v[0]).confidence_interval()),
        Call("ttest_ind_from_stats", lambda x, p, y, q: stats.ttest_ind_from_stats(x, p, 10, y, q, 12)),
        Call("yeojohnson_llf", lambda v, x: stats.yeojohnson_llf(v[0], x)),
        Call("directional_stats", lambda X: stats.directional_stats(X).mean_direction),
        Call("bootstrap", lambda xp, x: stats.bootstrap((x,), xp.mean, n_resamples=20, rng=0).standard_error),
    ],
    "integrate": [
        Call("tanhsinh", lambda u, q, p: integrate.tanhsinh(bell, -u, q, args=(p,)).integral),
        Call("nsum", lambda xp, u: integrate.nsum(bell, xp.asarray(1.0), 10.0, args=(u,)).sum),
        Call("cubature", lambda u, q, p: integrate.cubature(bell, u[:1], q[:1], args=(p,)).estimate),
        Call(
            "qmc_quad",
            lambda u, q: integrate.qmc_quad(
                lambda t: bell(*t), -u[:2], q[:2], n_points=16, qrng=stats.qmc.Halton(2, seed=0)
            ),
        ),
    ],
    "signal": [
        *each(signal, "convolve correlate", "x v", method="fft"),
        *each(signal, "envelope", "x"),
        *each(signal, "freqs", "v p u"),
        *each(signal, "vectorstrength", "x p"),
        *each(signal, "normalize lp2lp lp2hp lp2bp lp2bs", "v w"),
        *each(signal, "lp2lp_zpk lp2hp_zpk lp2bp_zpk lp2bs_zpk", "v w", k=2.0, wo=1.3),
        *each(signal, "bilinear_zpk", "v w", k=2.0, fs=3.0),
        *each(signal, "lfiltic", "v w x"),
        Call("freqs_zpk", lambda v, w, u: signal.freqs_zpk(v, w, 2.0, u)),
        Call("freqz_zpk", lambda v, w, u: signal.freqz_zpk(v, w, 2.0, u)),
        Call("group_delay", lambda v, w, u: signal.group_delay((v, w), u)),
        Call("firwin", lambda u: signal.firwin(7, u[:1])),
        Call("minimum_phase", lambda xp, p: signal.minimum_phase(xp.concat([p, xp.flip(p)]))),
        Call("windows.gaussian", lambda xp, p: windows.gaussian(8, p[0], xp=xp)),
        Call("windows.kaiser", lambda xp, p: windows.kaiser(8, p[0], xp=xp)),
    ],
    "fft": [
        *each(fft, "ifftn fft2 ifft2 rfft2 irfft2 hfftn hfft2 ihfftn ihfft2 ifftshift", "X"),
        *each(fft, "ifht", "x", dln=0.1, mu=0.5),
    ],
    "spatial.transform": [
        rotation_method("as_quat"),
        rotation_method("as_euler", "xyz"),
        to_rotation("from_euler", lambda X: Rotation.from_euler("ZXZ", X), "X"),
        Call("Rotation.from_matrix", lambda xp, X: Rotation.from_matrix(xp.eye(3) + X[:3] / 9).as_rotvec()),
        to_rotation("inv", lambda quats: Rotation.from_quat(quats).inv(), "quats"),
        to_rotation("mean", lambda quats, p: Rotation.from_quat(quats).mean(p[:6]), "quats p"),
        to_rotation("__mul__", lambda X, Y: Rotation.from_rotvec(X) * Rotation.from_mrp(Y), "X Y"),
        to_rotation("__pow__", lambda X, p: Rotation.from_rotvec(X) ** p[0], "X p"),
        to_rotation("align_vectors", lambda X, Y: Rotation.align_vectors(X, Y)[0], "X Y"),
        Call("Slerp", lambda t, X: Slerp(t[:6], Rotation.from_rotvec(X))(t[:3] + 0.05).as_matrix()),
        *map(transform_method, ["as_matrix", "as_exp_coords", "as_dual_quat"]),
        Call("RigidTransform.apply", lambda twists, v: rigid(twists).apply(v)),
        Call("RigidTransform.inv", lambda twists: rigid(twists).inv().as_matrix()),
        Call("RigidTransform.mean", lambda twists: rigid(twists).mean().as_matrix()),
    ],
    "sklearn": [
        *each(pairwise, "linear_kernel sigmoid_kernel laplacian_kernel pairwise_kernels", "X Y"),
        *each(pairwise, "cosine_distances manhattan_distances pairwise_distances", "X Y"),
        *each(pairwise, "paired_cosine_distances paired_euclidean_distances", "X Y"),
        *each(pairwise, "additive_chi2_kernel chi2_kernel", "P Q"),
        *each(
            metrics,
            "mean_absolute_error mean_absolute_percentage_error mean_pinball_loss mean_squared_log_error "
            "root_mean_squared_error root_mean_squared_log_error explained_variance_score "
            "d2_absolute_error_score d2_pinball_score",
            "P Q",
            multioutput="raw_values",
        ),
        *each(preprocessing, "minmax_scale maxabs_scale", "X"),
        transformer(preprocessing.StandardScaler),
        transformer(preprocessing.MaxAbsScaler),
        transformer(preprocessing.Normalizer),
        transformer(preprocessing.PolynomialFeatures),
        transformer(Nystroem, n_components=4, random_state=0),
        regressor("RidgeCV", linear_model.RidgeCV),
        regressor("Pipeline", lambda: make_pipeline(preprocessing.MinMaxScaler(), ridge())),
        classifier(discriminant_analysis.LinearDiscriminantAnalysis),
        classifier(naive_bayes.GaussianNB),
        Call("GaussianMixture", lambda X, Y: mixture().fit(X).score_samples(Y)),
    ],
}
