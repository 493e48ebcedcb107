"""The settings of any algorithm that fits networks by gradient descent."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from ...envs.spaces.base import Spaces
from ...utils.arrays import Array, namespace
from ...utils.references import Reference
from ...utils.schedules import Schedule, decay
from ...utils.settings import setting
from ..algorithm import AgentConfig, Progress
from ..policies.cnn import choose_images, pixel_scales
from ..policies.custom_network import UserNetwork
from ..policies.networks import Activation
from ..policies.policy import Policy, seen_space
from .extra_loss import UserLoss
from .optimizer import Optimizer, OptimizerName, UserOptimizer

MAX_COUNT = 2**30
"""The largest size or count that a setting may have: they are int32 under `jit`."""


class UserSchedule(Reference):
    key, expected = "agent.schedule", "a function from the run's fraction to a factor on the learning rate"


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(AgentConfig):
    gamma: float = setting(0.99, "Discount.", traced=True, least=0, most=1)
    learning_rate: float = setting(3e-4, "Step size; in AWR, the actor's.", traced=True, least=0)
    schedule: Schedule | UserSchedule = setting("constant", "How the learning rates change over `schedule_steps`.")
    final_rate_fraction: float = setting(0.0, "Where a schedule ends, as a share of its start.", traced=True, least=0)
    warmup_fraction: float | None = setting(
        None, "The share of `schedule_steps` in which the rates first rise from 0.", traced=True, least=0, below=1
    )
    optimizer: OptimizerName | UserOptimizer = setting("adam", "A name, or a function from a rate to optax's own.")
    momentum: float = setting(0.9, "SGD's momentum, or Adam's first beta.", traced=True, least=0, below=1)
    adam_epsilon: float = setting(1e-8, "Added to Adam's or RMSProp's denominator.", traced=True, above=0)
    weight_decay: float = setting(1e-4, "AdamW's decay, as a share of the learning rate.", traced=True, least=0)
    max_grad_norm: float | None = setting(None, "Longer gradients are scaled to this norm.", traced=True, above=0)
    max_array_norm: float | None = setting(None, "The same for each kernel and bias alone.", traced=True, above=0)
    l2_weight: float | None = setting(None, "Weight of the parameters' summed squares.", traced=True, least=0)
    extra_loss: UserLoss | None = setting(None, "Your own term: (params, features, batch) -> (term, metrics).")
    extra_loss_weight: float = setting(1.0, "Weight of that term.", traced=True, least=0)
    batch_size: int = setting(256, "Samples in a minibatch.", least=1, most=2**24)
    hidden_sizes: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1, most=2**14)
    activation: Activation = setting("tanh", "The hidden layers' nonlinearity.")
    layer_norm: bool = setting(False, "Normalise each hidden layer before its activation.")
    force_mlp: bool = setting(False, "Flatten images into the hidden layers, in place of the CNN.")
    infer_images: bool = setting(True, "Tell images by their sizes and bounds; off, by rank 3 alone, with 255 white.")
    network: UserNetwork | None = setting(None, "Your own (init, apply) pair, in place of the hidden layers.")

    def check(self) -> None:
        reason = f"with agent.optimizer={self.optimizer}"
        if self.optimizer != "adamw":
            self.refuse_unused(reason, "weight_decay")
        if self.optimizer == "rmsprop":
            self.refuse_unused(reason, "momentum")
        if isinstance(self.optimizer, UserOptimizer):
            self.refuse_unused(reason, "momentum", "adam_epsilon")
        if self.extra_loss is None:
            self.refuse_unused("without agent.extra_loss", "extra_loss_weight")

    def image_settings(self, spaces: Spaces, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
        """The keywords of `Policy` that say how it sees images."""
        space = seen_space(spaces, keys)
        images = "own" if self.network else choose_images(space, self.force_mlp, self.infer_images)
        return {"images": images, "pixel_scales": pixel_scales(space, self.infer_images)}

    @property
    def decays_to_zero(self) -> bool:
        return bool(self.decayed(Progress(0, 1.0)) == 0)

    @property
    def frozen(self) -> str | None:
        """The key of parameters that the optimiser must be kept from moving."""
        return None

    def decayed(self, progress: Progress | None) -> Array:
        """The schedule's factor. Its own start waits for the end of the warm-up."""
        fraction = 0.0 if progress is None else progress.fraction
        if (warmup := self.warmup_fraction) is not None:
            fraction = namespace(fraction, warmup).maximum(fraction - warmup, 0) / (1 - warmup)
        if not isinstance(self.schedule, UserSchedule):
            return decay(self.schedule, fraction, self.final_rate_fraction)
        with self.schedule.calling() as schedule:
            factor = jnp.float32(schedule(jnp.minimum(fraction, 1.0))).reshape(())
        return self.final_rate_fraction + (1 - self.final_rate_fraction) * factor

    def make_optimizer(self, policy: Policy, rate: Array, momentum: Array, progress: Progress | None) -> Optimizer:
        """At this point of the schedules, or with no `progress` at their start."""
        rate = rate * self.decayed(progress)
        if (warmup := self.warmup_fraction) is not None and progress is not None:
            rate = rate * jnp.where(progress.fraction < warmup, jnp.divide(progress.fraction, warmup), 1)
        limits, penalties = (self.max_grad_norm, self.max_array_norm), (self.l2_weight, self.weight_decay)
        return Optimizer(
            self.optimizer, rate, momentum, self.adam_epsilon, *limits, *penalties, policy.body.nested, self.frozen
        )
