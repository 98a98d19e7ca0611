"""The options of `xpgrad check` and `xpgrad matrix`. Reading them imports nothing more."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

_EXIT = "The exit status is 0 for a pass, 1 for a failure or a regression, and 2 for bad input."


def _number(kind: type, least: float, most: float, expected: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")
        return value

    return parse


def _positions(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected positions such as 0,2, got {text!r}") from None


def _add_shared(parser: argparse.ArgumentParser) -> None:
    def names(*flags: str, text: str) -> None:
        parser.add_argument(*flags, action="append", metavar="NAMES", help=text)

    names("--backends", text="with commas between; each must be there (default: all that are)")
    names("--engines", text="default: values,tape,forward,finite_diff; values is the function by itself")
    names("--modes", text="eager, compiled, or both (the default)")
    order = _number(int, 0, 8, "a whole number from 0 to 8")
    parser.add_argument(
        "--order", type=order, default=1, help="the highest derivative; 0 for values (default: 1)"
    )
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="write .json, .md, .xml (JUnit) or .html; may be repeated",
    )
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="fail only on what is worse than in this JSON"
    )
    parser.add_argument(
        "--label", help="this machine's name in the results (default: such as py3.12-linux-x86_64)"
    )
    parser.add_argument(
        "--timeout",
        type=_number(float, 0.001, 1_000_000, "a number of seconds above 0"),
        metavar="SECONDS",
        help="for one case on one backend (default: 300)",
    )


def add_check(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXIT
    parser.add_argument("target", metavar="path.py:function", help="or module:function")
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a shape (3x4, float32[3,4], int64[5]:0..9), a file (x.npy, data.npz, data.npz:x), a Python "
        "literal (2.5), or any of them after a parameter's name (axis=0, w=w.npy)",
    )
    parser.add_argument(
        "--argnums", type=_positions, help="what to differentiate (default: every array of floats)"
    )
    seed = _number(int, 0, math.inf, "a whole number of 0 or more")
    parser.add_argument("--seed", type=seed, default=0, help="for the random inputs (default: 0)")
    for flag in ("--rtol", "--atol"):
        tolerance = _number(float, 0, 1e300, "a number of 0 or more")
        parser.add_argument(flag, type=tolerance, help="default: from the dtype and the conditioning")
    _add_shared(parser)


def add_matrix(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXIT
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a module that defines CASES, or .json results to merge and convert (default: xpgrad's own ops)",
    )
    parser.add_argument(
        "--cases", action="append", default=[], metavar="GLOB", help="these only; may be repeated"
    )
    parser.add_argument(
        "--dtypes",
        action="append",
        metavar="NAMES",
        help="for xpgrad's own ops (default: each op's main one)",
    )
    _add_shared(parser)
