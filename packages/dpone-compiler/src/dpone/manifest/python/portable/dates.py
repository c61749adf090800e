"""The functions of the subset that work on dates and times."""

import re

from dpone.manifest.python.portable.casts import cast
from dpone.manifest.python.portable.rules import (
    Column,
    Count,
    Rule,
    expect,
    simple,
)
from dpone.manifest.python.portable.values import (
    DATE,
    INT,
    STRING,
    TIMESTAMP,
    Type,
    Value,
    text,
    unless,
    unsupported,
)

_MICROSECONDS = {"second": 10**6, "minute": 60 * 10**6, "hour": 3600 * 10**6, "day": 86400 * 10**6}
_FORMATS = {"yyyy": "%Y", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%i", "ss": "%S"}


def _to(type: Type) -> Rule:
    def rule(col: Column, /) -> Value:
        return Value(cast(col, type).sql, type)

    return rule


def _shifted(unit: str, sign: str = "") -> Rule:
    def rule(start: Column, count: Count, /) -> Value:
        day, by = expect(start, DATE, TIMESTAMP), f"{sign}toInt64({expect(count, INT)})"
        end = f"add{unit.title()}s({day}, {by})"
        # ClickHouse stops at the last date that it holds.
        clamped = f"dateDiff('{unit}', {day}, {end}) != {by}"
        return Value(unless(clamped, "a date is out of ClickHouse's range", end), DATE)

    return rule


def _days_between(end: Column, start: Column, /) -> Value:
    days = ", ".join(expect(each, DATE, TIMESTAMP) for each in (start, end))
    return Value(f"toInt32(dateDiff('day', {days}))", INT)


def _trunc(col: Column, unit: str, /) -> Value:
    day = expect(col, DATE, TIMESTAMP)
    # ClickHouse's toStartOf… functions give a Date, which starts in 1970.
    months = {"year": "1", "quarter": f"toQuarter({day}) * 3 - 2", "month": f"toMonth({day})"}
    if unit.lower() == "week":
        return Value(f"subtractDays({day}, toDayOfWeek({day}) - 1)", DATE)
    if unit.lower() not in months:
        fix = f"Use year, quarter, month or week; for a time, also {', '.join(_MICROSECONDS)}."
        raise unsupported(f"'{unit}' is no unit here.", fix)
    return Value(f"makeDate32(toYear({day}), {months[unit.lower()]}, 1)", DATE)


def _date_trunc(unit: str, col: Column, /) -> Value:
    if not (length := _MICROSECONDS.get(unit.lower())):
        return cast(_trunc(col, unit), TIMESTAMP)
    ticks = f"toUnixTimestamp64Micro({expect(col, TIMESTAMP, DATE)})"
    start = f"{ticks} - {_past(ticks, length)}"
    return Value(f"fromUnixTimestamp64Micro({start}, 'UTC')", TIMESTAMP)


def _date_format(col: Column, format: str, /) -> Value:
    parts = re.findall(r"([A-Za-z])(\1*)|(.)", format, re.DOTALL)
    spelt = [_FORMATS.get(first + rest) if first else sign for first, rest, sign in parts]
    if not parts or not all(each and (len(each) == 2 or each in "-/.:_, ") for each in spelt):
        fix = f"Use {', '.join(_FORMATS)}, spaces and the signs -/.:_,"
        raise unsupported("This format is not in the subset.", fix)
    second, pattern = _date_trunc("second", col).sql, text("".join(map(str, spelt)))
    return Value(f"formatDateTime({second}, {pattern}, 'UTC')", STRING)


def _past(ticks: str, period: int) -> str:
    """How far into its period a time is. On 25.8, positiveModulo is wrong for times before 1970."""
    return f"({ticks} % toInt64({period}) + {period}) % toInt64({period})"


def _of_day(sql: str) -> Rule:
    return simple(f"toInt32({sql})", INT, DATE, TIMESTAMP)


def _of_time(seconds: int, period: int) -> Rule:
    ticks = _past("toUnixTimestamp64Micro({})", seconds * period * 10**6)
    return simple(f"toInt32(intDiv({ticks}, {seconds * 10**6}))", INT, TIMESTAMP, DATE)


DATE_FUNCTIONS: dict[str, Rule] = {
    "to_date": _to(DATE),
    "to_timestamp": _to(TIMESTAMP),
    "year": _of_day("toYear({})"),
    "quarter": _of_day("toQuarter({})"),
    "month": _of_day("toMonth({})"),
    "weekofyear": _of_day("toISOWeek({})"),
    "dayofyear": _of_day("toDayOfYear({})"),
    **dict.fromkeys(("day", "dayofmonth"), _of_day("toDayOfMonth({})")),
    "dayofweek": _of_day("toDayOfWeek({}) % 7 + 1"),
    "hour": _of_time(3600, 24),
    "minute": _of_time(60, 60),
    "second": _of_time(1, 60),
    "date_add": _shifted("day"),
    "date_sub": _shifted("day", "-"),
    "add_months": _shifted("month"),
    "datediff": _days_between,
    "last_day": simple(
        "subtractDays(addMonths(makeDate32(toYear({0}), toMonth({0}), 1), 1), 1)",
        DATE,
        DATE,
        TIMESTAMP,
    ),
    "trunc": _trunc,
    "date_trunc": _date_trunc,
    "date_format": _date_format,
}
