"""Prepare a data set on a Ray cluster: each task runs a pipeline and saves a file of its own.

    python ray_data.py FOLDER

It needs `ray[data]`, a running cluster, and a folder that every node can write to.
"""

import sys
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import ray

import batchtree as bt

ROWS, ROWS_PER_FILE = 64, 16


def make_row(i: int) -> dict:
    """Ray stores the images as tensors of one shape, and the captions as tensors that vary."""
    rng = np.random.default_rng(i)
    image = rng.integers(256, size=(4, 6, 3), dtype=np.uint8)
    return {"id": i, "image": image, "caption": rng.integers(100, size=i % 9, dtype=np.int32)}


def scaled(image: np.ndarray) -> np.ndarray:
    return image.astype(np.float32) / 255


def with_lists(batch: bt.Batch) -> bt.Batch:
    """Ray gives a dense axis where the captions of one block happen to be equally long."""
    is_dense = isinstance(batch.caption, np.ndarray)
    return bt.update(batch, caption=bt.pad(list(batch.caption))) if is_dense else batch


prepare = bt.compose(
    partial(bt.from_arrow, packed=True),
    with_lists,
    bt.at("image", scaled),
    bt.at("caption", partial(bt.lists.slice, stop=6)),
)


def save_part(table: pa.Table, folder: Path) -> dict:
    # Ray may run a task twice. Only the name that it reports is used, so no row counts twice.
    path = folder / f"{uuid.uuid4().hex}.safetensors"
    bt.save(prepare(table), path)
    return {"path": [str(path)]}


def main(folder: Path) -> bt.Dataset:
    ray.init(address="auto", ignore_reinit_error=True)
    folder.mkdir(parents=True, exist_ok=True)
    rows = ray.data.range(ROWS, override_num_blocks=4).map(lambda row: make_row(row["id"]))
    saved = rows.map_batches(
        partial(save_part, folder=folder), batch_format="pyarrow", batch_size=ROWS_PER_FILE
    )
    paths = [row["path"] for row in saved.take_all()]
    dataset = bt.Dataset(paths)
    print(f"{len(dataset)} rows in {len(paths)} files\n{dataset.spec}")
    return dataset


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
