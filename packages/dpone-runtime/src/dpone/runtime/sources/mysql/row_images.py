"""Cuts chosen columns out of the rows in a binary log event, and steps over all others.

The replication library would decode every value, which is slow, and turns zero dates into NULL.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pymysql.constants import FIELD_TYPE

Image = dict[int, bytes | None]
"""A row's stored bytes, or None for NULL, by column number. The log may leave a column out."""
_Steps = tuple[Image, list[tuple[int, int, int | None]], int]
"""The wanted columns that are NULL, the steps, and the bytes after the last one.

A step is the bytes to skip, a value's width, and its column's number if it is wanted.
"""

_MOST_CACHED = 256
_FIXED = {
    FIELD_TYPE.TINY: 1,
    FIELD_TYPE.YEAR: 1,
    FIELD_TYPE.SHORT: 2,
    FIELD_TYPE.INT24: 3,
    FIELD_TYPE.DATE: 3,
    FIELD_TYPE.LONG: 4,
    FIELD_TYPE.FLOAT: 4,
    FIELD_TYPE.LONGLONG: 8,
    FIELD_TYPE.DOUBLE: 8,
}
_WITH_FRACTION = {17: 4, 18: 5, 19: 3}  # TIMESTAMP, DATETIME and TIME.


def decimal_bytes(digits: int) -> int:
    """Nine digits take four bytes."""
    return digits // 9 * 4 + (digits % 9 + 1) // 2


def widths(columns: Sequence[Any]) -> tuple[int, ...]:
    """Each column's size in bytes or, if negative, that of the length which precedes its value."""
    return tuple(map(_width, columns))


def images(
    data: bytes, sizes: tuple[int, ...], wanted: tuple[int, ...], *, pairs: bool
) -> list[Image]:
    """One for each row, or two in turn for an update.

    The `data` begins with the number of columns, and for each image a bitmap of those that it has.
    """
    first, end = 1 if data[0] < 251 else 3, len(data)
    at = first + (len(sizes) + 7) // 8 * (1 + pairs)
    layouts, found = _layouts(data[first:at], sizes, wanted), []
    if at >= end:
        raise ValueError("an event has no rows")
    while at < end and layouts:
        for null_bytes, by_nulls in layouts:
            nulls, steps, rest = by_nulls[data[at : (at := at + null_bytes)]]
            image = nulls.copy()
            for skip, size, number in steps:
                at += skip
                if size == -1:
                    size, at = data[at], at + 1
                elif size < 0:
                    size = int.from_bytes(data[at : (at := at - size)], "little")
                if number is not None:
                    image[number] = data[at : at + size]
                at += size
            at += rest
            found.append(image)
    if at != end:
        raise ValueError("the rows do not end where their event does")
    return found


class _StepsByNulls(dict[bytes, _Steps]):
    """How to walk an image that has these columns, for each bitmap of NULLs."""

    def __init__(self, sizes: dict[int, int], wanted: tuple[int, ...]) -> None:
        self._sizes, self._wanted = sizes, wanted

    def __missing__(self, bitmap: bytes) -> _Steps:
        nulls: Image = {}
        steps, skip, bits = [], 0, int.from_bytes(bitmap, "little")
        for bit, (number, size) in enumerate(self._sizes.items()):
            is_wanted = number in self._wanted
            if bits >> bit & 1:
                if is_wanted:
                    nulls[number] = None
            elif is_wanted or size < 0:
                steps.append((skip, size, number if is_wanted else None))
                skip = 0
            else:
                skip += size
        if len(self) < _MOST_CACHED:
            self[bitmap] = nulls, steps, skip
        return nulls, steps, skip


@lru_cache(maxsize=64)
def _layouts(
    bitmaps: bytes, sizes: tuple[int, ...], wanted: tuple[int, ...]
) -> list[tuple[int, _StepsByNulls]]:
    """For each image, the size of its bitmap of NULLs and its steps. Empty if none has a column."""
    present = [
        {n: size for n, size in enumerate(sizes) if bitmaps[at + n // 8] >> n % 8 & 1}
        for at in range(0, len(bitmaps), (len(sizes) + 7) // 8)
    ]
    return [((len(each) + 7) // 8, _StepsByNulls(each, wanted)) for each in present if any(present)]


def _width(column: Any) -> int:
    if column.type in _FIXED:
        return _FIXED[column.type]
    if column.type in _WITH_FRACTION:
        return _WITH_FRACTION[column.type] + (int(column.fsp) + 1) // 2
    match column.type:
        case FIELD_TYPE.VARCHAR | FIELD_TYPE.STRING:
            return -2 if column.max_length > 255 else -1
        case FIELD_TYPE.BLOB | FIELD_TYPE.JSON | FIELD_TYPE.GEOMETRY:
            return -int(column.length_size)
        case FIELD_TYPE.NEWDECIMAL:
            return sum(map(decimal_bytes, (column.precision - column.decimals, column.decimals)))
        case FIELD_TYPE.ENUM | FIELD_TYPE.SET:
            return int(column.size)
        case FIELD_TYPE.BIT:
            return int(column.bytes)
    raise ValueError(f"a column is of the unknown type {column.type}")
