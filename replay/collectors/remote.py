"""The learner's side of remote collection: a source whose steps are taken by actors elsewhere."""

import collections
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ...envs.base import Envs
from ...envs.host.normalizing_wrappers import Statistics
from ...utils.errors import RunError
from ...utils.trees import Tree, all_finite
from ..stores.base import HostStore
from ..trajectory import Path
from .base import Act, Collector, Episode


class Inbox(Protocol):
    statistics: Statistics | None
    """The latest from any actor's normalising wrappers."""

    def receive(self, step: int, needed: int) -> tuple[list[Path], list[Episode]]:
        """Waits a moment for paths that are fresh enough, for a learner at `step` that lacks `needed` steps.

        The episodes are all that ended, also those whose paths were too stale.
        """

    def take_metrics(self) -> dict[str, float]: ...


class RemoteCollector(Collector):
    """`envs` only describes the actors' environments, and `act` goes unused.

    Where rounds are of a fixed length, the steps that have arrived are counted off a round at a time. So there are as
    many updates for each step as without actors.
    """

    remote = True

    def __init__(self, envs: Envs, store: HostStore, inbox: Inbox) -> None:
        super().__init__(envs, store)
        self._inbox, self._arrived, self._stored = inbox, collections.deque[Path](), 0

    @property
    def rounds(self) -> int:
        return self.steps // self.store.round_steps

    @property
    def _needed(self) -> int:
        store = self.store
        return store.missing if store.round_length is None else self.steps + store.round_steps - self._stored

    def collect(self, act: Act, should_stop: Callable[[], bool]) -> bool:
        store, arrived = self.store, self._arrived
        while self._needed > 0:
            if should_stop():
                return False
            if not arrived:
                self._receive()
            while arrived and (self._needed > 0 or store.has_room_for(arrived[0])):
                store.add_path(path := arrived.popleft())
                self._stored += len(path.rewards)
            if store.round_length is None:
                self.steps = self._stored
            if not store.capacity:
                arrived.clear()  # the coming update makes them stale
        if store.round_length is not None:
            self.steps += store.round_steps
        return True

    def flush(self) -> None:
        """A path is added as soon as it is due."""

    def _receive(self) -> None:
        paths, episodes = self._inbox.receive(self.steps, self._needed)
        if not all(all_finite((path.observations, path.actions, path.rewards)) for path in paths):
            raise RunError(f"an actor sent a non-finite number (step {self.steps} of the run)")
        self._arrived += paths
        self._episodes += episodes
        self.longest_episode = max([self.longest_episode, *(episode.length for episode in episodes)])

    @property
    def env_statistics(self) -> Statistics | None:
        return self._inbox.statistics

    def adopt_statistics(self, statistics: Statistics) -> None:
        self._inbox.statistics = statistics

    def take_metrics(self) -> dict[str, float]:
        return self._inbox.take_metrics()

    def state_dict(self) -> dict[str, Tree]:
        return super().state_dict() | {"remote": True, "stored": self._stored, "statistics": self._inbox.statistics}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._stored, self._inbox.statistics = state["stored"], state["statistics"]
