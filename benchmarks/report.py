"""Shows a run in the terminal."""

from collections import Counter

from rich import box, table
from rich.console import Console
from rich.text import Text

from benchmarks.record import Run
from benchmarks.tables import Table, sections
from benchmarks.targets import judge


def _text(words: str) -> Text:
    text = Text(words.replace("`", ""))
    for outcome, colour in ("met", "green"), ("missed", "red"), ("incomplete|not measured", "yellow"):
        text.highlight_regex(rf"^({outcome})\b", colour)
    return text


def _drawn(part: Table) -> table.Table:
    columns = (table.Column(_text(heading), overflow="fold") for heading in part.headings)
    drawn = table.Table(*columns, box=box.HORIZONTALS, padding=(0, 0, 0, 1))
    for row in part.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def show(run: Run, console: Console) -> None:
    for name, section in sections(run).items():
        console.print(Text(f"\n{name.capitalize()}", style="bold"))
        for part in section:
            console.print(_drawn(part) if isinstance(part, Table) else _text(part))
    if peers := sorted({peer for peer in run.references.values() if peer}):
        console.print(Text(f"\nResults were checked against: {', '.join(peers)}"))
    outcomes = Counter(verdict.outcome for verdict in judge(run))
    console.print(Text("Targets: " + ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())))
    if run.peers_from:
        console.print(
            Text(f"NOT FROM ONE RUN: the peers' figures are those of {run.peers_from}", style="red")
        )
