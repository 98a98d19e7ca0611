"""Turning LLVM IR into code that runs in this process."""

from __future__ import annotations

import functools
import hashlib
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import binding

# Held during every call into LLVM, so that a forked child never inherits one halfway through.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:32]


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def registers(self) -> int:
        """How many vector registers it has."""
        return 32 if self.vector_bytes == 64 or self.triple.startswith(("aarch64", "arm64")) else 16

    def target_machine(self, *, optimise: bool = True) -> Any:
        target = binding.Target.from_triple(self.triple)
        return target.create_target_machine(
            cpu=self.name, features=self.features, opt=2 if optimise else 0, jit=True
        )


@functools.cache
def host() -> Processor:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system; the processor's name then implies them.
        features = ""
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)


# The engine and context of each `Code` that has gone. The collector may run anywhere, so they wait
# here until the lock is next held.
_unused: list[tuple[Any, Any]] = []


def _free_unused() -> None:
    while _unused:
        engine, context = _unused.pop()
        engine.close()
        context.close()


class Code:
    """Machine code for some functions, which lives as long as this object does.

    Kernels are written vectorised and hoisted, so only LLVM's code generator runs, not its optimiser.
    """

    def __init__(self, text: str, names: Sequence[str], *, optimise: bool = True) -> None:
        with lock:
            _free_unused()
            machine = host().target_machine(optimise=optimise)
            # A context keeps every constant that it has seen, so the shared one would only grow.
            context = binding.create_context()
            module = binding.parse_assembly(text, context)
            module.triple = machine.triple
            engine = binding.create_mcjit_compiler(module, machine)
            engine.finalize_object()
            self.addresses: dict[str, int] = {name: engine.get_function_address(name) for name in names}
        self._owned = engine, context
        self._retire = weakref.finalize(self, _unused.append, self._owned)
        self._retire.atexit = False

    def keep_for_good(self) -> None:
        """For code that other threads may still be running while the interpreter shuts down."""
        self._retire.detach()
        for resource in self._owned:
            resource.detach()
