"""Domain randomisation: each episode of a compiled environment gets parameters of its own."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from ...utils.arrays import Array
from ...utils.references import Reference
from ...utils.seeding import BLANK_KEY
from .pure import PureEnv


class Randomizer(Reference):
    key = "domain_randomization"
    expected = "a function from a key to a dict of keywords, or for Brax and Playground one of their randomisers"


class Randomized(NamedTuple):
    """What a factory gives in place of `env`."""

    env: Any
    randomizer: Randomizer


def randomized(env: PureEnv, draw: Callable[[Array], Mapping[str, Any]], blame: Randomizer) -> PureEnv:
    """`env`, whose `reset` and `step` are given the keywords that `draw(key)` gives once for each episode."""
    with blame.calling():
        dict(jax.eval_shape(draw, BLANK_KEY))

    def reset(key: Array) -> tuple[Any, ...]:
        key, other = jax.random.split(key)
        state, *rest = env.reset(key, **(drawn := dict(draw(other))))
        return (state, drawn), *rest

    def step(key: Array, state: Any, action: Any) -> tuple[Any, ...]:
        after, *rest = env.step(key, state[0], action, **state[1])
        return (after, state[1]), *rest

    return dataclasses.replace(env, reset=reset, step=step)
