"""Writes a store's state to HDF5: a dataset for each array, and a JSON attribute for the rest."""

import json

import h5py
import numpy as np

from ..utils.errors import InputError, one_line
from ..utils.files import Format, PathLike, replacing
from ..utils.tree_files import join_tree, split_tree
from ..utils.trees import Tree


def save_hdf5(path: PathLike, tree: Tree, file_format: Format) -> None:
    outline, arrays = split_tree(tree)
    with replacing(path) as temporary, h5py.File(temporary, "w") as file:
        file.attrs["pathrl"] = json.dumps({**file_format.stamp, "outline": outline})
        for name, array in arrays.items():
            file.create_dataset(name, data=array)


def load_hdf5(path: PathLike, file_format: Format) -> Tree:
    try:
        with h5py.File(path, "r") as file:
            header = json.loads(file.attrs.get("pathrl", "{}"))
            file_format.check(header, path)
            return join_tree(header["outline"], lambda name: _read_array(file, name))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"cannot read {path} as a {file_format.name} ({one_line(error)}); check the path and the file"
        ) from error


def _read_array(file: h5py.File, name: str) -> np.ndarray:
    dataset = file[name]
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "biuf":
        raise ValueError(f"{name} is not an array of numbers")
    if dataset.file != file or dataset.external or dataset.is_virtual:
        raise ValueError(f"{name} points into another file")
    return dataset[...]
