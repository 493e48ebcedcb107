"""Turns what earlier releases stored into what this one stores. Nothing else knows of older format versions."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...envs.make import is_preprocessed_game
from ...envs.spaces.arrays import ArraySpace, space_leaves
from ...envs.spaces.base import Spaces
from ...utils.io.files import DamagedFile, Format
from ...utils.trees import Tree
from ..policies.policy import seen_space

CHECKPOINT_FORMAT = Format("pathrl checkpoint", 4, unsealed=(rb'{"__metadata__":{"pathrl":"{\"format\"',))  # version 1
RUN_FORMAT = Format("pathrl run", 7)
"""The version of a run's directory as a whole, stamped in its config.json."""

FIRST_VERSION = "first_format_version"
"""The key in config.json of the version that began the run."""

REREAD_DATASET = "reread_dataset"
"""Marks a checkpoint whose dataset's fingerprint is of a reading that may have been corrected since."""

UNSET = object()


class NewDefault(NamedTuple):
    """A command that gave `key` the value `before` gives it `after` from format `version` on."""

    version: int
    key: str
    before: Any
    after: Any
    algorithms: tuple[str, ...] = ()  # or all


NEW_DEFAULTS = [
    NewDefault(2, "eval_every", 50_000, None),
    NewDefault(2, "eval_every", 10_000, None, ("awr",)),  # awr_offline
    NewDefault(2, "offline_eval_every", 10, None),
    NewDefault(2, "env_kwargs.fire", False, UNSET),
    NewDefault(2, "env_kwargs.include_cfrc_ext_in_observation", False, UNSET, ("awr",)),  # awr_ant_paper
    NewDefault(2, "agent.infer_images", False, True),
    NewDefault(2, "agent.min_std", 0.01, None),
    NewDefault(2, "agent.clip_raw_observations", True, False),
    NewDefault(2, "agent.observation_clip", None, 10.0, ("awr",)),
    NewDefault(2, "agent.activation", "relu", "tanh", ("dqn",)),
    NewDefault(2, "agent.normalize_observations", False, True, ("dqn",)),
    NewDefault(2, "agent.normalize_returns", False, True, ("awr", "dqn")),
    NewDefault(3, "env_on_host", True, False),
    NewDefault(4, "env_workers", 0, "auto"),
    NewDefault(4, "agent.frame_stack", 1, None),
    NewDefault(4, "agent.frame_stack", 4, None),  # dqn_pong, and Atari in the Zoo
    NewDefault(4, "agent.actor_keys", [], None),
    NewDefault(7, "agent.invert_gradients", False, True),
]


def defaults_changed_since(stored: dict[str, Any], retuned: Sequence[NewDefault] = ()) -> list[NewDefault]:
    """Those that a run keeps as they were, given its migrated config.json and the `retunings` of its config."""
    first = stored.get(FIRST_VERSION, RUN_FORMAT.version)
    newer = [change for change in (*NEW_DEFAULTS, *retuned) if change.version > first]
    return [change for change in newer if not change.algorithms or stored.get("algorithm") in change.algorithms]


def predates_its_algorithm(stored: dict[str, Any]) -> bool:
    """Whether the run is of a user's own algorithm, whose name a packaged one has taken since."""
    return stored.get(FIRST_VERSION, RUN_FORMAT.version) < 3 and stored.get("algorithm") not in ("awr", "ppo", "dqn")


def failures_are_unmarked(stored: dict[str, Any]) -> bool:
    """Whether the error.txt of a sweep's member may be pathrl's although it does not say so."""
    return stored[FIRST_VERSION] < 2


def migrated_config(values: dict[str, Any]) -> dict[str, Any]:
    """A run's config.json, with each newer setting at the value that gives the behaviour it had."""
    version = values["format_version"]
    steps = {1: _config_to_2, 2: _config_to_3, 3: _config_to_4, 4: _config_to_5, 5: _config_to_6, 6: _config_to_7}
    return {FIRST_VERSION: version} | _migrated(copy.deepcopy(values), version, steps) | RUN_FORMAT.stamp


def migrated_checkpoint(content: dict[str, Any], version: int) -> dict[str, Any]:
    """`content` may be only some of a checkpoint's keys."""
    return _migrated(content, version, {1: _checkpoint_to_2, 2: _checkpoint_to_3, 3: _checkpoint_to_4})


def with_best(latest: dict[str, Any], load_best: Callable[[], dict[str, Any] | None]) -> dict[str, Any]:
    """A run's latest checkpoint. In version 1 it may have no copy of the best."""
    try:
        return latest if "best" in latest else latest | {"best": load_best()}
    except DamagedFile as error:
        warnings.warn(f"the best checkpoint is damaged ({error.reason}); it is chosen anew", stacklevel=2)
        return latest | {"best": None}


def _migrated(content: dict[str, Any], version: int, steps: Mapping[int, Callable[[Any], None]]) -> dict[str, Any]:
    for start, step in steps.items():
        if version <= start:
            step(content)
    return content


def _config_to_2(values: dict[str, Any]) -> None:
    agent, kwargs = values.get("agent"), values.get("env_kwargs")
    if not (isinstance(agent, dict) and isinstance(kwargs, dict)):
        return  # whoever reads the settings says what is wrong with them
    if "normalize_observations" in agent and "normalizer_samples" in agent:
        agent |= _normalizers_of_1(agent["normalize_observations"], agent.get("observation_clip"))
        agent.setdefault("normalize_returns", False)
    elif values.get("algorithm") == "dqn":
        agent |= {"normalize_observations": False, "normalize_returns": False}
    if "force_mlp" in agent or values.get("algorithm") in ("awr", "ppo"):
        agent["infer_images"] = False
    if is_preprocessed_game(str(values.get("env") or ""), values.get("env_backend", "gymnasium"), kwargs):
        kwargs["fire"] = False


def _config_to_3(values: dict[str, Any]) -> None:
    values["env_on_host"] = bool(values.get("dataset"))
    if isinstance(agent := values.get("agent"), dict) and values.get("algorithm") in ("awr", "ppo", "dqn"):
        agent |= {"warmup_fraction": None, "layer_norm": False, "extra_loss": None}
        if values["algorithm"] != "dqn":
            agent["critic_hidden_sizes"] = None


def _config_to_4(values: dict[str, Any]) -> None:
    if isinstance(agent := values.get("agent"), dict) and "normalize_observations" in agent:
        agent["actor_keys"] = []
        if values.get("algorithm") in ("td3", "td3bc") and not values.get("agent_class"):
            agent.pop("saturation_weight", None)  # no release had it


def _config_to_5(values: dict[str, Any]) -> None:
    if isinstance(agent := values.get("agent"), dict) and "actor_init_output_scale" in agent:
        agent["critic_activation"] = None
        agent |= {"anchored": False} if "actor_loss_weight" in agent else {}


def _config_to_6(values: dict[str, Any]) -> None:
    if isinstance(agent := values.get("agent"), dict) and "dual_clip" in agent:
        agent.setdefault("action_bound_weight", None)


def _config_to_7(values: dict[str, Any]) -> None:
    if isinstance(agent := values.get("agent"), dict) and {"target_noise_clip", "pessimistic"} <= agent.keys():
        agent.setdefault("invert_gradients", False)


def _normalizers_of_1(normalizes: bool, clip: float | None) -> dict[str, Any]:
    return {"min_std": 0.01, "observation_clip": clip, "clip_raw_observations": not normalizes and clip is not None}


def _policies(content: dict[str, Any]) -> list[dict[str, Any]]:
    return [holder["policy"] for holder in (content, content.get("best") or {}) if "policy" in holder]


def _checkpoint_to_2(content: dict[str, Any]) -> None:
    for saved in _policies(content):
        saved |= {"env_statistics": None, "longest_episode": 0}
    if "collector" in content:
        content["origin"] = np.zeros(0)
    if "dataset" in content:
        content[REREAD_DATASET] = True
    if "trainer" in content and (policy := content.get("policy")):
        normalizes = policy["params"]["scaling"] is not None
        content["trainer"]["defaults"] = _normalizers_of_1(normalizes, policy["observation_clip"])
        content["trainer"]["defaults"]["infer_images"] = False


def _checkpoint_to_3(content: dict[str, Any]) -> None:
    for policy in _policies(content):
        _policy_to_3(policy)
    if "collector" in content:
        _collector_to_3(content)
    flattens = "policy" in content and _has_nested_image(content["policy"]["spaces"])
    if "trainer" in content and flattens:
        content["trainer"]["defaults"]["force_mlp"] = True
    if "model" in content:
        content["model"]["settings"] |= {"action_masks": False, "clip_rewards": False}
        content["model"]["settings"]["force_mlp"] |= flattens


def _checkpoint_to_4(content: dict[str, Any]) -> None:
    for policy in _policies(content):
        policy["inputs"]["keys"] = None
    if "compiled" in content:
        content["devices"] = 1
    if "trainer" in content:
        content["trainer"].setdefault("defaults", {})["actor_keys"] = ()
    if "model" in content:
        content["model"]["settings"]["actor_keys"] = ()


def _has_nested_image(spaces: Tree) -> bool:
    seen = seen_space(Spaces.from_tree(spaces))
    return not isinstance(seen, ArraySpace) and any(len(leaf.shape) == 3 for leaf in space_leaves(seen))


def _collector_to_3(content: dict[str, Any]) -> None:
    """Until then each kind of store had a collector of its own, which saved it."""
    collector, replay = content["collector"], content.pop("replay", {})
    content["store"] = {key: collector.pop(key) for key in ("buffer", "new_steps", "goal") if key in collector}
    content["store"] |= {key: replay.pop(key) for key in ("sampler", "learned_step") if key in replay}
    content["unlogged"] = replay or None
    if "remote" in collector:
        collector.setdefault("stored", collector["steps"])
        collector["statistics"] = content.get("policy", {}).get("env_statistics")
    else:
        collector |= {"segment": collector.pop("tape"), "segments_used": collector.pop("tapes_used")}
        collector["flushed"] = collector["cursor"] if "due" in collector else 0
        collector.setdefault("earlier", [[] for _ in collector["starts"]])


def _policy_to_3(policy: dict[str, Any]) -> None:
    """Until then a file named the fields of `Policy`, and left out those that were newer than itself."""
    take = policy.pop
    take("use_masks", None)
    inputs = {"clip": take("observation_clip"), "images": take("images", "raw")}
    inputs["pixel_scales"] = take("pixel_scales", None)
    network = {key: take(key) for key in ("hidden_sizes", "activation", "output_scale")}
    network |= {"memory_size": take("memory_size", 0), "layer_norm": False}
    actions = {key: take(key, False) for key in ("greedy", "squashed")} | {"rescaled": take("rescale_actions", True)}
    name, params = take("own_network", None), policy["params"]
    # The oldest headers have no checksum, and a damaged key must not pass for one that is left out.
    unknown = policy.keys() - {"spaces", "params", "env_statistics", "longest_episode"}
    if unknown := unknown | params.keys() - {"network", "log_std", "scaling", "explore_rate"}:
        raise ValueError(f"its policy has the unknown key {min(unknown)!r}")
    params.setdefault("explore_rate", None)
    policy |= {"inputs": inputs, "network": network, "actions": actions, "user_network": name}
