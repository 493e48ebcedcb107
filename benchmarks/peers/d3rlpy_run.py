"""Trains d3rlpy's IQL or TD3+BC on a recording, with its defaults and the scalers of its own reproductions.

Usage: d3rlpy_run.py METHOD FILE ENV UPDATES SEED EPISODES. The last line of stdout is JSON with `eval_return` and
`updates_per_second`.
"""

import json
import sys
import time

import d3rlpy
import gymnasium
import h5py
from d3rlpy import algos, preprocessing

WARM_UP = 50


def main():
    method, path, env, updates, seed, episodes = *sys.argv[1:4], *map(int, sys.argv[4:])
    d3rlpy.seed(seed)
    with h5py.File(path) as file:
        columns = {key: file[key][()] for key in ("observations", "actions", "rewards", "terminals", "timeouts")}
    dataset = d3rlpy.dataset.MDPDataset(**{key: values.astype("float32") for key, values in columns.items()})
    if method == "iql":
        config = algos.IQLConfig(reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0))
    else:
        config = algos.TD3PlusBCConfig(observation_scaler=preprocessing.StandardObservationScaler())
    learner, times = config.create("cpu:0"), []
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(dataset, updates, updates, callback=lambda *_: times.append(time.perf_counter()), **quiet)
    judge = gymnasium.make(env)
    judge.reset(seed=seed)
    score = d3rlpy.metrics.evaluate_qlearning_with_environment(learner, judge, episodes)
    speed = (len(times) - 1 - WARM_UP) / (times[-1] - times[WARM_UP])
    print(json.dumps({"eval_return": score, "updates_per_second": speed}))


if __name__ == "__main__":
    main()
