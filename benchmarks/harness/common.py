"""Shared workloads, installing the peers, and running and timing commands."""

import compileall
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "benchmarks" / "peers"
MOST_STOLEN = 0.05

# What the peers do by default. The rest of pathrl's PPO defaults already agree with theirs.
LIKE_THE_PEERS = {
    "agent.normalize_observations": False,
    "agent.normalize_returns": False,
    "agent.observation_clip": None,
}
# The peers never evaluate, and pathrl always does once, at the end.
LEAST_EVALUATION = {"eval_every": 0, "eval_episodes": 1}


def ppo_settings(env, num_envs, rollout_steps, epochs, batch_size, total_steps):
    agent = {"agent.rollout_steps": rollout_steps, "agent.epochs": epochs, "agent.batch_size": batch_size}
    return {"env": env, "num_envs": num_envs, "total_steps": total_steps, **agent, **LIKE_THE_PEERS}


def dqn_settings(num_envs, buffer_size=50_000):
    """CartPole, with a batch of 32 every 4 steps. The peers have no double targets by default, or none at all."""
    agent = {"rollout_steps": 4 // num_envs, "batch_size": 32, "buffer_size": buffer_size, "warmup_steps": 100}
    agent |= {"target_period": 500, "learning_rate": 1e-3, "double": False, "multi_step": 1, "huber_delta": 1.0}
    agent["activation"] = "relu"
    run = {"env": "CartPole-v1", "num_envs": num_envs, "total_steps": 50_000}
    return run | {f"agent.{key}": value for key, value in agent.items()} | LIKE_THE_PEERS


def install_peers(venv, requirements, *more):
    """The Python of an environment under benchmarks/ that has these packages. pip compiles their bytecode."""
    folder, wanted = ROOT / "benchmarks" / venv, "\n".join([(PEERS / requirements).read_text(), *more])
    python, installed = folder / "bin" / "python", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted:
        print("installing the peers", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", PEERS / requirements, *more], check=True)
        installed.write_text(wanted)
    return python


def install_stable_baselines():
    """With the environments of this Python, so that both sides step the same ones."""
    same = [f"{name}=={importlib.metadata.version(name)}" for name in ("gymnasium", "mujoco", "box2d", "ale-py")]
    return install_peers(".venv", "requirements.txt", *same)


def compile_bytecode():
    for folder in (sysconfig.get_path("purelib"), *(path.parent for path in ROOT.glob("*/__init__.py"))):
        compileall.compile_dir(folder, quiet=2)


def pathrl_command(config, overrides, workdir):
    flags = [f"--config.{key}={value}" for key, value in overrides.items()]
    return [sys.executable, str(ROOT / "main.py"), f"--config={config}", f"--workdir={workdir}", *flags]


def run(command, cwd=None, **environment):
    """Runs a command to its end. Returns the JSON on its last line, and the seconds it took."""
    started = time.perf_counter()
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1]), seconds


def resident_peak_megabytes(reset=False):
    """Of this process, on Linux."""
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def peak_megabytes_of(command, **environment):
    """Runs a command to its end. Returns the JSON on its last line, and its peak, which starts from this process's."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)
    output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return json.loads(output.splitlines()[-1]), usage.ru_maxrss * 1024 / 1e6


def stolen_seconds():
    """For how long a virtual machine's host has kept a core from it, on average. Only Linux tells."""
    if sys.platform != "linux":
        return 0.0
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK") / os.cpu_count()


def undisturbed(timer, tries=3, platforms="cpu"):
    """What `timer(folder, environment)` returns, and the share of its time that the host took.

    It gets a scratch folder and a cold cache. A disturbed run is made again, and the least disturbed one counts.
    """
    runs = []
    for _ in range(tries):
        with tempfile.TemporaryDirectory() as folder:
            started, stolen = time.perf_counter(), stolen_seconds()
            figures = timer(Path(folder), {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache", "JAX_PLATFORMS": platforms})
            share = (stolen_seconds() - stolen) / (time.perf_counter() - started)
        runs.append((figures, share))
        if share <= MOST_STOLEN:
            break
        print(f"the host took {share:.0%} of this run's time: {figures}", file=sys.stderr)
    return min(runs, key=lambda one: one[1])


def take_turns(name, timers, repeats, describe, platforms="cpu"):
    """Each contender's median figures. They take turns, so noise falls on all alike.

    Each timer is one for `undisturbed`, and returns a tuple of figures.
    """
    results = {contender: [] for contender in timers}
    for _ in range(repeats):
        for contender, timer in timers.items():
            results[contender].append(undisturbed(timer, platforms=platforms)[0])
            print(f"{name}, {contender}: {describe(results[contender][-1])}", file=sys.stderr)
    return {contender: [*map(statistics.median, zip(*runs, strict=True))] for contender, runs in results.items()}
