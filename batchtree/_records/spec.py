"""What one row looks like."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._backends.interface import Shape
from .._tree.paths import dotted
from .._tree.protocol import Key, Path, kind_name


class Codec(NamedTuple):
    """Translates between a space's own form of a value and a plain record."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


@dataclass(frozen=True, repr=False)
class Spec:
    """The structure, shapes and dtypes of one row, as `spec_of` gives them.

    A spec prints, compares and pickles. Its attributes are private.

    Examples:
        >>> bt.spec_of(bt.collate([{"id": 1, "tokens": [2, 3]}, {"tokens": []}]))
        Spec(
          id: optional int64[]
          tokens: list of int64[]
        )
    """

    _codec: Codec | None = field(default=None, compare=False, kw_only=True)

    def __repr__(self) -> str:
        lines = [f"{dotted(path)}: {text}" if path else text for path, text in outline(self)]
        return "Spec(\n  " + "\n  ".join(lines) + "\n)"


@dataclass(frozen=True, repr=False)
class ArraySpec(Spec):
    shape: Shape
    #: The dtype's name. Strings of any width are "str", and bytes "bytes".
    dtype: str
    library: str = field(default="numpy", compare=False)


@dataclass(frozen=True, repr=False)
class FieldsSpec(Spec):
    """A Batch, or with `is_tuple` a tuple, of the class `cls`."""

    fields: tuple[tuple[Key, Spec], ...]
    is_tuple: bool
    cls: type = field(compare=False)


@dataclass(frozen=True, repr=False)
class ListSpec(Spec):
    item: Spec


@dataclass(frozen=True, repr=False)
class OptionalSpec(Spec):
    item: Spec


@dataclass(frozen=True, repr=False)
class AxisSpec(Spec):
    """A further batch axis of a Ragged or Masked: a list that always has `size` items."""

    item: Spec
    size: int


@dataclass(frozen=True, repr=False)
class ConstantSpec(Spec):
    """None or a Static."""

    value: Any


def outline(spec: Spec, path: Path = (), prefix: str = "") -> Iterator[tuple[Path, str]]:
    """The path of each part and what it is, in words. Equal specs have equal outlines."""
    if isinstance(spec, (ListSpec, OptionalSpec, AxisSpec)):
        word = "list of " if isinstance(spec, ListSpec) else "optional "
        word = f"{spec.size} of " if isinstance(spec, AxisSpec) else word
        yield from outline(spec.item, path, prefix + word)
    elif isinstance(spec, FieldsSpec):
        if prefix or spec.is_tuple or not spec.fields:
            yield path, prefix + ("tuple" if spec.is_tuple else "record")
        for key, child in spec.fields:
            yield from outline(child, (*path, key))
    elif isinstance(spec, ArraySpec):
        yield path, f"{prefix}{spec.dtype}[{', '.join(map(str, spec.shape))}]"
    elif isinstance(spec, ConstantSpec):
        yield path, prefix + kind_name(spec.value)
