"""Random numbers that are the same on every backend, compiled or not.

Block `n` of a stream is Threefry-2x32-20 (Salmon et al., "Parallel random numbers: as easy as 1, 2,
3", 2011) of the counter `n` under the seed. Each element that is drawn takes the next block or two.
"""

from __future__ import annotations

import math
import operator
import os
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.core import primitives as ops
from xpgrad.core.cells import HostCell, Stateful
from xpgrad.core.eager_kernels import SMALLEST, Composite
from xpgrad.core.frames import ambient_backend
from xpgrad.core.operands import as_dtype, as_shape, box_new, cast
from xpgrad.core.rules import broadcast_shapes
from xpgrad.core.values import Shape, Tracer, Value
from xpgrad.errors import ArgumentTypeError, ArgumentValueError

__all__ = ["Generator", "default_generator"]

_WORD, _BLOCK = np.dtype("uint32"), np.dtype("uint64")
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_LOW_HALF = 0xFFFFFFFF
# NumPy passes over the blocks 130 times, so it is given as many at once as stay in the cache.
_IN_CACHE = 1 << 15


def _halves(block: Value) -> tuple[Value, Value]:
    return ops.convert(ops.bitwise_and(block, _LOW_HALF), _WORD), ops.convert(
        ops.shift_right(block, 32), _WORD
    )


def threefry(key: Value, counter: Value) -> Value:
    """The 64-bit block for each counter. In keys, counters and blocks, the first word is the low half."""
    keys = [*_halves(key)]
    keys.append(ops.bitwise_xor(ops.bitwise_xor(*keys), _KEY_PARITY))
    x, y = (ops.add(half, word) for half, word in zip(_halves(counter), keys))
    for group in range(1, 6):
        for turn in _ROTATIONS[(group - 1) % 2]:
            x = ops.add(x, y)
            y = ops.bitwise_xor(ops.bitwise_or(ops.shift_left(y, turn), ops.shift_right(y, 32 - turn)), x)
        x, y = ops.add(x, keys[group % 3]), ops.add(y, ops.add(keys[(group + 1) % 3], group))
    return ops.bitwise_or(ops.convert(x, _BLOCK), ops.shift_left(ops.convert(y, _BLOCK), 32))


def _high_product(a: Value, b: int) -> Value:
    """The top 64 bits of a 128-bit product."""
    a_low, a_high = ops.bitwise_and(a, _LOW_HALF), ops.shift_right(a, 32)
    b_low, b_high = b & _LOW_HALF, b >> 32
    first = ops.add(ops.multiply(a_high, b_low), ops.shift_right(ops.multiply(a_low, b_low), 32))
    second = ops.add(ops.multiply(a_low, b_high), ops.bitwise_and(first, _LOW_HALF))
    return ops.add(
        ops.multiply(a_high, b_high), ops.add(ops.shift_right(first, 32), ops.shift_right(second, 32))
    )


def _unit(blocks: Value, dtype: DType) -> Value:
    """Uniform on [0, 1) from the top bits, so that the dtypes agree to rounding."""
    digits = np.finfo(dtype).nmant + 1
    # Converting from a signed integer is exact here, and is one instruction on more processors.
    top = ops.convert(ops.shift_right(blocks, 64 - digits), np.dtype("int64" if digits > 31 else "int32"))
    return ops.multiply(ops.convert(top, dtype), 2.0**-digits)


def _float_dtype(dtype: Any) -> DType:
    chosen = ambient_backend().default_dtype("f") if dtype is None else as_dtype(dtype)
    if chosen.kind != "f":
        raise ArgumentTypeError(f"This distribution has real floats, not {chosen}.")
    return chosen


def _covering(shape: Any, *parameters: Value) -> Shape:
    """Each element gets its own draw, also along axes that only the parameters have."""
    return broadcast_shapes("A draw", as_shape(shape), *[tuple(parameter.shape) for parameter in parameters])


def _key(seed: int) -> Value:
    if not hasattr(seed, "__index__") or not 0 <= operator.index(seed) < 2**64:
        raise ArgumentValueError(f"A seed is an integer from 0 to 2**64 - 1, not {seed!r}.")
    return _BLOCK.type(operator.index(seed))


class Generator(Stateful):
    """A counter-based stream of random numbers. Draws are made where `xp.zeros` would make an array."""

    def __init__(self, seed: int) -> None:
        self.key = HostCell(_key(seed))
        self.counter = HostCell(_BLOCK.type(0))

    def seed(self, seed: int) -> None:
        """Start again as `Generator(seed)`."""
        self.key._write(_key(seed))
        self.counter._write(_BLOCK.type(0))

    def _blocks(self, shape: Shape, backend: Backend | None = None) -> Value:
        count, start = math.prod(shape), self.counter._read()
        self.counter._write(ops.add(start, count))
        counters = ops.convert(ops.reshaped(ops.arange(count, backend or ambient_backend()), shape), _BLOCK)
        key, counters = self.key._read(), ops.add(counters, start)
        if count >= SMALLEST and (
            blocks := Composite(threefry, rows=len(shape)).repaid(count * 50, key, counters)
        ):
            return blocks[0]
        if type(counters) is np.ndarray and count > _IN_CACHE and not isinstance(key, Tracer):
            pieces = np.array_split(counters.reshape(-1), -(-count // _IN_CACHE))
            return np.concatenate([threefry(key, piece) for piece in pieces]).reshape(shape)
        return threefry(key, counters)

    def _pairs(self, shape: Shape) -> tuple[Value, Value]:
        both = self._blocks((2, *shape))
        return ops.slice_axis(both, 0, 0), ops.slice_axis(both, 0, 1)

    def _events(self, shape: Shape, probability: float, backend: Backend | None = None) -> Value:
        if getattr(probability, "shape", ()) or not 0 <= probability <= 1:
            raise ArgumentValueError(f"A probability is one number between 0 and 1; got {probability}.")
        return ops.less(
            ops.shift_right(self._blocks(shape, backend), 11), math.ceil(float(probability) * 2**53)
        )

    def bits(self, shape: Any = ()) -> Any:
        """Uniform uint64."""
        return box_new(self._blocks(as_shape(shape)))

    def bernoulli(self, shape: Any = (), *, p: float = 0.5) -> Any:
        """Booleans that are true with probability `p`."""
        return box_new(self._events(as_shape(shape), p))

    def uniform(self, shape: Any = (), *, low: Any = 0.0, high: Any = 1.0, dtype: Any = None) -> Any:
        """`low + (high - low) * u`, with `u` uniform on [0, 1)."""
        dtype = _float_dtype(dtype)
        low, high = cast(low, dtype), cast(high, dtype)
        unit = _unit(self._blocks(_covering(shape, low, high)), dtype)
        return box_new(ops.add(ops.multiply(unit, ops.subtract(high, low)), low))

    def normal(self, shape: Any = (), *, mean: Any = 0.0, std: Any = 1.0, dtype: Any = None) -> Any:
        """Gaussian, by the Box-Muller transform."""
        dtype, working = _float_dtype(dtype), ambient_backend().default_dtype("f")
        mean, std = cast(mean, dtype), cast(std, dtype)
        reach, turn = (_unit(blocks, working) for blocks in self._pairs(_covering(shape, mean, std)))
        radius = ops.sqrt(ops.multiply(ops.log(ops.subtract(1, reach)), -2))
        standard = ops.convert(ops.multiply(radius, ops.cos(ops.multiply(turn, math.tau))), dtype)
        return box_new(ops.add(ops.multiply(standard, std), mean))

    def integers(self, shape: Any = (), *, low: int = 0, high: int, dtype: Any = "int64") -> Any:
        """Uniform on `low` to `high - 1`. Each scales a 128-bit fraction, so the bias is below 2**-64."""
        dtype, low, high = as_dtype(dtype), operator.index(low), operator.index(high)
        if dtype.kind not in "iu" or not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1:
            raise ArgumentValueError(
                f"There are no integers of {dtype} from {low} up to {high}, or they do not fit."
            )
        offset, finer = self._pairs(as_shape(shape))
        if (span := high - low) < 2**64:
            remainder = ops.multiply(offset, span)
            carried = ops.less(ops.add(remainder, _high_product(finer, span)), remainder)
            offset = ops.add(_high_product(offset, span), ops.convert(carried, _BLOCK))
        return box_new(ops.convert(ops.add(offset, low % 2**64), dtype))

    def permutation(self, n: int) -> Any:
        """The integers below `n`, in the order of their blocks."""
        keys = self._blocks(as_shape(operator.index(n)))
        return box_new(ops.argsort(keys, axis=0, dtype=ambient_backend().default_dtype("i")))


default_generator = Generator(int.from_bytes(os.urandom(8), "little"))


def seed(seed: int) -> None:
    """Seed the generator behind initialisers and dropout. Until then it has a seed from the system."""
    default_generator.seed(seed)
