"""Importing this makes multiprocessing, and so a DataLoader, send nodes with their padding."""

from functools import partial
from multiprocessing.reduction import ForkingPickler

from .. import _backends as backends
from .. import _core as core
from .._backends.dtypes import Array
from .._core import Node
from .._dispatch.pickling import exact_recipe


def _tensor_to_send(x: Array) -> Array:
    """`x`, copied if it is a slice of a larger tensor, all of which torch would send."""
    # A view of shared or GPU memory travels as a handle, and must stay a view. Only a dense
    # tensor can be asked: an error here is lost in the queue's thread, and the loader hangs.
    if backends.TORCH.has_own_storage(x) and x.is_shared():
        return x
    return backends.TORCH.without_spare_storage(x)


def _register(cls: type[Node]) -> None:
    ForkingPickler.register(cls, partial(exact_recipe, prepare_tensor=_tensor_to_send))


core.NODE_CLASSES.add_registrar(_register)
