"""Writes a saved policy as an ONNX file."""

import json
import os
import re
from pathlib import Path

from .. import __version__
from ..envs.host.normalizing_wrappers import as_lists
from ..trainers.drivers.checkpoints import CheckpointName
from ..trainers.policies.onnx import onnx_model
from ..utils.errors import InputError
from ..utils.io.files import PathLike, check_replaceable, first_bytes, replacing
from .reports.winner import run_or_winner

__all__ = ["export"]


def export(workdir: PathLike, out: PathLike, *, checkpoint: CheckpointName = "latest", overwrite: bool = False) -> Path:
    """Writes a saved policy as ONNX. This makes no environment and runs none of the run's code.

    Args:
        workdir: a run's directory, that of a saved object, or a sweep's, which stands for its best member.
        out: the file. It is replaced only once the new one is whole.
        checkpoint: "latest" or "best".
        overwrite: replace a file that is not an earlier export.

    Returns:
        The path of a model from observations `[batch, ...]` to `load_policy`'s actions.
    """
    if not os.fspath(out):
        raise InputError("out is empty; give a file to write, such as policy.onnx")
    path, directory = Path(out).expanduser(), run_or_winner(workdir)
    check_replaceable(path, overwrite, _is_export)
    policy, step = directory.checkpoints.load_policy(checkpoint)
    config = directory.read_config() if directory.holds_run() else {}  # a model saved from Python has none
    facts = {"step": step, "algorithm": config.get("algorithm"), "env": config.get("env") or config.get("env_fn")}
    if policy.env_statistics:
        facts["env_statistics"] = json.dumps(as_lists(policy.env_statistics))
    model = onnx_model(policy, __version__, {key: str(value) for key, value in facts.items() if value is not None})
    try:
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        with replacing(path) as temporary:
            temporary.write_bytes(model.SerializeToString())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place for it") from error
    return path


def _is_export(path: Path) -> bool:
    """An ONNX file starts with its IR version and its producer's name."""
    return re.fullmatch(rb"\x08.\x12\x06pathrl", first_bytes(path, 10), re.DOTALL) is not None
