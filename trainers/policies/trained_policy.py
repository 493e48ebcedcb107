"""A policy with its parameters, as users call it and as checkpoints keep it."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from ...envs.host.normalizing_wrappers import Statistics, freeze_observations
from ...envs.spaces.arrays import map_space, row_splitter
from ...envs.spaces.base import MASK_KEY, Spaces
from ...envs.spaces.masks import allows_an_action, with_mask
from ...utils.arrays import as_numpy
from ...utils.errors import InputError, RunError
from ...utils.seeding import BLANK_KEY
from ...utils.settings import checked_value
from ...utils.trees import Tree, all_finite, tree_copy, tree_leaves, tree_take
from ..learning.centring import Centring
from .custom_network import UserNetwork
from .description import describe_policy, read_policy
from .policy import Policy, PolicyParams, seen_space

__all__ = ["TrainedPolicy"]


class TrainedPolicy:
    """A frozen policy that runs on NumPy. Call it with an observation to get the environment's action.

    A recurrent one remembers what it was called with: call `reset()` when an episode starts.

    Attributes:
        env_statistics: the `mean`, `var` and `count` of each `NormalizeObservation` in training's environment, from
            the innermost out. None if they are not known.
        longest_episode: the steps of the longest episode that ended in training.

    Examples:
        >>> import pathrl
        >>> config = pathrl.load_config("ppo_cartpole", {"total_steps": 1000, "eval_episodes": 0})
        >>> policy = pathrl.train(config).policy
        >>> int(policy([0.0, 0.1, 0.0, -0.1])) in (0, 1)
        True
        >>> policy([[0.0, 0.1, 0.0, -0.1]] * 3).shape
        (3,)
    """

    def __init__(
        self, policy: Policy, params: PolicyParams, env_statistics: Statistics | None = None, longest_episode: int = 0
    ) -> None:
        self._policy, self._params = policy, params
        self.env_statistics, self.longest_episode = env_statistics, longest_episode
        self._memory: Tree = ()

    @property
    def params(self) -> dict[str, Tree]:
        """The network's layers, the log of the action noise (None for choices), the normaliser, and DQN's ε."""
        network, log_std, scaling, explore_rate = self._params
        found = {"network": network, "log_std": log_std, "scaling": scaling and scaling._asdict()}
        return found | ({"explore_rate": explore_rate} if self._policy.greedy and not self._policy.squashed else {})

    def unpack(self) -> tuple[Policy, PolicyParams]:
        """The pure functions and their parameters, for acting under `jit`."""
        return self._policy, self._params

    @property
    def spaces(self) -> Spaces:
        return self._policy.spaces

    def __call__(
        self, observation: Any, *, action_mask: Any = None, generator: np.random.Generator | None = None
    ) -> Any:
        """Chooses an action.

        Args:
            observation: one as the environment gives it, or a batch `[N, ...]`. It needs only the actor's keys.
            action_mask: `info["action_mask"]`, if the policy was trained with masks from `info`.
            generator: samples the action as training does. Without it, the action is the most likely one.

        Returns:
            An action in the environment's own space, or `[N, ...]` for a batch.

        Raises:
            InputError: the observation or the mask does not fit the policy's spaces, or is not finite.
            RunError: the action is not finite.
        """
        if action_mask is not None:
            if not self._policy.masked:
                raise InputError("this policy was trained without action masks; leave action_mask out")
            observation = with_mask(self._policy.needed, observation, action_mask)
        elif self._policy.masked and not (isinstance(observation, Mapping) and MASK_KEY in observation):
            raise InputError('this policy was trained with action masks; pass action_mask=info["action_mask"]')
        observations, batched = self.as_batch(observation)
        if self._policy.masked and not allows_an_action(self.spaces, observations).all():
            raise InputError("the action mask allows no action; allow at least one option of each choice")
        actions = self.act(observations, generator)
        if batched:
            return actions
        split = row_splitter(self.spaces.action)
        return actions[0] if split is None else split(actions)[0]

    def reset(self, members: Any = None) -> None:
        """Clears a recurrent policy's memory.

        Args:
            members: those of a batch whose episodes have ended, as indices or as flags `[N]`; by default all.
        """
        if members is None:
            self._memory = ()
        elif not isinstance(self._memory, tuple):
            self._memory[members] = 0

    def as_batch(self, observation: Any) -> tuple[Tree, bool]:
        """One observation or several as checked arrays `[N, ...]`, and whether they came as a batch."""
        spaces = self._policy.needed
        try:
            arrays = map_space(lambda _, given: as_numpy(given), spaces.observation, observation)
            extra_axes = map_space(lambda leaf, x: x.ndim - len(leaf.shape), spaces.observation, arrays)
            batched = set(tree_leaves(extra_axes)) == {1}
        except (ValueError, TypeError, LookupError):
            arrays, batched = observation, False
        (spaces.check_observations if batched else spaces.check_observation)(arrays)
        if not all_finite(arrays):
            raise InputError("the observation holds a NaN or an infinity; pass finite numbers")
        return arrays if batched else tree_take(arrays, None), batched

    def act(self, observations: Tree, generator: np.random.Generator | None = None) -> Tree:
        """The environment's actions `[N, ...]` for arrays of observations `[N, ...]`, which are not checked."""
        policy, noise = self._policy, None
        if generator is not None:
            noise = policy.distribution.draw_noise(generator, (len(tree_leaves(observations)[0]),))
        if len(self._memory) and len(self._memory) != (count := len(tree_leaves(observations)[0])):
            raise InputError(f"the policy remembers {len(self._memory)} episodes, not {count}; call reset() first")
        actions, memory = acting_function(policy)(self._params, observations, noise, self._memory)
        if policy.memory_size:
            self._memory = np.array(memory)
        if not all_finite(actions := np.asarray(actions)):  # it must never reach a simulator, or a robot
            raise RunError("the policy gave a non-finite action; check the observation's size, and agent.network")
        return self._to_env(actions)

    @functools.cached_property
    def _to_env(self) -> Callable[[np.ndarray], Tree]:
        return self.spaces.coding.converter(rescale=self._policy.rescale_actions)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_policy": dataclasses.replace(self._policy), "_memory": tree_copy(self._memory)}
        return {name: value for name, value in state.items() if name != "_to_env"}

    def prepare_env(self, env: Any) -> Any:
        """Gives each `NormalizeObservation` wrapper in an environment training's statistics, and freezes it.

        Args:
            env: an environment with the wrappers that training's had.

        Returns:
            The same environment.

        Raises:
            InputError: the statistics were not saved, or do not fit the wrappers.
        """
        if self.env_statistics is None:
            raise InputError("this policy was saved without its environment's statistics; train it further to get them")
        freeze_observations(env, self.env_statistics)
        return env

    def _with(self, policy: Policy, params: PolicyParams) -> "TrainedPolicy":
        return TrainedPolicy(policy, params, self.env_statistics, self.longest_episode)

    def with_network(self, network: Any = None, trust: bool = False) -> "TrainedPolicy":
        """A stored policy only names the user's network. This one runs `network`, or with `trust` the named one."""
        if (stored := self._policy.own_network) is None:
            if network is not None:
                raise InputError("this policy has pathrl's own network; leave network out")
            return self
        if network is None:
            network = UserNetwork(stored) if trust else stored
        network = checked_value("network", network, UserNetwork)
        policy = dataclasses.replace(self._policy, own_network=stored.holding(network.load()))
        wanted = jax.eval_shape(policy.network.init, BLANK_KEY)
        if jax.tree.map(np.shape, wanted) != jax.tree.map(np.shape, self._params.network):
            raise InputError(
                f"the network {network} has other parameters than were saved; use the one that was trained"
            )
        return self._with(policy, self._params)

    def fitted_to(self, spaces: Spaces) -> "TrainedPolicy":
        """The same policy for spaces that differ from its own only in masks, and in their numbers' bounds and dtypes.

        A policy that was learned without an environment has the bounds that its data had.
        """
        if spaces == self.spaces:
            return self
        own = self.spaces._replace(observation=self._policy.features.space)
        if isinstance(seen := seen_space(spaces), dict) and self._policy.keys:
            seen = {key: part for key, part in seen.items() if key in self._policy.keys}
        if not own.alike(spaces._replace(observation=seen)):
            raise InputError(f"the policy is for {self.spaces}, not {spaces}; use the environment that it learned")
        policy, params = dataclasses.replace(self._policy, spaces=spaces), self._params
        old, new = self.spaces.coding, spaces.coding
        if policy.squashed:
            if not np.array_equal([old.centre, old.radius], [new.centre, new.radius]):
                raise InputError(f"the policy is squashed into {old.space}, not {new.space}; use those bounds")
        elif new.numbers and policy.rescale_actions:
            radius, logits = np.where(new.radius > 0, new.radius, 1), (sum(new.counts), 0)
            stretch, shift = (old.radius / radius).astype(np.float32), (old.centre - new.centre) / radius
            factors, (*hidden, last) = np.pad(stretch, logits, constant_values=1), params.network
            bias = np.float32(last["bias"] * factors + np.pad(shift, logits))
            log_std = params.log_std + np.log(np.where(stretch > 0, stretch, 1))
            head = {"kernel": last["kernel"] * factors[None], "bias": bias}
            params = params._replace(network=[*hidden, head], log_std=log_std)
        return self._with(policy, params)

    def state_dict(self) -> dict[str, Tree]:
        from_training = {"env_statistics": self.env_statistics, "longest_episode": self.longest_episode}
        return describe_policy(self._policy, self._params) | from_training

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tree]) -> "TrainedPolicy":
        return cls(*read_policy(state), state["env_statistics"], state["longest_episode"])


def acting_function(policy: Policy) -> Callable[..., tuple[Any, Tree]]:
    """`policy.act` for the host: in NumPy, unless the network is the user's, which may only run in JAX."""
    return policy.act if policy.own_network is None else _jitted(policy)


@functools.lru_cache(maxsize=8)
def _jitted(policy: Policy) -> Callable[..., tuple[Any, Tree]]:
    jitted = jax.jit(policy.act)

    def act(params: PolicyParams, observations: Tree, *others: Tree) -> tuple[Any, Tree]:
        centring = Centring(policy, params.scaling is not None)
        return jitted(centring.adopt(params), centring.centred(observations), *others)

    return act
