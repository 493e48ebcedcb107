"""A policy: observation normaliser, actor network and action distribution."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ...envs.spaces.base import MASK_KEY, UNMASKED_KEY, Spaces
from ...envs.spaces.masks import flat_mask, without_mask
from ...utils.arrays import Array, namespace
from ...utils.pytrees import named_leaves
from ...utils.seeding import BLANK_KEY
from ...utils.trees import Tree, tree_leaves
from .cnn import DENSE_WIDTH, Images, cnn_kernels, cnn_shapes
from .custom_network import UserNetwork
from .distributions import Distribution, Sample, distribution_for, uniform_while
from .features import FeatureRanges, Features, Scaling, arrange
from .gru import Recall
from .networks import Activation, Body, Inputs, Network, dense, towers


class PolicyParams(NamedTuple):
    """The arrays that a `Policy` acts with.

    Attributes:
        network: the layers, as `policy.network.init(key)` gives them.
        log_std: `[numbers]`, the log of the noise on Box actions; None if there are none, or it depends on the state.
        scaling: the `mean` and `std` that standardise the features, `[1, features]` each; or None.
        explore_rate: DQN's chance of a random action. A squashed policy's is 1 in its warm-up and then 0, or None.
    """

    network: Tree
    log_std: Array
    scaling: Scaling | None
    explore_rate: Array = None


def seen_space(spaces: Spaces, keys: Sequence[str] | None = None) -> Any:
    """What a network sees of the observations, if it is given only these `keys` of them."""
    return _only(keys, without_mask(spaces.observation) if spaces.masked else spaces.observation)


def _only(keys: Sequence[str] | None, observations: Tree) -> Tree:
    return observations if keys is None else {key: observations[key] for key in keys}


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """A network with its action distribution: all of a policy but its parameters. It runs on NumPy and under `jit`.

    To learn, use `network.init(key)`, `network.apply(layers, policy.inputs(scaling, observations))`, which gives
    outputs `[N, size]`, and the `log_prob`, `entropy` and `draw_noise` of `distribution`.

    Args:
        spaces: the environment's, from `read_spaces`.
        hidden_sizes: the widths of the hidden layers.
        activation: `relu`, `tanh`, `elu`, `gelu` or `silu`.
        output_scale: the output layer's weights start within this of 0; None for Glorot-uniform, like the others.
        observation_clip: features are clipped to this size; None for no clip.
        images: how images are seen; `raw` takes them as numbers like any other, and `cnn` convolves a lone one.
        greedy: the outputs are action values, and exploration is epsilon-greedy. With `squashed`, they give one action,
            and exploration adds noise to it.
        rescale_actions: Box actions are in units where the bounds are -1 and 1, and not in the space's own.
        memory_size: the units of a GRU after the hidden layers; 0 for none.
        own_network: a user's network, in place of the hidden layers.
        squashed: Box actions go through tanh, with noise that depends on the state.
            `distribution.sample_with_log_prob(outputs, noise)` is then differentiable.
        pixel_scales: for each array of the observations, the value of a white pixel, or 0 if it is no image.
        layer_norm: each hidden layer is normalised before its activation.
        keys: the only keys of a Dict observation that it sees, in sorted order; None for all.

    Examples:
        >>> import gymnasium, jax, numpy as np
        >>> from pathrl.trainers.algorithm import Policy, PolicyParams, read_spaces
        >>> spaces = read_spaces(gymnasium.spaces.Box(-1, 1, (4,)), gymnasium.spaces.Discrete(2))
        >>> policy = Policy(spaces, (32,), "tanh", output_scale=0.01, observation_clip=None)
        >>> params = PolicyParams(policy.network.init(jax.random.key(0)), log_std=None, scaling=None)
        >>> policy.act(params, np.zeros((5, 4)))[0].shape
        (5,)
    """

    spaces: Spaces
    hidden_sizes: tuple[int, ...]
    activation: Activation
    output_scale: float | None
    observation_clip: float | None
    images: Images = "raw"
    greedy: bool = False
    rescale_actions: bool = True
    memory_size: int = 0
    own_network: UserNetwork | None = None
    squashed: bool = False
    pixel_scales: tuple[int, ...] | None = None
    layer_norm: bool = False
    keys: tuple[str, ...] | None = None

    @functools.cached_property
    def masked(self) -> bool:
        return self.spaces.masked

    @functools.cached_property
    def features(self) -> Features:
        return Features(seen_space(self.spaces, self.keys), self.images, self.pixel_scales)

    @functools.cached_property
    def needed(self) -> Spaces:
        """`spaces`, without the keys that it does not see."""
        whole, seen = self.spaces.observation, self.features.space
        if self.keys is None:
            return self.spaces
        if self.masked:
            seen = {MASK_KEY: whole[MASK_KEY]} | ({UNMASKED_KEY: seen} if self._unwraps else seen)
        return self.spaces._replace(observation=seen)

    @functools.cached_property
    def ranges(self) -> FeatureRanges:
        """Of the features that can be normalised, or of a lone image's pixels."""
        lone_image = self.images in ("scaled", "cnn")
        return FeatureRanges(self.features.space if lone_image else self.features.vector_space or ())

    @functools.cached_property
    def distribution(self) -> Distribution:
        return distribution_for(self.spaces.coding, self.greedy, self.masked, self.squashed)

    @functools.cached_property
    def body(self) -> Body:
        widths, stem = [len(self.ranges.centre), *self.hidden_sizes], None
        if self.images == "cnn":
            return Body(cnn_kernels(self.features.space), "relu", DENSE_WIDTH, None, self.memory_size)
        if self.own_network is not None:
            example = jax.eval_shape(lambda x: self.values(None, x), self.spaces.blank_observations(1))
            widths = [(stem := self.own_network.stem(example)).width]
        elif self.images == "towers":
            widths[0] = (stem := towers(self.features.image_spaces, widths[0])).width
        return Body([*itertools.pairwise(widths)], self.activation, widths[-1], stem, self.memory_size, self.layer_norm)

    def describe_inputs(self) -> str:
        """Which network each array of the observations goes to."""
        names, features = named_leaves(self.features.space), self.features
        rest = "your network" if self.own_network else "MLP"
        for_images = "CNN" if self.images in ("cnn", "towers") else rest
        parts = [
            f"{name or 'observation'} {list(leaf.shape)}: {for_images if image else rest}"
            for (name, leaf), image in zip(names.items(), features.is_image, strict=True)
        ]
        unseen = [key for key in (seen_space(self.spaces) if self.keys else ()) if key not in features.space]
        return ", ".join(parts) + (f"; the actor does not see {', '.join(unseen)}" if unseen else "")

    def kernel_shapes(self, outputs: int | None = None) -> list[tuple[int, ...]]:
        """Of the dense and convolutional layers, a stem's aside. `outputs` is by default the policy's own number."""
        return [*self.body.shapes, self.body.head_shape(outputs or self.distribution.size)]

    @property
    def convolves(self) -> bool:
        return self.images in ("cnn", "towers") or (self.images == "own" and bool(self.features.image_spaces))

    @property
    def weight_count(self) -> int:
        if self.body.stem is None and not self.memory_size:
            return sum(map(math.prod, self.kernel_shapes()))  # tracing would take longer
        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(self.network.init, BLANK_KEY)))

    @property
    def activations_per_sample(self) -> int:
        """Roughly how many numbers the layers give for one observation."""
        images = self.features.image_spaces if self.images in ("cnn", "towers") else []
        shapes = [*itertools.chain(*map(cnn_shapes, images)), *(self.kernel_shapes() if self.images != "cnn" else ())]
        unseen = DENSE_WIDTH * (self.own_network is not None)
        return sum(math.prod(shape[:-4]) * shape[-1] for shape in shapes) + 4 * self.memory_size + unseen

    @functools.cached_property
    def network(self) -> Network:
        """Its `apply` takes what `inputs` gives."""
        return Network(
            lambda key: self.body.init(key, [self.body.head_shape(self.distribution.size)], self.output_scale),
            lambda layers, inputs: self.head(layers, self.body.hidden(layers, inputs), inputs),
        )

    def head(self, layers: Tree, hidden: Array, inputs: Any) -> Array:
        """The outputs `[N, size]`, with the options that are not allowed ruled out."""
        outputs, mask = dense(layers[-1], hidden), Inputs.of(inputs).mask
        return outputs if mask is None else self.distribution.ruled_out(outputs, mask)

    def seen(self, observations: Tree) -> Tree:
        if self.keys is not None:
            return _only(self.keys, observations[UNMASKED_KEY] if self._unwraps else observations)
        return without_mask(observations) if self.masked else observations

    @functools.cached_property
    def _unwraps(self) -> bool:
        return self.masked and self.spaces.observation.keys() == {MASK_KEY, UNMASKED_KEY}

    def mask(self, observations: Tree) -> Array:
        return flat_mask(self.spaces, observations) if self.masked else None

    def inputs(self, scaling: Scaling | None, observations: Tree, recall: Recall | None = None) -> Any:
        """`values`, with the mask and the `recall` if there are any."""
        values = self.values(scaling, observations)
        return Inputs(values, self.mask(observations), recall) if self.masked or recall else values

    def values(self, scaling: Scaling | None, observations: Tree) -> Tree:
        """Normalised features `[N, features]`, images `[N, height, width, channels]`, or what the stem takes."""
        observations, vector = self.seen(observations), None
        if self.features.vector_space is not None:
            if scaling is None:
                vector = self.features.vector(observations)
            else:
                dtype = np.promote_types(scaling.mean.dtype, np.float32)
                vector = (self.features.vector(observations, dtype) - scaling.mean).astype(np.float32) / scaling.std
            if self.observation_clip is not None:
                xp = namespace(vector)
                vector = xp.minimum(xp.maximum(vector, -self.observation_clip), self.observation_clip)
        return self.features.arranged(observations, vector)

    def arrange(self, values: Array) -> Array:
        """`values [N, ...]` laid out as the network takes them."""
        return arrange(values, self.images)

    def sampler(self, params: PolicyParams) -> Sample:
        if self.squashed and params.explore_rate is not None:
            return uniform_while(params.explore_rate, self.distribution.sampler(params.log_std))
        return self.distribution.sampler(params.log_std if params.explore_rate is None else params.explore_rate)

    def blank_memory(self, count: int) -> Tree:
        """For that many episodes at their starts: `[count, memory_size]`, or `()` if the policy is feed-forward."""
        return np.zeros((count, self.memory_size), np.float32) if self.memory_size else ()

    def act(
        self, params: PolicyParams, observations: Tree, noise: Array = None, memory: Tree = ()
    ) -> tuple[Array, Tree]:
        """Chooses an action for each observation.

        Args:
            params: the policy's arrays.
            observations: `[N, ...]`, nested as the space is.
            noise: from `distribution.draw_noise(key, (N,))`; None takes the most likely actions.
            memory: `[N, memory_size]` from the last call, or `()` at the episodes' start.

        Returns:
            Actions `[N, ...]` in the policy's units, and the memory to carry on with.
        """
        if self.memory_size and isinstance(memory, tuple):
            memory = self.blank_memory(len(tree_leaves(observations)[0]))
        inputs = self.inputs(params.scaling, observations, Recall(memory) if self.memory_size else None)
        hidden = self.body.hidden(params.network, inputs)
        actions = self.sampler(params)(self.head(params.network, hidden, inputs), noise)
        return actions, hidden if self.memory_size else memory
