"""Makes the same random calls on a buffer and on the model, and holds one to the other."""

import copy
import pickle
from typing import NamedTuple

import jax
import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree import replay

from ..errors import refused
from ..trees import convert, host, library_of, plain, random_tree, snapshot
from .model import Model, fit_their_shares

WIDTH = 3
NUMBER, COUNT, TEXT = ("array", "float32", ()), ("array", "int32", ()), ("text",)
VECTOR = ("array", "float32", (2,))
# The keys that come and go: the schema of each, and what fills it.
INFO = {
    "lives": (COUNT, 0),
    "episode": (("batch", {"r": VECTOR, "l": COUNT}), {"r": [0, 0], "l": 0}),
    "seen": (("ragged", COUNT), []),
    "note": (TEXT, None),
}
NUMERIC_FIELDS = {
    "boxes": ("ragged", ("batch", {"at": VECTOR, "label": ("masked", COUNT)})),
    "goal": ("masked", VECTOR),
    "pair": ("tuple", False, [("array", "uint8", (2, 2)), ("array", "bool", ())]),
    "task": ("static",),
}
EVERY_KIND = ("batch", {**NUMERIC_FIELDS, "name": TEXT})
EVERY_KIND_THAT_TRACES = ("batch", NUMERIC_FIELDS)

JITTED = {
    "add": jax.jit(replay.add, donate_argnums=0),
    "extend": jax.jit(replay.extend),
    "prioritize": jax.jit(replay.prioritize, donate_argnums=0),
    "sample": jax.jit(replay.sample, static_argnames=("n", "before", "after")),
    "cut": jax.jit(replay.cut),
    "get": jax.jit(replay.get, static_argnames="fields"),
    "set": jax.jit(replay.set, donate_argnums=0),
}


class Setup(NamedTuple):
    capacity: int
    envs: int | None = None
    #: Which argument of `create` names the field `last`: "ends", "final", or None for `ends=[]`.
    cut: str | None = None
    prioritized: bool = False
    missing: str = "raise"
    #: The schema of the field `data`.
    data: tuple = VECTOR
    jit: bool = False


class Driver:
    def __init__(self, setup, library, rng):
        self.setup, self.library, self.rng = setup, library, rng
        # JAX compiles each new shape, so there the sizes come from a short list.
        self.few_shapes = library == "jax"
        self.lead = () if setup.envs is None else (setup.envs,)
        self.rows_made = 0
        self.info_keys = ["lives"] if setup.missing == "raise" or rng.random() < 0.5 else []
        self.keys_in_every_step = set(self.info_keys)
        example = self.random_steps((), self.info_keys, library, width=WIDTH)
        self.buf = replay.create(
            example,
            setup.capacity,
            envs=setup.envs,
            prioritized=setup.prioritized,
            missing=setup.missing,
            length=WIDTH,
            **({setup.cut: "last"} if setup.cut else {"ends": []}),
        )
        blanks = {key: INFO[key][1] for key in self.info_keys}
        self.model = Model(blanks, setup.capacity, setup.envs, setup.cut, setup.missing)
        #: The id and serial of every row that was drawn.
        self.drawn = []
        #: What the buffer took or gave, each with a snapshot, and the copies that were left behind.
        self.bystanders, self.copies = [], []

    def function(self, name, *, eager=False):
        return JITTED[name] if self.setup.jit and not eager else getattr(replay, name)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def random_steps(self, lead, info_keys, library, width=None):
        count = int(np.prod(lead))
        serial = np.arange(self.rows_made, self.rows_made + count, dtype=np.int32).reshape(lead)
        self.rows_made += count
        width = WIDTH if self.few_shapes else width

        def field(schema):
            return random_tree(self.rng, schema, lead, library, width=width)

        return {
            "serial": convert(serial, library),
            "last": convert(self.rng.random(lead) < 0.25, library),
            "reward": field(NUMBER),
            "data": field(self.setup.data),
            "info": {key: field(INFO[key][0]) for key in info_keys},
        }

    def next_steps(self, lead):
        """Steps as a user might have them: of any library, and with any keys that are allowed."""
        keys = self.info_keys
        if self.setup.missing != "raise" and self.few_shapes:
            keys = self.pick([[], ["lives", "seen"]])
        elif self.setup.missing != "raise":
            keys = [key for key in INFO if self.rng.random() < 0.3]
        library = "numpy" if self.few_shapes else self.pick([self.library, "numpy", "torch"])
        if self.few_shapes and self.rng.random() < 0.5:
            library = "jax"
        steps = self.random_steps(lead, keys, library)
        if not self.setup.jit and self.rng.random() < 0.3:
            steps["reward"] = host(steps["reward"]).astype(np.float64)
        return steps

    def write(self, name, steps, count):
        tree = bt.record(steps)
        rows = plain(tree, self.lead if name == "add" else (count, *self.lead))
        rows = [rows] if name == "add" else rows
        if name == "add" and not self.lead and not self.setup.jit and self.rng.random() < 0.5:
            steps = {**steps, **{key: steps[key].item() for key in ("serial", "last", "reward")}}
        elif self.setup.jit or self.rng.random() < 0.3:
            steps = tree
        self.watch(tree)
        # Only an eager call can add a key, or a mask.
        keys = set(vars(tree.info))
        has_new_key = not keys <= self.model.blank_info.keys()
        needs_mask = self.setup.missing == "mask" and not self.keys_in_every_step <= keys
        self.buf = self.function(name, eager=has_new_key or needs_mask)(self.buf, steps)
        self.keys_in_every_step &= keys
        blanks = {key: INFO[key][1] for key in keys}
        self.model.extend(rows if self.lead else [[row] for row in rows], blanks)
        assert len(self.buf) == self.buf.size == len(self.model)

    def watch(self, tree):
        if len(self.bystanders) < 12 and self.model.length < 100:
            self.bystanders.append((tree, snapshot(tree)))

    def add(self):
        self.write("add", self.next_steps(self.lead), 1)

    def extend(self, count=None):
        length = self.model.length
        if count is None and self.few_shapes:
            count = self.pick([0, length // 3, length // 3, length // 3, 2 * length + 1])
        elif count is None:
            count = self.pick([0, 1, length, *self.rng.integers([length, length, 3 * length])])
        self.write("extend", self.next_steps((count, *self.lead)), count)

    def draw(self, n, before=None, after=None, beta=1.0, buf=None, seed=None):
        seed = int(self.rng.integers(2**31)) if seed is None else seed
        if self.library == "jax":
            rng = jax.random.key(seed)
        else:
            rng = [seed, np.random.default_rng(seed), torch.Generator().manual_seed(seed)][seed % 3]
        buf = self.buf if buf is None else buf
        return self.function("sample")(buf, n=n, rng=rng, before=before, after=after, beta=beta)

    def sample(self):
        if self.few_shapes:
            n, (before, after) = 16, self.pick([(None, None), (2, 1)])
        else:
            n = self.pick([1, 5, 16])
            before, after = [self.pick([None, None, 0, 1, 3, 9]) for _ in range(2)]
        sides = before, after
        before, after = before or 0, after or 0
        beta = self.pick([0.0, 0.4, 1.0])
        anchors = self.model.anchors(before, after)
        if not anchors and not self.setup.jit:
            with refused(ValueError, "draw"):
                self.draw(n, *sides, beta)
            return
        sample = self.draw(n, *sides, beta)
        if not anchors:
            assert host(sample.weight).tolist() == [0] * n
            self.drawn += [(id, None) for id in host(sample.id)]
            return
        serials = serials_of(sample, before)
        assert set(serials) <= anchors.keys()
        windows = [self.model.window(*anchors[serial], before, after) for serial in serials]
        if sides != (None, None):
            values = plain(sample.rows.values, (n, before + 1 + after))
            assert list(zip(values, host(sample.rows.valid).tolist())) == windows
        else:
            assert plain(sample.rows, (n,)) == [row for (row,), _ in windows]
        assert host(sample.weight).tolist() == pytest.approx(
            self.model.weights(serials, beta), rel=1e-4, abs=0
        )
        numeric = [x for x in bt.tree_leaves(sample) if host(x).dtype != object]
        assert {library_of(x) for x in numeric} == {self.library}
        self.watch(sample)
        self.drawn += zip(host(sample.id), serials)

    def prioritize(self):
        """Sets priorities for ids both fresh and stale, some of them more than once."""
        if not (self.setup.prioritized and self.drawn):
            return
        pool = [self.pick(self.pick([self.drawn[-16:], self.drawn])) for _ in range(12)]
        chosen = [self.pick(pool) for _ in range(16 if self.few_shapes else self.pick([1, 16]))]
        # They grow as the run goes on, so that a stale id often brings the largest so far.
        scale = self.model.largest_priority**0.9
        priorities = self.rng.choice([0, 0, 0.01, 1, 1, 3], len(chosen)) * scale
        priorities *= self.rng.uniform(0.5, 1.5, len(chosen))
        if self.setup.jit:
            priorities[:3] = [np.nan, np.inf, -1]
        self.set_priorities(chosen, priorities)

    def set_priorities(self, drawn, priorities):
        ids, serials = zip(*drawn)
        priorities = np.asarray(priorities, np.float32)
        arguments = convert(np.stack(ids), self.library), convert(priorities, self.library)
        self.buf = self.function("prioritize")(self.buf, *arguments)
        self.model.prioritize(serials, priorities.tolist())

    def cut(self):
        count = self.setup.envs or 1
        mask = self.rng.random(count) < 0.5
        forms = [convert(mask, self.library), None]
        if not self.few_shapes:
            forms += [np.flatnonzero(mask).tolist(), np.flatnonzero(mask) - count]
        envs = self.pick(forms)
        self.buf = self.function("cut")(self.buf, envs)
        self.model.cut_episodes(range(count) if envs is None else np.flatnonzero(mask))

    def some_steps(self):
        """Ids, fresh and stale and repeated; an `offset`; and the model's row for each, or None."""
        pool = [self.pick(self.pick([self.drawn[-16:], self.drawn])) for _ in range(6)]
        ids, serials = zip(*[self.pick(pool) for _ in range(8)])
        offsets = self.rng.choice([0, 1, -1, 2, -3, self.model.length], 8).astype(np.int32)
        offset = convert(offsets, self.library)
        if not self.few_shapes and self.rng.random() < 0.5:
            offsets[:] = offset = int(offsets[0])
        rows = [self.model.find(*pair) for pair in zip(serials, offsets.tolist())]
        return convert(np.stack(ids), self.library), offset, rows

    def get(self):
        if not self.drawn:
            return
        ids, offset, rows = self.some_steps()
        fields = None if self.few_shapes else self.pick([None, ("serial", "data")])
        found = self.function("get")(self.buf, ids, offset, fields=fields)
        rows = [row and self.model.completed(row) for row in rows]
        assert plain(found, (8,)) == [row and {k: row[k] for k in fields or row} for row in rows]
        self.watch(found)

    def set(self):
        if not self.drawn:
            return
        ids, offset, rows = self.some_steps()
        library = "jax" if self.few_shapes else self.pick([self.library, "numpy"])
        keys = (
            ["data"] if self.few_shapes else self.pick([["data"], ["reward"], ["data", "reward"]])
        )
        values = bt.select(bt.record(self.random_steps((8,), [], library)), *keys)
        self.watch(values)
        self.buf = self.function("set")(self.buf, ids, values, offset)
        for row, new in zip(rows, plain(values, (8,))):
            if row is not None:
                row.update(new)
        self.check_contents()

    def episodes(self):
        expected = self.model.episodes()
        if not expected:
            with refused(ValueError, "draw", "episode"):
                replay.episodes(self.buf, 3, 0)
            return
        for episode in plain(replay.episodes(self.buf, 3, self.rng), (3,)):
            assert episode == expected[episode[0]["serial"]]

    def refuse(self):
        """Offers steps with one faulty field, or priorities with one faulty number."""
        if self.setup.prioritized and self.drawn and self.rng.random() < 0.3:
            ids = convert(np.stack([id for id, _ in self.drawn[-2:]]), self.library)
            priorities = np.array([1e6, self.pick([np.nan, np.inf, -1])])[-len(ids) :]
            with refused(ValueError, "`priorities`"):
                replay.prioritize(self.buf, ids, priorities)
            return
        name, lead = self.pick([("add", self.lead), ("extend", (2, *self.lead))])
        faulty = self.pick(list(self.faulty_steps(lead)))
        with pytest.raises((TypeError, ValueError)):
            getattr(replay, name)(self.buf, faulty)
        self.check_contents()

    def faulty_steps(self, lead):
        """Steps that have one fault each, at every field in turn."""
        keys = self.info_keys if self.setup.missing == "raise" else ["lives", "episode"]
        steps = self.random_steps(lead, keys, "numpy", width=WIDTH)
        # A new key may have any type. It must not outlive the refusal.
        known = {key: value for key, value in steps.items() if key != "info"}
        for fields in with_one_fault(known):
            yield {**fields, "info": steps["info"]}
        yield {**steps, "serial": np.full(lead, 0.7)}
        yield {**steps, "serial": np.full(lead, 2**40)}
        if self.setup.missing == "raise":
            yield {**steps, "info": {}}
            yield {**steps, "unknown": steps["reward"]}

    def fork(self, folder):
        """Copies the buffer in one of the four ways, and goes on with either of the two."""
        way = self.pick([copy.copy, copy.deepcopy, pickle, bt.save])
        if way is bt.save:
            bt.save(self.buf, folder / "buffer.safetensors")
            other = bt.load(folder / "buffer.safetensors")
        else:
            other = pickle.loads(pickle.dumps(self.buf)) if way is pickle else way(self.buf)
        if self.model.anchors(0, 0):
            ours, theirs = [self.draw(16, buf=buf, seed=1) for buf in (self.buf, other)]
            # Files and pickles have zeros for padding. A buffer may hold what the step had there.
            read = without_padding if way in (bt.save, pickle) else snapshot
            assert read(ours) == read(theirs)
        if self.rng.random() < 0.7:
            self.buf, other = other, self.buf
            self.model.is_from_file |= way is bt.save
        self.copies = [*self.copies[:1], (other, self.model.contents())]

    def check_contents(self, buf=None, expected=None):
        if buf is None:
            buf, expected = self.buf, self.model.contents()
        assert plain(replay.contents(buf), (len(expected), *self.lead)) == expected

    def check_shares(self, before=0, after=0, n=20_000):
        sample = self.draw(n, before or None, after or None, beta=0.5)
        serials = serials_of(sample, before)
        assert fit_their_shares(serials, self.model.shares(before, after))
        np.testing.assert_allclose(host(sample.weight), self.model.weights(serials, 0.5), 1e-4)

    def run(self, calls, folder):
        actions = {
            self.add: 8,
            self.extend: 3,
            self.sample: 6,
            self.prioritize: 4,
            self.cut: 2,
            self.get: 2,
            self.set: 2,
            self.episodes: 0.3 if self.few_shapes else 1,
            self.refuse: 0.5 if self.few_shapes else 1,
            lambda: self.fork(folder): 0.5 if self.few_shapes else 1,
        }
        odds = np.array(list(actions.values()))
        self.sample()
        for index in self.rng.choice(len(actions), calls, p=odds / odds.sum()):
            list(actions)[index]()
        self.check_contents()
        for buf, expected in self.copies:
            self.check_contents(buf, expected)
        for tree, before in self.bystanders:
            assert snapshot(tree) == before


def without_padding(sample):
    """A sample's values, and the library, dtype and shape of each leaf."""
    types = [(library_of(x), x.dtype, x.shape) for x in bt.tree_leaves(sample)]
    return plain(sample, (len(sample.id),)), types


def serials_of(sample, before=0):
    """Those of a sample's anchors."""
    if isinstance(sample.rows, bt.Masked):
        return host(sample.rows.values.serial)[:, before].tolist()
    return host(sample.rows.serial).tolist()


def with_one_fault(tree):
    """Copies of a NumPy tree, each with a wrong shape, too long a list or another Static."""
    if isinstance(tree, (dict, bt.Batch)):
        fields = tree if isinstance(tree, dict) else vars(tree)
        for key, child in fields.items():
            yield from ({**fields, key: faulty} for faulty in with_one_fault(child))
    elif isinstance(tree, tuple):
        for i, child in enumerate(tree):
            for faulty in with_one_fault(child):
                items = (*tree[:i], faulty, *tree[i + 1 :])
                yield type(tree)(*items) if hasattr(tree, "_fields") else items
    elif isinstance(tree, bt.Ragged):
        full = np.full_like(tree.lengths, WIDTH)  # An empty list may have items of any shape.
        yield from (bt.Ragged(faulty, full) for faulty in with_one_fault(tree.values))
        repeated = bt.tree_map(lambda x: x.take([0] * (WIDTH + 1), tree.lengths.ndim), tree.values)
        yield bt.Ragged(repeated, full + 1)
    elif isinstance(tree, bt.Masked):
        present = np.ones_like(tree.valid)
        yield from (bt.Masked(faulty, present) for faulty in with_one_fault(tree.values))
    elif isinstance(tree, bt.Static):
        yield bt.Static("another task")
    elif tree is not None:
        yield np.stack([tree] * 5, -1)
