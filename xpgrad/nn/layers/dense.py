"""Linear layers and embeddings."""

from __future__ import annotations

from typing import Any, Self

from xpgrad.errors import ShapeError
from xpgrad.nn import functional as F
from xpgrad.nn import init
from xpgrad.nn.cells import Parameter
from xpgrad.nn.functional.arguments import require_shape
from xpgrad.nn.functional.dense import padding_row
from xpgrad.nn.layers.factory import Factory, draw_for_fan
from xpgrad.nn.module import Module


class Linear(Module):
    """`x @ weight.T + bias`, both drawn uniformly within `1 / sqrt(in_features)` of 0."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.in_features, self.out_features, new = in_features, out_features, Factory(device, dtype)
        self.weight = new.parameter(out_features, in_features)
        self.bias = new.parameter(out_features) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_for_fan(self.in_features, self.weight, self.bias)

    def forward(self, input: Any) -> Any:
        return F.linear(input, self.weight, self.bias)


class Bilinear(Module):
    """`x1 @ weight[k] @ x2 + bias[k]` for each output `k`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        new = Factory(device, dtype)
        self.weight = new.parameter(out_features, in1_features, in2_features)
        self.bias = new.parameter(out_features) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_for_fan(self.in1_features, self.weight, self.bias)

    def forward(self, input1: Any, input2: Any) -> Any:
        return F.bilinear(input1, input2, self.weight, self.bias)


class Embedding(Module):
    """A table of standard normal vectors. The row `padding_idx` starts at 0 and is not trained."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Any = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_row(padding_idx, num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        shape = num_embeddings, embedding_dim
        self.weight = Factory(device, dtype).parameter(*shape) if _weight is None else Parameter(_weight)
        require_shape(self.weight.requires_grad_(not _freeze), shape, "The weight")
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls, embeddings: Any, freeze: bool = True, padding_idx: int | None = None, **options: Any
    ) -> Self:
        """A layer with a copy of this matrix, frozen by default."""
        if len(embeddings.shape) != 2:
            raise ShapeError(f"Embeddings are the rows of a matrix, not of shape {embeddings.shape}.")
        rows, width = embeddings.shape
        return cls(rows, width, padding_idx, _weight=embeddings, _freeze=freeze, **options)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight[self.padding_idx] = 0  # type: ignore[index]

    def forward(self, input: Any) -> Any:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        )


class PReLU(Module):
    """`functional.prelu`, with its slopes as the parameter `weight`."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        self.num_parameters, self.init = num_parameters, init
        self.weight = Factory(device, dtype).parameter(num_parameters)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Any) -> Any:
        return F.prelu(input, self.weight)
