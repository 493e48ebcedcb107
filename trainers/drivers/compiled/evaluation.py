"""Measures policies on episodes of a compiled environment, played side by side."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ....envs.compiled.pure import CompiledEnv
from ....envs.spaces.masks import allows_an_action, no_action_allowed
from ....replay.collectors.base import Episode
from ....utils.arrays import Array
from ....utils.errors import RunError
from ....utils.pytrees import tree_where
from ....utils.seeding import Stream, stream_seeds
from ....utils.trees import Tree, finite_rows
from ...policies.policy import PolicyParams
from ...policies.trained_policy import TrainedPolicy
from ..compilation import choose_devices, compile_in_background
from ..compilation_cache import enable_compilation_cache
from ..evaluation import cut_length, non_finite_in_episode, warn_of_cut_episode
from ..placement import Placement

_MOST_AT_ONCE = 256


class _Played(NamedTuple):
    """`[episodes]` each. An episode stops at its first non-finite observation, or if it is `stuck` with no action."""

    returns: Array
    lengths: Array
    info: dict[str, Array]
    ended: Array
    finite: Array
    stuck: Array
    misfit: Array


class CompiledEvaluator:
    """Episode k always starts from the k-th seed and is played to its end, with the most likely actions."""

    def __init__(self, env: CompiledEnv, like: TrainedPolicy, count: int, placement: Placement) -> None:
        (self._policy, params), self._env, self._count, self.placement = like.unpack(), env, count, placement
        self._width = min(count, _MOST_AT_ONCE)
        blanks = placement.blank((params, np.int32(0), np.zeros((self._width, 2), np.uint32)))
        lowered = jax.jit(placement.spread(self._play_episodes)).lower(*blanks)
        self.compiled = compile_in_background(lowered, placement.devices[0], "quick")

    def play(
        self, policies: Sequence[TrainedPolicy], seeds: Sequence[int], should_stop: Callable[[], bool] = lambda: False
    ) -> list[list[Episode] | RunError] | None:
        """The episodes of each run; None if `should_stop()` cut them short."""
        placement, rounds = self.placement, -(-self._count // self._width)
        limits = [np.int32(min(self._env.time_limit or cut_length(policy), 2**31 - 1)) for policy in policies]
        stacked = placement.stack([(policy.unpack()[1], x) for policy, x in zip(policies, limits, strict=True)])
        size = 2 * rounds * self._width
        keys = [np.array(stream_seeds(seed, Stream.EVAL_ENVS, size), np.uint32) for seed in seeds]
        parts = []
        for number in range(rounds):
            if should_stop():
                return None
            some = placement.stack([own.reshape(rounds, self._width, 2)[number] for own in keys])
            parts.append(jax.device_get(self.compiled.result()(*stacked, some)))
        played = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1)[:, : self._count], *parts)
        return [
            _episodes(jax.tree.map(lambda leaf, run=run: leaf[run], played), self._env) for run in range(len(seeds))
        ]

    def _play_episodes(self, params: PolicyParams, limit: Array, keys: Array) -> _Played:
        env = self._env
        state, observations = jax.vmap(env.reset)(keys)

        def one_step(carry: Tree) -> Tree:
            step, state, observations, played, memory = carry
            actions, memory = self._policy.act(params, observations, None, memory)
            # The inverted key keeps these apart from whatever `reset` derives from its own.
            step_keys = jax.vmap(jax.random.fold_in, (0, None))(~keys, step)
            outcome = jax.vmap(env.step)(step_keys, state, actions, played.lengths)
            ended, finite = outcome.terminated | outcome.truncated, finite_rows(outcome.observation, 1)
            totals = played.returns + outcome.reward, played.lengths + 1, outcome.info
            after = _Played(*totals, ended, finite, stuck(outcome.observation) & ~ended, misfit(*outcome[:2]))
            return step + 1, outcome.state, outcome.observation, tree_where(playing(played), after, played), memory

        def stuck(observations: Tree) -> Array:
            return ~allows_an_action(env.spaces, observations) if self._policy.masked else jnp.zeros(len(keys), bool)

        def misfit(state: Tree, observations: Tree) -> Array:
            codes = jax.vmap(env.misfit)(state, observations)
            return jnp.zeros(len(keys), jnp.int32) if codes is None else codes

        def playing(played: _Played) -> Array:
            return played.finite & ~played.ended & ~played.stuck & (played.misfit == 0) & (played.lengths < limit)

        zeros = jnp.zeros(len(keys), jnp.float32)
        info = dict.fromkeys(env.info_names, zeros)
        flags = zeros.astype(bool), finite_rows(observations, 1), stuck(observations), misfit(state, observations)
        played = _Played(zeros, zeros.astype(jnp.int32), info, *flags)
        start = jnp.int32(0), state, observations, played, self._policy.blank_memory(len(keys))
        return jax.lax.while_loop(lambda carry: self.placement.any_run(playing(carry[3]).any()), one_step, start)[3]


def run_compiled_episodes(
    env: CompiledEnv, trained: TrainedPolicy, count: int, seed: int, device: str
) -> list[Episode]:
    """A saved policy's episodes. One that was trained on a GPU plays on whatever there is."""
    enable_compilation_cache()
    placement = Placement(tuple(choose_devices("cpu" if device == "cpu" else "auto")[:1]))
    (played,) = CompiledEvaluator(env, trained, count, placement).play([trained], [seed]) or []
    if isinstance(played, RunError):
        raise played
    return played


def _episodes(played: _Played, env: CompiledEnv) -> list[Episode] | RunError:
    if played.misfit.any():
        first = played.misfit.nonzero()[0][0]
        return env.misfit_error(played.misfit[first], f"at step {played.lengths[first]} of an evaluation episode")
    if not played.finite.all():
        return non_finite_in_episode("observation", int(played.lengths[~played.finite].min()))
    if played.stuck.any():
        return no_action_allowed(f"at step {played.lengths[played.stuck].min()} of an evaluation episode")
    if not np.isfinite(played.returns).all():
        return non_finite_in_episode("reward")
    if not played.ended.all():
        warn_of_cut_episode(played.lengths.max())
    infos = [
        {name: x[k].item() for name, x in played.info.items() if math.isfinite(x[k])} for k in range(len(played[0]))
    ]
    return list(map(Episode, played.returns.tolist(), played.lengths.tolist(), infos, (~played.ended).tolist()))
