"""Running a rule, and what happens when there is none."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import aliasing, xp
from xpgrad.core.boundary import Results, backend_among
from xpgrad.core.frames import Frame, current_frame
from xpgrad.core.handle import ArrayLike, Handle
from xpgrad.core.numpy_rules import methods, ufunc_methods
from xpgrad.core.numpy_rules.arguments import arrays_in, is_traced
from xpgrad.core.numpy_rules.table import FUNCTIONS, UFUNCS, NoRule, Rule
from xpgrad.core.operands import box, is_plain_array, unshared
from xpgrad.core.values import dtype_of
from xpgrad.errors import ArgumentTypeError, ConversionError, UnsupportedError, XpgradError

# What NumPy's own wrappers pass for a keyword that was not given.
_NOT_GIVEN = np._NoValue


def mapped(function: Callable[[Any], Any], x: Any) -> Any:
    """`function` on everything in nested lists and tuples, named tuples included."""
    if isinstance(x, tuple) and hasattr(x, "_fields"):
        return type(x)(*[mapped(function, item) for item in x])
    return type(x)([mapped(function, item) for item in x]) if type(x) in (list, tuple) else function(x)


def run(rule: Rule, args: Any, options: dict[str, Any]) -> Any:
    frame = current_frame()
    if frame is None:
        return _outside_transforms(rule, args, options)
    if frame.stage is None or is_traced((args, *options.values())):
        return rule(*args, **options)
    # Work on constants is done now rather than recorded, so that Python can read the result.
    stage, frame.stage = frame.stage, None
    try:
        return rule(*args, **options)
    finally:
        frame.stage = stage


def _outside_transforms(rule: Rule, args: Any, options: dict[str, Any]) -> Any:
    """A call on cells gives plain arrays."""
    with Frame(backend_among(arrays_in((args, *options.values())))) as frame:
        result = rule(*args, **options)
    Results().commit(frame.writes)
    return mapped(lambda x: box(unshared(x._read())) if type(x) is Handle else x, result)


def _attempt(rule: Rule, called: Any, args: Any, options: dict[str, Any], skipped: int = 0) -> Any:
    """Run a rule. What it refuses, such as text or dates, NumPy itself may still do for constants."""
    try:
        return run(rule, args, options)
    except NoRule:
        raise
    except (ArgumentTypeError, UnsupportedError):
        given = (args := args[skipped:]), *options.values()
        if not is_traced(given) and backend_among(arrays_in(given)) in (None, NUMPY):
            with contextlib.suppress(TypeError, ValueError):
                return without_rule("", "", called, args, options)
        raise


def function(called: Any, args: Any, options: dict[str, Any]) -> Any:
    rule, detail = FUNCTIONS.get(called), ""
    if rule is not None:
        if options:
            options = {name: value for name, value in options.items() if value is not _NOT_GIVEN}
        try:
            return _attempt(rule, called, args, options)
        except NoRule as gap:
            detail = f" with {gap.message}"
    return without_rule(f"{called.__module__}.{called.__name__}", detail, called, args, options)


def method(name: str, args: Any, options: dict[str, Any]) -> Any:
    """An array's method. Unless it has a rule of its own, it is NumPy's function of that name."""
    if name in methods.RULES:
        return _attempt(methods.RULES[name], getattr(np.ndarray, name), args, options)
    return function(getattr(np, name), args, options)


def _is_scipys(called: Any) -> bool:
    # With SCIPY_ARRAY_API set, the public name is a wrapper, and only the private module has the ufunc.
    modules = (sys.modules.get(name) for name in ("scipy.special", "scipy.special._ufuncs"))
    return any(getattr(module, called.__name__, None) is called for module in modules)


def ufunc(called: Any, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    rule, detail = UFUNCS.get(called), ""
    if rule is None and _is_scipys(called):
        rule = xp.special.UFUNC_RULES.get(called.__name__)
    if rule is not None:
        try:
            if method == "at":
                return run(ufunc_methods.at, (called, rule, *inputs), options)
            args = called, rule, *inputs
            return _attempt(ufunc_methods.METHODS[method], getattr(called, method), args, options, skipped=2)
        except NoRule as gap:
            detail = f" with {gap.message}"
    home = "scipy.special." if _is_scipys(called) else "numpy." if called in UFUNCS else ""
    name = home + called.__name__ + ("" if method == "__call__" else f".{method}")
    if method == "at" and isinstance(inputs[0], ArrayLike):
        # `at` writes even to a read-only array, which would change a value that others hold.
        raise _no_rule(name + detail, "It cannot write to a handle.")
    return without_rule(name, detail, getattr(called, method), inputs, options)


def _no_rule(name: str, reason: str) -> ConversionError:
    return ConversionError(
        f"xpgrad has no rule for {name}. {reason} Write it with functions that have one, or give it a "
        "derivative with xg.custom_vjp; if it needs none, pass its arguments through xg.stop_gradient."
    )


def without_rule(name: str, detail: str, called: Any, args: Any, options: dict[str, Any]) -> Any:
    """A call still works on handles that can become plain arrays, where their library can run it."""

    def unwrapped(x: Any) -> Any:
        return x._as_plain_operand() if isinstance(x, ArrayLike) else x

    backend = backend_among(x for x in arrays_in((args, *options.values())) if isinstance(x, ArrayLike))
    try:
        args, options = mapped(unwrapped, args), {key: mapped(unwrapped, x) for key, x in options.items()}
    except ConversionError:
        raise _no_rule(name + detail, "An argument carries a derivative, a batch or a loop.") from None
    if backend in (None, NUMPY):
        return mapped(_adopted, called(*args, **options))
    home, *path = name.split(".")
    own = functools.reduce(lambda holder, part: getattr(holder, part, None), path, backend.xp)
    if home != "numpy" or own is None:
        raise _no_rule(name + detail, f"Backend '{backend}' has no such function either.")
    try:
        return mapped(_adopted, backend.run(own, *args, **options))
    except (TypeError, NotImplementedError) as error:
        if isinstance(error, XpgradError):
            raise
        raise _no_rule(name + detail, f"Backend '{backend}' could not run it: {error}.") from error


def _adopted(x: Any) -> Any:
    """A result as a handle, so that it can be written to. A read-only one may be a view of an argument."""
    if current_frame() is None or not is_plain_array(x) or dtype_of(x) not in NUMPY.dtypes:
        return x
    if type(x) is not np.ndarray:
        return x if isinstance(x, np.ndarray) else Handle(x)
    if not x.flags.c_contiguous:
        aliasing.note_mixed_layouts()
    return Handle(x, aliasing.Origin(contiguous=x.flags.c_contiguous)) if x.flags.writeable else x
