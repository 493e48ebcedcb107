"""Which keys of a Dict observation a network sees."""

from collections.abc import Sequence

from ...envs.spaces.base import Spaces
from ...utils.errors import InputError, suggest
from .policy import seen_space

# Each key that no deployed policy will have, and the key beside it that shows the convention to be in use.
_PRIVILEGED = {"privileged_state": None, "critic": "actor"}


def checked_keys(name: str, spaces: Spaces, given: Sequence[str] | None) -> tuple[str, ...] | None:
    """As `Policy` takes them, from the setting of that `name`."""
    if not given:
        return None
    if not isinstance(space := seen_space(spaces), dict):
        raise InputError(f"{name}={','.join(given)} needs a Dict observation, and this one is {space}; leave it out")
    for key in given:
        if key not in space:
            fix = suggest(key, space, f"choose from {', '.join(space)}")
            raise InputError(f"{name} has {key!r}, which the observation lacks; {fix}")
    return None if space.keys() == {*given} else tuple(sorted({*given}))


def actor_keys(spaces: Spaces, given: Sequence[str] | None) -> tuple[str, ...] | None:
    if given is None and isinstance(space := seen_space(spaces), dict):
        hidden = [key for key, beside in _PRIVILEGED.items() if beside is None or beside in space]
        given = [key for key in space if key not in hidden]
    return checked_keys("agent.actor_keys", spaces, given)
