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


def read_numbers(cells: Sequence[str], points_first: bool) -> np.ndarray:
    """One decimal mark holds for all the cells. Where both would fit, `points_first` takes the point."""
    with contextlib.suppress(ValueError):
        return np.array(cells, np.float64)
    # With no decimal comma in sight, 2.842.851 is more likely 2.842851 as a spreadsheet mangled it.
    marks = ".," if any("," in cell for cell in cells) else "."
    readings = [_read_while_possible(cells, mark) for mark in marks]
    whole = [reading for reading in readings if len(reading) == len(cells)]
    if not whole:
        raise BadNumber(cells, max(map(len, readings)), "which is no number; correct it, or remove the line")
    if len(whole) == 2 and not points_first:
        index = next(index for index, cell in enumerate(cells) if "," in cell)
        raise BadNumber(cells, index, "whose comma may mark decimals or thousands; save the file with decimal points")
    return np.array(whole[0])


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
