"""A replay buffer whose samples pretend to have aimed at what they reached (Andrychowicz et al., 2017)."""

import dataclasses
from typing import Literal, TypeAlias

import numpy as np

from ...envs.host.goals import ACHIEVED, DESIRED, GoalRules, goals_in, require_goals
from ...utils.errors import InputError, RunError
from ...utils.trees import Tree
from ..batch import PathBatch
from ..collectors.compiled import CompiledCollector
from ..storage.n_step import TransitionBatch, fold_windows
from .base import Site
from .transitions import CompiledTransitions, Replay, TransitionStore

Strategy: TypeAlias = Literal["future", "final", "episode"]

_OPEN = np.iinfo(np.int64).max
_EVIDENCE = 10  # rounding may put a step on the other side of a goal's edge, but not so many more than it spares


@dataclasses.dataclass(frozen=True, kw_only=True)
class HindsightReplay(Replay):
    """A `share` of the samples take a goal that their episode achieved: after them, at its end, or at any step."""

    strategy: Strategy = "future"
    share: float = 0.8

    def _store(self, site: Site, idles: bool) -> TransitionStore:
        require_goals(site.spaces)
        return HindsightStore(self, site, idles)

    def compiled(self, site: Site, collector: CompiledCollector) -> CompiledTransitions:
        raise InputError("agent.hindsight is only for environments that Python steps; switch it off")


class HindsightStore(TransitionStore):
    """A row also holds the goal that its step `achieved`, and the `first` and `last` slots of its episode.

    Slots are counted from the first that was ever written. Under another goal a termination may be none, so the ring
    is told that every episode was truncated, and keeps its final observation; `terminated` has the truth.
    """

    _replay: HindsightReplay
    _rules: GoalRules

    def configure(self, replay: Replay, site: Site) -> None:
        super().configure(replay, site)
        self.previews, self._unexplained = False, 0
        if site.instance is not None:
            self._rules = GoalRules(site.instance())

    def as_rows(self, steps: PathBatch) -> dict[str, Tree]:
        rows, buffer = super().as_rows(steps), self.buffer
        slots = buffer.added + np.arange(len(steps.rewards))[:, None]
        ended, began = np.ones(steps.rewards.shape[1], bool), 0
        if buffer.added:
            ended, began = buffer.data["done"][buffer.head - 1], buffer.data["first"][buffer.head - 1]
        first = np.maximum.accumulate(np.where(np.vstack([ended, rows["done"][:-1]]), slots, began))
        own = {"achieved": goals_in(steps.final_observations)[ACHIEVED], "terminated": steps.terminated}
        return rows | own | {"first": first, "last": np.full_like(first, _OPEN)}

    def add_steps(self, steps: PathBatch, following: Tree) -> None:
        ends, goals, before = steps.terminated | steps.truncated, goals_in(steps.final_observations), self.buffer.added
        if following is not None:  # then only the ends have a final observation
            for key in (ACHIEVED, DESIRED):
                later = np.concatenate([goals_in(steps.observations)[key][1:], goals_in(following)[key][None]])
                goals[key][~ends] = later[~ends]
        self._check_rewards(steps, steps.mask != 0)
        super().add_steps(steps._replace(truncated=ends), following)
        for t, env in zip(*ends.nonzero(), strict=True):
            self._close_episode(env, before + t)

    def cut(self, env: int, final_observation: Tree) -> None:
        super().cut(env, final_observation)
        self._close_episode(env, self.buffer.added - 1)

    def _close_episode(self, env: int, last: int) -> None:
        buffer = self.buffer
        if last >= (oldest := buffer.added - buffer.filled):
            first = max(buffer.data["first"][last % buffer.slots, env], oldest)
            buffer.data["last"][np.arange(first, last + 1) % buffer.slots, env] = last

    def _check_rewards(self, steps: PathBatch, real: np.ndarray) -> None:
        """Relabelled rewards would be in other units than real ones if a wrapper changed the rewards or the goals."""
        before, after, paid = goals_in(steps.observations), goals_in(steps.final_observations), steps.rewards[real]
        # An environment may move its goal before it pays, or after.
        found = [self._rules.rewards(after[ACHIEVED][real], own[DESIRED][real]) for own in (before, after)]
        wrong = (abs(np.array(found) - paid[None]) > 1e-3 * abs(paid[None]) + 1e-6 * abs(paid).max(initial=0)).all(
            axis=0
        )
        self._unexplained += int(wrong.sum()) - int((~wrong & (paid != 0)).sum())
        if self._unexplained > _EVIDENCE and wrong.any():
            raise RunError(
                f"the environment paid {paid[wrong][0]:g} where its compute_reward gives {found[0][wrong][0]:g}; for "
                "agent.hindsight the two must agree, so remove wrappers that change rewards or goals, or give them a "
                "compute_reward of their own"
            )

    def _batch(self, beta: float) -> TransitionBatch:
        buffer, sampler, steps = self.buffer, self.sampler, self._replay.multi_step
        rows = sampler.choose(self._call_size, steps if self.following is None else None)
        start, slots = buffer.read(rows), buffer.added - buffer.room(rows)
        last = np.minimum(start["last"], buffer.added - 1)
        window, room = buffer.later(rows[:, None], np.arange(steps)[None]), last - slots + 1
        rewards, terminated = buffer.column("rew", window), buffer.column("terminated", window)

        coins, fractions = sampler.fractions(2 * len(rows)).reshape(2, -1)
        oldest = np.maximum(start["first"], buffer.added - buffer.filled)
        earliest = {"future": slots, "final": last, "episode": oldest}[self._replay.strategy]
        chosen = earliest + (fractions * (last - earliest + 1)).astype(np.int64)
        goals, relabelled = buffer.column("achieved", buffer.later(rows, chosen - slots)), coins < self._replay.share

        inside = relabelled[:, None] & (np.arange(steps)[None] < room[:, None])
        achieved, desired = buffer.column("achieved", window[inside]), goals[inside.nonzero()[0]]
        # A termination that the real goal does not explain, such as a fall, stays.
        stays = terminated[inside]
        real_goals = goals_in(buffer.column("obs", window[inside][stays]))[DESIRED]
        stays[stays] = ~self._rules.terminations(achieved[stays], real_goals)
        rewards[inside] = self._rules.rewards(achieved, desired)
        terminated[inside] = stays | self._rules.terminations(achieved, desired)

        returns, lengths = fold_windows(rewards, terminated, room, self._gamma)
        discounts = np.float32(self._gamma**lengths) * ~terminated[np.arange(len(rows)), lengths - 1]
        after = buffer.windows(buffer.later(rows, lengths - 1), 1, self._gamma, self.following)["next_obs"]
        for observations in (start["obs"], after):
            goals_in(observations)[DESIRED][relabelled] = goals[relabelled]
        return TransitionBatch(
            start["obs"], start["act"], returns, discounts, after, sampler.weights(rows, beta).get("w")
        )
