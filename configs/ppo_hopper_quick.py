"""PPO on Hopper-v5, for a good policy soon."""

from pathrl.configs import Config, load_config


def get_config() -> Config:
    return load_config(
        "ppo_hopper",
        {
            "agent.batch_size": 256,
            "agent.learning_rate": 1e-3,
            "agent.gamma": 0.995,
            "agent.action_std": 0.5,
        },
    )
