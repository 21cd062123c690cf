"""Writing the JSON of a header, and reading it without trusting it."""

import json
import reprlib
from typing import Any, TypeAlias, TypeVar

from .._backends.interface import Shape
from .._tree.paths import show
from .._tree.protocol import Path

Entry: TypeAlias = dict[str, Any]
T = TypeVar("T")

MAX_RANK = 64  # NumPy's limit. A tensor of complex numbers or text has one more axis.


def damaged(detail: str) -> ValueError:
    return ValueError(f"It is damaged: {detail}. Copy or save it again.")


def unsavable(path: Path, what: str, fix: str) -> TypeError:
    return TypeError(f"Cannot save {show(path)}: a file cannot hold {what}. {fix}")


def to_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def from_json(text: str | bytes, what: str) -> Any:
    try:
        text = text if isinstance(text, str) else text.decode()
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise damaged(f"{what} is not valid JSON ({error})") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Entry:
    entry = dict(pairs)
    if len(entry) < len(pairs):
        raise ValueError("a name is repeated")
    return entry


def read(entry: Any, name: str, cls: type[T]) -> T:
    """The member `name` of a JSON object, which must be of exactly this type."""
    value = entry.get(name) if type(entry) is dict else None
    if type(value) is not cls:
        raise damaged(f"{reprlib.repr(entry)} lacks a {cls.__name__} named '{name}'")
    return value


def read_sizes(entry: Any, name: str) -> Shape:
    sizes = read(entry, name, list)
    if len(sizes) > MAX_RANK + 1 or not all([type(n) is int and 0 <= n < 2**63 for n in sizes]):
        raise damaged(f"'{name}' is {reprlib.repr(sizes)}, which is not a list of sizes")
    return tuple(sizes)


def encode_text(text: str) -> str | list[int]:
    """A string, or its code points if it has surrogates, which JSON would reject or pair up."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return [ord(character) for character in text]
    return text


def decode_text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is list and all([type(n) is int and 0 <= n <= 0x10FFFF for n in value]):
        return "".join(map(chr, value))
    raise damaged(f"{reprlib.repr(value)} is not text")
