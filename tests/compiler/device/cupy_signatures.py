"""The parameters of the installed CuPy's functions. It imports with no GPU."""

import ast
import functools
import importlib
import inspect
import re


def resolve(path):
    first, *rest = path.split(".")
    return functools.reduce(getattr, rest, importlib.import_module(first))


def _from_docstring(target):
    """Cython puts the declaration first, with C types before the names."""
    found = re.findall(r"^\s*[\w.]+\((.*?)\)(?: -> .*)?$", target.__doc__ or "", re.MULTILINE)
    assert found, f"{target} states no signature"
    # A second line for `__call__` spells out what the first leaves to **kwargs.
    listed = found[1] if len(found) > 1 and found[0].endswith("**kwargs") else found[0]
    plain = re.sub(r"(^|,\s*)[\w.]+ (?=\w)", r"\1", listed.replace("\\", ""))
    plain = re.sub(r"=[^,]*", "=None", plain)
    return inspect.signature(eval(compile(ast.parse(f"lambda {plain}: 0", mode="eval"), "", "eval")))


@functools.cache
def signature(path):
    target = resolve(path)
    try:
        stated = inspect.signature(target)
    except ValueError:
        return _from_docstring(target)
    is_vague = any(p.kind is p.VAR_POSITIONAL for p in stated.parameters.values())
    return _from_docstring(target) if is_vague else stated


def check_call(path, /, *args, **options):
    """Raises `TypeError` unless CuPy's `path` takes these arguments."""
    signature(path).bind(*args, **options)
