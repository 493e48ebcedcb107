"""Uses the policy of a saved run."""

import contextlib
import statistics
from collections.abc import Mapping
from typing import Any

from ..configs._schema import RunSettings
from ..envs.make import EnvFactory
from ..envs.spaces.base import Spaces
from ..trainers.drivers.checkpoints import CheckpointName
from ..trainers.drivers.evaluation import evaluation_metrics
from ..trainers.policies.trained_policy import TrainedPolicy
from ..utils.io.files import PathLike
from ..utils.settings import whole_number
from ..utils.system.progress import say
from .reports.winner import run_or_winner
from .run.directory import RunDirectory
from .run.environments import require_playable, stored_environments
from .run.evaluators import policy_episodes
from .video import Camera

__all__ = ["evaluate", "load_policy"]


def load_policy(
    workdir: PathLike, checkpoint: CheckpointName = "latest", *, network: Any = None, trust: bool = False
) -> TrainedPolicy:
    """Loads a saved policy. This makes no environment and runs no code of the run's.

    Args:
        workdir: a run's directory, that of a saved object, or a sweep's, which stands for its best member.
        checkpoint: "latest" or "best".
        network: your own network, if the run had one.
        trust: in place of `network`, import the one that the run names.

    Returns:
        A callable from an observation, or a batch `[N, ...]`, to the environment's action.

    Examples:
        >>> import pathrl
        >>> config = pathrl.load_config("ppo_cartpole", {"total_steps": 1000, "eval_episodes": 1})
        >>> workdir = pathrl.train(config).workdir
        >>> pathrl.load_policy(workdir, "best")([[0.0, 0.1, 0.0, -0.1]] * 3).shape
        (3,)
    """
    return run_or_winner(workdir).checkpoints.load_policy(checkpoint)[0].with_network(network, trust)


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
        env_kwargs: Mapping[str, Any] | None,
    ) -> None:
        self.directory = run_or_winner(workdir)
        values = self.directory.read_config() | ({} if seed is None else {"seed": seed})
        if episodes is None:
            episodes = values.get("eval_episodes") or RunSettings.eval_episodes
        values["eval_episodes"] = whole_number("episodes", episodes, 1, 10**6)
        policy, self.step = self.directory.checkpoints.load_policy(checkpoint)
        self.policy = policy.with_network(network, trust)
        self._own_env = bool(values.get("env") or values.get("env_fn")) and not env
        self.config, self.environments = stored_environments(values, env, env_fn, trust, env_kwargs)
        if self._own_env:  # it is played as it was trained, even if its environment has gained masks since
            self.environments.masked = policy.spaces.masked and self.config.action_masks

    def policy_for(self, spaces: Spaces) -> TrainedPolicy:
        """The policy, to act in an environment with these spaces. InputError if it cannot."""
        # Where it is deployed, the keys that only the critic saw are missing.
        if not self._own_env or (self.policy.unpack()[0].keys and not self.policy.spaces.alike(spaces)):
            return self.policy.fitted_to(spaces)
        require_playable(self.policy.spaces, spaces)
        return self.policy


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
    env_kwargs: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Plays a saved policy with its most likely actions.

    Args:
        workdir: a run's directory, or a sweep's, which stands for its best member.
        episodes: how many; by default the run's `eval_episodes`.
        checkpoint: "latest" or "best".
        seed: of the episodes; by default the run's, which gives those of its evaluations.
        env: an id of the run's back end to play instead. A run that learned from data alone needs it, or `env_fn`.
        env_fn: makes the environment, if it comes from a module of yours.
        network: your own network, if the run had one.
        trust: in place of those two, import what the run names.
        video: play the same episodes again, and record them in the run's videos/.
        env_kwargs: go on top of the environment's keywords.

    Returns:
        `return_mean`, `return_std`, each episode's `returns` and `lengths`, `cut_episodes`, the means of `info`, and
        the policy's `step`. With `video`, `videos` lists the files. For a sweep, `workdir` is the member's.

    Examples:
        >>> import pathrl
        >>> config = pathrl.load_config("ppo_cartpole", {"total_steps": 1000, "eval_episodes": 1})
        >>> workdir = pathrl.train(config).workdir
        >>> len(pathrl.evaluate(workdir, episodes=3)["returns"])
        3
    """
    run = SavedRun(workdir, episodes, checkpoint, seed, env, env_fn, trust, network, env_kwargs)
    config, step = run.config, run.step
    with contextlib.closing(run.environments.for_evaluation()) as envs:
        policy = run.policy_for(envs.spaces)
        camera = Camera(config, run.environments) if video else None
        played = policy_episodes(envs, policy, config)
    metrics, returns = evaluation_metrics(played), [episode.total_reward for episode in played]
    result = {
        "return_mean": metrics["eval/return"],
        "return_std": statistics.pstdev(returns),
        "returns": returns,
        "lengths": [episode.length for episode in played],
        "cut_episodes": metrics["eval/cut_episodes"],
        "info": {name.removeprefix("eval/info/"): x for name, x in metrics.items() if name.startswith("eval/info/")},
        "step": step,
    }
    if RunDirectory(workdir).path != run.directory.path:
        result["workdir"] = str(run.directory.path)
    if camera is not None:
        say(f"recording {sum(episode.length + 1 for episode in played):,} frames")
        result["videos"] = list(map(str, camera.record(run.directory.path, policy, step, config.seed, len(played))))
    return result
