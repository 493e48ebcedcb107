"""Tells HDF5 files apart, pathrl's saved stores among them, and opens their arrays without reading them."""

import itertools
import json
from collections.abc import Iterator, Mapping

import h5py
import numpy as np

from ....utils.errors import InputError
from ....utils.trees import Tree, tree_equal, tree_map, tree_take
from ... import replay_buffer
from ...steps import buffer as step_buffer
from ...steps.batch import Batch
from ...storage.hdf5 import member, require_stored
from ...trajectory import Path
from ..columns import require_room
from ..dataset import Dataset
from ..episodes import join
from .flat import read_flat
from .recordings import RECORDING_FORMAT, read_recording
from .robomimic import is_demonstration, read_robomimic

# Groups can hold each other, and then a small file has no end of members.
_MOST_MEMBERS = 10_000


class Arrays(Mapping[str, Tree]):
    """A group's members by name: a dataset, or a dict of them for a group. Only what is asked for is opened."""

    def __init__(self, group: h5py.Group) -> None:
        self._group = group

    def __contains__(self, name: object) -> bool:
        """Looking for `infos/x` follows no link called `infos`, since that could open another file."""
        links, parent = self._group.id.links, str(name).rpartition("/")[0]
        if parent and not (
            parent in self
            and links.get_info(parent.encode()).type == h5py.h5l.TYPE_HARD
            and isinstance(self._group[parent], h5py.Group)
        ):
            return False
        return links.exists(str(name).encode())

    def __getitem__(self, name: str) -> Tree:
        if name not in self:
            raise KeyError(name)
        opened = itertools.count()

        def read(node: h5py.Group | h5py.Dataset) -> Tree:
            if next(opened) > _MOST_MEMBERS:
                raise ValueError(f"{name} holds more than {_MOST_MEMBERS:,} arrays")
            if not isinstance(node, h5py.Dataset):
                return {key: read(member(node, key)) for key in node}
            require_room(node)
            require_stored(node)
            return node

        return read(member(self._group, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._group)

    def __len__(self) -> int:
        return len(self._group)


def read_hdf5(source: str, limit: int | None) -> Dataset:
    with h5py.File(source, "r") as file:
        arrays, header = Arrays(file), json.loads(file.attrs.get("pathrl", "{}"))
        if header.get("format") == RECORDING_FORMAT.name:
            return read_recording(arrays, header, source)
        if header:
            return read_buffer(header.get("format"), source)
        if "episode_0" in arrays:
            raise InputError("it holds Minari episodes, but no metadata.json lies beside it; copy the whole directory")
        if "num_episodes" in arrays and "rewards_0" in arrays:
            return Dataset(join(_d3rlpy_2_paths(arrays), finals_optional=True), "d3rlpy", source)
        if "data" in arrays and isinstance(data := member(file, "data"), h5py.Group):
            demos = {name: Arrays(member(data, name)) for name in filter(is_demonstration, data)}
            if demos:
                return read_robomimic(demos, source)
        return read_flat(arrays, source, limit)


def _d3rlpy_2_paths(arrays: Arrays) -> Iterator[Path]:
    """Each episode has arrays of its own, and a tuple observation has one for each part."""

    def column(name: str) -> Tree:
        parts = itertools.takewhile(arrays.__contains__, (f"{name}_{part}" for part in itertools.count()))
        return tuple(arrays[part] for part in parts) or arrays[name]

    for index in range(int(arrays["num_episodes"][()])):
        columns = tuple(column(f"{key}_{index}") for key in ("observations", "actions", "rewards", "terminated"))
        require_room(columns)
        yield Path(*tree_map(np.asarray, columns))


def check_members(source: str) -> int:
    """How many groups are at the top of a file that another library is to read, if it is safe to hand over."""
    with h5py.File(source, "r") as file:
        names: list[bytes] = []
        file.id.links.visit(names.append)
        members = (member(file, name.decode()) for name in names)
        shapes = [(node.shape or (), node.dtype) for node in members if isinstance(node, h5py.Dataset)]
    require_room(*(np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in shapes))
    return sum(b"/" not in name for name in names)


def read_buffer(format_name: object, source: str) -> Dataset:
    """Its whole episodes, oldest first."""
    if format_name == replay_buffer.FILE_FORMAT.name:
        return Dataset(join(replay_buffer.ReplayBuffer.load(source).paths()), "path buffer", source)
    if format_name == step_buffer.FILE_FORMAT.name:
        paths = _step_paths(step_buffer.ReplayBuffer.load_hdf5(source))
        return Dataset(join(paths, finals_optional=True), "step buffer", source)
    raise InputError(f"it is a {format_name!r} file, which knows no episodes; give a path buffer or a step buffer")


def _step_paths(buffer: step_buffer.ReplayBuffer) -> Iterator[Path]:
    """Without the repeated observation that stands in for a final one which the buffer was never given."""
    following = buffer[:1].obs_next if len(buffer) else None
    stored = not (buffer.options["ignore_obs_next"] or (isinstance(following, Batch) and not vars(following)))
    for path in buffer.paths():
        stands_in = not stored and tree_equal(tree_take(path.observations, -1), tree_take(path.observations, -2))
        yield path._replace(observations=tree_take(path.observations, slice(-1))) if stands_in else path
