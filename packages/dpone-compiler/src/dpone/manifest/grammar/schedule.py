"""The keys of a schedule, with the checks that Airflow would make too late."""

from datetime import datetime
from functools import cache
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from dpone.manifest.grammar.values import Block, Count, Ids, Name, Names, checked, key
from dpone.manifest.reading.problems import Invalid, choose, closest

_PRESETS = ("@hourly", "@daily", "@weekly", "@monthly", "@quarterly", "@yearly")
_RULES = (
    "The minute must be from 0 to 59.",
    "The hour must be from 0 to 23.",
    "The day must be from 1 to 31.",
    "The month must be from 1 to 12.",
    "The weekday must be from 0 to 7. With #, each is named, and has its own week from 1 to 5.",
)
_EXAMPLE = 'Write minute, hour, day, month and weekday: "0 3 * * *" is 03:00 each day.'


@cache
def _cron(text: str) -> None:
    if text.startswith("@"):
        if text not in _PRESETS:
            raise Invalid("This is not a known schedule.", choose(text, _PRESETS))
        return
    # Airflow's own reader, imported here to spare the commands that meet no schedule.
    from croniter import croniter  # type: ignore[import-untyped]

    if len(fields := text.split()) != len(_RULES):
        raise Invalid("A cron expression has five fields.", _EXAMPLE)
    for index, field in enumerate(fields):
        alone = " ".join(field if other == index else "*" for other in range(len(fields)))
        # R is a random time, which would change whenever Airflow parses the DAG.
        if field[0] in "rR" or not croniter.is_valid(alone):
            raise Invalid(_RULES[index], _EXAMPLE)
    try:
        croniter(text).get_next()
    except ValueError:
        if "#" in text:
            raise Invalid("That weekday never falls on this day.", "Write * for the day.") from None
        fix = "Write L for the last day of a month."
        raise Invalid("That month never has this day.", fix) from None


def _timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        zones = available_timezones()
        cities = {zone.rpartition("/")[2]: zone for zone in sorted(zones)}
        match = closest(name, zones) or cities.get(closest(name, cities) or "")
        fix = f"Did you mean '{match}'?" if match else "Use a name such as UTC or Europe/Berlin."
        raise Invalid("This is not a known time zone.", fix) from None


def _date(text: str) -> None:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise Invalid("This is not a date.", "Write it like 2025-01-31.") from None


class Schedule(Block):
    cron: Annotated[Name, checked(_cron)] | None = key("When to run, in five fields.", None)
    timezone: Annotated[Name, checked(_timezone)] = key("The zone of cron and start_date.", "UTC")
    after: Ids = key("Pipelines to wait for, beyond those whose targets this one reads.", [])
    start_date: Annotated[Name, checked(_date)] | None = key("The first day to run.", None)
    catchup: bool = key("Whether to run each interval missed since start_date.", False)
    retries: Count | None = key("How many times Airflow retries a failed task.", None)
    pool: Name | None = key("The Airflow pool of the pipeline's tasks.", None)


class Verify(Block):
    cron: Annotated[Name, checked(_cron)] = key("When to verify, in five fields.")
    timezone: Annotated[Name, checked(_timezone)] | None = key(
        "The zone of cron; by default the schedule's.", None
    )
    allow_extra: bool = key("Whether to accept rows that the strategy keeps on purpose.", False)
    exclude: Names = key("Processes to leave out.", [])
