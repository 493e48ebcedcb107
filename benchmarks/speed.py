"""Times pathrl beside its peers and its limit, and prints the ratios. The peers are installed on first use."""

import argparse
import json
from functools import partial
from typing import NamedTuple

from harness import common
from harness.common import LEAST_EVALUATION, PEERS, dqn_settings, pathrl_command, ppo_settings, run, take_turns
from harness.limit import limit
from harness.results import report, verdict, versions

import pathrl

LIBRARIES = {"SBX": "sbx", "SB3": "stable_baselines3", "SB3-contrib": "sb3_contrib"}
SCRIPTS = {"PyTorch loop": "awr_torch.py", "RLtools": "rltools_run.py"}


class Workload(NamedTuple):
    config: str
    settings: dict
    steady_target: float
    whole_target: float | None = None
    peers: tuple[str, ...] = ("SBX", "SB3")


def sac_settings(env, width, batch_size, total_steps):
    agent = {"hidden_sizes": (width, width), "critic_hidden_sizes": (width, width), "batch_size": batch_size}
    agent |= {"warmup_steps": 100, "buffer_size": total_steps}
    return {"env": env, "num_envs": 1, "total_steps": total_steps} | {f"agent.{k}": x for k, x in agent.items()}


PONG = "PongNoFrameskip-v4"
ANT = ppo_settings("Ant-v5", 8, 256, 10, 512, 30_720) | {"agent.hidden_sizes": (256, 256)}
PPO_PONG = ppo_settings(PONG, 8, 128, 3, 256, 8192) | {"agent.share_network": True}
DQN_PONG = dqn_settings(1, 4000) | {"env": PONG, "total_steps": 4000, "agent.warmup_steps": 32}
MEMORY = ppo_settings("CartPole-v1", 8, 256, 10, 256, 10_240) | {"agent.memory_size": 64}
AWR = {"env": "HalfCheetah-v5", "total_steps": 60_000}
WORKLOADS = {
    "ppo-cartpole": Workload("ppo", ppo_settings("CartPole-v1", 8, 128, 4, 256, 204_800), 6, 3.5),
    "ppo-halfcheetah": Workload("ppo", ppo_settings("HalfCheetah-v5", 1, 2048, 10, 64, 40_960), 8, 4),
    "dqn-cartpole": Workload("dqn", dqn_settings(1), 10, 3.5),
    "awr-halfcheetah": Workload("awr_halfcheetah_paper", AWR, 2, peers=("PyTorch loop",)),
    "ppo-ant": Workload("ppo", ANT, 1.6),
    "ppo-pong": Workload("ppo", PPO_PONG, 1.7, peers=("SB3",)),
    "dqn-pong": Workload("dqn", DQN_PONG, 2, peers=("SB3",)),
    "sac-halfcheetah": Workload("sac_paper", sac_settings("HalfCheetah-v5", 256, 256, 3000), 1.8, peers=("SBX",)),
    "sac-pendulum": Workload("sac_paper", sac_settings("Pendulum-v1", 64, 100, 20_000), 1.1, peers=("RLtools",)),
    "ppo-memory": Workload("ppo", MEMORY, 15, peers=("SB3-contrib",)),
}


def command(contender, workload, peer_python, folder):
    if contender == "pathrl":
        return pathrl_command(workload.config, workload.settings | LEAST_EVALUATION | {"device": "cpu"}, folder / "run")
    if contender in SCRIPTS:
        return [peer_python, PEERS / SCRIPTS[contender], json.dumps(workload.settings)]
    algorithm = workload.config.partition("_")[0]
    return [peer_python, PEERS / "sb3_run.py", LIBRARIES[contender], algorithm, json.dumps(workload.settings), folder]


def measure(name, peer_python, repeats):
    """Median steady steps/s and whole seconds by contender."""

    def timer(contender, folder, cold):
        summary, seconds = run(command(contender, WORKLOADS[name], peer_python, folder), folder, TMPDIR=folder, **cold)
        return summary["steps_per_second"], seconds

    timers = {contender: partial(timer, contender) for contender in ("pathrl", *WORKLOADS[name].peers)}
    return take_turns(name, timers, repeats, lambda figures: "{:,.0f} steps/s, {:.1f} s".format(*figures))


def report_workload(name, medians, packages):
    workload = WORKLOADS[name]
    cells = {contender: f"{speed:,.0f} ({seconds:.1f} s)" for contender, (speed, seconds) in medians.items()}
    (speed, seconds), ours = medians.pop("pathrl"), cells.pop("pathrl")
    steady = verdict(speed / max(peer[0] for peer in medians.values()), workload.steady_target)
    whole = verdict(min(peer[1] for peer in medians.values()) / seconds, workload.whole_target)
    row = [name, ours, "; ".join(f"{peer}: {cell}" for peer, cell in cells.items()), steady, whole]
    header = ["Workload", "pathrl, steps/s (whole)", "Peers, steps/s (whole)", "Steady", "Whole"]
    report(f"speed/speed.{name}", header, [row], packages)

    parts = limit(pathrl.load_config(workload.config, workload.settings))
    row = [name, *(f"{part:,.1f}" for part in (*parts, 1e6 / speed)), f"{1e6 / speed / sum(parts):.2f}x"]
    header = ["Workload", "Environment, µs", "Matrix products, µs", "pathrl, µs", "Against their sum"]
    report(f"speed/limits.{name}", header, [row])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="workloads to run")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each contender; the median is reported")
    arguments = parser.parse_args()
    peer_python = common.install_stable_baselines()
    common.compile_bytecode()
    names = "mujoco", "ale-py", "stable-baselines3", "sb3-contrib", "sbx-rl", "rltools", "torch"
    for name in arguments.only:
        report_workload(name, measure(name, peer_python, arguments.repeats), versions(*names, python=peer_python))


if __name__ == "__main__":
    main()
