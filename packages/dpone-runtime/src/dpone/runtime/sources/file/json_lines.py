"""Splits JSON Lines and JSON arrays into cells. Arrow's parser would make floats of numbers."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, ClassVar

import pyarrow as pa

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file.cells import CELLS_AT_ONCE, Cells, Kind, with_nulls_for
from dpone.runtime.sources.file.files import COLUMN_LIMIT, ROW_LIMIT_BYTES, File

# Parsed, each value of a row takes some fifty bytes, however short it is.
_MARK_LIMIT = 2_000_000
_KINDS: dict[type, Kind] = {bytes: "number", bool: "bool", str: "date"}
_PUNCTUATION = re.compile(r"\s*[{:,]\s*")
_SPACE = re.compile(r"[ \t\r\n]*")
_INDENTED = re.compile(r"\s*\{[ \t\r]*\n")
_FIX = "Write one JSON object on each line, or one array of objects; or set source.options.format."

# A number stays as written, in bytes to tell it from a string; an object is a tuple of pairs.
_DECODER = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode, object_pairs_hook=tuple
)

Parsed = tuple[int, str, Any]  # A value's first line, its text, and the value.
Row = tuple[int, dict[str, Any]]


@dataclass(frozen=True)
class JsonFiles:
    source: FileSource

    def header(self, file: File) -> None:
        return None

    def cells(self, file: File) -> Iterator[Cells]:
        keys: dict[str, None] = {}
        rows: list[Row] = []
        for block in _values(file, self.source):
            for number, text, value in block:
                rows.append((number, row := _row(file, number, text, value)))
                if not row.keys() <= keys.keys():
                    keys.update(dict.fromkeys(row))
                    _check_keys(file, number, keys)
                if len(rows) * len(keys) > CELLS_AT_ONCE:
                    yield _cells(file, self.source, keys, rows)
                    rows = []
            if rows:
                yield _cells(file, self.source, keys, rows)
                rows = []


def _values(file: File, source: FileSource) -> Iterator[Iterator[Parsed]]:
    """The values that end in each block of the file."""
    blocks, skipped = (block.decode() for block in file.blocks(source.encoding)), 0
    head = next(blocks)
    while skipped < (source.skip_rows or 0):
        _, newline, head = head.partition("\n")
        skipped += bool(newline)
        if not (newline or (head := next(blocks, ""))):
            return
    kind = _Array if head.lstrip().startswith("[") else _Lines
    splitter = (_Indented if _INDENTED.match(head) else kind)(file, skipped + 1)
    for block, following in pairwise(chain([head], filter(None, blocks), [""])):
        yield chain(splitter.split(block), () if following else splitter.finish())
        splitter.require_modest_rest()


@dataclass
class _Lines:
    """`rest` is the text that has not been parsed yet, and starts on the line `number`."""

    file: File
    number: int
    rest: str = ""

    def split(self, block: str) -> Iterator[Parsed]:
        *lines, self.rest = (self.rest + block).split("\n")
        for line in lines:
            if line.strip():
                try:
                    yield self.number, line, _DECODER.decode(line)
                except (json.JSONDecodeError, RecursionError) as error:
                    raise self.invalid(error, self.number) from None
            self.number += 1

    def finish(self) -> Iterator[Parsed]:
        yield from self.split("\n")

    def require_modest_rest(self) -> None:
        if len(self.rest) > ROW_LIMIT_BYTES:
            cause = f"the row is longer than {ROW_LIMIT_BYTES >> 20} MB"
        elif sum(map(self.rest.count, ",[{")) > _MARK_LIMIT:
            cause = f"the row has over {_MARK_LIMIT:,} commas and brackets"
        else:
            return
        raise self.file.error("ROW_TOO_LONG", cause, _FIX, self.number)

    def invalid(self, error: Exception, line: int) -> DponeError:
        cause = "the value is nested too deeply"
        if isinstance(error, json.JSONDecodeError):
            cause = f"this is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        return self.file.error("INVALID_JSON", cause, _FIX, line)


@dataclass
class _Array(_Lines):
    shape: ClassVar = "an array of objects"
    # What may follow each mark. "{" stands for a whole object.
    followers: ClassVar = {"": "[", "[": "{]", "{": ",]", ",": "{", "]": ""}
    last: str = ""

    def split(self, block: str) -> Iterator[Parsed]:
        text, done = self.rest + block, 0
        while (space := _SPACE.match(text, done)) and (start := space.end()) < len(text):
            line, end = self.number + text.count("\n", done, start), start + 1
            if (mark := text[start]) not in self.followers[self.last]:
                cause = f"{mark!r} has no place here, in {self.shape}"
                raise self.file.error("INVALID_JSON", cause, _FIX, line)
            if mark == "{":
                try:
                    value, end = _DECODER.raw_decode(text, start)
                except json.JSONDecodeError as error:
                    if error.msg.startswith("Unterminated") or error.pos > len(text) - 16:
                        break  # The next block may complete it.
                    raise self.invalid(error, line + text.count("\n", start, error.pos)) from None
                except RecursionError as error:
                    raise self.invalid(error, line) from None
                yield line, text[start:end], value
            self.number, self.last, done = line + text.count("\n", start, end), mark, end
        self.rest = text[done:]

    def finish(self) -> Iterator[Parsed]:
        yield from self.split(" " * 16)
        if cause := self.unclosed():
            fix = "Check that the file is complete."
            line = self.number + self.rest.rstrip().count("\n")
            raise self.file.error("INVALID_JSON", cause, fix, line)

    def unclosed(self) -> str:
        return "" if self.last == "]" else "the array is never closed"


class _Indented(_Array):
    """Objects that each take several lines, as `jq` prints them."""

    shape: ClassVar = "a series of objects"
    followers: ClassVar = {"": "{", "{": "{"}

    def unclosed(self) -> str:
        return self.rest.strip() and "the last object is never closed"


def _row(file: File, number: int, line: str, pairs: Any) -> dict[str, Any]:
    if type(pairs) is not tuple:
        raise file.error("INVALID_JSON", "this is not a JSON object", _FIX, number)
    row = dict(pairs)
    if len(row) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise file.error("REPEATED_NAME", f"the key {key!r} appears twice", "Drop one.", number)
    if "[" in line or line.count("{") > 1:
        _keep_nested_text(row, line)
    return row


def _keep_nested_text(row: dict[str, Any], line: str) -> None:
    """Replaces each object and array of a valid line with its text, held in a bytearray."""
    end = 0
    for key, value in row.items():
        for _ in ("key", "value"):
            punctuation = _PUNCTUATION.match(line, end)
            start = punctuation.end() if punctuation else end
            end = _DECODER.raw_decode(line, start)[1]
        if type(value) in (tuple, list):
            row[key] = bytearray(line[start:end], "utf-8")


def _check_keys(file: File, number: int, keys: dict[str, None]) -> None:
    if len(keys) > COLUMN_LIMIT:
        cause = f"the file has over {COLUMN_LIMIT:,} different keys"
        raise file.error("HEADER", cause, "Nest keys that are data under one key.", number)
    if "" in keys or re.search("[\ud800-\udfff]", "".join(keys)):
        raise file.error("HEADER", "a key is empty or is not text", "Rename the key.", number)


def _cells(file: File, source: FileSource, keys: dict[str, None], numbered: list[Row]) -> Cells:
    numbers, rows = zip(*numbered, strict=True)
    columns, kinds = {}, {}
    for key in keys:
        values = [row.get(key) for row in rows]
        types = set(map(type, values)) - {type(None)}
        if bool in types:
            values = [str(value).lower() if type(value) is bool else value for value in values]
        try:
            columns[key] = with_nulls_for(pa.array(values, pa.string()), source.null_values or ())
        except UnicodeEncodeError as error:
            cause = f"{key!r} holds half of a surrogate pair, which is no character"
            line = numbers[values.index(error.object)]
            raise file.error("INVALID_JSON", cause, "Mend the \\u escape.", line) from None
        if source.null_values:
            present = columns[key].is_valid().to_pylist()
            pairs = zip(rows, present, strict=True)
            types = {type(row[key]) for row, kept in pairs if kept}
        if types:
            kinds[key] = {kind for only, kind in _KINDS.items() if types == {only}}
    return Cells(file, len(rows), columns, numbers.__getitem__, kinds, tabular=False)
