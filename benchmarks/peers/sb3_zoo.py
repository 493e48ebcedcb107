"""Trains a peer until an evaluation reaches a return: SB3's PPO with the Zoo's settings, or SBX's SAC with its own.

Usage: sb3_zoo.py TASK_JSON SEED LOG_DIR DEADLINE, where the deadline is a Unix time. The last line of stdout is JSON
with `steps`, `reached` and the `best` evaluation.
"""

import json
import sys
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback, EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

# The number of environments, whether they are normalised, and PPO's arguments.
ZOO = {
    "CartPole-v1": (
        8,
        False,
        {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
        | {"learning_rate": LinearSchedule(1e-3, 0, 1), "clip_range": LinearSchedule(0.2, 0, 1)},
    ),
    "LunarLander-v3": (
        16,
        False,
        {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
    ),
    "Hopper-v5": (
        1,
        True,
        {"n_steps": 512, "batch_size": 32, "n_epochs": 5, "gamma": 0.999, "gae_lambda": 0.99, "ent_coef": 0.00229519}
        | {"learning_rate": 9.80828e-5, "max_grad_norm": 0.7, "vf_coef": 0.835671}
        | {
            "policy_kwargs": {
                "net_arch": [256, 256],
                "activation_fn": torch.nn.ReLU,
                "log_std_init": -2,
                "ortho_init": False,
            }
        },
    ),
}


def main():
    task, seed, log_dir, deadline = json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3], float(sys.argv[4])
    num_envs, normalized, settings = ZOO[task["env"]] if task["peer"] == "SB3" else (1, False, {})
    envs = make_vec_env(task["env"], num_envs, seed=seed)
    # An environment for each episode, so that evaluation calls the network a tenth as often.
    judges = make_vec_env(task["env"], task["episodes"], seed=seed + 1000)
    if normalized:
        envs = VecNormalize(envs, gamma=settings["gamma"])
        judges = VecNormalize(judges, training=False, norm_reward=False)
    if task["peer"] == "SBX":
        from sbx import SAC

        model, task["budget"] = SAC("MlpPolicy", envs, seed=seed), 1_000_000
    else:
        model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **settings)
    model.set_logger(configure(log_dir, ["json"]))
    stop = StopTrainingOnRewardThreshold(task["goal"])
    evaluation = EvalCallback(judges, stop, None, task["episodes"], task["eval_every"] // num_envs, verbose=0)
    model.learn(task["budget"], callback=[evaluation, ConvertCallback(lambda *_: time.time() < deadline)])
    best = float(evaluation.best_mean_reward)
    print(json.dumps({"steps": model.num_timesteps, "reached": best >= task["goal"], "best": round(best, 1)}))


if __name__ == "__main__":
    main()
