"""DQN as an object, for people who come from Stable-Baselines. It is a facade over the host learner."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ...envs.spaces.base import Spaces, map_space
from ...replay.batch import PathBatch
from ...replay.storage.n_step import TransitionBatch
from ...replay.stores.base import Draw, Progress, Site
from ...replay.stores.transitions import Replay, TransitionStore, as_batch
from ...utils.arrays import Array
from ...utils.errors import InputError
from ...utils.schedules import Scheduler
from ...utils.settings import whole_number
from ...utils.trees import Tree, tree_leaves
from .. import dqn
from ..algorithm import Algorithm
from ..drivers.compilation import jit_for
from ..drivers.host.packing import Packed
from ..drivers.protocol import Goal
from .attributes import Scheduled, answering_sb3, variables_of
from .envs import ModelError
from .model import Model

__all__ = ["DQN"]

Losses: TypeAlias = dict[str, np.ndarray]

_TARGET_STAYS = np.zeros(1, bool)
_EVERY_STEP = np.int32(1)
_MOST_ROUNDS = 256  # between two looks at the clock


class _Ring(TransitionStore):
    """Holds actions as the space numbers them, and draws only windows that are whole, as `DQN.train` does."""

    def __init__(self, model: "DQN") -> None:
        self._model = model
        super().__init__(*model._replay(), idles=False, stream=(model.num_gradsteps,))

    def as_rows(self, steps: PathBatch) -> dict[str, Tree]:
        return super().as_rows(steps._replace(actions=steps.actions + self._model._offset))

    def _batch(self, beta: float) -> TransitionBatch:
        return as_batch(self.sampler.sample_windows(self._call_size, self._replay.multi_step, self._gamma, beta))

    def _draw(self, batches: TransitionBatch, new_steps: np.ndarray, fractions: np.ndarray) -> Draw:
        """The object's `schedule_steps` is 1, so that `fractions` are steps."""
        model = self._model
        moves = model._target_moves(new_steps.size, int(model._config.target_period))
        return model._as_draw(batches, moves, model.learning_rate.at(fractions.repeat(self._per_call)), self._per_call)

    def state_dict(self) -> dict[str, Tree]:
        return {"ring": self.buffer.state_dict(), "sampler": self.sampler.state_dict(), "following": self.following}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict({"buffer": state["ring"], "sampler": state["sampler"], "learned_step": 0})
        self.following = state["following"]


class DQN(Model):
    """Deep Q-learning for Discrete actions. Each argument but `env` is also an attribute, which you may change.

    `learn` takes `n_steps` steps of every environment, and then `n_subepochs * n_gradsteps` gradient steps.

    Args:
        env: a `VecEnv`, an environment or a Gymnasium id. With None, call `set_env` and `setup` later.
        learning_rate: Adam's; a number or a Scheduler.
        buffer_size: in transitions.
        multi_step: the rewards that are summed before bootstrapping.
        gamma: the discount.
        tau: how far each update of the target network moves it.
        reg_coef: the weight of the parameters' summed squares.
        clipnorm: the longest gradient of each array; None for no limit.
        explore_rate: the chance of a random action; a number or a Scheduler.
        huber: the Huber loss, in place of the squared one.
        huber_rate: where it turns linear.
        prioritized: draw transitions by the size of their last error.
        prio_alpha: the priorities' exponent.
        prio_beta: the importance weights' exponent; a number or a Scheduler.
        dueling: separate heads for the value and the advantages.
        force_mlp: flatten images, in place of the CNN.
        actor_keys: the keys of a Dict observation that the policy sees; by default all but a privileged one.
        mlp_units: the widths of the hidden layers.
        n_steps: see above.
        n_gradsteps: see above.
        warmup_steps: actions are random until this many steps are taken.
        batch_size: the transitions of a gradient step.
        n_subepochs: see above.
        target_update: the gradient steps between updates of the target network.
        double: the online network chooses the action that the target network values.
        seed: decides the networks, the noise, the samples and the environments.
        frame_stack: the frames of an observation, each of which is stored once; None finds out.
        network: your own `(init, apply)` pair, in place of the hidden layers.
        action_masks: honour `info["action_mask"]`.
        clip_rewards: learn from the sign of each reward; by default, if `env` is the id of an Atari game.

    Examples:
        >>> from pathrl.trainers import DQN
        >>> model = DQN("CartPole-v1", seed=0).learn(200, progress=False)
        >>> model.num_timesteps, model.num_gradsteps, model.predict([[0.0, 0.1, 0.0, -0.1]] * 3).shape
        (200, 50, (3,))
    """

    _FIELDS: ClassVar[Mapping[str, str]] = {
        **{name: name for name in ("learning_rate", "buffer_size", "multi_step", "gamma", "tau", "explore_rate")},
        **{name: name for name in ("prioritized", "dueling", "warmup_steps", "batch_size", "double")},
        **{name: name for name in ("force_mlp", "actor_keys")},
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
        "network": "network",
    }

    explore_rate, prio_beta = Scheduled(), Scheduled()
    huber: bool
    n_subepochs: int
    warmup_steps: int

    @answering_sb3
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
        frame_stack: int | None = None,
        network: Any = None,
        action_masks: bool = True,
        clip_rewards: bool | None = None,
        actor_keys: Sequence[str] | None = None,
    ) -> None:
        self.sampler: Any = None
        super().__init__(locals())

    def _make_config(self, fields: dict[str, Any]) -> dqn.DqnConfig:
        whole_number("n_subepochs", self.n_subepochs, least=1)
        fields["huber_delta"] = fields["huber_delta"] if self.huber else None
        return dqn.DqnConfig(**fields, explore_schedule="constant")

    def _build(self, spaces: Spaces) -> Algorithm:
        if not (spaces.coding.single or spaces.coding.numbers):
            raise ModelError(
                f"the DQN object needs Discrete actions, and these are {spaces.action}; use pathrl.train, or PPO"
            )
        return super()._build(spaces)

    def setup(self) -> None:
        self._changes = {"explore_rate": np.zeros((), np.float32)}
        super().setup()
        self._network, programs = dqn.QNetwork(self._config, self._spaces), self._learner.programs

        def td_errors(double: bool, held: Packed, batch: TransitionBatch) -> Array:
            network, state = self._network, programs.packing.unpack(held)
            values = dqn.value_of(network.values(network.layers(state.params), batch.observations), batch.actions)
            return dqn.td_targets(network, double, state.params, state.target, batch) - values

        self._td_errors = jit_for(programs.device, td_errors, static_argnums=0)

    def _replay(self) -> tuple[Replay, Site]:
        """It learns during the warm-up too."""
        replay = dataclasses.replace(self._config.replay(), warmup_steps=0)
        return replay, Site(self._spaces, self.n_envs or 1, None, self._config, self._seed)

    def _new_store(self) -> _Ring:
        self._offset = int(self._spaces.action.low)
        ring = _Ring(self)
        self.buffer, self.sampler = ring.buffer, ring.sampler
        return ring

    def _acting_layers(self) -> Tree:
        return self._network.layers(self._learner.state.params)

    @property
    def trainable_variables(self) -> list[np.ndarray]:
        """The online network's arrays, and then the target network's."""
        self._require_setup()
        return variables_of([self._acting_layers(), self._network.layers(self._learner.state.target)])

    def __call__(self, obs: Any, proc_obs: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Evaluates the network.

        Args:
            obs: observations `[B, ...]`.
            proc_obs: False if they are already scaled or one-hot.

        Returns:
            The greedy actions and their values, `[B]` each.
        """
        policy, params = self.policy.unpack()
        values = np.asarray(policy.network.apply(params.network, self._inputs(obs, proc_obs)))
        return values.argmax(axis=1) + self._offset, values.max(axis=1)

    def run(self, steps: int, obs: Tree = None) -> Tree:
        """The same as `collect`.

        Args:
            steps: of every environment.
            obs: what the last call returned, to go on from there. Without it, the environments are reset first.

        Returns:
            The last observations, `[n_envs, ...]`.
        """
        return self.collect(steps, obs)

    def _end_episodes(self) -> None:
        if self.buffer.n_envs not in (0, self.n_envs):
            warnings.warn(f"the buffer was for {self.buffer.n_envs} environments, so a new one starts", stacklevel=5)
            self._store = self._new_store()
        self._store.cut_open_episodes()

    def _before_step(self) -> bool:
        super()._before_step()
        self._changes["explore_rate"][()] = 1 if self.num_timesteps < self.warmup_steps else self.explore_rate()
        return False

    def td_error(self, obs: Any, act: Any, done: Any, rew: Any, next_obs: Any, discount: Any = None) -> np.ndarray:
        """Computes temporal-difference errors, without learning from them.

        Args:
            obs: observations `[B, ...]`.
            act: the actions taken, `[B]`.
            done: whether each window ends in a termination, `[B]`.
            rew: each window's discounted reward, `[B]`.
            next_obs: the observations that follow, `[B, ...]`.
            discount: of the bootstrap, a number or `[B]`; by default `gamma ** multi_step`.

        Returns:
            The targets less the values of `act`, `[B]`.
        """
        windows = self._checked({"obs": obs, "act": act, "done": done, "rew": rew, "next_obs": next_obs}, discount)
        batch = as_batch(windows | {"act": windows["act"] - self._offset})
        return np.asarray(self._td_errors(self._config.double, self._learner.held, batch))

    def td_loss(self, td: Any, w: Any = None) -> np.ndarray:
        """Computes the Huber or squared loss.

        Args:
            td: errors `[B]`.
            w: their weights `[B]`.

        Returns:
            The mean, as a 0-d array.
        """
        weights = None if w is None else np.broadcast_to(np.asarray(w, np.float32), np.shape(td))
        return np.asarray(dqn.td_loss(np.asarray(td, np.float32), weights, self._config.huber_delta))

    def _checked(self, batch: Mapping[str, Any], discount: Any, w: Any = None) -> dict[str, Tree]:
        """A user's batch in the form and the dtypes of `_sample_nstep_batch`."""
        if missing := [key for key in ("obs", "act", "done", "rew", "next_obs") if key not in batch]:
            raise InputError(f"the batch has no {missing[0]!r}; give obs, act, done, rew and next_obs")
        config, rewards = self._config, np.asarray(batch["rew"], np.float32)
        discount = float(config.gamma) ** config.multi_step if discount is None else discount

        def typed(observations: Tree) -> Tree:
            arrays, space = self.policy.as_batch(self._masked(observations))[0], self.policy.spaces.observation
            return map_space(lambda leaf, array: array.astype(leaf.dtype, copy=False), space, arrays)

        windows: dict[str, Tree] = {key: typed(batch[key]) for key in ("obs", "next_obs")} | {
            "act": np.asarray(batch["act"], np.int32),
            "rew": rewards,
            "done": np.asarray(batch["done"], bool),
            "discount": np.broadcast_to(np.asarray(discount, np.float32), rewards.shape),
            "w": None if w is None else np.full(rewards.shape, w, np.float32),
        }
        shapes = {key: windows[key].shape for key in ("act", "done", "rew")}
        shapes |= {key: tree_leaves(windows[key])[0].shape[:1] for key in ("obs", "next_obs")}
        if rewards.ndim != 1 or len({*shapes.values()}) > 1:
            raise InputError(f"the batch has leading shapes {shapes}; give [B] for each")
        space = self.policy.spaces.action
        if not space.low <= windows["act"].min() <= windows["act"].max() <= space.high:
            raise InputError(f"the batch has actions outside {self.action_space}; give actions of that space")
        return windows

    def _sample_nstep_batch(self, n: int) -> dict[str, Tree]:
        """`n` whole windows of `multi_step` steps, as `ReplayBuffer.windows` describes them."""
        self._require_setup()
        config = self._config
        beta = self.prio_beta() if config.prioritized else 0.0
        return self.sampler.sample_windows(n, config.multi_step, float(config.gamma), beta)

    def _train_model(self, batch: Mapping[str, Any], w: Any = None) -> tuple[Losses, np.ndarray]:
        """One gradient step. Returns the losses, and the sizes of the errors `[B]`."""
        losses, errors = self._descend(self._checked(batch, batch.get("discount"), w), _TARGET_STAYS)
        return losses, np.abs(errors)

    def _train_step(self, n: int, moves: np.ndarray = _TARGET_STAYS) -> Losses:
        """Samples `n` windows, takes a gradient step and updates their priorities; or as many as `moves` has flags."""
        losses, errors = self._descend(self._sample_nstep_batch(len(moves) * n), moves)
        self._learner.feed_back(errors)
        return losses

    def train(self, batch_size: int, subepochs: int, gradsteps: int, target_update: int) -> Losses:
        """Learns from the buffer, warm-up or not.

        Args:
            batch_size: the transitions of a gradient step.
            subepochs: the rounds of gradient steps.
            gradsteps: the gradient steps of each round.
            target_update: the target network moves whenever `num_gradsteps` reaches a multiple of this.

        Returns:
            The means of `loss`, `td_loss` and `reg_loss`, as 0-d arrays.
        """
        batch_size, subepochs = whole_number("batch_size", batch_size, 1), whole_number("subepochs", subepochs, 1)
        gradsteps, period = whole_number("gradsteps", gradsteps, 1), whole_number("target_update", target_update, 1)
        count, history = self._steps_per_call(gradsteps), []
        for _ in range(subepochs):
            for _ in range(gradsteps // count):
                history.append(self._train_step(batch_size, self._target_moves(count, period)))
                self.num_gradsteps += count
            self.num_subepochs += 1
        self.num_epochs += 1
        if len(history) == 1:
            return history[0]
        return {name: np.asarray(np.mean([losses[name] for losses in history])) for name in history[0]}

    def _steps_per_call(self, gradsteps: int) -> int:
        """All of them, unless priorities or the learning rate change from each to the next."""
        scheduled = getattr(self.learning_rate, "counter", None) == "num_gradsteps"
        return 1 if scheduled or self._config.prioritized else gradsteps

    def _target_moves(self, count: int, period: int) -> np.ndarray:
        """Which of the next `count` gradient steps are followed by a target update."""
        return np.arange(self.num_gradsteps + 1, self.num_gradsteps + 1 + count) % period == 0

    def _as_draw(self, batches: TransitionBatch, moves: np.ndarray, rates: Array, per_call: int) -> Draw:
        """With a target period of one step, a flag in `moves` stands in for an update's new steps."""
        progress = Progress(moves.astype(np.int32), np.full(len(moves), self._rate_factor(rates), np.float32))
        return Draw(batches._replace(actions=np.int32(batches.actions - self._offset)), progress, per_call)

    def _get_ready(self, like: Draw, feedback: bool) -> None:
        sizes = like.per_call, len(like.batches.rewards), like.batches.weights is None
        self._configure(like, sizes, feedback, target_period=_EVERY_STEP)

    def _descend(self, windows: dict[str, Tree], moves: np.ndarray) -> tuple[Losses, Array]:
        draw = self._as_draw(as_batch(windows), moves, self.learning_rate(), len(moves))
        self._get_ready(draw, feedback=True)
        errors = self._learner.apply(draw)
        return self._take_losses(), errors

    def _take_losses(self) -> Losses:
        row = self._learner.take_row()
        td, l2 = row["loss/td"], row.get("loss/l2", 0.0)
        return {name: np.array(x, np.float32) for name, x in (("loss", td + l2), ("td_loss", td), ("reg_loss", l2))}

    def _run_and_train(self, obs: Tree, steps: int) -> tuple[Tree, Mapping[str, Any]]:
        config = self._config
        if obs is not None and self._learner_may_lead():
            return self._run_rounds(obs, min(steps, _MOST_ROUNDS * self._store.round_steps))
        obs = self.run(config.rollout_steps, obs)
        if self.buffer.filled <= config.multi_step < self.buffer.slots:
            return obs, {}  # no window is whole yet
        return obs, self.train(config.batch_size, self.n_subepochs, config.gradient_steps, int(config.target_period))

    def _learner_may_lead(self) -> bool:
        """Whether its own rounds are `run` and then `train`. They are faster, since it overlaps the two."""
        config, methods = self._config, ("run", "collect", "train", "_train_step", "_sample_nstep_batch")
        if self._store.config is not config or self._store.round_steps != config.rollout_steps * self.n_envs:
            self._store.configure(*self._replay())
        return (
            all(getattr(getattr(self, name), "__func__", None) is getattr(DQN, name) for name in methods)
            and getattr(self.learning_rate, "counter", "num_timesteps") == "num_timesteps"
            and self.n_subepochs == 1
            and not config.prioritized
            and self.buffer.filled > config.multi_step
            and self._collector.predictable
        )

    def _run_rounds(self, obs: Tree, steps: int) -> tuple[Tree, Losses]:
        goal = Goal(self.num_timesteps, self.num_timesteps + steps, schedule_steps=1)
        self._get_ready(like := self._store.blank(), feedback=False)
        with self._collecting(obs):
            for _ in self._learner.rounds(goal, self._before_step):
                self.num_gradsteps += like.per_call
                self.num_subepochs += 1
                self.num_epochs += 1
                if self._learner.steps >= goal.step:
                    break
        return self._envs.latest, self._take_losses()
