"""Steps compiled environments with a policy, as pure functions."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ...envs.compiled.pure import CompiledEnv
from ...utils.arrays import Array
from ...utils.pytrees import tree_bytes, tree_where
from ...utils.sharding import split_rows
from ...utils.trees import Tree
from ..device_buffer import Transitions
from ..storage.arrays import require_memory
from .step_stats import Fault, StepStats, faults_of

Act = Callable[[Tree, Array, Tree], tuple[Array, Tree]]
"""From observations, noise and the policy's memory, `[N, ...]` each, to actions in its units and its new memory."""

DrawNoise = Callable[[Array, tuple[int, ...]], Array]

# A block's cheap resets are made ahead of it in one call, which is far quicker than one a step, if they fit in this.
_RESETS_AHEAD_BYTES = 4 << 20
_RESET_GROUPS = 32  # costly resets are made for this share of the environments at a time


class Lanes(NamedTuple):
    """Each environment's state and open episode: `[N, ...]`."""

    state: dict[str, Array]
    observations: Tree
    returns: Array
    lengths: Array
    memory: Tree = ()

    @classmethod
    def starting(cls, state: dict[str, Array], observations: Tree, memory: Tree) -> "Lanes":
        count = len(jax.tree.leaves(observations)[0])
        returns, lengths = jnp.zeros(count, jnp.float32), jnp.zeros(count, jnp.int32)
        return cls(state, observations, returns, lengths, jax.tree.map(jnp.zeros_like, memory))


class CollectorState(NamedTuple):
    lanes: Lanes
    key: Array
    buffer: Tree


class Drawn(NamedTuple):
    """The randomness of `[T, N]` steps. `resets` holds their results if they were made ahead, or else their keys."""

    noise: Array
    step_keys: Array
    resets: Tree


def key_after(key: Array, counts: Array) -> Array:
    """The keys `[..., 2]` that lie `counts [...]` places on.

    Threefry is built so that consecutive keys give independent streams (Salmon et al., 2011), and counting is far
    cheaper to compile and to run than `jax.random.split`.
    """
    low = key[1] + jnp.uint32(counts)
    return jnp.stack([key[0] + (low < key[1]), low], axis=-1)


def _draw_keys(key: Array, count: int) -> tuple[Array, Array]:
    """The next key, and `count` keys `[count, 2]` that lie between the two."""
    keys = key_after(key, jnp.arange(1, count + 2))
    return keys[-1], keys[:-1]


class CompiledCollector:
    """Holds only static settings. `blank_memory [N, ...]` is the policy's at the start of an episode."""

    def __init__(self, env: CompiledEnv, num_envs: int, draw_noise: DrawNoise, blank_memory: Tree = ()) -> None:
        self.env, self.num_envs, self._draw_noise, self._blank_memory = env, num_envs, draw_noise, blank_memory

    def init(self, key: Array, buffer: Tree = None) -> CollectorState:
        key, keys = _draw_keys(key, self.num_envs)
        return CollectorState(Lanes.starting(*jax.vmap(self.env.reset)(keys), self._blank_memory), key, buffer)

    def require_memory_for(self, slots: int, observations_each: int) -> None:
        """Of the host, where every checkpoint takes the buffer."""
        spaces = self.env.spaces
        step = observations_each * tree_bytes(spaces.blank_observations()) + tree_bytes(spaces.coding.blank())
        require_memory(slots, step + 5)  # a reward and its flags

    def run_block(
        self, state: CollectorState, act: Act, length: int, wanted: Array = None
    ) -> tuple[CollectorState, Transitions, StepStats]:
        """Draws for `length` steps and takes them, as `take_steps` does."""
        key, drawn = self.draw(state.key, length)
        lanes, steps, stats = self.take_steps(state.lanes, drawn, act, wanted)
        return state._replace(lanes=lanes, key=key), steps, stats.total()

    def keys_for(self, length: int) -> int:
        """How far `draw` moves the key."""
        return 2 * length * self.num_envs + 1

    def draw(self, key: Array, length: int, blocks: int = 1) -> tuple[Array, Drawn]:
        """The next key, and the randomness of `length` steps. The caller holds `blocks` of these at a time."""
        shape = length, self.num_envs
        following, keys = _draw_keys(key, self.keys_for(length) - 1)
        resets, step_keys = keys.reshape(2, *shape, 2)
        if self.env.resets_cheaply and self.env.state_bytes * blocks * length * self.num_envs <= _RESETS_AHEAD_BYTES:
            resets = jax.vmap(jax.vmap(self.env.reset))(resets)
        return following, Drawn(self._draw_noise(key, shape), step_keys, resets)

    def take_steps(
        self, lanes: Lanes, drawn: Drawn, act: Act, wanted: Array = None
    ) -> tuple[Lanes, Transitions, StepStats]:
        """`[N, T]` steps, and their statistics `[T, N]`. With `wanted`, steps are masked out once finished episodes
        hold that many.
        """
        env, shape, ahead = self.env, drawn.step_keys.shape[:2], isinstance(drawn.resets, tuple)

        def one_step(carry: tuple[Lanes, Array], drawn: Drawn) -> tuple[Tree, Tree]:
            lanes, wanted, (noise, step_keys, reset) = split_rows(carry[0]), carry[1], split_rows(drawn)
            actions, memory = act(lanes.observations, noise, lanes.memory)
            outcome = jax.vmap(env.step)(step_keys, lanes.state, actions, lanes.lengths)
            ended = outcome.terminated | outcome.truncated
            after = Lanes(outcome.state, outcome.observation, lanes.returns + outcome.reward, lanes.lengths + 1, memory)

            def restarted() -> Lanes:
                state, observations = reset if ahead else jax.vmap(env.reset)(reset)
                return tree_where(ended, Lanes.starting(state, observations, memory), after)

            if env.resets_cheaply:
                following = restarted() if ahead else jax.lax.cond(ended.any(), restarted, lambda: after)
            else:
                following = self._restart_only(ended, after, reset)
            real = None
            if wanted is not None:
                real = jnp.full(self.num_envs, wanted > 0)
                following = tree_where(real, following, lanes)
                wanted -= (ended * after.lengths).sum(dtype=jnp.int32)
            flags = outcome.terminated, outcome.truncated
            step = Transitions(lanes.observations, actions, outcome.reward, *flags, outcome.observation, real)
            misfits = tuple(jax.vmap(env.misfit)(one.state, one.observations) for one in (lanes, after))
            return (following, wanted), (step, after.returns, after.lengths, outcome.info, misfits)

        (lanes, _), (steps, returns, lengths, info, misfits) = jax.lax.scan(one_step, (lanes, wanted), drawn)
        mask = jnp.ones(shape, bool) if wanted is None else steps.mask
        ended = mask & (steps.terminated | steps.truncated)
        numbers = {"return": returns, "length": lengths} | {f"info/{name}": value for name, value in info.items()}
        sums = {name: jnp.where(ended, value, 0) for name, value in numbers.items()}
        step_stats = StepStats(
            jnp.int32(mask),
            jnp.int32(ended),
            sums,
            faults_of(env.spaces, steps._replace(mask=mask), lengths, misfits),
            sums["length"],
        )
        return lanes, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), steps._replace(mask=mask)), step_stats

    def _restart_only(self, ended: Array, lanes: Lanes, keys: Array) -> Lanes:
        """Those that have `ended [N]`, each from its own one of `keys [N, 2]`, in as few groups as hold them."""

        def restart_some(carry: tuple[Array, Lanes]) -> tuple[Array, Lanes]:
            (some,) = jnp.nonzero(carry[0], size=-(-self.num_envs // _RESET_GROUPS), fill_value=self.num_envs)
            memory = jax.tree.map(lambda leaf: leaf[: len(some)], lanes.memory)
            fresh = Lanes.starting(*jax.vmap(self.env.reset)(keys.take(some, axis=0, mode="clip")), memory)
            return jax.tree.map(lambda old, new: old.at[some].set(new, mode="drop"), carry, (False, fresh))

        return jax.lax.while_loop(lambda carry: carry[0].any(), restart_some, (ended, lanes))[1]

    def blank_stats(self, *shape: int) -> StepStats:
        zero, nothing = jnp.zeros(shape, jnp.int32), jnp.zeros(shape, jnp.float32)
        sums = {"length": zero} | dict.fromkeys(["return", *(f"info/{x}" for x in self.env.info_names)], nothing)
        return StepStats(zero, zero, sums, Fault(zero, zero, zero), zero)
