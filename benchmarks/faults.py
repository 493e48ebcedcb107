"""Breaks small runs of each algorithm on each driver, resumes them, and counts those that end as if left alone.

python benchmarks/faults.py [--kills=200] [--seed=0] [--only-kills]
"""

import argparse
import collections
import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.common import ROOT
from harness.results import report

KILLS_PER_RUN = 8
ALGORITHMS = ("ppo", "awr", "dqn", "sac", "td3", "iql", "td3bc")
LONGER = {"total_steps": 8000}  # so that metrics.jsonl outgrows a checkpoint of PPO, and kills have room


class Tally:
    def __init__(self):
        self.made, self.passed = collections.Counter(), collections.Counter()

    def attempt(self, name, trial, *arguments):
        self.made[name] += 1
        try:
            result = trial(*arguments)
        except AssertionError as error:
            print(f"FAILED: {name}, {trial.__self__}, {arguments}: {error!r}", file=sys.stderr)
            return None
        self.passed[name] += 1
        return result


def kill_trials(subjects, wanted, tally):
    """The kills of runs that then ended right, by algorithm, driver and moment. A failed run uses up its share."""
    counts = {subject: collections.Counter() for subject in subjects}
    for index, (subject, trials) in enumerate(subjects.items()):
        left = len(range(index, wanted, len(subjects)))
        while left:
            count = min(left, KILLS_PER_RUN)
            moments = tally.attempt("Runs that were killed", trials.kills, count)
            counts[subject] += moments or {}
            left -= count if moments is None else moments.total()
        print(*subject, dict(counts[subject]), file=sys.stderr)
    return counts


@contextlib.contextmanager
def small_file_system(folder, size):
    """Yields a tmpfs and a function that enlarges it, or None where mounting is not allowed."""
    mount = Path(tempfile.mkdtemp(dir=folder))
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", mount], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        yield None
        return
    try:
        yield mount, lambda: subprocess.run(["mount", "-o", "remount,size=16m", mount], check=True)
    finally:
        subprocess.run(["umount", mount], check=True)


def other_trials(subjects, damages, folder, tally):
    """Returns the files that could not be written, and the steps of the checkpoints that faults left."""
    errors, steps, damages = [], [], itertools.cycle(damages)
    for (algorithm, driver), trials in subjects.items():
        for kind in itertools.islice(damages, 2):
            tally.attempt(f"Latest checkpoint: {kind}", trials.damage, kind)
        file = "metrics.jsonl" if algorithm == "ppo" else "latest.safetensors"
        errors.append(tally.attempt("Full disk: a limit on the size of files", trials.full_disk, file))
        with small_file_system(folder, "80k") if driver == "host" else contextlib.nullcontext() as mounted:
            if mounted:
                errors.append(tally.attempt("Full disk: a small tmpfs", trials.full_file_system, *mounted))
        names = {"nan": "A NaN reward", "divergence": "A loss that diverges"}
        if driver == "host":
            names |= {"raise": "An environment that raises", "hang": "A worker that hangs"}
        for place, (kind, name) in enumerate(names.items(), ALGORITHMS.index(algorithm)):
            after = 330 if place % 2 or driver == "compiled" else 30
            if algorithm not in ("ppo", "awr") and (driver, kind) == ("compiled", "divergence"):
                after = 1  # a rare huge reward could lie undrawn in the ring, and so be saved with it
            steps.append(tally.attempt(name, trials.fault, kind, after))
    return collections.Counter(error.split()[3].split("/")[-1].split(".")[0] for error in errors if error), steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only-kills", action="store_true")
    options, tally = parser.parse_args(), Tally()
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, str(ROOT / "tests"))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.getenv("PYTHONPATH")]))
        os.environ["JAX_PLATFORMS"] = "cpu"
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{folder}/cache")
        from support.fault_trials import DAMAGES, DRIVERS, Trials

        generator, pairs = random.Random(options.seed), itertools.product(ALGORITHMS, DRIVERS)
        subjects = {pair: Trials(folder, *pair, generator, LONGER) for pair in pairs}
        kills = kill_trials(subjects, options.kills, tally)
        files, steps = other_trials({} if options.only_kills else subjects, DAMAGES, folder, tally)
    moments, kills["all", "both"] = ("starting", "training", "saving"), sum(kills.values(), collections.Counter())
    if options.kills:
        report(
            "faults/kills",
            ["Algorithm", "Driver", "SIGKILLs that changed no bit", *(f"while {moment}" for moment in moments)],
            [[*subject, count.total(), *(count[moment] for moment in moments)] for subject, count in kills.items()],
        )
    rows = [[name, made, tally.passed[name]] for name, made in tally.made.items()]
    report("faults/faults", ["Trial", "Made", "Passed"], rows)
    if not options.only_kills:
        print(f"\nThe disk filled while writing: {', '.join(f'{file} {count}' for file, count in files.items())}.")
        print(f"Of {len(steps)} faults, {steps.count(0)} came before the first periodic checkpoint.")
    sys.exit(tally.passed != tally.made)


if __name__ == "__main__":
    main()
