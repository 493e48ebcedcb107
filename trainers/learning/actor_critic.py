"""The actor-critic model that AWR and PPO share: its settings, its two networks, and its value targets."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from ...envs.spaces.base import Spaces
from ...replay.batch import PathBatch
from ...utils.arrays import Array
from ...utils.errors import InputError
from ...utils.masked import masked_variance
from ...utils.returns import td_lambda_returns
from ...utils.settings import setting
from ...utils.trees import Tree
from ..policies.distributions import Likelihood
from ..policies.features import Scaling
from ..policies.gru import Recall, replay_paths
from ..policies.networks import Activation, Body, Inputs, dense
from ..policies.policy import PolicyParams
from .asymmetry import CriticKeysConfig, Views, part_for
from .extra_loss import Activations
from .minibatches import Samples, find_samples, flatten_steps, fold_chunks, gather, map_samples
from .normalizers import Normalizer
from .optimizer import Metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(CriticKeysConfig):
    critic_hidden_sizes: tuple[int, ...] | None = setting(None, "The critic's own `hidden_sizes`.", least=1, most=2**14)
    critic_activation: Activation | None = setting(None, "The critic's own `activation`.")
    entropy_bonus: float = setting(0.0, "Weight of the policy's entropy.", traced=True, least=0)
    actor_init_output_scale: float = setting(0.01, "The actor's output weights start within this of 0.", least=0)
    action_std: float = setting(1.0, "Box action noise, in units where the bounds are -1 and 1.", traced=True, above=0)
    learn_std: bool = setting(True, "Learn the noise, starting from `action_std`.")
    layout: Literal["packed", "padded"] = setting("packed", "How paths are laid out in a batch.")
    memory_size: int = setting(0, "Units of a GRU after the hidden layers; 0 for none.", least=0, most=2**12)
    memory_window: int = setting(16, "Consecutive steps that a GRU's gradient runs through.", least=1, most=2**16)

    @property
    def has_schedules(self) -> bool:
        return self.schedule != "constant" or bool(self.warmup_fraction)

    @property
    def frozen(self) -> str | None:
        """Noise that is not learned has no gradient, which is enough unless there are penalties or other optimisers."""
        may_move = self.optimizer not in ("adam", "sgd") or self.l2_weight is not None or self.extra_loss
        return "log_std" if may_move and not self.learn_std else None

    def check(self) -> None:
        super().check()
        for name in ("batch_size", "critic_batch_size") if self.memory_size else ():
            if (size := getattr(self, name, None)) and size % self.memory_window:
                raise InputError(
                    f"agent.{name}={size} is not a whole number of windows; make it a multiple of "
                    f"agent.memory_window={self.memory_window}"
                )


class Recalled(NamedTuple):
    """Observations `[N, ...]`, the `memory` that the "actor" or the "critic" had before each, and which are `first`."""

    observations: Tree
    memory: dict[str, Array]
    first: Array


class Steps(NamedTuple):
    """A batch, its flattened form `[B * T, ...]`, its real steps, and those that bootstrap from a final observation."""

    batch: PathBatch
    flat: PathBatch
    samples: Samples
    truncations: Samples

    @classmethod
    def of(cls, batch: PathBatch) -> "Steps":
        flat = flatten_steps(batch)
        live = flat.mask != 0
        return cls(batch, flat, find_samples(live), find_samples(live & (flat.truncated != 0)))

    def newest(self, count: Array) -> Array:
        """`[B * T]`: flags the last `count` real steps."""
        first = gather(self.samples.positions, jnp.maximum(self.samples.count - count, 0))
        return (self.flat.mask != 0) & (jnp.arange(len(self.flat.mask)) >= first) & (count > 0)


class ActorCritic:
    """Pure functions of `params = {"actor": {"network", "log_std"}, "critic"}`; holds only static settings.

    With `shared`, the critic is one more output layer on the actor's hidden layers.
    """

    def __init__(self, config: ActorCriticConfig, spaces: Spaces, shared: bool = False) -> None:
        self.policy = config.make_policy(spaces, config.actor_init_output_scale, memory_size=config.memory_size)
        assert isinstance(self.policy.distribution, Likelihood)
        self.distribution = self.policy.distribution
        self._views = views = Views(config, self.policy, shared)
        self._body = body = self.policy.body
        self.normalizer = views.normalizer
        if shared or self.policy.images in ("cnn", "own"):
            # ReLU passes, as packaged configs have it.
            names = "critic_hidden_sizes", *["critic_activation"] * (config.critic_activation != "relu")
            config.refuse_unused("with agent.share_network, the CNN or agent.network", *names)
        given = {"hidden_sizes": config.critic_hidden_sizes, "activation": config.critic_activation}
        own: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        self._critic_body = (dataclasses.replace(views.critic, **own) if own else views.critic).body
        self._critic = (Body([], body.activation, body.head_shape(1)[0]) if shared else self._critic_body).network(1)
        self.chunk = 32 if views.actor.convolves or views.critic.convolves else 512  # samples to evaluate at a time
        self.window = config.memory_window if config.memory_size else 1  # consecutive samples in a minibatch
        self._shared, self._learn_std = shared, config.learn_std

    def init_params(self, actor_key: Array, critic_key: Array, action_std: Array) -> Tree:
        actor = {"network": self.policy.network.init(actor_key), "log_std": self.distribution.init_log_std(action_std)}
        return {"actor": actor, "critic": self._critic.init(critic_key)}

    def policy_params(self, params: Tree, normalizer: Normalizer) -> PolicyParams:
        scaling = part_for("actor", self.normalizer.scaling(normalizer))
        return PolicyParams(params["actor"]["network"], params["actor"]["log_std"], scaling)

    def with_policy(self, state: Any, given: PolicyParams) -> Any:
        """`state`, whose `params` and `normalizer` now act as `given` does. Noise that is not learned stays as set."""
        log_std = given.log_std if self._learn_std else state.params["actor"]["log_std"]
        params, normalizer = state.params | {"actor": {"network": given.network, "log_std": log_std}}, state.normalizer
        if given.scaling is not None:
            normalizer = self.normalizer.adopted(normalizer, given.scaling)
        return state._replace(params=params, normalizer=normalizer)

    def log_std(self, actor: Tree) -> Array:
        return actor["log_std"] if self._learn_std else jax.lax.stop_gradient(actor["log_std"])

    def inputs(self, scaling: Scaling | None, observations: Tree, window: int = 1) -> Any:
        """For the four methods below. `Recalled` observations lie end to end in windows of `window` steps."""
        if not isinstance(observations, Recalled):
            return self._views.each("inputs", scaling, observations)
        recall = Recall(observations.memory, observations.first, window)
        return self._views.each("inputs", scaling, observations.observations, recall)

    def outputs(self, actor: Tree, inputs: Any) -> Array:
        """Logits or means `[N, size]`."""
        return self.policy.network.apply(actor["network"], _inputs_of("actor", inputs))

    def values(self, params: Tree, inputs: Any) -> Array:
        """`[N]`, in the critic's own units."""
        if self._shared:
            return self.outputs_and_values(params, inputs)[1]
        return self._critic.apply(params["critic"], _inputs_of("critic", inputs))[:, 0]

    def outputs_and_values(self, params: Tree, inputs: Any) -> tuple[Array, Array]:
        found = self.activations(params, inputs)
        return found.outputs, found.values

    def activations(self, params: Tree, inputs: Any) -> Activations:
        actor, critic = params["actor"]["network"], params["critic"]
        hidden = self._body.hidden(actor, seen := _inputs_of("actor", inputs))
        outputs = self.policy.head(actor, hidden, seen)
        own = hidden if self._shared else self._critic_body.hidden(critic, _inputs_of("critic", inputs))
        return Activations(Inputs.of(seen).values, hidden, outputs, own, dense(critic[-1], own)[:, 0])

    def with_extra_loss(
        self, config: ActorCriticConfig, scaling: Scaling | None, params: Tree, data: Any, loss: tuple[Array, Metrics]
    ) -> tuple[Array, Metrics]:
        """The `loss` of the minibatch `data` and its metrics, with the user's if there is one."""
        if config.extra_loss is None:
            return loss
        recalled = data.observations if isinstance(data.observations, Recalled) else None

        def features_of(observations: Tree) -> Activations:
            observations = recalled._replace(observations=observations) if recalled else observations
            return self.activations(params, self.inputs(scaling, observations, self.window))

        batch = data._replace(observations=recalled.observations) if recalled else data
        return config.extra_loss.added_to(loss, config.extra_loss_weight, self._body.nested(params), features_of, batch)

    def recalled(
        self, params: Tree, scaling: Scaling | None, steps: Steps, *networks: str, starts: Tree = None
    ) -> Steps:
        """`steps`, whose flat observations come with what these recurrent `networks` now remember before each.

        The batch must hold whole paths, unless `starts[network] [B, size]` is the memory with which each row begins.
        With no GRU, `steps` is returned as it is.
        """
        if not self.policy.memory_size:
            return steps
        batch, flat = steps.batch, flatten_steps(steps.batch)
        ends = (batch.terminated != 0) | (batch.truncated != 0)
        first = jnp.concatenate([jnp.zeros_like(ends[:, :1]), ends[:, :-1]], axis=1)
        before, after = {}, {}
        for name in {"actor"} if self._shared else networks:
            body = self._body if name == "actor" else self._critic_body
            layers = params["actor"]["network"] if name == "actor" else params["critic"]

            def embed(observations: Tree, body: Body = body, layers: Tree = layers, name: str = name) -> Array:
                return body.embed(layers, part_for(name, self._views.each("values", scaling, observations)))

            start = starts[name] if starts else jnp.asarray(self.policy.blank_memory(len(ends)))
            memory = replay_paths(layers[-2], embed, batch.observations, first, batch.mask, start)
            shifted = jnp.where(first[..., None], 0, jnp.concatenate([start[:, None], memory[:, :-1]], axis=1))
            before[name], after[name] = flatten_steps((shifted, memory))
        observations = Recalled(flat.observations, before, first.at[:, 0].set(True).reshape(-1))
        finals = Recalled(flat.final_observations, after, jnp.zeros(first.size, bool))
        return steps._replace(flat=flat._replace(observations=observations, final_observations=finals))

    def observe(self, normalizer: Normalizer, steps: Steps, new_steps: Array) -> tuple[Scaling | None, Normalizer]:
        """The scaling to learn with now, and the normaliser once it has seen the batch's new steps.

        New statistics wait until the update is over, so that it sees the inputs the policy acted on. Only the first
        update uses its own, since there were none.
        """
        if not self.normalizer.active:
            return None, normalizer
        flat, samples = steps.flat, steps.samples

        def add(seen: Normalizer, positions: Array, real: Array) -> Normalizer:
            finals = real & gather((flat.terminated != 0) | (flat.truncated != 0), positions)
            seen = self.normalizer.add(seen, gather(flat.observations, positions), real)
            return self.normalizer.counted(seen, real.sum() + finals.sum())

        updated = fold_chunks(add, normalizer, samples, 1024, first=jnp.maximum(samples.count - new_steps, 0))
        updated = self.normalizer.unless_frozen(normalizer, updated)
        return self.normalizer.first_scaling(normalizer, updated), updated

    def value_targets(
        self,
        params: Tree,
        scaling: Scaling | None,
        steps: Steps,
        value_scale: Array,
        gamma: Array,
        td_lambda: Array,
        known: Array = None,
    ) -> tuple[Array, Array]:
        """TD(lambda) returns and values, each `[B * T]`, in real units: the critic's output times `value_scale`.

        Its outputs for the steps' own observations may be `known`.
        """

        def value_of(observations: Tree) -> Array:
            return self.values(params, self.inputs(scaling, observations))

        batch, shape = steps.batch, steps.batch.mask.shape
        if known is None:
            known = map_samples(value_of, steps.flat.observations, steps.samples, self.chunk)
        values = value_scale * known
        final_values = value_scale * map_samples(value_of, steps.flat.final_observations, steps.truncations, chunk=32)
        returns = td_lambda_returns(
            batch.rewards,
            values.reshape(shape),
            gamma,
            td_lambda,
            mask=batch.mask,
            terminated=batch.terminated,
            truncated=batch.truncated,
            final_values=final_values.reshape(shape),
        )
        return returns.reshape(-1), values


def _inputs_of(network: str, inputs: Any) -> Any:
    inputs = part_for(network, inputs)
    if (recall := Inputs.of(inputs).recall) is None:
        return inputs
    return inputs._replace(recall=recall._replace(memory=recall.memory[network]))


def explained_variance(returns: Array, values: Array, mask: Array) -> Array:
    """1 for a perfect critic and 0 for a constant one; 0 if the returns do not vary."""
    variance = masked_variance(returns, mask)
    return jnp.where(variance > 0, 1 - masked_variance(returns - values, mask) / variance, 0)
