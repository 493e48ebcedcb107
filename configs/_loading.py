"""Finds a config by packaged name, Python file, JSON file or Zoo file, and lists it for the `configs` command."""

import dataclasses
import importlib
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..trainers.drivers.migrations import FIRST_VERSION, RUN_FORMAT, NewDefault, migrated_config, predates_its_algorithm
from ..trainers.drivers.retuned import BEFORE
from ..utils.errors import InputError, one_line, suggest
from ..utils.io.files import PathLike, read_json
from ..utils.system.imports import run_python_file
from ..utils.system.progress import say
from ._schema import AgentClass, Config, as_json, flatten, references, setting_text, with_overrides
from ._zoo import is_zoo_file, zoo_overrides

RECORD_KEYS = (*RUN_FORMAT.stamp, FIRST_VERSION, "identity", "versions", AgentClass.key)
"""What config.json holds besides settings."""

_ALGORITHMS = sorted(file.stem for file in Path(__file__).parent.glob("[a-z]*.py"))


def packaged_configs() -> dict[str, str]:
    """A line about each packaged config, by name."""
    return {name: str(make.__doc__) for algorithm in _ALGORITHMS for name, make in _packaged(algorithm).items()}


def _packaged(algorithm: str) -> dict[str, Callable[[], Any]]:
    """The functions of an algorithm's configs, by name; none if there is no such algorithm."""
    found = vars(importlib.import_module(f".{algorithm}", __package__)) if algorithm in _ALGORITHMS else {}
    named = {algorithm if name == "get_config" else name: value for name, value in found.items()}
    return {name: make for name, make in named.items() if name.partition("_")[0] == algorithm}


def load_config(name: PathLike, overrides: Mapping[str, Any] | None = None, *, trust: bool = False) -> Config:
    """Loads a config, and replaces some of its keys.

    Args:
        name: a packaged name, a Python file, whose `get_config()` is run, a JSON file such as a run's config.json, or
            a YAML file of RL Zoo, whose entry `overrides["env"]` chooses.
        overrides: values by dotted key, as in `{"agent.gamma": 0.9}`.
        trust: lets a JSON file's algorithm, optimiser, schedule or extra loss be imported, which runs its code.

    Returns:
        The frozen config.

    Raises:
        InputError: there is no such config or key, a value is not allowed, or the file needs `trust`.

    Examples:
        >>> import pathrl
        >>> config = pathrl.load_config("ppo_cartpole", {"seed": 1, "agent.hidden_sizes": "32,32"})
        >>> config.env, config.seed, config.agent.hidden_sizes
        ('CartPole-v1', 1, (32, 32))
    """
    path, overrides, algorithm = Path(name).expanduser(), overrides or {}, str(name).partition("_")[0]
    if str(name) in (packaged := _packaged(algorithm)):
        config = with_overrides(packaged[algorithm](), {} if str(name) == algorithm else packaged[str(name)]())
        config = dataclasses.replace(config, packaged=str(name))
    elif path.suffix.lower() == ".json":
        config = _with_code_loaded(_from_json(read_json(path), path, trust), flatten(overrides), trust)
    elif is_zoo_file(path):
        return _from_zoo(path, flatten(overrides))
    elif path.suffix == ".py" and path.is_file():
        config = _from_python(path)
    else:
        fix = suggest(
            path.stem, packaged_configs(), "give a .py, .json or .yml file, or a name that `pathrl configs` lists"
        )
        raise InputError(f"there is no config {str(name)!r}; {fix}")
    return with_overrides(config, overrides)


def retunings(config: Config) -> list[NewDefault]:
    """What has changed in the packaged config that this one was made from."""
    name = vars(config)["packaged"]
    earlier = [(version, *item) for version, configs in BEFORE.items() for item in configs.get(name, {}).items()]
    now = flatten(as_json(load_config(name))) if earlier else {}
    return [NewDefault(version, key, before, now[key]) for version, key, before in earlier]


def _from_json(values: Any, source: PathLike, trust: bool) -> Config:
    """A config from parsed JSON. Keys that it leaves out take the algorithm's general defaults."""
    if not isinstance(values, dict):
        raise InputError(f"{source} must hold one JSON object of settings, not a {type(values).__name__}")
    if "format" in values:
        RUN_FORMAT.check(values, source)
        values = migrated_config(values)
    settings = {key: value for key, value in values.items() if key not in RECORD_KEYS}
    if name := values.get(AgentClass.key):
        return with_overrides(_of_own_class(AgentClass.stored(name, trust), flatten(settings)), settings)
    if predates_its_algorithm(values):
        raise InputError(f"{source} is of your own algorithm {values.get('algorithm')}; pass its Python config file")
    if values.get("algorithm") not in _ALGORITHMS:
        raise InputError(
            f"{source} has algorithm={values.get('algorithm')!r}; use one of {', '.join(_ALGORITHMS)}, "
            "or for an algorithm of your own, pass its Python config file"
        )
    return load_config(values["algorithm"], settings)


def _from_zoo(path: Path, given: Mapping[str, Any]) -> Config:
    """Says which flags give the same config."""
    algorithm, entry, overrides, notes = zoo_overrides(path, given)
    try:
        config = with_overrides(general := load_config(algorithm), overrides)
    except InputError as error:
        raise InputError(f"{path}, {entry}: {error}") from error
    usual, own = flatten(as_json(general)), flatten(as_json(config))
    flags = [f"--config.{key}={setting_text(value)}" for key, value in own.items() if value != usual[key]]
    say(f"{path}, {entry}, amounts to: {shlex.join([f'--config={algorithm}', *flags])}")
    for note in notes:
        say(f"note: {note}")
    return config


def _of_own_class(name: AgentClass, settings: Mapping[str, Any]) -> Config:
    with name.calling() as kind:
        keys = {field.name: f"agent.{field.name}" for field in dataclasses.fields(kind)}
        agent = kind(**{field: settings[key] for field, key in keys.items() if key in settings})
    return Config(agent=agent, agent_class=name.holding(kind))


def _with_code_loaded(config: Config, replaced: Mapping[str, Any], trust: bool) -> Config:
    """What a file names is imported only with `trust`. Like `env_fn`, a network waits until a run starts."""
    for key, code in references(config).items():
        if code.given is None and key not in (*replaced, "agent.network"):
            config = with_overrides(config, {key: code.holding(code.stored(code, trust).load())})
    return config


def _from_python(path: Path) -> Config:
    try:
        config = run_python_file(path).get("get_config", lambda: None)()
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:
        raise InputError(f"{path} failed with {one_line(error)}; correct the file") from error
    if not isinstance(config, Config):
        raise InputError(f"{path} must define get_config() returning a pathrl.Config, not {type(config).__name__}")
    return with_overrides(config, {key: code.in_file(path) for key, code in references(config).items()})


def describe_packaged() -> str:
    return _columns(packaged_configs())


def describe_config(config: Config) -> str:
    """Each key as an override would set it, beside its help."""
    lines = {}
    for settings in (config, config.agent):
        for field in dataclasses.fields(settings):
            if field.name != "agent":
                text = setting_text(getattr(settings, field.name))
                lines[f"{settings.key_prefix}{field.name}={text}"] = field.metadata.get("help", "")
    return _columns(lines)


def _columns(lines: dict[str, str]) -> str:
    width = max(map(len, lines))
    return "\n".join(f"{left:<{width}}  {right}" for left, right in lines.items())
