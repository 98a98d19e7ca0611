"""Layers as modules. `xpgrad.nn` publishes them."""
