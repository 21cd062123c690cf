"""Two JAX processes, of two devices each, that share one sharded Batch."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import batchtree as bt

from . import isolation

ADDRESS = "127.0.0.1:7531"  # The network namespace is new, so the port is free.
RECORDS = [{"x": float(i), "tokens": [1.0 + i] * (i % 3)} for i in range(8)]


def refusal(fn):
    try:
        fn()
    except TypeError as error:
        return str(error)
    return None


def work(rank):
    import jax
    from jax.experimental import multihost_utils

    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        ADDRESS, 2, rank, coordinator_bind_address=ADDRESS, cluster_detection_method="deactivate"
    )
    rows = jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows"))
    b = bt.to_jax(bt.collate(RECORDS), device=rows)
    found = {}
    if rank == 1:  # Whatever waited for the other process would hang here.
        found = {
            "text": repr(b),
            "html": b._repr_html_(),
            "wrapped": bt.Ragged(b.tokens.values, b.tokens.lengths).max_len,
            "devices": [
                [device.process_index for device in x.devices()]
                for x in bt.tree_leaves(bt.to_jax(bt.collate(RECORDS), device="cpu"))
            ],
            "refusals": [
                refusal(lambda fn=fn: fn(b))
                for fn in (bt.to_numpy, bt.to_list, bt.to_torch, lambda b: b.to("cpu"))
            ],
        }
    results = bt.Batch(
        doubled=b.tokens * 2,
        sums=jax.jit(lambda r: bt.reduce(r, "sum"))(b.tokens),
        cleared=bt.clear(b, b.x > 2).x,
        reversed=b[np.arange(8)[::-1]].x,
    )
    found["results"] = bt.to_list(multihost_utils.process_allgather(results, tiled=True))
    jax.distributed.shutdown()
    return found


if __name__ == "__main__":
    file, *rank = sys.argv[1:]
    if rank:
        Path(f"{file}.{rank[0]}").write_text(json.dumps(work(int(rank[0]))))
    else:
        isolation.bring_up_loopback()
        command = [sys.executable, "-m", __spec__.name, file]
        ranks = [subprocess.Popen([*command, str(i)]) for i in range(2)]
        sys.exit(any([process.wait(200) for process in ranks]))
