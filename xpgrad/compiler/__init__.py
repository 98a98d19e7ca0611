"""Graph -> passes -> loop kernels -> targets."""
