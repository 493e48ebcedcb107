"""Times compiled PPO on an MJX task beside Brax's own PPO, which is installed on first use with an older JAX."""

import argparse
import importlib.metadata
import json
from functools import partial

from harness.common import LEAST_EVALUATION, PEERS, compile_bytecode, install_peers, pathrl_command, run, take_turns
from harness.results import report, verdict, versions

TARGET = 1.2
SETTINGS = {"env": "CartpoleBalance", "env_backend": "playground", "num_envs": 512, "total_steps": 1_179_648}
SETTINGS |= {"agent.rollout_steps": 32, "agent.epochs": 4, "agent.batch_size": 1024}


def timer(command, folder, cold):
    summary, seconds = run(command, folder, **cold)
    return summary["steps_per_second"], seconds


def cell(figures):
    return "{:,.0f} ({:.0f} s)".format(*figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contender; the median is reported")
    repeats = parser.parse_args().repeats
    same = [f"{name}=={importlib.metadata.version(name)}" for name in ("mujoco", "mujoco-mjx")]
    peer_python = install_peers(".venv-brax", "brax-requirements.txt", *same)
    compile_bytecode()
    commands = {
        "pathrl": pathrl_command("ppo", SETTINGS | LEAST_EVALUATION | {"checkpoint_every": 0}, "run"),
        "Brax": [peer_python, PEERS / "brax_run.py", json.dumps(SETTINGS)],
    }
    ours, theirs = take_turns("mjx", {name: partial(timer, x) for name, x in commands.items()}, repeats, cell).values()
    row = [SETTINGS["env"], cell(ours), cell(theirs), verdict(ours[0] / theirs[0], TARGET)]
    packages = versions("brax", "playground", "mujoco-mjx")
    report("speed/mjx", ["Task", "pathrl, steps/s (whole)", "Brax's PPO", "Steady"], [row], packages)


if __name__ == "__main__":
    main()
