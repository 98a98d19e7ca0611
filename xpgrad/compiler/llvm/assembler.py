"""From a graph to a program: the passes in order, then the runner's words."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

from xpgrad.compiler import buffers
from xpgrad.compiler.decompose import FOR_KERNELS
from xpgrad.compiler.kernel import Buffer, LibraryCall, Plan, Repeat, Step, Strided, all_steps
from xpgrad.compiler.llvm import element_ops, machine, runner
from xpgrad.compiler.llvm.batches import Batches
from xpgrad.compiler.llvm.loop_schedule import Scheduled
from xpgrad.compiler.llvm.program import (
    KERNEL,
    LIBRARY,
    POLL,
    POOL_STATE,
    SHARE,
    LibraryOp,
    Program,
    Window,
)
from xpgrad.compiler.llvm.render import Rendered, render, render_product
from xpgrad.compiler.llvm.schedule import Generated, likely_tiles, schedule
from xpgrad.compiler.llvm.workshop import Workshop
from xpgrad.compiler.lower import lower
from xpgrad.compiler.overwriting import overwritable
from xpgrad.compiler.simplify import simplify
from xpgrad.compiler.summary import BufferSummary, StepSummary, numbered, numbers_of
from xpgrad.core.graph import Graph

# A loop with no limit returns to Python this often, so that Ctrl-C can end it.
_PASSES_BETWEEN_POLLS = 1024


def plan_for(graph: Graph, processor: machine.Processor) -> Plan:
    plan = lower(simplify(graph, FOR_KERNELS), element_ops.cost)
    return plan._replace(steps=schedule(buffers.tidy(plan.steps), processor))


class _Assembler:
    """A place in memory is a slot and a byte offset from its pointer."""

    def __init__(self, plan: Plan, graph: Graph, batches: Batches) -> None:
        self.graph = graph
        self.functions: dict[Generated, tuple[str, Rendered]] = {}
        self.kernel_numbers: dict[str, int] = {}
        generated = [step for step in all_steps(plan.steps) if isinstance(step, Generated)]
        # Loops last, since the others take LLVM longest.
        for step in sorted(generated, key=lambda step: isinstance(step, Scheduled)):
            self.functions[step] = batches.add(function := render(step), shared=step.chunks > 1), function
        self.offsets, arena_bytes = buffers.place(plan.steps)
        self.arena = runner.FIRST_ARRAY
        self.slots = {
            buffer: number for number, buffer in enumerate([*plan.inputs, *plan.outputs], self.arena + 1)
        }
        self.slot_count = self.arena + 1 + len(self.slots)
        self.words = [0]
        self.program = Program(
            self.words,
            links=[],
            kernels=[],
            library=[],
            arena_bytes=runner.SCRATCH_BYTES + arena_bytes,
            overwritable=overwritable(plan),
            steps=[],
            buffers=[
                BufferSummary(buffer.dtype.name, buffer.size, runner.SCRATCH_BYTES + offset)
                for buffer, offset in self.offsets.items()
            ],
        )
        self.steps(plan.steps, 0)
        self.instruction(runner.END)
        self.words[0] = self.slot_count
        code = batches.finish()
        self.program.kernels.extend((code[name], name) for name in self.kernel_numbers)

    def instruction(self, *words: int, links: Sequence[tuple[int, int]] = ()) -> None:
        """The addresses that `links` ask for come before `words`."""
        self.program.links.extend((word, *link) for word, link in enumerate(links, len(self.words) + 1))
        self.words += [1 + len(links) + len(words), *[0] * len(links), *words]

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def place(self, buffer: Buffer, element: int = 0) -> tuple[int, int]:
        storage, offset = buffer.storage, element * buffer.dtype.itemsize
        if storage.temporary:
            return self.arena, runner.SCRATCH_BYTES + self.offsets[storage] + offset
        return self.slots[storage], offset

    def steps(self, steps: Sequence[Step], depth: int) -> None:
        summaries = self.program.steps
        for step in steps:
            start = len(self.words)
            if isinstance(step, Generated):
                number = self.kernel(step)
                span = depth, start, len(self.words)
                summaries.append(
                    StepSummary("kernel", step.describe(), *span, numbers_of(step.nodes), number, step.chunks)
                )
            elif isinstance(step, LibraryCall):
                self.library(step)
                span = depth, start, len(self.words)
                summaries.append(
                    StepSummary("library", step.node.primitive.name, *span, numbers_of([step.node]))
                )
            elif isinstance(step, Repeat):
                position = len(summaries)
                self.repeat(step, depth)
                span = depth, start, len(self.words)
                summaries.insert(position, StepSummary("loop", step.describe(), *span, ()))

    def kernel(self, kernel: Generated) -> int:
        name, function = self.functions[kernel]
        number = self.kernel_numbers.setdefault(name, len(self.kernel_numbers))
        operands = [word for operand in function.operands for word in self.place(*operand)]
        operands += function.words
        if kernel.chunks == 1:
            self.instruction(*operands, links=[(KERNEL, number)])
        else:
            self.instruction(kernel.chunks, *operands, links=[(SHARE, 0), (POOL_STATE, 0), (KERNEL, number)])
        return number

    def window(self, array: Strided) -> Window:
        buffer, unit = array.buffer, array.buffer.dtype.itemsize
        strides = tuple([stride * unit for stride in array.strides])
        return Window(
            *self.place(buffer), buffer.size * unit, array.offset * unit, array.shape, strides, buffer.dtype
        )

    def library(self, call: LibraryCall) -> None:
        source = int(call.node.where) if call.node.where else None
        node = call.node._replace(where="" if source is None else self.graph.all_nodes[source].where)
        operands = [self.window(x) if type(x) is Strided else x for x in call.operands]
        self.call_back(LIBRARY, len(self.program.library))
        self.program.library.append(LibraryOp(node, operands, list(map(self.window, call.results)), source))

    def call_back(self, kind: int, number: int = 0) -> None:
        self.instruction(runner.SET, runner.STATUS, runner.STATUS, runner.IN_LIBRARY)
        self.instruction(links=[(kind, number)])

    def repeat(self, loop: Repeat, depth: int) -> None:
        remaining, spare = self.new_slot(), self.new_slot()
        # The status is 0 for as long as the plan runs.
        self.instruction(runner.SET, remaining, runner.STATUS, loop.count or _PASSES_BETWEEN_POLLS)
        for cursor in loop.cursors:
            self.slots[cursor.pointer] = self.new_slot()
            self.instruction(runner.SET, self.slots[cursor.pointer], *self.place(cursor.target, cursor.start))
        top = len(self.words)
        if loop.flag is not None:
            self.instruction(runner.SKIP, self.slots[loop.flag], 0)
        exit_word = len(self.words) - 1
        self.steps(loop.body, depth + 1)
        for cursor in loop.cursors:
            if cursor.step:
                self.instruction(
                    runner.SET, self.slots[cursor.pointer], *self.place(cursor.pointer, cursor.step)
                )
        for carry in loop.carries:
            first, second = self.slots[carry.current], self.slots[carry.following]
            for target, source in ((spare, first), (first, second), (second, spare)):
                self.instruction(runner.SET, target, source, 0)
        self.instruction(runner.SET, remaining, remaining, -1)
        self.instruction(runner.JUMP, remaining, top)
        if loop.count is None:
            self.call_back(POLL)
            self.instruction(runner.SET, remaining, runner.STATUS, _PASSES_BETWEEN_POLLS)
            self.instruction(runner.JUMP, remaining, top)
        if loop.flag is not None:
            self.words[exit_word] = len(self.words)


def assemble(graph: Graph, shop: Workshop) -> Program:
    """The caller holds `machine.lock`."""
    batches, processor = Batches(shop), machine.host()
    # The product takes LLVM longest, so another thread starts on it while the passes run.
    for tile in likely_tiles(graph, processor):
        batches.add(render_product(tile), shared=False)
    return _Assembler(plan_for(numbered(graph, count()), processor), graph, batches).program
