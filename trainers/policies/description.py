"""The form in which checkpoints store a policy, apart from the classes that run it.

It is part of the checkpoint format: a change here raises that format's version, and needs a migration.
"""

from collections.abc import Mapping

from ...envs.spaces.base import Spaces
from ...utils.trees import Tree
from .custom_network import UserNetwork
from .features import Scaling
from .policy import Policy, PolicyParams

# By section: each stored key, and the field of `Policy` that holds its value today.
_FIELDS = {
    "inputs": {"clip": "observation_clip", "images": "images", "pixel_scales": "pixel_scales", "keys": "keys"},
    "network": {
        "hidden_sizes": "hidden_sizes",
        "activation": "activation",
        "layer_norm": "layer_norm",
        "memory_size": "memory_size",
        "output_scale": "output_scale",
    },
    "actions": {"greedy": "greedy", "squashed": "squashed", "rescaled": "rescale_actions"},
}


def describe_policy(policy: Policy, params: PolicyParams) -> dict[str, Tree]:
    """Arrays and plain values. Of a user's network there is only the name."""
    sections = {name: {key: getattr(policy, field) for key, field in keys.items()} for name, keys in _FIELDS.items()}
    scaling = params.scaling and {"mean": params.scaling.mean, "std": params.scaling.std}
    arrays = {"network": params.network, "log_std": params.log_std, "scaling": scaling}
    return sections | {
        "spaces": policy.spaces.to_tree(),
        "user_network": policy.own_network and str(policy.own_network),
        "params": arrays | {"explore_rate": params.explore_rate},
    }


def read_policy(stored: Mapping[str, Tree]) -> tuple[Policy, PolicyParams]:
    """The inverse of `describe_policy`. It imports nothing."""
    fields = {field: stored[name][key] for name, keys in _FIELDS.items() for key, field in keys.items()}
    network, arrays = stored["user_network"] and UserNetwork.stored(stored["user_network"]), stored["params"]
    scaling = arrays["scaling"] and Scaling(arrays["scaling"]["mean"], arrays["scaling"]["std"])
    params = PolicyParams(arrays["network"], arrays["log_std"], scaling, arrays["explore_rate"])
    return Policy(Spaces.from_tree(stored["spaces"]), own_network=network, **fields), params
