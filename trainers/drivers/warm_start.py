"""Starts a run from another run's policy."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ...utils.errors import InputError
from ...utils.seeding import BLANK_KEY
from ..algorithm import AgentConfig, Algorithm, as_arrays
from ..policies.cnn import pixel_scales
from ..policies.policy import PolicyParams
from ..policies.trained_policy import TrainedPolicy

# By whether a policy is greedy, and whether it is squashed.
_KINDS = {(False, False): "AWR, IQL or PPO", (True, False): "DQN", (False, True): "SAC", (True, True): "TD3 or TD3+BC"}


def started_from(
    algorithm: Algorithm,
    state: Any,
    source: TrainedPolicy,
    centred: Callable[[PolicyParams], PolicyParams] = lambda x: x,
) -> Any:
    """A fresh host `state` that acts as `source` does. InputError, with the settings to change, if it cannot."""
    ours, stored = algorithm.policy, source.unpack()[0]
    if algorithm.with_policy is None:
        raise InputError("this algorithm cannot start from a policy; leave it out")
    if (stored.greedy, stored.squashed) != (ours.greedy, ours.squashed):
        raise InputError(
            f"its policy is of {_KINDS[stored.greedy, stored.squashed]}; use that algorithm, or leave it out"
        )
    if (ours.own_network is None) != (stored.own_network is None):
        raise InputError("only one of the two runs has a network of your own; give both the same agent.network")
    theirs, params = source.with_network(ours.own_network).fitted_to(ours.spaces).unpack()
    keys = ["memory_size"] + ["hidden_sizes", "activation", "layer_norm"] * (theirs.images not in ("cnn", "own"))
    needed = {key: getattr(theirs, key) for key in keys if getattr(theirs, key) != getattr(ours, key)}
    inferred = pixel_scales(ours.features.space, infer=True)
    if theirs.keys != ours.keys:
        needed["actor_keys"] = theirs.keys or tuple(theirs.features.space)
    elif theirs.features.scales != ours.features.scales:
        needed["infer_images"] = theirs.features.scales == inferred
    elif theirs.convolves != ours.convolves:
        needed["force_mlp"] = not theirs.convolves
    elif (params.scaling is None) != (algorithm.policy_params(state).scaling is None):
        needed["normalize_observations"] = params.scaling is not None
    if needed:
        flags = " ".join(f"--config.agent.{key}={_flag_text(value)}" for key, value in needed.items())
        raise InputError(f"its policy has another network; add {flags}")
    return algorithm.with_policy(state, centred(params))


def require_can_start(config: AgentConfig, algorithm: Algorithm, source: TrainedPolicy) -> None:
    """The same check, with nothing compiled."""
    shapes = jax.eval_shape(algorithm.init, as_arrays(config), BLANK_KEY)
    started_from(algorithm, jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes), source)


def _flag_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
