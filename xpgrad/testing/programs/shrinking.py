"""Making a failing program short."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable

from xpgrad.testing.programs.program import Program


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _without(program: Program, first: int) -> Program:
    """Without a line and the block that it opens."""
    lines, end = program.lines, first + 1
    while end < len(lines) and _depth(lines[end]) > _depth(lines[first]):
        end += 1
    return dataclasses.replace(program, lines=lines[:first] + lines[end:])


def _is_whole(program: Program) -> bool:
    """Whether each body still returns and each name is defined, in branches that no example takes too."""
    text = program.source
    defined = set(re.findall(r"\bv\d+\b(?=.*(?: = |\):$))", text, re.MULTILINE))
    return text.count("def ") == text.count("return ") and defined >= set(re.findall(r"\bv\d+\b", text))


def shrunk(program: Program, fails: Callable[[Program], bool]) -> Program:
    """A valid part of `program` for which `fails` still holds."""

    def will_do(candidate: Program) -> bool:
        return _is_whole(candidate) and candidate.is_valid() and fails(candidate)

    earliest_first = re.findall(r"^(v\d+) = ", "\n".join(program.lines), re.MULTILINE)
    for name in dict.fromkeys([*earliest_first, *program.outputs]):
        if will_do(candidate := dataclasses.replace(program, outputs=(name,))):
            program = candidate
            break
    # From the end, so that a line's readers have gone before it is tried.
    for first in reversed(range(len(program.lines))):
        if will_do(candidate := _without(program, first)):
            program = candidate
    return program
