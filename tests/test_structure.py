"""How the modules import one another, and what ported code is told."""

import ast
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csgraph

import xpgrad as xg
from xpgrad import nn, xp

ROOT = Path(__file__).parent.parent


def imports(node):
    """Those that run, inside functions too."""
    if isinstance(node, ast.ImportFrom):
        yield from ((node.module, alias.name) for alias in node.names)
    if isinstance(node, ast.expr):
        return
    for child in (
        node.orelse
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        else ast.iter_child_nodes(node)
    ):
        yield from imports(child)


def test_only_the_primitives_import_one_another_in_a_circle():
    paths = sorted((ROOT / "xpgrad").rglob("*.py"))
    names = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths
    ]
    numbers, links = {name: n for n, name in enumerate(names)}, np.zeros((len(names),) * 2)
    for number, path in enumerate(paths):
        for module, name in imports(ast.parse(path.read_text("utf-8"))):
            links[number, numbers.get(f"{module}.{name}", numbers.get(module, number))] = 1
    labels = csgraph.connected_components(links, connection="strong")[1]
    circular = {name for name, label in zip(names, labels) if np.sum(labels == label) > 1}
    assert {name for name in circular if "core.primitives" not in name} == {
        "xpgrad.core.masks",
        "xpgrad.core.rules",
    }


@pytest.mark.parametrize(
    ("ported", "advice"),
    [
        (lambda x: x.detach(), "xg.stop_gradient"),
        (lambda x: x.at[0].set(1), r"y\[i\] = value"),
        (lambda x: nn.Parameter(x).unsqueeze(0), "xp.expand_dims"),
        (lambda x: xp.cat([x]), "xp.concat"),
        (lambda x: xg.zeros(3), "xp.zeros"),
        (lambda x: xg.no_grad(), "Nothing is recorded"),
    ],
)
def test_a_name_from_another_library_is_answered_with_ours(ported, advice):
    with pytest.raises(AttributeError, match=advice):
        xg.grad(ported)(np.ones(2))


def test_an_argument_of_pytorchs_is_refused_by_the_methods_name():
    with pytest.raises(TypeError, match=r"^sum\(\) got an unexpected keyword argument 'dim'"):
        xg.grad(lambda x: x.sum(dim=0))(np.ones(2))
