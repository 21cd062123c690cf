"""Setting fields: `update` and `rename`. The leaves are shared, never copied.

Both collect *edits*, each a value with the keys that lead to its place, and `with_fields` applies
them in one walk. A value that goes into a wrapper must first lose the same wrapper of its own: to
set a field of a Ragged of records, a user passes a Ragged, and only its `values` are stored.
"""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from .. import _backends as backends
from .. import _core as core
from .._backends import shape_of
from .._backends.dtypes import Array
from .._core import Batch, Faults, Key, Masked, Packed, Path, PathLike, Ragged, Tree, Wrapper
from .coerce import as_tree, plain_key
from .fields import NOT_A_FIELD, as_branches, tree_with_fields, without_fields
from .foreign import fields_of
from .index import read_keys
from .signatures import keeps_type

#: The wrappers that something lies in, from the outermost.
Wrappers: TypeAlias = tuple[Wrapper, ...]


@keeps_type
def update(tree: Any, data: Any = None, /, **fields: Any) -> Any:
    """A new tree with these fields added or replaced. The keys of `data` may be paths.

    If `tree` has rows, each new field must have as many. Hold one value for all rows in a `Static`,
    or skip the check with `merge`. A field inside a Ragged takes a Ragged of the same lengths, or
    an array of the padded shape.

    Examples:
        >>> b = bt.Batch(obs={"pos": [1, 2]})
        >>> bt.to_dict(bt.update(b, {"obs.vel": [3, 4]}, done=[False, True]), flat=True)
        {'done': array([False,  True]), 'obs.pos': array([1, 2]), 'obs.vel': array([3, 4])}
    """
    if data is None and isinstance(tree, Batch) and _are_matching_tensors(tree, fields):
        return core.make_batch({**tree.__dict__, **fields}, type(tree))
    tree = tree_with_fields(tree, "update")
    given = {} if data is None else fields_of(data)
    if given is None:
        raise TypeError(f"update takes a mapping of paths to values, got {core.in_words(data)}.")
    flat = core.flatten(tree)
    rows = core.row_count(flat) if flat.leaves else None
    if isinstance(data, Batch):  # Its keys are literal.
        given = {(key,): value for key, value in given.items()}
    packed_paths: Collection[Path] = ()
    if flat.plan.has_packed:
        packed_paths = {x.path for x in core.places_of(flat) if x.marker_kind is core.PACKED}
    edits = _Edits(tree)
    for path, value in [*given.items(), *fields.items()]:
        keys = edits.keys_for(path)
        value = as_tree(_wrapped_if_static(tree, keys, value), keys)
        # A field inside a Packed may have a row for each item, and `with_fields` checks that.
        if rows is not None and not core.is_under(keys[:-1], packed_paths):
            _require_rows(value, rows, keys)
        edits.pending[keys] = value
    tree = edits.apply()
    if not flat.leaves:  # There were no rows to compare with, so compare the new fields.
        core.require_equal_lengths(tree, [tree], "Give every field the same rows, or use bt.merge.")
    return tree


def _are_matching_tensors(batch: Batch, fields: dict[str, Any]) -> bool:
    """Whether each field has no dot in its name, and is a tensor as long as the batch's first.

    That is the common update in a compiled step, where each function traced costs a guard per call.
    """
    if backends.TORCH is None:
        return False
    tensor_type = backends.TORCH.ARRAY_TYPE
    for child in batch.__dict__.values():
        if isinstance(child, tensor_type):
            return all(
                [
                    "." not in key and type(x) is tensor_type and x.shape[:1] == child.shape[:1]
                    for key, x in fields.items()
                ]
            )
    return False


def _wrapped_if_static(tree: Tree, keys: Path, value: Any) -> Any:
    """`value`, in a Static if `keys` lead to a static field of a registered class."""
    if not core.REGISTERED or not keys:
        return value
    if core.find_path(tree, keys) is None or isinstance(value, core.Static):
        return value
    parent = core.inside_wrappers(read_keys(tree, keys[:-1]))
    registered = core.REGISTERED.get(type(parent))
    is_static = registered is not None and keys[-1] in registered.static
    return core.Static(value) if is_static else value


def _require_rows(value: Tree, rows: int, path: Path) -> None:
    """Raise unless each leaf of `value`, the new field at `path`, has this many rows."""
    shapes = [shape_of(value)] if core.is_leaf(value) else core.shapes_of(core.flatten(value))
    for i, shape in enumerate(shapes):
        if len(shape) == 0 or shape[0] != rows:
            name = core.show((*path, *core.places_of(core.flatten(value))[i].path))
            problem = f"has {shape[0]} rows" if shape else "is a scalar"
            raise ValueError(
                f"{name} {problem}, but the batch has {rows} rows. Give it a value for each row, "
                "hold one value for all in bt.Static, or use bt.merge if the batch is one record."
            )


def rename(tree: Any, /, mapping: Mapping[Any, PathLike]) -> Any:
    """The tree with fields moved from one full path to another, all at once.

    Raises:
        ValueError: If a new path is taken.

    Examples:
        >>> b = bt.Batch(rew=[1], pos=[2])
        >>> bt.tree_paths(bt.rename(b, {"rew": "reward", "pos": "obs.pos"}))
        [('obs', 'pos'), ('reward',)]
    """
    source = tree_with_fields(tree, "rename")
    moves: dict[Path, PathLike] = {}
    twice = []
    for old, new in mapping.items():
        keys = core.resolve_path(source, old)
        if not keys:
            raise KeyError(NOT_A_FIELD)
        if keys in moves:
            twice.append(keys)
        moves[keys] = new
    twice += [keys for keys in moves if len(keys) > 1 and core.is_under(keys[:-1], moves)]
    if twice:
        raise ValueError(
            f"{core.show(twice[0])} is renamed twice, or along with its parent. Use two calls."
        )

    edits = _Edits(without_fields(source, as_branches(source, mapping) or {}))
    new_parents: set[Path] = set()  # What lies above the fields that have been moved so far.
    for keys, new in moves.items():
        target = edits.keys_for(new)
        taken = target if target in new_parents else _taken_prefix(edits.tree, target)
        if taken is not None:
            raise ValueError(
                f"{core.show(keys)} cannot become {core.show(new)}, as {core.show(taken)} is "
                "taken. Choose another name, or drop that field first."
            )
        for end in range(1, len(target)):
            new_parents.add(target[:end])
        # A Masked field that stays under its Masked parent keeps its flags apart from the parent's.
        keeps_parent = target[: len(keys) - 1] == keys[:-1]
        edits.pending[target] = read_keys(source, keys, collapses=not keeps_parent)
    tree = edits.apply()
    # A swap passes through a state without the declared fields, which loses the class.
    has_lost_class = isinstance(tree, Batch) and type(tree) is not type(source)
    return core.with_children(source, tree.__dict__) if has_lost_class else tree


def _taken_prefix(tree: Tree, target: Path) -> Path | None:
    """The path of what a write at `target` would replace: a field there, or a leaf on the way."""
    part = core.inside_wrappers(tree)
    for i, step in enumerate(target):
        key = core.match_key(part, step)
        if key is None:
            return None
        part = core.inside_wrappers(core.child_at(part, key))
        is_hole = part is None and isinstance(key, int)  # What a dropped field leaves in a tuple.
        if not is_hole and (i + 1 == len(target) or core.children_of(part) is None):
            return target[: i + 1]
    return None


class _Edits:
    """Fields to set, as if one after another. They are gathered, so that the cost is linear."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        #: The values that are not in `tree` yet, by their keys.
        self.pending: dict[Path, Tree] = {}

    def keys_for(self, path: PathLike) -> Path:
        """The keys of `path`. If it leads to or into a pending value, the edits are applied."""
        keys = _keys_for_writing(self.tree, path)
        if self.pending and core.is_under(keys, self.pending):
            keys = _keys_for_writing(self.apply(), path)
        return keys

    def apply(self) -> Tree:
        self.tree = with_fields(self.tree, list(self.pending.items()))
        self.pending = {}
        return self.tree


def _keys_for_writing(tree: Tree, path: PathLike) -> Path:
    """The keys of a path that need not exist yet. Existing keys win, dots and all."""
    if path == ():
        return ()
    if type(path) is str and "." not in path and isinstance(tree, Batch):
        return (path,)
    found = core.find_path(tree, path)
    if found:
        return found
    container = core.inside_wrappers(tree)
    splits = core.path_splits(path)  # "a.b" is the key "a.b", or else the key "a" and then "b".
    for head, rest in splits:
        key = core.match_key(container, head)
        if key is not None:
            return (key, *_keys_for_writing(core.child_at(container, key), rest))
    head, rest = splits[-1]  # In a new path, every dot starts a level.
    return (head, *_keys_for_writing(None, rest))


def with_fields(
    tree: Tree, edits: list[tuple[Path, Tree]], path: Path = (), outer: Wrappers = ()
) -> Tree:
    """The tree with each edit's value at its keys. The later of two edits wins.

    In the recursion, `path` is where `tree` lies, and `outer` has the wrappers around it.
    """
    below: list[tuple[Path, Tree]] = []
    for keys, value in edits:
        if keys:
            below.append((keys, value))
        else:  # This replaces the whole tree, earlier edits and all.
            tree, below = value, []
    if not below:
        return tree
    if isinstance(tree, Wrapper):
        faults = Faults()  # JAX cannot raise for traced markers that disagree, so rows are spoiled.
        inner = [(keys, _as_values_of(tree, x, (*path, *keys), outer, faults)) for keys, x in below]
        values = with_fields(tree.values, inner, path, (*outer, tree))
        return faults.spoil(core.rewrap(tree, values, core.marker_of(tree)))
    if tree is None:
        tree = core.make_batch({})
    children = core.children_of(tree)
    edits_by_key: dict[Key, list[tuple[Path, Tree]]] = {}
    for keys, value in below:
        if children is None or (isinstance(tree, (tuple, list)) and keys[0] not in children):
            raise TypeError(
                f"{core.show((*path, *keys))} cannot be set, as {core.show(path)} is "
                f"{core.in_words(tree)}. Replace {core.show(path)} whole."
            )
        key = keys[0] if keys[0] in children else plain_key(keys[0], path)
        edits_by_key.setdefault(key, []).append((keys[1:], value))
    fields = dict(children or {})
    for key, child_edits in edits_by_key.items():
        fields[key] = with_fields(fields.get(key), child_edits, (*path, key), outer)
    return core.with_children(tree, fields)


def _as_values_of(node: Wrapper, value: Tree, path: Path, outer: Wrappers, faults: Faults) -> Tree:
    """`value` in the form to store in `node.values`. Each of its parts is checked on its own."""

    def convert(part: Tree, path: Path) -> Tree:
        return _as_part_of(node, part, path, outer, faults)

    return core.map_tree(value, path, wrapper=convert, leaf=convert)


def _as_part_of(node: Wrapper, value: Tree, path: Path, outer: Wrappers, faults: Faults) -> Tree:
    """`_as_values_of` for one leaf or wrapper.

    Lists must have the lengths of `node`, and a Masked must be absent wherever `node` is.
    """
    if isinstance(node, Ragged) and isinstance(value, Packed):
        value = core.pad_every_packed(value, path)
    marker = core.marker_of(node)
    if isinstance(value, Wrapper) and value.batch_shape == node.batch_shape:
        present = None  # Markers that are themselves padding need not agree.
        if marker is not core.marker_of(value):
            for wrapper in outer:
                present = core.real_in(wrapper, present, path)
        if isinstance(node, Packed) and isinstance(value, core.LISTS):
            lists = core.packed_like(value, node, path)
            if lists.offsets is not marker:
                both = core.lengths_from_offsets(marker), core.lengths_from_offsets(lists.offsets)
                faults.add(core.require_same_lengths(*both, present, path))
            return core.values_at_offsets(lists, marker, core.packed_capacity(node))
        if isinstance(node, Ragged) and isinstance(value, Ragged):
            faults.add(core.require_same_lengths(marker, value.lengths, present, path))
            return core.resized_values(value, core.max_len(node))
        if isinstance(node, Masked) and isinstance(value, Masked):
            flags = core.keep_present(value.valid, present)
            # A Windows keeps all that it holds, so a value's padding must stay masked there.
            can_unwrap = core.kind_of(node).has_padding or not core.kind_of(value).has_padding
            if can_unwrap and core.are_known_equal(core.keep_present(marker, present), flags):
                return value.values
            if value.valid is not marker:
                faults.add(_refuse_lost(core.keep_present(flags, ~backends.as_array(marker)), path))

    # Any other value is stored as it is, so it needs an entry for each place, padding included.
    fix = "Pass a value with the same lengths or validity, or an array of the padded shape."
    if isinstance(node, Packed):
        fix = "Pass lists of the same lengths, or an array with a row for each of its `values`."
    core.require_leading(value, core.padded_axes(node), path, fix)
    if len(core.padded_axes(node)) != 1 or isinstance(node, Ragged):  # A Packed has one batch axis.
        name = f"The {core.kind_of(node).name} at {core.show(path)}"
        core.require_row_leaves(core.flatten(value), name)
    return value


def _refuse_lost(is_lost: Array, path: Path) -> Array | None:
    """Raise if a value goes into an absent row. Traced, this may give the rows to spoil instead."""
    message = (
        f"{core.show(path)} has values in rows where the Masked around it is absent, and they "
        "would be lost. Put the field beside the Masked instead."
    )
    if backends.is_traced(is_lost):
        return core.refuse_traced(is_lost, message)
    if backends.host(is_lost).any():
        raise ValueError(message)
    return None
