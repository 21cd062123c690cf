"""A Ctrl-C at each line of the package that a call runs, in turn."""

import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

import batchtree as bt

PACKAGE = str(Path(bt.__file__).parent)
#: The modules that write into arrays in place.
WRITERS = {"_ring", "_host_ring", "_jax_ring", "_sums", "donate"}
#: These change nothing, and catch no interrupt. `tracing` has decorators that run after a write.
READERS = (str(Path(PACKAGE, "_core")), str(Path(PACKAGE, "_records")))
assert WRITERS.issubset(path.stem for path in Path(PACKAGE).rglob("*.py")), "One was renamed."


def traced(call, at_line, is_watched):
    """Run `call`, and `at_line(code, number)` before each line of the code that is watched."""

    def on_line(frame, event, argument):
        if event == "line":
            at_line(frame.f_code, frame.f_lineno)
        return on_line

    outer = sys.gettrace()
    sys.settrace(lambda frame, event, argument: on_line if is_watched(frame.f_code) else None)
    try:
        call()
    finally:
        sys.settrace(outer)


def interrupt(call, line, visit):
    """Run `call`, with a KeyboardInterrupt as it comes to a line for the so-manieth time."""
    visits = 0

    def at_line(*here):
        nonlocal visits
        if here == line:
            visits += 1
            if visits == visit:
                raise KeyboardInterrupt

    # JAX turns an interrupt into a ValueError while it compares static arguments.
    with pytest.raises((KeyboardInterrupt, ValueError)):
        traced(call, at_line, lambda code: code is line[0])
    assert visits >= visit


def is_in_package(code):
    """But not in a layer that only reads: an interrupt there is one at the line that called it."""
    only_reads = code.co_filename.startswith(READERS) and Path(code.co_filename).stem != "tracing"
    return code.co_filename.startswith(PACKAGE) and not only_reads


def interrupted_at_each_line(make, call):
    """For each line that `call(make())` runs, what it was given, after an interrupt there.

    That is the first time that the line is run. In the files that write, it is also the second time
    and the last, when a loop has written some of the leaves and not the others.
    """
    call(make())  # A first call runs more lines, as it compiles and fills caches.
    visits = Counter()
    traced(partial(call, make()), lambda *line: visits.update([line]), is_in_package)
    for line, count in visits.items():
        writes = Path(line[0].co_filename).stem in WRITERS
        for visit in sorted({1, min(2, count), count}) if writes else [1]:
            given = make()
            interrupt(partial(call, given), line, visit)
            yield given
