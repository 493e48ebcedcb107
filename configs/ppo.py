"""The packaged configs of PPO."""

from pathrl.configs import Config, Overrides
from pathrl.trainers.ppo import PpoConfig

_LOCOMOTION: Overrides = {
    "eval_every": 100_000,
    "agent.batch_size": 256,
    "agent.schedule": "linear",
    "agent.recompute_advantages": True,
    "agent.value_weight": 0.25,
}


def get_config() -> Config:
    """PPO's general defaults; needs --config.env."""
    return Config(num_envs=8, agent=PpoConfig(rollout_steps=256))


def ppo_acrobot() -> Overrides:
    """PPO on Acrobot-v1."""
    return {
        "env": "Acrobot-v1",
        "total_steps": 500_000,
        "eval_episodes": 100,
        "agent.epochs": 10,
        "agent.batch_size": 256,
        "agent.learning_rate": 3e-3,
        "agent.schedule": "linear",
        "agent.gae_lambda": 0.8,
        "agent.entropy_bonus": 0.01,
        "agent.recompute_advantages": True,
    }


def ppo_ant() -> Overrides:
    """PPO on Ant-v5."""
    return _LOCOMOTION | {
        "env": "Ant-v5",
        "agent.epochs": 8,
        "agent.gamma": 0.98,
        "agent.gae_lambda": 0.8,
        "agent.action_std": 0.25,
        "agent.entropy_bonus": 4e-3,
    }


def ppo_breakout_minatar() -> Overrides:
    """PPO on gymnax's Breakout-MinAtar; needs the gymnax extra."""
    return {
        "env": "Breakout-MinAtar",
        "env_backend": "gymnax",
        "num_envs": 64,
        "total_steps": 10_000_000,
        "eval_every": 500_000,
        "eval_episodes": 50,
        "checkpoint_every": 1_000_000,
        "agent.rollout_steps": 128,
        "agent.epochs": 3,
        "agent.batch_size": 1024,
        "agent.learning_rate": 3e-3,
        "agent.schedule": "linear",
        # The game is nearly deterministic: with less, the policy settles on one line of play that ends near 22.
        "agent.entropy_bonus": 0.1,
        "agent.activation": "relu",
        "agent.normalize_observations": False,
        "agent.observation_clip": None,
    }


def ppo_cartpole() -> Overrides:
    """PPO on CartPole-v1."""
    return {
        "env": "CartPole-v1",
        "total_steps": 100_000,
        "eval_every": 10_000,
        "agent.rollout_steps": 128,
    }


def ppo_cartpole_balance() -> Overrides:
    """PPO on Playground's CartpoleBalance; needs the playground extra."""
    return {
        "env": "CartpoleBalance",
        "env_backend": "playground",
        "num_envs": 64,
        "total_steps": 2_000_000,
        "eval_every": 250_000,
        "agent.rollout_steps": 128,
        "agent.epochs": 8,
        "agent.batch_size": 512,
        "agent.learning_rate": 1e-3,
        "agent.schedule": "linear",
        "agent.gamma": 0.995,
        "agent.gae_lambda": 0.98,
        "agent.action_std": 0.3,
    }


def ppo_cartpole_quick() -> Overrides:
    """PPO on CartPole-v1, for a good policy soon."""
    return ppo_cartpole() | {
        "agent.rollout_steps": 64,
        "agent.batch_size": 256,
        "agent.learning_rate": 2e-3,
        "agent.gamma": 0.98,
        "agent.gae_lambda": 0.8,
    }


def ppo_go1_joystick() -> Overrides:
    """PPO on Playground's Go1JoystickFlatTerrain, at Playground's own sizes; needs the playground extra and a GPU."""
    return {
        "env": "Go1JoystickFlatTerrain",
        "env_backend": "playground",
        "domain_randomization": True,
        "num_envs": 8192,
        "total_steps": 200_000_000,
        "eval_episodes": 128,
        "checkpoint_every": 20_000_000,
        "agent.rollout_steps": 20,
        "agent.epochs": 4,
        "agent.batch_size": 5120,
        "agent.gamma": 0.97,
        "agent.entropy_bonus": 0.01,
        "agent.max_grad_norm": 1.0,
        "agent.hidden_sizes": (512, 256, 128),
        "agent.activation": "silu",
        "agent.action_std": 0.5,
    }


def ppo_halfcheetah() -> Overrides:
    """PPO on HalfCheetah-v5."""
    return _LOCOMOTION | {
        "env": "HalfCheetah-v5",
        "agent.hidden_sizes": (128, 64),
        "agent.critic_activation": "relu",
        "agent.learning_rate": 4e-4,
        "agent.gamma": 0.98,
        "agent.gae_lambda": 0.85,
        "agent.action_std": 0.4,
        "agent.entropy_bonus": 4e-3,
    }


def ppo_hopper() -> Overrides:
    """PPO on Hopper-v5."""
    return _LOCOMOTION | {
        "env": "Hopper-v5",
        "agent.critic_activation": "relu",
        "agent.learning_rate": 1e-3,
        # With a shorter horizon, the hopper trades its balance for speed.
        "agent.gamma": 0.995,
        "agent.action_std": 0.5,
        "agent.entropy_bonus": 2e-3,
    }


def ppo_hopper_quick() -> Overrides:
    """PPO on Hopper-v5, for a good policy soon."""
    return _LOCOMOTION | {
        "env": "Hopper-v5",
        "agent.rollout_steps": 128,
        "agent.learning_rate": 1.5e-3,
        "agent.gae_lambda": 0.97,
        # With less noise or a longer horizon, the hopper often learns to stand still first.
        "agent.learn_std": False,
        "agent.action_std": 0.6,
    }


def ppo_inverted_pendulum() -> Overrides:
    """PPO on Brax's inverted pendulum; needs the brax extra."""
    return {
        "env": "inverted_pendulum",
        "env_backend": "brax",
        "num_envs": 32,
        "total_steps": 150_000,
        "eval_every": 10_000,
        "agent.rollout_steps": 64,
        "agent.epochs": 4,
        "agent.batch_size": 256,
        "agent.learning_rate": 1e-3,
        "agent.action_std": 0.3,
    }


def ppo_lunarlander() -> Overrides:
    """PPO on LunarLander-v3; needs the box2d extra."""
    return {
        "env": "LunarLander-v3",
        "num_envs": 16,
        "eval_every": 100_000,
        "eval_episodes": 20,
        "agent.rollout_steps": 128,
        "agent.epochs": 6,
        "agent.batch_size": 256,
        "agent.learning_rate": 1e-3,
        "agent.schedule": "linear",
        "agent.gamma": 0.995,
        "agent.entropy_bonus": 0.01,
    }


def ppo_lunarlander_quick() -> Overrides:
    """PPO on LunarLander-v3, for a good policy soon; needs the box2d extra."""
    return ppo_lunarlander() | {
        "agent.rollout_steps": 64,
        "agent.epochs": 10,
        "agent.learning_rate": 2e-3,
        "agent.gae_lambda": 0.97,
    }


def ppo_pendulum() -> Overrides:
    """PPO on Pendulum-v1."""
    return {
        "env": "Pendulum-v1",
        "total_steps": 300_000,
        "eval_episodes": 50,
        "agent.gamma": 0.95,
        "agent.learning_rate": 1e-3,
        "agent.schedule": "linear",
        "agent.gae_lambda": 0.7,
        "agent.recompute_advantages": True,
        "agent.activation": "relu",
        "agent.learn_std": False,
        "agent.action_std": 0.5,
    }


def ppo_pong() -> Overrides:
    """PPO on Atari's Pong, with the paper's settings; needs the atari extra."""
    return {
        "env": "PongNoFrameskip-v4",
        "total_steps": 10_000_000,
        "eval_every": 250_000,
        "checkpoint_every": 1_000_000,
        "agent.rollout_steps": 128,
        "agent.epochs": 3,
        "agent.batch_size": 256,
        "agent.learning_rate": 2.5e-4,
        "agent.schedule": "linear",
        "agent.clip": 0.1,
        "agent.anneal_clip": True,
        "agent.value_weight": 1.0,
        "agent.entropy_bonus": 0.01,
        "agent.share_network": True,
        "agent.normalize_returns": False,
    }


def ppo_walker2d() -> Overrides:
    """PPO on Walker2d-v5."""
    return _LOCOMOTION | {
        "env": "Walker2d-v5",
        "agent.hidden_sizes": (128, 128),
        "agent.activation": "relu",
        "agent.rollout_steps": 512,
        "agent.epochs": 15,
        "agent.learning_rate": 4e-4,
        "agent.gamma": 0.993,
        "agent.gae_lambda": 0.9,
        "agent.action_std": 0.5,
        "agent.entropy_bonus": 3e-3,
        "agent.action_bound_weight": 1.0,
    }
