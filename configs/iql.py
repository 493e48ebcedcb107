"""The packaged configs of IQL."""

from pathrl.configs import Config, Overrides
from pathrl.trainers.iql import IqlConfig

OFFLINE: Overrides = {"total_steps": 0, "offline_updates": 20_000}


def get_config() -> Config:
    """IQL's general defaults; needs --config.env."""
    return Config(agent=IqlConfig())


def iql_offline() -> Overrides:
    """IQL on logged episodes; needs --config.dataset, and --config.env to evaluate or to go on online."""
    return OFFLINE


def iql_paper() -> Overrides:
    """IQL with the locomotion settings of Kostrikov et al., at a constant rate; needs --config.dataset."""
    return OFFLINE | {
        "offline_updates": 1_000_000,
        "agent.hidden_sizes": (256, 256),
        "agent.critic_hidden_sizes": (256, 256),
        "agent.critic_layer_norm": False,
        "agent.learning_rate": 3e-4,
        "agent.tau": 0.005,
        "agent.multi_step": 1,
        "agent.normalize_observations": False,
        "agent.normalize_returns": False,
        "agent.return_spread": 1000,
    }
