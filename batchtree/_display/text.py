"""The `repr` of a tree."""

from .._backends import shape_of
from .._tree.paths import dotted, places
from .._tree.protocol import Tree


def render_text(tree: Tree) -> str:
    lines = [
        f"  {dotted(place.path)}: {getattr(place.leaf, 'dtype', '')} {shape_of(place.leaf)}"
        for place in places(tree)
    ]
    return "\n".join([type(tree).__name__, *lines])
