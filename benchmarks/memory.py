"""Measures the stores' memory, the path buffer's speed, and whether a longer run needs more memory. Linux only."""

import tempfile
import timeit
import tracemalloc
from functools import partial

import numpy as np
from harness.common import pathrl_command, peak_megabytes_of, resident_peak_megabytes
from harness.results import outcome, report

from pathrl.replay import steps as step_buffers
from pathrl.replay.pool import FlexibleReplayPool
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.utils.awr_utils import replay_buffer_to_padded_observations

CAPACITY = 1_000_000
RAW_STEP_BYTES = (17 + 6 + 1) * 4
RAW_TRANSITION_BYTES = RAW_STEP_BYTES + 17 * 4 + 1  # with the next observation and a flag


def store(buffer, steps, data=np.ones((1001, 17), np.float32)):  # noqa: B008
    buffer.store_np(steps, data[: steps + 1], data[:steps, :6], data[:steps, 0], None)


def full_buffer(capacity, shortest, longest):
    buffer, generator = ReplayBuffer(capacity), np.random.default_rng(0)
    while buffer.total_count < 1.2 * capacity:
        store(buffer, generator.integers(shortest, longest + 1))
    return buffer


def full_of_steps(buffer):
    episode, numbers = step_buffers.ReplayBuffer(1000), np.ones(17, np.float32)
    for t in range(1000):
        episode.add(obs=numbers, act=numbers[:6], rew=numbers[0], done=t == 999, obs_next=numbers)
    while len(buffer) < CAPACITY:
        buffer.update(episode)
    buffer.sample(1)
    return buffer


def full_pool():
    shapes = {"obs": (17,), "act": (6,), "rew": (), "obs_next": (17,)}
    fields = {name: {"shape": shape, "dtype": "float32", "default_value": 1} for name, shape in shapes.items()}
    pool = FlexibleReplayPool(CAPACITY, fields | {"done": {"shape": (), "dtype": "bool", "default_value": 0}})
    pool.add_samples(CAPACITY)
    return pool


STEP_STORES = {
    "A step buffer": lambda: full_of_steps(step_buffers.ReplayBuffer(CAPACITY)),
    "A prioritised one": lambda: full_of_steps(step_buffers.PrioritizedReplayBuffer(CAPACITY, 0.6, 0.4)),
    "A pool": full_pool,
}


def best_seconds(function):
    return min(timeit.repeat(function, number=1, repeat=9))


def store_microseconds(*capacities):
    """The buffers take turns, so noise falls on all alike."""
    calls = [partial(store, full_buffer(capacity, 200, 200), 200) for capacity in capacities]
    turns = [[timeit.timeit(call, number=500) / 500 for call in calls] for _ in range(9)]
    return 1e6 * np.min(turns, axis=0)


def padding_in_copies(shortest, longest):
    buffer = full_buffer(CAPACITY, shortest, longest)
    padded = replay_buffer_to_padded_observations(buffer)[0].copy()
    return best_seconds(lambda: replay_buffer_to_padded_observations(buffer)) / best_seconds(padded.copy)


def run_peak_megabytes(total_steps, folder):
    command = pathrl_command("awr_cartpole", {"total_steps": total_steps}, f"{folder}/{total_steps}")
    return peak_megabytes_of(command, JAX_COMPILATION_CACHE_DIR=f"{folder}/cache{total_steps}")[1]


def no_growth(small, large):
    """A tenth is allowed for noise."""
    return f"no growth: {outcome(large <= 1.1 * small)}"


def size_row(name, held, raw, saving):
    """All in bytes."""
    target = f"1.2x; no second copy: {outcome(held <= 1.2 * raw and saving <= 0.1 * raw)}"
    return [f"{name}, against its raw data; extra to save it", f"{held / raw:.2f}x; {saving / 1e6:.0f} MB", target]


def main():
    with tempfile.TemporaryDirectory() as folder:
        # First, while this process is small: a child's peak starts from its parent's.
        short, long = (run_peak_megabytes(steps, folder) for steps in (60_000, 600_000))
        peaks = f"{short:.0f}; {long:.0f} MB"
        rows = [["Peak memory of `awr_cartpole`: 60,000; 600,000 steps", peaks, no_growth(short, long)]]
        tracemalloc.start()
        buffer = full_buffer(CAPACITY, 1000, 1000)
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        ReplayBuffer(1).save(f"{folder}/warm.hdf5")
        before = resident_peak_megabytes(reset=True)
        buffer.save(f"{folder}/full.hdf5")
        saving = 1e6 * (resident_peak_megabytes() - before)
        rows.append(size_row("A path buffer", held, CAPACITY * RAW_STEP_BYTES, saving))
        for name, make in STEP_STORES.items():
            tracemalloc.start()
            store_of_steps = make()
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.reset_peak()
            store_of_steps.save_hdf5(f"{folder}/steps.hdf5", overwrite=True)
            saving = tracemalloc.get_traced_memory()[1] - held
            tracemalloc.stop()
            rows.append(size_row(name, held, CAPACITY * RAW_TRANSITION_BYTES, saving))
    small, large = store_microseconds(10_000, CAPACITY)
    times = f"{small:.0f}; {large:.0f} µs"
    rows.append(["`store` of 200 steps: 10,000; 1,000,000 slots", times, no_growth(small, large)])
    for shortest, longest in ((999, 999), (100, 999), (10, 49), (19, 19)):
        copies = padding_in_copies(shortest, longest)
        name = f"Padding a full buffer, paths of {shortest} to {longest} steps"
        rows.append([name, f"{copies:.1f} copies", f"3: {outcome(copies <= 3)}"])
    report("stores/memory", ["Measure", "Result", "Target"], rows)


if __name__ == "__main__":
    main()
