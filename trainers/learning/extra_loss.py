"""`agent.extra_loss`: a user's own term in an algorithm's loss, with its own metrics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from ...utils.arrays import Array
from ...utils.references import Reference
from ...utils.trees import Tree
from .optimizer import Metrics


class Activations(NamedTuple):
    """The features that the networks compute for a minibatch of B observations. Gradients flow through them.

    Attributes:
        inputs: the normalised observations as the network takes them; for an MLP, `[B, features]`.
        hidden: `[B, width]`, the last hidden layer of the actor, or of DQN's network.
        outputs: `[B, size]`, its logits, means or action values.
        critic_hidden: `[B, width]`, the critic's last hidden layer. None in DQN.
        values: `[B]`, the critic's outputs, in the units that it learns in. None in DQN.
        of: a function from other observations `[B, ...]` to their `Activations`.
    """

    inputs: Tree
    hidden: Array
    outputs: Array
    critic_hidden: Array = None
    values: Array = None
    of: Any = None


class UserLoss(Reference):
    key, expected = "agent.extra_loss", "a function (params, features, batch) -> (scalar, dict of scalar metrics)"

    def added_to(
        self, loss: tuple[Array, Metrics], weight: Array, params: Tree, features_of: Callable[..., Any], batch: Any
    ) -> tuple[Array, Metrics]:
        """`loss` plus `weight` times the term. Its metrics get a prefix, so that they can hide no other."""
        features = features_of(batch.observations)._replace(of=features_of)
        with self.calling() as function:
            if not isinstance(result := function(params, features, batch), tuple):
                raise TypeError("it returned no pair")
            term, own = result
            metrics = {"loss/extra": term} | {f"extra/{name}": value for name, value in own.items()}
            for name, value in metrics.items():
                if jnp.ndim(value):
                    raise ValueError(f"{name} has the shape {jnp.shape(value)}")
                metrics[name] = jnp.float32(value)
        return loss[0] + weight * metrics["loss/extra"], loss[1] | metrics
