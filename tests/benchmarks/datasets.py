"""Minibatches beside Hugging Face datasets, and data sets of 4 GB and of 10,000 shards."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import batchtree as bt

from .timing import duration, print_table, seconds, verdict

ROWS, MINIBATCH, SHARDS = 200_000, 64, 8
MAX_PRIVATE_MB, MAX_SLOWDOWN = 500, 2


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
    values = np.zeros((len(lists), lengths.max()), lists[0].dtype)
    for row, items in zip(values, lists):
        row[: len(items)] = items
    return values, lengths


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
        as_numpy, as_arrow = peer.with_format("numpy"), peer.with_format("arrow")
        readers = {
            "Packed": lambda idx: bt.repad(tokens[idx]),
            "Dataset": lambda idx: ds[idx].tokens,
            "numpy": lambda idx: padded_by_hand(as_numpy[idx]["tokens"]),
            "arrow": lambda idx: padded_by_hand(as_arrow[idx]["tokens"].to_numpy()),
        }
        results = [reading_in_turn(read, ROWS)() for read in readers.values()]
        for ours, (values, lengths) in itertools.product(results[:2], results[2:]):
            assert np.array_equal(ours.values, values)
            assert np.array_equal(ours.lengths, lengths)
        times = seconds({key: reading_in_turn(read, ROWS) for key, read in readers.items()})
    rows = []
    cases = [("`repad(p[idx])`", "Packed", 12), (f"`ds[idx]`, {SHARDS} shards", "Dataset", 5)]
    for case, key, target in cases:
        ratio, by_arrow = times["numpy"] / times[key], times["arrow"] / times[key]
        shown = verdict(f"{ratio:.1f}x", ratio >= target)
        rows.append([case, duration(times[key]), duration(times["numpy"]), shown, f"{target}x"])
        rows[-1].append(f"{duration(times['arrow'])}: {by_arrow:.1f}x")
    header = ["Case", "batchtree", "datasets, NumPy format", "Speed-up", "Target", "Arrow format"]
    print_table(f"{MINIBATCH} random rows of {ROWS:,} token lists, padded", header, rows)


def in_new_process(*args):
    """A step of `corpus`, whose memory is then its own."""
    command = [sys.executable, "-m", f"{__package__}.corpus", *map(str, args)]
    return json.loads(subprocess.check_output(command))


def memory_row(case, result):
    peak = max(result["private_mb"])
    figure = f"{result['seconds']:.0f} s; at most {peak:.0f} MB private in a process"
    return [case, verdict(figure, peak < MAX_PRIVATE_MB), f"under {MAX_PRIVATE_MB} MB"]


def slowdown_row(paths):
    small, large = bt.Dataset(paths[: len(paths) // 10]), bt.Dataset(paths)
    times = seconds({ds: reading_in_turn(ds.__getitem__, len(ds)) for ds in (small, large)})
    ratio = times[large] / times[small]
    figure = f"{duration(times[small])}; {duration(times[large])}; {ratio:.2f}x"
    case = f"{MINIBATCH} random rows of {len(small):,}; of {len(large):,}"
    return [case, verdict(figure, ratio <= MAX_SLOWDOWN), f"at most {MAX_SLOWDOWN}x"]


def run():
    """It needs 4 GB of temporary disk space. The files are in the system's cache when read."""
    with tempfile.TemporaryDirectory() as folder:
        written = in_new_process("write", folder)
        paths = sorted(Path(folder).glob("*.safetensors"))
        size = sum(path.stat().st_size for path in paths) / 1e9
        rows = [memory_row(f"Write {size:.1f} GB of text and tokens, {len(paths)} shards", written)]
        for method in ("fork", "spawn"):
            case = f"A shuffled epoch through a DataLoader, 2 workers by {method}"
            rows.append(memory_row(case, in_new_process("read", folder, method)))
        rows.append(slowdown_row(paths))
    with tempfile.TemporaryDirectory() as folder:
        many = in_new_process("many_shards", folder)
    figure = (
        f"opens in {duration(many['opening'])}; {MINIBATCH} random rows in "
        f"{duration(many['minibatch'])}; {many['open_files']} files open"
    )
    rows.append([f"{many['shards']:,} shards under a limit of 256 open files", figure, "works"])
    print_table("Data sets", ["Case", "Measured", "Target"], rows)
