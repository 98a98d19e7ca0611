"""Random options and inputs for each layer and loss. A case returns `(options, inputs, call options)`."""

import numpy as np
from hypothesis import strategies as st

CASES = {}


class Source:
    """Choices list the most telling option first. With `draw=None`, that one is always taken."""

    def __init__(self, draw, name):
        self.draw, self.name = draw, name
        self.rng = np.random.default_rng(self.pick(*range(50)))
        self.rank = int(name[-2]) if name[-2:] in ("1d", "2d", "3d") else 0

    def pick(self, *options):
        return options[self.draw(st.integers(0, len(options) - 1))] if self.draw else options[0]

    def flag(self, first=True):
        return self.pick(first, not first)

    def each(self, *options):
        return tuple(self.pick(*options) for _ in range(self.rank))

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def uniform(self, *shape):
        return self.rng.uniform(0.1, 0.9, shape)

    def signs(self, *shape):
        return self.rng.choice([-1, 1], shape)

    def shape(self):
        return self.pick((3, 4), (5,), (2, 3, 2), ())

    def batch(self):
        return self.pick((2,), (), (1,), (3,))

    def image(self, channels, *sizes):
        return self.normal(*self.batch(), channels, *self.each(*sizes))

    def reduction(self):
        return self.pick("mean", "sum", "none")


def case(names):
    def register(build):
        for name in names.split():
            CASES.update(dict.fromkeys({name.replace("#", f"{rank}d") for rank in (1, 2, 3)}, build))
        return build

    return register


def draw_case(draw, name):
    source = Source(draw, name)
    options, inputs, *rest = CASES[name](source)
    return options, inputs, rest[0] if rest else {}, source.rng


def activation(names, **choices):
    kinks = np.array([0, 1, -1, 3, -3, 6, 0.5, -0.5, 25, -25])

    @case(names)
    def build(s):
        x = s.pick(4 * s.normal(*s.shape()), kinks)
        return {name: s.pick(*values) for name, values in choices.items()}, [np.asarray(x)]


activation("Tanh Sigmoid LogSigmoid Softsign Tanhshrink Identity")
activation("ReLU ReLU6 SELU SiLU Mish Hardswish Hardsigmoid")
activation("LeakyReLU", negative_slope=(0.2, 0.01, -1.5))
activation("Threshold", threshold=(0.5, -1), value=(2.0, 0))
activation("Hardtanh", min_val=(-1, 0), max_val=(0.5, 3))
activation("ELU CELU", alpha=(0.5, 1, 2))
activation("GELU", approximate=("none", "tanh"))
activation("Softplus", beta=(2, 1, -0.5), threshold=(20, 3.1))
activation("Hardshrink Softshrink", lambd=(0.5, 0, 1))


@case("Softmax Softmin LogSoftmax GLU")
def _(s):
    return {"dim": s.pick(-1, 0, 1)}, [s.pick(1, 300) * s.normal(*s.pick((2, 4), (4, 2, 6)))]


@case("PReLU")
def _(s):
    return {"num_parameters": s.pick(3, 1)}, [s.normal(2, 3, *s.pick((2,), (), (2, 3)))]


@case("Linear")
def _(s):
    return {"in_features": 3, "out_features": s.pick(2, 1), "bias": s.flag()}, [s.normal(*s.shape(), 3)]


@case("Bilinear")
def _(s):
    shape, options = s.shape(), {"in1_features": 2, "in2_features": 3, "out_features": 4, "bias": s.flag()}
    return options, [s.normal(*shape, 2), s.normal(*shape, 3)]


@case("Embedding")
def _(s):
    options = {
        "padding_idx": s.pick(None, 1, -1),
        "max_norm": s.pick(None, 1.0),
        "norm_type": s.pick(2.0, 1.0),
    }
    options |= {"num_embeddings": 5, "embedding_dim": 3, "scale_grad_by_freq": s.flag(False)}
    return options, [np.asarray(s.rng.integers(0, 5, s.shape()))]


@case("Conv# ConvTranspose#")
def _(s):
    groups, stride, dilation = s.pick(2, 1, 3), s.each(2, 1, 3), s.each(1, 2)
    options = {"in_channels": groups * s.pick(2, 1), "out_channels": groups * s.pick(3, 1), "groups": groups}
    options |= {"kernel_size": s.each(2, 3, 1), "dilation": dilation, "bias": s.flag(), "stride": stride}
    options["padding"] = s.each(1, 0, 2)
    if "Transpose" in s.name:
        options["output_padding"] = tuple(s.pick(max(pair) - 1, 0) for pair in zip(stride, dilation))
    else:
        options["padding_mode"] = s.pick("zeros", "reflect", "replicate", "circular")
        options |= s.pick({}, {"padding": "same", "stride": 1}, {"padding": "valid"})
    return options, [s.image(options["in_channels"], 5, 6, 7)]


@case("MaxPool# AvgPool#")
def _(s):
    taps = s.each(3, 2, 1, 9)
    options = {"kernel_size": taps, "stride": s.pick(s.each(2, 1, 3), None), "ceil_mode": s.flag()}
    options["padding"] = tuple(s.pick(k // 2, 0) for k in taps)
    if "Max" in s.name:
        options |= {"dilation": s.each(1, 2), "return_indices": s.flag()}
    else:
        options |= {"count_include_pad": s.flag()} | (
            {"divisor_override": s.pick(None, 5)} if s.rank > 1 else {}
        )
    reach = np.multiply(np.subtract(taps, 1), options.get("dilation", 1))
    x = s.normal(*s.batch(), 2, *(reach + s.each(2, 1, 3, 10)))
    return options, [s.pick(x, np.round(x), np.where(x < 1, -np.inf, x) if "Max" in s.name else x)]


@case("AdaptiveMaxPool# AdaptiveAvgPool#")
def _(s):
    x, options = s.image(2, 5, 6, 1, 20), {"output_size": s.each(3, 1, 2, 7, *[None] * (s.rank > 1))}
    return options | ({"return_indices": s.flag()} if "Max" in s.name else {}), [s.pick(x, np.round(x))]


@case("BatchNorm# InstanceNorm#")
def _(s):
    options = {
        "num_features": 3,
        "affine": s.flag(),
        "track_running_stats": s.flag(),
        "eps": s.pick(1e-5, 0.1),
    }
    options |= {"momentum": s.pick(0.1, None, 1.0), "training": s.flag()}
    if "Instance" in s.name:
        return options, [s.image(3, 3, 2) + 5]
    return options, [s.normal(4, 3, *s.pick(s.each(2, 1), () if s.rank == 1 else s.each(3))) + 5]


@case("LayerNorm RMSNorm")
def _(s):
    shape, options = s.pick((4,), (2, 3)), {"elementwise_affine": s.flag()} | s.pick({}, {"eps": 0.1})
    options |= {"normalized_shape": shape} | ({"bias": s.flag()} if s.name == "LayerNorm" else {})
    return options, [s.normal(*s.shape(), *shape)]


@case("GroupNorm")
def _(s):
    options = {"num_groups": s.pick(2, 1, 3), "num_channels": 6, "affine": s.flag()}
    return options, [s.normal(2, 6, *s.pick((3,), (), (2, 3)))]


@case("Dropout Dropout#")
def _(s):
    # The streams differ, so only these are comparable. test_layers.py has the rest.
    p, training = s.pick((0.5, False), (0.0, True), (1.0, True))
    return {"p": p, "training": training}, [s.normal(2, 3, *s.each(2))]


@case("Flatten")
def _(s):
    return {"start_dim": s.pick(1, 0, -2), "end_dim": s.pick(-1, 2)}, [s.normal(2, 3, 1, 4)]


@case("Unflatten")
def _(s):
    return {"dim": s.pick(1, -2), "unflattened_size": s.pick((2, 3), (-1, 2))}, [s.normal(2, 6, 3)]


@case("Upsample")
def _(s):
    modes = [("bicubic", 2), ("bilinear", 2), ("linear", 1), ("trilinear", 3)]
    mode, s.rank = s.pick(*modes, *[(mode, s.pick(2, 1, 3)) for mode in ("nearest", "nearest-exact", "area")])
    options = {"mode": mode, "align_corners": s.pick(None, True) if (mode, s.rank) in modes else None}
    scaled = {"scale_factor": s.each(2.0, 1.7, 0.6, 3.0), "recompute_scale_factor": s.pick(None, True)}
    return options | s.pick({"size": s.each(5, 3, 1, 8)}, scaled), [s.normal(2, 2, *s.each(3, 4, 7))]


@case("UpsamplingNearest2d UpsamplingBilinear2d")
def _(s):
    return s.pick({"scale_factor": 2}, {"size": s.each(5, 2)}), [s.normal(1, 2, 3, 4)]


@case("PixelShuffle PixelUnshuffle")
def _(s):
    r = s.pick(2, 3, 1)
    option = "upscale_factor" if s.name == "PixelShuffle" else "downscale_factor"
    return {option: r}, [s.normal(*s.batch(), 2 * r * r, 2 * r, r)]


@case("Unfold Fold")
def _(s):
    s.rank = 2
    options = {"kernel_size": s.each(2, 3, 1), "dilation": s.each(2, 1), "padding": s.each(1, 0, 3)}
    options["stride"], size = s.each(2, 1, 3), s.each(5, 6)
    if s.name == "Unfold":
        return options, [s.normal(*s.batch(), 2, *size)]
    patches = np.prod(
        [(n + 2 * p - d * (k - 1) - 1) // t + 1 for n, k, d, p, t in zip(size, *options.values())]
    )
    return options | {"output_size": size}, [
        s.normal(*s.batch(), 2 * np.prod(options["kernel_size"]), patches)
    ]


@case("ZeroPad# ConstantPad# ReflectionPad# ReplicationPad# CircularPad#")
def _(s):
    options = {"padding": s.pick(s.each(2, 0, -1) + s.each(1, 3, -1), 2)}
    return options | ({"value": 1.5} if "Constant" in s.name else {}), [s.image(2, 4, 5)]


def recurrent_state(s, *shapes):
    parts = tuple(s.normal(*shape) for shape in shapes[: 1 + ("LSTM" in s.name)])
    return [parts if len(parts) == 2 else parts[0]] * s.flag()


@case("RNN GRU LSTM RNNCell GRUCell LSTMCell")
def _(s):
    options, batch = {"input_size": 2, "hidden_size": 3, "bias": s.flag()}, s.batch()
    options |= {"nonlinearity": s.pick("tanh", "relu")} if "RNN" in s.name else {}
    if "Cell" in s.name:
        return options, [s.normal(*batch, 2), *recurrent_state(s, *[(*batch, 3)] * 2)]
    options |= {"num_layers": s.pick(2, 1), "bidirectional": s.flag(), "batch_first": s.flag()}
    options |= {"proj_size": s.pick(0, 2)} if s.name == "LSTM" else {}
    options |= {"dropout": s.pick(0.0, 1.0)} if options["num_layers"] > 1 else {}
    count, steps = options["num_layers"] * (1 + options["bidirectional"]), s.pick(3, 1)
    x = s.normal(*((*batch, steps) if options["batch_first"] else (steps, *batch)), 2)
    return options, [
        x,
        *recurrent_state(s, (count, *batch, options.get("proj_size") or 3), (count, *batch, 3)),
    ]


class Sequences:
    """Inputs and masks for attention. The first key is never hidden, where PyTorch would give NaN."""

    def __init__(self, s):
        self.s, self.batch, self.batch_first, self.as_flags = s, s.batch(), s.flag(), s.flag()

    def of(self, steps, width=4):
        return self.s.normal(*((*self.batch, steps) if self.batch_first else (steps, *self.batch)), width)

    def hiding(self, *shape):
        hidden = (self.s.uniform(*shape) < 0.4) & (np.arange(shape[-1]) > 0)
        return self.s.pick(
            hidden if self.as_flags else np.where(hidden, -np.inf, self.s.normal(*shape)), None
        )

    def masks(self, prefix, rows, keys):
        leading = self.s.pick((), (2 * int(np.prod(self.batch)),))
        return {
            f"{prefix or 'attn_'}mask": self.hiding(*leading, rows, keys),
            f"{prefix}key_padding_mask": self.hiding(*self.batch, keys),
        }


@case("MultiheadAttention")
def _(s):
    q, (kdim, vdim) = Sequences(s), s.pick((4, 4), (3, 5))
    options = {"embed_dim": 4, "num_heads": 2, "bias": s.flag(), "batch_first": q.batch_first, "kdim": kdim}
    options |= {"vdim": vdim, "add_bias_kv": s.flag(), "add_zero_attn": s.flag()}
    call = q.masks("", 3, 5) | {"need_weights": s.flag(), "average_attn_weights": s.flag()}
    return options, [q.of(3), q.of(5, kdim), q.of(5, vdim)], call


@case("TransformerEncoderLayer TransformerDecoderLayer Transformer")
def _(s):
    q = Sequences(s)
    options = {"d_model": 4, "nhead": 2, "dim_feedforward": 6, "dropout": 0.0, "batch_first": q.batch_first}
    options |= {"activation": s.pick("relu", "gelu"), "norm_first": s.flag(False), "bias": s.flag()}
    if "Encoder" in s.name:
        causal = {"src_mask": np.triu(np.ones((3, 3), bool), 1), "is_causal": True}
        return options, [q.of(3)], s.pick(q.masks("src_", 3, 3), causal)
    masks = q.masks("tgt_", 3, 3) | q.masks("memory_", 3, 2)
    if "Decoder" in s.name:
        return options, [q.of(3), q.of(2)], masks
    options |= {"num_encoder_layers": s.pick(1, 2), "num_decoder_layers": s.pick(1, 2)}
    return options, [q.of(2), q.of(3)], masks | q.masks("src_", 2, 2)


def loss(names, first=Source.normal, second=Source.normal, **choices):
    @case(names)
    def build(s):
        shape, options = s.shape(), {name: s.pick(*values) for name, values in choices.items()}
        x, y = np.asarray(first(s, *shape)), np.asarray(second(s, *shape))
        return options | {"reduction": s.reduction()}, [
            x,
            s.pick(y, np.where(x > 0.5, x, y)) if first is second else y,
        ]


loss("L1Loss MSELoss")
loss("HuberLoss", delta=(0.7, 1.0))
loss("SmoothL1Loss", beta=(0.7, 0.0))
loss("SoftMarginLoss", second=Source.signs)
loss("HingeEmbeddingLoss", second=Source.signs, margin=(0.5, 1.0))
loss(
    "PoissonNLLLoss",
    Source.uniform,
    lambda s, *shape: 4 * s.uniform(*shape),
    log_input=(True, False),
    full=(True, False),
)


@case("KLDivLoss")
def _(s):
    options = {"log_target": s.flag(False), "reduction": s.pick("batchmean", "mean", "sum", "none")}
    return options, [s.normal(3, 4), s.uniform(3, 4)]


@case("BCELoss BCEWithLogitsLoss MultiLabelSoftMarginLoss")
def _(s):
    options = {"weight": s.pick(s.uniform(4), None), "reduction": s.reduction()}
    options |= {"pos_weight": s.pick(s.uniform(4), None)} if "Logits" in s.name else {}
    x = s.uniform(3, 4) if s.name == "BCELoss" else s.pick(1, 200) * s.normal(3, 4)
    return options, [x, s.pick(s.uniform(3, 4), np.round(s.uniform(3, 4)))]


@case("GaussianNLLLoss")
def _(s):
    options = {"full": s.flag(), "eps": s.pick(1e-6, 0.5), "reduction": s.reduction()}
    return options, [s.normal(3, 4), s.normal(3, 4), s.uniform(*s.pick((3, 4), (3,), (3, 1)))]


@case("NLLLoss CrossEntropyLoss MultiMarginLoss")
def _(s):
    options = {"weight": s.pick(s.uniform(4), None), "reduction": s.reduction()}
    batch, rest = s.pick(((5,), ()), ((), ()), *[((2,), (3,)), ((2,), (2, 3))] * ("Margin" not in s.name))
    x, labels = s.normal(*batch, 4, *rest), np.asarray(s.rng.integers(0, 4, (*batch, *rest)))
    if "Margin" in s.name:
        return options | {"p": s.pick(1, 2), "margin": s.pick(1.0, 0.3)}, [x, labels]
    options |= {"label_smoothing": s.pick(0.2, 0.0)} if "Cross" in s.name else {}
    if "Cross" in s.name and s.flag(False):
        return options, [x, s.uniform(*x.shape)]
    return options | {"ignore_index": s.pick(*[int(labels.flat[0])] * (np.ptp(labels) > 0).item(), -100)}, [
        x,
        labels,
    ]


@case("MarginRankingLoss CosineEmbeddingLoss")
def _(s):
    batch = s.batch()
    shape = (*batch, 3) if "Cosine" in s.name else batch
    inputs = [s.normal(*shape), s.normal(*shape), s.signs(*batch)]
    return {"margin": s.pick(0.2, 0.0), "reduction": s.reduction()}, list(map(np.asarray, inputs))


@case("TripletMarginLoss")
def _(s):
    options = {"margin": s.pick(1.0, 0.2), "p": s.pick(2, 1, 3), "swap": s.flag(), "reduction": s.reduction()}
    return options, list(s.normal(3, *s.batch(), 4))


@case("CosineSimilarity PairwiseDistance")
def _(s):
    options = (
        {"dim": s.pick(1, 0)} if "Cosine" in s.name else {"p": s.pick(2, 1, np.inf), "keepdim": s.flag()}
    )
    return options, [s.normal(3, 4), s.normal(*s.pick((3, 4), (1, 4)))]
