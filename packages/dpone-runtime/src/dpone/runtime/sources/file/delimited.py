"""Splits CSV and TSV files into cells, refusing what Arrow's parser would let pass."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dpone.contracts.errors import DponeError
from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file.cells import Cells, named_columns, with_nulls_for
from dpone.runtime.sources.file.csv_syntax import Syntax
from dpone.runtime.sources.file.files import COLUMN_LIMIT, ROW_LIMIT_BYTES, File
from dpone.runtime.sources.file.header import HEAD_ROWS, Headers, Rows, title

_DELIMITERS = ",;\t|"
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n)")
_SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*', re.IGNORECASE)


@dataclass(frozen=True)
class _Layout:
    """Where a file's rows begin, and how they are written. An unnamed column is called ""."""

    file: File
    source: FileSource
    delimiter: str
    start: int
    names: tuple[str, ...] = ()
    spaced: bool = False
    quotes_all: bool = False

    @property
    def syntax(self) -> Syntax:
        return _syntax(self.delimiter, self.source.quote, self.source.escape)

    def line_at(self, offset: int) -> int:
        return self.file.line_at(offset, self.source.encoding)

    def first_rows(
        self, head: bytes, most: int = HEAD_ROWS
    ) -> list[tuple[re.Match[bytes], list[bytes]]]:
        records = islice(self.syntax.records(head), most)
        return [(record, self.syntax.fields(record[0])) for record in records]


class DelimitedFiles:
    def __init__(self, source: FileSource, headers: Headers) -> None:
        self._layout = cache(lambda file: _layout(file, source, headers))

    def header(self, file: File) -> Sequence[str]:
        return self._layout(file).names

    def cells(self, file: File) -> Iterator[Cells]:
        layout = self._layout(file)
        if layout.names:
            for offset, block in _whole_rows(layout):
                yield _cells(layout, offset, block)


@cache
def _syntax(delimiter: str, quote: str | None, escape: str | None) -> Syntax:
    quote = '"' if quote is None else quote
    # To escape a quote with a quote is to double it, which needs no option.
    return Syntax(delimiter.encode(), quote.encode(), (escape or "").strip(quote).encode())


def _layout(file: File, source: FileSource, headers: Headers) -> _Layout:
    head = next(file.blocks(source.encoding)) + b"\n"
    start, delimiter = 0, source.delimiter
    for number, line in enumerate(_LINE.finditer(head)):
        if declared := _SEP_LINE.fullmatch(line[1]):
            delimiter = delimiter or declared[1].decode()
        elif number >= (source.skip_rows or 0) and line[1].strip(b" " + _DELIMITERS.encode()):
            break
        start = line.end()
    else:
        if sum(map(len, islice(file.blocks(source.encoding), 2))) >= len(head):
            cause = "no header stands in the first 4 MB"
            raise file.error("HEADER", cause, "Correct source.options.skip_rows.")
        return _Layout(file, source, ",", start, source.names or ())
    head = head[start:]
    layout = _Layout(file, source, delimiter or _delimiter(file, source, start, head), start)
    if not (rows := layout.first_rows(head)):
        raise _broken_quote(layout, start)
    first, cells = rows[0]
    if len(cells) > COLUMN_LIMIT:
        cause, fix = f"the file has over {COLUMN_LIMIT:,} columns", "Check the delimiter."
        raise file.error("HEADER", cause, fix, layout.line_at(start))
    if len(cells) == 1 and source.skip_rows is None and len(source.names or ()) != 1:
        _refuse_title(layout, head)

    def texts(most: int) -> Rows:
        found = rows if most == HEAD_ROWS else layout.first_rows(head, most)
        return [[layout.syntax.text(cell) for cell in row] for _, row in found]

    return replace(
        layout,
        start=start + (0 if source.names else first.end()),
        names=headers.names(file, texts, lambda n: layout.line_at(start + rows[n][0].start())),
        spaced=len(cells) > 1 and all(cell.startswith(b" ") for cell in cells[1:]),
        quotes_all=all(map(layout.syntax.is_quoted, cells)),
    )


def _delimiter(file: File, source: FileSource, start: int, head: bytes) -> str:
    """The one delimiter that cuts the header and the first rows into equally many cells."""
    widths = {
        mark: [len(cells) for _, cells in _Layout(file, source, mark, start).first_rows(head)]
        for mark in _DELIMITERS
        if mark.encode() in head and mark not in (source.quote, source.escape)
    }
    found = [mark for mark, each in widths.items() if each and each[0] > 1]
    even = [mark for mark in found if len(set(widths[mark])) == 1]
    even = [mark for mark in even if widths[mark][0] == len(source.names or ())] or even
    tabbed = (source.format or file.format()) == "tsv"
    if tabbed and ("\t" in found or not even):
        return "\t"
    if len(even) > 1:
        raise file.error(
            "AMBIGUOUS_DELIMITER",
            f"the cells could be separated by {' or by '.join(map(repr, even))}",
            "Set source.options.delimiter.",
            file.line_at(start, source.encoding),
        )
    return max(even or found, key=lambda mark: widths[mark][0], default=",")


def _refuse_title(layout: _Layout, head: bytes) -> None:
    """A first line with no delimiter says nothing of the one that the table below it has."""
    for mark in layout.source.delimiter or _DELIMITERS:
        rows = replace(layout, delimiter=mark).first_rows(head)
        widths = [len(cells) for _, cells in rows]
        if widths and widths.count(most := max(widths)) > (len(rows) > 2) and widths[0] < most:
            steady = widths[widths.index(most) :].count(most) * 2 > len(widths) - widths.index(most)
            if steady and (mark == layout.delimiter or len(rows) > 2):
                below = layout.line_at(layout.start + rows[widths.index(most)][0].start())
                raise title(layout.file, layout.line_at(layout.start), below)


def _whole_rows(layout: _Layout) -> Iterator[tuple[int, bytes]]:
    """Blocks that end where a row ends, each with its offset."""
    offset, rest = layout.start, b""
    blocks = layout.file.blocks(layout.source.encoding)
    for block, following in pairwise(chain([next(blocks)[offset:]], filter(None, blocks), [b""])):
        text = rest + block + b"\n" * (not (following or block.endswith(b"\n")))
        whole = layout.syntax.whole_rows(text[: max(text.rfind(b"\n"), text.rfind(b"\r")) + 1])
        if whole:
            yield offset, whole
        offset, rest = offset + len(whole), text[len(whole) :]
        if len(rest) > ROW_LIMIT_BYTES:
            cause = f"the row has a broken quote, or is longer than {ROW_LIMIT_BYTES >> 20} MB"
            fix = "Close the quote, or shorten the row."
            raise layout.file.error("ROW_TOO_LONG", cause, fix, layout.line_at(offset))
    if rest:
        raise _broken_quote(layout, offset)


def _broken_quote(layout: _Layout, offset: int) -> DponeError:
    return layout.file.error(
        "BROKEN_QUOTE",
        "a quote in this row is never closed, or text follows it before the next delimiter",
        "If the file writes a quote inside a cell as \\\", set source.options.escape to '\\'. If it"
        " never quotes cells, set source.options.quote to none. Otherwise put the whole cell in"
        ' quotes, and write each quote inside it as "".',
        layout.line_at(offset),
    )


def _cells(layout: _Layout, offset: int, block: bytes) -> Cells:
    source, syntax = layout.source, layout.syntax

    def record(row: int) -> re.Match[bytes] | None:
        return next(islice(syntax.records(block), row, None), None)

    def line(row: int) -> int:
        return layout.line_at(offset + (found.start() if (found := record(row)) else 0))

    def quoted_as_text(name: str, row: int) -> bool:
        fields = syntax.fields(found[0]) if has_quotes and (found := record(row)) else []
        if len(fields) != len(layout.names):
            return False
        own = fields[layout.names.index(name)].strip()
        bare = {field.strip().decode() for field in fields if not syntax.is_quoted(field.strip())}
        needless = syntax.is_quoted(own) and not (syntax.delimiter in own or b"," in own)
        return needless and bool(bare - {"", *(source.null_values or ())})

    arrays, has_quotes = _parse(layout, offset, block), syntax.quote and syntax.quote in block
    if layout.spaced:
        quoted = "^ (?:{0}([^{0}]*){0}$)?".format(re.escape(syntax.quote.decode() or "\0"))
        arrays[1:] = (
            pc.replace_substring_regex(with_nulls_for(values, (" ",)), quoted, r"\1")
            for values in arrays[1:]
        )
    if all(values.null_count for values in arrays):
        filled = reduce(pc.or_, map(pc.is_valid, arrays))
        arrays = [values.filter(filled) for values in arrays]
    if has_quotes and source.quote is None and (row := _swallowed_row(layout, block, arrays)) >= 0:
        raise layout.file.error(
            "BROKEN_QUOTE",
            "a quote here and one on a later line make one cell of what look like separate rows",
            "Set source.options.quote to none if they are rows, or to '\"' if that is one cell.",
            line(row),
        )
    columns = named_columns(layout.file, source, layout.names, arrays, line)
    return Cells(
        layout.file,
        len(arrays[0]),
        columns,
        line,
        either_mark=layout.delimiter == ";",
        quotes_all=layout.quotes_all,
        quoted_as_text=quoted_as_text,
    )


def _swallowed_row(layout: _Layout, block: bytes, arrays: list[pa.StringArray]) -> int:
    """The first row with a quoted cell whose lines are each as wide as a row; or else -1.

    Addresses have commas and line breaks, so without tabs only quotes that stand alone count.
    """
    mark, last = layout.delimiter, len(arrays) - 1
    line_end = b"\n" if b"\n" in block else b"\r"
    # Several times as fast as bytes.count.
    lines = np.count_nonzero(np.frombuffer(block, np.uint8) == ord(line_end))
    if not last or lines <= len(arrays[0]):
        return -1
    escaped = rf"\x{ord(mark):02x}"
    cell = rf"[^{escaped}\r\n]*"
    edge, later = cell if mark == "\t" else "", f"(?:{escaped}{cell})"
    for number, values in enumerate(arrays):
        rows = rf"{later}{{{last - number}}}[\r\n]+(?:{cell}{later}{{{last}}}[\r\n]+)*"
        pattern = re.compile(f"{edge}{rows}(?:{cell}{escaped}){{{number}}}{edge}")
        suspects = pc.and_(pc.match_substring(values, mark), pc.match_substring(values, line_end))
        for row in pc.indices_nonzero(suspects).to_pylist():
            if pattern.fullmatch(values[row].as_py()):
                return int(row)
    return -1


def _parse(layout: _Layout, offset: int, block: bytes) -> list[pa.StringArray]:
    names, syntax = [str(number) for number in range(len(layout.names))], layout.syntax
    blank = " \t" + layout.delimiter
    # Arrow drops a byte order mark from the start of what it is given; here that would be data.
    data = syntax.for_arrow(b"\n" + block if block.startswith(b"\xef\xbb\xbf") else block)
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char=syntax.quote.decode() or False,
                escape_char=syntax.escape.decode() or False,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        for record in syntax.records(block):
            if (width := len(syntax.fields(record[0]))) != len(names):
                cells = f"over {COLUMN_LIMIT:,}" if width > COLUMN_LIMIT else width
                header = "`names` lists" if layout.source.names else "the header has"
                raise layout.file.error(
                    "RAGGED_ROW",
                    f"the row has {cells} cells, but {header} {len(names)}",
                    f"Mend the row, and quote any cell that holds {layout.delimiter!r}. If the "
                    "header or the delimiter was misjudged, set source.options.skip_rows or "
                    "source.options.delimiter.",
                    layout.line_at(offset + record.start()),
                ) from None
        fix = "Check source.options.format and source.options.delimiter."
        raise layout.file.error("UNREADABLE", str(error), fix, layout.line_at(offset)) from None
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
