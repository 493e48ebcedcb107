"""PPO on Walker2d-v5."""

from pathrl.configs import Config, load_config


def get_config() -> Config:
    return load_config(
        "ppo",
        {
            "env": "Walker2d-v5",
            "eval_every": 100_000,
            "agent.gae_lambda": 0.9,
            "agent.learning_rate": 6e-4,
            "agent.schedule": "linear",
            "agent.batch_size": 256,
            "agent.action_std": 0.6,
            "agent.value_weight": 0.25,
            "agent.recompute_advantages": True,
        },
    )
