"""The learner for environments that Python steps, whatever fills its store and whatever that store is."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ....replay.collectors.base import Act, Collector
from ....replay.stores.base import Draw, Moment
from ....utils.arrays import Array
from ....utils.errors import InputError, RunError
from ....utils.seeding import Stream, stream_key
from ....utils.trees import Tree, all_finite
from ...algorithm import AgentConfig, as_arrays
from ...learning.centring import Centring
from ...policies.trained_policy import TrainedPolicy
from ..evaluation import episode_metrics
from ..protocol import Advance, Divergence, Goal, Learner, Row, checked_metrics, diverged
from ..warm_start import started_from
from .actor import HostActor
from .packing import Packed
from .programs import Programs


class HostLearner(Learner):
    """Runs rounds of collection and updates. `held` is the state on the device, where metrics wait until a row is due.

    With `compile_now` it gets ready for the store's draws; otherwise call `configure`. `changes` stand in for
    parameters of the policy that collects.
    """

    SOURCE = "collector"

    def __init__(
        self,
        config: AgentConfig,
        programs: Programs,
        collector: Collector,
        seed: int,
        compile_now: bool = True,
        **changes: Array,
    ) -> None:
        self.algorithm, self.programs, self._changes = programs.algorithm, programs, changes
        self.centring = Centring(self.algorithm.policy, self.algorithm.standardizes)
        self._sums: Array = None
        self._updates: Any = None
        self._summed, config = 0, as_arrays(config)
        if compile_now:
            self.configure(config, collector.store.blank(), collector.store.wants_feedback)
        self.attach(collector)
        on_device = jax.device_put(config, programs.device)
        self.held = self._sound = programs.init.result()(on_device, stream_key(seed, Stream.LEARNER))

    def configure(self, config: AgentConfig, like: Draw, feedback: bool) -> None:
        """From here on, updates have these settings, which come from `as_arrays`, and draws are shaped as that one."""
        like = like._replace(batches=self.centring.centred_batch(like.batches))
        self._updates = self.programs.updates(config, like, feedback)
        self._settings = jax.device_put(self._updates.settings(config), self.programs.device)
        self._start_row()

    def _start_row(self) -> None:
        self._sums, self._summed = self._updates and self._updates.metrics.zeros, 0

    def attach(self, collector: Collector) -> None:
        """From here on, this is the source."""
        self.collector, self.store, self.num_envs = collector, collector.store, collector.envs.num_envs
        self._actor = HostActor(self.programs, collector.envs.observations, self.centring, **self._changes)
        collector.memory = self._actor.memory

    def finish_compiling(self) -> None:
        if self._updates:
            self._actor.of(self.held)
            self._updates.call  # noqa: B018

    @property
    def steps(self) -> int:
        return self.collector.steps

    @property
    def state(self) -> Any:
        return self.programs.packing.unpack_on_host(self.held)

    @state.setter
    def state(self, state: Any) -> None:
        self.held = self._sound = jax.device_put(self.programs.packing.pack_on_host(state), self.programs.device)

    @property
    def policy(self) -> TrainedPolicy:
        params, collector = self.centring.whole(self.algorithm.policy_params(self.state)), self.collector
        return TrainedPolicy(self.algorithm.policy, params, collector.env_statistics, collector.longest_episode)

    @property
    def act(self) -> Act:
        """The current policy, as it collects. It is valid until this is asked for again."""
        return self._actor.of(self.held)

    def advance(self, goal: Goal, should_stop: Callable[[], bool] = lambda: False) -> Advance:
        """Trains up to the next row of metrics, unless `should_stop()` first."""
        if goal.offline:
            self.learn(Moment(0, self.updates))
            return Advance([self._stamped(self.take_row(), goal)])
        for _ in self.rounds(goal, should_stop):
            if self.steps >= goal.step or not self.collector.rounds % self.store.rounds_per_row:
                row = episode_metrics("train", self.collector.take_episodes()) | self.take_row()
                return Advance([self._stamped(row | self.collector.take_metrics(), goal)])
        self._checked_row()  # so that a state gone wrong is never saved
        return Advance([])

    def rounds(self, goal: Goal, should_stop: Callable[[], bool]) -> Iterator[None]:
        """Collects and learns, and yields after each round. It ends only if `should_stop()`.

        An update whose batch is known ahead starts before its round, so that the device learns while Python steps the
        environments. It gives the same bits, provided that no idle environment makes the round end at another step.
        """
        collector, store, plan = self.collector, self.store, list[tuple[int, Packed]]()
        while True:
            early = None
            if plan := plan or self._plan(goal):
                step, given = plan.pop()
                early = self._start(given)  # before `act` waits for the last one, so that the device is never idle
            try:
                if not collector.collect(self.act, should_stop):
                    return
            except RunError:
                self._checked_row()  # updates that have diverged since the last row are the cause
                raise
            if early is not None and step == collector.steps:
                store.skip(step)
                self._accept(early)
            else:
                plan.clear()
                self.learn(Moment(collector.steps, self.updates, goal.start, goal.schedule_steps))
            yield

    def _plan(self, goal: Goal) -> list[tuple[int, Packed]]:
        """The next few rounds' last steps and calls, the last first, as far as the store can tell."""
        if not (self.store.previews and self.collector.predictable):
            return []
        self.collector.flush()
        now = Moment(self.steps, self.updates, goal.start, goal.schedule_steps)
        if (ahead := self.store.preview(now, goal.step - self.steps)) is None:
            return []
        return [*zip(ahead[0], self._given(ahead[1]), strict=True)][::-1]

    def learn(self, now: Moment) -> None:
        """Makes a round's updates."""
        self.collector.flush()
        for draw in self.store.sample(now):
            self.feed_back(self.apply(draw))

    def apply(self, draw: Draw) -> Tree:
        """Makes the updates of one call, and returns the last one's feedback."""
        return self._accept(self._start(*self._given(draw)))

    def feed_back(self, errors: Array) -> None:
        if self.store.wants_feedback:
            if not all_finite(errors := np.asarray(errors)):
                raise self._undone(diverged(self.updates, self.steps, ["errors"]))
            self.store.feedback(errors)

    def _given(self, draw: Draw) -> list[Packed]:
        if self.centring.origin is None:  # by the first batch alone, however many were drawn ahead
            self.centring.choose_origin(draw.batches.observations, self.store.first_samples(draw.batches))
        return self._updates.given(Draw(self.centring.centred_batch(draw.batches), *draw[1:]))

    def _start(self, given: Packed) -> Tree:
        return self._updates.call(self._settings, self.held, given, self._sums)

    def _accept(self, results: Tree) -> Tree:
        self.held, self._sums, feedback = results
        self._summed += self._updates.count
        self.updates += self._updates.count
        return feedback

    def take_row(self) -> Row:
        """The updates' metrics since the last row. If anything is not finite, they are undone, and this raises."""
        row = self._checked_row()
        self._sound = self.held
        self._start_row()
        return row

    def _checked_row(self) -> Row:
        row = self._updates.metrics.row(np.asarray(self._sums), self._summed) if self._summed else {}
        try:
            return checked_metrics(row, self.state, self.updates, self.steps)
        except Divergence as error:
            raise self._undone(error) from None

    def _undone(self, error: Divergence) -> Divergence:
        self.held, self.updates = self._sound, self.updates - self._summed
        self._start_row()
        return error

    def start_from(self, policy: TrainedPolicy) -> None:
        self.state = started_from(self.algorithm, self.state, policy, self.centring.adopt)
        if policy.env_statistics is not None:
            self.collector.adopt_statistics(policy.env_statistics)

    def _experience(self) -> dict[str, Tree]:
        parts = {"collector": self.collector.state_dict(), "store": self.store.state_dict()}
        unlogged = {"sums": np.asarray(self._sums), "summed": self._summed} if self._summed else None
        return parts | {"origin": self.centring.origin, "unlogged": unlogged}

    def _restore(self, state: Any, saved: Mapping[str, Any]) -> None:
        if ("remote" in saved["collector"]) != self.collector.remote:
            raise InputError("only one of the checkpoint and this run has actors; give --redis_url to both or neither")
        self.store.load_state_dict(saved["store"])
        self.collector.load_state_dict(saved["collector"])
        self.collector.longest_episode = saved["policy"]["longest_episode"]
        self.state, self.centring.origin = state, saved["origin"]
        self._start_row()
        if unlogged := saved["unlogged"]:
            self._sums, self._summed = unlogged["sums"], unlogged["summed"]
