"""The manual's examples run, and its reference names everything that is public."""

import re
from pathlib import Path

import pytest

import xpgrad as xg
from xpgrad import nn, testing, xp
from xpgrad.testing import strategies

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for name, text in PAGES.items()}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run_without_failing(page):
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "example"})


MODULES = [
    xg,
    xg.distributed,
    xg.linalg,
    xg.onnx,
    xg.random,
    xg.solvers,
    xg.sparse,
    xg.special,
    nn,
    nn.functional,
    nn.data,
    nn.init,
    nn.utils.rnn,
    nn.optim,
    nn.optim.lr_scheduler,
    strategies,
    testing,
    xp,
    xp.fft,
    xp.linalg,
]


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_lists_every_public_callable(module):
    names = [name for name in module.__all__ if callable(getattr(module, name)) and not name.startswith("__")]
    assert names
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", PAGES["reference.md"])] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```", "", PAGES[page], flags=re.S)
    ):
        target = (ROOT if page == "README.md" else ROOT / "docs") / (path or page)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_the_readme_lists_every_page():
    assert [
        page for page in PAGES if page != "README.md" and f"(docs/{page})" not in PAGES["README.md"]
    ] == []
