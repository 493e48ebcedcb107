"""Trains packaged configs on several seeds, and prints every seed's final and best evaluation.

Finished runs are kept and unfinished ones resume, so the script can be stopped and started again.
"""

import argparse
import hashlib
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import ROOT, pathrl_command, print_table, run

TARGETS = {
    "ppo_cartpole": 495,
    "awr_cartpole": 495,
    "dqn_cartpole": 495,
    "ppo_pendulum": -170,
    "awr_pendulum": -200,
    "ppo_halfcheetah": 5784,
    "awr_halfcheetah": 3808,
    "ppo_breakout_minatar": 40,
    "ppo_inverted_pendulum": "",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="tune on others than 0, 1 and 2")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config overrides")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "scores")
    arguments = parser.parse_args()
    overrides = dict(item.split("=", 1) for item in arguments.set)
    variant = "_" + hashlib.sha256(repr(overrides).encode()).hexdigest()[:8] if overrides else ""

    def train(config, seed):
        workdir = arguments.out / f"{Path(config).stem}{variant}" / str(seed)
        return run(pathrl_command(config, overrides | {"seed": seed}, workdir))[0]

    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = {config: [pool.submit(train, config, seed) for seed in arguments.seeds] for config in arguments.configs}

    def column(config, key):
        values = [future.result()[key] for future in runs[config]]
        return f"**{statistics.fmean(values):.0f}** ({', '.join(f'{value:.0f}' for value in values)})"

    rows = [
        [name, column(name, "eval_return"), column(name, "best_eval_return"), TARGETS.get(name, "")] for name in runs
    ]
    print_table(["Config", "Final: mean (seeds)", "Best: mean (seeds)", "Target"], rows)


if __name__ == "__main__":
    main()
