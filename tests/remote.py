"""A stand-in for a GPU tensor, which counts the times that its values are read on the host."""

import contextlib

import torch

import batchtree as bt

# Each makes the host wait for the device. The last four need a size that depends on values.
READS = {
    *("numpy", "__array__", "cpu", "item", "tolist", "__bool__", "__int__", "__float__"),
    *("__index__", "equal", "nonzero", "masked_select", "unique", "repeat_interleave"),
}
_counters = []


class Remote(torch.Tensor):
    """It says that it is not on the CPU, so the package takes the paths that it takes on a GPU."""

    is_cpu = False

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name = func.__name__
        if name in READS or (name in ("__getitem__", "__setitem__") and _is_read(args[1])):
            for reads in _counters:
                reads.append(name)
        return super().__torch_function__(func, types, args, kwargs)


def _is_read(idx):
    """torch reads an index that is a mask, or one number."""
    parts = idx if isinstance(idx, tuple) else (idx,)
    return any(isinstance(x, Remote) and (x.dtype is torch.bool or not x.ndim) for x in parts)


def remote(tree):
    return bt.tree_map(lambda x: x.as_subclass(Remote), bt.to_torch(tree))


@contextlib.contextmanager
def host_reads():
    """A list, which gains an item for each read within the block."""
    _counters.append([])
    try:
        yield _counters[-1]
    finally:
        _counters.pop()
