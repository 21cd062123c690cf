"""Adding, picking, renaming and merging fields. The leaves are shared, never copied."""

from collections.abc import Callable, Mapping
from typing import Any

from .. import _backends as backends
from .._backends import dtypes, shape_of
from .._tree.engine import flatten
from .._tree.padding import (
    align_wrappers,
    inner_shape,
    keep_present,
    max_len,
    require_leading,
    resized_values,
)
from .._tree.paths import (
    PathLike,
    dotted,
    find,
    is_under,
    match_key,
    places,
    resolve,
    show,
    splits,
    unwrapped,
)
from .._tree.protocol import (
    BatchNode,
    MaskedNode,
    Path,
    RaggedNode,
    Sentinel,
    Tree,
    WrapperNode,
    children_of,
    in_words,
    is_keyless,
    is_leaf,
    make_batch,
    make_tuple,
    map_children,
    marker_of,
    rewrap,
    with_children,
)
from .._tree.shapes import require_equal_lengths, row_count
from .._tree.walks import model_container
from .coerce import as_tree, fields_of, keeps_type, plain_key
from .index import read_keys
from .map import Where, leaf_test, require_same_lengths


def _with_fields(tree: Any, function: str) -> Tree:
    tree = as_tree(tree)
    if children_of(unwrapped(tree)) is None:
        raise TypeError(
            f"{function} needs a tree with fields, got {in_words(tree)}. Give it a name first, as "
            "in bt.Batch(x=...)."
        )
    return tree


@keeps_type
def update(b: Any, data: Any = None, /, **fields: Any) -> Any:
    """A new tree with these fields added or replaced. The keys of `data` may be paths.

    If `b` has rows, each new field must have as many. Hold one value for all rows in a `Static`,
    or skip the check with `merge`. A field inside a Ragged takes a Ragged of the same lengths, or
    an array of the padded shape.

    Examples:
        >>> b = bt.Batch(obs={"pos": [1, 2]})
        >>> bt.to_dict(bt.update(b, {"obs.vel": [3, 4]}, done=[False, True]), flat=True)
        {'done': array([False,  True]), 'obs.pos': array([1, 2]), 'obs.vel': array([3, 4])}
    """
    if data is None and isinstance(b, BatchNode) and _are_columns_of(b, fields):
        return make_batch({**b.__dict__, **fields}, type(b))
    tree = _with_fields(b, "update")
    given = {} if data is None else fields_of(data)
    if given is None:
        raise TypeError(f"update takes a mapping of paths to values, got {in_words(data)}.")
    flat = flatten(tree)
    rows = row_count(flat) if flat.leaves else None
    if isinstance(data, BatchNode):  # Its keys are literal.
        given = {(key,): value for key, value in given.items()}
    for path, value in [*given.items(), *fields.items()]:
        keys = keys_for_writing(tree, path)
        value = as_tree(value, keys)
        if rows is not None:
            _require_rows(value, rows, keys)
        tree = with_field(tree, keys, value)
    if not flat.leaves:
        require_equal_lengths(tree, [tree], "Give every field the same rows, or use bt.merge.")
    return tree


def _are_columns_of(batch: BatchNode, fields: dict[str, Any]) -> bool:
    """Whether these are plain names for tensors as long as one of the batch's own.

    That is the common update in a compiled step, where each function traced costs a guard per call.
    """
    if backends.TORCH is None:
        return False
    tensor = backends.TORCH.ARRAY_TYPE
    for own in batch.__dict__.values():
        if isinstance(own, tensor):
            return all(
                [
                    "." not in key and isinstance(x, tensor) and x.shape[:1] == own.shape[:1]
                    for key, x in fields.items()
                ]
            )
    return False


def _require_rows(value: Tree, rows: int, path: Path) -> None:
    for place in places(value, path):
        shape = shape_of(place.leaf)
        if len(shape) == 0 or shape[0] != rows:
            raise ValueError(
                f"{show(place.path)} {f'has {shape[0]} rows' if shape else 'is a scalar'}, but the "
                f"batch has {rows} rows. Give it a value for each row, hold one value for all in "
                "bt.Static, or use bt.merge if the batch is one record."
            )


def select(b: Any, *paths: PathLike) -> Any:
    """Only the fields at these paths. In a tuple, None holds the place of the others.

    Examples:
        >>> b = bt.Batch(obs={"pos": [1], "vel": [2]}, reward=[3])
        >>> bt.tree_paths(bt.select(b, "obs.pos", "reward"))
        [('obs', 'pos'), ('reward',)]
    """
    tree = _with_fields(b, "select")
    wanted = [resolve(tree, path) for path in paths]

    def keeps(path: Path, part: Tree) -> bool | None:
        if is_under(path, wanted):
            return True
        return None if any([keys[: len(path)] == path for keys in wanted]) else False

    return _or_empty(keep_parts(tree, keeps))


def _or_empty(tree: Tree) -> Tree:
    return make_batch({}) if tree is NOTHING else tree


def drop(b: Any, *paths: PathLike) -> Any:
    """All fields but those at these paths. In a tuple, None holds their place.

    Examples:
        >>> list(bt.drop(bt.Batch(obs=[1], info={"t": [2]}), "info").keys())
        ['obs']
    """
    tree = _with_fields(b, "drop")
    for keys in [_field_keys(tree, path) for path in paths]:
        tree = without(tree, keys)
    return tree


def _field_keys(tree: Tree, path: PathLike) -> Path:
    keys = resolve(tree, path)
    if not keys:
        raise KeyError("The empty path is the whole tree. Name a field.")
    return keys


def rename(b: Any, mapping: Mapping[Any, PathLike]) -> Any:
    """The tree with fields moved from one full path to another, all at once.

    Raises:
        ValueError: If a new path is taken.

    Examples:
        >>> b = bt.Batch(rew=[1], pos=[2])
        >>> bt.tree_paths(bt.rename(b, {"rew": "reward", "pos": "obs.pos"}))
        [('obs', 'pos'), ('reward',)]
    """
    source = _with_fields(b, "rename")
    moves = [(_field_keys(source, old), new) for old, new in mapping.items()]
    tree = source
    for i, (keys, _) in enumerate(moves):
        if any([j != i and is_under(keys, [other]) for j, (other, _) in enumerate(moves)]):
            raise ValueError(
                f"{show(keys)} is renamed twice, or along with its parent. Use two calls."
            )
        tree = without(tree, keys)
    for keys, new in moves:
        target = keys_for_writing(tree, new)
        blocked = [target[:n] for n in range(1, len(target) + 1) if _is_taken(tree, target, n)]
        if blocked:
            raise ValueError(
                f"{show(keys)} cannot become {show(new)}, as {show(blocked[0])} is taken. Choose "
                "another name, or drop that field first."
            )
        tree = with_field(tree, target, read_keys(source, keys))
    # A swap passes through a state without the declared fields, which loses the class.
    return make_batch(tree.__dict__, type(source)) if isinstance(tree, BatchNode) else tree


def _is_taken(tree: Tree, target: Path, depth: int) -> bool:
    """Whether the first `depth` keys of `target` name something that writing there would lose."""
    keys = find(tree, target[:depth])
    if keys is None:
        return False
    part = unwrapped(read_keys(tree, keys))
    is_hole = part is None and isinstance(keys[-1], int)
    return not is_hole and (depth == len(target) or children_of(part) is None)


def to_dict(b: Any, *, flat: bool = False) -> dict[str, Any]:
    """The fields as nested dicts, or with `flat` as one dict of dotted paths.

    A Ragged, Masked or Static field stays as it is.

    Examples:
        >>> bt.to_dict(bt.Batch(obs={"pos": [1]}), flat=True)
        {'obs.pos': array([1])}
    """
    tree = fields_outermost(_with_fields(b, "to_dict"))
    children = children_of(tree) or {}
    if not flat:
        return {str(key): _as_dicts(child) for key, child in children.items()}
    out: dict[str, Any] = {}
    seen: dict[str, Path] = {}
    for path, value in _ends(tree, ()) if children else []:
        name = dotted(path)
        if name in seen:
            raise ValueError(
                f"The paths {seen[name]} and {path} would both be the key '{name}'. Rename one, or "
                "use flat=False."
            )
        seen[name], out[name] = path, _as_dicts(value)
    return out


def _as_dicts(tree: Tree) -> Any:
    if isinstance(tree, BatchNode):
        return {key: _as_dicts(child) for key, child in tree.__dict__.items()}
    return make_tuple(type(tree), [_as_dicts(x) for x in tree]) if isinstance(tree, tuple) else tree


def _ends(tree: Tree, path: Path) -> list[tuple[Path, Tree]]:
    children = children_of(tree)
    if not children:
        return [(path, tree)]
    return [end for key, child in children.items() for end in _ends(child, (*path, key))]


def partition(b: Any, where: Where) -> tuple[Any, Any]:
    """The fields that `where` picks, and the rest. `merge` puts them back together.

    Args:
        b: The tree.
        where: A path, a list of paths, or a test of a leaf. A test never picks None or a Static.

    Examples:
        >>> numbers, text = bt.partition(bt.Batch(x=[1], name=["a"]), bt.is_numeric)
        >>> list(numbers.keys()), list(text.keys())
        (['x'], ['name'])
    """
    tree = _with_fields(b, "partition")
    test = leaf_test(tree, where)
    picked = {
        place.path: test(place.path, place.leaf) for place in places(tree) if place.marks is None
    }

    def is_picked(path: Path, part: Tree) -> bool | None:
        if children_of(unwrapped(part)):
            return None
        return picked[path] if path in picked else not callable(where) and test(path, part)

    def is_left(path: Path, part: Tree) -> bool | None:
        verdict = is_picked(path, part)
        return None if verdict is None else not verdict

    return _or_empty(keep_parts(tree, is_picked)), _or_empty(keep_parts(tree, is_left))


def merge(*batches: Any) -> Any:
    """All the fields of the batches, at every depth. The later of two fields of one name wins.

    Lengths are not checked, so this suits records, and code under `vmap`.

    Examples:
        >>> step = bt.merge({"obs": {"pos": 1}, "t": 0}, {"obs": {"vel": 2}, "t": 1})
        >>> bt.to_dict(step)
        {'obs': {'pos': 1, 'vel': 2}, 't': 1}
    """
    trees = [_with_fields(batch, "merge") for batch in batches]
    # Batch() adds nothing, and would open up a Ragged or replace a tuple.
    trees = [t for t in trees if not is_keyless(t)] or [make_batch({})]
    tree = trees[0]
    for other in trees[1:]:
        tree = merged(tree, other)
    return tree


def is_numeric(leaf: Any) -> bool:
    """Whether a leaf holds numbers or booleans, which is what torch and JAX can take.

    Examples:
        >>> bt.is_numeric(np.zeros(2)), bt.is_numeric(np.array(["a"]))
        (True, False)
    """
    if backends.of(leaf) is not backends.NUMPY:
        return True
    return is_leaf(leaf) and dtypes.is_number(backends.dtype_name(leaf))


def is_empty(b: Any, recurse: bool = False) -> bool:
    """Whether there are no fields; with `recurse`, whether there are no leaves at any depth.

    Examples:
        >>> reserved = bt.Batch(info={})
        >>> bt.is_empty(reserved), bt.is_empty(reserved, recurse=True)
        (False, True)
    """
    tree = as_tree(b)
    return not flatten(tree).leaves if recurse else children_of(tree) == {}


#: What `keep_parts` gives for a tree of which nothing is kept.
NOTHING = Sentinel()


def keep_parts(tree: Tree, keeps: Callable[[Path, Tree], bool | None], path: Path = ()) -> Tree:
    """The parts for which `keeps` is true. It answers None to be asked about their children."""
    verdict = keeps(path, tree)
    if verdict is not None:
        return tree if verdict else NOTHING
    if isinstance(tree, WrapperNode):
        values = keep_parts(tree.values, keeps, path)
        return NOTHING if values is NOTHING else rewrap(tree, values, marker_of(tree))
    children = children_of(tree) or {}
    kept = {key: keep_parts(child, keeps, (*path, key)) for key, child in children.items()}
    kept = {key: child for key, child in kept.items() if child is not NOTHING}
    return with_children(tree, kept) if kept else NOTHING


def without(tree: Tree, keys: Path) -> Tree:
    """The tree without the field at `keys`. Its parent stays, even if it is left empty."""
    if isinstance(tree, WrapperNode):
        return rewrap(tree, without(tree.values, keys), marker_of(tree))
    children = dict(children_of(tree) or {})
    if len(keys) == 1:
        children.pop(keys[0], None)
    elif children.get(keys[0]) is not None:
        children[keys[0]] = without(children[keys[0]], keys[1:])
    return with_children(tree, children)


def keys_for_writing(tree: Tree, path: PathLike) -> Path:
    """The keys of a path that need not exist yet. Existing keys win, dots and all."""
    if path == ():
        return ()
    found = find(tree, path)
    if found:
        return found
    container = unwrapped(tree)
    ways = splits(path)
    for head, rest in ways:
        key = match_key(container, head)
        if key is not None:
            return (key, *keys_for_writing((children_of(container) or {})[key], rest))
    head, rest = ways[-1]
    return (head, *keys_for_writing(None, rest))


def with_field(tree: Tree, keys: Path, value: Tree, path: Path = ()) -> Tree:
    """The tree with `value` at `keys`."""
    if not keys:
        return value
    if isinstance(tree, WrapperNode):
        inner = _as_values_of(tree, value, (*path, *keys))
        return rewrap(tree, with_field(tree.values, keys, inner, path), marker_of(tree))
    tree = make_batch({}) if tree is None else tree
    children, key = children_of(tree), keys[0]
    if children is None or (isinstance(tree, (tuple, list)) and key not in children):
        raise TypeError(
            f"{show((*path, *keys))} cannot be set, as {show(path)} is {in_words(tree)}. Replace "
            f"{show(path)} whole."
        )
    if key not in children:
        key = plain_key(key, path)
    child = with_field(children.get(key), keys[1:], value, (*path, key))
    return with_children(tree, {**children, key: child})


def _as_values_of(node: WrapperNode, value: Tree, path: Path) -> Tree:
    """`value` in the form that lies inside `node`."""
    if children_of(value) is not None:
        return map_children(lambda key, x: _as_values_of(node, x, (*path, key)), value)
    marker = marker_of(node)
    if isinstance(value, WrapperNode) and shape_of(marker_of(value)) == shape_of(marker):
        if isinstance(node, RaggedNode) and isinstance(value, RaggedNode):
            require_same_lengths(marker, value.lengths, None, path)
            return resized_values(value, max_len(node))
        if isinstance(node, MaskedNode) and isinstance(value, MaskedNode):
            if _same_marker(marker, value.valid):
                return value.values
            lost = keep_present(value.valid, ~backends.as_array(marker))
            if not backends.is_traced(lost) and backends.host(lost).any():
                raise ValueError(
                    f"{show(path)} has values in rows where the Masked around it is absent, and "
                    "they would be lost. Put the field beside the Masked instead."
                )
    fix = "Pass a value with the same lengths or validity, or an array of the padded shape."
    require_leading(value, inner_shape(node), path, fix)
    return value


def _same_marker(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if backends.is_traced(a) or backends.is_traced(b) or shape_of(a) != shape_of(b):
        return False
    return bool((backends.host(a) == backends.host(b)).all())


def fields_outermost(tree: Tree) -> Tree:
    """A Ragged or Masked of fields as fields that are each one; anything else as it is."""
    inner = unwrapped(tree)
    children = children_of(inner)
    if inner is tree or children is None:
        return tree
    return with_children(inner, {key: read_keys(tree, (key,)) for key in children})


def merged(old: Tree, new: Tree, in_tuple: bool = False) -> Tree:
    """`new` laid over `old`, at every depth."""
    if in_tuple and new is None:  # The hole that `partition` or `select` left in a tuple.
        return old
    if not _both_have_fields(unwrapped(old), unwrapped(new)):
        return new
    are_wrapped_alike = isinstance(old, WrapperNode) and type(old) is type(new)
    if are_wrapped_alike and _same_marker(marker_of(old), marker_of(new)):
        old, new = align_wrappers([old, new], ())
        return rewrap(new, merged(old.values, new.values), marker_of(new))
    old, new = fields_outermost(old), fields_outermost(new)
    children = dict(children_of(old) or {})
    for key, child in (children_of(new) or {}).items():
        children[key] = merged(children.get(key), child, isinstance(new, tuple))
    return with_children(model_container([old, new]), children)


def _both_have_fields(a: Tree, b: Tree) -> bool:
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b)
    return isinstance(a, BatchNode) and isinstance(b, BatchNode)
