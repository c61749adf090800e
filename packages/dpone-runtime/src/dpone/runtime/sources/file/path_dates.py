"""Reads the dates and times in a file's path, or else its numbers."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from posixpath import splitext
from typing import NamedTuple

from dpone.runtime.sources.file.arrivals import ARCHIVE
from dpone.runtime.sources.file.dates import MONTHS

_DATE_ORDERS = ("d_m_Y d-m-y", "m_d_Y m-d-y", "d_m_Y y-m-d")
"""The ways to read `01-02-24`, each with its layouts for a long year and a short one."""

_SPELLINGS = [f"({name}|{name[:3]}{'t?' * (name == 'september')})" for name in MONTHS]
_MONTH_NAME = re.compile(rf"(?<![a-z])(?:{'|'.join(_SPELLINGS)})(?![a-z])")
_PIECE = re.compile(r"part\W?\d+")
_NAMED = "\0"  # It stands before the number that takes the place of a month's name.
_ID = "\1"  # It takes the place of a random ID, or of the number in a series.
_HEX = r"(?<![\da-z])(?=[a-f]*\d+[a-f])[\da-f]"
_LONG_ID = re.compile(rf"[\da-f]{{8}}(-[\da-f]{{4}}){{3}}-[\da-f]{{12}}|{_HEX}{{16,}}")
_SHORT_ID = re.compile(rf"{_HEX}{{4,}}(?![\da-z])")

_YEAR, _UNPADDED = r"20[0-4]\d", r"(?<!\d)[1-9](?!\d)"
_PARTS = {
    "Y": rf"(?P<year>{_YEAR})",
    "y": r"(?P<year>[1-4]\d)(?!\d)",
    "m": rf"{_NAMED}?(?P<month>0[1-9]|1[0-2]|{_UNPADDED})",
    "d": rf"(?<!{_NAMED})(?P<day>0[1-9]|[12]\d|3[01]|{_UNPADDED})",
    "_": r"(?:[-_/., ]{1,2}|/[a-z]+=)?",
    "-": rf"(?:[-_/. ]|(?={_NAMED}))",
    "$": r"(?!\d)",
}
_BEFORE_TIME = r"(?:[-_/.:th ]|/(?:h|min)[a-z]*=|_v)?"
_AFTER_TIME = r"[ _]?([ap])m|(?:z|h|utc)?(?![\da-z])|(?<=\d{6})"
_TIME = re.compile(rf"((?:{_BEFORE_TIME}(?:[0-5]\d|(?<!\d)\d)){{1,3}})(?:{_AFTER_TIME})")
_WHOLE_YEAR, _LAST_NUMBER = re.compile(rf"(?<!\d){_YEAR}(?!\d)"), re.compile(r"(\d+)(?=\D*$)")
_COUNTER = re.compile(r"(?<![\da-z])([a-z]*)[-_ ]?(\d+)(?:[ _]?([ap])m|z|h|utc)?(?![\da-z])")
_SENDER = re.compile(
    r"(shop|store|branch|site|region|tenant|host|node|shard|partition|worker)(id)?"
)
_COUNTING_KEY = re.compile(r"h|hh|hr|hour|min|minute|time|batch|run|seq|sequence|v|version")
_FOLDER_KEY = re.compile(r"/([^/=]*)=([^/]*)(?=/)")
_SIX_DIGITS = re.compile(r"(?<!\d)(\d\d)(\d\d)(\d\d)(?!\d)")


class Place(NamedTuple):
    """A file's place in its `series`, which is all that its path has before a date.

    Without a date, the series is the path less its year and its last number.
    `fit` is 0 for no date, 1 for a month, 2 for a day with mixed separators, and else 3.
    """

    series: str
    numbers: tuple[int, ...]
    fit: int

    def is_after(self, other: "Place") -> bool:
        """A month is neither before nor after one of its days. A day is before its versions."""
        if self.series == other.series and min(self.fit, other.fit) > 1:
            return self.numbers > other.numbers
        return self.numbers[: len(other.numbers)] > other.numbers[: len(self.numbers)]


def read_places(paths: Sequence[str]) -> list[list[Place]]:
    """The paths' places, for each order of day, month and year."""
    texts = [*map(_plain, paths)]
    orders = [order.split() for order in _DATE_ORDERS]
    by_layout: dict[str, dict[str, Place]] = {full: {} for full, _ in orders}
    for text in texts:
        year_first = _dates("Y_m_d", text)
        usual = _dated(year_first) if year_first else None
        for layout, places in by_layout.items():
            if dates := _dates(layout, text):
                places[text] = _dated(min(filter(None, [year_first, dates]), key=_rank))
            elif usual:
                places[text] = usual
    return [_completed(texts, by_layout[full], short) for full, short in orders]


def names_a_day(path: str) -> bool:
    """With its year in full, since a shop's number or an address can look like a short date."""
    return bool(re.search(_YEAR, path)) and any(place.fit > 1 for [place] in read_places([path]))


def _completed(texts: list[str], places: Mapping[str, Place], short: str) -> list[Place]:
    """The `places` are those of the paths with a full date."""
    dashed = _with_dashes([text for text in texts if text not in places], short)
    return [places.get(text) or _without_full_date(dashed.get(text, text), short) for text in texts]


def _plain(path: str) -> str:
    """With no archive's folder and no random ID, and with numbers for the names of months."""
    *folders, name = path.lower().split("/")
    folders = [each for each in folders if re.search(r"\d", each) or not ARCHIVE.search(f"{each}/")]
    text = _LONG_ID.sub(_ID, "/".join([*folders, name]))
    return _MONTH_NAME.sub(_as_number, text)


def _as_number(month: re.Match[str]) -> str:
    before_digit = month.string[month.end() : month.end() + 1].isdigit()
    return f"{_NAMED}{month.lastindex:02}{'-' * before_digit}"


def _rank(dates: list[re.Match[str]]) -> tuple[int, int]:
    return -_fit(dates[0]), dates[0].start()


def _fit(date: re.Match[str]) -> int:
    """`1001_20250103` and `05-01-2025_09-30` each hold two dates, but one has mixed separators."""
    first, second = (*re.findall(r"\D+", date[0]), "", "")[:2]
    return 2 + (first[:1] == second[:1]) if "day" in date.groupdict() else 1


def _with_dashes(texts: list[str], layout: str) -> dict[str, str]:
    """Six digits are a date only if they are one in every path."""
    dashed = {t: _SIX_DIGITS.sub(r"\1-\2-\3", t, count=1) for t in texts if _SIX_DIGITS.search(t)}
    return dashed if all(_dates(layout, text) for text in dashed.values()) else {}


def _dates(layout: str, text: str) -> list[re.Match[str]]:
    return [*_pattern(layout).finditer(text)]


@cache
def _pattern(layout: str) -> re.Pattern[str]:
    return re.compile(r"(?<!\d)" + "".join(_PARTS[part] for part in layout))


def _dated(dates: list[re.Match[str]]) -> Place:
    text, moments = dates[0].string, [*map(_moment, dates)]
    numbers = [number for moment, _ in moments for number in moment]
    numbers += _counters(text[moments[-1][1] :])
    return Place(text[: dates[0].start()], (*numbers,), _fit(dates[0]))


def _counters(rest: str) -> list[int]:
    """The numbers after a date may be hours or batches, unless they name a sender or a piece."""

    def value(folder: re.Match[str]) -> str:
        return f"/{folder[2]}" * any(map(_COUNTING_KEY.fullmatch, folder[1].split("_")))

    rest = _PIECE.sub("", splitext(f"_{_FOLDER_KEY.sub(value, rest)}")[0]).partition(_ID)[0]
    found = _COUNTER.findall(rest.replace("_id", "id"))
    return [_hour(int(number), half) for word, number, half in found if not _SENDER.fullmatch(word)]


def _hour(number: int, half: str | None) -> int:
    """`half` is the a of am, or the p of pm."""
    return number % 12 + 12 * (half == "p") if half else number


def _without_full_date(text: str, short: str) -> Place:
    """By a date with a short year, a month, or a number."""
    for layout in (short, "Y_m$", "m-Y$"):
        if dates := _dates(layout, text):
            return _dated(dates)
    text = _PIECE.sub("", splitext(text)[0])
    if _ID in text or _SHORT_ID.search(text):  # A number beside it only counts a job's pieces.
        return Place(text, (), fit=0)
    series, last, end = [*_LAST_NUMBER.split(text), "", ""][:3]
    years = _WHOLE_YEAR.findall(series)
    numbers = (int(each) for each in (*years, last) if each)
    return Place(_WHOLE_YEAR.sub("", series) + _ID + end, (*numbers,), fit=0)


def _moment(date: re.Match[str]) -> tuple[list[int], int]:
    """Its year, month and day, and any time or version that follows. Also where those end."""
    day = date.groupdict().get("day")
    numbers = [int(part) for part in (date["year"][-2:], date["month"], day) if part]
    if time := day and _TIME.match(date.string, date.end()):
        hour, *rest = map(int, re.findall(r"[0-5]\d|\d", time[1]))
        numbers += [_hour(hour, time[2]), *rest]
    return numbers, (time or date).end()
