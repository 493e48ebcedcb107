"""One timed run of rejax, over one seed or a `vmap` of many. The last line of stdout is JSON.

Usage: rejax_run.py ppo|dqn SETTINGS_JSON SEEDS
"""

import json
import sys
import time

import jax
from rejax import DQN, PPO


def make_ppo(settings, **shared):
    return PPO.create(
        num_steps=settings["agent.rollout_steps"],
        num_epochs=settings["agent.epochs"],
        num_minibatches=settings["num_envs"] * settings["agent.rollout_steps"] // settings["agent.batch_size"],
        max_grad_norm=0.5,
        ent_coef=0.0,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
        **shared,
    )


def make_dqn(settings, **shared):
    """Its network is always 64-64, and it trains after every step of the environments."""
    return DQN.create(
        buffer_size=settings["agent.buffer_size"],
        batch_size=settings["agent.batch_size"],
        fill_buffer=settings["agent.warmup_steps"],
        target_update_freq=settings["agent.target_period"],
        ddqn=settings["agent.double"],
        polyak=0.0,
        agent_kwargs={"activation": "relu"},
        **shared,
    )


def main():
    make, settings, seeds = {"ppo": make_ppo, "dqn": make_dqn}[sys.argv[1]], json.loads(sys.argv[2]), int(sys.argv[3])
    algorithm = make(
        settings,
        env=settings["env"],
        num_envs=settings["num_envs"],
        total_timesteps=settings["total_steps"],
        eval_freq=settings["total_steps"],
        skip_initial_evaluation=True,
    )
    algorithm = algorithm.replace(eval_callback=lambda *_: ())  # it neither evaluates nor logs
    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    train, keys = (algorithm.train, keys[0]) if seeds == 1 else (jax.vmap(algorithm.train), keys)
    started = time.perf_counter()
    program = jax.jit(train).lower(keys).compile()
    compiled = time.perf_counter()
    state = jax.block_until_ready(program(keys))[0]
    speed = int(state.global_step.max()) * seeds / (time.perf_counter() - compiled)
    print(json.dumps({"steps_per_second": speed, "compile_seconds": compiled - started}))


if __name__ == "__main__":
    main()
