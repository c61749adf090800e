"""Rows of a text file before they have types, and the shapes of their values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file.files import File

Kind = Literal["date", "number", "bool"]

CELLS_AT_ONCE = 500_000
_NINES = bytes.maketrans(b"012345678", b"9" * 9)


@dataclass(frozen=True)
class Cells:
    """Some rows of one file, as columns of text. `line` finds a row's line, slowly."""

    file: File
    size: int
    columns: Mapping[str, pa.StringArray]
    line: Callable[[int], int]
    kinds: Mapping[str, set[Kind]] = field(default_factory=dict)
    """The kinds that each column can be. Only JSON and workbooks say so."""
    tabular: bool = True
    """Unlike JSON, it may have come from a spreadsheet."""
    in_workbook: bool = False
    either_mark: bool = False
    """The comma may be the decimal mark: in a workbook, or where semicolons separate."""
    quotes_all: bool = False
    """A writer that quotes every cell has no way but `""` to leave a number out."""
    quoted_as_text: Callable[[str, int], bool] = lambda _column, _row: False
    """Whether a cell is marked as text, as by needless quotes in a row where others have none."""
    _casts: dict[tuple[int, pa.DataType], tuple[pa.Array, pa.Array]] = field(default_factory=dict)

    def cast(self, values: pa.StringArray, to: pa.DataType) -> pa.Array:
        """Cached, since inferring a column's type and reading it need the same cast."""
        if (key := (id(values), to)) not in self._casts:
            self._casts[key] = values, values.cast(to)  # While `values` lives, its ID is its own.
        return self._casts[key][1]


@dataclass(frozen=True)
class CellRef:
    """The place of a value, kept in case an error must quote it."""

    cells: Cells
    column: str
    row: int

    def ambiguous(self, doubt: str, fix: str) -> DponeError:
        value = self.cells.columns[self.column][self.row].as_py()
        return self.cells.file.error(
            "AMBIGUOUS_VALUE",
            f"{value!r} in column {self.column!r} {doubt}",
            f"{fix}. To keep the text as written, give {self.column!r} the type String "
            "in sink.options.column_types, or in the contract.",
            self.cells.line(self.row),
        )


def named_columns(
    file: File,
    source: FileSource,
    names: Sequence[str],
    arrays: Sequence[pa.StringArray],
    line: Callable[[int], int],
) -> dict[str, pa.StringArray]:
    """A table's columns by their names. One without a name must be empty, or not be asked for."""
    columns: dict[str, pa.StringArray] = {}
    for number, (name, values) in enumerate(zip(names, arrays, strict=True), 1):
        if name:
            columns.setdefault(name, with_nulls_for(values, source.null_values or ()))
        elif not source.columns and (row := pc.not_equal(values, "").index(True).as_py()) >= 0:
            fix = (
                "Name it in the header, or list the columns to load in source.options.columns."
                " If a title is above the header, set source.options.skip_rows."
            )
            cause = f"column {number} has a value here, but no name in the header"
            raise file.error("HEADER", cause, fix, line(row))
    # Files joined end to end repeat their header, which would turn every column into text.
    matches = None
    for name, values in columns.items():
        same = pc.equal(values, name)
        matches = same if matches is None else pc.and_(matches, same)
        if not matches.true_count:
            return columns
    if len(columns) > 1:
        fix = (
            "Delete the line, or keep the files apart and match them with a pattern. Beside"
            " `names`, source.options.skip_rows must count the header too."
        )
        row = pc.index(matches, True).as_py()
        raise file.error("HEADER", "the header appears again", fix, line(row))
    return columns


def text_bytes(values: pa.StringArray) -> bytes:
    """The bytes behind the values, end to end."""
    data = values.buffers()[2]
    return data.to_pybytes() if data else b""


def shapes_of(values: pa.StringArray) -> pa.StringArray:
    """The values with every digit a 9.

    Millions of numbers or dates have only a few shapes, so Python can afford to examine each.
    """
    data = pa.py_buffer(text_bytes(values).translate(_NINES))
    buffers = [*values.buffers()[:2], data]
    return pa.Array.from_buffers(pa.string(), len(values), buffers, offset=values.offset)


def distinct(values: pa.StringArray) -> list[str]:
    return [value for value in pc.unique(values).to_pylist() if value is not None]


def with_nulls_for(values: pa.StringArray, texts: tuple[str, ...]) -> pa.StringArray:
    """The values with NULL in place of any of the `texts`."""
    if not texts:
        return values
    matches = reduce(pc.or_, (pc.equal(values, text) for text in texts))
    return pc.if_else(matches, None, values) if matches.true_count else values
