"""The log's keys, which are stored bytes: as SQL that finds their rows, and as a source's rows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import TypeVar
from uuid import UUID

import pyarrow as pa

from dpone.runtime.sources.mysql.row_images import decimal_bytes
from dpone.runtime.sources.mysql.session import MySqlSession
from dpone.runtime.sources.mysql.types import INTEGER_BITS, Attribute, column, quoted, selected
from dpone.runtime.sources.source import Column, Window

T = TypeVar("T")
# From 1,000 values on, MariaDB turns a list into a table, and may then scan ours.
_AT_ONCE = 999
_TEXTS = re.compile(r"(var)?(char|binary)|(tiny|medium|long)?(text|blob)")
_QUOTED = ("date", "datetime", "timestamp", "uuid")


def can_follow(key: Attribute) -> bool:
    if key.base == "enum":  # The catalogue escapes some characters, and shows others as `?`.
        return not re.search(r"[\\?]", key.declared)
    return key.base in (*INTEGER_BITS, *_QUOTED, "decimal", "year") or _is_text(key)


@dataclass(frozen=True)
class KeyReader:
    """Gives the keys as the table's own reader would. Each part has its `stored` values."""

    session: MySqlSession
    parts: Sequence[Attribute]
    stored: Sequence[Sequence[bytes]]

    def conditions(self) -> list[str]:
        """Conditions for the keys' rows. No row meets two of them."""
        names = [quoted(part.name) for part in self.parts]
        # The collation would find one row for both 'a' and 'A', but only it can use the index.
        exact = [
            f"CAST({name} AS BINARY)" if part.charset and _is_text(part) else name
            for name, part in zip(names, self.parts, strict=True)
        ]

        def among(values: list[str], *, as_text: bool) -> Iterator[str]:
            literals = (self._literals(at, as_text) for at in range(len(self.parts)))
            for some in _chunks(list(map(",".join, zip(*literals, strict=True)))):
                yield f"({', '.join(values)}) IN (({'),('.join(some)}))"

        found = among(names, as_text=True)
        if exact == names:
            return list(found)
        return list(map(" AND ".join, zip(found, among(exact, as_text=False), strict=True)))

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        return [column(part, wanted.get(part.name)) for part in self.parts]

    def ceiling(self, cursor: Column) -> None:
        return None

    def estimate(self) -> int:
        return len(self.stored[0])

    def count(self, window: Window | None) -> int:
        return len(self.stored[0])

    def read(self, columns: Sequence[Column], window: Window | None) -> Iterator[pa.RecordBatch]:
        names = [each.name for each in columns]
        places = [[part.name for part in self.parts].index(name) for name in names]
        if self.stored[0]:
            yield pa.RecordBatch.from_arrays([self._values(at) for at in places], names)

    def _values(self, at: int) -> pa.Array:
        part = self.parts[at]
        if not _is_text(part):
            return pa.array(self._texts[at], pa.string())
        if part.charset in (None, "utf8", "utf8mb3", "utf8mb4"):
            return pa.array([_padded(part, value) for value in self.stored[at]], pa.binary())
        values: list[bytes] = []
        for some in _chunks(self.stored[at]):  # Only the server knows its character sets.
            texts = (f"CONVERT(X'{value.hex()}' USING {part.charset})" for value in some)
            literals = (selected(part, text) for text in texts)
            with self.session.undecoded():
                values += self.session.rows(f"SELECT {' v, '.join(literals)} v")[0]
        return pa.array(values, pa.binary())

    def _literals(self, at: int, as_text: bool) -> list[str]:
        part, stored = self.parts[at], self.stored[at]
        if _is_text(part):
            introducer = f"_{part.charset} " if as_text and part.charset else ""
            return [f"{introducer}X'{_padded(part, value).hex()}'" for value in stored]
        if part.base == "enum":
            return [str(int.from_bytes(value, "little")) for value in stored]
        texts = self._texts[at]
        return [f"'{text}'" for text in texts] if part.base in _QUOTED else texts

    @cached_property
    def _texts(self) -> dict[int, list[str]]:
        """The values of each part that is no text itself."""
        return {
            at: _as_texts(part, self.stored[at])
            for at, part in enumerate(self.parts)
            if not _is_text(part)
        }


def _chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[at : at + _AT_ONCE] for at in range(0, len(values), _AT_ONCE))


def _is_text(part: Attribute) -> bool:
    return bool(_TEXTS.fullmatch(part.base))


def _as_texts(part: Attribute, stored: Sequence[bytes]) -> list[str]:
    if part.base not in INTEGER_BITS:
        return [_text(part, value) for value in stored]
    signed = not part.unsigned
    return [str(int.from_bytes(value, "little", signed=signed)) for value in stored]


def _padded(part: Attribute, stored: bytes) -> bytes:
    """The log leaves out the zero bytes that end a value of fixed length."""
    return stored.ljust(part.sizes[0], b"\0") if part.base == "binary" else stored


def _text(part: Attribute, stored: bytes) -> str:
    number = int.from_bytes(stored, "little")
    match part.base:
        case "year":
            return str(number and 1900 + number)
        case "date":
            return f"{number >> 9:04}-{number >> 5 & 15:02}-{number & 31:02}"
        case "enum":
            labels: list[str] = ["", *re.findall(r"'((?:[^']|'')*)'", part.declared)]
            return labels[number].replace("''", "'")
        case "uuid":
            return str(UUID(bytes=stored.ljust(16, b"\0")))
        case "decimal":
            return _decimal(stored, *part.sizes)
    return _moment(part, stored)


def _moment(part: Attribute, stored: bytes) -> str:
    size = 4 if part.base == "timestamp" else 5
    whole, fraction = int.from_bytes(stored[:size]), stored[size:]
    if part.base == "datetime":
        year, month = divmod(whole >> 22 & 0x1FFFF, 13)
        text = f"{year:04}-{month:02}-{whole >> 17 & 31:02}"
        text += f" {whole >> 12 & 31:02}:{whole >> 6 & 63:02}:{whole & 63:02}"
    else:
        text = "0000-00-00 00:00:00"
        if any(stored):
            text = str(datetime(1970, 1, 1) + timedelta(seconds=whole))
    digits = f"{int.from_bytes(fraction):0{2 * len(fraction)}}"
    return f"{text}.{digits[: part.sizes[0]]}" if fraction else text


def _decimal(stored: bytes, precision: int, scale: int) -> str:
    """Groups of nine digits, counted from the point. The first bit is set unless it is negative."""
    negative = stored[0] < 0x80
    rest = bytes(byte ^ 0xFF * negative for byte in (stored[0] ^ 0x80, *stored[1:]))
    whole, digits = precision - scale, ""
    for group in filter(None, [whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9]):
        size = decimal_bytes(group)
        digits, rest = digits + f"{int.from_bytes(rest[:size]):0{group}}", rest[size:]
    return "-" * negative + f"{digits[:whole].lstrip('0') or 0}.{digits[whole:]}".rstrip(".")
