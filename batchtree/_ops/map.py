"""Functions of leaves: the raw tree functions, `apply` and arithmetic."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import _backends as backends
from .._backends import dtypes, shape_of
from .._backends.dtypes import Array, Shape
from .._tree.casting import fit_number, is_python_number, is_weak, library_mismatch, python_dtype
from .._tree.engine import IsLeaf, TreeSpec, map_leaves, raw_flatten, raw_map, raw_paths
from .._tree.padding import (
    align_wrappers,
    filled_with_real_item,
    keep_present,
    present_in,
    require_leading,
)
from .._tree.paths import PathLike, as_paths, is_under, resolve, show
from .._tree.protocol import (
    MaskedNode,
    Node,
    Path,
    RaggedNode,
    Tree,
    WrapperNode,
    is_constant,
    is_leaf,
    marker_of,
    rewrap,
    with_children,
)
from .._tree.walks import (
    RowsOrRecord,
    model_container,
    name_input,
    paired_children,
    require_same_structure,
)
from .coerce import as_tree

LeafFunction = Callable[[Path, Sequence[Any]], Any]
LeafTest = Callable[[Path, Any], bool]


def map_data(
    fn: LeafFunction,
    trees: Sequence[Tree],
    chosen: LeafTest | None = None,
    broadcasts: bool = False,
) -> Tree:
    """`fn(path, leaves)` for each set of paired data leaves that `chosen` accepts.

    If `fn` `broadcasts`, it would misread leaves with rows whose ranks differ, so those raise.
    """
    return _Mapper(fn, chosen, broadcasts).run(list(trees), (), None, [False] * len(trees), 0)


class _Mapper:
    """One walk over the trees.

    `present` says which values count at the current place, or is None outside any wrapper.
    `inside` says which trees have been in a wrapper, and so have rows; the others are plain, and
    `list_rank` axes of the wrapped leaves are closed to their broadcasting.
    """

    def __init__(self, fn: LeafFunction, chosen: LeafTest | None, broadcasts: bool) -> None:
        self.fn = fn
        self.chosen = chosen
        self.broadcasts = broadcasts

    def run(
        self, trees: list[Tree], path: Path, present: Array, inside: list[bool], list_rank: int
    ) -> Tree:
        for cls in (MaskedNode, RaggedNode):
            members = [isinstance(tree, cls) for tree in trees]
            if any(members):
                return self._wrapped(trees, members, path, present, inside, list_rank)
        require_same_structure(trees, path, name_input)
        if is_constant(trees[0]):
            return trees[0]
        if is_leaf(trees[0]):
            return self._leaves(trees, path, present, inside, list_rank)
        children = {
            key: self.run(column, (*path, key), present, inside, list_rank)
            for key, column in paired_children(trees, path, name_input).items()
        }
        return with_children(model_container(trees), children)

    def _wrapped(
        self,
        trees: list[Tree],
        members: list[bool],
        path: Path,
        present: Array,
        inside: list[bool],
        list_rank: int,
    ) -> Tree:
        nodes = [tree for tree, is_member in zip(trees, members) if is_member]
        if len(nodes) > 1:
            nodes = align_wrappers(_with_one_batch_shape(nodes, path), path)
        marker = _joint_marker(nodes, present, path)
        joint = rewrap(nodes[0], nodes[0].values, marker)
        if isinstance(joint, MaskedNode) and joint.values is None:
            return joint
        inner = present_in(joint, present)
        values = [node.values for node in nodes]
        operands = [values.pop(0) if is_member else t for t, is_member in zip(trees, members)]
        list_rank = inner.ndim if isinstance(joint, RaggedNode) else list_rank
        inside = [was or is_now for was, is_now in zip(inside, members)]
        return rewrap(joint, self.run(operands, path, inner, inside, list_rank), marker)

    def _leaves(
        self, leaves: list[Any], path: Path, present: Array, inside: list[bool], list_rank: int
    ) -> Tree:
        if self.chosen is not None and not self.chosen(path, leaves[0]):
            return leaves[0]
        if present is None:
            _require_equal_rows(leaves, path)
            return as_tree(self.fn(path, leaves), path)
        full = shape_of(leaves[inside.index(True)])
        safe = []
        for leaf, is_inside in zip(leaves, inside):
            shape = shape_of(leaf)
            if is_inside or len(shape) == len(full):
                require_leading(leaf, shape_of(present), path, "Paired lengths must match.")
                if self.broadcasts and shape != full:
                    raise ValueError(
                        f"{show(path)} has the padded shape {full} on one side but {shape} on the "
                        "other. Give both the same shape, or line their axes up in bt.apply."
                    )
                leaf = filled_with_real_item(backends.as_array(leaf), present)
            elif len(shape) > len(full) - list_rank:
                raise ValueError(
                    f"{show(path)} holds items of shape {full[present.ndim :]} in one input, but "
                    f"a plain array of shape {shape} in another. Pass one item to broadcast, or "
                    f"the padded shape {full}."
                )
            safe.append(leaf)
        out = as_tree(self.fn(path, safe), path)
        fix = "The function must keep the batch and list axes; to reduce lists, use bt.reduce."
        require_leading(out, shape_of(present), path, fix)
        return map_leaves(lambda leaf: keep_present(leaf, present), out)


def _require_equal_rows(leaves: list[Any], path: Path) -> None:
    """Leaves of one rank cannot be a batch and a record, so their lengths must match."""
    first = shape_of(leaves[0])
    for i, leaf in enumerate(leaves):
        shape = shape_of(leaf)
        if len(shape) == len(first) and shape[:1] != first[:1]:
            raise ValueError(
                f"{show(path)} has shape {first} in input 0 but {shape} in input {i}. Paired "
                "lengths must match."
            )


def _with_one_batch_shape(nodes: list[WrapperNode], path: Path) -> list[WrapperNode]:
    """The nodes with a record among them broadcast to the others' batch shape."""
    shapes = [shape_of(marker_of(node)) for node in nodes]
    widest = shapes[[len(shape) for shape in shapes].index(max([len(s) for s in shapes]))]
    for i, shape in enumerate(shapes):
        if widest[len(widest) - len(shape) :] != shape:
            raise ValueError(
                f"{show(path)} has batch shape {widest} in one input but {shape} in input {i}. "
                "Paired lengths must match."
            )
    return [_broadcast(node, widest[: len(widest) - len(s)]) for node, s in zip(nodes, shapes)]


def _broadcast(tree: Tree, lead: tuple[int, ...]) -> Tree:
    def broadcast_leaf(leaf: Any) -> Array:
        leaf = backends.as_array(leaf)
        return backends.of(leaf).broadcast_to(leaf, (*lead, *leaf.shape))

    return map_leaves(broadcast_leaf, tree) if lead else tree


def _joint_marker(nodes: list[WrapperNode], present: Array, path: Path) -> Array:
    """Validity and-ed, or the lengths that all share."""
    marker = marker_of(nodes[0])
    for node in nodes[1:]:
        other = marker_of(node)
        if isinstance(node, MaskedNode):
            marker = marker & other
        else:
            require_same_lengths(marker, other, present, path)
            # Traced lengths go unchecked; the shorter keeps padding out of the result.
            marker = backends.of(marker).where(other < marker, other, marker)
    return marker


def require_same_lengths(a: Array, b: Array, present: Array | None, path: Path) -> None:
    if a is b or any([backends.is_traced(x) for x in (a, b, present)]):
        return
    a, b = backends.host(a), backends.host(b)
    differs = keep_present(a != b, present)
    if differs.any():
        at = tuple(int(i) for i in np.argwhere(differs)[0])
        raise ValueError(
            f"The lists in {show(path)} differ in length: row {at[0] if len(at) == 1 else at} has "
            f"{a[at]} items on one side but {b[at]} on the other. Paired lengths must match."
        )


Where = str | Iterable[PathLike] | Callable[[Any], Any]


def _as_raw_tree(tree: Any) -> Tree:
    # Only dicts are converted: to the raw functions a list is structure, as it is to optree.
    return as_tree(tree) if isinstance(tree, dict) else tree


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """`fn` on every leaf, `lengths` and `valid` included, with no checks. See `apply` for data.

    Examples:
        >>> bt.tree_map(np.shape, bt.Batch(x=np.zeros((3, 2)))).x
        (3, 2)
    """
    return raw_map(fn, _as_raw_tree(tree), [_as_raw_tree(x) for x in rest], is_leaf)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves, in the order of their sorted keys, and the structure that holds them.

    Examples:
        >>> leaves, structure = bt.tree_flatten(bt.Batch(b=[2], a=[1]))
        >>> leaves
        [array([1]), array([2])]
    """
    return raw_flatten(_as_raw_tree(tree), is_leaf)


def tree_unflatten(treespec: TreeSpec, leaves: Iterable[Any]) -> Any:
    """The inverse of `tree_flatten`. It takes any leaves, and checks only their number.

    Examples:
        >>> _, structure = bt.tree_flatten(bt.Batch(b=[2], a=[1]))
        >>> bt.tree_unflatten(structure, ["first", "second"]).b
        'second'
    """
    return treespec.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, `lengths` and `valid` included.

    Examples:
        >>> bt.tree_leaves(bt.pad([[5]]))
        [array([[5]]), array([1])]
    """
    return raw_flatten(_as_raw_tree(tree), is_leaf)[0]


def tree_paths(tree: Any, is_leaf: IsLeaf = None) -> list[Path]:
    """The keys that lead to each of `tree_leaves`.

    Examples:
        >>> bt.tree_paths(bt.Batch(obs={"pos": [1]}, tokens=bt.pad([[5]])))
        [('obs', 'pos'), ('tokens', 'values'), ('tokens', 'lengths')]
    """
    return raw_paths(_as_raw_tree(tree), is_leaf)


def leaf_test(tree: Tree, where: Where) -> LeafTest:
    """A `where` argument as a test of a path and its leaf."""
    if callable(where):
        return lambda path, leaf: bool(where(leaf))
    prefixes = [resolve(tree, path) for path in as_paths(where)]
    return lambda path, leaf: is_under(path, prefixes)


def apply(fn: Callable[..., Any], tree: Any, *rest: Any, where: Where | None = None) -> Any:
    """`fn` on every data leaf, never on `lengths` or `valid`. Trees in `rest` pair by key.

    Inside a Ragged or Masked, `fn` gets the padded array, with copies of one real item in place of
    the filler, so that it meets no value that could give it a NaN or a NaN gradient. It must keep
    the batch and list axes, and treat each item on its own; `reduce` works along a list. Paired
    lists must have equal lengths, and a paired value is valid where all of its inputs are.

    Args:
        fn: Takes one leaf of each tree.
        tree: The tree to map over.
        *rest: More trees of the same structure.
        where: A path, a list of paths, or a test of a leaf. Other leaves stay as they are.

    Examples:
        >>> b = bt.Batch(id=[7, 8], area=bt.pad([[4.0, 9.0], [16.0]]))
        >>> bt.to_list(bt.apply(np.sqrt, b, where="area"))
        [{'area': [2.0, 3.0], 'id': 7}, {'area': [4.0], 'id': 8}]
    """
    if not callable(fn):
        raise TypeError(
            f"apply takes the function first: apply(fn, tree). Got {type(fn).__name__}."
        )
    trees = [as_tree(x) for x in (tree, *rest)]
    chosen = None if where is None else leaf_test(trees[0], where)
    return map_data(lambda path, leaves: fn(*leaves), trees, chosen)


def _is_scalar(value: Any) -> bool:
    return is_python_number(value) or (backends.is_array(value) and not value.ndim)


def binary(symbol: str, a: Any, b: Any) -> Tree:
    """`a <symbol> b`, of which at least one is a node."""
    a, b = backends.traceable(a), backends.traceable(b)
    if _is_scalar(b):
        return map_data(lambda path, x: _combine(symbol, x[0], b, path), [a])
    if _is_scalar(a):
        return map_data(lambda path, x: _combine(symbol, a, x[0], path), [b])
    if not all([isinstance(x, (Node, dict)) or backends.is_array(x) for x in (a, b)]):
        return NotImplemented
    sides = RowsOrRecord("this arithmetic")

    def combine(path: Path, leaves: Sequence[Any]) -> Any:
        _check_shapes(shape_of(leaves[0]), shape_of(leaves[1]), path, sides)
        return _combine(symbol, leaves[0], leaves[1], path)

    return map_data(combine, [as_tree(a), as_tree(b)], broadcasts=True)


def torch_operator(func: Any, args: Sequence[Any]) -> Tree:
    """`binary`, if `func` is one of the tensor methods behind an operator."""
    # By identity: torch.compile does not find all of these functions as keys of a dict.
    for known, (symbol, is_reflected) in backends.TORCH.OPERATORS:
        if func is known and len(args) == 2:
            return binary(symbol, *(args[::-1] if is_reflected else args))
    raise TypeError(
        "torch's functions take tensors, not trees. Use ours, such as bt.cat and bt.stack, or "
        "bt.apply(fn, tree)."
    )


def _check_shapes(a: Shape, b: Shape, path: Path, sides: RowsOrRecord) -> None:
    long, short = (a, b) if len(a) >= len(b) else (b, a)
    if long[len(long) - len(short) :] != short:
        raise ValueError(
            f"{show(path)} has shape {a} on the left but {b} on the right. Give both the same "
            "shape, or make one side a record whose shapes are those of one row."
        )
    if len(short) > 0:
        sides.note(len(long) == len(short), path)


def _operand_dtype(x: Any, symbol: str, path: Path) -> str:
    name = python_dtype(x) if is_python_number(x) else backends.dtype_name(x)
    if dtypes.kind(name) not in "biufcMm":
        raise TypeError(
            f"{show(path)} has dtype {name}, which has no `{symbol}`. Set it aside with "
            "bt.partition(tree, bt.is_numeric)."
        )
    return name


def _result_dtype(symbol: str, operands: Sequence[Any], names: list[str], path: Path) -> str:
    """NumPy's result type, in which a Python number gives its kind but not its width."""
    weak = [is_weak(x) for x in operands]
    name = dtypes.promote(names[0], names[1])
    if weak[0] != weak[1]:
        number, strong = names if weak[0] else names[::-1]
        rank = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
        if rank[dtypes.kind(number)] <= rank[dtypes.kind(strong)]:
            name = strong
        elif dtypes.kind(strong) == "f":
            name = dtypes.promote(strong, "complex64")
    if name is None or (name == "bool" and symbol == "-"):
        raise TypeError(
            f"{show(path)} has dtypes {names[0]} and {names[1]}, which have no `{symbol}`. Cast "
            "the field, or leave it out with bt.drop."
        )
    return "float64" if symbol == "/" and dtypes.kind(name) in "biu" else name


def _combine(symbol: str, a: Any, b: Any, path: Path) -> Any:
    names = [_operand_dtype(x, symbol, path) for x in (a, b)]
    if (is_python_number(a) and is_python_number(b)) or not all(map(dtypes.is_number, names)):
        try:
            return _operate(symbol, a, b)
        except TypeError as error:
            raise TypeError(
                f"{show(path)} has dtypes {names[0]} and {names[1]}, which have no `{symbol}`. "
                "Set it aside with bt.partition(tree, bt.is_numeric)."
            ) from error
    name = _result_dtype(symbol, (a, b), names, path)
    backend = backends.of(b if backends.of(a) is backends.NUMPY else a)
    name = backend.nearest_dtype(name)
    if backend is not backends.NUMPY:  # A NumPy scalar is a number, and goes with any library.
        a, b = [
            x.item() if _is_scalar(x) and isinstance(x, (np.ndarray, np.generic)) else x
            for x in (a, b)
        ]
    if not (is_python_number(a) or is_python_number(b)) and backends.of(a) is not backends.of(b):
        raise library_mismatch(path, a, "the left side", b, "the right side")
    working = backend.working_dtype(name)
    a, b = [
        fit_number(x, name, path, "The number")
        if is_python_number(x)
        else backend.astype(x, working)
        for x in (a, b)
    ]
    out = _operate(symbol, a, b)
    return out if working == name else backend.astype(out, name)


def _operate(symbol: str, a: Any, b: Any) -> Any:
    if symbol == "+":
        return a + b
    if symbol == "-":
        return a - b
    return a * b if symbol == "*" else a / b


def negate(tree: Tree) -> Tree:
    def negate_leaf(path: Path, leaves: Sequence[Any]) -> Any:
        name = _operand_dtype(leaves[0], "-", path)
        if dtypes.kind(name) in "bM":
            raise TypeError(
                f"{show(path)} has dtype {name}, which has no `-`. Cast the field, or leave it "
                "out with bt.drop."
            )
        backend = backends.of(leaves[0])
        working = backend.working_dtype(name)
        return (
            -leaves[0]
            if working == name
            else backend.astype(-backend.astype(leaves[0], working), name)
        )

    return map_data(negate_leaf, [tree])
