"""The `xpgrad` command."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Sequence

import xpgrad
from xpgrad.cli.backends import show_backends
from xpgrad.cli.options import add_check, add_matrix
from xpgrad.errors import XpgradError


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="xpgrad", description=xpgrad.__doc__)
    parser.add_argument("--version", action="version", version=f"xpgrad {xpgrad.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser(
        "backends", help="list each backend's version, devices and dtypes, or why it is unusable"
    )
    add_check(
        commands.add_parser("check", help="compare one function's values and derivatives on every backend")
    )
    add_matrix(commands.add_parser("matrix", help="check many cases on every backend, or merge such results"))
    demo = commands.add_parser(
        "demo", help="train an MLP on handwritten digits, then cross-check its gradient"
    )
    demo.add_argument(
        "--backend", help="where to train, such as dpnp or cupy:1 (default: XPGRAD_BACKEND, else numpy)"
    )
    demo.add_argument(
        "--epochs", type=_positive, default=20, help="passes over the training set (default: 20)"
    )
    demo.add_argument(
        "--seed", type=int, default=0, help="for the split, the weights and the batches (default: 0)"
    )
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Inputs and sources may come after options too, which argparse does not allow under a subcommand."""
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    trailing = getattr(options, "inputs", getattr(options, "sources", None))
    if unknown := [text for text in rest if trailing is None or re.match(r"-[-a-zA-Z]", text)]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if trailing is not None:
        trailing += rest
    return options


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse(argv)
    is_check = options.command in ("check", "matrix")
    try:
        if options.command == "backends":
            show_backends()
            return 0
        if is_check:
            from xpgrad.cli import matrix

            return (matrix.run_check if options.command == "check" else matrix.run_matrix_command)(options)
        from xpgrad.cli.demo import run_demo

        return run_demo(options.backend, options.epochs, options.seed)
    except XpgradError as error:
        print(f"xpgrad: {error.message}", file=sys.stderr)
        return 2 if is_check else 1  # A check keeps 1 for its own failure.
    except KeyboardInterrupt:
        return 130
