"""ONNX's ops in `xp`. Each module adds its own to `OPS`."""

from xpgrad.onnx.ops import (  # noqa: F401
    control,
    creation,
    elementwise,
    indexing,
    layers,
    quantised,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)
from xpgrad.onnx.ops.table import OPS

# These run as the standard itself defines them, in other ops.
BY_DEFINITION = frozenset(
    """
    AffineGrid Attention Bernoulli BlackmanWindow CausalConvWithState CenterCropPad DynamicQuantizeLinear
    GeGLU GroupNormalization GroupedMatMul HammingWindow HannWindow LinearAttention LogCumSumExp
    MeanVarianceNormalization NegativeLogLikelihoodLoss Pack RMSNormalization RotaryEmbedding
    SoftmaxCrossEntropyLoss SwiGLU Swish Unpack
    """.split()  # noqa: SIM905
)

__all__ = ["BY_DEFINITION", "OPS"]
