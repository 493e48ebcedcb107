"""Environments to record, and ways to play them and to read videos back."""

import os
from pathlib import Path

import av
import gymnasium
import numpy as np

from support.envs import Counter

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]


class Painted(Counter):
    """Each episode has a flat colour of its own. With `shaded`, a frame is grey: 50 for each step taken."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(self, length=3, shape=(31, 33, 3), shaded=False, render_mode="rgb_array"):
        super().__init__(length)
        self.render_mode, self.shaded, self.episodes = render_mode, shaded, 0
        self.canvas = np.zeros(shape, np.uint8)

    def reset(self, **kwargs):
        self.episodes += 1
        return super().reset(**kwargs)

    def render(self):
        self.canvas[..., :3] = 50 * self.shown[0] if self.shaded else COLOURS[(self.episodes - 1) % 3]
        return self.canvas


class Sketched(gymnasium.Wrapper):
    """CartPole with a quick renderer, which kills its process after `crash_at` steps."""

    def __init__(self, crash_at=None, modes=("rgb_array",)):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.crash_at, self.metadata = crash_at, {"render_modes": modes}

    def render(self):
        if self.get_wrapper_attr("_elapsed_steps") == self.crash_at:
            os._exit(9)
        return np.zeros((8, 8, 3), np.uint8)


def frames(path):
    with av.open(str(path)) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)], int)


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def play(env, episodes):
    """Returns the last step's info."""
    for _ in range(episodes):
        env.reset()
        while not any((result := env.step(0))[2:-1]):
            pass
    return result[-1]
