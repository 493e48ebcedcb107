"""An actor's side of remote collection: paths, packed with what the learner must know of them."""

from typing import NamedTuple

from ...envs.base import Envs, EpisodeEnd
from ...envs.host.normalizing_wrappers import Statistics
from ...utils.trees import all_finite, tree_take
from ..stores.base import HostStore
from ..trajectory import Path
from .base import Act, DrawNoise, Episode
from .local import LocalCollector


class PathMessage(NamedTuple):
    """A path with actions in the policy's units, the `version` of the weights that took its last step, and the
    totals of the `episode` if the path ends one. Now and then, also the `statistics` of the actor's wrappers."""

    path: Path
    version: int
    episode: Episode | None = None
    statistics: Statistics | None = None

    @property
    def steps(self) -> int:
        return len(self.path.rewards)


class Outbox(HostStore):
    """The `messages` that wait to be sent, and their `steps`."""

    def __init__(self) -> None:
        self.messages, self.version, self.steps = list[PathMessage](), 0, 0

    def add_path(self, path: Path) -> bool:
        if finite := all_finite(path.rewards):
            self.messages.append(PathMessage(path, self.version))
            self.steps += len(path.rewards)
        return finite


class ActorCollector(LocalCollector):
    """Packs each episode as it ends. One that reaches `longest` steps is packed as truncated, and goes on."""

    store: Outbox

    def __init__(self, envs: Envs, draw_noise: DrawNoise, seed: int, longest: int) -> None:
        super().__init__(envs, Outbox(), draw_noise, seed)
        self._longest, self._cuts = longest, [0] * envs.num_envs  # on the same scale as `_starts`

    def step(self, act: Act) -> None:
        """Steps every environment once."""
        self.take_steps(act, range(1))
        self.cut(self._longest)

    def cut(self, least_steps: int = 1) -> None:
        """Packs the open paths of at least that length."""
        for index in range(self.envs.num_envs):
            if self._cursor - self._path_start(index) >= least_steps:
                self._end_path(EpisodeEnd(index, False, tree_take(self.envs.observations, index), {}))
                self._cuts[index] = self._cursor

    def take_messages(self) -> list[PathMessage]:
        messages, self.store.messages, self.store.steps = self.store.messages, [], 0
        if messages and (statistics := self.env_statistics):
            messages[-1] = messages[-1]._replace(statistics=statistics)
        return messages

    def _path_start(self, index: int) -> int:
        return max(self._starts[index], self._cuts[index])

    def _next_segment(self) -> None:
        super()._next_segment()
        self._cuts = [cut - self._segment_length for cut in self._cuts]

    def _finish_episode(self, end: EpisodeEnd) -> None:
        super()._finish_episode(end)
        self.store.messages[-1] = self.store.messages[-1]._replace(episode=self._episodes.pop())
