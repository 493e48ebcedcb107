"""PPO on CartPole with a Flax module; needs `pip install flax`.

Run it with: pathrl --config=examples/flax_network.py
"""

from flax import linen

from pathrl import load_config


class Normed(linen.Module):
    @linen.compact
    def __call__(self, inputs):
        for _ in range(2):
            inputs = linen.tanh(linen.LayerNorm()(linen.Dense(64)(inputs)))
        return inputs


def get_config():
    module = Normed()
    return load_config("ppo_cartpole", {"agent.network": (module.init, module.apply)})
