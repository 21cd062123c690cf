"""`python -m tests.benchmarks [section ...]` prints the tables of docs/performance.md.

They come with the project's own targets, and a mark on each miss. The page leaves those out.
"""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version

import torch

from . import compiled, corpus, datasets, files, lists, operations, peers, scaling


def later(name):
    """A section that is imported when it runs, so that its many peers weigh on no other."""
    return lambda: import_module(f".{name}", __package__).run()


SECTIONS = {
    "peers": peers.run,
    "operations": operations.run,
    "lists": lists.run,
    "models": later("models"),
    "packed": later("packed"),
    "memory": later("memory"),
    "first-use": scaling.first_use,
    "large": scaling.large_leaves,
    "growth": scaling.growth,
    "compiled": compiled.run,
    "corpus": corpus.run,
    "files": files.run,
    "minibatches": datasets.minibatches,
    "epochs": datasets.checks_and_windows,
    "datasets": datasets.run,
    "import": scaling.import_time,
    "replay": later("replay"),
    "training": later("training"),
}
PACKAGES = ("numpy", "torch", "jax", "optree", "tianshou", "tensordict", "awkward", "datasets")
PACKAGES += ("cpprb", "torchrl", "flashbax", "stable-baselines3", "polars")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    names = parser.parse_args().sections or SECTIONS
    if not set(names) <= set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}")
    torch.set_num_threads(1)
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()},")
    print(versions)
    for name in names:
        SECTIONS[name]()


main()
