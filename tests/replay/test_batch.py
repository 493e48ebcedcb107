import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pathrl.replay.batch import to_batch
from pathrl.replay.replay_buffer import ReplayBuffer
from support.paths import random_path


@pytest.fixture
def buffer():
    buffer = ReplayBuffer(9)
    buffer.store_np(2, [10, 11, 12], [0, 0], [1, 2], None, terminal=False)
    buffer.store_np(3, [50, 51, 52, 53], [0, 0, 0], [3, 4, 5], None, terminal=True)
    return buffer


def test_padded_rows_keep_flags_and_the_true_final_observation(buffer):
    batch = to_batch(buffer, length=4)
    assert batch.observations.tolist() == [[10, 11, 0, 0], [50, 51, 52, 0]]
    assert batch.mask.tolist() == [[1, 1, 0, 0], [1, 1, 1, 0]]
    assert (np.argwhere(batch.truncated).tolist(), np.argwhere(batch.terminated).tolist()) == ([[0, 1]], [[1, 2]])
    assert batch.final_observations[0, 1] == 12


def test_a_packed_row(buffer):
    batch = to_batch(buffer, rows=1, length=6)
    assert (batch.rewards.tolist(), batch.mask.tolist()) == ([[1, 2, 3, 4, 5, 0]], [[1, 1, 1, 1, 1, 0]])
    with pytest.raises(ValueError, match="do not fit in 1 rows of 4"):
        to_batch(buffer, rows=1, length=4)


@given(st.lists(st.integers(1, 10), min_size=1, max_size=40), st.sampled_from([(1, 30), (6, 10), (15, 10)]))
def test_every_layout_holds_the_same_steps_in_the_same_order(lengths, shape):
    buffer = ReplayBuffer(30)
    for number, steps in enumerate(lengths):
        buffer.store(random_path(steps, terminated=number % 2 == 0, seed=number))
    batch, paths = to_batch(buffer, *shape), list(buffer.paths())
    ends = batch.terminated | batch.truncated
    assert batch.mask.shape == shape
    assert_array_equal(batch.observations[batch.mask > 0], np.concatenate([p.observations[:-1] for p in paths]))
    assert_array_equal(batch.final_observations[ends], [path.observations[-1] for path in paths])
    assert batch.terminated[ends].tolist() == [path.terminated for path in paths]
    if len(paths) <= shape[0]:
        assert ends.sum(1).max() == 1
