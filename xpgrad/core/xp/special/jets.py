"""Truncated Taylor series in several variables, with a backend's arrays as coefficients.

A formula written on jets gives a function's value and, run on longer jets, any of its derivatives. Each
piece of the domain is differentiated in the form that is accurate there, which a chain of rules cannot do.
Jets live inside one primitive's implementation, so they may branch on values.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.backends.base import Array, Backend, DType

Index: TypeAlias = tuple[int, ...]
Terms: TypeAlias = dict[Index, Array]

# Up to this many elements, the cost of an op is that of starting it.
_FEW = 256


class Space(NamedTuple):
    """What the jets of one evaluation share. `orders` is the highest power kept of each variable."""

    backend: Backend
    dtype: DType
    orders: Index

    def product(self, first: Terms, second: Terms) -> Terms:
        terms: Terms = {}
        for (i, a), (j, b) in itertools.product(first.items(), second.items()):
            index = tuple(map(operator.add, i, j))
            if all(map(operator.le, index, self.orders)):
                terms[index] = terms[index] + a * b if index in terms else a * b
        return terms

    def indices(self) -> list[Index]:
        """Every index but the value's, each after those below it."""
        return list(itertools.product(*[range(order + 1) for order in self.orders]))[1:]


@functools.lru_cache(maxsize=512)
def _table(backend: Backend, dtype: DType, numbers: tuple[float, ...]) -> Array:
    return backend.from_numpy(np.array(numbers, dtype))


def _sum(first: Terms, second: Terms) -> Terms:
    return first | {i: first[i] + term if i in first else term for i, term in second.items()}


class Jet:
    """`value` plus `terms`. An absent term is exactly 0, even beside an infinity. Comparisons see values."""

    __slots__ = ("space", "terms", "value")

    def __init__(self, space: Space, value: Array, terms: Terms | None = None) -> None:
        self.space = space
        self.value = value
        self.terms = terms or {}

    @property
    def xp(self) -> Any:
        return self.space.backend.xp

    @property
    def fixed(self) -> Jet:
        return Jet(self.space, self.value)

    def constant(self, value: Array | float) -> Jet:
        return Jet(
            self.space, self.xp.full_like(self.value, value) if isinstance(value, (int, float)) else value
        )

    def with_value(self, value: Array | float) -> Jet:
        return Jet(self.space, self.constant(value).value, self.terms)

    def map(self, linear: Callable[[Array], Array]) -> Jet:
        return Jet(self.space, linear(self.value), self._mapped(linear))

    def _mapped(self, linear: Callable[[Array], Array]) -> Terms:
        return {index: linear(term) for index, term in self.terms.items()}

    # A sum of a few terms costs one op for each step of a term, if they lie along a second axis.

    def row(self, numbers: Iterable[float]) -> Jet:
        return Jet(self.space, _table(self.space.backend, self.space.dtype, tuple(numbers)))

    def column(self) -> Jet:
        return self.map(lambda term: term[:, None])

    def row_sums(self) -> Jet:
        return self.map(lambda term: self.xp.sum(self.xp.broadcast_to(term, self.value.shape), axis=1))

    def clipped(self, low: float, high: float) -> Jet:
        """The same series about a point within bounds, for a function that is flat beyond them."""
        value = self.xp.where(self.value < low, low, self.value)
        return self.with_value(self.xp.where(value > high, high, value))

    def __lt__(self, other: Jet | float) -> Array:
        return self.value < (other.value if isinstance(other, Jet) else other)

    def __le__(self, other: Jet | float) -> Array:
        return self.value <= (other.value if isinstance(other, Jet) else other)

    def __gt__(self, other: Jet | float) -> Array:
        return self.value > (other.value if isinstance(other, Jet) else other)

    def __ge__(self, other: Jet | float) -> Array:
        return self.value >= (other.value if isinstance(other, Jet) else other)

    def equals(self, number: float) -> Array:
        return self.value == number

    def is_nan(self) -> Array:
        return self.xp.isnan(self.value)

    def is_whole(self) -> Array:
        return self.value == self.xp.floor(self.value)

    def __neg__(self) -> Jet:
        return self.map(operator.neg)

    def __abs__(self) -> Jet:
        return Jet(self.space, self.xp.abs(self.value), self._mapped(lambda t: t * self.xp.sign(self.value)))

    def __add__(self, other: Jet | float) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.space, self.value + other, self.terms)
        return Jet(self.space, self.value + other.value, _sum(self.terms, other.terms))

    def __sub__(self, other: Jet | float) -> Jet:
        if not isinstance(other, Jet):
            return self + -other
        return Jet(self.space, self.value - other.value, _sum(self.terms, other._mapped(operator.neg)))

    def __rsub__(self, other: float) -> Jet:
        return Jet(self.space, other - self.value, self._mapped(operator.neg))

    def __mul__(self, other: Jet | float) -> Jet:
        if not isinstance(other, Jet):
            return self.map(lambda term: term * other)
        terms = _sum(self._mapped(lambda t: t * other.value), other._mapped(lambda t: t * self.value))
        terms = _sum(terms, self.space.product(self.terms, other.terms))
        return Jet(self.space, self.value * other.value, terms)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Jet | float) -> Jet:
        if not isinstance(other, Jet) or not other.terms:
            divisor = other.value if isinstance(other, Jet) else other
            return self.map(lambda term: term / divisor)
        return other._dividing(self.value, self.terms)

    def __rtruediv__(self, other: float) -> Jet:
        return self._dividing(other, {})

    def _dividing(self, value: Array | float, terms: Terms) -> Jet:
        origin = (0,) * len(self.space.orders)
        found = {origin: value / self.value}
        for index in self.space.indices() if self.terms else ():
            rest = terms.get(index)
            for own, term in self.terms.items():
                if (known := found.get(tuple(map(operator.sub, index, own)))) is not None:
                    rest = -(known * term) if rest is None else rest - known * term
            if rest is not None:
                found[index] = rest / self.value
        return Jet(self.space, found.pop(origin), found)

    def compose(self, coefficient: Callable[[int], Array | float], unit: Array | None = None) -> Jet:
        """A function of this jet, from its Taylor coefficients in powers of the increment over `unit`."""
        value = coefficient(0)
        step = self.terms if unit is None else self._mapped(lambda term: term / unit)
        terms: Terms = {}
        power, order = step, 1
        while power:
            factor = coefficient(order)
            terms = _sum(terms, {index: term * factor for index, term in power.items()})
            power, order = self.space.product(power, step), order + 1
        return Jet(self.space, value, terms)

    def polynomial(self, coefficients: Sequence[float]) -> Jet:
        """From the constant term up."""

        def shifted(order: int) -> Array:
            own = [math.comb(k, order) * c for k, c in enumerate(coefficients)][order:] or [0.0]
            if self.value.shape[0] <= _FEW:
                powers = self.value[:, None] ** self.row(reversed(range(len(own)))).value
                return self.xp.sum(powers * self.row(reversed(own)).value, axis=1)
            total = self.xp.full_like(self.value, own[-1])
            for coefficient in reversed(own[:-1]):
                total *= self.value
                total += coefficient
            return total

        return self.compose(shifted)

    def flat_where(self, condition: Array) -> Jet:
        return Jet(self.space, self.value, self._mapped(lambda term: self.xp.where(condition, 0.0, term)))

    def exp(self) -> Jet:
        value = self.xp.exp(self.value)
        result = self.compose(lambda k: value / math.factorial(k) if k > 1 else value)
        return result.flat_where(value == 0) if self.terms else result

    def expm1(self) -> Jet:
        return (self.exp() if self.terms else self).with_value(self.xp.expm1(self.value))

    def _logarithm(self, value: Array, unit: Array) -> Jet:
        return self.compose(lambda k: -((-1) ** k) / k if k else value, unit)

    def log(self) -> Jet:
        return self._logarithm(self.xp.log(self.value), self.value)

    def log1p(self) -> Jet:
        return self._logarithm(self.xp.log1p(self.value), self.value + 1 if self.terms else None)

    def sqrt(self) -> Jet:
        root = self.xp.sqrt(self.value)
        return self.compose(
            lambda k: root * math.prod((0.5 - j) / (j + 1) for j in range(k)) if k else root, self.value
        )

    def sinpi(self) -> Jet:
        """sin(pi x), with exact zeros."""
        xp = self.xp
        nearest = xp.round(self.value)
        angle, sign = math.pi * (self.value - nearest), 1 - 2 * xp.remainder(nearest, 2.0)

        def coefficient(k: int) -> Array:
            wave = xp.cos(angle) if k % 2 else xp.sin(angle)
            return sign * wave * ((-1) ** (k // 2) * math.pi**k / math.factorial(k))

        return self.compose(coefficient)

    def power(self, exponent: Jet) -> Jet:
        """For a base that is not negative. At 0, the derivatives that exist are right."""
        xp, p = self.xp, exponent.value
        orders = [0]

        def coefficient(k: int) -> Array:
            if not k:
                return xp.pow(self.value, p)
            orders.append(k)
            factor = math.prod([(p - j) / (j + 1) for j in range(k)])
            return xp.where(factor == 0, 0.0, factor * xp.pow(self.value, p - k))

        result = self.compose(coefficient)
        if not exponent.terms:
            return result
        # x^p log(x)^n vanishes at 0 if p > 0.
        vanishing = self.equals(0) & (p > max(orders))
        logarithm = choose(vanishing, self.constant(0), self.log())
        growth = exponent.with_value(0) * logarithm
        return result * growth.with_value(0).exp()


def choose(condition: Array, first: Jet, second: Jet) -> Jet:
    where = first.xp.where
    terms = {
        index: where(condition, first.terms.get(index, 0.0), second.terms.get(index, 0.0))
        for index in first.terms | second.terms
    }
    return Jet(first.space, where(condition, first.value, second.value), terms)


Piece: TypeAlias = Callable[..., Jet] | float


def _evaluated(piece: Piece, args: Sequence[Jet]) -> Jet:
    if callable(piece):
        return piece(*args)
    result = args[0].constant(piece)
    if math.isfinite(piece) or not any(arg.terms for arg in args):
        return result
    undefined = result.constant(math.nan).value
    return Jet(result.space, result.value, dict.fromkeys(result.space.indices(), undefined))


def piecewise(args: Sequence[Jet], *cases: tuple[Array, Piece], otherwise: Piece) -> Jet:
    """Each element by the first case that holds for it. A piece sees only its own elements of `args`.

    A piece may be a number. If that is not finite, its derivatives are NaN.
    """
    xp = args[0].xp
    remaining, found = None, []
    for condition, piece in cases:
        own = condition if remaining is None else condition & remaining
        if xp.any(own):
            remaining = ~own if remaining is None else remaining & ~own
            found.append((own, piece))
            if not xp.any(remaining):
                break
    else:
        found.append((remaining, otherwise))
    if len(found) == 1:
        return _evaluated(found[0][1], args)
    return _assembled(
        args[0],
        (
            (own, _evaluated(piece, [arg.map(operator.itemgetter(own)) for arg in args]))
            for own, piece in found
        ),
    )


def _assembled(like: Jet, parts: Iterable[tuple[Array, Jet]]) -> Jet:
    result = like.constant(0)
    for own, part in parts:
        result.value[own] = part.value
        for index, term in part.terms.items():
            if index not in result.terms:
                result.terms[index] = like.constant(0).value
            result.terms[index][own] = term
    return result
