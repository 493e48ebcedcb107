"""A workload's limit: the environment's time and the matrix products' time, spread over the cores."""

import functools
import math
import os
import timeit

import jax
import jax.numpy as jnp

from pathrl.envs.make import factory_for_id, make_envs
from pathrl.trainers.policies.cnn import cnn_shapes

STEPS = 500


def best_seconds(function):
    return min(timeit.repeat(lambda: jax.block_until_ready(function()), number=1, repeat=7))


@functools.cache
def multiplications_per_second():
    """Of all the cores, in a large product."""
    matrix = jnp.ones((1024, 1024))
    return 1024**3 / best_seconds(lambda: matrix @ matrix)


def step_seconds(env):
    """In a bare loop."""
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(STEPS)]

    def play():
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return best_seconds(play) / STEPS


def multiplications(config, spaces):
    """For each environment step, in acting and in learning."""
    agent, policy = config.agent, config.agent.build(spaces).policy
    shapes = policy.kernel_shapes()
    if policy.convolves:
        shapes = [*cnn_shapes(policy.features.space), shapes[-1]]
    forward = sum(map(math.prod, shapes)) + 3 * policy.memory_size * (policy.memory_size + policy.body.width)
    gradient = 3 * forward - math.prod(shapes[0])  # the inputs need none
    # A critic is taken to cost what the actor does.
    if config.algorithm == "ppo":
        return forward + (1 if agent.share_network else 2) * (agent.epochs * gradient + forward)
    if config.algorithm == "awr":
        learning = (agent.actor_steps + agent.critic_steps) * agent.batch_size * gradient
        return forward + (learning + 2 * agent.buffer_size * forward) / agent.collect_steps
    update = gradient + forward if config.algorithm == "dqn" else 3 * gradient + 7 * forward
    return forward + update * agent.batch_size * agent.gradient_steps / (agent.rollout_steps * config.num_envs)


def limit(config):
    """The microseconds of a step's share of the environment, and of the matrix products."""
    factory = factory_for_id(config.env, config.env_backend, config.env_kwargs)
    products = multiplications(config, make_envs(factory, 1).spaces) / multiplications_per_second()
    return 1e6 * step_seconds(factory()) / os.cpu_count(), 1e6 * products
