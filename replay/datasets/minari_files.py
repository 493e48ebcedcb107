"""Minari's datasets, read and written through its own storage classes."""

import contextlib
import itertools
import json
import os
import pathlib
import re
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...envs.spaces import ArraySpace, read_spaces
from ...utils.errors import InputError
from ...utils.files import read_json
from ...utils.imports import import_extra, missing_extra
from ..trajectory import Path
from .dataset import Dataset
from .joining import join

_METADATA, _MAIN_FILE = "metadata.json", "main_data.hdf5"
_MAX_METADATA_BYTES = 64 << 20  # it spells out both bounds of every pixel
_ID = re.compile(r"(?:[-\w]+/)*[-\w]+-v\d+")
_SPACES = ("observation_space", "action_space")
_WRITER = "pathrl"


def find_minari(path: pathlib.Path) -> pathlib.Path | None:
    """The data folder, from the dataset's directory, that folder, a file in it, or the id of a local dataset."""
    if not path.exists() and _ID.fullmatch(path.as_posix()):
        if not (_root() / path).exists():
            raise InputError(
                f"there is no such file, and no such Minari dataset in {_root()}; check the path, or run: "
                f"minari download {path}"
            )
        path = _root() / path
    folders = [path.parent] if path.name in (_METADATA, _MAIN_FILE) and path.is_file() else [path / "data", path]
    return next((folder for folder in folders if (folder / _METADATA).is_file()), None)


def _root() -> pathlib.Path:
    """Minari's own function for this creates the directory."""
    return pathlib.Path(os.environ.get("MINARI_DATASETS_PATH") or pathlib.Path.home() / ".minari" / "datasets")


def _minari() -> Any:
    return import_extra("minari", "a Minari dataset", "minari")


@contextlib.contextmanager
def _storage_imports() -> Iterator[None]:
    """Minari imports pyarrow and Pillow only once a storage needs them."""
    try:
        yield
    except ImportError as error:
        raise missing_extra("a Minari dataset", "minari") from error


def read_minari(folder: pathlib.Path, source: str) -> Dataset:
    metadata = read_json(folder / _METADATA, _MAX_METADATA_BYTES)
    # Without them, Minari would import and run whatever the file names as its environment.
    if not all(isinstance(metadata.get(key), str) for key in _SPACES):
        raise InputError(
            f"its {_METADATA} lacks observation_space or action_space, and making its environment to find them "
            "could run any code; if you trust it, save it again with Minari 0.5 or later"
        )
    _check_claims(metadata, folder)
    with _storage_imports():
        storage = _minari().dataset.minari_storage.MinariStorage.read(folder)
    spaces = read_spaces(storage.observation_space, storage.action_space)
    env_id = json.loads(metadata.get("env_spec") or "{}").get("id") or metadata.get("env_id")
    dataset = Dataset(join(_paths(storage), finals_optional=True), "minari", source, spaces, env_id and str(env_id))
    # Minari takes each Arrow batch for an episode, so it misreads one that is longer than a batch.
    read = dataset.num_steps + dataset.dropped_rows
    if metadata["data_format"] != "hdf5" and read != storage.total_steps:
        raise InputError(f"Minari read {read:,} of its {storage.total_steps:,} steps; write it with data_format='hdf5'")
    return dataset


def _check_claims(metadata: dict[str, Any], folder: pathlib.Path) -> None:
    """Minari allocates whatever a dataset declares, and follows its links."""

    def check_size(space: dict[str, Any]) -> dict[str, Any]:
        shape = {"Box": space.get("shape"), "MultiBinary": space.get("n")}.get(str(space.get("type")), ())
        if np.array(shape, float).prod() > _MAX_METADATA_BYTES:
            raise InputError(f"its {_METADATA} declares a space of shape {shape}, which is too large; correct it")
        return space

    for key in _SPACES:
        json.loads(metadata[key], object_hook=check_size)
    if metadata.get("data_format") == "hdf5":
        from .hdf5_files import check_members  # h5py is slow to import

        held = check_members(str(folder / _MAIN_FILE))
    else:
        held = sum(entry.is_dir() for entry in folder.iterdir())
    if metadata["total_episodes"] > held:
        raise InputError(f"its {_METADATA} counts {metadata['total_episodes']:,} episodes of {held:,}; copy it again")


def _paths(storage: Any) -> Iterator[Path]:
    for episode in storage.get_episodes(range(storage.total_episodes)):
        terminated = np.asarray(episode["terminations"])[-1:].any()
        yield Path(episode["observations"], episode["actions"], episode["rewards"], bool(terminated))


def check_directory(path: pathlib.Path) -> None:
    """InputError unless a dataset can go at `path`: it is free, empty, or holds only one that pathrl wrote."""
    _minari()
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    held = {entry.relative_to(path).as_posix() for entry in itertools.islice(path.rglob("*"), 4)}
    with contextlib.suppress(InputError, AttributeError):
        ours = held == {"data", f"data/{_METADATA}", f"data/{_MAIN_FILE}"}
        if ours and read_json(path / "data" / _METADATA, _MAX_METADATA_BYTES).get("written_by") == _WRITER:
            return
    raise InputError(f"{path} holds something other than a Minari dataset from pathrl; choose a new directory")


def write_minari(dataset: Dataset, path: pathlib.Path) -> None:
    """The data folder is built under a hidden name, and renamed once it is whole."""
    minari, path = _minari(), path.resolve()
    spaces = [_gymnasium_space(space) for space in dataset.spaces]
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch, _storage_imports():
        folder = pathlib.Path(scratch) / "data"
        storage = minari.dataset.minari_storage.MinariStorage.new(folder, *spaces, jpeg_encoding=False)
        storage.update_episodes(_episode(minari, each) for each in dataset)
        facts = {"dataset_id": _dataset_id(path), "minari_version": minari.__version__, "written_by": _WRITER}
        storage.update_metadata(facts | _environment(dataset.env_id))
        for name in (_METADATA, _MAIN_FILE):
            with (folder / name).open("rb") as file:
                os.fsync(file.fileno())
        path.mkdir(exist_ok=True)
        if (path / "data").exists():
            (path / "data").rename(folder.with_name("replaced"))
        folder.rename(path / "data")


def _episode(minari: Any, path: Path) -> Any:
    last = np.arange(len(path.rewards)) == len(path.rewards) - 1
    return minari.data_collector.EpisodeBuffer(
        observations=path.observations,
        actions=path.actions,
        rewards=path.rewards,
        terminations=last & path.terminated,
        truncations=last & (not path.terminated),
        infos={},
    )


def _dataset_id(path: pathlib.Path) -> str:
    """Minari lists a dataset only if its id is its place under the root, and wants a version in every id."""
    root = _root().resolve()
    name = path.relative_to(root).as_posix() if root in path.parents else path.name
    return name if _ID.fullmatch(name) else re.sub(r"[^-\w]", "_", path.name) + "-v0"


def _environment(env_id: str | None) -> dict[str, str]:
    """With the spec of an environment that is registered already, so that `recover_environment` works."""
    import gymnasium

    facts = {"env_id": env_id} if env_id else {}
    with contextlib.suppress(KeyError, TypeError, ValueError):  # a spec that holds a function has no JSON
        facts["env_spec"] = gymnasium.registry[env_id or ""].to_json()
    return facts


def _gymnasium_space(space: Any) -> Any:
    from gymnasium import spaces

    if isinstance(space, dict):
        if odd := [key for key in space if not isinstance(key, str) or "/" in key or key in ("", ".")]:
            raise InputError(f"Minari cannot store the observation key {odd[0]!r}; rename it, or use the d4rl format")
        return spaces.Dict({key: _gymnasium_space(part) for key, part in space.items()})
    if not isinstance(space, ArraySpace):
        return spaces.Tuple([_gymnasium_space(part) for part in space])
    if not space.discrete:
        return spaces.Box(space.low, space.high, space.shape, space.dtype.type)
    if not space.shape:
        return spaces.Discrete(int(space.choices[0]), start=int(space.low))
    return spaces.MultiDiscrete(space.choices.reshape(space.shape), space.dtype.type, start=space.low)
