"""The CNN example passes 96% on held-out digits, and writes its plot and its weights."""

import numpy as np
from matplotlib.image import imread

import xpgrad as xg
from examples import mnist_cnn
from tests.examples.support import figures


def test_two_epochs_pass_96_percent(tmp_path, capsys, monkeypatch):
    (images, labels), held_out = split = mnist_cnn.split_digits(seed=0)
    assert len(labels) == 4000 and len(held_out[1]) == 1000 and np.bincount(held_out[1]).min() > 70
    assert {image.tobytes() for image in images}.isdisjoint(image.tobytes() for image in held_out[0])
    monkeypatch.setattr(mnist_cnn, "split_digits", {0: split}.get)  # Parsing the file again takes seconds.

    mnist_cnn.main(["--epochs=2", f"--output={tmp_path / 'new'}"])
    model = xg.load(tmp_path / "new" / "cnn.safetensors", like=mnist_cnn.CNN()).eval()
    accuracy = 100 * np.mean(np.argmax(model(held_out[0]), axis=1) == held_out[1])
    assert accuracy > 96 and figures(capsys.readouterr().out, "accuracy")[-1] == round(accuracy, 1)
    red, _, blue, _ = imread(tmp_path / "new" / "loss.png").T
    assert np.sum(blue - red > 0.3) > 500 and np.sum(red - blue > 0.3) > 200  # Both curves are drawn.
