"""Splits a sheet of an Excel or OpenDocument workbook into cells."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file.cells import CELLS_AT_ONCE, Cells, named_columns, text_bytes
from dpone.runtime.sources.file.files import File
from dpone.runtime.sources.file.formulas import uncalculated
from dpone.runtime.sources.file.header import HEAD_ROWS, Headers, Rows
from dpone.runtime.sources.file.wanted import is_selected

_CELL_LIMIT = 50_000_000
_EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


@dataclass(frozen=True)
class _Sheet:
    content: Any
    skipped: int
    uncalculated: dict[bytes, int]

    def rows(self) -> Iterator[tuple[int, list[Any]]]:
        """Those that are not blank, each with its number in the sheet."""
        rows = self.content.iter_rows(preserve_errors=True) if self.content else ()
        for number, row in enumerate(rows, 1):
            if number > self.skipped and row.count("") < len(row):
                yield number, row


class Workbooks:
    def __init__(self, source: FileSource, headers: Headers) -> None:
        self._source, self._headers = source, headers
        self._sheet = lru_cache(1)(lambda file: _read_sheet(file, source))

    def header(self, file: File) -> Sequence[str]:
        sheet = self._sheet(file)
        if not (head := list(islice(sheet.rows(), HEAD_ROWS))):
            return self._source.names or ()

        def texts(most: int) -> Rows:
            return [
                [(_text(c) or "").strip() for c in row] for _, row in islice(sheet.rows(), most)
            ]

        names = self._headers.names(file, texts, lambda row: head[row][0])
        width = len(head[0][1])
        for letters, row in sheet.uncalculated.items():
            number = _column_number(letters) + width - sheet.content.end[1] - 2
            if (
                0 <= number < len(names)
                and names[number]
                and is_selected(self._source, names[number])
            ):
                cause = f"the formula in {letters.decode()}{row} has never been calculated"
                fix = (
                    "Open the workbook in a spreadsheet program and save it, or list"
                    f" {names[number]!r} in source.options.exclude_columns."
                )
                raise file.error("SHEET", cause, fix, row)
        if len(names) > width:
            return names
        return (*names, *[""] * (width - len(names)))

    def cells(self, file: File) -> Iterator[Cells]:
        names, sheet = self.header(file), self._sheet(file)
        # A workbook does not tell a date from its midnight, so only the rest of the column can.
        timed = {n for _, row in sheet.rows() for n, c in enumerate(row) if type(c) is datetime}
        rows = islice(sheet.rows(), 0 if self._source.names else 1, None)
        while block := list(islice(rows, CELLS_AT_ONCE // max(len(names), 1))):
            yield self._cells(file, names, block, timed)

    def _cells(
        self, file: File, names: Sequence[str], block: list[tuple[int, list[Any]]], timed: set[int]
    ) -> Cells:
        """Text among numbers was typed by someone, so it is judged as it would be in CSV."""
        source, line = self._source, [number for number, _ in block].__getitem__
        columns = list(zip(*(row for _, row in block), strict=True))
        columns += [("",) * len(block)] * (len(names) - len(columns))
        nulls, arrays, types = {"", *(source.null_values or ())}, [], dict[str, set[type]]()
        for number, (name, column) in enumerate(zip(names, columns, strict=True)):
            held = {type(cell) for cell in column if type(cell) is not str or cell not in nulls}
            types.setdefault(name, held)
            mark = source.decimal if source.decimal and not held <= {int, float} else "."
            arrays.append(pa.array([_text(c, number in timed, mark) for c in column], pa.string()))
        named = named_columns(file, source, names, arrays, line)
        only_text = all(held <= {str} for held in types.values())

        def marked_as_text(name: str, _: int) -> bool:
            """Some programs write only text cells. A whole number loses nothing as a number."""
            whole = only_text and not text_bytes(named[name]).translate(None, b"0123456789- ")
            return types[name] == {str} and not whole

        return Cells(
            file,
            len(block),
            named,
            line,
            {name: {"number"} for name, held in types.items() if held and held <= {int, float}},
            either_mark=True,
            in_workbook=True,
            quoted_as_text=marked_as_text,
        )


def _text(cell: Any, timed: bool = False, mark: str = ".") -> str | None:
    """A number has the fewest digits that give back the stored value."""
    match cell:
        case str():
            return cell or None
        case bool():
            return str(cell).lower()
        case float() | int():
            return format(Decimal(repr(cell + 0)).normalize(), "f").replace(".", mark)
        case datetime():
            return cell.isoformat(" ")
        case date():
            return cell.isoformat() + " 00:00:00" * timed
        case time():
            return cell.isoformat()
        case timedelta():
            hours, rest = divmod(abs(cell), timedelta(hours=1))
            return f"{'-' * (cell < timedelta())}{hours:02}{str(rest)[1:]}"
        case CellError():
            return cell.value
    raise TypeError(type(cell))


def _read_sheet(file: File, source: FileSource) -> _Sheet:
    with file.open_seekable() as stream:
        _require_modest_size(file, stream)
        stream.seek(0)
        try:
            with CalamineWorkbook.from_filelike(stream) as book:
                content = _chosen(file, book, source.sheet)
        except CalamineError as error:
            raise OSError(error) from None
        skipped = source.skip_rows or 0
        return _Sheet(
            content, skipped, uncalculated(stream, content.name, skipped) if content else {}
        )


def _chosen(file: File, book: CalamineWorkbook, name: str | None) -> Any:
    """Without a name, the one visible sheet that has cells; None if there is none."""
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    names = visible if name is None else [each for each in book.sheet_names if each == name]
    sheets = (book.get_sheet_by_name(each, load_merged_cells=False) for each in names)
    filled = list(islice((sheet for sheet in sheets if sheet.height), 2))
    if len(filled) > 1 or not names:
        cause = f"the workbook has the sheets {', '.join(map(repr, book.sheet_names))}"
        raise file.error("SHEET", cause, "Set source.options.sheet to one of them.")
    return filled[0] if filled else None


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))


def _require_modest_size(file: File, stream: IO[bytes]) -> None:
    """calamine gives memory to every cell up to the last, and ends the process if it cannot."""
    if not zipfile.is_zipfile(stream):
        return
    with zipfile.ZipFile(stream) as archive:
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/s")):
            with archive.open(name) as sheet:
                extent = _EXTENT.search(sheet.read(4096))
            if extent and _column_number(extent[1]) * int(extent[2]) > _CELL_LIMIT:
                corner = (extent[1] + extent[2]).decode()
                cause = f"a sheet reaches to {corner}, which makes over {_CELL_LIMIT:,} cells"
                fix = "Delete the stray rows and columns, or save the sheet as CSV."
                raise file.error("SHEET", cause, fix)
