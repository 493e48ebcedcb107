"""One timed run of Stable-Baselines3, its contrib or SBX. The last line of stdout is JSON with `steps_per_second`.

Usage: sb3_run.py stable_baselines3|sb3_contrib|sbx ppo|dqn|sac SETTINGS_JSON LOG_DIR
"""

import importlib
import json
import sys
import time

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecFrameStack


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
    rollout, make = settings["agent.rollout_steps"], getattr(library, "PPO", None)
    if memory := settings.get("agent.memory_size"):
        make, shared["policy"] = library.RecurrentPPO, "MlpLstmPolicy"
        shared["policy_kwargs"]["lstm_hidden_size"] = memory
    return make(n_steps=rollout, n_epochs=settings["agent.epochs"], **shared), 2 * rollout * settings["num_envs"]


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


def make_sac(library, settings, **shared):
    warmup = settings["agent.warmup_steps"]
    return library.SAC(buffer_size=settings["agent.buffer_size"], learning_starts=warmup, **shared), warmup + 200


def environments_and_policy(settings):
    if "NoFrameskip" not in settings["env"]:
        network = {"net_arch": [*settings.get("agent.hidden_sizes", (64, 64))]}
        return {"env": make_vec_env(settings["env"], settings["num_envs"], seed=0), "policy_kwargs": network}
    games = make_atari_env(f"ale_py:{settings['env']}", settings["num_envs"], seed=0)
    return {"env": VecFrameStack(games, 4), "policy": "CnnPolicy"}


def main():
    name, algorithm, settings, log_dir = sys.argv[1], sys.argv[2], json.loads(sys.argv[3]), sys.argv[4]
    model, warm_step = {"ppo": make_ppo, "dqn": make_dqn, "sac": make_sac}[algorithm](
        importlib.import_module(name),
        settings,
        **{"policy": "MlpPolicy"} | environments_and_policy(settings),
        batch_size=settings["agent.batch_size"],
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
