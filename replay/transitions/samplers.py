"""Draws rows of a transition ring, uniformly or by priority."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...utils.errors import InputError
from ...utils.seeding import as_generator, generator_from_state
from ...utils.settings import real_number, whole_number
from ...utils.trees import Tree
from ..storage.n_step import importance_weights
from ..storage.priorities import Priorities
from ..storage.sampling import draw_usable, uniform_rows
from ..storage.sum_tree import SumTree
from .ring import ReplayBuffer

_FRACTIONS_AHEAD = 1024


class UniformSampler:
    """Draws transitions evenly, with replacement, and remembers the rows.

    Args:
        buffer: the ring.
        seed: a number or a NumPy generator.

    Examples:
        >>> import numpy as np
        >>> from pathrl.replay.transitions import ReplayBuffer, UniformSampler
        >>> sampler = UniformSampler(ReplayBuffer(100), seed=0)
        >>> for t in range(5):
        ...     sampler.add(obs=np.full((2, 3), t), act=[0, 1], rew=[1, 1], done=[False, False])
        >>> sampler.sample_windows(8, steps=2, gamma=0.5)["rew"].tolist() == [1.5] * 8
        True
    """

    def __init__(self, buffer: ReplayBuffer, seed: int | np.random.Generator | None = None) -> None:
        self.buffer = buffer
        self.rows: np.ndarray | None = None
        """The last sample, as `slot * n_envs + environment`."""
        self._generator = as_generator(seed)
        self._fractions, self._used = np.zeros(0), 0

    def add(self, **row: Tree) -> None:
        """Appends one step of every environment to the buffer.

        Args:
            **row: as for `ReplayBuffer.add`.
        """
        self.buffer.add(**row)

    def sample(self, n: int, beta: float = 0.0) -> dict[str, Tree]:
        """Draws transitions.

        Args:
            n: how many.
            beta: the exponent of the importance weights `w [n]`; it matters only with priorities.

        Returns:
            Copies `[n, ...]` under each of the buffer's keys.
        """
        rows = self.choose(n, None)
        return self.buffer.read(rows) | self.weights(rows, beta)

    def __call__(self, n: int, beta: float = 0.0) -> dict[str, Tree]:
        return self.sample(n, beta)

    def sample_windows(
        self, n: int, steps: int, gamma: float, beta: float = 0.0, following: Tree = None
    ) -> dict[str, Tree]:
        """Draws n-step windows.

        Args:
            n: how many.
            steps: the most in a window, which also stops at its episode's end.
            gamma: the discount.
            beta: the exponent of the importance weights `w [n]`; it matters only with priorities.
            following: the observations `[n_envs, ...]` after the newest slot. Without them, windows that run past it
                are redrawn.

        Returns:
            `obs`, `act` and `next_obs`, `[n, ...]` each; and the discounted `rew`, whether it terminated as `done`, and
            the bootstrap's `discount`, `[n]` each.
        """
        rows = self.choose(n, steps if following is None else None)
        return self.buffer.windows(rows, steps, gamma, following) | self.weights(rows, beta)

    def preview_windows(self, n: int, steps: int, gamma: float, slots: int, times: int) -> dict[str, Tree] | None:
        """What `sample_windows` will give, end to end, if it is called `times` times, each after `slots` more slots.

        It stops before the first sample that depends on those slots, and is None if that is the very first. It
        changes nothing: in place of sampling the same rows again, call `skip(n)`.
        """
        buffer, added = self.buffer, slots * np.arange(1, times + 1)[:, None]
        sizes = np.minimum(buffer.filled + added, buffer.slots) * buffer.n_envs
        rows = uniform_rows(self._peek(times * n).reshape(times, n), sizes)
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

    def choose(self, n: int, steps: int | None) -> np.ndarray:
        """Draws `n` rows, which with `steps` have whole windows of that many."""
        n = whole_number("n", n, least=1)
        if not len(self.buffer):
            raise RuntimeError("the buffer is empty; add some steps first")
        self.rows = draw_usable(n, self._draw, lambda rows: self.buffer.has_window(rows, steps), self._listed)
        if self.rows is None:
            raise RuntimeError(f"no row of the buffer has a whole window of {steps} steps yet; collect more first")
        return self.rows

    def _listed(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = np.arange(len(self.buffer))
        return rows, self._chances(rows), self.fractions(n)

    def _draw(self, n: int) -> np.ndarray:
        return uniform_rows(self.fractions(n), len(self.buffer))

    def fractions(self, n: int) -> np.ndarray:
        """The next `n` of its random numbers between 0 and 1."""
        fractions = self._peek(n)
        self._used += n
        return fractions

    def _peek(self, n: int) -> np.ndarray:
        """The next `n` fractions of one endless sequence."""
        if self._used + n > len(self._fractions):
            more = self._generator.random(max(n, _FRACTIONS_AHEAD))
            self._fractions, self._used = np.concatenate([self._fractions[self._used :], more]), 0
        return self._fractions[self._used : self._used + n]

    def _chances(self, rows: np.ndarray) -> np.ndarray:
        return np.ones(len(rows))

    def weights(self, rows: np.ndarray, beta: float) -> dict[str, np.ndarray]:
        return {}

    def state_dict(self) -> dict[str, Tree]:
        """Arrays and plain values, without the buffer's own."""
        return {"generator": self._generator.bit_generator.state, "fractions": self._fractions[self._used :]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on where a saved sampler was. Load the buffer first.

        Args:
            state: from `state_dict`.
        """
        self._generator = generator_from_state(state["generator"])
        self._fractions, self._used = state["fractions"], 0


class PriorSampler(UniformSampler):
    """Prioritised replay (Schaul et al., 2016): a row's chance follows its priority to the power `alpha`.

    New rows get the largest priority so far. Samples have `w`, their importance weights.

    Args:
        buffer: the ring.
        alpha: the priorities' exponent; 0 draws evenly.
        seed: a number or a NumPy generator.
    """

    def __init__(self, buffer: ReplayBuffer, alpha: float, seed: int | np.random.Generator | None = None) -> None:
        super().__init__(buffer, seed)
        self.alpha = real_number("alpha", alpha, least=0)
        self._so_far = Priorities(0, self.alpha)

    @property
    def _priorities(self) -> Priorities:
        """Rows get their first priority here, so that it makes no difference who added them."""
        buffer, n_envs = self.buffer, self.buffer.n_envs
        if len(self._so_far.tree) != buffer.slots * n_envs:
            self._so_far = Priorities(buffer.slots * n_envs, self.alpha)
        self._so_far.catch_up(buffer.added * n_envs, buffer.head * n_envs, lambda rows: buffer.has_window(rows, None))
        return self._so_far

    @property
    def _weight_tree(self) -> SumTree:
        return self._priorities.tree

    def preview_windows(self, n: int, steps: int, gamma: float, slots: int, times: int) -> None:
        """New rows change every row's chance."""

    def update(self, w: Any) -> None:
        """Sets priorities.

        Args:
            w: the errors `[n]` of the last sample's rows.

        Raises:
            ValueError: an error is not finite. Nothing has changed then.
        """
        self._priorities.update(self._last_rows(), np.asarray(w, np.float64))

    def _draw(self, n: int) -> np.ndarray:
        return self._priorities.draw(self._generator, n)

    def _chances(self, rows: np.ndarray) -> np.ndarray:
        return self._weight_tree[rows]

    def weights(self, rows: np.ndarray, beta: float) -> dict[str, np.ndarray]:
        return {"w": importance_weights(self._so_far.tree[rows], beta)}

    def state_dict(self) -> dict[str, Tree]:
        """Arrays and plain values, without the buffer's own."""
        return super().state_dict() | {"priorities": self._priorities.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on where a saved sampler was. Load the buffer first.

        Args:
            state: from `state_dict`.
        """
        super().load_state_dict(state)
        self._so_far = Priorities(self.buffer.slots * self.buffer.n_envs, self.alpha)
        self._so_far.load_state_dict(state["priorities"])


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
