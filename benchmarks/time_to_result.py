"""Whole-process seconds until an evaluation reaches a return, beside Stable-Baselines3's PPO or SBX's SAC."""

import argparse
import json
import statistics
import sys
import time
from functools import partial
from typing import NamedTuple

from harness.common import PEERS, compile_bytecode, install_stable_baselines, run, undisturbed
from harness.results import report, spread, verdict, versions


class Task(NamedTuple):
    env: str
    goal: float
    config: str
    eval_every: int
    budget: int
    target: float
    episodes: int = 10
    peer: str = "SB3"


TASKS = {
    "cartpole": Task("CartPole-v1", 475, "ppo_cartpole_quick", 4096, 100_000, 2),
    "lunarlander": Task("LunarLander-v3", 200, "ppo_lunarlander_quick", 32_768, 1_000_000, 5),
    "hopper": Task("Hopper-v5", 2000, "ppo_hopper_quick", 16_384, 1_000_000, 5),
    "halfcheetah": Task("HalfCheetah-v5", 7000, "sac_halfcheetah", 10_000, 300_000, 5, peer="SBX"),
}


def train(task, seed, folder):
    """pathrl's side, in a process of its own."""
    import pathrl

    def stop_at_the_goal(update):
        if update.metrics.get("eval/return", -float("inf")) >= task.goal:
            update.stop()

    settings = {"seed": seed, "eval_every": task.eval_every, "eval_episodes": task.episodes, "total_steps": task.budget}
    summary = pathrl.train(pathrl.load_config(task.config, settings), folder, callbacks=[stop_at_the_goal]).summary
    print(json.dumps({"steps": summary["steps"], "reached": summary["best_eval_return"] >= task.goal}))


def measure(name, seeds, peer_python, patience):
    """Each contender's runs. They take turns, so noise falls on both alike."""
    runs = {"pathrl": [], TASKS[name].peer: []}

    def ours(seed, folder, cold):
        return run([sys.executable, __file__, "--train", name, str(seed), "run"], folder, **cold)

    def theirs(seed, folder, cold):
        task, deadline = json.dumps(TASKS[name]._asdict()), time.time() + patience * runs["pathrl"][-1]["seconds"]
        return run([peer_python, PEERS / "sb3_zoo.py", task, str(seed), "run", str(deadline)], folder, **cold)

    for seed in seeds:
        for contender, timer in zip(runs, (ours, theirs), strict=True):
            (ending, seconds), stolen = undisturbed(partial(timer, seed), tries=2)
            runs[contender].append({"seed": seed, "seconds": round(seconds, 1), "stolen": round(stolen, 2), **ending})
            print(f"{name}, {contender}: {runs[contender][-1]}", file=sys.stderr)
    return runs


def cells(runs):
    steps = (f"{one['steps']:,}" if one["reached"] else f"not within {one['steps']:,}" for one in runs)
    return spread([one["seconds"] for one in runs], ".1f"), "; ".join(steps)


def report_task(name, runs, peer_python):
    """A file for each task, since one can take an hour."""
    task = TASKS[name]
    ours, theirs = (statistics.fmean(one["seconds"] for one in each) for each in runs.values())
    # A run of ours that never gets there has no time to a result. One of the peer's gives a lower bound.
    ratio = theirs / ours if all(one["reached"] for one in runs["pathrl"]) else 0
    bound = "" if all(one["reached"] for one in runs[task.peer]) else ">"
    figures = *cells(runs["pathrl"]), *cells(runs[task.peer]), bound + verdict(ratio, task.target)
    header = ["Task", "pathrl, seconds: mean (seeds)", "Its steps", f"{task.peer}, seconds", "Its steps", "Sooner by"]
    packages = versions("mujoco", "box2d", "stable-baselines3", "torch", "sbx-rl", python=peer_python)
    table = "time_to_result" if task.peer == "SB3" else "time_beside_sbx"
    report(f"learning/{table}.{name}", header, [[f"{task.env} to {task.goal:,}", *figures]], packages, **runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS), help="tasks to run")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="tune on others than 0, 1 and 2")
    parser.add_argument("--patience", type=float, default=8, help="a peer stops after this many times pathrl's time")
    parser.add_argument("--train", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.train:
        name, seed, folder = arguments.train
        return train(TASKS[name], int(seed), folder)
    peer_python = install_stable_baselines()
    compile_bytecode()
    for name in arguments.only:
        report_task(name, measure(name, arguments.seeds, peer_python, arguments.patience), peer_python)
    return None


if __name__ == "__main__":
    main()
