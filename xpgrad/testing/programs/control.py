"""Rules that hold a block: loops, branches and inner transforms."""

from __future__ import annotations

from xpgrad.testing.programs.program import indented
from xpgrad.testing.programs.writer import Variable, Writer, need, stating

_DEEPEST = 2


def _body(w: Writer, *, writable: bool = True, **parameters: str) -> Writer:
    need(w.depth < _DEEPEST)
    body = w.block(writable=writable, **parameters)
    body.extend(w.one_of([1, 1, 2, 4]))
    return body


def _result(body: Writer, like: Variable) -> Variable:
    return body.fitted(like.shape, like.dtype, exactly=True)


def _finish(w: Writer, bodies: list[Writer], lines: list[str], names: list[str]) -> None:
    for world, inner in [pair for body in bodies for pair in zip(w.worlds, body.worlds)]:
        world.update({name: value for name, value in inner.items() if name[0] == "c"})
    w.run(lines, names)
    for name in names:
        w.note(name)


def _define(name: str, parameters: str, *lines: str) -> list[str]:
    return [f"def {name}({parameters}):", *indented(lines)]


def _names(w: Writer, count: int) -> list[str]:
    return [w.draft.new_name() for _ in range(count)]


def _test(w: Writer) -> tuple[str, str]:
    """A comparison of data, and the condition that rounding cannot tip it."""
    x = w.pick()
    need(x.size)
    element = f"{x}[{', '.join(str(w.below(n)) for n in x.shape) or '()'}]"
    return f"{element} > 0.5", f"apart({element}, 0.5)" * w.smooth


def scanned(w: Writer, x: Variable) -> None:
    length = w.one_of([0, 1, 2, 3, 3, 4, 5])
    first = w.within(x, 4 if w.smooth else 100)
    second = w.fitted(x.shape, x.dtype, exactly=True) if w.below(4) else first
    xs = w.fitted((length, *x.shape[w.below(2) :]), x.dtype, exactly=True)
    (row, old, other), made, step = _names(w, 3), _names(w, 3), w.draft.new_name("step")
    sample = f"{xs}[0]" if length else f"np.zeros({xs.shape[1:]}, {xs}.dtype)"
    body = _body(w, writable=True, **{row: sample, other: second.name, old: first.name})
    a, b = _result(body, x), _result(body, x)
    carry = w.one_of([(a, b), (a, b), (other, old), (old, a), (a, old), (a, a), (other, a)])
    returned = f"return ({carry[0]}, {carry[1]}), {w.one_of([body.pick(), body.pick(), a, old])}"
    options = f"reverse={bool(w.below(2))}, checkpoint={w.below(6) == 0}"
    lines = _define(step, f"carry, {row}", f"{old}, {other} = carry", *body.lines, returned)
    lines += [f"({made[0]}, {made[1]}), {made[2]} = xg.scan({step}, ({first}, {second}), {xs}, {options})"]
    _finish(w, [body], lines, w.draft.random.sample(made, 3))


def repeated(w: Writer, x: Variable) -> None:
    """A `while_loop` whose number of steps depends on data."""
    (test, is_clear), (state, made), step = _test(w), _names(w, 2), w.draft.new_name("step")
    x = w.within(x, 4 if w.smooth else 100)
    body = _body(w, writable=True, **{state: x.name})
    new, start = _result(body, x), f"xp.where({test}, {w.below(4)}, {w.below(4)})"
    lines = _define(step, "state", f"left, {state} = state", *body.lines, f"return left - 1, {new}")
    call = f"{made} = xg.while_loop(lambda state: state[0] > 0, {step}, ({start}, {x}))[1]"
    _finish(w, [body], [*lines, stating(call, is_clear)], [made])


def branched(w: Writer, x: Variable) -> None:
    (test, is_clear), made = _test(w), w.draft.new_name()
    names, bodies, lines = [w.draft.new_name("branch") for _ in range(2)], [], []
    for name, operand in zip(names, _names(w, 2)):
        bodies.append(body := _body(w, writable=True, **{operand: x.name}))
        result = _result(body, x)
        lines += _define(name, operand, *body.lines, f"return {result}")
    _finish(
        w, bodies, [*lines, stating(f"{made} = xg.cond({test}, {', '.join(names)}, {x})", is_clear)], [made]
    )


def guarded(w: Writer, x: Variable) -> None:
    """Python's own `if`, which is for neither a loop body nor a batch."""
    need(w.depth == 0)
    (test, is_clear), made, bodies = _test(w), w.draft.new_name(), [_body(w), _body(w)]
    lines = []
    for opening, body in zip([stating(f"if {test}:", is_clear), "else:"], bodies):
        result = _result(body, x)
        lines += [opening, *indented([*body.lines, f"{made} = xp.asarray({result}, copy=True)"])]
    _finish(w, bodies, lines, [made])


def checkpointed(w: Writer, x: Variable) -> None:
    (operand, made), name = _names(w, 2), w.draft.new_name("part")
    body = _body(w, writable=False, **{operand: x.name})
    lines = _define(name, operand, *body.lines, f"return {body.variables[-1]}")
    _finish(w, [body], [*lines, f"{made} = xg.checkpoint({name})({x})"], [made])


def mapped(w: Writer, x: Variable) -> None:
    need(x.shape and 0 < x.shape[axis := w.below(len(x.shape))] < 18)
    (row, made), name = _names(w, 2), w.draft.new_name("each")
    body = _body(w, writable=True, **{row: f"np.take({x}, 0, {axis})"})
    need(len(body.variables[-1].shape) < 5)
    lines = _define(name, row, *body.lines, f"return {body.variables[-1]}")
    _finish(w, [body], [*lines, f"{made} = xg.vmap({name}, {axis}, {w.one_of([0, -1])})({x})"], [made])
