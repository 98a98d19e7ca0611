"""Generating code for kernels as they are rendered, a few at a time."""

from __future__ import annotations

from collections.abc import Callable

from xpgrad.compiler.disk_cache import digest
from xpgrad.compiler.llvm import machine
from xpgrad.compiler.llvm.pool import pool
from xpgrad.compiler.llvm.render import Rendered, module_text
from xpgrad.compiler.llvm.workshop import Workshop

# About ten milliseconds of work: well above the cost of starting a module, yet threads finish together.
_BATCH_CHARACTERS = 6000


class Batches:
    """No kernel is compiled twice: equal ones have one name, by which code from earlier programs is found."""

    def __init__(self, shop: Workshop) -> None:
        self._shop = shop
        self._code: dict[str, machine.Code | None] = {}
        self._waiting: dict[str, Rendered] = {}
        self._needs_pool = pool.cache_info().currsize == 0

    def add(self, function: Rendered, *, shared: bool) -> str:
        name = "kernel_" + digest(function.body, *sorted(function.declarations))
        if name not in self._code and self._code.setdefault(name, machine.kernels.get(name)) is None:
            if function.is_common:
                # Other graphs will look for it on disk by its text alone.
                self._shop.start(*self._job({name: function}))
            else:
                if self._is_full():
                    self._shop.start(*self._job(self._waiting))
                    self._waiting = {}
                self._waiting[name] = function
        if shared and self._needs_pool:
            self._needs_pool = False
            self._shop.start(pool)
        return name

    def _is_full(self) -> bool:
        """Each batch compiles again the definitions that its kernels share, so those must be a small part."""
        functions = self._waiting.values()
        shared = set[str]().union(*[function.declarations for function in functions])
        own = sum([len(function.body) for function in functions])
        return own >= max(_BATCH_CHARACTERS, 2 * sum(map(len, shared)))

    def _job(self, functions: dict[str, Rendered]) -> tuple[Callable[[], None], int]:
        text, names = module_text(functions), list(functions)
        return lambda: self._code.update(dict.fromkeys(names, machine.Code(text, names))), len(text)

    def finish(self) -> dict[str, machine.Code]:
        if self._waiting:
            self._shop.leave(*self._job(self._waiting))
        self._shop.finish()
        found = {name: code for name, code in self._code.items() if code is not None}
        machine.kernels.update(found)
        return found
