"""`collate`."""

from collections.abc import Iterable
from typing import Any

from .._nodes.base import Container
from .._ops.coerce import as_inputs
from .._tree.padding import Slots, pad_packed
from .._tree.paths import PathLike, as_paths
from .._tree.protocol import make_batch
from .columns import Column
from .hints import Hints
from .inferred import infer
from .inspection import as_spec
from .specified import conform


def collate(
    records: Iterable[Any],
    spec: Any = None,
    *,
    ragged: Iterable[PathLike] = (),
    optional: Iterable[PathLike] = (),
) -> Any:
    """Plain records, with lists and gaps at any depth, as padded arrays. `to_list` undoes it.

    A Python list always becomes a Ragged, even if all rows have one length. A key that is absent
    or None in some rows becomes a Masked. Tuples are structure. Mappings, dataclasses and Batch
    rows all count as records. It serves as a `DataLoader`'s `collate_fn`.

    Args:
        records: The rows, from any iterable.
        spec: From `spec_of`. The result then has the same structure and dtypes every time, even
            if all lists are empty, and a row that breaks the spec raises.
        ragged: Paths of arrays whose first axis varies. Other arrays must agree in shape.
        optional: Paths to make Masked even if every row, or no row, has them.

    Examples:
        >>> clips = bt.collate([
        ...     {"id": 1, "boxes": [{"score": 0.9, "label": "cat"}, {"score": 0.4}]},
        ...     {"id": 2, "boxes": []},
        ... ])
        >>> clips.boxes.lengths, clips.boxes.values.score.shape
        (array([2, 0]), (2, 2))
        >>> bt.to_list(clips["boxes.label"])
        [['cat', None], []]
    """
    rows = list(records) if isinstance(records, Container) else as_inputs(records, "collate")
    hints = Hints(tuple(as_paths(ragged)), tuple(as_paths(optional)))
    column = Column(rows, Slots(len(rows)), (), 0)
    if spec is not None:
        return pad_packed(conform(column, as_spec(spec), hints))
    return pad_packed(infer(column, hints)) if rows else make_batch({})
