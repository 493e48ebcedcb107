"""Sweeps packaged configs over seeds, and prints every seed's final and best evaluation.

Finished runs are kept and unfinished ones resume, so the script can be stopped and started again.
"""

import argparse
import csv
import hashlib
import json
import os
import queue
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import gymnasium
from harness.common import ROOT, pathrl_command, run
from harness.results import keep, markdown, outcome, spread

from pathrl.experiments.reports.groups import estimate

# Configs are tuned on seeds from 10 to 99.
THREE_SEEDS, FIVE_SEEDS, TEN_SEEDS = range(3), range(100, 105), range(100, 110)
WORST_SHORTFALL = 0.3  # how far below its target the worst seed may end, as a share of the target's size
CURVE_POINTS = 40

TARGETS = {
    "cartpole": {"ppo": 495, "awr": 495, "dqn": 495},
    "acrobot": {"ppo": -80, "awr": -90, "dqn": -80},
    "pendulum": {"ppo": -170, "awr": -200, "sac": -170, "td3": -170},
    "lunarlander": {"ppo": 250, "awr": 229, "dqn": 200},
    "halfcheetah": {"ppo": 6900, "awr": 6000, "sac": 8600, "td3": 6450},
    "hopper": {"ppo": 3300, "awr": 3400, "sac": 3000, "td3": 2250},
    "walker2d": {"ppo": 4400, "awr": 4800, "sac": 4200},
    "ant": {"ppo": 4000, "awr": 3500, "sac": 3500},
    "humanoid": {"sac": 3000},
    "breakout_minatar": {"ppo": 40, "dqn": 19},
    "inverted_pendulum": {"ppo": None},
    "cartpole_balance": {"ppo": 950},
}


class Trial(NamedTuple):
    config: str
    overrides: dict
    target: float | None = None
    metric: str = "eval/return"
    seeds: range = THREE_SEEDS


SEEDS = dict.fromkeys(("cartpole", "acrobot", "pendulum", "lunarlander"), TEN_SEEDS)
SEEDS |= dict.fromkeys(("halfcheetah", "hopper", "walker2d", "ant"), FIVE_SEEDS)
# Earlier configs of these names had seen the usual ones.
FRESH_SEEDS = {"awr_hopper": range(105, 110), "dqn_acrobot": range(110, 120), "awr_lunarlander": range(110, 120)}
FRESH_SEEDS["td3_hopper"] = FIVE_SEEDS


def tuned(algorithm, task):
    name = f"{algorithm}_{task}"
    seeds = THREE_SEEDS if algorithm in ("sac", "td3") else SEEDS.get(task, THREE_SEEDS)
    return Trial(name, {}, TARGETS[task][algorithm], seeds=FRESH_SEEDS.get(name, seeds))


TUNED = {f"{algorithm}_{task}": tuned(algorithm, task) for task, targets in TARGETS.items() for algorithm in targets}
AUTHORS = {
    f"awr_{task}_paper": Trial(f"awr_{task}_paper", {})
    for task in ("lunarlander", "halfcheetah", "hopper", "walker2d", "ant")
}
CONTINUOUS = "InvertedPendulum-v5", "InvertedDoublePendulum-v5", "Reacher-v5"
UNSEEN = {"ppo": CONTINUOUS, "awr": CONTINUOUS, "dqn": ("Acrobot-v1", "MountainCar-v0")}
UNTUNED = {
    f"{algorithm}_on_{env}": Trial(algorithm, {"env": env, "total_steps": 100_000})
    for algorithm, envs in UNSEEN.items()
    for env in envs
}
UNTUNED |= {
    f"{algorithm}_on_{env}": Trial(algorithm, {"env": env, "total_steps": 20_000, "eval_every": 5000})
    for algorithm in ("sac", "td3")
    for env in CONTINUOUS
}
UNTUNED["dqn_on_LunarLander-v3"] = Trial(
    "dqn", {"env": "LunarLander-v3", "total_steps": 300_000, "eval_every": 50_000}, 200, seeds=TEN_SEEDS
)
OFF_POLICY = {name: trial for name, trial in TUNED.items() if name.startswith(("sac", "td3"))}
HINDSIGHT = {
    "dqn_bit_flipping": Trial("examples/bit_flipping.py", {}, 95, "eval/info/success"),
    "sac_pointmaze": Trial("sac_pointmaze", {}, 90, "eval/info/success"),
}
GROUPS = {
    "scores": {name: trial for name, trial in TUNED.items() if name not in OFF_POLICY},
    "off_policy": OFF_POLICY,
    "hindsight": HINDSIGHT,
    "authors": AUTHORS,
    "untuned": UNTUNED,
}
TRIALS = {name: trial for group in GROUPS.values() for name, trial in group.items()}


def sweep(trial, seeds, folder, core):
    """The members' directories, by seed. The sweep has one core, so that it is the same however many others run."""
    variant = hashlib.sha256(repr((trial.overrides, seeds)).encode()).hexdigest()[:8]
    workdir = folder.resolve() / f"{Path(trial.config).stem}_{variant}"
    command = [*pathrl_command(trial.config, trial.overrides, workdir), f"--sweep=seed={','.join(map(str, seeds))}"]
    run(["taskset", "-c", str(core), *command] if sys.platform == "linux" else [*command, "--jobs=1"], ROOT)
    with (workdir / "sweep.csv").open() as file:
        return {int(row["seed"]): workdir / row["member"] for row in csv.DictReader(file)}


def points(rows, metric):
    """Steps and values; a long series is averaged down to about `CURVE_POINTS`."""
    series = [(row["step"], row[metric]) for row in rows if row.get(metric) is not None]
    width = -(-len(series) // CURVE_POINTS)
    parts = [series[start : start + width] for start in range(0, len(series), width)]
    return [[part[-1][0], round(statistics.fmean(value for _, value in part), 1)] for part in parts]


def result_of(members, metric):
    """A rate of success is given in per cent."""
    runs = []
    for seed, folder in sorted(members.items()):
        config, summary = (json.loads((folder / name).read_text()) for name in ("config.json", "summary.json"))
        rows = [*map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())]
        scores = {"final": round(summary["eval_return"], 2), "best": round(summary["best_eval_return"], 2)}
        if metric != "eval/return":
            rates = [round(100 * row[metric]) for row in rows if metric in row]
            scores = {"final": rates[-1], "best": max(rates)}
        curves = {"evaluation": points(rows, "eval/return"), "training": points(rows, "train/return")}
        runs.append({"seed": seed, **scores, "seconds": round(summary["wall_seconds"]), **curves})
    versions = config.pop("versions")
    return {"versions": versions, "config": {key: config[key] for key in config if key != "seed"}, "runs": runs}


def random_return(name, episodes=100):
    """What learning starts from."""
    env, total = gymnasium.make(name), 0.0
    env.action_space.seed(0)
    for seed in range(episodes):
        env.reset(seed=seed)
        ended = False
        while not ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total, ended = total + float(reward), terminated or truncated
    return round(total / episodes, 1)


def mean_of(result, key):
    return statistics.fmean(one[key] for one in result["runs"])


def verdict(finals, target, worst_too):
    """A target is for the mean of the final evaluations."""
    text = f"{target:,}: {outcome(statistics.fmean(finals) >= target)}"
    floor = target - WORST_SHORTFALL * abs(target)
    return text + f"; worst seed {floor:,.0f}: {outcome(min(finals) >= floor)}" * worst_too


def table(results, trials):
    """The header and the rows for `results`, by trial's name."""
    rows, timed = [], bool(results.keys() & (OFF_POLICY | HINDSIGHT).keys())
    robust = bool(results.keys() & GROUPS["scores"].keys())
    for name, result in results.items():
        trial, settings, finals = trials[name], result["config"], [one["final"] for one in result["runs"]]
        against = f"a random policy: {result['random_return']:,.0f}" if "random_return" in result else ""
        if trial.target is not None:
            against = verdict(finals, trial.target, robust)
        budget = f"{settings['total_steps']:,}", settings["eval_episodes"]
        returns = spread(finals), spread([one["best"] for one in result["runs"]])
        extremes = ["{:,.0f} ({:,.0f} to {:,.0f})".format(*estimate(finals)), f"{min(finals):,.0f}"] * robust
        minutes = [f"{max(one['seconds'] for one in result['runs']) / 60:.1f}"] * timed
        task = (settings["env"] or settings["env_fn"]).rpartition(":")[2]
        rows.append([f"`{trial.config}`", task, *budget, *returns, *extremes, against, *minutes])
    header = ["Config", "Task", "Steps", "Episodes", "Final: mean (seeds)", "Best: mean (seeds)"]
    header += ["Final: IQM (95% interval)", "Worst"] * robust
    return [*header, "Against", *["Minutes, slowest seed"] * timed], rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(TRIALS), help="configs, or names of untuned trials")
    parser.add_argument("--seeds", nargs="+", type=int, help="in place of the published ones; tune on 10 to 99")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="config overrides")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "scores")
    arguments = parser.parse_args()
    overrides = dict(item.split("=", 1) for item in arguments.set)
    trials = {name: TRIALS.get(name, Trial(name, {})) for name in arguments.names}
    cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count()):
        cores.put(core)

    def measure(name):
        trial, core = trials[name]._replace(overrides=trials[name].overrides | overrides), cores.get()
        try:
            result = result_of(sweep(trial, [*(arguments.seeds or trial.seeds)], arguments.out, core), trial.metric)
        finally:
            cores.put(core)
        if name in UNTUNED:
            result["random_return"] = random_return(result["config"]["env"])
        keep(f"scores/{name.partition('_')[0]}/{name}", result)
        return result

    with ThreadPoolExecutor(cores.qsize()) as pool:
        results = dict(zip(trials, pool.map(measure, trials), strict=True))
    print(markdown(*table(results, trials)))


if __name__ == "__main__":
    main()
