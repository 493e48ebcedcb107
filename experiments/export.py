"""Writes a saved policy as an ONNX file."""

import os
from pathlib import Path

from .. import __version__
from ..trainers.checkpoints import CheckpointName
from ..trainers.onnx_graph import onnx_model
from ..utils.errors import InputError
from ..utils.files import PathLike, replacing
from .run_directory import RunDirectory

__all__ = ["export"]


def export(workdir: PathLike, out: PathLike, *, checkpoint: CheckpointName = "latest") -> Path:
    """Writes a model from observations `[batch, ...]` to `load_policy`'s actions, and returns its path.

    It makes no environment and runs none of the run's code. `out` is replaced only once the new file is whole.
    """
    if not os.fspath(out):
        raise InputError("out is empty; give a file to write, such as policy.onnx")
    path, directory = Path(out).expanduser(), RunDirectory(workdir)
    policy, step = directory.checkpoints.load_policy(checkpoint)
    config = directory.read_config() if directory.holds_run() else {}  # a model saved from Python has none
    facts = {"step": step, "algorithm": config.get("algorithm"), "env": config.get("env") or config.get("env_fn")}
    model = onnx_model(policy, __version__, {key: str(value) for key, value in facts.items() if value is not None})
    try:
        if path.is_dir():
            raise InputError(f"{path} is a directory; give a file to write, such as {path / 'policy.onnx'}")
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with replacing(path) as temporary:
            temporary.write_bytes(model.SerializeToString())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place for it") from error
    return path
