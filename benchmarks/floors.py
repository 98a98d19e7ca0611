"""The least time that each workload could take: its arithmetic and its data against the machine's peaks.

The counts come from the maths of the value and gradient, done directly (no Winograd, FFT or Strassen):

- An add, multiply, divide, comparison or square root is 1 operation, so a multiply-add is 2. Index
  arithmetic is free. Products with padding, masked scores and gradients of data are left out.
- A transcendental function is 10 in float32 and 20 in float64, fewer than its usual polynomial takes.
- The bytes are the inputs, read once. Intermediates might stay in registers, and the gradients, which are
  no larger, might be written meanwhile. They move at the rate measured for data of that size, cache included.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

WORKING_SETS = tuple(2**power for power in range(15, 29))
_TRANSCENDENTAL = {"float32": 10, "float64": 20}


def peak_figure(dtype: str) -> str:
    return f"{dtype} FLOP/s"


def bandwidth_figure(size: int) -> str:
    return f"reading {size} B/s"


@dataclass(frozen=True)
class Work:
    dtype: str
    bytes: int
    simple: int
    transcendentals: int = 0
    multiply_adds: int = 0  # in matrix products and convolutions

    @property
    def operations(self) -> int:
        return self.simple + 2 * self.multiply_adds + _TRANSCENDENTAL[self.dtype] * self.transcendentals

    def arithmetic_seconds(self, machine: Mapping[str, float]) -> float:
        return self.operations / machine[peak_figure(self.dtype)]

    def reading_seconds(self, machine: Mapping[str, float]) -> float:
        # The best rate from the next smaller working set upwards, so that this stays a lower bound.
        sizes = [size for size in WORKING_SETS if 2 * size > self.bytes] or WORKING_SETS[-1:]
        return self.bytes / max(machine[bandwidth_figure(size)] for size in sizes)

    def floor(self, machine: Mapping[str, float]) -> float:
        return max(self.arithmetic_seconds(machine), self.reading_seconds(machine))


def _chain() -> Work:
    # Forward: cos and 3. Backward: sin, 2 for x's gradient and 3 for y's.
    steps = 250 * 4
    return Work("float64", 4 * 8, simple=8 * steps, transcendentals=2 * steps)


def _distance() -> Work:
    # Subtract, square, add; then scale and negate.
    entries = 128 * 128
    return Work("float32", 2 * entries * 4, simple=5 * entries)


def _stiffness() -> Work:
    # An edge: 3 to subtract, 6 for its norm, 1 to sum, 3 to divide and 6 to add to both ends.
    points = 50_000
    return Work("float32", points * (3 * 4 + 4 * 8), simple=19 * 3 * points)


def _mixture() -> Work:
    # A z: 4 forward, 4 into the two gradients. A term: exp and 6. A point: log.
    points, components, dimensions = 10_000, 25, 16
    terms = points * components
    inputs = points * dimensions + components * (1 + 2 * dimensions)
    return Work("float64", 8 * inputs, simple=(8 * dimensions + 6) * terms, transcendentals=terms + points)


def _diffusion() -> Work:
    # A cell's step: tanh and 8 forward; 6 for the stencil, 4 for the reaction's slope and 2 for the rate.
    cells, steps = 256 * 256, 50
    return Work("float32", 2 * cells * 4, simple=20 * cells * steps, transcendentals=cells * steps)


def _mlp() -> Work:
    # Three products a layer, but two for the first. A unit: tanh or exp, bias, 3 for the slope, 1 to sum.
    batch, widths = 128, [604, 400, 300, 197, 197, 197, 110, 20]
    weights, units = [a * b for a, b in pairwise(widths)], sum(widths[1:])
    return Work(
        "float32",
        4 * (sum(weights) + units + batch * widths[0]) + 8 * batch,
        simple=5 * batch * units,
        transcendentals=batch * units,
        multiply_adds=batch * (3 * sum(weights) - weights[0]),
    )


def _lstm() -> Work:
    # Two products with wx and three with wh, but none back to the first state.
    # A unit's step: 5 functions, 8 forward and 22 backward.
    steps, batch, inputs, units = 64, 32, 64, 128
    wx, wh, updates = inputs * 4 * units, units * 4 * units, steps * batch * units
    return Work(
        "float32",
        4 * (wx + wh + 4 * units + steps * batch * inputs + batch * units),
        simple=30 * updates,
        transcendentals=5 * updates,
        multiply_adds=batch * (steps * (2 * wx + 3 * wh) - wh),
    )


def _transformer() -> Work:
    # Three products a weight, but two for the first. A score: six products of 32 terms, exp and 6.
    # A GELU: tanh and 14. A norm's entry: 5 forward, and 7 backward in all but the first.
    tokens, width, blocks = 8 * 128, 128, 2
    weights = blocks * width * (384 + 128 + 512 + 512)
    scores, gelus = blocks * 8 * 4 * (128 * 129 // 2), blocks * tokens * 512
    return Work(
        "float32",
        4 * (weights + tokens * width),
        simple=6 * scores + 14 * gelus + (4 * 5 + 3 * 7) * tokens * width,
        transcendentals=scores + gelus,
        multiply_adds=tokens * (3 * weights - width * 384) + 6 * 32 * scores,
    )


def _conv() -> Work:
    # Three convolutions. Along each axis, two of the 3 x 256 taps fall on padding.
    outputs, taps = 64 * 256 * 256, (3 * 256 - 2) ** 2
    return Work("float32", 4 * (outputs + 64 * 64 * 9), simple=2 * outputs, multiply_adds=3 * 64 * 64 * taps)


def _resblocks() -> Work:
    # 89 convolutions, in which each of 16 outputs sees all 16 inputs; 30 biases and 15 skips, both ways.
    return Work("float32", 4 * (30 * (144 + 4) + 16), simple=2 * 45 * 16, multiply_adds=89 * 16 * 16)


def _laplacian() -> Work:
    # Four passes over the edges forward and three back, each one add a feature. A node's feature: tanh and 6.
    nodes, edges, features, layers = 20_000, 200_000, 32, 4
    updates = layers * nodes * features
    return Work(
        "float32",
        4 * (nodes + layers * features) * features + 2 * 8 * edges,
        simple=7 * edges * features + 6 * updates,
        transcendentals=updates,
        multiply_adds=(3 * layers - 1) * nodes * features * features,
    )


WORK = {
    count.__name__.removeprefix("_"): count()
    for count in (
        *(_chain, _distance, _stiffness, _mixture, _diffusion, _mlp),
        *(_lstm, _transformer, _conv, _resblocks, _laplacian),
    )
}
