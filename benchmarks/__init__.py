"""Times xpgrad beside PyTorch, JAX and autograd. Run ``python -m benchmarks --help``."""
