"""Action distributions. `outputs [N, size]` come from the actor; sampling runs on NumPy arrays too."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ...envs.spaces.actions import ActionCoding
from ...utils.arrays import Array, namespace
from ...utils.errors import InputError

_INFINITY = np.array(np.inf, np.float32)
# Finite, so that a probability of 0 times its logarithm is 0.
RULED_OUT = np.array(-1e30, np.float32)
MOST_JOINT_ACTIONS = 4096
_LOG_STD_RANGE = (-20.0, 2.0)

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

    def ruled_out(self, outputs: Array, mask: Array) -> Array:
        return namespace(outputs, mask).where(mask, outputs, RULED_OUT)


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

    def ruled_out(self, outputs: Array, mask: Array) -> Array:
        return outputs


@dataclasses.dataclass(frozen=True)
class SquashedGaussian:
    """The tanh of a Gaussian whose width depends on the state: `outputs` are `numbers` means, then their log stds."""

    numbers: int

    @property
    def size(self) -> int:
        return 2 * self.numbers

    def draw_noise(self, source: NoiseSource, shape: tuple[int, ...]) -> Array:
        return Gaussian((True,) * self.numbers).draw_noise(source, shape)

    def sampler(self, log_std: Array) -> Sample:
        return lambda outputs, noise: namespace(outputs).tanh(self._unsquashed(outputs, noise))

    def sample_with_log_prob(self, outputs: Array, noise: Array) -> tuple[Array, Array]:
        """Actions `[N, numbers]` and their log densities `[N]`, both differentiable in `outputs`."""
        drawn = self._unsquashed(outputs, noise)
        log_densities = -0.5 * (noise**2 + math.log(2 * math.pi)) - self._log_std(outputs)
        log_slopes = 2 * (math.log(2) - drawn - jax.nn.softplus(-2 * drawn))  # of tanh; finite where it saturates
        return jnp.tanh(drawn), (log_densities - log_slopes).sum(-1)

    def ruled_out(self, outputs: Array, mask: Array) -> Array:
        return outputs

    def _unsquashed(self, outputs: Array, noise: Array) -> Array:
        means = outputs[:, : self.numbers]
        return means if noise is None else means + namespace(outputs).exp(self._log_std(outputs)) * noise

    def _log_std(self, outputs: Array) -> Array:
        return outputs[:, self.numbers :].clip(*_LOG_STD_RANGE)


@dataclasses.dataclass(frozen=True)
class NoisyTanh:
    """The tanh of the `outputs`. To explore, Gaussian noise with a width of its own is added, within ±1."""

    size: int

    def draw_noise(self, source: NoiseSource, shape: tuple[int, ...]) -> Array:
        return Gaussian((True,) * self.size).draw_noise(source, shape)

    def sampler(self, log_std: Array) -> Sample:
        std = namespace(log_std).exp(log_std)[None]

        def sample(outputs: Array, noise: Array) -> Array:
            xp = namespace(outputs)
            return xp.tanh(outputs) if noise is None else xp.minimum(xp.maximum(xp.tanh(outputs) + std * noise, -1), 1)

        return sample

    def ruled_out(self, outputs: Array, mask: Array) -> Array:
        return outputs


def uniform_while(warming_up: Array, sample: Sample) -> Sample:
    """For a squashed distribution: while `warming_up` is not 0, its noise becomes actions uniform within ±1."""
    if namespace(warming_up) is np and not warming_up:
        return sample

    def sample_either(outputs: Array, noise: Array) -> Array:
        if noise is None:
            return sample(outputs, None)
        # A normal that is twice as wide as the interval it is wrapped round is uniform to 34 digits.
        return namespace(outputs, warming_up).where(warming_up != 0, 4 * noise % 2 - 1, sample(outputs, noise))

    return sample_either


@dataclasses.dataclass(frozen=True)
class Factored:
    """Independent choices with `counts` options each, and then a Gaussian's `numbers` if there are any.

    The outputs, the noise and the actions all have the choices' part first.
    """

    counts: tuple[int, ...]
    numbers: Gaussian | None

    @property
    def size(self) -> int:
        return sum(self.counts) + (self.numbers.size if self.numbers else 0)

    def init_log_std(self, std: Array) -> Array:
        return self.numbers and self.numbers.init_log_std(std)

    def draw_noise(self, source: NoiseSource, shape: tuple[int, ...]) -> Array:
        gumbel = Categorical(sum(self.counts)).draw_noise(source, shape)
        if self.numbers is None:
            return gumbel
        normal = self.numbers.draw_noise(source if isinstance(source, np.random.Generator) else _other(source), shape)
        return namespace(gumbel).concatenate([gumbel, normal], axis=-1)

    def sampler(self, log_std: Array) -> Sample:
        sample_numbers, options = self.numbers and self.numbers.sampler(log_std), sum(self.counts)

        def sample(outputs: Array, noise: Array) -> Array:
            choices = self._logits(outputs if noise is None else outputs + noise).argmax(-1)
            if not sample_numbers:
                return choices.astype(np.int32)
            numbers = sample_numbers(outputs[:, options:], None if noise is None else noise[:, options:])
            return namespace(numbers).concatenate([choices.astype(np.float32), numbers], axis=1)

        return sample

    def log_prob(self, outputs: Array, log_std: Array, actions: Array) -> Array:
        choices, log_probs = len(self.counts), jax.nn.log_softmax(self._logits(outputs))
        taken = actions[:, :choices, None] == jnp.arange(max(self.counts))[None, None]
        total = jnp.where(taken, log_probs, 0).sum((1, 2))
        return (
            total + self.numbers.log_prob(self._means(outputs), log_std, actions[:, choices:])
            if self.numbers
            else total
        )

    def entropy(self, outputs: Array, log_std: Array) -> Array:
        log_probs = jax.nn.log_softmax(self._logits(outputs))
        total = -(jnp.exp(log_probs) * log_probs).sum((1, 2)).mean()
        return total + self.numbers.entropy(self._means(outputs), log_std) if self.numbers else total

    def bound_loss(self, outputs: Array) -> Array:
        return self.numbers.bound_loss(self._means(outputs)) if self.numbers else 0.0

    def ruled_out(self, outputs: Array, mask: Array) -> Array:
        xp = namespace(outputs, mask)
        allowed = xp.pad(mask, [(0, 0), (0, self.size - mask.shape[1])], constant_values=True) if self.numbers else mask
        return xp.where(allowed, outputs, RULED_OUT)

    def _means(self, outputs: Array) -> Array:
        return outputs[:, sum(self.counts) :]

    def _logits(self, outputs: Array) -> Array:
        """`[N, choices, most options]`. Shorter choices are filled up with options that are ruled out."""
        if len(set(self.counts)) == 1:
            return outputs[:, : sum(self.counts)].reshape(len(outputs), len(self.counts), -1)
        places, real = self._layout
        return namespace(outputs).where(real[None], outputs[:, places], RULED_OUT)

    @functools.cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        counts, options = np.array(self.counts)[:, None], np.arange(max(self.counts))[None]
        return np.cumsum(counts, axis=0) - counts + np.minimum(options, counts - 1), options < counts


def _other(key: Array) -> Array:
    return jax.random.fold_in(key, 1)


@dataclasses.dataclass(frozen=True)
class EpsilonGreedy:
    """`outputs` are the values of every combination of choices with `counts` options. A `single` one is not a row.

    The noise `[N, size]` is 1, but for one action at random, where it is a coin. That action is taken if the coin is
    below the rate of exploration. If `masked`, the noise is a coin and then a random rank for each action, so that the
    one that is explored is as likely to be any that is allowed.
    """

    counts: tuple[int, ...]
    single: bool = True
    masked: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.counts)

    @functools.cached_property
    def combinations(self) -> np.ndarray:
        """`[size, choices]`: the options that each output stands for."""
        return np.indices(self.counts, np.int32).reshape(len(self.counts), -1).T

    def output_of(self, actions: Array) -> Array:
        """Which output `[N]` stands for each action."""
        strides = np.array([[math.prod(self.counts[k + 1 :]) for k in range(len(self.counts))]], np.int32)
        return actions if self.single else (actions * strides).sum(axis=1)

    def draw_noise(self, source: NoiseSource, shape: tuple[int, ...]) -> Array:
        width = 1 + self.size if self.masked else 2
        if isinstance(source, np.random.Generator):
            uniform: Array = source.random((*shape, width), np.float32)
        else:
            uniform = jax.random.uniform(source, (*shape, width), jnp.float32)
        if self.masked:
            return uniform
        chosen = (uniform[..., :1] * self.size).astype(np.int32) == np.arange(self.size).reshape(*[1] * len(shape), -1)
        return namespace(uniform).where(chosen, uniform[..., 1:], np.float32(1))

    def sampler(self, explore_rate: Array) -> Sample:
        def sample(outputs: Array, noise: Array) -> Array:
            xp = namespace(outputs)
            if noise is not None and self.masked:
                outputs = xp.where((noise[:, :1] < explore_rate) & (outputs > RULED_OUT), noise[:, 1:], outputs)
            elif noise is not None:
                exploring = noise < explore_rate
                if xp is not np or 1 in exploring.tobytes():  # on the host, most steps are spared the slower call
                    outputs = xp.where(exploring, _INFINITY, outputs)
            best = outputs.argmax(-1) if xp is np else outputs.argmax(-1).astype(np.int32)  # JAX may be set to 64 bits
            return best if self.single else xp.asarray(self.combinations)[best]

        return sample

    def ruled_out(self, outputs: Array, mask: Array) -> Array:
        """A final observation may allow nothing, and its value is then that of the best action of all."""
        if not self.single:
            mask = mask[:, self.combinations + np.cumsum((0, *self.counts[:-1]))[None]].all(axis=2)
        return namespace(outputs, mask).where(mask | ~mask.any(axis=1, keepdims=True), outputs, RULED_OUT)


Likelihood: TypeAlias = Categorical | Gaussian | Factored
"""Those that give the log-probability of a stored action, which is what AWR and PPO learn from."""

Distribution: TypeAlias = Likelihood | SquashedGaussian | NoisyTanh | EpsilonGreedy


def distribution_for(
    coding: ActionCoding, greedy: bool = False, masked: bool = False, squashed: bool = False
) -> Distribution:
    if squashed:
        if coding.counts:
            raise InputError(f"SAC and TD3 need Box actions, and these are {coding.space}; use PPO, AWR or DQN")
        if not coding.bounded.all():
            raise InputError(
                f"SAC and TD3 need actions with finite bounds, and these are {coding.space}; give the Box its real "
                "bounds, or use PPO or AWR"
            )
        return NoisyTanh(coding.numbers) if greedy else SquashedGaussian(coding.numbers)
    if greedy:
        if coding.numbers:
            raise InputError(f"DQN needs Discrete actions, and these are {coding.space}; use SAC, PPO or AWR")
        if not coding.single and math.prod(coding.counts) > MOST_JOINT_ACTIONS:
            raise InputError(
                f"DQN has an output for every combination of choices, and {coding.space} has over "
                f"{MOST_JOINT_ACTIONS}; use PPO or AWR"
            )
        return EpsilonGreedy(coding.counts, coding.single, masked)
    numbers = Gaussian(tuple(coding.bounded.tolist()))
    if not coding.counts:
        return numbers
    return (
        Categorical(*coding.counts) if coding.single else Factored(coding.counts, numbers if coding.numbers else None)
    )
