"""Sets a run up to learn from actors: its hub, its fleet and its collector."""

import contextlib
import dataclasses
from collections.abc import Iterator

from ...configs._schema import Config, own_network
from ...envs.base import Envs
from ...replay.collectors.remote import RemoteCollector
from ...replay.stores.base import HostStore, Site
from ...trainers.algorithm import Algorithm
from ...utils.errors import InputError
from ..ray.actors import Fleet, RayHub
from ..ray.cluster import ray_session
from ..run.environments import ConfiguredEnvs
from .hub import OwnedHub, Plan
from .inbox import ActorInbox, Bounds, Notice
from .routes import Routes

_LONGEST_UNLIMITED = 1000  # where paths are cut if the environment declares no time limit
_LEAST_PERIOD = 500  # steps between weights, for an algorithm that updates every few


def _concerns_environment(key: str) -> bool:
    return key.startswith("env") or key in ("max_episode_steps", "action_masks")


def _bounds(config: Config, algorithm: Algorithm, store: HostStore) -> Bounds:
    if store.capacity:
        period = store.round_steps if store.round_length is None else max(store.round_steps, _LEAST_PERIOD)
        return Bounds(period, config.max_staleness, config.max_queued_steps or period)
    if algorithm.policy.memory_size:
        raise InputError(
            f"actors send {config.algorithm.upper()} parts of episodes, and a memory needs whole ones; "
            "use env_workers in place of actors, or AWR"
        )
    return Bounds(store.round_steps, 0, None)


@contextlib.contextmanager
def running_actors(
    config: Config, algorithm: Algorithm, envs: Envs, site: Site, environments: ConfiguredEnvs, routes: Routes
) -> Iterator[tuple[RemoteCollector, ActorInbox]]:
    """Starts them, and on the way out leaves nothing running. The inbox must still be given its `policy`."""
    store = algorithm.store_at(site).for_actors(site)
    bounds, cpus, fleet = _bounds(config, algorithm, store), max(config.fixed_workers, 1), None
    settings = {key: value for key, value in dataclasses.asdict(config).items() if _concerns_environment(key)}
    longest = store.longest_path or _LONGEST_UNLIMITED
    longest, batch_steps = (min(longest, store.capacity - 1), None) if store.capacity else (longest, store.round_steps)
    plan = Plan(settings, -(-envs.num_envs // max(config.actors, 1)), longest, batch_steps)
    collector: RemoteCollector | None = None
    with contextlib.ExitStack() as stack:

        def closed_at_exit(hub: OwnedHub) -> OwnedHub:
            stack.callback(lambda: hub.close(finished=bool(collector and collector.steps >= config.total_steps)))
            return hub

        if routes.redis_url:  # first, since a wrong address should not have to wait for Ray
            from .redis_route import RedisHub

            hub = closed_at_exit(on_redis := RedisHub(routes.redis_url, plan, envs.spaces))
            notice = Notice(3, f"waiting for actors; start them with: pathrl actor --redis_url={on_redis.address}")
        if config.actors:
            ray = stack.enter_context(ray_session(routes.ray_address, config.actors * cpus))
            hub = hub if routes.redis_url else closed_at_exit(RayHub(ray, plan))
            fleet = Fleet(ray, config.actors, cpus, hub.link_maker(), environments, own_network(config))
            stack.callback(fleet.close)
            notice = Notice(60, f"still waiting for an actor; each needs {cpus} free CPU in the Ray cluster")
        inbox = ActorInbox(hub, fleet, bounds, config.seed, notice)
        collector = RemoteCollector(envs, store, inbox)
        yield collector, inbox
