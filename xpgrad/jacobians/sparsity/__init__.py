"""Sparse derivatives: finding a pattern, colouring it, and evaluating its entries."""
