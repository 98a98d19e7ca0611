"""Advice for code that is ported from PyTorch or JAX, and uses a name that has no place here."""

from __future__ import annotations

from typing import NoReturn


class Absent:
    """Reading it is an `AttributeError` that says what to write. Instances and subclasses may define it."""

    def __init__(self, advice: str) -> None:
        self.advice = advice

    def __set_name__(self, owner: type, name: str) -> None:
        self.message = f"{owner.__name__} has no {name!r}. {self.advice}"

    def __get__(self, holder: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(self.message)


def _each(**advice: str) -> dict[str, str]:
    """Names that share their advice are joined by two underscores."""
    return {name: text for names, text in advice.items() for name in names.split("__")}


_DRAW = "Draw from xg.random.Generator(seed), as in generator.normal(shape)."
FOR_XP = _each(
    array__tensor="Use xp.asarray.",
    cat__concatenate="Use xp.concat.",
    dot="Use x @ y, or xp.vecdot.",
    einsum="Use xg.einsum.",
    sigmoid__softmax__relu="It is in xpgrad.nn.functional.",
    rand__randn__rand_like__randn_like__random=_DRAW,
    transpose__permute="Use xp.permute_dims.",
    clamp="Use xp.clip.",
)
FOR_XPGRAD = FOR_XP | _each(
    optim="Write `from xpgrad.nn import optim`.",
    no_grad__inference_mode="Nothing is recorded outside xg.grad. Inside it, use xg.stop_gradient.",
    manual_seed="Use xg.seed.",
    compile="Use xg.jit.",
    jacfwd__jacrev='Use xg.jacobian, with engine="forward" or "tape".',
    lax="scan, while_loop, cond and stop_gradient are in xpgrad itself.",
    tree_map__tree_util__tree="Use optree.tree_map.",
)
FOR_ARRAYS = _each(
    at="Assign: y = x.copy(); y[i] = value.",
    backward="xg.grad(loss)(model) returns the gradients.",
    detach="Use xg.stop_gradient(x).",
    unsqueeze="Use x[:, None], or xp.expand_dims.",
    permute="Use xp.permute_dims(x, axes).",
    expand__expand_as="Use xp.broadcast_to.",
    masked_fill="Use xp.where(mask, value, x).",
    chunk__unbind="Slice it, or use xp.unstack.",
    contiguous="Leave the call out.",
    clone="Use x.copy().",
    dim__numel="Use x.ndim or x.size.",
    float__double__long__to="Use xp.astype for a dtype, and xg.to for a backend.",
    numpy__cpu__cuda="Return it from the transform, and use xg.to.",
    abs__exp__log__pow__sqrt__tanh="Use the function in xp.",
)
