"""Tasks with known answers, written once for NumPy and JAX so that both drivers can play them."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from pathrl import PureEnv

STEPS = 4


class Orchestra:
    """Each part of the action should follow a cue of 0 or 1. Option 2 of `lead` would pay best, but is never allowed,
    and neither is the cue's own option of the first `pair`. Taking either pays NaN, which stops a run."""

    def __init__(self, numbers):
        parts = {"lead": spaces.Discrete(3, start=5), "pair": spaces.MultiDiscrete([[2, 2]], start=[[0, -1]])}
        parts["rest"] = spaces.Tuple([spaces.MultiBinary(1), *[spaces.Box(10, 20, ())] * numbers])
        self.action_space = spaces.Dict(parts)
        self.observation_space = spaces.Dict({"cue": spaces.Discrete(2), "action_mask": spaces.MultiBinary(9)})

    def show(self, xp, cue, steps):
        return {"cue": cue, "action_mask": xp.array([1, 1, 0, cue, 1 - cue, 1, 1, 1, 1], np.int8)}

    def pay(self, xp, cue, steps, action):
        lead, pair, (bit, *number) = action["lead"] - 5, action["pair"][0], action["rest"]
        right = 1.0 * (lead == cue) + (pair[1] == cue - 1) + (bit[0] != cue)
        right += sum(1 - abs(x - 12 - 6 * cue) / 5 for x in number)
        return xp.where((lead == 2) | (pair[0] == cue), np.nan, right)

    def following(self, cue, steps, coin):
        return coin, steps + 1


class Delayed:
    """Shows its cue only on the first step, and pays 1 for repeating it on the last."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(-1, 1, (1,))

    def show(self, xp, cue, steps):
        return xp.array([(2 * cue - 1) * (steps == 0)], np.float32)

    def pay(self, xp, cue, steps, action):
        return 1.0 * ((action == cue) & (steps == STEPS - 1))

    def following(self, cue, steps, coin):
        return cue, steps + 1 + coin * (steps == 0)  # episodes differ in length, so some are open at any update


class OnHost(gymnasium.Env):
    def __init__(self, puzzle):
        self.puzzle, self.action_space, self.observation_space = puzzle, puzzle.action_space, puzzle.observation_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.puzzle.show(np, self.cue, 0), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(self.puzzle.pay(np, self.cue, self.steps, action))
        self.cue, self.steps = self.puzzle.following(self.cue, self.steps, int(self.np_random.integers(2)))
        return self.puzzle.show(np, self.cue, self.steps), reward, self.steps == STEPS, False, {}


def orchestra():
    return OnHost(Orchestra(numbers=True))


def compiled(puzzle):
    def reset(key):
        cue = jnp.int32(jax.random.bernoulli(key))
        return (cue, 0), puzzle.show(jnp, cue, 0)

    def step(key, state, action):
        reward = puzzle.pay(jnp, *state, action)
        state = puzzle.following(*state, jnp.int32(jax.random.bernoulli(key)))
        return state, puzzle.show(jnp, *state), reward, state[1] == STEPS, False

    both = {"observation_space": puzzle.observation_space, "action_space": puzzle.action_space}
    return PureEnv(reset=reset, step=step, time_limit=STEPS, **both)
