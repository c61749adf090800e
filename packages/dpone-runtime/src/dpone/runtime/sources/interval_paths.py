"""The paths that a run's interval makes of one with `{interval_start:%Y-%m-%d}` in it."""

import re
from datetime import UTC, datetime, timedelta

from dpone.contracts.files import INTERVAL_IN_PATH
from dpone.contracts.plan import FileSource, Source
from dpone.contracts.run import Interval


def with_interval_paths(
    source: Source, interval: Interval | None, *, every: bool = False
) -> Source:
    """With `every`, the pattern for the files of all intervals."""
    source = source.with_inputs(
        lambda port: with_interval_paths(port.source, interval, every=every)
    )
    if not (interval and isinstance(source, FileSource) and INTERVAL_IN_PATH.search(source.path)):
        return source
    pattern = INTERVAL_IN_PATH.sub(lambda found: re.sub("(%.)+", "*", found[2]), source.path)
    paths = (pattern,) if every else tuple(path_times(source.path, interval))
    return source.model_copy(update={"interval_paths": paths})


def path_times(path: str, interval: Interval) -> dict[str, datetime]:
    """A path for each day, hour or minute, so that a long interval misses none of its files.

    Each has the time that it names, which is the same whichever interval leads to it.
    """
    formats = "".join(format for _, format in INTERVAL_IN_PATH.findall(path))
    step = timedelta(minutes=1 if "%M" in formats else 60 if "%H" in formats else 24 * 60)
    first, last = interval.start.astimezone(UTC), interval.end.astimezone(UTC)
    # A day on which the clocks go back is still one day.
    slack = timedelta(hours=1 if step.days else 0)
    periods = [
        (start, start + step if start + step < last - slack else last)
        for number in range(max(1, -((first - last + slack) // step)))
        for start in [first + number * step]
    ]
    edges = {edge for edge, _ in INTERVAL_IN_PATH.findall(path)}
    if len(edges) > 1:
        periods.append((first, last))

    def filled(period: tuple[object, object]) -> str:
        def value(found: re.Match[str]) -> str:
            return format(period[found[1] == "end"], found[2])

        return INTERVAL_IN_PATH.sub(value, path)

    return {filled(each): _as_named(each["start" not in edges], formats) for each in periods}


def _as_named(moment: datetime, formats: str) -> datetime:
    """Without the parts that are finer than any in the formats."""
    moment = moment.replace(second=0, microsecond=0)
    for part, codes in (("minute", "M"), ("hour", "H"), ("day", "dj"), ("month", "m")):
        if re.search(f"%[{codes}]", formats):
            break
        moment = moment.replace(**{part: int(part in ("day", "month"))})  # type: ignore[arg-type]
    return moment
