"""torchrun, listening on loopback alone: `python -m tests.distributed_launcher ARGS`.

Its store would listen on every interface, whatever --master-addr says. It reuses one that is
already on its port in this process, so that one is opened first, on a socket of our own.
"""

import socket
import sys

from torch.distributed import TCPStore, run

if __name__ == "__main__":
    host = "127.0.0.1"
    server = socket.create_server((host, 0))
    port = server.getsockname()[1]
    store = TCPStore(
        host, port, 1, is_master=True, multi_tenant=True, master_listen_fd=server.detach()
    )
    run.main([f"--master-addr={host}", f"--master-port={port}", *sys.argv[1:]])
