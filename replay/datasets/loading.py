"""Recognises a dataset by its content or its type."""

import numbers
import os
import pathlib
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

from ...utils.errors import InputError, one_line
from ...utils.io.files import first_bytes
from ...utils.system.imports import import_extra
from .dataset import Dataset
from .formats.minari import find_minari, read_minari
from .formats.npz import read_npz

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The signature follows the user block, if there is one.
_HDF5_OFFSETS = (0, 512, 1024, 2048, 4096)
_OTHER_FILES = {
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"): "a pickle, which can run code; save its arrays as HDF5 or .npz",
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed; unpack it first",
    (b"\x93NUMPY",): "a single array; save observations, actions, rewards and terminals together with numpy.savez",
    (b"ARROW1", b"\xd0\xcf\x11\xe0"): "an Arrow or Excel table; export it as Parquet or CSV",
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the data with: git lfs pull",
}
# What h5py, zipfile, NumPy and Minari raise on a damaged file.
_DAMAGE = (
    *(OSError, EOFError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError),
    *(AssertionError, MemoryError, zipfile.BadZipFile, zlib.error),
)


def load_dataset(path: Any, *, max_episode_steps: int | None = None, decimal: str | None = None) -> Dataset:
    """Reads logged episodes. Nothing is downloaded, unpickled or imported on the file's word.

    Args:
        path: D4RL, d3rlpy or robomimic HDF5; OGBench, Stable-Baselines or imitation .npz; one of pathrl's recordings or
            saved buffers; a CSV or Parquet file of steps; a LeRobot or Minari directory, or a local Minari id. Or
            the data itself: a dict of arrays, which the dataset may share, a DataFrame or an Arrow table.
        max_episode_steps: the environment's step limit, used only where the file does not tell a timeout from a
            termination.
        decimal: a CSV's decimal mark, "." or ",". It is needed only if every cell could have either, as `1.250` can.

    Returns:
        A `Dataset`.

    Examples:
        >>> import pathlib
        >>> from pathrl.replay.datasets import load_dataset
        >>> rows = ["obs_0,action,reward,terminated", "0.1,1,1,0", "0.2,0,2,1"]
        >>> _ = pathlib.Path("log.csv").write_text("\\n".join(rows))
        >>> load_dataset("log.csv").returns.tolist()
        [3.0]
        >>> load_dataset({"s": [0.1, 0.2], "a": [1, 0], "r": [1, 2], "terminated": [0, 1], "episode": [7, 7]})
        Dataset(table: 1 episodes, 1 terminated, 2 steps, 0 rows dropped, mean return 3)
    """
    in_memory = isinstance(path, Mapping) or hasattr(path, "__arrow_c_stream__")
    if not in_memory and not (isinstance(path, str | os.PathLike) and os.fspath(path)):
        given = repr(path) if isinstance(path, str | numbers.Number | None) else f"a {type(path).__name__}"
        raise InputError(f"the dataset must be a path, a Minari id, a dict of arrays or a DataFrame, not {given}")
    source, limit = f"the {type(path).__name__}" if in_memory else os.fspath(path), max_episode_steps
    if limit is not None:
        if isinstance(limit, bool) or not (isinstance(limit, numbers.Real) and 1 <= limit < 2**62 and limit % 1 == 0):
            raise InputError(f"max_episode_steps must be a positive whole number or None, not {limit!r}")
        limit = int(limit)
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.', ',' or None, not {decimal!r}")
    try:
        if in_memory:
            dataset = _read_object(path, source, limit)
            dataset.source = ""
            return dataset
        return _read(os.path.expanduser(source), limit, decimal)  # noqa: PTH111 (Path would respell the name)
    except InputError as error:
        named = source in str(error).partition(";")[0].split()
        raise InputError(str(error) if named else f"cannot load {source}: {error}") from error.__cause__
    except _DAMAGE as error:
        raise InputError(f"cannot load {source} ({one_line(error)}); check that the file is whole") from error


def _read_object(given: Any, name: str, limit: int | None) -> Dataset:
    from .formats import tables  # pandas is slow to import

    if isinstance(given, Mapping):
        return tables.read_mapping(given, name, limit)
    if isinstance(given, tables.pd.DataFrame):
        return tables.read_frame(given, name, limit)
    return _parquet().read_arrow(given, name, limit)


def _parquet() -> Any:
    import_extra("pyarrow", "reading Parquet or Arrow", "parquet")
    from .formats import parquet

    return parquet


def _read(source: str, limit: int | None, decimal: str | None) -> Dataset:
    path = pathlib.Path(source)
    if folder := find_minari(path):
        return read_minari(folder, source)
    if (path / "checkpoints").is_dir():
        raise InputError("it holds a policy, not its episodes; write those with: pathrl record")
    if (info := path / "meta" / "info.json").is_file():
        return _parquet().read_parquet([*path.glob("data/**/*.parquet")], info, source, limit)
    if files := [*path.glob("*.parquet")]:
        return _parquet().read_parquet(files, None, source, limit)
    if path.is_dir():
        raise InputError(
            "it is a directory with no Minari data/metadata.json, LeRobot meta/info.json or Parquet files; name a file"
        )
    if not path.is_file():
        raise InputError(f"{'it is not a regular file' if path.exists() else 'there is no such file'}; check the path")
    start = first_bytes(path, _HDF5_OFFSETS[-1] + len(_HDF5_SIGNATURE))
    if any(start.startswith(_HDF5_SIGNATURE, offset) for offset in _HDF5_OFFSETS):
        from .formats.hdf5 import read_hdf5  # h5py is slow to import

        return read_hdf5(source, limit)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return read_npz(source, limit)
    if start.startswith(b"PAR1"):
        return _parquet().read_parquet([path], None, source, limit)
    if not start:
        raise InputError("the file is empty; check the path")
    for signature, advice in _OTHER_FILES.items():
        if start.startswith(signature):
            raise InputError(f"it is {advice}")
    from .formats.csv import read_csv  # pandas is slow to import

    return read_csv(source, limit, decimal)
