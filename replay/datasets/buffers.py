"""The episodes of a store that pathrl saved."""

from ...utils.errors import InputError
from .. import replay_buffer
from ..steps import buffer as step_buffer
from .dataset import Dataset
from .joining import join


def read_buffer(format_name: object, source: str) -> Dataset:
    """Its whole episodes, oldest first."""
    if format_name == replay_buffer.FILE_FORMAT.name:
        return Dataset(join(replay_buffer.ReplayBuffer.load(source).paths()), "path buffer", source)
    if format_name == step_buffer.FILE_FORMAT.name:
        return Dataset(join(step_buffer.ReplayBuffer.load_hdf5(source).paths()), "step buffer", source)
    raise InputError(f"it is a {format_name!r} file, which knows no episodes; give a path buffer or a step buffer")
