"""AWR on Ant-v5 with the authors' own preset."""

from pathrl.configs import Config, load_config


def get_config() -> Config:
    return load_config(
        "awr_halfcheetah_paper",
        {
            "env": "Ant-v5",
            "agent.action_std": 0.2,
        },
    )
