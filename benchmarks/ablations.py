"""The general `sac` config, and the same with one change at a time: its return, and the seconds of one core."""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from harness.common import pathrl_command, run
from harness.results import report, versions

ENVS = "Hopper-v5", "HalfCheetah-v5"
RUN = {"total_steps": 40_000, "eval_every": 0}
CHANGES = {
    "None": {},
    "No layer norm": {"agent.critic_layer_norm": False},
    "No reward scaling": {"agent.normalize_returns": False},
    "A constant rate": {"agent.schedule": "constant"},
    "33 bins": {"agent.critic_bins": 33},
    "33 bins, and the critics' mean": {"agent.critic_bins": 33, "agent.pessimistic": False},
}


def measure(settings):
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if sys.platform == "linux" else []
    with tempfile.TemporaryDirectory() as folder:
        summary = run([*one_core, *pathrl_command("sac", RUN | settings, Path(folder) / "run")])[0]
    return summary["eval_return"], summary["steps"] / summary["steps_per_second"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[10])
    seeds, rows = parser.parse_args().seeds, []
    for name, change in CHANGES.items():
        rows.append([name])
        for env in ENVS:
            results = [measure(change | {"env": env, "seed": seed}) for seed in seeds]
            score, seconds = map(statistics.fmean, zip(*results, strict=True))
            rows[-1].append(f"**{score:,.0f}** ({seconds:.0f} s)")
    report("learning/ablations", ["Change", *ENVS], rows, versions("mujoco"), seeds=seeds)


if __name__ == "__main__":
    main()
