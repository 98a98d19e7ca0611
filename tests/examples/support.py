"""What the tests of the network examples share."""

import re

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError


def download(model, name):
    """A file from the hub. A failed download fails the test, unless the user chose to be offline."""
    try:
        return hf_hub_download(model, name)
    except LocalEntryNotFoundError:
        if constants.HF_HUB_OFFLINE:
            pytest.skip(f"HF_HUB_OFFLINE is set, and {model} is not in the cache")
        raise


def figures(text, label):
    """The number after each `label` in a script's output."""
    return [float(number) for number in re.findall(rf"{label} ([\d.]+)", text)]


def relative_error(found, expected):
    """The largest difference from a PyTorch tensor, over its largest element."""
    expected = expected.detach().numpy()
    assert found.shape == expected.shape and found.dtype == np.float32
    return float(np.max(np.abs(found - expected)) / np.max(np.abs(expected)))


def worst_gradient_error(gradients, reference):
    """Over all the parameters of a PyTorch module, which must have the same names."""
    expected = dict(reference.named_parameters())
    assert gradients.keys() == expected.keys()
    return np.max([relative_error(gradients[name], parameter.grad) for name, parameter in expected.items()])
