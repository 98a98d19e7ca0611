"""Generate text with a pretrained GPT-2 and a key-value cache, fine-tune it, and generate again.

The weights are `distilbert/distilgpt2` (Hugging Face; 353 MB, from its hub). The default text to fine-tune on
is the help that ships with Python (Python Software Foundation).
Run with `python examples/gpt2.py`; it needs the `examples` extra.
"""

import argparse
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import xpgrad as xg
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim
from xpgrad.nn.data import DataLoader

PRETRAINED = "distilbert/distilgpt2"


class Projection(nn.Module):
    """`nn.Linear` with its weight transposed, which is how GPT-2 is published."""

    def __init__(self, inputs, outputs):
        self.weight = nn.Parameter(xp.zeros((inputs, outputs), dtype=xp.float32))
        self.bias = nn.Parameter(xp.zeros(outputs, dtype=xp.float32))

    def forward(self, x):
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self, width, heads):
        self.heads, self.c_attn, self.c_proj = heads, Projection(width, 3 * width), Projection(width, width)

    def forward(self, x, positions, cache):
        parts = xp.reshape(self.c_attn(x), (*x.shape[:2], 3, self.heads, -1))
        query, key, value = xp.unstack(xp.permute_dims(parts, (2, 0, 3, 1, 4)))
        if cache is None:
            mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        else:
            keys, values = cache
            keys[:, :, positions], values[:, :, positions] = key, value
            is_visible = xp.arange(keys.shape[2]) <= positions[:, None]
            mixed = F.scaled_dot_product_attention(query, keys, values, attn_mask=is_visible)
        return self.c_proj(xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), x.shape))


class Block(nn.Module):
    def __init__(self, width, heads):
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(width), Attention(width, heads), nn.LayerNorm(width)
        self.mlp = nn.ModuleDict(
            {"c_fc": Projection(width, 4 * width), "c_proj": Projection(4 * width, width)}
        )

    def forward(self, x, positions, cache):
        x = x + self.attn(self.ln_1(x), positions, cache)
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    """From tokens of shape (N, T) to the logits of each next one. The defaults are distilgpt2's."""

    def __init__(self, vocabulary=50257, context=1024, width=768, heads=12, layers=6):
        self.context, self.width, self.heads = context, width, heads
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.h = nn.ModuleList([Block(width, heads) for _ in range(layers)])
        self.ln_f = nn.LayerNorm(width)
        for parameter in self.parameters():
            if parameter.ndim == 2:
                nn.init.normal_(parameter, std=0.02)

    def new_cache(self, batch, length):
        """Room for each layer's keys and values. Its shape is fixed, so one compiled step serves all."""
        shape = (batch, self.heads, length, self.width // self.heads)
        return [[xp.zeros(shape, dtype=self.wte.weight.dtype) for _ in "kv"] for _ in self.h]

    def forward(self, tokens, cache=None, start=0):
        """With a `cache`, the tokens follow the `start` earlier ones that it holds, and are added to it."""
        positions = start + xp.arange(tokens.shape[1])
        x = self.wte(tokens) + self.wpe(positions)
        for block, own_cache in zip(self.h, cache or [None] * len(self.h)):
            x = block(x, positions, own_cache)
        return F.linear(self.ln_f(x), self.wte.weight)


def pretrained(path=None):
    published = xg.load(path or hf_hub_download(PRETRAINED, "model.safetensors"))
    model = nn.utils.skip_init(GPT2)
    # The file also holds each layer's causal mask, which is no weight.
    model.load_state_dict(
        {
            key.removeprefix("transformer."): x
            for key, x in published.items()
            if not key.endswith(".attn.bias")
        }
    )
    return model


@xg.jit
def next_token(model, tokens, cache, start, top_k):
    """Draw from the `top_k` likeliest, by adding Gumbel noise to their logits."""
    logits = model(tokens, cache, start)[:, -1, :]
    least = xp.sort(logits, axis=1, stable=False)[:, -top_k, None]
    noise = -xp.log(-xp.log(xg.random.default_generator.uniform(logits.shape, low=1e-9, dtype=logits.dtype)))
    return xp.argmax(xp.where(logits >= least, logits + noise, -xp.inf), axis=1, keepdims=True)


def generate(model, prompt, count, top_k):
    """`prompt`, a list of tokens, and `count` more."""
    if not 0 < len(prompt) <= model.context - count:
        raise ValueError(f"The prompt must have from 1 to {model.context - count} tokens, not {len(prompt)}.")
    text, unseen, cache = list(prompt), xp.asarray([prompt]), model.new_cache(1, len(prompt) + count)
    for _ in range(count):
        # As an array, the position is an input of the compiled step and needs no new trace.
        unseen = next_token(model, unseen, cache, xp.asarray(len(text) - unseen.shape[1]), top_k)
        text.append(int(unseen[0, 0]))
    return text


def python_help():
    """Each paragraph once, as the topics overlap and the held-out text must be new."""
    paragraphs = (" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
    return " ".join(dict.fromkeys(paragraphs))


def loss(model, rows):
    logits = model(rows[:, :-1])
    return F.cross_entropy(xp.reshape(logits, (-1, logits.shape[2])), xp.reshape(rows[:, 1:], (-1,)))


def fine_tune(model, tokens, args):
    rows = np.reshape(tokens[: len(tokens) - len(tokens) % (args.length + 1)], (-1, args.length + 1))
    if len(rows) < 2 * args.batch_size:
        raise ValueError(f"The text has {len(tokens)} tokens, which is too few for two batches.")
    rows = np.random.default_rng(args.seed).permutation(rows)
    held_out, training = xp.asarray(rows[: args.batch_size]), rows[args.batch_size :]
    loader = DataLoader(training, args.batch_size, shuffle=True, drop_last=True, backend=xg.get_backend())
    model.requires_grad_(False)
    model.h[-args.layers :].requires_grad_(True)
    optimiser = optim.AdamW(lr=args.lr)

    @xg.jit
    def step(rows):
        gradients, _ = optim.clip_grad_norm(xg.grad(loss)(model, rows), 1.0)
        optimiser.update(model, gradients)

    print(f"before: held-out loss {float(loss(model, held_out)):.3f}")
    for _, batch in zip(range(args.steps), (batch for _ in range(args.steps) for batch in loader)):
        step(batch)
    print(f"after: held-out loss {float(loss(model, held_out)):.3f}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=xg.get_backend(), help="numpy, cupy, dpnp, ...")
    parser.add_argument("--prompt", default="An exception is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--top-k", type=int, default=10, help="1 always takes the likeliest token")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to fine-tune on")
    parser.add_argument("--steps", type=int, default=20, help="of fine-tuning; with 0 it only generates")
    parser.add_argument("--layers", type=int, default=2, choices=range(1, 7), help="the last ones to train")
    parser.add_argument("--lr", type=float, default=3e-4, help="the learning rate")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--length", type=int, default=64, help="tokens in each row of a batch")
    parser.add_argument("--weights", type=Path, help="a safetensors file to use in place of the download")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="a folder for the results; by default a temporary one")
    args = parser.parse_args(argv)

    tokenizer = Tokenizer.from_file(hf_hub_download(PRETRAINED, "tokenizer.json"))
    prompt = tokenizer.encode(args.prompt).ids
    with xg.use_backend(args.backend):
        xg.seed(args.seed)
        model = pretrained(args.weights)
        print(tokenizer.decode(generate(model, prompt, args.tokens, args.top_k)).rstrip())
        if args.steps:
            output = args.output or Path(tempfile.mkdtemp(prefix="gpt2-"))
            output.mkdir(parents=True, exist_ok=True)
            text = args.text.read_text("utf-8") if args.text else python_help()
            fine_tune(model, tokenizer.encode(text).ids, args)
            print(tokenizer.decode(generate(model, prompt, args.tokens, args.top_k)).rstrip())
            xg.save(output / "gpt2.safetensors", model)
            print(f"Wrote gpt2.safetensors to {output}")


if __name__ == "__main__":
    main()
