"""Runs any `Algorithm` on compiled environments, in chunks between which Python can log, save and stop."""

import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ....envs.faults import place
from ....envs.spaces.masks import no_action_allowed
from ....replay.collectors.base import non_finite_step
from ....replay.collectors.step_stats import FAULTS
from ....replay.stores.base import Moment
from ....utils.errors import InputError, RunError
from ....utils.pytrees import from_named, named_leaves, named_shapes
from ....utils.seeding import BLANK_KEY, Stream, stream_key
from ....utils.trees import Tree
from ...algorithm import AgentConfig, as_arrays
from ...learning.centring import Centring
from ...policies.trained_policy import TrainedPolicy
from ..compilation import compile_in_background
from ..placement import Placement
from ..protocol import CHUNK_SECONDS, Advance, Goal, Learner, Row, diverged
from ..warm_start import started_from
from .training import MOST_ROWS, Chunk, CompiledTraining, Records, TrainState

_KEY_STREAMS = Stream.LEARNER, Stream.TRAIN_ENVS


class CompiledPrograms:
    """`training`'s functions, compiled once for a placement. They serve any seeds and traced values."""

    def __init__(self, training: CompiledTraining, placement: Placement) -> None:
        self.training, self.placement = training, placement
        device, key = placement.devices[0], BLANK_KEY

        def train_chunk(*arguments: Tree, dataset: Tree) -> Tree:
            return training.train_chunk(placement, *arguments, dataset=dataset)

        config, logged = training.blank_config, training.store.logged_for_row(0, Moment(0, 0))
        self.dataset = placement.share(training.store.dataset)
        with jax.default_device(device):  # the longest to compile goes first
            like = placement.blank((config, training.blank_state, Chunk.towards(None, 0), logged))
            lowered = jax.jit(placement.spread(train_chunk), donate_argnums=1).lower(*like, dataset=self.dataset)
            self.train_chunk = compile_in_background(lowered, device, "quick")
            lowered = jax.jit(placement.spread(training.start)).lower(*placement.blank((config, key, key)))
            self.start = compile_in_background(lowered, device, "least")


class CompiledDriver:
    """A run for each of `configs` and `seeds`, which fill the programs' placement. Compiling began at `started`."""

    def __init__(
        self, programs: CompiledPrograms, configs: Sequence[AgentConfig], seeds: Sequence[int], started: float
    ) -> None:
        self._programs, self._placement, self._started = programs, programs.placement, started
        self._configs = self._placement.stack([as_arrays(config) for config in configs])
        keys = (self._placement.stack([stream_key(seed, use) for seed in seeds]) for use in _KEY_STREAMS)
        self._state: TrainState = programs.start.result()(self._configs, *keys)
        self._loaded: dict[int, TrainState] = {}
        self._on_host: dict[str, Tree] = {}
        self._chunk_rows = 1
        self.learners = [CompiledLearner(self, index, programs, seed) for index, seed in enumerate(seeds)]

    def finish_compiling(self) -> float:
        self._programs.train_chunk.result()
        return time.perf_counter() - self._started

    def advance(self, goals: Sequence[Goal | None], should_stop: Callable[[], bool]) -> Iterator[list[Advance]]:
        if self._loaded:
            self._state = self._placement.stack([self.state_of(index) for index in range(len(goals))])
            self._loaded.clear()
        self._on_host.clear()  # a view of the state would keep it from being donated
        logged = self._placement.stack([learner.logged_for_row() for learner in self.learners])
        chunks = self._placement.stack([Chunk.towards(goal, 1 if logged else self._chunk_rows) for goal in goals])
        train_chunk, dataset = self._programs.train_chunk.result(), self._programs.dataset

        def dispatch(chunks: Chunk) -> list[Any]:
            self._state, *results = train_chunk(self._configs, self._state, chunks, logged, dataset=dataset)
            return results

        goes_on, arrived, pending = not logged and all(map(Chunk.holds, goals)), time.perf_counter(), dispatch(chunks)
        while pending:
            done, pending = pending, []
            if goes_on and not should_stop():  # so that the device trains on while Python logs
                rows = np.full(len(goals), self._chunk_rows, np.int32)
                pending = dispatch(done[0]._replace(rows=jax.device_put(rows, self._placement.sharding)))
            left, made, records = jax.device_get(done)
            before, arrived = arrived, time.perf_counter()
            self._chunk_rows = min(math.ceil(max(made.max(), 1) * CHUNK_SECONDS / (arrived - before)), MOST_ROWS)
            each = zip(self.learners, made.tolist(), goals, strict=True)
            yield [run.account(records, count, goal) if goal and count else Advance([]) for run, count, goal in each]
            if not left.steps.any():
                return  # whatever is pending takes no step

    def part_of(self, index: int, part: str) -> Tree:
        """One run's `learner` or `collector` state on the host, valid until the next `advance`."""
        if index in self._loaded:
            return getattr(self._loaded[index], part)
        if part not in self._on_host:
            self._on_host[part] = jax.device_get(getattr(self._state, part))
        return jax.tree.map(lambda leaf: leaf[index, ...], self._on_host[part])

    def state_of(self, index: int) -> TrainState:
        return TrainState(*(self.part_of(index, part) for part in TrainState._fields))

    def set_state(self, index: int, state: TrainState) -> None:
        self._loaded[index] = state


class CompiledLearner(Learner):
    """One run of a `CompiledDriver`."""

    SOURCE = "compiled"

    def __init__(self, driver: CompiledDriver, index: int, programs: CompiledPrograms, seed: int) -> None:
        self._driver, self._index, self._training, self._seed = driver, index, programs.training, seed
        self.algorithm, self.num_envs = self._training.algorithm, self._training.collector.num_envs
        self._width, self._steps = programs.placement.width, 0
        self._devices = len(programs.placement.devices) if programs.placement.one_run else 1
        self.centring = Centring(self.algorithm.policy, enabled=False)
        self._longest_episode = self._training.logged.longest if self._training.logged else 0

    @property
    def steps(self) -> int:
        return self._steps

    @property
    def state(self) -> Any:
        return jax.tree.map(np.array, self._driver.part_of(self._index, "learner"))

    @state.setter
    def state(self, state: Any) -> None:
        self._driver.set_state(self._index, self._driver.state_of(self._index)._replace(learner=state))

    @property
    def policy(self) -> TrainedPolicy:
        return TrainedPolicy(self.algorithm.policy, self.algorithm.policy_params(self.state), [], self._longest_episode)

    def logged_for_row(self) -> Tree:
        return self._training.store.logged_for_row(self._seed, Moment(self.steps, self.updates))

    def start_from(self, policy: TrainedPolicy) -> None:
        self.state = started_from(self.algorithm, self.state, policy)

    def account(self, records: Records, count: int, goal: Goal) -> Advance:
        """Turns this run's first `count` records into rows."""
        stats, metrics, finite, updates = records.of_run(self._index, count)
        sound = count - (not finite[-1] or stats.fault.kind[-1] > 0)  # only a chunk's last row can be faulty
        steps = [*itertools.accumulate(stats.steps, initial=self._steps)][1:]
        self._steps, self._longest_episode = steps[-1], max(self._longest_episode, *stats.longest)
        names, rows = [f"train/{name}" for name in stats.sums], list[tuple[int, Row]]()
        columns = steps[:sound], stats.episodes, updates, zip(*stats.sums.values(), strict=True), *metrics.values()
        for step, episodes, made, totals, *values in zip(*columns, strict=False):
            row: Row = {}
            if episodes:
                row = {name: x / episodes for name, x in zip(names, totals, strict=True) if math.isfinite(x)}
                row["train/episodes"] = episodes
            if made:
                row.update(zip(metrics, values, strict=True))
            self.updates += made
            rows.append(self._stamped(row, goal) if goal.offline else (step, row))
        if sound == count:
            return Advance(rows)
        if stats.fault.kind[-1] not in (0, FAULTS.index("action")):
            return Advance(rows, self._fault(*(column[-1] for column in stats.fault)))
        broken = [name for name, column in metrics.items() if not math.isfinite(column[-1])]
        return Advance(rows, diverged(self.updates + updates[-1], self.steps, broken))

    def _fault(self, kind: int, env: int, step: int) -> RunError:
        if (code := kind - len(FAULTS) + 1) > 0:
            return self._training.env.misfit_error(code, place(env, step))
        if FAULTS[kind] == "mask":
            when = f"by step {self.steps} of the run"
            return no_action_allowed(f"in environment {env} at step {step} of its episode ({when})")
        return non_finite_step(str(FAULTS[kind]), env, step, f"by step {self.steps}")

    def _experience(self) -> dict[str, Tree]:
        parts = self._driver.part_of(self._index, "collector")._asdict()
        compiled = {part: named_leaves(tree) for part, tree in parts.items()}
        return {"compiled": compiled, "width": self._width, "devices": self._devices}

    def _restore(self, state: Any, saved: Mapping[str, Any]) -> None:
        parts, like = saved["compiled"], self._driver.part_of(self._index, "collector")
        if named_shapes(parts["buffer"]) != named_shapes(like.buffer):
            raise InputError("the checkpoint's buffer has another size; use the same time limit, or another directory")
        lanes, buffer = like.lanes, from_named(like.buffer, parts["buffer"])
        if named_shapes(parts["lanes"]) == named_shapes(lanes):
            lanes = from_named(lanes, parts["lanes"])
        else:
            _warn_of_other_bits("the environment's state has changed its layout, so open episodes are truncated")
            buffer = buffer and jax.device_get(jax.jit(self._training.store.end_paths)(buffer))
        if saved["width"] != self._width:
            _warn_of_other_bits(
                f"it was saved as one of {saved['width']} side by side, and goes on as one of {self._width}"
            )
        if saved["devices"] != self._devices:
            _warn_of_other_bits(f"it was saved with devices={saved['devices']}, and goes on with {self._devices}")
        collector = like._replace(lanes=lanes, key=from_named(like.key, parts["key"]), buffer=buffer)
        self._driver.set_state(self._index, TrainState(state, collector))
        self._steps, self._longest_episode = saved["step"], saved["policy"]["longest_episode"]


def _warn_of_other_bits(reason: str) -> None:
    warnings.warn(f"this run will differ from one that never stopped: {reason}", stacklevel=3)
