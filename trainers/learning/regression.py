"""The actor's loss of AWR and IQL: stored actions become likelier, each by its weight."""

import jax.numpy as jnp

from ...utils.arrays import Array
from ..policies.distributions import RULED_OUT, Likelihood
from .anchoring import Anchor
from .minibatches import require_same_shape
from .optimizer import Metrics


def regression_loss(
    distribution: Likelihood,
    outputs: Array,
    log_std: Array,
    actions: Array,
    weights: Array,
    *,
    bound_weight: Array,
    scale: Array = 1.0,
    entropy_bonus: Array = 0.0,
    l2_weight: Array = 0.0,
    anchor: Anchor | None = None,
) -> tuple[Array, Metrics]:
    """The negative log-likelihood of B actions under `weights [B]`, less the entropy bonus, plus the penalties.

    With an `anchor`, its errors take the likelihood's place.
    """
    log_probs, entropy = distribution.log_prob(outputs, log_std, actions), distribution.entropy(outputs, log_std)
    require_same_shape(log_probs, weights)
    errors = -weights * log_probs if anchor is None else anchor.errors(outputs, log_std, actions, weights)
    outputs = jnp.where(outputs > RULED_OUT, outputs, 0)
    loss = (
        scale * errors.mean()
        - entropy_bonus * entropy
        + bound_weight * distribution.bound_loss(outputs)
        + l2_weight * 0.5 * (outputs**2).sum(-1).mean()
    )
    return loss, {"loss/actor": loss, "train/entropy": entropy}
