"""Says why a column that looks like numbers or dates stays text."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.runtime.sources.file.cells import Cells, shapes_of
from dpone.runtime.sources.file.header import DATE, NUMBER

_MOST_SHAPES, _MOST_WORDS = 200, 3
_SIGN = r"(?:[A-Z]{0,2}[$¢-¥₠-⃀%]|EUR|USD|GBP|CHF|kr\.?|zł)"
_FRACTION = re.compile(r"-?9+[.,]9+")
_SERIAL = re.compile(r"9{5}([.,]9+)?")
_COMMA = re.compile(r"9,9+$")
_AMOUNT = re.compile(rf"[-+(]?{_SIGN}\s?{NUMBER.pattern}|{NUMBER.pattern}\s?{_SIGN}\)?")


def why_text(
    name: str, values: pa.StringArray, cells: Cells, *, after_typed_rows: bool, marked: bool
) -> DponeError | None:
    """A warning, or None if the values are plainly text or codes.

    They are `marked` as text by quotes, or by the type of their cells.
    """
    shapes = shapes_of(values)
    counted = pc.value_counts(shapes.drop_null())
    if len(counted) > _MOST_SHAPES:
        return None
    counts = dict(zip(*(part.to_pylist() for part in counted.flatten()), strict=True))
    typed = [s for s in counts if NUMBER.fullmatch(s.strip()) or DATE.fullmatch(s.strip())]
    amounts = [shape for shape in counts if _AMOUNT.fullmatch(shape.strip())]
    words = [shape for shape in counts if shape not in (*typed, *amounts)]
    # A few values with letters among many with digits only, such as 12a, are codes.
    if len(words) > _MOST_WORDS or ("9" in "".join(words) and sum(counts[w] for w in words) > 1):
        return None
    if amounts:
        odd, why = amounts[0], "has a currency or per cent sign"
        fix = "Take the sign out in the file, or convert the text in a SQL transform"
    elif words and (typed or after_typed_rows):
        odd, why = words[0], "stands among numbers or dates"
        fix = "If it means no value, or is a unit under the header, list it in"
        fix += " source.options.null_values"
    elif not words and (powers := [shape for shape in typed if "e" in shape.lower()]):
        odd, why = powers[0], "may be a code, a rounded number, or too wide for a Decimal"
        fix = "If these are numbers, give the column the type Float64 in sink.options.column_types"
    elif not words and (serials := _serials(typed)):
        odd, why = serials[0], "stands among dates, and may be a spreadsheet's number for one"
        fix = "Give those cells a date format, and save the file again"
    elif not words and (fractions := _fractions(typed, cells, marked)):
        odd, why = fractions[0], "is stored as text, or spelt unlike the other numbers"
        fix = "If these are numbers, give the column a Decimal type in sink.options.column_types"
    elif not words and marked and cells.in_workbook and _are_counts(values, typed):
        odd, why = typed[0], "is stored as text"
        fix = "If these are numbers, give the column the type Int64 in sink.options.column_types"
    else:
        return None
    row = pc.index(shapes, odd).as_py()
    line, file = cells.line(row), cells.file
    return failure(
        "DPONE_FILE_LOADED_AS_TEXT",
        f"{file.name}, line {line}: column {name!r} is loaded as text, since"
        f" {values[row].as_py()!r} {why}.",
        f"{fix}. A target that has the column keeps its type until a run with --full-refresh."
        " If text is meant, give the column the type String.",
        stage="read",
        exit_code=Exit.OK,
        path=file.name,
        line=line,
    )


def _serials(shapes: list[str]) -> list[str]:
    """A date that has lost its format shows as the days since 1900."""
    has_dates = any(DATE.fullmatch(shape.strip()) for shape in shapes)
    return [shape for shape in shapes if has_dates and _SERIAL.fullmatch(shape)]


def _are_counts(values: pa.StringArray, shapes: list[str]) -> bool:
    """Codes have one length, or leading zeros."""
    whole = all(re.fullmatch("-?9{1,18}", shape) for shape in shapes)
    return whole and len(shapes) > 1 and not pc.match_substring_regex(values, r"^0\d").true_count


def _fractions(shapes: list[str], cells: Cells, marked: bool) -> list[str]:
    """Whole numbers that are stored as text are more often codes."""
    commas = [shape for shape in shapes if cells.either_mark and _COMMA.search(shape)]
    return commas or [shape for shape in shapes if marked and _FRACTION.fullmatch(shape)]
