"""Flattening a tree into its leaves and a plan, and rebuilding it with other leaves.

A wrapper (Ragged, Packed, Masked) flattens to the leaves of its values, followed by its *marker*:
the `lengths`, `offsets` or `valid` array that says which values are present.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _backends as backends
from .._backends import FastBackend, shape_of
from .._backends.dtypes import Shape
from .batch import Batch
from .classes import REGISTERED
from .kinds import PACKED, WINDOWS, Kind
from .names import Path
from .node import Node, Tree, make_node
from .pytrees import IsLeaf, TreeSpec, optree_map, raw_flatten
from .static import Static
from .structure import children_of, is_constant, with_children
from .wrappers import Wrapper, kind_of


class Traits(NamedTuple):
    """Whether a tree's leaves are plain enough for fast kernels, which check nothing for us."""

    #: NumPy or torch, if every leaf is an ordinary array of that library on the host; else None.
    fast_backend: FastBackend | None
    #: Each leaf's dtype. Trees with equal traits can be joined or paired without a cast.
    dtypes: tuple[Any, ...]


_MIXED = Traits(None, ())


class Place(NamedTuple):
    """Where a leaf is in its tree, and what it is there for."""

    path: Path
    #: The kind of node whose marker this leaf is, or None for data.
    marker_kind: Kind | None
    #: The positions, among the leaves, of the markers of the wrappers around it, outermost first.
    markers_above: tuple[int, ...]
    #: Whether its first axis is the tree's rows. That is false for all leaves of a Packed.
    has_rows: bool


class Plan:
    """What is known of a tree from its structure alone, and so holds for any other leaves."""

    __slots__ = ("has_packed", "has_windows", "is_cached", "kinds", "places", "spec")

    def __init__(self, spec: TreeSpec | Template, kinds: list[Kind], *, is_cached: bool) -> None:
        self.spec = spec
        #: The kind of each wrapper in the tree.
        self.kinds = kinds
        #: Without a Packed, every leaf has the rows as its first axis.
        self.has_packed = self.has_windows = False
        if kinds:
            self.has_packed = any([kind is PACKED for kind in kinds])
            self.has_windows = any([kind is WINDOWS for kind in kinds])
        #: Whether the root is a node, which can keep a Flat, and nothing in it can be changed.
        self.is_cached = is_cached
        #: Read this with `places_of`, which works it out when it is first needed.
        self.places: list[Place] | None = None


class Template:
    """Takes the place of optree's TreeSpec while torch.compile traces, by keeping the tree itself.

    The compiler can trace optree, but then guards on its whole registry: each call of the compiled
    function pays for hundreds of guards, and registering any new class compiles it again.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def unflatten(self, leaves: Sequence[Any]) -> Tree:
        return _refilled(self._tree, iter(leaves))


def _children(tree: Tree) -> dict[Any, Tree] | None:
    """The children as optree sees them, a wrapper's values and marker too. None for a leaf."""
    if tree is None or isinstance(tree, Static):
        return {}
    return tree.__dict__ if isinstance(tree, Node) else children_of(tree)


def _leaves(tree: Tree, kinds: list[Kind]) -> list[Any]:
    """The leaves of a tree. The kinds of its wrappers are added to `kinds`."""
    children = _children(tree)
    if children is None:
        return [tree]
    if isinstance(tree, Wrapper):
        kinds.append(kind_of(tree))
    return [leaf for child in children.values() for leaf in _leaves(child, kinds)]


def _refilled(tree: Tree, leaves: Iterator[Any]) -> Tree:
    children = _children(tree)
    if children is None:
        return next(leaves)
    if not children:
        return tree
    new = {key: _refilled(child, leaves) for key, child in children.items()}
    if isinstance(tree, Node):
        return make_node(type(tree), new, list(new.values()))
    return with_children(tree, new)


class Flat:
    """A tree's leaves and plan, with what has been learned about the leaves.

    Nodes are immutable, so each keeps its Flat, and operations hand one on to their results.
    `length`, `traits` and `shapes` are None until `row_count`, `traits_of` or `shapes_of` is used.
    """

    __slots__ = ("are_apart", "leaves", "length", "plan", "shapes", "suits_take", "traits")

    def __init__(
        self,
        leaves: Sequence[Any],
        plan: Plan,
        length: int | None = None,
        traits: Traits | None = None,
    ) -> None:
        self.leaves = leaves
        self.plan = plan
        self.length = length
        self.traits = traits
        self.shapes: list[Shape] | None = None
        #: Whether the backend's fastest gather kernel suits every leaf.
        self.suits_take: bool | None = None
        #: Whether it is known that no two elements of the leaves share memory.
        self.are_apart = False


# The slot's descriptor bypasses a node's `__getattr__` and `__setattr__`. Reading raises
# AttributeError if the slot is empty, and TypeError for what is not a node.
_read_cache = vars(Node)["_batchtree_flat"].__get__
_write_cache = vars(Node)["_batchtree_flat"].__set__
_PLAN_OF_AN_ARRAY = Plan(raw_flatten(np.zeros(0))[1], [], is_cached=False)


def flatten(tree: Tree) -> Flat:
    """The tree's Flat. Callers must not change its leaves."""
    # torch.compile would guard on a cache that it read, and replay one that it wrote.
    if backends.is_compiling():
        kinds: list[Kind] = []
        leaves = _leaves(tree, kinds)
        are_tensors = all([isinstance(leaf, backends.TORCH.ARRAY_TYPE) for leaf in leaves])
        traits = Traits(backends.TORCH, ()) if are_tensors and len(leaves) > 0 else _MIXED
        return Flat(leaves, Plan(Template(tree), kinds, is_cached=False), None, traits)
    is_node = isinstance(tree, Node)
    if is_node:
        try:
            return _read_cache(tree)  # type: ignore[no-any-return]
        except AttributeError:
            pass
    elif backends.is_array(tree):
        return Flat([tree], _PLAN_OF_AN_ARRAY)
    leaves, spec = raw_flatten(tree)
    kinds = []
    is_mutable = _collect_kinds(tree, type(leaves[0]) if leaves else None, kinds)
    is_cached = is_node and not is_mutable
    flat = Flat(leaves, Plan(spec, kinds, is_cached=is_cached))
    if is_cached:
        _write_cache(tree, flat)
    return flat


def _collect_kinds(tree: Tree, leaf_type: type | None, kinds: list[Kind]) -> bool:
    """Add the kinds of the tree's wrappers to `kinds`. Returns whether any container is mutable.

    Children of `leaf_type` are skipped, which spares a call for most leaves.
    """
    is_mutable = False
    if isinstance(tree, Batch):
        children = tree.__dict__
    else:
        children = _children(tree) or {}
        if isinstance(tree, Wrapper):
            kinds.append(kind_of(tree))
        else:
            is_mutable = type(tree) in REGISTERED or isinstance(tree, (list, dict))
    for child in children.values():
        if type(child) is not leaf_type:
            is_mutable |= _collect_kinds(child, leaf_type, kinds)
    return is_mutable


def has_cached_flat(tree: Tree) -> bool:
    try:
        return isinstance(tree, Node) and _read_cache(tree) is not None
    except AttributeError:
        return False


def flatten_each(trees: Sequence[Tree]) -> list[Flat]:
    """`flatten` for many trees, with no Python call for each if all have a cached Flat."""
    if not backends.is_compiling():
        try:
            return list(map(_read_cache, trees))
        except (AttributeError, TypeError):
            pass
    return [flatten(tree) for tree in trees]


def rebuild(
    flat: Flat, leaves: Sequence[Any], length: int | None = None, traits: Traits | None = None
) -> Tree:
    """The tree of `flat` with other leaves, which must be leaves and not containers."""
    plan = flat.plan
    tree = plan.spec.unflatten(leaves)
    # After a graph break, a Flat made eagerly can reach a frame that is being traced.
    if plan.is_cached and not backends.is_compiling():
        _write_cache(tree, Flat(leaves, plan, length, traits))
    return tree


def map_leaves(fn: Callable[[Any], Any], tree: Tree) -> Tree:
    """Every leaf, markers included, replaced by the array `fn(leaf)`."""
    if backends.is_array(tree):
        return fn(tree)
    flat = flatten(tree)
    return rebuild(flat, [fn(leaf) for leaf in flat.leaves])


def places_of(flat: Flat) -> list[Place]:
    """The place of each leaf."""
    plan = flat.plan
    if plan.places is None:
        backwards: list[Place] = []
        root = Place((), None, (), has_rows=True)
        _collect_places(plan.spec.unflatten(flat.leaves), root, len(flat.leaves), backwards)
        plan.places = backwards[::-1]
    return plan.places


def _collect_places(tree: Tree, place: Place, leaf_count: int, backwards: list[Place]) -> None:
    """Add the places of the leaves of `tree`, a subtree at `place`, from the last to the first.

    A marker comes after its values, so this order gives its position before the values need it.
    """
    path, _, markers_above, has_rows = place
    children = children_of(tree)
    if children is not None:
        for key in list(children)[::-1]:
            child_place = Place((*path, key), None, markers_above, has_rows)
            _collect_places(children[key], child_place, leaf_count, backwards)
    elif isinstance(tree, Wrapper):
        kind = kind_of(tree)
        has_rows = has_rows and kind is not PACKED
        backwards.append(Place(path, kind, markers_above, has_rows))
        marker_position = leaf_count - len(backwards)
        values_place = Place(path, None, (*markers_above, marker_position), has_rows)
        _collect_places(tree.values, values_place, leaf_count, backwards)
    elif not is_constant(tree):
        backwards.append(place)


def placed_leaves(tree: Tree) -> list[tuple[Place, Any]]:
    flat = flatten(tree)
    return list(zip(places_of(flat), flat.leaves))


def shapes_of(flat: Flat) -> list[Shape]:
    """The shape of each leaf. A Packed's leaves lack the row axis, and get its batch shape."""
    if flat.shapes is None:
        shapes = [x.shape if type(x) is np.ndarray else shape_of(x) for x in flat.leaves]
        places = places_of(flat) if flat.plan.has_packed else []
        for i, place in enumerate(places):
            if not place.has_rows:
                # Leaf `j` is the offsets of the outermost Packed that leaf `i` belongs to.
                j = next(j for j in (*place.markers_above, i) if not places[j].has_rows)
                kind: Any = places[j].marker_kind
                shapes[i] = kind.batch_shape(flat.leaves[j], places[j].path)
        flat.shapes = shapes
    return flat.shapes


def leaf_shapes(tree: Tree) -> list[Shape]:
    """`shapes_of` a tree. A bare array has no cache, so it is not flattened."""
    return [shape_of(tree)] if backends.is_array(tree) else shapes_of(flatten(tree))


def traits_of(flat: Flat) -> Traits:
    if flat.traits is None:
        flat.traits = _find_traits(flat.leaves)
    return flat.traits


def _find_traits(leaves: Sequence[Any]) -> Traits:
    types = set(map(type, leaves))
    if backends.TORCH is not None and types == {backends.TORCH.ARRAY_TYPE}:
        # On a GPU a bad index is not an exception but the end of the process.
        if all([leaf.is_cpu for leaf in leaves]):
            return Traits(backends.TORCH, tuple([leaf.dtype for leaf in leaves]))
    elif leaves and all([issubclass(cls, (np.ndarray, np.generic)) for cls in types]):
        dtypes = tuple([leaf.dtype for leaf in leaves])
        if not any([dtype.hasobject for dtype in dtypes]):
            return Traits(backends.NUMPY, dtypes)
    return _MIXED


def raw_map(fn: Callable[..., Any], tree: Tree, rest: Sequence[Tree], is_leaf: IsLeaf) -> Tree:
    """optree's `tree_map`, which sees markers as leaves. It uses the cached Flat if it can."""
    if not rest and is_leaf is None and not backends.is_compiling():
        try:
            flat = _read_cache(tree)
        except (AttributeError, TypeError):
            pass
        else:
            return flat.plan.spec.unflatten([fn(leaf) for leaf in flat.leaves])
    return optree_map(fn, tree, rest, is_leaf)
