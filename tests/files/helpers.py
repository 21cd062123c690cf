"""The version 1 file, the classes that it names, and an exact reading of trees."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import batchtree as bt

from ..processes import ROOT

FIXTURE = ROOT / "tests" / "fixtures" / "version1.safetensors"


# The fixture names these two classes by the module that they were in when it was written.
Sides = namedtuple("Sides", ["left", "right"], module="tests.test_files")


class Step(bt.TypedBatch):
    __module__ = "tests.test_files"
    obs: np.ndarray


def exactly(x):
    """A tree as plain values that differ if any class, library, dtype, shape or bit does."""
    if isinstance(x, (bt.Batch, bt.Ragged, bt.Masked, bt.Static)):
        return type(x), [(key, exactly(child)) for key, child in vars(x).items()]
    if isinstance(x, tuple):
        return type(x), [exactly(item) for item in x]
    if isinstance(x, frozenset):
        return frozenset, sorted(repr(exactly(item)) for item in x)
    if isinstance(x, torch.Tensor):
        flat = x.detach().reshape(-1).clone(memory_format=torch.contiguous_format)
        return type(x), x.dtype, x.shape, flat.view(torch.uint8).tolist()
    if isinstance(x, jax.Array):
        is_key = jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
        return "jax", str(x.dtype), exactly(np.asarray(jax.random.key_data(x) if is_key else x))
    if isinstance(x, np.ndarray):
        content = [exactly(item) for item in x.flat] if x.dtype.kind in "OT" else x.tobytes()
        return type(x), repr(x.dtype), x.shape, content
    return type(x), x if type(x) is int else repr(x)
