"""An off-policy algorithm and its config in one file: soft Q-learning (Haarnoja et al., 2017) for discrete actions.

Run it with: pathrl --config=examples/soft_q.py [--config.env_backend=gymnax] [--sweep=agent.temperature=0.05,0.2]
"""

import dataclasses
from typing import ClassVar

import jax
import optax

from pathrl import Config
from pathrl.trainers.algorithm import AgentConfig, Algorithm, Policy, PolicyParams, Replay, Sampling, Update, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftQConfig(AgentConfig):
    algorithm: ClassVar[str] = "soft_q"

    gamma: float = setting(0.98, "Discount.", traced=True, least=0, most=1)
    learning_rate: float = setting(3e-3, "Step size.", traced=True, least=0)
    temperature: float = setting(0.2, "The entropy's weight, in the rewards' units.", traced=True, above=0)

    def build(self, spaces):
        # The policy's logits are the action values divided by the temperature.
        policy, adam = Policy(spaces, (64, 64), "relu", output_scale=0.01, observation_clip=None), optax.adam(1.0)

        def logits(layers, observations):
            return policy.network.apply(layers, policy.inputs(None, observations))

        def init(config, key):
            layers = policy.network.init(key)
            return {"params": layers, "target": layers, "optimizer": adam.init(layers)}

        def update(config, state, batch, progress):
            following = jax.nn.logsumexp(logits(state["target"], batch.next_observations), axis=1)
            targets = batch.rewards / config.temperature + batch.discounts * following

            def loss(layers):
                taken = jax.vmap(lambda row, action: row[action])(logits(layers, batch.observations), batch.actions)
                return optax.huber_loss(taken, targets).mean()

            value, gradient = jax.value_and_grad(loss)(state["params"])
            steps, optimizer = adam.update(gradient, state["optimizer"])
            params = jax.tree.map(lambda weight, step: weight + config.learning_rate * step, state["params"], steps)
            target = optax.incremental_update(params, state["target"], 0.02)
            return Update({"params": params, "target": target, "optimizer": optimizer}, {"loss/td": value})

        sizes = {"steps": 2, "gradient_steps": 1, "batch_size": 64, "buffer_size": 50_000, "warmup_steps": 100}
        return Algorithm(
            init=init,
            update=update,
            policy=policy,
            policy_params=lambda state: PolicyParams(state["params"], log_std=None, scaling=None),
            store=lambda num_envs, time_limit: Replay(**sizes, sampling=lambda config, _: Sampling(config.gamma)),
        )


def get_config():
    return Config(env="CartPole-v1", total_steps=30_000, agent=SoftQConfig())
