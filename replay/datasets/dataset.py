"""Episodes as flat columns."""

import functools
import hashlib
import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np

from ...envs.spaces.arrays import leaves_in_order
from ...envs.spaces.base import Spaces
from ...utils.errors import InputError
from ...utils.seeding import as_generator
from ...utils.settings import real_number
from ...utils.spans import span_indices
from ...utils.trees import Tree, tree_concatenate, tree_take
from ..storage.summaries import Summarized
from ..trajectory import Path
from ..windows import Starts, Windows, checked_sizes, windows_from
from .columns import named_leaves
from .episodes import Episodes, join
from .fitting import fit_tree, infer_spaces, warn_of_other_units
from .masking import fit_observations, has_masks, require_allowed


class Dataset(Summarized, Sequence[Path]):
    """A sequence of paths, each a view of flat columns. `load_dataset` and `from_paths` make one.

    A slice, or an array of episodes' numbers or of a boolean for each, gives a `Dataset`. `a + b` concatenates.

    Attributes:
        observations: `[steps + episodes, ...]`, an array or a tree: each path's T + 1 states end to end, with their
            action masks if there are any.
        actions: `[steps, ...]`, an array or a tree, in the environment's units.
        rewards: `[steps]`.
        lengths, terminated, returns: `[episodes]` each. A return also counts the reward of a dropped row.
        spaces: those that the file declares, or else inferred from the data.
    """

    def __init__(
        self,
        episodes: Episodes,
        format: str,
        source: str = "",
        spaces: Spaces | None = None,
        env_id: str | None = None,
    ) -> None:
        self.format, self.source, self.env_id = format, source, env_id
        self.spaces = spaces or infer_spaces(episodes.observations, episodes.actions)
        self.observations = fit_observations(self.spaces, episodes.observations)
        self.actions = fit_tree("actions", self.spaces.action, episodes.actions)
        self.rewards, self.lengths, self.terminated, self.returns, self._dropped = episodes[2:]
        self.num_steps, self.dropped_rows = len(self.rewards), int(self._dropped.sum())
        self._starts = np.cumsum(self.lengths) - self.lengths

    @classmethod
    def from_paths(cls, paths: Iterable[Path], *, spaces: Spaces | None = None, env_id: str | None = None) -> "Dataset":
        """Copies paths into flat columns.

        Args:
            paths: each has T + 1 observations, T actions and T rewards. Their `logps` are not kept.
            spaces: from `read_spaces`; by default they are inferred.
            env_id: the environment that made them.

        Returns:
            The dataset.
        """
        return cls(join(paths), "paths", spaces=spaces, env_id=env_id)

    @classmethod
    def concatenate(cls, datasets: Iterable["Dataset"]) -> "Dataset":
        """Copies datasets into one.

        Args:
            datasets: whose observations and actions are nested and shaped alike.

        Returns:
            Their episodes in order. Unless all have the same spaces, those are inferred anew.
        """
        parts = list(datasets)
        if not parts or not all(isinstance(part, Dataset) for part in parts):
            raise InputError("there are no datasets to concatenate, or not only datasets; give a list of them")
        shapes = [{name: leaf.shape[1:] for name, leaf in _named_columns(part)} for part in parts]
        for index, own in enumerate(shapes):
            if own != shapes[0]:
                raise InputError(
                    f"dataset {index} has rows {own}, and the first has {shapes[0]}; use fitted_to on both"
                )

        def shared(name: str) -> Any:
            first = getattr(parts[0], name)
            return first if all(getattr(part, name) == first for part in parts) else None

        columns = tree_concatenate([part.columns for part in parts])
        return cls(columns, shared("format") or "mixed", shared("source") or "", shared("spaces"), shared("env_id"))

    def __add__(self, other: "Dataset") -> "Dataset":
        return self.concatenate([self, other])

    def __len__(self) -> int:
        return len(self.lengths)

    @overload
    def __getitem__(self, index: int) -> Path: ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Dataset": ...

    def __getitem__(self, index: Any) -> "Path | Dataset":
        if isinstance(index, slice) or np.ndim(index):
            return self._only(index if isinstance(index, slice) else self._checked(np.asarray(index)))
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no episode {index} among {len(self):,}")
        index = int(index) % len(self)
        start = int(self._starts[index])
        stop = start + int(self.lengths[index])
        states = tree_take(self.observations, slice(start + index, stop + index + 1))
        actions = tree_take(self.actions, slice(start, stop))
        return Path(states, actions, self.rewards[start:stop], bool(self.terminated[index]))

    def _checked(self, index: np.ndarray) -> np.ndarray:
        if index.dtype == bool and index.shape != (len(self),):
            raise IndexError(f"a mask of shape {index.shape} does not fit; give one for each of {len(self):,} episodes")
        if index.ndim > 1 or (index.size and index.dtype.kind not in "biu"):
            raise IndexError(f"an index of {index.dtype} {index.shape} does not fit; give a list of episodes' numbers")
        if index.dtype != bool and (outside := (index < -len(self)) | (index >= len(self))).any():
            raise IndexError(f"there is no episode {index[outside][0]} among {len(self):,}")
        return index if index.size else np.zeros(0, np.int64)

    def _only(self, some: slice | np.ndarray) -> "Dataset":
        """A slice of consecutive episodes shares this dataset's memory."""
        chosen, starts, lengths = np.arange(len(self))[some], self._starts[some], self.lengths[some]
        if len(chosen) and isinstance(some, slice) and some.step in (None, 1):
            start, stop = starts[0], starts[-1] + lengths[-1]
            steps, states = slice(start, stop), slice(start + chosen[0], stop + chosen[-1] + 1)
        else:
            steps, states = span_indices(starts, lengths), span_indices(starts + chosen, lengths + 1)  # type: ignore[assignment]
        whole = self.columns
        parts = tree_take(whole.observations, states), *tree_take(whole[1:3], steps), *tree_take(whole[3:], some)
        return Dataset(Episodes(*parts), self.format, self.source, self.spaces, self.env_id)

    def split(self, fraction: float, seed: int | np.random.Generator | None = 0) -> tuple["Dataset", "Dataset"]:
        """Parts the episodes at random, so that no episode has steps on both sides.

        Args:
            fraction: the share of the episodes in the first part. Each part gets at least one.
            seed: a number or a NumPy generator.

        Returns:
            Two datasets, each in this one's order.
        """
        fraction = real_number("fraction", fraction, above=0, below=1)
        if len(self) < 2:
            raise InputError(f"a dataset of {len(self)} episodes cannot be split; log at least two")
        first = as_generator(seed).permutation(len(self)) < np.clip(round(fraction * len(self)), 1, len(self) - 1)
        return self._only(first), self._only(~first)

    def sample_windows(
        self, count: int, length: int, *, back: bool = True, seed: int | np.random.Generator | None = None
    ) -> Windows:
        """Draws runs of consecutive steps. Each starts at any step with equal chance, and stops at its episode's end.

        Args:
            count: how many.
            length: to which each is padded.
            back: put the padding after the steps; False puts it before.
            seed: a NumPy generator; or a number, which gives the same windows on every call.

        Returns:
            `Windows` of arrays `[count, length, ...]`.
        """
        count, length = checked_sizes(count, length)
        if not len(self):
            raise InputError("the dataset has no episodes to draw windows from; choose at least one")
        steps = as_generator(seed).integers(self.num_steps, size=count)
        episodes = np.searchsorted(self._starts, steps, side="right") - 1
        stops, sums = self._starts[episodes] + self.lengths[episodes], self._reward_sums

        def read(offsets: np.ndarray) -> tuple[Tree, Tree, np.ndarray]:
            rows = steps[:, None] + offsets
            return tree_take(self.observations, rows + episodes[:, None]), *tree_take(
                (self.actions, self.rewards), rows
            )

        starts = Starts(
            steps - self._starts[episodes], stops - steps, sums[stops] - sums[steps], self.terminated[episodes]
        )
        return windows_from(starts, read, length, back)

    @functools.cached_property
    def _reward_sums(self) -> np.ndarray:
        """`[steps + 1]`, of the rewards before each step."""
        return np.concatenate([[0.0], self.rewards], dtype=np.float64).cumsum()

    @property
    def columns(self) -> Episodes:
        """Every array, as one tree."""
        return Episodes(
            self.observations, self.actions, self.rewards, self.lengths, self.terminated, self.returns, self._dropped
        )

    @functools.cached_property
    def fingerprint(self) -> str:
        """A SHA-256 digest of the paths, with their shapes and dtypes, whichever file they came from."""
        digest = hashlib.sha256()
        for name, array in sorted(named_leaves("", self.columns[:5]), key=operator.itemgetter(0)):
            digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()

    def fitted_to(self, spaces: Spaces) -> "Dataset":
        """Gives the data exactly the nesting, shapes and dtypes of an environment.

        Args:
            spaces: from `read_spaces`. Masks that they lack are left out; if only they have masks, those allow
                everything.

        Returns:
            A dataset that shares the arrays which agree. Box actions may lie outside their bounds.

        Raises:
            InputError: a key or a row does not fit, or a mask forbids its own action.
        """
        name = self.source or "the dataset"
        try:
            fitted = Dataset(self.columns, self.format, self.source, spaces, self.env_id)
        except InputError as error:
            raise InputError(f"{name} does not fit the environment: {error}") from None
        if spaces.masked and len(fitted):
            require_allowed(spaces, fitted.columns, name)
        elif not spaces.masked and has_masks(spaces.observation):
            warnings.warn(
                f"the action masks of {name} do not have an entry for each option of {spaces.action}, so they are an "
                "input like any other; give an environment whose action space they fit",
                stacklevel=2,
            )
        arrays = leaves_in_order(spaces.action, fitted.actions)
        for (key, space), actions in zip(named_leaves("actions", spaces.action), arrays, strict=True):
            warn_of_other_units(key, space, actions, name)
        return fitted

    def __repr__(self) -> str:
        mean = f", mean return {self.returns.mean():.6g}" if len(self) else ""
        origin = f"{self.format} {self.source!r}" if self.source else self.format
        return (
            f"Dataset({origin}: {len(self):,} episodes, {self.terminated.sum():,} terminated, "
            f"{self.num_steps:,} steps, {self.dropped_rows:,} rows dropped{mean})"
        )

    def _summary(self) -> dict[str, object]:
        ended = int(self.terminated.sum())
        rows = {
            "source": self.source,
            "format": self.format,
            "environment": self.env_id,
            "episodes": f"{len(self):,} ({ended:,} terminated, {len(self) - ended:,} truncated)",
            "steps": f"{self.num_steps:,}",
            "dropped rows": f"{self.dropped_rows:,}",
            "length": _spread(self.lengths),
            "return": _spread(self.returns),
            **{name: repr(leaf) for name, leaf in named_leaves("observations", self.spaces.observation)},
            **{name: repr(leaf) for name, leaf in named_leaves("actions", self.spaces.action)},
        }
        return {name: value for name, value in rows.items() if value}


def _named_columns(dataset: Dataset) -> Iterable[tuple[str, np.ndarray]]:
    return *named_leaves("observations", dataset.observations), *named_leaves("actions", dataset.actions)


def _spread(values: np.ndarray) -> str | None:
    return f"mean {values.mean():.6g}, from {values.min():.6g} to {values.max():.6g}" if len(values) else None
