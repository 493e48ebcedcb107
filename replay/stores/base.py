"""The protocol of a store: any source fills it, and the learner of either back end draws from it."""

import abc
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np

from ...envs.spaces.base import Spaces
from ...utils.arrays import Array
from ...utils.pytrees import tree_where
from ...utils.trees import Tree
from ..collectors.compiled import Act, CollectorState, CompiledCollector
from ..collectors.dataset import LoggedPaths
from ..collectors.step_stats import StepStats
from ..trajectory import Path


class Progress(NamedTuple):
    """Where in its run an update is.

    Attributes:
        new_steps: the steps collected since the last update, which are the last ones of a `PathBatch`.
        fraction: how far schedules have run, from 0 to 1.
        collected: None, unless a `PathBatch` may hold logged paths. Then it counts the new steps that are not logged
            ones, so it is 0 in an offline update.
    """

    new_steps: Array
    fraction: Array = 0.0
    collected: Array = None


class Site(NamedTuple):
    """What a store is built for. `config` is the algorithm's, and `boundary` rounds the length of padded rows.

    `instance()` gives one of the environments, for its methods. It is None where the store will only be looked at.
    """

    spaces: Spaces
    num_envs: int
    time_limit: int | None
    config: Any = None
    seed: int = 0
    logged: LoggedPaths | None = None
    boundary: int = 1
    instance: Callable[[], Any] | None = None


class Store(Protocol):
    """What an algorithm asks for: sizes, from which each back end's form is built."""

    @property
    def takes_dataset(self) -> bool: ...

    def on_host(self, site: Site) -> "HostStore": ...

    def for_actors(self, site: Site) -> "HostStore":
        """The form that is filled through `add_path` alone."""

    def compiled(self, site: Site, collector: CompiledCollector) -> "CompiledStore": ...

    def offline(self, site: Site) -> "OfflineDraws | None":
        """For a site with a dataset. With None, offline updates draw from the other forms."""


class OfflineDraws(NamedTuple):
    """`draw(config, data, seed, number) -> (batch, progress)` is pure, and gives the update of that number its batch.

    `data` is a named tuple of arrays with `observations` and `rewards`. `latest` is as a host store's.
    """

    data: Any
    draw: Callable[[Any, Any, Array, Array], tuple[Any, Progress]]
    updates_per_row: int
    latest: tuple[str, ...]


class Moment(NamedTuple):
    """When a host store is sampled: after `updates` updates, in a row of metrics that began at step `row_start`."""

    step: int
    updates: int
    row_start: int = 0
    schedule_steps: int = 1


class Draw(NamedTuple):
    """The batches of U updates end to end and their `progress [U]`, to be made `per_call` at a time."""

    batches: Any
    progress: Progress
    per_call: int = 1

    @classmethod
    def of(cls, batch: Any, new_steps: int, fraction: float, collected: int | None = None) -> "Draw":
        """For one update."""
        counts = [None if count is None else np.array([count], np.int32) for count in (new_steps, collected)]
        return cls(batch, Progress(counts[0], np.array([fraction], np.float32), counts[1]))


class HostStore:
    """A store in NumPy. A round of collection fills it, and then a round of updates samples it.

    Attributes:
        round_length: the steps that each environment takes in a round, which come through `add_steps`. If it is None,
            whole paths come through `add_path` until none is `missing`.
        round_steps: the steps of all environments in a round, or the least.
        segment_length: steps are handed over no later than after this many.
        capacity: the steps that stay from one round to the next. With none, the learning is on-policy.
        longest_path: that `add_path` takes, if there is a limit.
        rounds_per_row: of metrics.
        latest: the metrics whose last value a row shows, and not their mean. None if a row is of one update.
        wants_feedback: whether `feedback` is to be called after each draw.
        previews: whether `preview` is worth asking.
    """

    round_length: int | None = None
    segment_length, rounds_per_row = 256, 1
    round_steps = capacity = missing = 0
    longest_path: int | None = None
    latest: tuple[str, ...] | None = None
    wants_feedback = previews = False

    def add_steps(self, steps: Any, following: Tree) -> None:
        """Takes a `PathBatch [T, N]` and the observations `[N]` that follow it. Both are about to be overwritten."""
        raise NotImplementedError

    def add_path(self, path: Path) -> bool:
        """False, and no change, if the path holds a non-finite number."""
        raise NotImplementedError

    def cut(self, env: int, final_observation: Tree) -> None:
        """Truncates an episode whose last step has already been added."""

    def has_room_for(self, path: Path) -> bool:
        """Whether a path that waits should be added before the next update."""
        return True

    def require_room(self, open_steps: int) -> None:
        """InputError if an episode that is already this long could never be added."""

    def blank(self) -> Draw:
        """With the shapes and dtypes of every draw to come."""
        raise NotImplementedError

    def sample(self, now: Moment) -> Iterator[Draw]:
        """A round's draws, each of one call. They are valid until collection goes on."""
        raise NotImplementedError

    def preview(self, now: Moment, most_steps: int) -> tuple[list[int], Draw] | None:
        """The steps at which the next few rounds should end, and a call for each, if those are known already."""
        raise NotImplementedError

    def skip(self, step: int) -> None:
        """Stands in for `sample` in a round whose previewed call was made."""

    def feedback(self, errors: np.ndarray) -> None:
        """Takes what the update gave for the latest draw."""

    def first_samples(self, batches: Any) -> Any:
        """The index of the real samples of the first of these batches."""
        return batches.mask != 0

    def state_dict(self) -> dict[str, Tree]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """InputError if it is of another size."""


class Turn(NamedTuple):
    """What the compiled learner gives its store for a row of metrics.

    Attributes:
        act: `(state, observations, noise, memory) -> (actions, memory)`.
        update: `(config, state, batch, progress) -> Update`, jitted.
        fraction: how far the schedules have run after that many more steps.
        wanted: the steps to take at most, or the offline updates to make, where a row can be cut short.
        active: false in a run that idles beside others, whose state stays as it is.
        offline: whether to learn without taking a step.
        logged: what `logged_for_row` gave.
        dataset: the store's, on the device.
        placement: knows of the runs that share a `vmap`, which must also share their loops' conditions.
    """

    config: Any
    act: Callable[..., tuple[Array, Tree]]
    update: Any
    fraction: Callable[[Array], Array]
    wanted: Array
    active: Array
    offline: Array
    logged: Tree
    dataset: Tree
    placement: Any


class Learned(NamedTuple):
    """The two states after a row, and what it reports of its steps and its `updates`."""

    learner: Any
    collector: CollectorState
    stats: StepStats
    metrics: dict[str, Array]
    updates: Array


class CompiledStore(abc.ABC):
    """A store as pure functions of a buffer. `most_steps` bounds a row's steps, and `batch_steps` an update's.

    `dataset` goes to each device once, for all of its runs.
    """

    most_steps: int
    batch_steps: int
    dataset: Tree = None

    def init(self) -> Tree:
        """The buffer."""
        return None

    def end_paths(self, buffer: Tree) -> Tree:
        """Truncates the open episodes."""
        return buffer

    def logged_for_row(self, seed: int, now: Moment) -> Tree:
        """What the host hands over of a dataset for each row. Unless that is None, a call makes only one."""
        return None

    @abc.abstractmethod
    def run_row(self, turn: Turn, learner: Any, state: CollectorState) -> Learned:
        """Collects and learns."""


class CompiledBatches(CompiledStore):
    """A store whose row is one update."""

    @abc.abstractmethod
    def collect(self, turn: Turn, state: CollectorState, act: Act) -> tuple[CollectorState, StepStats, Any, Progress]:
        """Steps until there is enough for an update, and gives its batch."""

    def run_row(self, turn: Turn, learner: Any, state: CollectorState) -> Learned:
        state, stats, batch, progress = self.collect(turn, state, functools.partial(turn.act, learner))
        learned, metrics, _ = turn.update(turn.config, learner, batch, progress._replace(fraction=turn.fraction(0)))
        return Learned(tree_where(turn.active, learned, learner), state, stats, metrics, jnp.int32(1))
