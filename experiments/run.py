"""One run's own part of the training loop: what is due, and what it logs and saves."""

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..configs import Config
from ..trainers.callbacks import Callback, run_callbacks
from ..trainers.driver import OFFLINE_UPDATE, Advance, Goal, Learner, Row
from ..utils.errors import InputError, RunError
from ..utils.files import write_json
from .best import Best
from .clock import ClockLog
from .curve import Curve
from .inputs import start_from_policy
from .metrics_log import MetricsLog
from .run_directory import AT_START, RunDirectory

Watcher = Callable[[int, Row], None]
"""Is given the step and the latest row whenever a run logs."""


@dataclasses.dataclass
class RunState:
    """What a checkpoint keeps of the loop itself. Seconds add up over every resume."""

    schedule_steps: int
    logged_step: int = 0
    metrics_bytes: int = 0
    unlogged_row: dict[str, Any] | None = None  # an update whose evaluation was interrupted
    evaluated_step: int = 0
    eval_return: float | None = None
    loop_seconds: float = 0.0
    eval_seconds: float = 0.0
    compile_seconds: float = 0.0
    wall_seconds: float = 0.0
    logged_updates: int = 0  # offline ones, as are the next two
    evaluated_updates: int = 0
    offline_seconds: float = 0.0


class Run:
    """One process's share of a run, in a directory that it has locked. Making one loads the latest checkpoint.

    An update at which something is due is held back until it has been evaluated and shown to the callbacks.
    """

    def __init__(
        self,
        config: Config,
        directory: RunDirectory,
        learner: Learner,
        started: float,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.config, self.directory, self.learner, self._callbacks = config, directory, learner, callbacks
        self.title = f"{config.algorithm.upper()} on {config.env or config.env_fn or config.dataset}"
        self.state = RunState(config.schedule_steps or config.total_steps)
        self.error: RunError | None = None
        saved = self._load()
        self._best = Best(directory.checkpoints, saved)
        self._first_policy = learner.policy if saved is None else None  # until a checkpoint is saved
        self.saved_position = self._position
        """The steps and the offline updates from which the run would resume."""
        self._wall_origin = started - self.state.wall_seconds
        self._additions: Row = {}
        self._stopped = False
        if config.agent.decays_to_zero and config.total_steps > self.state.schedule_steps:
            warnings.warn(
                f"the learning rate reaches 0 at step {self.state.schedule_steps:,} and nothing is learned after "
                "it; in a new run, set schedule_steps or agent.final_rate_fraction",
                stacklevel=2,
            )

    def _load(self) -> dict[str, Any] | None:
        """Goes on from the latest checkpoint, and returns it. None if the run is at its start."""
        config, directory = self.config, self.directory
        saved = directory.checkpoints.load("latest")
        if saved is None:
            if directory.summary.exists():
                raise InputError(
                    f"{directory.path} holds a finished run without its latest checkpoint; choose another workdir"
                )
            return None
        if AT_START in saved:
            start_from_policy(config, None, self.learner)
            return None
        if "run" not in saved:
            raise InputError(f"{directory.path} holds a checkpoint of AwrTrainer, DQN or PPO; choose another workdir")
        self.learner.load_state_dict(saved)
        self.state = RunState(**saved["run"])
        self.state.schedule_steps = self.state.schedule_steps or config.total_steps  # if it was only offline
        return saved

    @contextlib.contextmanager
    def logging(self, compile_seconds: float, watcher: Watcher) -> Iterator[None]:
        """Marks the run as under way, and keeps its logs open."""
        self.state.compile_seconds += compile_seconds
        self.directory.checkpoints.remove_partial_files()
        self.directory.write_config(self.config)
        self.directory.summary.unlink(missing_ok=True)  # it marks a finished run
        self.directory.failure.unlink(missing_ok=True)
        last_row = max(self.state.logged_step, self.state.logged_updates)
        self._log = MetricsLog(self.directory.metrics, last_row, self.state.metrics_bytes)
        self._clock, self._watcher = ClockLog(self.directory.clock), watcher
        with contextlib.closing(self._log):
            yield

    @property
    def finished(self) -> bool:
        reached = self._stopped or (self.state.logged_step >= self.config.total_steps and not self.offline)
        return reached and self.state.unlogged_row is None and self.error is None

    @property
    def offline(self) -> bool:
        """Whether offline updates are still to be logged."""
        return self.state.logged_updates < self.config.offline_updates

    @property
    def holding(self) -> bool:
        return self.state.unlogged_row is not None and self.error is None

    @property
    def goal(self) -> Goal | None:
        """The next step at which something is due; None if the run cannot train now."""
        if self.finished or self.holding or self.error:
            return None
        if self.offline:
            return Goal(0, 0, self.state.schedule_steps, one_row=True)
        config, step = self.config, self.state.logged_step
        multiples = [(step // every + 1) * every for every in (config.eval_every, config.checkpoint_every) if every]
        return Goal(step, min([config.total_steps, *multiples]), self.state.schedule_steps, bool(self._callbacks))

    def take(self, advance: Advance, goal: Goal) -> None:
        rows, self.error = advance
        if rows and (goal.one_row or rows[-1][0] >= goal.step):
            *rows, (_, self.state.unlogged_row) = rows
        self._write(rows)

    @property
    def evaluation_due(self) -> bool:
        if not (self.holding and self.config.names_env):
            return False
        wanted = self._stopped or self._at_end or self._passed(self.config.eval_every)
        return wanted and (self.state.evaluated_step, self.state.evaluated_updates) != self._position

    def record_evaluation(self, metrics: Row | RunError) -> None:
        step = self.learner.steps
        if isinstance(metrics, RunError):
            self.error = RunError(f"evaluating at step {step}: {metrics}")
            self.error.__cause__ = metrics.__cause__
            return
        self._additions |= metrics
        self.state.evaluated_step, self.state.evaluated_updates = self._position
        self.state.eval_return = metrics["eval/return"]
        self._best.offer(self.learner, metrics["eval/return"])

    def call_back(self) -> None:
        if self._callbacks:
            self._additions = (self.state.unlogged_row or {}) | self._additions
            self._stopped = run_callbacks(self._callbacks, self.learner.steps, self._additions, self.learner.policy)

    def release(self) -> None:
        """Logs the update that was held back, and saves if that is due."""
        checkpoint_due = self._at_end or self._passed(self.config.checkpoint_every)
        self._write([(self.learner.steps, (self.state.unlogged_row or {}) | self._additions)])
        self.state.unlogged_row, self._additions = None, {}
        if checkpoint_due and not self.finished:
            self.save()

    def save(self) -> None:
        self.state.metrics_bytes, self.state.wall_seconds = self._log.sync(), time.perf_counter() - self._wall_origin
        self._best.save()
        own = {"run": dataclasses.asdict(self.state), "best": self._best.content}
        self.directory.checkpoints.save("latest", self.learner.state_dict() | own)
        self._first_policy, self.saved_position = None, self._position

    def leave_checkpoint(self) -> None:
        """After a fault, whose state cannot be trusted. A run that has no checkpoint yet gets one of its start."""
        if self._first_policy is not None and not self.directory.has_progress():
            with contextlib.suppress(OSError):  # the fault is the news, and the run starts again without this too
                start = {"policy": self._first_policy.state_dict(), "step": 0, AT_START: True}
                self.directory.checkpoints.save("latest", start)

    def conclude(self, curve: Curve) -> dict[str, Any]:
        """Draws the curve and returns the summary, which is written only if the run has finished."""
        curve.draw(self.directory.metrics, self.directory.curve, self.title, offline=not self.learner.steps)
        state, steps = self.state, self.learner.steps
        stepping_seconds = state.loop_seconds - state.eval_seconds - state.offline_seconds
        summary = {
            "steps": steps,
            "eval_return": state.eval_return,
            "best_eval_return": self._best.eval_return,
            "wall_seconds": round(state.wall_seconds, 3),
            "compile_seconds": round(state.compile_seconds, 3),
            "steps_per_second": round(steps / max(stepping_seconds, 1e-9), 1),
        } | ({"offline_updates": state.logged_updates} if self.config.dataset else {})
        if self.finished:
            write_json(self.directory.summary, summary)
            self.directory.failure.unlink(missing_ok=True)  # from a sweep that found the directory locked
        return summary

    @property
    def _position(self) -> tuple[int, int]:
        """The steps and the offline updates that the learner has made."""
        return self.learner.steps, (self.state.unlogged_row or {}).get(OFFLINE_UPDATE, self.state.logged_updates)

    @property
    def _at_end(self) -> bool:
        """Whether the latest update is the last offline one, or the last of all."""
        steps, updates = self._position
        return updates >= self.config.offline_updates if self.offline else steps >= self.config.total_steps

    def _passed(self, every: int) -> bool:
        """Whether a multiple of `every` lies between the last row and the latest update.

        Offline there are no steps, and `offline_eval_every` stands in.
        """
        if self.offline:
            return self.config.offline_eval_every > 0 and not self._position[1] % self.config.offline_eval_every
        return every > 0 and self.learner.steps // every > self.state.logged_step // every

    def _write(self, rows: Sequence[tuple[int, Row]]) -> None:
        if rows:
            self._log.write(rows)
            self.state.logged_step, latest = rows[-1]
            axes = {}
            if OFFLINE_UPDATE in latest:
                self.state.logged_updates = axes[OFFLINE_UPDATE] = latest[OFFLINE_UPDATE]
                self.state.offline_seconds = self.state.loop_seconds - self.state.eval_seconds
            self._clock.note(self.state.logged_step, self.state.loop_seconds, "eval/return" in latest, **axes)
            self._watcher(*rows[-1])
