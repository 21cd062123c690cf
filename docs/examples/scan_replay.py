"""Q-learning on a corridor, collecting and sampling inside one `lax.scan`."""

import jax
import jax.numpy as jnp

import batchtree as bt
from batchtree import replay

CELLS, ENVS, STEPS, DISCOUNT = 6, 4, 1000, 0.9


def act_and_learn(state: tuple, key: jax.Array) -> tuple[tuple, None]:
    buf, cell, q = state
    act_key, sample_key = jax.random.split(key)

    # A random walk. Action 1 goes right, and reaching the right end pays 1 and ends the episode.
    action = jax.random.randint(act_key, (ENVS,), 0, 2)
    next_cell = jnp.maximum(cell + 2 * action - 1, 0)
    done = next_cell == CELLS
    buf = replay.add(buf, {"cell": cell, "action": action, "done": done})

    sample = replay.sample(buf, 32, sample_key, after=1)
    now, then = sample.rows.values[:, 0], sample.rows.values[:, 1]
    error = jnp.where(now.done, 1, DISCOUNT * q[then.cell].max(1)) - q[now.cell, now.action]
    # At first there is nothing to draw, and the weights are 0.
    q = q.at[now.cell, now.action].add(sample.weight * error / 32)
    return (buf, jnp.where(done, 0, next_cell), q), None


@jax.jit
def train(key: jax.Array) -> jax.Array:
    example = bt.to_jax(bt.record(cell=0, action=0, done=False))
    buf = replay.create(example, 1000, envs=ENVS, ends="done")
    state = buf, jnp.zeros(ENVS, int), jnp.zeros((CELLS, 2))
    (_, _, q), _ = jax.lax.scan(act_and_learn, state, jax.random.split(key, STEPS))
    return q


if __name__ == "__main__":
    print("The value of each cell:", train(jax.random.key(0)).max(1))
