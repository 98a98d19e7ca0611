"""The published distilgpt2 gives the numbers and the text that `transformers` does, and fine-tuning helps."""

from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

import xpgrad as xg
from examples import gpt2
from tests.examples.support import download, figures, relative_error, worst_gradient_error
from tests.helpers import assert_close
from xpgrad import xp

PROMPT = "Monday, Tuesday, Wednesday, Thursday,"


@pytest.fixture(scope="module")
def folder():
    for name in ("config.json", "tokenizer.json"):
        download(gpt2.PRETRAINED, name)
    return Path(download(gpt2.PRETRAINED, "model.safetensors")).parent


def test_logits_gradients_and_greedy_text_match_transformers(folder):
    from transformers import GPT2LMHeadModel  # Slow to import, so not while collecting.

    model, reference = gpt2.pretrained(folder / "model.safetensors"), GPT2LMHeadModel.from_pretrained(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(PROMPT).ids
    text = gpt2.generate(model, prompt, 5, top_k=1)
    assert tokenizer.decode(text).startswith(f"{PROMPT} Friday")

    rows = np.array([text, text[::-1]])
    expected = reference(torch.tensor(rows)).logits
    assert expected[0, len(prompt) - 1 : -1].argmax(1).tolist() == text[len(prompt) :]
    assert relative_error(model(rows), expected) < 1e-5

    # In float64, as PyTorch's float32 loss over 50,257 classes is too coarse to be a reference.
    flat, targets = expected[:, :-1].flatten(0, 1), torch.tensor(rows[:, 1:]).flatten()
    expected_loss = torch.nn.functional.cross_entropy(flat.double(), targets)
    expected_loss.backward()
    loss, gradients = xg.value_and_grad(gpt2.loss)(model, rows)
    assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
    assert worst_gradient_error(gradients, reference.transformer) < 1e-4


def tiny():
    model = gpt2.GPT2(vocabulary=7, context=6, width=8, heads=2, layers=2)
    for parameter in model.parameters():
        xg.nn.init.normal_(parameter, std=0.5)
    return model


def test_the_cache_gives_the_logits_of_a_whole_pass(backend):
    model, tokens = tiny(), np.array([[3, 1, 4, 1, 5], [2, 6, 5, 3, 5]])
    expected = model(tokens)
    with xg.use_backend(backend):
        model = xg.to(model, backend)
        step, cache = xg.jit(model), model.new_cache(2, 6)
        for start, stop in [(0, 3), (3, 4), (4, 5)]:
            logits = step(xp.asarray(tokens[:, start:stop]), cache, xp.asarray(start))
            assert_close(logits, expected[:, start:stop], rtol=0, atol=1e-5)
    assert step.stats.traces == 2 and step.stats.eager_calls == 0


def test_draws_follow_the_softmax_of_the_likeliest():
    model, tokens = tiny(), np.full((4000, 1), 3)
    weights = np.exp(model(tokens[:1])[0, 0])
    weights[np.argsort(weights)[:-3]] = 0
    shares = np.bincount(gpt2.next_token(model, tokens, None, 0, 3)[:, 0], minlength=7) / len(tokens)
    assert np.count_nonzero(shares) == 3
    assert_close(shares, weights / weights.sum(), rtol=0, atol=0.03)


@pytest.mark.parametrize("prompt", [[], [1, 2, 3]])
def test_a_prompt_that_does_not_fit_is_refused(prompt):
    with pytest.raises(ValueError, match="from 1 to 2 tokens"):
        gpt2.generate(tiny(), prompt, 4, top_k=1)


def test_fine_tuning_learns_a_text_and_continues_it(folder, tmp_path, capsys):
    (tmp_path / "text.txt").write_text(" The heron folds a paper gradient." * 20)
    options = [
        "--steps=8",
        "--lr=1e-3",
        "--layers=1",
        "--batch-size=2",
        "--length=12",
        "--tokens=4",
        "--top-k=1",
    ]
    gpt2.main([*options, "--prompt= The heron", f"--text={tmp_path / 'text.txt'}", f"--output={tmp_path}"])
    printed = capsys.readouterr().out
    before, after = figures(printed, "held-out loss")
    assert after < before / 2
    assert "folds" not in printed.split("before")[0] and "The heron folds a paper gradient" in printed
    (tmp_path / "gpt2.safetensors").unlink()  # pytest would keep its 330 MB.
