import numpy as np
import pytest

from pathrl.replay.trajectory import TimeStep, Trajectory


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
