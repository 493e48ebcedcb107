"""One timed run of Brax's PPO on a task of Playground. The last line of stdout is JSON with `steps_per_second`.

Usage: brax_run.py SETTINGS_JSON
"""

import functools
import json
import sys

import jax
from brax.training.agents.ppo import networks, train
from mujoco_playground import registry, wrapper


def main():
    settings, speeds = json.loads(sys.argv[1]), []
    unroll, num_envs = settings["agent.rollout_steps"], settings["num_envs"]
    minibatches = num_envs * unroll // settings["agent.batch_size"]
    sizes = dict.fromkeys(("policy_hidden_layer_sizes", "value_hidden_layer_sizes"), (64, 64))
    train.train(
        registry.load(settings["env"], config_overrides={"impl": "jax"}),
        num_timesteps=settings["total_steps"],
        episode_length=1000,
        wrap_env_fn=wrapper.wrap_for_brax_training,
        num_envs=num_envs,
        unroll_length=unroll,
        num_minibatches=minibatches,
        batch_size=num_envs // minibatches,
        num_updates_per_batch=settings["agent.epochs"],
        normalize_observations=True,
        max_grad_norm=0.5,
        network_factory=functools.partial(networks.make_ppo_networks, **sizes, activation=jax.nn.tanh),
        num_evals=4,  # so three epochs, of which the first two may compile
        num_eval_envs=1,
        progress_fn=lambda step, metrics: speeds.append(metrics.get("training/sps")),
    )
    print(json.dumps({"steps_per_second": float(speeds[-1])}))


if __name__ == "__main__":
    main()
