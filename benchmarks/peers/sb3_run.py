"""One timed run of Stable-Baselines3 or SBX. The last line of stdout is JSON with `steps_per_second`.

Usage: sb3_run.py sb3|sbx ppo|dqn SETTINGS_JSON LOG_DIR
"""

import importlib
import json
import sys
import time

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure


class WarmClock(BaseCallback):
    """Starts with the first rollout at or past `warm_step`, by when SBX has compiled everything."""

    def __init__(self, warm_step):
        super().__init__()
        self.warm_step, self.start = warm_step, None

    def _on_rollout_start(self):
        if self.start is None and self.model.num_timesteps >= self.warm_step:
            self.start = time.perf_counter(), self.model.num_timesteps

    def _on_step(self):
        return True


def make_ppo(library, settings, **shared):
    """The model, and its warm step."""
    rollout = settings["agent.rollout_steps"]
    return library.PPO(n_steps=rollout, n_epochs=settings["agent.epochs"], **shared), 2 * rollout * settings["num_envs"]


def make_dqn(library, settings, **shared):
    model = library.DQN(
        buffer_size=settings["agent.buffer_size"],
        learning_starts=settings["agent.warmup_steps"],
        train_freq=settings["agent.rollout_steps"],
        target_update_interval=settings["agent.target_period"],
        learning_rate=settings["agent.learning_rate"],
        **shared,
    )
    return model, settings["agent.warmup_steps"] + 2 * settings["agent.target_period"]


def main():
    name, algorithm, settings, log_dir = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4]
    model, warm_step = {"ppo": make_ppo, "dqn": make_dqn}[algorithm](
        importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[name]),
        settings,
        policy="MlpPolicy",
        env=make_vec_env(settings["env"], settings["num_envs"], seed=0),
        batch_size=settings["agent.batch_size"],
        policy_kwargs={"net_arch": [64, 64]},
        seed=0,
        device="cpu",
    )
    model.set_logger(configure(log_dir, ["json"]))
    clock = WarmClock(warm_step)
    model.learn(settings["total_steps"], callback=clock)
    warm_at, warm_steps = clock.start
    print(json.dumps({"steps_per_second": (model.num_timesteps - warm_steps) / (time.perf_counter() - warm_at)}))


if __name__ == "__main__":
    main()
