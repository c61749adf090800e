"""Finds the intervals whose loads failed, and that no later load has made up for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from dpone.runtime.clickhouse.schema import Schema
from dpone.runtime.publish.audit import INTERVALS

Span = tuple[float, float]  # In Unix milliseconds, without its end.
Key = tuple[str, str, str]  # A pipeline, a process and its target.


@dataclass(frozen=True)
class Missed:
    """The `spans` of a load's interval that are still missing. One that was `killed` has no row."""

    load_id: str
    spans: list[Span]
    killed: bool


def missed_intervals(state: Schema, loads: str, where: str) -> dict[Key, list[Missed]]:
    """`loads` is SQL for the audited loads, each with the time that it `covered`."""
    times = (f"toUnixTimestamp64Milli({name})" for name in ("started_at", "since", "until"))
    intervals = defaultdict[Key, dict[str, tuple[int, Span]]](dict)
    for pipeline, process, target, load_id, locked, *span in state.client.query(
        f"SELECT pipeline, process, target, load_id, {', '.join(times)}"
        f" FROM {state.sql(INTERVALS)} {where}"
    ):
        intervals[pipeline, process, target][load_id] = locked, (span[0], span[1])
    good, passed = defaultdict[Key, list[tuple[int, Span]]](list), dict[str, bool]()
    for pipeline, process, target, load_id, is_good, started, ended, covered in state.client.query(
        f"SELECT pipeline, process, target, load_id, good, started, ended, covered FROM ({loads})"
        f" WHERE (pipeline, process) IN (SELECT pipeline, process FROM {state.sql(INTERVALS)})"
    ):
        key, passed[load_id] = (pipeline, process, target), is_good
        if is_good:
            whole = -inf, covered if covered < ended else inf
            good[key].append(intervals[key].get(load_id, (started, whole)))
    return {
        key: [
            Missed(load_id, spans, load_id not in passed)
            for load_id, (at, span) in noted.items()
            if not passed.get(load_id)
            for later in [[each for since, each in good[key] if since > at]]
            # With no audit row, it may still be running, until another has had the lock.
            if (later or load_id in passed) and (spans := list(_uncovered(span, later)))
        ]
        for key, noted in intervals.items()
    }


def joined(spans: list[Span]) -> list[Span]:
    """In order, with those that meet or overlap as one."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        else:
            found.append((start, end))
    return found


def _uncovered(span: Span, covered: list[Span]) -> Iterator[Span]:
    start, end = span
    for since, until in joined([each for each in covered if each[0] < end and each[1] > start]):
        if start < since:
            yield start, since
        start = until
    if start < end:
        yield start, end
