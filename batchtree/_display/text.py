"""The `repr` of a tree."""

import reprlib
from collections.abc import Iterator

from .._tree.protocol import Tree
from .._tree.tracing import breaks_graph
from .outline import Row, batch_shape, extent, omission, outline
from .words import aligned

_MAX_FIELDS = 75


@breaks_graph
@reprlib.recursive_repr()  # An object in the tree may print the tree.
def render_text(tree: Tree) -> str:
    root = outline(tree, _MAX_FIELDS)
    heading = f"{root.kind} {extent(root, batch_shape(root))}".rstrip()
    if root.note:
        heading += f": {root.note}" if root.guard else f" ({root.note})"
    lines = list(_lines(root, "  "))
    fields = iter(aligned([line for line in lines if isinstance(line, tuple)]))
    return "\n".join([heading, *[x if isinstance(x, str) else next(fields) for x in lines]])


def _lines(group: Row, indent: str) -> Iterator[tuple[str, ...] | str]:
    """The cells of each field, and between them the lines that stand outside the columns."""
    for row in group.children:
        yield indent + row.name, row.label, row.shape, row.home, row.note
        yield from _lines(row, indent + "  ")
    if group.omitted:
        yield indent + omission(group)
