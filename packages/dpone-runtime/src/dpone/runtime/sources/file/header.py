"""Judges the first rows of a table. A header is text that does not look like its column."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file.files import File

Rows = Sequence[Sequence[str]]

HEAD_ROWS, _MORE_ROWS = 20, 1000
NUMBER = re.compile(r"[-+−(]?(\d[\d.,'’ \xa0\u202f]*|[.,]\d+)([eE][-+]?\d+)?[-)]?")
DATE = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?)([T ,]+\d.*)?")
_YEAR = re.compile(r"(19|20)\d\d")
# Values that no column is named after, though their shapes differ.
_ADDRESSES = {
    "mail": re.compile(r"[^\s@]+@[^\s@]+\.\w+"),
    "link": re.compile(r"(\w+://|www\.)\S+"),
    "hash": re.compile(r"[\da-f-]{24,}", re.IGNORECASE),
}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "\\n", "-", "--", "?", "."}
_TYPED = ("number", "date", "bool")


class Headers:
    """Reads the headers of one run's files, and notes those that may be rows of text."""

    def __init__(self, source: FileSource) -> None:
        self._source = source
        self._shown: set[str] = set()  # The names in rows that are surely headers.
        self._doubted: dict[tuple[str, ...], tuple[File, int, Rows]] = {}

    def names(
        self, file: File, first_rows: Callable[[int], Rows], line: Callable[[int], int]
    ) -> tuple[str, ...]:
        """The name of each column, or "". `line` finds one of the first `HEAD_ROWS` in the file.

        With `skip_rows`, the pipeline has said where the table starts, and is believed.
        """
        source = self._source
        nulls = _MISSING | {text.lower() for text in source.null_values or ()}
        rows = first_rows(HEAD_ROWS)
        trusted, first = source.skip_rows is not None, rows[0]
        if source.names:
            if not trusted and _heads(rows, nulls):
                fix = (
                    f"Set source.options.skip_rows to {line(0)} if it is a header, which `names`"
                    f" then replaces; or to {line(0) - 1} if it is a row."
                )
                raise file.error("HEADER", "this looks like a header, not a row", fix, line(0))
            return source.names
        if any("\0" in name for name in first):
            fix = "Set source.options.encoding, such as utf-16-le, or source.options.format."
            raise file.error("ENCODING", "the header is not text", fix, line(0))
        if not any(first):
            raise file.error(
                "HEADER", "the header is empty", "Set source.options.skip_rows.", line(0)
            )
        if not trusted:
            if below := _header_below(rows, nulls):
                raise title(file, line(0), line(below))
            value = _value_in_header(rows, nulls)
            if not value and _heads(rows, nulls):
                self._shown.update(first)
            elif not value:
                more = first_rows(_MORE_ROWS)
                value = _recurring_value(more, nulls)
                self._weigh(file, more, nulls, line)
            if value:
                cause = f"{value!r} looks like a value, not like the name of its column"
                raise _no_header(file, cause, line(0))
        # pandas and R write their row labels first, under no name.
        labelled = not first[0] and any(row[0] for row in rows[1:])
        return ("column_1" if labelled else first[0], *first[1:])

    def require_evidence(self, is_column: Callable[[str], bool]) -> None:
        for first, (file, line, _) in self._doubted.items():
            if not any(name in self._shown or is_column(name) for name in filter(None, first)):
                raise _no_header(file, "nothing shows whether this is a header or a row", line)

    def _weigh(self, file: File, rows: Rows, nulls: set[str], line: Callable[[int], int]) -> None:
        first, second = tuple(rows[0]), rows[1:2]
        if self._shown.issuperset(first):
            return
        # Two exports of one table may start with the same rows, and have no header.
        repeated = first in self._doubted and self._doubted[first][2] != second
        if repeated or _shows_names(rows, nulls):
            self._shown.update(first)
        else:
            self._doubted.setdefault(first, (file, line(0), second))


def _no_header(file: File, cause: str, line: int) -> Exception:
    fix = (
        "If the file has no header, list its columns in source.options.names. If this line is the"
        f" header, set source.options.skip_rows to {line - 1}."
    )
    return file.error("HEADER", cause, fix, line)


def title(file: File, line: int, header_line: int) -> Exception:
    fix = (
        "Set source.options.skip_rows to the number of lines above the header, which seems to be"
        f" {header_line - 1}; or to {line - 1} if this is the header. If line {header_line} holds"
        f" units, set it to {header_line} and list the columns in source.options.names."
    )
    return file.error("HEADER", "this looks like a title, not a header", fix, line)


def _kind(text: str) -> str | None:
    """What a cell looks like: a type, the shape of a code with digits, or nothing for words."""
    if DATE.fullmatch(text):
        return "date"
    if NUMBER.fullmatch(text.strip("$€£¥% ")):
        return "number"
    if text.lower() in ("true", "false"):
        return "bool"
    for kind, pattern in _ADDRESSES.items():
        if pattern.fullmatch(text):
            return kind
    shape = re.sub(r"\d", "9", text)
    return shape if "9" in shape else None


def _column(rows: Rows, number: int, nulls: set[str]) -> list[str]:
    return [row[number] for row in rows if number < len(row) and row[number].lower() not in nulls]


def _value_in_header(rows: Rows, nulls: set[str]) -> str | None:
    below = [row for row in rows[1:] if row != rows[0]]
    # A table may have a column for each year.
    numbers = [name for name in rows[0] if _kind(name) == "number"]
    in_order = len(numbers) > 1 and sorted(set(numbers)) in (numbers, numbers[::-1])
    by_year = in_order and all(map(_YEAR.fullmatch, numbers))
    for number, name in enumerate(rows[0]):
        kind, values = _kind(name), _column(below, number, nulls)
        if by_year and kind == "number":
            alike = sum(bool(_YEAR.fullmatch(value)) for value in values)
        else:
            alike = sum(_kind(v) == kind if kind else v == name and len(v) > 1 for v in values)
        if (values and 2 * alike >= len(values)) or (not below and kind in _TYPED and not by_year):
            return name
    return None


def _recurring_value(rows: Rows, nulls: set[str]) -> str | None:
    """A name that is one of its column's few values. A list of words may well hold "word"."""
    below = [row for row in rows[1:] if row != rows[0]]
    for number, name in enumerate(rows[0]):
        values = _column(below, number, nulls)
        few = 4 * len(set(values)) <= 3 * len(values)
        if few and len(name) > 1 and name in values and _kind(name) not in _TYPED:
            return name
    return None


def _shows_names(rows: Rows, nulls: set[str]) -> bool:
    from dpone.runtime.sources.file.header_signs import names_its_columns

    def kind(text: str) -> str | None:
        return "year" if _YEAR.fullmatch(text) else _kind(text)

    labels = [row[0] for row in rows[1:]]
    if not rows[0][0] and labels[:2] in (["0"], ["0", "1"], ["1", "2"]):  # From pandas or R.
        return True
    named = [(n, name) for n, name in enumerate(rows[0]) if name.lower() not in nulls]
    columns = [(name, _column(rows[1:], number, nulls)) for number, name in named]
    for name, values in columns:
        for usual, count in Counter(map(kind, values)).most_common(1):
            is_code = count == len(values) > 1 and not kind(name)
            is_typed = usual in (*_TYPED, *_ADDRESSES) and 2 * count > len(values)
            if usual and usual != kind(name) and (is_code or is_typed):
                return True
    return bool(columns) and names_its_columns(columns)


def require_shared_name(headers: Mapping[tuple[str, ...], File], before: Sequence[str]) -> None:
    """Files without a header would each add columns of their own, named after their first row."""
    known = set(before)
    for names, file in headers.items():
        if names and known and known.isdisjoint(names):
            fix = (
                "If the files have no header, list their columns in source.options.names. If they"
                " are different tables, narrow the pattern. If both are meant, set"
                " source.options.skip_rows to 0."
            )
            cause = "its header has no name in common with the files before it"
            raise file.error("HEADER", cause, fix)
        known.update(names)


def _heads(rows: Rows, nulls: set[str]) -> int:
    """Over how many columns of numbers, dates or Booleans the first row has a name."""
    names = [name for name in rows[0][1:] if name] + [*rows[0][:1]]
    if len(set(names)) < len(names) or any(_kind(name) in _TYPED for name in names):
        return 0
    return sum(
        name.lower() not in nulls and bool(values) and all(_kind(v) in _TYPED for v in values)
        for number, name in enumerate(rows[0])
        for values in [_column(rows[1:], number, nulls)]
    )


def _header_below(rows: Rows, nulls: set[str]) -> int | None:
    """The number of a later row that is more like a header than the first one is."""
    first, filled = rows[0], [sum(map(bool, row)) for row in rows]
    is_comment = first[0].startswith("#") and first[0] != "#"
    is_prose = is_comment or not all(first[1:]) or any(" " in name for name in first)
    for number, row in enumerate(rows[1:6], 1):
        if row == first or filled[number] < max(filled) or len(row) != len(rows[-1]):
            continue
        only_words = not any(_kind(cell) in _TYPED for cell in row)
        if (is_comment and only_words) or _heads(rows[number:], nulls) >= (1 if is_prose else 2):
            return number
        # pandas gives a single column two cells, and leaves the first unnamed.
        if filled[0] == 1 < filled[number] and not (len(first) == 2 and first[1]):
            return number
        break
    return None
