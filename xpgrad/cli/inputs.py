"""The function and arguments that `xpgrad check` is given, as one case."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import trees
from xpgrad.errors import ArgumentTypeError, ArgumentValueError
from xpgrad.testing.matrix.case import Case, Cases
from xpgrad.testing.matrix.sources import import_target

MOST_ELEMENTS = 100_000_000
_FORMS = (
    "Give a shape (3x4, float32[3,4], int64[5]:0..9), a file (x.npy, data.npz, data.npz:x), or a Python "
    "literal (2.5, axis=0, mode=\"'edge'\")."
)
_SIZES = r"\d+(?:\s*[x,]\s*\d+)*,?"
_SHAPE = re.compile(
    rf"(?:(?P<dtype>[a-z]+\d*)\[\s*(?P<typed>{_SIZES})?\s*\]|(?P<sizes>{_SIZES})|\(\s*(?P<tuple>{_SIZES})?\s*\))"
    r"(?::(?P<low>.+?)\.\.(?P<high>.+))?",
    re.IGNORECASE,
)
_FILE = re.compile(r"(?P<path>.+\.np[yz])(?::(?P<key>.+))?", re.IGNORECASE | re.DOTALL)
_NAMED = re.compile(r"(?P<name>[^\W\d]\w*)=(?P<value>.*)", re.DOTALL)


class Request(NamedTuple):
    target: str
    inputs: Sequence[str]
    argnums: tuple[int, ...] | None
    seed: int
    rtol: float | None
    atol: float | None


def _function(target: str) -> Callable[..., Any]:
    place, _, name = target.rpartition(":")
    if not place or not all(part.isidentifier() for part in name.split(".")):
        raise ArgumentValueError(f"Name the function as path.py:function or module:function, not {target!r}.")
    module = import_target(place)
    try:
        found: Any = functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [
            n for n, member in vars(module).items() if getattr(member, "__module__", "") == module.__name__
        ]
        raise ArgumentValueError(
            f"{place} has no {name!r}. It defines: {', '.join(own) or 'nothing'}."
        ) from None
    if not callable(found):
        raise ArgumentTypeError(f"{target} is a {type(found).__name__}, not a function.")
    return found  # type: ignore[no-any-return]


def _numeric(array: Any, what: str) -> Any:
    if not isinstance(array, np.ndarray) or array.dtype.newbyteorder("=") not in NUMPY.dtypes:
        held = f"values of dtype {array.dtype}" if isinstance(array, np.ndarray) else "no array"
        raise ArgumentTypeError(f"{what} holds {held}. Save numbers, as float64 for one.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _load(path: str, key: str | None) -> Any:
    """An array, or a dict of all that an archive has."""
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise ValueError("it is not in NumPy's format")
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            names = [] if isinstance(loaded, np.ndarray) else loaded.files
            arrays = {name: loaded[name] for name in names if key in (None, name)}
    except OSError as error:
        raise ArgumentValueError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:  # A damaged archive raises errors of zipfile, zlib and the header's parser.
        raise ArgumentValueError(
            f"Cannot read {path}: {str(error).rstrip('.')}. Save arrays of numbers with np.save or np.savez."
        ) from None
    if isinstance(loaded, np.ndarray) and key is None:
        return _numeric(loaded, path)
    if not arrays:
        raise ArgumentValueError(
            f"{path} has no array {key or ''!r}. It has: {', '.join(names) or 'no names'}."
        )
    arrays = {name: _numeric(array, f"{path}:{name}") for name, array in arrays.items()}
    return arrays if key is None else arrays[key]


def _random(text: str, found: re.Match[str], rng: np.random.Generator) -> Any:
    shape = tuple(map(int, re.findall(r"\d+", found["typed"] or found["sizes"] or found["tuple"] or "")))
    name = (found["dtype"] or "float64").lower()
    if name not in map(str, NUMPY.dtypes):
        raise ArgumentValueError(f"{text}: unknown dtype. Use one of {', '.join(map(str, NUMPY.dtypes))}.")
    if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS or len(shape) > 32:
        raise ArgumentValueError(
            f"{text}: a random input has at most {MOST_ELEMENTS:,} elements and 32 axes."
        )
    dtype = np.dtype(name)
    try:
        if dtype.kind in "biu":
            low, high = (int(found["low"]), int(found["high"])) if found["low"] else (0, 1)
            return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))
        bounds = (float(found["low"]), float(found["high"])) if found["low"] else None
        real, imag = (rng.uniform(*bounds, shape) if bounds else rng.standard_normal(shape) for _ in range(2))
    except (ValueError, OverflowError):
        raise ArgumentValueError(
            f"{text}: a range is LOW..HIGH, in order, with numbers that fit {name}."
        ) from None
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real, dtype)


def _value(text: str, rng: np.random.Generator, *, named: bool) -> Any:
    """`3` and `(3,4)` are shapes, except after a name, where `axis=3` is meant."""
    if file := _FILE.fullmatch(text):
        return _load(file["path"], file["key"])
    shape = _SHAPE.fullmatch(text.strip())
    if shape and (not named or shape["dtype"] or shape["low"] or "x" in text.lower()):
        return _random(text, shape, rng)
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        if named and text.isidentifier():
            return text
        raise ArgumentValueError(f"Cannot understand the input {text!r}. {_FORMS}") from None


def _arguments(f: Callable[..., Any], inputs: Sequence[str], seed: int) -> tuple[list[Any], dict[str, Any]]:
    rng = np.random.default_rng(seed)
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for text in inputs:
        named = _NAMED.fullmatch(text)
        value = _value(named["value"] if named else text, rng, named=bool(named))
        if named:
            entries = {named["name"]: value}
        elif _FILE.fullmatch(text) and isinstance(value, dict):
            # `np.savez` calls its unnamed arrays arr_0, arr_1 and so on.
            unnamed = sorted(
                (key for key in value if re.fullmatch(r"arr_\d+", key)), key=lambda key: int(key[4:])
            )
            args += [value.pop(key) for key in unnamed]
            entries = value
        else:
            args.append(value)
            continue
        for name in entries.keys() & kwargs.keys():
            raise ArgumentValueError(f"The input {name!r} is given twice.")
        kwargs |= entries
    return _bound(f, args, kwargs)


def _bound(
    f: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Named inputs take their positions, since only positional arguments are differentiated."""
    try:
        signature = inspect.signature(f)
    except (ValueError, TypeError):  # Some compiled functions have none.
        return args, kwargs
    rest = list(signature.parameters.values())[len(args) :]
    slots = [p for p in rest if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    given = ", ".join([*["_"] * len(args), *(f"{name}=" for name in kwargs)])
    for number, slot in enumerate(slots):
        if not any(later.name in kwargs for later in slots[number:]):
            break
        if slot.name not in kwargs and slot.default is slot.empty:
            break
        args.append(kwargs.pop(slot.name, slot.default))
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(
            f"The function takes ({', '.join(signature.parameters)}), and the inputs are ({given}): {error}. "
            "The arrays of an .npz file go by name; to place one yourself, write FILE.npz:NAME."
        ) from None
    return args, kwargs


def single_case(request: Request) -> Cases:
    f = _function(request.target)
    args, kwargs = _arguments(f, request.inputs, request.seed)
    argnums = request.argnums
    for number in argnums or ():
        if not -len(args) <= number < len(args):
            raise ArgumentValueError(f"--argnums has {number}, and there are {len(args)} positional inputs.")
        if any(np.asarray(leaf).dtype.kind not in "fc" for leaf in trees.flatten(args[number])[0]):
            raise ArgumentTypeError(
                f"--argnums has {number}, and only floating-point inputs have derivatives."
            )
    if argnums is None and not any(isinstance(argument, (np.ndarray, dict)) for argument in args):
        argnums = tuple(number for number, argument in enumerate(args) if type(argument) in (float, complex))
    case = Case(f, *args, argnums=argnums, kwargs=kwargs, rtol=request.rtol, atol=request.atol)
    return {request.target.rpartition(":")[2]: [case]}
