"""Learn a text one character at a time with an LSTM, and write more of it.

The default text is the help that ships with Python (Python Software Foundation); its last twentieth is held
out. Run with `python examples/char_lstm.py`.
"""

import argparse
import math
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import xpgrad as xg
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim
from xpgrad.nn.data import DataLoader

BATCH, LENGTH = 32, 48


class CharLSTM(nn.Module):
    """From character numbers of shape (N, T) to the logits of each next one, and the last state."""

    def __init__(self, characters, width=128, layers=1):
        self.embedding = nn.Embedding(characters, 32)
        self.lstm = nn.LSTM(32, width, layers, batch_first=True)
        self.head = nn.Linear(width, characters)

    def forward(self, ids, state=None):
        outputs, state = self.lstm(self.embedding(ids), state)
        return self.head(outputs), state


def python_help():
    """Each paragraph of prose once, as the topics overlap and the held-out text must be new."""
    paragraphs = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return "\n".join(dict.fromkeys(text for text in paragraphs if text.endswith(".")))


def split_rows(text):
    """The alphabet, and rows of character numbers to train on and to hold out."""
    alphabet, ids = np.unique(list(text), return_inverse=True)
    rows = ids[: len(ids) - len(ids) % (LENGTH + 1)].reshape(-1, LENGTH + 1)
    if len(rows) < 2 * BATCH:
        raise ValueError(f"The text has {len(text)} characters; it needs {2 * BATCH * (LENGTH + 1)}.")
    return "".join(alphabet), *np.split(rows, [len(rows) - len(rows) // 20])


def bits_per_character(model, rows):
    logits, _ = model(rows[:, :-1])
    return F.cross_entropy(logits.mT, rows[:, 1:]) / math.log(2)


def train(model, training, held_out, steps):
    loader = DataLoader(training, BATCH, shuffle=True, drop_last=True, backend=xg.get_backend())
    optimiser = optim.AdamW(lr=0.01)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimiser, steps, eta_min=0.001)

    @xg.jit
    def step(rows):
        gradients, _ = optim.clip_grad_norm(xg.grad(bits_per_character)(model, rows), 1.0)
        optimiser.update(model, gradients)
        schedule.step()

    for number, rows in zip(range(1, steps + 1), (rows for _ in range(steps) for rows in loader)):
        step(rows)
        if number % 200 == 0 or number == steps:
            print(
                f"step {number}: held-out bits {float(bits_per_character(model, xp.asarray(held_out))):.3f}"
            )


@xg.jit
def sample(model, prompt, count, temperature):
    """`count` character numbers to follow those in `prompt`. The whole loop is one compiled call."""

    def draw(carry, _):
        logits, state = carry
        # The largest logit after Gumbel noise is a draw from the softmax.
        uniform = xg.random.default_generator.uniform(logits.shape[2], low=1e-9, dtype=logits.dtype)
        chosen = xp.argmax(logits[0, -1, :] - temperature * xp.log(-xp.log(uniform)))
        return model(xp.reshape(chosen, (1, 1)), state), chosen

    logits, state = model(prompt[None, :])
    return xg.scan(draw, (logits[:, -1:, :], state), length=count)[1]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=xg.get_backend(), help="numpy, cupy, dpnp, ...")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--width", type=int, default=128, help="the size of the LSTM's state")
    parser.add_argument("--layers", type=int, default=1)
    parser.add_argument("--characters", type=int, default=300, help="how many to write")
    parser.add_argument("--temperature", type=float, default=0.6, help="0 always takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="a folder for the results; by default a temporary one")
    args = parser.parse_args(argv)
    output = args.output or Path(tempfile.mkdtemp(prefix="char_lstm-"))
    output.mkdir(parents=True, exist_ok=True)

    alphabet, training, held_out = split_rows(args.text.read_text("utf-8") if args.text else python_help())
    with xg.use_backend(args.backend):
        xg.seed(args.seed)
        model = CharLSTM(len(alphabet), args.width, args.layers)
        train(model, training, held_out, args.steps)
        written = sample(model, xp.asarray(held_out[0]), args.characters, args.temperature)
    print("".join(alphabet[number] for number in [*held_out[0], *xg.to(written, "numpy")]))
    xg.save(output / "lstm.safetensors", {"model": model, "alphabet": alphabet})
    print(f"Wrote lstm.safetensors to {output}")


if __name__ == "__main__":
    main()
