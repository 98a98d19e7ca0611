"""Whether a cell's derivatives of one order agree with the reference, allowing for rounding."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xpgrad.ad.engines import ForwardEngine, TapeEngine
from xpgrad.ad.finite_diff import FiniteDiffEngine
from xpgrad.testing.checking import probes
from xpgrad.testing.checking.probes import MOST_UNIT_DIRECTIONS, Directions
from xpgrad.testing.checking.reference import MANY_INPUTS, Expected, Reference
from xpgrad.testing.checking.rounding import Noise
from xpgrad.testing.checking.subject import PULL, Disagreement, Lowering, Runner, Sampler
from xpgrad.testing.checking.tolerance import MARGIN, fits_with_noise
from xpgrad.testing.checking.vectors import Host, Layout, gaps, largest, packed

if TYPE_CHECKING:
    from xpgrad.testing.checking.comparison import Comparison

# If no slope stands clear of its error, an error or a derivative below this counts as 0.
_NEGLIGIBLE = 1e-9
# The share of the largest slope that rounding may cost in float64.
_MOST_LOST = 1e-2
# Agreement to no better than this share of the largest slope shows nothing.
VACUOUS_ERROR = 0.1
# Up to this many results or arrays are probed one by one, to find the worst.
_MOST_SINGLED_OUT = 64


class NoReference(Exception):
    """Finite differences cannot say what the derivative is: if `rough`, for a kink, a jump or a NaN."""

    def __init__(self, reason: str, *, rough: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.rough = reason, rough


class OnlyWhenNarrow(Disagreement):
    """The cell is right in float64, and further off in its own dtype than rounding each op explains."""


class Unstable(Disagreement):
    """Rounding has ruined a derivative that finite differences can measure."""


class _Trial(NamedTuple):
    found: Host
    expected: Expected
    gap: Host
    allowed: Host

    def fits(self) -> bool:
        return bool((self.gap <= self.allowed).all())

    def worst(self) -> tuple[int, int]:
        """Of the entries that are out of tolerance, the furthest out."""
        row, column = np.unravel_index(np.argmax(np.nan_to_num(self.gap / self.allowed)), self.gap.shape)
        return int(row), int(column)

    def relative_error(self) -> float:
        """For the first probe, whose weights are all of one size. Beside a slope of 0 it is absolute."""
        scale = largest(self.expected.scale[0])
        return float(np.max(self.gap[0])) / (
            scale if scale > MARGIN * largest(self.expected.error[0]) else max(scale, 1)
        )

    def worst_error(self) -> float:
        worst = self.worst()
        scale = self.expected.scale[worst]
        return float(self.gap[worst] / (scale if scale > MARGIN * self.expected.error[worst] else 1))


class Order:
    """The derivatives of one order."""

    def __init__(
        self, whole: Comparison, lowering: Lowering, engine: Any, point: Host, *, apart: bool = False
    ) -> None:
        self.whole, self.lowering, self.engine, self.point = whole, lowering, engine, point
        self.number, self.inputs, self.notes = len(lowering) + 1, whole.inputs, list[str]()
        sampler = Sampler(whole.subject, whole.home, self.inputs, point, engine, lowering)
        self.outputs = Layout(sampler.outputs, ["result"]) if lowering else whole.outputs
        self.tolerance = whole.tolerance.no_finer_than(sampler.epsilon)
        # What finite differences can reach, and a cell that runs in float64 is held to.
        self.wide_tolerance = self.tolerance._replace(epsilon=sampler.epsilon)
        self.can_widen = sampler.wide and sampler.epsilon < self.tolerance.epsilon
        directions = self._directions(apart)
        self.is_small = self.inputs.size <= MANY_INPUTS
        aim = (self.wide_tolerance if self.is_small else self.tolerance).relative / 20
        self.reference = Reference(
            sampler, point, self.outputs, directions, aim, self.tolerance.range ** (1 / 3)
        )
        self._noise: dict[tuple[str, bool, bool], Noise] = {}

    def _directions(self, apart: bool) -> Directions:
        if self.inputs.size <= MOST_UNIT_DIRECTIONS:
            return probes.unit_directions(self.inputs)
        gradient = np.ones(self.inputs.size)
        if len(self.inputs.specs) > 1:
            weights = probes.signed(np.random.default_rng(0), self.outputs.size)
            with suppress(Exception):  # The tape's own cell will say what is wrong with it.
                gradient = self._derivative(self.whole.runner(TapeEngine()), PULL, weights)
        return probes.random_directions(self.inputs, self.point, gradient, apart=apart)

    def _derivative(self, runner: Runner, sweep: str, vector: Host, *, with_values: bool = False) -> Host:
        layout = self.outputs if sweep == PULL else self.inputs
        point, given = (
            self.inputs.arrays(self.point, wide=runner.wide),
            layout.arrays(vector, wide=runner.wide),
        )
        result = runner.run(point, sweep, given, self.lowering)
        if with_values:
            self.whole.values.compare(result)
        return packed(result.derivatives)

    def _measure(self, runner: Runner, sweep: str, given: Host, *, with_values: bool = False) -> Host:
        reference, rows = self.reference, []
        directions = reference.directions
        for number, probe in enumerate(given):
            vector = probe if sweep == PULL or directions.are_units else probe @ directions.vectors
            found = self._derivative(runner, sweep, vector, with_values=with_values and not number)
            if sweep == PULL and not directions.are_units:
                # A result that was left out has the weight 0, and 0 times its infinite slope is NaN.
                found = directions.vectors @ (
                    found if reference.rows.all() else np.where(np.isfinite(found), found, 0)
                )
            rows.append(found)
        return np.stack(rows)

    def _trial(self, runner: Runner, sweep: str, given: Host, *, with_values: bool = False) -> _Trial:
        reference = self.reference
        found, expected = (
            self._measure(runner, sweep, given, with_values=with_values),
            reference.expected(sweep, given),
        )
        compared = np.broadcast_to(reference.columns if sweep == PULL else reference.rows, found.shape)
        # Beside an infinite slope, the 0 that leaves it out becomes NaN.
        compared = compared & (np.isfinite(found) | ~reference.rough.any(axis=int(sweep == PULL)))
        if not compared.any():
            raise NoReference(
                "the derivative is not finite, because f is not smooth at this point", rough=True
            )
        tolerance = self.wide_tolerance if runner.wide else self.tolerance
        allowed = tolerance.around(expected.scale, expected.gain) + MARGIN * expected.error
        if type(runner.engine) is FiniteDiffEngine:
            allowed = allowed + 32 * MARGIN * expected.blur
        return _Trial(found, expected, np.where(compared, gaps(found, expected.value), 0), allowed)

    def _fits_with_noise(self, trial: _Trial, sweep: str, *, wide: bool, lenient: bool = False) -> bool:
        """Only where the rules are known to be right in float64 is it safe to be `lenient`."""
        if (key := (sweep, wide, lenient)) not in self._noise:
            runner = self.whole.runner(TapeEngine() if sweep == PULL else ForwardEngine(), wide=wide)
            given = self.reference.probes(sweep)
            self._noise[key] = Noise(lambda: self._measure(runner, sweep, given), may_branch=lenient)
        return self.tolerance.allows_noise and fits_with_noise(trial.gap, trial.allowed, self._noise[key])

    def _widened_trial(self, runner: Runner, sweep: str) -> _Trial | None:
        if self.can_widen and not runner.wide and runner.backend.default_dtype("f") == np.float64:
            with suppress(Exception):  # An engine, or a rule, may insist on its dtype.
                return self._trial(runner.widened, sweep, self.reference.probes(sweep))
        return None

    def compare(self, runner: Runner, sweep: str) -> float:
        """The relative error. Raises `Disagreement` or `NoReference`."""
        if not self.reference.columns.any():
            raise NoReference(self.why_rough(), rough=True)
        with_values = self.number == 1 and self.point is self.whole.point and not runner.wide
        trial = self._trial(runner, sweep, self.reference.probes(sweep), with_values=with_values)
        # Narrow floats hide small faults, so rules are also checked in float64 where that is cheap or needed.
        is_cheap = self.is_small and runner.backend is self.whole.home and not runner.compiled
        is_exact = type(runner.engine) is not FiniteDiffEngine
        wide = self._widened_trial(runner, sweep) if is_exact and (is_cheap or not trial.fits()) else None
        if not (trial if wide is None else wide).fits() and self.reference.sharpen():
            self._noise.clear()
            return self.compare(runner, sweep)
        if wide is None:
            self._require_fit(runner, sweep, trial)
        else:
            self._require_fit(runner.widened, sweep, wide)
            if not trial.fits() and not self._fits_with_noise(trial, sweep, wide=False, lenient=True):
                raise self._disagreement(OnlyWhenNarrow, runner, sweep, trial)
        if not self.reference.is_resolved():
            self._require_negligible(trial, sweep)
        elif (error := largest(self.reference.error)) > max(1e-3, largest(self.reference.slope)):
            raise NoReference(
                f"finite differences are too noisy here: their error, {error:.0e}, hides a slope"
            )
        error = trial.relative_error()
        if wide is None and self.tolerance.atol is None and error > VACUOUS_ERROR + self.tolerance.relative:
            raise NoReference(f"rounding is too coarse here: it would excuse this error of {error:.0e}")
        return error

    def _require_fit(self, runner: Runner, sweep: str, trial: _Trial) -> None:
        if trial.fits():
            return
        if not self._fits_with_noise(trial, sweep, wide=runner.wide):
            raise self._disagreement(Disagreement, runner, sweep, trial)
        # Rounding may explain a derivative that is useless, but in float64 it does not excuse one.
        is_double = (self.wide_tolerance if runner.wide else self.tolerance).epsilon < 1e-10
        scale, error = largest(trial.expected.scale[0]), largest(trial.expected.error[0])
        is_lost = largest(trial.gap[0] - trial.allowed[0].clip(max=trial.gap[0])) > _MOST_LOST * scale > error
        if is_lost and (is_double or type(runner.engine) is FiniteDiffEngine):
            found = self._disagreement(Unstable, runner, sweep, trial)
            found.reason += ". Rounding does this: the derivative is computed in an unstable way"
            raise found

    def why_rough(self) -> str:
        sampler = self.reference.sampler
        if not np.isfinite(sampler.centre).any():
            return f"{'its derivative' if self.lowering else 'f'} is not finite at this point"
        if self.reference.is_singular:
            refusal = f" ({type(sampler.refusal).__name__}: {sampler.refusal})" if sampler.refusal else ""
            return f"this point is at the edge of f's domain{refusal}"
        if sampler.wide and sampler.epsilon > 1e-10:
            return (
                "f has a kink or a jump within the long steps that its casts to a narrower float call for "
                "(cast to an argument's dtype instead)"
            )
        return "f has a kink or a jump at this point"

    def _require_negligible(self, trial: _Trial, sweep: str) -> None:
        """All that the reference says is that the derivative is within its error of 0."""
        error = largest(self.reference.error)
        if error > _NEGLIGIBLE:
            as_zero = trial._replace(
                gap=np.abs(np.nan_to_num(trial.found)), allowed=_NEGLIGIBLE * trial.expected.gain
            )
            if error > 1e-3 or not (as_zero.fits() or self._fits_with_noise(as_zero, sweep, wide=False)):
                raise NoReference(
                    f"finite differences are too noisy here: their error, {error:.0e}, hides every slope"
                )

    def caveats(self) -> list[str]:
        reference, notes = self.reference, list(self.notes)
        if reference.rough.any():
            kept, layout = (
                (reference.columns, self.inputs) if reference.rows.all() else (reference.rows, self.outputs)
            )
            first, others = layout.label(int(np.argmin(kept))), int(np.sum(~kept)) - 1
            what = "no finite slope" if reference.is_singular else "a kink or a jump"
            notes.append(f"left out {first}{f' and {others} more' if others else ''}, where f has {what}")
        if reference.is_resolved():
            error = MARGIN * largest(reference.error)
            if (doubt := error / largest(reference.slope)) > max(10 * self.tolerance.relative, 1e-4):
                missed = f"an error below {doubt:.0e}" if doubt < 1 else f"a slope below {error:.0e}"
                notes.append(f"finite differences are noisy here, and would miss {missed}")
        return notes

    def _disagreement(
        self, kind: type[Disagreement], runner: Runner, sweep: str, trial: _Trial
    ) -> Disagreement:
        described = self._worst_entry(runner, sweep, trial)
        if not self.reference.directions.are_units and 1 < len(self.inputs.specs) <= _MOST_SINGLED_OUT:
            with suppress(NoReference):
                apart = self._apart
                if not (own := apart._trial(runner, sweep, apart.reference.probes(sweep))).fits():
                    described = apart._worst_entry(runner, sweep, own)
        prefix = f"at order {self.number}, " if self.lowering else ""
        return kind(prefix + described, trial.worst_error(), self.number)

    @cached_property
    def _apart(self) -> Order:
        return Order(self.whole, self.lowering, self.engine, self.point, apart=True)

    def _worst_entry(self, runner: Runner, sweep: str, trial: _Trial) -> str:
        reference = self.reference
        kept = reference.rows if sweep == PULL else reference.columns
        single = None
        if kept.size <= _MOST_SINGLED_OUT:
            # A rule that is not linear may be right for single elements, and wrong for the probe.
            with suppress(NoReference):
                alone = self._trial(runner, sweep, probes.LOSS_WEIGHT * np.eye(kept.size)[kept])
                if not alone.fits():
                    trial, single = alone, int(np.flatnonzero(kept)[alone.worst()[0]])
        probe, entry = trial.worst()
        row, column = (single, entry) if sweep == PULL else (entry, single)
        result = "(the results, with random weights)" if row is None else self.outputs.label(row)
        result = "(the derivative before, in a random direction)" if self.lowering else result
        moved = (
            "(the arguments, in a random direction)"
            if column is None
            else reference.directions.labels[column]
        )
        unit = 1 if single is None else probes.LOSS_WEIGHT
        got, expected = (part[probe, entry] / unit + 0.0 for part in (trial.found, trial.expected.value))
        error = (
            trial.expected.error[probe, entry]
            if row is None or column is None
            else reference.error[column, row]
        )
        return (
            f"d {result} / d {moved}: got {got:.8g}, finite differences give {expected:.8g} "
            f"(to within {error:.0e})"
        )
