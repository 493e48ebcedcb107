"""Soft actor-critic (Haarnoja et al., 2018, arXiv:1812.05905) as pure functions."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import optax

from ..envs.spaces.base import Spaces
from ..replay.storage.n_step import TransitionBatch
from ..utils.arrays import Array
from ..utils.settings import setting
from ..utils.trees import Tree
from .algorithm import Algorithm, Progress, Update
from .learning.critic_heads import combined
from .learning.optimizer import Metrics
from .learning.twin_critics import Judge, TwinCritics, TwinCriticsConfig, TwinState

__all__ = ["SacConfig"]

_ADAM = optax.scale_by_adam()


@dataclasses.dataclass(frozen=True, kw_only=True)
class SacConfig(TwinCriticsConfig):
    """The settings of SAC, an off-policy method for bounded Box actions that rewards its policy's entropy.

    Args:
        **settings: the `agent.*` keys, which `pathrl configs sac` lists with their help.

    Raises:
        InputError: a value is out of range, or does not go with another.

    Examples:
        >>> from pathrl import Config
        >>> from pathrl.trainers.sac import SacConfig
        >>> config = Config(env="Pendulum-v1", agent=SacConfig(rollout_steps=1, gradient_steps=2))
        >>> config.algorithm, config.agent.entropy_per_action
        ('sac', -1.0)
    """

    algorithm: ClassVar[str] = "sac"

    alpha: float = setting(0.1, "The entropy's weight at first, in units of a typical reward.", traced=True, above=0)
    learn_alpha: bool = setting(True, "Tune that weight, so that the entropy meets its target.")
    entropy_per_action: float = setting(-1.0, "That target, for each number of an action.", traced=True, below=0.69)

    def build(self, spaces: Spaces) -> Algorithm:
        """Makes the algorithm for an environment.

        Args:
            spaces: from `read_spaces(observation_space, action_space)`.

        Returns:
            Its pure functions. `update` takes one gradient step on a `TransitionBatch` `[B]`.

        Raises:
            InputError: the actions are not numbers within finite bounds.
        """
        return TwinCritics(self, spaces).algorithm(self, init, update)


class Temperature(NamedTuple):
    log_alpha: Array
    optimizer: Tree


def init(model: TwinCritics, config: SacConfig, key: Array) -> TwinState:
    log_alpha = jnp.log(jnp.float32(config.alpha))
    return model.init(config, key)._replace(own=Temperature(log_alpha, _ADAM.init(log_alpha)))


def tuned(config: SacConfig, own: Temperature, surplus: Array, progress: Progress) -> Temperature:
    """After a step on `log_alpha * surplus`, where `surplus` is the entropy less its target."""
    direction, optimizer = _ADAM.update(surplus, own.optimizer)
    return Temperature(own.log_alpha - config.learning_rate * config.decayed(progress) * direction, optimizer)


def update(
    model: TwinCritics, config: SacConfig, state: TwinState, batch: TransitionBatch, progress: Progress
) -> Update:
    """One gradient step of the critics, and when it is due, of the actor and the entropy's weight."""
    state, lesson = model.begin(config, state, batch, progress)
    draw, alpha = model.distribution.sample_with_log_prob, jnp.exp(state.own.log_alpha)
    next_actions, next_log_probs = draw(model.outputs(state.actor, lesson.next_inputs), lesson.noise[0])
    fitted = model.fit_critics(state, lesson, next_actions, bonus=-alpha * next_log_probs)

    def objective(outputs: Array, _: None, judge: Judge) -> tuple[Array, Metrics]:
        actions, log_probs = draw(outputs, lesson.noise[1])
        values = combined(judge(actions), config.pessimistic)
        return (alpha * log_probs - values).mean(), {"entropy": -log_probs.mean()}

    def improve(state: TwinState) -> TwinState:
        state, metrics = model.fit_actor(state, lesson, objective)
        surplus = metrics["entropy"] - config.entropy_per_action * batch.actions.shape[1]
        return state._replace(own=tuned(config, state.own, surplus, progress)) if config.learn_alpha else state

    state, metrics, errors = model.finish(fitted, lesson, improve)
    return Update(state, metrics | {"train/entropy": -next_log_probs.mean(), "train/alpha": alpha}, errors)
