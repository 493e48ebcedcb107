"""Starts a run from another run's policy."""

from typing import Any

import jax
import numpy as np

from ..utils.errors import InputError
from ..utils.seeding import BLANK_KEY
from .algorithm import AgentConfig, Algorithm, as_arrays
from .policy import TrainedPolicy


def started_from(algorithm: Algorithm, state: Any, source: TrainedPolicy) -> Any:
    """A fresh host `state` that acts as `source` does. InputError, with the settings to change, if it cannot."""
    ours = algorithm.policy
    if algorithm.with_policy is None or source.unpack()[0].greedy != ours.greedy:
        raise InputError("only AWR and PPO can start from a policy, and only from one of AWR or PPO; leave it out")
    theirs, params = source.fitted_to(ours.spaces).unpack()
    normalized = params.scaling is not None
    needed = {}
    if (theirs.images == "cnn") != (ours.images == "cnn"):
        needed["force_mlp"] = theirs.images != "cnn"
    if theirs.images != "cnn":
        needed |= {
            key: getattr(theirs, key)
            for key in ("hidden_sizes", "activation")
            if getattr(theirs, key) != getattr(ours, key)
        }
        if normalized != (algorithm.policy_params(state).scaling is not None):
            needed["normalize_observations"] = normalized
    if needed:
        flags = " ".join(f"--config.agent.{key}={_flag_text(value)}" for key, value in needed.items())
        raise InputError(f"its policy has another network; add {flags}")
    return algorithm.with_policy(state, params)


def require_can_start(config: AgentConfig, algorithm: Algorithm, source: TrainedPolicy) -> None:
    """The same check, with nothing compiled."""
    shapes = jax.eval_shape(algorithm.init, as_arrays(config), BLANK_KEY)
    started_from(algorithm, jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes), source)


def _flag_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
