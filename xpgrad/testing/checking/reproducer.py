"""A short script that shows a fault in one op."""

from __future__ import annotations

import keyword
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from xpgrad.ad.registry import engine_names
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import use_backend
from xpgrad.core import xp
from xpgrad.core.custom_call import custom_call
from xpgrad.core.frames import Frame, ambient_backend
from xpgrad.core.operands import box, unbox
from xpgrad.core.primitive import PRIMITIVES
from xpgrad.core.rules import Elementwise
from xpgrad.core.values import PYTHON_SCALARS, placement
from xpgrad.testing.checking.subject import Runner
from xpgrad.testing.checking.transcript import Step, alone, is_array_value
from xpgrad.testing.checking.vectors import Host, on_host

# An array with more elements than this is not written out.
_MOST_WRITTEN = 64
_SMALL = 4


def primitive(name: str, *operands: Any, **params: Any) -> Any:
    """For scripts: one of xpgrad's own ops, which may have no public function."""
    found = PRIMITIVES[name]
    params = {**params, "backend": ambient_backend()} if "backend" in params else params
    out = found(*(x if type(x) in PYTHON_SCALARS else unbox(x) for x in operands), **params)
    return list(map(box, out)) if found.multiple else box(out)


def _size(step: Step) -> int:
    return max((int(np.prod(arg.shape)) for arg in step.args if is_array_value(arg)), default=0)


class Part(NamedTuple):
    """An op on a part of its operands. `regions` has a range for each axis of each operand."""

    step: Step
    regions: list[tuple[range, ...]]

    @classmethod
    def whole(cls, step: Step) -> Part:
        return cls(step, [tuple(map(range, getattr(arg, "shape", ()))) for arg in step.args])

    def __str__(self) -> str:
        spans = [
            ", ".join(f"{span.start}:{span.stop}" for span in region) for region in self.regions if region
        ]
        return " and ".join(f"[{span}]" for span in spans)

    def cut(self, size: int, kept: slice, most_axes: int | None) -> Part:
        """With `kept` of the axes that have this size."""
        known, regions = {}, []
        for arg, region in zip(self.step.args, self.regions):
            axes = [axis for axis, span in enumerate(region) if len(span) == size][:most_axes]
            key = tuple(kept if axis in axes else slice(None) for axis in range(len(region)))
            known[id(arg)] = (placement(arg) or NUMPY).from_numpy(on_host(arg)[key]) if axes else arg
            regions.append(tuple(span[own] for span, own in zip(region, key)))
        args = [known[id(arg)] for arg in self.step.args]
        backend = next(filter(None, (placement(arg) for arg in args if is_array_value(arg))), NUMPY)
        with use_backend(backend), Frame(backend):
            return Part(self.step._replace(args=args, outputs=self.step.run(args)), regions)

    def smaller(self) -> Iterator[Part]:
        """Many ops refuse these, or lose the fault."""
        shapes = [list(map(len, region)) for region in self.regions]
        for size in sorted({size for shape in shapes for size in shape if size > 1}, reverse=True):
            middle, is_repeated = size // 2, any(shape.count(size) > 1 for shape in shapes)
            for kept in [slice(_SMALL - 1)] * (middle >= _SMALL) + [slice(middle), slice(middle, None)]:
                for most_axes in [None, 1][: 1 + is_repeated]:
                    try:
                        part = self.cut(size, kept, most_axes)
                    except Exception:
                        continue
                    yield part


def shrunk(step: Step, is_faulty: Callable[[Step], bool]) -> Part:
    part = Part.whole(step)
    if "at" in step.params or "shape" in step.params:
        return part
    while _size(part.step) > _SMALL and (
        found := next((p for p in part.smaller() if is_faulty(p.step)), None)
    ):
        part = found
    return part


def _array_source(array: Host) -> str:
    if array.size <= _MOST_WRITTEN and array.size:
        return f"np.array({array.tolist()!r}, {array.dtype.name!r})"
    known = array.real[np.isfinite(array)].astype(np.float64)
    low, high = (known.min(), known.max()) if known.size else (0, 1)
    return f"rng.uniform({low:.6g}, {high:.6g}, {array.shape}).astype({array.dtype.name!r})"


class _Source:
    """Stands in a tree for the text that it prints as."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __repr__(self) -> str:
        return self.text


def _custom_call(step: Step, operands: list[str]) -> tuple[list[str], str]:
    name = step.name if step.name.isidentifier() and not keyword.iskeyword(step.name) else "custom_function"
    call = getattr(step.params["rules"].primal, "__self__", None)
    note = [f"# Define or import {name} here."]
    if not hasattr(call, "owner"):  # It was batched, or recorded in a loop.
        return note, f"{name}({', '.join(operands[len(operands) - step.params['rules'].arity :])})"
    assert call is not None
    leaves = list(call.arguments.others)
    for number, operand in zip(call.arguments.positions, operands):
        leaves[number] = _Source(operand)
    args = list(map(repr, call.arguments.structure.unflatten(leaves)))
    for number in sorted(call.fixed):
        args.insert(number, repr(call.fixed[number]))
    module = getattr(call.owner, "__module__", "__main__")
    if module != "__main__" and getattr(sys.modules.get(module), name, None) is call.owner:
        note = [f"from {module} import {name}"]
    return note, f"{name}({', '.join(args)})"


def _call(step: Step, operands: list[str]) -> tuple[list[str], str]:
    """The lines that a call needs before it, and the call."""
    if step.primitive is custom_call:
        return _custom_call(step, operands)
    if (isinstance(step.primitive, Elementwise) or step.name == "matmul") and hasattr(xp, step.name):
        return [], f"xg.xp.{step.name}({', '.join(operands)})"
    params = [f"{key}={None if key == 'backend' else value!r}" for key, value in step.params.items()]
    imports = ["from numpy import dtype"] * any("dtype(" in param for param in params)
    imports.append("from xpgrad.testing.checking.reproducer import primitive")
    return imports, f"primitive({', '.join([repr(step.name), *operands, *params])})"


def script(step: Step, cell: Runner, order: int) -> str:
    excerpt = alone(step, derivatives=order > 0)
    names = {key: f"x{number}" for number, (key, _) in enumerate(excerpt.taken)}
    operands = [
        names.get(id(arg)) or (f"np.{arg.dtype.name}({arg.item()!r})" if is_array_value(arg) else repr(arg))
        for arg in step.args
    ]
    imports, call = _call(step, operands)
    arrays = [f"{names[key]} = {_array_source(on_host(value))}" for (key, _), value in excerpt.taken.items()]
    if any("rng." in line for line in arrays):
        arrays.insert(0, "rng = np.random.default_rng(0)  # stand-ins for large operands")
    backend, engine = cell.backend, getattr(cell.engine, "name", "")
    is_default = backend is backend.on(backend.xp.asarray(0).device)
    options = [f"backends=[{backend.name if is_default else str(backend)!r}]"]
    if order:
        known = isinstance(engine, str) and engine.lower() in engine_names()
        options += [f"argnums={tuple(excerpt.argnums)}", f"engines=[{repr(engine) if known else 'engine'}]"]
        imports += [] if known else ["# Define or import engine here."]
    options += [f"modes=[{'compiled' if cell.compiled else 'eager'!r}]", f"order={order}"]
    function = f"lambda {', '.join(names.values())}: {call}"
    check = f"xg.check_grads({', '.join([function, *names.values(), *options])})"
    special = (
        ["from numpy import inf, nan"]
        if any(word in line for line in (*arrays, call) for word in ("inf", "nan"))
        else []
    )
    return "\n".join(["import numpy as np", "import xpgrad as xg", *special, *imports, *arrays, check])
