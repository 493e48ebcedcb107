"""Numbers as spreadsheets write them, with a decimal point or a decimal comma and with grouped thousands."""

import contextlib
import re
from collections.abc import Sequence

import numpy as np

_SPACES = " '\u2019\u00a0\u202f"


class BadNumber(ValueError):
    def __init__(self, cells: Sequence[str], index: int, problem: str) -> None:
        super().__init__(f"{cells[index][:40]!r}, {problem}")
        self.index = index


class NumberReader:
    """Reads a file's numbers in parts. One decimal `mark` holds for them all, and is None until a cell shows it.

    Where both marks would fit, `points_first` takes the point.
    """

    def __init__(self, points_first: bool) -> None:
        self._points_first = points_first
        self.mark: str | None = None

    def read(self, cells: Sequence[str]) -> np.ndarray:
        with contextlib.suppress(ValueError):
            if self.mark != ",":
                return np.array(cells, np.float64)
        commas = any("," in cell for cell in cells)
        # With no decimal comma in sight, 2.842.851 is more likely 2.842851 as a spreadsheet mangled it.
        readings = {mark: _read_while_possible(cells, mark) for mark in self.mark or (".," if commas else ".")}
        whole = [mark for mark, reading in readings.items() if len(reading) == len(cells)]
        if not whole:
            problem = "which is no number; correct it, or remove the line"
            raise BadNumber(cells, max(map(len, readings.values())), problem)
        if len(whole) == 2 and not self._points_first:
            index = next(index for index, cell in enumerate(cells) if "," in cell)
            problem = "whose comma may mark decimals or thousands; save the file with decimal points"
            raise BadNumber(cells, index, problem)
        if commas:
            self.mark = whole[0]
        return np.array(readings[whole[0]])


def read_numbers(cells: Sequence[str], points_first: bool) -> np.ndarray:
    """All the cells of a file at once."""
    return NumberReader(points_first).read(cells)


def _read_while_possible(cells: Sequence[str], mark: str) -> list[float]:
    groups = _SPACES + ("," if mark == "." else ".")
    number = re.compile(
        rf"[-+\u2212]?(?:(?:[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:e[-+]?\d+)?|nan|inf)",
        re.IGNORECASE,
    )
    plain = str.maketrans(f"{mark}\u2212", ".-", groups)
    values = []
    with contextlib.suppress(ValueError):
        for cell in map(str.strip, cells):
            if not number.fullmatch(cell):
                break
            values.append(float(cell.translate(plain)))
    return values
