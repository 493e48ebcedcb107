import pytest

from pathrl.replay.datasets import columns
from pathrl.utils.io import csv_files


@pytest.fixture(params=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    """With blocks of a row or two, small files meet every boundary that a large one does."""
    if request.param == "many blocks":
        monkeypatch.setattr(columns, "BLOCK_BYTES", 16)
        for module in ("tables", "parquet"):
            monkeypatch.setattr(f"pathrl.replay.datasets.formats.{module}.BLOCK_ROWS", 2)
        monkeypatch.setattr(csv_files, "_BLOCK_CHARACTERS", 20)
