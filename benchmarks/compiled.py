"""Times PPO and DQN on gymnax's CartPole beside rejax, which is installed on first use with pathrl's JAX."""

import argparse
import csv
import importlib.metadata
import json
import subprocess
import sys
from functools import partial
from typing import NamedTuple

from harness.common import (
    LEAST_EVALUATION,
    PEERS,
    compile_bytecode,
    dqn_settings,
    install_peers,
    pathrl_command,
    ppo_settings,
    run,
    take_turns,
)
from harness.results import report, verdict, versions


class Workload(NamedTuple):
    device: str
    algorithm: str
    seeds: int
    settings: dict
    steady_target: float | None
    compile_target: float | None = None
    larger_buffer: int | None = None
    """pathrl runs once more with a buffer of this size, which should cost it under a fifth of its speed."""


def ppo(num_envs, total_steps):
    """Rollouts of 128 steps, and 4 epochs of 4 minibatches."""
    return ppo_settings("CartPole-v1", num_envs, 128, 4, 32 * num_envs, total_steps)


WORKLOADS = {
    "cpu-ppo": Workload("cpu", "ppo", 1, ppo(8, 204_800), 1.2, 1),
    "cpu-ppo-16-seeds": Workload("cpu", "ppo", 16, ppo(8, 204_800), None),
    "cpu-dqn": Workload("cpu", "dqn", 1, dqn_settings(4), 5, larger_buffer=1_000_000),
    "gpu-ppo": Workload("gpu", "ppo", 1, ppo(8, 204_800), 2),
    "gpu-ppo-1024-seeds": Workload("gpu", "ppo", 1024, ppo(8, 204_800), 1.5),
    "gpu-ppo-4096-envs": Workload("gpu", "ppo", 1, ppo(4096, 52_428_800), 1.5),
    "gpu-dqn": Workload("gpu", "dqn", 1, dqn_settings(4), 3),
    "gpu-dqn-256-seeds": Workload("gpu", "dqn", 256, dqn_settings(4), 2),
}


def time_pathrl(workload, folder, environment):
    """Steps a second summed over the seeds, compile seconds and whole seconds."""
    settings = workload.settings | LEAST_EVALUATION | {"env_backend": "gymnax", "device": workload.device}
    command = pathrl_command(workload.algorithm, settings | {"checkpoint_every": 0}, folder / "run")
    if workload.seeds == 1:
        summary, seconds = run(command, folder, **environment)
        return summary["steps_per_second"], summary["compile_seconds"], seconds
    # With this width no member waits for a later round, so their speeds add up.
    seconds = run(
        [*command, f"--sweep=seed=0..{workload.seeds - 1}", f"--width={workload.seeds}"], folder, **environment
    )[1]
    with (folder / "run" / "sweep.csv").open() as file:
        members = list(csv.DictReader(file))
    summary = json.loads((folder / "run" / members[0]["member"] / "summary.json").read_text())
    return sum(float(member["steps_per_second"]) for member in members), summary["compile_seconds"], seconds


def time_rejax(python, workload, folder, environment):
    command = [python, PEERS / "rejax_run.py", workload.algorithm, json.dumps(workload.settings), str(workload.seeds)]
    summary, seconds = run(command, folder, **environment)
    return summary["steps_per_second"], summary["compile_seconds"], seconds


def measure(name, workload, peer_python, repeats):
    """The medians for pathrl, for rejax, and for pathrl with any larger buffer."""
    timers = {"pathrl": partial(time_pathrl, workload), "rejax": partial(time_rejax, peer_python, workload)}
    if workload.larger_buffer:
        larger = workload._replace(settings=workload.settings | {"agent.buffer_size": workload.larger_buffer})
        timers["pathrl, larger buffer"] = partial(time_pathrl, larger)
    return take_turns(name, timers, repeats, cell, "cpu" if workload.device == "cpu" else "cuda,cpu").values()


def cell(figures):
    return "{:,.0f} ({:.1f} s, {:.1f} s)".format(*figures)


def card():
    try:
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        sys.exit("these workloads need an NVIDIA GPU, and nvidia-smi finds none; leave out --device=gpu")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="whose workloads to run")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, help="workloads to run")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contender; the median is reported")
    arguments = parser.parse_args()
    names = arguments.only or [name for name, workload in WORKLOADS.items() if workload.device == arguments.device]
    on_gpu = any(WORKLOADS[name].device == "gpu" for name in names)
    cards = {"GPU": card()} if on_gpu else {}
    jax = f"jax{'[cuda12]' if on_gpu else ''}=={importlib.metadata.version('jax')}"
    peer_python = install_peers(".venv-rejax", "rejax-requirements.txt", jax)
    compile_bytecode()
    rows = []
    for name in names:
        workload = WORKLOADS[name]
        ours, theirs, *larger = measure(name, workload, peer_python, arguments.repeats)
        steady = verdict(ours[0] / theirs[0], workload.steady_target)
        rows.append([name, cell(ours), cell(theirs), steady, verdict(theirs[1] / ours[1], workload.compile_target)])
        for figures in larger:
            share = f"{verdict(figures[0] / ours[0], 0.8)} of the row above"
            rows.append([f"{name}, buffer of {workload.larger_buffer:,}", cell(figures), "", share, ""])
    header = ["Workload", "pathrl, steps/s (compile, whole)", "rejax", "Steady", "Compile"]
    packages = cards | versions("gymnax") | versions("rejax", python=peer_python)
    report("speed/gpu" if on_gpu else "speed/compiled", header, rows, packages)


if __name__ == "__main__":
    main()
