"""The packaged configs of DQN."""

from pathrl.configs import Config, Overrides
from pathrl.trainers.dqn import DqnConfig


def get_config() -> Config:
    """DQN's general defaults; needs --config.env."""
    return Config(agent=DqnConfig(learning_rate=5e-4, batch_size=64, multi_step=3, huber_delta=None, target_period=500))


def dqn_acrobot() -> Overrides:
    """DQN on Acrobot-v1."""
    return {
        "env": "Acrobot-v1",
        "total_steps": 100_000,
        "eval_every": 20_000,
        "eval_episodes": 100,
        # Standardised by the first small swings, fast states look worthless to ReLU, and it may never swing up.
        "agent.normalize_observations": False,
        "agent.hidden_sizes": (128, 128),
        "agent.dueling": True,
        "agent.huber_delta": 1.0,
        "agent.gamma": 0.98,
        "agent.learning_rate": 4e-3,
        "agent.schedule": "linear",
        "agent.batch_size": 128,
        "agent.buffer_size": 50_000,
        "agent.target_period": 250,
    }


def dqn_breakout_minatar() -> Overrides:
    """DQN on gymnax's Breakout-MinAtar; needs the gymnax extra."""
    return {
        "env": "Breakout-MinAtar",
        "env_backend": "gymnax",
        "num_envs": 32,
        "total_steps": 5_000_000,
        "eval_every": 500_000,
        "eval_episodes": 50,
        "checkpoint_every": 1_000_000,
        "agent.activation": "relu",
        "agent.rollout_steps": 1,
        "agent.hidden_sizes": (128, 64),
        "agent.learning_rate": 1e-3,
        "agent.schedule": "linear",
        "agent.batch_size": 128,
        "agent.warmup_steps": 5000,
        "agent.target_period": 8000,
        "agent.final_explore_rate": 0.02,
        "agent.normalize_observations": False,
        "agent.normalize_returns": False,
        "agent.log_every": 32_000,
    }


def dqn_cartpole() -> Overrides:
    """DQN on CartPole-v1."""
    return {
        "env": "CartPole-v1",
        "total_steps": 100_000,
        "eval_every": 10_000,
        "agent.activation": "relu",
        "agent.learning_rate": 3e-3,
        "agent.schedule": "linear",
        "agent.multi_step": 8,
    }


def dqn_lunarlander() -> Overrides:
    """DQN on LunarLander-v3; needs the box2d extra."""
    return {
        "env": "LunarLander-v3",
        "total_steps": 300_000,
        "eval_episodes": 20,
        "agent.activation": "relu",
        "agent.gamma": 0.995,
        "agent.hidden_sizes": (128, 128),
        "agent.learning_rate": 1e-3,
        "agent.schedule": "linear",
        "agent.batch_size": 128,
        "agent.multi_step": 5,
    }


def dqn_pong() -> Overrides:
    """DQN on Atari's Pong; needs the atari extra, and 8 GB for a full buffer."""
    return {
        "env": "PongNoFrameskip-v4",
        "total_steps": 10_000_000,
        "eval_every": 250_000,
        "checkpoint_every": 1_000_000,
        "agent.buffer_size": 1_000_000,
        "agent.warmup_steps": 50_000,
        "agent.learning_rate": 1e-4,
        "agent.adam_epsilon": 1.5e-4,
        "agent.batch_size": 32,
        "agent.huber_delta": 1.0,
        "agent.target_period": 2000,
        "agent.final_explore_rate": 0.01,
        "agent.explore_fraction": 0.025,
        "agent.normalize_returns": False,
        "agent.log_every": 4000,
    }
