"""What the tests need of a running Ray, done in one go. `run_with_ray` runs it."""

import pickle
import runpy
import socket
import sys
from pathlib import Path

import numpy as np

import batchtree as bt
from tests.frameworks.isolation import BOOTSTRAP, IS_UP, ROOT, flags

EXAMPLE = ROOT / "docs/examples/ray_data.py"
FORMATS = ("v1", "v2", "native")


def make_rows():
    rng = np.random.default_rng(0)
    return [
        {
            "image": rng.integers(256, size=(2, 3, 4), dtype=np.uint8),
            "flags": rng.random((3, 3)) < 0.5,
            "words": np.array([["a", "naïve"], ["", str(i)]]),
            "rare": rng.random((2, 2)) if i % 2 else None,
            "tokens": rng.integers(9, size=i, dtype=np.int32),
            "crop": rng.random((i + 1, 5 - i, 2)).astype(np.float32),
        }
        for i in range(5)
    ]


def as_table(rows):
    import ray

    return ray.get(ray.data.from_items(rows, override_num_blocks=1).to_arrow_refs()[0])


def main(folder):
    import pyarrow.parquet as pq
    import ray
    from ray.data.extensions import FixedShapeTensorFormat

    example = runpy.run_path(str(EXAMPLE))
    dataset = example["main"](folder / "example")
    equally_long = as_table([example["make_row"](i) for i in (2, 11)])
    results = {
        "example": dataset[:],
        "equally long": example["prepare"](equally_long),
        "interfaces": [name for _, name in socket.if_nameindex() if flags(name) & IS_UP],
        "bootstrap": (Path.home() / BOOTSTRAP).read_text(),
    }
    for name in FORMATS:
        context = ray.data.DataContext.get_current()
        context.arrow_fixed_shape_tensor_format = FixedShapeTensorFormat(name)
        table = as_table(make_rows())
        pq.write_table(table, folder / f"{name}.parquet")
        results[name] = bt.from_arrow(table.slice(1))
    pq.write_table(as_table([{"x": Path("a")}]), folder / "objects.parquet")
    (folder / "results.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
