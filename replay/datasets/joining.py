"""Joins episodes that come one at a time into flat columns."""

from collections.abc import Iterable

import numpy as np

from ...utils.errors import InputError
from ...utils.trees import Tree, tree_leaves, tree_map
from ..trajectory import Path
from .columns import GrowingColumn
from .episodes import Ends, Episodes, Rows, count_rows, cut


def join(paths: Iterable[Path], finals_optional: bool = False) -> Episodes:
    """With `finals_optional`, an episode of T steps may have T observations in place of T + 1."""
    columns: Tree = None
    lengths, terminated, closed = [], [], []
    for index, path in enumerate(paths):
        try:
            rows = Rows(*tree_map(np.asarray, (path.observations, path.actions, path.rewards)))
            first = next(iter(tree_leaves(rows.observations)), np.zeros(0))
            closed.append(not finals_optional or first.shape[:1] != rows.rewards.shape[:1])
            lengths.append(count_rows(rows, closed[-1]))
            columns = columns or tree_map(GrowingColumn, rows)
            tree_map(GrowingColumn.append, columns, rows)
        except InputError as error:
            raise InputError(f"in episode {index}, {error}") from None
        except ValueError as error:
            raise InputError(f"in episode {index}, {error}; give every step the same arrays") from None
        terminated.append(bool(path.terminated))
    if not lengths:
        raise InputError("there are no episodes; log at least one to its end")
    return cut(tree_map(GrowingColumn.array, columns), Ends(np.cumsum(lengths), np.array(terminated), np.array(closed)))
