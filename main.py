"""The command `pathrl`: its flags, and which function each of its commands calls."""

import importlib.util
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple


def _import_checkout_as_package() -> None:
    """Lets `python main.py` work from a clone of any name, installed or not."""
    root = Path(__file__).resolve().parent
    # With this folder on the path, our envs/ and utils/ would hide the user's envs.py and utils.py.
    if __name__ == "__main__":
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != root]
    spec = importlib.util.spec_from_file_location("pathrl", root / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["pathrl"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pathrl"])


if not __package__ and "pathrl" not in sys.modules:
    _import_checkout_as_package()

from absl import flags  # noqa: E402

import pathrl  # noqa: E402
from pathrl.utils.errors import InputError, RunError, suggest  # noqa: E402
from pathrl.utils.io.flag_files import expand_flag_files, split_overrides  # noqa: E402
from pathrl.utils.settings import checked_value  # noqa: E402
from pathrl.utils.system.resources import claim_process  # noqa: E402

__all__ = ["main"]

_URL_VARIABLE = "PATHRL_REDIS_URL"

_TEXT_FLAGS = {
    "config": "A packaged name, a Python file, a run's config.json, or a YAML file of RL Zoo.",
    "workdir": "The directory of the run or the sweep.",
    "trials": "How many settings a search tries. By default, 20.",
    "rank_by": "The evaluation metric to rank by, such as success, or -length for the least.",
    "jobs": "The most worker processes of a sweep. By default, one for each core.",
    "width": "The most members of a sweep in one vmap. By default, as many as fit.",
    "cpus": "The CPUs that each job of a sweep on Ray needs. By default, 1.",
    "gpus": "The GPUs that each job of a sweep on Ray needs. By default, none.",
    "ray_address": "The Ray cluster for actors or for a sweep: HOST:PORT or auto.",
    "redis_url": f"The actors' Redis server. The value env reads it from {_URL_VARIABLE}.",
    "patience": "The seconds to wait for a learner. By default, 600.",
    "out": "Where to write.",
    "checkpoint": "Which of the run's policies to use: latest, which is the default, or best.",
    "format": "The dataset's format: d4rl or minari. By default, the suffix of --out decides.",
    "env": "An environment to play in place of the run's.",
    "episodes": "How many episodes to play. By default, the run's eval_episodes.",
    "seed": "The episodes' seed. By default, the run's.",
}
_REPEATED_FLAGS = {
    "sweep": "Values to train: KEY=A,B,C or KEY=0..4.",
    "search": "Values to search among: KEY=LOW..HIGH, KEY=log:LOW..HIGH or KEY=A,B,C.",
    "callback": "A function to call with each row of metrics, as module:name.",
    "track": "Send the config and the metrics to wandb or mlflow.",
}
_SWITCHES = {
    "sample": "Sample the actions, in place of taking the most likely.",
    "video": "Record the episodes in the run's videos/.",
    "overwrite": "Replace a file that is in the way.",
    "accept_env_change": "Go on with a run whose environment has changed.",
    "trust": "Import the code that a run or its config.json names.",
    "version": "Show pathrl's version.",
}


def _define_flags() -> flags.FlagValues:
    values = flags.FlagValues()
    for name, text in _TEXT_FLAGS.items():
        if name == "checkpoint":
            flags.DEFINE_enum(name, "latest", ["latest", "best"], text, values)
        else:
            flags.DEFINE_string(name, None, text, values)
    for name, text in _REPEATED_FLAGS.items():
        flags.DEFINE_multi_string(name, [], text, values)
    for name, text in _SWITCHES.items():
        flags.DEFINE_bool(name, False, text, values)
    flags.DEFINE_bool("help", False, "Show this text.", values, short_name="h")
    return values


def _train(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    _required(values, "config", "try --config=awr_cartpole, or see pathrl --help")
    many = ["sweep", "search"]
    for flag, needs in (
        {"trials": ["search"]} | dict.fromkeys(["jobs", "width", "cpus", "gpus", "rank_by"], many)
    ).items():
        if values[flag].present and not any(values[needed].present for needed in needs):
            raise InputError(f"--{flag} has no use here; add --{needs[0]}, or leave it out")
    if values.sweep or values.search:
        _sweep(values, overrides)
        return
    config = pathrl.load_config(values.config, overrides, trust=values.trust)
    options = _options(values, "ray_address", "accept_env_change") | _observers(values)
    result = pathrl.train(config, values.workdir, redis_url=_redis_url(values), **options)
    print(json.dumps({"workdir": str(result.workdir), **result.summary}))


def _options(values: flags.FlagValues, *names: str) -> dict[str, Any]:
    """Those flags as keywords. One with no value is left to the function's own default."""
    return {name: values[name].value for name in names if values[name].value is not None}


def _observers(values: flags.FlagValues) -> dict[str, Any]:
    from pathrl.trainers.drivers.callbacks import UserCallback

    names = [checked_value("callback", name, UserCallback) for name in values.callback]
    return {"callbacks": [name.load() for name in names], "track": values.track}


def _redis_url(values: flags.FlagValues) -> str | None:
    """Other users of a machine can read a command line, but not its environment."""
    if values.redis_url != "env":
        return values.redis_url
    if not os.environ.get(_URL_VARIABLE):
        raise InputError(f"--redis_url=env reads {_URL_VARIABLE}, which is not set; set it to the server's URL")
    return os.environ[_URL_VARIABLE]


def _required(values: flags.FlagValues, flag: str, fix: str) -> str:
    if not values[flag].value:
        raise InputError(f"--{flag} is missing; {fix}")
    return values[flag].value


def _sweep(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    from pathrl.experiments.sweeps.syntax import parse_grid, parse_ranges

    if values.redis_url is not None:
        raise InputError("a sweep's members have no actors; leave --redis_url out, or use --ray_address")
    grid, ranges = parse_grid(values.sweep), parse_ranges(values.search)
    config = pathrl.load_config(values.config, overrides, trust=values.trust)
    options = _options(values, "jobs", "width", "ray_address", "cpus", "gpus", "trials", "rank_by")
    options |= _observers(values)
    if not ranges:
        result = pathrl.sweep(config, grid, values.workdir, accept_env_change=values.accept_env_change, **options)
    elif values.accept_env_change:
        raise InputError("a search cannot compare two environments; leave --accept_env_change out, in a new workdir")
    elif others := [key for key in grid if key != "seed"]:
        raise InputError(f"a search sweeps only over seed, not {others[0]}; write --search={others[0]}=A,B,C")
    else:
        result = pathrl.search(config, ranges, values.workdir, seeds=grid.get("seed"), **options)
    failed = [member for member in result.members if member["status"] == "failed"]
    _print_comparison(result.comparison, workdir=str(result.workdir), members=len(result.members), failed=len(failed))
    if failed:
        raise RunError(f"{len(failed)} of {len(result.members)} members failed; see {result.workdir / 'sweep.csv'}")


def _check(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    name = _required(values, "config", "try --config=ppo --config.env=CartPole-v1")
    result = pathrl.check(pathrl.load_config(name, overrides, trust=values.trust))
    for finding in result["findings"]:
        print("{level:<8} {topic}: {message}".format(**finding))
    print(json.dumps(result), flush=True)
    if not result["ok"]:
        raise RunError("the check found problems that would break or spoil a run")


def _report(values: flags.FlagValues, overrides: dict[str, Any], *paths: str) -> None:
    _print_comparison(pathrl.report(paths, values.out, overwrite=values.overwrite, rank_by=values.rank_by))


def _print_comparison(comparison: "pathrl.Comparison | None", **facts: Any) -> None:
    if comparison is not None:
        print(comparison.table, end="\n\n")
        (first, *_), several = comparison.ranking, len({row["env"] for row in comparison.ranking}) > 1
        best = (
            None if several or not first["workdirs"] else {key: first[key] for key in ("settings", "iqm", "workdirs")}
        )
        facts |= {"best": best, "page": str(comparison.page), "picture": str(comparison.picture)}
    print(json.dumps(facts))


_PLAYING_FLAGS = ("checkpoint", "seed", "env", "trust")


def _env_kwargs(overrides: dict[str, Any]) -> dict[str, Any]:
    """The only settings that can differ when a saved policy plays."""
    if others := [key for key in overrides if not key.startswith("env_kwargs.")]:
        raise InputError(f"a saved run does not take --config.{others[0]}; only --config.env_kwargs.KEY can be changed")
    return {"env_kwargs": {key.removeprefix("env_kwargs."): value for key, value in overrides.items()}}


def _evaluate(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    workdir = _required(values, "workdir", "give the directory of the run to evaluate")
    options = _options(values, *_PLAYING_FLAGS, "video") | _env_kwargs(overrides)
    print(json.dumps(pathrl.evaluate(workdir, values.episodes, **options)))


def _record(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    workdir = _required(values, "workdir", "give the directory of the run whose policy is to play")
    out = _required(values, "out", "give a file such as data.hdf5, or a directory for Minari")
    options = _options(values, *_PLAYING_FLAGS, "format", "sample", "overwrite") | _env_kwargs(overrides)
    print(json.dumps(pathrl.record(workdir, out, values.episodes, **options)))


def _export(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    workdir = _required(values, "workdir", "give the directory of the run to export")
    out = _required(values, "out", "give a file such as policy.onnx")
    print(json.dumps({"out": str(pathrl.export(workdir, out, **_options(values, "checkpoint", "overwrite")))}))


def _act(values: flags.FlagValues, overrides: dict[str, Any]) -> None:
    _required(values, "redis_url", "give the one that the learner was given")
    print(json.dumps({"steps": pathrl.run_actor(_redis_url(values) or "", **_options(values, "trust", "patience"))}))


def _list_configs(values: flags.FlagValues, overrides: dict[str, Any], name: str | None = None) -> None:
    from pathrl.configs._loading import describe_config, describe_packaged

    config = None if name is None else pathrl.load_config(name, overrides, trust=values.trust)
    print(describe_packaged() if config is None else describe_config(config))


class _Command(NamedTuple):
    """`usages` has each way to call it, and a sentence on what that does."""

    run: Callable[..., None]
    flag_names: tuple[str, ...]
    usages: dict[str, str]
    takes_overrides: bool = False
    most_arguments: int = 0


_TRAINING_FLAGS = ("config", "workdir", "trust", "callback", "track", "accept_env_change", "ray_address", "redis_url")
_SWEEP_FLAGS = ("sweep", "search", "trials", "rank_by", "jobs", "width", "cpus", "gpus")
_COMMANDS = {
    "train": _Command(
        _train,
        (*_TRAINING_FLAGS, *_SWEEP_FLAGS),
        {
            "--config=NAME|FILE [--workdir=DIR] [--config.KEY=VALUE ...] [--flagfile=FILE]": (
                "Trains, by default in a new directory under runs/. The same command on the same workdir resumes."
            ),
            "--config=NAME|FILE --sweep=KEY=A,B,C [--sweep=seed=0..4 ...]": "Trains every combination, and ranks them.",
            "--config=NAME|FILE --search=KEY=[log:]LOW..HIGH [--sweep=seed=0..2]": "Lets Optuna choose what to try.",
            "--config=iql_offline --config.dataset=FILE [--config.env=ID] [--config.total_steps=N]": (
                "Learns from logged episodes, and with total_steps goes on online."
            ),
            "--config=NAME|FILE --config.actors=N": "Collects in other processes.",
        },
        takes_overrides=True,
    ),
    "check": _Command(
        _check,
        ("config", "trust"),
        {"check --config=NAME|FILE [--config.KEY=VALUE ...]": "Says what in the environment would spoil a run."},
        takes_overrides=True,
    ),
    "eval": _Command(
        _evaluate,
        ("workdir", "episodes", "video", *_PLAYING_FLAGS),
        {"eval --workdir=DIR [--config.env_kwargs.KEY=VALUE]": "Plays a run's policy, or that of a sweep's winner."},
        takes_overrides=True,
    ),
    "record": _Command(
        _record,
        ("workdir", "episodes", "out", "format", "sample", "overwrite", *_PLAYING_FLAGS),
        {"record --workdir=DIR --out=data.hdf5 [--config.env_kwargs.KEY=VALUE]": "Writes its episodes as a dataset."},
        takes_overrides=True,
    ),
    "export": _Command(
        _export,
        ("workdir", "out", "checkpoint", "overwrite"),
        {"export --workdir=DIR --out=policy.onnx": "Writes a run's policy, or that of a sweep's winner, as ONNX."},
    ),
    "report": _Command(
        _report,
        ("out", "rank_by", "overwrite"),
        {"report PATH [PATH ...]": "Compares runs, sweeps and monitor CSVs, in the one folder given or in ./report."},
        most_arguments=sys.maxsize,
    ),
    "actor": _Command(
        _act,
        ("redis_url", "trust", "patience"),
        {"actor --redis_url=URL": "Collects for the learner that uses that server."},
    ),
    "configs": _Command(
        _list_configs,
        ("trust",),
        {"configs [NAME] [--config.KEY=VALUE ...]": "Lists the packaged configs, or one config's keys and values."},
        takes_overrides=True,
        most_arguments=1,
    ),
}


def _help(name: str | None) -> str:
    """Of one command; or of all, with the flags of training."""
    commands = [_COMMANDS[name]] if name else _COMMANDS.values()
    usages = [f"  pathrl {usage}\n      {text}" for command in commands for usage, text in command.usages.items()]
    names = _COMMANDS[name].flag_names if name else (*_COMMANDS["train"].flag_names, "version")
    texts = _TEXT_FLAGS | _SWITCHES | {flag: f"{text} It may be repeated." for flag, text in _REPEATED_FLAGS.items()}
    listed = [f"  --{flag:<17} {texts[flag]}" for flag in names]
    more = [] if name else ["", "`pathrl COMMAND --help` lists the flags of another command."]
    return "\n".join([*usages, "", "Flags:", *listed, *more])


def _run(arguments: Sequence[str]) -> None:
    others, overrides = split_overrides(expand_flag_files(arguments))
    values = _define_flags()
    try:
        words = values(["pathrl", *others])[1:]
    except flags.UnrecognizedFlagError as error:
        fix = suggest(error.flagname, [*values, "flagfile"], f"a setting is written --config.{error.flagname}=VALUE")
        raise InputError(f"unknown flag --{error.flagname}; {fix}") from None
    except flags.Error as error:
        raise InputError(f"{error}; see pathrl --help") from None
    if values.version:
        print(f"pathrl {pathrl.__version__}")
        return
    if words and words[0] not in _COMMANDS:
        raise InputError(f"unknown command {words[0]!r}; {suggest(words[0], _COMMANDS, 'see pathrl --help')}")
    if values.help:
        print(_help(words[0] if words else None))
        return
    name, *words = words or ["train"]
    command = _COMMANDS[name]
    stray = [f"--{flag}" for flag in values if values[flag].present and flag not in command.flag_names]
    stray += [f"--config.{key}" for key in overrides if not command.takes_overrides]
    stray += words[command.most_arguments :]
    if stray:
        is_setting = name == "train" and stray[0] in ("--seed", "--video", "--env")
        fix = f"write --config.{stray[0][2:]}" if is_setting else f"see pathrl {name} --help"
        raise InputError(f"{name} does not take {stray[0]}; {fix}")
    command.run(values, overrides, *words)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status: 2 for bad input, 1 for a failed run, 130 after Ctrl-C."""
    if arguments is None:
        claim_process()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            _run(sys.argv[1:] if arguments is None else arguments)
    except InputError as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
        return 2
    except (RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
