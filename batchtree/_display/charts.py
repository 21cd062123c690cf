"""Small inline SVG charts of a sample."""

from typing import NamedTuple

import numpy as np

from .._backends.interface import Array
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
    """How many of the flags are true."""
    count, total = int(flags.sum()), len(flags)
    if not total:
        return Chart()
    width = round(WIDTH * count / total)
    width = min(max(width, int(count > 0)), WIDTH - (count < total))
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
    bars = [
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
        bins = np.minimum(unit_range(values) * _BINS, _BINS - 1)
    else:
        # Equally many integers in each bin, or a flat spread would look jagged.
        per_bin = (int(high) - int(low)) // _BINS + 1
        bins = (values.astype(np.uint64) - low.astype(np.uint64)) // np.uint64(per_bin)
    return np.bincount(bins.astype(np.intp))


def unit_range(values: Array) -> Array:
    """Finite values that are not all equal, stretched to run from 0 to 1."""
    values = values.astype(np.result_type(values, np.float64))
    values /= np.abs(values).max()  # The difference of two large floats could overflow.
    return (values - values.min()) / (values.max() - values.min())
