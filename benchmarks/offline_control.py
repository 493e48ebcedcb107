"""IQL and TD3+BC beside d3rlpy's, on MuJoCo datasets that pathrl's SAC makes; and on real files, with --data."""

import argparse
import importlib.metadata
import json
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness.common import PEERS, ROOT, install_peers, pathrl_command, run, take_turns
from harness.results import outcome, report, spread, verdict, versions

from pathrl.replay.datasets import load_dataset, save_dataset
from pathrl.replay.transitions import ReplayBuffer
from pathrl.trainers.drivers.checkpoints import Checkpoints

TASKS = {"hopper": "Hopper-v5", "halfcheetah": "HalfCheetah-v5"}
RECORDER = {"seed": 100, "total_steps": 50_000, "eval_every": 0}
RECORDED_EPISODES, UPDATES, EPISODES, TIMED_UPDATES = 100, 10_000, 10, 1000
METHODS = {"iql": "IQL", "td3bc": "TD3+BC"}
LIKE_D3RLPY = {
    "agent.hidden_sizes": "256,256",
    "agent.critic_hidden_sizes": "256,256",
    "agent.critic_layer_norm": False,
}

DOOR = "gymnasium_robotics:AdroitHandDoor-v1"
REAL = [
    ("d3rlpy/cartpole_v1.1.0.h5", "CartPole-v1", "iql", 475),
    ("d3rlpy/pendulum_v1.1.0.h5", "Pendulum-v1", "iql", -160),
    ("d3rlpy/pendulum_v1.1.0.h5", "Pendulum-v1", "td3bc", -160),
    ("minari/D4RL/door/human-v2", DOOR, "iql", None),
]


def make_datasets(folder):
    """`medium` is what a half-trained policy plays, and `medium-replay` all that it had played until then."""
    files = {}
    for task, env in TASKS.items():
        workdir, medium, replay = folder / task, folder / f"{task}-medium.hdf5", folder / f"{task}-medium-replay.hdf5"
        if not replay.exists():
            run(pathrl_command("sac", RECORDER | {"env": env}, workdir))
            flags = [f"--workdir={workdir}", f"--out={medium}", f"--episodes={RECORDED_EPISODES}", "--overwrite"]
            run([sys.executable, ROOT / "main.py", "record", "--sample", *flags])
            saved = Checkpoints(workdir).load("latest")["store"]["buffer"]
            (buffer := ReplayBuffer(saved["size"])).load_state_dict(saved)
            save_dataset(buffer.paths(), replay)  # MuJoCo's actions are in a policy's units as they are
        files |= {medium: env, replay: env}
    return files


def ours(method, settings, **environment):
    """The summary, and the updates a second."""
    with tempfile.TemporaryDirectory() as folder:
        command = pathrl_command(f"{method}_offline", {"offline_eval_every": 0} | settings, Path(folder) / "run")
        summary = run(command, **environment)[0]
        seconds = Checkpoints(Path(folder) / "run").load("latest")["run"]["offline_seconds"]
    return summary | {"updates_per_second": summary["offline_updates"] / seconds}


def theirs(python, method, file, env, updates, seed, episodes):
    return run([python, PEERS / "d3rlpy_run.py", method, file, env, *map(str, (updates, seed, episodes))])[0]


def remembered(folder, name, measure):
    """So that the script can be stopped and started again."""
    if not (path := folder / f"{name}.json").exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())["eval_return"]


def scores(files, folder, seeds, python):
    rows = []
    for file, env in files.items():
        dataset, settings = load_dataset(file), {"dataset": file, "env": env, "offline_updates": UPDATES}

        def returns(label, measure, file=file):
            return [remembered(folder, f"{file.stem}.{label}.{seed}", partial(measure, seed)) for seed in seeds]

        def of_ours(method, more, seed, settings=settings):
            return ours(method, settings | more | {"seed": seed, "eval_episodes": EPISODES})

        cloning = returns("cloning", partial(of_ours, "td3bc", {"agent.value_weight": 0}))
        for method, name in METHODS.items():
            own = returns(method, partial(of_ours, method, {}))
            peer = returns(f"d3rlpy-{method}", partial(theirs, python, method, file, env, UPDATES, episodes=EPISODES))
            mean, least = statistics.fmean(own), statistics.fmean(peer) - 0.05 * abs(statistics.fmean(peer))
            beats = f": {outcome(mean > statistics.fmean(cloning))}" if "replay" in file.stem else ""
            data = f"{file.stem} ({dataset.num_steps:,} steps, {dataset.returns.mean():,.0f})"
            rows.append([data, name, spread(own), f"{spread(peer)}: {outcome(mean >= least)}", spread(cloning) + beats])
    header = ["Data (its mean return)", "Method", "Return: mean (seeds)", "d3rlpy (target 95%)", "Cloning"]
    report("learning/offline_control", header, rows, versions("d3rlpy", "torch", "mujoco", python=python))


def speed(files, repeats, python):
    rows, (file, env) = [], [*files.items()][-1]
    for method, name in METHODS.items():

        def of_ours(more, folder, cold, method=method):
            return (ours(method, {"dataset": file, "offline_updates": TIMED_UPDATES} | more)["updates_per_second"],)

        def of_theirs(folder, cold, method=method):
            return (theirs(python, method, file, env, TIMED_UPDATES, 0, 1)["updates_per_second"],)

        timers = {"d3rlpy": of_theirs, "alike": partial(of_ours, LIKE_D3RLPY), "packaged": partial(of_ours, {})}
        (peer,), (alike,), (packaged,) = take_turns(name, timers, repeats, str).values()
        rows.append([name, f"{peer:.0f}", f"{alike:.0f}", verdict(alike / peer, 2), f"{packaged:.0f}"])
    header = ["Method", "d3rlpy, updates/s", "pathrl with its networks", "Ratio", "pathrl as packaged"]
    report("speed/offline_speed", header, rows, versions("d3rlpy", "torch", python=python), repeats=repeats)


def real(data, folder, seeds):
    rows = []
    for file, env, method, target in REAL:
        settings = {"dataset": data / file, "env": env, "eval_episodes": 100}
        name = f"{Path(file).stem}.{method}"
        own = [remembered(folder, f"{name}.{x}", partial(ours, method, settings | {"seed": x})) for x in seeds]
        wanted = "" if target is None else f"{target}: {outcome(statistics.fmean(own) >= target)}"
        rows.append([env.rpartition(":")[2], METHODS[method], spread(own), wanted])
    report("learning/offline_methods", ["Data", "Method", "Return: mean (seeds)", "Target"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with d3rlpy/ and minari/: score those files alone")
    parser.add_argument("--only", nargs="*", choices=["scores", "speed"], default=["scores", "speed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="tune on others than 0, 1 and 2")
    parser.add_argument("--repeats", type=int, default=3, help="of the timing")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "offline", help="keeps datasets and results")
    arguments = parser.parse_args()
    (folder := arguments.out.resolve()).mkdir(parents=True, exist_ok=True)
    if arguments.data:
        return real(arguments.data.resolve(), folder, arguments.seeds)
    files = make_datasets(folder)
    python = install_peers(".venv-d3rlpy", "d3rlpy-requirements.txt", f"mujoco=={importlib.metadata.version('mujoco')}")
    if "scores" in arguments.only:
        scores(files, folder, arguments.seeds, python)
    if "speed" in arguments.only:
        speed(files, arguments.repeats, python)
    return None


if __name__ == "__main__":
    main()
