"""A framework that has moved what we use must not stop the user's import, nor eager work."""

import pytest

from ..processes import run_code

EAGER_WORK = """
    class Step(bt.TypedBatch):
        x: object
    b = convert(Step(x=bt.pad([[1.0, 2.0], [3.0]])))
    print(bt.to_list(bt.cat([b[[1]], b * 2])), bt.reduce(b.x, "max").tolist(), "Ragged" in repr(b))
"""
RESULT = "[{'x': [3.0]}, {'x': [2.0, 4.0]}, {'x': [6.0]}] [2.0, 3.0] True\n"


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_hook_that_fails_warns_and_the_import_goes_on(library):
    start = f"""
    import sys, warnings
    import batchtree as bt
    sys.modules["batchtree._interop.{library}_hooks"] = None  # Importing it now fails.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import {library}
    print(sum("batchtree" in str(warning.message) for warning in caught))
    convert = bt.to_{library}"""
    assert run_code(start + EAGER_WORK) == f"1\n{RESULT}"


def test_eager_work_needs_no_private_function_of_torch():
    start = """
    import warnings
    import torch
    warnings.simplefilter("ignore")
    functorch = torch._C._functorch
    del functorch.is_functorch_wrapped_tensor, functorch.is_gradtrackingtensor
    del torch._C._DisableFuncTorch, torch._C._len_torch_dispatch_stack, torch._subclasses
    del torch.utils._pytree.register_pytree_node, torch.autograd.forward_ad._current_level
    import batchtree as bt
    convert = bt.to_torch"""
    assert run_code(start + EAGER_WORK) == RESULT


def test_an_old_torch_works_eagerly_and_says_what_compiling_needs():
    start = """
    import torch
    torch.__version__ = type(torch.__version__)("2.8.0")
    import batchtree as bt
    try:
        torch.compile(lambda b: b[:1], backend="eager")(bt.to_torch({"x": [1]}))
    except Exception as error:
        print(all(fact in str(error) for fact in ("2.13", "2.8.0", "torch.compile")))
    convert = bt.to_torch"""
    assert run_code(start + EAGER_WORK) == f"True\n{RESULT}"


def test_a_buffer_works_if_torch_cannot_say_whether_its_compiler_is_active():
    # torch 2.5 lacks this function, and making any optimizer imports the compiler.
    code = """
    import torch._dynamo
    vars(torch._C._dynamo.eval_frame).pop("get_eval_frame_callback", None)
    from batchtree import replay
    print(len(replay.add(replay.create({"x": 0}, 4), {"x": 1})))"""
    assert run_code(code) == "1\n"


def test_plain_tensors_compile_on_any_torch():
    # It is for `make test-oldest`: there, the compiler lacks what the patches for nodes need.
    code = """
    import torch
    import batchtree
    print(torch.compile(lambda x, n: torch.cat((x * n, x)), backend="eager")(torch.ones(1), 2))"""
    assert run_code(code) == "tensor([2., 1.])\n"
