"""Uses the policy of a saved run."""

import contextlib
import statistics
from typing import Any

from ..envs.make import EnvFactory
from ..envs.pure import CompiledEnv
from ..envs.spaces import Spaces
from ..trainers.checkpoints import CheckpointName
from ..trainers.compiled_evaluation import run_compiled_episodes
from ..trainers.evaluation import episode_metrics, run_episodes
from ..trainers.trained_policy import TrainedPolicy
from ..utils.errors import InputError
from ..utils.files import PathLike
from ..utils.progress import say
from .environments import stored_environments
from .run_directory import RunDirectory
from .video import Camera

__all__ = ["evaluate", "load_policy"]


def load_policy(
    workdir: PathLike, checkpoint: CheckpointName = "latest", *, network: Any = None, trust: bool = False
) -> TrainedPolicy:
    """A callable from an observation to the environment's action. Loading makes no environment and runs no code.

    If the run had a network of the user's, pass it again as `network`, or `trust=True` to let its code be run.
    """
    return RunDirectory(workdir).checkpoints.load_policy(checkpoint)[0].with_network(network, trust)


class SavedRun:
    """A run's `policy`, its `step`, and the `environments` to play it in, as `evaluate` describes its arguments."""

    def __init__(
        self,
        workdir: PathLike,
        episodes: int | None,
        checkpoint: CheckpointName,
        seed: int | None,
        env: str | None,
        env_fn: EnvFactory | None,
        trust: bool,
        network: Any,
    ) -> None:
        self.directory = RunDirectory(workdir)
        given = {key: value for key, value in {"eval_episodes": episodes, "seed": seed}.items() if value is not None}
        values: dict[str, Any] = self.directory.read_config() | given
        policy, self.step = self.directory.checkpoints.load_policy(checkpoint)
        self.policy = policy.with_network(network, trust)
        self._own_env = bool(values.get("env") or values.get("env_fn")) and not env
        self.config, self.environments = stored_environments(values, env, env_fn, trust)
        if self._own_env:  # it is played as it was trained, even if its environment has gained masks since
            self.environments.masked = policy.spaces.masked and self.config.action_masks

    def policy_for(self, spaces: Spaces) -> TrainedPolicy:
        """The policy, to act in an environment with these spaces. InputError if it cannot."""
        own = self.policy.spaces
        if self._own_env and spaces != own:
            raise InputError(f"the policy is for {own}, not {spaces}; use the run's environment")
        return self.policy.fitted_to(spaces)


def evaluate(
    workdir: PathLike,
    episodes: int | None = None,
    *,
    checkpoint: CheckpointName = "latest",
    seed: int | None = None,
    env: str | None = None,
    env_fn: EnvFactory | None = None,
    network: Any = None,
    trust: bool = False,
    video: bool = False,
) -> dict[str, Any]:
    """Plays a saved policy, and returns `return_mean`, `return_std`, `returns`, `lengths`, `info` and `step`.

    `episodes` and `seed` default to the run's own. `env` is an id of the run's backend to play in place of the run's
    environment; a run that learned from data alone needs it, or `env_fn`. If the run's environment comes from a
    module of the user's, pass `env_fn`, or `trust=True` to let that module be imported. So it is with `network`.

    With `video`, the same episodes are played again and recorded in the run's videos/, and `videos` lists the files.
    """
    run = SavedRun(workdir, episodes, checkpoint, seed, env, env_fn, trust, network)
    config, step, count = run.config, run.step, run.config.eval_episodes
    with contextlib.closing(run.environments.for_evaluation()) as envs:
        policy = run.policy_for(envs.spaces)
        camera = Camera(config, run.environments) if video else None
        if isinstance(envs, CompiledEnv):
            played = run_compiled_episodes(envs, policy, count, config.seed, config.device)
        else:
            played = run_episodes(envs, policy, count, config.seed) or []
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
        result["videos"] = list(map(str, camera.record(run.directory.path, policy, step, config.seed, len(played))))
    return result
