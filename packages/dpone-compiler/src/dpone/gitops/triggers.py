"""Which of its upstream pipelines a DAG without a cron waits for.

Airflow starts it once all that it waits for have loaded, so the rarest of them would set its pace.
It therefore waits for those that load most often, and reads the others as they then are.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from functools import cache
from itertools import pairwise

from dpone.gitops.dependencies import Dependencies


class Pace(IntEnum):
    DAILY = 0  # Or more often, or on several days of each week.
    WEEKLY = 1
    MONTHLY = 2
    RARER = 3
    BY_HAND = 4


_PRESETS = {
    "@hourly": Pace.DAILY,
    "@daily": Pace.DAILY,
    "@weekly": Pace.WEEKLY,
    "@monthly": Pace.MONTHLY,
}


@dataclass(frozen=True)
class Trigger:
    """A DAG runs after all of `after` have loaded or, if `any`, after each.

    `roots` are the pipelines at the start of that chain. `no_dag` are upstream, and start nothing.
    `held_by` are in its schedule.after, and make a DAG that would run by itself wait for a person.
    """

    pace: Pace
    roots: frozenset[str]
    after: tuple[str, ...] = ()
    any: bool = False
    no_dag: tuple[str, ...] = ()
    held_by: tuple[str, ...] = ()


def triggers(dependencies: Dependencies, dags: Collection[str]) -> dict[str, Trigger]:
    found: dict[str, Trigger] = {}
    for name in (each for each in dependencies.order if each in dags):
        pipeline, upstream = dependencies.pipelines[name], sorted(dependencies.after[name])
        if cron := pipeline.schedule.cron:
            found[name] = Trigger(_pace(cron), frozenset([name]))
            continue
        paces = {each: found[each].pace for each in upstream if each in found}
        best = min(paces.values(), default=Pace.BY_HAND)
        after = tuple(each for each in paces if paces[each] == best or each in pipeline.after)
        roots = {found[each].roots for each in after}
        by_hand = tuple(each for each in after if paces[each] == Pace.BY_HAND)
        found[name] = Trigger(
            pace=max((paces[each] for each in after), default=Pace.BY_HAND),
            roots=frozenset[str]().union(*roots) or frozenset([name]),
            after=after,
            # Nobody who reloads one table by hand thinks of starting the others too.
            any=best == Pace.BY_HAND and len(roots) > 1 and not pipeline.after,
            no_dag=tuple(e for e in upstream if e in dependencies.pipelines and e not in dags),
            held_by=by_hand if best != Pace.BY_HAND else (),
        )
    return found


def _pace(cron: str) -> Pace:
    if cron.startswith("@"):
        return _PRESETS.get(cron, Pace.RARER)
    _, _, day, month, weekday = cron.split()
    if month not in ("*", "*/1", "1-12"):
        return Pace.RARER
    gap = 1 if day == weekday == "*" else _longest_gap(day, weekday)
    return Pace.DAILY if gap < 7 else Pace.WEEKLY if gap == 7 else Pace.MONTHLY


@cache
def _longest_gap(day: str, weekday: str) -> int:
    """The most days between two runs, over a month and the turn of the next."""
    from croniter import croniter  # type: ignore[import-untyped]

    days = croniter(f"0 0 {day} * {weekday}", datetime(2025, 1, 1))
    runs: list[datetime] = [days.get_next(datetime)]
    while (runs[-1] - runs[0]).days <= 31:
        runs.append(days.get_next(datetime))
    return max((later - earlier).days for earlier, later in pairwise(runs))
