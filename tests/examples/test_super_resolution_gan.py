"""The GAN example beats bicubic enlargement, and its penalty's second derivative is PyTorch's."""

import numpy as np
import pytest
import torch

import xpgrad as xg
from examples import super_resolution_gan as gan
from tests.examples.support import figures, worst_gradient_error


def test_the_generator_beats_bicubic_enlargement(tmp_path, capsys):
    gan.main(["--steps=60", "--width=16", f"--output={tmp_path}"])
    bicubic, learnt = figures(capsys.readouterr().out, "PSNR")
    assert learnt > bicubic + 0.2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gan.safetensors", "photos.png"]


def test_the_penalty_through_batch_norm_matches_pytorch(monkeypatch):
    monkeypatch.setattr(gan, "PENALTY_WEIGHT", 10.0)  # So that the penalty is most of the gradient.
    critic, t = gan.Critic(width=4), torch.nn
    normed = t.Sequential(t.Conv2d(4, 4, 3, 2, 1, bias=False), t.BatchNorm2d(4), t.LeakyReLU(0.2))
    layers = t.Sequential(t.Conv2d(3, 4, 3, 2, 1), t.LeakyReLU(0.2), normed, t.Conv2d(4, 1, 1))
    reference = t.ModuleDict({"layers": layers}).double()
    reference.load_state_dict({key: torch.tensor(np.array(x)) for key, x in critic.state_dict().items()})
    images = np.random.default_rng(0).random((6, 3, 8, 8), np.float32)

    both = torch.tensor(images).double().requires_grad_()
    scores = layers(both - 0.5).mean((1, 2, 3))
    (slopes,) = torch.autograd.grad(scores[:3].sum(), both, create_graph=True)
    logistic = t.functional.binary_cross_entropy_with_logits(scores, (torch.arange(6) < 3).double())
    expected = 2 * logistic + 10 * slopes[:3].square().sum() / 3
    expected.backward()

    loss, gradients = xg.value_and_grad(gan.critic_loss)(critic, images[:3], images[3:])
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert worst_gradient_error(gradients, reference) < 1e-5
