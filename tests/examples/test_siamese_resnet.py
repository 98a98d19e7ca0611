"""The published ResNet-18 gives PyTorch's numbers and recognises a photo, and its siamese pair learns."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.datasets import load_sample_image

import xpgrad as xg
from examples import siamese_resnet
from tests.examples.support import download, figures, relative_error, worst_gradient_error
from xpgrad.nn import functional as F

# ImageNet's bell cote, church, monastery, palace and stupa. It has no class for the photo's pagoda.
TOWERED_BUILDINGS = {442, 497, 663, 698, 832}


@pytest.fixture(scope="module")
def weights():
    return download(siamese_resnet.PRETRAINED, "model.safetensors")


def conv(inputs, outputs, size, stride):
    return torch.nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class TorchBlock(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride, norm = outputs // inputs, torch.nn.BatchNorm2d
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), norm(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3, 1), norm(outputs)
        shortcut = [conv(inputs, outputs, 1, stride), norm(outputs)] if stride > 1 else []
        self.downsample = torch.nn.Sequential(*shortcut)

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def torch_resnet(weights):
    t = torch.nn
    layers = OrderedDict(
        conv1=conv(3, 64, 7, 2), bn1=t.BatchNorm2d(64), act=t.ReLU(), pool=t.MaxPool2d(3, 2, 1)
    )
    for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{number}"] = t.Sequential(TorchBlock(inputs, outputs), TorchBlock(outputs, outputs))
    layers.update(mean=t.AdaptiveAvgPool2d(1), flat=t.Flatten(), fc=t.Linear(512, 1000))
    model = t.Sequential(layers)
    model.load_state_dict(load_file(weights))
    return model


def photo(name, size):
    """The middle square, shrunk."""
    square = np.float32(load_sample_image(name)[None, :, 106:533] / 255).transpose(0, 3, 1, 2)
    return siamese_resnet.normalised(F.interpolate(square, size, mode="bicubic", antialias=True))


@pytest.fixture(scope="module")
def resnet(weights):
    return siamese_resnet.pretrained(weights)


def test_it_recognises_a_building_as_pytorch_does(resnet, weights):
    image = photo("china.jpg", 224)
    logits = resnet(image)
    assert np.argmax(logits) in TOWERED_BUILDINGS
    assert relative_error(logits, torch_resnet(weights).eval()(torch.tensor(image))) < 1e-5


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
def test_outputs_gradients_and_statistics_match_pytorch(resnet, weights, training):
    model, reference = xg.to(resnet, "numpy").train(training), torch_resnet(weights).double().train(training)
    images, labels = np.concatenate([photo("china.jpg", 64), photo("flower.jpg", 64)]), np.array([3, 500])

    def loss(model):
        logits = model(images)
        return F.cross_entropy(logits, labels), logits

    gradients, logits = xg.grad(loss, has_aux=True)(model)
    expected = reference(torch.tensor(images).double())
    torch.nn.functional.cross_entropy(expected, torch.tensor(labels)).backward()
    assert relative_error(logits, expected) < 1e-5
    assert worst_gradient_error(gradients, reference) < 1e-4
    state = model.state_dict()
    for name, buffer in reference.named_buffers():
        assert relative_error(state[name], buffer) < 1e-5 if buffer.ndim else state[name] == buffer.item()


def test_fine_tuning_separates_digits_and_leaves_the_frozen_layers(resnet, tmp_path, capsys):
    siamese_resnet.main(["--steps=12", "--size=32", "--held-out=100", f"--output={tmp_path}"])
    before, after = figures(capsys.readouterr().out, "AUC")
    assert after > before + 0.08
    saved = xg.load(tmp_path / "siamese.safetensors")
    for name in (
        "conv1.weight",
        "layer2.1.conv2.weight",
        "layer3.0.bn1.running_mean",
        "layer3.0.conv1.weight",
    ):
        is_same = np.array_equal(saved[f"backbone.{name}"], resnet.state_dict()[name])
        assert is_same == (name != "layer3.0.conv1.weight")
