"""Pairing the parts of several trees by key, and the errors when they do not pair."""

from collections.abc import Sequence
from typing import Any

from .. import _backends as backends
from .._backends import shape_of
from .casting import NameOf
from .engine import flatten
from .padding import align_wrappers
from .paths import show, show_all
from .protocol import (
    PUBLIC,
    BatchNode,
    MaskedNode,
    Path,
    RaggedNode,
    StaticNode,
    Tree,
    children_of,
    field_names,
    in_words,
    make_masked,
    static_key,
)


def name_input(i: int) -> str:
    return f"input {i}"


def pairing_key(tree: Tree) -> Any:
    """A value that is equal for two trees if they can be paired at their roots."""
    if isinstance(tree, (BatchNode, dict)):
        return "batch"
    if isinstance(tree, (tuple, list)):
        return ("tuple", len(tree))
    if isinstance(tree, StaticNode):
        return ("static", static_key(tree.value))
    if isinstance(tree, (RaggedNode, MaskedNode)):
        return "ragged" if isinstance(tree, RaggedNode) else "masked"
    return "none" if tree is None else "leaf"


def require_same_structure(trees: Sequence[Tree], path: Path, name_of: NameOf) -> None:
    first = pairing_key(trees[0])
    for i, tree in enumerate(trees):
        if pairing_key(tree) != first:
            raise mismatch(path, trees[0], name_of(0), tree, name_of(i))
    named = [i for i, tree in enumerate(trees) if field_names(tree) is not None]
    for i in named:
        if field_names(trees[i]) != field_names(trees[named[0]]):
            raise mismatch(path, trees[named[0]], name_of(named[0]), trees[i], name_of(i))


def mismatch(path: Path, a: Tree, a_name: str, b: Tree, b_name: str) -> ValueError:
    fix = "Give it the same structure in both."
    if isinstance(a, StaticNode) or isinstance(b, StaticNode):
        fix = "A Static must be equal in all of them; make it an ordinary field if it varies."
    elif isinstance(a, RaggedNode) or isinstance(b, RaggedNode):
        fix = "Make both a Ragged, with bt.pad."
    return ValueError(
        f"{show(path)} is {in_words(a)} in {a_name} but {in_words(b)} in {b_name}. {fix}"
    )


class RowsOrRecord:
    """Sees that an input is all rows or all one record. Either fits a leaf whose sizes coincide."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._seen: dict[bool, Path] = {}

    def note(self, has_rows: bool, path: Path) -> None:
        self._seen[has_rows] = path
        if len(self._seen) < 2:
            return
        rows, record = self._seen[True], self._seen[False]
        clash = (
            f"the items of {show(rows)} lack an axis, and would be spread across rows"
            if rows == record
            else f"{show(rows)} pairs row by row, but {show(record)} has the shape of one row"
        )
        raise ValueError(f"In {self._name}, {clash}. Give every field the full shape.")


def paired_children(trees: Sequence[Tree], path: Path, name_of: NameOf) -> dict[Any, list[Tree]]:
    """For each key of some Batches or tuples, the child in each of them."""
    children = [children_of(tree) or {} for tree in trees]
    for i, other in enumerate(children):
        if tuple(other) != tuple(children[0]):
            only_first = [(*path, key) for key in children[0] if key not in other]
            only_other = [(*path, key) for key in other if key not in children[0]]
            raise ValueError(
                f"The fields differ. Only in {name_of(0)}: {show_all(only_first)}; only in "
                f"{name_of(i)}: {show_all(only_other)}. Match them with bt.select or bt.drop."
            )
    return {key: [other[key] for other in children] for key in children[0]}


def model_container(trees: Sequence[Tree]) -> Tree:
    """The container whose class a combined result takes: a subclass, unless two compete."""
    plain = (PUBLIC["Batch"], tuple)
    special = [tree for tree in trees if type(tree) not in plain]
    if not special:
        return trees[0]
    if isinstance(special[0], BatchNode) and any(
        [type(t) is not type(special[0]) for t in special]
    ):
        return {}
    return special[0]


def all_masked(trees: Sequence[Tree], path: Path) -> list[Any]:
    """The trees as aligned Maskeds. A plain one is all valid."""
    model = next(tree for tree in trees if isinstance(tree, MaskedNode))
    valid = backends.as_array(model.valid)
    masked = []
    for tree in trees:
        if not isinstance(tree, MaskedNode):
            leaves = flatten(tree).leaves
            shape = shape_of(leaves[0])[: valid.ndim] if leaves else valid.shape
            tree = make_masked(tree, backends.of(valid).full(shape, True, valid))
        masked.append(tree)
    return align_wrappers(masked, path)
