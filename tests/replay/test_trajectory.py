import numpy as np
import pytest

from pathrl.replay.trajectory import Path, TimeStep, Trajectory


def test_arrays_leave_out_the_last_action_and_the_first_reward():
    trajectory = Trajectory()
    trajectory.add_time_step(observation=[0, 0])
    for t in (1, 2):
        trajectory.change_last_time_step(action=10 + t, info={"logp": -t})
        trajectory.add_time_step(observation=[t, t], raw_reward=10 * t, processed_reward=t, done=t == 2)
    observations, actions, rewards, raw_rewards, info = trajectory.as_numpy
    assert observations.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert (actions.tolist(), rewards.tolist(), raw_rewards.tolist()) == ([11, 12], [1, 2], [10, 20])
    assert info["logp"].tolist() == [-1, -2]
    assert (trajectory.reward, trajectory.done, trajectory.num_time_steps) == ((30, 3), True, 3)


def test_an_empty_trajectory():
    trajectory = Trajectory()
    assert (trajectory.is_active, trajectory.done, trajectory.info_np, trajectory.reward) == (
        False,
        False,
        None,
        (0, 0),
    )
    with pytest.raises(ValueError, match="empty"):
        trajectory.change_last_time_step(done=True)


def test_time_steps_are_immutable():
    assert tuple(TimeStep()) == (None, False, None, None, None, None, False)
    with pytest.raises(AttributeError):
        TimeStep().done = True


def test_what_is_added_is_copied():
    trajectory, reused = Trajectory(), np.zeros(1)
    for value in (1, 2):
        reused[0] = value
        trajectory.add_time_step(observation={"x": reused})
    assert trajectory.observations_np["x"].tolist() == [[1], [2]]


def test_a_path_has_the_length_and_the_slices_of_its_steps():
    path = Path({"x": np.arange(7)}, np.arange(6), np.arange(6.0), True, logps=-np.arange(6.0))
    part = path[2:4]
    assert (len(path), len(part), len(path[4:2]), len(path[-2:99])) == (6, 2, 0, 2)
    assert (part.observations["x"].tolist(), part.actions.tolist(), part.logps.tolist()) == (
        [2, 3, 4],
        [2, 3],
        [-2, -3],
    )
    assert (part.terminated, path[2:].terminated, path._replace(terminated=False)[2:].terminated) == (
        False,
        True,
        False,
    )
    for index in (0, slice(0, 4, 2)):
        with pytest.raises(TypeError, match="takes a slice of consecutive steps"):
            path[index]
