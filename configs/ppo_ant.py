"""PPO on Ant-v5."""

from pathrl.configs import Config, load_config


def get_config() -> Config:
    return load_config(
        "ppo_walker2d",
        {
            "env": "Ant-v5",
            "agent.epochs": 6,
            "agent.gamma": 0.98,
            "agent.gae_lambda": 0.8,
            "agent.learning_rate": 3e-4,
            "agent.action_std": 0.3,
        },
    )
