"""Every public signature and flag. `python -m tests.public_api` adds new ones to the snapshot."""

import argparse
import importlib
import inspect
import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest_xpgrad
from xpgrad import Backend, cli
from xpgrad.advice import Absent

SNAPSHOT = Path(__file__).with_name("fixtures") / "public-api.json"
_MODULES = (
    "distributed linalg onnx random solvers sparse special testing testing.strategies xp xp.fft xp.linalg"
)
_MODULES += " nn nn.data nn.functional nn.init nn.optim nn.optim.lr_scheduler nn.utils nn.utils.rnn"
NAMES = ["xpgrad", *(f"xpgrad.{own}" for own in _MODULES.split())]
MODULES = list(map(importlib.import_module, NAMES))
# As docs/backends.md lists them.
_OF_BACKENDS = {
    "copy",
    "devices",
    "dtypes",
    "from_numpy",
    "function",
    "is_contiguous",
    "is_writable",
    "matmul",
}
_OF_BACKENDS |= {"may_overlap", "read_only", "scatter_add", "synchronize", "to_numpy", "version", "where"}
_UNLISTED = {"trainable"}
# Only xpgrad makes these.
_NOT_CALLED = {"Model", "Matrix", "Factorization", "GradientCheckError"}


def signature_of(function):
    """As in source, with `/` after each parameter that cannot be named."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    listed = []
    for own in parameters:
        mark = {own.VAR_POSITIONAL: "*", own.VAR_KEYWORD: "**", own.KEYWORD_ONLY: "@"}.get(own.kind, "")
        name = "/" if own.kind is own.POSITIONAL_ONLY else mark if "*" in mark else mark + own.name
        default = "" if own.default is own.empty else "=" + re.sub(r" at 0x\w+", "", repr(own.default))
        listed.append(name + default)
    return listed


def _members(kind):
    """Those that it defines itself or takes from a private class of ours. A public base is listed apart."""
    public = {
        getattr(module, name)
        for module in MODULES
        for name in module.__all__
        if inspect.isclass(getattr(module, name))
    }
    inherited = {name for base in kind.__mro__[1:] if base in public for name in dir(base)}
    own = [base for base in kind.__mro__ if base.__module__.startswith("xpgrad")]
    names = {
        name for base in own for name, x in vars(base).items() if name[0] != "_" and type(x) is not Absent
    }
    names |= {name for name in getattr(kind, "__dataclass_fields__", ()) if name[0] != "_"}
    names -= inherited
    return sorted(names & _OF_BACKENDS if kind is Backend else names - _UNLISTED)


def _flags(parser, prefix):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _flags(inner, f"{prefix} {name}")
        else:
            for flag in action.option_strings or [action.dest.upper()]:
                yield f"{prefix} {flag}", None


def current():
    found = {}
    for prefix, module in zip(NAMES, MODULES):
        for name in module.__all__:
            member = getattr(module, name)
            found[f"{prefix}.{name}"] = (
                signature_of(member) if callable(member) and name not in _NOT_CALLED else None
            )
            for part in _members(member) if inspect.isclass(member) else ():
                inner = inspect.getattr_static(member, part, None)
                is_method = inspect.isfunction(inner) or isinstance(inner, (classmethod, staticmethod))
                found[f"{prefix}.{name}.{part}"] = signature_of(getattr(member, part)) if is_method else None
    found |= dict(_flags(cli._parser(), "xpgrad"))
    group = SimpleNamespace(addoption=lambda flag, **_: found.setdefault(f"pytest {flag}"))
    pytest_xpgrad.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group, addini=lambda *_, **__: None))
    return found


def still_takes(old, new):
    """Whether every call that fitted `old` means the same to `new`. `@` marks a keyword-only parameter."""
    if old is None or new is None:
        return old is None
    before, now = ([own for own in listed if own[0] not in "@*"] for listed in (old, new))

    def keeps(was, own):
        (name, _, default), (new_name, _, new_default) = (
            was.lstrip("@").partition("="),
            own.lstrip("@").partition("="),
        )
        return name in ("/", new_name) and default in ("", new_default)

    named = [own for own in old if own[0] == "@"]
    added = [
        own
        for own in (*now[len(before) :], *(x for x in new if x[0] == "@"))
        if not any(keeps(was, own) for was in named)
    ]
    return (
        len(now) >= len(before)
        and all(map(keeps, before, now))
        and all(any(keeps(was, own) for own in new) for was in named)
        and all("=" in own for own in added)
        and all(own in new for own in old if own[0] == "*")
    )


def breaks(old, new):
    return [name for name, listed in old.items() if name not in new or not still_takes(listed, new[name])]


def main():
    now = current()
    if SNAPSHOT.exists() and (broken := breaks(json.loads(SNAPSHOT.read_text()), now)):
        return f"These would break a released program: {', '.join(broken)}"
    lines = [f"{json.dumps(name)}: {json.dumps(listed)}" for name, listed in sorted(now.items())]
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
