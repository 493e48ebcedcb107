"""Values that change over a run."""

import math
from typing import Literal, TypeAlias

from .arrays import Array, namespace

Schedule: TypeAlias = Literal["constant", "linear", "cosine"]


def decay(schedule: Schedule, fraction: Array, final: Array = 0.0) -> Array:
    """A factor that goes from 1 to `final` as `fraction` goes from 0 to 1, and then stays there."""
    if schedule == "constant":
        return 1.0
    xp = namespace(fraction)
    fraction = xp.minimum(fraction, 1.0)
    remaining = 1 - fraction if schedule == "linear" else (1 + xp.cos(math.pi * fraction)) / 2
    return final + (1 - final) * remaining
