"""The other functions that a training loop calls, each beside its nearest peer."""

import awkward as ak
import jax
import numpy as np
import optree
import tensordict
import torch
from tensordict import TensorDict
from tianshou.data import Batch as Tianshou
from torchrl.collectors.utils import split_trajectories
from torchrl.objectives.value.functional import reward2go

import batchtree as bt
from batchtree import lists

from .data import check_agreement, columns
from .lists import both
from .timing import duration, print_table, seconds, verdict


def on_tensors():
    tree = columns(256, "torch")
    b, td = bt.Batch(tree), TensorDict(tree, [256])
    new_b, new_td = bt.Batch(new=tree["obs"]), TensorDict({"new": tree["obs"]}, [256])
    same_b, same_td = bt.tree_map(torch.clone, b), td.clone()
    store_b, store_td = (
        bt.Batch(columns(10_000, "torch")),
        TensorDict(columns(10_000, "torch"), [10_000]),
    )
    row_b, row_td, rows_b, rows_td = b[0], td[0], b[:64], td[:64]
    idx = torch.randperm(256, generator=torch.Generator().manual_seed(0))[:64]
    episodes_b, episodes_td = [[x[: 5 + 7 * i] for i in range(32)] for x in (b, td)]

    def order():
        return torch.randperm(256, generator=torch.Generator().manual_seed(0))

    def donated(at, value):
        nonlocal store_b
        store_b = bt.set_rows(store_b, at, value, donate=True)
        return store_b

    def assigned(target, at, value):
        target[at] = value
        return target

    return {
        "`shuffle`": (lambda: bt.shuffle(b, torch.Generator().manual_seed(0)), lambda: td[order()]),
        "`split` into 4, shuffled": (
            lambda: list(bt.split(b, 64, rng=torch.Generator().manual_seed(0))),
            lambda: [td[part] for part in order().split(64)],
        ),
        "`unstack`": (lambda: bt.unstack(rows_b), lambda: rows_td.unbind(0)),
        "`set_rows`, 64 rows": (
            lambda: bt.set_rows(b, idx, rows_b),
            lambda: assigned(td.clone(), idx, rows_td),
        ),
        "`set_rows`, 64 rows, donated": (
            lambda: donated(idx, rows_b),
            lambda: assigned(store_td, idx, rows_td),
        ),
        "`set_rows`, one row, donated": (
            lambda: donated(7, row_b),
            lambda: assigned(store_td, 7, row_td),
        ),
        "`allocate`": (lambda: bt.allocate(row_b, 256), lambda: row_td.new_zeros(256)),
        "`merge`": (lambda: bt.merge(b, new_b), lambda: td.copy().update(new_td)),
        "`partition`": (
            lambda: bt.partition(b, ["obs", "act"]),
            lambda: td.split_keys(["obs", "act"]),
        ),
        "`to_dict`": (lambda: bt.to_dict(b), td.to_dict),
        "`to_dict`, flat": (lambda: bt.to_dict(b, flat=True), lambda: td.flatten_keys().to_dict()),
        "`to_numpy`": (lambda: bt.to_numpy(b), td.numpy),
        "`tree_map`": (lambda: bt.tree_map(torch.clone, b), lambda: td.apply(torch.clone)),
        "`equal`": (lambda: b == same_b, lambda: (td == same_td).all()),
        "`pad` 32 episodes": (
            lambda: bt.pad(episodes_b).values,
            lambda: tensordict.pad_sequence(episodes_td),
        ),
    }


def on_arrays():
    tree = columns(256)
    b, theirs = bt.Batch(tree), Tianshou(tree)
    store_b, store, row_b, row = (
        bt.Batch(columns(10_000)),
        Tianshou(columns(10_000)),
        b[0],
        theirs[0],
    )

    def donated():
        nonlocal store_b
        store_b = bt.set_rows(store_b, 7, row_b, donate=True)
        return store_b

    def assigned():
        store[7] = row
        return store

    def null_rows():
        return np.any(
            [x.reshape(256, -1).any(1) for x in optree.tree_leaves(theirs.isnull().to_dict())], 0
        )

    return {
        "`set_rows`, one NumPy row, donated": (donated, assigned),
        "`split` into 4": (
            lambda: list(bt.split(b, 64)),
            lambda: list(theirs.split(64, shuffle=False)),
        ),
        "`isnull`": (lambda: bt.isnull(b), null_rows),
        "`to_list`": (lambda: bt.to_list(b), theirs.to_list_of_dicts),
    }


def on_rollouts():
    generator = torch.Generator().manual_seed(0)
    done = torch.rand(2048, generator=generator) < 0.02
    steps = bt.update(bt.Batch(columns(2048, "torch")), done=done)
    td = TensorDict({**bt.to_dict(steps), "episode": done.cumsum(0) - done.long()}, [2048])
    rewards = bt.segment(steps.rew.double() / 1024, done)
    values, ends = (
        rewards.values[..., None],
        (lists.positions(rewards).values == rewards.lengths[:, None] - 1),
    )

    def episodes():
        return split_trajectories(td, trajectory_key="episode").exclude("episode", "mask")

    return {
        "`segment` 2,048 steps": (lambda: bt.segment(steps, done).values, episodes),
        "`lists.cumsum`, returns to go": (
            lambda: lists.cumsum(rewards, discount=0.99, reverse=True).values,
            lambda: reward2go(values, ends[..., None], 0.99)[..., 0],
        ),
    }


def on_jax():
    tree = optree.tree_map(lambda x: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)), columns(256))
    b = bt.Batch(tree)
    ours, theirs, idx = bt.to_jax(b), jax.device_put(tree), np.arange(0, 256, 4)
    cases = {
        "`to_jax`": (lambda: bt.to_jax(b), lambda: jax.device_put(tree, may_alias=False)),
        "Gather 64 rows, eagerly": (
            lambda: ours[idx],
            lambda: jax.tree.map(lambda x: x[idx], theirs),
        ),
        "`cat`, eagerly": (
            lambda: bt.cat([ours, ours]),
            lambda: jax.tree.map(lambda *xs: jax.numpy.concatenate(xs), theirs, theirs),
        ),
    }
    return {
        name: tuple(lambda fn=fn: jax.block_until_ready(fn()) for fn in calls)
        for name, calls in cases.items()
    }


def on_lists():
    (r, a), idx = both(0), np.random.default_rng(0).integers(256, size=64)
    (flat, offsets), packed, flags_r, flags_a = bt.pack(r), bt.to_packed(r), r > 0.9, a > 0.9
    pairs = np.full(128, 2)
    grid_r, grid_a = bt.unpack(r, np.arange(0, 257, 2)), ak.unflatten(a, pairs)
    grid_p = bt.to_packed(grid_r)
    plain, table, keys = {"x": a.to_list()}, bt.to_arrow({"x": r}), np.arange(256) % 32
    rows_b, rows_a = bt.Batch(key=keys, x=r.lengths), ak.zip({"key": keys, "x": r.lengths})
    named_r, named_a = bt.Batch(x=packed), ak.Array({"x": a})

    padded_a = ak.from_numpy(r.values)

    def dense(a):
        return ak.to_numpy(ak.fill_none(ak.pad_none(a, r.max_len, clip=True), 0))

    def grouped():
        ordered = rows_a[ak.argsort(rows_a.key)]
        return ak.unflatten(ordered, ak.run_lengths(ordered.key))

    return {
        "Gather 64 lists": (lambda: r[idx], lambda: ak.to_packed(a[idx])),
        "The same, from a Packed": (lambda: packed[idx], lambda: ak.to_packed(a[idx])),
        "`cat` of lists": (lambda: bt.cat([r, r]), lambda: ak.concatenate([a, a])),
        "`dense`": (lambda: r.dense()[0], lambda: dense(a)),
        "`repad` a Packed": (lambda: bt.repad(packed).values, lambda: dense(a)),
        "`Packed(values, offsets)`": (
            lambda: bt.Packed(flat, offsets),
            lambda: ak.unflatten(flat, r.lengths),
        ),
        "`unpack`": (
            lambda: bt.unpack(flat, offsets).values,
            lambda: dense(ak.unflatten(flat, r.lengths)),
        ),
        "`pack` a Packed": (lambda: bt.pack(packed)[0], lambda: ak.flatten(a)),
        "`pack` a Ragged": (
            lambda: bt.pack(r)[0],
            lambda: ak.flatten(padded_a[np.arange(r.max_len) < r.lengths[:, None]], None),
        ),
        "`to_list` of lists": (lambda: bt.to_list(r), a.to_list),
        "`collate_columns`": (lambda: bt.collate_columns(plain), lambda: ak.Array(plain)),
        "`from_arrow`": (lambda: bt.from_arrow(table, packed=True), lambda: ak.from_arrow(table)),
        "`to_arrow`": (
            lambda: bt.to_arrow(named_r),
            lambda: ak.to_arrow_table(named_a, extensionarray=False),
        ),
        "`where` by item": (lambda: bt.where(flags_r, 0, r), lambda: ak.where(flags_a, 0, a)),
        "`apply` to items": (lambda: bt.apply(np.sqrt, r), lambda: np.sqrt(a)),
        "One value for each list": (lambda: r * r.lengths[:, None], lambda: a * r.lengths),
        '`reduce(r, "max")`': (
            lambda: bt.reduce(r, "max", empty=0),
            lambda: ak.fill_none(ak.max(a, 1), 0),
        ),
        '`reduce(r, "mean", axis=(0, 1))`': (
            lambda: bt.reduce(r, "mean", axis=(0, 1)),
            lambda: ak.mean(a),
        ),
        "`lists.slice`": (lambda: lists.slice(r, -10), lambda: ak.to_packed(a[:, -10:])),
        "`lists.take`": (lambda: lists.take(r, 0, empty=0), lambda: ak.fill_none(ak.firsts(a), 0)),
        "`lists.find`": (
            lambda: lists.find(flags_r),
            lambda: ak.where(ak.any(flags_a, 1), ak.argmax(flags_a, 1), r.lengths),
        ),
        "`lists.positions`": (lambda: lists.positions(r), lambda: ak.local_index(a)),
        "`lists.flatten` a Ragged": (lambda: lists.flatten(grid_r), lambda: ak.flatten(grid_a, 2)),
        "`lists.flatten` a Packed": (lambda: lists.flatten(grid_p), lambda: ak.flatten(grid_a, 2)),
        "`group`": (lambda: bt.group(rows_b, "key")[0], grouped),
    }


def in_python(result):
    """Any contender's result as plain lists and dicts."""
    if isinstance(result, (bt.Batch, bt.Ragged, bt.Packed)):
        return bt.to_list(result)
    if hasattr(result, "to_pylist"):
        return result.to_pylist()
    return result.tolist() if hasattr(result, "tolist") else result


def check(name, peer, ours, theirs):
    if name == "`lists.cumsum`, returns to go" or '"mean"' in name:  # They add in another order.
        np.testing.assert_allclose(ours(), theirs(), atol=1e-4)
    elif peer == "Awkward":
        assert in_python(ours()) == in_python(theirs()), name
    elif name == "`to_list`":
        np.testing.assert_equal(ours(), theirs())
    else:
        check_agreement({name: ours, peer: theirs})


PEERS = {
    "TensorDict": on_tensors,
    "Tianshou": on_arrays,
    "TorchRL": on_rollouts,
    "JAX": on_jax,
    "Awkward": on_lists,
}


def run():
    rows = []
    for peer, cases in PEERS.items():
        for name, (ours, theirs) in cases().items():
            check(name, peer, ours, theirs)
            own, other = seconds({"ours": ours, "theirs": theirs}, rounds=15).values()
            ratio = verdict(f"{other / own:.2f}x", other >= own)
            rows.append([name, duration(own), f"{peer}: {duration(other)}", ratio])
    print_table(
        "The rest of a training loop (target: 1x)", ["Case", "batchtree", "Peer", "Speed-up"], rows
    )
