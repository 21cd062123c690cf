"""From JSON Lines to a data set, to blocks of packed documents, to a language model's loss.

Each block holds several whole documents end to end. Position ids start again at each of them, and
`cu_seqlens` keeps attention inside it, so the loss is that of running the documents one by one.
"""

import json
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn

import batchtree as bt

BLOCK, VOCABULARY, WIDTH = 256, 256, 32
LINES_AT_A_TIME = 64
WORDS = ["the", "cat", "dog", "sat", "ran", "on", "a", "mat", "far", "away"]
#: The value of `target` where there is nothing to predict.
IGNORED = -100


def write_corpus(path: Path, documents: int = 200) -> None:
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        for i in range(documents):
            text = " ".join(rng.choice(WORDS, int(rng.pareto(1.5) * 6)))
            print(json.dumps({"id": i, "text": text}), file=file)


def tokenized(line: str) -> dict:
    """A token for each byte. A document must fit a block, so a longer one is cut."""
    record = json.loads(line)
    return {"id": record["id"], "tokens": np.frombuffer(record["text"].encode()[:BLOCK], np.uint8)}


def read_batches(path: Path) -> Iterator[bt.Batch]:
    with path.open() as file:
        while lines := list(islice(file, LINES_AT_A_TIME)):
            yield bt.collate(map(tokenized, lines), ragged="tokens", packed=True)


def as_block(documents: bt.Batch) -> dict[str, torch.Tensor]:
    """`BLOCK` tokens, of which those after `cu_seqlens[-1]` are padding."""
    tokens = bt.apply(torch.Tensor.long, bt.to_torch(bt.to_packed(documents.tokens, length=BLOCK)))
    positions = bt.lists.positions(tokens).values
    # Position 0 is the start of another document, or padding.
    target = torch.where(positions.roll(-1) > 0, tokens.values.roll(-1), IGNORED)
    return {
        "tokens": tokens.values,
        "position_ids": positions,
        "cu_seqlens": tokens.offsets.int(),
        "target": target,
    }


def blocks(dataset: bt.Dataset, epoch: int) -> Iterator[dict[str, torch.Tensor]]:
    for rows in bt.bucket(dataset.lengths("tokens"), BLOCK, padded=False, rng=epoch):
        yield as_block(dataset[rows])


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token = nn.Embedding(VOCABULARY, WIDTH)
        self.position = nn.Embedding(BLOCK, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(
        self, tokens: torch.Tensor, position_ids: torch.Tensor, cu_seqlens: torch.Tensor
    ) -> torch.Tensor:
        x = self.token(tokens) + self.position(position_ids)
        # A kernel for variable lengths takes `cu_seqlens` itself. This mask does the same anywhere.
        document = torch.bucketize(torch.arange(len(tokens)), cu_seqlens, right=True)
        sees = (document[:, None] == document).tril()
        query, key, value = self.qkv(x).chunk(3, dim=-1)
        return self.head(x + nn.functional.scaled_dot_product_attention(query, key, value, sees))


def summed_loss(model: Model, block: dict[str, torch.Tensor]) -> torch.Tensor:
    logits = model(block["tokens"], block["position_ids"], block["cu_seqlens"])
    return nn.functional.cross_entropy(
        logits, block["target"], ignore_index=IGNORED, reduction="sum"
    )


def main(folder: Path) -> None:
    write_corpus(folder / "corpus.jsonl")
    bt.save_dataset(read_batches(folder / "corpus.jsonl"), folder / "corpus")
    dataset = bt.Dataset(folder / "corpus", packed=True)

    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for epoch in range(3):
        total, predicted = 0.0, 0
        for block in blocks(dataset, epoch):
            optimizer.zero_grad()
            loss = summed_loss(model, block)
            (loss / BLOCK).backward()
            optimizer.step()
            total += loss.item()
            predicted += int((block["target"] != IGNORED).sum())
        print(f"Epoch {epoch}: loss {total / predicted:.2f} for each token")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
