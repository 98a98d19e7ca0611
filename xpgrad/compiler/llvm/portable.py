"""LLVM through llvmlite's public binding, which works on every system."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding

binding.initialize_native_target()
binding.initialize_native_asmprinter()

# llvmlite would close these if they were collected, except while the interpreter shuts down.
_engines: dict[int, tuple[Any, Any]] = {}


def host() -> tuple[str, str, str]:
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system; the processor's name then implies them.
        features = ""
    return binding.get_process_triple(), binding.get_host_cpu_name(), features


def target_machine(processor: tuple[str, str, str], *, optimise: bool = True, for_image: bool = False) -> Any:
    triple, name, features = processor
    model = {"reloc": "pic", "codemodel": "small"} if for_image else {"jit": True}
    return binding.Target.from_triple(triple).create_target_machine(
        cpu=name, features=features, opt=2 if optimise else 0, **model
    )


def emit(text: str, processor: tuple[str, str, str], *, optimise: bool, for_image: bool = True) -> bytes:
    """An object file: one for `elf.link`, or else for `load`."""
    # A context keeps every constant that it has seen, so the shared one would only grow.
    with (
        target_machine(processor, optimise=optimise, for_image=for_image) as machine,
        binding.create_context() as context,
        binding.parse_assembly(text, context) as module,
    ):
        module.triple = machine.triple
        return bytes(machine.emit_object(module))


def load(
    data: bytes, names: Sequence[str], processor: tuple[str, str, str]
) -> tuple[dict[str, int], Callable[[], object]]:
    """The address of each function, and what frees them. Nothing else does, even as Python shuts down."""
    machine, context = target_machine(processor), binding.create_context()
    module = binding.parse_assembly("", context)
    module.triple = machine.triple
    engine = binding.create_mcjit_compiler(module, machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(data))
    engine.finalize_object()
    addresses = {name: engine.get_function_address(name) for name in names}
    assert all(addresses.values()), "the object lacks a function"
    _engines[id(engine)] = engine, context

    def free() -> None:
        for resource in _engines.pop(id(engine)):
            resource.close()

    return addresses, free
