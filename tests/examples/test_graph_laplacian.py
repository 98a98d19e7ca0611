"""The graph example's filters are the spectral ones, and the edges are what it learns from."""

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.sparse.csgraph import laplacian

from examples import graph_laplacian as graphs
from tests.examples.support import figures
from tests.helpers import assert_close


def test_a_layer_filters_each_eigenvector_by_chebyshev_polynomials():
    edges, adjacency = np.array([[0, 1, 2, 3, 0, 1], [1, 2, 3, 4, 2, 0]]), np.zeros((6, 6))
    np.add.at(adjacency, tuple(edges), 1)
    eigenvalues, vectors = np.linalg.eigh(laplacian((adjacency + adjacency.T)[:5, :5], normed=True))
    layer, x = graphs.ChebyshevConv(1, 1, hops=3), np.float32([[1], [-2], [0], [3], [1]])
    response = chebvander(eigenvalues - 1, 3) @ layer.linear.weight.value.T
    expected = vectors @ (response * (vectors.T @ x)) + layer.linear.bias.value
    assert_close(layer(x, graphs.normalised_laplacian(edges, 5)), expected, rtol=0, atol=1e-5)


def test_edges_lift_the_accuracy_far_above_that_of_features_alone(tmp_path, capsys):
    graphs.main(["--nodes=1000", "--steps=60", f"--output={tmp_path}"])
    alone, linked = figures(capsys.readouterr().out, "accuracy")
    assert 35 < alone < 60 and linked > 95
