"""Functions as C that both NVRTC and hipRTC compile, with no headers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.device.element_ops import HALF
from xpgrad.compiler.device.ir import BYTE, Function, Instruction, Reg

# A product and a sum are rounded apart, as in NumPy, unless the schedule asks for `fma`.
CUDA_OPTIONS, HIP_OPTIONS = ("--fmad=false",), ("-ffp-contract=off",)

_PRELUDE = """\
typedef signed char xi1; typedef short xi2; typedef int xi4; typedef long long xi8;
typedef unsigned char xu1; typedef unsigned short xu2; typedef unsigned xu4; typedef unsigned long long xu8;
typedef bool xb1; typedef xu2 xf2; typedef float xf4; typedef double xf8;
#define XHELPER static __device__ inline
template <class To, class From> XHELPER To xbits(From x) {
  To y; memcpy(&y, &x, sizeof y); return y;
}
#if defined(__CUDA_ARCH__) && !defined(__HIP__)
XHELPER xf4 xwiden(xf2 x) { xf4 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
XHELPER xf2 xhalf(xf4 x) { xf2 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
XHELPER xf2 xhalf(xf8 x) { xf2 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y) : "d"(x)); return y; }
#else
XHELPER xf4 xwiden(xf2 x) { return (xf4)xbits<_Float16>(x); }
template <class From> XHELPER xf2 xhalf(From x) { return xbits<xf2>((_Float16)x); }
#endif
"""
_SYMBOLS = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "shl": "<<", "shr": ">>"},
    **{"and": "&", "or": "|", "xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<="},
    **{"index_add": "+", "index_mul": "*", "index_div": "/", "index_rem": "%"},
}
# Signed integers must wrap, which C promises only of unsigned ones; and those divide faster.
_AS_UNSIGNED = {"add", "sub", "mul", "shl", "index_div", "index_rem"}


def _type(dtype: DType) -> str:
    return f"x{dtype.kind}{dtype.itemsize}"


def _name(x: Reg) -> str:
    if x.literal is None:
        return f"v{x.number}"
    if x.dtype.kind == "b":
        return "true" if x.literal else "false"
    if x.dtype.kind == "i" and x.literal != np.iinfo(x.dtype).min:
        return f"({_type(x.dtype)}){x.literal}LL"
    bits = f"(xu{x.dtype.itemsize}){int.from_bytes(x.literal.tobytes(), 'little'):#x}ULL"
    return bits if x.dtype.kind == "u" else f"xbits<{_type(x.dtype)}>({bits})"


def _expression(instruction: Instruction, dtype: DType) -> str:
    op, args = instruction.op, list(map(_name, instruction.args))
    if op in _SYMBOLS:
        if op in _AS_UNSIGNED and dtype.kind in "iu":
            args = [f"(xu{max(dtype.itemsize, 4)}){arg}" for arg in args]
        return f"{args[0]} {_SYMBOLS[op]} {args[1]}"
    if op == "call":
        return f"{instruction.detail}{'f' * (dtype.itemsize == 4)}({', '.join(args)})"
    if op == "convert" and HALF in (dtype, instruction.args[0].dtype):
        return f"{'xhalf' if dtype == HALF else 'xwiden'}({args[0]})"
    if op == "thread":
        return f"threadIdx.{'xy'[instruction.detail]}"
    forms = {
        "neg": "-({})",
        "not": "!{}" if dtype.kind == "b" else "~{}",
        "select": "{} ? {} : {}",
        "convert": "{}",
        "bitcast": f"xbits<{_type(dtype)}>({{}})",
        "load": "{}[{}]",
        "get": "{}",
        "group": "blockIdx.x",
    }
    return forms[op].format(*args)


def _lines(body: list[Instruction], indent: str) -> Iterator[str]:
    for instruction in body:
        op, result, args = instruction.op, instruction.result, list(map(_name, instruction.args))
        name, own = (_name(result), _type(result.dtype)) if result else ("", "")
        if instruction.body is not None:
            head = "for ({1} {0} = {2}; {0} < {3}; {0} += {4})" if op == "loop" else "if ({2})"
            yield f"{indent}{head.format(name, own, *args)} {{"
            yield from _lines(instruction.body, indent + "  ")
            yield indent + "}"
        elif op == "pointer":
            yield f"{indent}{own}* const {name} = ({own}*)({args[0]} + {args[1]});"
        elif result is not None:
            yield f"{indent}const {own} {name} = ({own})({_expression(instruction, result.dtype)});"
        elif op == "atomic_add":
            dtype = instruction.args[0].dtype
            own = _type(dtype) if dtype.kind == "f" else f"xu{dtype.itemsize}"
            yield f"{indent}atomicAdd(({own}*)({args[0]} + {args[1]}), ({own}){args[2]});"
        else:
            forms = {"store": "{}[{}] = {};", "set": "{} = {};", "barrier": "__syncthreads();"}
            yield indent + forms[op].format(*args)


def render(functions: Sequence[Function]) -> str:
    lines = [_PRELUDE]
    for function in functions:
        parameters = ", ".join(
            f"{'xu1*' if p.dtype == BYTE else 'xi8'} {_name(p)}" for p in function.parameters
        )
        bounds = f"__launch_bounds__({function.group[0] * function.group[1]})"
        lines.append(f'extern "C" __global__ void {bounds} {function.name}({parameters}) {{')
        lines += [
            f"  __shared__ {_type(array.dtype)} {_name(array)}[{size}];" for array, size in function.shared
        ]
        lines += [f"  {_type(variable.dtype)} {_name(variable)};" for variable in function.variables]
        lines += [*_lines(function.body, "  "), "}"]
    return "\n".join(lines) + "\n"
