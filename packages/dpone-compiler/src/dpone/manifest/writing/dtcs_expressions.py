"""A portable function's expressions in DTCS's own language, where it gives the same values.

DTCS has no three-valued logic: to it NULL equals NULL, and arithmetic on NULL fails.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from dpone.manifest.python.portable.expressions import Expr, FrameScope

_SIGNS = {sign: sign for sign in ("+", "-", "*", "==", "!=", "<", "<=", ">", ">=")}
_SIGNS |= {"&": "&&", "|": "||"}
_PREFIXES = {"~": "!", "upper": "dtcs:upper_unicode", "lower": "dtcs:lower_unicode"}
# These give NULL for NULL by themselves.
_FUNCTIONS = {name: name for name in ("abs", "floor", "ceil", "round", "contains")}
_FUNCTIONS |= {"startswith": "starts_with", "endswith": "ends_with"}
_FALLBACKS = {"coalesce": "coalesce", "nvl": "if_null", "ifnull": "if_null"}
_NULL_TESTS = {"isNull": "", "isnull": "", "isNotNull": "!", "isnotnull": "!"}
_OTHERS = ("eqNullSafe", "nullif", "when")


class Inexpressible(Exception):
    """Its text names the operation."""


@dataclass(frozen=True)
class Term:
    """It stands for NULL if any of `nulls` is NULL, and only otherwise is `text` sure to work."""

    text: str
    nulls: tuple[str, ...] = ()


@dataclass(frozen=True)
class Expressions:
    """Over the columns of a `scope`, of which these are `nullable`."""

    scope: FrameScope
    nullable: Collection[str]

    def value(self, expr: Expr) -> Term:
        """A term whose text is right for NULL too."""
        term = self._term(expr)
        if {*term.nulls} - {term.text}:
            raise Inexpressible(f"a calculation on {term.nulls[0]}, which may be NULL")
        return term

    def holds(self, expr: Expr, wanted: bool = True) -> str:
        """The condition that an expression has this truth value, and so is not NULL."""
        expr = _plain(expr)
        if expr.op == "~":
            return self.holds(expr.args[0], not wanted)
        if expr.op in ("&", "|"):
            sign = " && " if (expr.op == "&") == wanted else " || "
            return f"({sign.join(self.holds(each, wanted) for each in expr.args)})"
        term = self._term(expr)
        tests = [f"!dtcs:is_null({each})" for each in term.nulls]
        test = term.text if wanted else f"!({term.text})"
        return f"({' && '.join([*tests, test])})" if tests else test

    def _term(self, expr: Expr | int) -> Term:
        if isinstance(expr, int):
            return Term(str(expr))
        op, args = (expr := _plain(expr)).op, expr.args
        if op in ("col", "own"):
            name = self.scope.field(expr).name
            if not re.fullmatch(r"(?!true$|false$)[A-Za-z_]\w*", name, re.A):
                raise Inexpressible(f"the name {name}")
            return _term(name, name in self.nullable)
        if op == "lit":
            return Term(_literal(args[0]))
        if op not in (*_SIGNS, *_PREFIXES, *_FUNCTIONS, *_FALLBACKS, *_NULL_TESTS, *_OTHERS):
            raise Inexpressible(op)
        if op == "when":
            return self._when(args)
        self._require_alike(op, args)
        if op in (*_SIGNS, *_PREFIXES):
            terms = [self._term(each) for each in args]
            text = f"({f' {_SIGNS.get(op)} '.join(each.text for each in terms)})"
            nulls = tuple(dict.fromkeys(null for each in terms for null in each.nulls))
            if nulls and op in ("&", "|"):
                raise Inexpressible(f"{op} of {nulls[0]}, which may be NULL")
            return Term(_PREFIXES.get(op, "") + text, nulls)
        terms = [self.value(each) if isinstance(each, Expr) else self._term(each) for each in args]
        listed, nullable = ", ".join(each.text for each in terms), [bool(t.nulls) for t in terms]
        if op in _NULL_TESTS:
            return Term(f"{_NULL_TESTS[op]}dtcs:is_null({listed})")
        if op in _FALLBACKS:
            return _term(f"dtcs:{_FALLBACKS[op]}({listed})", all(nullable))
        if op == "eqNullSafe":
            return Term(f"({terms[0].text} <=> {terms[1].text})")
        if op == "nullif":
            return _term(f"dtcs:null_if({listed})", True)
        return _term(f"dtcs:{_FUNCTIONS[op]}({listed})", any(nullable))

    def _when(self, args: Sequence[Expr]) -> Term:
        chosen = [n for n in range(len(args)) if n % 2 or n == len(args) - 1]
        self._require_alike("when", (args[n] for n in chosen))
        values = {n: self.value(args[n]) for n in chosen}
        parts = (values[n].text if n in values else self.holds(a) for n, a in enumerate(args))
        nullable = len(args) % 2 == 0 or any(each.nulls for each in values.values())
        return _term(f"dtcs:case_when({', '.join(parts)})", nullable)

    def _require_alike(self, op: str, args: Iterable[object]) -> None:
        """DTCS takes no text for a date, nor a date for a time."""
        types = [self.scope.value(each).type for each in args if isinstance(each, Expr)]
        mixes_numbers = op != "nullif" and all(each.is_number for each in types)
        if len({each.kind for each in types}) > 1 and not mixes_numbers:
            raise Inexpressible(f"{op} of {' and '.join(dict.fromkeys(map(str, types)))}")


def _term(text: str, nullable: bool) -> Term:
    return Term(text, (text,) * nullable)


def _plain(expr: Expr) -> Expr:
    """The same, in fewer kinds of operation."""
    match expr.op, expr.args:
        case "alias", [inner, _]:
            return _plain(inner)
        case "between", [value, least, most]:
            return Expr("&", (Expr(">=", (value, least)), Expr("<=", (value, most))))
        case "isin", [value, *listed] if listed:
            return Expr("|", tuple(Expr("==", (value, each)) for each in listed))
    return expr


def _literal(value: object) -> str:
    if isinstance(value, bool | str):
        return json.dumps(value, ensure_ascii=False)
    if not (isinstance(value, int | float | Decimal) and Decimal(str(value)).is_finite()):
        raise Inexpressible(f"the value {value}")
    text = f"{Decimal(str(value)):f}"
    return text if isinstance(value, int) or "." in text else f"{text}.0"
