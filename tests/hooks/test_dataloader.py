"""torch's DataLoader, with and without workers."""

from functools import partial

import pytest
import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils.pin_memory import pin_memory

import batchtree as bt

from ..trees import rows_of

RECORDS = [{"id": i, "tokens": [i] * (i % 3), "label": i if i % 2 else None} for i in range(6)]


class Row(bt.TypedBatch):
    id: torch.Tensor


# JAX warns of any fork once it has started, and other tests start it.
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_pipeline_as_collate_fn_in_workers(start):
    collate = bt.compose(
        bt.collate, bt.at("id", abs), partial(bt.to_torch, dtype=torch.float32), Row
    )
    loader = DataLoader(
        RECORDS, 4, collate_fn=collate, num_workers=1, multiprocessing_context=start
    )
    batches = list(loader)
    assert [type(b) for b in batches] == [Row, Row]
    assert rows_of(bt.cat(batches)) == RECORDS


@pytest.mark.parametrize("collate_fn", [None, bt.collate])
@pytest.mark.parametrize("as_dataset", [list, lambda b: b], ids=["rows", "batch"])
def test_batches_as_the_dataset(as_dataset, collate_fn):
    generator = torch.Generator().manual_seed(0)
    dataset = as_dataset(bt.collate(RECORDS))
    loader = DataLoader(dataset, 4, shuffle=True, generator=generator, collate_fn=collate_fn)
    joined = bt.cat(loader)
    assert sorted(rows_of(joined), key=lambda row: row["id"]) == RECORDS
    assert isinstance(joined.tokens.lengths, torch.Tensor) == (collate_fn is None)


def test_default_collate_finds_nodes_inside_plain_containers():
    dataset = [({"text": bt.pad(torch.ones(n))}, n) for n in (1, 2)]
    ((inputs, sizes),) = DataLoader(dataset, 2)
    assert (rows_of(inputs["text"]), sizes.tolist()) == ([[1], [1, 1]], [1, 2])


def test_the_loaders_pinning_reaches_every_tensor(monkeypatch):
    # Real pinning needs a GPU; test_cuda covers it.
    pinned = []
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda x: pinned.append(x.clone()) or pinned[-1]
    )
    b = bt.update(bt.to_torch(bt.collate(RECORDS)), pin_memory=["text"] * 6)
    result = pin_memory(b)
    assert result == b
    assert len(pinned) == 5
    assert [id(x) for x in bt.tree_leaves(result) if bt.is_numeric(x)] == [id(x) for x in pinned]
