import copy
import enum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.replay.trajectory import Path, Trajectory
from pathrl.utils.trees import tree_equal
from support.paths import RingModel, filled, get_random_trajectory, random_path


def test_example_a_counters_and_sampling():
    buffer, seen = ReplayBuffer(15, seed=0), []
    assert (buffer.buffers, buffer.buffer_head, buffer.buffer_tail, buffer.get_unrolled_indices()) == (None, 0, -1, [])
    for states in (10, 5, 6):
        first = buffer.store(get_random_trajectory(states))
        size, ends = buffer.get_current_size(), (buffer.buffer_head, buffer.buffer_tail)
        seen.append((first, buffer.num_paths, buffer.total_count, size, *ends))
    assert seen == [(0, 1, 10, 10, 10, 0), (10, 2, 15, 15, 0, 0), (0, 2, 21, 11, 6, 10)]
    assert buffer.buffers["path_start"].tolist() == [0] * 6 + [-1] * 4 + [10] * 5
    assert buffer.get_unrolled_indices() == [*range(10, 15), *range(6)]
    assert set(buffer.sample(1000)) == {0, 1, 2, 3, 4, 10, 11, 12, 13}
    assert set(buffer.sample(1000, filter_end=False)) == set(buffer.get_unrolled_indices())


def test_examples_b_and_c_iteration_and_wrap():
    buffer, seen = ReplayBuffer(15), []
    for states in (10, 5, 7):
        buffer.store(get_random_trajectory(states))
        idx = buffer.get_unrolled_indices()
        seen.append([(idx[begin], idx[end - 1]) for begin, end in buffer.iterate_over_paths(idx)])
    assert seen == [[(0, 9)], [(0, 9), (10, 14)], [(10, 14), (0, 6)]]
    idx, valid_mask, valid_idx = buffer.get_valid_indices()
    assert idx.tolist() == [*range(10, 15), *range(7)]
    assert np.flatnonzero(~valid_mask).tolist() == [4, 11]
    assert valid_idx.tolist() == [[10, 0], [11, 1], [12, 2], [13, 3], *([slot, slot + 5] for slot in range(6))]
    assert buffer.get_valid_idx().tolist() == [*range(6), 10, 11, 12, 13]

    assert buffer.store(get_random_trajectory(10)) == 7
    assert (buffer.buffer_head, buffer.buffer_tail, buffer.num_paths, buffer.get_current_size()) == (2, 7, 1, 10)
    assert (buffer.get_pathlen(7), buffer.get_path_start(1), buffer.get_path_end(7)) == (9, 7, 1)
    assert buffer.get_subpath_indices(13) == [13, 14, 0, 1]
    assert buffer.get_next_idx([7, 14, 1]) == [8, 0, 1]
    assert buffer.get_prev_idx([7, 0, 1]) == [7, 14, 0]
    assert buffer.get("rewards", buffer.get_unrolled_indices()).tolist() == [*range(1, 10), 0]


@given(st.integers(2, 25), st.lists(st.tuples(st.integers(1, 24), st.booleans()), min_size=20, max_size=60))
def test_matches_a_list_of_episodes_over_many_wraps(size, episodes):
    buffer, ring = ReplayBuffer(size), RingModel(size)
    for number, (steps, terminated) in enumerate(episodes):
        steps = 1 + steps % (size - 1)
        path = random_path(steps, terminated, seed=number)._replace(logps=np.full(steps, -1.0))
        assert buffer.store(path) == ring.head
        ring.store(path)
        model, head = ring.entries, ring.head

        occupied = [slot for _, where in model for slot in where]
        assert buffer.get_unrolled_indices() == occupied
        assert (buffer.num_paths, buffer.buffer_head, buffer.buffer_tail) == (len(model), head, occupied[0])
        assert buffer.is_valid_path(list(range(size))) == [slot in occupied for slot in range(size)]
        for stored, (expected, where) in zip(buffer.paths(), model, strict=True):
            assert tree_equal(stored, expected)
            assert buffer.get_path_end(where) == [where[-1]] * len(where)
            assert buffer.is_terminal_state(where) == [False] * (len(where) - 1) + [expected.terminated]
            assert [buffer.get(key, where[-1]) for key in ("actions", "rewards", "logps")] == [0, 0, 0]


def test_longer_paths_evict_as_many_as_they_need():
    buffer, seen = filled(10, 2, 2, 2, 2, 2), []
    for _ in range(3):
        buffer.store(get_random_trajectory(4))
        seen.append([end - begin for begin, end in buffer.iterate_over_paths()])
    assert seen == [[2, 2, 2, 4], [2, 4, 4], [4, 4]]


def test_sampling_is_uniform_over_steps():
    counts = np.bincount(filled(15, 10, 5, 6).sample(45_000), minlength=15)
    assert np.abs(counts[counts > 0] - 5000).max() < 300


def test_queries_answer_in_kind():
    buffer = filled(15, 10)
    assert buffer.is_path_start(0) is True
    assert buffer.is_path_end([0, 9]) == [False, True]
    assert isinstance(buffer.get_pathlen(np.array([0, 9])), np.ndarray)
    assert buffer.check_terminal_flag(3, enum.Enum("Flag", {"FAIL": 1}).FAIL) is True
    assert ReplayBuffer(3).is_valid_path(0) is False
    with pytest.raises(IndexError, match="0 to 14"):
        buffer.get("rewards", -1)


@pytest.mark.parametrize(("done", "truncated", "flag"), [(True, False, 1), (True, True, 0), (False, False, 0)])
def test_only_a_true_end_is_terminal(done, truncated, flag):
    trajectory, buffer = get_random_trajectory(3), ReplayBuffer(3)
    trajectory.change_last_time_step(done=done, truncated=truncated)
    buffer.store(trajectory)
    assert buffer.get_all("terminate").tolist() == [flag] * 3


@pytest.mark.parametrize("field", ["observations", "actions", "rewards"])
def test_non_finite_and_short_paths_change_nothing(field):
    buffer, path = ReplayBuffer(6), random_path(3)
    buffer.store(path)
    before = copy.deepcopy(buffer.state_dict())
    assert buffer.store(path._replace(**{field: getattr(path, field) * np.nan})) == -1
    assert buffer.store(get_random_trajectory(1)) == buffer.store(Trajectory()) == -1
    assert tree_equal(buffer.state_dict(), before)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (random_path(10), "11 states does not fit in 10"),
        (random_path(8, features=1), r"shape \(1,\), but the buffer holds \(4,\)"),
        (random_path(8)._replace(actions=np.full(8, 0.5)), "0.5 does not fit the buffer's int32"),
        (random_path(8)._replace(actions=np.zeros(7)), "expected 8 rows of actions"),
        (random_path(8)._replace(observations={"x": np.zeros((9, 4))}), "nest them alike"),
        (random_path(8)._replace(logps=np.zeros((8, 2))), "cannot store these logps"),
    ],
)
def test_unfit_paths_are_refused_before_any_change(path, message):
    buffer = ReplayBuffer(10)
    buffer.store(random_path(5))
    before = copy.deepcopy(buffer.state_dict())
    with pytest.raises(ValueError, match=message):
        buffer.store(path)
    assert tree_equal(buffer.state_dict(), before)


@pytest.mark.parametrize("size", [0, -1, 2.5, "10", True, None])
def test_bad_sizes(size):
    with pytest.raises(ValueError, match="positive whole number"):
        ReplayBuffer(size)


def test_a_buffer_larger_than_memory_is_refused():
    with pytest.raises(ValueError, match="GB"):
        ReplayBuffer(2**30).store(random_path(1, features=10**5))


@pytest.mark.parametrize("idx", [[0, 1], [1, 2], [0, 2, 1], [0, 1, 2, 5]])
def test_iteration_needs_whole_paths(idx):
    with pytest.raises(ValueError, match="whole stored paths"):
        filled(6, 3, 2).iterate_over_paths(idx)


def test_rewards_are_floating_and_frames_stay_bytes():
    buffer, frames = ReplayBuffer(4), np.zeros((2, 84, 84), np.uint8)
    buffer.store_np(1, frames, [0], [0], None)
    buffer.store_np(1, frames, [0], [0.5], {})
    assert buffer.get("rewards", 2) == 0.5
    assert buffer.get("observations", 0).nbytes == 7056
    assert buffer.get_all("path_start").dtype == np.int32


def test_a_table_of_logps_is_reduced_to_the_actions_taken():
    buffer, table = ReplayBuffer(3), -np.arange(12.0).reshape(2, 2, 3)
    buffer.store_np(2, np.zeros(3), [[0, 2], [1, 1]], [0, 0], {buffer.LOGPS_KEY_TRAJ: table})
    assert buffer.get_all("logps").tolist() == [[0, -5], [-7, -10], [0, 0]]


def test_clear_frees_every_slot_and_keeps_the_total():
    buffer = filled(15, 10, 5, 6)
    buffer.clear()
    assert (buffer.buffer_head, buffer.buffer_tail, buffer.num_paths, buffer.total_count) == (0, -1, 0, 21)
    assert not buffer.is_valid_path(np.arange(15)).any()
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)


def test_a_wrapped_buffer_of_nested_observations_survives_a_file():
    def nested(steps):
        observations = {"a/b": np.full((steps + 1, 2), steps, np.uint8), "pair": (np.arange(steps + 1.0),)}
        return Path(observations, np.zeros(steps, int), np.ones(steps), True)

    buffer = ReplayBuffer(10, seed=1)
    for steps in (3, 4, 2):
        buffer.store(nested(steps))
    buffer.save("buffer.hdf5")
    loaded = ReplayBuffer.load("buffer.hdf5")
    assert tree_equal(loaded.state_dict(), buffer.state_dict())
    assert loaded.get("observations", 0)["a/b"].dtype == np.uint8
    assert_array_equal(loaded.sample(20), buffer.sample(20))
    assert loaded.store(nested(5)) == buffer.store(nested(5)) == 2


def test_an_empty_buffer_survives_a_file():
    ReplayBuffer(4).save("empty.hdf5")
    assert ReplayBuffer.load("empty.hdf5").store(random_path(3)) == 0
