"""The files that a config names: its dataset, and the run whose policy it starts from."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..configs import Config
from ..trainers.driver import Learner
from ..utils.errors import InputError
from ..utils.files import PathLike
from .run_directory import RunDirectory

_copies: dict[str, Path] = {}


@contextlib.contextmanager
def relocated(copies: Mapping[str, PathLike]) -> Iterator[None]:
    """On another machine, reads these copies in place of the paths that the config gives."""
    _copies.update({text: Path(copy) for text, copy in copies.items()})
    try:
        yield
    finally:
        for text in copies:
            del _copies[text]


def located(text: str) -> PathLike:
    return _copies.get(text, text)


def start_from_policy(config: Config, directory: RunDirectory | None, learner: Learner) -> None:
    """Gives a new run the policy that `init_from` names. A run with a checkpoint no longer needs it."""
    if config.init_from is None or (directory is not None and directory.checkpoints.path("latest").exists()):
        return
    try:
        learner.start_from(RunDirectory(located(config.init_from)).checkpoints.load_policy("latest")[0])
    except InputError as error:
        raise InputError(f"init_from={config.init_from}: {error}") from error
