"""AWR on Hopper-v5, with the environments on two cores."""

from pathrl.configs import Config, load_config


def get_config() -> Config:
    return load_config(
        "awr_hopper",
        {
            "env_workers": 2,
        },
    )
