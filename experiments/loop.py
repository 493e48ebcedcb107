"""The order of things in a run: collect, update, evaluate, log, checkpoint."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..configs import Config
from ..envs.base import Envs
from ..trainers.callbacks import Callback, run_callbacks
from ..trainers.checkpoints import Checkpoints
from ..trainers.evaluation import episode_metrics, run_episodes
from ..trainers.host_driver import HostDriver
from ..utils.errors import RunError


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


@dataclasses.dataclass
class TrainingLoop:
    """`log(step, row)` records a row, and `save()` writes the latest checkpoint."""

    config: Config
    driver: HostDriver
    eval_envs: Envs
    state: RunState
    checkpoints: Checkpoints
    callbacks: Sequence[Callback]
    should_stop: Callable[[], bool]
    log: Callable[[int, dict[str, Any]], None]
    save: Callable[[], None]
    best_return: float | None

    def run(self) -> bool:
        """Trains to the end or until a callback stops it (True), or until `should_stop()` (False)."""
        state, config = self.state, self.config
        while state.logged_step < config.total_steps:
            if state.unlogged_row is None and not self._collect_and_learn():
                return False
            step, row = self.driver.collector.steps, dict(state.unlogged_row or {})
            last = step >= config.total_steps
            if (last or self._passed(config.eval_every)) and not self._evaluate(row):
                return False
            stopped = run_callbacks(self.callbacks, step, row, self.driver.policy)
            if stopped and state.evaluated_step != step and not self._evaluate(row):
                return False
            checkpoint_due = self._passed(config.checkpoint_every)
            self.log(step, row)
            state.logged_step, state.unlogged_row = step, None
            if stopped or last:
                break
            if checkpoint_due:
                self.save()
        return True

    def _passed(self, every: int) -> bool:
        """Whether a multiple of `every` lies between the last row and this one."""
        return every > 0 and self.driver.collector.steps // every > self.state.logged_step // every

    def _collect_and_learn(self) -> bool:
        ready = self.driver.collect(self.should_stop)
        if ready:
            self.state.unlogged_row = self.driver.learn(self.state.logged_step / self.state.schedule_steps)
        return ready

    def _evaluate(self, row: dict[str, Any]) -> bool:
        step, policy, config = self.driver.collector.steps, self.driver.policy, self.config
        started = time.perf_counter()
        try:
            episodes = run_episodes(self.eval_envs, policy, config.eval_episodes, config.seed, self.should_stop)
        except RunError as error:
            raise RunError(f"evaluating at step {step}: {error}") from error
        self.state.eval_seconds += time.perf_counter() - started
        if episodes is None:
            return False
        row |= episode_metrics("eval", episodes)
        self.state.evaluated_step, self.state.eval_return = step, row["eval/return"]
        if self.best_return is None or row["eval/return"] >= self.best_return:
            self.best_return = row["eval/return"]
            self.checkpoints.save(
                "best", {"policy": policy.state_dict(), "step": step, "eval_return": self.best_return}
            )
        return True
