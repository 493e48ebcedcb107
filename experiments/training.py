"""`train`: sets a run up, runs its loop, and leaves its directory in order."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..configs import Config
from ..envs.base import Envs
from ..envs.make import EnvFactory
from ..trainers.callbacks import Callback
from ..trainers.compilation import enable_compilation_cache
from ..trainers.host_driver import HostDriver
from ..trainers.policy import TrainedPolicy
from ..utils.errors import InputError
from ..utils.files import PathLike, read_json, write_json
from ..utils.imports import reference_to
from .curve import Curve
from .environments import ConfiguredEnvs, require_factory
from .interrupts import Interrupts
from .loop import RunState, TrainingLoop
from .metrics_log import MetricsLog
from .progress import ProgressDisplay, say
from .run_directory import RunDirectory

__all__ = ["Result", "train"]


@dataclasses.dataclass(frozen=True)
class Result:
    """A finished run: its directory, the contents of its summary.json, and its final policy."""

    workdir: Path
    summary: dict[str, Any]
    policy: TrainedPolicy


def train(
    config: Config,
    workdir: PathLike | None = None,
    env_fn: EnvFactory | None = None,
    callbacks: Iterable[Callback] = (),
) -> Result:
    """Trains in `workdir`, resuming the run there if there is one.

    Args:
        config: from `load_config`.
        workdir: by default, a new directory under runs/.
        env_fn: makes an environment, in place of `config.env`. It may return a Gymnasium vector environment,
            whose size then replaces `config.num_envs`.
        callbacks: each is called with a `Report` after every update.

    Raises:
        InputError: a setting is wrong, or the directory holds another run.
        RunError: a number became non-finite or a worker died. The last checkpoint is left as it was.
        KeyboardInterrupt, SystemExit: after saving, on Ctrl-C and on SIGTERM.
    """
    started = time.perf_counter()
    callbacks = _checked_arguments(config, callbacks)
    if env_fn is not None:
        require_factory(env_fn, config.env_kwargs)
        config = dataclasses.replace(config, env="", env_fn=reference_to(env_fn))
    # Passing a factory again names it again, whatever it is now called.
    ignored = ("env_fn",) if env_fn is not None else ()
    with contextlib.ExitStack() as stack:
        directory = None if workdir is None else RunDirectory(workdir)
        if directory is not None:
            directory.require_same_run(config, ignored)
        environments = ConfiguredEnvs(config, env_fn)
        envs = stack.enter_context(contextlib.closing(environments.for_training()))
        eval_envs = stack.enter_context(contextlib.closing(environments.for_evaluation()))
        enable_compilation_cache()
        driver = HostDriver(config.agent, envs, config.seed, config.device)
        # Nothing is written before this point, so bad input leaves no trace.
        directory = directory or RunDirectory.create_for(config)
        stack.enter_context(directory.locked())
        directory.require_same_run(config, ignored)  # another process may have started one meanwhile
        return _Run(config, directory, driver, started).execute(eval_envs, callbacks)


def _checked_arguments(config: Config, callbacks: Iterable[Callback]) -> list[Callback]:
    if not isinstance(config, Config):
        raise InputError(f"config={config!r} is not a Config; pass the result of pathrl.load_config(...)")
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"callbacks={callbacks!r} is not allowed; pass a list of functions")
    return listed


class _Run:
    """One process's share of a run, in a directory that it has locked."""

    def __init__(self, config: Config, directory: RunDirectory, driver: HostDriver, started: float) -> None:
        self._config, self._directory, self._driver = config, directory, driver
        self._title = f"{config.algorithm.upper()} on {config.env or config.env_fn}"
        self._state = RunState(config.schedule_steps or config.total_steps)
        saved = directory.checkpoints.load("latest")
        if saved is not None:
            if "run" not in saved:
                raise InputError(f"{directory.path} holds a checkpoint of AwrTrainer; choose another workdir")
            driver.load_state_dict(saved)
            self._state = RunState(**saved["run"])
        elif directory.summary.exists():
            raise InputError(
                f"{directory.path} holds a finished run without its latest checkpoint; choose another workdir"
            )
        best = directory.checkpoints.load("best", only=("eval_return",))
        self._best_return = None if best is None else best["eval_return"]
        self._wall_origin = started - self._state.wall_seconds

    def execute(self, eval_envs: Envs, callbacks: list[Callback]) -> Result:
        config, directory, state = self._config, self._directory, self._state
        if state.logged_step >= config.total_steps and directory.summary.exists():
            say(f"{directory.path} is already at step {state.logged_step:,}; raise total_steps to extend it")
            return Result(directory.path, read_json(directory.summary), self._driver.policy)
        self._announce()
        with contextlib.closing(Curve()) as curve, Interrupts() as interrupts:
            state.compile_seconds += self._driver.finish_compiling()
            directory.write_config(config)
            directory.summary.unlink(missing_ok=True)  # it marks a finished run
            loop = TrainingLoop(
                config=config,
                driver=self._driver,
                eval_envs=eval_envs,
                state=state,
                checkpoints=directory.checkpoints,
                callbacks=callbacks,
                should_stop=interrupts.stop_requested,
                log=self._write_row,
                save=self._save,
                best_return=self._best_return,
            )
            finished = self._run_and_save(loop)
            curve.draw(directory.metrics, directory.curve, self._title)
            summary, steps = self._summary(loop.best_return), self._driver.collector.steps
            if finished:
                write_json(directory.summary, summary)
                say(f"finished {steps:,} steps with evaluation return {state.eval_return:.6g}: {directory.path}")
            else:
                say(f"saved at step {steps:,}; to resume, repeat the command with --workdir={directory.path}")
        return Result(directory.path, summary, self._driver.policy)

    def _run_and_save(self, loop: TrainingLoop) -> bool:
        self._log = MetricsLog(self._directory.metrics, self._state.logged_step, self._state.metrics_bytes)
        self._display = ProgressDisplay(self._driver.collector.steps, self._config.total_steps)
        self._loop_origin = time.perf_counter() - self._state.loop_seconds
        with contextlib.closing(self._log), contextlib.closing(self._display):
            finished = loop.run()
            self._save()
        return finished

    def _announce(self) -> None:
        config, step = self._config, self._driver.collector.steps
        verb = f"resuming at step {step:,}" if step else "training"
        say(f"{verb}: {self._title}, in {self._directory.path}")
        if config.agent.decays_to_zero and config.total_steps > self._state.schedule_steps:
            warnings.warn(
                f"the learning rate reaches 0 at step {self._state.schedule_steps:,} and nothing is learned after "
                "it; in a new run, set schedule_steps or agent.final_rate_fraction",
                stacklevel=2,
            )

    def _write_row(self, step: int, row: dict[str, Any]) -> None:
        self._log.write(step, row)
        self._display.show(step, row)

    def _save(self) -> None:
        state, now = self._state, time.perf_counter()
        state.metrics_bytes = self._log.sync()
        state.loop_seconds, state.wall_seconds = now - self._loop_origin, now - self._wall_origin
        self._directory.checkpoints.save("latest", {**self._driver.state_dict(), "run": dataclasses.asdict(state)})

    def _summary(self, best_return: float | None) -> dict[str, Any]:
        state, steps = self._state, self._driver.collector.steps
        return {
            "steps": steps,
            "eval_return": state.eval_return,
            "best_eval_return": best_return,
            "wall_seconds": round(time.perf_counter() - self._wall_origin, 3),
            "compile_seconds": round(state.compile_seconds, 3),
            "steps_per_second": round(steps / (state.loop_seconds - state.eval_seconds), 1),
        }
