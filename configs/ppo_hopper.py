"""PPO on Hopper-v5."""

from pathrl.configs import Config, load_config


def get_config() -> Config:
    return load_config(
        "ppo_walker2d",
        {
            "env": "Hopper-v5",
            "agent.rollout_steps": 128,
            "agent.batch_size": 128,
            "agent.gae_lambda": 0.95,
            "agent.activation": "relu",
            # Learned noise shrinks early, and the hopper then settles for standing still.
            "agent.learn_std": False,
            "agent.action_std": 0.35,
        },
    )
