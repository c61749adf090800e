"""A cursor's window as a T-SQL condition that an index can serve."""

import math
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction

from dpone.contracts.errors import failure
from dpone.runtime.sources.mssql import tsql
from dpone.runtime.sources.mssql.types import ServerColumn
from dpone.runtime.sources.source import Window

_INTEGERS = {
    "tinyint": (0, 2**8 - 1),
    "smallint": (-(2**15), 2**15 - 1),
    "int": (-(2**31), 2**31 - 1),
    "bigint": (-(2**63), 2**63 - 1),
    "rowversion": (0, 2**64 - 1),
}
_SECOND = timedelta(seconds=1)
# The least value, the greatest in whole seconds, the step between two, and a literal that no
# language or DATEFORMAT reads differently. Without its T, a datetime's day and month can swap.
TIMES = {
    "date": ("0001-01-01", "9999-12-31", timedelta(days=1), "{:.10}"),
    "smalldatetime": ("1900-01-01", "2079-06-06 23:59:00", timedelta(minutes=1), "{}"),
    "datetime": ("1753-01-01", "9999-12-31 23:59:59", _SECOND, "{}"),
    "datetime2": ("0001-01-01", "9999-12-31 23:59:59", _SECOND, "{}"),
    "datetimeoffset": ("0001-01-01", "9999-12-31 23:59:59", _SECOND, "{}+00:00"),
}


def condition(cursor: ServerColumn, window: Window) -> str:
    column = tsql.name(cursor.name)
    since = _at_least(cursor, window.since)
    until = "" if window.until is None else f" AND NOT ({_at_least(cursor, window.until)})"
    return f"({since}{until} OR {column} IS NULL)"


def _at_least(cursor: ServerColumn, bound: str) -> str:
    """The column is never converted, and a bound that its type cannot hold is never cast."""
    column = tsql.name(cursor.name)
    literal = _time(cursor, bound) if cursor.kind in TIMES else _number(cursor, bound)
    if literal is None:
        return "1 = 0"
    type_ = "binary(8)" if cursor.kind == "rowversion" else cursor.declared
    return f"{column} >= CAST({literal} AS {type_})"


def _time(cursor: ServerColumn, bound: str) -> str | None:
    """The type's least value that is not below the bound, if it has one."""
    least, greatest, step, spelling = TIMES[cursor.kind]
    # Compared as text, since a lookback can reach a year that Python does not have.
    moment = datetime.fromisoformat(max(bound, least))
    if moment > datetime.fromisoformat(greatest):
        return None
    moment += (datetime.min - moment) % step
    return f"'{spelling.format(moment.isoformat())}'"


def _number(cursor: ServerColumn, bound: str) -> str | None:
    """The type's least number that is not below the bound, if it has one."""
    if cursor.kind in _INTEGERS:
        (least, greatest), scale = _INTEGERS[cursor.kind], 0
    elif cursor.kind in ("decimal", "numeric"):
        least, greatest, scale = 1 - 10**cursor.precision, 10**cursor.precision - 1, cursor.scale
    else:
        raise failure(
            "DPONE_CURSOR_INVALID",
            f"Column {cursor.name!r} is {cursor.declared}, which cannot be a cursor.",
            "Set incremental_column to a date, datetime, integer, decimal or rowversion column.",
            stage="extract",
        )
    units = max(math.ceil(Fraction(bound) * 10**scale), least)
    if units > greatest:
        return None
    return f"0x{units:016X}" if cursor.kind == "rowversion" else f"{Decimal(f'{units}e-{scale}'):f}"
