"""The `_repr_html_` of a tree: nested `<details>` whose rows share one set of columns."""

from dataclasses import replace
from html import escape

import numpy as np

from .._tree.protocol import Tree
from .._tree.tracing import breaks_graph
from .charts import WIDTH, Chart, histogram, share_bar
from .guards import SAMPLE_SIZE, sample
from .outline import Row, batch_shape, extent, leaves_in, omission, outline
from .style import framed_tree
from .thumbnails import thumbnails
from .words import size_text, width_of

_MAX_FIELDS, _MAX_IMAGE_FIELDS, _OPEN_LEVELS = 150, 4, 4
_LABELS = Row("field", None, (), "type", "shape", "library", "first values")


@breaks_graph
def render_html(tree: Tree) -> str:
    root = outline(tree, _MAX_FIELDS)
    shape = batch_shape(root)
    # Fields that share three axes or more are likelier images than a batch of that rank.
    rank = len(shape or ())
    page = _Page(rank if rank < 3 else 1)
    facts = [extent(root, shape), "" if root.guard else root.note, _size(root.tree)]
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
        if root.guard:
            name, marker = f".{root.guard.name}", root.guard.marker.value
            own = replace(root, name=name, tree=marker, children=[], omitted=0)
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
        style = "" if row.guard is None else "bt-Ragged" if row.guard.is_ragged else "bt-Masked"
        line = self._line(row, depth, _size(row.tree), chart, alerts, style)
        inside += self._children(row, depth + 1)
        if not inside:
            return f"<div>{line}</div>"
        state = " open" if depth < _OPEN_LEVELS else ""
        return f"<details{state}><summary>{line}</summary>{inside}</details>"

    def _line(
        self, row: Row, depth: int, size: str, chart: Chart, alerts: list[str], style: str
    ) -> str:
        name, kind = "  " * (depth + 1) + row.name, row.label + "  " * bool(row.guard)
        texts = [name, kind, row.shape, row.home, size, chart.left, chart.right]
        self.widths = [max(old, width_of(text)) for old, text in zip(self.widths, texts)]
        picture = f"{_span('bt-right', chart.left)} {chart.svg or '<span></span>'}"
        badges = "".join([_span("bt-bad", alert) + " " for alert in alerts])
        note = escape(row.note) if row.guard or row is _LABELS else _span("bt-dim", row.note)
        cells = [
            f'<span class="bt-name" {_indent(depth, 0)}>{escape(row.name)}</span>',
            f"<span>{_span('bt-tag', row.label) if row.guard else escape(row.label)}</span>",
            f"<span>{escape(row.shape)}</span>",
            _span("bt-dim", row.home),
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
            found = sample(row.leaf, row.guards)
        if found is None or not len(found.values):
            return Chart(), []
        values, star = found.values, "" if found.is_complete else "*"
        self.is_sampled |= not found.is_complete
        if values.dtype == bool:
            chart = share_bar(values, "valid" if row.guard else "true")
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
        for at, uri in thumbnails(row.leaf, row.guards, self.batch_rank):
            caption = _span("bt-dim", str(list(at))) if at else ""
            figures.append(f'<span><img alt="thumbnail" src="{uri}">{caption}</span>')
        if not figures:
            return ""
        self.image_fields += 1
        return f'<div class="bt-images" {_indent(depth + 1, 8)}>{"".join(figures)}</div>'
