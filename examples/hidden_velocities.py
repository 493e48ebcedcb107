"""Recurrent PPO on CartPole with both velocities hidden, where a policy must remember in order to balance.

Run it with: pathrl --config=examples/hidden_velocities.py
"""

import gymnasium
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

from pathrl import load_config


def make_env():
    env = gymnasium.make("CartPole-v1")
    space = env.observation_space
    return TransformObservation(env, lambda observation: observation[::2], Box(space.low[::2], space.high[::2]))


if "CartPoleNoVelocity-v0" not in gymnasium.registry:
    gymnasium.register("CartPoleNoVelocity-v0", make_env)


def get_config():
    return load_config(
        "ppo",
        {
            "env": "CartPoleNoVelocity-v0",
            "total_steps": 100_000,
            "agent.memory_size": 32,
            "agent.hidden_sizes": [32],
            "agent.batch_size": 256,
            "agent.learning_rate": 3e-3,
            "agent.schedule": "linear",
        },
    )
