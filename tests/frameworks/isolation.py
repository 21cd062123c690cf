"""Running a cluster, of Ray or of JAX, that can reach nothing but loopback.

Even with usage statistics off, Ray asks the clouds' metadata addresses where it is, unless HOME
holds `ray_bootstrap_config.yaml`. So it gets a HOME with that file, and a network namespace.
"""

import fcntl
import os
import runpy
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
BOOTSTRAP = "ray_bootstrap_config.yaml"
# From <linux/sockios.h> and <net/if.h>.
GET_FLAGS, SET_FLAGS, IS_UP = 0x8913, 0x8914, 1
INTERFACE_REQUEST = struct.Struct("16sH22x")


def unshare():
    """With a namespace for processes too, none of Ray's outlives the script."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    return [
        "unshare",
        *as_root,
        "--net",
        "--uts",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]


def run_with_ray(script, *args):
    """What the script printed, with a cluster running. It must succeed."""
    return run_isolated(__name__, script, *args)


def run_isolated(module, *args):
    """What the module printed. It must call `bring_up_loopback` first, and succeed."""
    try:
        subprocess.run([*unshare(), "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RuntimeError(
            "Nothing was started, as `unshare` cannot make a network namespace here: "
            f"{getattr(error, 'stderr', error)}. Run as root on Linux, or allow user namespaces."
        ) from None
    with tempfile.TemporaryDirectory(prefix="ray") as home:  # Short, as its sockets' paths must be.
        Path(home, BOOTSTRAP).write_text("max_workers: 0\n")
        env = {
            "HOME": home,
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(ROOT),
            "OUTER_NETWORK": network(),
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system: stay on 127.0.0.1.
        }
        command = [*unshare(), sys.executable, "-m", module, *map(str, args)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def network():
    return os.readlink("/proc/self/ns/net")


def flags(name, request=GET_FLAGS, value=0):
    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, request, INTERFACE_REQUEST.pack(name.encode(), value))
    return INTERFACE_REQUEST.unpack(answer)[1]


def bring_up_loopback():
    """Exit, having changed nothing, unless this is the place that `run_isolated` makes."""
    is_new = network() != os.environ.get("OUTER_NETWORK", network())
    if not is_new or any(flags(name) & IS_UP for _, name in socket.if_nameindex()):
        sys.exit("Nothing was started, as this is not a new network namespace. Use run_isolated.")
    if not (Path.home() / BOOTSTRAP).is_file():
        sys.exit(f"Nothing was started, as HOME lacks {BOOTSTRAP}. Use run_isolated.")
    flags("lo", SET_FLAGS, flags("lo") | IS_UP)
    socket.sethostname("localhost")  # JAX's ranks listen on the address of this name.


def main():
    bring_up_loopback()
    import ray

    ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    try:
        sys.argv = sys.argv[1:]
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()
