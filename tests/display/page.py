"""HTML read back with a parser and an image decoder."""

import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

from matplotlib.image import imread

TAGS = "div pre style span details summary svg path img table thead tbody tr th td"
ATTRIBUTES = "class style open title role aria-label width height d fill opacity alt src"


class Page(HTMLParser):
    """Checks that the markup is balanced and inert, and collects what it shows."""

    def __init__(self, value):
        super().__init__()
        self.open, self.texts, self.images, self.bars = [], [], [], []
        self.plain = ""  # What shows where the style sheet is stripped.
        self.html = value._repr_html_()
        self.html.encode()  # A lone surrogate would break the notebook's file.
        self.feed(self.html)
        assert not self.open

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        assert tag in TAGS.split()
        assert set(attrs) <= set(ATTRIBUTES.split())
        if tag == "img":
            scheme, data = attrs["src"].split(",")
            assert scheme == "data:image/png;base64"
            self.images.append((imread(io.BytesIO(base64.b64decode(data))) * 255).round())
            return
        self.open.append(tag)
        if tag == "path" and "opacity" not in attrs:
            self.bars.append([int(h) for h in re.findall(r"v-(\d+)", attrs["d"])])

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if self.open[-1] == "style":
            assert not re.search(r"url\(|@import|[{;]color:(?!inherit)", data)
        elif self.open[-1] == "pre":
            self.plain += data
        elif data.strip():
            self.texts.append(data)


def first_rows(value):
    """The table of rows: a list of dicts of text, with the same for each table inside it."""
    html = re.sub(r"<img [^>]*>", "", Page(value).html).replace("<details open>", "<details>")
    table = ElementTree.fromstring(html).find("div[@class='bt-rows']/details/table")
    return None if table is None else _table(table)


def _table(table):
    names = ["".join(cell.itertext()) for cell in table.findall("thead/tr/th")]
    lines = [list(map(_cell, line)) for line in table.findall("tbody/tr")]
    return [dict(zip(names, line, strict=True)) for line in lines] if names else dict(lines)


def _cell(cell):
    if cell.find("table") is not None:
        rest = cell.findtext("span")
        return _table(cell.find("table")) if rest is None else [_table(cell.find("table")), rest]
    items = cell.findall("div[@class='bt-item']")
    return list(map(_cell, items)) if items else "".join(cell.itertext())
