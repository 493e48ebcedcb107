"""Collects whole episodes into a path buffer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..envs.base import Envs, EpisodeEnd
from ..utils.errors import InputError, RunError
from ..utils.trees import Tree, tree_concatenate, tree_map, tree_take
from .batch import PathBatch, batch_shape, to_batch
from .collector import BatchCollector, DrawNoise
from .replay_buffer import ReplayBuffer
from .storage import allocate
from .trajectory import Path

_TAPE_LENGTH = 256


class PathCollector(BatchCollector):
    """Ready once finished episodes hold `collect_steps` new steps. Open episodes carry over.

    With `keep`, old paths stay in the buffer until they are evicted; without, each batch holds only new ones.
    `padded` rows are as long as the time limit, rounded up to `boundary`; otherwise one row holds every path.
    """

    def __init__(
        self,
        envs: Envs,
        draw_noise: DrawNoise,
        seed: int,
        *,
        collect_steps: int,
        buffer_size: int,
        keep: bool,
        padded: bool,
        boundary: int = 1,
    ) -> None:
        limit = envs.time_limit
        if limit is not None and buffer_size <= limit:
            raise self._too_small(buffer_size, f"an episode of {limit} steps", limit + 1)
        self._shape = batch_shape(buffer_size, limit, padded, boundary)
        super().__init__(envs, draw_noise, seed, _TAPE_LENGTH)
        self.buffer = ReplayBuffer(buffer_size, seed)
        self.buffer.init_buffers(self._example.observations, self._example.actions, self._example.rewards)
        self.new_steps = 0
        self.goal = self._collect_steps = collect_steps
        self.on_path: Callable[[Path], None] | None = None
        self._keep = keep
        self._earlier: list[list[Tree]] = [[] for _ in range(envs.num_envs)]  # open paths' steps on past tapes

    @property
    def ready(self) -> bool:
        return self.new_steps >= self.goal

    def blank_batch(self) -> PathBatch:
        return allocate(self._example, *self._shape)

    def take_batch(self) -> tuple[PathBatch, int]:
        batch, new_steps = to_batch(self.buffer, *self._shape), self.new_steps
        self.new_steps, self.goal = 0, self._collect_steps
        if not self._keep:
            self.buffer.clear()
        return batch, new_steps

    def clear(self) -> None:
        """Forgets every finished episode."""
        self.buffer.clear()
        self.new_steps, self.goal = 0, self._collect_steps

    def _on_tape(self, index: int) -> Tree:
        """A view of the steps on this tape that belong to an environment's open path."""
        return tree_take((self._tape.observations, self._tape.actions, self._rewards), self._open_on_tape(index))

    def _next_tape(self) -> None:
        for index in range(self.envs.num_envs):
            length = self._open_length(index)
            if length >= self.buffer.buffer_size:
                raise self._too_small(self.buffer.buffer_size, f"an episode of over {length} steps", length + 2)
            if length:
                self._earlier[index].append(tree_map(np.copy, self._on_tape(index)))
        super()._next_tape()

    def _end_path(self, end: EpisodeEnd) -> None:
        observations, actions, rewards = tree_concatenate([*self._earlier[end.env], self._on_tape(end.env)])
        observations = tree_concatenate([observations, tree_take(end.final_observation, None)])
        self._earlier[end.env] = []
        needed = len(rewards) + 1 + (0 if self._keep else self.buffer.get_current_size())
        if needed > self.buffer.buffer_size:
            raise self._too_small(self.buffer.buffer_size, f"an episode of {len(rewards)} steps", needed)
        path = Path(observations, actions, rewards.astype(np.float32), end.terminated)
        if self.buffer.store(path) == ReplayBuffer.INVALID_IDX:
            raise RunError(
                f"an episode of environment {end.env} holds a non-finite action, or a reward too large for "
                f"float32 (step {self.steps} of the run)"
            )
        self.new_steps += len(rewards)
        if self.on_path is not None:
            self.on_path(path)

    @staticmethod
    def _too_small(buffer_size: int, what: str, needed: int) -> InputError:
        return InputError(
            f"agent.buffer_size={buffer_size} is too small for {what}; raise it to at least {needed}, "
            "or shorten episodes with max_episode_steps"
        )

    def state_dict(self) -> dict[str, Tree]:
        return {
            **super().state_dict(),
            "buffer": self.buffer.state_dict(),
            "new_steps": self.new_steps,
            "goal": self.goal,
            "earlier": self._earlier,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["buffer"]["buffer_size"] != self.buffer.buffer_size:
            raise InputError(
                f"the checkpoint's buffer has {state['buffer']['buffer_size']} slots, not {self.buffer.buffer_size}; "
                "use the same size, or another directory"
            )
        self.buffer.load_state_dict(state["buffer"])
        self.new_steps, self.goal, self._earlier = state["new_steps"], state["goal"], state["earlier"]
        super().load_state_dict(state)
