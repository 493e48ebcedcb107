"""Steps environments in this process with a policy, and passes what comes of it to a store."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...envs.base import Envs, EpisodeEnd
from ...envs.host.normalizing_wrappers import (
    RAW_RETURN,
    Statistics,
    call_wrappers,
    require_same_wrappers,
    seen_statistics,
    wrapper_statistics,
)
from ...utils.errors import RunError
from ...utils.seeding import Stream, stream_generator, stream_seeds
from ...utils.trees import (
    Tree,
    all_finite,
    first_non_finite,
    tree_assign,
    tree_concatenate,
    tree_copy,
    tree_map,
    tree_take,
    tree_transpose,
)
from ..batch import PathBatch, example_step
from ..storage.arrays import allocate
from ..stores.base import HostStore
from ..trajectory import Path
from .base import Act, Collector, DrawNoise, Episode, non_finite_step


class LocalCollector(Collector):
    """Records steps on a preallocated segment, and hands over slices of it or the paths that it cuts from it.

    Collection can stop after any step, be saved, and go on as if it had not stopped.
    """

    def __init__(self, envs: Envs, store: HostStore, draw_noise: DrawNoise, seed: int) -> None:
        super().__init__(envs, store)
        self._draw_noise, self._seed, self._segment_length = draw_noise, seed, store.segment_length
        rows = allocate(example_step(envs.spaces), envs.num_envs, self._segment_length)
        self._segment: PathBatch = tree_transpose(rows)  # a view, [T, N]
        self._segments_used = self._cursor = self._flushed = 0
        self._rewards = np.zeros((self._segment_length, envs.num_envs))  # float64, for the episodes' totals
        self._starts = [0] * envs.num_envs  # where each open episode began; negative on an earlier segment
        self._earlier_returns = [0.0] * envs.num_envs
        self._earlier: list[list[Tree]] = [[] for _ in range(envs.num_envs)]  # open paths' steps on past segments
        self.to_env = envs.spaces.coding.converter()
        self._start_segment()
        envs.reset(stream_seeds(seed, Stream.TRAIN_ENVS, envs.num_envs))

    @property
    def _position(self) -> int:
        return self._segments_used * self._segment_length + self._cursor

    @property
    def rounds(self) -> int:
        return self._position // (self.store.round_length or 1)

    @property
    def predictable(self) -> bool:
        return self.store.round_length is not None and not self._position % self.store.round_length

    def collect(self, act: Act, should_stop: Callable[[], bool]) -> bool:
        if (length := self.store.round_length) is not None:
            return self.take_steps(act, range(length - self._position % length), should_stop)
        return self.take_steps(
            act, itertools.takewhile(lambda _: self.store.missing > 0, itertools.count()), should_stop
        )

    def take_steps(self, act: Act, turns: Iterable[int], should_stop: Callable[[], bool] = lambda: False) -> bool:
        """As `collect`, with a step of every environment for each of `turns`."""
        envs, to_env, observations, segment = self.envs, self.to_env, self.envs.observations, self._segment
        segment_observations, segment_actions, segment_rewards = segment.observations, segment.actions, self._rewards
        self._require_finite("observation", observations)
        for _ in turns:
            if should_stop():
                return False
            if self._cursor == self._segment_length:
                self.flush()
            t = self._cursor
            tree_assign(segment_observations, t, observations)
            segment_actions[t] = actions = act(observations, self._noise[t])
            if not all_finite(actions):  # it must never reach a simulator, or a robot
                raise RunError(f"the policy gave a non-finite action (step {self.steps} of the run)")
            rewards, ends, idle = envs.step(to_env(actions))
            segment_rewards[t] = rewards
            self._cursor += 1
            self.steps += len(rewards) - len(idle)
            if not (math.isfinite(sum(rewards)) and all_finite(observations)):
                self._require_finite("reward", np.array(rewards))
                self._require_finite("observation", observations)
            for index in idle:
                segment.mask[t, index], self._starts[index] = 0, t + 1
                self._forget(index)
            for end in ends:
                self._finish_episode(end)
        return True

    def flush(self) -> None:
        if self.store.round_length is not None and self._cursor > self._flushed:
            new, self._flushed = slice(self._flushed, self._cursor), self._cursor
            self._segment.rewards[new] = self._rewards[new]
            self.store.add_steps(tree_take(self._segment, new), self.envs.observations)
        if self._cursor == self._segment_length:
            self._next_segment()

    @property
    def env_statistics(self) -> Statistics | None:
        return seen_statistics(wrapper_statistics(self.envs))

    def adopt_statistics(self, statistics: Statistics) -> None:
        require_same_wrappers(statistics, wrapper_statistics(self.envs))
        if call_wrappers(self.envs, "load_statistics", statistics):
            self.envs.reset(self._spare_seeds())

    def _finish_episode(self, end: EpisodeEnd) -> None:
        if not all_finite(end.final_observation):
            raise self._non_finite("observation", end.env)
        self._end_path(end)
        total, length = end.info.pop(RAW_RETURN, self._open_return(end.env)), self._open_length(end.env)
        self._episodes.append(Episode(total, length, end.info))
        self.longest_episode = max(self.longest_episode, length)
        self._begin_episode(end.env)

    def _end_path(self, end: EpisodeEnd) -> None:
        """The environment's path ends with the step before the cursor."""
        if self.store.round_length is None:
            observations, actions, rewards = tree_concatenate([*self._earlier[end.env], self._path_steps(end.env)])
            observations = tree_concatenate([observations, tree_take(end.final_observation, None)])
            self._earlier[end.env] = []
            if not self.store.add_path(Path(observations, actions, rewards.astype(np.float32), end.terminated)):
                raise RunError(
                    f"an episode of environment {end.env} holds a reward too large for float32 "
                    f"(step {self.steps} of the run)"
                )
        elif self._cursor == self._flushed:  # an episode that is cut from outside
            self.store.cut(end.env, end.final_observation)
        else:
            step = self._cursor - 1, end.env
            (self._segment.terminated if end.terminated else self._segment.truncated)[step] = True
            tree_assign(self._segment.final_observations, step, end.final_observation)

    def _begin_episode(self, index: int) -> None:
        self._starts[index], self._earlier_returns[index] = self._cursor, 0.0
        self._forget(index)

    def _forget(self, index: int) -> None:
        if len(self.memory):
            self.memory[index] = 0

    def _open_length(self, index: int) -> int:
        return self._cursor - self._starts[index]

    def _path_start(self, index: int) -> int:
        return self._starts[index]

    def _path_steps(self, index: int) -> Tree:
        """A view of the steps on this segment that belong to an environment's open path."""
        where = slice(max(self._path_start(index), 0), self._cursor), index
        return tree_take((self._segment.observations, self._segment.actions, self._rewards), where)

    def _open_return(self, index: int) -> float:
        rewards = self._rewards[max(self._starts[index], 0) : self._cursor, index]
        return sum(rewards.tolist(), self._earlier_returns[index])

    def _next_segment(self) -> None:
        self.store.require_room(self._cursor - min(self._starts))
        for index, earlier in enumerate(self._earlier if self.store.round_length is None else ()):
            if len((steps := self._path_steps(index))[-1]):
                earlier.append(tree_map(np.copy, steps))
        self._earlier_returns = [self._open_return(index) for index in range(self.envs.num_envs)]
        self._starts = [start - self._segment_length for start in self._starts]
        self._segments_used, self._cursor, self._flushed = self._segments_used + 1, 0, 0
        self._start_segment()

    def _start_segment(self) -> None:
        self._segment.mask[:], self._segment.terminated[:], self._segment.truncated[:] = 1, False, False
        # Each segment has a stream of its own, so a checkpoint needs only the segment's number.
        generator = stream_generator(self._seed, Stream.ACTION_NOISE, self._segments_used)
        self._noise = self._draw_noise(generator, (self._segment_length, self.envs.num_envs))

    def _require_finite(self, what: str, per_env: Tree) -> None:
        if found := first_non_finite(per_env):
            raise self._non_finite(what, found[0])

    def _non_finite(self, what: str, index: int) -> RunError:
        return non_finite_step(what, index, self._open_length(index), f"step {self.steps}")

    def state_dict(self) -> dict[str, Tree]:
        return super().state_dict() | {
            "seed": self._seed,
            "segments_used": self._segments_used,
            "cursor": self._cursor,
            "flushed": self._flushed,
            "segment": tree_take(self._segment, slice(self._cursor))._asdict(),
            "rewards": self._rewards[: self._cursor],
            "starts": self._starts,
            "earlier_returns": self._earlier_returns,
            "earlier": self._earlier,
            "observations": self.envs.observations,
            "envs": self.envs.snapshot(),
            "memory": self.memory,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._segments_used, self._cursor, self._flushed = state["segments_used"], state["cursor"], state["flushed"]
        self._seed, self._earlier = state["seed"], state["earlier"]
        self._start_segment()
        tree_assign(self._segment._asdict(), slice(self._cursor), state["segment"])
        self._rewards[: self._cursor] = state["rewards"]
        self._starts, self._earlier_returns = list(state["starts"]), list(state["earlier_returns"])
        if len(self.memory):
            self.memory[...] = state["memory"]
        self._restore_envs(state["envs"], state["observations"])

    @contextlib.contextmanager
    def lending_envs(self) -> Iterator[None]:
        """Lets someone else use the environments, and then puts their open episodes back."""
        snapshots, observations = self.envs.snapshot(), tree_copy(self.envs.observations)
        try:
            yield
        finally:
            self._restore_envs(snapshots, observations)

    @contextlib.contextmanager
    def interrupting_episodes(self) -> Iterator[None]:
        """Lets someone else use the environments, which cannot be put back: open episodes are truncated."""
        self.truncate(range(self.envs.num_envs), self.envs.observations)
        yield
        self.envs.reset(self._spare_seeds())

    def _spare_seeds(self) -> list[int]:
        return stream_seeds(self._seed, Stream.TRAIN_ENVS, self.envs.num_envs, position=self.steps + 1)

    def _restore_envs(self, snapshots: Sequence[Tree], observations: Tree) -> None:
        lost = self.envs.restore(snapshots, self._spare_seeds())
        if lost:
            warnings.warn(
                f"environments {lost} could not be replayed to their saved state, so their open episodes are "
                "truncated and this run will differ from one that never stopped",
                stacklevel=2,
            )
        self.truncate(lost, observations)

    def truncate(self, members: Sequence[int], observations: Tree) -> None:
        """Ends these environments' open episodes at their rows of `observations [N, ...]`."""
        for index in members:
            if self._open_length(index):
                self._end_path(EpisodeEnd(index, False, tree_copy(tree_take(observations, index)), {}))
            self._begin_episode(index)
