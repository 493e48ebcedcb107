"""`report`: compares runs, sweeps and monitor logs."""

import dataclasses
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...utils.errors import InputError
from ...utils.io.files import PathLike, check_replaceable, replacing
from ..run.directory import RunDirectory
from .groups import rank
from .results import Criterion, read_results
from .table import table_rows, table_text

__all__ = ["Comparison", "report"]

_PAGE, _PICTURE = "report.html", "report.png"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `report` returns.

    Attributes:
        page: report.html.
        picture: report.png.
        table: the ranking as text.
        ranking: a row for each group of seeds, with `env`, `rank`, the `settings` that differ, `iqm`, its interval's
            `low` and `high`, the seeds' `returns` (or scores by another metric), their `workdirs` with the best first,
            and how many runs `failed` or are `unfinished`.
    """

    page: Path
    picture: Path
    table: str
    ranking: list[dict[str, Any]]


def report(
    paths: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    rank_by: str | None = None,
) -> Comparison:
    """Ranks runs, and writes report.html and report.png.

    Args:
        paths: runs, sweeps, monitor CSVs, or folders of them.
        out: the folder for the two files; by default the one directory given, or else `report`.
        overwrite: replace files of those names that are not an earlier report.
        rank_by: an evaluation metric, such as "success", or "-length" for the least. By default, what a sweep was
            ranked by, or the return.

    Returns:
        A `Comparison`.
    """
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise InputError("there is nothing to report on; give the directories of runs or sweeps, or monitor CSVs")
    is_one_directory = len(given) == 1 and RunDirectory(given[0]).path.is_dir()
    folder = RunDirectory(out if out is not None else given[0] if is_one_directory else "report").path
    check_outputs(folder, overwrite)
    sections = rank(read_results(given, Criterion.of(rank_by, given)))
    if not sections:
        raise InputError(f"no run in {', '.join(map(str, given))} can be read; see the warnings above")
    from .figure import as_png, draw  # Matplotlib is slow to import
    from .page import page

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's table has the text in full
        pixels = [draw(section) for section in sections]
    pictures = [as_png([one]) for one in pixels]
    files = {
        _PAGE: page(sections, pictures).encode(errors="replace"),
        _PICTURE: pictures[0] if len(pictures) == 1 else as_png(pixels),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with replacing(folder / name) as temporary:
                temporary.write_bytes(content)
    except OSError as error:
        raise InputError(f"cannot write the report to {folder}: {error.strerror}; choose another --out") from error
    table, ranking = "\n\n".join(map(table_text, sections)), [row for x in sections for row in table_rows(x)]
    return Comparison(folder / _PAGE, folder / _PICTURE, table, ranking)


def check_outputs(folder: Path, overwrite: bool = False) -> None:
    """InputError if a report in `folder` would replace a file that is not an earlier report's."""
    check_replaceable(folder / _PAGE, overwrite, _is_page)
    check_replaceable(folder / _PICTURE, overwrite, _is_picture)


def _is_page(path: Path) -> bool:
    from .page import is_page

    return is_page(path)


def _is_picture(path: Path) -> bool:
    """It is signed, or shows just what the page beside it does."""
    from .figure import is_signed, shows
    from .page import pictures_in

    page = path.with_name(_PAGE)
    return is_signed(path) or (page.is_file() and shows(path, pictures_in(page)))
