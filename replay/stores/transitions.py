"""A replay buffer of single steps, for off-policy learning in many small updates."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...utils.arrays import Array, on_accelerator
from ...utils.errors import InputError
from ...utils.hashing import mix
from ...utils.metric_sums import MetricSums
from ...utils.pytrees import tree_bytes, tree_where
from ...utils.seeding import Stream, stream_generator
from ...utils.sharding import split_rows
from ...utils.trees import Tree, tree_copy, tree_take
from .. import device_transitions
from ..batch import PathBatch, example_step
from ..collectors.compiled import CollectorState, CompiledCollector, Drawn, Lanes, key_after
from ..collectors.step_stats import StepStats
from ..device_transitions import TransitionRing
from ..storage.arrays import allocate
from ..storage.n_step import TransitionBatch
from ..storage.sampling import uniform_rows
from ..trajectory import Path
from ..transitions import PriorSampler, ReplayBuffer, UniformSampler
from .base import CompiledStore, Draw, HostStore, Learned, Moment, OfflineDraws, Progress, Site, Turn
from .logged_steps import LoggedSteps, Mixture

_MOST_ROUNDS_PER_ROW = 1024  # the compiled form draws a whole row's noise ahead
_BYTES_AHEAD, _MOST_ROUNDS_AHEAD = 1 << 18, 16


class Sampling(NamedTuple):
    """How a transition ring is sampled.

    Attributes:
        gamma: the discount of n-step windows.
        alpha: the exponent of priorities.
        beta: the exponent of importance weights.
    """

    gamma: Array
    alpha: Array = 0.0
    beta: Array = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Replay:
    """A transition ring. Each update gets a `TransitionBatch [batch_size]`.

    Attributes:
        steps: that every environment takes in a round.
        gradient_steps: the updates after each round.
        buffer_size: in transitions.
        sampling: `(config, fraction) -> Sampling`. It may read traced settings; only beta may follow `fraction`.
        warmup_steps: there is no update before this many steps.
        multi_step: the steps of a window.
        prioritized: rows are drawn by their last error, which the update returns as feedback `[batch_size]`.
        frame_stack: the frames of an observation, each of which is stored once; None to find out.
        log_every: a row of metrics holds the means over about this many steps.
        latest: the metrics whose last value it holds instead.
        dataset_share: with a dataset, the share of each online batch that is drawn from it, uniformly.
        marks_logged: with a dataset, each update gets a `MarkedBatch`.
        return_spread: rewards are scaled so that the dataset's best return is this far above its worst.
    """

    steps: int
    gradient_steps: int
    batch_size: int
    buffer_size: int
    sampling: Callable[[Any, Array], Sampling]
    warmup_steps: int = 0
    multi_step: int = 1
    prioritized: bool = False
    frame_stack: int | None = None
    log_every: int = 1000
    latest: tuple[str, ...] = ()
    dataset_share: float = 0.5
    marks_logged: bool = False
    return_spread: float | None = None

    takes_dataset = True

    def on_host(self, site: Site) -> "TransitionStore":
        return self._allocated(site, site.num_envs, idles=True)

    def for_actors(self, site: Site) -> "TransitionStore":
        """Whole paths lie end to end in one lane."""
        return self._allocated(site, 1, idles=False)

    def _allocated(self, site: Site, lanes: int, idles: bool) -> "TransitionStore":
        store = self._checked(lanes)._store(site, idles)
        store.buffer.allocate(tree_take(store.as_rows(allocate(example_step(site.spaces), 1, lanes)), 0))
        return store

    def _store(self, site: Site, idles: bool) -> "TransitionStore":
        return TransitionStore(self, site, idles)

    def compiled(self, site: Site, collector: CompiledCollector) -> "CompiledTransitions":
        return CompiledTransitions(self._checked(site.num_envs), site, collector)

    def offline(self, site: Site) -> OfflineDraws:
        data, mixture = self.beside(site)
        assert mixture is not None

        def draw(config: Any, data: LoggedSteps, seed: Array, number: Array) -> tuple[Any, Progress]:
            windows = data.windows(data.draw(seed, self.batch_size), self.multi_step, self.sampling(config, 0.0).gamma)
            # Whatever counts steps goes on as if these were rounds.
            new_steps = self.steps * site.num_envs * jnp.int32((number + 1) % self.gradient_steps == 0)
            return mixture.finished(windows), Progress(new_steps, jnp.float32(0))

        return OfflineDraws(data, draw, self.log_every, self.latest)

    def beside(self, site: Site) -> tuple[Any, Mixture | None]:
        """The site's `LoggedSteps`, and how they join the ring's."""
        if site.logged is None:
            return None, None
        factor, logged = 1.0, min(round(self.dataset_share * self.batch_size), self.batch_size - 1)
        if self.return_spread:
            if not (spread := float(np.ptp(site.logged.dataset.returns))):
                raise InputError(
                    f"agent.return_spread={self.return_spread} needs returns that differ, and the dataset's are all "
                    "alike; set it to None, and switch agent.normalize_returns on"
                )
            factor = self.return_spread / spread
        mixture = Mixture(self.batch_size - logged, logged, self.marks_logged, factor)
        return LoggedSteps.of(site.logged.for_sampling), mixture

    def rounds_per_row(self, num_envs: int) -> int:
        return min(-(-self.log_every // (self.steps * num_envs)), _MOST_ROUNDS_PER_ROW)

    def _checked(self, lanes: int) -> "Replay":
        if self.buffer_size < (least := lanes * max(self.steps, self.multi_step + (self.frame_stack or 1))):
            raise InputError(
                f"agent.buffer_size={self.buffer_size} is too small for {lanes} environments with these rollout "
                f"steps, n-step windows and frame stacks; raise it to at least {least}"
            )
        return self


def as_batch(windows: Mapping[str, Tree]) -> TransitionBatch:
    """From what a host sampler's `sample_windows` gives."""
    discounts = windows["discount"] * ~windows["done"]
    fields = windows["obs"], windows["act"], windows["rew"], discounts, windows["next_obs"], windows.get("w")
    return TransitionBatch(*fields)


def _counted_last(new_steps: Array, gradient_steps: int) -> Array:
    """`[..., gradient_steps]`: a round's new steps count once, with its last gradient step."""
    return (np.arange(gradient_steps) == gradient_steps - 1) * new_steps


class TransitionStore(HostStore):
    """Its `sampler` draws from its `buffer`. With `idles`, an environment may spend a step on its reset.

    `following [N]` is what the newest steps led to, unless only whole paths are added.
    """

    round_length: int

    def __init__(self, replay: Replay, site: Site, idles: bool, stream: tuple[int, ...] = ()) -> None:
        self.buffer, self._idles = ReplayBuffer(replay.buffer_size, replay.frame_stack), idles
        generator = stream_generator(site.seed, Stream.REPLAY, *stream)
        self.sampler = UniformSampler(self.buffer, generator)
        if replay.prioritized:
            self.sampler = PriorSampler(self.buffer, float(replay.sampling(site.config, 0.0).alpha), generator)
        self.capacity, self.latest, self.wants_feedback = replay.buffer_size, replay.latest, replay.prioritized
        self._logged, self._mixture = replay.beside(site)
        self.previews = not (replay.prioritized or site.logged)
        self.longest_path, self.following, self._learned_step = site.time_limit, None, 0
        self.configure(replay, site)

    def configure(self, replay: Replay, site: Site) -> None:
        """Takes the settings that the ring itself does not depend on."""
        self._replay, self._site, self.config = replay, site, site.config
        self._gamma = float(replay.sampling(site.config, 0.0).gamma)
        self.round_length, self.round_steps = replay.steps, replay.steps * site.num_envs
        self.rounds_per_row = replay.rounds_per_row(site.num_envs)
        # Priorities change with every gradient step, so then each needs a call of its own.
        self._per_call = 1 if replay.prioritized else replay.gradient_steps
        self._call_size = self._per_call * (self._mixture.own if self._mixture else replay.batch_size)
        self._rounds_ahead = min(max(_BYTES_AHEAD // tree_bytes(self.blank().batches), 1), _MOST_ROUNDS_AHEAD)

    def as_rows(self, steps: PathBatch) -> dict[str, Tree]:
        """Under the ring's keys."""
        idle = steps.mask == 0
        rows = {"obs": steps.observations, "act": steps.actions, "rew": steps.rewards}
        rows |= {"done": steps.terminated | steps.truncated | idle, "truncated": steps.truncated}
        return rows | {"idle": idle} if self._idles else rows

    def add_steps(self, steps: PathBatch, following: Tree) -> None:
        finals = {
            place: tree_take(steps.final_observations, place) for place in zip(*steps.truncated.nonzero(), strict=True)
        }
        self.buffer.extend(self.as_rows(steps), finals)
        self.following = None if following is None else tree_copy(following)

    def add_path(self, path: Path) -> bool:
        last = np.arange(count := len(path.rewards)) == count - 1
        before, after = tree_take(path.observations, slice(count)), tree_take(path.observations, slice(1, None))
        flags = np.ones(count), last & path.terminated, last & (not path.terminated)
        self.add_steps(tree_take(PathBatch(before, path.actions, path.rewards, *flags, after), np.s_[:, None]), None)
        return True

    def cut(self, env: int, final_observation: Tree) -> None:
        self.buffer.cut(env, final_observation)

    def cut_open_episodes(self) -> None:
        for env in range(0 if self.following is None else self.buffer.n_envs):
            self.cut(env, tree_take(self.following, env))

    def has_room_for(self, path: Path) -> bool:
        return False  # a path is sampled only once its steps count

    def blank(self) -> Draw:
        spaces, numbers = self._site.spaces, np.zeros(size := self._call_size, np.float32)
        observations, weights = spaces.blank_observations(size), numbers if self._replay.prioritized else None
        batch = TransitionBatch(observations, spaces.coding.blank(size), numbers, numbers, observations, weights)
        return self._draw(self._mixed(batch, np.zeros), np.zeros(self._per_call), np.zeros(1))

    def _mixed(self, own: TransitionBatch, fractions: Callable[[int], np.ndarray]) -> Any:
        if self._mixture is None:
            return own
        rows = uniform_rows(fractions(self._per_call * self._mixture.logged), len(self._logged.rewards))
        return self._mixture.joined(own, self._logged.windows(rows, self._replay.multi_step, self._gamma))

    def sample(self, now: Moment) -> Iterator[Draw]:
        replay, fraction = self._replay, now.step / now.schedule_steps
        if now.step < replay.warmup_steps:
            return
        new_steps = now.step - self._learned_step
        beta, self._learned_step = replay.sampling(self._site.config, fraction).beta, now.step
        for counted in _counted_last(new_steps, replay.gradient_steps).reshape(-1, self._per_call):
            yield self._draw(self._mixed(self._batch(beta), self.sampler.fractions), counted, np.array([fraction]))

    def _batch(self, beta: float) -> TransitionBatch:
        steps = self._replay.multi_step
        return as_batch(self.sampler.sample_windows(self._call_size, steps, self._gamma, beta, self.following))

    def preview(self, now: Moment, most_steps: int) -> tuple[list[int], Draw] | None:
        """Uniform draws are known ahead and, unless one falls on the newest few rows, so is the batch."""
        if now.step + self.round_steps < self._replay.warmup_steps:
            return None
        ahead = self.round_length, min(self._rounds_ahead, max(most_steps // self.round_steps, 1))
        windows = self.sampler.preview_windows(self._call_size, self._replay.multi_step, self._gamma, *ahead)
        if windows is None:
            return None
        steps = now.step + self.round_steps * np.arange(1, len(windows["rew"]) // self._call_size + 1)
        new_steps = np.full((len(steps), 1), self.round_steps)
        new_steps[0] = steps[0] - self._learned_step
        counted = _counted_last(new_steps, self._per_call)
        return steps.tolist(), self._draw(as_batch(windows), counted, steps / now.schedule_steps)

    def _draw(self, batches: TransitionBatch, new_steps: np.ndarray, fractions: np.ndarray) -> Draw:
        """Of K calls, from their `new_steps [K, per call]` and `fractions [K]`."""
        progress = Progress(new_steps.ravel().astype(np.int32), fractions.astype(np.float32).repeat(self._per_call))
        return Draw(batches, progress, self._per_call)

    def skip(self, step: int) -> None:
        self.sampler.skip(self._call_size)
        self._learned_step = step

    def feedback(self, errors: np.ndarray) -> None:
        if isinstance(self.sampler, PriorSampler):
            self.sampler.update(errors[: self._call_size])

    def first_samples(self, batches: Any) -> slice:
        return slice(self._replay.batch_size)

    def state_dict(self) -> dict[str, Tree]:
        sampler = self.sampler.state_dict()
        return {"buffer": self.buffer.state_dict(), "sampler": sampler, "learned_step": self._learned_step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.buffer.load_state_dict(state["buffer"])
        self.sampler.load_state_dict(state["sampler"])
        self._learned_step = state["learned_step"]


class Replayed(NamedTuple):
    """`rounds` counts until the warm-up is well past, and from then on keeps only its place within a row."""

    ring: TransitionRing
    rounds: Array


class _Carry(NamedTuple):
    learner: Any
    lanes: Lanes
    ring: TransitionRing
    stats: StepStats
    sums: Array


class CompiledTransitions(CompiledStore):
    """A row's rounds are one loop. Every round has keys of its own, so where rows end changes nothing."""

    def __init__(self, replay: Replay, site: Site, collector: CompiledCollector) -> None:
        collector.require_memory_for(replay.buffer_size, 2)
        if (replay.frame_stack or 1) > 1:
            raise InputError(f"agent.frame_stack={replay.frame_stack} is only for host environments; set it to 1")
        self._replay, self._site, self._collector = replay, site, collector
        self._round_steps, self._row_rounds = replay.steps * site.num_envs, replay.rounds_per_row(site.num_envs)
        self._first_learning = max(-(-replay.warmup_steps // self._round_steps), 1)  # rounds count from 1
        self._round_keys = collector.keys_for(replay.steps) + replay.gradient_steps
        self.most_steps, self.batch_steps = self._row_rounds * self._round_steps, replay.batch_size
        self.dataset, self._mixture = replay.beside(site)

    def init(self) -> Replayed:
        site, replay = self._site, self._replay
        sizes = {"size": replay.buffer_size, "lanes": site.num_envs}
        examples = site.spaces.blank_observations(), site.spaces.coding.blank()
        ring = device_transitions.init(*examples, **sizes, prioritized=replay.prioritized)
        return Replayed(ring, jnp.int32(0))

    def end_paths(self, buffer: Replayed) -> Replayed:
        return buffer._replace(ring=device_transitions.end_paths(buffer.ring))

    def run_row(self, turn: Turn, learner: Any, state: CollectorState) -> Learned:
        (ring, before), replay, most = state.buffer, self._replay, self._row_rounds
        count = jnp.minimum(most - before % most, -(-turn.wanted // self._round_steps))
        keys = key_after(state.key, self._round_keys * jnp.arange(most, dtype=jnp.uint32))
        sample_keys, drawn = jax.vmap(lambda key: self._collector.draw(key, replay.steps, most))(keys)
        batch = jax.eval_shape(functools.partial(self._sample, turn, 0.0), ring, state.key)[0]
        blank = turn.update.eval_shape(turn.config, learner, batch, Progress(np.int32(0), np.float32(0)))
        metrics = MetricSums(blank.metrics, replay.latest)
        # An accelerator runs a loop of known length without asking the host after every turn.
        fixed = on_accelerator()

        def one_round(index: Array, carry: _Carry) -> _Carry:
            active = (turn.placement.width == 1 and not fixed) or index < count
            number, fraction = before + index + 1, turn.fraction((index + 1) * self._round_steps)
            own = jax.tree.map(
                lambda leaf: jax.lax.dynamic_index_in_dim(leaf, index, keepdims=False), (drawn, sample_keys)
            )
            carry = self._collect(turn, carry, own[0], fraction, active)
            new_steps = jnp.where(number != self._first_learning, 1, number) * self._round_steps
            learning = active & (number >= self._first_learning)
            return self._learn(turn, metrics, carry, own[1], Progress(new_steps, fraction), learning)

        stats = self._collector.blank_stats(replay.steps, self._site.num_envs)
        rounds = most if fixed else turn.placement.most_of(count)
        carry = jax.lax.fori_loop(0, rounds, one_round, _Carry(learner, state.lanes, ring, stats, metrics.zeros))
        after = before + count
        updates = replay.gradient_steps * jnp.clip(after + 1 - self._first_learning, 0, count)
        buffer = Replayed(carry.ring, after - most * (after >= self._first_learning + most))
        state = CollectorState(carry.lanes, key_after(state.key, self._round_keys * jnp.uint32(count)), buffer)
        return Learned(carry.learner, state, carry.stats.total(), metrics.row(carry.sums, updates), updates)

    def _collect(self, turn: Turn, carry: _Carry, drawn: Drawn, fraction: Array, active: Array) -> _Carry:
        lanes, steps, stats = self._collector.take_steps(carry.lanes, drawn, functools.partial(turn.act, carry.learner))
        alpha = self._replay.sampling(turn.config, fraction).alpha
        ring = device_transitions.add(carry.ring, steps._replace(mask=None), alpha, active)
        lanes, stats = tree_where(active, (lanes, carry.stats.plus(stats)), (carry.lanes, carry.stats))
        return carry._replace(lanes=lanes, ring=ring, stats=stats)

    def _sample(self, turn: Turn, fraction: Array, ring: TransitionRing, key: Array) -> tuple[Any, Array]:
        replay, mixture, (gamma, _, beta) = self._replay, self._mixture, self._replay.sampling(turn.config, fraction)
        count = mixture.own if mixture else replay.batch_size
        batch, rows = device_transitions.sample(ring, key, count, steps=replay.multi_step, gamma=gamma, beta=beta)
        if mixture is None:
            return batch, rows
        logged = turn.dataset.draw(mix(key[1], key[0]), mixture.logged)
        return mixture.joined(batch, turn.dataset.windows(logged, replay.multi_step, gamma)), rows

    def _learn(
        self, turn: Turn, metrics: MetricSums, carry: _Carry, key: Array, progress: Progress, learning: Array
    ) -> _Carry:
        replay, config = self._replay, turn.config

        def one_step(before: Tree, given: tuple[Array, Array]) -> tuple[Tree, None]:
            (learner, sums, ring), (key, new_steps) = before, given
            batch, rows = self._sample(turn, progress.fraction, ring, key)
            after, row, errors = turn.update(config, learner, split_rows(batch), progress._replace(new_steps=new_steps))
            if replay.prioritized:
                alpha = replay.sampling(config, progress.fraction).alpha
                ring = device_transitions.update_priorities(ring, rows, errors[: len(rows)], alpha, learning)
            return (*tree_where(learning, (after, metrics.add(sums, row)), (learner, sums)), ring), None

        count = replay.gradient_steps
        given = key_after(key, jnp.arange(count)), _counted_last(progress.new_steps, count)
        learner, sums, ring = jax.lax.scan(one_step, (carry.learner, carry.sums, carry.ring), given)[0]
        return carry._replace(learner=learner, sums=sums, ring=ring)
