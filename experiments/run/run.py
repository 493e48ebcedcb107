"""One run's own part of the training loop: what is due, and what it logs and saves."""

import contextlib
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...configs import Config
from ...configs._schema import as_json, flatten_keywords
from ...replay.collectors.base import Episode
from ...trainers.drivers.callbacks import Callback, Report, listed_callbacks, run_callbacks
from ...trainers.drivers.evaluation import evaluation_metrics
from ...trainers.drivers.migrations import with_best
from ...trainers.drivers.protocol import OFFLINE_UPDATE, Advance, Goal, Row
from ...utils.errors import InputError, RunError
from ...utils.io.files import write_json
from .best import Best
from .curve import draw_curve
from .directory import AT_START, RunDirectory
from .drivers import Setup
from .inputs import start_from_policy
from .metrics_log import ClockLog, MetricsLog
from .trackers import Tracked, Trackers, checked_trackers

Watcher = Callable[[int, Row], None]
"""Is given the step and the latest row whenever a run logs."""


class Observers(NamedTuple):
    """Who is told of each row: the user's `callbacks`, and the `trackers` by name, under the name of a `sweep`."""

    callbacks: Sequence[Callback] = ()
    trackers: Sequence[str] = ()
    sweep: str | None = None

    @classmethod
    def checked(cls, callbacks: Iterable[Callback], track: str | Iterable[str]) -> "Observers":
        return cls(listed_callbacks(callbacks), checked_trackers(track))


_EVALUATIONS = 20


def _interval(given: int | None, total: int) -> int:
    return -(-total // _EVALUATIONS) if given is None else given


def _next_multiple(after: int, every: int) -> int:
    return (after // every + 1) * every


@dataclasses.dataclass
class RunState:
    """What a checkpoint keeps of the loop itself. Seconds add up over every resume."""

    schedule_steps: int  # where they ended when it was saved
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
    cut_episodes: int = 0  # of the latest evaluation
    env_changes: int = 0


class Run:
    """One process's share of a run, in a directory that it has locked. Making one loads the latest checkpoint.

    An update at which something is due is held back until it has been evaluated and shown to the callbacks.
    """

    def __init__(
        self,
        config: Config,
        directory: RunDirectory,
        setup: Setup,
        place: int,
        started: float,
        observers: Observers,
    ) -> None:
        self.config, self.directory, self._setup, self._observers = config, directory, setup, observers
        self._callbacks, self._call_envs = observers.callbacks, functools.partial(setup.call_envs, place)
        self.learner = learner = setup.driver.learners[place]
        self.title = f"{config.algorithm.upper()} on {config.env or config.env_fn or config.dataset}"
        self.state = RunState(self._horizon(0), env_changes=len(config.env_changed_at))
        self.error: RunError | None = None
        saved = self._load()
        self._best, self._trace = Best(directory.checkpoints, saved), saved and saved.get("trace")
        if self.state.env_changes != len(config.env_changed_at):
            self.state.env_changes, self._trace = len(config.env_changed_at), None
            self._best.forget()
        self._first_policy = learner.policy if saved is None else None  # until a checkpoint is saved
        self.saved_position = self._position
        """The steps and the offline updates from which the run would resume."""
        self._wall_origin = started - self.state.wall_seconds
        self._additions: Row = {}
        self._stopped = False
        if config.agent.decays_to_zero and config.total_steps > (end := self._horizon(config.total_steps)):
            warnings.warn(
                f"the learning rate reaches 0 at schedule_steps={end:,} and nothing is learned after it; in a new "
                "run, leave that out or set agent.final_rate_fraction",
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
            raise InputError(
                f"{directory.path} holds a checkpoint of AwrTrainer or another object; choose another workdir"
            )
        self._setup.identity.require_same_dataset(directory, saved)
        self.learner.load_state_dict(saved)
        self.state = RunState(**saved["run"])
        self._note_extension()
        return with_best(saved, lambda: directory.checkpoints.load("best"))

    def _horizon(self, step: int) -> int:
        """Where the schedules end, for the updates that follow `step`."""
        return self.config.schedule_steps or self.config.total_at(step)

    def _note_extension(self) -> None:
        """Schedules stretch to a larger total. The config keeps when, so that it gives the same run from its start."""
        config, logged, before = self.config, self.state.logged_step, self.state.schedule_steps
        if before == self._horizon(logged) or not (config.agent.has_schedules and self.learner.steps):
            return
        step = self.learner.steps + (self.learner.steps > logged)  # a row that is under way ends as it began
        kept = sum(earlier < step for earlier in config.extended_at)
        steps, totals = (*config.extended_at[:kept], step), (*config.earlier_totals[:kept], before)
        self.config = dataclasses.replace(config, extended_at=steps, earlier_totals=totals)

    @contextlib.contextmanager
    def logging(self, compile_seconds: float, watcher: Watcher) -> Iterator[None]:
        """Marks the run as under way, and keeps its logs open."""
        self.state.compile_seconds += compile_seconds
        self.directory.checkpoints.remove_partial_files()
        self.directory.write_config(self.config, self._setup.identity.record)
        self.directory.summary.unlink(missing_ok=True)  # it marks a finished run
        self.directory.failure.unlink(missing_ok=True)
        last_row = max(self.state.logged_step, self.state.logged_updates)
        self._log = MetricsLog(self.directory.metrics, last_row, self.state.metrics_bytes)
        self._clock, self._watcher = ClockLog(self.directory.clock), watcher
        tracked = Tracked(self.directory.path.absolute(), flatten_keywords(as_json(self.config)), self._observers.sweep)
        self._trackers, outcome = Trackers(self._observers.trackers, tracked, self.directory.tracking), "FAILED"
        try:
            with contextlib.closing(self._log):
                yield
            outcome = "FINISHED" if self.finished else "FAILED" if self.error else "KILLED"
        finally:
            self._trackers.close(outcome)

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
            done, total, every = self.state.logged_updates, self.config.offline_updates, self._offline_every
            return Goal(done, min(_next_multiple(done, every or total), total), 1, bool(self._callbacks), offline=True)
        config, step = self.config, self.state.logged_step
        multiples = [_next_multiple(step, every) for every in (self._eval_every, config.checkpoint_every) if every]
        ends = [end for end in (*config.extended_at, config.total_steps) if end > step]
        return Goal(step, min([*ends, *multiples]), self._horizon(step), bool(self._callbacks))

    @property
    def _eval_every(self) -> int:
        config = self.config
        every = _interval(config.eval_every, config.total_at(self.state.logged_step))
        return every if config.evaluates else 0

    @property
    def _offline_every(self) -> int:
        return _interval(self.config.offline_eval_every, self.config.offline_updates)

    def take(self, advance: Advance, goal: Goal) -> None:
        rows, self.error = advance
        if rows and (goal.one_row or rows[-1][1].get(OFFLINE_UPDATE, rows[-1][0]) >= goal.step):
            *rows, (_, self.state.unlogged_row) = rows
        self._write(rows)

    @property
    def evaluation_due(self) -> bool:
        if not (self.holding and self.config.evaluates):
            return False
        wanted = self._stopped or self._at_end or self._at_earlier_end or self._passed(self._eval_every)
        return wanted and (self.state.evaluated_step, self.state.evaluated_updates) != self._position

    def record_evaluation(self, episodes: list[Episode] | RunError) -> None:
        if isinstance(episodes, RunError):
            self.error = RunError(f"evaluating at step {self.learner.steps}: {episodes}")
            self.error.__cause__ = episodes.__cause__
            return
        self._additions |= (metrics := evaluation_metrics(episodes))
        self.state.evaluated_step, self.state.evaluated_updates = self._position
        self.state.eval_return, self.state.cut_episodes = metrics["eval/return"], int(metrics["eval/cut_episodes"])
        self._best.offer(self.learner, metrics["eval/return"])

    def call_back(self) -> None:
        if self._callbacks:
            self._additions = (self.state.unlogged_row or {}) | self._additions
            like = Report(self.learner.steps, {}, self.learner.policy, False, self.directory.path, self._call_envs)
            self._stopped = run_callbacks(self._callbacks, self._additions, like)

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
        self.state.schedule_steps = self._horizon(self.state.logged_step)
        trace = self._trace or ((made := self._setup.trace()) and made._asdict())
        own = {"run": dataclasses.asdict(self.state), "best": self._best.content, "trace": trace}
        own["dataset"] = self._setup.identity.record.get("dataset")
        self.directory.checkpoints.save("latest", self.learner.state_dict() | own)
        self._first_policy, self.saved_position = None, self._position

    def leave_checkpoint(self) -> None:
        """After a fault, whose state cannot be trusted. A run that has no checkpoint yet gets one of its start."""
        if self._first_policy is not None and not self.directory.has_progress():
            with contextlib.suppress(OSError):  # the fault is the news, and the run starts again without this too
                start = {"policy": self._first_policy.state_dict(), "step": 0, AT_START: True}
                self.directory.checkpoints.save("latest", start)

    def conclude(self) -> dict[str, Any]:
        """Draws the curve and returns the summary, which is written only if the run has finished."""
        draw_curve(self.directory.metrics, self.directory.curve, self.title, offline=not self.learner.steps)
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
        if self.config.evaluates:
            summary["cut_episodes"] = state.cut_episodes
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

    @property
    def _at_earlier_end(self) -> bool:
        """In a run from the config of one that was extended: whether that had finished with the latest update."""
        return self.state.logged_step < self.config.total_at(self.state.logged_step) <= self.learner.steps

    def _passed(self, every: int) -> bool:
        """Whether a multiple of `every` lies between the last row and the latest update.

        Offline there are no steps, and `offline_eval_every` stands in.
        """
        before, now = self.state.logged_step, self.learner.steps
        if self.offline:
            before, now, every = self.state.logged_updates, self._position[1], self._offline_every
        return every > 0 and now >= _next_multiple(before, every)

    def _write(self, rows: Sequence[tuple[int, Row]]) -> None:
        if rows:
            self._log.write(rows)
            self._trackers.log(rows)
            self.state.logged_step, latest = rows[-1]
            axes = {}
            if OFFLINE_UPDATE in latest:
                self.state.logged_updates = axes[OFFLINE_UPDATE] = latest[OFFLINE_UPDATE]
                self.state.offline_seconds = self.state.loop_seconds - self.state.eval_seconds
            self._clock.note(self.state.logged_step, self.state.loop_seconds, "eval/return" in latest, **axes)
            self._watcher(*rows[-1])
