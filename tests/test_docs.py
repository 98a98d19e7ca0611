"""The manual's examples run, and its reference names everything that is public."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from tests.public_api import MODULES

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
EXAMPLES = {name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for name, text in PAGES.items()}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run_without_failing(page):
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "example"})


def blocks(language):
    return [block for text in PAGES.values() for block in re.findall(f"```{language}\n(.*?)```", text, re.S)]


COMMANDS = [shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines()]


def test_every_block_is_of_a_kind_that_is_tested():
    fences = {fence for text in PAGES.values() for fence in re.findall(r"^ *```(.*)", text, re.M)[::2]}
    assert fences == {"python", "py", "sh", "json"}  # tests/passthrough runs `py` in a process of its own.
    assert {words[0] for words in COMMANDS} == {"xpgrad", "pytest", "make", "pip", "python"}


USERS_FILES = {
    "model.py": "def loss(w, x, axis):\n    return (w * x).sum(axis=axis)",
    "mylib/__init__.py": "",
    "mylib/stats.py": "def entropy(p):\n    xp = p.__array_namespace__()\n    return -xp.sum(p * xp.log(p))",
    "test_mylib.py": "import numpy, mylib.stats as s\ndef test():\n    assert s.entropy(numpy.ones(2) / 2)",
    "cases.py": EXAMPLES["matrix.md"][0],
    "cpu.json": blocks("json")[0],
}


def test_the_commands_run_in_a_users_folder(tmp_path):
    """Each is kept to the backends that start quickly."""
    (tmp_path / "mylib").mkdir()
    for name, text in USERS_FILES.items():
        (tmp_path / name).write_text(text)
    np.save(tmp_path / "x.npy", np.arange(4.0))
    for words in COMMANDS:
        if words[0] in ("xpgrad", "pytest"):
            option = "--backends=numpy" if words[0] == "xpgrad" else "--xpgrad-backends=numpy"
            words = [word.removesuffix(",cupy") for word in words]
            command = [sys.executable, "-m", *words, *[option] * ("cpu.json" not in words)]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, (words, done.stdout, done.stderr)
    assert all((tmp_path / name).stat().st_size for name in ("matrix.html", "all.html"))


@pytest.mark.parametrize("words", [w for w in COMMANDS if w[0] in ("make", "python", "pip")], ids=" ".join)
def test_the_long_commands_name_what_exists(words):
    """They install, train or time for minutes. `make release-check` and tests/examples run such things."""
    if words[0] == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert words[1] == "install" and words[2] in (".", *(f".[{name}]" for name in extras))
    elif words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
    else:
        usage = subprocess.check_output([sys.executable, words[1], "--help"], cwd=ROOT, text=True)
        assert [word for word in words if word.startswith("--") and word not in usage] == []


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
