"""Twin delayed deterministic policy gradients (Fujimoto et al., 2018, arXiv:1802.09477) as pure functions."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from ..envs.spaces.base import Spaces
from ..replay.storage.n_step import TransitionBatch
from ..utils.arrays import Array
from ..utils.settings import setting
from .algorithm import Algorithm, Progress, Update
from .learning.optimizer import Metrics
from .learning.q_learning import updated_target
from .learning.twin_critics import Judge, TwinCritics, TwinCriticsConfig, TwinState
from .policies.policy import PolicyParams

__all__ = ["Td3Config"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Td3Config(TwinCriticsConfig):
    """The settings of TD3, an off-policy method for bounded Box actions with a deterministic actor.

    Noise is in units where the bounds are -1 and 1.

    Args:
        **settings: the `agent.*` keys, which `pathrl configs td3` lists with their help.

    Raises:
        InputError: a value is out of range, or does not go with another.

    Examples:
        >>> from pathrl import Config
        >>> from pathrl.trainers.td3 import Td3Config
        >>> config = Config(env="Pendulum-v1", agent=Td3Config(action_std=0.2))
        >>> config.algorithm, config.agent.actor_period
        ('td3', 2)
    """

    algorithm: ClassVar[str] = "td3"

    action_std: float = setting(0.1, "The noise that explores.", traced=True, above=0)
    target_noise: float = setting(0.2, "The noise on the action that the target critics value.", traced=True, least=0)
    target_noise_clip: float = setting(0.5, "That noise is clipped to this size.", traced=True, least=0)
    invert_gradients: bool = setting(True, "Let the actor leave a bound, where tanh's own slope would hold it.")

    def actor_loss(self, values: Array, actions: Array, batch: TransitionBatch) -> Array:
        """Of the actor's `actions [B, numbers]`, which the first critic gives `values [B]`."""
        return -values.mean()

    def next_bonus(self, next_actions: Array, batch: TransitionBatch) -> Array:
        """What a target adds to the value of `next_actions`."""
        return 0.0

    def build(self, spaces: Spaces) -> Algorithm:
        """Makes the algorithm for an environment.

        Args:
            spaces: from `read_spaces(observation_space, action_space)`.

        Returns:
            Its pure functions. `update` takes one gradient step on a `TransitionBatch` `[B]`.

        Raises:
            InputError: the actions are not numbers within finite bounds.
        """
        model = TwinCritics(self, spaces, greedy=True)

        def with_policy(state: TwinState, given: PolicyParams) -> TwinState:
            state = model.with_policy(state, given)
            return state._replace(own=state.own._replace(target_actor=state.actor))

        return dataclasses.replace(model.algorithm(self, init, update), with_policy=with_policy)


class Td3Parts(NamedTuple):
    """`log_std [numbers]` is of the noise that explores."""

    target_actor: Array
    log_std: Array


def init(model: TwinCritics, config: Td3Config, key: Array) -> TwinState:
    state = model.init(config, key)
    return state._replace(own=Td3Parts(jnp.copy(state.actor), _log_std(model, config)))


def _log_std(model: TwinCritics, config: Td3Config) -> Array:
    return jnp.full(model.distribution.size, jnp.log(config.action_std), jnp.float32)


def smoothed(actions: Array, noise: Array, clip: Array) -> Array:
    return jnp.clip(actions + jnp.clip(noise, -clip, clip), -1, 1)


@jax.custom_vjp
def tanh_with_room(outputs: Array) -> Array:
    """tanh, whose gradient is scaled by the room that the action has to move in (Hausknecht and Stone, 2016).

    tanh's slope is the room above times the room below, so it vanishes at a bound even for the way back.
    """
    return jnp.tanh(outputs)


def _scaled_by_room(actions: Array, gradient: Array) -> tuple[Array]:
    return (gradient * jnp.where(gradient > 0, 1 + actions, 1 - actions),)  # a descent goes against the gradient


tanh_with_room.defvjp(lambda outputs: (jnp.tanh(outputs),) * 2, _scaled_by_room)


def update(
    model: TwinCritics, config: Td3Config, state: TwinState, batch: TransitionBatch, progress: Progress
) -> Update:
    """One gradient step of the critics, and when it is due, of the actor and every target."""
    state, lesson = model.begin(config, state, batch, progress)
    next_actions = jnp.tanh(model.outputs(state.own.target_actor, lesson.next_inputs))
    next_actions = smoothed(next_actions, config.target_noise * lesson.noise[0], config.target_noise_clip)

    def objective(outputs: Array, _: None, judge: Judge) -> tuple[Array, Metrics]:
        actions = tanh_with_room(outputs) if config.invert_gradients else jnp.tanh(outputs)
        return config.actor_loss(judge(actions)[0], actions, batch), {}

    def improve(state: TwinState) -> TwinState:
        state, _ = model.fit_actor(state, lesson, objective)
        target_actor = updated_target(state.own.target_actor, state.actor, config.tau, 1)
        return state._replace(own=Td3Parts(target_actor, _log_std(model, config)))

    fitted = model.fit_critics(state, lesson, next_actions, config.next_bonus(next_actions, batch))
    return model.finish(fitted, lesson, improve)
