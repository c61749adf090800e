"""Writes a declared TTL so that it takes no row whose time is NULL, or too far ahead to count."""

import re
from collections.abc import Mapping

from dpone.contracts.design import listed
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.types import Type

_ACTIONS = ("DELETE", "TO", "RECOMPRESS", "WHERE", "GROUP")
_NEVER = "toDate('2105-12-31')"  # A DateTime ends in 2106.
_SPAN = re.compile(
    r"INTERVAL\s+'?(?P<n>\d+)'?\s*(?P<unit>[a-z]+)"
    r"|(?:toInterval|add)(?P<named>[a-z]+)\((?:[^,()]*,)?\s*(?P<argument>\d+)\s*\)",
    re.IGNORECASE,
)
_IN_A_YEAR = {"year": 1, "quarter": 4, "month": 12, "week": 52, "day": 365, "hour": 365 * 24}


def safe_ttl(ttl: str, columns: Mapping[str, Type]) -> str:
    changes = []
    for rule in listed(ttl):
        actions = (n for n, t in enumerate(rule) if n and not t.depth and t.word in _ACTIONS)
        tokens = rule[: next(actions, len(rule))]
        start, end = tokens[0].start, tokens[-1].end
        calls = {n - 1 for n, token in enumerate(tokens) if token.word == "("}
        names = (token.name for n, token in enumerate(tokens) if n not in calls)
        read = {name: columns[name] for name in names if name and name in columns}
        time = ttl[start:end]
        if len(tokens) > 1:
            time = _unless_wrapped(time, [name for name, of in read.items() if of.temporal])
        if any(of.nullable for of in read.values()):  # ClickHouse refuses a TTL that may be NULL.
            time = f"ifNull({time}, {_NEVER})"
        changes.append((start, end, time))
        if any(token.word == "GROUP" for token in rule):
            break  # Its own commas part columns, and not rules.
    return sql.replaced(ttl, changes)


def _unless_wrapped(time: str, dates: list[str]) -> str:
    """Past the end of its type, a time wraps round: 2149-06-06 and ten years is in 1979."""
    if not dates:
        return time
    years = ", ".join(f"toYear({sql.name(name)})" for name in dates)
    earliest = years if len(dates) == 1 else f"least({years})"
    wrapped = f"toYear({time}) + 1 < {earliest}"
    # ClickHouse 25.8 can wrap so far that the result is after the start again.
    if (span := _years(time)) > 100:
        wrapped += f" OR {earliest} + {span} > 2105"
    return f"if({wrapped}, {_NEVER}, {time})"


def _years(time: str) -> int:
    """About how many years the longest interval in the expression has."""
    spans = (
        int(found["n"] or found["argument"]) // _IN_A_YEAR[unit]
        for found in _SPAN.finditer(time)
        if (unit := (found["unit"] or found["named"]).lower().removesuffix("s")) in _IN_A_YEAR
    )
    return max(spans, default=0)
