"""Action distributions. `outputs [N, size]` come from the actor; sampling runs on NumPy arrays too."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ..envs.spaces import ArraySpace
from ..utils.arrays import Array, namespace

_INFINITY = np.array(np.inf, np.float32)

NoiseSource = np.random.Generator | jax.Array
"""A NumPy generator on the host, or a key under `jit`."""

Sample = Callable[[Array, Array], Array]
"""From the outputs and their noise to actions; the most likely ones if the noise is None."""


@dataclasses.dataclass(frozen=True)
class Categorical:
    """`outputs` are logits, and actions are choices `[N]` counted from 0. `log_std` is unused."""

    size: int

    def init_log_std(self, std: Array) -> None:
        return None

    def draw_noise(self, source: NoiseSource, shape: tuple[int, ...]) -> Array:
        if isinstance(source, np.random.Generator):
            return source.gumbel(size=(*shape, self.size)).astype(np.float32)
        return jax.random.gumbel(source, (*shape, self.size), jnp.float32)

    def sampler(self, log_std: Array) -> Sample:
        """By the Gumbel-max trick."""
        return lambda outputs, noise: (outputs if noise is None else outputs + noise).argmax(-1)

    def log_prob(self, outputs: Array, log_std: Array, actions: Array) -> Array:
        taken = actions[:, None] == jnp.arange(self.size)[None]
        return jnp.where(taken, jax.nn.log_softmax(outputs), 0).sum(-1)

    def entropy(self, outputs: Array, log_std: Array) -> Array:
        """The mean over the N rows."""
        log_probs = jax.nn.log_softmax(outputs)
        return -(jnp.exp(log_probs) * log_probs).sum(-1).mean()

    def bound_loss(self, outputs: Array) -> Array:
        return 0.0


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """`outputs` are means and `log_std [size]` is shared by all states, in units where the bounds are ±1."""

    bounded: tuple[bool, ...]

    @property
    def size(self) -> int:
        return len(self.bounded)

    def init_log_std(self, std: Array) -> Array:
        return jnp.full(self.size, jnp.log(std), jnp.float32)

    def draw_noise(self, source: NoiseSource, shape: tuple[int, ...]) -> Array:
        if isinstance(source, np.random.Generator):
            return source.standard_normal((*shape, self.size), np.float32)
        return jax.random.normal(source, (*shape, self.size), jnp.float32)

    def sampler(self, log_std: Array) -> Sample:
        """Samples are not clipped to the bounds."""
        std = namespace(log_std).exp(log_std)[None]
        return lambda outputs, noise: outputs if noise is None else outputs + std * noise

    def log_prob(self, outputs: Array, log_std: Array, actions: Array) -> Array:
        deviations = (actions - outputs) * jnp.exp(-log_std)[None]
        return -0.5 * (deviations**2).sum(-1) - log_std.sum() - 0.5 * self.size * math.log(2 * math.pi)

    def entropy(self, outputs: Array, log_std: Array) -> Array:
        return log_std.sum() + 0.5 * self.size * math.log(2 * math.pi * math.e)

    def bound_loss(self, outputs: Array) -> Array:
        """Half the mean squared distance by which the means lie outside the bounds."""
        outside = jnp.maximum(jnp.abs(outputs) - 1, 0) * np.array([self.bounded], np.float32)
        return 0.5 * (outside**2).sum(-1).mean()


@dataclasses.dataclass(frozen=True)
class EpsilonGreedy:
    """`outputs` are action values. The noise `[N, size]` is 1, but for one action at random, where it is a coin.

    That action is taken if the coin is below the rate of exploration.
    """

    size: int

    def draw_noise(self, source: NoiseSource, shape: tuple[int, ...]) -> Array:
        if isinstance(source, np.random.Generator):
            uniform: Array = source.random((*shape, 2), np.float32)
        else:
            uniform = jax.random.uniform(source, (*shape, 2), jnp.float32)
        chosen = (uniform[..., :1] * self.size).astype(np.int32) == np.arange(self.size).reshape(*[1] * len(shape), -1)
        return namespace(uniform).where(chosen, uniform[..., 1:], np.float32(1))

    def sampler(self, explore_rate: Array) -> Sample:
        def sample(outputs: Array, noise: Array) -> Array:
            if noise is not None:
                outputs = namespace(outputs).where(noise < explore_rate, _INFINITY, outputs)
            return outputs.argmax(-1)

        return sample


Distribution: TypeAlias = Categorical | Gaussian | EpsilonGreedy


def distribution_for(space: ArraySpace, greedy: bool = False) -> Distribution:
    if space.discrete:
        return (EpsilonGreedy if greedy else Categorical)(int(space.choices[0]))
    return Gaussian(tuple(space.bounded.reshape(-1).tolist()))
