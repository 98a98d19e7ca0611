"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.operands import box, unbox
from xpgrad.core.values import BOOL, Shape, Value, dtype_of, placement
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn import functional as F
from xpgrad.nn import init
from xpgrad.nn.functional.arguments import float_values, probability
from xpgrad.nn.functional.attention import attention, mask_value
from xpgrad.nn.functional.padding import filled_around
from xpgrad.nn.layers.dense import Linear
from xpgrad.nn.layers.factory import Factory
from xpgrad.nn.module import Module


def _mask(mask: Any, name: str, forms: dict[Shape, Shape], added: int) -> Value:
    """A mask that hides keys, as `attention` takes it. `forms` maps each allowed shape to four axes."""
    value = mask_value(mask, name)
    if tuple(value.shape) not in forms:
        raise ShapeError(f"{name} must have shape {' or '.join(map(str, forms))}, not {tuple(value.shape)}.")
    value = filled_around(
        ops.reshaped(value, forms[tuple(value.shape)]), 3, 0, added, dtype_of(value).type(0)
    )
    return ops.logical_not(value) if dtype_of(value) == BOOL else value


class MultiheadAttention(Module):
    """Attention with learnt projections. Returns the result and the weights; a true mask entry hides a key.

    The weights are a full matrix of scores, so pass `need_weights=False` for long sequences.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ArgumentValueError(f"{num_heads} heads do not divide an embed_dim of {embed_dim}.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = probability(dropout), add_zero_attn, batch_first
        new, is_packed = Factory(device, dtype), self.kdim == self.vdim == embed_dim
        self.in_proj_weight = new.parameter(3 * embed_dim, embed_dim) if is_packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else new.parameter(embed_dim, width)
            for width in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = new.parameter(3 * embed_dim) if bias else None
        self.bias_k, self.bias_v = (new.parameter(1, 1, embed_dim) if add_bias_kv else None for _ in "kv")
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for name, parameter in self.named_parameters():
            if name.endswith("proj_weight"):
                init.xavier_uniform_(parameter)
            elif name.startswith("bias_"):
                init.xavier_normal_(parameter)
            elif name.endswith("bias"):
                init.zeros_(parameter)

    def _projected(self, inputs: list[Any]) -> list[Any]:
        def thirds(x: Any, axis: int) -> list[Any]:
            spans = [range(k * self.embed_dim, (k + 1) * self.embed_dim) for k in range(3)]
            return [None if x is None else box(ops.slice_axis(unbox(x), axis, span)) for span in spans]

        weights = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        if self.in_proj_weight is not None:
            if inputs[0] is inputs[1] is inputs[2]:
                packed = F.linear(inputs[0], self.in_proj_weight, self.in_proj_bias)
                return thirds(packed, packed.ndim - 1)
            weights = thirds(self.in_proj_weight, 0)
        return list(map(F.linear, inputs, weights, thirds(self.in_proj_bias, 0)))

    def _by_head(self, x: Value) -> Value:
        """(N, heads, length, head_dim)."""
        is_batched = len(x.shape) == 3
        x = ops.reshaped(x, (*x.shape[:-1], *(1,) * (not is_batched), self.num_heads, self.head_dim))
        return ops.permuted(x, (0, 2, 1, 3) if self.batch_first and is_batched else (1, 2, 0, 3))

    def _extended(self, x: Value, bias: Value | None) -> Value:
        if bias is not None:
            bias = ops.spread(self._by_head(bias), (*x.shape[:2], 1, self.head_dim), placement(x))
            x = ops.concat(x, bias, axis=2)
        return filled_around(x, 2, 0, int(self.add_zero_attn), dtype_of(x).type(0))

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Any, Any]:
        projected, dtype = float_values(*self._projected([query, key, value]), self.bias_k, self.bias_v)
        shapes = [tuple(x.shape) for x in projected[:3]]
        is_batched, batch_axis = len(shapes[0]) == 3, 0 if self.batch_first else 1
        if (
            {*map(len, shapes)} not in ({2}, {3})
            or shapes[1] != shapes[2]
            or (is_batched and shapes[0][batch_axis] != shapes[1][batch_axis])
        ):
            layout = "(N, length, width)" if self.batch_first else "(length, N, width)"
            given = [tuple(x.shape) for x in (query, key, value)]
            raise ShapeError(
                f"Queries, keys and values must be {layout} with one N, or all (length, width); got {given}."
            )
        q, k, v = map(self._by_head, projected[:3])
        (n, heads, rows, _), keys = q.shape, k.shape[2]
        k, v = self._extended(k, projected[3]), self._extended(v, projected[4])
        masks, added = [], k.shape[2] - keys
        if is_causal and added and attn_mask is None:  # Every query sees the added keys.
            attn_mask = box(
                ops.less(
                    ops.reshaped(ops.arange(rows, placement(q)), (rows, 1)), ops.arange(keys, placement(q))
                )
            )
        if attn_mask is not None:
            forms: dict[Shape, Shape] = {
                (rows, keys): (1, 1, rows, keys),
                (n * heads, rows, keys): (n, heads, rows, keys),
            }
            masks.append(_mask(attn_mask, "attn_mask", forms, added))
        if key_padding_mask is not None:
            forms = {(n, keys) if is_batched else (keys,): (n, 1, 1, keys)}
            masks.append(_mask(key_padding_mask, "key_padding_mask", forms, added))
        rate = self.dropout if self.training else 0.0
        mixed, weights = attention(
            q, k, v, masks, dropout_p=rate, is_causal=is_causal and not added, need_weights=need_weights
        )
        mixed = ops.permuted(mixed, (0, 2, 1, 3) if self.batch_first and is_batched else (2, 0, 1, 3))
        out = self.out_proj(box(ops.convert(ops.reshaped(mixed, shapes[0]), dtype)))
        if weights is None:
            return out, None
        seen = box(ops.convert(weights if is_batched else ops.slice_axis(weights, 0, 0), dtype))
        return out, xp.mean(seen, axis=-3) if average_attn_weights else seen
