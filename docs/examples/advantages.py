"""Generalized advantage estimation over a [T, N] Batch, with `lax.scan`."""

import jax
import jax.numpy as jnp
import numpy as np

import batchtree as bt

DISCOUNT, TRACE_DECAY = 0.99, 0.95


class Steps(bt.TypedBatch):
    reward: jax.Array
    value: jax.Array
    done: jax.Array


@jax.jit
def with_advantages(steps: Steps, last_value: jax.Array) -> Steps:
    def step_back(later: bt.Batch, step: Steps) -> tuple[bt.Batch, jax.Array]:
        later = bt.clear(later, step.done)  # Nothing flows back across an episode's end.
        error = step.reward + DISCOUNT * later.value - step.value
        advantage = error + DISCOUNT * TRACE_DECAY * later.advantage
        return bt.Batch(value=step.value, advantage=advantage), advantage

    after_last = bt.Batch(value=last_value, advantage=jnp.zeros_like(last_value))
    _, advantage = jax.lax.scan(step_back, after_last, steps, reverse=True)
    return bt.update(steps, advantage=advantage)


def main() -> None:
    rng = np.random.default_rng(0)
    shape = (128, 8)
    rollout = {
        "reward": rng.random(shape),
        "value": rng.random(shape),
        "done": rng.random(shape) < 0.05,
    }
    print(with_advantages(Steps(**bt.to_jax(rollout)), jnp.zeros(shape[1])))


if __name__ == "__main__":
    main()
