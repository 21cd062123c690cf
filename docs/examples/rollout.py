"""Train a CartPole policy with PPO, from rollouts of a Gymnasium vector environment."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from tqdm import trange

import batchtree as bt

ENVS, STEPS, ROLLOUTS = 16, 256, 16
EPOCHS, MINIBATCH, DISCOUNT, CLIP = 4, 512, 0.98, 0.2


def collect(envs: gym.vector.VectorEnv, policy: nn.Module, seed: int) -> bt.Batch:
    """One rollout from freshly reset environments, as a Batch of shape [STEPS, ENVS]."""
    obs, _ = envs.reset(seed=seed)
    done = np.zeros(ENVS, bool)
    steps = []
    for _ in range(STEPS):
        with torch.no_grad():
            choice = torch.distributions.Categorical(logits=policy(torch.from_numpy(obs)))
        action = choice.sample()
        next_obs, reward, terminated, truncated, info = envs.step(action.numpy())
        # The step after an episode's end only resets that environment.
        autoreset, done = done, terminated | truncated
        step = bt.Batch(
            obs=obs,
            action=action,
            logp=choice.log_prob(action),
            reward=reward,
            done=done,
            autoreset=autoreset,
            info=info,
        )
        steps.append(step)
        obs = next_obs
    # `info` has the key "episode" only on steps where some episode ended.
    return bt.stack(steps, missing="fill")


def finished_returns(episodes: bt.Ragged) -> np.ndarray:
    """The return of each finished episode, checked against Gymnasium's own statistics."""
    finished = episodes[bt.reduce(episodes["done"], "last")]
    returns = bt.reduce(finished["reward"], "sum")
    reported = bt.reduce(finished["info.episode"], "last")
    np.testing.assert_array_equal(returns, reported.r)
    np.testing.assert_array_equal(finished.lengths, reported.l)
    return returns


def training_steps(episodes: bt.Ragged) -> bt.Batch:
    """Every real step as a float32 row, with its discounted return as the advantage."""
    to_go = bt.lists.cumsum(episodes["reward"], discount=DISCOUNT, reverse=True)
    steps, _ = bt.pack(bt.update(bt.select(episodes, "obs", "action", "logp"), advantage=to_go))
    standardize = bt.at("advantage", lambda x: (x - x.mean()) / x.std())
    return bt.to_torch(standardize(steps), dtype=torch.float32)


def ppo_loss(policy: nn.Module, batch: bt.Batch) -> torch.Tensor:
    logp = torch.distributions.Categorical(logits=policy(batch.obs)).log_prob(batch.action)
    ratio = (logp - batch.logp).exp()
    clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
    return -torch.min(ratio * batch.advantage, clipped * batch.advantage).mean()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    envs = gym.make_vec("CartPole-v1", ENVS, vectorization_mode="sync")
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
    policy = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(policy.parameters(), lr=1e-3)

    means = []
    for i in (progress := trange(ROLLOUTS, desc="rollouts")):
        rollout = collect(envs, policy, seed=i * ENVS)
        episodes = bt.segment(rollout, rollout.done, keep=~rollout.autoreset)
        if rollout.done.any():
            means.append(finished_returns(episodes).mean())
            progress.set_postfix(mean_return=f"{means[-1]:.1f}")

        steps = training_steps(episodes)
        for _ in range(EPOCHS):
            for minibatch in bt.split(steps, MINIBATCH, rng=rng, last="merge"):
                optimizer.zero_grad()
                ppo_loss(policy, minibatch).backward()
                optimizer.step()

    print(episodes)
    print("The episode returns equal Gymnasium's own statistics.")
    print(f"Mean return: {means[0]:.1f} -> {means[-1]:.1f}")


if __name__ == "__main__":
    main()
