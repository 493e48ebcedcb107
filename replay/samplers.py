"""Draws rows of a transition ring, uniformly or by priority."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..utils.errors import InputError
from ..utils.seeding import generator_from_state, new_seed
from ..utils.settings import real_number, whole_number
from ..utils.trees import Tree
from .sum_tree import SumTree
from .transition_ring import ReplayBuffer
from .windows import importance_weights, priorities_of

# After this many, the few rows that qualify are listed, at a cost that follows the buffer's size.
_REDRAWS = 16
_FRACTIONS_AHEAD = 1024


class UniformSampler:
    """Draws with replacement, and remembers the rows. `seed` may be a NumPy generator."""

    def __init__(self, buffer: ReplayBuffer, seed: int | np.random.Generator | None = None) -> None:
        self.buffer = buffer
        self.rows: np.ndarray | None = None
        """The last sample, as `slot * n_envs + environment`."""
        self._generator = np.random.default_rng(new_seed() if seed is None else seed)
        self._fractions, self._used = np.zeros(0), 0

    def add(self, **row: Tree) -> None:
        self.buffer.add(**row)

    def sample(self, n: int, beta: float = 0.0) -> dict[str, Tree]:
        """Copies of `n` rows under each key. `beta` matters only with priorities."""
        rows = self._choose(n, None)
        return self.buffer.read(rows) | self._weights(rows, beta)

    def __call__(self, n: int, beta: float = 0.0) -> dict[str, Tree]:
        return self.sample(n, beta)

    def sample_windows(
        self, n: int, steps: int, gamma: float, beta: float = 0.0, following: Tree = None
    ) -> dict[str, Tree]:
        """`ReplayBuffer.windows` of `n` rows. Without `following`, those that run past the newest slot are redrawn."""
        rows = self._choose(n, steps if following is None else None)
        return self.buffer.windows(rows, steps, gamma, following) | self._weights(rows, beta)

    def preview_windows(self, n: int, steps: int, gamma: float, slots: int, times: int) -> dict[str, Tree] | None:
        """What `sample_windows` will give, end to end, if it is called `times` times, each after `slots` more slots.

        It stops before the first sample that depends on those slots, and is None if that is the very first. It
        changes nothing: in place of sampling the same rows again, call `skip(n)`.
        """
        buffer, added = self.buffer, slots * np.arange(1, times + 1)[:, None]
        sizes = np.minimum(buffer.filled + added, buffer.slots) * buffer.n_envs
        rows = (self._peek(times * n).reshape(times, n) * sizes).astype(np.intp)
        settled = np.append(buffer.is_settled(rows, steps, added).all(axis=1), False).argmin()
        return buffer.windows(rows[:settled].ravel(), steps, gamma) if settled else None

    def skip(self, n: int) -> None:
        self._used, self.rows = self._used + n, None

    @property
    def rel(self) -> "_Relative":
        """`rel[k]` is the rows k slots after the last sample's; a slice adds a leading axis."""
        return _Relative(self.buffer, self._last_rows())

    def _last_rows(self) -> np.ndarray:
        if self.rows is None:
            raise RuntimeError("nothing has been sampled yet; call sample() first")
        return self.rows

    def _choose(self, n: int, steps: int | None) -> np.ndarray:
        n = whole_number("n", n, least=1)
        if not len(self.buffer):
            raise RuntimeError("the buffer is empty; add some steps first")
        rows = self._draw(n)
        for _ in range(_REDRAWS):
            usable = self.buffer.has_window(rows, steps)
            if 0 not in usable.tobytes():
                break
            rows[~usable] = self._draw(n - int(usable.sum()))
        else:
            unusable = ~self.buffer.has_window(rows, steps)
            rows[unusable] = self._draw_from_list(int(unusable.sum()), steps)
        self.rows = rows
        return rows

    def _draw_from_list(self, n: int, steps: int | None) -> np.ndarray:
        everything = np.arange(len(self.buffer))
        chances = self._chances(everything) * self.buffer.has_window(everything, steps)
        if not chances.any():
            raise RuntimeError(f"no row of the buffer has a whole window of {steps} steps yet; collect more first")
        ends, fractions = np.cumsum(chances[chances > 0]), self._peek(n)
        self._used += n
        return np.flatnonzero(chances)[np.searchsorted(ends, fractions * ends[-1])]

    def _draw(self, n: int) -> np.ndarray:
        fractions = self._peek(n)
        self._used += n
        return (fractions * len(self.buffer)).astype(np.intp)

    def _peek(self, n: int) -> np.ndarray:
        """The next `n` fractions of one endless sequence."""
        if self._used + n > len(self._fractions):
            more = self._generator.random(max(n, _FRACTIONS_AHEAD))
            self._fractions, self._used = np.concatenate([self._fractions[self._used :], more]), 0
        return self._fractions[self._used : self._used + n]

    def _chances(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows))

    def _weights(self, rows: np.ndarray, beta: float) -> dict[str, np.ndarray]:
        return {}

    def state_dict(self) -> dict[str, Tree]:
        return {"generator": self._generator.bit_generator.state, "fractions": self._fractions[self._used :]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the buffer first."""
        self._generator = generator_from_state(state["generator"])
        self._fractions, self._used = state["fractions"], 0


class PriorSampler(UniformSampler):
    """Prioritised replay (Schaul et al., 2016): a row's chance follows its priority to the power `alpha`.

    New rows get the largest priority so far. Samples have `w`, their importance weights.
    """

    def __init__(self, buffer: ReplayBuffer, alpha: float, seed: int | np.random.Generator | None = None) -> None:
        super().__init__(buffer, seed)
        self.alpha, self.max_priority = real_number("alpha", alpha, least=0), 1.0
        self._tree, self._slots_seen = SumTree(1), 0

    @property
    def _weight_tree(self) -> SumTree:
        """Rows get their first priority here, so that it makes no difference who added them."""
        buffer = self.buffer
        if new := min(buffer.added - self._slots_seen, buffer.slots) * buffer.n_envs:
            if not self._slots_seen:
                self._tree = SumTree(buffer.slots * buffer.n_envs)
            head = buffer.head * buffer.n_envs
            rows = np.arange(head - new, head)
            self._tree[rows] = self.max_priority**self.alpha * buffer.has_window(rows, None)
            self._slots_seen = buffer.added
        return self._tree

    def preview_windows(self, n: int, steps: int, gamma: float, slots: int, times: int) -> None:
        """New rows change every row's chance."""

    def update(self, w: Any) -> None:
        """Sets the last sample's priorities from its errors `w [n]`. ValueError, before any change, for a NaN."""
        rows, priorities = self._last_rows(), priorities_of(np.asarray(w, np.float64))
        if priorities.shape != rows.shape:
            raise InputError(f"the errors have shape {priorities.shape}; give one for each of {len(rows)} rows")
        if not (largest := priorities.max()) < np.inf:
            raise InputError(f"the error {largest} cannot be a priority; give finite numbers")
        self._weight_tree[rows] = priorities**self.alpha
        self.max_priority = max(self.max_priority, float(largest))

    def _draw(self, n: int) -> np.ndarray:
        return self._weight_tree.draw(self._generator, n)

    def _chances(self, rows: np.ndarray) -> np.ndarray:
        return self._weight_tree[rows]

    def _weights(self, rows: np.ndarray, beta: float) -> dict[str, np.ndarray]:
        return {"w": importance_weights(self._tree[rows], beta)}

    def state_dict(self) -> dict[str, Tree]:
        leaves = self._weight_tree[: len(self.buffer)]
        return super().state_dict() | {"leaves": leaves, "max_priority": self.max_priority}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.max_priority, self._slots_seen = state["max_priority"], 0
        self._weight_tree[: len(self.buffer)] = state["leaves"]


class _Relative:
    def __init__(self, buffer: ReplayBuffer, rows: np.ndarray) -> None:
        self._buffer, self._rows = buffer, rows

    def __getitem__(self, offset: int | slice) -> dict[str, Tree]:
        if not isinstance(offset, slice):
            return self._buffer.read(self._buffer.later(self._rows, offset))
        if offset.stop is None:
            raise InputError("the slice has no end; give one, as in rel[0:3]")
        offsets = np.arange(offset.start or 0, offset.stop, offset.step)
        return self._buffer.read(self._buffer.later(self._rows[None], offsets[:, None]))
