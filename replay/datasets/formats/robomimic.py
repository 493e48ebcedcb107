"""Reads robomimic's HDF5, which has a group `data/demo_N` for each demonstration."""

import re
import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from ....utils.errors import InputError
from ....utils.trees import Tree, tree_map
from ...trajectory import Path
from ..columns import require_room
from ..dataset import Dataset
from ..episodes import join
from .flat import NO_REWARDS


def is_demonstration(name: str) -> bool:
    return bool(re.fullmatch(r"demo_\d+", name))


def read_robomimic(demos: Mapping[str, Mapping[str, Tree]], source: str) -> Dataset:
    """`dones` marks successes, last steps or both. So where rewards are just 0 or 1, an end with 0 is a timeout."""
    groups = [demos[name] for name in sorted(demos, key=lambda name: int(name.removeprefix("demo_")))]
    if not all("obs" in group and "actions" in group for group in groups):
        raise InputError(
            "its demonstrations lack obs or actions; extract them with robomimic's dataset_states_to_obs.py"
        )
    paid = [np.unique(group["rewards"]) for group in groups if "rewards" in group]
    if not paid:
        warnings.warn(NO_REWARDS.format(source), stacklevel=2)
    sparse = bool(paid) and np.unique(np.concatenate(paid)).tolist() == [0, 1]

    def paths() -> Iterator[Path]:
        for group in groups:
            require_room(columns := (group["obs"], group["actions"]))
            observations, actions = tree_map(np.asarray, columns)
            rewards = np.asarray(group["rewards"]) if paid else np.zeros(len(actions), np.float32)
            if "next_obs" in group:
                observations = tree_map(
                    lambda x, later: np.concatenate([x, later[-1:]]), observations, group["next_obs"]
                )
            done = "dones" in group and group["dones"][-1:].any()
            yield Path(observations, actions, rewards, bool(done and (not sparse or rewards[-1:].any())))

    return Dataset(join(paths(), finals_optional=True), "robomimic", source)
