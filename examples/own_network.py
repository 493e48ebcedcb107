"""DQN on CartPole with a network of plain functions: a residual block.

Run it with: pathrl --config=examples/own_network.py
"""

import jax

from pathrl import load_config

WIDTH = 64


def init(key, inputs):
    weights, (first, second) = jax.nn.initializers.lecun_normal(), jax.random.split(key)
    return {"in": weights(first, (inputs.shape[1], WIDTH)), "block": weights(second, (WIDTH, WIDTH))}


def apply(params, inputs):
    hidden = jax.nn.gelu(inputs @ params["in"])
    return hidden + jax.nn.gelu(hidden @ params["block"])


def get_config():
    return load_config("dqn_cartpole", {"agent.network": (init, apply)})
