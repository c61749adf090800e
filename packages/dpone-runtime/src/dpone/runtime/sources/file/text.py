"""Reads CSV, TSV, JSON and workbooks as typed columns."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import FileSource
from dpone.runtime.clickhouse import sql, types
from dpone.runtime.sources.file.cells import Cells, with_nulls_for
from dpone.runtime.sources.file.dates import DateColumn
from dpone.runtime.sources.file.files import File, fetching
from dpone.runtime.sources.file.guessing import Guessing
from dpone.runtime.sources.file.inference import InferredType, TypeInference
from dpone.runtime.sources.file.numbers import NumberColumn, require_clear_decimal_mark
from dpone.runtime.sources.file.totals import refusing_totals
from dpone.runtime.sources.file.wanted import Wanted, is_selected
from dpone.runtime.sources.source import Column, WrongGuess

GUESS_ROWS = 100_000
_STRING_OR_NULL = re.compile(r'"(?:[^"\\]|\\.)*"|null')


class Splitter(Protocol):
    def header(self, file: File) -> Sequence[str] | None:
        """A file's columns, with "" for one that has no name. None if only its rows tell."""

    def cells(self, file: File) -> Iterator[Cells]: ...


class TextFiles(Guessing[TypeInference]):
    """Types are inferred from every row, which takes a pass over the files before `read`.

    Under `guessing`, that pass stops after `GUESS_ROWS`, and `read` checks the guess as it goes.
    It saves about a tenth of a first load's CPU time for CSV, and a third for JSON Lines.
    """

    def __init__(self, files: Sequence[File], source: FileSource, splitter: Splitter) -> None:
        self._files, self._source, self._splitter = files, source, splitter
        self._inference = TypeInference(source, Wanted({}), ())
        self.headers: dict[tuple[str, ...], File] = {}
        self._inferred: dict[str, InferredType] = {}
        self.rows: int | None = None

    @property
    def untyped(self) -> set[str]:
        return self._inference.untyped

    @property
    def warnings(self) -> list[DponeError]:
        return self._inference.warnings

    def describe(self, wanted: Wanted) -> list[Column]:
        self.headers, has_headers = {}, True
        for file in fetching(self._files):
            if (header := self._splitter.header(file)) is None:
                has_headers = False
                break
            self.headers.setdefault(tuple(filter(None, header)), file)
        self._refuse_repeats(wanted)
        names = (name for header in self.headers for name in header)
        inference = self._inference = TypeInference(self._source, wanted, names)
        if inference.undecided or not has_headers:
            self._infer(inference, has_headers=has_headers)
        self._inferred = inference.result()
        if self._guess and not self._inferred:
            raise WrongGuess  # Without columns there would be no `read` to check it.
        return self._columns()

    def read(self, columns: Sequence[Column]) -> Iterator[tuple[File, int, dict[str, pa.Array]]]:
        numbers = {c.name: NumberColumn(c.name, self._source.decimal) for c in columns}
        untyped = self.untyped
        for cells in refusing_totals(self._cells(), self._splitter.cells, self._source):
            if self._guess:
                self._check_guess(self._guess, cells)
            arrays = {c.name: self._convert(c, cells, numbers[c.name], untyped) for c in columns}
            yield cells.file, cells.size, arrays
        self._guess = None
        require_clear_decimal_mark(list(numbers.values()))

    def _refuse_repeats(self, wanted: Wanted) -> None:
        source = self._source
        for header, file in self.headers.items():
            for name in (name for name, count in Counter(header).items() if count > 1):
                is_wanted = wanted.type(name) and name not in source.exclude_columns
                if is_wanted or is_selected(source, name):
                    fix = (
                        "Rename one of them, leave the name out with exclude_columns, or replace"
                        " the header with source.options.names and skip_rows: 1."
                    )
                    raise file.error("REPEATED_NAME", f"the header names {name!r} twice", fix)

    def _infer(self, inference: TypeInference, *, has_headers: bool) -> None:
        rows = 0
        for cells in self._cells():
            if self._may_guess and rows >= GUESS_ROWS:
                self._guess = inference
                return
            rows += cells.size
            inference.add(cells)
            self.headers.setdefault(tuple(cells.columns), cells.file)
            if has_headers and not inference.undecided:
                return
        self.rows = rows

    def _check_guess(self, inference: TypeInference, cells: Cells) -> None:
        guessed = self._columns(), self.untyped
        inference.add(cells)
        self._inferred = inference.result()
        if (self._columns(), self.untyped) != guessed:
            raise WrongGuess

    def _columns(self) -> list[Column]:
        return [each.column for each in self._inferred.values()]

    def _cells(self) -> Iterator[Cells]:
        blocks = (c for file in fetching(self._files) for c in self._splitter.cells(file) if c.size)
        # Arrow releases the GIL, so the next block is split while this one is converted.
        with ThreadPoolExecutor(1) as splitter:
            coming = splitter.submit(next, blocks, None)
            while cells := coming.result():
                coming = splitter.submit(next, blocks, None)
                yield cells

    def _convert(
        self, column: Column, cells: Cells, numbers: NumberColumn, untyped: set[str]
    ) -> pa.Array:
        _, kind, arrow = self._inferred.get(column.name, (column, None, pa.string()))
        values = cells.columns.get(column.name)
        if values is None:
            return pa.nulls(cells.size, arrow)
        type = types.parse(str(column.type))
        if type.name in ("Array", "Map", "Tuple"):
            return _clickhouse_literals(values)
        is_text = re.match("(Fixed)?String|Enum", type.name) and column.name not in untyped
        if cells.quotes_all and not is_text:
            values = with_nulls_for(values, ("",))
        if kind == "number":
            values = numbers.normalize(values, cells)
            numbers.require_one_spelling()
        elif kind == "date":
            values = DateColumn(column.name, self._source.date_format).normalize(values)
        elif kind == "bool":
            words = pc.ascii_lower(pc.utf8_trim_whitespace(values))
            values = pc.if_else(pc.is_in(words, pa.array(["true", "false"])), words, values)
        return cells.cast(values, arrow)


def _clickhouse_literals(values: pa.StringArray) -> pa.StringArray:
    """JSON arrays and objects with their strings and nulls as ClickHouse writes them."""

    def respelt(found: re.Match[str]) -> str:
        return "NULL" if found[0] == "null" else sql.literal(json.loads(found[0]))

    def literal(text: str) -> str:
        try:
            json.loads(text, parse_int=str)
            return _STRING_OR_NULL.sub(respelt, text).encode().decode()
        except (ValueError, RecursionError):
            return text

    coded = values.dictionary_encode()
    texts = [literal(text) for text in coded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(coded.indices)
