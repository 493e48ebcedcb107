"""Measures the memory of a million stacked frames, and the speed and memory of the Pong configs. Linux only."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import machine, pathrl_command, peak_megabytes_of, print_table, resident_peak_megabytes

from pathrl.replay.transitions import ReplayBuffer, UniformSampler
from pathrl.utils.files import Format
from pathrl.utils.tree_files import load_tree, save_tree

FRAMES, EPISODE_STEPS = 1_000_000, 500
FILE_FORMAT = Format("benchmark", 1)
SHORT = {"eval_every": 0, "eval_episodes": 1}
ENVPOOL = {"env_backend": "envpool"}
DQN_SHORT = SHORT | {"total_steps": 8000, "agent.warmup_steps": 100}
PONG = [
    ("dqn_pong", "Gymnasium", DQN_SHORT),
    ("dqn_pong", "EnvPool", DQN_SHORT | ENVPOOL),
    ("ppo_pong", "Gymnasium", SHORT | {"total_steps": 8192}),
    ("ppo_pong", "EnvPool", SHORT | ENVPOOL | {"total_steps": 8192}),
]


def fill_and_save(path):
    """Every episode starts with four different frames and is truncated, which costs the most."""
    frames = np.random.default_rng(0).integers(256, size=(EPISODE_STEPS + 4, 84, 84), dtype=np.uint8)
    ring = ReplayBuffer(FRAMES, frame_stack=4)
    for step in range(FRAMES + 2 * EPISODE_STEPS):
        t = step % EPISODE_STEPS
        last = [t == EPISODE_STEPS - 1]
        ring.add(obs=frames[None, t : t + 4], act=[0], rew=[0], done=last, truncated=last, final_obs=frames[None, -4:])
    batch = UniformSampler(ring, 0).sample_windows(32, 3, 0.99)
    assert batch["obs"].shape == batch["next_obs"].shape == (32, 4, 84, 84)
    full = resident_peak_megabytes()
    save_tree(path, ring.state_dict(), FILE_FORMAT)
    print(json.dumps({"full": full, "saved": resident_peak_megabytes()}))


def load(path):
    ring = ReplayBuffer(FRAMES, frame_stack=4)
    ring.load_state_dict(load_tree(path, FILE_FORMAT))
    assert len(ring) == FRAMES
    print(json.dumps({}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["ring", "pong"], help="the ring needs 8 GB of memory and of disk")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        {"save": fill_and_save, "load": load}[arguments.step[0]](arguments.step[1])
        return
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only != "pong":
            (peaks, _), (_, loading) = (
                peak_megabytes_of([sys.executable, __file__, "--step", step, f"{folder}/ring"])
                for step in ("save", "load")
            )
            Path(folder, "ring").unlink()
            figures = [f"{megabytes / 1000:.2f} GB" for megabytes in (peaks["full"], peaks["saved"], loading)]
            print_table(["Full", "While saving", "While loading", "Target"], [[*figures, "8 GB"]])
        if arguments.only != "ring":
            rows = []
            for number, (config, backend, overrides) in enumerate(PONG):
                summary, peak = peak_megabytes_of(pathrl_command(config, overrides, f"{folder}/{number}"))
                rows.append([f"`{config}`", backend, f"{summary['steps_per_second']:,.0f}", f"{peak / 1000:.2f} GB"])
            print_table(["Config", "Back end", "Steps/s", "Peak memory"], rows)


if __name__ == "__main__":
    main()
