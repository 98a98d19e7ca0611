"""Everything that a run has measured so far, and its JSON file. Figures are in seconds and bytes."""

import json
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from benchmarks.isolation import Settings
from benchmarks.results import Result, Results, Status
from benchmarks.studies import Findings


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()


def describe_system() -> str:
    parts = [
        f"{_processor()} ({platform.machine()})",
        platform.system(),
        f"Python {platform.python_version()}",
    ]
    for library in ("xpgrad", "numpy", "llvmlite", "torch", "jax"):
        with suppress(metadata.PackageNotFoundError):
            parts.append(f"{library} {metadata.version(library)}")
    return ", ".join(parts).strip()


@dataclass
class Run:
    settings: Settings
    system: str
    results: Results = field(default_factory=dict)
    references: dict[str, str | None] = field(default_factory=dict)  # the peer that each job was checked by
    studies: dict[str, Findings] = field(default_factory=dict)
    machine: Findings = field(default_factory=Findings)  # the highest rates seen
    peers_from: str | None = None  # the earlier run that the peers' results were copied from

    @property
    def mismatch(self) -> bool:
        statuses = {result.status for by_runner in self.results.values() for result in by_runner.values()}
        return Status.MISMATCH in statuses or any(findings.mismatch for findings in self.studies.values())

    def save(self, path: Path) -> None:
        # Renamed into place, so that an interruption leaves the last whole file.
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(asdict(self), indent=2) + "\n")
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Run":
        """Raise ``ValueError`` if ``save`` did not write the file."""
        try:
            saved = json.loads(path.read_text())
            return cls(
                Settings(**saved["settings"]),
                saved["system"],
                {
                    job: {runner: Result(**result) for runner, result in by_runner.items()}
                    for job, by_runner in saved["results"].items()
                },
                saved["references"],
                {name: Findings(**findings) for name, findings in saved["studies"].items()},
                Findings(**saved["machine"]),
                saved["peers_from"],
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"cannot read a benchmark's results from {path}: {error!r}") from error
