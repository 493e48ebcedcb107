"""The adapter that steps single environments one after another in this process."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...utils.errors import InputError
from ...utils.trees import Tree, tree_assign, tree_copy, tree_equal, tree_take
from ..base import NO_MASKS, EpisodeEnd, InfoMasks, Step, as_reward, info_numbers, longest_time_limit
from ..faults import env_fault, place
from ..spaces.arrays import ArraySpace, row_splitter
from ..spaces.base import MASK_KEY, UNMASKED_KEY
from ..spaces.masks import MaskGuard, find_info_masks, mask_in, warn_of_late_mask
from ..spaces.observations import ObservationError, observation_checker
from .action_history import ActionHistory
from .curriculum import Call, Repeater, make_call
from .single import SingleEnv


class SerialEnvs:
    """`Envs` over a list of environments. `time_limit` truncates episodes, on top of any limit of their own.

    Messages number them from `first`.
    """

    def __init__(
        self, envs: Sequence[Any], time_limit: int | None = None, masks: InfoMasks = NO_MASKS, first: int = 0
    ) -> None:
        if len({id(env) for env in envs}) < len(envs):
            raise InputError("the factory returned the same environment twice; make a new one on each call")
        self.members = [SingleEnv(env, time_limit) for env in envs]
        self.num_envs, self._first = len(envs), first
        self.spaces = self.members[0].spaces
        if any(env.spaces != self.spaces for env in self.members):
            raise InputError("the factory's environments differ in their spaces; make them all alike")
        self.time_limit = longest_time_limit(env.time_limit for env in self.members)
        self.spaces, self._reader, self._masks_unexpected = find_info_masks(
            self.spaces, masks.present, lambda: self._first_info(masks.seed_of(first))
        )
        self.observations = self.spaces.blank_observations(self.num_envs)
        self._history = ActionHistory(self.spaces.action, [()] * self.num_envs)
        self._split = row_splitter(self.spaces.action)
        self._guard = MaskGuard.of(self.spaces, self.observations, lambda row: self.members[row].steps, first)
        shown = self.observations[UNMASKED_KEY] if self._reader else self.observations
        self._check = observation_checker(own := self.members[0].spaces.observation)
        self._plain = (own.dtype, own.low.size) if isinstance(own, ArraySpace) and not own.discrete else (None, 0)
        self._put = shown.__setitem__ if isinstance(shown, np.ndarray) else functools.partial(tree_assign, shown)

    def _first_info(self, seed: int) -> Any:
        try:
            return self.members[0].reset_early(seed)
        except Exception as error:
            self.close()
            raise self._fault(error, 0)  # noqa: B904 (it has its cause)

    def reset(self, seeds: Sequence[int]) -> None:
        for index, seed in zip(range(self.num_envs), seeds, strict=True):
            self._begin_episode(index, seed)
        self._history = ActionHistory(self.spaces.action, [()] * self.num_envs)
        if self._guard:
            self._guard.check()

    def step(self, actions: Tree) -> Step:
        rewards, ends, put, check, reader = [], [], self._put, self._check, self._reader
        ndarray, (dtype, size) = np.ndarray, self._plain
        # A copy, since an environment may alter the arrays that it is given.
        self._history.append(tree_copy(actions))
        if self._split:
            actions = self._split(actions)
        try:
            for index, env in enumerate(self.members):
                observation, reward, terminated, truncated, info = env.step(actions[index])
                rewards.append(reward if type(reward) is float else as_reward(reward))
                # Where the check could only pass, even the call is spared.
                if type(observation) is not ndarray or observation.dtype is not dtype or observation.size != size:
                    observation = check(observation)
                put(index, observation)
                if reader:
                    self.observations[MASK_KEY][index] = reader.read(mask_in(info), terminated or truncated)
                if terminated or truncated:
                    ends.append(self._end_episode(index, bool(terminated), info))
        except Exception as error:
            raise self._fault(error, index)  # noqa: B904 (it has its cause)
        if self._guard:
            self._guard.check()
        return Step(rewards, ends)

    def _end_episode(self, index: int, terminated: bool, info: Any) -> EpisodeEnd:
        if self._masks_unexpected and mask_in(info) is not None:
            self._masks_unexpected = False
            warn_of_late_mask()
        end = EpisodeEnd(index, terminated, tree_copy(tree_take(self.observations, index)), info_numbers(info))
        self._begin_episode(index)
        self._history.restart(index)
        return end

    def _begin_episode(self, index: int, seed: int | None = None) -> None:
        try:
            self._show(index, *self.members[index].reset_with_info(seed))
        except Exception as error:
            raise self._fault(error, index)  # noqa: B904 (it has its cause)

    def _show(self, index: int, observation: Any, info: Any) -> None:
        self._put(index, self._check(observation))
        if self._reader:
            self.observations[MASK_KEY][index] = self._reader.read(mask_in(info))

    def _fault(self, error: Exception, index: int) -> Exception:
        where = place(self._first + index, self.members[index].steps)
        if isinstance(error, ObservationError) and not self.members[index].fits_its_space:
            return InputError(error.at(where))  # wrong from the start, before any work
        return env_fault(error, where)

    def snapshot(self) -> list[Tree]:
        return [
            {
                "start": env.episode_start,
                "actions": self._history.actions_of(index),
                "observation": tree_copy(tree_take(self.observations, index)),
            }
            | ({"wrappers": env.normalized.wrapper_state()} if env.normalized else {})
            | env.calls.saved()
            for index, env in enumerate(self.members)
        ]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        lost, open_episodes = [], []
        for index, saved in zip(range(self.num_envs), snapshots, strict=True):
            calls = Repeater(saved, functools.partial(self._call_one, index))
            replayed = self._replayed(index, saved, calls)
            self.members[index].calls = calls.finish()
            if not replayed:
                self.members[index].load_wrappers(saved)
                self._begin_episode(index, spare_seeds[index])
                lost.append(index)
            open_episodes.append(() if index in lost else saved["actions"])
        self._history = ActionHistory(self.spaces.action, open_episodes)
        if self._guard:
            self._guard.check()
        return lost

    def _replayed(self, index: int, saved: Tree, calls: Repeater) -> bool:
        if "start" not in saved or saved["actions"] is None:
            return False
        try:
            if (reached := self.members[index].replay(saved["start"], saved["actions"], calls)) is None:
                return False
            self._show(index, *reached)
        except Exception as error:
            raise self._fault(error, index)  # noqa: B904 (it has its cause)
        return tree_equal(tree_take(self.observations, index), saved["observation"])

    @property
    def instances(self) -> list[Any]:
        return [member.env for member in self.members]

    def call(self, call: Call) -> list[Any]:
        answers = [self._call_one(index, call) for index in range(self.num_envs)]
        for env in self.members:
            env.calls.add(env.steps, call)
        return answers

    def _call_one(self, index: int, call: Call) -> Any:
        try:
            return make_call(self.members[index].given, call)
        except InputError:
            raise
        except Exception as error:
            raise self._fault(error, index)  # noqa: B904 (it has its cause)

    def call_wrappers(self, method: str, *arguments: Any) -> list[Any]:
        return [getattr(env.normalized, method)(*arguments) for env in self.members if env.normalized]

    def keep_first(self, count: int) -> None:
        """Closes the others, whose rows of `observations` are then someone else's to fill."""
        self.members, others = self.members[:count], self.members[count:]
        self.num_envs, self.observations = count, tree_take(self.observations, slice(count))
        self._guard = MaskGuard.of(self.spaces, self.observations, lambda row: self.members[row].steps, self._first)
        self._history.keep_first(count)
        for env in others:
            with contextlib.suppress(Exception):
                env.close()

    def close(self) -> None:
        for env in self.members:
            env.close()
