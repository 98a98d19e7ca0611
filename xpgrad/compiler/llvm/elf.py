"""Linking an x86-64 ELF object into an image. Only what LLVM writes for kernels is understood."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from xpgrad.compiler.llvm.image import Image, Unlinkable

# 64 bits, little-endian, version 1; then relocatable, x86-64.
_IDENTITY, _KIND = b"\x7fELF\x02\x01\x01", (1, 62)
_SECTION, _SYMBOL, _RELOCATION = (
    struct.Struct("<IIQQQQIIQQ"),
    struct.Struct("<IBBHQQ"),
    struct.Struct("<QIIq"),
)
_PROGBITS, _SYMTAB, _RELA, _REL = 1, 2, 4, 9
_WRITE, _ALLOC = 1, 2
_PAGE = 4096
_PC32, _PLT32 = 2, 4
_GOT_RELATIVE = (9, 41, 42)
# `jmp *2(%rip)` and padding, before the address that it jumps to.
_JUMP = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"


def link(data: bytes, names: Sequence[str]) -> Image:
    if not data.startswith(_IDENTITY) or struct.unpack_from("<HH", data, 16) != _KIND:
        raise Unlinkable("not an x86-64 ELF object")
    table, count = struct.unpack_from("<Q12xH", data, 40)
    sections = list(_SECTION.iter_unpack(data[table : table + count * _SECTION.size]))
    contents = [data[offset : offset + size] for _, _, _, _, offset, size, *_ in sections]

    image, starts = bytearray(), {}
    for number, (_, kind, flags, _, _, size, _, _, alignment, _) in enumerate(sections):
        if flags & _ALLOC and size:
            if kind != _PROGBITS or flags & _WRITE or alignment > _PAGE:
                raise Unlinkable("a section that is neither code nor constants")
            image += bytes(-len(image) % max(alignment, 1))
            starts[number] = len(image)
            image += contents[number]

    symbols: list[tuple[str, int, int]] = []
    for (_, kind, _, _, _, _, names_in, *_), content in zip(sections, contents):
        if kind == _SYMTAB:
            strings = contents[names_in]
            symbols = [
                (strings[name : strings.index(0, name)].decode(), section, value)
                for name, _, _, section, value, _ in _SYMBOL.iter_unpack(content)
            ]

    imports: dict[str, int] = {}
    for (_, kind, _, _, _, _, _, patched, *_), content in zip(sections, contents):
        if kind == _REL:
            raise Unlinkable("relocations with no addends")
        if kind != _RELA or patched not in starts:
            continue
        for offset, form, symbol, addend in _RELOCATION.iter_unpack(content):
            name, section, value = symbols[symbol]
            if section in starts and form in (_PC32, _PLT32):
                target = starts[section] + value
            elif section == 0 and (form == _PLT32 or form in _GOT_RELATIVE):
                if name not in imports:
                    image += bytes(-len(image) % 16) + _JUMP + bytes(8)
                    imports[name] = len(image) - 8
                target = imports[name] - (len(_JUMP) if form == _PLT32 else 0)
            else:
                raise Unlinkable(f"a relocation of type {form} for {name!r}")
            place = starts[patched] + offset
            struct.pack_into("<i", image, place, target + addend - place)

    defined = {name: starts[section] + value for name, section, value in symbols if section in starts}
    if not defined.keys() >= set(names):
        raise Unlinkable("a function is missing")
    return bytes(image), {name: defined[name] for name in names}, imports
