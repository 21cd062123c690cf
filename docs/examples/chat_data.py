"""Prepare chat data from JSON Lines, and train on it as two ranks would. Stop, and resume.

Filtering, splitting and mixing only make views, so no row is read before its minibatch. An epoch's
minibatches follow from its number, so a checkpoint needs only that and the number of the step.
"""

import json
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

import batchtree as bt

BLOCK, VOCABULARY, WIDTH = 512, 256, 32
RANKS, EPOCHS, LINES_AT_A_TIME = 2, 2, 64
WORDS = ["the", "cat", "dog", "sat", "ran", "on", "a", "mat", "far", "away"]


def write_chats(path: Path, ids: range, *, calls_tools: bool) -> None:
    rng = np.random.default_rng(ids.start)
    with path.open("w") as file:
        for i in ids:
            question = " ".join(rng.choice(WORDS, 1 + int(rng.pareto(1.2) * 6)))
            reply: object = question.upper()
            if calls_tools and i % 2:  # As in real files, content is a string or a list of parts.
                reply = [{"tool": "search", "arguments": {"query": question}}]
            messages = [
                {"role": "user", "content": question},
                {"role": "assistant", "content": reply},
            ]
            print(json.dumps({"id": i, "messages": messages}), file=file)


def tokenized(line: str) -> dict:
    """The chat with a token for each byte, and a flag for each token that the assistant wrote."""
    chat = json.loads(line)
    tokens, is_reply = [], []
    for message in chat["messages"]:
        text = f"{message['role']}: {json.dumps(message['content'])}\n".encode()
        tokens += text
        is_reply += [message["role"] == "assistant"] * len(text)
    return {**chat, "tokens": tokens, "is_reply": is_reply}


def read_batches(path: Path) -> Iterator[bt.Batch]:
    with path.open() as file:
        while lines := list(islice(file, LINES_AT_A_TIME)):
            yield bt.collate(map(tokenized, lines), opaque="messages.content", packed=True)


def prepare(folder: Path) -> tuple[bt.Dataset, bt.Dataset]:
    """The training set, which has each chat with tools twice, and the validation set."""
    training, validation = [], []
    for name, ids, repeats in (("plain", range(200), 1), ("tools", range(1000, 1050), 2)):
        lines = folder / f"{name}.jsonl"
        write_chats(lines, ids, calls_tools=name == "tools")
        bt.save_dataset(read_batches(lines), folder / name)

        chats = bt.drop(bt.Dataset(folder / name, packed=True), "messages")
        chats = bt.shuffle(chats.subset(chats.lengths("tokens") <= BLOCK), rng=0)
        held_out = len(chats) // 10  # Split before repeating, so that no chat is in both sets.
        validation.append(chats.subset(slice(held_out)))
        training += [chats.subset(slice(held_out, None))] * repeats
    return bt.Dataset(training), bt.Dataset(validation)


def loader(dataset: bt.Dataset, epoch: int, rank: int, first_step: int) -> DataLoader:
    """One rank's minibatches from `first_step` on. Each packs whole chats into a block."""
    blocks = bt.bucket(dataset.lengths("tokens"), BLOCK, padded=False, rng=epoch)
    steps = len(blocks) // RANKS  # All ranks must take the same number.
    return DataLoader(dataset, batch_sampler=blocks[rank::RANKS][first_step:steps])


def reply_loss(model: nn.Module, chats: bt.Batch) -> torch.Tensor:
    logits = model(chats.tokens[:, :-1])
    losses = nn.functional.cross_entropy(logits, chats.tokens[:, 1:], reduction="none")
    counts = chats.is_reply[:, 1:]
    return (losses * counts).sum() / counts.sum()


def train(dataset: bt.Dataset, checkpoint: Path, stop_after: int | None = None) -> tuple:
    """Go on from the checkpoint, if there is one. Gives the model, and each minibatch's ids."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-2)
    first_epoch = step = 0
    if checkpoint.exists():
        weights, moments, first_epoch, step = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)

    seen = []
    for epoch in range(first_epoch, EPOCHS):
        # Under torchrun, each process would make its own rank's loader, and DDP take the mean.
        loaders = [loader(dataset, epoch, rank, step) for rank in range(RANKS)]
        for minibatches in zip(*loaders, strict=True):
            optimizer.zero_grad()
            for chats in minibatches:
                (reply_loss(model, chats) / RANKS).backward()
            optimizer.step()
            step += 1
            seen.append([chats.id.tolist() for chats in minibatches])
            if len(seen) == stop_after:
                torch.save((model.state_dict(), optimizer.state_dict(), epoch, step), checkpoint)
                return model, seen
        step = 0
    return model, seen


def main(folder: Path) -> None:
    training, validation = prepare(folder)
    print(training)
    held_out = bt.to_torch(validation[:])
    model, _ = train(training, folder / "checkpoint.pt", stop_after=5)
    print(f"Stopped in mid-epoch, at a validation loss of {reply_loss(model, held_out):.2f}")
    model, _ = train(training, folder / "checkpoint.pt")
    print(f"Resumed, and ended at {reply_loss(model, held_out):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
