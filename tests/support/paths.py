import numpy as np

from pathrl.replay.replay_buffer import ReplayBuffer
from pathrl.replay.trajectory import Path, Trajectory


def get_random_trajectory(max_time_step, obs_shape=(2, 2)):
    """n time steps, whose stored rewards are 1, 2, ..., n - 1."""
    generator, trajectory = np.random.default_rng(max_time_step), Trajectory()
    for i in range(max_time_step):
        trajectory.add_time_step(
            observation=generator.uniform(size=obs_shape),
            action=generator.integers(10),
            raw_reward=float(i),
            processed_reward=float(i),
            done=i == max_time_step - 1,
            info={ReplayBuffer.LOGPS_KEY_TRAJ: generator.uniform(-10, 0)},
        )
    return trajectory


def filled(buffer_size, *states, obs_shape=(2, 2)):
    buffer = ReplayBuffer(buffer_size, seed=0)
    for count in states:
        buffer.store(get_random_trajectory(count, obs_shape))
    return buffer


def random_path(steps, terminated=False, features=4, seed=0):
    generator = np.random.default_rng([seed, steps])
    return Path(
        generator.normal(size=(steps + 1, features)).astype(np.float32),
        generator.integers(2, size=steps, dtype=np.int32),
        generator.normal(size=steps).astype(np.float32),
        terminated,
    )
