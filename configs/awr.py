"""The packaged configs of AWR."""

from pathrl.configs import Config, Overrides
from pathrl.trainers.awr import AwrConfig

_LEAN: Overrides = {
    "num_envs": 4,
    "eval_every": 100_000,
    "agent.td_lambda": 0.9,
    "agent.temperature": 1.0,
    "agent.schedule": "linear",
    "agent.learn_std": True,
    "agent.action_std": 0.6,
    # AWR stays close to its buffer's policies, so a short buffer lets it move faster.
    "agent.buffer_size": 16_000,
    "agent.actor_steps": 150,
    "agent.critic_steps": 100,
}
_LOCOMOTION = _LEAN | {
    "agent.anchored": True,
    "agent.temperature": 1.5,
    "agent.weight_clip": 8.0,
    "agent.learning_rate": 7e-4,
    "agent.entropy_bonus": 5e-3,
    "agent.action_bound_weight": 0.1,
    "agent.collect_steps": 2000,
    "agent.buffer_size": 10_000,
    "agent.actor_steps": 60,
    "agent.critic_steps": 60,
    "agent.activation": "tanh",
    "agent.critic_activation": "relu",
    "agent.normalizer_samples": None,
}


def get_config() -> Config:
    """AWR's general defaults; needs --config.env."""
    return Config(
        agent=AwrConfig(
            optimizer="adam",
            learning_rate=1e-3,
            critic_learning_rate=1e-3,
            actor_steps=300,
            temperature=0.5,
            action_std=0.3,
        )
    )


def awr_acrobot() -> Overrides:
    """AWR on Acrobot-v1."""
    return _LEAN | {
        "env": "Acrobot-v1",
        "total_steps": 500_000,
        "eval_every": 50_000,
        "eval_episodes": 100,
        # Until the first swing up, a ReLU critic guesses ever lower values for fast states, and the policy brakes.
        "agent.activation": "tanh",
        "agent.hidden_sizes": (64, 64),
        "agent.normalize_observations": False,
    }


def awr_ant() -> Overrides:
    """AWR on Ant-v5."""
    return _LOCOMOTION | {
        "env": "Ant-v5",
        "num_envs": 2,
        "agent.buffer_size": 6100,
        "agent.hidden_sizes": (64, 64),
        "agent.critic_activation": None,
        "agent.gamma": 0.98,
        "agent.td_lambda": 0.8,
        "agent.action_std": 0.25,
        "agent.entropy_bonus": 0.01,
        "agent.learning_rate": 4e-4,
        "agent.critic_learning_rate": 5e-4,
        "agent.actor_steps": 48,
        "agent.critic_steps": 48,
        # Rare falls make up most of the advantages' spread. They must count in full, and the rest must still count.
        "agent.temperature": 0.5,
        "agent.weight_clip": 20.0,
    }


def awr_ant_paper() -> Overrides:
    """AWR on Ant-v5 with the authors' own preset, and a clip on the observations."""
    return awr_halfcheetah_paper() | {
        "env": "Ant-v5",
        # Rare contact forces reach the network at up to 100 standard deviations, and unclipped SGD then diverges.
        "agent.observation_clip": 10.0,
        "agent.action_std": 0.2,
    }


def awr_cartpole() -> Overrides:
    """AWR on CartPole-v1."""
    return {
        "env": "CartPole-v1",
        "total_steps": 100_000,
        "eval_every": 10_000,
        "agent.temperature": 0.3,
    }


def awr_halfcheetah() -> Overrides:
    """AWR on HalfCheetah-v5."""
    return _LOCOMOTION | {
        "env": "HalfCheetah-v5",
        "num_envs": 2,
        "agent.buffer_size": 6100,
        "agent.gamma": 0.98,
        "agent.td_lambda": 0.85,
        "agent.action_std": 0.4,
    }


def awr_halfcheetah_paper() -> Overrides:
    """AWR on HalfCheetah-v5 with the authors' own preset: SGD, and a thousand actor steps an epoch."""
    return {
        "env": "HalfCheetah-v5",
        "agent.optimizer": "sgd",
        "agent.learning_rate": 5e-5,
        "agent.critic_learning_rate": 0.01,
        "agent.actor_steps": 1000,
        "agent.temperature": 1.0,
        "agent.action_std": 0.4,
        "agent.observation_clip": None,
        "agent.min_std": 0.01,
        "agent.normalize_returns": False,
    }


def awr_hopper() -> Overrides:
    """AWR on Hopper-v5."""
    return awr_walker2d() | {
        "env": "Hopper-v5",
        "agent.hidden_sizes": (64, 64),
        "agent.action_std": 0.5,
        "agent.entropy_bonus": 2e-3,
        "agent.action_bound_weight": 0.1,
        "agent.td_lambda": 0.93,
        # With a shorter horizon, the hopper trades its balance for speed.
        "agent.gamma": 0.994,
    }


def awr_hopper_paper() -> Overrides:
    """AWR on Hopper-v5 with the authors' own preset."""
    return awr_halfcheetah_paper() | {
        "env": "Hopper-v5",
        "agent.learning_rate": 1e-4,
    }


def awr_lunarlander() -> Overrides:
    """AWR on LunarLander-v3; needs the box2d extra."""
    return _LEAN | {
        "env": "LunarLander-v3",
        "eval_episodes": 20,
        "agent.gamma": 0.995,
        "agent.temperature": 0.7,
        # Without it, many seeds settle on firing an engine after touching down, and never collect the landing's reward.
        "agent.entropy_bonus": 0.02,
    }


def awr_lunarlander_paper() -> Overrides:
    """AWR on LunarLander-v3 with the authors' own preset; needs the box2d extra."""
    return awr_halfcheetah_paper() | {
        "env": "LunarLander-v3",
        "agent.learning_rate": 5e-4,
        "agent.action_l2_weight": 1e-3,
        "agent.normalizer_samples": 100_000,
    }


def awr_offline() -> Overrides:
    """AWR on logged episodes; needs --config.dataset, and --config.env to evaluate or to go on online."""
    return {
        "total_steps": 0,
        "offline_updates": 50,
        "dataset_keep_steps": 50_000,
        # The network of PPO's defaults, so that `init_from` needs no more flags.
        "agent.hidden_sizes": (64, 64),
        "agent.activation": "tanh",
    }


def awr_pendulum() -> Overrides:
    """AWR on Pendulum-v1."""
    return {
        "env": "Pendulum-v1",
        "total_steps": 300_000,
        "eval_episodes": 50,
        "agent.gamma": 0.95,
        "agent.action_std": 0.4,
        "agent.buffer_size": 20_000,
    }


def awr_walker2d() -> Overrides:
    """AWR on Walker2d-v5."""
    return _LOCOMOTION | {
        "env": "Walker2d-v5",
        "agent.gamma": 0.992,
        "agent.temperature": 1.0,
        "agent.learning_rate": 1e-3,
        "agent.entropy_bonus": 3e-3,
        # A mean beyond the bounds acts harder without its noise than it did with it, and the walker then falls.
        "agent.action_bound_weight": 1.0,
    }


def awr_walker2d_paper() -> Overrides:
    """AWR on Walker2d-v5 with the authors' own preset."""
    return awr_halfcheetah_paper() | {
        "env": "Walker2d-v5",
        "agent.learning_rate": 2.5e-5,
    }
