"""Soft actor-critic (Haarnoja et al., 2018, arXiv:1812.05905) and its config, in one file and from public names alone.

Run it with: pathrl --config=examples/sac.py [--config.env_backend=gymnax] [--sweep=agent.tau=0.005,0.02]
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from pathrl import Config
from pathrl.trainers.algorithm import (
    AgentConfig,
    Algorithm,
    Policy,
    PolicyParams,
    Replay,
    Sampling,
    Update,
    mlp,
    setting,
)

ADAM = optax.scale_by_adam()


class SacState(NamedTuple):
    params: dict[str, Any]
    target_critics: Any
    optimizer: Any
    key: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class SacConfig(AgentConfig):
    algorithm: ClassVar[str] = "sac"

    gamma: float = setting(0.99, "Discount.", traced=True, least=0, most=1)
    learning_rate: float = setting(1e-3, "Step size.", traced=True, least=0)
    tau: float = setting(0.005, "How far each step moves the target critics.", traced=True, above=0, most=1)
    hidden_sizes: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", least=1)
    batch_size: int = setting(128, "Transitions in a minibatch.", least=1)
    buffer_size: int = setting(100_000, "Transitions in the ring.", least=1)
    warmup_steps: int = setting(500, "Steps before learning starts.", least=0)

    def build(self, spaces):
        sac = Sac(spaces, self.hidden_sizes)
        replay = Replay(
            steps=1,
            gradient_steps=1,
            batch_size=self.batch_size,
            buffer_size=self.buffer_size,
            warmup_steps=self.warmup_steps,
            sampling=lambda config, fraction: Sampling(config.gamma),
        )
        return Algorithm(
            init=sac.init,
            update=sac.update,
            policy=sac.policy,
            policy_params=lambda state: PolicyParams(state.params["actor"], log_std=None, scaling=None),
            store=lambda num_envs, time_limit: replay,
        )


class Sac:
    """Pure functions; it holds only static settings."""

    def __init__(self, spaces, hidden_sizes):
        self.policy = Policy(spaces, hidden_sizes, "relu", output_scale=0.01, observation_clip=None, squashed=True)
        self.action_size = self.policy.distribution.numbers
        features = self.policy.inputs(None, spaces.blank_observations(1)).shape[1]
        self.critic = mlp(features + self.action_size, hidden_sizes, 1)

    def init(self, config, key):
        key, actor_key, *critic_keys = jax.random.split(key, 4)
        critics = [self.critic.init(critic_key) for critic_key in critic_keys]
        params = {"actor": self.policy.network.init(actor_key), "critics": critics, "log_alpha": jnp.float32(0)}
        return SacState(params, jax.tree.map(jnp.copy, critics), ADAM.init(params), key)

    def values(self, critics, features, actions):
        """`[2, B]`."""
        inputs = jnp.concatenate([features, actions], axis=1)
        return jnp.stack([self.critic.apply(critic, inputs)[:, 0] for critic in critics])

    def soft_values(self, actor, critics, alpha, features, noise):
        """The values `[B]` of sampled actions with their entropy bonus, and the entropy."""
        outputs = self.policy.network.apply(actor, features)
        actions, log_probs = self.policy.distribution.sample_with_log_prob(outputs, noise)
        return self.values(critics, features, actions).min(axis=0) - alpha * log_probs, -log_probs.mean()

    def update(self, config, state, batch, progress):
        key, noise_key = jax.random.split(state.key)
        noise = self.policy.distribution.draw_noise(noise_key, (2, len(batch.rewards)))
        now, after = (self.policy.inputs(None, seen) for seen in (batch.observations, batch.next_observations))
        old, alpha = state.params, jnp.exp(state.params["log_alpha"])
        next_values, _ = self.soft_values(old["actor"], state.target_critics, alpha, after, noise[0])
        targets = batch.rewards + batch.discounts * next_values

        def loss(params):
            critic = ((self.values(params["critics"], now, batch.actions) - targets[None]) ** 2).mean()
            soft_values, entropy = self.soft_values(params["actor"], old["critics"], alpha, now, noise[1])
            actor = -soft_values.mean()
            total = critic + actor + params["log_alpha"] * jax.lax.stop_gradient(entropy + self.action_size)
            return total, {"loss/critic": critic, "loss/actor": actor, "train/entropy": entropy, "train/alpha": alpha}

        gradient, metrics = jax.grad(loss, has_aux=True)(old)
        direction, optimizer = ADAM.update(gradient, state.optimizer)
        params = jax.tree.map(lambda weight, step: weight - config.learning_rate * step, old, direction)
        target_critics = optax.incremental_update(params["critics"], state.target_critics, config.tau)
        return Update(SacState(params, target_critics, optimizer, key), metrics)


def get_config():
    return Config(env="Pendulum-v1", num_envs=1, total_steps=15_000, eval_every=5000, agent=SacConfig())
