"""Records of lists, such as `Batch(boxes=..., labels=...)`. A function goes over their fields."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import _backends as backends
from .. import _core as core
from .._core import Masked, Path, Tree
from ._arguments import holds_lists, without_flags


def is_record_of_lists(tree: Tree, item_rank: int | None = None) -> bool:
    """Whether `tree` is a record, which may be optional, with lists in some field.

    If `tree` could also be padded values, those have `item_rank` leading axes. Lists with that many
    batch axes are then inside its items, and do not count.
    """
    if isinstance(tree, core.LISTS) or core.children_of(without_flags(tree)) is None:
        return False
    for place, marker in core.placed_leaves(tree):
        kind = place.marker_kind
        if kind is core.PACKED:
            return True
        if kind is core.RAGGED and (item_rank is None or backends.rank_of(marker) < item_rank):
            return True
    return False


def for_each_field(work: Callable[[Any, Path], Tree], tree: Tree, function: str) -> Tree:
    """`work(lists, path)` for each field of a record of lists, or else for `tree` itself."""
    if not is_record_of_lists(tree):
        return work(tree, ())
    return _mapped_fields(work, tree, (), function)


def _mapped_fields(
    work: Callable[[Any, Path], Tree], tree: Tree, path: Path, function: str
) -> Tree:
    def refuse(field: Any, path: Path) -> Tree:
        # Left as it is, a padded array would no longer line up with the lists beside it.
        raise TypeError(
            f"{function} takes a record whose fields are all lists, but {core.show(path)} is "
            f"{core.in_words(field)}. Pick the lists with bt.select."
        )

    def visit(node: Any, path: Path) -> Tree:
        if core.children_of(without_flags(node)) is not None:
            return _optional_record(work, core.collapse_masked(node), path, function)
        if not (holds_lists(node) or without_flags(node) is None):
            return refuse(without_flags(node), path)
        try:
            return work(node, path)
        except (TypeError, ValueError) as error:
            if not backends.is_compiling():
                error.add_note(f"That is in the field {core.show(path)}.")
            raise

    return core.map_tree(tree, path, wrapper=visit, leaf=refuse)


def _optional_record(
    work: Callable[[Any, Path], Tree], node: Masked, path: Path, function: str
) -> Tree:
    """`_mapped_fields` for a Masked of a record, each of whose fields is then optional lists."""

    def optional_work(lists: Any, path: Path) -> Tree:
        result = work(core.rewrap(node, lists, node.valid), path)
        # Flags that say no more than the record's own need not be kept twice.
        return result.values if result.valid is node.valid else result

    fields = _mapped_fields(optional_work, node.values, path, function)
    return core.rewrap(node, fields, node.valid)


def fill_for_field(fill: Any, tree: Tree, path: Path) -> Any:
    """What a scalar or `{path: scalar}` for `tree` says about the field at `path`."""
    if not (isinstance(fill, Mapping) and path):
        return fill
    given = {core.resolve_path(tree, key): value for key, value in fill.items()}
    by_path = {keys[len(path) :]: x for keys, x in given.items() if keys[: len(path)] == path}
    for end in range(len(path) - 1, -1, -1):  # The nearest record above it may give the default.
        if path[:end] in given:
            by_path.setdefault((), given[path[:end]])
    return by_path
