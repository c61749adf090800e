"""Infers the types of a text file's columns from their values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import FileSource
from dpone.runtime.clickhouse.types import parse
from dpone.runtime.sources.file.cells import CellRef, Cells, Kind, distinct, with_nulls_for
from dpone.runtime.sources.file.dates import DateColumn
from dpone.runtime.sources.file.hints import why_text
from dpone.runtime.sources.file.numbers import NumberColumn, require_clear_decimal_mark
from dpone.runtime.sources.file.totals import TOTAL
from dpone.runtime.sources.file.wanted import Wanted, is_selected
from dpone.runtime.sources.source import Column

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("integer", "decimal", "float"), "number"),
    **dict.fromkeys(("date", "datetime"), "date"),
    "Bool": "bool",
}
_BOOLEANS = {"true", "false"}
# A name whose first or last word promises dates. `sales_to_date` and `date_key` do not.
_OF_DATES = re.compile(
    r"(?i:^(date|datum|дата)(?![^\W_]|.(id|key)$)|(?<!to.)(?<!to)(\b|_)(date|datetime|timestamp)$"
    r"|datum$|[_ ](at|on)$)|[a-z](?<!To)(Date|At)$"
)
# A spreadsheet counts days from 1900. These reach from 1927 to 2064, and the other is 1970.
_SERIAL, _EPOCH_SERIAL = r"^[1-5]\d{4}([.,]\d+)?$", "25569"


class InferredType(NamedTuple):
    """How to read a column: normalize its text as this `kind`, if any, then cast it to `arrow`."""

    column: Column
    kind: Kind | None
    arrow: pa.DataType


class TypeInference:
    """Infers a type for each column without a `wanted` one, from the rows added so far."""

    def __init__(self, source: FileSource, wanted: Wanted, names: Iterable[str]) -> None:
        self._source, self._wanted = source, wanted
        self._columns = {name: self._new_column(name) for name in names}

    @property
    def undecided(self) -> bool:
        """Whether another row could change the type of a column seen so far."""
        return any(column.kinds for column in self._columns.values())

    @property
    def untyped(self) -> set[str]:
        return {name for name, column in self._columns.items() if column.kinds and column.empty}

    @property
    def warnings(self) -> list[DponeError]:
        return [column.hint for column in self._columns.values() if column.hint]

    def add(self, cells: Cells) -> None:
        for name, values in cells.columns.items():
            if name not in self._columns:
                self._columns[name] = self._new_column(name)
            if self._columns[name].kinds:
                self._columns[name].add(values, cells)

    def result(self) -> dict[str, InferredType]:
        types, numbers = {}, []
        for name, column in self._columns.items():
            kind, inferred, arrow = column.result()
            numbers += [column.numbers] if kind == "number" else []
            wanted = self._wanted.type(name)
            type = parse(wanted or inferred).with_nulls(True)
            rewrite_as = (
                None if column.plain(kind) else _KINDS.get(type.family) or _KINDS.get(type.name)
            )
            wall_clock = pa.types.is_timestamp(arrow) and not arrow.tz
            described = Column(name, type.text, "text", bool(wanted), wall_clock)
            types[name] = InferredType(described, rewrite_as, arrow)
        require_clear_decimal_mark(numbers)
        return types

    def _new_column(self, name: str) -> "_ColumnInference":
        source = self._source
        column = _ColumnInference(
            NumberColumn(name, source.decimal),
            DateColumn(name, source.date_format),
            bool(source.keep_totals),
        )
        if self._wanted.type(name) or not is_selected(source, name):
            column.kinds.clear()
        return column


@dataclass
class _ColumnInference:
    """The kinds that a column can still be, given its values so far."""

    numbers: NumberColumn
    dates: DateColumn
    keep_totals: bool
    kinds: set[Kind] = field(default_factory=lambda: {"date", "number", "bool"})
    words: set[str] = field(default_factory=set)
    empty: bool = True
    total: CellRef | None = None
    serial: CellRef | None = None
    """The first value, as long as all look like a spreadsheet's numbers for dates."""
    hint: DponeError | None = None

    def add(self, values: pa.StringArray, cells: Cells) -> None:
        name = self.numbers.name
        values = with_nulls_for(values, ("",)) if cells.quotes_all else values
        if TOTAL.fullmatch(values[-1].as_py() or "") and cells.tabular and not self.keep_totals:
            self.total = CellRef(cells, name, len(values) - 1)
            values = pa.concat_arrays([values[:-1]])
        if values.null_count == len(values):
            return
        was_typed = not self.empty and bool(self.kinds - {"bool"})
        first = values.is_valid().index(True).as_py()
        self.kinds &= cells.kinds.get(name, self.kinds)
        marked = "number" not in cells.kinds.get(name, ["number"])
        if "number" in self.kinds and cells.quoted_as_text(name, first):
            self.kinds.remove("number")
            marked = True
        if self.empty:
            # One value rules out most kinds, which saves scanning a whole batch of free text.
            self._narrow_kinds(pa.concat_arrays([values[: first + 1]]), cells)
            if cells.tabular and _OF_DATES.search(name) and pc.max(values).as_py() > _EPOCH_SERIAL:
                self.serial = CellRef(cells, name, first)
        if self.serial and pc.match_substring_regex(values, _SERIAL).false_count:
            self.serial = None
        self._narrow_kinds(values, cells)
        self.empty = False
        if not self.kinds:
            self.hint = why_text(name, values, cells, after_typed_rows=was_typed, marked=marked)

    def _narrow_kinds(self, values: pa.StringArray, cells: Cells) -> None:
        if "date" in self.kinds and not self.dates.accepts(values, cells):
            self.kinds.remove("date")
        if "number" in self.kinds and not self.numbers.accepts(values, cells):
            self.kinds.remove("number")
        if "bool" in self.kinds:
            self.words.update(distinct(values))
            if {word.strip().lower() for word in self.words} - _BOOLEANS:
                self.kinds.remove("bool")

    def plain(self, kind: Kind | None) -> bool:
        """Whether Arrow can cast every value so far to this kind as it is written."""
        if kind == "bool":
            return self.words <= _BOOLEANS
        return (kind == "number" and self.numbers.plain) or (kind == "date" and self.dates.plain)

    def result(self) -> tuple[Kind | None, str, pa.DataType]:
        if not self.empty:
            if self.kinds and self.total:
                raise self.total.ambiguous("seems to head a row of totals", "Delete that row")
            if self.serial and "number" in self.kinds:
                raise self.serial.ambiguous(
                    "looks like a spreadsheet's number for a date, as does the whole column",
                    "Give those cells a date format and save the file again, or, if they are"
                    " numbers, declare the column's type",
                )
            if "date" in self.kinds and (found := self.dates.type()):
                return "date", *found
            if "number" in self.kinds and (found := self.numbers.type()):
                return "number", *found
            if "bool" in self.kinds:
                return "bool", "Bool", pa.bool_()
        return None, "String", pa.string()
