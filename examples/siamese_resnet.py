"""Fine-tune a pretrained ResNet-18 as a siamese network: do two images show the same digit?

The weights are `timm/resnet18.a1_in1k` (Wightman, Touvron and Jegou; 47 MB, from the Hugging Face hub). The
images are the UCI handwritten digits (Alpaydin and Kaynak) that scikit-learn ships.
Run with `python examples/siamese_resnet.py`; it needs the `examples` extra.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import xpgrad as xg
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim
from xpgrad.nn.data import DataLoader

PRETRAINED = "timm/resnet18.a1_in1k"
TEMPERATURE = 0.1


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride != 1 or inputs != outputs:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x):
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(self.downsample(x) + change)


class ResNet18(nn.Module):
    """From `normalised` images to ImageNet's 1,000 logits. The attributes are the published keys."""

    def __init__(self):
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(xp.mean(x, axis=(2, 3)))


class Siamese(nn.Module):
    """One network embeds both sides. Entry (i, j) is the cosine between `first[i]` and `second[j]`."""

    def __init__(self, backbone):
        self.backbone = backbone

    def forward(self, first, second):
        return F.normalize(self.backbone(first)) @ F.normalize(self.backbone(second)).T


def pretrained(path=None):
    path = path or hf_hub_download(PRETRAINED, "model.safetensors")
    return xg.load(path, like=nn.utils.skip_init(ResNet18)).eval()


def normalised(images):
    """RGB or grey images of shape (N, C, H, W) in [0, 1], scaled as ImageNet's were."""
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (images - mean) / std


def split_digits(size, held_out, seed):
    """Images and labels to train on, and to hold out."""
    digits = load_digits()
    images = F.interpolate(np.float32(digits.images[:, None] / 16), size, mode="bilinear")
    parts = np.split(np.random.default_rng(seed).permutation(len(images)), [len(images) - held_out])
    return [(normalised(images[part]), digits.target[part]) for part in parts]


def compare_halves(model, images, labels):
    """Each image of the first half against each of the second: their cosines, and which are alike."""
    half = labels.shape[0] // 2
    return model(images[:half, ...], images[half:, ...]), labels[:half, None] == labels[None, half:]


def contrastive_loss(model, images, labels):
    """Each image should pick out those of its own digit from the other half."""
    cosines, alike = compare_halves(model, images, labels)
    return F.cross_entropy(cosines / TEMPERATURE, xp.astype(alike, cosines.dtype))


def evaluate(model, held_out):
    """The chance that a pair of one digit scores above a pair of two."""
    cosines, alike = xg.to(compare_halves(model.eval(), *xg.to(held_out, xg.get_backend())), "numpy")
    return roc_auc_score(alike.ravel(), cosines.ravel())


def fine_tune(model, training, steps):
    # The early layers find edges, which serve any image, so they keep their weights.
    for layer in (model.backbone.conv1, model.backbone.bn1, model.backbone.layer1, model.backbone.layer2):
        layer.requires_grad_(False)
    # Small batches would spoil BatchNorm's statistics, so it stays in evaluation mode.
    model.eval()
    loader = DataLoader(training, batch_size=32, shuffle=True, drop_last=True, backend=xg.get_backend())
    optimiser = optim.Adam(lr=2e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

    @xg.jit
    def step(images, labels):
        loss, gradients = xg.value_and_grad(contrastive_loss)(model, images, labels)
        optimiser.update(model, gradients)
        schedule.step()
        return loss

    batches = (batch for _ in range(steps) for batch in loader)
    for number, batch in zip(range(1, steps + 1), batches):
        loss = step(*batch)
        if number % 10 == 0:
            print(f"step {number}: loss {float(loss):.3f}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=xg.get_backend(), help="numpy, cupy, dpnp, ...")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--size", type=int, default=64, help="the images' side, in pixels")
    parser.add_argument("--held-out", type=int, default=300, help="how many images to evaluate on")
    parser.add_argument("--weights", type=Path, help="a safetensors file to use in place of the download")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="a folder for the results; by default a temporary one")
    args = parser.parse_args(argv)
    output = args.output or Path(tempfile.mkdtemp(prefix="siamese_resnet-"))
    output.mkdir(parents=True, exist_ok=True)

    training, held_out = split_digits(args.size, args.held_out, args.seed)
    with xg.use_backend(args.backend):
        xg.seed(args.seed)
        backbone = pretrained(args.weights)
        backbone.fc = nn.Identity()
        model = Siamese(backbone)
        print(f"before: held-out ROC AUC {evaluate(model, held_out):.3f}")
        fine_tune(model, training, args.steps)
        print(f"after: held-out ROC AUC {evaluate(model, held_out):.3f}")
    xg.save(output / "siamese.safetensors", model)
    print(f"Wrote siamese.safetensors to {output}")


if __name__ == "__main__":
    main()
