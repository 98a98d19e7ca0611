"""The speed targets, each an upper limit on a ratio within one run."""

from dataclasses import dataclass

from benchmarks.filling import LONG, SHORT, FillTimes
from benchmarks.import_time import ImportTimes
from benchmarks.results import Results, ratio

IMPORT_LIMIT = 1.5
FILL_LIMIT = 12.0


@dataclass(frozen=True)
class Target:
    workload: str
    measure: str
    ours: str
    peer: str
    limit: float


TARGETS = (
    *(
        Target(workload, measure, "xpgrad.jit", "jax.jit", 1.0)
        for workload in ("distance", "stiffness", "mixture")
        for measure in ("steady", "cold")
    ),
    Target("chain", "steady", "xpgrad", "torch", 0.5),
    Target("resblocks", "cold", "xpgrad", "jax.jit", 0.1),
)


@dataclass(frozen=True)
class Verdict:
    subject: str
    pair: str
    ratio: float | None
    limit: float

    @property
    def outcome(self) -> str:
        if self.ratio is None:
            return "not measured"
        return "met" if self.ratio <= self.limit else "missed"


def judge(results: Results, imports: ImportTimes | None, filling: FillTimes | None = None) -> list[Verdict]:
    """A verdict on every target whose workload and runners were asked for."""
    verdicts = []
    for target in TARGETS:
        by_runner = results.get(target.workload, {})
        if target.ours in by_runner and target.peer in by_runner:
            measured = ratio(by_runner[target.ours], by_runner[target.peer], target.measure)
            subject, pair = f"{target.workload}, {target.measure}", f"{target.ours} / {target.peer}"
            verdicts.append(Verdict(subject, pair, measured, target.limit))
    if imports is not None:
        measured = imports.xpgrad / imports.numpy if imports.xpgrad and imports.numpy else None
        verdicts.append(Verdict("import", "xpgrad / numpy", measured, IMPORT_LIMIT))
    if filling is not None:
        measured = filling.long / filling.short if filling.long and filling.short else None
        verdicts.append(Verdict("fill", f"{LONG:,} / {SHORT:,} entries", measured, FILL_LIMIT))
    return verdicts
