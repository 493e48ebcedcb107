"""The order of things in a run, or in several that share a driver: train, evaluate, call back, log, checkpoint."""

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from ...utils.system.resources import usable_cores
from .drivers import Setup
from .run import Run, Watcher


def for_each(runs: Sequence[Run], write: Callable[[Run], object]) -> None:
    """In threads if there are several, since writing a run's files is mostly waiting and compressing."""
    if len(runs) == 1:
        write(runs[0])  # where Ctrl-C can reach it
        return
    with ThreadPoolExecutor(2 * usable_cores()) as threads:
        [*threads.map(write, runs)]


class TrainingLoop:
    """`runs` has an entry for each of the driver's learners; those that are None stay idle."""

    def __init__(self, setup: Setup, runs: Sequence[Run | None], should_stop: Callable[[], bool]) -> None:
        self._driver, self._evaluator, self._slots, self._should_stop = setup.driver, setup.evaluator, runs, should_stop
        self._runs = [run for run in runs if run is not None]

    def run(self, compile_seconds: float, watcher: Watcher) -> None:
        """Trains until every run has finished or failed, or until `should_stop()`. Saves those that did not fail."""
        with contextlib.ExitStack() as stack:
            for run in self._runs:
                stack.enter_context(run.logging(compile_seconds, watcher))
            self._counted = time.perf_counter()
            try:
                while self._train_to_goals() and self._settle():
                    pass
            except Exception:
                for run in self._runs:
                    run.leave_checkpoint()
                raise
            self._count_seconds()
            for_each([run for run in self._runs if run.error is None], Run.save)
            for run in self._runs:
                if run.error is not None:
                    run.leave_checkpoint()

    def _train_to_goals(self) -> bool:
        """Runs that arrive early wait for the rest, so that all are evaluated in one call."""
        while any(goals := [run.goal if run else None for run in self._slots]):
            if self._should_stop():
                return False
            for advances in self._driver.advance(goals, self._should_stop):
                self._count_seconds()
                for run, goal, advance in zip(self._slots, goals, advances, strict=True):
                    if run and goal and any(advance):
                        run.take(advance, goal)
        return any(run.holding for run in self._runs)

    def _settle(self) -> bool:
        if not self._evaluate():
            return False
        for run in self._runs:
            if run.holding:
                run.call_back()
        if not self._evaluate():  # a callback that stops a run makes this its final policy
            return False
        self._count_seconds()
        for run in self._runs:
            if run.holding:
                run.release()
        return True

    def _evaluate(self) -> bool:
        due = [(index, run) for index, run in enumerate(self._slots) if run and run.evaluation_due]
        if not due:
            return True
        started = time.perf_counter()
        assert self._evaluator is not None
        seeds = [(run or self._runs[0]).config.seed for run in self._slots]
        results = self._evaluator.play([learner.policy for learner in self._driver.learners], seeds, self._should_stop)
        seconds = time.perf_counter() - started
        for run in self._runs:
            run.state.eval_seconds += seconds
        if results is None:
            return False
        for index, run in due:
            run.record_evaluation(results[index])
        return True

    def _count_seconds(self) -> None:
        before, self._counted = self._counted, time.perf_counter()
        for run in self._runs:
            run.state.loop_seconds += self._counted - before
