"""Writes a run's tables and chart into the manual: ``python -m benchmarks.page RESULTS_JSON``."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks import chart
from benchmarks.isolation import ROOT
from benchmarks.record import Run
from benchmarks.tables import Table, sections

_CHART = "performance.svg"


def _plain(text: str) -> str:
    """Error messages get here, and must not become markup."""
    return re.sub(r"[\\|*\[]", r"\\\g<0>", " ".join(text.split())).replace("<", "&lt;")


def _markdown(part: Table | str) -> str:
    if isinstance(part, str):
        return _plain(part)
    heading, *rows = ("| " + " | ".join(map(_plain, row)) + " |" for row in (part.headings, *part.rows))
    return "\n".join([heading, "|---" * len(part.headings) + "|", *rows])


def refresh(run: Run, page: Path) -> list[str]:
    """Replace what stands between the markers of each section that the run has, and return their names."""
    if run.peers_from:
        raise ValueError("these figures are not from one run: they were measured with --peers-from")
    if run.mismatch:
        raise ValueError("a runner gave a wrong result in this run")
    blocks = {name: list(map(_markdown, section)) for name, section in sections(run).items()}
    if "targets" in blocks:
        blocks["targets"].append(f"![The ratios of each workload, as in the next table]({_CHART})")
    text = page.read_text(encoding="utf-8")
    for name, parts in blocks.items():
        before, opening, rest = text.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"{page} has no section from <!-- {name} --> to <!-- /{name} -->")
        text = "\n\n".join([before + opening, *parts, closing + after])
    if "targets" in blocks:
        page.with_name(_CHART).write_text(chart.draw(run.results), encoding="utf-8")
    page.write_text(text, encoding="utf-8")
    return list(blocks)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__.partition(":")[0])
    parser.add_argument("results", type=Path, help="the JSON file of a run")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    options = parser.parse_args(argv)
    try:
        names = refresh(Run.load(options.results), options.page)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Rewrote these sections of {options.page}: {', '.join(names)}")


if __name__ == "__main__":
    main()
