"""The base class of layers and models."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from xpgrad.advice import Absent
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.cells import Cell, Stateful, backend_of_state, children, unwrapped, walk, write_all
from xpgrad.core.frames import current_frame, following
from xpgrad.core.handle import Handle
from xpgrad.core.operands import is_array, unbox
from xpgrad.core.values import Tracer
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from xpgrad.nn import printing
from xpgrad.nn.cells import Buffer, Parameter, Switch
from xpgrad.nn.state import IncompatibleKeys, prepare_load, state_cells

__all__ = ["Buffer", "Module", "Parameter", "state_cells"]

# The modules whose `train` is running. A child may hold its parent.
_switching: ContextVar[frozenset[int]] = ContextVar("xpgrad_switching", default=frozenset())


def _joined(prefix: str, path: str) -> str:
    return f"{prefix}.{path}" if prefix and path else prefix or path


def _nearest_modules(node: object, path: str, above: set[int]) -> Iterator[tuple[str, Module]]:
    for key, child in children(node):
        part, name = unwrapped(child), _joined(path, str(key))
        if id(part) not in above:
            if isinstance(part, Module):
                yield name, part
            else:
                yield from _nearest_modules(part, name, above | {id(part)})


class Module(Stateful):
    """A plain class with `forward`. Its cells are found in attributes, lists, tuples and dicts."""

    training = Switch()
    to, cuda, cpu = (Absent('Write model = xg.to(model, "cupy"), or name another backend.') for _ in range(3))
    zero_grad = Absent("Gradients do not add up: xg.grad returns new ones.")
    # The buffers that are None for now, and whether each is persistent.
    _empty_buffers: tuple[tuple[str, bool], ...] = ()
    # The plain attributes that were given a handle under `jit`.
    _kept_handles: tuple[str, ...] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here rather than in `__init__`, which a subclass need not call.
        module = super().__new__(cls)
        vars(module)["_training"] = True
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        old, is_numbers = vars(self).get(name), is_array(value) or isinstance(value, (int, float))
        if isinstance(old, Buffer) and value is None:
            self.register_buffer(name, None, old.persistent)
        elif old is None and is_numbers and name in (empty := dict(self._empty_buffers)):
            self.register_buffer(name, value, empty[name])
        elif not isinstance(old, Cell) or not is_numbers:
            self._note_kept_handles(name, value)
            super().__setattr__(name, value)
        elif isinstance(old, Parameter):
            raise ArgumentTypeError(
                f"{name!r} is a Parameter, and a plain array in its place would no longer be trained. "
                f"Assign to {name}.value, or wrap the array in nn.Parameter."
            )
        else:
            old.value = value

    def _note_kept_handles(self, name: str, value: Any) -> None:
        """Make `jit` trace once more, which raises if the next call reads what this one kept.

        A hidden state or a cache in a plain attribute would otherwise stay at its first value.
        """
        frame = current_frame()
        if frame is None or not frame.shared.fixes_captures or name in self._kept_handles:
            return
        if any(type(leaf) is Handle for leaf in trees.flatten(value)[0]):
            frame.watch(self, "_kept_handles")
            self._kept_handles += (name,)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} needs a forward method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current_frame() is None and any(
            type(arg) is Handle and isinstance(unbox(arg), Tracer) for arg in args
        ):
            raise UnsupportedError(
                "A module was called in a thread that does not see the running transform, so its parameters "
                "would get no derivative. Run the thread's work through contextvars.copy_context().run."
            )
        self._note_use()
        with following(backend_of_state(self)):
            return self.forward(*args, **kwargs)

    # Adding parts by name

    def _attach(self, name: str, part: Any) -> None:
        if not isinstance(name, str) or not name or "." in name or name == "_training":
            raise ArgumentValueError(f"The name of a part is a string with no dot in it, not {name!r}.")
        if hasattr(type(self), name):
            raise ArgumentValueError(
                f"{type(self).__name__} already has a member {name!r}. Use another name."
            )
        vars(self)[name] = part

    def add_module(self, name: str, module: Any) -> None:
        if module is not None and not callable(module):
            raise ArgumentTypeError(f"{name!r} is a {type(module).__name__}, not a module.")
        self._attach(name, module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if param is not None and not isinstance(param, Parameter):
            raise ArgumentTypeError(f"{name!r} is a {type(param).__name__}. Wrap it in nn.Parameter.")
        self._attach(name, param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        self._attach(name, None if tensor is None else Buffer(tensor, persistent=persistent))
        if tensor is None and (name, persistent) not in self._empty_buffers:
            self._empty_buffers = tuple((dict(self._empty_buffers) | {name: persistent}).items())

    # Finding them

    def _attached(self) -> Iterator[tuple[str, Module]]:
        return _nearest_modules(self, "", {id(self)})

    def _named(self, kind: type, prefix: str, recurse: bool = True) -> Iterator[tuple[str, Any]]:
        skipped = set() if recurse else {id(child) for child in self.children()}
        found = walk(self, "", skipped)
        return ((_joined(prefix, path), part) for path, part in found if isinstance(part, kind))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        first: dict[int, tuple[str, Module]] = {}
        for name, child in self._attached():
            first.setdefault(id(child), (name, child))
        return iter(first.values())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, Module]]:
        return self._named(Module, prefix)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Parameter]]:
        return self._named(Parameter, prefix, recurse)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters("", recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Buffer]]:
        return self._named(Buffer, prefix, recurse)

    def buffers(self, recurse: bool = True) -> Iterator[Buffer]:
        return (buffer for _, buffer in self.named_buffers("", recurse))

    # Changing all of them

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` once on each module, the inner ones first."""
        seen: set[int] = set()

        def visit(module: Module) -> None:
            if id(module) not in seen:
                seen.add(id(module))
                for child in module.children():
                    visit(child)
                fn(module)

        visit(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if mode not in (True, False):
            raise ArgumentTypeError(f"train takes True or False, not {mode!r}.")
        self.training = mode
        # Through each child's own `train`, which may keep part of it in evaluation mode.
        token = _switching.set(above := _switching.get() | {id(self)})
        try:
            for child in self.children():
                if id(child) not in above:
                    child.train(mode)
        finally:
            _switching.reset(token)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def _floats_as(self, name: str) -> Self:
        cells = [cell for cell in (*self.parameters(), *self.buffers()) if cell.dtype.kind == "f"]
        write_all({cell: ops.convert(cell._read(), np.dtype(name)) for cell in cells})
        return self

    def half(self) -> Self:
        return self._floats_as("float16")

    def float(self) -> Self:
        return self._floats_as("float32")

    def double(self) -> Self:
        return self._floats_as("float64")

    def state_dict(self, *, prefix: str = "") -> dict[str, Any]:
        """Every parameter and persistent buffer by path, as arrays that will not change."""
        return {prefix + key: cell.value for key, cell in state_cells(self).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy arrays of any backend, or PyTorch's tensors, into the cells: all of them or none.

        Each takes its cell's dtype and backend. One key is enough for a tied cell. Without `strict`, keys
        that only one side has are returned as `missing_keys` and `unexpected_keys`.
        """
        writes, keys = prepare_load(self, state_dict, strict)
        write_all(writes)
        return keys

    # Printing

    def extra_repr(self) -> str:
        """What `repr` shows between the brackets."""
        return printing.settings(self)

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        return printing.outline(self)

    def summary(self) -> str:
        """A table of the modules with their parameters' counts and shapes, and the totals."""
        return printing.summary(self)
