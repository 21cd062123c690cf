"""`describe`: exact statistics for each field of a tree, as a table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple
from typing import Any, TypeAlias

from .. import _backends as backends
from .. import _core as core
from .._core import Path, PathLike, Tree, Wrapper
from .._ops.coerce import as_tree
from .._ops.on_disk import OnDisk
from .lengths import LengthStatistics, LengthTally
from .sampling import LeafInfo, Markers, examine, examine_marker, why_unreadable
from .statistics import Statistics, Totals, item_shape, present_lengths
from .strings import TextStatistics
from .styles import TABLE, framed
from .table import MAX_ROWS, Table, figure, path_text
from .words import brief, counted, number

_LISTS_HEADER = ("lists", "count", "shortest", "25%", "median", "75%", "99%", "longest")
_HEADER = ("path", "count", "min", "mean", "std", "max", "nan", "inf", "absent")
_TEXT_HEADER = ("text", "count", "distinct", "shortest", "mean", "longest", "absent", "commonest")
_IF_TRACED = "Call it outside the traced function."
#: Each leaf, with the markers around it. The leaf is None for a Masked that has no values.
_Fields: TypeAlias = dict[Path, tuple[LeafInfo | None, Markers]]
#: For each path with lists, its levels from the outermost: the level's marker, after those around.
_Levels: TypeAlias = dict[Path, list[Markers]]
#: The figures of those levels.
_Lengths: TypeAlias = dict[Path, list[LengthStatistics]]


@core.breaks_graph
def describe(tree: Any, /) -> "Description":
    """Statistics for each field, as a mapping by path that prints as a table.

    Every value is read, a block at a time, so a mapped file or a Dataset need not fit in memory.
    Padding is left out. The figures are exact unless they say otherwise. Each field has:

    - `count`: the values that are present, NaN and infinite ones included.
    - `min`, `mean`, `std`, `max`: of the finite values, over all axes; `std` divides by their
      number. None where there is no such figure, as for strings.
    - `nan`, `inf`: how many values are NaN (or NaT), and how many infinite.
    - `absent`: the values that a Masked leaves out, and objects that are None. An absent list
      counts as one item.
    - `text`: None if there are no strings. Otherwise their `count`, how many are `distinct`, the
      five `commonest` as pairs of a string and its count, and their `min_length`, `mean_length`
      and `max_length` in characters. With very many different strings, `is_commonest_exact` and
      then `is_distinct_exact` turn false: those counts are then lower bounds, printed with a `+`.
    - `lengths`: a tuple with an entry for each level of lists around the field, from the outermost.
      Each has the `count` of the lists that are present, and their lengths' `min`, `p25`, `median`,
      `p75`, `p99` and `max`. `p99` is the least length that holds 99% of the lists whole.

    Raises:
        TypeError: If a leaf has no values to read, as under jit.

    Examples:
        >>> b = bt.Batch(obs={"pos": [1.0, np.nan, 3.0]}, tokens=bt.pad([[4, 6], [], [8]]))
        >>> bt.describe(b)
        lists   count  shortest  25%  median  75%  99%  longest
        tokens      3         0    0       1    2    2        2
        <BLANKLINE>
        path     count  min  mean    std  max  nan  inf  absent
        obs.pos      3    1     2      1    3    1    0       0
        tokens       3    4     6  1.633    8    0    0       0
        >>> bt.describe(b)["obs.pos"].mean
        2.0
        >>> bt.describe(b)["tokens"].lengths[0].max
        2
        >>> [path for path, field in bt.describe(b).items() if field.nan]
        ['obs.pos']
        >>> bt.describe({"role": ["user", "bot", "user"]})["role"].text.commonest
        (('user', 2), ('bot', 1))
    """
    return describe_pieces(tree._batchtree_parts() if isinstance(tree, OnDisk) else [tree])


def describe_pieces(pieces: Iterable[Any]) -> "Description":
    """`describe` of the pieces' `cat`, holding one piece at a time. They must have one spec."""
    structure = core.make_batch({})
    first_types = None
    totals: dict[Path, Totals] = {}
    tallies: dict[tuple[Path, int], LengthTally] = defaultdict(LengthTally)
    for piece in pieces:
        fields: _Fields = {}
        levels: _Levels = {}
        piece = as_tree(piece)
        structure = _gather(piece, (), (), fields, levels)
        core.check_markers(piece, "describe", _IF_TRACED)
        types = {path: _type_of(*field) for path, field in fields.items()}
        if first_types is None:
            first_types = types
            totals = {path: Totals() for path in types}
        _require_same_types(first_types, types)
        _add_to_totals(fields, totals)
        _add_to_tallies(levels, tallies)
        del piece, fields, levels  # Before the next is loaded.
    lengths: _Lengths = {}
    for (path, _), tally in tallies.items():
        lengths.setdefault(path, []).append(tally.result())
    results = {path: total.result(_lengths_around(path, lengths)) for path, total in totals.items()}
    return Description(structure, results, lengths)


def _add_to_tallies(levels: _Levels, tallies: dict[tuple[Path, int], LengthTally]) -> None:
    for path, nested in levels.items():
        for depth, markers in enumerate(nested):
            tally = tallies[path, depth]  # Made even if there are no lists to count.
            for lengths in present_lengths(markers):
                tally.add(lengths)


def _lengths_around(field: Path, lengths: _Lengths) -> tuple[LengthStatistics, ...]:
    paths = [field[:end] for end in range(len(field) + 1)]
    return tuple([level for path in paths for level in lengths.get(path, [])])


def _add_to_totals(fields: _Fields, totals: dict[Path, Totals]) -> None:
    for path, (leaf, markers) in fields.items():
        if leaf is None:
            totals[path].add_untyped(markers)
        else:
            totals[path].add(leaf, markers)


def _type_of(leaf: LeafInfo | None, markers: Markers) -> str:
    if leaf is None:
        return "None"
    lists = "lists of " * sum([marker.kind.holds_lists for marker in markers])
    return f"{lists}{leaf.dtype} with items of shape {item_shape(leaf.shape or (), markers, 1)}"


def _require_same_types(first: dict[Path, str], later: dict[Path, str]) -> None:
    """`cat` would cast or fill such pieces, and so change figures that are already merged."""
    for path in {**first, **later}:
        if first.get(path) != later.get(path):
            raise ValueError(
                f"{core.show(path)} is {first.get(path, 'missing')} in the first piece, but "
                f"{later.get(path, 'missing')} in a later one. Give all pieces one spec."
            )


def _gather(tree: Tree, path: Path, markers: Markers, fields: _Fields, levels: _Levels) -> Tree:
    """Adds to `fields` and `levels`, and returns the tree's structure without the data."""
    if isinstance(tree, Wrapper):
        marker = examine_marker(tree)
        markers = (*markers, marker)
        if marker.fault:  # The full check then raises, and says what is wrong.
            core.marker_on_host(tree, path, "describe", _IF_TRACED)
        if marker.kind.holds_lists:
            levels.setdefault(path, []).append(markers)
        elif tree.values is None:
            _require_readable(marker.leaf, markers, path)
            fields[path] = None, markers
        return _gather(tree.values, path, markers, fields, levels)
    if core.is_constant(tree):
        return None
    children = core.children_of(tree)
    if children is None:
        leaf = examine(tree)
        if leaf.shape is None and not leaf.obstacle:
            leaf = examine(backends.as_array(tree))
        _require_readable(leaf, markers, path)
        fields[path] = leaf, markers
        return None
    parts = {}
    for key, child in children.items():
        parts[key] = _gather(child, (*path, key), markers, fields, levels)
    if isinstance(tree, (tuple, list)):
        return core.make_tuple(type(tree), list(parts.values()))
    return core.make_batch(parts)


def _require_readable(leaf: LeafInfo, markers: Markers, path: Path) -> None:
    reason = why_unreadable(leaf, markers)
    if not reason:
        return
    if leaf.obstacle or not all([marker.is_readable for marker in markers]):
        raise TypeError(
            f"describe needs concrete, dense values, and {core.show(path)} has none ({reason}). "
            "Call it outside jit and vmap, or leave the field out with bt.drop."
        )
    shapes = ", ".join([f"`{marker.name}` has shape {marker.leaf.shape}" for marker in markers])
    raise ValueError(
        f"{core.show(path)} {reason}: it has shape {leaf.shape}, but {shapes}. Keep the leading "
        "axes when you map over a Ragged, Packed or Masked."
    )


class Description(Mapping[PathLike, Statistics]):
    """The statistics of each field, by path."""

    __slots__ = ("_fields", "_lengths", "_structure")

    def __init__(self, structure: Tree, fields: dict[Path, Statistics], lengths: _Lengths) -> None:
        self._lengths = lengths
        self._structure = structure
        self._fields = fields

    def __getitem__(self, path: PathLike) -> Statistics:
        keys = core.find_path(self._structure, path)
        if keys is None:
            raise KeyError(core.unknown_path(path, self._fields))
        if keys not in self._fields:
            inside = [other for other in self._fields if other[: len(keys)] == keys]
            fix = "It has no leaves."
            if inside:
                fix = f"Read a field inside it: {core.show_all(inside)}."
            raise KeyError(f"{core.show(path)} has no statistics of its own. {fix}")
        return self._fields[keys]

    def __iter__(self) -> Iterator[PathLike]:
        for keys in self._fields:
            # A key that contains a dot can take another field's dotted name.
            name = core.dotted(keys)
            yield name if core.find_path(self._structure, name) == keys else keys

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return "\n\n".join([table.text() for table in self._tables()])

    def _repr_html_(self) -> str:
        return framed(TABLE, "".join([table.body() for table in self._tables()]))

    def _ipython_key_completions_(self) -> list[PathLike]:
        return list(self)

    def _tables(self) -> list[Table]:
        """The tables of lists, numbers and text. A field with numbers and text is in both."""
        fields = list(self._fields.items())
        is_finite = [not (field.nan or field.inf) for _, field in fields]
        # If not all fields fit, those with NaN or inf are chosen first. They keep their order.
        by_urgency = sorted(range(len(fields)), key=is_finite.__getitem__)
        shown = [fields[i] for i in sorted(by_urgency[:MAX_ROWS])]
        numbers, texts = [], []
        footer = [] if fields else ["no fields"]
        for path, field in shown:
            if field.text is None or field.text.count < field.count:
                numbers.append(_number_cells(path, field))
            if field.text is not None:
                texts.append(_text_cells(path, field.text, field.absent))
                if not (field.text.is_distinct_exact and field.text.is_commonest_exact):
                    footer = ["+ at least: there were too many different strings to count each"]
        if len(fields) > len(shown):
            not_finite = is_finite.count(False) - MAX_ROWS
            how_many = figure(not_finite) if not_finite > 0 else "none"
            more = counted(len(fields) - len(shown), "more field")
            footer.append(f"... {more}, {how_many} with NaN or inf")
        lengths = getattr(self, "_lengths", {})  # Released pickles have none.
        tables = [_lists_table(lengths)] if lengths else []
        if numbers or not texts:
            tables.append(Table(_HEADER, numbers, figures=range(1, len(_HEADER)), alerts=(6, 7)))
        if texts:
            tables.append(Table(_TEXT_HEADER, texts, figures=range(1, 7)))
        tables[-1] = tables[-1]._replace(footer="\n".join(footer))
        return tables


def _lists_table(lengths: _Lengths) -> Table:
    rows = []
    for path, levels in lengths.items():
        for depth, level in enumerate(levels):
            name = path_text(core.dotted(path)) + "[]" * depth
            rows.append([name, *map(figure, astuple(level))])
    more = len(rows) - MAX_ROWS
    footer = f"... {counted(more, 'more level')} of lists" if more > 0 else ""
    return Table(_LISTS_HEADER, rows[:MAX_ROWS], range(1, len(_LISTS_HEADER)), footer)


def _number_cells(path: Path, field: Statistics) -> list[str]:
    values = (field.min, field.mean, field.std, field.max)
    numbers = ["-" if x is None else number(x) for x in values]
    counts = map(figure, (field.nan, field.inf, field.absent))
    return [path_text(core.dotted(path)), figure(field.count), *numbers, *counts]


def _text_cells(path: Path, text: TextStatistics, absent: int) -> list[str]:
    distinct = figure(text.distinct) + ("" if text.is_distinct_exact else "+")
    lengths = [figure(text.min_length), f"{text.mean_length:,.1f}", figure(text.max_length)]
    plus = "" if text.is_commonest_exact else "+"
    common: list[str] = []
    for value, count in text.commonest:
        entry = f"{brief(value, 32)} ({count:,}{plus})"
        # A string that occurs once is no commoner than those that are not listed.
        is_arbitrary = count == 1 and text.distinct > len(text.commonest)
        if common and (is_arbitrary or len(", ".join([*common, entry])) > 52):
            break
        common.append(entry)
    commonest = "all differ" if text.distinct == text.count > 1 else ", ".join(common)
    name = path_text(core.dotted(path))
    return [name, figure(text.count), distinct, *lengths, figure(absent), commonest]
