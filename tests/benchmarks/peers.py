"""Everyday operations, beside other libraries, hand-written optree and the bare kernels."""

import statistics

import awkward as ak
import numpy as np
import optree
import torch
from tensordict import TensorDict
from tianshou.data import Batch as Tianshou
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import batchtree as bt

from .data import check_agreement, columns, row
from .timing import at_most, duration, print_table, seconds, verdict

OURS, OPTREE, BARE = "batchtree", "optree", "bare"


def containers(tree, shape):
    """The same data in each library. TensorDict holds tensors only."""
    tensors = optree.tree_map(torch.as_tensor, tree)
    return bt.record(tree), Tianshou(tree), TensorDict(tensors, shape)


def build():
    tree = columns(256)
    tensors = columns(256, "torch")
    return {
        OURS: lambda: bt.Batch(tree),
        "Tianshou": lambda: Tianshou(tree),
        "TensorDict": lambda: TensorDict(tensors, [256]),
    }


def indexing(library, idx):
    tree = columns(100_000, library)
    ours, tianshou, tensordict = containers(tree, [100_000])
    leaves = optree.tree_leaves(tree)
    their_idx = idx if isinstance(idx, slice) else torch.as_tensor(idx)
    if isinstance(idx, slice):
        bare = lambda: [x[idx] for x in leaves]
    elif library == "numpy":
        bare = lambda: [x.take(idx, 0) for x in leaves]
    else:
        bare = lambda: [x.index_select(0, idx) for x in leaves]
    return {
        OURS: lambda: ours[idx],
        "Tianshou": lambda: tianshou[idx],
        "TensorDict": lambda: tensordict[their_idx],
        OPTREE: lambda: optree.tree_map(lambda x: x[idx], tree),
        BARE: bare,
    }


def gather(library):
    idx = np.random.default_rng(1).integers(100_000, size=256)
    return indexing(library, torch.from_numpy(idx) if library == "torch" else idx)


def stack_dicts():
    tree = columns(256)
    rows = [row(tree, i) for i in range(256)]
    per_leaf = list(zip(*map(optree.tree_leaves, rows)))
    return {
        OURS: lambda: bt.stack(rows),
        "Tianshou": lambda: Tianshou.stack(rows),
        "TensorDict": lambda: torch.stack([TensorDict(x, []) for x in rows]),
        "default_collate": lambda: default_collate(rows),
        OPTREE: lambda: optree.tree_map(lambda *xs: np.stack(xs), *rows),
        BARE: lambda: [np.array(xs) for xs in per_leaf],
    }


def joining(trees, shape, name, kernel):
    ours, tianshou, tensordict = map(list, zip(*[containers(tree, shape) for tree in trees]))
    per_leaf = list(zip(*map(optree.tree_leaves, trees)))
    join, tianshou_join, torch_join = (getattr(x, name) for x in (bt, Tianshou, torch))
    return {
        OURS: lambda: join(ours),
        "Tianshou": lambda: tianshou_join(tianshou),
        "TensorDict": lambda: torch_join(tensordict),
        OPTREE: lambda: optree.tree_map(lambda *xs: kernel(xs), *trees),
        BARE: lambda: [kernel(xs) for xs in per_leaf],
    }


def stack_batches():
    tree = columns(256, "torch")
    return joining([row(tree, i) for i in range(256)], [], "stack", torch.stack)


def cat(library):
    trees = [columns(64, library, seed) for seed in range(32)]
    return joining(trees, [64], "cat", torch.cat if library == "torch" else np.concatenate)


def to_torch():
    tree = columns(256)
    ours, tianshou, leaves = bt.Batch(tree), Tianshou(tree), optree.tree_leaves(tree)
    return {
        OURS: lambda: bt.to_torch(ours),
        "Tianshou": lambda: tianshou.to_torch(),
        "TensorDict": lambda: TensorDict(tree, [256]),
        OPTREE: lambda: optree.tree_map(torch.from_numpy, tree),
        BARE: lambda: [torch.from_numpy(x) for x in leaves],
    }


def iterate():
    tree = columns(256)
    ours, tianshou, tensordict = containers(tree, [256])
    leaves = optree.tree_leaves(tree)
    return {
        OURS: lambda: list(ours),
        "Tianshou": lambda: list(tianshou),
        "TensorDict": lambda: tensordict.unbind(0),
        OPTREE: lambda: [row(tree, i) for i in range(256)],
        BARE: lambda: list(zip(*leaves)),
    }


def sequences(count):
    rng = np.random.default_rng(0)
    return [rng.integers(50_000, size=n) for n in rng.integers(5, 129, count)]


def padded_by_hand(values, lengths):
    mask = np.arange(lengths.max()) < lengths[:, None]
    out = np.zeros(mask.shape, values.dtype)
    out[mask] = values
    return out


def pad():
    items = sequences(512)

    def bare():
        lengths = np.array([len(x) for x in items])
        return padded_by_hand(np.concatenate(items), lengths), lengths

    return {
        OURS: lambda: bt.pad(items),
        "pad_sequence": lambda: (
            pad_sequence([torch.from_numpy(x) for x in items], batch_first=True),
            torch.tensor([len(x) for x in items]),
        ),
        BARE: bare,
    }


def records(count):
    rng = np.random.default_rng(0)
    return [
        {
            "id": i,
            "tokens": rng.integers(50_000, size=rng.integers(5, 65)).tolist(),
            "boxes": [
                {"label": int(rng.integers(80)), "score": float(rng.random())}
                for _ in range(rng.integers(9))
            ],
        }
        for i in range(count)
    ]


def collate():
    rows = records(512)

    def awkward():
        def dense(lists, width):
            return ak.to_numpy(ak.fill_none(ak.pad_none(lists, width, clip=True), 0))

        array = ak.from_iter(rows)
        boxes, tokens = (ak.to_numpy(ak.num(array[key])) for key in ("boxes", "tokens"))
        fields = [dense(array["boxes", key], int(boxes.max())) for key in ("label", "score")]
        ids = ak.to_numpy(array["id"])
        return *fields, boxes, ids, dense(array["tokens"], int(tokens.max())), tokens

    def bare():
        boxes, tokens = (np.array([len(x[key]) for x in rows]) for key in ("boxes", "tokens"))
        fields = [
            padded_by_hand(np.array([box[key] for x in rows for box in x["boxes"]]), boxes)
            for key in ("label", "score")
        ]
        flat = np.array([token for x in rows for token in x["tokens"]])
        ids = np.array([x["id"] for x in rows])
        return *fields, boxes, ids, padded_by_hand(flat, tokens), tokens

    return {OURS: lambda: bt.collate(rows), "Awkward": awkward, BARE: bare}


# The case, its contenders, and how many times faster than the fastest peer we mean to be.
CASES = [
    ("Build from a nested dict", build, 1.5),
    ("Slice 256 rows, NumPy", lambda: indexing("numpy", slice(1000, 1256)), 3),
    ("Slice 256 rows, torch", lambda: indexing("torch", slice(1000, 1256)), 1.6),
    ("Gather 256 of 100,000, NumPy", lambda: gather("numpy"), 2.5),
    ("Gather 256 of 100,000, torch", lambda: gather("torch"), 1.8),
    ("Stack 256 dict records, NumPy", stack_dicts, 12),
    ("Stack 256 Batch records, torch", stack_batches, 2),
    ("Cat 32 x 64 rows, NumPy", lambda: cat("numpy"), 15),
    ("Cat 32 x 64 rows, torch", lambda: cat("torch"), 3),
    ("`to_torch`, 256 rows", to_torch, 5),
    ("Iterate 256 rows, NumPy", iterate, 2.5),
    ("Pad 512 NumPy sequences of 5-128", pad, 4),
    ("Collate 512 records", collate, 3),
]
# TensorDict cannot hold NumPy arrays, so in these it does the torch case's work.
NOT_A_PEER = {
    name: "TensorDict"
    for name, *_ in CASES
    if name.startswith(("Slice", "Gather", "Cat")) and "NumPy" in name
}


def run():
    rows, ratios = [], []
    for name, make, target in CASES:
        contenders = make()
        check_agreement(contenders)
        times = seconds(contenders)
        ours, by_hand, bare = times.pop(OURS), times.pop(OPTREE, None), times.pop(BARE, None)
        shown = [duration(times.get(peer)) for peer in ("Tianshou", "TensorDict")]
        other = [
            f"{k} {duration(t)}" for k, t in times.items() if k not in ("Tianshou", "TensorDict")
        ]
        if name in NOT_A_PEER:
            shown[1] = f"({duration(times.pop(NOT_A_PEER[name]))})"
        ratios.append(min(times.values()) / ours)
        against_optree = ""
        if by_hand and name.startswith(("Slice", "Gather", "Stack", "Cat")):
            against_optree = f", {at_most(ours / by_hand, 1)}"
        rows.append(
            [
                name,
                duration(ours),
                *shown,
                "".join(other),
                verdict(f"{ratios[-1]:.2f}x", ratios[-1] >= target),
                f"{target}x",
                duration(by_hand) + against_optree,
                duration(bare),
            ]
        )
    header = ["Case", OURS, "Tianshou", "TensorDict", "Other peer", "Speed-up", "Target"]
    print_table(
        "Against other libraries", [*header, "optree, and ours over it", "Bare kernels"], rows
    )
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(ratios):.2f}x")
