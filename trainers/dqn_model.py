"""DQN as an object, for people who come from Stable-Baselines. It runs the same functions as `pathrl.train`."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import jax
import numpy as np

from ..envs.spaces import map_space
from ..replay.collector import Act
from ..replay.samplers import PriorSampler, UniformSampler
from ..replay.transition_ring import ReplayBuffer
from ..replay.windows import TransitionBatch
from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.packing import Packed, Packing
from ..utils.schedules import Scheduler
from ..utils.seeding import BLANK_KEY, Stream, stream_generator
from ..utils.settings import whole_number
from ..utils.trees import Tree, tree_copy, tree_equal, tree_leaves, tree_take
from . import dqn
from .compilation import jit_for
from .driver import diverged
from .model import Agent, Model, Scheduled, variables_of
from .model_envs import Stretch
from .replay_steps import HostSteps, as_batch

__all__ = ["DQN"]

_Step: TypeAlias = tuple[list[str], Tree]
"""A gradient step under way: its metrics' names, and the results of `HostSteps.take`."""


class DQN(Model):
    """`env` is a `VecEnv`, an environment, a Gymnasium id or None. Its actions must be Discrete.

    `learning_rate`, `explore_rate` and `prio_beta` may be Schedulers. `learn` takes `n_steps` steps of every
    environment, and then `n_subepochs * n_gradsteps` gradient steps. `target_update` counts gradient steps.
    """

    _FIELDS: ClassVar[Mapping[str, str]] = {
        **{name: name for name in ("learning_rate", "buffer_size", "multi_step", "gamma", "tau", "explore_rate")},
        **{name: name for name in ("prioritized", "dueling", "force_mlp", "warmup_steps", "batch_size", "double")},
        "reg_coef": "l2_weight",
        "clipnorm": "max_array_norm",
        "huber_rate": "huber_delta",
        "prio_alpha": "priority_alpha",
        "prio_beta": "priority_beta",
        "mlp_units": "hidden_sizes",
        "n_steps": "rollout_steps",
        "n_gradsteps": "gradient_steps",
        "target_update": "target_period",
        "frame_stack": "frame_stack",
    }

    explore_rate, prio_beta = Scheduled(), Scheduled()
    huber: bool
    prio_alpha: float
    n_subepochs: int

    def __init__(
        self,
        env: Any,
        learning_rate: float | Scheduler = 3e-4,
        buffer_size: int = 100000,
        multi_step: int = 1,
        gamma: float = 0.99,
        tau: float = 1.0,
        reg_coef: float = 0.0,
        clipnorm: float | None = 0.5,
        explore_rate: float | Scheduler = 0.3,
        huber: bool = True,
        huber_rate: float = 0.1,
        prioritized: bool = False,
        prio_alpha: float = 0.6,
        prio_beta: float | Scheduler = 0.4,
        dueling: bool = False,
        force_mlp: bool = False,
        mlp_units: Sequence[int] = [64, 64],
        n_steps: int = 4,
        n_gradsteps: int = 1,
        warmup_steps: int = 10000,
        batch_size: int = 128,
        n_subepochs: int = 1,
        target_update: int = 250,
        double: bool = False,
        seed: int | None = None,
        frame_stack: int = 1,
    ) -> None:
        self.sampler: Any = None
        super().__init__(locals())

    def _make_config(self, fields: dict[str, Any]) -> dqn.DqnConfig:
        whole_number("n_subepochs", self.n_subepochs, least=1)
        fields["huber_delta"] = fields["huber_delta"] if self.huber else None
        return dqn.DqnConfig(**fields, max_grad_norm=None)

    def _make_packing(self) -> Packing:
        return Packing(jax.eval_shape(self._algorithm.init, self._config, BLANK_KEY))

    def _start(self) -> None:
        network, packing = dqn.QNetwork(self._config, self._spaces), self._packing
        self._network, self._offset = network, int(self._spaces.action.low)
        self._steppers: dict[tuple[int, bool], tuple[HostSteps, Any]] = {}
        self._prepared_for: Any = None
        self._layout: Any = jax.tree.structure(self._config)
        self._rate = math.nan
        self._early: _Step | None = None

        def td_errors(double: bool, held: Packed, batch: TransitionBatch) -> Array:
            state = packing.unpack(held)
            values = dqn.value_of(network.values(network.layers(state.params), batch.observations), batch.actions)
            return dqn.td_targets(network, double, state.params, state.target, batch) - values

        def move_target(held: Packed, tau: Array) -> Packed:
            state = packing.unpack(held)
            return packing.pack(state._replace(target=dqn.moved_target(state.target, state.params, tau, 1)))

        self._td_errors = jit_for(self._device, td_errors, static_argnums=0)
        self._move_target = jit_for(self._device, move_target)
        self.agent = Agent(lambda: network.layers(self._state.params))
        self._new_buffer()

    def _new_buffer(self) -> None:
        config, generator = self._config, stream_generator(self._seed, Stream.REPLAY, self.num_gradsteps)
        self.buffer, self._following = ReplayBuffer(config.buffer_size, config.frame_stack), None
        if config.prioritized:
            self.sampler = PriorSampler(self.buffer, self.prio_alpha, generator)
        else:
            self.sampler = UniformSampler(self.buffer, generator)

    @property
    def trainable_variables(self) -> list[np.ndarray]:
        """The online network's arrays, and then the target network's."""
        self._require_setup()
        both = self._state.params, self._state.target
        return [array for params in both for array in variables_of(self._network.layers(np.asarray(params)))]

    def __call__(self, obs: Any, proc_obs: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The greedy actions and their values, `[B]` each."""
        policy, params = self.policy.unpack()
        values = policy.network.apply(params.network, self._inputs(obs, proc_obs))
        return values.argmax(axis=1) + self._offset, values.max(axis=1)

    def run(self, steps: int, obs: Tree = None) -> Tree:
        """The same as `collect`."""
        return self.collect(steps, obs)

    def _begin(self, obs: Tree) -> Tree:
        if self.buffer.n_envs not in (0, self.n_envs):
            warnings.warn(f"the buffer was for {self.buffer.n_envs} environments, so a new one starts", stacklevel=4)
            self._new_buffer()
        following = self._following
        if following is not None and (obs is None or not tree_equal(obs, following)):
            for env in range(self.n_envs):
                self.buffer.cut(env, tree_take(following, env))
        return super()._begin(obs)

    def _actor(self, **changes: Array) -> Act:
        rate, warmup_steps, explore_rate = np.zeros((), np.float32), self._config.warmup_steps, self.explore_rate
        choose = super()._actor(explore_rate=rate)

        def act(observations: Tree, noise: np.ndarray) -> np.ndarray:
            rate[()] = 1 if self.num_timesteps < warmup_steps else explore_rate()
            self.num_timesteps += self.n_envs
            return choose(observations, noise)

        return act

    def _keep(self, stretch: Stretch) -> None:
        if self._offset:
            stretch.steps["act"] += self._offset
        self.buffer.extend(stretch.steps, stretch.finals)
        self._following = tree_copy(stretch.following)

    def td_error(self, obs: Any, act: Any, done: Any, rew: Any, next_obs: Any, discount: Any = None) -> np.ndarray:
        """The targets less the values of `act`, `[B]`. `discount` defaults to `gamma ** multi_step`."""
        batch = self._batch_of({"obs": obs, "act": act, "done": done, "rew": rew, "next_obs": next_obs}, discount)
        return np.asarray(self._td_errors(self._config.double, self._held, batch))

    def td_loss(self, td: Any, w: Any = None) -> np.ndarray:
        """The mean Huber or squared loss of errors `[B]`, weighted by `w`."""
        weights = None if w is None else np.broadcast_to(np.asarray(w, np.float32), np.shape(td))
        return np.asarray(dqn.td_loss(np.asarray(td, np.float32), weights, self._config.huber_delta))

    def _batch_of(self, batch: Mapping[str, Any], discount: Any, w: Any = None) -> TransitionBatch:
        if missing := [key for key in ("obs", "act", "done", "rew", "next_obs") if key not in batch]:
            raise InputError(f"the batch has no {missing[0]!r}; give obs, act, done, rew and next_obs")
        config, rewards = self._config, np.asarray(batch["rew"], np.float32)
        discount = float(config.gamma) ** config.multi_step if discount is None else discount

        def typed(observations: Tree) -> Tree:
            arrays, space = self.policy.as_batch(observations)[0], self.policy.spaces.observation
            return map_space(lambda leaf, array: array.astype(leaf.dtype, copy=False), space, arrays)

        windows: dict[str, Tree] = {key: typed(batch[key]) for key in ("obs", "next_obs")} | {
            "act": np.asarray(batch["act"], np.int32) - self._offset,
            "rew": rewards,
            "done": np.asarray(batch["done"], bool),
            "discount": np.broadcast_to(np.asarray(discount, np.float32), rewards.shape),
            "w": None if w is None else np.broadcast_to(np.asarray(w, np.float32), rewards.shape),
        }
        shapes = {key: windows[key].shape for key in ("act", "done", "rew")}
        shapes |= {key: tree_leaves(windows[key])[0].shape[:1] for key in ("obs", "next_obs")}
        if rewards.ndim != 1 or len({*shapes.values()}) > 1:
            raise InputError(f"the batch has leading shapes {shapes}; give [B] for each")
        if not 0 <= windows["act"].min() <= windows["act"].max() < self._algorithm.policy.distribution.size:
            raise InputError(f"the batch has actions outside {self.action_space}; give actions of that space")
        return as_batch(windows)

    def _sample_nstep_batch(self, n: int) -> dict[str, Tree]:
        """`n` whole windows of `multi_step` steps, as `ReplayBuffer.windows` describes them."""
        self._require_setup()
        config = self._config
        beta = self.prio_beta() if config.prioritized else 0.0
        return self.sampler.sample_windows(n, config.multi_step, float(config.gamma), beta)

    def _train_model(self, batch: Mapping[str, Any], w: Any = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """One gradient step. Returns the losses, and the sizes of the errors `[B]`."""
        losses, errors = self._finish_step(self._begin_step(self._batch_of(batch, batch.get("discount"), w)))
        return losses, np.abs(errors)

    def _begin_step(self, batch: TransitionBatch) -> _Step:
        steps, take, settings = self._prepared(len(batch.rewards), batch.weights is not None)
        return steps.names, take(settings, self._held, steps.given(batch), steps.no_sums)

    def _finish_step(self, step: _Step) -> tuple[dict[str, np.ndarray], Array]:
        """Waits for a step, and takes on its state."""
        names, (held, sums, errors) = step
        metrics = dict(zip(names, np.asarray(sums).tolist(), strict=True))
        td, l2 = metrics["loss/td"], metrics.get("loss/l2", 0.0)
        if not math.isfinite(td + l2):
            raise diverged(self.num_gradsteps + 1, self.num_timesteps, ["loss"])
        self._held, losses = held, np.array([td + l2, td, l2], np.float32)
        return {"loss": losses[0, ...], "td_loss": losses[1, ...], "reg_loss": losses[2, ...]}, errors

    def _prepared(self, size: int, weighted: bool) -> tuple[HostSteps, Any, Packed]:
        """The gradient step for such batches, its jitted `take`, and the settings as they are now."""
        config, rate = self._config, self.learning_rate()
        if config is not self._prepared_for and (layout := jax.tree.structure(config)) != self._layout:
            self._layout, self._steppers = layout, {}
        if (size, weighted) not in self._steppers:
            replay = dataclasses.replace(dqn.replay_of(config), batch_size=size, prioritized=weighted)
            steps = HostSteps(config, self._algorithm, replay, 1, feedback=True)
            self._steppers[size, weighted] = steps, jit_for(self._device, steps.take)
        steps, take = self._steppers[size, weighted]
        if config is not self._prepared_for or rate != self._rate:
            self._prepared_for, self._rate, self._settings = config, rate, steps.settings(self._config_now())
        return steps, take, self._settings

    def _train_step(self, n: int) -> dict[str, np.ndarray]:
        """Samples `n` windows, takes a gradient step and updates their priorities."""
        step, self._early = self._early, None
        if step is None:
            step = self._begin_sampled(self._sample_nstep_batch(n))
        else:
            self.sampler.skip(n)
        losses, errors = self._finish_step(step)
        if isinstance(self.sampler, PriorSampler):
            self.sampler.update(errors)
        return losses

    def _begin_sampled(self, windows: dict[str, Tree]) -> _Step:
        if self._offset:
            windows["act"] -= self._offset
        return self._begin_step(as_batch(windows))

    def train(self, batch_size: int, subepochs: int, gradsteps: int, target_update: int) -> dict[str, np.ndarray]:
        """Takes `subepochs * gradsteps` gradient steps, warm-up or not, and returns their mean losses."""
        given = {
            "batch_size": batch_size,
            "subepochs": subepochs,
            "gradsteps": gradsteps,
            "target_update": target_update,
        }
        batch_size, subepochs, gradsteps, target_update = (whole_number(k, v, least=1) for k, v in given.items())
        history = []
        for _ in range(subepochs):
            for _ in range(gradsteps):
                history.append(self._train_step(batch_size))
                self.num_gradsteps += 1
                if not self.num_gradsteps % target_update:
                    self._held = self._move_target(self._held, self._config.tau)
            self.num_subepochs += 1
        self.num_epochs += 1
        if len(history) == 1:
            return history[0]
        return {name: np.asarray(np.mean([losses[name] for losses in history])) for name in history[0]}

    def _run_and_train(self, obs: Tree) -> tuple[Tree, Mapping[str, Any]]:
        config = self._config
        early = None if obs is None else self._begin_early(config)
        obs = self.run(config.rollout_steps, obs)
        self._early = early
        if self.buffer.filled <= config.multi_step < self.buffer.slots:
            return obs, {}  # no window is whole yet
        return obs, self.train(config.batch_size, self.n_subepochs, config.gradient_steps, int(config.target_period))

    def _begin_early(self, config: dqn.DqnConfig) -> _Step | None:
        """Starts the first gradient step after the coming `run`, if its batch is the same either way."""
        sizes = config.batch_size, config.multi_step
        windows = self.sampler.preview_windows(*sizes, float(config.gamma), config.rollout_steps)
        now = self.num_timesteps
        self.num_timesteps += config.rollout_steps * self.n_envs  # for the learning rate's schedule
        try:
            return windows and self._begin_sampled(windows)
        finally:
            self.num_timesteps = now

    def _buffer_state(self) -> Tree:
        return {"ring": self.buffer.state_dict(), "sampler": self.sampler.state_dict(), "following": self._following}

    def _load_buffer(self, state: Tree) -> None:
        self.buffer.load_state_dict(state["ring"])
        self.sampler.load_state_dict(state["sampler"])
        self._following = state["following"]
