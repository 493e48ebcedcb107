"""The packaged configs of TD3."""

from pathrl.configs import Config, Overrides
from pathrl.configs.sac import MUJOCO
from pathrl.trainers.td3 import Td3Config


def get_config() -> Config:
    """TD3's general defaults; needs --config.env."""
    return Config(agent=Td3Config(schedule="linear"))


def td3_halfcheetah() -> Overrides:
    """TD3 on HalfCheetah-v5; needs the mujoco extra."""
    return MUJOCO | {
        "env": "HalfCheetah-v5",
        "agent.multi_step": 1,
        "agent.gradient_steps": 3,
        "agent.action_std": 0.2,
        "agent.critic_bins": 33,
        "agent.pessimistic": False,
        "agent.invert_gradients": False,
    }


def td3_hopper() -> Overrides:
    """TD3 on Hopper-v5; needs the mujoco extra."""
    return MUJOCO | {
        "env": "Hopper-v5",
        "agent.gamma": 0.995,
        "agent.gradient_steps": 2,
        "agent.action_std": 0.3,
        "agent.critic_bins": 33,
    }


def td3_pendulum() -> Overrides:
    """TD3 on Pendulum-v1."""
    return {"env": "Pendulum-v1", "total_steps": 10_000, "eval_every": 2000, "eval_episodes": 50}
