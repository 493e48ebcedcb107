"""Reads Parquet files, LeRobot's folders of them, and tables that speak Arrow."""

import pathlib
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from ....utils.errors import InputError
from ....utils.io.files import read_json
from ....utils.trees import Tree
from ..dataset import Dataset
from .tables import BLOCK_ROWS, as_column, read_table

_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType
_MOST_INFO_BYTES = 1 << 24


def read_parquet(files: Sequence[pathlib.Path], info: pathlib.Path | None, source: str, limit: int | None) -> Dataset:
    """The files' rows follow each other in the order of their numbers. `info` is LeRobot's, if the layout is."""
    files = sorted(files, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
    if not files:
        raise InputError("it has no Parquet files under data/; copy the whole directory")
    features = read_json(info, _MOST_INFO_BYTES)["features"] if info else {}
    pictures = [name for name, feature in features.items() if feature["dtype"] in ("image", "video")]
    if pictures:
        warnings.warn(f"the cameras of {source} are left out: {', '.join(pictures)}", stacklevel=2)

    def blocks(names: Sequence[str]) -> Iterator[dict[str, Tree]]:
        for path in files:
            with pa.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                if missing := set(names) - set(file.schema_arrow.names):
                    raise InputError(f"{path} has no column {min(missing)!r}; give every file the same ones")
                yield from _columns(file.iter_batches(BLOCK_ROWS, columns=names, use_threads=False), names)

    names = [name for name in pa.parquet.read_schema(files[0]).names if name not in pictures]
    return read_table(names, blocks, "lerobot" if info else "parquet", source, limit)


def read_arrow(given: Any, source: str, limit: int | None) -> Dataset:
    table = pa.table(given)
    return read_table(
        table.column_names, lambda names: _columns(table.to_batches(BLOCK_ROWS), names), "table", source, limit
    )


def _columns(batches: Iterable[pa.RecordBatch], names: Sequence[str]) -> Iterator[dict[str, Tree]]:
    return ({name: _as_numpy(name, batch.column(name)) for name in names} for batch in batches if len(batch))


def _as_numpy(name: str, array: pa.Array) -> Tree:
    values, shape = array.storage if isinstance(array, pa.ExtensionArray) else array, [len(array)]
    if isinstance(values, pa.StructArray):
        parts = zip(values.type, values.flatten(), strict=True)
        return {field.name: _as_numpy(f"{name}/{field.name}", part) for field, part in parts}
    while isinstance(values.type, _LISTS):
        lengths = pa.compute.unique(pa.compute.list_value_length(values))
        if len(lengths) != 1 or values.null_count:
            return as_column(name, array.to_numpy(zero_copy_only=False))
        values, shape = values.flatten(), [*shape, lengths[0].as_py()]
    return as_column(name, values.to_numpy(zero_copy_only=False)).reshape(shape)
