"""Reads a dataset from a CSV with a row for each step."""

from ....utils.io.csv_files import Table
from ....utils.io.files import open_text
from ..dataset import Dataset
from .csv_cells import read_cells
from .header import read_header
from .rows import read_rows


def read_csv(source: str, limit: int | None, decimal: str | None) -> Dataset:
    with open_text(source) as file:
        header, places = read_header(file, source)
        mask_name = header.names[places["masked"][0]] if "masked" in places else ""
        return read_rows(read_cells(Table(file, header, source, decimal), places), mask_name, "csv", source, limit)
