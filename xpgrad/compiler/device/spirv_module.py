"""The binary form of a SPIR-V 1.0 module for OpenCL's execution model. The numbers are Khronos's."""

from __future__ import annotations

import struct
from collections.abc import Hashable
from enum import IntEnum
from typing import Any

import numpy as np

from xpgrad.backends.base import DType


def _numbers(listing: str) -> dict[str, int]:
    words = listing.split()
    return dict(zip(words[::2], map(int, words[1::2])))


OPCODES = _numbers("""
    Name 5 Extension 10 ExtInstImport 11 ExtInst 12 MemoryModel 14 EntryPoint 15 ExecutionMode 16
    Capability 17 TypeVoid 19 TypeBool 20 TypeInt 21 TypeFloat 22 TypeVector 23 TypeArray 28 TypePointer 32
    TypeFunction 33 ConstantTrue 41 ConstantFalse 42 Constant 43 Function 54 FunctionParameter 55
    FunctionEnd 56 Variable 59 Load 61 Store 62 PtrAccessChain 67 InBoundsPtrAccessChain 70 Decorate 71
    CompositeExtract 81 ConvertFToU 109 ConvertFToS 110 ConvertSToF 111 ConvertUToF 112 UConvert 113
    SConvert 114 FConvert 115 Bitcast 124 FNegate 127 IAdd 128 FAdd 129 ISub 130 FSub 131 IMul 132 FMul 133
    UDiv 134 SDiv 135 FDiv 136 UMod 137 SRem 138 LogicalEqual 164 LogicalNotEqual 165 LogicalOr 166
    LogicalAnd 167 LogicalNot 168 Select 169 IEqual 170 INotEqual 171 ULessThan 176 SLessThan 177
    ULessThanEqual 178 SLessThanEqual 179 FOrdEqual 180 FUnordNotEqual 183 FOrdLessThan 184
    FOrdLessThanEqual 188 ShiftRightLogical 194 ShiftRightArithmetic 195 ShiftLeftLogical 196 BitwiseOr 197
    BitwiseXor 198 BitwiseAnd 199 Not 200 ControlBarrier 224 AtomicLoad 227 AtomicCompareExchange 230
    AtomicIAdd 234 Phi 245 Label 248 Branch 249 BranchConditional 250 Return 253
""")
# The extended instructions of OpenCL.std.
MATHS = _numbers("""
    acos 0 acosh 1 asin 3 asinh 4 atan 6 atan2 7 atanh 8 cbrt 11 ceil 12 copysign 13 cos 14 cosh 15 erfc 17
    erf 18 exp 19 exp2 20 exp10 21 expm1 22 fabs 23 floor 25 fma 26 fmod 29 hypot 32 log 37 log2 38 log10 39
    log1p 40 nextafter 47 pow 48 rint 53 sin 57 sinh 59 sqrt 61 tan 62 tanh 63 trunc 66
""")
_CAPABILITIES = _numbers("Addresses 4 Linkage 5 Kernel 6 f2 9 f8 10 i8 11 Int64Atomics 12 i2 22 i1 39")
_MAGIC, _VERSION = 0x07230203, 0x00010000
_PHYSICAL_64, _OPENCL_MEMORY = 2, 2
_BUILT_IN, _CONSTANT, _LINKAGE, _IMPORT, _NO_SIGNED_WRAP = 11, 22, 41, 1, 4469
_BUILT_INS = {"WorkgroupId": 26, "LocalInvocationId": 27}


class Storage(IntEnum):
    INPUT = 1
    GROUP = 4
    GLOBAL = 5
    FUNCTION = 7


def text(string: str) -> tuple[int, ...]:
    padded = string.encode() + bytes(4 - len(string) % 4)
    return struct.unpack(f"<{len(padded) // 4}I", padded)


def put(section: list[int], opcode: str, *operands: int) -> None:
    section += (len(operands) + 1) << 16 | OPCODES[opcode], *operands


class Module:
    """Its sections are lists of words, in the order in which the format wants them."""

    def __init__(self) -> None:
        self._bound = 1
        self._capabilities = {"Addresses", "Linkage", "Kernel"}
        self._declared: dict[Hashable, int] = {}
        self.entry_points: list[int] = []
        self.modes: list[int] = []
        self._names: list[int] = []
        self._decorations: list[int] = []
        self.globals: list[int] = []
        self.code: list[int] = []
        self.maths = self.new_id()
        self.triple = self.declare("TypeVector", self.type(np.dtype("int64")), 3)
        self.built_ins = {name: self._built_in(name) for name in _BUILT_INS}

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def require(self, capability: str) -> None:
        if capability in _CAPABILITIES:
            self._capabilities.add(capability)

    def declare(self, opcode: str, *operands: int, of_type: tuple[int, ...] = ()) -> int:
        """A type or a constant, which stands once."""
        if (key := (opcode, of_type, operands)) not in self._declared:
            self._declared[key] = self.new_id()
            put(self.globals, opcode, *of_type, self._declared[key], *operands)
        return self._declared[key]

    def type(self, dtype: DType) -> int:
        """Integers have no sign here: each instruction says how it reads them."""
        if dtype.kind == "b":
            return self.declare("TypeBool")
        self.require(f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize}")
        if dtype.kind == "f":
            return self.declare("TypeFloat", 8 * dtype.itemsize)
        return self.declare("TypeInt", 8 * dtype.itemsize, 0)

    def pointer(self, storage: Storage, target: int) -> int:
        return self.declare("TypePointer", storage, target)

    def constant(self, literal: Any) -> int:
        own = (self.type(literal.dtype),)
        if literal.dtype.kind == "b":
            return self.declare("ConstantTrue" if literal else "ConstantFalse", of_type=own)
        bits = literal.tobytes().ljust(4, b"\0")
        return self.declare("Constant", *struct.unpack(f"<{len(bits) // 4}I", bits), of_type=own)

    def variable(self, storage: Storage, target: int, name: str) -> int:
        pointer, variable = self.pointer(storage, target), self.new_id()
        put(self.globals, "Variable", pointer, variable, storage)
        put(self._names, "Name", variable, *text(name))
        return variable

    def _built_in(self, name: str) -> int:
        variable = self.variable(Storage.INPUT, self.triple, symbol := f"__spirv_BuiltIn{name}")
        put(self._decorations, "Decorate", variable, _BUILT_IN, _BUILT_INS[name])
        put(self._decorations, "Decorate", variable, _CONSTANT)
        put(self._decorations, "Decorate", variable, _LINKAGE, *text(symbol), _IMPORT)
        return variable

    def promise_no_overflow(self, result: int) -> None:
        put(self._decorations, "Decorate", result, _NO_SIGNED_WRAP)

    def to_bytes(self) -> bytes:
        words = [_MAGIC, _VERSION, 0, self._bound, 0]
        for capability in sorted(self._capabilities):
            put(words, "Capability", _CAPABILITIES[capability])
        put(words, "Extension", *text("SPV_KHR_no_integer_wrap_decoration"))
        put(words, "ExtInstImport", self.maths, *text("OpenCL.std"))
        put(words, "MemoryModel", _PHYSICAL_64, _OPENCL_MEMORY)
        words += self.entry_points + self.modes + self._names + self._decorations + self.globals + self.code
        return struct.pack(f"<{len(words)}I", *words)
