"""Functions as SPIR-V, which SYCL devices take through Level Zero and OpenCL alike."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.device.element_ops import unsigned
from xpgrad.compiler.device.ir import BYTE, WORD, Function, Instruction, Reg
from xpgrad.compiler.device.spirv_module import MATHS, Module, Storage, put, text
from xpgrad.core.values import BOOL

_KERNEL_MODEL, _LOCAL_SIZE, _CONTRACTION_OFF = 6, 17, 31
_DEVICE_SCOPE, _GROUP_SCOPE, _RELAXED, _GROUP_MEMORY_IN_ORDER = 1, 2, 0, 0x110

# For floats, signed integers, unsigned integers and booleans.
_OPCODES = {
    name: dict(zip("fiub", listing.split()))
    for name, listing in {
        "add": "FAdd IAdd IAdd",
        "sub": "FSub ISub ISub",
        "mul": "FMul IMul IMul",
        "div": "FDiv SDiv UDiv",
        "rem": "- SRem UMod",
        "neg": "FNegate",
        "shl": "- ShiftLeftLogical ShiftLeftLogical",
        "shr": "- ShiftRightArithmetic ShiftRightLogical",
        "and": "- BitwiseAnd BitwiseAnd LogicalAnd",
        "or": "- BitwiseOr BitwiseOr LogicalOr",
        "xor": "- BitwiseXor BitwiseXor",
        "not": "- Not Not LogicalNot",
        "eq": "FOrdEqual IEqual IEqual LogicalEqual",
        "ne": "FUnordNotEqual INotEqual INotEqual LogicalNotEqual",
        "lt": "FOrdLessThan SLessThan ULessThan",
        "le": "FOrdLessThanEqual SLessThanEqual ULessThanEqual",
        "index_add": "- IAdd",
        "index_mul": "- IMul",
        "index_div": "- UDiv",
        "index_rem": "- UMod",
    }.items()
}
_CONVERSIONS = {
    **{"ff": "FConvert", "fi": "ConvertFToS", "fu": "ConvertFToU", "if": "ConvertSToF", "uf": "ConvertUToF"},
    **{"ii": "SConvert", "iu": "SConvert", "ui": "UConvert", "uu": "UConvert"},
}


class _Writer:
    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.function = module, function
        self.ids: dict[int, int] = {}
        self.shared = {array.number for array, _ in function.shared}
        self.block = 0

    def id(self, x: Reg) -> int:
        return self.ids[x.number] if x.literal is None else self.module.constant(x.literal)

    def numbers(self, *numbers: int) -> list[int]:
        return [self.module.constant(np.uint32(number)) for number in numbers]

    def do(self, opcode: str, *operands: int) -> None:
        put(self.module.code, opcode, *operands)

    def value(self, opcode: str, of_type: int | DType, *operands: int) -> int:
        own = of_type if isinstance(of_type, int) else self.module.type(of_type)
        self.do(opcode, own, result := self.module.new_id(), *operands)
        return result

    def begin(self, label: int) -> None:
        self.do("Label", label)
        self.block = label

    def to_global(self, dtype: DType) -> int:
        return self.module.pointer(Storage.GLOBAL, self.module.type(dtype))

    def write(self) -> None:
        module, function = self.module, self.function
        types = [self.to_global(BYTE) if p.dtype == BYTE else module.type(WORD) for p in function.parameters]
        void = module.declare("TypeVoid")
        entry = self.value("Function", void, 0, module.declare("TypeFunction", void, *types))
        put(
            module.entry_points,
            "EntryPoint",
            _KERNEL_MODEL,
            entry,
            *text(function.name),
            *module.built_ins.values(),
        )
        put(module.modes, "ExecutionMode", entry, _LOCAL_SIZE, *function.group, 1)
        put(module.modes, "ExecutionMode", entry, _CONTRACTION_OFF)
        for parameter, own in zip(function.parameters, types):
            self.ids[parameter.number] = self.value("FunctionParameter", own)
        self.begin(module.new_id())
        for variable in function.variables:
            own = module.pointer(Storage.FUNCTION, module.type(variable.dtype))
            self.ids[variable.number] = self.value("Variable", own, Storage.FUNCTION)
        for array, size in function.shared:
            element = module.type(array.dtype)
            whole = module.declare("TypeArray", element, *self.numbers(size))
            memory = module.variable(Storage.GROUP, whole, f"{function.name}.{array.number}")
            own = module.pointer(Storage.GROUP, element)
            self.ids[array.number] = self.value("InBoundsPtrAccessChain", own, memory, *self.numbers(0, 0))
        self.body(function.body)
        self.do("Return")
        self.do("FunctionEnd")

    def body(self, body: list[Instruction]) -> None:
        for instruction in body:
            op, result, args = instruction[:3]
            if instruction.body is not None:
                (self.loop if op == "loop" else self.branch)(instruction, instruction.body)
            elif result is not None:
                self.ids[result.number] = self.expression(instruction, result.dtype)
            elif op == "store":
                self.do("Store", self.address(*args[:2]), self.id(args[2]))
            elif op == "set":
                self.do("Store", *map(self.id, args))
            elif op == "atomic_add":
                self.atomic_add(self.address(*args[:2]), args[2])
            else:
                self.do("ControlBarrier", *self.numbers(_GROUP_SCOPE, _GROUP_SCOPE, _GROUP_MEMORY_IN_ORDER))

    def address(self, pointer: Reg, at: Reg) -> int:
        storage = Storage.GROUP if pointer.number in self.shared else Storage.GLOBAL
        own = self.module.pointer(storage, self.module.type(pointer.dtype))
        distance = self.id(at) if at.dtype == WORD else self.value("SConvert", WORD, self.id(at))
        return self.value("InBoundsPtrAccessChain", own, self.id(pointer), distance)

    def expression(self, instruction: Instruction, dtype: DType) -> int:
        op, _, args, detail, _ = instruction
        module, ids = self.module, list(map(self.id, args))
        if op in _OPCODES:
            result = self.value(_OPCODES[op][args[0].dtype.kind], dtype, *ids)
            if op in ("index_add", "index_mul"):
                module.promise_no_overflow(result)
            return result
        if op in ("convert", "bitcast"):
            if module.type(args[0].dtype) == module.type(dtype):
                return ids[0]
            opcode = _CONVERSIONS[args[0].dtype.kind + dtype.kind] if op == "convert" else "Bitcast"
            return self.value(opcode, dtype, *ids)
        if op in ("group", "thread"):
            built_in = module.built_ins["WorkgroupId" if op == "group" else "LocalInvocationId"]
            number = self.value(
                "CompositeExtract", WORD, self.value("Load", module.triple, built_in), detail or 0
            )
            return number if dtype == WORD else self.value("UConvert", dtype, number)
        if op == "pointer":
            start = self.value("InBoundsPtrAccessChain", self.to_global(BYTE), *ids)
            return start if dtype.itemsize == 1 else self.value("Bitcast", self.to_global(dtype), start)
        if op == "call":
            if detail == "cos":
                # Intel's CPU compiler joins sin(x) and cos(x), and crashes if x came from such a pair.
                ids = [self.value("ExtInst", dtype, module.maths, MATHS["fabs"], *ids)]
            return self.value("ExtInst", dtype, module.maths, MATHS[detail], *ids)
        if op == "select":
            return self.value("Select", dtype, *ids)
        return self.value("Load", dtype, self.address(*args) if op == "load" else ids[0])

    def branch(self, instruction: Instruction, body: list[Instruction]) -> None:
        inside, after = self.module.new_id(), self.module.new_id()
        self.do("BranchConditional", self.id(instruction.args[0]), inside, after)
        self.begin(inside)
        self.body(body)
        self.do("Branch", after)
        self.begin(after)

    def loop(self, instruction: Instruction, body: list[Instruction]) -> None:
        counter, (start, stop, step) = instruction.result, map(self.id, instruction.args)
        assert counter is not None
        before, (test, inside, latch, after, following) = self.block, (self.module.new_id() for _ in range(5))
        self.do("Branch", test)
        self.begin(test)
        self.ids[counter.number] = own = self.value("Phi", counter.dtype, start, before, following, latch)
        self.do("BranchConditional", self.value("SLessThan", BOOL, own, stop), inside, after)
        self.begin(inside)
        self.body(body)
        self.do("Branch", latch)
        self.begin(latch)
        self.do("IAdd", self.module.type(counter.dtype), following, own, step)
        self.module.promise_no_overflow(following)
        self.do("Branch", test)
        self.begin(after)

    def atomic_add(self, address: int, term: Reg) -> None:
        """Only an extension adds floats atomically, so their bits are swapped until none has changed."""
        module, dtype, bits = self.module, term.dtype, unsigned(term.dtype)
        scope, order = self.numbers(_DEVICE_SCOPE, _RELAXED)
        if dtype.itemsize == 8:
            module.require("Int64Atomics")
        if dtype.kind != "f":
            self.value("AtomicIAdd", dtype, address, scope, order, self.id(term))
            return
        address = self.value("Bitcast", self.to_global(bits), address)
        first = self.value("AtomicLoad", bits, address, scope, order)
        before, (attempt, after, found) = self.block, (module.new_id() for _ in range(3))
        self.do("Branch", attempt)
        self.begin(attempt)
        old = self.value("Phi", bits, first, before, found, attempt)
        new = self.value(
            "Bitcast", bits, self.value("FAdd", dtype, self.value("Bitcast", dtype, old), self.id(term))
        )
        self.do("AtomicCompareExchange", module.type(bits), found, address, scope, order, order, new, old)
        self.do("BranchConditional", self.value("IEqual", BOOL, found, old), after, attempt)
        self.begin(after)


def render(functions: Sequence[Function]) -> bytes:
    module = Module()
    for function in functions:
        _Writer(module, function).write()
    return module.to_bytes()
