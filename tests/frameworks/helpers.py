"""A small model and its data, once with nodes and once with plain tensors as the oracle."""

import numpy as np
import pytest
import torch

import batchtree as bt

IGNORES_LIGHTNINGS_ADVICE = pytest.mark.filterwarnings(
    "ignore:.*does not have many workers", "ignore:.*LeafSpec.*is deprecated"
)
RECORDS = [
    {
        "x": np.array([i / 4, 1], np.float32),
        "name": f"row {i}",
        "items": [np.array([i / 8, j / 2], np.float32) for j in range(i % 3)],
        "target": i / 8 if i % 4 else None,
    }
    for i in range(8)
]


def data():
    """It has a field whose name a method hides, a tuple, strings, a Static and None."""
    b = bt.to_torch(bt.collate(RECORDS), dtype=torch.float32)
    return bt.update(b, pair=(b.x[:, 0], torch.arange(8)), task=bt.Static("fit"), nothing=None)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.encode, self.head = Encoder(), Head()

    def forward(self, batch):
        return self.head(self.encode(batch))


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)

    def forward(self, batch):
        return bt.update(batch, items=bt.apply(self.linear, batch["items"]))


class Head(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 1)

    def forward(self, batch):
        guess = self.linear(batch.x + bt.reduce(batch["items"], "sum"))[:, 0]
        return bt.Batch(error=(batch.target - guess) ** 2, guess=guess)


def loss_of(out):
    return bt.reduce(out.error, "sum", axis=0)


def guess_by_hand(model, record):
    items = torch.tensor(np.array(record["items"], np.float32)).reshape(-1, 2)
    return model.head.linear(torch.tensor(record["x"]) + model.encode.linear(items).sum(0))[0]


def trained_by_hand(minibatches, rate):
    """The model after a step of gradient descent on each list of records."""
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for records in minibatches:
        optimizer.zero_grad()
        labelled = [r for r in records if r["target"] is not None]
        sum((r["target"] - guess_by_hand(model, r)) ** 2 for r in labelled).backward()
        optimizer.step()
    return model


def assert_same_weights(found, expected, tolerance=1e-5):
    start = Model().state_dict()
    for name, weight in expected.state_dict().items():
        assert (weight - start[name]).abs().max() > 4 * tolerance, "the step is too small to see"
        torch.testing.assert_close(found[name].float(), weight, atol=tolerance, rtol=0)
