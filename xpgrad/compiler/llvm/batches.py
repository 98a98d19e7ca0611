"""Generating code for kernels as they are rendered, a few at a time."""

from __future__ import annotations

from functools import partial

from xpgrad.compiler.disk_cache import digest
from xpgrad.compiler.llvm import machine
from xpgrad.compiler.llvm.pool import pool
from xpgrad.compiler.llvm.render import Rendered, module_text
from xpgrad.compiler.llvm.workshop import Workshop

# About ten milliseconds of work: well above the cost of starting a module, yet threads finish together.
_BATCH_CHARACTERS = 6000


class Batches:
    """Kernels are numbered as they come. Equal ones have one number, and none is compiled twice."""

    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._numbers: dict[str, int] = {}
        self._code: dict[str, machine.Code] = {}
        self._waiting: dict[str, Rendered] = {}
        self._characters = 0
        self._has_pool = pool.cache_info().currsize > 0

    def add(self, function: Rendered, *, shared: bool) -> int:
        if shared and not self._has_pool:
            self._has_pool = True
            self._shop.start(pool)
        name = "kernel_" + digest(function.body, *sorted(function.declarations))
        if name not in self._numbers:
            self._numbers[name] = len(self._numbers)
            if (code := machine.kernels.get(name)) is not None:
                self._code[name] = code
            elif function.words:
                # It takes its shapes as words, so other graphs will look for it on disk by its text alone.
                self._shop.start(partial(self._compile, {name: function}))
            else:
                self._queue(name, function)
        return self._numbers[name]

    def _queue(self, name: str, function: Rendered) -> None:
        if self._characters >= _BATCH_CHARACTERS:
            self._shop.start(partial(self._compile, self._waiting))
            self._waiting, self._characters = {}, 0
        self._waiting[name] = function
        self._characters += len(function.body)

    def _compile(self, functions: dict[str, Rendered]) -> None:
        if functions:
            self._code.update(dict.fromkeys(functions, machine.Code(module_text(functions), list(functions))))

    def finish(self) -> list[tuple[machine.Code, str]]:
        self._shop.finish(partial(self._compile, self._waiting))
        machine.kernels.update(self._code)
        return [(self._code[name], name) for name in self._numbers]
