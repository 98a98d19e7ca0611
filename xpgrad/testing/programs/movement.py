"""Rules that move elements: views, gathers, joins and writes."""

from __future__ import annotations

import math

from xpgrad.testing.programs.writer import Shape, Variable, Writer, need, stating

# On and beside the widths of vectors and of their unrolled groups.
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 31, 32, 33, 63, 64, 65, 70, 130]


def _span(w: Writer, size: int) -> str:
    step = w.one_of([1, 1, 1, -1, 2, -2, 3])
    low, high = sorted([w.below(size or 1), w.below(size or 1)])
    if w.below(3) == 0:
        ends = ":"
    else:
        ends = f"{low}:{high + (w.below(20) > 0)}" if step > 0 else f"{high}:{low - 1 if low else ''}"
    return ends if step == 1 else f"{ends}:{step}"


def _region(w: Writer, shape: Shape) -> str:
    parts = [str(w.below(2 * n) - n) if n and w.below(5) == 0 else _span(w, n) for n in shape]
    return ", ".join([*parts, "..."])


def _selection(w: Writer, shape: Shape) -> str:
    """A key with one or two index arrays."""
    need(shape and 0 not in shape)
    count = w.one_of([(1,), (3,), (4,), (19,), (2, 5), (0,), ()] if len(shape) < 4 else [(3,)])
    parts = [":" if w.below(3) else _span(w, n) for n in shape]
    for axis in {w.below(len(shape)) for _ in range(w.one_of([1, 1, 2]))}:
        parts[axis] = w.ids(shape[axis], count)
    return ", ".join(parts)


def sliced(w: Writer, x: Variable) -> Variable:
    new_axis = "None, " * (len(x.shape) < 4 and w.below(8) == 0)
    return w.let(f"{x}[{new_axis}{_region(w, x.shape)}]", view_of=x)


def permuted(w: Writer, x: Variable) -> Variable:
    need(x.shape)
    order = tuple(w.draft.random.sample(range(len(x.shape)), len(x.shape)))
    options = [*[f"xp.permute_dims({x}, {order})"] * 2, f"xp.flip({x}, axis={order[0]})"]
    return w.let(w.one_of([*options, f"xp.moveaxis({x}, {order[0]}, -1)"]), view_of=x)


def reshaped(w: Writer, x: Variable) -> Variable:
    shape, axis = list(x.shape), w.below(len(x.shape) + 1)
    size = math.prod(shape[axis : (end := axis + w.one_of([1, 1, 2, 3]))])
    factor = w.one_of([n for n in range(1, 40) if size % n == 0])
    shape[axis:end] = [factor, size // factor] if len(shape) < 4 and w.below(3) else [size]
    need(len(shape) < 6)
    if sum(n != 1 for n in x.shape) > 1:
        if w.below(2):
            return w.let(f"xp.reshape({x}, {tuple(shape)}, copy=True)")
        # The memory layout decides whether this is a view, so a write might rightly be refused.
        need(w.depth == 0 or x.owner in w.writable)
        w.writable.discard(x.owner)
    return w.let(f"xp.reshape({x}, {tuple(shape)})", view_of=x)


def broadcast(w: Writer, x: Variable) -> Variable:
    shape = tuple(w.one_of(SIZES[:16]) if n == 1 else n for n in [1] * (len(x.shape) < 3) + [*x.shape])
    return w.let(f"xp.broadcast_to({x}, {shape})", view_of=x)


def gathered(w: Writer, x: Variable) -> Variable:
    need(x.shape and x.size)
    if w.below(3):
        return w.let(f"xp.asarray({x}[{_selection(w, x.shape)}], copy=True)")
    axis, count = w.below(len(x.shape)), w.one_of(SIZES[:16])
    if w.below(2):
        return w.let(f"xp.take({x}, {w.ids(x.shape[axis], (count,))}, axis={axis})")
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return w.let(f"xp.take_along_axis({x}, {w.ids(x.shape[axis], shape)}, axis={axis})")


def filtered(w: Writer, x: Variable) -> Variable:
    """A selection whose shape depends on data, which is for neither a loop body nor a batch."""
    need(x.shape and w.depth == 0)
    return w.let(f"xp.sum(xp.clip({x}[{x} > 0], 0, 9))")


def joined(w: Writer, x: Variable) -> Variable:
    stacks = not x.shape or (len(x.shape) < 4 and w.below(4) == 0)
    axis, parts = w.below(len(x.shape) + stacks), [x]
    for _ in range(w.one_of([1, 1, 2])):
        shape = list(x.shape)
        if not stacks:
            shape[axis] = w.one_of([0, 1, 3, shape[axis]])
        parts.insert(w.below(2), w.fitted(tuple(shape), x.dtype if w.below(5) else None, exactly=True))
    return w.let(f"xp.{'stack' if stacks else 'concat'}([{', '.join(map(str, parts))}], axis={axis})")


def rearranged(w: Writer, x: Variable) -> Variable:
    need(x.shape)
    axis, shift = w.below(len(x.shape)), w.below(9) - 4
    options = [*[f"xp.roll({x}, {shift}, axis={axis})"] * 2, f"xp.repeat({x}, 2, axis={axis})"]
    options += [f"xp.tile({x}, (2,))", f"xp.roll({x}, {shift})"]
    if len(x.shape) > 1:
        options += [f"xp.{w.one_of(['tril', 'triu'])}({x}, k={shift // 2})"] * 2
    return w.let(w.one_of(options))


def _target(w: Writer, x: Variable) -> Variable:
    """An alias of `x` or of a copy of it, made earlier or now."""
    need(x.shape)
    x = w.within(x, 4 if w.smooth else 200)
    if not w.may_write(x) or w.below(5) == 0:
        x = w.let(f"xp.asarray({x}, copy=True)")
    x = w.one_of([x, *[other for other in w.variables if other.owner == x.owner and w.may_write(other)]])
    for _ in range(w.one_of([0, 0, 1, 1, 2])):
        x = w.one_of([sliced, permuted, permuted, reshaped])(w, x)
    need(w.may_write(x))
    return x


def _store(w: Writer, x: Variable, *lines: str) -> None:
    """Runs lines that write to `x`, whose conditions come before the first write."""
    before = [world[x.name].copy() for world in w.worlds]
    try:
        w.run(lines)
    except BaseException:
        for world, value in zip(w.worlds, before):
            world[x.name][...] = value
        raise
    # What shares the memory has changed, and is worth reading again.
    aliases = [other for other in w.variables if other.owner == x.owner]
    alias = w.one_of([aliases[0], w.one_of(aliases)])
    w.unread[alias.name] = alias
    w.variables.append(alias)


def _bounded(w: Writer, *operands: Variable) -> list[str]:
    return [f"below({x}, {8 if w.smooth else 1000})" for x in operands]


def written(w: Writer, x: Variable) -> None:
    x = _target(w, x)
    key = w.one_of([_region, _region, _selection, None])
    place = x.name if key is None else f"{x}[{key(w, x.shape)}]"
    new = w.fitted(w.shape_of(place), x.dtype)
    operators = ["=", "=", "|="] if x.dtype.kind == "b" else ["=", "=", "+=", "+=", "-=", "*="]
    operator = w.one_of(operators[2:] if key is None else operators)
    # NumPy itself gets some overlapping assignments wrong, when their steps differ.
    source = f"xp.asarray({new}, copy=True)" if operator == "=" and new.owner == x.owner else new
    _store(w, x, stating(f"{place} {operator} {source}", *_bounded(w, x, new)))


def shifted(w: Writer, x: Variable) -> None:
    """A write that overlaps what it reads."""
    x = _target(w, x)
    need(x.dtype.kind != "b")
    lead = ":, " * w.below(len(x.shape))
    target, source = w.one_of([("1:", ":-1"), (":-1", "1:"), (":", "::-1"), ("2:", ":-2"), (":", ":1")])
    line = f"{x}[{lead}{target}] {w.one_of(['=', '+=', '-='])} {x}[{lead}{source}]"
    _store(w, x, stating(line, *_bounded(w, x)))


def masked(w: Writer, x: Variable) -> None:
    x = _target(w, x)
    mask = w.fitted(x.shape, x.dtype, exactly=True)
    _store(w, x, stating(f"{x}[{mask} > 0.5] = {w.below(2)}", f"apart({mask}, 0.5)" * w.smooth))


def filled(w: Writer, x: Variable) -> None:
    """A Python loop in which each row reads the one before."""
    x = _target(w, x)
    need(x.shape[0] > 1 and x.dtype.kind != "b")
    new = w.fitted(x.shape[1:], x.dtype)
    update = w.one_of([f"+= {x}[i - 1]", f"= {x}[i - 1] - {new}", f"-= {new}"])
    line = stating(f"    {x}[i] {update}", *_bounded(w, x, new))
    _store(w, x, f"for i in range(1, {min(x.shape[0], 4)}):", line)
