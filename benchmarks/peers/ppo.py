"""One timed PPO run of Stable-Baselines3 or SBX. The last line of stdout is JSON with `steps_per_second`.

Usage: ppo.py sb3|sbx SETTINGS_JSON LOG_DIR
"""

import json
import sys
import time

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure

# SBX compiles during its first two rollouts and updates.
WARM_UP_ROLLOUTS = 2


class RolloutClock(BaseCallback):
    def __init__(self):
        super().__init__()
        self.starts = []

    def _on_rollout_start(self):
        self.starts.append((time.perf_counter(), self.model.num_timesteps))

    def _on_step(self):
        return True


def main():
    library, settings, log_dir = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
    if library == "sbx":
        from sbx import PPO
    else:
        from stable_baselines3 import PPO
    model = PPO(
        "MlpPolicy",
        make_vec_env(settings["env"], settings["num_envs"], seed=0),
        n_steps=settings["agent.rollout_steps"],
        n_epochs=settings["agent.epochs"],
        batch_size=settings["agent.batch_size"],
        policy_kwargs={"net_arch": [64, 64]},
        seed=0,
        device="cpu",
    )
    model.set_logger(configure(log_dir, ["json"]))
    clock = RolloutClock()
    model.learn(settings["total_steps"], callback=clock)
    warm_at, warm_steps = clock.starts[WARM_UP_ROLLOUTS]
    print(json.dumps({"steps_per_second": (model.num_timesteps - warm_steps) / (time.perf_counter() - warm_at)}))


if __name__ == "__main__":
    main()
