"""Train on several processes, and evaluate on all of their rows.

    torchrun --nnodes 1 --nproc-per-node 2 --master-addr 127.0.0.1 docs/examples/many_hosts.py

On several hosts, run it on each with your own --nnodes, --node-rank and --master-addr.
"""

import gc

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported after init_process_group, it would hold the group for good.
from torch.nn.parallel import DistributedDataParallel

import batchtree as bt


def make_documents(count: int = 101) -> bt.Batch:
    """Token lists, labelled by whether their mean token is high."""
    rng = np.random.default_rng(0)
    lists = [rng.integers(20, size=rng.integers(1, 9)).tolist() for _ in range(count)]
    return bt.collate(
        {"name": f"doc-{i}", "tokens": tokens, "label": float(np.mean(tokens) > 9.5)}
        for i, tokens in enumerate(lists)
    )


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.score = torch.nn.Embedding(20, 1)
        torch.nn.init.zeros_(self.score.weight)

    def forward(self, tokens: bt.Ragged) -> bt.Batch:
        scores = self.score(tokens)[..., 0]
        return bt.Batch(logit=scores.mean(1), scores=scores)


def train_and_evaluate() -> None:
    is_first = dist.get_rank() == 0

    # Only the first rank has the data. Each rank takes its share, padded no wider than it needs.
    documents = bt.distributed.broadcast(make_documents() if is_first else None)
    mine = bt.to_torch(bt.repad(bt.distributed.shard(documents)), dtype=torch.float32)

    model = DistributedDataParallel(Classifier())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2)
    for _ in range(50):
        logit = model(mine.tokens).logit
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logit, mine.label)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    # The shares are uneven and hold strings, and every document is still counted once.
    with torch.no_grad():
        results = bt.distributed.all_gather(bt.merge(mine, model(mine.tokens)))
    if is_first:
        accuracy = ((results.logit > 0) == results.label.bool()).float().mean()
        print(f"{len(results)} documents, {results.name[0]} to {results.name[-1]}")
        print(f"accuracy {accuracy:.2f} on {dist.get_world_size()} ranks")


def main() -> None:
    dist.init_process_group("gloo")
    train_and_evaluate()
    # Gloo's threads stop only if nothing else holds the group, and can abort the exit otherwise.
    # The model holds it, and a reference cycle can keep the model alive, so collect that first.
    gc.collect()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
