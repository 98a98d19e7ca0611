"""One call of a device program: where each buffer is, and the actions that work on them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.base import DType
from xpgrad.compiler.device.runtime import Memory, Runtime, Stream
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Graph, Node
from xpgrad.core.values import ON_HOST, Shape, Value
from xpgrad.errors import IndexingError, XpgradError


class Window(NamedTuple):
    """An array that starts `offset` bytes from a slot's pointer. `strides` count bytes."""

    slot: int
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType
    on_host: bool


class Call:
    """A slot holds a pointer: some memory, and a byte offset into it. The host's memory is NumPy bytes."""

    __slots__ = ("graph", "held", "runtime", "slots", "stream")

    def __init__(
        self, runtime: Runtime, stream: Stream, slots: list[tuple[Memory, int]], graph: Graph
    ) -> None:
        self.runtime = runtime
        self.stream = stream
        self.slots = slots
        # The graph whose lines errors name.
        self.graph = graph
        self.held: dict[int, Any] = {}

    def array(self, window: Window) -> Value:
        slot, offset, shape, strides, dtype, on_host = window
        if 0 in shape:
            return np.empty(shape, dtype) if on_host else self.runtime.empty(shape, dtype)
        memory, start = self.slots[slot]
        if on_host:
            return np.ndarray(shape, dtype, memory, start + offset, strides)
        return self.runtime.view(memory, start + offset, shape, strides, dtype)

    def value(self, window: Window) -> Value:
        return self.array(window)[()] if window.on_host else self.array(window)

    def write(self, window: Window, value: Value) -> None:
        backend, from_host = self.runtime.backend, type(value) in ON_HOST
        if 0 in window.shape:
            return
        if from_host != window.on_host:
            value = backend.from_numpy(value) if from_host else backend.to_numpy(value)
        self.array(window)[...] = value

    def line(self, source: int | None) -> str:
        return "" if source is None else self.graph.all_nodes[source].where

    def raise_if_failed(self) -> None:
        if self.stream.failed():
            raise IndexingError("An index is out of range.")


Action: TypeAlias = Callable[[Call], None]


def launch(
    runtime: Runtime, kernel: Any, groups: int, group: tuple[int, int], places: Sequence[tuple[int, int, int]]
) -> Action:
    """A place is a slot, an offset, and the size of a host value there or else 0."""
    word = runtime.word

    def run(call: Call) -> None:
        arguments, slots = [], call.slots
        for slot, offset, size in places:
            memory, start = slots[slot]
            if size:
                start += offset
                arguments.append(word(int.from_bytes(memory[start : start + size], "little", signed=True)))
            else:
                arguments += memory, word(start + offset)
        call.stream.launch(kernel, groups, group, arguments)

    return run


def checking(action: Action) -> Action:
    def run(call: Call) -> None:
        action(call)
        call.stream.mark_check()

    return run


def library(node: Node, source: int | None, operands: Sequence[Any], results: Sequence[Window]) -> Action:
    """An op that NumPy or the device's library runs. An operand is a `Window` or a literal."""
    node = node._replace(where="")
    uses_device = any(type(x) is Window and not x.on_host for x in (*operands, *results))
    is_product = node.primitive is ops.matmul and not results[0].on_host

    def work(call: Call) -> None:
        args = [call.value(x) if type(x) is Window else x for x in operands]
        if is_product:
            return call.runtime.matmul(args[0], args[1], call.array(results[0]))
        made = node.run(args, plain=True)
        for window, result in zip(results, made):
            call.write(window, result)
        if node.primitive.holds_resources:
            call.held[id(node)] = made

    def run(call: Call) -> None:
        if uses_device:
            call.stream.hand_over()
        try:
            if transfers.is_watched():
                with transfers.charged_to(call.line(source)):
                    work(call)
            else:
                work(call)
        except XpgradError as error:
            error.where = call.line(source) or error.where
            raise

    return run


def host_copy(target: Window, source: Any) -> Action:
    def run(call: Call) -> None:
        if type(source) is Window and not source.on_host:
            call.stream.hand_over()
        call.write(target, call.array(source) if type(source) is Window else source)

    return run


class Pointer(NamedTuple):
    """`slot` starts `offset` bytes from the pointer in `target`, and moves `step` bytes after each pass."""

    slot: int
    target: int
    offset: int
    step: int


def repeat(
    count: int | None,
    body: Sequence[Action],
    pointers: Sequence[Pointer],
    swaps: Sequence[tuple[int, int]],
    flag: Window | None,
    source: int | None,
) -> Action:
    moving = [(pointer.slot, pointer.step) for pointer in pointers if pointer.step]

    def holds(call: Call, flag: Window) -> bool:
        if flag.on_host:
            return bool(call.value(flag))
        call.stream.hand_over()
        with transfers.charged_to(call.line(source)):
            found = call.runtime.backend.to_numpy(call.array(flag))
        call.raise_if_failed()  # After a bad index the loop might never end.
        return bool(found)

    def run(call: Call) -> None:
        slots = call.slots
        for slot, target, offset, _ in pointers:
            slots[slot] = slots[target][0], slots[target][1] + offset
        for _ in itertools.count() if count is None else range(count):
            if flag is not None and not holds(call, flag):
                break
            for action in body:
                action(call)
            for slot, step in moving:
                slots[slot] = slots[slot][0], slots[slot][1] + step
            for first, second in swaps:
                slots[first], slots[second] = slots[second], slots[first]

    return run
