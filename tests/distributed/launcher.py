"""torchrun, listening on loopback alone: `python -m tests.distributed.launcher ARGS`.

Its store would listen on every interface, whatever --master-addr says. It reuses one that is
already on its port in this process, so that one is opened first, on a socket of our own.

Also `strict_teardown`, for the ranks themselves.
"""

import contextlib
import gc
import socket
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import TCPStore, run

PF_EXITING = 4


def count_gloo_workers():
    """Live ones. Linux may still list a thread that has been joined, but flags it as exiting."""
    count = 0
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            name, _, fields = (task / "stat").read_text().rpartition(")")
            count += name.endswith("pt_gloo_runloop") and not int(fields.split()[6]) & PF_EXITING
    return count


@contextlib.contextmanager
def strict_teardown():
    """Fail unless the block calls `destroy_process_group`, and that ends gloo's worker threads.

    One that is left aborts the process only when it loses a race with the interpreter's exit.
    """
    # The threads are found in /proc, by a name that torch 2.5 does not give them.
    if sys.platform != "linux" or torch.__version__ < "2.6":
        yield
        return
    destroy, counts = dist.destroy_process_group, []

    def destroy_and_count():
        assert count_gloo_workers(), "gloo's workers were not found by their name"
        destroy()
        counts.append(count_gloo_workers())

    dist.destroy_process_group = destroy_and_count
    gc.disable()  # A collection that happens to run would hide a cycle that holds the group.
    try:
        yield
    finally:
        gc.enable()
        dist.destroy_process_group = destroy
    assert counts == [0], f"gloo workers left after destroy_process_group: {counts}"


if __name__ == "__main__":
    host = "127.0.0.1"
    server = socket.create_server((host, 0))
    port = server.getsockname()[1]
    store = TCPStore(
        host, port, 1, is_master=True, multi_tenant=True, master_listen_fd=server.detach()
    )
    run.main([f"--master-addr={host}", f"--master-port={port}", *sys.argv[1:]])
