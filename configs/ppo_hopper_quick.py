"""PPO on Hopper-v5, on two cores."""

from pathrl.configs import Config, load_config


def get_config() -> Config:
    return load_config(
        "ppo_hopper",
        {
            "env_workers": 2,
        },
    )
