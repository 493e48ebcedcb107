"""The step buffers' fixtures."""

import numpy as np

from pathrl.replay.steps import Batch


def image(position):
    frames = np.zeros((4, 84, 84), int)
    frames[:3], frames[3, np.arange(84), np.arange(84)] = position, position
    return frames


class Corridor:
    """Four values, and no spaces. Action 1 moves right, and reaching `size` pays 1."""

    def __init__(self, size, array_state=False):
        self.size, self.array_state = size, array_state

    def show(self):
        return image(self.position) if self.array_state else np.float32([self.position])

    def reset(self, state=0):
        self.position = state
        return self.show()

    def step(self, action):
        if self.position == self.size:
            raise ValueError("stepped after the end")
        self.position = self.position + 1 if action == 1 else max(self.position - 1, 0)
        done = self.position == self.size
        return self.show(), int(done), done, {"key": 1, "env": self} if action == 1 else {}


def go_right(batch, state):
    return Batch(act=np.ones(len(batch.obs)), state=np.zeros((len(batch.obs), 2)) if state is None else state + 1)
