"""SAC and TD3 as objects. They are facades over the host learner, and keep the normalisers of `pathrl.train`."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ...replay.stores.base import Moment, Site
from ...replay.stores.transitions import Replay, TransitionStore
from ...utils.schedules import Scheduler
from ...utils.settings import whole_number
from ...utils.trees import Tree
from ..sac import SacConfig
from ..td3 import Td3Config
from .attributes import answering_sb3
from .envs import ModelError
from .model import Model

__all__ = ["SAC", "TD3"]

_SHARED_FIELDS = {
    **{name: name for name in ("learning_rate", "buffer_size", "multi_step", "gamma", "tau", "actor_period")},
    **{name: name for name in ("prioritized", "hindsight", "warmup_steps", "batch_size")},
    **{name: name for name in ("force_mlp", "actor_keys", "network")},
    "reg_coef": "l2_weight",
    "mlp_units": "hidden_sizes",
    "critic_units": "critic_hidden_sizes",
    "n_steps": "rollout_steps",
    "n_gradsteps": "gradient_steps",
}


class _TwinModel(Model):
    _FIXED: ClassVar[Mapping[str, Any]] = {}
    _store: TransitionStore
    _sized: tuple[Any, ...]
    action_masks, clip_rewards = False, False

    def _replay(self, **changes: int) -> tuple[Replay, Site]:
        """The object itself sees to the warm-up."""
        site = Site(self._spaces, self.n_envs or 1, None, self._config, self._seed, instance=self._instance)
        return dataclasses.replace(self._config.replay(), warmup_steps=0, **changes), site

    def _instance(self) -> Any:
        return None if self.env is None else self.env.envs[0]

    def _new_store(self) -> TransitionStore:
        replay, site = self._replay()
        store = replay.on_host(site._replace(instance=None) if self.env is None else site)
        self.buffer, self._sized = store.buffer, ()
        return store

    def _saved_buffer(self) -> dict[str, Tree]:
        return super()._saved_buffer() | {"following": self._store.following}

    def _load_buffer(self, saved: Mapping[str, Any]) -> None:
        super()._load_buffer(saved)
        self._store.following = saved["following"]

    def _size_draws(self, gradsteps: int) -> None:
        self._config  # noqa: B018  (reads the settings)
        if self._sized != (sized := (self._settings_seen, gradsteps, self.env)):
            self._sized = sized
            self._store.configure(*self._replay(gradient_steps=gradsteps))
            self._like = self._store.blank()

    def _acting_layers(self) -> Tree:
        return self._algorithm.policy_params(self._learner.state).network

    def _end_episodes(self) -> None:
        self._store.cut_open_episodes()
        if self.buffer.n_envs != self.n_envs:
            if len(self.buffer):
                warnings.warn(f"the buffer was for {self.buffer.n_envs} environments; a new one starts", stacklevel=5)
            self._store = self._new_store()
        self._size_draws(self._config.gradient_steps)

    def train(self, gradsteps: int) -> dict[str, float]:
        """Learns from the buffer, and ends the warm-up.

        Args:
            gradsteps: how many gradient steps.

        Returns:
            The means of the metrics that a run logs, such as `loss/td` and `loss/actor`.
        """
        self._require_setup()
        if not len(self.buffer):
            raise ModelError("the buffer is empty; call collect(steps) or learn(steps) first")
        self._size_draws(gradsteps := whole_number("gradsteps", gradsteps, least=1))
        self._configure(self._like, self._sized, self._store.wants_feedback)
        for draw in self._store.sample(Moment(self.num_timesteps, self.num_gradsteps)):
            factors = np.full(draw.per_call, self._rate_factor(self.learning_rate()), np.float32)
            self._learner.feed_back(
                self._learner.apply(draw._replace(progress=draw.progress._replace(fraction=factors)))
            )
            self.num_gradsteps += draw.per_call
        self.num_epochs, self.num_subepochs = self.num_epochs + 1, self.num_subepochs + 1
        return self._learner.take_row()

    def _run_and_train(self, obs: Tree, steps: int) -> tuple[Tree, Mapping[str, Any]]:
        config = self._config
        obs = self.collect(config.rollout_steps, obs)
        warm = len(self.buffer) >= min(config.warmup_steps, config.buffer_size)
        return obs, self.train(config.gradient_steps) if warm else {}


class SAC(_TwinModel):
    """Soft actor-critic, for bounded Box actions. Each argument but `env` is also an attribute.

    `learn` takes `n_steps` steps of every environment, and then `n_gradsteps` gradient steps.

    Args:
        env: a `VecEnv`, an environment or a Gymnasium id. With None, call `set_env` and `setup` later.
        learning_rate: Adam's; a number or a Scheduler.
        buffer_size: in transitions.
        multi_step: the rewards that are summed before bootstrapping.
        gamma: the discount.
        tau: how far each update of the target critics moves them.
        actor_period: the gradient steps for each update of the actor and the targets.
        reg_coef: the weight of the parameters' summed squares.
        prioritized: draw transitions by the size of their last error.
        hindsight: relabel samples with goals that their episodes achieved.
        force_mlp: flatten images, in place of the CNN.
        actor_keys: the keys of a Dict observation that the policy sees; by default all but a privileged one.
        mlp_units, critic_units: the widths of the actor's hidden layers, and of each critic's.
        n_steps, n_gradsteps: see above.
        warmup_steps: actions are uniform, and nothing is learned, until the buffer holds this many steps.
        batch_size: the transitions of a gradient step.
        seed: decides the networks, the noise, the samples and the environments.
        network: your own `(init, apply)` pair, in place of the actor's hidden layers and before the critics'.
        alpha: the entropy's weight at first, in units of a typical reward.
        learn_alpha: tune that weight, so that the entropy meets its target.
        entropy_per_action: that target, for each number of an action.

    Examples:
        >>> from pathrl.trainers import SAC
        >>> model = SAC("Pendulum-v1", warmup_steps=100, seed=0).learn(200, progress=False)
        >>> model.num_timesteps, model.predict([1.0, 0.0, 0.0]).shape
        (200, (1,))
    """

    _FIELDS: ClassVar[Mapping[str, str]] = _SHARED_FIELDS | {
        x: x for x in ("alpha", "learn_alpha", "entropy_per_action")
    }

    @answering_sb3
    def __init__(
        self,
        env: Any,
        learning_rate: float | Scheduler = SacConfig.learning_rate,
        buffer_size: int = SacConfig.buffer_size,
        multi_step: int = SacConfig.multi_step,
        gamma: float = SacConfig.gamma,
        tau: float = SacConfig.tau,
        actor_period: int = SacConfig.actor_period,
        reg_coef: float = 0.0,
        prioritized: bool = False,
        hindsight: bool = False,
        force_mlp: bool = False,
        mlp_units: Sequence[int] = SacConfig.hidden_sizes,
        critic_units: Sequence[int] = SacConfig.critic_hidden_sizes,
        n_steps: int = SacConfig.rollout_steps,
        n_gradsteps: int = SacConfig.gradient_steps,
        warmup_steps: int = SacConfig.warmup_steps,
        batch_size: int = SacConfig.batch_size,
        seed: int | None = None,
        network: Any = None,
        alpha: float = SacConfig.alpha,
        learn_alpha: bool = True,
        entropy_per_action: float = SacConfig.entropy_per_action,
        actor_keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(locals())

    def _make_config(self, fields: dict[str, Any]) -> SacConfig:
        return SacConfig(**fields)


class TD3(_TwinModel):
    """A deterministic actor with twin critics, for bounded Box actions. Each argument but `env` is also an attribute.

    Args:
        env, learning_rate, buffer_size, multi_step, gamma, tau, actor_period, reg_coef: as for `SAC`.
        prioritized, hindsight, force_mlp, actor_keys, mlp_units, critic_units, n_steps, n_gradsteps: as for `SAC`.
        warmup_steps, batch_size, seed, network: as for `SAC`.
        action_std: the noise that explores, in units where the bounds are -1 and 1.
        target_noise: the noise on the action that the target critics value.
        target_noise_clip: that noise is clipped to this size.

    Examples:
        >>> from pathrl.trainers import TD3
        >>> model = TD3("Pendulum-v1", warmup_steps=100, seed=0).learn(200, progress=False)
        >>> model.num_timesteps, model.predict([[1.0, 0.0, 0.0]] * 3).shape
        (200, (3, 1))
    """

    _FIELDS: ClassVar[Mapping[str, str]] = _SHARED_FIELDS | {
        x: x for x in ("action_std", "target_noise", "target_noise_clip")
    }

    @answering_sb3
    def __init__(
        self,
        env: Any,
        learning_rate: float | Scheduler = Td3Config.learning_rate,
        buffer_size: int = Td3Config.buffer_size,
        multi_step: int = Td3Config.multi_step,
        gamma: float = Td3Config.gamma,
        tau: float = Td3Config.tau,
        actor_period: int = Td3Config.actor_period,
        reg_coef: float = 0.0,
        prioritized: bool = False,
        hindsight: bool = False,
        force_mlp: bool = False,
        mlp_units: Sequence[int] = Td3Config.hidden_sizes,
        critic_units: Sequence[int] = Td3Config.critic_hidden_sizes,
        n_steps: int = Td3Config.rollout_steps,
        n_gradsteps: int = Td3Config.gradient_steps,
        warmup_steps: int = Td3Config.warmup_steps,
        batch_size: int = Td3Config.batch_size,
        seed: int | None = None,
        network: Any = None,
        action_std: float = Td3Config.action_std,
        target_noise: float = Td3Config.target_noise,
        target_noise_clip: float = Td3Config.target_noise_clip,
        actor_keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(locals())

    def _make_config(self, fields: dict[str, Any]) -> Td3Config:
        return Td3Config(**fields)
