"""Small inline pictures: charts of a sample as SVG, and pixels as PNG."""

import base64
import struct
import zlib
from typing import NamedTuple

import numpy as np

from .._backends.dtypes import Array
from .words import number, percent

WIDTH, _HEIGHT, _BINS = 96, 18, 24


class Chart(NamedTuple):
    """A picture, with the plain text on either side of it."""

    left: str = ""
    svg: str = ""
    right: str = ""


def _svg(label: str, body: str) -> str:
    size = f'width="{WIDTH}" height="{_HEIGHT}"'
    return f'<svg role="img" aria-label="{label}" fill="currentColor" {size}>{body}</svg>'


def share_bar(flags: Array, word: str) -> Chart:
    """A bar for the share of the flags that are true. `word` says what true means."""
    count, total = int(flags.sum()), len(flags)
    width = round(WIDTH * count / total)
    if 0 < count < total:  # Then the bar must look neither empty nor full.
        width = min(max(width, 1), WIDTH - 1)
    body = f'<path opacity=".2" d="M0 6h{WIDTH}v7H0z"/><path d="M0 6h{width}v7H0z"/>'
    return Chart(percent(count, total), _svg(f"share {word}", body), word)


def histogram(values: Array) -> Chart:
    """The finite values, from the smallest to the largest."""
    values = values[np.isfinite(values)]
    if not len(values):
        return Chart()
    low, high = values.min(), values.max()
    counts = _bin_counts(values, low, high)
    step = WIDTH / len(counts)
    width = min(step - 1, 14)
    # Rounded up, so that a lone outlier still shows.
    heights = np.ceil(counts / counts.max() * (_HEIGHT - 2)).astype(int)
    bars = [  # In SVG: move to the foot of the bar, then draw up, across and down.
        f"M{i * step + (step - width) / 2:.0f} {_HEIGHT - 1}v-{height}h{width:.0f}v{height}z"
        for i, height in enumerate(heights)
        if height
    ]
    body = f'<path opacity=".3" d="M0 {_HEIGHT - 1}h{WIDTH}v1H0z"/><path d="{"".join(bars)}"/>'
    return Chart(_label(low), _svg("histogram", body), _label(high))


def _label(value: np.generic) -> str:
    text = number(value)
    return text if len(text) <= 6 else f"{value:.3g}"


def _bin_counts(values: Array, low: Array, high: Array) -> Array:
    if low == high:
        return np.array([len(values)])
    if values.dtype.kind == "f":
        bins = np.minimum(_stretched(values) * _BINS, _BINS - 1)
    else:
        # Equally many integers in each bin, or a flat spread would look jagged.
        per_bin = (int(high) - int(low)) // _BINS + 1
        bins = (values.astype(np.uint64) - low.astype(np.uint64)) // np.uint64(per_bin)
    return np.bincount(bins.astype(np.intp))


def _stretched(values: Array) -> Array:
    """Finite values that are not all equal, stretched to run from 0 to 1."""
    values = values.astype(np.result_type(values, np.float64))
    values /= np.abs(values).max()  # The difference of two large floats could overflow.
    return (values - values.min()) / (values.max() - values.min())


def png_uri(pixels: Array) -> str:
    """The data URI of an image of shape `[height, width, 1 or 3]`."""
    encoded = base64.b64encode(_png(_as_bytes(pixels))).decode()
    return f"data:image/png;base64,{encoded}"


def _as_bytes(pixels: Array) -> Array:
    """Floats from 0 to 1 keep their brightness, and any others are stretched to that range."""
    if pixels.dtype == np.uint8:
        return pixels
    finite = np.isfinite(pixels)
    values = pixels[finite]
    if len(values) and values.min() < values.max() and (values.min() < 0 or values.max() > 1):
        values = _stretched(values)
    out = np.zeros(pixels.shape, np.uint8)
    out[finite] = (values.clip(0, 1) * 255).round()
    return out


def _png(pixels: Array) -> bytes:
    """A PNG file of uint8 pixels, of shape `[height, width, 1 or 3]`."""
    height, width, channels = pixels.shape
    colour_type = 2 if channels == 3 else 0  # RGB or grey.
    header = struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0)
    lines = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each starts with its filter: 0.
    file = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"):
        size = len(chunk) - 4  # Without the chunk's name.
        file += struct.pack(">I", size) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return file
