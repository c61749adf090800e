"""Rewrites dates and times in ISO 8601, and refuses to guess whether the day or month is first."""

import re
from dataclasses import dataclass, field
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import failure
from dpone.runtime.sources.file.cells import CellRef, Cells, distinct, shapes_of

_UNAMBIGUOUS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
_AMBIGUOUS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y"),
)
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_ISO = re.compile(r"9999-99-99(?:([T ])99:99:99(?:\.(9+))?(Z|[-+]99:99)?)?")
_DIRECTIVES = {
    "%Y": r"(?P<Y>\d{4})",
    "%y": r"(?P<y>\d\d)",
    "%b": f"(?P<b>{'|'.join(f'{month}|{month[:3]}' for month in MONTHS)})",
    "%f": r"(?P<f>\d{1,9})",
    "%p": "(?P<p>[ap]m)",
    "%z": r"(?P<z>z|utc|[-+]\d\d(?::?\d\d)?)",
    "%%": "%",
    **{f"%{letter}": rf"(?P<{letter}>\d\d?)" for letter in "mdHMS"},
}
_SYNONYMS = {"%B": "%b", "%I": "%H"}
_ANY_TIME = (
    r"(?:(?:T|,? )(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d+))?)?"
    f"(?: ?{_DIRECTIVES['%p']})?(?: ?{_DIRECTIVES['%z']})?)?"
)


@dataclass
class DateColumn:
    """Normalizes one column of dates or times, and infers its type."""

    name: str
    date_format: str | None
    forms: set[str] = field(default_factory=set)
    digits: int = 0
    fits_nanoseconds: bool = True
    plain: bool = True  # No value so far had to be rewritten.
    certain: bool = True  # Every value so far is a date in an unambiguous format.
    guesses: tuple[str, ...] = _AMBIGUOUS  # The ambiguous formats that fit every value.
    first: CellRef | None = None  # The first value that needs one of those.

    def normalize(self, values: pa.StringArray) -> pa.StringArray:
        """The dates in ISO 8601; anything else as written."""
        return self._with_shapes(values)[0]

    def accepts(self, values: pa.StringArray, cells: Cells) -> bool:
        """Whether every value is a real date, or would be with the right `date_format`."""
        rewritten, shapes = self._with_shapes(values)
        self.plain &= rewritten is values
        self.certain = self.certain and self._valid(rewritten, shapes, cells)
        if self.certain or self.date_format:
            self.guesses = ()
            return self.certain
        self.first = self.first or CellRef(cells, self.name, values.is_valid().index(True).as_py())
        self.guesses = tuple(
            guess
            for guess in self.guesses
            if all(re.match(_pattern(guess), shape.strip()) for shape in shapes)
            and DateColumn(self.name, guess).accepts(values, cells)
        )
        return bool(self.guesses)

    def type(self) -> tuple[str, pa.DataType] | None:
        if self.first:
            formats = " or ".join(f'"{guess}"' for guess in self.guesses)
            doubt = "is a date whose form differs between countries"
            raise self.first.ambiguous(doubt, f"Set source.options.date_format to {formats}")
        if self.forms == {"date"}:
            return "Date32", self._arrow
        if self.digits > 6 and not self.fits_nanoseconds:
            return None
        return f"DateTime64({9 if self.digits > 6 else 6}, 'UTC')", self._arrow

    @property
    def _arrow(self) -> pa.DataType:
        unit, zone = "ns" if self.digits > 6 else "us", "UTC" if self.forms == {"zoned"} else None
        return pa.date32() if self.forms == {"date"} else pa.timestamp(unit, zone)

    def _with_shapes(self, values: pa.StringArray) -> tuple[pa.StringArray, list[str]]:
        if self.date_format:
            values = _rewrite(values, self.date_format)
        shapes = distinct(shapes_of(values))
        odd = [shape.strip() for shape in shapes if not _ISO.fullmatch(shape)]
        formats = [form for form in _UNAMBIGUOUS if any(re.match(_pattern(form), s) for s in odd)]
        for form in formats:
            values = _rewrite(values, form)
        return values, distinct(shapes_of(values)) if formats else shapes

    def _valid(self, values: pa.StringArray, shapes: list[str], cells: Cells) -> bool:
        for shape in shapes:
            if not (iso := _ISO.fullmatch(shape)):
                return False
            self.forms.add("zoned" if iso[3] else "local" if iso[1] else "date")
            self.digits = max(self.digits, len(iso[2] or ""))
        # Workbooks and pandas write a time that is midnight as a date.
        if len(self.forms) > 1 and "zoned" in self.forms:
            return False
        try:
            moments = cells.cast(values, self._arrow)
        except pa.ArrowInvalid:
            return False
        if self.digits <= 6:
            ends = pa.array(pc.min_max(moments).values()).cast(pa.timestamp("us"))
            self.fits_nanoseconds &= pc.max(pc.abs(ends.view(pa.int64()))).as_py() < 2**63 // 1000
        return True


def check_date_format(date_format: str) -> None:
    letters = {_SYNONYMS.get(part, part) for part in re.findall("%.?", date_format)}
    try:
        named = set(re.compile(_pattern(date_format)).groupindex)
    except re.error:
        named = set()
    complete = "d" in named and len(named & {"Y", "y"}) == len(named & {"m", "b"}) == 1
    if (
        not complete
        or letters - _DIRECTIVES.keys()
        or ("%I" in date_format and "%p" not in letters)
    ):
        raise failure(
            "DPONE_FILE_OPTION_INVALID",
            f"date_format {date_format!r} does not describe one date.",
            'Write it like "%d/%m/%Y": the day %d, the month %m or %b, the year %Y or %y, '
            "and for a time %H (or %I with %p), %M, %S, %f and %z.",
            stage="read",
        )


@cache
def _pattern(date_format: str) -> str:
    """A pattern for both Python and Arrow. A format with no time allows the usual ones after it."""
    parts = [_SYNONYMS.get(part, part) for part in re.findall("%.|.", date_format)]
    pattern = "".join(_DIRECTIVES.get(part, re.escape(part)) for part in parts)
    # With nothing between two numbers, only their full widths tell where one ends.
    pattern = re.sub(r"\\d\\d\?\)(?=\(\?P<[YymdHMS]>)", r"\\d\\d)", pattern)
    pattern = re.sub(r"(?<=[d}]\))(\(\?P<\w>\\d\\d)\?", r"\1", pattern)
    return f"(?i)^{pattern}{'' if '%H' in parts else _ANY_TIME}$"


def _rewrite(values: pa.StringArray, date_format: str) -> pa.StringArray:
    """Rearranges the text, as Arrow's strptime drops fractions and makes 30 February March."""
    coded = values.dictionary_encode()
    found = pc.extract_regex(pc.utf8_trim_whitespace(coded.dictionary), _pattern(date_format))
    absent = pa.repeat("", len(found))
    parts = dict.fromkeys("HMSfpz", absent) | dict(
        zip(found.type.names, found.flatten(), strict=True)
    )
    if "y" in parts:
        parts["Y"] = _join(pc.if_else(pc.less(parts["y"], "69"), "20", "19"), parts["y"])
    if "b" in parts:
        names = pa.array(["", *(month[:3] for month in MONTHS)])
        month = pc.utf8_slice_codeunits(pc.utf8_lower(parts["b"]), 0, 3)
        parts["m"] = pc.index_in(month, names).cast(pa.string())
    month, day, hour, minute, second = (pc.utf8_lpad(parts[key], 2, "0") for key in "mdHMS")
    clocks = {
        f"{hour % 12 or 12:02}{'am' if hour < 12 else 'pm'}": f"{hour:02}" for hour in range(24)
    }
    position = pc.index_in(_join(hour, pc.utf8_lower(parts["p"])), pa.array(list(clocks)))
    hour = pc.if_else(
        pc.equal(parts["p"], ""), hour, pa.array(list(clocks.values())).take(position)
    )
    zone = parts["z"]
    for written, iso in (
        ("(?i)^(z|utc)$", "Z"),
        (r"^(.\d\d)$", r"\1:00"),
        (r"(\d\d)(\d\d)", r"\1:\2"),
    ):
        zone = pc.replace_substring_regex(zone, written, iso)
    fraction = pc.if_else(pc.equal(parts["f"], ""), "", _join(".", parts["f"]))
    time = _join(" ", hour, ":", minute, ":", second, fraction, zone)
    text = _join(parts["Y"], "-", month, "-", day, pc.if_else(pc.equal(parts["H"], ""), "", time))
    return pc.coalesce(text, coded.dictionary).take(coded.indices)


def _join(*parts: pa.StringArray | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")
