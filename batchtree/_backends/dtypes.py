"""NumPy's dtype rules, as tables keyed by dtype name.

Names mean the same in every library, and torch.compile can trace a lookup in a fixed table.
"""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


BOOL = ("bool",)
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
FLOAT = ("float16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
NATIVE = BOOL + SIGNED + UNSIGNED + FLOAT + COMPLEX

_KINDS = {name: np.dtype(name).kind for name in NATIVE}
_PREFIX_KINDS = (
    ("float", "f"),
    ("bfloat", "f"),
    ("complex", "c"),
    ("object", "O"),
    ("str", "U"),
    ("String", "U"),
    ("bytes", "S"),
    ("datetime", "M"),
    ("timedelta", "m"),
)

#: The smallest and largest finite value of each real dtype.
LIMITS: dict[str, tuple[float, float]] = {
    "bool": (False, True),
    "bfloat16": (-(2 - 2**-7) * 2.0**127, (2 - 2**-7) * 2.0**127),
    **{name: (np.iinfo(name).min, np.iinfo(name).max) for name in SIGNED + UNSIGNED},
    **{name: (float(np.finfo(name).min), float(np.finfo(name).max)) for name in FLOAT},
}
SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def _promotions() -> dict[tuple[str, str], str]:
    names = {np.dtype(name): name for name in NATIVE}
    table = {(a, b): names[np.promote_types(a, b)] for a in NATIVE for b in NATIVE}
    for name in NATIVE:
        fits = name in ("bool", "int8", "uint8")
        promoted = "bfloat16" if fits else table["float32", name]
        table["bfloat16", name] = table[name, "bfloat16"] = promoted
    return table


_PROMOTED = _promotions()


def kind(name: str) -> str:
    """NumPy's one-letter kind of a dtype; "V" for any that has no better one."""
    if name in _KINDS:
        return _KINDS[name]
    for prefix, letter in _PREFIX_KINDS:
        if name.startswith(prefix):
            return letter
    return "V"


def is_number(name: str) -> bool:
    return kind(name) in "biufc"


def promote(a: str, b: str) -> str | None:
    """The dtype that NumPy gives two numeric dtypes together, or None if there is none."""
    return a if a == b else _PROMOTED.get((a, b))
