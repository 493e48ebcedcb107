"""What a run says when the user's environment fails."""

import itertools
import traceback
from pathlib import Path

from ..utils.errors import InputError, RunError, one_line
from .mask_formats import MaskError
from .spaces import MASK_KEY

_OUR_FOLDERS = tuple(Path(__file__).parents[1] / name for name in ("envs", "utils"))


def place(env: int, step: int) -> str:
    """Step 0 is the reset."""
    return f"in environment {env} at step {step} of its episode" if step else f"in environment {env} at its reset"


def is_ours(filename: str) -> bool:
    return Path(filename).parent in _OUR_FOLDERS


def env_fault(error: Exception, where: str) -> Exception:
    """What to raise for an `error` that came up while an environment was called. The first line says it all."""
    if isinstance(error, InputError | RunError):
        return error
    if isinstance(error, MaskError):
        return RunError(f'{where}, info["{MASK_KEY}"] {error}')
    frames = traceback.extract_tb(error.__traceback__)
    if theirs := list(itertools.dropwhile(lambda frame: is_ours(frame.filename), frames)):
        lines = "".join(traceback.format_list(theirs))
        fault = RunError(f"{one_line(error)} ({where})\nTraceback (most recent call last):\n{lines}{one_line(error)}")
    else:
        fault = RunError(
            f"what was returned {where} cannot be used ({one_line(error)}); return an observation that fits its "
            "space, and from step also the reward, terminated, truncated and info"
        )
    fault.__cause__ = error
    return fault
