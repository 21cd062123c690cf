"""The same steps in each library's replay buffer, behind the same few calls.

Every buffer starts full. A step's reward is its row in the data, so any result can be checked.
"""

import cpprb
import numpy as np
import tianshou.data as tianshou
from gymnasium import spaces
from stable_baselines3.common import buffers as baselines

import batchtree as bt

CAPACITY, EPISODE = 1_000_000, 200
ALPHA, BETA, EPSILON = 0.6, 0.4, 1e-6
FIELDS = ("obs", "act", "rew", "next_obs", "done")


def steps(count):
    """Five fields, of the sizes of MuJoCo's HalfCheetah."""
    rng, rows = np.random.default_rng(0), np.arange(count)
    obs, act, next_obs = [rng.random((count, size), np.float32) for size in (17, 6, 17)]
    done = rows % EPISODE == EPISODE - 1
    return dict(zip(FIELDS, (obs, act, rows.astype(np.float32), next_obs, done)))


def as_from_gymnasium(data, envs):
    """The first steps' fields. Rewards are a Python float, or a vector environment's float64."""
    obs, act, rew, next_obs, done = [data[key][slice(envs) if envs else 0] for key in FIELDS]
    if envs:
        return obs, act, rew.astype(np.float64), next_obs, done
    return obs, act, float(rew), next_obs, bool(done)


def check_rows(fields, data):
    """The rows of the data that five fields hold. Each must be one whole step."""
    rows = np.asarray(fields[2]).astype(np.int64).reshape(-1)
    for key, values in zip(FIELDS, fields, strict=True):
        expected = data[key][rows]
        assert np.array_equal(np.asarray(values).reshape(expected.shape), expected), key
    return rows


def fields_of(rows):
    return [rows[key] for key in FIELDS]


class Batchtree:
    def __init__(self, data, envs=None, *, prioritized=False):
        rows = bt.Batch(data)
        buf = bt.replay.create(rows[0], len(rows), envs=envs, prioritized=prioritized)
        self.buf = bt.replay.extend(buf, bt.reshape(rows, (-1, envs)) if envs else rows)
        self.rng = np.random.default_rng(0)

    def add(self, obs, act, rew, next_obs, done):
        step = {"obs": obs, "act": act, "rew": rew, "next_obs": next_obs, "done": done}
        self.buf = bt.replay.add(self.buf, step)

    def sample(self, n):
        return bt.replay.sample(self.buf, n, self.rng)

    def sample_and_prioritize(self, n, errors_of):
        drawn = bt.replay.sample(self.buf, n, self.rng, beta=BETA)
        priorities = (errors_of(drawn.rows.rew) + EPSILON) ** ALPHA  # The peers do this inside.
        self.buf = bt.replay.prioritize(self.buf, drawn.id, priorities)
        return drawn

    def fields(self, drawn):
        return fields_of(drawn.rows)

    def held(self):
        return fields_of(bt.replay.contents(self.buf))


class Cpprb:
    def __init__(self, data, envs=None, *, prioritized=False):
        layout = {key: {"shape": x.shape[1:] or 1, "dtype": x.dtype} for key, x in data.items()}
        size = len(data["rew"])
        if prioritized:
            self.buf = cpprb.PrioritizedReplayBuffer(size, layout, alpha=ALPHA, eps=EPSILON)
        else:
            self.buf = cpprb.ReplayBuffer(size, layout)
        self.buf.add(**data)

    def add(self, obs, act, rew, next_obs, done):
        self.buf.add(obs=obs, act=act, rew=rew, next_obs=next_obs, done=done)

    def sample(self, n):
        return self.buf.sample(n)

    def sample_and_prioritize(self, n, errors_of):
        drawn = self.buf.sample(n, beta=BETA)
        self.buf.update_priorities(drawn["indexes"], errors_of(drawn["rew"][:, 0]))
        return drawn

    def fields(self, drawn):
        return fields_of(drawn)

    def held(self):
        return fields_of(self.buf.get_all_transitions())


class Tianshou:
    """It also needs `truncated`, and keeps each episode's return and length."""

    def __init__(self, data, envs=None, *, prioritized=False):
        obs, act, rew, next_obs, done = [data[key].copy() for key in FIELDS]
        self.truncated = np.zeros(envs, bool) if envs else False
        self.buf = full = tianshou.ReplayBuffer.from_data(
            obs, act, rew, done.copy(), np.zeros_like(done), done, next_obs
        )
        if prioritized:
            self.buf = tianshou.PrioritizedReplayBuffer(len(full), ALPHA, BETA)
            self.buf.update(full)
        elif envs:  # It has no bulk add, so this one holds the data but counts as empty.
            self.buf = tianshou.VectorReplayBuffer(len(full), envs)
            self.buf.set_batch(full._meta)

    def add(self, obs, act, rew, next_obs, done):
        step = tianshou.Batch(
            obs=obs, act=act, rew=rew, obs_next=next_obs, terminated=done, truncated=self.truncated
        )
        self.buf.add(step)

    def sample(self, n):
        return self.buf.sample(n)[0]

    def sample_and_prioritize(self, n, errors_of):
        drawn, indices = self.buf.sample(n)
        self.buf.update_weight(indices, errors_of(drawn.rew))
        return drawn

    def fields(self, drawn):
        return [drawn.obs, drawn.act, drawn.rew, drawn.obs_next, drawn.terminated]

    def held(self):
        return self.fields(self.buf)


class Baselines:
    """It checks nothing, has no priorities, and hands out tensors."""

    def __init__(self, data, envs=None):
        obs, act = [spaces.Box(0, 1, data[key].shape[1:]) for key in ("obs", "act")]
        self.buf = baselines.ReplayBuffer(
            len(data["rew"]), obs, act, "cpu", envs or 1, handle_timeout_termination=False
        )
        for key, array in zip(FIELDS, self.held()):  # It has no bulk add.
            array[...] = data[key].reshape(array.shape)
        self.buf.full, self.infos = True, [{}] * (envs or 1)

    def add(self, obs, act, rew, next_obs, done):
        self.buf.add(obs, next_obs, act, rew, done, self.infos)

    def sample(self, n):
        return self.buf.sample(n)

    def fields(self, x):
        return [x.observations, x.actions, x.rewards, x.next_observations, x.dones]

    def held(self):
        return self.fields(self.buf)
