"""Which columns before a sink may hold a value that the sink masks. When unsure, all do."""

import re
from collections.abc import Collection, Iterator, Sequence

from dpone.contracts.lexer import Token, tokenize
from dpone.contracts.names import snake_case
from dpone.manifest.python.graph import Computed, Rows
from dpone.manifest.reading.marked import Map
from dpone.manifest.sql.tokens import words

_ITEM_ENDS = words(
    ", SELECT WITH FROM JOIN ON USING WHERE PREWHERE GROUP HAVING QUALIFY ORDER LIMIT SETTINGS"
    " UNION WINDOW"
)
_NO_NAMES = (*_ITEM_ENDS, *words("AS AND OR IN OVER THEN ELSE WHEN BY NULLABLE ARRAY"))
# These pass a value on without naming its column.
_BY_PLACE = words("UNION EXCEPT INTERSECT APPLY COLUMNS UNTUPLE")


def masked_columns(rows: Rows, sink: Map) -> dict[str, object]:
    """The masks of the rows that a sink takes, by the columns' names before any rename."""
    options = sink.child("options")
    mask, recased = options.child("mask"), snake_case if options.get("column_names") else str
    names = rows.model.names if rows.model else ()
    new = {name: str(options.child("rename").get(name, recased(name))) for name in names}
    found = {name: mask[new[name]] for name in names if new[name] in mask}
    # A misspelt mask fails the run, but only once its inputs have been staged.
    return found if len(found) >= len(mask) else dict.fromkeys(names, "null")


def input_columns_behind(rows: Computed, columns: Collection[str]) -> dict[str, set[str]]:
    """For each input of a step, the columns whose values may reach these of its output."""
    names = _traced(rows, columns) if columns else set()
    return {
        port: {name for name in model.names if names is None or name in names}
        for port, model in rows.of.inputs.items()
    }


def masked_upstream(rows: Rows, columns: Collection[str]) -> Iterator[tuple[Rows, str]]:
    """These columns, and each one before them whose values may reach them."""
    yield from ((rows, name) for name in columns)
    if isinstance(rows, Computed):
        for port, names in input_columns_behind(rows, columns).items():
            yield from masked_upstream(rows.inputs[port], names)


def _traced(rows: Computed, columns: Collection[str]) -> set[str] | None:
    """None for a Python function, and for SQL whose names do not tell."""
    if rows.of.functions:
        return None
    names = {*columns}
    if rows.portable:
        names |= _sources(tokenize(rows.portable.statement(), "clickhouse"), columns)
    if rows.of.sql:
        text = rows.of.sql[rows.output][0]
        for name in rows.parameters:
            text = re.sub(rf"\{{\{{\s*{name}\s*\}}\}}", "0", text)
        tokens = tokenize(text, "clickhouse")
        if re.search(r"\{[{%]", text) or _goes_by_place(tokens):
            return None
        names |= _sources(tokens, columns)
    return None if "*" in names else names


def _goes_by_place(tokens: Sequence[Token]) -> bool:
    """Also if it gives a subquery's columns new names in a list, as in `AS t (a, b)`."""
    named = (t.name and t.word not in _NO_NAMES and not t.text.isdigit() for t in tokens)
    shape = " ".join("x" if name else t.word or "0" for name, t in zip(named, tokens, strict=True))
    renames = re.search(r"\) AS \(|\) (AS )?x \( x( , x)* \)", shape)
    return bool(renames) or any(token.word in _BY_PLACE for token in tokens)


def _sources(tokens: Sequence[Token], columns: Collection[str]) -> set[str]:
    """These names, those in each expression that one of them stands for, and so on."""
    meanings: dict[str, set[str]] = {}
    starts = [0]  # Of the item that is open in each bracket.
    for at, token in enumerate([*tokens, tokens[-1]._replace(word=",")]):
        if token.word in ("(", "[", "{"):
            starts.append(at + 1)
        elif token.word in (")", "]", "}") or _ends_item(tokens, at):
            item = tokens[starts[-1] : at]
            if len(item) > 1 and item[-1].name and tokens[starts[-1] - 1].word != "FROM":
                meanings.setdefault(item[-1].name, set()).update(_names(item))
            starts[-1:] = [at + 1] * (token.word in _ITEM_ENDS or len(starts) == 1)
    found = {*columns}
    while known := found & meanings.keys():
        found.update(*(meanings.pop(name) for name in known))
    return found


def _ends_item(tokens: Sequence[Token], at: int) -> bool:
    """A key word may be a column's name too."""
    if at == len(tokens):
        return True
    return tokens[at].word in _ITEM_ENDS and tokens[at - 1].word not in (".", "AS")


def _names(item: Sequence[Token]) -> Iterator[str]:
    """With `*` if it takes every column, and does not multiply."""
    for at, token in enumerate(item):
        if token.word == "*" and item[at - 1].word in ("(", ",", ".", "SELECT", "DISTINCT"):
            if at < 2 or item[at - 2].word != "COUNT":
                yield "*"
        elif token.name:
            # ClickHouse names a column after its expression, or after its table in a join.
            yield from ["*"] if "(" in token.name else {token.name, *token.name.split(".")}
