"""Writes a saved policy's episodes as a dataset."""

import contextlib
import math
import os
import pathlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..configs._schema import RunSettings
from ..envs.compiled.pure import CompiledEnv
from ..envs.host.normalizing_wrappers import frozen
from ..envs.make import EnvFactory
from ..replay.datasets import Dataset, save_dataset
from ..replay.datasets.writing import check_destination
from ..replay.trajectory import Path
from ..trainers.drivers.checkpoints import CheckpointName
from ..trainers.drivers.compilation_cache import enable_compilation_cache
from ..trainers.drivers.evaluation import play_paths
from ..utils.errors import InputError
from ..utils.io.files import PathLike
from ..utils.system.progress import ProgressDisplay
from .run.environments import on_host
from .saved import SavedRun

__all__ = ["record"]

_FORMATS = {".hdf5": "d4rl", ".h5": "d4rl", "": "minari"}
_MOST_SERIAL, _MOST_COMPILED = 32, 256


def record(
    workdir: PathLike,
    out: PathLike,
    episodes: int | None = None,
    *,
    format: str | None = None,
    checkpoint: CheckpointName = "latest",
    seed: int | None = None,
    sample: bool = False,
    env: str | None = None,
    env_fn: EnvFactory | None = None,
    network: Any = None,
    trust: bool = False,
    env_kwargs: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes a saved policy's whole episodes as a dataset.

    Args:
        workdir: a run's directory.
        out: a file, or a directory for Minari.
        episodes: how many; by default the run's `eval_episodes`. They are not those that `evaluate` plays.
        format: "d4rl" or "minari". By default .hdf5 or .h5 means the first, and no suffix the second.
        sample: draw the actions as training does, in place of taking the most likely.
        overwrite: replace what is at `out`.
        checkpoint, seed, env, env_fn, network, trust, env_kwargs: as for `evaluate`.

    Returns:
        `out`, `format`, `episodes`, `steps` and `return_mean`.
    """
    if not os.fspath(out):
        raise InputError("out is empty; give a file such as data.hdf5, or a directory for Minari")
    target = pathlib.Path(out).expanduser()
    format = _format_of(target) if format is None else format
    check_destination(target, format, overwrite=overwrite)
    run = SavedRun(workdir, episodes, checkpoint, seed, env, env_fn, trust, network, env_kwargs)
    config, count = run.config, run.config.eval_episodes
    width = _width(config, registered=env_fn is None and bool(config.env) and ":" not in config.env)
    made = run.environments.for_playing(width, min(config.fixed_workers, width))
    if isinstance(made, CompiledEnv):
        enable_compilation_cache()
    with contextlib.closing(on_host(made, _narrowest(count, _MOST_COMPILED))) as envs:
        paths = play_paths(envs, run.policy_for(envs.spaces), count, config.seed, sample)
        with (
            frozen(envs, run.policy.env_statistics),
            contextlib.closing(ProgressDisplay(0, count, "episode")) as display,
        ):
            dataset = Dataset.from_paths(_shown(paths, display), spaces=envs.spaces, env_id=config.env or None)
    save_dataset(dataset, target, format=format, overwrite=overwrite)
    facts = {"episodes": len(dataset), "steps": dataset.num_steps, "return_mean": float(dataset.returns.mean())}
    return {"out": str(target), "format": format, **facts}


def _format_of(path: pathlib.Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(
            f"cannot tell a format from {path}; end it in .hdf5 for D4RL, leave the suffix out for Minari, "
            "or add --format (format= from Python)"
        )
    return _FORMATS[path.suffix.lower()]


def _width(config: RunSettings, registered: bool) -> int:
    """How many host environments to make. Of the user's own, never more than the run had."""
    count = config.eval_episodes
    if config.fixed_workers or config.env_backend == "envpool":
        return _narrowest(count, config.num_envs)
    # Several share the cost of calling the policy. But all are stepped until the last episode ends, and the square
    # root balances the two.
    return _narrowest(count, min(_MOST_SERIAL if registered else config.num_envs, math.isqrt(count)))


def _narrowest(count: int, most: int) -> int:
    """The fewest environments that need no more rounds of episodes than `most` of them do."""
    return math.ceil(count / math.ceil(count / most))


def _shown(paths: Iterable[Path], display: ProgressDisplay) -> Iterator[Path]:
    total = 0.0
    for done, path in enumerate(paths, start=1):
        total += path.rewards.sum()
        display.show(done, {"train/return": total / done})
        yield path
