"""AWR on Acrobot-v1."""

from pathrl.configs import Config, load_config


def get_config() -> Config:
    return load_config(
        "awr_walker2d",
        {
            "env": "Acrobot-v1",
            "total_steps": 500_000,
            "eval_every": 50_000,
            "eval_episodes": 100,
        },
    )
