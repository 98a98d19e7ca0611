"""The `xpgrad` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import xpgrad
from xpgrad.cli.backends import show_backends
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


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if options.command == "backends":
            show_backends()
            return 0
        from xpgrad.cli.demo import run_demo

        return run_demo(options.backend, options.epochs, options.seed)
    except XpgradError as error:
        print(f"xpgrad: {error.message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
