import html
import json
import os
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import xpgrad as xg
from tests.testing.matrix.samples import TAPE, every_status, matrix, run
from xpgrad.testing.matrix import files, json_format, junit, markdown, page, terminal
from xpgrad.testing.matrix.results import Cell, Column, Matrix, Run

NAMES = [
    "a<b>c</b> & </td></script><!--",
    "x | y \\| z",
    "\"double\" 'single' `tick` ]]>",
    "*a* _b_ __init__ [c](d) ~~e~~ $f$ &amp; #",
    "$title ${rows} é 数",
]


def named_everywhere(name):
    row = {Column(name, "eager"): Cell("failed", None, name, name)}
    return Matrix(name, [Run(name, name, {name: name}, {name: row})])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.attributes = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def from_markdown(found):
    return Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown.render(found)))


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_every_format(name):
    found, plain = named_everywhere(name), named_everywhere("plain")
    assert json_format.parse(json_format.render(found).encode()) == found
    for read in (from_markdown, lambda m: Page(page.render(m))):
        assert read(found).tags == read(plain).tags
        assert [text.replace("plain", name) for text in read(plain).texts if "plain" in text] == [
            text for text in read(found).texts if name in text
        ]
    assert ("title", f"failed: {name}") in Page(page.render(found)).attributes
    test = ElementTree.fromstring(junit.render(found).encode()).find("testsuite/testcase")
    assert (test.get("name"), test.find("failure").get("message")) == (name, name)


def test_control_characters_are_shown_as_escapes(tmp_path):
    found, shown = named_everywhere("a\x00\x1b[2J\ud800\rb"), r"a\x00\x1b[2J\ud800\rb"
    for suffix in ("json", "md", "xml", "html"):
        files.write(found, tmp_path / f"m.{suffix}")
    assert files.read(tmp_path / "m.json") == found
    assert ElementTree.parse(tmp_path / "m.xml").find("testsuite/testcase").get("name") == shown
    assert shown in from_markdown(found).texts and shown in Page(page.render(found)).texts
    assert all(line.isprintable() for line in terminal.overview(found))


def test_junit_passes_only_what_passed():
    root = ElementTree.fromstring(junit.render(every_status()))
    assert [(s.get("tests"), s.get("failures"), s.get("skipped")) for s in root] == [
        ("6", "1", "3"),
        ("1", "0", "1"),
    ]
    assert [test.get("name") for test in root.iter("testcase") if test.find("system-out") is not None] == [
        "a",
        "e",
    ]


def test_markdown_says_which_cells_of_a_case_failed():
    text = markdown.render(every_status())
    assert "| e | failed (5e-1): tape eager; passed (0): tape compiled |" in text
    assert "| e | numpy (tape eager) | wrong sign |" in text and "| numpy | 2 | 1 | 1 | 1 | 1 |" in text


def test_the_page_needs_no_other_file():
    text = page.render(every_status())
    assert [value for name, value in Page(text).attributes if name in ("src", "href")] == ["data:,"]
    assert not re.search(r"url\(|@import|https?:", html.unescape(text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_survives_an_editor(encoding):
    data = json.loads(json_format.render(every_status())) | {"comment": "mine"}
    text = json.dumps(data, indent=2, sort_keys=True).replace("\n", "\r\n")
    assert json_format.parse(text.encode(encoding)) == every_status()


GOOD = json_format.render(matrix(run(a="passed", b="passed")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("<html>", "is not JSON"),
        ("\udcff\udcfe\udcfd", "is not JSON"),
        pytest.param("[" * 100_000, "is not JSON", id="deep"),
        ("[1]", "not an xpgrad matrix"),
        ('{"version": 1, "runs": []}', "not an xpgrad matrix"),
        (GOOD[:-20], "cut short"),
        (GOOD.replace('"a":', '<<<<<<< HEAD\n"a":'), "merge conflict"),
        (GOOD.replace('"version":1', '"version":2'), "format version 2.*Upgrade"),
        (GOOD.replace('"version":1', '"version":true'), "format version is True"),
        (GOOD.replace('"b":', '"a":'), "'a' appears twice"),
        (GOOD.replace("passed", "ok"), "case 'a' of run 1 has the status 'ok'"),
        (GOOD.replace("1e-09", "NaN"), "has the error nan"),
        (GOOD.replace("1e-09", '"small"'), "has the error 'small'"),
        (GOOD.replace('[["tape","eager"]]', "[]"), "1 cells for 0 columns"),
        (GOOD.replace('"backend"', '"b"'), "'backend' of run 1 is missing"),
    ],
    ids=lambda value: value[-12:].encode("ascii", "replace").decode(),
)
def test_a_damaged_or_foreign_file_is_named_with_its_fault(content, message, tmp_path):
    (path := tmp_path / "old.json").write_bytes(content.encode(errors="surrogateescape"))
    with pytest.raises(xg.XpgradError, match=f"old.json .*{message}"):
        files.read(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "m.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(xg.XpgradError, match="No space left"):
        files.write(every_status(), path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_tiny_error_is_not_stored_as_zero():
    found = matrix(Run("numpy", "here", {}, {"a": {TAPE: Cell("passed", 2.4e-300)}}))
    assert json_format.parse(json_format.render(found).encode()).runs[0].rows["a"][TAPE].error == 2e-300
