"""The applications as PyTorch modules. Channels stay first: eager mode measured no faster with them last."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks import applications
from benchmarks.runners import Step


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else ConvNorm(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvNorm(3, 64, 7, 2)
        self.blocks = nn.Sequential(*(Block(*sizes) for sizes in applications.BLOCKS))
        self.head = nn.Linear(512, applications.CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.blocks(F.max_pool2d(self.stem(images).relu_(), 3, stride=2, padding=1))
        return self.head(x.mean((2, 3)))


def _maybe_compiled(model: nn.Module, compiled: bool) -> nn.Module:
    return torch.compile(model, fullgraph=True, dynamic=False) if compiled else model


def resnet18(compiled: bool) -> Step:
    model = ResNet18()
    state = {name: torch.from_numpy(array) for name, array in applications.resnet_state().items()}
    model.load_state_dict(model.state_dict() | state)
    optimiser = torch.optim.SGD(
        model.parameters(), applications.LEARNING_RATE, applications.MOMENTUM, fused=True
    )
    images, labels = map(torch.from_numpy, applications.resnet_batch())
    forward = _maybe_compiled(model, compiled)

    def train() -> Tensor:
        optimiser.zero_grad()
        loss = F.cross_entropy(forward(images), labels)
        loss.backward()
        optimiser.step()
        return loss.detach()

    def read(loss: Tensor) -> applications.Arrays:
        arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
        return applications.training_outcome(loss.numpy(), arrays)

    return Step(train, read)


def inference(compiled: bool) -> Step:
    weights, row = applications.classifier()
    layers: list[nn.Module] = []
    for weight, bias in weights:
        linear = nn.Linear(*weight.shape)
        linear.load_state_dict({"weight": torch.from_numpy(weight.T), "bias": torch.from_numpy(bias)})
        layers += [linear, nn.Tanh()]
    forward, x = _maybe_compiled(nn.Sequential(*layers[:-1]).eval(), compiled), torch.from_numpy(row)

    def predict() -> Tensor:
        with torch.inference_mode():
            return forward(x)

    return Step(predict, read=lambda logits: {"value": logits.numpy()})
