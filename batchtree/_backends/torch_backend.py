"""The torch back end.

`Backend` and `FastBackend`, in this package's `__init__`, say what most functions must do. Three
things recur here:

- Most of this code also runs under torch.compile, vmap and export, so a fast path first checks
  that its tensors are plain and eager.
- torch stores uint16, uint32, uint64 and the one-byte floats, but `lacks_kernels` for most work
  on them. They are converted to a dtype that has the kernel, and back.
- torch's indexing differs from NumPy's, as `torch_indices` explains.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from . import dtypes, numpy_backend
from . import torch_list_sums as list_sums
from . import torch_masking as masking
from . import torch_private as private
from .dtypes import Array, Shape
from .group_sums import summed_in_runs
from .numpy_backend import MASK_WORTH_COPYING
from .torch_indices import extra_axis, is_reversed, mirrored, with_axes, with_numpy_semantics

NAME = "torch"
ARRAY_TYPE = torch.Tensor
DENSE = torch.strided
SYMBOLS = (torch.SymInt, torch.SymFloat)

as_tensor = torch.as_tensor
clip = torch.clamp
exp = torch.exp
log = torch.log
reshape = numpy_backend.reshape
is_compiling = private.is_compiling
is_compiler_active = private.is_compiler_active
assert_all = private.assert_all
assert_none = private.assert_none
guard_gradient = masking.guard_gradient
which_lack_guards = masking.which_lack_guards
lacks_guard = masking.lacks_guard
runs_plainly = masking.runs_plainly
note_guarded = masking.note_guarded
traps_values = masking.traps_values
suits_bags = list_sums.suits_bags
sum_lists = list_sums.sum_lists
sum_padded_lists = list_sums.sum_padded_lists

NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
DTYPES = {name: dtype for dtype, name in NAMES.items()}
#: For each unsigned dtype that lacks kernels, the signed one in which its bits can be moved.
_SIGNED_DTYPES = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_TINY_FLOATS = {DTYPES[name] for name in dtypes.TINY_FLOATS if name in DTYPES}
_FEW_KERNELS = {*_SIGNED_DTYPES, *_TINY_FLOATS}


def is_traced(x: Array) -> bool:
    """Whether the values of `x` cannot be read, or would be frozen into a graph if they were."""
    if is_compiling():
        return True
    if private.is_wrapped(x) and private.is_wrapped(private.without_grad_wrappers(x)):
        return True  # It is inside a transform other than grad, such as vmap.
    has_no_values = x.is_meta or (type(x) is not torch.Tensor and private.is_fake(x))
    return has_no_values or private.is_recording()


def are_plain_on_host(a: Array, b: Any) -> bool:
    """Whether both are ordinary tensors on the CPU, whose values can be read."""
    is_plain = private.is_eager() and private.is_plain(a) and private.is_plain(b)
    return bool(is_plain and a.is_cpu and b.is_cpu)


def are_plain_in_graph(a: Any, b: Any) -> bool:
    """Whether both are ordinary tensors on one device, in a graph that will not be transformed."""
    are_tensors = type(a) is torch.Tensor and type(b) is torch.Tensor
    return bool(are_tensors and a.device == b.device and private.is_compiling_plainly())


def may_need_gradient(x: Array) -> bool:
    if is_traced(x) or (x.requires_grad and torch.is_grad_enabled()):
        return True
    # In nested torch.func transforms, `requires_grad` speaks for the innermost alone.
    return private.is_wrapped(x) or private.is_in_forward_mode()


def to_numpy(x: Array) -> Array:
    """The values on the host, even inside torch.func.grad. Floats that NumPy lacks are float32."""
    if not (private.are_transforms_active() or private.is_wrapped(x) or x.is_floating_point()):
        return x.numpy(force=True)  # Markers and indices, which are read often.
    with private.without_transforms():
        x = private.without_grad_wrappers(x)
        if x.is_floating_point() and NAMES[x.dtype] not in dtypes.FLOAT:
            x = x.float()
        return x.numpy(force=True)


def from_numpy(x: Array) -> Array:
    """A tensor that shares the array's memory, unless torch cannot do so safely."""
    name = numpy_backend.dtype_name(x)
    if name in DTYPES and name not in dtypes.NATIVE:  # bfloat16 and float8, from ml_dtypes.
        return from_numpy(x.view(f"i{x.itemsize}")).view(DTYPES[name])
    flags = x.flags
    has_plain_strides = all(stride >= 0 and stride % x.itemsize == 0 for stride in x.strides)
    if not (flags.writeable and flags.aligned and x.dtype.isnative and has_plain_strides):
        x = np.array(x, dtype=x.dtype.newbyteorder("="), order="C")
    if name == "uint64":  # NumPy has a second type of that name, which torch does not know.
        x = x.view(np.uint64)
    return torch.from_numpy(x)


def share_all(arrays: Sequence[Array]) -> list[Array] | None:
    """Tensors that share these NumPy arrays' memory; None if one needs `from_numpy`'s care."""
    try:
        tensors = [torch.from_numpy(x) for x in arrays if x.flags.behaved]
    except (TypeError, ValueError):
        return None
    return tensors if len(tensors) == len(arrays) else None


def are_constants(arrays: Sequence[Array]) -> bool:
    """A quick test that no tensor is traced or part of a gradient. If in doubt, False."""
    if is_compiling() or private.is_recording() or private.is_in_forward_mode():
        return False
    return not (any([x.requires_grad for x in arrays]) or any(map(private.is_wrapped, arrays)))


def share_with_numpy(arrays: Sequence[Array]) -> Sequence[Array] | None:
    """NumPy views of the tensors; None if one of them needs the general `to_numpy`."""
    try:
        if are_constants(arrays):
            return [x.numpy() for x in arrays]
    except (TypeError, RuntimeError):
        pass
    return None


def lend_to_numpy(x: Array) -> Array | None:
    """A NumPy view of a plain CPU tensor, to read; None if it needs a gradient or has no view."""
    if (x.requires_grad and torch.is_grad_enabled()) or not has_own_storage(x):
        return None
    if NAMES[x.dtype] not in dtypes.NATIVE or x.is_conj() or x.is_neg() or x.numel() == 0:
        return None
    # After `x.numpy()`, torch would never again resize the memory of `x`, or let it be donated.
    return np.from_dlpack(x.detach())


def move_all(
    tensors: Sequence[Array], float_name: str | None, device: Any, non_blocking: bool
) -> list[Array]:
    """The tensors on `device`, and the floating ones in the dtype so named."""
    dtype = None if float_name is None else DTYPES[float_name]
    return [x.to(device, dtype if x.is_floating_point() else None, non_blocking) for x in tensors]


def asarray(x: Any, like: Array) -> Array:
    if isinstance(x, (np.ndarray, np.generic)):
        # `from_numpy` reads the array's dtype, which torch.compile cannot.
        x = as_tensor(x) if is_compiling() else from_numpy(np.asarray(x))
    elif not isinstance(x, torch.Tensor):
        x = torch.tensor(x, device=like.device if is_traced(like) else "cpu")
    if not (like.is_cuda and x.is_cpu) or is_traced(x):
        return x.to(like.device)
    # CUDA copies ordinary memory to a staging area before it returns, so the caller may change or
    # free `x` at once. That is not so for pinned memory, for a download, or on other devices.
    pageable = x.clone() if x.is_pinned() else x
    return pageable.to(like.device, non_blocking=True)


def dtype_name(x: Array) -> str:
    return NAMES[x.dtype]


def nearest_dtype(name: str) -> str:
    return name


def default_dtype(kind: str) -> str:
    if kind in "bi":
        return dtypes.OF_PYTHON[kind]
    real = NAMES[torch.get_default_dtype()]
    if kind == "f":
        return real
    return "complex128" if real == "float64" else "complex64"


def quotient_dtype(name: str) -> str:
    return default_dtype("f")


def common_dtype(a: Array, b: Array) -> str | None:
    """The name of torch's dtype for a result of two numeric tensors; None if it has none."""
    if a.dtype == b.dtype:
        return NAMES[a.dtype]
    if a.ndim == 0:  # If only one is 0-d, let that be `b`.
        a, b = b, a
    a_name, b_name = NAMES[a.dtype], NAMES[b.dtype]
    a_kind, b_kind = dtypes.kind(a_name), dtypes.kind(b_name)
    # Beside a tensor with axes, a 0-d one counts as a Python number does: for its kind alone.
    if a.ndim > 0 and b.ndim == 0 and dtypes.KIND_RANKS[b_kind] <= dtypes.KIND_RANKS[a_kind]:
        return a_name
    if a.dtype in _TINY_FLOATS or b.dtype in _TINY_FLOATS:
        return None
    if (lacks_kernels(a) or lacks_kernels(b)) and "f" not in (a_kind, b_kind):
        # torch has no rule for its wider unsigned integers, so they follow NumPy's.
        return dtypes.promote(a_name, b_name)
    return NAMES[torch.promote_types(a.dtype, b.dtype)]


def joined_dtype(arrays: Sequence[Array]) -> str:
    """The name of the dtype that `torch.cat` gives these tensors."""
    dtype = arrays[0].dtype
    for x in arrays[1:]:
        dtype = torch.promote_types(dtype, x.dtype)
    return NAMES[dtype]


def working_dtype(name: str) -> str:
    """The dtype to compute in, which is `name` unless torch lacks kernels for it."""
    if name in dtypes.TINY_FLOATS:
        return "float32"
    return "int64" if name in ("uint16", "uint32", "uint64") else name


def astype(x: Array, name: str) -> Array:
    dtype = DTYPES[name]
    return x if x.dtype is dtype else x.to(dtype)


def as_operand(x: Any, like: Array) -> Any:
    """A Python number as a 0-d tensor, so that torch need not wrap it anew for each leaf."""
    is_plain = not is_compiling() and type(x) in (int, float) and type(like) is torch.Tensor
    # Beside 16-bit floats torch keeps a number's extra precision, which such a tensor would lose.
    if is_plain and like.is_floating_point() and like.itemsize > 2:
        return torch.scalar_tensor(x, dtype=like.dtype, device="cpu")
    return x


def function(name: str) -> Callable[..., Any] | None:
    return getattr(torch, name, None)


def detach(x: Array) -> Array:
    return x.detach()


def full(shape: Shape, value: Any, like: Array, name: str | None = None) -> Array:
    dtype = like.dtype if name is None else DTYPES[name]
    if value is None:
        value = 0
    elif type(value) is bool:  # jit.trace cannot record a bool as the value.
        value = int(value)
    if dtype in _TINY_FLOATS:  # torch 2.5 cannot fill these.
        return full(shape, value, like, "float32").to(dtype)
    return torch.full(shape, value, dtype=dtype, device=like.device)


def arange(size: int, like: Array) -> Array:
    return torch.arange(size, device=like.device)


def length_mask(lengths: Array, width: int) -> Array:
    is_on_host = type(lengths) is torch.Tensor and not is_traced(lengths) and lengths.is_cpu
    if is_on_host and isinstance(width, int) and lengths.numel() * width >= MASK_WORTH_COPYING:
        # torch's comparisons are not vectorized on a CPU. NumPy's back end copies from a table.
        return torch.from_numpy(numpy_backend.length_mask(to_numpy(lengths), width))
    return torch.arange(width, device=lengths.device) < lengths[..., None]


def broadcast_to(x: Array, shape: Shape) -> Array:
    return x.expand(shape)


def concatenate(arrays: Sequence[Array], axis: int) -> Array:
    return torch.cat(arrays, axis)  # type: ignore[arg-type]


def stack(arrays: Sequence[Array], axis: int) -> Array:
    return torch.stack(arrays, axis)  # type: ignore[arg-type]


def lacks_kernels(x: Array) -> bool:
    return x.dtype in _FEW_KERNELS


def _to_supported_dtype(x: Array) -> Array:
    """A tensor that `lacks_kernels`, in a dtype in which any kernel can move its values."""
    if x.dtype in _SIGNED_DTYPES:
        return x.view(_SIGNED_DTYPES[x.dtype])
    return x.float()


def _to_dtype_of(x: Array, original: Array) -> Array:
    """The inverse of `_to_supported_dtype(original)`, for a result made from it."""
    if original.dtype in _SIGNED_DTYPES:
        return x.view(original.dtype)
    return x.to(original.dtype)


def where(condition: Array, a: Array, b: Array) -> Array:
    if lacks_kernels(a):
        out = torch.where(condition, _to_supported_dtype(a), _to_supported_dtype(b))
        return _to_dtype_of(out, a)
    return torch.where(condition, a, b)


def zero_outside(mask: Array, x: Array) -> Array:
    if lacks_kernels(x):
        return where(mask, x, full((), None, x))
    return masking.zero_outside(mask, x)


def reduce(op: str, x: Array, axis: int | tuple[int, ...]) -> Array:
    if op == "max":
        return x.amax(axis)
    if op == "min":
        return x.amin(axis)
    if op == "prod" and isinstance(axis, tuple):  # torch takes one axis at a time.
        for each in sorted(axis, reverse=True):
            x = x.prod(each)
        return x
    return getattr(x, op)(axis)


def sum_sorted_groups(x: Array, groups: Array, count: int) -> Array:
    return summed_in_runs(x, groups, count, reduce_groups, arange)


def reduce_groups(op: str, x: Array, groups: Array, count: int) -> Array:
    """The "sum", "prod", "max" or "min" of each of `count` groups; `groups` has each row's."""
    shape = (count, *x.shape[1:])
    if op == "sum":
        return x.new_zeros(shape).index_add(0, groups, x)
    group_of_each_value = groups[(..., *[None] * (x.ndim - 1))].expand(x.shape)
    if op == "prod":
        return x.new_ones(shape).scatter_reduce(0, group_of_each_value, x, op)
    if x.is_floating_point():  # A finite start could equal a result, and share its gradient.
        low, high = -math.inf, math.inf
    else:
        low, high = dtypes.LIMITS[NAMES[x.dtype]]
    start = x.new_full(shape, low if op == "max" else high)
    return start.scatter_reduce(0, group_of_each_value, x, f"a{op}")


def values_and_indices(op: str, values: Any, indices: Any) -> Any:
    """The named pair that `torch.max` or `torch.min` gives along an axis."""
    return getattr(torch.return_types, op)((values, indices))


def argsort(x: Array) -> Array:
    return x.argsort(dim=-1, stable=True)


def has_twin(x: Array) -> Array:
    """For each value of a 1-d tensor, whether another value equals it."""
    ordered, order = x.sort()
    are_equal = ordered[1:] == ordered[:-1]
    false = are_equal.new_zeros(1)
    equals_previous = torch.cat([false, are_equal])
    equals_next = torch.cat([are_equal, false])
    is_repeated = (equals_previous | equals_next)[: x.shape[0]]  # The cut is for an empty `x`.
    return is_repeated.scatter(0, order, is_repeated)


def true_first(mask: Array) -> Array:
    """Along the last axis, the positions of the true flags in order, and then zeros."""
    # A scatter is several times faster than a sort. The nth true flag writes its position to slot
    # n, counted from 1. Every false flag writes to slot 0, which is cut off.
    slots = mask.cumsum(-1) * mask
    positions = torch.arange(mask.shape[-1], device=mask.device).expand(slots.shape)
    out = slots.new_zeros((*mask.shape[:-1], mask.shape[-1] + 1))
    return out.scatter(-1, slots, positions)[..., 1:]


def take_along(x: Array, positions: Array, axis: int) -> Array:
    if lacks_kernels(x):
        return _to_dtype_of(take_along(_to_supported_dtype(x), positions, axis), x)
    shape = (*x.shape[:axis], positions.shape[axis], *x.shape[axis + 1 :])
    return x.gather(axis, astype(positions, "int64").expand(shape))


def in_same_layout(fn: Callable[[Array], Array], x: Array) -> Array:
    """`fn(x)`, but images that have their channels last in memory keep that layout.

    `fn` must give a new, contiguous tensor, and change no axis but the first.
    """
    if x.ndim >= 4 and not is_compiling() and x.layout is DENSE and x.stride(-1) != 1:
        # The channels are the axis after the rows, or with more batch axes the third from the end.
        for axis in (1 - x.ndim, -3):
            if x.stride(axis) == 1 and x.stride(-1) == x.shape[axis] > 1:
                return fn(x.movedim(axis, -1)).movedim(-1, axis)
    return fn(x)


def _rows_at(x: Array, rows: Array) -> Array:
    """`x[rows]` for 1-d `rows` that are not negative. On large rows it is many times faster."""
    return in_same_layout(lambda x: x.index_select(0, rows), x)


def index(x: Array, parts: tuple[Any, ...]) -> Array:
    """`x[parts]` as NumPy does it, for None, ints, slices and integer tensors."""
    if x.dtype in _SIGNED_DTYPES or (x.dtype in _TINY_FLOATS and any(map(is_reversed, parts))):
        return _to_dtype_of(index(_to_supported_dtype(x), parts), x)
    # torch takes no narrower index, and a Packed's offsets may be one.
    parts = tuple([astype(idx, "int64") if isinstance(idx, torch.Tensor) else idx for idx in parts])
    if len(parts) == 1 and isinstance(parts[0], torch.Tensor) and not is_traced(parts[0]):
        rows = parts[0]  # Callers have made concrete positions non-negative.
        if rows.ndim == 1:
            return _rows_at(x, rows)
        return _rows_at(x, rows.reshape(-1)).reshape((*rows.shape, *x.shape[1:]))
    other_parts = []
    for part, axis in with_axes(parts):
        if is_reversed(part):
            x = _read_reversed(x, axis, part)
            other_parts.append(slice(None))
        else:
            other_parts.append(part)
    out = x[with_numpy_semantics(other_parts, x)]
    extra = extra_axis(other_parts)
    return out if extra is None else out.squeeze(extra)


def _read_reversed(x: Array, axis: int, part: slice) -> Array:
    """`x` with `axis` cut by a slice that has a negative step."""
    axes_before = (slice(None),) * axis
    if is_traced(x):  # The size of the axis may be symbolic.
        return x.flip(axis)[(*axes_before, mirrored(part))]
    # Cut before flipping, so that only the rows picked are copied.
    rising = range(x.shape[axis])[part][::-1]
    forward = slice(rising.start, rising.stop, rising.step)
    if len(rising) == 0:  # The ends of an empty range may be negative.
        forward = slice(0)
    return x[(*axes_before, forward)].flip(axis)


def put(arrays: Sequence[Array], parts: tuple[Any, ...], values: Sequence[Array]) -> list[Array]:
    """A copy of each tensor with its value at the index `parts`."""
    is_eager = not (is_compiling() or private.are_transforms_active() or private.is_recording())
    is_plain = is_eager and not any(map(is_reversed, parts))
    results = []
    for x, value in zip(arrays, values):
        if is_plain and type(x) is type(value) and x.is_contiguous() and not lacks_kernels(x):
            results.append(overwrite(x.clone(), parts, value))
        else:
            results.append(_put_general(x, parts, value))
    return results


def _put_general(x: Array, parts: tuple[Any, ...], value: Array) -> Array:
    """`put` for one tensor of any dtype and layout, with any index, under any tracer."""
    if lacks_kernels(x):
        (out,) = put([_to_supported_dtype(x)], parts, [_to_supported_dtype(value)])
        return _to_dtype_of(out, x)
    flipped_axes = []
    forward_parts = []
    for part, axis in with_axes(parts):
        if is_reversed(part):
            flipped_axes.append(axis)
            forward_parts.append(mirrored(part))
        else:
            forward_parts.append(part)
    extra = extra_axis(forward_parts)
    if extra is not None:
        value = value.expand(index(x, parts).shape).unsqueeze(extra)
    source = x.flip(flipped_axes) if flipped_axes else x
    torch_parts = with_numpy_semantics(forward_parts, x)
    # Under vmap, the copy must be batched if the value or an index is, or the write fails. A sum
    # of zeros made from all of them is batched if any is, and `new_empty` passes that on.
    zero = value.new_zeros(())
    for part in torch_parts:
        if isinstance(part, torch.Tensor):
            zero = zero + part.new_zeros((), dtype=x.dtype)
    zero = zero + x.new_zeros(())
    out = in_same_layout(lambda like: zero.new_empty(like.shape), x).copy_(source)
    out[torch_parts] = value
    return out.flip(flipped_axes) if flipped_axes else out


def copy(x: Array) -> Array:
    return x.clone()


def layout(x: Array) -> tuple[int, list[tuple[int, int]]]:
    """The address of the first value, and each axis's size and stride in bytes."""
    return x.data_ptr(), [(size, step * x.itemsize) for size, step in zip(x.shape, x.stride())]


def has_no_views(x: Array) -> bool:
    """Whether no other tensor or array uses the memory of `x`."""
    # Memory that torch cannot resize is borrowed, as from NumPy, or has been lent to NumPy.
    return bool(x.untyped_storage().resizable()) and private.tensors_in_memory_of(x) == 1


def may_overwrite(x: Array, value: Array) -> bool:
    """Whether `x` is a plain tensor that autograd and inference mode let us write in place."""
    is_frozen = x.is_inference() and not torch.is_inference_mode_enabled()
    return type(x) is torch.Tensor and not (x.requires_grad or is_frozen)


def overwrite(x: Array, parts: tuple[Any, ...], value: Array) -> Array:
    """Write `value` into `x` at the index `parts`, which has no reversed slice. Returns `x`."""
    target = x
    if lacks_kernels(x):
        bits_dtype = _SIGNED_DTYPES.get(x.dtype, torch.int8)  # The others have one byte.
        target, value = x.view(bits_dtype), value.view(bits_dtype)
    rows = parts[0] if len(parts) == 1 else None
    if type(rows) is int:
        target[rows] = value
    elif isinstance(rows, torch.Tensor) and (rank := rows.ndim) > 0:
        if rank == 1 and value.ndim == x.ndim and x.is_cpu:
            target.index_copy_(0, rows, value)  # Twice as fast.
        else:
            target.index_put_(parts, value)
    else:
        extra = extra_axis(parts)
        if extra is not None:
            value = value.expand(index(target, parts).shape).unsqueeze(extra)
        target[with_numpy_semantics(parts, x)] = value
    return x


def suit_take(arrays: Sequence[Array]) -> bool:
    """Whether a bare `index_select` suits every tensor. Images may have a layout to keep."""
    return max(map(torch.Tensor.dim, arrays), default=0) < 4


def take_rows(arrays: Sequence[Array], rows: Any, all_suit: bool) -> list[Array] | None:
    """Each `x[rows]`; None if `rows` needs the general path. `all_suit` is from `suit_take`."""
    if is_compiling():
        if isinstance(rows, torch.Tensor) and rows.ndim > 0 and rows.dtype is torch.int64:
            return [x[rows] for x in arrays]
        return None
    if type(rows) is np.ndarray and rows.dtype.kind == "i":
        rows = from_numpy(rows)
    if type(rows) is not torch.Tensor or rows.ndim != 1 or rows.dtype is not torch.int64:
        return None
    if not rows.is_cpu or arrays[0].numel() == 0:
        return None
    try:
        if all_suit:
            return [x.index_select(0, rows) for x in arrays]
        return [x.index_select(0, rows) if x.ndim < 4 else _rows_at(x, rows) for x in arrays]
    except (IndexError, RuntimeError):  # Negative or out of range: the general path decides.
        return None


def quick_stack(tensors: Sequence[Array]) -> Array | None:
    """`stack` for tensors that agree in every way; None for any others."""
    if len({x.dtype for x in tensors}) > 1:
        return None
    try:
        return stack(tensors, 0)
    except RuntimeError:
        return None


def has_own_storage(x: Array) -> bool:
    """Whether `x` is one dense block of memory, which a sparse or nested tensor is not."""
    return x.layout is torch.strided and not x.is_nested


def without_spare_storage(x: Array) -> Array:
    """`x`, or a copy of it if it is a view of more memory than it needs, as a slice is."""
    if type(x) is not torch.Tensor or not has_own_storage(x) or x.is_quantized:
        return x
    if is_traced(x) or x.untyped_storage().nbytes() <= x.nbytes:
        return x
    return x.detach().clone().requires_grad_(x.requires_grad)


def is_generator(rng: Any) -> bool:
    return isinstance(rng, torch.Generator)


def permutation(size: int, rng: torch.Generator) -> Array:
    """A random order of `range(size)`, as a NumPy array."""
    return to_numpy(torch.randperm(size, generator=rng, device=rng.device))


def uniforms(shape: Any, rng: torch.Generator) -> Array:
    """Random float64 values in [0, 1), as a NumPy array."""
    return to_numpy(torch.rand(shape, generator=rng, dtype=torch.float64, device=rng.device))


def refuse_compiling() -> Callable[[], bool]:
    """Replace `is_compiling` by a function that raises if it is traced, and return that."""
    global is_compiling
    is_compiling = private.is_not_compiling_or_raise
    return is_compiling


def outside_graph(fn: Any, reason: str) -> Any:
    """`fn`, hidden from torch.compile. With `fullgraph=True`, its error quotes `reason`."""
    if is_compiling():
        private.break_graph(reason)
    return torch.compiler.disable(fn)  # type: ignore[no-untyped-call]
