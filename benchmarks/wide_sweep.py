"""What Python costs a wide sweep. A tiny network on a CPU stands in for a GPU."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from harness.common import LEAST_EVALUATION, compile_bytecode, ppo_settings, run
from harness.results import outcome, report

SEEDS, ROWS, IDLE_TARGET = 1024, 200, 0.5
SHARED = LEAST_EVALUATION | {
    "env_backend": "gymnax",
    "checkpoint_every": 0,
    "agent.hidden_sizes": (4,),
    "device": "cpu",
}
ROLLOUTS = {
    "64 steps, 4 epochs": ppo_settings("CartPole-v1", 4, 16, 4, 32, ROWS * 64),
    "16 steps, 1 epoch": ppo_settings("CartPole-v1", 2, 8, 1, 16, ROWS * 16),
}


def measure(name):
    """One sweep in this process, on one device. A thread notes when each of its chunks begins and ends."""
    import jax

    import pathrl
    from pathrl.experiments.run.drivers import Setup
    from pathrl.experiments.run.loop import TrainingLoop
    from pathrl.utils.system.resources import claim_process

    jax.devices()
    claim_process()
    marks, chunks, watcher = {}, [], ThreadPoolExecutor(1)
    finish_compiling, train_to_goals = Setup.finish_compiling, TrainingLoop._train_to_goals

    def ended(made):
        made.block_until_ready()
        return time.perf_counter()

    def watching(setup):
        seconds, programs = finish_compiling(setup), setup.driver._programs
        call = programs.train_chunk.result()

        def train_chunk(*arguments, **shared):
            started, results = time.perf_counter(), call(*arguments, **shared)
            chunks.append((started, watcher.submit(ended, results[2])))
            return results

        programs.train_chunk = watcher.submit(lambda: train_chunk)
        marks["compiled"] = time.perf_counter()
        return seconds

    def timed(loop):
        marks.setdefault("began", time.perf_counter())
        before, result = time.thread_time(), train_to_goals(loop)
        marks.setdefault("python", time.thread_time() - before)
        marks.setdefault("logged", time.perf_counter())
        return result

    Setup.finish_compiling, TrainingLoop._train_to_goals = watching, timed
    with tempfile.TemporaryDirectory() as folder:
        pathrl.sweep(pathrl.load_config("ppo", ROLLOUTS[name] | SHARED), {"seed": range(SEEDS)}, folder, width=SEEDS)
        whole = time.perf_counter() - marks["compiled"]
    ends = [end.result() for _, end in chunks]
    busy = sum(end - max(start, before) for (start, _), end, before in zip(chunks, ends, [0, *ends], strict=False))
    training = marks["logged"] - marks["began"]
    print(json.dumps([busy, marks["python"], training - busy, whole - training]))


def row(name, repeats):
    runs = [run([sys.executable, __file__, "--measure", name])[0] for _ in range(repeats)]
    busy, python, idle, files = map(statistics.median, zip(*runs, strict=True))
    waits = f"{idle:.2f} s (target {IDLE_TARGET} s: {outcome(idle <= IDLE_TARGET)})"
    rest = f"{files:.1f} s (target: the training's: {outcome(files <= busy)})"
    return [name, f"{busy:.1f} s", f"{python:.1f} s", waits, rest]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    if (arguments := parser.parse_args()).measure:
        return measure(arguments.measure)
    compile_bytecode()
    header = ["A row is", "The device trains", "Python logs", "The device waits", "Files and report"]
    return report("speed/wide_sweep", header, [row(name, arguments.repeats) for name in ROLLOUTS])


if __name__ == "__main__":
    main()
