"""The manual's examples run, and its reference names everything that is public."""

import re
from pathlib import Path

import pytest

import xpgrad as xg
from xpgrad import nn, testing, xp

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for name, text in PAGES.items()}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run_without_failing(page):
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("module", [xg, xg.random, nn, nn.functional, nn.optim, testing, xp, xp.linalg])
def test_the_reference_lists_every_public_callable(module):
    names = [name for name in module.__all__ if callable(getattr(module, name)) and not name.startswith("__")]
    assert names
    assert [name for name in names if not re.search(rf"[`.]{name}[`(]", PAGES["reference.md"])] == []
