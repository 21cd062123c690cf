"""torch's private functions, most of which tell how a tensor is being traced.

Any release of torch may move one. So each is looked up with a fallback, with which eager work
goes on. A *wrapped* tensor is one inside a torch.func transform, such as vmap or grad.
"""

import contextlib
import math
import operator
import re
import sys
from typing import Any

import torch

_OLDEST_COMPILER = "2.13"
_ASSERTION = "aten::_assert_async.msg"


def _lookup(name: str, fallback: Any) -> Any:
    """`torch.<name>`, for a dotted name; `fallback` if this release of torch lacks it."""
    try:
        return operator.attrgetter(name)(torch)
    except AttributeError:
        return fallback


def _always_false(*args: Any) -> bool:
    return False


is_wrapped = _lookup("_C._functorch.is_functorch_wrapped_tensor", _always_false)
are_transforms_active = _lookup("_C._are_functorch_transforms_active", lambda: True)
without_transforms = _lookup("_C._DisableFuncTorch", contextlib.nullcontext)
_is_grad_wrapper = _lookup("_C._functorch.is_gradtrackingtensor", _always_false)
_unwrapped = _lookup("_C._functorch.get_unwrapped", None)
_is_in_old_vmap = _lookup("_C._functorch.is_legacy_batchedtensor", _always_false)
_FAKE_TENSOR = _lookup("_subclasses.FakeTensor", ())
_count_dispatch_modes = _lookup("_C._len_torch_dispatch_stack", _always_false)
_is_jit_tracing = _lookup("_C._is_tracing", _always_false)
_is_key_included = _lookup("_C._dispatch_tls_is_dispatch_key_included", _always_false)
_PRE_DISPATCH = _lookup("_C.DispatchKey.PreDispatch", None)
_frame_callback = _lookup("_C._dynamo.eval_frame.get_eval_frame_callback", lambda: None)
_count_function_modes = _lookup("_C._len_torch_function_stack", lambda: 1)
_dispatch_mode = _lookup("_C._get_dispatch_mode", lambda key: True)
_PROXY = _lookup("_C._TorchDispatchModeKey.PROXY", None)
_FORWARD_AD = _lookup("autograd.forward_ad", None)
_has_kernel = _lookup("_C._dispatch_has_kernel_for_dispatch_key", lambda name, key: True)
_count_storage_users = _lookup("_C._storage_Use_Count", lambda address: 1)
_new_shared = _lookup("UntypedStorage._new_shared", None)


def without_grad_wrappers(x: Any) -> Any:
    """`x` without torch.func.grad's wrappers, which unlike vmap's leave its values readable."""
    while _unwrapped is not None and _is_grad_wrapper(x):
        x = _unwrapped(x)
    return x


def is_fake(x: Any) -> bool:
    """Whether `x` is a tracer's stand-in, with a shape and a device but no values."""
    return isinstance(x, _FAKE_TENSOR)


def is_recording() -> bool:
    """Whether export, make_fx or jit.trace is making a graph, which would freeze a value read."""
    # Each count is a quick test that spares eager work the slower one after it.
    if _count_dispatch_modes() and (_dispatch_mode(_PROXY) or torch.compiler.is_compiling()):
        return True
    if _is_jit_tracing():
        return True
    return bool(_count_function_modes() and _is_key_included(_PRE_DISPATCH))


def is_eager() -> bool:
    """Whether torch is simply running, under no tracer and no transform but autograd."""
    return not (is_compiling() or are_transforms_active() or is_recording() or is_in_forward_mode())


def is_compiling_plainly() -> bool:
    """Whether torch.compile is tracing, with no export or transform: `requires_grad` then holds."""
    return is_compiling() and not _is_exporting_or_transforming()


def _is_exporting_or_transforming() -> bool:
    return bool(torch.compiler.is_exporting() or are_transforms_active())


def is_plain(x: torch.Tensor) -> bool:
    """Whether `x` is an ordinary tensor with values, given that torch `is_eager`."""
    is_ordinary = type(x) is torch.Tensor or type(x) is torch.nn.Parameter
    return is_ordinary and not (x.is_meta or is_wrapped(x) or _is_in_old_vmap(x))


def is_compiler_active() -> bool:
    """Whether torch.compile may trace the frames that this thread starts."""
    return "torch._dynamo" in sys.modules and _frame_callback() is not None


def is_in_forward_mode() -> bool:
    """Whether forward-mode differentiation is on, which `requires_grad` does not show."""
    return bool(getattr(_FORWARD_AD, "_current_level", 0) >= 0)


def empty_shared(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """An uninitialised tensor in memory that other processes can map."""
    if _new_shared is None:  # The public way is slower: it allocates, and then copies.
        return torch.empty(shape, dtype=dtype, device="cpu").share_memory_()  # type: ignore[no-untyped-call, no-any-return]
    storage = _new_shared(math.prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)


def tensors_in_memory_of(x: torch.Tensor) -> int:
    """How many tensors use the storage of `x`; 0 if this torch cannot tell."""
    storage = x.untyped_storage()
    return int(_count_storage_users(storage._cdata)) - 1  # `storage` itself is one of its users.


def assert_none(is_bad: torch.Tensor, message: str) -> torch.Tensor | None:
    """Make the graph raise `message` when it runs, if any flag is true, with no wait for a GPU.

    Returns None, except under `jit.trace`, which drops all that no result depends on. There it
    returns flags that the caller must use. They are all false: a true one raises, by reading out
    of range.
    """
    if not is_compiling() and _is_jit_tracing():
        return is_bad.new_zeros(1)[is_bad.long()[None]][0]
    assert_all(~is_bad, message)
    return None


def assert_all(is_good: torch.Tensor, message: str) -> None:
    """As `assert_none`, for flags that must all be true, but not under `jit.trace`."""
    torch._assert_async(is_good.all(), _as_plain_text(message))


def _as_plain_text(message: str) -> str:
    """The message in printable ASCII, with no double quote or backslash.

    Inductor pastes it into C++ source, where a field's name must not end the string.
    """
    return re.sub(r"[^ !#-\[\]-~]", "_", message.replace('"', "'"))


def _assert_for_all_examples(info: Any, in_dims: Any, is_good: Any, message: str) -> Any:
    """vmap's rule for an assertion: it must hold for every example, and has no output."""
    torch._assert_async(is_good.all(), message)
    return None, None


# torch has no rule of its own for an assertion under vmap.
if not _has_kernel(_ASSERTION, "FuncTorchBatched"):
    torch.library.register_vmap(_ASSERTION, _assert_for_all_examples)


def break_graph(reason: str) -> None:
    torch._dynamo.graph_break(msg=reason)


def _refuse_compiler() -> bool:
    raise RuntimeError(
        f"batchtree cannot run under the compiler of torch {torch.__version__}: torch.compile and "
        f"torch.export need torch {_OLDEST_COMPILER} or later, and a batchtree that knows that "
        "release. Upgrade, or pass the compiled function plain tensors, and call batchtree "
        "outside it."
    )


def is_not_compiling_or_raise() -> bool:
    """`is_compiling` for a compiler that cannot be trusted: False in eager code, or an error."""
    # The compiler would hide an error in code that it traces behind one of its own. So the error
    # comes from a function that is marked, below, to be run and not traced.
    return torch.compiler.is_dynamo_compiling() and _refuse_compiler()


if torch.__version__ >= f"{_OLDEST_COMPILER}.0.dev0":  # It compares as a version.
    is_compiling = torch.compiler.is_dynamo_compiling
else:
    is_compiling = is_not_compiling_or_raise

# torch.compile is to run these while it traces, and take their results for constants.
# `torch.compiler.assume_constant_result` does the same, but imports the compiler, which is slow.
for _run_while_tracing in (_refuse_compiler, _as_plain_text, _is_exporting_or_transforming):
    vars(_run_while_tracing)["_dynamo_marked_constant"] = True
