"""PPO as an object, for people who come from Stable-Baselines. It is a facade over the host learner."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ...envs.spaces.arrays import ArraySpace, count_rows, leaves_in_order, map_space
from ...envs.spaces.base import Spaces
from ...replay.batch import PathBatch
from ...replay.stores.base import Draw, HostStore, Progress
from ...replay.stores.rollouts import as_rollout
from ...utils.arrays import Array
from ...utils.errors import InputError
from ...utils.schedules import Scheduler
from ...utils.settings import whole_number
from ...utils.trees import Tree, tree_concatenate, tree_copy, tree_map, tree_take, tree_transpose
from .. import ppo
from ..algorithm import Algorithm, Update
from ..drivers.compilation import jit_for
from ..drivers.host.packing import Packed
from ..learning.actor_critic import ActorCritic, Recalled, Steps
from ..learning.minibatches import Samples, flatten_steps
from ..policies.gru import Recall
from ..policies.networks import Inputs
from .attributes import answering_sb3, variables_of
from .envs import ModelError
from .model import Model

__all__ = ["PPO"]


class ShownActions:
    """Between a policy's actions `[..., width]` and the space's nesting, shapes and numbering. Nothing is clipped."""

    def __init__(self, spaces: Spaces) -> None:
        self._coding = spaces.coding

    def shown(self, actions: np.ndarray) -> Tree:
        coding, columns = self._coding, iter(self._coding.columns)
        if coding.single:
            return actions + int(coding.space.low)

        def part(leaf: ArraySpace) -> np.ndarray:
            values = actions[..., next(columns)].reshape(*actions.shape[:-1], *leaf.shape)
            return values.astype(leaf.dtype) + leaf.low if leaf.discrete else values

        return map_space(part, coding.space)

    def coded(self, shown: Tree, *leading: int) -> np.ndarray:
        """Undoes `shown`."""
        coding = self._coding
        counted = map_space(lambda leaf, x: x - leaf.low if leaf.discrete else x, coding.space, shown)
        actions = coding.blank(*leading)
        for values, where in zip(leaves_in_order(coding.space, counted), coding.columns, strict=True):
            actions.reshape(*leading, -1)[..., where] = values.reshape(*leading, -1)
        return actions


class RolloutBuffer(HostStore):
    """`data` maps each key to arrays `[time, environment, ...]`. Steps wait in `arrived` until they are evaluated."""

    round_length = 1

    def __init__(self) -> None:
        self._parts: list[dict[str, Tree]] = []
        self.arrived: list[PathBatch] = []

    def add_steps(self, steps: PathBatch, following: Tree) -> None:
        self.arrived.append(tree_copy(steps))

    @property
    def data(self) -> dict[str, Tree]:
        if len(self._parts) > 1:
            self._parts = [tree_concatenate(self._parts)]
        return self._parts[0] if self._parts else {}

    def __len__(self) -> int:
        return sum(part["rew"].size for part in self._parts)

    def extend(self, steps: dict[str, Tree]) -> None:
        """Advantages are dropped, since they no longer cover every step."""
        if self._parts and "adv" not in steps:
            self._parts[0].pop("adv", None)
        self._parts.append(steps)

    def reset(self) -> None:
        self._parts = []

    def state_dict(self) -> dict[str, Tree]:
        return self.data

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._parts = [dict(state)] if state else []


class PPO(Model):
    """Proximal policy optimisation. Each argument but `env` is also an attribute, which you may change.

    `learn` takes `n_steps` steps of every environment, and then makes `n_subepochs` passes over them.

    Args:
        env: a `VecEnv`, an environment or a Gymnasium id. With None, call `set_env` and `setup` later.
        learning_rate: Adam's; a number or a Scheduler.
        gamma: the discount.
        gae_lambda: lambda of the advantage estimate.
        policy_clip: how far the probability ratio may move from 1.
        value_clip: how far a value may move in one update; None for no limit.
        dual_clip: caps the ratio where the advantage is negative.
        ent_coef: the weight of the policy's entropy.
        vf_coef: the weight of the critic's mean squared error.
        reg_coef: the weight of the parameters' summed squares.
        clipnorm: the longest gradient of each array; None for no limit.
        target_kl: stop after a pass whose KL is over 1.5 times this.
        share_net: the actor and the critic share their hidden layers.
        force_mlp: flatten images, in place of the CNN.
        actor_keys: the keys of a Dict observation that the policy sees; by default all but a privileged one.
        mlp_units: the widths of the hidden layers.
        n_steps: see above.
        n_subepochs: see above.
        batch_size: the steps of a minibatch; with a memory, a multiple of 16.
        seed: decides the networks, the noise, the samples and the environments.
        network: your own `(init, apply)` pair, in place of the hidden layers.
        memory_size: the units of a GRU after the hidden layers; 0 for none.
        action_masks: honour `info["action_mask"]`.
        clip_rewards: learn from the sign of each reward; by default, if `env` is the id of an Atari game.

    Examples:
        >>> from pathrl.trainers import PPO
        >>> model = PPO("Pendulum-v1", seed=0).learn(512, progress=False)
        >>> model.buffer.data["adv"].shape, model.predict([1.0, 0.0, 0.0]).shape
        ((256, 1), (1,))
    """

    _FIELDS: ClassVar[Mapping[str, str]] = {
        **{name: name for name in ("learning_rate", "gamma", "gae_lambda", "value_clip", "dual_clip", "target_kl")},
        **{name: name for name in ("force_mlp", "actor_keys", "batch_size", "network", "memory_size")},
        "policy_clip": "clip",
        "ent_coef": "entropy_bonus",
        "vf_coef": "value_weight",
        "reg_coef": "l2_weight",
        "clipnorm": "max_array_norm",
        "share_net": "share_network",
        "mlp_units": "hidden_sizes",
        "n_steps": "rollout_steps",
        "n_subepochs": "epochs",
    }

    @answering_sb3
    def __init__(
        self,
        env: Any,
        learning_rate: float | Scheduler = 3e-4,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        policy_clip: float = 0.05,
        value_clip: float | None = None,
        dual_clip: float | None = None,
        ent_coef: float = 0.01,
        vf_coef: float = 0.5,
        reg_coef: float = 0.0,
        clipnorm: float | None = None,
        target_kl: float | None = None,
        share_net: bool = False,
        force_mlp: bool = False,
        mlp_units: Sequence[int] = [64, 64],
        n_steps: int = 256,
        n_subepochs: int = 4,
        batch_size: int = 128,
        seed: int | None = None,
        network: Any = None,
        memory_size: int = 0,
        action_masks: bool = True,
        clip_rewards: bool | None = None,
        actor_keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(locals())

    def _make_config(self, fields: dict[str, Any]) -> ppo.PpoConfig:
        return ppo.PpoConfig(**fields)

    def _build(self, spaces: Spaces) -> Algorithm:
        """PPO in two halves, with the buffer between them: its update is only the passes."""
        algorithm = super()._build(spaces)
        policy = dataclasses.replace(algorithm.policy, rescale_actions=False)
        return dataclasses.replace(algorithm, policy=policy, update=self._passes)

    def _passes(self, config: ppo.PpoConfig, state: ppo.PpoState, steps: ppo.Minibatch, progress: Progress) -> Update:
        data = flatten_steps(tree_transpose(steps))
        samples = Samples(jnp.arange(len(data.targets)), jnp.int32(len(data.targets)))
        return Update(*ppo.run_passes(self._network, config, state, None, samples, lambda *_: data, progress))

    def setup(self) -> None:
        super().setup()
        self._network = network = ActorCritic(self._config, self._spaces, self._config.share_network)
        self._actions, programs = ShownActions(self._spaces), self._learner.programs

        def estimate(held: Packed, batch: PathBatch, memory: Tree, gamma: Array, gae_lambda: Array) -> Tree:
            params = programs.packing.unpack(held).params
            steps = network.recalled(params, None, Steps.of(batch), *memory, starts=memory)
            log_probs, known = ppo.log_probs_and_values(network, params, None, steps)
            returns, values = network.value_targets(params, None, steps, 1.0, gamma, gae_lambda, known)
            found = {
                "val": values,
                "logp": log_probs,
                "adv": returns - values,
            }
            if memory:
                found |= {"memory": steps.flat.observations.memory, "after": steps.flat.final_observations.memory}
            return jax.tree.map(lambda leaf: leaf.reshape(*batch.mask.shape, *leaf.shape[1:]), found)

        def evaluate(held: Packed, inputs: Inputs, memory: Tree, noise: Array) -> tuple[Array, Array, Array]:
            params = programs.packing.unpack(held).params
            inputs = inputs._replace(recall=Recall(memory) if memory else None)
            (outputs, values), log_std = network.outputs_and_values(params, inputs), params["actor"]["log_std"]
            actions = network.distribution.sampler(log_std)(outputs, noise)
            return actions, values, network.distribution.log_prob(outputs, log_std, actions)

        self._estimate, self._evaluate = jit_for(programs.device, estimate), jit_for(programs.device, evaluate)

    def _new_store(self) -> RolloutBuffer:
        self.buffer = RolloutBuffer()
        return self.buffer

    def _acting_layers(self) -> list[Any]:
        actor = self._learner.state.params["actor"]
        return [*actor["network"], actor["log_std"]]

    @property
    def trainable_variables(self) -> list[np.ndarray]:
        """The policy's arrays, with its log-std last, and then the value network's own."""
        self._require_setup()
        return variables_of([self._acting_layers(), self._learner.state.params["critic"]])

    def __call__(self, obs: Any, proc_obs: bool = True, det: bool = False) -> tuple[Tree, np.ndarray, np.ndarray]:
        """Evaluates the networks. With a memory, each observation counts as the first of an episode.

        Args:
            obs: observations `[B, ...]`.
            proc_obs: False if they are already scaled or one-hot.
            det: take the most likely actions, and not sampled ones.

        Returns:
            Actions `[B, ...]`, which are not clipped, values `[B]` and log-probabilities `[B]`.
        """
        inputs = Inputs.of(self._inputs(obs, proc_obs))
        count = count_rows(inputs.values)
        noise = None if det else self._network.distribution.draw_noise(self._generator, (count,))
        actions, values, log_probs = map(
            np.asarray, self._evaluate(self._learner.held, inputs, self._blank_memory(count), noise)
        )
        return self._actions.shown(actions), values, log_probs

    def _blank_memory(self, count: int) -> dict[str, Tree]:
        policy, networks = self._algorithm.policy, ["actor"] if self._config.share_network else ["actor", "critic"]
        return {name: policy.blank_memory(count) for name in networks if policy.memory_size}

    def _end_episodes(self) -> None:
        self._store.arrived, self._memory = [], self._blank_memory(self.n_envs)

    def collect(self, steps: int, obs: Tree = None) -> Tree:
        obs, arrived = super().collect(steps, obs), self._store.arrived
        if arrived:
            batch, self._store.arrived = as_rollout(tree_concatenate(arrived), self._envs.observations), []
            done = np.concatenate([part.terminated | part.truncated for part in arrived])
            found = self._estimated(batch)
            self._advantages, after = found.pop("adv"), found.pop("after", {})
            self._memory = {name: memory[-1] * ~done[-1, :, None] for name, memory in after.items()}
            taken = tree_transpose(batch)
            kept = {"obs": taken.observations, "rew": taken.rewards, "done": done}
            self._store.extend(kept | {"act": self._actions.shown(taken.actions), "val": found.pop("val")} | found)
        return obs

    def _estimated(self, batch: PathBatch) -> dict[str, Tree]:
        """`[T, N, ...]` each. Rows are padded to a power of two, so that little is compiled."""
        length, config = batch.mask.shape[1], self._config
        if extra := (1 << (length - 1).bit_length()) - length:
            batch = tree_map(lambda leaf: np.pad(leaf, [(0, 0), (0, extra)] + [(0, 0)] * (leaf.ndim - 2)), batch)
        found = self._estimate(self._learner.held, batch, self._memory, config.gamma, config.gae_lambda)
        return tree_copy(tree_take(tree_transpose(jax.device_get(found)), slice(length)))

    def run(self, steps: int, obs: Tree = None) -> Tree:
        """As `collect`, but it first empties the buffer, and adds the advantages `adv [steps, n_envs]`.

        Args:
            steps: of every environment.
            obs: what the last call returned, to go on from there. Without it, the environments are reset first.

        Returns:
            The last observations, `[n_envs, ...]`.
        """
        steps = whole_number("steps", steps, least=1)
        self._require_setup()
        self.buffer.reset()
        obs = self.collect(steps, obs)
        self.buffer.data["adv"] = self._advantages
        return obs

    def train(self, batch_size: int, subepochs: int) -> dict[str, np.ndarray]:
        """Learns from what `run` collected.

        Args:
            batch_size: the steps of a minibatch.
            subepochs: the shuffled passes, unless `target_kl` ends them sooner.

        Returns:
            The means of `loss`, `pi_loss`, `vf_loss`, `entropy`, `reg_loss` and `kl`, as 0-d arrays.
        """
        self._require_setup()
        if "adv" not in (data := self.buffer.data):
            raise ModelError("the buffer has no advantages; call run() before train()")
        batch_size, subepochs = whole_number("batch_size", batch_size, 2), whole_number("subepochs", subepochs, 1)
        config, observations, shape = self._config, data["obs"], data["rew"].shape
        if "memory" in data:
            if batch_size % config.memory_window:
                raise InputError(f"with a memory, make batch_size={batch_size} a multiple of {config.memory_window}")
            observations = Recalled(observations, data["memory"], np.insert(data["done"][:-1], 0, True, axis=0))
        numbers = np.array([data["logp"], data["val"], data["adv"] + data["val"], data["adv"]], np.float32)
        steps = ppo.Minibatch(observations, self._actions.coded(data["act"], *shape), *numbers)
        draw = Draw.of(steps, 0, self._rate_factor(self.learning_rate()))
        self._configure(draw, shape, batch_size=batch_size, epochs=subepochs)
        self._learner.apply(draw)
        metrics = {name: np.array(value, np.float32) for name, value in self._learner.take_row().items()}
        taken = int(metrics["train/gradient_steps"])
        self.num_epochs += 1
        self.num_gradsteps += taken
        self.num_subepochs += taken // -(-len(self.buffer) // batch_size)
        losses = {
            "pi_loss": metrics["loss/actor"],
            "vf_loss": metrics["loss/critic"],
            "entropy": metrics["train/entropy"],
        }
        losses |= {"reg_loss": metrics.get("loss/l2", np.zeros((), np.float32)), "kl": metrics["train/kl"]}
        total = ppo.total_loss(config, losses["pi_loss"], losses["vf_loss"], losses["entropy"]) + losses["reg_loss"]
        return {"loss": np.asarray(total)} | losses

    def _run_and_train(self, obs: Tree, steps: int) -> tuple[Tree, Mapping[str, Any]]:
        config = self._config
        return self.run(config.rollout_steps, obs), self.train(config.batch_size, config.epochs)
