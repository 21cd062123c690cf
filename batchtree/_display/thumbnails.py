"""Thumbnails of leaves that look like images."""

import base64
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from .._backends.interface import Array, Shape
from .charts import unit_range
from .guards import Guards, present_positions
from .leaves import Leaf, read

_THUMBNAILS, _MAX_SIDE = 6, 64


class Thumbnail(NamedTuple):
    #: The image's index in the leaf.
    at: tuple[int, ...]
    uri: str


def thumbnails(leaf: Leaf, guards: Guards, batch_rank: int) -> list[Thumbnail]:
    """A few present images from first to last; none unless the leaf's last axes look like one."""
    shape = leaf.shape or ()
    taken = max([batch_rank, *[guard.rank + guard.is_ragged for guard in guards]])
    layout = _layout(shape[taken:], leaf)
    if not layout:
        return []
    lead = shape[: -len(layout)]
    positions = present_positions(lead, guards).values
    picks = np.linspace(0, len(positions) - 1, min(_THUMBNAILS, len(positions))).round().astype(int)
    sizes = dict(zip(layout, shape[len(lead) :]))
    step = -(-max(sizes["H"], sizes["W"]) // _MAX_SIDE)
    parts = [slice(3) if axis == "C" else slice(None, None, step) for axis in layout]
    found = []
    for position in positions[picks]:
        at = tuple(map(int, np.unravel_index(position, lead)))
        pixels = read(leaf, (*at, *parts))
        pixels = np.moveaxis(pixels, 0, -1) if layout == "CHW" else np.atleast_3d(pixels)
        encoded = base64.b64encode(_png(_as_bytes(pixels))).decode()
        found.append(Thumbnail(at, f"data:image/png;base64,{encoded}"))
    return found


def _layout(shape: Shape, leaf: Leaf) -> str:
    def is_picture(sides: Shape, least: int) -> bool:
        return least <= min(sides) and max(sides) <= 4 * min(sides)

    if len(shape) < 2 or not (leaf.dtype == "uint8" or leaf.kind in "fb"):
        return ""
    if len(shape) > 2 and shape[-1] in (1, 3, 4) and is_picture(shape[-3:-1], 8):
        return "HWC"
    if len(shape) > 2 and shape[-3] in (1, 3) and is_picture(shape[-2:], 8):
        return "CHW"
    # Floats of shape [tokens, features] are far more common than oblong grey images.
    is_grey = leaf.kind != "f" or shape[-1] == shape[-2]
    return "HW" if is_grey and is_picture(shape[-2:], 16) else ""


def _as_bytes(pixels: Array) -> Any:
    """Floats from 0 to 1 keep their brightness, and any others are stretched to that range."""
    if pixels.dtype == np.uint8:
        return pixels
    finite = np.isfinite(pixels)
    values = pixels[finite]
    if len(values) and values.min() < values.max() and (values.min() < 0 or values.max() > 1):
        values = unit_range(values)
    out = np.zeros(pixels.shape, np.uint8)
    out[finite] = (values.clip(0, 1) * 255).round()
    return out


def _png(pixels: Array) -> bytes:
    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if channels == 3 else 0, 0, 0, 0)
    lines = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each starts with its filter: 0.
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(lines.tobytes()), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        [struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks]
    )
