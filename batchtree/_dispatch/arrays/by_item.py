"""The rules for functions that take each item whole, such as a linear layer.

They run on the bare values, so each must first see that the function's axes are the items' own.
Axes are handed to the library counted from the end, which holds for every layout.
"""

from collections.abc import Sequence
from typing import Any

from ... import _backends as backends
from ... import _core as core
from ..._backends import rank_of, shape_of
from ..._backends.dtypes import Array, Shape
from ..._core import Node, Tree, Wrapper
from ..._ops.broadcast import map_items
from ..._ops.coerce import as_tree
from ..._ops.fieldwise import map_fields
from ..._ops.layout import Layout, unwrap
from ..._ops.operands import alike_items
from ..._ops.padding_rule import cleaned, guarded, run_by_value, run_with_weights
from ..indexing import index_wrapper, with_new_axis
from .by_value import by_value
from .call import (
    HOW_TO_GO_ON,
    Call,
    Rule,
    are_item_axes,
    axes_of,
    of_highest_rank,
    on_each_field,
    one_axis_of,
    refuse_negative_axes_of_records,
    require_wrapper,
)


def outside_items_error(call: Call, node: Tree, fix: str = HOW_TO_GO_ON) -> Exception:
    shape = core.field_shape(node)
    what = (
        f"would work across the items of shape {shape.whole}, of which only the axes from "
        f"{shape.wrapped_rank} on are one item's own"
    )
    return call.refusal(ValueError, what, fix)


def _with_type(tree: Tree, item_shape: Shape, like: Array, dtype: str) -> Tree:
    """The tree, with zeros of this type as its items if it is *untyped*.

    A batch in which every list is empty, or every value absent, has no dtype or item shape of its
    own. It must still pass through a model.
    """
    if not isinstance(tree, Wrapper):
        return tree
    layout, values = unwrap(tree)
    innermost = core.rewrap(layout.model, values, layout.marker)
    if not core.is_untyped(innermost):
        return tree
    return layout.wrap(backends.of(like).full((*layout.axes, *item_shape), None, like, dtype))


def as_indices(tree: Tree, like: Array) -> Tree:
    return _with_type(tree, (), like, "int64")


def _layer_input(call: Call, node: Wrapper, item_shape: Shape, like: Array) -> tuple[Layout, Array]:
    """A wrapper taken apart for a layer that works on the last `len(item_shape)` axes.

    Raises unless each item has that many axes. Their sizes are left to the library to check. An
    untyped wrapper gets items of that shape, in the dtype of `like`.
    """
    layout, values = unwrap(node)
    item_rank = rank_of(values) - len(layout.axes)
    if item_rank >= len(item_shape):
        return layout, values
    typed = _with_type(node, item_shape, like, backends.dtype_name(like))
    if typed is node:
        fix = f"Give the items an axis, as in x[..., None]. {HOW_TO_GO_ON}"
        raise outside_items_error(call, node, fix)
    return unwrap(typed)


def linear(call: Call) -> Tree:
    weight, bias = call.get(1, "weight"), call.get(2, "bias")

    def on_field(node: Wrapper) -> Tree:
        layout, values = _layer_input(call, node, shape_of(weight)[-1:], weight)
        return layout.wrap(run_with_weights(call.run, values, [weight, bias], layout))

    return on_each_field(call, on_field)


def normalization(eps_position: int) -> Rule:
    """For `layer_norm` and `rms_norm`, whose arguments before `eps` are their weights."""

    def rule(call: Call) -> Tree:
        sizes = call.get(1, "normalized_shape")
        item_shape = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)
        weights = [x for x in (*call.args[2:], *call.kwargs.values()) if backends.is_array(x)]

        def on_field(node: Wrapper) -> Tree:
            like = weights[0] if weights else core.flatten(node).leaves[0]
            layout, values = _layer_input(call, node, item_shape, like)
            filler = None
            if call.get(eps_position, "eps") == 0:  # Then an item of zeros would give NaN.
                filler = backends.TORCH.arange(item_shape[-1], values).to(values.dtype) + 1
            return layout.wrap(run_with_weights(call.run, values, weights, layout, filler))

        return on_each_field(call, on_field)

    return rule


def embedding(call: Call) -> Tree:
    if call.get(5, "scale_grad_by_freq", False):
        what = "cannot take `scale_grad_by_freq`, which would count the padding"
        raise call.refusal(TypeError, what, "Call it on the items alone, as bt.pack gives them.")
    # With these, a row that only the padding reads would still change.
    touches_rows = call.get(3, "max_norm") is not None or call.get(6, "sparse", False)

    def on_field(node: Wrapper) -> Tree:
        layout, ids = unwrap(as_indices(node, call.get(1, "weight")))
        ids = cleaned(ids, layout) if touches_rows else core.keep_present(ids, layout.mask())
        return layout.wrap(guarded(call.run(ids), layout))

    return on_each_field(call, on_field)


def one_hot(call: Call) -> Tree:
    def on_field(node: Wrapper) -> Tree:
        layout, ids = unwrap(as_indices(node, core.marker_of(node)))
        return layout.wrap(call.run(core.keep_present(ids, layout.mask())))

    return on_each_field(call, on_field)


def matrix_product(a: Any, b: Any) -> Tree:
    """`a @ b`, of which at least one is a node. NotImplemented if the other cannot serve."""
    if not all([isinstance(x, (Node, dict)) or backends.is_array(x) for x in (a, b)]):
        return NotImplemented
    a, b = as_tree(backends.traceable(a)), as_tree(backends.traceable(b))
    # One array serves every field.
    if core.is_leaf(b):
        return map_fields(lambda fields, path: _product_of_fields(fields[0], b, path), [a])
    if core.is_leaf(a):
        return map_fields(lambda fields, path: _product_of_fields(a, fields[0], path), [b])
    return map_fields(lambda fields, path: _product_of_fields(fields[0], fields[1], path), [a, b])


def _product_of_fields(a: Any, b: Any, path: core.Path) -> Tree:
    call = Call(f"For {core.show(path)}, `@`" if path else "`@`", None, False, (), {})
    if not (isinstance(a, Wrapper) or isinstance(b, Wrapper)):
        return a @ b
    fix = "For a product of two vectors in each item, write (a * b).sum(-1)."
    if core.is_leaf(b) and 1 <= rank_of(b) <= 2:
        layout, values = _layer_input(call, a, shape_of(b)[:1], b)
        return layout.wrap(run_with_weights(lambda x: x @ b, values, [b], layout))
    for x in (a, b):  # Otherwise the items must be matrices, and so must a plain side.
        shape = core.field_shape(x)
        if isinstance(x, Wrapper) and len(shape.whole) - shape.wrapped_rank < 2:
            raise outside_items_error(call, x, f"{fix} {HOW_TO_GO_ON}")
    if core.is_leaf(a) and 1 <= rank_of(a) <= 2:
        layout, values = unwrap(b)
        return layout.wrap(run_with_weights(lambda x: a @ x, values, [a], layout))
    layout, arrays = paired_items([a, b], item_ranks=[2, 2])
    return layout.wrap(run_by_value(lambda x, y: x @ y, arrays, layout))


def matmul(call: Call) -> Tree:
    call.options(["other"], known=["other"])
    result = matrix_product(call.args[0], call.get(1, "other"))
    if result is NotImplemented:
        raise call.refusal(TypeError, "takes arrays and nodes", "Make the other side an array.")
    return result


def paired_items(trees: list[Tree], item_ranks: list[int]) -> tuple[Layout, list[Array]]:
    """The layout that some wrappers and arrays share, and the values of each in that layout.

    `item_ranks` says how many of each one's last axes take no part in that.
    """
    alike = alike_items(trees, item_ranks)
    if alike is not None:
        return alike, [tree.values for tree in trees]
    paired = map_items(
        lambda arrays, *_: tuple(arrays),
        trees,
        lambda shapes: [len(x.whole) - rank for x, rank in zip(shapes, item_ranks)],
    )
    layout, arrays = unwrap(paired)
    return layout, list(arrays)


def require_arrays(call: Call, trees: Sequence[Any]) -> None:
    """Raise for a Batch or records among the operands of a function that takes neither."""
    for tree in trees:
        if isinstance(tree, Node):
            require_wrapper(call, tree)
        if core.children_of(core.inside_wrappers(tree)) is not None:
            raise call.refusal(TypeError, "cannot take records", "Read a field, as in r[path].")


def own_axis_count(call: Call, trees: Sequence[Tree], axis: int, fix: str = HOW_TO_GO_ON) -> int:
    """How many last axes are the items' own in all these trees. Raises unless `axis` is one."""
    shapes = [core.field_shape(tree) for tree in trees]
    for tree, shape in zip(trees, shapes):
        if len(shape.whole) != len(shapes[0].whole):
            what = f"needs operands of one rank, but got shapes {shapes[0].whole} and {shape.whole}"
            raise call.refusal(ValueError, what, "Add an axis, as in x[..., None].")
        if axis < shape.wrapped_rank:
            raise outside_items_error(call, tree, fix)
    return len(shapes[0].whole) - max([shape.wrapped_rank for shape in shapes])


def gather(axis_position: int, index_position: int, index_name: str) -> Rule:
    def rule(call: Call) -> Tree:
        source, indices = call.args[0], call.get(index_position, index_name)
        require_arrays(call, [source, indices])
        axis = one_axis_of(call, source, call.get(axis_position, "axis"))
        rank = len(core.whole_shape(source))
        count = own_axis_count(call, [source, indices], axis, "Along a list, use bt.lists.take.")
        layout, (values, indices) = paired_items([source, indices], [count, count])
        indices = core.keep_present(indices, layout.mask())
        if call.function is None:  # The method, for a library that calls it otherwise.
            return layout.wrap(backends.of(values).take_along(values, indices, axis - rank))
        bare = call.replaced(axis_position, "axis", axis - rank)
        return layout.wrap(bare.replaced(index_position, index_name, indices).run(values))

    return rule


def along_item_axis(
    position: int, default: int | None, operand_count: int = 1, fix: str = HOW_TO_GO_ON
) -> Rule:
    """For a function that we know only to work along the axis that is given at this position."""

    def rule(call: Call) -> Tree:
        require_arrays(call, call.args[:operand_count])
        axis = call.get(position, "axis", default)
        return run_along_item_axes(call, position, axis, operand_count, fix)

    return rule


def run_along_item_axes(
    call: Call, position: int, axis: Any, operand_count: int = 1, fix: str = HOW_TO_GO_ON
) -> Tree:
    """The library's function along `axis`, which is its argument at `position`."""
    operands = call.args[:operand_count]
    widest = of_highest_rank(operands)
    rank = len(core.whole_shape(widest))
    from_end = [number - rank for number in axes_of(call, widest, axis)]
    for x in operands:
        shape = core.whole_shape(x)
        if isinstance(x, Wrapper) and not are_item_axes(x, [len(shape) + i for i in from_end]):
            raise outside_items_error(call, x, fix)
    bare_axis = tuple(from_end) if isinstance(axis, (tuple, list)) else from_end[0]
    cleans = "norm" in call.name and len(from_end) > 1  # A matrix norm may raise for a NaN.
    bare = call.replaced(position, "axis", bare_axis)
    return by_value(bare, cleans=cleans, operand_count=operand_count)


def unsqueeze(call: Call) -> Tree:
    axis = call.options(["axis"], known=["axis"]).get("axis")
    refuse_negative_axes_of_records(call, axis)

    def on_field(node: Wrapper) -> Tree:
        count = len(axis) if isinstance(axis, (tuple, list)) else 1
        for number in sorted(axes_of(call, node, _given(call, axis), added=count)):
            node = with_new_axis(node, number)
        return node

    return on_each_field(call, on_field)


def squeeze(call: Call) -> Tree:
    axis = call.options(["axis"], known=["axis"]).get("axis")
    refuse_negative_axes_of_records(call, axis)

    def on_field(node: Wrapper) -> Tree:
        shape = core.whole_shape(node)
        parts: list[Any] = [slice(None)] * len(shape)
        for number in axes_of(call, node, _given(call, axis)):
            if shape[number] == 1:
                parts[number] = 0
            elif shape[number] is None or not call.is_torch:  # torch leaves a longer axis alone.
                fix = "To pick one position along it, use an index."
                raise call.refusal(ValueError, f"cannot drop axis {number} of shape {shape}", fix)
        return index_wrapper(node, tuple(parts))

    return on_each_field(call, on_field)


def _given(call: Call, axis: Any) -> Any:
    if axis is None:
        raise call.refusal(TypeError, "needs an axis for lists or optional values", "Say which.")
    return axis
