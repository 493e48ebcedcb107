"""Offline updates with the dataset on the device, many to a call, for runs that then go on in another driver."""

import math
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ...replay.stores.base import OfflineDraws
from ...utils.arrays import Array
from ...utils.hashing import mix
from ...utils.metric_sums import MetricSums
from ...utils.pytrees import tree_where
from ...utils.seeding import BLANK_KEY, Stream, stream_key
from ...utils.trees import Tree, tree_map, tree_take
from ..algorithm import AgentConfig, Algorithm, as_arrays
from ..learning.centring import Centring
from .compilation import compile_in_background
from .placement import Placement
from .protocol import CHUNK_SECONDS, OFFLINE_UPDATE, Advance, Divergence, Driver, Goal, Learner, checked_metrics


class OfflineProgram:
    """`(configs, states, sums, keys, firsts, counts, data=) -> (states, sums)`, for any seeds and traced values.

    Runs that share a placement share one copy of the data. An update's batch follows from the key and its number.
    """

    def __init__(self, config: AgentConfig, algorithm: Algorithm, draws: OfflineDraws, placement: Placement) -> None:
        self.draws, self.placement, self._data = draws, placement, None
        self._update, config = jax.jit(algorithm.update, inline=True), as_arrays(config)
        first = Centring(algorithm.policy, algorithm.standardizes).centred(tree_take(draws.data.observations, [0]))
        like = tree_map(lambda x, row: np.broadcast_to(row, x.shape), draws.data.observations, first)
        data, number = placement.blank_shared(draws.data._replace(observations=like)), np.int32(0)
        with jax.default_device(placement.devices[0]):
            state = jax.eval_shape(algorithm.init, config, BLANK_KEY)
            drawn = jax.eval_shape(draws.draw, config, data, np.uint32(0), number)
            self.metrics = MetricSums(self._update.eval_shape(config, state, *drawn).metrics, draws.latest)
            own = placement.blank((config, state, self.metrics.zeros, BLANK_KEY, number, number))
            lowered = jax.jit(placement.spread(self.offline_updates)).lower(*own, data=data)
        self.compiled = compile_in_background(lowered, placement.devices[0])

    def offline_updates(
        self, config: AgentConfig, state: Any, sums: Array, key: Array, first: Array, count: Array, data: Tree
    ) -> tuple[Any, Array]:
        def one_update(index: Array, before: Tree) -> Tree:
            number = first + index
            drawn = self.draws.draw(config, data, mix(mix(key[0], key[1]), number), number)
            after, metrics, _ = self._update(config, before[0], *drawn)
            active = self.placement.width == 1 or index < count
            return tree_where(active, (after, self.metrics.add(before[1], metrics)), before)

        return jax.lax.fori_loop(0, self.placement.most_of(count), one_update, (state, sums))

    def data_for(self, learners: Sequence[Learner]) -> Tree:
        """On the devices. The learners' origin is the same, since it comes from the data or from `init_from`."""
        observations = self.draws.data.observations
        for learner in learners:
            if learner.centring.origin is None:
                learner.centring.choose_origin(observations, slice(None, None, len(self.draws.data.rewards) // 999 + 1))
        if self._data is None:
            centred = self.draws.data._replace(observations=learners[0].centring.centred(observations))
            self._data = self.placement.share(centred)
        return self._data


class OfflineDriver:
    """Makes the offline updates of `online`'s learners, whose states change only once a row of metrics is whole."""

    def __init__(
        self, online: Driver, program: OfflineProgram, configs: Sequence[AgentConfig], seeds: Sequence[int]
    ) -> None:
        self.learners, self._online, self._program, self._chunk = online.learners, online, program, 1
        self._configs = program.placement.stack([as_arrays(config) for config in configs])
        self._keys = program.placement.stack([stream_key(seed, Stream.DATASET) for seed in seeds])

    def finish_compiling(self) -> float:
        self._program.compiled.result()
        return self._online.finish_compiling()

    def advance(self, goals: Sequence[Goal | None], should_stop: Callable[[], bool]) -> Iterator[list[Advance]]:
        per_row, done = self._program.draws.updates_per_row, np.array([x.updates for x in self.learners], np.int32)
        ends = np.array([goal.step if goal and goal.offline else 0 for goal in goals], np.int32)
        counts = np.clip(ends - done, 0, per_row - done % per_row)
        if not counts.any():
            yield from self._online.advance(goals, should_stop)
        elif (learned := self._learn(done, counts, should_stop)) is not None:
            yield [
                self._accept(learner, count, *jax.tree.map(operator.itemgetter((place, ...)), learned))
                if count
                else Advance([])
                for place, (learner, count) in enumerate(zip(self.learners, counts.tolist(), strict=True))
            ]

    def _learn(self, done: np.ndarray, counts: np.ndarray, should_stop: Callable[[], bool]) -> Tree:
        """The states and sums `[runs, ...]` on the host; None if `should_stop()` first."""
        program, stack = self._program, self._program.placement.stack
        data = program.data_for([learner for learner, count in zip(self.learners, counts, strict=True) if count])
        learned = stack([(learner.state, program.metrics.zeros) for learner in self.learners])
        while counts.any():
            if should_stop():
                return None
            some, started = np.minimum(counts, self._chunk), time.perf_counter()
            given = self._configs, *learned, self._keys, stack(done), stack(some)
            learned = jax.block_until_ready(program.compiled.result()(*given, data=data))
            self._chunk = min(math.ceil(some.max() * CHUNK_SECONDS / (time.perf_counter() - started)), 1 << 20)
            done, counts = done + some, counts - some
        return jax.device_get(learned)

    def _accept(self, learner: Learner, count: int, state: Any, sums: np.ndarray) -> Advance:
        try:
            row = checked_metrics(self._program.metrics.row(sums, count), state, learner.updates + count, 0)
        except Divergence as error:
            return Advance([], error)
        learner.state, learner.updates = state, learner.updates + count
        return Advance([(0, {OFFLINE_UPDATE: learner.updates} | row)])
