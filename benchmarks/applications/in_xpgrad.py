"""The applications as xpgrad modules."""

from functools import partial

import numpy as np

import xpgrad as xg
from benchmarks import applications
from benchmarks.runners import Step
from benchmarks.runners.xpgrad_jit import require_compiled
from benchmarks.workloads import Array
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Array) -> Array:
        return self.norm(self.conv(x))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else ConvNorm(inputs, outputs, 1, stride)

    def forward(self, x: Array) -> Array:
        return F.relu(self.shortcut(x) + self.second(F.relu(self.first(x))))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.stem = ConvNorm(3, 64, 7, 2)
        self.blocks = nn.Sequential(*(Block(*sizes) for sizes in applications.BLOCKS))
        self.head = nn.Linear(512, applications.CLASSES)

    def forward(self, images: Array) -> Array:
        x = self.blocks(F.max_pool2d(F.relu(self.stem(images)), 3, stride=2, padding=1))
        return self.head(xp.mean(x, axis=(2, 3)))


def resnet18(compiled: bool) -> Step:
    model = ResNet18()
    model.load_state_dict(model.state_dict() | applications.resnet_state())
    optimiser = optim.SGD(applications.LEARNING_RATE, applications.MOMENTUM)

    def train(images: Array, labels: Array) -> Array:
        loss, gradients = xg.value_and_grad(lambda m: F.cross_entropy(m(images), labels))(model)
        optimiser.update(model, gradients)
        return loss

    step = xg.jit(train) if compiled else train
    return Step(
        partial(step, *applications.resnet_batch()),
        read=lambda loss: applications.training_outcome(loss, model.state_dict()),
        audit=partial(require_compiled, step) if compiled else Step.audit,
    )


def inference(compiled: bool) -> Step:
    weights, x = applications.classifier()
    layers: list[nn.Module] = []
    for weight, bias in weights:
        linear = nn.Linear(*weight.shape)
        linear.load_state_dict({"weight": np.ascontiguousarray(weight.T), "bias": bias})
        layers += [linear, nn.Tanh()]
    model = nn.Sequential(*layers[:-1]).eval()
    predict = xg.jit(model) if compiled else model
    return Step(
        partial(predict, x),
        read=lambda logits: {"value": logits},
        audit=partial(require_compiled, predict) if compiled else Step.audit,
    )
