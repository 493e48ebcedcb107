"""Measures the time and the peak memory of loading a dataset: datasets.py [--steps=1e7] [--only tables]. Linux only."""

import argparse
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from harness.common import resident_peak_megabytes, run
from harness.results import report

from pathrl.replay.datasets import load_dataset
from pathrl.utils.trees import tree_leaves

OBSERVATIONS, ACTIONS, EPISODE, LANES = 11, 3, 1000, 10  # Hopper's sizes
PATTERN = EPISODE * LANES  # files repeat this many steps, so that writing them takes little time


def columns(steps):
    """Every other episode terminates, and the rest time out."""
    pattern = np.random.default_rng(0).standard_normal((PATTERN, OBSERVATIONS + ACTIONS + 1), np.float32)
    observations, actions, rewards = np.split(np.tile(pattern, (steps // PATTERN, 1)), [OBSERVATIONS, -1], axis=1)
    place = np.arange(steps) % (2 * EPISODE)
    flags = {"terminals": place == EPISODE - 1, "timeouts": place == 2 * EPISODE - 1}
    return {"observations": observations, "actions": actions, "rewards": rewards[:, 0], **flags}


def write_hdf5(path, steps, with_next=False):
    with h5py.File(path, "w") as file:
        file.update(data := columns(steps))
        if with_next:
            following = np.roll(data["observations"], -1, axis=0)
            following[EPISODE - 1 :: EPISODE] = 0
            file["next_observations"] = following


def write_npz(path, steps):
    data = columns(steps)
    starts = np.arange(steps) % EPISODE == 0
    with path.open("wb") as file:
        np.savez(
            file, obs=data["observations"], actions=data["actions"], rewards=data["rewards"], episode_starts=starts
        )


def write_csv(path, steps, european=False, interleaved=False):
    data, rows = columns(PATTERN), np.arange(PATTERN)
    rows = rows.reshape(LANES, EPISODE).T.ravel() if interleaved else rows
    names = [*(f"obs_{i}" for i in range(OBSERVATIONS)), *(f"action_{i}" for i in range(ACTIONS))]
    numbers = np.column_stack([data["observations"], data["actions"], data["rewards"]])
    text = "".join(
        f"@-{row // EPISODE},{row % EPISODE},{','.join(f'{x:.6g}' for x in numbers[row])},"
        f"{data['terminals'][row]},{data['timeouts'][row]}\n"
        for row in rows
    )
    spelling = str.maketrans(",.", ";,") if european else {}
    with path.open("w") as file:
        file.write(",".join(["episode", "step", *names, "reward", "terminated", "truncated\n"]).translate(spelling))
        text = text.translate(spelling)
        file.writelines(text.replace("@", str(repeat)) for repeat in range(steps // PATTERN))


def write_parquet(path, steps):
    """With LeRobot's columns, in groups of a million rows, which is pyarrow's default."""
    data, rows = columns(steps), np.arange(steps)
    table = {"next.reward": data["rewards"], "next.done": data["terminals"], "next.truncated": data["timeouts"]}
    for name, values in {"observation.state": data["observations"], "action": data["actions"]}.items():
        table[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    table |= {"episode_index": rows // EPISODE, "frame_index": rows % EPISODE}
    pa.parquet.write_table(pa.table(table), path)


def write_frame(path, steps):
    """With a column for each number."""
    data = columns(steps)
    numbers = {f"{name}_{k}": x for name in ("observations", "actions") for k, x in enumerate(data.pop(name).T)}
    pa.parquet.write_table(pa.table(data | numbers), path)


def write_robomimic(path, steps):
    data = {name: values[:EPISODE] for name, values in columns(PATTERN).items()}
    with h5py.File(path, "w") as file:
        for number in range(steps // EPISODE):
            demo = {"obs/state": data["observations"], "actions": data["actions"], "rewards": data["rewards"]}
            file.create_group(f"data/demo_{number}").update(demo | {"dones": data["terminals"]})


WRITERS = {
    "D4RL HDF5": write_hdf5,
    "D4RL HDF5 with next observations": lambda path, steps: write_hdf5(path, steps, with_next=True),
    "Stable-Baselines npz": write_npz,
    "CSV": write_csv,
    "CSV, decimal commas, episodes interleaved": lambda path, steps: write_csv(path, steps, True, True),
}
ROBOTS_AND_FRAMES = {"robomimic HDF5": write_robomimic, "Parquet": write_parquet, "A DataFrame": write_frame}
PARTS = {"arrays": WRITERS, "tables": ROBOTS_AND_FRAMES}


def measure(path, in_memory):
    """Runs in a process of its own."""
    warnings.simplefilter("error")
    path = pd.read_parquet(path) if in_memory else path
    before, started = resident_peak_megabytes(reset=True), time.perf_counter()
    dataset = load_dataset(path, max_episode_steps=EPISODE)
    seconds, peak = time.perf_counter() - started, resident_peak_megabytes() - before
    size = sum(leaf.nbytes for leaf in tree_leaves(dataset.columns)) / 1e6
    print(json.dumps({"seconds": seconds, "peak": peak, "size": size, "episodes": len(dataset)}))


def row_of(name, write, tenth):
    results = []
    for steps in (tenth, 10 * tenth):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder) / "data", steps)
            flags = [f"--measure={folder}/data", *["--in_memory"] * (write is write_frame)]
            results.append(run([sys.executable, __file__, *flags])[0])
        assert results[-1]["episodes"] == steps // EPISODE
    small, large = results
    memory = f"{large['size']:,.0f} MB", f"{large['peak'] / large['size']:.2f}x"
    return [name, f"{small['seconds']:.2f} s", f"{large['seconds']:.1f} s", *memory]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=float, default=1e7)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    parser.add_argument("--in_memory", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(options.measure, options.in_memory)
    tenth = max(int(options.steps) // (10 * PATTERN), 1) * PATTERN
    header = ["Format", f"{tenth:,} steps", f"{10 * tenth:,} steps", "Arrays", "Peak (target 2x)"]
    for part in options.only:
        report(f"stores/datasets.{part}", header, [row_of(*named, tenth) for named in PARTS[part].items()])
    return None


if __name__ == "__main__":
    main()
