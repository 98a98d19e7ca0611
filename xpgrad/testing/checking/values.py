"""Whether one cell gives the values that the reference backend does."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from xpgrad.ad.engines import handles
from xpgrad.backends.base import Backend
from xpgrad.backends.selection import use_backend
from xpgrad.core import trees
from xpgrad.core.operands import is_array, unbox
from xpgrad.core.values import dtype_of, spec_of
from xpgrad.testing.checking.rounding import Noise
from xpgrad.testing.checking.subject import Disagreement, Result, Runner, Subject
from xpgrad.testing.checking.tolerance import Tolerance, fits_with_noise
from xpgrad.testing.checking.vectors import Host, Layout, flat, gaps, largest, on_host, packed


def _changes_cells(subject: Subject, backend: Backend) -> bool:
    with suppress(Exception):
        call = subject.call(backend)
        with use_backend(backend), call.frame():
            call(*handles(call.primals))
        return bool(call.writes)
    return False


class ValueCheck:
    """With `plainly`, eager cells call the function on plain arrays, unless it would change a cell."""

    def __init__(
        self,
        subject: Subject,
        home: Backend,
        point: list[Host],
        rtol: float | None,
        atol: float | None,
        *,
        plainly: bool,
    ) -> None:
        self.point, self.plainly = point, plainly and not _changes_cells(subject, home)
        self._runner = runner = Runner(subject, home, None)
        self.expected = self._run(runner)
        self.layout, self.vector = (
            Layout(self.expected.leaves, self.expected.names()),
            packed(self.expected.leaves),
        )
        given = [unbox(leaf) for leaf in trees.flatten(subject.given)[0] if _is_numeric(leaf)]
        self.tolerance = Tolerance.for_dtypes(
            map(dtype_of, [*point, *given, *self.expected.leaves]), rtol, atol
        )
        self._noise = Noise(lambda: packed(runner.run(point).leaves), may_branch=True)

    def _run(self, runner: Runner) -> Result:
        return runner.run_plainly() if self.plainly and not runner.compiled else runner.run(self.point)

    def _is_repeatable(self, allowed: Host) -> bool:
        return bool((gaps(packed(self._run(self._runner).leaves), self.vector) <= allowed).all())

    def check(self, runner: Runner) -> float:
        return self.compare(self._run(runner))

    def compare(self, result: Result) -> float:
        """The relative error. Raises `Disagreement`."""
        if result.names() != self.layout.names:
            shown = map(trees.show, (result.structure, self.expected.structure))
            raise Disagreement("the result has the structure " + ", not ".join(shown))
        gap, allowed = np.zeros(self.layout.size), np.zeros(self.layout.size)
        for leaf, own, name, span in zip(
            result.leaves, self.expected.leaves, self.layout.names, self.layout.spans
        ):
            if spec_of(leaf) != spec_of(own):
                raise Disagreement(f"the {name} has dtype and shape {spec_of(leaf)}, not {spec_of(own)}")
            found, expected = on_host(leaf), on_host(own)
            gap[span] = gaps(flat(found), self.vector[span])
            if expected.dtype.kind in "fc":
                sizes = np.repeat(np.abs(expected).astype(np.float64), 1 + (expected.dtype.kind == "c"))
                allowed[span] = self.tolerance.around(np.where(np.isfinite(sizes), sizes, 0))
            else:  # Large integers may differ by less than a float shows.
                gap[span] = np.maximum(gap[span], np.ravel(found != expected))
        error = float(np.max(gap, initial=0)) / (largest(self.vector) or 1)
        if not (gap <= allowed).all() and not self._is_repeatable(allowed):
            raise Disagreement("f gives another value each time. Draw random numbers from xg.random")
        if (gap <= allowed).all() or (
            self.tolerance.allows_noise and fits_with_noise(gap, allowed, self._noise)
        ):
            return error
        worst = int(np.argmax(np.where(gap > allowed, gap, 0)))
        got = packed(result.leaves)[worst]
        raise Disagreement(
            f"the value of {self.layout.label(worst)} is {got:.9g}, not {self.vector[worst]:.9g}", error
        )


def _is_numeric(leaf: object) -> bool:
    return is_array(leaf) and (not isinstance(leaf, np.ndarray) or leaf.dtype.kind in "biufc")
