"""The functions and column methods of the subset that work on text."""

import re
from functools import partial

from dpone.manifest.python.portable.casts import cast
from dpone.manifest.python.portable.patterns import matching
from dpone.manifest.python.portable.rules import (
    Column,
    Operand,
    Rule,
    expect,
    on_two,
    simple,
    within,
)
from dpone.manifest.python.portable.values import (
    BOOLEAN,
    INT,
    STRING,
    Value,
    text,
    unsupported,
)


def _has_text(sql: str, left: Value, right: Value) -> Value:
    return Value(sql.format(expect(left, STRING), expect(right, STRING)), BOOLEAN)


def _concat(first: Column, /, *others: Column) -> Value:
    texts = [cast(each, STRING).sql for each in (first, *others)]
    return Value(f"concat({', '.join(texts)}, '')", STRING)


def _concat_ws(sep: str, first: Column, /, *others: Column) -> Value:
    texts = ", ".join(f"CAST({cast(v, STRING).sql}, {STRING.or_null})" for v in (first, *others))
    return Value(f"arrayStringConcat([{texts}], {text(sep)})", STRING)


def _substring(col: Column, start: int, length: int, /) -> Value:
    sql = expect(col, STRING)
    within(length, 0, 2**30)
    if within(start, -(2**30), 2**30) >= 0:
        return Value(f"substringUTF8({sql}, {max(start, 1)}, {length})", STRING)
    # Spark counts the places before a short text's start as a part of the length.
    kept = f"greatest({length} - greatest({-start} - toInt64(lengthUTF8({sql})), 0), 0)"
    return Value(f"leftUTF8(rightUTF8({sql}, {-start}), {kept})", STRING)


def _pad(name: str) -> Rule:
    def rule(col: Column, length: int, pad: str, /) -> Value:
        if not pad:
            raise unsupported("There is no text to pad with.", "Give some.")
        sql = f"{name}({expect(col, STRING)}, {within(length, 1, 10**6)}, {text(pad)})"
        return Value(sql, STRING)

    return rule


def _instr(col: Column, part: Operand, /) -> Value:
    return Value(f"toInt32(positionUTF8({expect(col, STRING)}, {expect(part, STRING)}))", INT)


def _replace(col: Column, old: Column, new: Column, /) -> Value:
    texts = ", ".join(f"materialize({expect(each, STRING)})" for each in (col, old, new))
    return Value(f"replaceAll({texts})", STRING)


def _like(self: Operand, pattern: str, /) -> Value:
    if not re.fullmatch(r"(?:[^\\]|\\[%_\\])*", pattern):
        raise unsupported("A backslash escapes only %, _ and itself here.", "Double it.")
    return Value(f"({expect(self, STRING)} LIKE {text(pattern)})", BOOLEAN)


def _rlike(self: Operand, pattern: str, /) -> Value:
    return Value(matching("match", Value(expect(self, STRING), STRING), pattern), BOOLEAN)


def _regexp_replace(col: Column, pattern: str, new: str, /) -> Value:
    if not re.fullmatch(r"(?:[^\\$]|\$\d(?!\d))*", new):
        raise unsupported(
            "A replacement holds only text and $0 to $9.", "Use F.replace for the rest."
        )
    groups = max(map(int, re.findall(r"\$(\d)", new)), default=0)
    value, spelt = Value(expect(col, STRING), STRING), text(new.replace("$", "\\"))
    return Value(matching("replaceRegexpAll", value, pattern, spelt, groups=groups), STRING)


def _regexp_extract(col: Column, pattern: str, group: int, /) -> Value:
    value, group = Value(expect(col, STRING), STRING), within(group, 0, 9)
    return Value(matching("regexpExtract", value, pattern, str(group), groups=group), STRING)


TEXT_FUNCTIONS: dict[str, Rule] = {
    "upper": simple("upperUTF8({})", STRING, STRING),
    "lower": simple("lowerUTF8({})", STRING, STRING),
    "trim": simple("trimBoth({})", STRING, STRING),
    "ltrim": simple("trimLeft({})", STRING, STRING),
    "rtrim": simple("trimRight({})", STRING, STRING),
    "length": simple("toInt32(lengthUTF8({}))", INT, STRING),
    "concat": _concat,
    "concat_ws": _concat_ws,
    "substring": _substring,
    "lpad": _pad("leftPadUTF8"),
    "rpad": _pad("rightPadUTF8"),
    "instr": _instr,
    "replace": _replace,
    "regexp_replace": _regexp_replace,
    "regexp_extract": _regexp_extract,
}
TEXT_METHODS: dict[str, Rule] = {
    "startswith": on_two(partial(_has_text, "startsWith({}, {})")),
    "endswith": on_two(partial(_has_text, "endsWith({}, {})")),
    "contains": on_two(partial(_has_text, "(position({}, {}) > 0)")),
    "like": _like,
    "rlike": _rlike,
    "substr": _substring,
}
