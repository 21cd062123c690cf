"""The wrappers around one array, apart from that array.

A function on wrappers takes three steps. It takes the wrappers off, calls a library's function on
the bare values, and puts the wrappers on the result:

    layout, values = unwrap(lists)
    return layout.wrap(np.exp(values))
"""

from __future__ import annotations

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array, Shape
from .._core import Tree, Wrapper


class Layout:
    """One wrapper without its values, inside the wrappers of `outer`.

    Attributes:
        model: A node of the wrapper's class. Its own values and marker play no part.
        marker: The wrapper's `lengths`, `offsets` or `valid`.
        axes: The leading axes of the values, which run over the items and their padding.
        markers: Those of all the wrappers, from the outermost.
    """

    def __init__(self, outer: Layout | None, model: Wrapper, marker: Array, axes: Shape) -> None:
        self.outer = outer
        self.model = model
        self.kind = model._batchtree_kind
        self.marker = marker
        self.axes = axes
        self.markers: tuple[Array, ...] = (marker,) if outer is None else (*outer.markers, marker)
        self._mask: Array | None = None
        self._has_made_mask = False

    def levels(self) -> list[Layout]:
        """This wrapper and those around it, from the outermost."""
        return [self] if self.outer is None else [*self.outer.levels(), self]

    def wrap(self, values: Tree) -> Tree:
        """`values` inside all the wrappers."""
        node = core.rewrap(self.model, values, self.marker)
        return node if self.outer is None else self.outer.wrap(node)

    def mask(self) -> Array | None:
        """A mask over leading axes that is false in the padding; None if there is surely none.

        A mask costs as much as a small operator, so it is made only when it is asked for.
        """
        if not self._has_made_mask:
            self._mask = None if self.outer is None else self.outer.mask()
            if self.kind.has_padding and not (self._mask is None and self._is_full()):
                marker = backends.as_array(self.marker)
                self._mask = self.kind.present(marker, self.axes, self._mask)
            self._has_made_mask = True
        return self._mask

    def _is_full(self) -> bool:
        """Whether this is a Packed that can be seen, with no wait, to have no spare capacity."""
        if self.kind is not core.PACKED or not backends.is_in_host_memory(self.marker):
            return False
        return bool(backends.host(self.marker)[-1] == self.axes[0])


def unwrap(node: Wrapper) -> tuple[Layout, Tree]:
    """The layout of a wrapper and of those directly inside it, and the values in the innermost."""
    layout = layout_of(node, None)
    values = node.values
    while isinstance(values, Wrapper):
        layout = layout_of(values, layout)
        values = values.values
    return layout, values


def with_item_axes(tree: Tree, count: int) -> Tree:
    """`tree[..., None]`, so many times, for an array or a wrapper of one."""
    if isinstance(tree, Wrapper):
        return core.rewrap(tree, with_item_axes(tree.values, count), core.marker_of(tree))
    return backends.as_array(tree)[(..., *[None] * count)]


def layout_of(node: Wrapper, outer: Layout | None) -> Layout:
    kind, marker, values = core.kind_of(node), core.marker_of(node), node.values
    core.require_marker_dtype(kind, marker, ())
    if backends.is_array(values):  # What `padded_axes` gives, in fewer steps.
        return Layout(outer, node, marker, tuple(values.shape[: kind.padded_rank(marker)]))
    return Layout(outer, node, marker, core.padded_axes(node))
