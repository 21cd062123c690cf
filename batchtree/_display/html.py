"""Trees and tables as HTML. Text inherits its colour and tints are translucent, for any theme."""

from collections.abc import Sequence
from dataclasses import replace
from html import escape
from typing import Any, NamedTuple

import numpy as np

from .._tree.protocol import Tree
from .._tree.tracing import breaks_graph
from .pictures import WIDTH, Chart, histogram, share_bar, thumbnails
from .sampling import SAMPLE_SIZE, leaves_in, sample
from .text import Row, batch_shape, extent, omission, outline
from .words import aligned, one_line, size_text, width_of

_MAX_FIELDS, _MAX_IMAGE_FIELDS, _OPEN_LEVELS = 150, 4, 4
_LABELS = Row("field", None, (), "type", "shape", "library", "first values")


@breaks_graph
def render_html(tree: Tree) -> str:
    root = outline(tree, _MAX_FIELDS)
    shape = batch_shape(root)
    # Fields that share three axes or more are likelier images than a batch of that rank.
    rank = len(shape or ())
    page = _Page(rank if rank < 3 else 1)
    facts = [extent(root, shape), "" if root.marker else root.note, _size(root.tree)]
    heading = _span("bt-name", root.kind) + " " + _span("bt-dim", " · ".join(filter(None, facts)))
    body = page.body(root)
    return framed_tree(
        f'<div class="bt-tree" style="{page.columns()}"><details open>'
        f'<summary><span class="bt-head">{heading}</span></summary>{body}</details></div>'
    )


def _span(style: str, text: str) -> str:
    return f'<span class="{style}">{escape(text)}</span>'


def _indent(depth: int, pixels: int) -> str:
    return f'style="padding-left:calc({2 * depth}ch + {pixels}px)"'


def _size(tree: Tree) -> str:
    nbytes = sum([leaf.nbytes for leaf in leaves_in(tree)])
    return size_text(nbytes) if nbytes else ""


class _Page:
    """One rendering, which learns the columns' widths as it goes."""

    def __init__(self, batch_rank: int) -> None:
        self.batch_rank = batch_rank
        self.image_fields = 0
        self.is_sampled = False
        self.widths = [0] * 7

    def columns(self) -> str:
        *fixed, left, right = [f"{width}.2ch" for width in self.widths]
        chart = f"calc({left} + {right} + 2ch + {WIDTH}px)"
        return (
            f"--bt-columns:{' '.join(fixed)} {chart} minmax(16ch,1fr);"
            f"--bt-chart:{left} {WIDTH}px {right}"
        )

    def body(self, root: Row) -> str:
        if not root.children:
            return ""
        chart = Chart("min", "<span></span>", "max")
        parts = ["<div>", self._line(_LABELS, 0, "size", chart, [], "bt-labels"), "</div>"]
        if root.marker:
            # The shape and the chart are those of the lengths, whichever way they are stored.
            name = ".lengths" if root.marker.has_offsets else f".{root.marker.name}"
            own = replace(root, name=name, tree=root.marker.leaf.value, children=[], omitted=0)
            parts.append(self._field(own, 0))
        parts.append(self._children(root, 0))
        if self.is_sampled:
            note = f"* from a sample of up to {SAMPLE_SIZE:,} values; bt.describe reads them all"
            parts.append(f'<div class="bt-foot">{note}</div>')
        return "".join(parts)

    def _children(self, group: Row, depth: int) -> str:
        parts = [self._field(row, depth) for row in group.children]
        if group.omitted:
            parts.append(f'<div class="bt-foot" {_indent(depth + 1, 8)}>{omission(group)}</div>')
        return "".join(parts)

    def _field(self, row: Row, depth: int) -> str:
        try:
            with np.errstate(all="ignore"):
                chart, alerts = self._chart(row)
                inside = self._images(row, depth)
        except Exception:  # The row is still worth showing without its pictures.
            chart, alerts, inside = Chart(), [], ""
        style = "" if row.marker is None else f"bt-{row.marker.kind.name}"
        line = self._line(row, depth, _size(row.tree), chart, alerts, style)
        inside += self._children(row, depth + 1)
        if not inside:
            return f"<div>{line}</div>"
        state = " open" if depth < _OPEN_LEVELS else ""
        return f"<details{state}><summary>{line}</summary>{inside}</details>"

    def _line(
        self, row: Row, depth: int, size: str, chart: Chart, alerts: list[str], style: str
    ) -> str:
        name, kind = "  " * (depth + 1) + row.name, row.label + ("  " if row.marker else "")
        texts = [name, kind, row.shape, row.library, size, chart.left, chart.right]
        self.widths = [max(old, width_of(text)) for old, text in zip(self.widths, texts)]
        picture = f"{_span('bt-right', chart.left)} {chart.svg or '<span></span>'}"
        badges = "".join([_span("bt-bad", alert) + " " for alert in alerts])
        note = escape(row.note) if row.marker or row is _LABELS else _span("bt-dim", row.note)
        cells = [
            f'<span class="bt-name" {_indent(depth, 0)}>{escape(row.name)}</span>',
            f"<span>{_span('bt-tag', row.label) if row.marker else escape(row.label)}</span>",
            f"<span>{escape(row.shape)}</span>",
            _span("bt-dim", row.library),
            _span("bt-dim bt-right", size),
            f'<span class="bt-chart">{picture} <span>{escape(chart.right)}</span></span>',
            f'<span title="{escape(row.note)}">{badges}{note}</span>',
        ]
        # The spaces keep the cells apart where a viewer drops the style sheet.
        return f'<span class="bt-row {style}">{" ".join(cells)}</span>'

    def _chart(self, row: Row) -> tuple[Chart, list[str]]:
        """The row's chart, and its counts of NaN and infinite values."""
        found = row.marks
        if row.leaf is not None and row.leaf.kind in "biuf" and row.leaf.shape:
            found = sample(row.leaf, row.markers)
        if found is None or not len(found.values):
            return Chart(), []
        values, star = found.values, "" if found.is_complete else "*"
        self.is_sampled |= not found.is_complete
        if values.dtype == bool:
            chart = share_bar(values, "valid" if row.marker else "true")
        else:
            chart = histogram(values)
        counts = {"NaN": np.isnan(values).sum(), "inf": np.isinf(values).sum()}
        alerts = [f"{count:,} {what}{star}" for what, count in counts.items() if count]
        if chart.svg:
            chart = Chart(chart.left + star, chart.svg, chart.right + star)
        return chart, alerts

    def _images(self, row: Row, depth: int) -> str:
        if row.leaf is None or self.image_fields == _MAX_IMAGE_FIELDS:
            return ""
        figures = []
        for at, uri in thumbnails(row.leaf, row.markers, self.batch_rank):
            caption = _span("bt-dim", str(list(at))) if at else ""
            figures.append(f'<span><img alt="thumbnail" src="{uri}">{caption}</span>')
        if not figures:
            return ""
        self.image_fields += 1
        return f'<div class="bt-images" {_indent(depth + 1, 8)}>{"".join(figures)}</div>'


MAX_ROWS = 100


class Table(NamedTuple):
    """Cells of one-line text. The first column names the row."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The columns of figures, which are flush right.
    figures: range
    #: A last line, or the only one if there are no rows.
    footer: str
    #: The columns in which anything but 0 is a warning.
    alerts: Sequence[int] = ()

    def text(self) -> str:
        lines = aligned([self.header, *self.rows], self.figures) if self.rows else []
        return "\n".join(filter(None, [*lines, self.footer]))

    def html(self) -> str:
        body = ""
        if self.rows:
            rows = "".join([self._row("td", row) for row in self.rows])
            head = self._row("th", self.header)
            body = f'<table class="bt-table"><thead>{head}</thead><tbody>{rows}</tbody></table>'
        if self.footer:
            body += f'<div class="bt-foot">{escape(self.footer)}</div>'
        return framed_table(body)

    def _row(self, tag: str, row: Sequence[str]) -> str:
        cells = []
        for i, cell in enumerate(row):
            content = escape(cell)
            if tag == "td" and i in self.alerts:
                content = f'<span class="{"bt-dim" if cell == "0" else "bt-bad"}">{content}</span>'
            style = ' class="bt-right"' if i in self.figures else ""
            cells.append(f"<{tag}{style}>{content}</{tag}>")
        return f"<tr>{''.join(cells)}</tr>"


def path_text(path: str) -> str:
    """A long path keeps its end, which is what tells it from its neighbours."""
    if len(path) > 60:
        path = f"{path[:20]}...{path[-37:]}"
    return one_line(path, 80) or "(root)"


def figure(count: Any) -> str:
    return "-" if count is None else f"{count:,}"


_COMMON = """
.batchtree{font:12px/22px ui-monospace,SFMono-Regular,Menlo,Consolas,"DejaVu Sans Mono",monospace;
overflow-x:auto;white-space:pre;text-align:left}
.batchtree .bt-dim{opacity:.68}
.batchtree .bt-bad{background:#f0443844;border-radius:3px;padding:1px 4px;font-weight:600}
.batchtree .bt-foot{opacity:.68;padding:2px 8px;white-space:normal}
"""

_TREE = """
.batchtree .bt-tree{min-width:min-content;max-width:max-content}
.batchtree .bt-tree details{all:unset;display:block}
.batchtree .bt-tree summary{all:unset;display:block;cursor:pointer}
.batchtree .bt-tree summary:focus-visible{outline:1px solid;outline-offset:-1px}
.batchtree .bt-row{display:grid;grid-template-columns:var(--bt-columns);column-gap:2ch;
padding:1px 8px;border-top:1px solid #8882}
.batchtree .bt-row:hover{background:#8882}
.batchtree .bt-row>span{overflow:hidden;text-overflow:ellipsis}
.batchtree .bt-head{display:block;padding:3px 8px;background:#8882;border-radius:5px 5px 0 0}
.batchtree .bt-row.bt-labels{opacity:.68;border:0;background:none;padding:0 8px}
.batchtree .bt-row.bt-labels span{font-weight:400;opacity:1}
.batchtree .bt-name{font-weight:600}
.batchtree .bt-name::before{content:"";display:inline-block;box-sizing:border-box;width:8px;
height:8px;margin-right:calc(2ch - 8px);border:4px solid transparent;opacity:.6}
.batchtree summary .bt-name::before{border-left:7px solid;border-right:0}
.batchtree [open]>summary .bt-name::before{transform:rotate(90deg)}
.batchtree .bt-right{text-align:right}
.batchtree .bt-chart{display:grid;grid-template-columns:var(--bt-chart);column-gap:1ch;
align-items:center}
.batchtree svg{fill:#3f8fdd}
.batchtree .bt-Ragged svg{fill:#d98a1f}
.batchtree .bt-Packed svg{fill:#2aa889}
.batchtree .bt-Masked svg{fill:#9d72e0}
.batchtree .bt-tag{border-radius:3px;padding:1px 4px}
.batchtree .bt-Ragged .bt-tag{background:#d98a1f44}
.batchtree .bt-Packed .bt-tag{background:#2aa88944}
.batchtree .bt-Masked .bt-tag{background:#9d72e044}
.batchtree .bt-images{display:flex;gap:8px;padding:2px 8px 0;text-align:center;font-size:10px}
.batchtree .bt-images img{display:block;height:64px;width:auto;max-width:none;margin:0 auto;
border-radius:3px;outline:1px solid #8884;image-rendering:pixelated}
"""

_TABLE = """
.batchtree table.bt-table{border-collapse:collapse;border:0;margin:0;width:auto;font:inherit;
color:inherit;table-layout:auto}
.batchtree table.bt-table tbody tr{background:none}
.batchtree table.bt-table tbody tr:hover{background:#8882}
.batchtree table.bt-table :is(th,td){padding:1px 10px;border:0;border-top:1px solid #8882;
text-align:left;white-space:pre}
.batchtree table.bt-table th{background:#8882;border:0;padding:3px 10px;font-weight:600}
.batchtree table.bt-table td:first-child{font-weight:600}
.batchtree table.bt-table .bt-right{text-align:right}
.batchtree table.bt-table .bt-bad{margin:0 -4px}
"""


def _frame(rules: str, body: str) -> str:
    sheet = (_COMMON + rules).replace("\n", "")
    return f'<div class="batchtree"><style>{sheet}</style>{body}</div>'


def framed_tree(body: str) -> str:
    return _frame(_TREE, body)


def framed_table(body: str) -> str:
    return _frame(_TABLE, body)
