"""A sweep's members: their settings, their names, and which of them can share a program."""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax

from ...configs import Config
from ...configs._schema import HISTORY_KEYS, as_json, setting_text, value_at, with_overrides
from ...utils.errors import InputError
from .syntax import MAX_MEMBERS, require_few_members

_LONGEST_NAME = 120


class Member(NamedTuple):
    """One run. `settings` holds the swept keys as the config reads them, and `name` is its directory's.

    `program` is the same for members that differ only in seed and traced values.
    """

    name: str
    settings: dict[str, Any]
    config: Config
    program: str

    @classmethod
    def of(cls, base: Config, overrides: Mapping[str, Any]) -> "Member":
        config = with_overrides(base, overrides)
        values = as_json(config)
        settings = {key: value_at(values, key) for key in sorted(overrides, key=lambda key: (key == "seed", key))}
        return cls(_name(settings), settings, config, _program_key(config))

    @property
    def cores(self) -> int:
        return max(min(self.config.fixed_workers, self.config.num_envs), 1)

    def with_config(self, config: Config) -> "Member":
        return self if config is self.config else self._replace(config=config, program=_program_key(config))


def _program_key(config: Config) -> str:
    agent = vars(jax.tree.map(lambda _: "traced", config.agent))
    static = dataclasses.asdict(config) | dict.fromkeys(["seed", *HISTORY_KEYS]) | {"agent": agent}
    return json.dumps(static, sort_keys=True)


def _listed_values(key: str, values: Any) -> list[Any]:
    if not isinstance(key, str) or isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{key!r}: {values!r} is not allowed; give a key and a list, such as 'seed': [0, 1]")
    listed = list(itertools.islice(values, MAX_MEMBERS + 1))
    if not listed:
        raise InputError(f"{key} has no values; give it at least one")
    return listed


def grid_members(base: Config, grid: Mapping[str, Iterable[Any]]) -> list[Member]:
    """Every combination, each checked as a config. Seeds change fastest."""
    if not isinstance(grid, Mapping) or not grid:
        raise InputError(f"grid={grid!r} is not allowed; give keys and their values, such as {{'seed': range(5)}}")
    axes = {key: _listed_values(key, grid[key]) for key in sorted(grid, key=lambda key: key == "seed")}
    require_few_members(math.prod(map(len, axes.values())))
    members: dict[str, Member] = {}
    for values in itertools.product(*axes.values()):
        member = Member.of(base, dict(zip(axes, values, strict=True)))
        if members.setdefault(member.name, member) is not member:
            raise InputError(f"the sweep has {member.name} twice; list each value once")
    return list(members.values())


def _name(settings: Mapping[str, Any]) -> str:
    """Decided by the values alone, so that a sweep can grow. A digest tells apart values that had to be tidied."""
    texts = [text for key, value in settings.items() for text in (key, setting_text(value))]
    tidy = [re.sub(r"[^A-Za-z0-9.,+_-]+", "-", text) for text in texts]
    name = "_".join(f"{key}={value}" for key, value in zip(tidy[::2], tidy[1::2], strict=True))
    if tidy == texts and len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]
    return f"{name[:_LONGEST_NAME]}_{digest}"
