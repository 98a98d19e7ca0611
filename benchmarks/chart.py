"""Draws each workload's ratios as an SVG: a panel for each target, with bars from 1 on a log scale."""

import math
from html import escape
from statistics import geometric_mean

from benchmarks import targets
from benchmarks.results import Results
from benchmarks.tables import times
from benchmarks.workloads import BUILDERS

_TITLES = {
    targets.STEP: ("Compiled step", "/ best peer"),
    targets.COLD: ("Cold first call", "/ jax.jit"),
    targets.WARM: ("Warm first call", "/ jax.jit"),
    targets.EAGER: ("Eager step", "/ PyTorch eager"),
    targets.MEMORY: ("Peak memory", "/ leanest peer"),
}
_LEFT, _TOP, _PANEL, _ROW = 110, 62, 150, 21
_OCTAVE = 19  # pixels for a factor of two
_LOWEST, _HIGHEST = 1 / 32, 4
# The chart has its own background, so it can be read even where the page's theme is not the system's.
_STYLE = """
    text { font: 12px system-ui, sans-serif; fill: #1f2328 }
    .page { fill: #fff } .band { fill: #f0f2f4 } .strong { font-weight: 600 }
    .less { fill: #2b7bd6 } .more { fill: #e07a1f } .one { stroke: #8b949e } .aim { fill: #1f2328 }
    @media (prefers-color-scheme: dark) {
        text { fill: #e6edf3 } .page { fill: #0d1117 } .band { fill: #1c222b } .aim { fill: #e6edf3 }
    }
"""


def _text(x: float, y: float, words: str, anchor: str = "start", kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" class="{kind}">{escape(words)}</text>'


def _offset(ratio: float) -> float:
    return _OCTAVE * math.log2(min(max(ratio, _LOWEST), _HIGHEST))


def _bar(origin: float, y: float, ratio: float | None) -> list[str]:
    if ratio is None:
        return [_text(origin + 6, y + 15, "-")]
    length, kind = _offset(ratio), "less" if ratio <= 1 else "more"
    return [
        f'<rect x="{origin + min(length, 0):.1f}" y="{y + 4}" width="{abs(length):.1f}" height="13" '
        f'class="{kind}"/>',
        _text(origin + 6, y + 15, times(ratio))
        if ratio <= 1
        else _text(origin - 6, y + 15, times(ratio), "end"),
    ]


def draw(results: Results) -> str:
    rows = [*BUILDERS, "geometric mean"]
    width, bottom = _LEFT + _PANEL * len(_TITLES), _TOP + _ROW * len(rows)
    shapes = [f'<rect width="{width}" height="{bottom + 36}" rx="6" class="page"/>']
    for number, row in enumerate(rows):
        y = _TOP + _ROW * number
        if number % 2:
            shapes.append(f'<rect y="{y}" width="{width}" height="{_ROW}" class="band"/>')
        shapes.append(_text(8, y + 15, row, kind="" if row in BUILDERS else "strong"))
    for number, (comparison, (title, against)) in enumerate(_TITLES.items()):
        origin = _LEFT + _PANEL * number + 8 - _offset(_LOWEST)
        shapes += [
            _text(origin - 14, 26, title, "middle", "strong"),
            _text(origin - 14, 43, against, "middle"),
        ]
        ratios = targets.workload_ratios(comparison, results)
        mean = geometric_mean(ratios.values()) if ratios else None
        for row, ratio in enumerate([*map(ratios.get, BUILDERS), mean]):
            shapes += _bar(origin, _TOP + _ROW * row, ratio)
        aim = origin + _offset(targets.MEANS[comparison][0])
        shapes.append(f'<path d="M{origin:.1f} {_TOP}V{bottom}" class="one"/>')
        shapes.append(f'<path d="M{aim:.1f} {bottom - 3}l4 8h-8z" class="aim"/>')
    legend = (
        "Bars run from 1 on a log scale, cut at 1/32 and 4. Blue, to the left: xpgrad needs less. "
        "Orange: more. Triangles mark the means' targets."
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 36}" width="{width}">',
            "<title>xpgrad's time and memory over its peers', by workload</title>",
            f"<style>{_STYLE}</style>",
            *shapes,
            _text(8, bottom + 23, legend),
            "</svg>\n",
        ]
    )
