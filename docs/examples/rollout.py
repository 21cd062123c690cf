"""Train a CartPole policy with PPO, from rollouts of a Gymnasium vector environment."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from tqdm import trange

import batchtree as bt

ENVS, STEPS, ROLLOUTS = 16, 128, 80
EPOCHS, MINIBATCH, LEARNING_RATE, CLIP = 10, 512, 1e-3, 0.2
DISCOUNT, TRACE_DECAY = 0.99, 0.95
REWARD_SCALE = 0.05  # So that the critic's targets are small.
RECENT = 32  # The mean return is over this many episodes.


def network(outputs: int) -> nn.Module:
    layers = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    return nn.Sequential(*layers)


class Agent:
    def __init__(self, seed: int = 0, max_episode_steps: int = 500) -> None:
        torch.manual_seed(seed)
        self.rng = np.random.default_rng(seed)
        envs = gym.make_vec("CartPole-v1", ENVS, "sync", max_episode_steps=max_episode_steps)
        self.envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
        self.obs, _ = self.envs.reset(seed=seed)
        self.done = np.zeros(ENVS, bool)
        self.actor, self.critic = network(2), nn.Sequential(network(1), nn.Flatten(-2))
        parameters = [*self.actor.parameters(), *self.critic.parameters()]
        self.optimizer = torch.optim.Adam(parameters, LEARNING_RATE)

    def policy(self, obs: torch.Tensor) -> torch.distributions.Categorical:
        return torch.distributions.Categorical(logits=self.actor(obs))

    @torch.no_grad()
    def collect(self) -> bt.Batch:
        """One rollout, as a Batch of shape [STEPS, ENVS]. Episodes go on from the last rollout."""
        steps = []
        for _ in range(STEPS):
            policy = self.policy(torch.from_numpy(self.obs))
            action = policy.sample()
            next_obs, reward, terminated, truncated, info = self.envs.step(action.numpy())
            step = dict(
                obs=self.obs,
                action=action,
                logp=policy.log_prob(action),
                reward=reward,
                next_obs=next_obs,
                terminated=terminated,
                truncated=truncated,
                # After an episode's end `obs` is its last observation, and this step only resets.
                is_final=self.done,
                info=info,
            )
            steps.append(step)
            self.obs, self.done = next_obs, terminated | truncated
        return bt.to_torch(bt.stack(steps), dtype=torch.float32)

    @torch.no_grad()
    def training_rows(self, rollout: bt.Batch) -> bt.Batch:
        """Every real step as a row, with its advantage by GAE and its target for the critic."""
        value = self.critic(rollout.obs)
        # Only a termination takes the next value away. A time limit does not.
        next_value = torch.where(rollout.terminated, 0, self.critic(rollout.next_obs))
        error = REWARD_SCALE * rollout.reward + DISCOUNT * next_value - value
        goes_on = ~(rollout.terminated | rollout.truncated)
        advantage = bt.discounted_sum(error, DISCOUNT * TRACE_DECAY * goes_on)
        steps = bt.select(rollout, "obs", "action", "logp")
        return bt.update(steps, advantage=advantage, target=value + advantage)[~rollout.is_final]

    def loss(self, batch: bt.Batch) -> torch.Tensor:
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        ratio = (self.policy(batch.obs).log_prob(batch.action) - batch.logp).exp()
        gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
        return 0.5 * ((self.critic(batch.obs) - batch.target) ** 2).mean() - gain.mean()

    def learn(self, rows: bt.Batch, progress: float) -> None:
        self.optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - progress)
        for _ in range(EPOCHS):
            for minibatch in bt.split(rows, MINIBATCH, rng=self.rng, last="merge"):
                self.optimizer.zero_grad()
                self.loss(minibatch).backward()
                self.optimizer.step()


def main(seed: int = 0, rollouts: int = ROLLOUTS) -> None:
    torch.set_num_threads(1)
    agent = Agent(seed)
    returns = []
    for i in (bar := trange(rollouts, desc="rollouts")):
        rollout = agent.collect()
        # `info` has this key only where an episode ended, so it is a Masked.
        if "info.episode" in rollout:
            finished = rollout["info.episode.r"]
            returns += finished[finished.valid].tolist()
            bar.set_postfix(mean_return=f"{np.mean(returns[-RECENT:]):.1f}")
        agent.learn(agent.training_rows(rollout), i / ROLLOUTS)

    print(rollout)
    print(f"Mean return: {np.mean(returns[:RECENT]):.1f} -> {np.mean(returns[-RECENT:]):.1f}")


if __name__ == "__main__":
    main()
