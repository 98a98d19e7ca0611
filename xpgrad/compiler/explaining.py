"""`jit(f).explain`: what a call would run, and why."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from xpgrad.backends import transfers
from xpgrad.backends.memory import in_units
from xpgrad.compiler.admission import NEW_SHAPES, SHARED_MEMORY
from xpgrad.compiler.differences import argument_names, guard_text, traits
from xpgrad.compiler.executables import executable_for
from xpgrad.compiler.kinds import Call, Key, Tree
from xpgrad.compiler.steps import Text, ops_text, program_of, source_of, steps_of
from xpgrad.compiler.undoing import undone
from xpgrad.compiler.variant import CannotCompile, GuardFailed, Variant
from xpgrad.core.frames import current_frame
from xpgrad.core.values import Spec
from xpgrad.errors import UnsupportedError

if TYPE_CHECKING:
    from xpgrad.compiler.jit import Jitted

_MOST_LISTED = 12
_NOUNS = {"kernel": "kernel", "library": "library call", "loop": "loop", "op": "op", "host": "host op"}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(items: Sequence[str], indent: str = "  ") -> Iterator[str]:
    yield from (indent + item for item in items[:_MOST_LISTED])
    if len(items) > _MOST_LISTED:
        yield f"{indent}and {len(items) - _MOST_LISTED:,} more"


def _steps(variant: Variant) -> Iterator[str]:
    steps = steps_of(variant)
    counts = Counter(step.kind for step in steps)
    kinds = (
        ["op"] if program_of(variant) is None else ["kernel", "library", "loop", *{"host"} & counts.keys()]
    )
    first, *rest = (_counted(counts[kind], _NOUNS[kind]) for kind in kinds)
    note = f"{variant.executable.kernels} distinct" if rest else "replayed one by one"
    yield ", ".join([f"Steps: {first} ({note})", *rest])
    for step in steps:
        indent = "  " * (step.depth + 1)
        if step.kind == "kernel":
            yield f"{indent}kernel, {step.description}: {ops_text(step.ops) or 'copy'}"
        else:
            yield indent + ("loop: " if step.kind == "loop" else "") + step.description
        yield from _listed([f"{line}  {source_of(line)}".rstrip() for line in step.lines], indent + "    ")


def _arrays(title: str, atoms: Sequence[Any]) -> str:
    size = sum(math.prod(atom.shape) * atom.dtype.itemsize for atom in atoms)
    specs = Counter(str(Spec(tuple(atom.shape), atom.dtype)) for atom in atoms)
    listing = f": {ops_text(specs.elements())}" if atoms else ""
    return f"  {_counted(len(atoms), title)}, {in_units(size)}{listing}"


def _buffers(variant: Variant) -> Iterator[str]:
    graph, constants = variant.graph, len(variant.constants)
    yield "Buffers:"
    yield _arrays("constant", graph.inputs[:constants])
    yield _arrays("input", graph.inputs[constants:])
    yield _arrays("output", graph.outputs)
    if variant.updates_in_place:
        yield f"  {_counted(variant.updates_in_place, 'cell')} may be updated in place"
    if (program := program_of(variant)) is not None:
        largest = sorted(program.buffers, key=lambda buffer: -buffer.size)
        listing = ops_text(f"{buffer.dtype}[{buffer.size}]" for buffer in largest)
        count = f"{len(largest):,} temporar{'y' if len(largest) == 1 else 'ies'}"
        shared = program.arena_bytes - min((own.offset for own in largest), default=program.arena_bytes)
        yield f"  {count}, sharing {in_units(shared)}{listing and ': '}{listing}"


def _guards(variant: Variant) -> Iterator[str]:
    yield f"Guards: {len(variant.path) or 'none'}"
    yield from _listed([" is ".join(guard_text(variant, *guard)) for guard in enumerate(variant.path)])


def _arguments(call: Call, key: Key) -> Iterator[str]:
    yield f"Arguments: {len(call.leaves) or 'none'}"
    described = (", ".join(f"{topic} {text}" for topic, text in traits(seen).items()) for seen in key[2:])
    yield from _listed([f"{name}: {text}" for name, text in zip(argument_names(call), described)])


def _fitting(variants: Sequence[Variant], call: Call) -> tuple[Variant | None, list[bytes]]:
    """The variant that the call would run, or else the path that its guards take."""
    path: list[bytes] = []
    for variant in variants:
        if variant.may_begin(path) and (inputs := variant.inputs(call)) is not None:
            try:
                if variant.path:
                    variant.outputs(inputs, variant.executable)
            except GuardFailed as failure:
                path = failure.path
            else:
                return variant, path
    return None, path


def _forecast(jitted: Jitted, call: Call, key: Key) -> tuple[str, Variant | None]:
    """What the call would do, and any variant that it would run."""
    kind = jitted._kinds.get(key)
    variant, path = _fitting([] if kind is None else kind.variants, call)
    verdict = "This call runs a variant that has been traced."
    if variant is None:
        difference = jitted._difference(call, key, path)
        if reason := jitted._obstacle(key) or (not jitted._admission.would_admit(call) and NEW_SHAPES):
            return f"This call would run eagerly because {reason}.\nNo variant fits: {difference}.", None
        verdict = f"This call would be traced because {difference}."
        try:
            with undone(call.roots):
                variant = Variant(jitted._function, call)
        except CannotCompile as refusal:
            return f"This call would run eagerly because {refusal}.", None
        if variant.compile():
            jitted._compiled_ahead = executable_for(variant.graph)
    if variant.writes_to_shared_memory(call):
        return f"This call would run eagerly because {SHARED_MEMORY}.", None
    return verdict, variant


def explain(jitted: Jitted, tree: Tree) -> str:
    if current_frame() is not None:
        raise UnsupportedError("Inside a transform jit compiles nothing of its own. Call explain outside it.")
    call, key = jitted._describe(*tree)
    with transfers.explicit():
        (verdict, variant), stats = _forecast(jitted, call, key), jitted.stats
    counts = (stats.traces, "trace"), (stats.compiles, "compile"), (stats.eager_calls, "eager call")
    lines = [f"jit({jitted._name}): {', '.join(_counted(*count) for count in counts)}", verdict]
    if jitted._why_traced:
        lines.append(f"It last traced because {jitted._why_traced}.")
    if jitted._why_eager:
        lines.append(f"It last ran eagerly because {jitted._why_eager}.")
    lines += _arguments(call, key)
    if variant is not None:
        lines += [*_steps(variant), *_buffers(variant), *_guards(variant)]
    return Text("\n".join(lines))
