"""Uses the policy of a saved run."""

import contextlib
import dataclasses
import statistics
from typing import Any

from ..configs._schema import RunSettings
from ..envs.make import EnvFactory
from ..envs.pure import CompiledEnv
from ..trainers.checkpoints import CheckpointName
from ..trainers.compiled_evaluation import run_compiled_episodes
from ..trainers.evaluation import episode_metrics, run_episodes
from ..trainers.policy import TrainedPolicy
from ..utils.errors import InputError
from ..utils.files import PathLike
from ..utils.progress import say
from .environments import ConfiguredEnvs
from .run_directory import RunDirectory
from .video import Camera

__all__ = ["evaluate", "load_policy"]


def load_policy(workdir: PathLike, checkpoint: CheckpointName = "latest") -> TrainedPolicy:
    """A callable from an observation to the environment's action. Loading makes no environment and runs no code."""
    return RunDirectory(workdir).checkpoints.load_policy(checkpoint)[0]


def evaluate(
    workdir: PathLike,
    episodes: int | None = None,
    *,
    checkpoint: CheckpointName = "latest",
    seed: int | None = None,
    env_fn: EnvFactory | None = None,
    trust: bool = False,
    video: bool = False,
) -> dict[str, Any]:
    """Plays a saved policy, and returns `return_mean`, `return_std`, `returns`, `lengths`, `info` and `step`.

    `episodes` and `seed` default to the run's own. If the run's environment comes from a module of the user's,
    pass `env_fn`, or `trust=True` to let that module be imported.

    With `video`, the same episodes are played again and recorded in the run's videos/, and `videos` lists the files.
    """
    directory = RunDirectory(workdir)
    given = {key: value for key, value in {"eval_episodes": episodes, "seed": seed}.items() if value is not None}
    values: dict[str, Any] = directory.read_config() | given
    config = RunSettings(**{f.name: values[f.name] for f in dataclasses.fields(RunSettings) if f.name in values})
    policy, step = directory.checkpoints.load_policy(checkpoint)
    named = config.env_fn or config.env
    if ":" in named and env_fn is None and not trust:
        raise InputError(
            f"this run's environment {named!r} needs a module to be imported, which runs its code; "
            "if you trust the run, add --trust (trust=True from Python)"
        )
    if env_fn is not None and not config.env_fn:
        config = dataclasses.replace(config, env_kwargs={})  # they were meant for the registered constructor
    environments = ConfiguredEnvs(config, env_fn)
    with contextlib.closing(environments.for_evaluation()) as envs:
        if envs.spaces != policy.spaces:
            raise InputError(f"the policy is for {policy.spaces}, not {envs.spaces}; use the run's environment")
        camera = Camera(config, environments) if video else None
        if isinstance(envs, CompiledEnv):
            played = run_compiled_episodes(envs, policy, config.eval_episodes, config.seed, config.device)
        else:
            played = run_episodes(envs, policy, config.eval_episodes, config.seed) or []
    metrics, returns = episode_metrics("eval", played), [episode.total_reward for episode in played]
    result = {
        "return_mean": metrics["eval/return"],
        "return_std": statistics.pstdev(returns),
        "returns": returns,
        "lengths": [episode.length for episode in played],
        "info": {name.removeprefix("eval/info/"): x for name, x in metrics.items() if name.startswith("eval/info/")},
        "step": step,
    }
    if camera is not None:
        say(f"recording {sum(episode.length + 1 for episode in played):,} frames")
        result["videos"] = list(map(str, camera.record(directory.path, policy, step, config.seed, len(played))))
    return result
