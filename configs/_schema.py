"""The settings of a run, and overrides of them by dotted key."""

import copy
import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from ..envs.compiled.randomization import Randomizer
from ..trainers.algorithm import AgentConfig
from ..trainers.sb3_words import advice, equivalent_of
from ..utils.errors import InputError, suggest
from ..utils.references import Reference
from ..utils.settings import Settings, setting

HISTORY_KEYS = "extended_at", "earlier_totals", "env_changed_at"
"""What has happened to a run, which the command that goes on with it need not repeat."""

KWARGS_KEYS = "env_kwargs", "eval_env_kwargs"

Overrides: TypeAlias = dict[str, Any]
Backend: TypeAlias = Literal["gymnasium", "gym", "envpool", "gymnax", "brax", "playground"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """A run's settings other than the agent's. Steps are environment steps, summed over the environments."""

    algorithm: str = setting("", "The agent's algorithm; filled in for you.")
    env: str = setting("", "An environment id. `module:Id` first imports the module that registers it.")
    env_fn: str | None = setting(None, "In place of `env`: `module:name` of a function that makes an environment.")
    env_backend: Backend = setting("gymnasium", "The library that has `env`.")
    env_kwargs: dict[str, Any] = setting({}, "Keywords for the environment's constructor, or for `env_fn`.")
    domain_randomization: bool | Randomizer = setting(
        False, "New physics for each training episode of a compiled environment; true for Playground's own."
    )
    eval_env: str = setting("", "An id for evaluation, in place of training's environment.")
    eval_env_fn: str | None = setting(None, "In place of `eval_env`: `module:name` of a function that makes it.")
    eval_env_kwargs: dict[str, Any] | None = setting(
        None, "For evaluation, on top of `env_kwargs`; {} for none at all."
    )
    eval_on_train_env: bool = setting(False, "Evaluate on training's own instances, truncating their open episodes.")
    max_episode_steps: int | None = setting(None, "A time limit, in place of the registered one.", least=1)
    env_frame_stack: int = setting(1, "Each observation is this many of the latest, on a new axis.", least=1, most=1000)
    num_envs: int = setting(1, "Environments stepped together.", least=1, most=2**16)
    env_workers: Literal["auto"] | int = setting(
        "auto", "Processes that step the environments; `auto` uses idle cores where that pays.", least=0, most=1024
    )
    env_timeout: float | None = setting(
        600.0, "Seconds that a reset or a step may take in one of `env_workers`; None for no limit.", above=0
    )
    env_on_host: bool = setting(False, "Step a pure JAX environment from Python, as any other is.")
    action_masks: bool = setting(True, 'Honour the masks that an environment gives as info["action_mask"].')
    seed: int = setting(0, "Decides the whole run.", least=0)
    total_steps: int = setting(1_000_000, "Train until the first update at or past this step.", least=0)
    schedule_steps: int | None = setting(
        None, "Where schedules end; by default at `total_steps`, also once it is raised.", least=1
    )
    eval_every: int | None = setting(
        None, "Steps between evaluations; by default a 20th of all, and 0 for only the last.", least=0
    )
    eval_episodes: int = setting(10, "Episodes in an evaluation; 0 for no evaluation.", least=0, most=10**6)
    checkpoint_every: int = setting(100_000, "Steps between checkpoints; 0 for only the final one.", least=0)
    video: bool = setting(False, "Record an episode of the final policy in the run's videos/.")
    device: Literal["auto", "cpu", "gpu"] = setting("auto", "Where to learn; `auto` keeps small host runs on the CPU.")
    devices: int = setting(1, "Devices that share one run of a compiled environment.", least=1, most=256)
    deterministic: bool = setting(True, "On a GPU, use only kernels that give the same bits every time.")
    dataset: str | None = setting(None, "Logged episodes to learn from: a file, a directory or a Minari id.")
    offline_updates: int = setting(0, "Updates on `dataset` alone, before the first step.", least=0, most=10**9)
    offline_eval_every: int | None = setting(
        None, "Offline updates between evaluations and checkpoints; by default a 20th of all, and 0 for none.", least=0
    )
    dataset_keep_steps: int | None = setting(
        None, "The logged paths leave the buffer evenly, the last by this step; by default they stay.", least=0
    )
    dataset_slots: int = setting(
        200_000, "The most logged states in one update; a larger dataset is sampled anew for each.", least=2, most=2**30
    )
    init_from: str | None = setting(None, "A run's directory, whose latest policy this run starts from.")
    actors: int = setting(0, "Ray actors that collect while this process learns; 0 for none.", least=0, most=10_000)
    max_staleness: int = setting(4, "With actors, paths more versions of the weights old are dropped.", least=0)
    max_queued_steps: int | None = setting(
        None, "Actors wait while this many steps are queued; by default, those between two versions.", least=1
    )

    extended_at: tuple[int, ...] = setting(
        (), "The steps at which `total_steps` was raised; filled in for you.", least=1
    )
    earlier_totals: tuple[int, ...] = setting(
        (), "Where schedules ended until each of them; filled in for you.", least=1
    )
    env_changed_at: tuple[int, ...] = setting(
        (), "The steps of accepted changes of environment; filled in for you.", least=0
    )

    def check(self) -> None:
        if len(self.extended_at) != len(self.earlier_totals) or sorted(self.extended_at) != [*self.extended_at]:
            raise InputError(
                f"extended_at={self.extended_at} does not go with earlier_totals={self.earlier_totals}; "
                "give rising steps and a total for each, or leave both out"
            )
        if self.num_envs % self.devices:
            raise InputError(f"num_envs={self.num_envs} cannot be split over devices={self.devices}; use a multiple")
        if self.eval_on_train_env and self.has_eval_env:
            raise InputError(
                "eval_on_train_env=true leaves no use for eval_env, eval_env_fn or eval_env_kwargs; drop it or them"
            )

    @property
    def fixed_workers(self) -> int:
        """Those that `env_workers` asks for by number."""
        return 0 if self.env_workers == "auto" else self.env_workers

    @property
    def names_env(self) -> bool:
        return bool(self.env or self.env_fn)

    @property
    def has_eval_env(self) -> bool:
        """Whether evaluation's environment differs from training's."""
        return bool(self.eval_env or self.eval_env_fn or self.domain_randomization) or self.eval_env_kwargs is not None

    @property
    def evaluates(self) -> bool:
        return self.names_env and self.eval_episodes > 0

    def total_at(self, step: int) -> int:
        """What `total_steps` was when the run was at `step`."""
        earlier = zip(self.extended_at, self.earlier_totals, strict=True)
        return next((total for until, total in earlier if step < until), self.total_steps)


class AgentClass(Reference):
    key, expected = "agent_class", "a subclass of AgentConfig"
    passed_as = "through its Python config file or script"

    @classmethod
    def converted(cls, value: Any) -> Any:
        if not issubclass(value, AgentConfig):
            raise TypeError(value)
        return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(RunSettings):
    """Everything that decides a run, frozen and checked. Change one with `dataclasses.replace`.

    Args:
        agent: an algorithm's settings, such as a `PpoConfig`.
        packaged: filled in for you, and no setting: the name of the packaged config that this one was made from.
        **settings: the run's own, such as `env`, `seed` and `total_steps`. `pathrl configs NAME` lists them with their
            help.

    Raises:
        InputError: a value is out of range, or does not go with another.

    Examples:
        >>> from pathrl import Config
        >>> from pathrl.trainers.ppo import PpoConfig
        >>> config = Config(env="Acrobot-v1", total_steps=1e5, agent=PpoConfig(rollout_steps=256))
        >>> config.algorithm, config.total_steps
        ('ppo', 100000)
    """

    agent: AgentConfig = dataclasses.field(metadata={"help": "The algorithm's settings."})
    agent_class: AgentClass | None = setting(None, "Where an algorithm of your own is defined; filled in for you.")
    packaged: dataclasses.InitVar[str] = ""  # `replace` carries it along, and nothing stores or compares it

    def __post_init__(self, packaged: str) -> None:
        object.__setattr__(self, "packaged", packaged)
        super().__post_init__()

    def check(self) -> None:
        super().check()
        if self.algorithm not in ("", self.agent.algorithm):
            raise InputError(
                f"algorithm={self.algorithm!r} does not match this config's {self.agent.algorithm} settings; "
                "start from a config of the algorithm you want, such as --config=ppo or --config=awr"
            )
        if not (self.total_steps or self.offline_updates):
            raise InputError("total_steps=0 trains nothing; raise it, or set dataset and offline_updates")
        object.__setattr__(self, "algorithm", self.agent.algorithm)
        if (kind := type(self.agent)) is not (self.agent_class and self.agent_class.given):
            packaged = kind.__module__.startswith("pathrl.trainers.")
            object.__setattr__(self, "agent_class", None if packaged else AgentClass.from_setting(kind))

    @property
    def run_name(self) -> str:
        """A digest of the seed and the agent's settings, which stay the same for as long as the run goes on."""
        unnamed = {key.removeprefix("agent."): None for key in references(self) if key.startswith("agent.")}
        settings = json.dumps([self.seed, as_json(self)["agent"] | unnamed], sort_keys=True)
        return hashlib.sha256(settings.encode()).hexdigest()[:12]


def require_consistent(config: Config) -> None:
    """The checks that must wait for a run, since a config such as `awr_offline` is completed by overrides."""
    if config.has_eval_env and not config.names_env:
        raise InputError("evaluation has an environment and training has none; name it as env or env_fn")
    for reference in references(config).values():
        reference.load()
    if config.offline_updates and (warmup := getattr(config.agent, "warmup_fraction", None)):
        raise InputError(f"agent.warmup_fraction={warmup} would keep the rates at 0 in offline updates; leave it out")
    if config.dataset:
        return
    if config.offline_updates:
        raise InputError(f"offline_updates={config.offline_updates} needs logged episodes; add --config.dataset=FILE")
    if name := config.agent.needs_dataset:
        raise InputError(f"{name} needs logged episodes; add --config.dataset=FILE")


def references(config: Config) -> dict[str, Reference]:
    """The settings that hold a user's code, by dotted key."""
    values = vars(config) | {f"agent.{name}": value for name, value in vars(config.agent).items()}
    return {key: value for key, value in values.items() if isinstance(value, Reference)}


def passed_again(config: Config, saved: Mapping[str, Any]) -> list[str]:
    """The keys at which a run's flat `saved` settings name code that `config` holds, whatever it is now called."""
    return [key for key, code in references(config).items() if code.given is not None and ":" in str(saved.get(key))]


def own_network(config: Config) -> Any:
    return references(config).get("agent.network")


def as_json(config: RunSettings) -> dict[str, Any]:
    return json.loads(json.dumps(dataclasses.asdict(config)))


def value_at(values: Mapping[str, Any], key: str) -> Any:
    """The value of a dotted key in nested config values."""
    return functools.reduce(lambda level, name: level[name], key.split("."), values)


def setting_text(value: Any) -> str:
    """A value as an override would give it."""
    if isinstance(value, list | tuple) and value and all(type(item) is int for item in value):
        return ",".join(map(str, value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | tuple | bool) else str(value)


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested config values by dotted key. `env_kwargs` stays whole: its keys are the user's text."""
    agent = values.get("agent", {})
    if not isinstance(agent, Mapping):
        raise InputError(f"agent={agent!r} is not allowed; set its keys one by one, such as agent.gamma")
    return {k: v for k, v in values.items() if k != "agent"} | {f"agent.{k}": v for k, v in agent.items()}


def with_overrides(config: Config, overrides: Mapping[str, Any]) -> Config:
    """A copy of `config` with dotted keys such as `agent.gamma` or `env_kwargs.g` replaced."""
    known = flatten(dataclasses.asdict(config))
    top: dict[str, Any] = {}
    agent, kwargs = {}, {section: dict[str, Any]() for section in KWARGS_KEYS}
    for key, value in flatten(overrides).items():
        section, _, name = str(key).partition(".")
        if section in kwargs and name:
            kwargs[section][name] = value
        elif key not in known:
            raise InputError(f"unknown config key {key!r}; {_fix_for(str(key), known, config.algorithm)}")
        elif section == "agent":
            agent[name] = value
        else:
            top[key] = value
    # Naming an environment one way replaces one that the config named the other way.
    for key in ("env", "eval_env"):
        if top.get(key):
            top.setdefault(f"{key}_fn", None)
    config = dataclasses.replace(config, agent=dataclasses.replace(config.agent, **agent), **top)
    changes: dict[str, Any] = {
        key: "" for key in ("env", "eval_env") if getattr(config, f"{key}_fn") and key not in top
    }
    changes |= {key: with_nested(getattr(config, key) or {}, own) for key, own in kwargs.items() if own}
    return dataclasses.replace(config, **changes)


def _fix_for(key: str, known: Mapping[str, Any], algorithm: str) -> str:
    word = key.rpartition(".")[2]
    if moved := [other for other in known if other.rpartition(".")[2] == word and word != "frame_stack"]:
        return f"did you mean {moved[0]!r}?"
    if (found := equivalent_of(word, algorithm)) and found.key in (None, *known):
        return advice(found, found.key)
    return suggest(key, known, f"list the keys with: pathrl configs {algorithm}")


def with_nested(values: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of keywords, with `changes` by dotted key."""
    values = copy.deepcopy(values)
    for dotted, value in changes.items():
        *parents, name = dotted.split(".")
        level = values
        for parent in parents:
            level = level.setdefault(parent, {})
            if not isinstance(level, dict):
                raise InputError(f"cannot set env_kwargs.{dotted}: {parent} is {level!r}; set {parent} as a whole")
        level[name] = value
    return values


def flatten_keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """As `flatten`, with a key for each of the environment's keywords."""
    flat = flatten(values)
    for section in KWARGS_KEYS:
        if isinstance(flat.get(section), dict) and (flat[section] or section == "env_kwargs"):
            flat |= {f"{section}.{key}": value for key, value in flat.pop(section).items()}
    return flat
