"""The latest and the best checkpoint of a directory."""

from pathlib import Path
from typing import Any, Literal

from ..utils.errors import InputError
from ..utils.files import Format, PathLike
from ..utils.tree_files import load_tree, save_tree
from .trained_policy import TrainedPolicy

FILE_FORMAT = Format("pathrl checkpoint", 1)

CheckpointName = Literal["latest", "best"]


class Checkpoints:
    """Both have `policy` and `step`. The latest adds all that resuming needs; the best adds its `eval_return`."""

    FOLDER = "checkpoints"

    def __init__(self, directory: PathLike) -> None:
        self._directory = Path(directory)

    def path(self, name: CheckpointName) -> Path:
        if name not in ("latest", "best"):
            raise InputError(f"there is no checkpoint called {name!r}; choose latest or best")
        return self._directory / self.FOLDER / f"{name}.safetensors"

    def save(self, name: CheckpointName, content: dict[str, Any]) -> None:
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        save_tree(self.path(name), content, FILE_FORMAT)

    def load(self, name: CheckpointName, only: tuple[str, ...] | None = None) -> dict[str, Any] | None:
        """None if there is no such checkpoint yet."""
        return load_tree(self.path(name), FILE_FORMAT, only) if self.path(name).exists() else None

    def load_policy(self, name: CheckpointName) -> tuple[TrainedPolicy, int]:
        """The policy, and the step at which it was saved."""
        content = self.load(name, only=("policy", "step"))
        if content is None:
            raise InputError(f"{self._directory} has no {name} checkpoint; give the directory of a trained run")
        return TrainedPolicy.from_state_dict(content["policy"]), content["step"]
