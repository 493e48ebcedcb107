"""`train`: sets a run up, runs its loop, and leaves its directory in order."""

import contextlib
import dataclasses
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...configs._schema import Config, own_network
from ...envs.make import EnvFactory
from ...trainers.drivers.callbacks import Callback
from ...trainers.drivers.protocol import OFFLINE_UPDATE, Divergence, Row
from ...trainers.policies.trained_policy import TrainedPolicy
from ...utils.io.files import PathLike
from ...utils.system.progress import ProgressDisplay, say
from ..actors.routes import Routes
from ..video import Camera, has_video
from .directory import RunDirectory
from .drivers import Drivers, Setup
from .environments import ConfiguredEnvs, naming_factories
from .inputs import start_from_policy
from .interrupts import Interrupts
from .loop import TrainingLoop
from .run import Observers, Run

__all__ = ["Result", "train"]


@dataclasses.dataclass(frozen=True)
class Result:
    """What `train` returns.

    Attributes:
        workdir: the run's directory.
        summary: the contents of its summary.json, such as `steps` and `eval_return`.
        policy: the final one.
    """

    workdir: Path
    summary: dict[str, Any]
    policy: TrainedPolicy


def train(
    config: Config,
    workdir: PathLike | None = None,
    env_fn: EnvFactory | None = None,
    callbacks: Iterable[Callback] = (),
    *,
    eval_env_fn: EnvFactory | None = None,
    accept_env_change: bool = False,
    ray_address: str | None = None,
    redis_url: str | None = None,
    track: str | Iterable[str] = (),
) -> Result:
    """Trains in `workdir`, resuming the run there if there is one.

    Args:
        config: from `load_config`.
        workdir: by default, a new directory under runs/.
        env_fn: makes an environment, in place of `config.env`. It may return a Gymnasium vector environment,
            whose size then replaces `config.num_envs`, or a pure JAX one: a `PureEnv`, or one of gymnax or Brax.
        callbacks: each is called with a `Report` for every row of metrics.
        eval_env_fn: makes evaluation's environment, which is otherwise like training's.
        accept_env_change: go on with a run although its environment has changed. `best` then starts afresh.
        ray_address: the cluster for `config.actors`; by default, a private Ray instance on this machine.
        redis_url: episodes come through this server, from `config.actors` and from any that `run_actor` adds.
        track: "wandb", "mlflow" or both, which get the config and the metrics.

    Returns:
        A `Result` with the directory, the summary and the final policy.

    Raises:
        InputError: a setting is wrong, the directory holds another run, or `config.video` cannot be honoured.
        RunError: a number became non-finite, or a worker died or hung. The last checkpoint is left as it was.
        OSError: the disk is full. The last checkpoint is whole then too.
        KeyboardInterrupt, SystemExit: after saving, on Ctrl-C and on SIGTERM.

    Examples:
        >>> import pathrl
        >>> config = pathrl.load_config("ppo_cartpole", {"total_steps": 1000, "eval_episodes": 1})
        >>> pathrl.train(config).summary["steps"]
        1024
    """
    started = time.perf_counter()
    config, ignored = naming_factories(config, env_fn, eval_env_fn)
    ignored += ("video",)  # it changes nothing that is learned, so it may be switched on later
    observers, routes = Observers.checked(callbacks, track), Routes(ray_address, redis_url)
    directory = None if workdir is None else RunDirectory(workdir)
    given = config
    if directory is not None:
        config = directory.continued(given, ignored, accept_env_change)
    summary = directory and directory.summary_if_done(config)
    if summary and directory and not directory.checkpoints.latest_is_whole():
        summary = None
    environments = ConfiguredEnvs(config, env_fn, eval_env_fn)
    # A callback may steer the user's environment through a global variable, which no worker would see.
    drivers = Drivers(
        config, environments, routes, spare_cores=not (observers.callbacks and environments.users_code[0])
    )
    if directory is not None:
        if summary and config.dataset:
            drivers.read_dataset()
        config = drivers.identity.continued(directory, config, ignored, accept_env_change)
        if summary:
            return _finished(config, directory, summary, drivers.environments)
    camera = Camera(config, drivers.environments) if config.video else None
    resuming = directory is not None and directory.has_progress()
    with drivers.setup([config], resuming=resuming, announce=True) as setup:
        start_from_policy(config, directory, setup.driver.learners[0])
        # Nothing is written before this point, so bad input leaves no trace.
        directory = directory or RunDirectory.create_for(config)
        with directory.locked():
            directory.continued(given, ignored, accept_env_change)  # another process may have started one meanwhile
            run = Run(config, directory, setup, 0, started, observers)
            result = Result(directory.path, _execute(run, setup), run.learner.policy)
    if camera is not None:
        _record(camera, result, config.seed)
    return result


def _finished(config: Config, directory: RunDirectory, summary: dict[str, Any], environments: ConfiguredEnvs) -> Result:
    place = _place(summary["steps"], summary.get("offline_updates", 0))
    say(f"{directory.path} is already at {place}; raise total_steps to extend it")
    policy = directory.checkpoints.load_policy("latest")[0].with_network(own_network(config))
    result = Result(directory.path, summary, policy)
    if config.video and not has_video(directory.path, summary["steps"], config.seed):
        _record(Camera(config, environments), result, config.seed)
    return result


def _record(camera: Camera, result: Result, seed: int) -> None:
    say("recording an episode")
    for path in camera.record_final(result.workdir, result.policy, result.summary["steps"], seed):
        say(f"recorded {path}")


class _Display:
    """A bar for the offline updates, and then one for the steps."""

    def __init__(self, run: Run) -> None:
        self._run, self._shown = run, self._next(run)

    @staticmethod
    def _next(run: Run) -> ProgressDisplay:
        if run.offline:
            return ProgressDisplay(run.state.logged_updates, run.config.offline_updates, "update")
        return ProgressDisplay(run.learner.steps, run.config.total_steps)

    def show(self, step: int, row: Row) -> None:
        self._shown.show(row.get(OFFLINE_UPDATE, step), row)
        if OFFLINE_UPDATE in row and not self._run.offline and self._run.config.total_steps:
            self._shown.close()
            self._shown = self._next(self._run)

    def close(self) -> None:
        self._shown.close()


def _place(steps: int, offline_updates: int) -> str:
    return f"step {steps:,}" if steps or not offline_updates else f"offline update {offline_updates:,}"


@contextlib.contextmanager
def _saying_what_is_left(run: Run) -> Iterator[None]:
    path = run.directory.path
    try:
        yield
    except Divergence as error:
        fix = "other settings need a new workdir"
        if any(run.saved_position) and run.config.agent.build(run.learner.policy.spaces).with_policy:
            fix += f", where --config.init_from={path} starts from the policy of {_place(*run.saved_position)}"
        raise Divergence(f"{error}; {fix}") from None
    except Exception:
        say(f"stopped; to resume at {_place(*run.saved_position)}, repeat the command with --workdir={path}")
        raise


def _execute(run: Run, setup: Setup) -> dict[str, Any]:
    path, learner, state = run.directory.path, run.learner, run.state
    resuming = learner.steps or state.logged_updates
    doing = f"resuming at {_place(learner.steps, state.logged_updates)}" if resuming else "training"
    say(f"{doing}: {run.title} ({learner.policy.unpack()[0].describe_inputs()}), in {path}")
    with Interrupts() as interrupts:
        compile_seconds = setup.finish_compiling()
        with _saying_what_is_left(run), contextlib.closing(_Display(run)) as display:
            loop = TrainingLoop(setup, [run], interrupts.stop_requested)
            loop.run(compile_seconds, display.show)
            if run.error is not None:
                raise run.error
        summary = run.conclude()
        if run.finished:
            done = f"{learner.steps:,} steps" if learner.steps else f"{state.logged_updates:,} offline updates"
            score = "" if state.eval_return is None else f" with evaluation return {state.eval_return:.6g}"
            say(f"finished {done}{score}: {path}")
        else:
            place = _place(learner.steps, state.logged_updates)
            say(f"saved at {place}; to resume, repeat the command with --workdir={path}")
    return summary
