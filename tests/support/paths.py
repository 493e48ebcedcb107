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


class RingModel:
    """A path buffer as a plain list of `(path, slots)`: a path is gone once any of its slots is written again."""

    def __init__(self, size):
        self.size, self.head, self.entries = size, 0, []

    def take_slots(self, count):
        slots = [(self.head + i) % self.size for i in range(count)]
        self.entries = [(path, where) for path, where in self.entries if not set(where) & set(slots)]
        self.head = (self.head + count) % self.size
        return slots

    def store(self, path, earlier_slots=()):
        slots = [*earlier_slots, *self.take_slots(len(path.rewards) + 1 - len(earlier_slots))]
        self.entries.append((path, slots))

    @property
    def paths(self):
        return [path for path, _ in self.entries]


def batch_paths(batch):
    """The paths of a `PathBatch` row by row, as lists of observations, actions and rewards, and `terminated`."""
    found = []
    for row in range(len(batch.mask)):
        begin = 0
        for t in np.flatnonzero((batch.mask[row] != 0) & (batch.terminated[row] | batch.truncated[row])):
            assert batch.mask[row, begin : t + 1].all()
            observations, actions, rewards = (np.asarray(x)[row, begin : t + 1].tolist() for x in batch[:3])
            final = [] if batch.terminated[row, t] else [np.asarray(batch.final_observations)[row, t].tolist()]
            found.append((observations + final, actions, rewards, bool(batch.terminated[row, t])))
            begin = t + 1
        assert not batch.mask[row, begin:].any()
    return found
