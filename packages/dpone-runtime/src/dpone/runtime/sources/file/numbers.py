"""Reads numbers as people write them, and refuses to guess what a comma or a point means."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from dpone.runtime.sources.file.cells import CellRef, Cells, distinct, shapes_of, text_bytes

_SPACES = " \xa0\u202f'’"
_GROUPS = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_SHAPES = {
    mark: re.compile(
        rf"[-+]?(?:9+|9{{1,3}}({group})999(?:\1(?:999))*|(?=[{mark}]))(?:([{mark}])9+)?"
    )
    for mark, group in _GROUPS.items()
}
_PLAIN = re.compile(r"-?(?=\.?9)(9{0,19})(?:\.(9+))?")
_WITH_POINT = re.compile(r"[-+]?9*\.9+([eE][-+]?9+)?")
_POWER = re.compile(r"-?9+(?:([.,])9+)?[eE][-+]?99?")
# 1e5 is more often a code, and 1.23457E+11 is what a spreadsheet leaves of one.
_CODE_LIKE = r"^-?\d+[eE]\d+$|^\d\.\d{1,5}E\+[1-9]\d$"
_THOUSAND = re.compile(r"[-+]?9{1,3}[.,]999")
_ADDRESS = re.compile(r"9+(\.9+){3}")
# A typeset minus, and the two ways of ledgers. Without decimals, (1) and 12- are more often codes.
_NEGATIVE = r"^(?:−(.+)|\((.+[.,]\d+)\)|(.+[.,]\d+)-)$"
# Precision and scale, by the most decimals seen. Each leaves room for a few more.
_DECIMALS = {4: (38, 6), 9: (38, 12), 17: (38, 19), 38: (76, 48)}


@dataclass
class NumberColumn:
    """Normalizes one column of numbers, and infers its type. `decimal` is the declared mark."""

    name: str
    decimal: str | None
    scale: int = 0
    fits_int64: bool = True
    spaced: bool = False
    has_small: bool = False
    plain: bool = True
    """No value so far had to be rewritten."""
    marks: set[str] = field(default_factory=set)
    """The marks that this column proves to be decimal."""
    doubts: dict[str, CellRef] = field(default_factory=dict)
    """The first ambiguous value, such as 1.234, for each mark. Under "": one that stays so."""
    stray: CellRef | None = None
    """The first number that has a decimal point, though the comma is declared."""

    def normalize(self, values: pa.StringArray, cells: Cells) -> pa.StringArray:
        """The numbers with a decimal point and no separators; anything else as written."""
        if self.name in cells.kinds:
            is_numbers = "number" in cells.kinds[self.name]
            if not (is_numbers and b"e" in text_bytes(values).lower()):
                return values
            return _in_full(
                values, pc.match_substring_regex(values, r"^-?\d+(\.\d+)?[eE][-+]?\d\d?$")
            )
        point_is_decimal = self.decimal == "." or not (self.decimal or cells.either_mark)
        plain = b"0123456789-." if point_is_decimal else b"0123456789-"
        written = text_bytes(values)
        ends_in_minus = b"-" in written and pc.ends_with(values, "-").true_count
        if not (written.translate(None, plain) or ends_in_minus):
            return values
        trimmed = pc.utf8_trim_whitespace(values)
        shapes = shapes_of(trimmed)
        if any(re.match(_NEGATIVE, shape) for shape in distinct(shapes)):
            trimmed = pc.replace_substring_regex(trimmed, _NEGATIVE, r"-\1\2\3")
            shapes = shapes_of(trimmed)
        numbers = [s for s in distinct(shapes) if self._record_shape(s, trimmed, shapes, cells)]
        powers = [shape for shape in distinct(shapes) if self._is_power(shape, cells)]
        if self.decimal:
            trimmed = pc.replace_substring_regex(trimmed, _GROUPS[self.decimal], "")
        is_number = pc.is_in(shapes, pa.array(numbers + powers, pa.string()))
        plainer = pc.if_else(is_number, pc.replace_substring(trimmed, ",", "."), values)
        if not powers:
            return plainer
        is_power = pc.is_in(shapes, pa.array(powers))
        return _in_full(
            plainer, pc.and_not(is_power, pc.match_substring_regex(trimmed, _CODE_LIKE))
        )

    def require_one_spelling(self) -> None:
        """Beside 48.1372, the point in 52.520 does not separate thousands."""
        if self.stray:
            fix = "Write the column with one decimal mark, or correct source.options.decimal"
            raise self.stray.ambiguous("has a decimal point, where the comma is declared", fix)

    def accepts(self, values: pa.StringArray, cells: Cells) -> bool:
        """Whether every value is a number that would read back the same."""
        written, values = values, self.normalize(values, cells)
        self.plain &= values is written
        if self.stray:
            return False
        for shape in distinct(shapes_of(values)):
            if not (plain := _PLAIN.fullmatch(shape)):
                if self.decimal or not _grouped(shape):
                    return False
                continue
            self.has_small |= len(plain[1]) < 4
            self.scale = max(self.scale, len(plain[2] or ""))
            if len(plain[1]) == 19 and self.fits_int64:
                self.fits_int64 = _casts(values, pa.int64())
        low = values.filter(pc.less(values, "1"))
        padded = pc.match_substring_regex(low, r"^(-?0\d|-0$|\+)").true_count
        return not padded and self.scale <= max(_DECIMALS)

    def type(self) -> tuple[str, pa.DataType] | None:
        """Groups of digits with spaces are telephone numbers, unless 5 or 1.5 is among them."""
        if self.spaced and not (self.scale or self.marks or self.has_small):
            return None
        if not self.scale:
            return ("Int64", pa.int64()) if self.fits_int64 else None
        precision, scale = next(width for most, width in _DECIMALS.items() if self.scale <= most)
        arrow = pa.decimal128 if precision <= 38 else pa.decimal256
        return f"Decimal({precision}, {scale})", arrow(precision, scale)

    def _record_shape(self, shape: str, values: pa.Array, shapes: pa.Array, cells: Cells) -> bool:
        """Whether to rewrite values of this shape. Adds what they show to `marks` or `doubts`."""
        found = [
            match for mark in self.decimal or ".," if (match := _SHAPES[mark].fullmatch(shape))
        ]
        if not (found or self.stray) and self.decimal == "," and _WITH_POINT.fullmatch(shape):
            self.stray = CellRef(cells, self.name, pc.index(shapes, shape).as_py())
        if not found or _ADDRESS.fullmatch(shape):
            return False
        group, mark = min(found, key=lambda match: bool(match[1])).groups()
        self.spaced |= bool(group and group in _SPACES)
        if self.decimal or not (group or mark):
            return True
        here = pc.equal(shapes, shape)
        if group or (mark == "," and not cells.either_mark):
            self.marks |= {mark} if mark else set()
            self._record_doubt("", here, cells)
            return not group
        if _THOUSAND.fullmatch(shape):
            fractions = pc.and_(here, pc.starts_with(pc.ascii_ltrim(values, "+-"), "0"))
            if cells.either_mark:
                self._record_doubt(mark, pc.and_not(here, fractions), cells)
            if not fractions.true_count:
                return True
        self.marks.add(mark)
        return True

    def _is_power(self, shape: str, cells: Cells) -> bool:
        marks = self.decimal or (".," if cells.either_mark else ".")
        return bool((power := _POWER.fullmatch(shape)) and (power[1] or "") in marks)

    def _record_doubt(self, mark: str, rows: pa.BooleanArray, cells: Cells) -> None:
        if mark not in self.doubts and rows.true_count:
            self.doubts[mark] = CellRef(cells, self.name, pc.index(rows, True).as_py())


def require_clear_decimal_mark(columns: list[NumberColumn]) -> None:
    """1.234 has decimals only if other values show that the point, and it alone, marks them."""
    marks = {mark for column in columns for mark in column.marks}
    for column in columns:
        for mark, cell in column.doubts.items():
            if marks != {mark}:
                raise cell.ambiguous(
                    "could be read in more than one way",
                    'Set source.options.decimal to "." or ","; the other then separates thousands',
                )


def _in_full(values: pa.StringArray, powers: pa.BooleanArray) -> pa.StringArray:
    """Writes out the values that are `powers`, such as the 1e-07 that programs print."""
    powers = pc.fill_null(powers, False)
    texts = [format(Decimal(text), "f") for text in values.filter(powers).to_pylist()]
    return pc.replace_with_mask(values, powers, pa.array(texts, pa.string()))


def _grouped(shape: str) -> bool:
    shape = shape.strip()
    return not _ADDRESS.fullmatch(shape) and any(
        (match := pattern.fullmatch(shape)) and match[1] for pattern in _SHAPES.values()
    )


def _casts(values: pa.StringArray, type: pa.DataType) -> bool:
    try:
        values.cast(type)
    except pa.ArrowInvalid:
        return False
    return True
