"""Chooses the member that stands for a sweep."""

from ...utils.errors import InputError
from ...utils.io.files import PathLike
from ...utils.system.progress import say
from ..run.directory import RunDirectory
from .groups import rank
from .results import Criterion, read_results


def run_or_winner(workdir: PathLike) -> RunDirectory:
    """For a sweep's directory, the best seed of its best group, by what the sweep was ranked by."""
    given = RunDirectory(workdir)
    if not given.sweep.is_file():
        return given
    criterion = Criterion.of(None, [given.path])
    sections = rank(read_results([given.path], criterion))
    if len(sections) > 1:
        raise InputError(f"{given.path} has a winner for each of several environments; give one of its members")
    if not sections or not (runs := (group := sections[0].groups[0]).best_first):
        raise InputError(f"{given.path} has no member with an evaluation; give one of its members")
    say(f"using {runs[0].path}, the best of {len(runs)} in the best group ({group.label}) by {criterion.text}")
    return RunDirectory(runs[0].path)
