"""The `ragged` and `optional` paths of `collate`, followed down the records."""

from collections.abc import Collection
from typing import NamedTuple

from .._tree.paths import PathLike, dotted, splits, unknown_path
from .._tree.protocol import Key, Path


class Hints(NamedTuple):
    """What is left of each path at the current place. An empty rest means this very place."""

    ragged: tuple[PathLike, ...] = ()
    optional: tuple[PathLike, ...] = ()

    @property
    def is_ragged(self) -> bool:
        return () in self.ragged or "" in self.ragged

    @property
    def is_optional(self) -> bool:
        return () in self.optional or "" in self.optional

    def past_ragged(self) -> "Hints":
        return Hints(tuple(filter(None, self.ragged)), self.optional)

    def past_optional(self) -> "Hints":
        return Hints(self.ragged, tuple(filter(None, self.optional)))

    def by_key(self, keys: Collection[Key], path: Path, may_add: bool) -> dict[Key, "Hints"]:
        """The hints for each child. With `may_add`, an optional key need not be in any record."""
        if not (self.ragged or self.optional):
            return {}
        names = {str(key): key for key in keys}
        found: dict[Key, tuple[list[PathLike], list[PathLike]]] = {}
        for slot, paths in ((1, self.optional), (0, self.ragged)):
            for rest in filter(None, paths):
                ways = [(str(head), tail) for head, tail in splits(rest)]
                head, tail = next((way for way in ways if way[0] in names), ways[-1])
                if head not in names and not (slot and may_add):
                    known = [(*path, key) for key in keys]
                    raise KeyError(unknown_path(dotted((*path, dotted(rest))), known))
                found.setdefault(names.setdefault(head, head), ([], []))[slot].append(tail)
        return {key: Hints(*map(tuple, both)) for key, both in found.items()}


NO_HINTS = Hints()
