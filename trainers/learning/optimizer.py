"""Optimisers, and minibatch gradient descent: the one inner loop of every algorithm."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from ...utils.arrays import Array
from ...utils.references import Reference
from ...utils.sharding import split_rows
from ...utils.trees import Tree
from .minibatches import Samples, ceil_divide, gather, minibatch_windows

Metrics: TypeAlias = dict[str, Array]
Loss: TypeAlias = Callable[[Tree, Tree], tuple[Array, Metrics]]
OptimizerName: TypeAlias = Literal["adam", "adamw", "rmsprop", "sgd"]

# Up to this many minibatches are shuffled at a time, to share the cost of the shuffle's loop.
_BLOCK = 32


class UserOptimizer(Reference):
    key, expected = "agent.optimizer", "a function from a learning rate to an optax transformation"


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Gradient steps on parameters that are flattened to one vector. Numbers may be traced.

    A user's transformation sees them as a tree, in the form that `nested` gives. Arrays whose key is `frozen` stay put.
    """

    name: OptimizerName | UserOptimizer
    learning_rate: Array
    momentum: Array
    adam_epsilon: Array
    max_grad_norm: Array
    max_array_norm: Array = None
    l2_weight: Array = None
    weight_decay: Array = None
    nested: Callable[[Tree], Tree] = lambda params: params
    frozen: str | None = None

    def _direction(self) -> Any:
        """The built-in optimisers, but for their learning rate."""
        if self.name == "sgd":
            return optax.trace(self.momentum)
        if self.name == "rmsprop":
            return optax.scale_by_rms(eps=self.adam_epsilon)
        adam = optax.scale_by_adam(b1=self.momentum, eps=self.adam_epsilon)
        return adam if self.name == "adam" else optax.chain(adam, optax.add_decayed_weights(self.weight_decay))

    def init(self, params: Tree) -> Tree:
        if not isinstance(self.name, UserOptimizer):
            return self._direction().init(ravel_pytree(params)[0])
        with self.name.calling() as make:
            return jax.tree.map(_as_saved, make(self.learning_rate).init(self.nested(params)))

    def step(
        self, loss: Loss, unravel: Callable[[Array], Tree], flat_params: Array, state: Tree, data: Tree
    ) -> tuple[Array, Tree, Metrics]:
        """The parameters, the state and the loss's metrics after one step on `loss(unravel(flat_params), data)`."""

        def penalized(params: Tree) -> tuple[Array, Metrics]:
            value, metrics = loss(params, data)
            if self.l2_weight is None:
                return value, metrics
            penalty = l2_loss(params, self.l2_weight)
            return value + penalty, metrics | {"loss/l2": penalty}

        (value, metrics), grads = jax.value_and_grad(penalized, has_aux=True)(params := unravel(flat_params))
        if self.max_array_norm is not None:
            grads = jax.tree.map(lambda grad: _clip_by_norm(grad.ravel(), self.max_array_norm), grads)
        gradient = ravel_pytree(grads)[0]
        if self.max_grad_norm is not None:
            gradient = _clip_by_norm(gradient, self.max_grad_norm)

        if isinstance(self.name, UserOptimizer):
            tree, grads = self.nested(params), self.nested(unravel(gradient))
            # What line searches and adaptive step sizes ask for.
            extras = {"value": value, "grad": grads, "value_fn": lambda x: penalized(unravel(ravel_pytree(x)[0]))[0]}
            with self.name.calling() as make:
                optimizer = optax.with_extra_args_support(make(self.learning_rate))
                state = jax.tree.map(_as_given, optimizer.init(tree), state)
                updates, state = optimizer.update(grads, state, tree, **extras)
                moved, state = ravel_pytree(optax.apply_updates(tree, updates))[0], jax.tree.map(_as_saved, state)
        else:
            direction, state = self._direction().update(gradient, state, flat_params)
            moved = flat_params - self.learning_rate * direction
        if self.frozen:
            key = jax.tree_util.DictKey(self.frozen)
            stays = jax.tree.map_with_path(lambda path, leaf: jnp.full(leaf.shape, path[-1] == key), params)
            moved = jnp.where(ravel_pytree(stays)[0], flat_params, moved)
        return moved, state, metrics


def _as_saved(leaf: Array) -> Array:
    """An array of an optimiser's state, in a dtype that a checkpoint can hold without loss."""
    if jnp.issubdtype(dtype := jax.typeof(leaf).dtype, jax.dtypes.prng_key):
        return jax.random.key_data(leaf)
    return jnp.asarray(leaf, jnp.float32 if dtype == jnp.bfloat16 else dtype)


def _as_given(like: Array, saved: Array) -> Array:
    """The inverse of `_as_saved`."""
    if jnp.issubdtype(dtype := jax.typeof(like).dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(saved, impl=jax.random.key_impl(like))
    return jnp.asarray(saved, dtype)


def _clip_by_norm(vector: Array, norm: Array) -> Array:
    return vector * (norm / jnp.maximum(jnp.sqrt(vector @ vector), norm))


def l2_loss(arrays: Tree, weight: Array) -> Array:
    """`weight` times the arrays' summed squares."""
    return weight * sum((jnp.square(array).sum() for array in jax.tree.leaves(arrays)), jnp.float32(0))


def descend(
    loss: Loss,
    params: Tree,
    optimizer: Optimizer,
    optimizer_state: Tree,
    *,
    data: Tree,
    samples: Samples,
    steps: Array,
    batch_size: int,
    seed: Array,
    window: int = 1,
) -> tuple[Tree, Tree, Metrics]:
    """Takes `steps` steps on `loss(params, minibatch)`, with minibatches drawn from the samples of `data [n, ...]`.

    Returns the parameters, the optimiser's state and the loss's metrics averaged over the steps. `steps` may be
    traced, and the program's size does not depend on it. A minibatch is made of runs of `window` consecutive samples.
    """
    flat_params, unravel = ravel_pytree(params)
    # Jitted so that finding the metrics' names does not trace the loss a second time.
    step = jax.jit(functools.partial(optimizer.step, loss, unravel), inline=True)
    example = jax.eval_shape(gather, data, jnp.zeros(batch_size, jnp.int32))
    names = sorted(step.eval_shape(flat_params, optimizer_state, example)[2])
    block_size = min(_BLOCK, -(-len(samples.positions) // batch_size))

    def run_block(block: Array, carry: Tree) -> Tree:
        numbers = block * block_size + jnp.arange(block_size, dtype=jnp.int32)
        positions = gather(samples.positions, minibatch_windows(seed, numbers, batch_size, samples.count, window))

        def run_step(index: Array, carry: Tree) -> Tree:
            flat_params, state, totals = carry
            flat_params, state, metrics = step(flat_params, state, split_rows(gather(data, positions[index])))
            return flat_params, state, totals + jnp.stack([metrics[name] for name in names])

        return jax.lax.fori_loop(0, jnp.minimum(steps - block * block_size, block_size), run_step, carry)

    start = flat_params, optimizer_state, jnp.zeros(len(names), jnp.float32)
    flat_params, optimizer_state, totals = jax.lax.fori_loop(0, ceil_divide(steps, block_size), run_block, start)
    return (unravel(flat_params), optimizer_state, dict(zip(names, totals / jnp.maximum(steps, 1), strict=True)))
