"""Flax's structs, modules and serialization, and `jax.export`, which needs flatbuffers."""

import dataclasses
import pickle

import flax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx, serialization

import batchtree as bt

from ..errors import refused
from ..processes import run_code
from ..samples import example


@bt.register
@flax.struct.dataclass
class EnvState:
    position: jax.Array
    limit: int = flax.struct.field(pytree_node=False, default=3)


@bt.register
@dataclasses.dataclass
class Scaled:
    x: jax.Array
    unit: str = dataclasses.field(default="m", metadata={"static": True})


class Step(bt.TypedBatch):
    reward: jax.Array


def everything():
    b = example()
    others = {"step": Step(reward=b.order), "scaled": Scaled(b.order), "nothing": None}
    return bt.to_jax(bt.update(b, others, packed=bt.to_packed(b.tokens)))


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    np.testing.assert_equal(*[list(map(np.asarray, jax.tree.leaves(x))) for x in (found, expected)])


def test_a_struct_keeps_its_type_through_where_in_a_scan():
    def step(state, _):
        moved = state.replace(position=state.position + 1)
        done = moved.position >= state.limit
        return bt.where(done, EnvState(jnp.zeros(2, int)), moved), state.position

    last, seen = jax.lax.scan(step, EnvState(jnp.array([0, 2])), length=4)
    assert (type(last), seen.tolist()) == (EnvState, [[0, 2], [1, 0], [2, 1], [0, 2]])


LISTS = [[1.0, 2.0], [3.0], []]


def test_a_linen_module_has_the_gradients_of_a_loop_over_the_lists():
    class Pooled(linen.Module):
        @linen.compact
        def __call__(self, b):
            layer = linen.Dense(1, bias_init=linen.initializers.ones)
            scores = bt.apply(lambda x: layer(x[..., None])[..., 0], b.x, itemwise=True)
            return bt.reduce(scores**2, "sum")

    def by_hand(params):
        layer = params["params"]["Dense_0"]
        return sum((x * layer["kernel"][0, 0] + layer["bias"][0]) ** 2 for xs in LISTS for x in xs)

    b = bt.to_jax({"x": bt.pad(LISTS)})
    params = Pooled().init(jax.random.key(0), b)
    found = jax.jit(jax.grad(lambda params, b: Pooled().apply(params, b).sum()))(params, b)
    assert bt.allclose(found, jax.grad(by_hand)(params))


def test_an_nnx_model_trains():
    model = nnx.Linear(1, 1, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.sgd(0.1), wrt=nnx.Param)

    @nnx.jit
    def train(model, optimizer, b):
        def loss(model):
            guess = bt.apply(lambda x: model(x[..., None])[..., 0], b.x, itemwise=True)
            return bt.reduce((guess - 2 * b.x) ** 2, "mean", axis=(0, 1))

        optimizer.update(model, nnx.grad(loss)(model))

    for _ in range(300):
        train(model, optimizer, bt.to_jax({"x": bt.pad(LISTS)}))
    assert (model.kernel[0, 0], model.bias[0]) == pytest.approx((2, 0), abs=0.01)


def test_to_bytes_and_back():
    state = {"data": everything(), "env": bt.Batch(state=EnvState(jnp.arange(2)))}
    blank = jax.tree.map(jnp.zeros_like, state)
    restored = serialization.from_bytes(blank, serialization.to_bytes(state))
    assert restored == state
    # As a pickle does, a checkpoint has zeros in all padding that is no fill.
    assert_same(restored, {**state, "data": pickle.loads(pickle.dumps(state["data"]))})


def test_restoring_other_fields_is_refused():
    saved = serialization.to_bytes({"b": bt.Batch(x=[1], y=[2])})
    with refused(ValueError, "'x', 'y'", "./b", "Batch"):
        serialization.from_bytes({"b": bt.Batch(x=[1])}, saved)


def test_flax_may_be_imported_last():
    code = "import batchtree as bt, flax; print(flax.serialization.to_state_dict(bt.Batch(x=[1])))"
    assert run_code(code) == "{'x': array([1])}\n"


def test_an_exported_function_is_serialized_with_every_kind_of_node():
    def fn(b):
        return bt.update(b, total=bt.reduce(b.tokens, "sum"))

    saved = jax.export.export(jax.jit(fn))(everything()).serialize()
    assert_same(jax.export.deserialize(saved).call(everything()), fn(everything()))


def test_exporting_from_shapes_alone_with_any_number_of_rows():
    rows, width = jax.export.symbolic_shape("rows, width")
    shapes = bt.Ragged(
        jax.ShapeDtypeStruct((rows, width), np.float32), jax.ShapeDtypeStruct((rows,), np.int32)
    )
    saved = jax.export.export(jax.jit(lambda r: bt.reduce(r * 2, "sum")))(shapes).serialize()
    assert jax.export.deserialize(saved).call(bt.to_jax(bt.pad(LISTS))).tolist() == [6, 6, 0]


def test_a_class_that_is_defined_again_exports_too():
    for _ in range(2):

        class Again(bt.TypedBatch):
            x: jax.Array

        saved = jax.export.export(jax.jit(lambda b: b))(Again(x=jnp.ones(1))).serialize()
        assert type(jax.export.deserialize(saved).call(Again(x=jnp.ones(1)))) is Again


def test_a_buffer_is_restored_whole_in_memory_of_its_own():
    def empty(capacity=40):
        example = bt.to_jax(bt.collate([{"t": 0, "seen": [1]}])[0])
        return bt.replay.create(example, capacity, ends=[], prioritized=True)

    buf = bt.replay.extend(empty(), {"t": np.arange(50), "seen": [[1]] * 50})
    drawn = bt.replay.sample(buf, 9, rng=0)
    buf = bt.replay.cut(bt.replay.prioritize(buf, drawn.id, drawn.rows.t))
    content = serialization.to_bytes({"buffer": buf})
    restored = serialization.from_bytes({"buffer": empty()}, content)["buffer"]
    both = [bt.replay.add(each, {"t": 50, "seen": []}) for each in (restored, buf)]
    ours, theirs = [bt.replay.sample(each, 30, rng=1, after=1) for each in both]
    assert bt.equal(ours, theirs)
    with refused(ValueError, "buffer", "40", "50"):
        serialization.from_bytes({"buffer": empty(50)}, content)


def test_a_checkpoint_holds_no_absent_value():
    tree = bt.to_jax({"cost": bt.Masked([5, 777], [True, False])})
    restored = serialization.from_bytes(tree, serialization.to_bytes(tree))
    assert restored.cost.values.tolist() == [5, 0]
