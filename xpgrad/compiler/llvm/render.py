"""A scheduled step as an LLVM function of the kind that `runner` calls.

Operand `n` is two words, a slot and a byte offset from the pointer in that slot. The text holds no addresses,
no names and few sizes, so kernels that do the same work have the same text.
"""

from __future__ import annotations

from typing import NamedTuple

from xpgrad.compiler.kernel import Buffer
from xpgrad.compiler.llvm.builder import FUNCTION_ATTRIBUTES
from xpgrad.compiler.llvm.loop_nest import LoopNest
from xpgrad.compiler.llvm.schedule import Generated
from xpgrad.compiler.llvm.tiled import Tiled
from xpgrad.compiler.llvm.tiled_product import product_text
from xpgrad.compiler.llvm.tiling import Tile


class Rendered(NamedTuple):
    """`operands` gives each buffer with the element that the function's pointer to it must be at.

    `words` follow the operands. `declarations` are whole declarations or definitions that `body` needs.
    """

    body: str
    declarations: set[str]
    operands: list[tuple[Buffer, int]]
    words: tuple[int, ...] = ()
    # Whether many other programs will want the same text.
    is_common: bool = False


def render_product(tile: Tile) -> Rendered:
    """The one function that runs every tiled product of a dtype."""
    return Rendered(*product_text(tile), operands=[], is_common=True)


def render(kernel: Generated) -> Rendered:
    if isinstance(kernel, Tiled):
        return render_product(kernel.tile)._replace(operands=kernel.operands(), words=kernel.words())
    nest = LoopNest(kernel)
    return Rendered(nest.text(), nest.b.declarations, list(nest.origins.items()), tuple(nest.words))


def module_text(functions: dict[str, Rendered]) -> str:
    declarations = sorted(set().union(*[function.declarations for function in functions.values()]))
    definitions = [
        f"define void @{name}(ptr %slots, ptr %operands, i64 %chunk, ptr %scratch) {FUNCTION_ATTRIBUTES} "
        f"{{\n{function.body}\n}}"
        for name, function in functions.items()
    ]
    return "\n".join([*declarations, *definitions])
