"""Reads the dates and times in a file's path, or else its numbers."""

import re
from functools import cache
from typing import NamedTuple

from dpone.runtime.sources.file.arrivals import ARCHIVE

DATE_ORDERS = ("d_m_Y d-m-y", "m_d_Y m-d-y", "d_m_Y y-m-d")
"""The ways to read `01-02-24`, each with its layouts for a long year and a short one."""

_MONTHS = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?"),
    *("aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)
_MONTH_NAME = re.compile(rf"(?<![a-z])(?:{'|'.join(f'({name})' for name in _MONTHS)})(?![a-z])")
_NAMED = "\0"  # It stands before the number that takes the place of a month's name.
_LONG_ID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?=\d*[a-f])[\da-f]{16,}")
_SHORT_ID = re.compile(r"(?<![\da-z])(?=[a-f]*\d+[a-f])[\da-f]{4,}(?![\da-z])")

_YEAR, _UNPADDED = r"20[0-4]\d", r"(?<!\d)[1-9](?!\d)"
_PARTS = {
    "Y": rf"(?P<year>{_YEAR})",
    "y": r"(?P<year>[1-4]\d)(?!\d)",
    "m": rf"{_NAMED}?(?P<month>0[1-9]|1[0-2]|{_UNPADDED})",
    "d": rf"(?<!{_NAMED})(?P<day>0[1-9]|[12]\d|3[01]|{_UNPADDED})",
    "_": r"(?:[-_/., ]{1,2}|/[a-z]+=)?",
    "-": r"[-_/. ]",
    "$": r"(?!\d)",
}
_BEFORE_TIME = r"(?:[-_/.:th ]|/(?:h|min)[a-z]*=|_v)?"
_TIME = re.compile(rf"(?:{_BEFORE_TIME}(?:[0-5]\d|(?<!\d)\d)){{1,3}}(?:(?![\da-f])|(?<=\d{{6}}))")


class Place(NamedTuple):
    """A file's place in its `series`, which is all that its path has before a date.

    Without a date, the series is the path less its numbers.
    """

    series: str
    numbers: tuple[int, ...]
    dated: bool

    def is_after(self, other: "Place") -> bool:
        """A month is neither before nor after one of its days."""
        return self.numbers[: len(other.numbers)] > other.numbers[: len(self.numbers)]


def places_of(path: str) -> list[Place]:
    """One for each of the `DATE_ORDERS`. An archive's folder and a random ID do not count."""
    text = _LONG_ID.sub("id", ARCHIVE.sub("", path).lower())
    text = _MONTH_NAME.sub(lambda name: f"{_NAMED}{name.lastindex:02}", text)
    found: dict[str, list[re.Match[str]]] = {}

    def dates(*layouts: str) -> list[re.Match[str]]:
        """In the layout that fits earliest, since the end of `05-01-2024_09-30` is no date."""
        found.update(
            {each: [*_pattern(each).finditer(text)] for each in layouts if each not in found}
        )
        fitting = filter(None, map(found.get, layouts))
        return min(fitting, key=lambda each: each[0].start(), default=[])

    return [
        _place(text, dates("Y_m_d", long) or dates(short) or dates("Y_m$") or dates("m_Y$"))
        for long, short in map(str.split, DATE_ORDERS)
    ]


@cache
def _pattern(layout: str) -> re.Pattern[str]:
    return re.compile(r"(?<!\d)" + "".join(_PARTS[part] for part in layout))


def _place(text: str, dates: list[re.Match[str]]) -> Place:
    if dates:
        numbers = (number for date in dates for number in _moment(date))
        return Place(text[: dates[0].start()], (*numbers,), dated=True)
    text = _SHORT_ID.sub("id", text)
    year_first = sorted(re.findall(r"\d+", text), key=lambda each: not re.fullmatch(_YEAR, each))
    return Place(re.sub(r"\d+", _NAMED, text), (*map(int, year_first),), dated=False)


def _moment(date: re.Match[str]) -> list[int]:
    """Its year, month and day, and any time or version that follows."""
    day = date.groupdict().get("day")
    time = day and _TIME.match(date.string, date.end())
    parts = [
        date["year"][-2:],
        date["month"],
        day,
        *(re.findall(r"\d\d?", time[0]) if time else ()),
    ]
    return [int(part) for part in parts if part]
