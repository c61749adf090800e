"""What is broken, why, and what it affects, as the site's first screen lists it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from dpone.api.health import WORST_FIRST, Cause, Health
from dpone.api.lineage import Process
from dpone.api.overview import Overview


@dataclass
class Incident:
    """The `processes` that have one thing wrong, and the keys of the tables that it `affects`.

    Those `downstream` read its rows. The runs of the others wait for it.
    """

    health: Health
    reason: str
    error_code: str
    processes: list[Process] = field(default_factory=list)
    affects: set[str] = field(default_factory=set)
    downstream: set[str] = field(default_factory=set)
    since: datetime | None = None
    failures: int = 0

    @property
    def tables(self) -> list[str]:
        return list(dict.fromkeys(process.target for process in self.processes))


def incidents(found: Overview, selected: Collection[str]) -> list[Incident]:
    """Those that reach a selected table: the worst first, then the one that affects most."""
    reached = defaultdict[Cause, set[str]](set)
    downstream = defaultdict[Cause, set[str]](set)
    for id, judged in found.health.items():
        for cause in judged.causes:
            root, table = (
                cause.model_copy(update={"waits": False}),
                found.lineage.processes[id].target,
            )
            reached[root].add(table)
            downstream[root] |= set() if cause.waits else {table}
    grouped: dict[object, Incident] = {}
    for cause, tables in sorted(reached.items(), key=lambda each: (-len(each[1]), each[0].table)):
        if tables.isdisjoint(selected):
            continue
        process, failed = found.lineage.processes[cause.process], cause.health == "failed"
        code = found.health[cause.process].error_code if failed else ""
        # A source that is down is one incident, and so are all the tables that are behind.
        where = cause.process if cause.gates else tuple(process.step.source.connections)
        new = Incident(cause.health, cause.reason, code)
        alike = cause.health if cause.health == "stale" else (cause.reason, where)
        incident = grouped.setdefault(alike, new)
        incident.processes.append(process)
        incident.affects |= tables
        incident.downstream |= downstream[cause]
        if failed and (history := found.histories[cause.process]).failing_since:
            incident.since = min(history.failing_since, incident.since or history.failing_since)
            incident.failures = max(history.failures, incident.failures)
    for incident in grouped.values():
        if incident.health != "warning":
            incident.affects |= found.lineage.views_of(incident.affects)
            incident.downstream |= found.lineage.views_of(incident.downstream)
        incident.affects -= {*incident.tables}
        incident.downstream &= incident.affects
    return sorted(
        grouped.values(),
        key=lambda each: (WORST_FIRST.index(each.health), -len(each.affects), each.tables),
    )
