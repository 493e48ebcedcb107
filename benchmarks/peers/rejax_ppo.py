"""One timed PPO run of rejax, over one seed or a `vmap` of many. The last line of stdout is JSON.

Usage: rejax_ppo.py SETTINGS_JSON SEEDS
"""

import json
import sys
import time

import jax
from rejax import PPO


def main():
    settings, seeds = json.loads(sys.argv[1]), int(sys.argv[2])
    rollout = settings["num_envs"] * settings["agent.rollout_steps"]
    algorithm = PPO.create(
        env=settings["env"],
        num_envs=settings["num_envs"],
        num_steps=settings["agent.rollout_steps"],
        num_epochs=settings["agent.epochs"],
        num_minibatches=rollout // settings["agent.batch_size"],
        total_timesteps=settings["total_steps"],
        eval_freq=settings["total_steps"],
        skip_initial_evaluation=True,
        max_grad_norm=0.5,
        ent_coef=0.0,
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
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
