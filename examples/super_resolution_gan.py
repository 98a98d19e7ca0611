"""Double a photo's resolution with a small GAN. Its critic has a gradient penalty: a second derivative.

The photos are the two that scikit-learn ships, by danielbuechele and vultilion (CC BY 2.0). Their lowest
third is held out. Run with `python examples/super_resolution_gan.py`; it needs the `examples` extra.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_images

import xpgrad as xg
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim

ADVERSARIAL_WEIGHT, PENALTY_WEIGHT = 1e-3, 0.1


def enlarged(images):
    return F.interpolate(images, scale_factor=2, mode="bicubic")


def normed_conv(inputs, outputs, stride=1):
    conv = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2))


class Generator(nn.Module):
    """From RGB images of shape (N, 3, H, W) to twice the size. It learns what bicubic enlargement misses."""

    def __init__(self, width=32):
        self.head = nn.Conv2d(3, width, 5, padding=2)
        self.body = normed_conv(width, width)
        self.tail = nn.Sequential(nn.Conv2d(width, 3 * 4, 3, padding=1), nn.PixelShuffle(2))
        for parameter in self.tail.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images):
        # Only the detail goes in: broad colour would swamp it, and bicubic gets that right.
        x = self.head(images - F.avg_pool2d(images, 3, stride=1, padding=1, count_include_pad=False))
        return enlarged(images) + self.tail(x + 0.1 * self.body(x))


class Critic(nn.Module):
    """The logit that each image is real."""

    def __init__(self, width=32):
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, 3, stride=2, padding=1),
            nn.LeakyReLU(0.2),
            normed_conv(width, width, stride=2),
            nn.Conv2d(width, 1, 1),
        )

    def forward(self, images):
        return xp.mean(self.layers(images - 0.5), axis=(1, 2, 3))


def judged(critic, real, fake):
    """Both kinds share a batch, or BatchNorm would normalise away what tells them apart."""
    return xp.unstack(xp.reshape(critic(xp.concat([real, fake])), (2, -1)))


def critic_loss(critic, real, fake):
    """The logistic loss, and the R1 penalty on the slope of the real images' scores."""

    def total_real_score(real):
        scores = judged(critic, real, fake)
        return xp.sum(scores[0]), scores

    slopes, (real_scores, fake_scores) = xg.grad(total_real_score, has_aux=True)(real)
    penalty = xp.sum(slopes**2) / real.shape[0]
    return xp.mean(F.softplus(-real_scores) + F.softplus(fake_scores)) + PENALTY_WEIGHT * penalty


def generator_loss(generator, critic, real):
    fake = generator(F.avg_pool2d(real, 2))
    fooling = xp.mean(F.softplus(-judged(critic, real, fake)[1]))
    return F.l1_loss(fake, real) + ADVERSARIAL_WEIGHT * fooling, fake


def patches(photos, count, size, random):
    windows = np.lib.stride_tricks.sliding_window_view(photos, (size, size), axis=(1, 2))
    chosen = windows[tuple(random.integers(limit, size=count) for limit in windows.shape[:3])]
    return xp.asarray(np.float32(chosen / 255))


def train(generator, critic, photos, steps, random):
    for_generator, for_critic = optim.Adam(lr=5e-3), optim.Adam(lr=2e-3, betas=(0.5, 0.99))
    schedule = optim.lr_scheduler.CosineAnnealingLR(for_generator, steps)

    @xg.jit
    def step(real):
        (loss, fake), gradients = xg.value_and_grad(generator_loss, has_aux=True)(generator, critic, real)
        for_generator.update(generator, gradients)
        schedule.step()
        critics_loss, gradients = xg.value_and_grad(critic_loss)(critic, real, fake)
        for_critic.update(critic, gradients)
        return loss, critics_loss

    for number in range(1, steps + 1):
        losses = step(patches(photos, 16, 24, random))
        if number % 50 == 0:
            print(f"step {number}: generator loss {float(losses[0]):.4f}, critic loss {float(losses[1]):.3f}")


def compare(generator, real, path):
    small = F.avg_pool2d(real, 2)
    images = {"bicubic": enlarged(small), "generator": generator.eval()(small), "original": real}
    busiest = np.argsort(np.diff(xg.to(real, "numpy")).std(axis=(1, 2, 3)))[-3:]
    figure = Figure(figsize=(9, 9), layout="constrained")
    for column, (name, batch) in zip(figure.subplots(3, 3).T, images.items()):
        batch = xp.clip(batch, 0, 1)
        if name != "original":
            print(f"{name}: held-out PSNR {-10 * np.log10(float(F.mse_loss(batch, real))):.2f} dB")
        column[0].set_title(name)
        for axes, image in zip(column, xg.to(batch, "numpy")[busiest]):
            axes.imshow(image.transpose(1, 2, 0), interpolation="nearest")
            axes.set_axis_off()
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=xg.get_backend(), help="numpy, cupy, dpnp, ...")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--width", type=int, default=32, help="channels of the hidden layers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="a folder for the results; by default a temporary one")
    args = parser.parse_args(argv)
    output = args.output or Path(tempfile.mkdtemp(prefix="super_resolution_gan-"))
    output.mkdir(parents=True, exist_ok=True)

    training, held_out = np.split(np.stack(load_sample_images().images), [285], axis=1)
    with xg.use_backend(args.backend):
        xg.seed(args.seed)
        generator, critic = Generator(args.width), Critic(args.width)
        train(generator, critic, training, args.steps, np.random.default_rng(args.seed))
        compare(generator, patches(held_out, 32, 64, np.random.default_rng(0)), output / "photos.png")
    xg.save(output / "gan.safetensors", {"generator": generator, "critic": critic})
    print(f"Wrote photos.png and gan.safetensors to {output}")


if __name__ == "__main__":
    main()
