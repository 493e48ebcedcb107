"""AWR as a plain PyTorch loop, with the authors' HalfCheetah preset: no maintained library has AWR.

It does the same work as pathrl for each step collected. The last line of stdout is JSON with `steps_per_second`.

Usage: awr_torch.py SETTINGS_JSON
"""

import collections
import json
import math
import sys
import time

import gymnasium
import numpy as np
import torch
from torch import nn

GAMMA, TD_LAMBDA, TEMPERATURE, WEIGHT_CLIP, ACTION_STD = 0.99, 0.95, 1.0, 20.0, 0.4
BUFFER_SIZE, COLLECT_STEPS, BATCH_SIZE, ACTOR_STEPS, CRITIC_STEPS = 50_000, 2048, 256, 1000, 200


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, outputs))


class Awr:
    def __init__(self, env):
        self.env, self.generator = env, np.random.default_rng(0)
        inputs = env.observation_space.shape[0]
        self.actor, self.critic = mlp(inputs, env.action_space.shape[0]), mlp(inputs, 1)
        nn.init.uniform_(self.actor[-1].weight, -0.01, 0.01)
        self.actor_optimizer = torch.optim.SGD(self.actor.parameters(), 5e-5, momentum=0.9)
        self.critic_optimizer = torch.optim.SGD(self.critic.parameters(), 1e-2, momentum=0.9)
        self.paths = collections.deque()
        self.sums, self.mean, self.std = np.zeros((3, inputs)), np.zeros(inputs), np.ones(inputs)

    def inputs(self, observations):
        return torch.from_numpy(((observations - self.mean) / self.std).astype(np.float32))

    @torch.inference_mode()
    def play_episode(self):
        observations, actions, rewards, done = [self.env.reset()[0]], [], [], False
        while not done:
            mean = self.actor(self.inputs(observations[-1])).numpy()
            actions.append(mean + ACTION_STD * self.generator.standard_normal(mean.shape, np.float32))
            observation, reward, terminated, truncated, _ = self.env.step(np.clip(actions[-1], -1, 1))
            observations.append(observation)
            rewards.append(float(reward))
            done = terminated or truncated
        states = np.array(observations)
        self.sums += [np.full_like(self.mean, len(rewards)), states[:-1].sum(0), (states[:-1] ** 2).sum(0)]
        self.paths.append((states, np.array(actions), rewards, terminated))
        while sum(len(path[0]) for path in self.paths) > BUFFER_SIZE:
            self.paths.popleft()
        return len(rewards)

    @torch.no_grad()
    def returns_and_values(self):
        returns, all_values = [], []
        for states, _, rewards, terminated in self.paths:
            values = (self.critic(self.inputs(states))[:, 0] / (1 - GAMMA)).tolist()
            later = values[-1] = 0.0 if terminated else values[-1]
            backwards = []
            for reward, value in zip(reversed(rewards), reversed(values), strict=False):
                later = reward + GAMMA * ((1 - TD_LAMBDA) * value + TD_LAMBDA * later)
                backwards.append(later)
            returns += reversed(backwards)
            all_values += values[:-1]
        return torch.tensor(returns), torch.tensor(all_values)

    def fit(self, optimizer, loss_of, steps, count):
        per_pass = math.ceil(count / BATCH_SIZE)
        for step in range(steps):
            if step % per_pass == 0:
                order = torch.randperm(count).repeat(2)
            optimizer.zero_grad()
            loss_of(order[step % per_pass * BATCH_SIZE :][:BATCH_SIZE]).backward()
            optimizer.step()

    def epoch(self):
        new_steps = 0
        while new_steps < COLLECT_STEPS:
            new_steps += self.play_episode()
        inputs = self.inputs(np.concatenate([path[0][:-1] for path in self.paths]))
        actions = torch.from_numpy(np.concatenate([path[1] for path in self.paths]))
        targets = self.returns_and_values()[0] * (1 - GAMMA)

        def critic_loss(rows):
            return 0.5 * ((self.critic(inputs[rows])[:, 0] - targets[rows]) ** 2).mean()

        def actor_loss(rows):
            means = self.actor(inputs[rows])
            log_probs = -0.5 * (((actions[rows] - means) / ACTION_STD) ** 2).sum(-1)
            return -(weights[rows] * log_probs).mean() + 5 * (torch.relu(means.abs() - 1) ** 2).sum(-1).mean()

        self.fit(self.critic_optimizer, critic_loss, math.ceil(CRITIC_STEPS * new_steps / COLLECT_STEPS), len(inputs))
        advantages = torch.sub(*self.returns_and_values())
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-5)
        weights = (advantages / TEMPERATURE).clamp(max=math.log(WEIGHT_CLIP)).exp()
        self.fit(self.actor_optimizer, actor_loss, math.ceil(ACTOR_STEPS * new_steps / COLLECT_STEPS), len(inputs))
        self.mean = self.sums[1] / self.sums[0]
        self.std = np.maximum(np.sqrt(np.maximum(self.sums[2] / self.sums[0] - self.mean**2, 0)), 0.01)
        return new_steps


def main():
    settings = json.loads(sys.argv[1])
    torch.manual_seed(0)
    env = gymnasium.make(settings["env"])
    env.reset(seed=0)
    learner = Awr(env)
    steps = warm_steps = learner.epoch()
    warm_at = time.perf_counter()
    while steps < settings["total_steps"]:
        steps += learner.epoch()
    print(json.dumps({"steps_per_second": (steps - warm_steps) / (time.perf_counter() - warm_at)}))


if __name__ == "__main__":
    main()
