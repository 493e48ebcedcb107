"""The environments of a `Model`: what it accepts, and a `VecEnv` as a collector's `Envs`."""

from collections.abc import Sequence
from typing import Any

from ...envs.base import EpisodeEnd, PlaceholderEnvs, Step, info_numbers
from ...envs.dummy_vector_env import DummyVectorEnv
from ...envs.faults import env_fault, place
from ...envs.host.gymnasium_vector import is_vector_env
from ...envs.make import clips_rewards, factory_for_id
from ...envs.spaces.base import MASK_KEY, UNMASKED_KEY, Spaces, read_spaces
from ...envs.spaces.mask_formats import MaskError
from ...envs.spaces.masks import MaskGuard, find_info_masks, mask_in, warn_of_late_mask
from ...envs.vec_env import VecEnv
from ...utils.errors import InputError
from ...utils.trees import Tree, tree_assign, tree_take


class ModelError(InputError, RuntimeError):
    """Bad input for which Stable-Baselines' users expect a RuntimeError."""


def as_vec_env(env: Any) -> tuple[VecEnv, bool]:
    """From a `VecEnv`, a list of environments, a single one or a Gymnasium id; and if `train` clips its rewards."""
    clips = False
    if isinstance(env, str):
        factory = factory_for_id(env, "gymnasium", {})
        env, clips = factory(), clips_rewards(factory)
    if is_vector_env(env) or hasattr(env, "step_async") or isinstance(env, DummyVectorEnv):
        raise ModelError(f"{type(env).__name__} is another kind of vector environment; use pathrl.envs.DummyVecEnv")
    env = env if isinstance(env, VecEnv) else VecEnv(env if isinstance(env, list | tuple) else [env])
    if not env.auto_reset:
        raise ModelError("the VecEnv has auto_reset=False; a model needs one that resets itself")
    return env, clips


def spaces_of(env: VecEnv) -> Spaces:
    try:
        first, *others = map(read_spaces, env.observation_spaces, env.action_spaces)
    except InputError as error:
        raise ModelError(str(error)) from None
    if any(other != first for other in others):
        raise ModelError("the environments differ in their spaces; make them all alike")
    return first


class VecEnvs(PlaceholderEnvs):
    """`latest` is what the `VecEnv` last returned. If a user has set it, `reset` goes on from there.

    A user may seed, reset and step the `VecEnv` between calls, so it keeps its own seeds and has no snapshots.
    """

    def __init__(self, env: VecEnv, action_masks: bool) -> None:
        self._env, self._declared = env, spaces_of(env)
        spaces, self._reader, self._masks_unexpected = find_info_masks(self._declared, action_masks and None, env.peek)
        super().__init__(spaces, len(env), None)
        self.shown = self.observations[UNMASKED_KEY] if self._reader else self.observations
        self._guard = MaskGuard.of(spaces, self.observations, env.steps_of)
        self.latest: Tree = None

    def reset(self, seeds: Sequence[int]) -> None:
        observations = self._env.reset() if self.latest is None else self.latest
        self._declared.check_observation(tree_take(observations, 0))
        self._show(observations)

    def step(self, actions: Tree) -> Step:
        observations, rewards, done, infos = self._env.step(actions)
        ends = [self._end(index, infos[index]) for index in done.nonzero()[0].tolist()]
        self._show(observations)
        return Step(rewards.tolist(), ends)

    def _end(self, index: int, info: dict[str, Any]) -> EpisodeEnd:
        final, terminated = info.pop("terminal_observation"), not info.pop("TimeLimit.truncated")
        if self._reader:
            final = {MASK_KEY: self._mask(index, info, ended=True), UNMASKED_KEY: final}
        elif self._masks_unexpected and mask_in(info) is not None:
            self._masks_unexpected = False
            warn_of_late_mask()
        return EpisodeEnd(index, terminated, final, info_numbers(info))

    def _show(self, observations: Tree) -> None:
        self.latest = observations
        tree_assign(self.shown, slice(None), observations)
        for index, info in enumerate(self._env.infos if self._reader else ()):
            self.observations[MASK_KEY][index] = self._mask(index, info)
        if self._guard:
            self._guard.check()

    def _mask(self, index: int, info: Any, ended: bool = False) -> Any:
        assert self._reader is not None
        try:
            return self._reader.read(mask_in(info), ended).copy()
        except MaskError as error:
            raise env_fault(error, place(index, self._env.steps_of(index))) from None
