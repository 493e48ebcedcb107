"""Runs any `Algorithm` on environments that Python steps."""

import time
from collections.abc import Callable, Iterator, Sequence

from ....envs.base import Envs
from ....replay.collectors.dataset import LoggedPaths
from ....replay.collectors.local import LocalCollector
from ....replay.stores.base import Site
from ...algorithm import AgentConfig, Algorithm
from ..protocol import Advance, Goal
from .learner import HostLearner
from .programs import Programs


def site_of(config: AgentConfig, envs: Envs, seed: int, logged: LoggedPaths | None = None, boundary: int = 1) -> Site:
    return Site(envs.spaces, envs.num_envs, envs.time_limit, config, seed, logged, boundary)


def local_collector(algorithm: Algorithm, envs: Envs, site: Site) -> LocalCollector:
    """With the store that the algorithm asks for."""
    store = algorithm.store_at(site).on_host(site)
    return LocalCollector(envs, store, algorithm.policy.distribution.draw_noise, site.seed)


def make_learner(config: AgentConfig, envs: Envs, seed: int, boundary: int = 1) -> HostLearner:
    """A learner that collects for itself."""
    algorithm = config.build(envs.spaces)
    collector = local_collector(algorithm, envs, site_of(config, envs, seed, boundary=boundary))
    return HostLearner(config, Programs(config, algorithm, collector.store), collector, seed)


class HostDriver:
    """Learners as the training loop's `Driver`, which trains them in turn. Compiling began at `started`."""

    def __init__(self, learners: Sequence[HostLearner], started: float) -> None:
        self.learners, self._started = learners, started

    def finish_compiling(self) -> float:
        self.learners[0].finish_compiling()
        return time.perf_counter() - self._started

    def advance(self, goals: Sequence[Goal | None], should_stop: Callable[[], bool]) -> Iterator[list[Advance]]:
        each = zip(self.learners, goals, strict=True)
        yield [Advance([]) if goal is None else learner.advance(goal, should_stop) for learner, goal in each]
