"""Minibatches beside Hugging Face datasets, and data sets of 4 GB and of 10,000 shards."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import batchtree as bt
from batchtree._io.datasets.checks import BlockChecker

from .timing import at_most, duration, print_table, seconds, sized, verdict

ROWS, MINIBATCH, SHARDS = sized(200_000, smoke=2000), 64, 8
MAX_PRIVATE_MB, MAX_SLOWDOWN = 500, 2
#: Against the peer's NumPy format, which gives the same arrays as we do.
TARGETS = {"Packed": 12, "Dataset": 5}
EPOCH_LIMITS = {"The first": 1.25, "A later": 1.15}
STEPS, WINDOW, WINDOWS_TARGET = sized(500_000, smoke=2000), 16, 0.6


def token_lists():
    """Log-normal lengths: the median is 90, the mean 185, and the longest tens of thousands."""
    rng = np.random.default_rng(0)
    offsets = np.append(0, np.ceil(rng.lognormal(4.5, 1.2, ROWS)).astype(np.int64).cumsum())
    return bt.Packed(rng.integers(50_000, size=offsets[-1], dtype=np.int32), offsets)


def reading_in_turn(read, rows):
    """A call that reads another random minibatch each time: the same ones for each contender."""
    picks = itertools.cycle(np.random.default_rng(1).integers(rows, size=(2000, MINIBATCH)))
    return lambda: read(next(picks))


def padded_by_hand(lists):
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    values = np.zeros((len(lists), lengths.max()), np.int32)
    for row, items in zip(values, lists):
        row[: len(items)] = items
    return values, lengths


def padded_by_torch(lists):
    return pad_sequence(lists, batch_first=True), torch.tensor([len(items) for items in lists])


def peer_on_disk(tokens, folder):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(folder / "cache"))
    import datasets
    import pyarrow as pa

    datasets.disable_progress_bars()
    column = pa.ListArray.from_arrays(tokens.offsets.astype(np.int32), tokens.values)
    datasets.Dataset(pa.table({"tokens": column})).save_to_disk(folder / "peer", num_shards=SHARDS)
    return datasets.load_from_disk(folder / "peer")


def minibatches():
    tokens = token_lists()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = [folder / f"{i}.safetensors" for i in range(SHARDS)]
        for piece, path in zip(bt.chunk({"tokens": tokens}, SHARDS), paths):
            bt.save(piece, path)
        ds, peer = bt.Dataset(paths), peer_on_disk(tokens, folder)
        for _ in bt.split(ds, MINIBATCH):  # Each block is checked once, which `epochs` times.
            pass
        as_numpy, as_torch, as_arrow = map(peer.with_format, ("numpy", "torch", "arrow"))
        readers = {
            "Packed": lambda idx: bt.repad(tokens[idx]),
            "Dataset": lambda idx: ds[idx].tokens,
            "NumPy": lambda idx: padded_by_hand(as_numpy[idx]["tokens"]),
            "Python lists (the default)": lambda idx: padded_by_hand(peer[idx]["tokens"]),
            "torch, and `pad_sequence`": lambda idx: padded_by_torch(as_torch[idx]["tokens"]),
            "Arrow, and `to_numpy`": lambda idx: padded_by_hand(as_arrow[idx]["tokens"].to_numpy()),
        }
        results = [reading_in_turn(read, ROWS)() for read in readers.values()]
        for ours, (values, lengths) in itertools.product(results[:2], results[2:]):
            assert np.array_equal(ours.values, values)
            assert np.array_equal(ours.lengths, lengths)
        times = seconds({key: reading_in_turn(read, ROWS) for key, read in readers.items()})
    ours = {key: times.pop(key) for key in TARGETS}
    rows = []
    for form, theirs in times.items():
        rows.append([form, duration(theirs)])
        for key, target in TARGETS.items():
            ratio = theirs / ours[key]
            rows[-1].append(verdict(f"{ratio:.1f}x", ratio >= target or form != "NumPy"))
    header = [
        "Format of Hugging Face datasets",
        "Its time",
        f"Speed-up of `repad(p[idx])`, {duration(ours['Packed'])}",
        f"Speed-up of `ds[idx]` on {SHARDS} shards, {duration(ours['Dataset'])}",
    ]
    targets = " and ".join(f"{target}x" for target in TARGETS.values())
    title = f"{MINIBATCH} random rows of {ROWS:,} token lists, padded (targets on NumPy: {targets})"
    print_table(title, header, rows)


def check_nothing(*args):
    """A Mock would record its calls, and so slow the baseline down."""


def epoch_times(datasets, epoch):
    """The time of a shuffled epoch with checks, and without. The two take turns all through it."""
    contexts = nullcontext(), mock.patch.object(BlockChecker, "check", check_nothing)
    epochs = [bt.split(ds, MINIBATCH, rng=epoch) for ds in datasets]
    times, counts = [0, 0], [0, 0]
    while min(counts) < ROWS:
        for i, context in enumerate(contexts):
            with context:
                start = time.perf_counter()
                counts[i] += sum(map(len, itertools.islice(epochs[i], 50)))
                times[i] += time.perf_counter() - start
    return times


def epoch_rows(folder):
    paths = [folder / f"{i}.safetensors" for i in range(SHARDS)]
    for piece, path in zip(bt.chunk({"tokens": token_lists()}, SHARDS), paths):
        bt.save(piece, path)
    rounds = []
    for _ in range(sized(5, smoke=1)):
        datasets = bt.Dataset(paths), bt.Dataset(paths)
        rounds.append([epoch_times(datasets, epoch) for epoch in range(2)])
    rows = []
    for (which, limit), (ours, bare) in zip(EPOCH_LIMITS.items(), np.median(rounds, axis=0)):
        case = f"{which} shuffled epoch of {ROWS:,} token lists; the same with no checksums checked"
        figure = f"{duration(ours)}; {duration(bare)}; {at_most(ours / bare, limit)}"
        rows.append([case, figure, f"at most {limit}x"])
    return rows


def windows_row(folder):
    """Steps of the sizes of MuJoCo's HalfCheetah, in episodes of 200 steps in the mean."""
    rng = np.random.default_rng(0)
    steps = bt.Batch(
        t=np.arange(STEPS),
        obs=rng.random((STEPS, 17), np.float32),
        action=rng.random((STEPS, 6), np.float32),
        reward=rng.random(STEPS, np.float32),
        done=rng.random(STEPS) < 1 / 200,
    )
    bt.save_dataset(bt.chunk(steps, SHARDS), folder / "steps", shard_bytes=105 * STEPS // SHARDS)
    ds, options = bt.Dataset(folder / "steps"), {"after": WINDOW - 1, "ends": "done"}
    anchors = rng.integers(STEPS, size=(500, MINIBATCH))
    indices = [bt.windows(steps.t, at, after=WINDOW - 1, ends=steps.done).values for at in anchors]
    assert bt.windows(ds, anchors[0], **options).values == ds[indices[0]]
    ds[:]  # So that neither contender pays for the first checks.
    # The rows are read flat, which is the quickest way to them.
    anchors, indices = itertools.cycle(anchors), itertools.cycle([x.ravel() for x in indices])
    times = seconds(
        {
            "ours": lambda: bt.windows(ds, next(anchors), **options),
            "rows": lambda: ds[next(indices)],
        }
    )
    ratio = times["rows"] / times["ours"]
    figure = f"{duration(times['ours'])}; {duration(times['rows'])}; {ratio:.2f}x the speed"
    case = f"{MINIBATCH} windows of {WINDOW}; the same rows by `ds[idx]`"
    return [case, verdict(figure, ratio >= WINDOWS_TARGET), f"at least {WINDOWS_TARGET}x"]


def checks_and_windows():
    with tempfile.TemporaryDirectory() as folder:
        rows = [*epoch_rows(Path(folder)), windows_row(Path(folder))]
    print_table("A Dataset's checksums and windows", ["Case", "Measured", "Target"], rows)


def in_new_process(*args):
    """A step of `dataset_steps`, whose memory is then its own."""
    command = [sys.executable, "-m", f"{__package__}.dataset_steps", *map(str, args)]
    return json.loads(subprocess.check_output(command))


def memory_row(case, result):
    peak = max(result["private_mb"])
    figure = f"{result['seconds']:.0f} s; at most {peak:.0f} MB private in a process"
    return [case, verdict(figure, peak < MAX_PRIVATE_MB), f"under {MAX_PRIVATE_MB} MB"]


def bring_into_cache(paths):
    """Some systems drop cached pages that are idle, and the disk would then be what is timed."""
    for path in paths:
        path.read_bytes()


def slowdown_row(paths):
    bring_into_cache(paths)
    small, large = bt.Dataset(paths[: len(paths) // 10]), bt.Dataset(paths)
    times = seconds({ds: reading_in_turn(ds.__getitem__, len(ds)) for ds in (small, large)})
    ratio = times[large] / times[small]
    figure = f"{duration(times[small])}; {duration(times[large])}; {ratio:.2f}x"
    case = f"{MINIBATCH} random rows of {len(small):,}; of {len(large):,}"
    return [case, verdict(figure, ratio <= MAX_SLOWDOWN), f"at most {MAX_SLOWDOWN}x"]


def run():
    """It needs 4 GB of temporary disk space. It measures reading from the system's cache."""
    with tempfile.TemporaryDirectory() as folder:
        written = in_new_process("write", folder)
        paths = sorted(Path(folder).glob("*.safetensors"))
        size = sum(path.stat().st_size for path in paths) / 1e9
        rows = [memory_row(f"Write {size:.1f} GB of text and tokens, {len(paths)} shards", written)]
        for method in ("fork", "spawn"):
            case = f"A shuffled epoch through a DataLoader: 256 packed rows, 2 workers by {method}"
            bring_into_cache(paths)
            rows.append(memory_row(case, in_new_process("read", folder, method)))
        bring_into_cache(paths)
        case = "`reduce`: the standard deviation of all tokens, and the count of all texts"
        rows.append(memory_row(case, in_new_process("reduce", folder)))
        rows.append(slowdown_row(paths))
    with tempfile.TemporaryDirectory() as folder:
        many = in_new_process("many_shards", folder)
    figure = (
        f"opens in {duration(many['opening'])}; {MINIBATCH} random rows in "
        f"{duration(many['minibatch'])}; {many['open_files']} files open"
    )
    rows.append([f"{many['shards']:,} shards under a limit of 256 open files", figure, "works"])
    print_table("Data sets", ["Case", "Measured", "Target"], rows)
