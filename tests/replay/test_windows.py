"""Windows from each store, against a plain list of the episodes that it holds."""

import collections

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pathrl import InputError
from pathrl.replay import device_buffer
from pathrl.replay.datasets import Dataset
from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.replay.trajectory import Path
from pathrl.utils.padding import pad_paths
from pathrl.utils.trees import tree_map, tree_take

LONGEST, LENGTH, COUNT = 6, 4, 3000
ADD = jax.jit(device_buffer.add_path)
SAMPLE = jax.jit(device_buffer.sample_windows, static_argnames=("count", "length", "back"))


def episode(number, steps, terminated):
    states = 100 * (number + 1) + np.arange(steps + 1, dtype=np.int32)
    return Path({"x": states}, -states[:-1, None].astype(np.float32), np.float32(states[:-1] % 7 + 1), terminated)


def from_dataset(paths, back):
    return Dataset.from_paths(paths).sample_windows(COUNT, LENGTH, back=back, seed=0), paths


def from_buffer(paths, back):
    buffer = ReplayBuffer(17, seed=0)
    for path in paths:
        buffer.store(path)
    return buffer.sample_windows(COUNT, LENGTH, back=back), list(buffer.paths())


def empty_device_buffer():
    return device_buffer.init({"x": np.int32(0)}, np.zeros(1), lanes=2, lane_size=17, max_path_steps=LONGEST)


def from_device(paths, back):
    buffer = empty_device_buffer()
    for number, path in enumerate(paths):
        buffer = ADD(buffer, tree_take(pad_paths([path], length=LONGEST)[0], 0), len(path), int(number % 3 == 0))
    return tree_map(np.asarray, SAMPLE(buffer, jax.random.key(0), COUNT, LENGTH, back=back)), device_buffer.paths(
        buffer
    )


def model(path, start, back):
    steps = [
        (path.observations["x"][t], path.actions[t, 0], path.rewards[t], path.rewards[t:].sum(), t, ends, 1)
        for t in range(start, min(start + LENGTH, len(path)))
        for ends in [path.terminated and t == len(path) - 1]
    ]
    padding = [(0,) * 7] * (LENGTH - len(steps))
    return np.float64(steps + padding if back else padding + steps).tobytes()


@pytest.mark.parametrize("draw", [from_dataset, from_buffer, from_device])
@pytest.mark.parametrize("back", [True, False])
@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, LONGEST), st.booleans()), min_size=1, max_size=10))
def test_a_window_starts_evenly_at_each_step_and_stays_in_its_episode(draw, back, episodes):
    windows, held = draw([episode(number, *own) for number, own in enumerate(episodes)], back)
    columns = windows.observations["x"], windows.actions[..., 0], *windows[2:]
    found = collections.Counter(window.tobytes() for window in np.stack(columns, axis=2, dtype=np.float64))
    assert found.keys() == {model(path, start, back) for path in held for start in range(len(path))}
    assert max(abs(count - COUNT / len(found)) for count in found.values()) < 5 * (COUNT / len(found)) ** 0.5
    assert [x.dtype.name for x in columns] == ["int32", "float32", "float32", "float32", "int32", "bool", "float32"]


def test_an_empty_store_gives_no_steps_and_bad_sizes_are_named():
    assert not SAMPLE(empty_device_buffer(), jax.random.key(0), COUNT, LENGTH).mask.any()
    with pytest.raises(ValueError, match="empty buffer"):
        ReplayBuffer(5).sample_windows(1, 1)
    dataset = Dataset.from_paths([episode(0, 2, True)])
    with pytest.raises(InputError, match="no episodes"):
        dataset[:0].sample_windows(1, 1)
    with pytest.raises(InputError, match="length=0"):
        dataset.sample_windows(1, 0)
