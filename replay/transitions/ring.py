"""A ring of single steps, each slot holding one step of every environment."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...utils.errors import InputError
from ...utils.settings import whole_number
from ...utils.trees import Tree, tree_assign, tree_copy, tree_leaves, tree_map, tree_stack, tree_take
from ..storage.arrays import allocate, as_rows, conform
from ..storage.n_step import fold_windows
from ..storage.ring import ring_distance, ring_slots, ring_write
from ..storage.summaries import Summarized, episode_facts, span_sums, storage_facts
from ..trajectory import Path
from .frame_stacks import MOST_FRAMES, FrameStacks, likely_frames

_FIXED_DTYPES = {"rew": np.float32, "done": bool, "truncated": bool, "idle": bool}
_PIECE_BYTES = 1 << 27
_WINDOW_KEYS = ("obs", "act", "rew", "done")


class ReplayBuffer(Summarized):
    """A replay buffer of single steps, over the oldest. The first `add` decides the keys and shapes.

    `data` maps each key to arrays `[slots, n_envs, ...]`, and row `slot * n_envs + environment` is one transition.
    Any keys can be stored. Windows and paths need `obs`, `act`, `rew` and `done`, which is set however an episode
    ended; `truncated` tells a time limit from a termination, and a row that is `idle` is no step at all. Next
    observations are not stored, except the final ones of truncated episodes.

    Args:
        size: the transitions to hold, rounded up to whole slots.
        frame_stack: each `obs` is that many frames, of which only the newest is stored. With None, images that
            look like stacks are stored that way for as long as they are, and every `obs` comes back as it was.
    """

    ready_for_sample = True

    def __init__(self, size: int, frame_stack: int | None = 1) -> None:
        self.size = whole_number("size", size, least=1)
        self._guessing = frame_stack is None
        self.frame_stack = 1 if self._guessing else whole_number("frame_stack", frame_stack, least=1, most=MOST_FRAMES)
        self.data: dict[str, Tree] = {}
        self.slots = self.n_envs = 0
        self.added = 0
        """Slots written so far."""
        self._example: dict[str, Tree] = {}
        self._finals: dict[int, Tree] = {}
        self._stacks: FrameStacks | None = None

    def __len__(self) -> int:
        return self.filled * self.n_envs

    @property
    def filled(self) -> int:
        return min(self.added, self.slots)

    @property
    def head(self) -> int:
        """The next slot to write."""
        return self.added % max(self.slots, 1)

    @property
    def isfull(self) -> bool:
        return 0 < self.filled == self.slots

    def add(self, *, final_obs: Tree = None, **row: Tree) -> None:
        """Appends one step of every environment. A refused step changes nothing.

        Args:
            final_obs: `[n_envs, ...]`, which is read where `truncated` is set.
            **row: arrays `[n_envs, ...]` by key.
        """
        count = self.n_envs or len(tree_leaves(as_rows("a step", row))[0])
        row = {key: as_rows(key, value, count) for key, value in row.items()}
        row |= {key: row[key].astype(dtype) for key, dtype in _FIXED_DTYPES.items() if key in row}
        row = conform("steps", self._example or row, row)
        finals = {}
        if "truncated" in row and row["truncated"].any():
            if final_obs is None or not {"obs", "done"} <= row.keys():
                raise InputError("a step is truncated; give obs, done, and what it led to as final_obs")
            final_obs = conform("final observations", row["obs"], as_rows("final_obs", final_obs, count))
            finals = {(0, env): tree_take(final_obs, env) for env in np.flatnonzero(row["truncated"]).tolist()}
            row["done"] = row["done"] | row["truncated"]
        self.extend(tree_take(row, None), finals)

    def allocate(self, example: Mapping[str, Tree]) -> None:
        """Makes room for steps like `example [n_envs, ...]`. Memory is taken only as it is written."""
        if self._guessing and "done" in example:
            self.frame_stack = likely_frames(example.get("obs"))
        self._allocate(example)

    def _allocate(self, example: Mapping[str, Tree]) -> None:
        n_envs = len(tree_leaves(example)[0])
        slots, stored, stacks = -(-self.size // n_envs), dict(example), None
        if self.frame_stack > 1:
            self._require("frame_stack", ("obs", "done"), example)
            stacks = FrameStacks(self.frame_stack, example["obs"], slots * n_envs)
            stored["obs"] = stacks.newest_frames(example["obs"][None])[0]
        self._adopt(allocate(stored, slots, n_envs))
        self._example, self._stacks = tree_copy(example), stacks

    def _adopt(self, data: dict[str, Tree]) -> None:
        self.data = data
        self.slots, self.n_envs = tree_leaves(data)[0].shape[:2]
        self._rows = tree_map(lambda leaf: leaf.reshape(self.slots * self.n_envs, *leaf.shape[2:]), data)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": None}  # a copy of a view would come apart from its array

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.data:
            self._adopt(self.data)

    def extend(self, steps: Mapping[str, Tree], finals: Mapping[tuple[int, int], Tree]) -> None:
        """Appends `steps [T, n_envs, ...]` unchecked. `finals` has each truncation's observation by (t, env)."""
        if not self.data:
            self.allocate(tree_take(steps, 0))
        count, slots, n_envs = len(tree_leaves(next(iter(steps.values())))[0]), self.slots, self.n_envs
        if count > slots:
            for start in range(0, count, slots):
                some = {(t - start, env): x for (t, env), x in finals.items() if start <= t < start + slots}
                self.extend(tree_take(steps, slice(start, start + slots)), some)
            return
        head = self.head
        if self._stacks is not None:
            ended_before = self.data["done"][head - 1][None] | (not self.filled)
            first = np.concatenate([ended_before, steps["done"][:-1]])
            self._make_ready(self._stacks, steps["obs"], first)
        self._forget(head, count)
        if (stacks := self._stacks) is not None:
            stacks.record(steps["obs"], first, head * n_envs)
            steps = {**steps, "obs": stacks.newest_frames(steps["obs"])}
        for key, ring in self.data.items():
            if type(ring) is np.ndarray:
                ring_write(ring, head, count, steps[key])
            else:
                tree_assign(ring, ring_slots(head, count, slots), steps[key])
        for (t, env), observation in finals.items():
            self._finals[(head + t) % slots * n_envs + env] = tree_copy(observation)
        self.added += count

    def _make_ready(self, stacks: FrameStacks, observations: np.ndarray, first: np.ndarray) -> None:
        """For `observations [T, n_envs, ...]`, of which those that are `first [T, n_envs]` begin an episode."""
        count, continued = len(first), stacks.continued_by(observations, first)
        if not (continued or self._guessing):
            raise InputError(
                f"frame_stack={self.frame_stack} needs each observation to be the one before with one new frame at "
                "the end, and these are not; set it to 1"
            )
        if self._guessing and (not continued or count == self.slots):
            whole = allocate(self._example["obs"], self.slots, self.n_envs)
            for slot in range(self.filled):
                whole[slot] = self.column("obs", slot * self.n_envs + np.arange(self.n_envs))
            self.frame_stack, self._stacks = 1, None
            self._adopt(self.data | {"obs": whole})
        elif self._guessing and self.added + count > self.slots:
            oldest = (self.head + count) % self.slots * self.n_envs + np.arange(self.n_envs)
            stacks.keep_whole(oldest, self.column("obs", oldest))

    def _forget(self, head: int, count: int) -> None:
        for table in (self._finals, self._stacks and self._stacks.openings):
            if table and self.added + count > self.slots:
                for row in range(head * self.n_envs, (head + count) * self.n_envs):
                    table.pop(row % (self.slots * self.n_envs), None)

    def cut(self, env: int, final_obs: Tree) -> None:
        """Truncates an environment's open episode: call it when you reset one yourself.

        Args:
            env: its number.
            final_obs: the observation that it had reached.
        """
        newest = (self.head - 1) % max(self.slots, 1)
        if self.filled and not self.data["done"][newest, env]:
            self._require("a cut", ("truncated",), self.data)
            self.data["done"][newest, env] = self.data["truncated"][newest, env] = True
            self._finals[newest * self.n_envs + env] = tree_copy(final_obs)

    def read(self, rows: np.ndarray) -> dict[str, Tree]:
        """Copies of `rows`, an array of any shape."""
        return {key: self.column(key, rows) for key in self.data}

    def column(self, key: str, rows: np.ndarray) -> Tree:
        """The same for one key."""
        stored = self._rows[key]
        if key == "obs" and self._stacks is not None:
            stacks = self._stacks.read(stored, rows.ravel(), self.filled - self.room(rows.ravel()))
            return stacks.reshape(rows.shape + stacks.shape[1:])
        return stored.take(rows, axis=0) if type(stored) is np.ndarray else tree_take(stored, rows)

    def room(self, rows: np.ndarray) -> np.ndarray:
        """How many slots there are from each row's to the newest, both included."""
        return ring_distance(rows // self.n_envs, self.head - 1, self.slots) + 1

    def later(self, rows: np.ndarray, slots: Any) -> np.ndarray:
        """The same environments' rows that many slots on, wrapping round the filled ones."""
        return (rows + slots * self.n_envs) % len(self)

    def has_window(self, rows: np.ndarray, steps: int | None) -> np.ndarray:
        """Which `rows [B]` are real steps, and with `steps`, end or lead somewhere before the newest slot is past."""
        usable = ~self._rows["idle"].take(rows) if "idle" in self.data else np.ones(rows.shape, bool)
        if steps is not None and (room := self.room(rows)).min() <= steps:
            self._require("a window", _WINDOW_KEYS, self.data)
            offsets = np.arange(steps)[None]
            ends = self._rows["done"].take(self.later(rows[:, None], offsets)) & (offsets < room[:, None])
            usable &= (room > steps) | ends.any(axis=1)
        return usable

    def is_settled(self, rows: np.ndarray, steps: int, added: np.ndarray) -> np.ndarray:
        """Which `rows` are real steps whose windows are whole, and stay as they are when `added` more slots come."""
        if self.filled <= steps:
            return np.zeros(rows.shape, bool)
        past_recent = ring_distance((self.head - steps) * self.n_envs, rows, self.slots * self.n_envs)
        return (past_recent >= (steps + added + self.frame_stack) * self.n_envs) & self.has_window(rows, None)

    def windows(self, rows: np.ndarray, steps: int, gamma: float, following: Tree = None) -> dict[str, Tree]:
        """`obs`, `act`, `rew`, `done`, `next_obs` and `discount` for the windows of `steps` steps from `rows [B]`.

        `rew` is the discounted sum, `done` is set by a termination, and `discount` is gamma to the power of the
        length. A window stops early at an episode's end, and at the newest slot, which leads to `following [n_envs]`.
        """
        self._require("a window", _WINDOW_KEYS, self.data)
        stored, reach, last = self._rows, steps, rows
        if steps == 1:
            rewards, discounts = stored["rew"].take(rows), np.full(len(rows), gamma, np.float32)
        else:
            room, inside = self.room(rows), self.later(rows[:, None], np.arange(steps)[None])
            rewards, lengths = fold_windows(stored["rew"].take(inside), stored["done"].take(inside), room, gamma)
            discounts, last = (gamma**lengths).astype(np.float32), self.later(rows, lengths - 1)
            reach = np.minimum(room, steps)
        done, next_obs = stored["done"].take(last), self.column("obs", self.later(rows, reach))
        for place in (last // self.n_envs == (self.head - 1) % self.slots).nonzero()[0]:
            if not done[place]:
                if following is None:
                    raise ValueError(f"nothing follows row {last[place]} yet; add another step, or pass following")
                tree_assign(next_obs, place, tree_take(following, last[place] % self.n_envs))
        if self._finals:
            for place in stored["truncated"].take(last).nonzero()[0]:
                tree_assign(next_obs, place, self._finals[last[place]])
                done[place] = False
        obs, act = self.column("obs", rows), self.column("act", rows)
        return {"obs": obs, "act": act, "rew": rewards, "done": done, "next_obs": next_obs, "discount": discounts}

    def paths(self) -> Iterator[Path]:
        """The episodes that are here whole, environment after environment and oldest first.

        What a termination led to is not stored, so the observation before it stands in. Once the ring has wrapped,
        each environment's oldest episode is left out, since its start may be gone.
        """
        if self.filled:
            self._require("a path", _WINDOW_KEYS, self.data)
        for rows, starts, stops in self._whole_episodes():
            for start, stop in zip(starts, stops, strict=True):
                episode, final = rows[start:stop], self._finals.get(rows[stop - 1])
                observations = self.column("obs", np.append(episode, episode[-1]))
                if final is not None:
                    tree_assign(observations, -1, final)
                yield Path(observations, self.column("act", episode), self.column("rew", episode), final is None)

    def _whole_episodes(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each environment: its steps' rows, oldest first, and where in them each episode starts and stops."""
        for env in range(self.n_envs if self.filled else 0):
            rows = ring_slots((self.head - self.filled) % self.slots, self.filled, self.slots) * self.n_envs + env
            rows = rows[self.has_window(rows, None)]
            bounds = np.append(0, np.flatnonzero(self._rows["done"][rows]) + 1)[int(self.added > self.slots) :]
            yield rows, bounds[:-1], bounds[1:]

    def _summary(self) -> dict[str, object]:
        facts: dict[str, object] = {"size": len(self), "capacity": self.slots * self.n_envs or self.size}
        if self.data:
            facts["environments"] = self.n_envs
        if self.frame_stack > 1:
            facts["frame_stack"] = self.frame_stack
        if self.filled and all(type(self.data.get(key)) is np.ndarray for key in ("rew", "done")):
            rewards, cut = self._rows["rew"], np.array([*self._finals], np.int64)
            lanes = [
                (stops - starts, span_sums(rewards[rows], starts, stops), ~np.isin(rows[stops - 1], cut))
                for rows, starts, stops in self._whole_episodes()
            ]
            facts |= episode_facts(*map(np.concatenate, zip(*lanes, strict=True)))
        return facts | storage_facts(self.data, leading=2)

    @staticmethod
    def _require(what: str, keys: tuple[str, ...], present: Mapping[str, Tree]) -> None:
        for key in keys:
            if key not in present:
                raise InputError(
                    f"{what} needs the key {key!r}, and the buffer has {list(present)}; add it to each step"
                )

    def state_dict(self) -> dict[str, Tree]:
        """Views of the filled slots, so that saving needs no second copy."""
        piece = _PIECE_BYTES // max(sum(leaf[0].nbytes for leaf in tree_leaves(self.data)), 1) + 1
        finals = tree_stack([*self._finals.values()]) if self._finals else None
        return {
            "size": self.size,
            "frame_stack": self.frame_stack,
            "added": self.added,
            "example": self._example,
            "data": [tree_take(self.data, slice(x, min(x + piece, self.filled))) for x in range(0, self.filled, piece)],
            "finals": {"rows": np.array([*self._finals], np.int64), "observations": finals},
            "stacks": self._stacks and self._stacks.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Becomes the buffer that was saved.

        Args:
            state: from `state_dict`. Each piece is freed once it is copied, so that memory never holds both.
        """
        if self._guessing and state["size"] == self.size:
            self.frame_stack = state["frame_stack"]
        if (state["size"], state["frame_stack"]) != (self.size, self.frame_stack):
            raise InputError(
                f"the saved buffer has size {state['size']} and frame_stack {state['frame_stack']}, not {self.size} "
                f"and {self.frame_stack}; use the same settings"
            )
        if not state["example"]:
            return
        self._allocate(state["example"])
        self.added, pieces, stop = state["added"], state["data"], 0
        while pieces:
            start, stop = stop, stop + len(tree_leaves(pieces[0])[0])
            tree_assign(self.data, slice(start, stop), pieces.pop(0))
        finals = state["finals"]
        self._finals = {row: tree_take(finals["observations"], k) for k, row in enumerate(finals["rows"].tolist())}
        if self._stacks is not None:
            self._stacks.load_state_dict(state["stacks"])
