"""One of two ranks, which takes a step under each of torch's parallel wrappers."""

import sys

import torch
import torch.distributed as dist
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import batchtree as bt

from . import helpers

RATE = 0.05


def with_fsdp1(model, dtype):
    precision = fsdp.MixedPrecision(dtype, cast_forward_inputs=True)
    return fsdp.FullyShardedDataParallel(
        model,
        auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([helpers.Encoder, helpers.Head]),
        mixed_precision=precision if dtype else None,
        device_id=torch.device("cpu"),
        use_orig_params=True,
    )


def with_fsdp2(model, dtype):
    policy = fsdp.MixedPrecisionPolicy(dtype, output_dtype=dtype and torch.float32)
    for part in (model.encode, model.head, model):
        fsdp.fully_shard(part, mesh=init_device_mesh("cpu", (2,)), mp_policy=policy)
    return model


def with_ddp(model, dtype):
    return DistributedDataParallel(model, find_unused_parameters=True)


CASES = {
    "fsdp1": (with_fsdp1, None),
    "fsdp1 bfloat16": (with_fsdp1, torch.bfloat16),
    "fsdp2": (with_fsdp2, None),
    "fsdp2 bfloat16": (with_fsdp2, torch.bfloat16),
    "ddp": (with_ddp, None),
}


def weights(wrapped, model):
    if isinstance(wrapped, fsdp.FullyShardedDataParallel):
        with wrapped.summon_full_params(wrapped):
            return {name: x.detach().clone() for name, x in wrapped.named_parameters()}
    whole = {name: getattr(x, "full_tensor", x.clone)() for name, x in model.named_parameters()}
    return {name: x.detach() for name, x in whole.items()}


def train(wrap, dtype):
    model, seen = helpers.Model(), []
    model.head.linear.register_forward_pre_hook(lambda _, args: seen.append(args[0].dtype))
    wrapped = wrap(model, dtype)
    optimizer = torch.optim.SGD(wrapped.parameters(), RATE)
    for batch in bt.chunk(helpers.data(), 2):
        optimizer.zero_grad()
        out = wrapped(bt.distributed.shard(batch))
        (helpers.loss_of(out) * 2).backward()  # The ranks' gradients are averaged.
        optimizer.step()
    return {"weights": weights(wrapped, model), "dtypes": seen, "out": bt.to_numpy(out)}


if __name__ == "__main__":
    dist.init_process_group("gloo")
    results = {name: train(*case) for name, case in CASES.items()}
    if dist.get_rank() == 0:
        torch.save(results, sys.argv[1])
    dist.barrier()
    dist.destroy_process_group()
