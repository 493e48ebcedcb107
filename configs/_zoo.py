"""Reads an entry of an RL Zoo YAML file as overrides. Nothing in the file is evaluated or imported."""

import ast
import math
import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..envs.make import is_preprocessed_game
from ..trainers.sb3_words import ALL, equivalent_of
from ..utils.errors import InputError, one_line, suggest
from ..utils.io.files import read_text
from ..utils.settings import checked_value, real_number, whole_number
from ._schema import Overrides

# Those of Stable-Baselines3 2.9, under its own names.
_EVERYWHERE = {"policy": "MlpPolicy", "n_envs": 1, "n_timesteps": 10**6, "gamma": 0.99, "normalize": False}
_REPLAYING = {"buffer_size": 10**6, "learning_starts": 100, "gradient_steps": 1, "n_steps": 1, "activation_fn": "ReLU"}
_CONTINUOUS = _REPLAYING | {"batch_size": 256, "tau": 0.005, "train_freq": 1}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {"learning_rate": 3e-4, "n_steps": 2048, "batch_size": 64, "n_epochs": 10, "gae_lambda": 0.95}
    | {"clip_range": 0.2, "ent_coef": 0.0, "vf_coef": 0.5, "max_grad_norm": 0.5, "log_std_init": 0.0}
    | {"net_arch": [64, 64], "activation_fn": "Tanh"},
    "dqn": _REPLAYING
    | {"learning_rate": 1e-4, "batch_size": 32, "tau": 1.0, "train_freq": 4, "target_update_interval": 10_000}
    | {"exploration_fraction": 0.1, "exploration_initial_eps": 1.0, "exploration_final_eps": 0.05}
    | {"max_grad_norm": 10, "net_arch": [64, 64]},
    "sac": _CONTINUOUS | {"learning_rate": 3e-4, "ent_coef": "auto", "net_arch": [256, 256]},
    "td3": _CONTINUOUS
    | {"learning_rate": 1e-3, "policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5}
    | {"noise_std": 0, "net_arch": [400, 300]},
}
# What it always does, and has no name for.
_FIXED: dict[str, Overrides] = {
    "ppo": {},
    "dqn": {"agent.double": False, "agent.huber_delta": 1.0},
    "sac": {"agent.critic_layer_norm": False, "agent.actor_period": 1},
    "td3": {"agent.critic_layer_norm": False, "agent.invert_gradients": False},
}
# Values at which a setting asks for just what pathrl does.
_AS_EVER: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("use_sde", "use_sde_at_warmup", "use_expln"), (False,)),
    "sde_sample_freq": (-1,),
    "noise_type": ("normal",),
    "target_entropy": ("auto",),
}
_WITHOUT_EFFECT = "ortho_init", "optimize_memory_usage", "verbose", "tensorboard_log"
# Their values mean something else than those of our keys.
_UNLIKE = "target_entropy", "lr_schedule", "features_extractor_class", "optimizer_class"
_PLAIN_TYPES = bool, int, float, str, type(None)
_LEAST_STD = 1e-6
_SUFFIXES = ".yml", ".yaml"


def is_zoo_file(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def read_entries(path: Path) -> dict[str, Any]:
    import yaml  # most runs never need it

    try:
        entries = yaml.safe_load(read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as plain YAML ({one_line(error)[:300]}); correct it") from None
    if not isinstance(entries, dict) or not entries:
        raise InputError(f"{path} has no entries; give each environment's id, with its settings indented below")
    return {str(name): entry for name, entry in entries.items()}


def algorithm_of(path: Path, given: Mapping[str, Any]) -> str:
    named = {*re.split(r"[^a-z0-9]+", path.stem.lower())} & {*ALL}
    algorithm = str(given.get("algorithm") or (named.pop() if len(named) == 1 else "")).lower()
    if algorithm not in ALL:
        raise InputError(f"{path} is not named after one of {', '.join(ALL)}; say which with --config.algorithm")
    return algorithm


def entry_name(entries: Mapping[str, Any], env: str, is_game: bool, path: Path) -> str:
    """As the Zoo chooses, but that another version of the environment comes before the default."""
    env = env.rpartition(":")[2]
    versions = [name for name in entries if env and name.rpartition("-v")[0] == env.rpartition("-v")[0] != ""]
    for name in (env, "atari" if is_game else env, *versions[-1:], "default"):
        if name in entries:
            return name
    fix = suggest(env, entries, "add one, or choose another with --config.env")
    raise InputError(f"{path} has no entry for {env or 'default'!r}; {fix}")


def zoo_overrides(path: Path, given: Mapping[str, Any]) -> tuple[str, str, Overrides, list[str]]:
    """The algorithm, the entry's name, what it amounts to with the overrides `given`, and what has no effect."""
    entries, algorithm, env = read_entries(path), algorithm_of(path, given), str(given.get("env") or "")
    if not (env or given.get("env_fn")):
        raise InputError(f"{path} has an entry for each environment; choose one, as in --config.env={min(entries)}")
    is_game = is_preprocessed_game(env, given.get("env_backend", "gymnasium"), {})
    name = entry_name(entries, env, is_game, path)
    try:
        entry = _Entry(algorithm, entries[name], is_game, given)
    except InputError as error:
        raise InputError(f"{path}, {name}: {error}") from None
    overrides = entry.overrides | dict(given) | {"algorithm": algorithm}
    return algorithm, name, overrides | ({"env": ""} if given.get("env_fn") else {}), entry.notes


def parse_keywords(name: str, value: Any) -> dict[str, Any]:
    """From a mapping, or from Python's spelling of one. A name such as `nn.ReLU` becomes its text."""

    def read(node: ast.expr | None) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="dict"), args=[]) if all(keyword.arg for keyword in node.keywords):
                return {keyword.arg: read(keyword.value) for keyword in node.keywords}
            case ast.Dict():
                return dict(zip(map(read, node.keys), map(read, node.values), strict=True))
            case ast.List() | ast.Tuple():
                return [*map(read, node.elts)]
            case ast.Name() | ast.Attribute():
                return ast.unparse(node)
        return ast.literal_eval(node)  # type: ignore[arg-type]

    try:
        parsed = read(ast.parse(value.strip(), mode="eval").body) if isinstance(value, str) else value
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError(f"{name}={reprlib.repr(value)} is not allowed; write dict(key=value) with plain values")
    return parsed


class _Entry:
    """Each of SB3's words that is more than another name for a key has a method of that name with `read_` before."""

    def __init__(self, algorithm: str, entry: Any, is_game: bool, given: Mapping[str, Any]) -> None:
        if not isinstance(entry, dict):
            raise InputError(f"it is {reprlib.repr(entry)}; indent its settings below it")
        self._algorithm, self._is_game, self._given, self.notes = algorithm, is_game, given, list[str]()
        self._words = _EVERYWHERE | _DEFAULTS[algorithm] | {"frame_stack": 1} | entry
        self._words |= parse_keywords("policy_kwargs", self._words.pop("policy_kwargs", None) or {})
        self.overrides, refusals = _FIXED[algorithm] | {"agent.schedule": "constant"}, list[str]()
        for word, value in self._words.items():
            try:
                self._read(str(word), value)
            except InputError as error:
                refusals.append(str(error).removesuffix("."))
        if refusals:
            raise InputError(". ".join(refusals))

    def _read(self, word: str, value: Any) -> None:
        if (found := equivalent_of(word, self._algorithm)) is None:
            known = [*_EVERYWHERE, *_DEFAULTS[self._algorithm]]
            raise InputError(f"{word[:80]} is unknown to {self._algorithm}; {suggest(word, known, 'remove it')}")
        if value in _AS_EVER.get(word, ()) or (word, value, found.key) == ("target_update_interval", 1, None):
            return
        if word in _WITHOUT_EFFECT:
            self.notes.append(f"{word} has no effect: {found.note}")
            return
        plain = word == found.words[0] and isinstance(value, _PLAIN_TYPES) and word not in _UNLIKE
        special = getattr(self, f"read_{word}", None) if found.key or word == "policy" else None
        settings = special(value) if special else {found.key: value} if found.key and plain else None
        if settings is None:
            fix = f"remove it and set --config.{found.key}" if found.key else found.note
            fix += f" ({found.note})" if found.key and found.note else ""
            raise InputError(f"{word}={reprlib.repr(value)} has no equivalent; {fix}")
        self.overrides |= settings

    def read_policy(self, name: Any) -> Overrides | None:
        shared = {"agent.share_network": True} if self._algorithm == "ppo" else {}
        known = {"MlpPolicy": {"agent.force_mlp": True}, "CnnPolicy": shared, "MultiInputPolicy": {}}
        return known.get(name) if isinstance(name, str) else None

    def read_learning_rate(self, value: Any) -> Overrides:
        rate, decays = _scheduled("learning_rate", value)
        return {"agent.learning_rate": rate, "agent.schedule": "linear" if decays else "constant"}

    def read_clip_range(self, value: Any) -> Overrides:
        clip, decays = _scheduled("clip_range", value)
        if decays and not _scheduled("learning_rate", self._words["learning_rate"])[1]:
            raise InputError(f"clip_range={value} can only fall with the learning rate; give both lin_, or neither")
        return {"agent.clip": clip, "agent.anneal_clip": decays}

    def read_normalize(self, value: Any) -> Overrides | None:
        both = dict.fromkeys(("norm_obs", "norm_reward"), value is not False)
        own = both | ({} if isinstance(value, bool) else parse_keywords("normalize", value))
        keys = {
            "norm_obs": "normalize_observations",
            "norm_reward": "normalize_returns",
            "clip_obs": "observation_clip",
        }
        return {f"agent.{keys[key]}": setting for key, setting in own.items()} if own.keys() <= keys.keys() else None

    def read_frame_stack(self, value: Any) -> Overrides:
        if not self._is_game:
            return {"env_frame_stack": value}
        return {"env_kwargs.frame_stack": value}

    def read_env_wrapper(self, value: Any) -> Overrides | None:
        if self._given.get("env_fn"):
            self.notes.append("env_wrapper has no effect: env_fn must wrap the environment itself")
        elif self._is_game and value in (wrapper := "stable_baselines3.common.atari_wrappers.AtariWrapper", [wrapper]):
            self.notes.append("AtariWrapper is pathrl's own preprocessing, in which a lost life ends no episode")
        else:
            return None
        return {}

    def read_env_kwargs(self, value: Any) -> Overrides:
        return {"env_kwargs": parse_keywords("env_kwargs", value)}

    def read_net_arch(self, value: Any) -> Overrides | None:
        if self._algorithm == "dqn":
            return {"agent.hidden_sizes": value}
        critic = "vf" if self._algorithm == "ppo" else "qf"
        parts = value if isinstance(value, dict) else {"pi": value, critic: value}
        if parts.keys() != {"pi", critic}:
            return None
        return {"agent.hidden_sizes": parts["pi"], "agent.critic_hidden_sizes": parts[critic]}

    def read_activation_fn(self, value: Any) -> Overrides | None:
        return {"agent.activation": value.rpartition(".")[2].lower()} if isinstance(value, str) else None

    def read_log_std_init(self, value: Any) -> Overrides:
        if value:
            self.notes.append("log_std_init is taken in units where the actions' bounds are -1 and 1")
        return {"agent.action_std": math.exp(real_number("log_std_init", value, least=-20, most=20))}

    def read_train_freq(self, value: Any) -> Overrides | None:
        count, *unit = value if isinstance(value, list) and value else [value]
        return {"agent.rollout_steps": whole_number("train_freq", count, 1)} if unit in ([], ["step"]) else None

    def read_gradient_steps(self, value: Any) -> Overrides:
        if value == -1 and (steps := self.read_train_freq(self._words["train_freq"])):
            envs = whole_number("n_envs", self._given.get("num_envs", self._words["n_envs"]), 1)
            value = steps["agent.rollout_steps"] * envs
        return {"agent.gradient_steps": value}

    def read_ent_coef(self, value: Any) -> Overrides:
        if self._algorithm == "ppo":
            return {"agent.entropy_bonus": value}
        learns = isinstance(value, str) and value.startswith("auto")
        return {"agent.alpha": value.partition("_")[2] or 1.0 if learns else value, "agent.learn_alpha": learns}

    def read_noise_std(self, value: Any) -> Overrides:
        std = real_number("noise_std", value, least=0) * bool(self._words.get("noise_type"))
        return {"agent.action_std": max(std, _LEAST_STD)}

    def read_replay_buffer_class(self, value: Any) -> Overrides | None:
        return {"agent.hindsight": True} if value == "HerReplayBuffer" else None

    def read_replay_buffer_kwargs(self, value: Any) -> Overrides | None:
        own = parse_keywords("replay_buffer_kwargs", value)
        goals = whole_number("n_sampled_goal", own.pop("n_sampled_goal", 4), 1)
        strategy = checked_value("goal_selection_strategy", own.pop("goal_selection_strategy", "future"), str)
        return None if own else {"agent.hindsight_share": goals / (goals + 1), "agent.hindsight_strategy": strategy}


def _scheduled(name: str, value: Any) -> tuple[float, bool]:
    """Where it starts, and whether it falls linearly to 0."""
    decays = isinstance(value, str) and value.startswith("lin_")
    return real_number(name, value.removeprefix("lin_") if decays else value, least=0), decays
