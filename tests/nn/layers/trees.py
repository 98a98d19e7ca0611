"""Trees of arrays or tensors."""

import optree
import torch


def _is_array(x):
    return hasattr(x, "shape")


def leaves(tree):
    if isinstance(tree, (dict, list, tuple)):
        return [leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(part)]
    return [tree] * _is_array(tree)


def mapped(f, tree):
    return optree.tree_map(lambda x: f(x) if _is_array(x) else x, tree)


def to_torch(tree):
    return mapped(torch.tensor, tree)
