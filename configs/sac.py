"""The packaged configs of SAC."""

from pathrl.configs import Config, Overrides
from pathrl.trainers.sac import SacConfig

MUJOCO: Overrides = {"total_steps": 300_000, "eval_every": 50_000, "agent.warmup_steps": 5000}

_WIDER: Overrides = {"agent.hidden_sizes": (128, 128), "agent.optimizer": "adamw", "agent.weight_decay": 0.02}


def get_config() -> Config:
    """SAC's general defaults; needs --config.env."""
    return Config(agent=SacConfig(schedule="linear"))


def sac_ant() -> Overrides:
    """SAC on Ant-v5; needs the mujoco extra."""
    return (
        MUJOCO
        | _WIDER
        | {
            "env": "Ant-v5",
            "agent.gamma": 0.98,
            "agent.multi_step": 1,
            "agent.learning_rate": 1e-3,
            "agent.alpha": 0.05,
            "agent.entropy_per_action": -0.5,
            "agent.min_std": 0.5,  # most contact forces are nearly always 0
        }
    )


def sac_halfcheetah() -> Overrides:
    """SAC on HalfCheetah-v5; needs the mujoco extra."""
    return (
        MUJOCO
        | _WIDER
        | {
            "env": "HalfCheetah-v5",
            "agent.warmup_steps": 10_000,
            "agent.gradient_steps": 6,
            "agent.multi_step": 1,
            "agent.learning_rate": 1.5e-3,
            "agent.alpha": 1.0,
            "agent.critic_bins": 33,
            "agent.pessimistic": False,
        }
    )


def sac_hopper() -> Overrides:
    """SAC on Hopper-v5; needs the mujoco extra."""
    return MUJOCO | {"env": "Hopper-v5", "agent.alpha": 1.0, "agent.entropy_per_action": 0, "agent.gradient_steps": 5}


def sac_humanoid() -> Overrides:
    """SAC on Humanoid-v5; needs the mujoco extra."""
    return (
        MUJOCO
        | _WIDER
        | {
            "env": "Humanoid-v5",
            "agent.learning_rate": 7e-4,
            "agent.entropy_per_action": 0,
        }
    )


def sac_paper() -> Overrides:
    """SAC with the settings of Haarnoja et al.; needs --config.env."""
    return {
        "agent.hidden_sizes": (256, 256),
        "agent.critic_hidden_sizes": (256, 256),
        "agent.critic_layer_norm": False,
        "agent.learning_rate": 3e-4,
        "agent.schedule": "constant",
        "agent.batch_size": 256,
        "agent.rollout_steps": 1,
        "agent.gradient_steps": 1,
        "agent.actor_period": 1,
        "agent.tau": 0.005,
        "agent.alpha": 1.0,
        "agent.multi_step": 1,
        "agent.normalize_observations": False,
        "agent.normalize_returns": False,
    }


def sac_pendulum() -> Overrides:
    """SAC on Pendulum-v1."""
    return {"env": "Pendulum-v1", "total_steps": 10_000, "eval_every": 2000, "eval_episodes": 50}


def sac_pointmaze() -> Overrides:
    """SAC with hindsight on PointMaze_UMaze-v3; needs the package gymnasium-robotics."""
    return {
        "env": "gymnasium_robotics:PointMaze_UMaze-v3",
        "total_steps": 100_000,
        "eval_every": 25_000,
        "eval_episodes": 50,
        "agent.hindsight": True,
        "agent.gamma": 0.98,
        "agent.gradient_steps": 2,
    }


def sac_walker2d() -> Overrides:
    """SAC on Walker2d-v5; needs the mujoco extra."""
    return MUJOCO | {"env": "Walker2d-v5", "agent.alpha": 1.0, "agent.critic_bins": 33}
