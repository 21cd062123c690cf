"""Joining the trees of all ranks."""

from collections.abc import Sequence

from .._ops.join import join
from .._tree.paths import unwrapped
from .._tree.protocol import Path, Tree, children_of, is_keyless
from .._tree.walks import mismatch, paired_children, pairing_key


def join_ranks(trees: Sequence[Tree], ranks: Sequence[int]) -> Tree:
    """`cat`, with no field ever filled in. `Batch()` stands for no rows of any structure."""
    named = {f"rank {rank}": tree for rank, tree in zip(ranks, trees) if not is_keyless(tree)}
    _require_same_fields(named, ())
    return join(trees, stacking=False, missing="raise", name_of=lambda i: f"rank {ranks[i]}")


def _require_same_fields(named: dict[str, Tree], path: Path) -> None:
    """Raise where `cat` would offer to fill. It explains other differences itself."""
    absent = [name for name, tree in named.items() if tree is None]
    present = [name for name in named if name not in absent]
    if absent and present:
        raise mismatch(path, named[present[0]], present[0], None, absent[0])
    # Empty lists and absent values may have no type, and so no fields to compare.
    inner = {name: unwrapped(tree) for name, tree in named.items()}
    names = [name for name, tree in inner.items() if children_of(tree) is not None]
    containers = [inner[name] for name in names]
    if len(containers) > 1 and all(
        [pairing_key(x) == pairing_key(containers[0]) for x in containers]
    ):
        for key, children in paired_children(containers, path, names.__getitem__).items():
            _require_same_fields(dict(zip(names, children)), (*path, key))
