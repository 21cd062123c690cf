"""A replay buffer whose calls are functions: each change gives the buffer to use from then on.

It works on NumPy, torch and JAX, and on JAX also inside `jit`, `scan` and `vmap`.

The functions here check their arguments, and leave the work to these modules:

    _layout                  A buffer's settings and fields, and the quick check of a step
    _state                   What is saved of a buffer
    _steps, _fit             The full check and conversion of steps
    _episodes                Each row's episode, and the anchors and windows that follow
    _sums                    The sum tree, which draws rows by priority
    _ring                    How the rows are stored, and how a write survives a Ctrl-C
    _host_ring, _jax_ring    That storage for NumPy and torch, and for JAX
    _jax_memory              The pure functions that read and change a JAX buffer
    _buffer                  `Buffer`, the user's handle on the storage
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Literal, TypeVar, cast

import numpy as np

from .. import _backends as backends
from .. import _core as core
from .._backends import rank_of, shape_of
from .._core import Batch, Masked, PathLike, Ragged
from .._ops.coerce import as_tree, is_list
from .._ops.foreign import is_record
from .._ops.index import read_keys, select_rows
from .._ops.join import stack
from .._ops.pad import ragged_from_rows
from .._ops.promotion import type_of
from .._ops.windows import check_padding_limit, require_flags, window_sides
from .._ops.write import clear
from .._records.allocate import allocate
from ._buffer import Buffer, buffer_from_state, handle_on, ring_of
from ._episodes import whole_episodes
from ._layout import Settings
from ._ring import draw_uniforms, require_ids
from ._state import BufferState
from ._steps import count_steps, require_list_widths, zero_rows

__all__ = [
    "Buffer",
    "add",
    "contents",
    "create",
    "cut",
    "episodes",
    "extend",
    "get",
    "prioritize",
    "sample",
    "set",
]

Buffer.__module__ = __name__
F = TypeVar("F", bound=Callable[..., Buffer])


@core.breaks_graph
def create(
    example: Any,
    /,
    capacity: int,
    *,
    envs: int | None = None,
    ends: PathLike | list[PathLike] | None = None,
    final: PathLike | None = None,
    prioritized: bool = False,
    missing: Literal["raise", "fill", "mask"] = "raise",
    length: int | Mapping[Any, int | Sequence[int]] | None = None,
) -> Buffer:
    """An empty buffer.

    Args:
        example: One environment's step, or what else `allocate` takes. It sets the fields, their
            shapes and dtypes, the library and the device.
        capacity: The most steps to hold, over all environments, rounded down to a multiple of them.
        envs: The number of environments. Each step then has a row for each.
        ends: The path of a field that is true on an episode's last step, or a list of such paths.
            `[]` says that there are no episodes. Windows need either this or `final`.
        final: In place of `ends`, the path of a field that is true on a row that holds only an
            episode's last observation, as Gymnasium's autoreset step does. Such a row ends its
            episode, and is never an anchor.
        prioritized: Whether steps are drawn in proportion to their priorities.
        missing: For a key that a step lacks, or that is new: "raise", "fill" it with zeros, or
            "mask" it, as `cat` does.
        length: The width of the Ragged fields, as in `repad`.

    Examples:
        >>> step = {"obs": np.zeros(4, np.float32), "done": False}
        >>> len(bt.replay.create(step, 1000, envs=8, ends="done"))
        0
    """
    core.require_choice("missing", missing, ("raise", "fill", "mask"))
    if envs is not None:
        envs = int(core.as_int(envs, "envs", 1))
    stride = envs or 1
    capacity = int(core.as_int(capacity, "capacity", stride))
    if ends is not None and final is not None:
        raise ValueError("Pass `ends` or `final`, not both: a final row ends its episode.")
    row = allocate(example, 1, length=length)
    like = core.leaf_for_markers(row)
    if not core.flatten(row).leaves:
        raise ValueError("The example has no fields to hold. Pass one whole step.")
    require_list_widths(row)
    has_one_width = length is not None and not isinstance(length, Mapping)
    settings = Settings(
        capacity=capacity - capacity % stride,
        envs=envs,
        ends=_resolve_ends(row, ends if final is None else [final]),
        is_final=final is not None,
        prioritized=bool(prioritized),
        missing=missing,
        length=int(cast(int, length)) if has_one_width else None,
    )
    no_rows = core.map_leaves(lambda leaf: zero_rows(leaf, 1, (0,), like), row)
    is_last = None if settings.ends is None else np.zeros(0, bool)
    state = BufferState(
        settings,
        no_rows,
        written=0,
        priorities=None,
        max_priority=1.0,
        is_last=is_last,
        cuts_next=False,
    )
    return buffer_from_state(state)


def _resolve_ends(row: Any, ends: Any) -> tuple[core.Path, ...] | None:
    """The keys of each path, in a batch of one row. Raises unless each of those is one flag."""
    if ends is None:
        return None
    paths = tuple([core.resolve_path(row, path) for path in (ends if is_list(ends) else [ends])])
    for keys in paths:
        flag = select_rows(read_keys(row, keys), 0)
        require_flags(flag, (), f"In the example, {core.show(keys)}")
    return paths


def _require_episodes(ring: Any, what: str, *, may_have_none: bool = True) -> None:
    if ring.layout.settings.ends is None:
        otherwise = ", or with ends=[] if there are no episodes" if may_have_none else ""
        raise ValueError(
            f"{what} must be told where episodes end, or they would run from one into the next. "
            f"Create the buffer with `ends` or `final`{otherwise}."
        )


def _consumes(fn: F) -> F:
    """Decorate a function that consumes its buffer, so that it runs under the buffer's lock.

    If the function raises, or a Ctrl-C ends it, the buffer that was passed stays usable.

    This does the work of `core.breaks_graph` too. With that as a second decorator around this one,
    a Ctrl-C between the two would come after the buffer was consumed, and lose the new handle.
    """

    @wraps(fn)
    def wrapper(buf: Buffer, *args: Any, **kwargs: Any) -> Buffer:
        if core.compiler_may_be_watching():
            return between_graphs(buf, *args, **kwargs)  # It comes back here, unwatched.
        ring = ring_of(buf)
        try:
            with ring.lock:
                return fn(buf, *args, **kwargs)
        except BaseException:
            buf._ring = ring  # The caller has no other handle.
            raise

    between_graphs = core.breaks_graph(wrapper)
    return cast(F, wrapper)


def _successor(buf: Buffer, ring: Any) -> Buffer:
    """A new handle on `ring`. If that is the ring of `buf`, then `buf` is marked as consumed."""
    # A traced call makes a new ring and consumes nothing, so that both branches of `lax.cond` can
    # take one buffer.
    if ring is buf._ring:
        buf._ring = None
    return handle_on(ring, type(buf))


@_consumes
def add(buf: Buffer, /, step: Any) -> Buffer:
    """The buffer with one more step, in place of its oldest if it is full. `buf` is consumed.

    A step is one record, or with `envs` a row for each environment. Its values may be of any
    library, and must fit the fields. One that is refused leaves `buf` whole and usable.

    Examples:
        >>> buf = bt.replay.create({"reward": np.float32(0)}, 100, envs=2)
        >>> len(bt.replay.add(buf, {"reward": [1.0, 0.5]}))
        2
    """
    return _successor(buf, ring_of(buf).add(step))


@_consumes
def extend(buf: Buffer, /, steps: Any) -> Buffer:
    """`add` for steps of shape `[T]`, or `[T, N]` with `envs`. Of too many, the newest are kept.

    Examples:
        >>> buf = bt.replay.extend(bt.replay.create({"t": 0}, 3), {"t": np.arange(5)})
        >>> bt.replay.contents(buf).t
        array([2, 3, 4])
    """
    ring = ring_of(buf)
    if is_list(steps):
        if len(steps) == 0:
            return _successor(buf, ring)
        if any(map(is_record, steps)):
            missing = ring.layout.settings.missing
            steps = stack(map(_with_empty_dicts_kept, steps), missing=missing)
    return _successor(buf, ring.extend(steps, count_steps(steps)))


def _with_empty_dicts_kept(step: Any, depth: int = 0) -> Any:
    """The step with a placeholder field in each empty dict, so that `extend` agrees with `add`.

    To `add`, an empty `info` is present and only lacks its keys, but `stack` would mask it as a
    whole. The placeholder is None, and a buffer ignores a field that is None.
    """
    if type(step) is not dict or depth > core.MAX_DEPTH:
        return step
    if not step:
        return {"": None}
    return {key: _with_empty_dicts_kept(child, depth + 1) for key, child in step.items()}


@core.breaks_graph
def sample(
    buf: Buffer,
    /,
    n: int,
    rng: Any,
    *,
    before: int | None = None,
    after: int | None = None,
    beta: Any = 1.0,
    fields: Any = None,
) -> Batch:
    """`n` steps drawn with replacement, as a Batch of `rows`, `id` and `weight`.

    With `before` or `after`, even of 0, `rows` is what `windows` gives for those anchors. An anchor
    then needs that many older and newer steps in the buffer, or those up to its episode's start
    and end.

    Args:
        buf: The buffer.
        n: How many to draw.
        rng: A seed, a NumPy or torch Generator, or a JAX key. Under tracing, a key.
        before: How many earlier steps a window holds.
        after: How many later ones.
        beta: `weight` is `priority ** -beta`, over its largest value in the sample. It is 1 if the
            buffer is not prioritized.
        fields: A path or a list of paths, to read only those fields.

    Raises:
        ValueError: If there is nothing to draw. Under tracing, the weights are 0 instead.

    Examples:
        >>> buf = bt.replay.extend(bt.replay.create({"t": 0}, 100, ends=[]), {"t": np.arange(3)})
        >>> bt.replay.sample(buf, 2, np.random.default_rng(0), after=2).rows.values.t
        array([[0, 1, 2],
               [0, 1, 2]])
    """
    ring = ring_of(buf)
    # The usual arguments pass these two tests, and so skip the slower, general checks.
    if not (type(n) is int and n >= 0):
        n = core.as_int(n, "n", 0)
    if not (type(beta) is float and 0 <= beta < math.inf):
        _require_valid_beta(beta)
    sides = None
    if before is not None or after is not None:
        stored_before, before, after = window_sides(before, after)
        sides = before, after
        _require_episodes(ring, "Windows")
        _check_width(ring, n, before + 1 + after)
    with ring.lock:
        flat, positions = ring.layout.selection(fields)
        leaves, valid, ids, weight = ring.sample(n, rng, sides, beta, positions)
    rows = core.rebuild(flat, leaves)
    if sides is not None:
        rows = core.make_windows(rows, valid, stored_before)
    return core.make_node(Batch, ("id", "rows", "weight"), (ids, rows, weight))


def _check_width(ring: Any, n: int, width: int) -> None:
    """Raise if `n` windows, far longer than the ring, would waste much memory on repeats."""
    settings = ring.layout.settings
    length = settings.capacity // settings.stride
    if width > length:
        check_padding_limit(core.rebuild(ring.layout.flat, ring.leaves), (length,), n, width)


def _require_valid_beta(beta: Any) -> None:
    is_number = core.is_leaf(beta) and rank_of(beta) == 0 and type_of(beta).kind in "iuf"
    is_valid = is_number and (backends.is_traced(beta) or 0 <= beta < math.inf)
    if not is_valid:
        raise ValueError(f"`beta` must be a number from 0 up, got {beta!r}.")


@_consumes
def prioritize(buf: Buffer, /, id: Any, priorities: Any) -> Buffer:
    """The buffer with new priorities for the steps that were drawn. `buf` is consumed.

    A step is drawn in proportion to its priority, so apply any exponent first. The id of a step
    that has been overwritten is ignored, and a repeated one takes its largest priority. In a
    Masked, as the errors of `n_step` targets are, an absent priority is 0.

    Raises:
        ValueError: If a priority is NaN, infinite or negative. Under tracing it is ignored.

    Examples:
        >>> buf = bt.replay.create({"t": 0}, 100, prioritized=True)
        >>> buf = bt.replay.extend(buf, {"t": np.arange(2)})
        >>> drawn = bt.replay.sample(buf, 20, rng=0)
        >>> buf = bt.replay.prioritize(buf, drawn.id, drawn.rows.t)
        >>> bt.replay.sample(buf, 3, rng=1).rows.t
        array([1, 1, 1])
    """
    ring = ring_of(buf)
    if not ring.layout.settings.prioritized:
        raise ValueError("This buffer has no priorities. Create it with prioritized=True.")
    if isinstance(priorities, Masked):
        priorities, _ = priorities.dense()
    ids = _as_ids(ring, id)
    return _successor(buf, ring.prioritize(ids, _as_array(priorities, "priorities")))


def _as_array(x: Any, name: str) -> Any:
    """The argument called `name`, which may be a number or a list, as an array."""
    if backends.is_array(x):
        return x
    tree = as_tree(x)
    if not core.is_leaf(tree):
        raise TypeError(f"`{name}` must be an array, got {core.in_words(tree)}.")
    return backends.as_array(tree)


def _as_ids(ring: Any, id: Any) -> Any:
    ids = _as_array(id, "id")
    require_ids(ids, ring.ID_SHAPE)
    return ids


def _as_offsets(ring: Any, offset: Any, count: int) -> Any:
    """The `offset` argument as integers, one for all `count` ids or one for each; None for a 0."""
    if type(offset) is int:
        if offset == 0:
            return None
        capacity = ring.layout.settings.capacity
        offset = max(-capacity, min(offset, capacity))  # A larger one may not fit an array.
    offsets = _as_array(offset, "offset")
    if type_of(offsets).kind not in "iu":
        raise TypeError(f"`offset` must hold integers, got dtype {backends.dtype_name(offsets)}.")
    if shape_of(offsets) not in ((), (count,)):
        raise ValueError(
            f"`offset` has shape {shape_of(offsets)}, but there are {count} ids. Pass one integer, "
            "or one for each."
        )
    _require_episodes(ring, "Offsets")
    return offsets


@core.breaks_graph
def get(buf: Buffer, /, id: Any, offset: Any = 0, *, fields: Any = None) -> Masked:
    """The steps that lie `offset` steps after those that were drawn, as a Masked.

    A step is absent if it or the id's step is not held, or if the two are in different episodes.

    Args:
        buf: The buffer.
        id: The `id` of a sample.
        offset: An integer, or one for each id. A negative one goes back.
        fields: A path or a list of paths, to read only those fields.

    Examples:
        >>> buf = bt.replay.create({"t": 0, "done": False}, 100, ends="done")
        >>> buf = bt.replay.extend(buf, {"t": [0, 1, 2], "done": [False, True, False]})
        >>> drawn = bt.replay.sample(buf, 3, rng=0)
        >>> drawn.rows.t.tolist(), bt.to_list(bt.replay.get(buf, drawn.id, 1)["t"])
        ([1, 0, 0], [None, 1, 1])
    """
    ring = ring_of(buf)
    ids = _as_ids(ring, id)
    offsets = _as_offsets(ring, offset, len(ids))
    with ring.lock:
        flat, positions = ring.layout.selection(fields)
        leaves, is_present = ring.get(ids, offsets, positions)
    steps: Masked = core.make_masked(core.rebuild(flat, leaves), is_present)
    return steps


@_consumes
def set(buf: Buffer, /, id: Any, values: Any, offset: Any = 0) -> Buffer:
    """The buffer with new values in some fields of the steps that `get` reads. `buf` is consumed.

    A step that `get` calls absent is skipped, and of two writes to one step the last wins.

    Args:
        buf: The buffer.
        id: The `id` of a sample.
        values: Some of the fields, with a row for each id. They are checked as by `add`, and may
            not include the `ends` or `final` fields, or a new field. If this is a Masked, as `get`
            gives, its absent rows are skipped.
        offset: An integer, or one for each id.

    Examples:
        >>> buf = bt.replay.add(bt.replay.create({"t": 0, "state": 0.0}, 9), {"t": 7, "state": 0})
        >>> buf = bt.replay.set(buf, bt.replay.sample(buf, 1, rng=0).id, {"state": [0.5]})
        >>> bt.to_list(bt.replay.contents(buf))
        [{'state': 0.5, 't': 7}]
    """
    ring = ring_of(buf)
    ids = _as_ids(ring, id)
    offsets = _as_offsets(ring, offset, len(ids))
    is_given = None
    if isinstance(values, Masked) and shape_of(values.valid) == (len(ids),):
        values, is_given = values.values, values.valid
    return _successor(buf, ring.set(ids, offsets, values, is_given))


@_consumes
def cut(buf: Buffer, /, envs: Any = None) -> Buffer:
    """The buffer with its open episodes ended, as after `env.reset()`. `buf` is consumed.

    No field is written, and a second cut changes nothing. With `final`, the step that is cut has no
    next observation, so it is never drawn.

    Args:
        buf: The buffer.
        envs: The positions of the environments to cut, or a mask. By default, all.

    Examples:
        >>> buf = bt.replay.extend(bt.replay.create({"t": 0}, 100, ends=[]), {"t": [1, 2]})
        >>> buf = bt.replay.extend(bt.replay.cut(buf), {"t": [100, 101]})
        >>> bt.to_list(bt.replay.episodes(buf, 1, rng=0)["t"])
        [[1, 2]]
    """
    ring = ring_of(buf)
    is_cut = _as_mask(envs, ring.layout.settings.stride)
    if ring.layout.settings.ends is None:  # Nothing reads this buffer's episodes.
        return _successor(buf, ring)
    return _successor(buf, ring.cut(is_cut))


def _as_mask(envs: Any, count: int) -> Any:
    """The `envs` argument of `cut`, as a flag for each of `count` environments."""
    like = envs if backends.is_traced(envs) else None
    backend = backends.of(like)
    if core.is_leaf(envs) and rank_of(envs) == 0 and type_of(envs).kind == "b":
        return backend.broadcast_to(backends.to_library_of(backends.as_array(envs), like), (count,))
    try:
        return ~clear(backend.full((count,), True, like, "bool"), envs)
    except (IndexError, TypeError, ValueError) as error:
        kind = next(x for x in (IndexError, TypeError, ValueError) if isinstance(error, x))
        raise kind(
            f"`envs` must be positions among the {count} environments, or a bool for each, got "
            f"{envs!r}. For flags that are 0 or 1, pass `np.asarray(envs) != 0`."
        ) from None


@core.breaks_graph
def episodes(buf: Buffer, /, n: int, rng: Any) -> Ragged:
    """`n` whole episodes with their final rows, as a Ragged. It cannot be traced.

    They are drawn evenly, with replacement, from the episodes that have ended or were cut, and
    whose start is held. Once steps have been overwritten, that of the oldest episode is not known.

    Raises:
        ValueError: If there is no such episode.

    Examples:
        >>> buf = bt.replay.create({"t": 0, "done": False}, 100, ends="done")
        >>> buf = bt.replay.extend(buf, {"t": [0, 1, 2], "done": [False, True, False]})
        >>> bt.to_list(bt.replay.episodes(buf, 2, rng=0)["t"])
        [[0, 1], [0, 1]]
    """
    ring = ring_of(buf)
    n = core.as_int(n, "n", 0)
    _require_episodes(ring, "Whole episodes", may_have_none=False)
    capacity, stride = ring.layout.settings.capacity, ring.layout.settings.stride
    with ring.lock:
        timeline = ring.timeline()
        environments, first_times, lengths = whole_episodes(timeline)
        if len(lengths) == 0:
            raise ValueError(
                "There is nothing to draw: the buffer holds no episode from its start to its end. "
                "Add more steps first, or use a larger `capacity`."
            )
        drawn = (draw_uniforms(rng, n) * len(lengths)).astype(np.int64)
        lengths = lengths[drawn]
        first_rows = timeline.oldest + first_times[drawn] * stride + environments[drawn]
        _, times = core.length_mask(lengths, int(lengths.max(initial=0))).nonzero()
        steps = ring.read_rows((first_rows.repeat(lengths) + times * stride) % capacity)
    return ragged_from_rows(steps, lengths, int(lengths.max(initial=0)), 0, if_wasteful=None)


@core.breaks_graph
def contents(buf: Buffer, /) -> Any:
    """A copy of the steps held, oldest first, of shape `[T]`, or `[T, N]` with `envs`.

    Examples:
        >>> buf = bt.replay.add(bt.replay.create({"t": 0}, 100, envs=2), {"t": [5, 6]})
        >>> bt.replay.contents(buf).t
        array([[5, 6]])
    """
    ring = ring_of(buf)
    settings = ring.layout.settings
    step_shape = ring.layout.step_shape
    with ring.lock:
        size = min(ring.written, settings.capacity)
        oldest = (ring.written - size) % settings.capacity
        rows = (np.arange(size) + oldest) % settings.capacity
        return ring.read_rows(rows.reshape(size // settings.stride, *step_shape))
