"""What the matrix algebra and the named array operations share: grids and matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy
from numpy.typing import NDArray
from sympy import Expr

from chalknet.typesetting.layout.boxes import THIN_SPACE, Box, Grid, Space, build_row, get_ellipsis
from chalknet.typesetting.writers.scalar_writer import ATOM_BINDING, PRODUCT_BINDING, BoxFragment
from chalknet.typesetting.writers.typed_writer import TypedWriter


@dataclass
class GridWriter(TypedWriter):
    #: Whether each array has its shape under it, and its name too if its entries are written.
    labelled: bool = False
    #: Whether an augmented array's entries are written as what they stand for: b and 1.
    unpadded: bool = False

    def typeset_grid(self, entries: Sequence[Sequence[Expr | None]] | NDArray[np.object_]) -> Grid:
        """Typeset a matrix of scalar expressions. A row or column of None becomes an ellipsis."""
        matrix = np.asarray(entries, dtype=object)
        is_row_elided = [all(entry is None for entry in row) for row in matrix]
        is_column_elided = [all(entry is None for entry in column) for column in matrix.T]

        def typeset_cell(row: int, column: int) -> Box:
            if is_row_elided[row] or is_column_elided[column]:
                return get_ellipsis(is_row_elided[row], is_column_elided[column])
            entry = matrix[row, column]
            return self.typeset_expression(
                entry.resolve_padding() if self.unpadded else sympy.S(entry)
            )

        rows, columns = map(range, matrix.shape)
        return Grid(tuple(tuple(typeset_cell(row, column) for column in columns) for row in rows))

    def typeset_ones_grid(self, rows: Sequence[object], columns: Sequence[object]) -> BoxFragment:
        """`rows` and `columns` are the indices that a span returns."""
        entries = [[None if None in (row, column) else 1 for column in columns] for row in rows]
        return BoxFragment(self.typeset_grid(entries))

    def typeset_matmul(self, left: BoxFragment, right: BoxFragment) -> BoxFragment:
        if self.labelled:
            gap = 0.5
        elif left.precedence == right.precedence == ATOM_BINDING and self.shows_array_names:
            gap = 0
        else:
            gap = THIN_SPACE.em
        left_box, right_box = (side.parenthesize_below(PRODUCT_BINDING) for side in (left, right))
        return BoxFragment(
            build_row(left_box, Space(gap, is_breakable=True), right_box), PRODUCT_BINDING
        )
