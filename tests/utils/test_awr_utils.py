import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.utils import awr_utils
from pathrl.utils.padding import masked_standardize
from support.paths import filled, random_path


@pytest.fixture
def buffer():
    return filled(84, 10, 15, 17, obs_shape=(3, 4))


@pytest.mark.parametrize(("boundary", "width"), [(None, 20), (6, 18)])
def test_padded_observations(buffer, boundary, width):
    padded, mask = awr_utils.replay_buffer_to_padded_observations(buffer, None, boundary)
    assert padded.shape == (3, width, 3, 4)
    assert mask.tolist() == [[1] * n + [0] * (width - n) for n in (10, 15, 17)]
    assert_array_equal(padded[mask > 0], buffer.get("observations", buffer.get_unrolled_indices()))
    assert not padded[mask == 0].any()


def test_padded_rewards(buffer):
    padded, mask = awr_utils.replay_buffer_to_padded_rewards(buffer, buffer.get_unrolled_indices(), 19)
    assert padded.tolist() == [[*range(1, n + 1)] + [0] * (19 - n) for n in (9, 14, 16)]
    assert mask.sum(1).tolist() == [9, 14, 16]
    with pytest.raises(ValueError, match="16 steps"):
        awr_utils.replay_buffer_to_padded_rewards(buffer, None, 15)


@pytest.mark.parametrize("features", [1, 500], ids=["gathered", "sliced"])
def test_a_path_that_wraps_is_padded_in_order(features):
    buffer, paths = ReplayBuffer(15), [random_path(n, features=features) for n in (6, 4, 7)]
    for path in paths:
        buffer.store(path)
    padded, _ = awr_utils.replay_buffer_to_padded_observations(buffer)
    assert_array_equal(padded[0, :5], paths[1].observations)
    assert_array_equal(padded[1], paths[2].observations)


def test_an_empty_buffer_is_refused():
    with pytest.raises(ValueError, match="no paths"):
        awr_utils.replay_buffer_to_padded_observations(ReplayBuffer(5))


@pytest.mark.parametrize(("last", "expected"), [(2, [3.62575, 4.835, 4.8]), (0, [3.26125, 4.025, 3])])
def test_td_lambda_return(last, expected):
    assert_allclose(awr_utils.compute_td_lambda_return([1, 2, 3], [0.5, 1, 1.5, last], 0.9, 0.5), expected)


def test_batched_returns_come_unpadded():
    rewards = awr_utils.pad_array_to_length([[1, 2, 3], [1]], 4)
    values = awr_utils.pad_array_to_length([[0.5, 1, 1.5, 2], [0, 5]], 5)
    long, short = awr_utils.batched_compute_td_lambda_return(*rewards, *values, 0.9, 0.5)
    assert_allclose(long, [3.62575, 4.835, 4.8])
    assert_allclose(short, [5.5])
    with pytest.raises(ValueError, match="expected shapes"):
        awr_utils.batched_compute_td_lambda_return(*rewards, *rewards, 0.9, 0.5)
    with pytest.raises(ValueError, match="row 0 of value_mask"):
        awr_utils.batched_compute_td_lambda_return(*rewards, values[0], values[1][::-1], 0.9, 0.5)


def test_returns_need_one_more_value_than_rewards():
    with pytest.raises(ValueError, match=r"T \+ 1 values"):
        awr_utils.compute_td_lambda_return([1, 2], [1, 2], 0.9, 0.5)


def test_weights_of_the_worked_example():
    advantages = masked_standardize(np.array([3.62575, 4.835, 4.8]) - [0.5, 1, 1.5], np.ones(3))
    assert_allclose(advantages, [-0.9759, 1.3743, -0.3985], atol=1e-4)
    assert_allclose(awr_utils.advantage_weights(advantages, 1, 20), [0.3769, 3.9524, 0.6714], atol=1e-4)
    assert_allclose(awr_utils.advantage_weights(advantages, 0.05, 20), [3.3e-9, 20, 3.5e-4], rtol=0.02)


def test_weights_are_not_renormalised_and_never_overflow():
    assert_allclose(awr_utils.advantage_weights([0, np.log(3)], 1, 20), [1, 3])
    with np.errstate(over="raise"):
        assert awr_utils.advantage_weights(np.float32([5]), 0.05, 20).tolist() == [20]
