"""Pairs the columns that a source has lost with those that it has gained in their places."""

from collections.abc import Collection


def in_each_others_place(before: Collection[str], now: Collection[str]) -> list[tuple[str, str]]:
    """Each old name with each new one that follows the same neighbour."""
    gone, come = _places(before, now), _places(now, before)
    return [(old, new) for old in gone for new in come if gone[old] == come[new]]


def _places(names: Collection[str], other: Collection[str]) -> dict[str, str]:
    """Each name that the `other` side lacks, with the last one before it that both have."""
    places, last = {}, ""
    for name in names:
        if name in other:
            last = name
        else:
            places[name] = last
    return places
