"""How soon a run starts, and what other ways of stepping its environments would give."""

import argparse
import functools
import statistics
import tempfile
import time
from pathlib import Path

import speed
from harness.common import LEAST_EVALUATION, compile_bytecode, pathrl_command, ppo_settings, run, take_turns
from harness.results import outcome, report, verdict, versions

HERE = Path(__file__).resolve().parent
REPEATS, START_TARGET, WORKERS_TARGET = 3, 3, 1.6
SMALL = "ppo-cartpole", "ppo-halfcheetah", "dqn-cartpole", "awr-halfcheetah"
HOST = {name: speed.WORKLOADS[name][:2] for name in SMALL}

CARTPOLE, AWR = HOST["ppo-cartpole"], HOST["awr-halfcheetah"]
HOPPER = "ppo", ppo_settings("Hopper-v5", 16, 128, 4, 256, 102_400)
NATIVE = {"env": "", "env_fn": "gymnasium:make_vec", "env_kwargs": '{"id": "CartPole-v1", "num_envs": 8}'}
ENVPOOL = {"env_backend": "envpool"}
DEFAULT, ALONE = "The default, `env_workers=auto`", "One process"
AUTO = {DEFAULT: {"env_workers": "auto"}}
WAYS = {
    "ppo-cartpole": (CARTPOLE, AUTO | {"Gymnasium's native vector environment": NATIVE, "EnvPool": ENVPOOL}),
    "The same on 16 Hoppers": (HOPPER, AUTO | {"`env_workers=2`": {"env_workers": 2}, "EnvPool": ENVPOOL}),
    "awr-halfcheetah": (AWR, {"`actors=1`, which collects during updates": {"actors": 1}}),
}


def speeds(name, variants, cache):
    """Median steady steps/s of each `(config, settings)`."""

    def timer(config, settings, folder, cold):
        command = pathrl_command(config, settings | LEAST_EVALUATION, folder / "run")
        return (run(command, folder, **cold | cache)[0]["steps_per_second"],)

    timers = {label: functools.partial(timer, *variant) for label, variant in variants.items()}
    return {label: rate for label, (rate,) in take_turns(name, timers, REPEATS, "{0[0]:,.0f}".format).items()}


def start_up(cache):
    def seconds(config, settings):
        stamped = {"env": "", "env_fn": "harness.first_step:Stamped", "env_kwargs.name": settings["env"]}
        with tempfile.TemporaryDirectory() as folder:
            launched = time.time()
            return run(pathrl_command(config, settings | stamped, folder), HERE, **cache)[0] - launched

    rows = []
    for name, (config, settings) in HOST.items():
        with tempfile.TemporaryDirectory() as folder:  # fills the cache
            run(pathrl_command(config, settings | {"total_steps": 1}, folder), **cache)
        median = statistics.median(seconds(config, settings) for _ in range(REPEATS))
        rows.append([name, f"{median:.2f} s", f"{START_TARGET} s: {outcome(median <= START_TARGET)}"])
    report("speed/start_up", ["Workload", "Launch to the first step", "Target"], rows)


def ways(cache):
    rows = []
    for name, ((config, settings), others) in WAYS.items():
        alone = settings | {"env_workers": 0}
        rates = speeds(name, {label: (config, alone | x) for label, x in ({ALONE: {}} | others).items()}, cache)
        for label, rate in rates.items():
            target = WORKERS_TARGET if (settings, label) == (HOPPER[1], DEFAULT) else None
            rows.append([name, label, f"{rate:,.0f}", verdict(rate / rates[ALONE], target)])
    report("speed/stepping", ["Workload", "Way of stepping", "Steps/s", "Ratio"], rows, versions("envpool", "ray"))


def main():
    parts = {part.__name__: part for part in (start_up, ways)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    names = parser.parse_args().only
    compile_bytecode()
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            parts[name]({"JAX_COMPILATION_CACHE_DIR": folder})


if __name__ == "__main__":
    main()
