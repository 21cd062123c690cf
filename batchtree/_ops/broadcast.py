"""Bringing the operands of a function to one layout, so that it can run on their bare values.

    map_broadcast(lambda arrays, layout, path: np.add(*arrays), [lists, one_for_each_list])

The walk goes down all operands in step. It takes off the outermost wrapper, pairs that wrapper's
markers, and goes on with the values. Where it meets records, it goes into each field. At the bottom
the *kernel* gets one array from each operand, and those broadcast together by NumPy's own rule.

An operand that lacks a wrapper is left alone until it is needed. It is then *fitted*: it gets the
leading axes that it lacks, and for each Packed that was taken off, a row for each item.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _backends as backends
from .. import _core as core
from .._backends import rank_of, shape_of
from .._backends.dtypes import Array, Shape
from .._core import FieldShape, Masked, Path, Tree, WholeShape, Windows, Wrapper
from .broadcast_shapes import RowsOrRecords, broadcast_shape, has_lists, require_equal_rows
from .layout import Layout
from .operands import alike_operands, with_guesses_settled, with_packed_values_wrapped
from .paired import has_wrappers, in_each_field

#: Takes the arrays, the wrappers around them (or None) and their path. It gives the bare result.
Kernel = Callable[[list[Any], Layout | None, Path], Tree]


#: As a `Kernel`, but after the arrays it is told which of them have a place for every item.
ItemKernel = Callable[[list[Any], list[bool], Layout | None, Path], Tree]
#: Takes each operand's shape at one field, and says how many of its leading axes broadcast.
LeadingRanks = Callable[[list[FieldShape]], list[int]]


def map_broadcast(kernel: Kernel, trees: Sequence[Tree]) -> Tree:
    """The tree of the kernel's results, for each field of some trees that broadcast together."""
    alike = alike_operands(trees)
    if alike is not None:
        layout, arrays, is_bad = alike
        return core.spoiled(layout.wrap(kernel(arrays, layout, ())), is_bad)
    trees = with_guesses_settled(list(trees))
    return _Walk(lambda arrays, _, layout, path: kernel(arrays, layout, path), trees, None).result()


def map_items(kernel: ItemKernel, trees: Sequence[Tree], leading_ranks: LeadingRanks) -> Tree:
    """As `map_broadcast`, for a function of whole items, whose own axes do not broadcast.

    Each array that is not one item for all comes with the full leading axes of the layout.
    """
    return _Walk(kernel, trees, leading_ranks).result()


class _Operand(NamedTuple):
    tree: Tree
    #: How many wrappers had been taken off when it was last fitted; None if it never was.
    fitted_to: int | None = None


class _Walk:
    """One call. Each method gives the result for the operands at one place in their trees."""

    def __init__(
        self, kernel: ItemKernel, trees: Sequence[Tree], leading_ranks: LeadingRanks | None
    ) -> None:
        self._kernel = kernel
        self._trees = with_packed_values_wrapped(list(trees))
        self._leading_ranks = leading_ranks
        self._field_shapes = [core.field_shapes(tree) for tree in self._trees]
        self._rows_or_records = RowsOrRecords(len(trees))

    def result(self) -> Tree:
        return self._run([_Operand(tree) for tree in self._trees], None, ())

    def _run(self, operands: list[_Operand], layout: Layout | None, path: Path) -> Tree:
        trees = [x.tree for x in operands]
        wrappers = [tree for tree in trees if isinstance(tree, Wrapper)]
        containers = [tree for tree in trees if core.children_of(tree) is not None]
        if wrappers and not _serves_each_field(wrappers, containers):
            return self._take_off_wrapper(operands, layout, path)
        if containers:
            return self._each_field(operands, layout, path)
        if any([core.is_constant(tree) for tree in trees]):
            core.require_same_structure(trees, path, core.name_input)
            return trees[0]
        return self._call_kernel(operands, layout, path)

    def _each_field(self, operands: list[_Operand], layout: Layout | None, path: Path) -> Tree:
        """The containers' fields, paired by key. Any other operand serves each field, if it may."""
        trees = [x.tree for x in operands]
        model = next(tree for tree in trees if core.children_of(tree) is not None)
        for k, tree in enumerate(trees):
            # Beside a Batch, an array with rows is more likely a mistake than meant for all fields.
            is_plain = core.is_leaf(tree) and (layout is not None or rank_of(tree) == 0)
            if is_plain or isinstance(tree, Wrapper):
                trees[k] = in_each_field(tree, model)
        core.require_same_structure(trees, path, core.name_input)
        fields = {}
        for key, children in core.paired_children(trees, path, core.name_input).items():
            inner = [_Operand(child, x.fitted_to) for child, x in zip(children, operands)]
            fields[key] = self._run(inner, layout, (*path, key))
        originals = [x.tree for x in operands if core.children_of(x.tree) is not None]
        return core.with_children(core.model_container(originals), fields)

    def _shapes_at(self, field: Path) -> tuple[list[WholeShape], WholeShape]:
        """The axes that broadcast in each operand at a field, and those of the result."""
        fields = [_shape_for(field, shapes) for shapes in self._field_shapes]
        shapes = [x.whole for x in fields]
        has_packed = any([x.packed_count > 0 for x in fields])
        if self._leading_ranks is not None:
            require_equal_rows(shapes, field)
            shapes = [shape[:rank] for shape, rank in zip(shapes, self._leading_ranks(fields))]
        elif len(field) > 0:
            return shapes, self._rows_or_records.check(shapes, field, has_packed)
        return shapes, broadcast_shape(shapes, field, has_packed)

    def _call_kernel(self, operands: list[_Operand], layout: Layout | None, path: Path) -> Tree:
        shapes, result_shape = self._shapes_at(path)
        if layout is None:
            return self._kernel([x.tree for x in operands], [False] * len(operands), None, path)
        wrapped_shape = _whole_shape_of(layout)
        if result_shape[: len(wrapped_shape)] != wrapped_shape:
            raise ValueError(
                f"{core.show(path)} would have shape {result_shape}, but the fields beside it "
                f"start with {wrapped_shape}. Work on each field on its own."
            )
        arrays, are_padded = [], []
        for operand, shape in zip(operands, shapes):
            array = operand.tree
            is_one_item = len(shape) <= len(result_shape) - len(wrapped_shape)
            is_padded = operand.fitted_to is not None or not is_one_item
            if is_padded:
                array = _fitted(operand, len(result_shape) - len(shape), layout, path)
            if is_padded and self._leading_ranks is not None:
                array = _with_leading_shape(array, layout.axes)
            arrays.append(array)
            are_padded.append(is_padded)
        return self._kernel(arrays, are_padded, layout, path)

    def _take_off_wrapper(
        self, operands: list[_Operand], layout: Layout | None, path: Path
    ) -> Tree:
        """Take off the next wrapper of the result, from each operand that has it."""
        # All fields must agree on the wrappers' axes, so any one of them can give their sizes.
        field = path
        for x in operands:
            own_field = (*path, *_first_field(x.tree))
            field = own_field if len(own_field) > len(field) else field
        shapes, result_shape = self._shapes_at(field)
        depth = 0 if layout is None else len(layout.markers)
        wrappers = {
            k: _fitted(x, len(result_shape) - len(shapes[k]), layout, path)
            for k, x in enumerate(operands)
            if isinstance(x.tree, Wrapper)
        }
        # The result's stored axes from here on: those of the layout, and then the later ones.
        axes: Any = result_shape
        if layout is not None:
            axes = (*layout.axes, *result_shape[len(_whole_shape_of(layout)) :])
        next_list_axis = [size is None for size in (*axes, None)].index(True)

        flagged = {
            k: node
            for k, node in wrappers.items()
            if isinstance(node, Masked) and rank_of(node.valid) <= next_list_axis
        }
        is_bad = None
        if flagged:
            inner_layout = _paired_flags(list(flagged.values()), axes, layout, path)
            taken_off = flagged
        else:
            taken_off = {k: x for k, x in wrappers.items() if _has_list_axis(x, next_list_axis)}
            nodes = _paired_lists(list(taken_off.values()), axes[:next_list_axis], path)
            taken_off = dict(zip(taken_off, nodes))
            inner_layout, is_bad = _layout_of_lists(nodes, layout, path)

        inner = list(operands)
        for k, node in wrappers.items():
            inner[k] = _Operand(node, depth)
        for k, node in taken_off.items():
            inner[k] = _Operand(node.values, depth + 1)
        values = None  # An untyped Masked has none, and nor has its result.
        if not any([node.values is None for node in flagged.values()]):
            values = self._run(inner, inner_layout, path)
        result = core.rewrap(inner_layout.model, values, inner_layout.marker)
        return core.spoiled(result, is_bad)


def _serves_each_field(wrappers: list[Any], containers: list[Tree]) -> bool:
    """Whether these are wrappers of arrays, beside a Batch with wrappers in its fields."""
    if not any([has_wrappers(tree) for tree in containers]):
        return False
    return all([core.is_leaf(core.inside_wrappers(node)) for node in wrappers])


def _first_field(tree: Tree) -> Path:
    """The path of the first array in a tree; () if the tree is one, or has none."""
    for key, child in (core.children_of(core.inside_wrappers(tree)) or {}).items():
        inner_path = _first_field(child)
        if inner_path or core.is_leaf(child) or isinstance(child, Wrapper):
            return (key, *inner_path)
    return ()


def _shape_for(field: Path, shapes: dict[Path, FieldShape]) -> FieldShape:
    """An operand's shape at a field, or further up if one array serves all the fields there."""
    for end in range(len(field), -1, -1):
        if field[:end] in shapes:
            return shapes[field[:end]]
    raise ValueError(
        f"The fields differ: only some operands have an array in {core.show(field)}. Match them "
        "with bt.select or bt.drop."
    )


def _whole_shape_of(layout: Layout) -> WholeShape:
    return core.whole_shape(layout.wrap(None))


def _has_list_axis(node: Wrapper, axis: int) -> bool:
    """Whether the node's own lists run along this axis, counted on its values as if padded."""
    kind = core.kind_of(node)
    return kind.holds_lists and len(kind.batch_shape(core.marker_of(node))) == axis


def _fitted(operand: _Operand, missing_axes: int, layout: Layout | None, path: Path) -> Tree:
    """An operand in the form that goes with the values inside `layout`."""
    tree = operand.tree
    if operand.fitted_to is None and missing_axes > 0:
        tree = _map_leading_axes(lambda x: backends.as_array(x)[(None,) * missing_axes], tree, path)
    levels = [] if layout is None else layout.levels()
    for level in levels[operand.fitted_to or 0 :]:
        if level.kind.holds_lists:
            tree = _fitted_to_lists(tree, level, path)
    return tree


def _fitted_to_lists(tree: Tree, lists: Layout, path: Path) -> Tree:
    """An operand that has a plain axis where the result has these lists."""
    list_axis = 1 if lists.kind is core.PACKED else len(lists.axes) - 1
    if not core.is_leaf(tree):
        flat = core.with_flags_to_rank(core.flatten(tree), list_axis + 1)
        if any([len(shape) <= list_axis for shape in core.shapes_of(flat)]):
            raise _misplaced_lists_error(path)
        tree = core.rebuild(flat, flat.leaves)
    if lists.kind is core.PACKED:
        offsets, capacity = lists.marker, lists.axes[0]
        return _map_leading_axes(
            lambda x: core.row_for_each_item(x, offsets, capacity, path), tree, path
        )
    is_one_list = list_axis == 0 and core.is_leaf(tree) and not backends.is_traced(lists.marker)
    needs_padding = is_one_list and tree.shape[0] not in (1, lists.axes[0])
    if needs_padding and tree.shape[0] == int(lists.marker):
        return core.resize_leaf(tree, 0, lists.axes[0])  # It is as long as the list itself.
    for shape in core.shapes_of(core.flatten(tree)):
        if shape[list_axis] != 1 and shape[list_axis] != lists.axes[list_axis]:
            raise ValueError(
                f"{core.show(path)} has lists that are padded to {lists.axes} in one operand, but "
                f"shape {shape} in another. Give it that padded shape, or size 1 along the lists."
            )
    return tree


def _misplaced_lists_error(path: Path) -> ValueError:
    return ValueError(
        f"{core.show(path)} holds lists of records in one operand, but a record of lists in "
        "another. Work on one field at a time, as in r[path]."
    )


def _map_leading_axes(fn: Callable[[Array], Array], tree: Tree, path: Path) -> Tree:
    """`fn` on every array of a tree, markers too. A Packed has no leading axes to change."""
    if core.is_leaf(tree):
        return fn(tree)
    if core.flatten(tree).plan.has_packed:
        raise core.second_axis_error(path)
    return core.map_leaves(fn, tree)


def _with_leading_shape(x: Any, leading_shape: Shape) -> Array:
    """An array with its leading axes broadcast to these sizes."""
    x = backends.as_array(x)
    shape = (*leading_shape, *x.shape[len(leading_shape) :])
    return x if shape_of(x) == shape else backends.of(x).broadcast_to(x, shape)


def _paired_flags(nodes: list[Any], axes: Shape, outer: Layout | None, path: Path) -> Layout:
    """The layout of a Masked that is valid where all these are. `axes` are the result's."""
    rank = max([rank_of(node.valid) for node in nodes])
    if outer is not None:
        rank = max(rank, len(outer.axes))
    valid = None
    for node in nodes:
        core.require_marker_dtype(core.kind_of(node), node.valid, path)
        flags = backends.as_array(node.valid)
        if flags.ndim < rank:
            flags = flags[(..., *[None] * (rank - flags.ndim))]
        if valid is None:
            valid = flags
        elif flags is not valid:
            valid = valid & backends.to_library_of(flags, valid)
    if shape_of(valid) != axes[:rank]:
        valid = _with_leading_shape(valid, axes[:rank]) | False  # A copy, which can be written.

    # Only if all are a Windows are the places that are not valid still real steps.
    model = next((node for node in nodes if not isinstance(node, Windows)), nodes[0])
    if isinstance(model, Windows):
        anchors = [(core.before_of(node), shape_of(node.valid)[-1:]) for node in nodes]
        is_window_axis_last = all([rank_of(node.valid) == rank for node in nodes])
        result_anchor = (anchors[0][0], axes[:rank][-1:])
        if not is_window_axis_last or any([anchor != result_anchor for anchor in anchors]):
            model = core.make_windows(None, valid, None)
    return Layout(outer, model, valid, axes[:rank])


def _paired_lists(nodes: list[Any], batch_shape: Shape, path: Path) -> list[Any]:
    """Lists of one kind and capacity, and of this batch shape, whose values pair place by place."""
    if not nodes or has_lists(batch_shape):
        raise _misplaced_lists_error(path)
    for i, node in enumerate(nodes):
        core.require_marker_dtype(core.kind_of(node), core.marker_of(node), path)
        if core.kind_of(node).batch_shape(core.marker_of(node)) != batch_shape:
            nodes[i] = _map_leading_axes(lambda x: _with_leading_shape(x, batch_shape), node, path)
    if len(nodes) == 1:
        return nodes
    kind: Any = core.leading_kind(nodes)
    return core.align_for_pairing(core.wrappers_as_kind(kind, nodes, path), path, retypes=False)


def _layout_of_lists(
    nodes: list[Any], outer: Layout | None, path: Path
) -> tuple[Layout, Array | None]:
    """The layout of some paired lists, and the rows to spoil if JAX could not check them."""
    markers = [core.marker_of(node) for node in nodes]
    marker, is_bad = markers[0], None
    if any([other is not marker for other in markers]):
        present = None if outer is None else outer.mask()
        marker = core.paired_marker(core.kind_of(nodes[0]), markers, present, path)
        if core.may_be_spoiled(marker, markers):
            is_bad = core.bad_lists(core.rewrap(nodes[0], nodes[0].values, marker), present, path)
    return Layout(outer, nodes[0], marker, core.padded_axes(nodes[0])), is_bad
