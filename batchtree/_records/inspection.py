"""`spec_of` and `check`."""

from typing import Any

from .. import _backends as backends
from .._backends import dtypes, shape_of
from .._ops.coerce import as_tree
from .._tree.engine import flatten
from .._tree.paths import places, show
from .._tree.protocol import RaggedNode, Tree, WrapperNode, children_of, is_constant, marker_of
from .._tree.shapes import row_count
from .spaces import is_space, spec_of_space
from .spec import (
    ArraySpec,
    AxisSpec,
    ConstantSpec,
    FieldsSpec,
    ListSpec,
    OptionalSpec,
    Spec,
    outline,
)


def spec_of(tree: Any, /) -> Spec:
    """The structure, shapes and dtypes of one row of a tree, or of a Gymnasium space's samples.

    A record (a tree with a scalar in it, or with unequal lengths) is its own row. Take the
    spec from enough rows that every list has had an item, and every optional field a value.

    Of the spaces, `Sequence` becomes a Ragged; `Graph` the Raggeds `nodes`, `edges` and
    `edge_links`, the last two optional; and `OneOf` an `index` and a tuple of Masked `options`.

    Examples:
        >>> from gymnasium import spaces
        >>> seen = spaces.Sequence(spaces.Discrete(5))
        >>> bt.spec_of(spaces.Dict(pos=spaces.Box(0, 1, (3,)), seen=seen))
        Spec(
          pos: float32[3]
          seen: list of int64[]
        )
    """
    if isinstance(tree, Spec):
        return tree
    if is_space(tree):
        return spec_of_space(tree)
    tree = as_tree(tree)
    return _spec_below(tree, 0 if row_count(flatten(tree)) is None else 1)


def as_spec(spec: Any) -> Spec:
    if not (isinstance(spec, Spec) or is_space(spec)):
        raise TypeError(f"`spec` must come from bt.spec_of, got a {type(spec).__name__}.")
    return spec_of(spec)


def spec_dtype(leaf: Any) -> str:
    name = backends.dtype_name(leaf)
    return {"U": "str", "S": "bytes"}.get(dtypes.kind(name), name)


def _spec_below(tree: Tree, rank: int) -> Spec:
    """The spec of what lies below the first `rank` axes."""
    if is_constant(tree):
        return ConstantSpec(tree)
    if isinstance(tree, WrapperNode):
        shape = shape_of(marker_of(tree))
        spec: Spec
        if isinstance(tree, RaggedNode):
            spec = ListSpec(_spec_below(tree.values, len(shape) + 1))
        else:
            spec = OptionalSpec(_spec_below(tree.values, len(shape)))
        for size in reversed(shape[rank:]):
            spec = AxisSpec(spec, size)
        return spec
    children = children_of(tree)
    if children is None:
        return ArraySpec(shape_of(tree)[rank:], spec_dtype(tree), backends.of(tree).NAME)
    fields = tuple([(key, _spec_below(child, rank)) for key, child in children.items()])
    return FieldsSpec(fields, isinstance(tree, tuple), type(tree))


def check(tree: Any, spec: Any) -> None:
    """Raise a ValueError, naming each field that differs, unless `spec_of(tree) == spec`.

    Libraries (with JAX's narrowing to 32 bits), the number of rows and the width of padding do not
    count.

    Examples:
        >>> spec = bt.spec_of(bt.Batch(obs=np.zeros((8, 4), np.float32)))
        >>> bt.check(bt.Batch(obs=torch.ones(2, 4)), spec)
    """
    tree = as_tree(tree)
    wanted, got = dict(outline(as_spec(spec))), dict(outline(spec_of(tree)))
    for place in places(tree):
        backend = backends.of(place.leaf)
        for name in ("int64", "uint64", "float64", "complex128") if place.marks is None else ():
            if place.path in wanted:
                wanted[place.path] = wanted[place.path].replace(name, backend.nearest_dtype(name))
    lines = [
        f"{show(path)} is {got.get(path, 'not there')} in the tree, but "
        f"{wanted.get(path, 'not there')} in the spec."
        for path in {**wanted, **got}
        if wanted.get(path) != got.get(path)
    ]
    if lines:
        raise ValueError(" ".join([*lines[:8], "Build the tree with bt.collate(records, spec)."]))
