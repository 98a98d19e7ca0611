"""Label a graph's nodes from a few known ones, with filters that are polynomials of its sparse Laplacian.

The graph is generated: nodes of one community are linked more often, and each node's features are only a
noisy hint of its own. Run with `python examples/graph_laplacian.py`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import xpgrad as xg
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim

COMMUNITIES, FEATURES = 4, 8


class ChebyshevConv(nn.Module):
    """A filter that reaches `hops` edges: a sum of Chebyshev polynomials of the Laplacian, each weighted."""

    def __init__(self, inputs, outputs, hops):
        self.hops, self.linear = hops, nn.Linear((hops + 1) * inputs, outputs)

    def forward(self, x, laplacian):
        terms = [x]
        for hop in range(self.hops):
            # The eigenvalues lie in [0, 2], and the polynomials want them in [-1, 1].
            shifted = laplacian @ terms[-1] - terms[-1]
            terms.append(2 * shifted - terms[-2] if hop else shifted)
        return self.linear(xp.concat(terms, axis=1))


class GraphNetwork(nn.Module):
    """From features of shape (nodes, inputs) and a Laplacian, sparse or dense, to each node's logits."""

    def __init__(self, inputs, classes, width=16, hops=2):
        self.first, self.second = ChebyshevConv(inputs, width, hops), ChebyshevConv(width, classes, hops)
        self.dropout = nn.Dropout(0.5)

    def forward(self, features, laplacian):
        return self.second(self.dropout(F.relu(self.first(features, laplacian))), laplacian)


def random_graph(nodes, random):
    """Features, edges of shape (2, count), and communities."""
    communities, starts = np.arange(nodes) % COMMUNITIES, np.repeat(np.arange(nodes), 6)
    within = COMMUNITIES * random.integers(nodes // COMMUNITIES, size=len(starts)) + communities[starts]
    ends = np.where(random.random(len(starts)) < 0.7, within, random.integers(nodes, size=len(starts)))
    features = np.eye(COMMUNITIES, FEATURES)[communities] + random.normal(size=(nodes, FEATURES))
    return features.astype(np.float32), np.stack([starts, ends]), communities


def normalised_laplacian(edges, nodes):
    """`I - A / sqrt(outer(degrees, degrees))`, with each edge taken both ways."""
    rows, cols = np.concatenate([edges, edges[::-1]], axis=1)
    degrees = np.bincount(rows, minlength=nodes).astype(np.float32)
    weights = xp.asarray(1 / np.sqrt(degrees[rows] * degrees[cols]))
    return xg.sparse.eye(nodes, dtype=xp.float32) - xg.sparse.coo_array(
        (weights, (rows, cols)), (nodes, nodes)
    )


def train(model, features, laplacian, known, steps):
    """`known` has the labels of the first nodes."""
    optimiser = optim.Adam(lr=0.02, weight_decay=0.01)

    def loss(model, features, laplacian, known):
        return F.cross_entropy(model(features, laplacian)[: known.shape[0], :], known)

    @xg.jit
    def step(*graph):
        optimiser.update(model, xg.grad(loss)(model, *graph))

    for _ in range(steps):
        step(features, laplacian, known)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=xg.get_backend(), help="numpy, cupy, dpnp, ...")
    parser.add_argument("--nodes", type=int, default=5000, help="a tenth of them have a known label")
    parser.add_argument(
        "--hops", type=int, nargs="+", default=[0, 2], help="a model for each; 0 sees no edges"
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="a folder for the results; by default a temporary one")
    args = parser.parse_args(argv)
    output = args.output or Path(tempfile.mkdtemp(prefix="graph_laplacian-"))
    output.mkdir(parents=True, exist_ok=True)

    features, edges, communities = random_graph(args.nodes, np.random.default_rng(args.seed))
    known = args.nodes // 10
    with xg.use_backend(args.backend):
        xg.seed(args.seed)
        graph = xp.asarray(features), normalised_laplacian(edges, args.nodes)
        for hops in args.hops:
            model = GraphNetwork(FEATURES, COMMUNITIES, hops=hops)
            train(model, *graph, xp.asarray(communities[:known]), args.steps)
            guesses = xg.to(xp.argmax(model.eval()(*graph), axis=1), "numpy")
            print(f"{hops} hops: accuracy {np.mean((guesses == communities)[known:]):.1%} on the other nodes")
            xg.save(output / f"hops_{hops}.safetensors", model)
    print(f"Wrote the models to {output}")


if __name__ == "__main__":
    main()
