"""Measures the memory of a million stacked frames. It needs Linux, and 8 GB of memory and of disk."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness.common import peak_megabytes_of, resident_peak_megabytes
from harness.results import outcome, report

from pathrl.replay import steps
from pathrl.replay.transitions import ReplayBuffer, UniformSampler
from pathrl.utils.io.files import Format
from pathrl.utils.io.tree_files import load_tree, save_tree

FRAMES, EPISODE_STEPS = 1_000_000, 500
FILE_FORMAT = Format("benchmark", 1)


def episodes():
    """Stacks, whether each ends an episode, and what it leads to. All are truncated, which costs the most."""
    frames = np.random.default_rng(0).integers(256, size=(EPISODE_STEPS + 4, 84, 84), dtype=np.uint8)
    for step in range(FRAMES + 2 * EPISODE_STEPS):
        t = step % EPISODE_STEPS
        yield frames[t : t + 4], t == EPISODE_STEPS - 1, frames[t + 1 : t + 5]


def save_ring(path):
    ring = ReplayBuffer(FRAMES, frame_stack=4)
    for obs, last, following in episodes():
        ring.add(obs=obs[None], act=[0], rew=[0], done=[last], truncated=[last], final_obs=following[None])
    assert UniformSampler(ring, 0).sample_windows(32, 3, 0.99)["next_obs"].shape == (32, 4, 84, 84)
    full = resident_peak_megabytes()
    save_tree(path, ring.state_dict(), FILE_FORMAT)
    return full


def load_ring(path):
    ring = ReplayBuffer(FRAMES, frame_stack=4)
    ring.load_state_dict(load_tree(path, FILE_FORMAT))
    return len(ring)


def save_steps(path):
    buffer = steps.ReplayBuffer(FRAMES, stack_num=4, ignore_obs_next=True, save_only_last_obs=True)
    for obs, last, following in episodes():
        buffer.add(obs=obs, act=0, rew=0.0, terminated=False, truncated=last, obs_next=following)
    assert buffer.sample(32)[0].obs_next.shape == (32, 4, 84, 84)
    full = resident_peak_megabytes()
    buffer.save_hdf5(path)
    return full


def load_steps(path):
    return len(steps.ReplayBuffer.load_hdf5(path))


def measure_store(name, save, load, path):
    """Each half in a process of its own."""
    (full, saving), (loaded, loading) = (
        peak_megabytes_of([sys.executable, __file__, "--step", step.__name__, path]) for step in (save, load)
    )
    assert loaded == FRAMES
    Path(path).unlink()
    peaks = full, saving, loading
    return [name, *(f"{megabytes / 1000:.2f} GB" for megabytes in peaks), f"8 GB: {outcome(max(peaks) <= 8000)}"]


STORES = {"DQN's ring": (save_ring, load_ring), "A step buffer": (save_steps, load_steps)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        print(json.dumps(globals()[arguments.step[0]](arguments.step[1])))
        return
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure_store(name, *halves, f"{folder}/store") for name, halves in STORES.items()]
    report("stores/frames", ["Store", "Full", "While saving", "While loading", "Target"], rows)


if __name__ == "__main__":
    main()
