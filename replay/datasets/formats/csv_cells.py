"""Reads the cells of a CSV of steps by their column's role: as numbers, vectors, end flags or labels."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from ....utils.errors import InputError
from ....utils.io.csv_files import Table, cell_name, read_number
from ..boundaries import BLANK, FLAGS, LABELS
from .rows import NO_MASK, NUMBERS

# Spreadsheets translate TRUE and FALSE.
_YES = ("true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_NO = ("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
_TRUTHS = dict.fromkeys(_YES, 1) | dict.fromkeys(("", *_NO), 0)
_MISSING = ("", "nan", "n/a", "#n/a")
# A number in round brackets alone is an accountant's negative number.
_VECTOR = re.compile(r"\s*(?:\[|array\(|tensor\(|\(.*(?:, |,\)))", re.DOTALL)
_WRAPPING = re.compile(r"(?:np\.\w+|array|tensor)\(|dtype=[\w.]+")
_INNER_COMMA = re.compile(r",(?<=\d,)(?=\d)")
_PUNCTUATION = str.maketrans("[](),;", "      ")


def read_cells(table: Table, places: dict[str, list[int]]) -> Iterator[dict[str, np.ndarray]]:
    """Blocks of rows by role: float64 `[n, size]` for `NUMBERS`, and `[n]` for the rest.

    "line" has each row's line number. "bare" marks rows with no action and no reward, which hold a final observation.
    """
    start = next(table.blocks(as_text=[place for some in places.values() for place in some]), None)
    if start is None:
        raise InputError("it has a header but no rows; log at least one episode")
    first = start.iloc[0].fillna("")
    numeric = {role: some for role, some in places.items() if _holds_numbers(table, role, first[some])}
    cells = {place: first[place] for some in numeric.values() for place in some}
    sizes = {place: max(len(_split_vector(cell)), 1) for place, cell in cells.items() if _VECTOR.match(cell)}
    table.find_decimal(sorted(cells.keys() - sizes), hint=", or pass decimal='.' or decimal=',' to load_dataset")
    readers = dict.fromkeys(FLAGS, _flag) | {role: _labeller() for role in LABELS} | {"masked": _masked}
    words = {role: places[role][0] for role in readers if role in places}

    for block in table.blocks(as_text=words.values()):
        bare = block[places["reward"] + places["actions"]].isna().all(axis=1).to_numpy()
        result = {"line": block.index.to_numpy(), "bare": bare}
        for role, place in words.items():
            result[role] = table.convert(block[place], readers[role]).astype(bool if role in FLAGS else np.int32)
        for role, some in numeric.items():
            # A bare row has only its observation and its step, and takes zeros for the rest.
            given = ~bare | (role in ("observations", "step"))
            values = np.zeros((len(block), sum(sizes.get(place, 1) for place in some)))
            if given.any():
                values[given] = _read_numbers(table, block[some][given], sizes)
            result[role] = values[:, 0] if role == "step" else values
        yield result


def _holds_numbers(table: Table, role: str, first_row: pd.Series) -> bool:
    """A column that is named like a step count or like masks may hold something else."""
    cell = first_row.iloc[0].strip()
    if role == "step":
        return bool(re.fullmatch(r"\d+(?:[.,]0*)?", cell))
    if role == "action_masks" and len(first_row) == 1 and not _VECTOR.match(cell):
        if re.fullmatch(r"[01](?:\W?[01])+", cell) and not re.fullmatch(r"[01][.,]0+", cell):
            problem = f"{cell[:40]!r}; write a mask as [1, 0, 1], or a column for each entry"
            raise table.error(first_row.name, first_row.index[0], problem)
        return False
    return role in NUMBERS


def _read_numbers(table: Table, block: pd.DataFrame, sizes: dict[int, int]) -> np.ndarray:
    """`sizes` are those of the columns whose cells hold vectors."""
    if sizes.keys() & set(block) and len(block.columns) > 1:
        return np.hstack([_read_numbers(table, block[[place]], sizes) for place in block])
    if size := sizes.get(place := block.columns[0]):
        values = table.convert(block[place], functools.partial(_read_vector, size=size))
        finite = np.isfinite(values).all(axis=1, keepdims=True)
    else:
        finite = np.isfinite(values := table.numbers(block))
    table.refuse(block, ~finite, "{}, which is not finite; correct it, or remove the episode")
    return values


def _read_vector(cell: str, size: int) -> list[float]:
    parts = _split_vector(cell)
    if "..." in parts:
        raise ValueError("a vector shortened with '...'; write it with tolist()")
    if len(parts) != size:
        raise ValueError(f"a vector of {len(parts)} where the first row has {size}; correct it, or remove the line")
    try:
        return list(map(float, parts))
    except ValueError:
        return [read_number(part, ".") for part in parts]


def _split_vector(cell: str) -> list[str]:
    """The numbers in a list, a tuple or an array, as Python prints it."""
    # Where spaces or semicolons part the numbers, a comma between digits is a decimal mark.
    if _INNER_COMMA.search(cell) and cell.count("[") < 2 and re.search(r"[\d,]\s+[-\d]|;", cell):
        cell = _INNER_COMMA.sub(".", cell)
    return (_WRAPPING.sub(" ", cell) if "(" in cell else cell).translate(_PUNCTUATION).split()


def _flag(cell: str) -> int:
    word = cell_name(cell)
    if word in _TRUTHS:
        return _TRUTHS[word]
    if not re.fullmatch(r"[01](?:[.,]0*)?(?:e[-+]?0+)?", word):
        raise ValueError("which is no flag; write 1 or 0, TRUE or FALSE, or yes or no")
    return int(word[0])


def _masked(cell: str) -> int:
    """Whether a bootstrap mask, which may include the discount, is 0. A column with other values is something else."""
    word = cell_name(cell).replace(",", ".")
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(_TRUTHS.get(word, word) if word else 1)) <= 1:
            return int(value == 0)
    return NO_MASK


def _labeller() -> Callable[[str], int]:
    """Numbers labels in the order that they first appear."""
    codes: dict[str, int] = {}

    def code(cell: str) -> int:
        label = re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", unicodedata.normalize("NFKC", cell).strip().strip("'"))
        if re.fullmatch(r"[^\W\d_]{4,}\.?", label):  # a typed word; short codes may differ by case alone
            label = label.casefold().rstrip(".")
        if label.lower() in ("total", "sum", "average", "mean"):
            raise ValueError("which sums up other rows; remove the line")
        return codes.setdefault(label, len(codes)) if label.lower() not in _MISSING else BLANK

    return code
