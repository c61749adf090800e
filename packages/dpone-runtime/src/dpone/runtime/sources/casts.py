"""Casts between Arrow types that fail where a value would change."""

import re
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

_KINDS = {
    "int": "u?int",
    "float": "float|double|halffloat",
    "text": "(large_)?(string|binary)|fixed_size_binary",
    **{name: name for name in ("decimal", "date", "timestamp", "bool")},
}
# Besides its own kind, the kinds of value that each can be cast from.
_ALSO_TAKES = {"int": "decimal", "decimal": "int", "float": "int", "date": "timestamp"}


@cache
def kind(type: pa.DataType) -> str:
    """int, float, decimal, date, timestamp, bool or text. Empty for any other type."""
    return next((name for name, pattern in _KINDS.items() if re.match(pattern, str(type))), "")


def can_cast(given: pa.DataType, to: pa.DataType) -> bool:
    return kind(given) in (kind(to), _ALSO_TAKES.get(kind(to)))


def decoded(values: pa.Array) -> pa.Array:
    return values.cast(values.type.value_type) if pa.types.is_dictionary(values.type) else values


def exact_cast(values: pa.Array, to: pa.DataType) -> pa.Array:
    """The same values as another type, parsed if they are text. Raises an ArrowException if not."""
    given, wanted = kind(values.type), kind(to)
    if values.type == to:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), to)
    if given == "text":
        if wanted in ("int", "decimal"):
            _check_digits(values, to)
        return values.cast(to)
    if not can_cast(values.type, to):
        raise pa.ArrowInvalid
    if (given, wanted) == ("int", "decimal"):
        values = values.cast(pa.decimal128(20, 0))
    result = values.cast(to)
    # Arrow checks its other casts, but rounds a float and drops the time of day.
    if wanted in ("float", "date", "decimal"):
        changed = pc.not_equal(result.cast(values.type), values)
        if pc.and_(changed, pc.equal(values, values)).true_count:
            raise pa.ArrowInvalid
    return result


def _check_digits(text: pa.Array, to: pa.DataType) -> None:
    """Arrow reads 0xFF as -1 in 8 bits, and wraps a decimal that overflows its 128 or 256 bits."""
    data = bytes(text.buffers()[-1] or b"")
    if any(letter in data for letter in b"eExX"):
        # The buffer may also hold values from outside this slice.
        require_match(text, r"[-+\d.]*")
    if pa.types.is_decimal(to):
        room, lengths = (76 if to.bit_width == 256 else 38), pc.binary_length(text)
        if pc.max(lengths).as_py() + to.scale > room:
            point = pc.find_substring(text, ".")
            whole = pc.if_else(pc.less(point, 0), lengths, point)
            long = pc.or_(pc.greater(lengths, room), pc.greater(whole, room - to.scale))
            fits = rf"[-+]?0*\d{{0,{to.precision - to.scale}}}(\.\d{{0,{to.scale}}})?"
            require_match(text.filter(long), fits)


def require_match(text: pa.Array, pattern: str) -> None:
    if pc.match_substring_regex(text, f"^{pattern}$").false_count:
        raise pa.ArrowInvalid
