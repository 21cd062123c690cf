"""The first rows of a tree as an HTML table, in which lists of records are tables of their own.

Each cell gets a *budget* of characters, and shares it among its parts. So the work and the output
are bounded, and no field can crowd out another. The fields are those of `text.outline`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import escape

import numpy as np

from .._backends.dtypes import Shape
from .images import Images, find_images
from .preview import ABSENT
from .sampling import Index, read
from .strings import may_hold_text, sample_text
from .styles import span
from .text import VALUES, Field, brief_shape
from .words import brief, counted, one_line, printable

FIRST_ROWS = 5
#: The budget of the whole table, the least that is worth a cell, and what a table's tags cost.
_BUDGET, _MIN_BUDGET, _TABLE_MARKUP = 60_000, 80, 300
_MAX_COLUMNS = 16
#: For a list: how many records or paragraphs show, or else how many characters.
_MAX_BLOCKS, _MAX_INLINE = 6, 72
#: Longer text is a paragraph. After so many characters or lines, the rest is folded away.
_SHORT, _FOLD_CHARACTERS, _FOLD_LINES = 40, 200, 4
#: A field of records or long text gets this many times the budget of another.
_BULKY_WEIGHT = 8


def rows_table(root: Field, labels: Sequence[str]) -> str:
    """The first rows, one for each label; nothing if no value can be read."""
    if not labels or not _is_readable(root):
        return ""
    cells = _Cells(scale=FIRST_ROWS if len(labels) == 1 else 1)
    return cells.table(_as_group(root), [(i,) for i in range(len(labels))], _BUDGET, labels)


def record_table(root: Field) -> str:
    """For a tree that is one record, with no batch axis; nothing if no value can be read."""
    if not _is_readable(root):
        return ""
    return _Cells(scale=FIRST_ROWS).record(_as_group(root), (), _BUDGET)


def _as_group(root: Field) -> Field:
    """A root that is a wrapper becomes the only column of a group."""
    return Field("", None, (), children=[replace(root, name="values")]) if root.marker else root


def _is_readable(field: Field) -> bool:
    return field.leaf is not None or _is_scalar(field) or any(map(_is_readable, field.children))


def _is_scalar(field: Field) -> bool:
    return field.is_leaf and not field.shape


def _columns(group: Field, prefix: str = "") -> Iterator[tuple[str, Field]]:
    """The fields by path. Constants are left out, as they are the same in every row."""
    for field in group.children:
        if field.is_leaf or field.marker:
            yield one_line(prefix + field.name, 60), field
        else:
            yield from _columns(field, f"{prefix}{field.name}.")


def _omitted(group: Field) -> int:
    """How many fields the outline left out. Those in a wrapper are counted in its own cells."""
    return group.omitted + sum([_omitted(field) for field in group.children if not field.marker])


def _more(count: int, noun: str) -> str:
    return span("bt-more", f"… {counted(count, f'more {noun}')}")


class _Cells:
    """Makes the cells' HTML. `scale` multiplies the limits, so that a lone row can show more."""

    def __init__(self, scale: int) -> None:
        self.scale = scale
        self._bulky: dict[int, bool] = {}
        self._images: dict[int, Images | None] = {}

    def is_bulky(self, field: Field) -> bool:
        """Whether the field holds records or long text, and not a few words or numbers."""
        if id(field) not in self._bulky:
            if field.leaf is not None and may_hold_text(field.leaf):
                values, _ = sample_text(field.leaf, field.markers, 256)
            else:
                values = [field.tree] if field.is_leaf else []
            has_long_text = any([isinstance(x, str) and len(x) > _SHORT for x in values])
            has_bulky_items = any([x.name != VALUES or self.is_bulky(x) for x in field.children])
            self._bulky[id(field)] = has_long_text or has_bulky_items
        return self._bulky[id(field)]

    def table(
        self, group: Field, indices: Sequence[Index], budget: int, labels: Sequence[str] = ()
    ) -> str:
        """A line for each index, after its label if there are any, and a column for each field."""
        columns, more = self._allot(group, (budget - _TABLE_MARKUP) // len(indices))
        head = [""] if labels else []
        head += [name for name, _, _ in columns] + more
        lines = []
        for i, index in enumerate(indices):
            cells = [span("bt-dim", labels[i])] if labels else []
            if _is_absent(group, index):
                cells.append(span("bt-dim", ABSENT))
            else:
                cells += [self._safe_cell(field, index, share) for _, field, share in columns]
            lines.append(cells + [""] * (len(head) - len(cells)))
        return _table(f"<thead>{_line('th', head)}</thead>", lines)

    def record(self, group: Field, index: Index, budget: int) -> str:
        """A table of one record, with a line for each field."""
        columns, more = self._allot(group, budget - _TABLE_MARKUP)
        lines = [
            [f'<span class="bt-dim">{name}</span>', self._safe_cell(field, index, share)]
            for name, field, share in columns
        ]
        return _table("", lines) + "".join(more)

    def _allot(self, group: Field, budget: int) -> tuple[list[tuple[str, Field, int]], list[str]]:
        """Each field that fits, with its escaped name and its budget; and a note on any others."""
        columns = list(_columns(group))
        shown = columns[: self._how_many(budget, _MIN_BUDGET, _MAX_COLUMNS)]
        omitted = _omitted(group) + len(columns) - len(shown)
        # Short fields come first, as a speaker's name does before the speech.
        shown.sort(key=lambda column: self._weight(column[1]))
        unit = budget // max(1, sum([self._weight(field) for _, field in shown]))
        allotted = [(escape(name), field, unit * self._weight(field)) for name, field in shown]
        return allotted, [_more(omitted, "field")] if omitted else []

    def _how_many(self, budget: int, cost: int, limit: int) -> int:
        """How many parts of this cost to show: at least one, and at most the scaled limit."""
        return min(max(1, budget // cost), limit * self.scale)

    def _weight(self, field: Field) -> int:
        try:
            return _BULKY_WEIGHT if self.is_bulky(field) else 1
        except Exception:  # Its cells will say so.
            return 1

    def _safe_cell(self, field: Field, index: Index, budget: int) -> str:
        try:
            html = self._cell(field, index, budget)
        except Exception:  # The other fields are still worth showing.
            return span("bt-dim", "<unreadable>")
        is_long_list = html.startswith("[") and len(html) > _SHORT
        return f'<div class="bt-list">{html}</div>' if is_long_list else html

    def _cell(self, field: Field, index: Index, budget: int, is_item: bool = False) -> str:
        """The field's value at `index`. `is_item` says that it stands in a one-line list."""
        if budget <= 0:
            return span("bt-more", "…")
        marker = field.marker
        if marker is None:
            return self._leaf(field, index, budget, is_item)
        if field.marker_sample is None:  # The marker cannot be read.
            return span("bt-dim", field.note)
        if image := self._image(field, index):
            return image
        if len(index) < marker.rank:  # A further batch axis shows as a list.
            return self._list(field, index, range((marker.shape or ())[len(index)]), budget)
        values = _values_of(field)
        if not marker.kind.holds_lists:
            if _is_absent(field, index):
                return span("bt-dim", ABSENT)
            if values is None:
                return self.record(field, index, budget)
            return self._cell(values, index, budget, is_item)
        index, start, length = marker.lists_at(index)
        items = range(start, start + length)
        if values or not items:
            return self._list(values or field, index, items, budget)
        return self._records(field, index, items, budget)

    def _records(self, field: Field, index: Index, items: range, budget: int) -> str:
        """The records at `(*index, i)` for `i` in `items`, as a table."""
        record_cost = _MIN_BUDGET * max(1, len(field.children))
        shown = items[: self._how_many(budget, record_cost, _MAX_BLOCKS)]
        more = _more(len(items) - len(shown), "item") if len(items) > len(shown) else ""
        return self.table(field, [(*index, i) for i in shown], budget) + more

    def _image(self, wrapper: Field, index: Index) -> str:
        """If the lists at `index` are one image with channels, its type, as for a plain array."""
        field = wrapper
        while values := _values_of(field):
            field = values
        if field.leaf is None:
            return ""
        if id(field) not in self._images:
            self._images[id(field)] = find_images(field.leaf, field.markers, len(index))
        images = self._images[id(field)]
        if images is None or "C" not in images.layout:
            return ""
        lists_inside = len(field.markers) - len(wrapper.markers)
        if lists_inside != images.list_count or len(index) != len(images.batch_shape):
            return ""
        shape = images.shape_at(index)
        return "" if shape is None else _array_type(field, shape)

    def _leaf(self, field: Field, index: Index, budget: int, is_item: bool) -> str:
        limit = max(budget, 2 * _SHORT)
        uncut_length = 0
        if _is_scalar(field):
            value = field.tree
        elif field.leaf is None:
            return span("bt-dim", field.note or field.type_name)
        else:
            shape = (field.leaf.shape or ())[len(index) :]
            if len(shape) > 2:
                return _array_type(field, shape)
            if shape:
                return self._list(field, index, range(shape[0]), budget)
            item = read(field.leaf, index)
            if item.dtype.kind == "U":  # One fixed-width string may be huge.
                uncut_length = int(np.strings.str_len(item))
                item = item.astype(f"U{limit}")
            value = item[()]
        if is_item or not isinstance(value, str):
            return escape(brief(value), quote=False)
        return _text(str.__str__(value[:limit]), uncut_length or len(value), self.scale)

    def _list(self, field: Field, index: Index, items: range, budget: int) -> str:
        """The values at `(*index, i)` for `i` in `items`: in blocks if bulky, else on one line."""
        if items and _holds_optional_records(field, len(index) + 1):  # Such as a window of steps.
            return self._records(field, index, items, budget)
        parts = []
        in_blocks = items and self.is_bulky(field)
        if in_blocks:
            shown = items[: self._how_many(budget, 2 * _MIN_BUDGET, _MAX_BLOCKS)]
            for i in shown:
                part = self._cell(field, (*index, i), budget // len(shown) - _MIN_BUDGET)
                parts.append(f'<div class="bt-item">{part}</div>')
        else:
            budget = min(budget, _MAX_INLINE * self.scale)
            for i in items:
                parts.append(self._cell(field, (*index, i), budget, is_item=True))
                budget -= len(parts[-1]) + len(", ")
                if budget <= 0:
                    break
        if len(items) > len(parts):
            parts.append(_more(len(items) - len(parts), "item"))
        return "".join(parts) if in_blocks else f"[{', '.join(parts)}]"


def _values_of(wrapper: Field) -> Field | None:
    """What a wrapper holds; None if that is a group, whose fields are its own children."""
    return next((field for field in wrapper.children[:1] if field.name == VALUES), None)


def _holds_optional_records(field: Field, rank: int) -> bool:
    """Whether the field is a Masked of records, with readable flags that have `rank` axes."""
    if field.marker is None or field.marker.kind.holds_lists or field.marker_sample is None:
        return False
    return field.marker.rank == rank and _values_of(field) is None


def _is_absent(field: Field, index: Index) -> bool:
    marker = field.marker
    return marker is not None and not marker.kind.holds_lists and not read(marker.leaf, index)


def _array_type(field: Field, shape: Shape) -> str:
    return span("bt-dim", f"<{field.type_name} {brief_shape(shape)}>")


def _text(text: str, length: int, scale: int) -> str:
    """The HTML for `text`, which is the start of a string that has `length` characters."""
    if length <= _SHORT and not text.strip():
        return span("bt-dim", repr(text))
    max_unwrapped = _SHORT // 2 if " " in text else _SHORT
    if length <= max_unwrapped and "\n" not in text:
        return f"<span>{_escaped(text)}</span>"
    start = "\n".join(text[: _FOLD_CHARACTERS * scale].split("\n")[: _FOLD_LINES * scale])
    rest = _more(length - len(text), "character") if length > len(text) else ""
    if len(text) > len(start):
        mark = _more(length - len(start), "character")
        rest = f"<details><summary>{mark}</summary>{_escaped(text[len(start) :])}{rest}</details>"
    # Left to itself, a browser gives a paragraph no more width than a title.
    width = min(max(length // 5, 18), 36)
    return f'<div class="bt-text" style="min-width:{width}ch">{_escaped(start)}{rest}</div>'


def _table(head: str, lines: list[list[str]]) -> str:
    body = "".join([_line("td", cells) for cells in lines])
    return f'<table class="bt-table">{head}<tbody>{body}</tbody></table>'


def _line(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join([f'<{tag}>{cell}</{tag}>' for cell in cells])}</tr>"


def _escaped(text: str) -> str:
    return escape(printable(text, keep="\n\t"), quote=False)
