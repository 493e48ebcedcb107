import numpy as np
import pytest
from gymnasium import spaces

from pathrl import InputError
from pathrl.envs.spaces import Spaces, read_spaces
from pathrl.trainers.features import encode

ANY = spaces.Discrete(2)


def to_env(space, actions):
    return read_spaces(ANY, space).coding.converter()(np.array(actions, np.float32))


def test_box_actions_are_rescaled_clipped_and_given_the_spaces_type():
    space = spaces.Box(np.array([[0, -np.inf]]), np.array([[10, np.inf]]), dtype=np.float64)
    actions = to_env(space, [[0.5, 7], [-3, -7]])
    assert (actions.tolist(), actions.dtype) == ([[[7.5, 7]], [[0, -7]]], np.float64)


def test_integer_boxes_round_and_discrete_actions_are_offset():
    assert to_env(spaces.Box(0, 10, (1,), np.uint8), [[0.15], [9]]).tolist() == [[6], [10]]
    assert to_env(spaces.Discrete(3, start=-1), [0, 2]).tolist() == [-1, 1]
    assert to_env(spaces.Box(0, 4, ()), [[0.5]]).tolist() == [3]


def test_a_tuple_of_discretes_is_one_hot():
    space = read_spaces(spaces.Tuple([spaces.Discrete(n) for n in (32, 11, 2)]), ANY).observation
    features = encode(space, (np.array([3]), np.array([10]), np.array([0])))
    assert (features.shape, np.flatnonzero(features).tolist()) == ((1, 45), [3, 42, 43])


def test_multi_discrete_observations_with_offsets():
    space = read_spaces(spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -2]]), ANY).observation
    assert np.flatnonzero(encode(space, np.array([[[2, 0], [3, -2]]]))).tolist() == [1, 2, 8, 9]


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (ANY, spaces.MultiDiscrete([[2, 3], [4, 5]]), r"action space MultiDiscrete\(\[\[2 3\] \[4 5\]\]\)"),
        (ANY, spaces.Dict({"a": ANY}), "action space Dict"),
        (spaces.Dict({"a": spaces.Text(5)}), ANY, "observation space Text"),
        (spaces.Dict({}), ANY, "is empty"),
    ],
)
def test_unsupported_spaces_are_named(observation, action, message):
    with pytest.raises(InputError, match=message):
        read_spaces(observation, action)


@pytest.mark.parametrize("observation", [{"x": [1]}, {"y": [1, 2]}, {"x": [1.5, 2]}, [1, 2], None])
def test_an_observation_unlike_its_space_is_refused(observation):
    with pytest.raises(InputError, match="does not match the observation space"):
        read_spaces(spaces.Dict({"x": spaces.Box(0, 9, (2,), np.int32)}), ANY).check_observation(observation)


def test_spaces_survive_as_plain_data():
    original = read_spaces(spaces.Dict({"x": spaces.Tuple([ANY, spaces.MultiBinary(3)])}), spaces.Box(-1, 2, (2,)))
    assert Spaces.from_tree(original.to_tree()) == original
    assert original != original._replace(action=read_spaces(ANY, spaces.Box(-1, 3, (2,))).action)
