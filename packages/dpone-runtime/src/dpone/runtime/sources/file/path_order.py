"""Tells from files' paths whether one may be an earlier delivery than another."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from dpone.runtime.sources.file.path_dates import Place, read_places


def find_overtaken(names: Collection[str], others: Collection[str]) -> tuple[str, str] | None:
    """One of the `names`, and one of the `others` that is later by any fitting order of dates."""
    if not (names and others):
        return None
    paths = [*names, *others]
    readings = read_places(paths)
    fits = [sum(place.fit for place in each) for each in readings]
    for places, fit in zip(readings, fits, strict=True):
        pairs = _overtaken(names, others, dict(zip(paths, places, strict=True)))
        if fit == max(fits) and (pair := next(pairs, None)):
            return pair
    return None


def _overtaken(
    names: Collection[str], others: Collection[str], places: Mapping[str, Place]
) -> Iterator[tuple[str, str]]:
    """Two series that have delivered for the same day run side by side, as two shops' do.

    Any other dated ones may be one feed, whose files were moved or sent under another name.
    """
    days, latest = defaultdict[str, set[tuple[int, ...]]](set), dict[str, str]()
    for name in sorted(others, key=lambda name: (places[name].numbers, name)):
        latest[places[name].series] = name
        days[places[name].series].add(places[name].numbers[:3])
    dated = [(places[name], name) for name in latest.values() if places[name].fit]
    dated.sort(key=lambda each: each[0].numbers, reverse=True)
    for name in names:
        own = places[name]
        if own.series in latest and places[latest[own.series]].is_after(own):
            yield name, latest[own.series]
        for place, other in dated if own.fit else ():
            if place.numbers <= own.numbers:
                break
            if place.is_after(own) and days[own.series].isdisjoint(days[place.series]):
                yield name, other
