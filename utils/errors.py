"""The two failures that the command reports in one line."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something the user gave is wrong; the message names the value and the fix. Exit status 2."""


class RunError(RuntimeError):
    """A run cannot go on, as after a non-finite loss or a dead worker. Exit status 1."""


def suggest(word: str, choices: Iterable[str], otherwise: str) -> str:
    """The end of an error message: the choice closest to `word`, or `otherwise` if none is close."""
    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.7)
    return f"did you mean {close[0]!r}?" if close else otherwise


def one_line(error: BaseException) -> str:
    """Another library's error, fit for quoting inside one of ours."""
    return " ".join(f"{type(error).__name__}: {error}".split())
