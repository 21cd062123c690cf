"""`cat` and `stack` of trees: a fast path for trees that are alike, and a general one."""

from collections.abc import Sequence
from typing import Any

from .. import _backends as backends
from .._backends import shape_of
from .._tree.engine import Flat, flatten_each, rebuild, traits_of
from .._tree.protocol import (
    MaskedNode,
    Path,
    RaggedNode,
    Tree,
    WrapperNode,
    children_of,
    is_constant,
    is_keyless,
    is_leaf,
    make_batch,
    marker_of,
    rewrap,
    with_children,
)
from .._tree.shapes import length_of, positive_axis, require_rank
from .casting import NameOf
from .join_leaves import cat_leaves, stack_leaves
from .missing import ABSENT, DROPPED, Gaps
from .padding import align_wrappers
from .pairing import all_masked, model_container, name_input, require_one_sort


def join(
    trees: Sequence[Tree],
    axis: int,
    stacking: bool,
    missing: str = "warn",
    fill: Any = None,
    path: Path = (),
    name_of: NameOf = name_input,
) -> Tree:
    """The trees stacked along a new axis, or concatenated along an existing one."""
    if not trees:
        return make_batch({})
    flats = flatten_each(trees)
    if stacking:
        sizes = [1] * len(trees)
    else:
        sizes = [flat.length or length_of(tree, flat) for tree, flat in zip(trees, flats)]
    if axis != 0:
        axes = [positive_axis(tree, flat, axis, stacking) for tree, flat in zip(trees, flats)]
        axis = max(axes)
        for tree, flat in zip(trees, flats):
            require_rank(tree, flat, axis + (not stacking))
    joined = _join_alike(flats, axis, stacking, sizes)
    if joined is not None:
        return joined
    inputs = list(range(len(trees)))
    if not stacking:  # Batch() is the start of an accumulation, and has no say.
        inputs = [i for i in inputs if not is_keyless(trees[i])] or inputs
    gaps = Gaps(missing, fill, trees, sizes, axis, name_of)
    joined = _Join(axis, stacking, gaps, name_of).run([trees[i] for i in inputs], inputs, path, 1)
    gaps.announce()
    return make_batch({}) if joined is DROPPED else joined


def _join_alike(flats: list[Flat], axis: int, stacking: bool, sizes: list[int]) -> Tree | None:
    """One kernel call per leaf if structures, libraries and dtypes are equal; else None."""
    first = flats[0]
    traits = traits_of(first)
    backend = traits[0]
    if backend is None:
        return None
    spec = first.spec
    for flat in flats:
        # Pieces of one tree share these very objects.
        if flat.traits is not traits and traits_of(flat) != traits:
            return None
        if flat.spec is not spec and flat.spec != spec:
            return None
    kernel = backend.stack if stacking else backend.concatenate
    try:
        leaves = [kernel(column, axis) for column in zip(*[flat.leaves for flat in flats])]
    except (ValueError, RuntimeError):  # Shapes differ: the general path widens, or explains.
        return None
    # Dtypes may change, as strings do in width, so the traits are found afresh.
    return rebuild(first, leaves, None if axis else sum(sizes))


class _Join:
    """The general path: one walk over all inputs, with missing fields, Raggeds and Maskeds.

    `inputs` says which input each item comes from. `rank` is the number of batch axes that a new
    Masked needs at this place.
    """

    def __init__(self, axis: int, stacking: bool, gaps: Gaps, name_of: NameOf) -> None:
        self.axis = axis
        self.stacking = stacking
        self.gaps = gaps
        self.name_of = name_of

    def run(
        self, items: list[Tree], inputs: list[int], path: Path, rank: int, is_field: bool = False
    ) -> Tree:
        has = [not (x is None or x is ABSENT or (is_field and is_keyless(x))) for x in items]
        if not self.stacking and self.axis == 0:
            # An empty list has no say in the dtype, shape or library.
            filled = [h and not (is_leaf(x) and shape_of(x) == (0,)) for h, x in zip(has, items)]
            if not any(filled):  # Only empty ones: any other dtype beats that of a bare `[]`.
                filled = [h and backends.dtype_name(x) != "float64" for h, x in zip(has, items)]
            has = filled if any(filled) else has
        if all(has):
            return self._join_present(items, inputs, path, rank)
        if not any(has):
            return make_batch({}) if any([is_keyless(x) for x in items]) else None
        present = [item for item, h in zip(items, has) if h]
        owners = [i for i, h in zip(inputs, has) if h]
        return self.gaps.bridge(
            lambda: self._join_present(present, owners, path, rank), items, has, inputs, path, rank
        )

    def _join_present(self, items: list[Tree], inputs: list[int], path: Path, rank: int) -> Tree:
        def name_of(i: int) -> str:
            return self.name_of(inputs[i])

        if any([isinstance(item, MaskedNode) for item in items]):
            return self._join_wrappers(all_masked(items, path), inputs, path, name_of)
        require_one_sort(items, path, name_of)
        first = items[0]
        if isinstance(first, RaggedNode):
            return self._join_wrappers(align_wrappers(items, path), inputs, path, name_of)
        if is_constant(first):
            return first
        if is_leaf(first):
            return self._join_leaves(items, path, name_of)
        children = [children_of(item) or {} for item in items]
        joined = {}
        for key in sorted({key for fields in children for key in fields}):
            column = [fields.get(key, ABSENT) for fields in children]
            child = self.run(column, inputs, (*path, key), rank, True)
            if child is not DROPPED:
                joined[key] = child
        return with_children(model_container(items), joined)

    def _join_wrappers(
        self, nodes: list[WrapperNode], inputs: list[int], path: Path, name_of: NameOf
    ) -> Tree:
        marker = self._join_leaves([marker_of(node) for node in nodes], path, name_of)
        rank = marker.ndim + isinstance(nodes[0], RaggedNode)
        values = self.run([node.values for node in nodes], inputs, path, rank)
        if values is DROPPED:
            return DROPPED
        return rewrap(nodes[0], values, marker)

    def _join_leaves(self, leaves: list[Any], path: Path, name_of: NameOf) -> Any:
        kernel = stack_leaves if self.stacking else cat_leaves
        return kernel(leaves, self.axis, path, name_of)
