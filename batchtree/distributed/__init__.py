"""Trees across the processes of a `torch.distributed` group.

A call takes a fixed number of collective calls, however many leaves there are, and an error on one
rank is raised on all. With no process group, this process is a world of one. Structure and objects
travel as pickles, as in torch's own object collectives, so the ranks must trust each other.
"""

from collections.abc import Sequence
from typing import Any

from .. import _core as core
from .._core import Tree
from .._ops.coerce import as_tree
from .._ops.index import select_rows
from .._ops.join import join, require_same_fields
from .._ops.on_disk import OnDisk
from .._ops.signatures import keeps_type
from ._gradients import with_gradients_summed
from ._group import Group, Outgoing, is_alone
from ._message import decode, encode

__all__ = ["all_gather", "broadcast", "shard"]


@keeps_type
def all_gather(tree: Any, /, group: Any = None) -> Any:
    """The rows of all ranks, in rank order, on every rank.

    Ranks may differ in their number of rows and in `max_len`. One with no rows may pass `Batch()`.
    Dtypes promote as in `cat`. As in `torch.distributed.nn`, a row's gradient is the sum of all
    ranks' gradients for it, so every rank must call `backward` if any does.

    Args:
        tree: This rank's rows.
        group: A process group; by default, all ranks.

    Raises:
        ValueError: On every rank, if their structures differ or one's fields are misaligned.
        TypeError: On every rank, if one passes a record or something that cannot be pickled.

    Examples:
        >>> mine = bt.distributed.shard({"x": np.arange(3)})
        >>> bt.distributed.all_gather(mine).x
        array([0, 1, 2])
    """
    if is_alone("all_gather", group):
        return _join_ranks([as_tree(tree)], [0])
    world = Group("all_gather", group)

    def prepare() -> Outgoing:
        local = as_tree(tree)
        core.length_of(core.flatten(local))  # Raises for a record, or for misaligned fields.
        return Outgoing(local, encode(local, world.device))

    outgoing, reports = world.prepare(prepare)
    messages = world.gather_bytes(outgoing.message, [report.size for report in reports])

    def join_messages() -> Tree:
        local_leaves = core.flatten(outgoing.tree).leaves
        trees = []
        for position, message in enumerate(messages):
            if position == world.position:  # Only the original leads back to this rank's graph.
                trees.append(outgoing.tree)
            else:
                trees.append(decode(message, local_leaves, is_gathered=True))
        return _join_ranks(trees, world.ranks)

    # A rank can fail alone even here, as when it lacks a class that another one pickled.
    return with_gradients_summed(world.finish(join_messages), world)


def broadcast(tree: Any, /, src: int = 0, group: Any = None) -> Any:
    """The tree of rank `src`, on every rank. It may be a record.

    Args:
        tree: On `src`, the tree to send. It is ignored on the other ranks, which may pass None.
        src: The sender's global rank, even with a `group`, as in `torch.distributed.broadcast`.
        group: A process group; by default, all ranks.

    Raises:
        ValueError: On every rank, if they disagree on `src` or it is not in the group.
        TypeError: On every rank, if the tree holds something that cannot be pickled.

    Examples:
        >>> bt.distributed.broadcast({"mean": np.zeros(2), "count": 0}, src=0).mean
        array([0., 0.])
    """
    if is_alone("broadcast", group):
        _checked_sender(src, [0])
        return as_tree(tree)
    world = Group("broadcast", group)

    def prepare() -> Outgoing:
        sender = _checked_sender(src, world.ranks)
        if sender != world.ranks[world.position]:
            return Outgoing(None, None, sender)
        local = as_tree(tree)
        return Outgoing(local, encode(local, world.device), sender)

    outgoing, reports = world.prepare(prepare)
    sender = reports[0].sender
    for rank, report in zip(world.ranks, reports):
        if report.sender != sender:
            raise ValueError(
                f"`src` is {sender} on rank {world.ranks[0]} but {report.sender} on rank {rank}. "
                "Pass the same `src` on every rank."
            )
    size = max([report.size for report in reports])  # All but the sender's are 0.
    message = world.broadcast_bytes(outgoing.message, size, sender)
    if outgoing.message is not None:
        return world.finish(lambda: outgoing.tree)
    return world.finish(lambda: decode(message, (), is_gathered=False))


def _checked_sender(src: Any, ranks: list[int]) -> int:
    sender = core.as_int(src, "src")
    if sender not in ranks:
        raise ValueError(f"`src` is {sender}, but the group's ranks are {ranks}. Pass one of them.")
    return sender


@keeps_type
def shard(tree: Any, /, rank: int | None = None, world_size: int | None = None) -> Any:
    """This rank's share of rows that every rank holds, as a view. No row is lost or repeated.

    The shares are consecutive and differ by at most one row, as in `chunk`, so `all_gather` of
    them is the whole tree again. Nothing is sent.

    Args:
        tree: All the rows, the same on every rank. A Dataset gives a Dataset, and is not read.
        rank: Which share to take. Give both this and `world_size`, or neither to have them from
            the default process group.
        world_size: How many shares there are.

    Examples:
        >>> [bt.distributed.shard({"x": np.arange(5)}, rank, 2).x for rank in range(2)]
        [array([0, 1, 2]), array([3, 4])]
    """
    if rank is None and world_size is None:
        rank, world_size = _default_rank_and_world_size()
    elif rank is None or world_size is None:
        raise TypeError(
            f"shard got rank={rank} and world_size={world_size}. Pass both, or neither to have "
            "them from the default process group."
        )
    rank = core.as_int(rank, "rank", 0)
    world_size = core.as_int(world_size, "world_size", 1)
    if rank >= world_size:
        raise ValueError(f"`rank` is {rank}, but a world of {world_size} ends at {world_size - 1}.")
    if isinstance(tree, OnDisk):
        return tree.subset(_rows_of_rank(len(tree), rank, world_size))
    tree = as_tree(tree)
    return select_rows(tree, _rows_of_rank(core.length_of(core.flatten(tree)), rank, world_size))


def _default_rank_and_world_size() -> tuple[int, int]:
    if is_alone("shard"):
        return 0, 1
    world = Group("shard")
    return world.position, len(world.ranks)


def _rows_of_rank(length: int, rank: int, world_size: int) -> slice:
    """A rank's share of `length` rows. The first ranks each take one of the rows left over."""
    size, left_over = divmod(length, world_size)
    start = rank * size + min(rank, left_over)
    if rank < left_over:
        size += 1
    return slice(start, start + size)


def _join_ranks(trees: Sequence[Tree], ranks: Sequence[int]) -> Tree:
    """`cat` of the ranks' trees, which must have the same fields unless they are `Batch()`."""
    named = {
        f"rank {rank}": tree for rank, tree in zip(ranks, trees) if not core.is_empty_batch(tree)
    }
    require_same_fields(named, ())
    return join(trees, stacking=False, missing="raise", name_of=lambda i: f"rank {ranks[i]}")
