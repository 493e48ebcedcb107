"""Saves a tree as named arrays plus JSON. Nothing is pickled."""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import safetensors.numpy

from .errors import InputError, one_line
from .files import Format, PathLike, replacing
from .trees import Tree


def split_tree(tree: Tree, separator: str = ".", kinds: str = "biuf") -> tuple[Any, dict[str, np.ndarray]]:
    """A JSON outline of dicts, tuples, lists and plain values, and the arrays that it names by their paths.

    ValueError for anything else, and for an array whose dtype is not one of `kinds`.
    """
    arrays: dict[str, np.ndarray] = {}

    def outline(node: Tree, name: str) -> Any:
        if isinstance(node, np.generic):
            node = node.item()
        if node is None or isinstance(node, bool | int | float | str):
            return node
        if isinstance(node, Mapping):
            if not all(isinstance(key, str | int) for key in node):
                raise ValueError(f"cannot save the keys {list(node)}; use strings or integers")
            return {"dict": [[key, outline(child, f"{name}{separator}{_escape(key)}")] for key, child in node.items()]}
        if isinstance(node, list | tuple):
            children = [outline(child, f"{name}{separator}{index}") for index, child in enumerate(node)]
            return {"list" if isinstance(node, list) else "tuple": children}
        if isinstance(node, bytes):
            return {"bytes": node.hex()}
        if not hasattr(node, "__array__") or (array := np.asarray(node, order="C")).dtype.kind not in kinds:
            raise ValueError(
                f"cannot save {name} of type {getattr(node, 'dtype', type(node).__name__)}; use numbers or booleans"
            )
        arrays[name] = array
        return {"array": name}

    return outline(tree, "tree"), arrays


def _escape(key: str | int) -> str:
    """Keys are users' text: no two may share a name, and none may act as a separator."""
    return f"#{key}" if isinstance(key, int) else quote(key, safe="").replace(".", "%2E") or "%"


def join_tree(outline: Any, read_array: Callable[[str], np.ndarray]) -> Tree:
    """The inverse of `split_tree`."""
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind == "array":
        return read_array(content)
    if kind == "bytes":
        return bytes.fromhex(content)
    if kind == "dict":
        return {key: join_tree(child, read_array) for key, child in content}
    children = [join_tree(child, read_array) for child in content]
    return children if kind == "list" else tuple(children)


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def save_tree(path: PathLike, tree: Tree, file_format: Format) -> None:
    """Writes a safetensors file whose metadata holds the outline, the format's stamp and checksums."""
    outline, arrays = split_tree(tree)
    checksums = {name: _checksum(array) for name, array in arrays.items()}
    header = {**file_format.stamp, "outline": outline, "checksums": checksums}
    with replacing(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode
        try:
            safetensors.numpy.save_file(arrays, temporary, metadata={"pathrl": json.dumps(header)})
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        temporary.chmod(mode)  # safetensors makes the file private, whatever the umask says


def tree_to_bytes(tree: Tree, file_format: Format) -> bytes:
    """For sending: a line of JSON, and then the arrays as safetensors."""
    outline, arrays = split_tree(tree)
    return json.dumps({**file_format.stamp, "outline": outline}).encode() + b"\n" + safetensors.numpy.save(arrays)


def tree_from_bytes(data: bytes, file_format: Format, source: str) -> Tree:
    line, _, rest = data.partition(b"\n")
    try:
        header = json.loads(line)
        file_format.check(header, source)
        return join_tree(header["outline"], safetensors.numpy.load(rest).__getitem__)
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read {source} as {file_format.name} ({one_line(error)}); send them again") from error


def load_tree(path: PathLike, file_format: Format, only: tuple[str, ...] | None = None) -> Tree:
    """Reads what `save_tree` wrote; `only` picks keys of a dict at the top, leaving the rest on disk."""
    try:
        # Mapping the file would hold a second copy of a large buffer in memory.
        with safetensors.safe_open(Path(path), framework="numpy", backend="pread") as file:
            header = json.loads((file.metadata() or {}).get("pathrl", "{}"))
            file_format.check(header, path)

            def read_array(name: str) -> np.ndarray:
                array = file.get_tensor(name)
                if _checksum(array) != header["checksums"][name]:
                    raise ValueError(f"the checksum of {name} is wrong")
                return array

            outline = header["outline"]
            if only is not None:
                outline = {"dict": [item for item in outline["dict"] if item[0] in only]}
            return join_tree(outline, read_array)
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"cannot read {path} as a {file_format.name} ({one_line(error)}); restore it from a copy"
        ) from error
