"""What a notebook shows for a tree, a Dataset or a Buffer: its fields, and its first rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from html import escape
from itertools import islice

import numpy as np

from .. import _core as core
from .._core import Tree
from .images import Thumbnail, find_images
from .pictures import WIDTH, Chart, histogram, png_uri, share_bar
from .rows import FIRST_ROWS, record_table, rows_table
from .sampling import LeafInfo, Markers, leaves_in, sample
from .strings import Tally, may_hold_text, sample_text
from .styles import ROWS, TABLE, TREE, footnote, framed, span
from .table import MAX_ROWS, Table, path_text
from .text import Field, batch_shape, extent, omission, outline, outline_text
from .words import brief, counted, one_line, percent, size_text, width_of

_MAX_FIELDS, _MAX_IMAGE_FIELDS, _OPEN_LEVELS = 150, 4, 4
_MAX_READ_BYTES = 2**25
#: The room for a thumbnail, in pixels.
_FIGURE_HEIGHT, _MAX_FIGURE_WIDTH = 64, 256
#: Strings are slow to count, so only the first few fields of text get the large sample.
_TEXT_FIELDS, _LARGE_TEXT_SAMPLE, _SMALL_TEXT_SAMPLE = 12, 2**14, 2**10
#: The line of column headings, in the form of a field.
_LABELS = Field("field", None, (), "type", "shape", "library", "first values")


@core.breaks_graph
def render_html(tree: Tree) -> str:
    root = outline(tree, _MAX_FIELDS)
    shape = batch_shape(root)
    # Fields that share three axes or more are likelier images than a batch of that rank.
    rank = len(shape or ())
    grid = _FieldGrid(rank if rank < 3 else 1)
    facts = [extent(root, shape), "" if root.marker else root.note, _size_text(root.tree)]
    body = _section(root.type_name, " · ".join(filter(None, facts)), grid.body(root))
    # Jupyter strips the style sheet from a notebook that is not trusted, and the grid's columns
    # would run together. So the text shows in its place, unless the style sheet swaps the two.
    html = f'<pre class="bt-plain">{escape(outline_text(root))}</pre>'
    html += f'<div class="bt-tree" style="display:none;{grid.columns()}">{body}</div>'
    if shape == ():
        html += _rows_section("record", "", record_table(root))
    elif shape and type(shape[0]) is int:  # A symbolic size must not be compared.
        labels = [str(i) for i in range(min(shape[0], FIRST_ROWS))]
        html += _first_rows(root, labels, shape[0], "row")
    return framed(TREE + TABLE + ROWS, html)


@core.breaks_graph
def render_store(
    heading: str,
    fields: Iterator[tuple[str, str]],
    size: int,
    row_bytes: float,
    read: Callable[[int], Tree],
    label: Callable[[int], str] = str,
    noun: str = "row",
) -> str:
    """A Dataset or Buffer of `size` rows: the path and type of its `fields`, and its first rows.

    `read(count)` gives those rows. `label(i)` names one, and `noun` is the word for one.
    """
    name, _, facts = heading.partition(" ")
    lines = [(path_text(path), one_line(kind, 80)) for path, kind in islice(fields, MAX_ROWS)]
    more = sum([1 for _ in fields])
    footer = f"... {counted(more, 'more field')}" if more else ""
    body = Table(("field", "type"), lines, footer=footer).body()
    html = f'<div class="bt-tree">{_section(name, facts, body)}</div>'
    count = min(size, FIRST_ROWS, int(_MAX_READ_BYTES // max(row_bytes, 1)))
    try:
        if count:
            labels = list(map(label, range(count)))
            html += _first_rows(outline(read(count), _MAX_FIELDS), labels, size, noun)
        elif size:
            html += footnote(f"No {noun} is shown, as one takes about {size_text(row_bytes)}.")
    except Exception as error:  # Such as a file that has since been replaced.
        html += footnote(f"The {noun}s cannot be read: {one_line(str(error), 400)}")
    return framed(TREE + TABLE + ROWS, html)


def _first_rows(root: Field, labels: list[str], size: int, noun: str) -> str:
    facts = f"first {len(labels)} of {size:,}" if size > len(labels) else ""
    return _rows_section(f"{noun}s", facts, rows_table(root, labels))


def _rows_section(name: str, facts: str, table: str) -> str:
    return f'<div class="bt-rows">{_section(name, facts, table)}</div>' if table else ""


def _section(name: str, facts: str, body: str) -> str:
    heading = f"{span('bt-name', name)} {span('bt-dim', facts)}"
    return (
        f'<details open><summary><span class="bt-head">{heading}</span></summary>{body}</details>'
    )


def _indent(depth: int, pixels: int) -> str:
    return f'style="padding-left:calc({2 * depth}ch + {pixels}px)"'


def _size_text(tree: Tree) -> str:
    nbytes = sum([leaf.nbytes for leaf in leaves_in(tree)])
    return size_text(nbytes) if nbytes else ""


def _figure(thumbnail: Thumbnail, with_size: bool) -> str:
    place, height, width, pixels = thumbnail
    captions = [str(list(place))] if place else []
    if with_size:
        captions.append(f"{height}\N{MULTIPLICATION SIGN}{width}")
    scale = min(_FIGURE_HEIGHT / height, _MAX_FIGURE_WIDTH / width)
    # As a style, since JupyterLab overrides the attribute `height`.
    size = f"width:{max(1, round(width * scale))}px;height:{max(1, round(height * scale))}px"
    image = f'<img alt="thumbnail" style="{size}" src="{png_uri(pixels)}">'
    return f"<span>{image}{span('bt-dim', ' '.join(captions))}</span>"


class _FieldGrid:
    """The HTML of an outline, a line for each field. Call `body` first: it measures `columns`."""

    def __init__(self, batch_rank: int) -> None:
        self.batch_rank = batch_rank
        #: How many fields have shown images, and how many a chart of text, so far.
        self.image_fields = self.text_fields = 0
        self.is_sampled = False
        #: In characters: five columns of text, then the labels left and right of the chart.
        self.widths = [0] * 7

    def columns(self) -> str:
        """The CSS variables that give each line the same columns."""
        *fixed, left, right = [f"{width}.2ch" for width in self.widths]
        chart = f"calc({left} + {right} + 2ch + {WIDTH}px)"
        return (
            f"--bt-columns:{' '.join(fixed)} {chart} minmax(16ch,1fr);"
            f"--bt-chart:{left} {WIDTH}px {right}"
        )

    def body(self, root: Field) -> str:
        if not root.children:
            return ""
        chart = Chart("min", "<span></span>", "max")
        parts = ["<div>", self._line(_LABELS, 0, "size", chart, [], "bt-labels"), "</div>"]
        if root.marker:  # The heading has no chart, so the root's marker gets a line.
            # The shape and the chart are those of the lengths, whichever way they are stored.
            name = ".lengths" if root.marker.has_offsets else f".{root.marker.name}"
            marker = replace(root, name=name, tree=root.marker.leaf.value, children=[], omitted=0)
            parts.append(self._field(marker, 0))
        parts.append(self._children(root, 0))
        if self.is_sampled:
            parts.append(footnote("* from a sample; bt.describe reads every value"))
        return "".join(parts)

    def _children(self, group: Field, depth: int) -> str:
        parts = [self._field(field, depth) for field in group.children]
        if group.omitted:
            parts.append(f'<div class="bt-foot" {_indent(depth + 1, 8)}>{omission(group)}</div>')
        return "".join(parts)

    def _field(self, field: Field, depth: int) -> str:
        style = "" if field.marker is None else f"bt-{field.marker.kind.name}"
        try:
            with np.errstate(all="ignore"):
                chart, alerts = self._chart(field)
                inside = self._images(field, depth)
                if field.leaf is not None and may_hold_text(field.leaf):
                    chart, inside = self._strings(field.leaf, field.markers, depth)
                    style = "bt-strings"
        except Exception:  # The field is still worth showing without its pictures.
            chart, alerts, inside = Chart(), [], ""
        line = self._line(field, depth, _size_text(field.tree), chart, alerts, style)
        inside += self._children(field, depth + 1)
        if not inside:
            return f"<div>{line}</div>"
        state = " open" if depth < _OPEN_LEVELS else ""
        return f"<details{state}><summary>{line}</summary>{inside}</details>"

    def _line(
        self, field: Field, depth: int, size: str, chart: Chart, alerts: list[str], style: str
    ) -> str:
        # The spaces stand for the indent, and for the padding of a wrapper's tag.
        name = "  " * (depth + 1) + field.name
        label = field.label + ("  " if field.marker else "")
        texts = [name, label, field.shape, field.library, size, chart.left, chart.right]
        self.widths = [max(old, width_of(text)) for old, text in zip(self.widths, texts)]
        picture = f"{span('bt-right', chart.left)} {chart.svg or '<span></span>'}"
        badges = "".join([span("bt-bad", alert) + " " for alert in alerts])
        is_dim = not (field.marker or field is _LABELS)
        note = span("bt-dim", field.note) if is_dim else escape(field.note)
        cells = [
            f'<span class="bt-name" {_indent(depth, 0)}>{escape(field.name)}</span>',
            f"<span>{span('bt-tag', field.label) if field.marker else escape(field.label)}</span>",
            f"<span>{escape(field.shape)}</span>",
            span("bt-dim", field.library),
            span("bt-dim bt-right", size),
            f'<span class="bt-chart">{picture} <span>{escape(chart.right)}</span></span>',
            f'<span title="{escape(field.note)}">{badges}{note}</span>',
        ]
        # The spaces keep the cells apart where a viewer drops the style sheet.
        return f'<span class="bt-row {style}">{" ".join(cells)}</span>'

    def _star(self, is_complete: bool) -> str:
        """The mark after a figure that comes from a sample. It calls for the footnote."""
        self.is_sampled |= not is_complete
        return "" if is_complete else "*"

    def _chart(self, field: Field) -> tuple[Chart, list[str]]:
        """The field's chart, and its counts of NaN and infinite values."""
        found = field.marker_sample
        if field.leaf is not None and field.leaf.kind in "biuf" and field.leaf.shape:
            found = sample(field.leaf, field.markers)
        if found is None or not len(found.values):
            return Chart(), []
        values = found.values
        star = self._star(found.is_complete)
        if values.dtype == bool:
            chart = share_bar(values, "valid" if field.marker else "true")
        else:
            chart = histogram(values)
        counts = {"NaN": np.isnan(values).sum(), "inf": np.isinf(values).sum()}
        alerts = [f"{count:,} {what}{star}" for what, count in counts.items() if count]
        if chart.svg:
            chart = Chart(chart.left + star, chart.svg, chart.right + star)
        return chart, alerts

    def _strings(self, leaf: LeafInfo, markers: Markers, depth: int) -> tuple[Chart, str]:
        """A chart of the strings' lengths, and a line with the commonest."""
        self.text_fields += 1
        size = _LARGE_TEXT_SAMPLE if self.text_fields <= _TEXT_FIELDS else _SMALL_TEXT_SAMPLE
        values, is_complete = sample_text(leaf, markers, size)
        strings = [value for value in values if isinstance(value, str)]
        tally = Tally()
        tally.add(strings)
        found = tally.result()
        if found is None:
            return Chart(), ""
        star = self._star(is_complete)
        chart = histogram(np.array(list(map(len, strings))))
        chart = Chart(chart.left + star, chart.svg, f"{chart.right}{star} chars")
        facts = f"{found.distinct:,} distinct in {counted(found.count, 'string')}{star}"
        if others := len(values) - found.count:
            facts += f", beside {counted(others, 'other value')}{star}"
        parts = [span("bt-dim", facts)]
        for text, count in found.commonest:
            if count > 1:
                share = span("bt-dim", percent(count, found.count) + star)
                parts.append(f"{span('bt-tag', brief(text, 28))} {share}")
        return chart, f'<div class="bt-common" {_indent(depth + 1, 8)}>{"  ".join(parts)}</div>'

    def _images(self, field: Field, depth: int) -> str:
        if field.leaf is None or self.image_fields == _MAX_IMAGE_FIELDS:
            return ""
        images = find_images(field.leaf, field.markers, self.batch_rank)
        if images is None:
            return ""
        sizes_differ = images.list_count > 0
        figures = [_figure(thumbnail, sizes_differ) for thumbnail in images.thumbnails()]
        if not figures:
            return ""
        self.image_fields += 1
        return f'<div class="bt-images" {_indent(depth + 1, 8)}>{"".join(figures)}</div>'
