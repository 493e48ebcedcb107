"""The adapter for a user's Gymnasium vector environment, in any autoreset mode."""

import contextlib
import copy
import functools
import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from ...utils.arrays import as_numpy
from ...utils.errors import InputError
from ...utils.trees import Tree, tree_assign, tree_copy, tree_equal, tree_leaves, tree_stack, tree_take
from ..base import NO_MASKS, EpisodeEnd, InfoMasks, Step, as_reward, info_numbers, longest_time_limit
from ..faults import env_fault, place
from ..spaces.arrays import count_rows
from ..spaces.base import MASK_KEY, UNMASKED_KEY, read_space, read_spaces
from ..spaces.mask_formats import MaskError, member_mask
from ..spaces.masks import MaskGuard, find_info_masks, mask_in, warn_of_late_mask
from ..spaces.observations import ObservationError, observation_checker
from .action_history import MAX_REPLAYED_STEPS
from .curriculum import Call, CallLog, Repeater, make_call
from .normalizing_wrappers import RAW_RETURN, Normalized
from .single import declared_time_limit

_NEXT_STEP, _SAME_STEP, _DISABLED = "NextStep", "SameStep", "Disabled"


def is_vector_env(env: Any) -> bool:
    return hasattr(env, "single_observation_space") and hasattr(env, "num_envs")


class GymnasiumVectorEnvs:
    """`Envs` over a `gymnasium.vector.VectorEnv`.

    Its members' random states are out of reach, so it is restored by replaying every action since it was seeded.
    Nor can their episodes be cut, so `time_limit` must be one that they keep by themselves.
    """

    def __init__(self, env: Any, time_limit: int | None = None, masks: InfoMasks = NO_MASKS) -> None:
        # Gymnasium's vector classes share their metadata with the member's class, so it may be another's mode.
        inner = getattr(env, "unwrapped", env)
        mode = getattr(inner, "autoreset_mode", None) or getattr(env, "metadata", {}).get("autoreset_mode")
        self._mode = getattr(mode, "value", mode)
        if self._mode not in (_NEXT_STEP, _SAME_STEP, _DISABLED):
            raise InputError(
                f"{type(env).__name__} does not say when it resets; set its metadata['autoreset_mode'] to a "
                "gymnasium.vector.AutoresetMode, or have the factory return a single environment"
            )
        self.num_envs, self._inner = int(env.num_envs), inner
        self.spaces = read_spaces(env.single_observation_space, env.single_action_space)
        self.time_limit, self._observers = _guard_members(inner)
        self._normalized = Normalized.around(env, self._observers or 0)
        self._env = self._normalized or env
        self._wrappers_at_reset: list[Tree] = []
        self._given, self._log = env, CallLog()
        if time_limit is not None and (self.time_limit is None or self.time_limit > time_limit):
            own = f"its members' own is {self.time_limit}" if self.time_limit else "its members declare none"
            raise InputError(
                f"a limit of {time_limit} steps cannot be put on a vector environment, and {own}; "
                f"wrap its members in TimeLimit(env, {time_limit})"
            )
        self._check_all = observation_checker(self.spaces.observation, (self.num_envs,))
        self._check_one = observation_checker(self.spaces.observation)
        self._resetting: list[int] = []
        self._seed, self._calls, self._starts = 0, 0, [0] * self.num_envs  # episodes start at a number of calls
        self._actions: list[Tree] | None = []
        self._early: tuple[int, Any] | None = None
        self.spaces, self._reader, self._masks_unexpected = find_info_masks(
            self.spaces, masks.present, lambda: self._first_info(masks.seed_of(0))
        )
        self.observations = self.spaces.blank_observations(self.num_envs)
        self._shown = self.observations[UNMASKED_KEY] if self._reader else self.observations
        self._guard = MaskGuard.of(self.spaces, self.observations, self._steps_of)

    def _first_info(self, seed: int) -> Any:
        """Member 0's. The reset stands in for the next one, if that has the same seed."""
        try:
            self._early = seed, self._seeded_reset(seed)
            return {MASK_KEY: _member_mask(self._early[1][1], 0)}
        except Exception as error:
            self.close()
            raise self._fault(error)  # noqa: B904 (it has its cause)

    def _seeded_reset(self, seed: int) -> Any:
        self._wrappers_at_reset = self.call_wrappers("wrapper_state")
        return self._env.reset(seed=seed)

    def reset(self, seeds: Sequence[int]) -> None:
        self._seed, self._actions, self._resetting = seeds[0], [], []
        self._log.reset()
        early, self._early, self._calls, self._starts = self._early, None, 0, [0] * self.num_envs
        try:
            observations, infos = early[1] if early and early[0] == self._seed else self._seeded_reset(self._seed)
            tree_assign(self._shown, slice(None), self._check_all(observations))
            self._read_masks(infos, range(self.num_envs))
        except Exception as error:
            raise self._fault(error)  # noqa: B904 (it has its cause)
        if self._guard:
            self._guard.check()

    def step(self, actions: Tree) -> Step:
        if self._actions is not None and len(self._actions) * self.num_envs < MAX_REPLAYED_STEPS:
            self._actions.append(tree_copy(actions))
        else:
            self._actions = None
        self._calls += 1
        try:
            step = self._step(actions)
        except Exception as error:
            raise self._fault(error)  # noqa: B904 (it has its cause)
        if self._guard:
            # What a member shows while it waits for its reset is acted on in vain, but there must be an action.
            for mask in tree_leaves(self.observations[MASK_KEY]) if self._resetting else ():
                mask[self._resetting] = 1
            self._guard.check()
        return step

    def _step(self, actions: Tree) -> Step:
        observations, rewards, terminated, truncated, infos = self._env.step(actions)
        terminated, idle = self._one_each(terminated), self._resetting
        rewards, done = self._one_each(rewards).astype(np.float64), np.logical_or(terminated, self._one_each(truncated))
        if idle:
            rewards[idle], done[idle] = 0, False
        ended = done.nonzero()[0].tolist()
        try:
            tree_assign(self._shown, slice(None), self._check_all(observations))
        except ObservationError as error:
            at_reset = self._mode == _SAME_STEP and error.row in ended
            raise env_fault(error, place(error.row, 0 if at_reset else self._steps_of(error.row))) from None
        if self._reader:
            self._read_masks(infos, np.flatnonzero(~done).tolist())
        ends = [self._episode_end(index, bool(terminated[index]), infos) for index in ended]
        for index in ended:
            self._starts[index] = self._calls + (self._mode == _NEXT_STEP)
        if self._mode == _NEXT_STEP:
            self._resetting = ended
        elif ended:
            if self._mode == _DISABLED:
                fresh, infos = self._env.reset(options={"reset_mask": done})
                tree_assign(self._shown, ended, tree_take(self._check_all(fresh), ended))
            self._read_masks(infos, ended)
        return Step(rewards.tolist(), ends, idle)

    def _one_each(self, values: Any) -> np.ndarray:
        """Rewards or flags `[N]`, which a simulator may give as a tensor or as a column."""
        if type(values) is np.ndarray and values.ndim == 1:
            return values
        return as_numpy(values).reshape(self.num_envs)

    def _read_masks(self, infos: Any, members: Sequence[int]) -> None:
        if self._reader:
            for index in members:
                self.observations[MASK_KEY][index] = self._mask(infos, index)

    def _mask(self, infos: Any, index: int, final: bool = False) -> np.ndarray:
        assert self._reader is not None
        try:
            return self._reader.read(_member_mask(infos, index), final)
        except MaskError as error:
            raise env_fault(error, place(index, self._steps_of(index))) from None

    def _episode_end(self, index: int, terminated: bool, infos: Any) -> EpisodeEnd:
        final_observation, info = tree_copy(tree_take(self._shown, index)), _member_info(infos, index, self.num_envs)
        if self._mode == _SAME_STEP:
            try:
                tree_assign(final_observation, ..., self._check_one(_final_observation(infos, index)))
            except ObservationError as error:
                raise env_fault(error, place(index, self._steps_of(index))) from None
            info = {key: info[key] for key in info.keys() & {RAW_RETURN}} | info.get("final_info", {})
            infos = infos.get("final_info", {}) if isinstance(infos, Mapping) else [info] * self.num_envs
        if self._reader:
            final_observation = {MASK_KEY: np.array(self._mask(infos, index, True)), UNMASKED_KEY: final_observation}
        elif self._masks_unexpected and mask_in(info) is not None:
            self._masks_unexpected = False
            warn_of_late_mask()
        return EpisodeEnd(index, terminated, final_observation, info_numbers(info))

    def _steps_of(self, index: int) -> int:
        return max(self._calls - self._starts[index], 0)

    def _fault(self, error: Exception) -> Exception:
        """A member that lives in this process is found in the traceback."""
        if isinstance(error, ObservationError):
            return env_fault(error, place(error.row, self._steps_of(error.row)))
        callers = {id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__)}
        for index, member in enumerate(getattr(self._inner, "envs", ())):
            if id(member) in callers:
                return env_fault(error, place(index, self._steps_of(index)))
        steps = [self._steps_of(index) for index in range(self.num_envs)]
        when = f"with its members at steps {steps!s:.200} of their episodes" if any(steps) else "at a reset"
        return env_fault(error, f"in the vector environment {when}")

    def snapshot(self) -> list[Tree]:
        actions = self._actions and tree_stack(self._actions)
        wrappers = {"wrappers_at_reset": self._wrappers_at_reset, "wrappers": self.call_wrappers("wrapper_state")}
        own = {"seed": self._seed, "actions": actions, "observations": tree_copy(self.observations)}
        return [own | wrappers | self._log.saved()]

    def restore(self, snapshots: Sequence[Tree], spare_seeds: Sequence[int]) -> list[int]:
        saved, calls = snapshots[0], Repeater(snapshots[0], self._make_call)
        if replayed := saved["actions"] is not None and "observations" in saved:
            calls.up_to()
            self._load_wrappers(saved.get("wrappers_at_reset", []))
            self.reset([saved["seed"]])
            for step in range(count_rows(saved["actions"])):
                calls.up_to(step)
                self.step(tree_copy(tree_take(saved["actions"], step)))
        self._log = calls.finish()
        if replayed and tree_equal(self.observations, saved["observations"]):
            return []
        self._load_wrappers(saved.get("wrappers", []))
        self.reset(spare_seeds)
        return list(range(self.num_envs))

    def call(self, call: Call) -> list[Any]:
        answers = self._make_call(call)
        self._log.add(self._calls, call)
        return answers

    def _make_call(self, call: Call) -> list[Any]:
        """Of each member of Gymnasium's own classes. Any other vector environment answers once, for itself."""
        if _has_guards(self._inner):
            return list(self._inner.call("pathrl_call", call))
        return [make_call(self._given, call)]

    def call_wrappers(self, method: str, *arguments: Any) -> list[Any]:
        """The members' answers, and then the whole vector's."""
        answers = self._call_members(method, [arguments] * self.num_envs)
        return answers + ([getattr(self._normalized, method)(*arguments)] if self._normalized else [])

    def _call_members(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """Their normalising wrappers, each with its member's own `arguments`."""
        return [] if self._observers is None else list(self._inner.call("pathrl_wrappers", method, arguments))

    def _load_wrappers(self, states: Sequence[Tree]) -> None:
        if states and len(states) == len(self.call_wrappers("wrapper_state")):
            self._early = None
            self._call_members("load_wrapper_state", [(state,) for state in states])
            if self._normalized:
                self._normalized.load_wrapper_state(states[-1])

    @property
    def instances(self) -> list[Any]:
        return [self._env]

    def close(self) -> None:
        self._env.close()


def _member_info(infos: Any, index: int, count: int) -> dict[str, Any]:
    """One of `count` members' share of a vector `info`. `infos["_key"]`, if there, tells which members set `key`."""
    if not isinstance(infos, Mapping):
        return infos[index] if len(infos) else {}
    found = {}
    for key, value in infos.items():
        flags = infos.get(f"_{key}")
        if (str(key).startswith("_") and key[1:] in infos) or not (flags is None or flags[index]):
            continue
        if isinstance(value, Mapping):
            found[key] = _member_info(value, index, count)
        elif flags is not None or getattr(value, "shape", ())[:1] == (count,):
            found[key] = value[index]
    return found


def _final_observation(infos: Any, index: int) -> Any:
    """Gymnasium lists each member's own. Other simulators give a batch, nested as the space is."""
    if not isinstance(infos, Mapping):
        return infos[index]["final_obs"]
    finals = infos["final_obs"]
    return finals[index] if isinstance(finals, list) else tree_take(finals, index)


def _member_mask(infos: Any, index: int) -> Any:
    """None if the member gave none. A vector environment of the user's own may leave out the `"_key"` flags."""
    if not isinstance(infos, Mapping):
        return mask_in(infos[index]) if infos else None
    given = infos.get(f"_{MASK_KEY}")
    return member_mask(infos.get(MASK_KEY), index) if given is None or given[index] else None


def _has_guards(vector: Any) -> bool:
    is_async = isinstance(vector, gymnasium.vector.AsyncVectorEnv) and getattr(vector, "worker", None) is None
    return is_async or isinstance(vector, gymnasium.vector.SyncVectorEnv)


def _guard_members(vector: Any) -> tuple[int | None, int | None]:
    """Guards an unwrapped vector environment's members, where they can be reached.

    Gymnasium's own classes hide what a member returned and which one failed. Returns the members' time limit, and the
    number of `NormalizeObservation` in each, which is None if they have no normalising wrapper at all.
    """
    if isinstance(vector, gymnasium.vector.SyncVectorEnv):
        found = [_guard(member, number) for number, member in enumerate(vector.envs)]
    elif _has_guards(vector):
        vector.set_attr("pathrl_guard", [functools.partial(_guard_in_worker, n) for n in range(vector.num_envs)])
        found = list(vector.call("pathrl_guard"))
    elif members := getattr(vector, "envs", None):
        found = [(declared_time_limit(member), None) for member in members]
    else:
        limit = getattr(vector, "max_episode_steps", None)  # as Gymnasium's natively vectorised environments have
        found = [(limit if isinstance(limit, int) and limit > 0 else None, None)]
    return longest_time_limit(limit for limit, _ in found), found[0][1]


def _guard(env: Any, number: int) -> tuple[int | None, int | None]:
    """As `_guard_members`, for one."""
    if not isinstance(guard := getattr(env.step, "__self__", None), _Guard):
        guard = _Guard(env, number)
        env.reset, env.step, env.pathrl_wrappers = guard.reset, guard.step, guard.call_wrappers
        env.pathrl_call = functools.partial(make_call, env)
    return declared_time_limit(env), guard.normalized.observers if guard.normalized else None


def _guard_in_worker(number: int) -> tuple[int | None, int | None]:
    """An `AsyncVectorEnv` will call an attribute of a member, but does not pass it the member: its caller has that."""
    env = sys._getframe(1).f_locals.get("env")
    return (None, None) if env is None else _guard(env, number)


class _Guard:
    """Stands in for the `reset` and `step` of member `number`, ahead of Gymnasium's cast to the space's dtype."""

    def __init__(self, env: Any, number: int) -> None:
        self.normalized = Normalized.around(env)
        inside = self.normalized or env
        self._reset, self._step, self._number, self._steps = inside.reset, inside.step, number, 0
        self._check = lambda observation: observation
        with contextlib.suppress(InputError):  # a wrapper of the whole vector may make the space a supported one
            self._check = observation_checker(read_space(env.observation_space, "observation"))

    def reset(self, **keywords: Any) -> tuple[Any, Any]:
        self._steps = 0
        try:
            observation, info = self._reset(**keywords)
            return self._check(observation), info
        except Exception as error:
            raise env_fault(error, place(self._number, 0))  # noqa: B904 (it has its cause)

    def step(self, action: Any) -> tuple[Any, ...]:
        self._steps += 1
        try:
            observation, reward, terminated, truncated, info = self._step(action)
            observation, reward = self._check(observation), reward if type(reward) is float else as_reward(reward)
            if not (terminated or truncated):
                return observation, reward, False, False, info
            # In same-step mode the reset comes before these are handed over, and may reuse their arrays.
            info = {**info, MASK_KEY: copy.deepcopy(info[MASK_KEY])} if MASK_KEY in info else info
            return copy.deepcopy(observation), reward, bool(terminated), bool(truncated), info
        except Exception as error:
            raise env_fault(error, place(self._number, self._steps))  # noqa: B904 (it has its cause)

    def call_wrappers(self, method: str, arguments: Sequence[Sequence[Any]]) -> Any:
        """`arguments` has those of every member."""
        return self.normalized and getattr(self.normalized, method)(*arguments[self._number])
