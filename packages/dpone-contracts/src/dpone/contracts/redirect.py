"""Points a step's ClickHouse SQL at tables in other databases, for a prefix or a safe sample."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import pairwise, takewhile
from typing import NamedTuple

from dpone.contracts.lexer import Token, comma_separated, quoted, tokenize
from dpone.contracts.plan import ConnectionRef, Source, Step, Table

# Gives the database in which to find a table. The table has no `schema_name` if the SQL gave none,
# and no `name` where the SQL names a whole database.
DatabaseOf = Callable[[ConnectionRef, Table], str]

_BEFORE_TABLE = re.compile(r"INTO|TABLE|VIEW|DICTIONARY|TRUNCATE|DESCRIBE|EXISTS")
_BEFORE_DATABASE = re.compile(r"[A-Z ]+ (DATABASE|(TABLES|DICTIONARIES) FROM)( IF( NOT)? EXISTS)?")
_ENDS_FROM = re.compile(
    r"SELECT|ARRAY|WHERE|PREWHERE|GROUP|HAVING|WINDOW|QUALIFY|ORDER|LIMIT|SETTINGS|USING|WITH"
)
_TAKES_DOTTED_TEXT = re.compile(r"DICT(GET|HAS|ISIN)\w*|JOINGET\w*|DICTIONARY")
_REMOTE = ("REMOTE", "REMOTESECURE")
# For functions and engines that take a database and a table: which argument the database is.
_DATABASE_ARGUMENT = {
    **dict.fromkeys(("MERGE", "BUFFER", "LOOP", "HASCOLUMNINTABLE"), 0),
    **dict.fromkeys(("MERGETREEINDEX", "MERGETREEPROJECTION"), 0),
    **dict.fromkeys(("CLUSTER", "CLUSTERALLREPLICAS", "DISTRIBUTED", *_REMOTE), 1),
}
# Functions that may stand where a table's name could, and give no name.
_TABLE_FUNCTION = re.compile(
    r"VIEW|MERGE\w*|LOOP|DICTIONARY|CLUSTER\w*|REMOTE\w*|NUMBERS\w*|ZEROS\w*|GENERATE\w+|VALUES"
    r"|NULL|FILE|URL|S3|GCS|AZURE\w+|ICEBERG\w*|DELTALAKE\w*|HUDI|MYSQL|POSTGRESQL"
)


class _Mention(NamedTuple):
    """A table, the span of text that gives its database, and how to write another there."""

    table: Table
    start: int
    end: int
    write: Callable[[str], str]


def redirected(step: Step, database_of: DatabaseOf) -> Step:
    """The step with what its source, gates and hooks name moved. Its target stays."""
    ref = step.target.connection
    gates = (
        gate.model_copy(
            update={
                "sql": gate.sql and redirected_sql(database_of, ref, gate.sql, ["staged"]),
                "to": gate.to and _moved(database_of, ref, gate.to),
            }
        )
        for gate in step.gates
    )
    changes: dict[str, object] = {"gates": tuple(gates)}
    for phase, hooks in (("pre_hooks", step.pre_hooks), ("post_hooks", step.post_hooks)):
        changes[phase] = tuple(
            hook.model_copy(update={"statements": tuple(map(rewrite, hook.statements))})
            for hook in hooks
            for rewrite in [partial(redirected_sql, database_of, hook.connection)]
        )
    changes["source"] = redirected_source(database_of, step.source)
    return step.model_copy(update=changes)


def redirected_source(database_of: DatabaseOf, source: Source) -> Source:
    ports = set(_ports(source))

    def outside_ports(ref: ConnectionRef, table: Table) -> str:
        is_port = not table.schema_name and table.name in ports
        return "" if is_port else database_of(ref, table)

    return source.rewritten(partial(redirected_sql, outside_ports), partial(_moved, outside_ports))


def redirected_sql(
    database_of: DatabaseOf, ref: ConnectionRef, sql: str, given: Collection[str] = ()
) -> str:
    """`given` are bare names that stand for no stored table. Other dialects stay as they are."""
    if not ref.is_clickhouse:
        return sql
    tokens, changes = _outside_remote(tokenize(sql, "clickhouse")), {}
    for table, start, end, write in _mentions(tokens, given):
        if (database := database_of(ref, table)) != table.schema_name:
            changes[start, end] = write(database)
    for token in _sql_in_strings(tokens):
        if (inner := redirected_sql(database_of, ref, token.value)) != token.value:
            changes[token.start, token.end] = _string(inner)
    for (start, end), text in sorted(changes.items(), reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql


def unfollowed(sql: str) -> Iterator[tuple[str, Table | None]]:
    """What in ClickHouse SQL no redirection moves, with its table unless the SQL computes that."""
    tokens = tokenize(sql, "clickhouse")
    has_with = any(token.word == "WITH" for token in tokens)
    constants = {b.name for a, b in pairwise(tokens) if a.word == "AS" and has_with}
    for index, token in enumerate(tokens[:-2]):
        if not _is_call(tokens, index):
            continue
        call, inside = f"{token.text}()", _arguments(tokens, index + 1)
        if _is_computed(token.word, inside, constants):
            yield call, None
        elif token.word in _REMOTE:
            whole = tokens[index : tokens.index(inside[-1][-1]) + 2]
            yield from ((call, each.table) for each in _mentions(whole))
        elif token.word == "CLICKHOUSE" and inside:
            keys = {key.word: value.value for key, value in pairwise(inside[0])}
            tables = [
                each.table for each in _mentions(tokenize(keys.get("QUERY", ""), "clickhouse"))
            ]
            tables += [_table(keys.get("DB", ""), keys["TABLE"])] if "TABLE" in keys else []
            yield from ((f"{call} with a HOST", each) for each in tables if "HOST" in keys)
    for token in _sql_in_strings(tokens):
        yield from unfollowed(token.value)


def _is_call(tokens: Sequence[Token], index: int) -> bool:
    """A table that is called `buffer` or `merge` may have its columns in brackets after it."""
    before = tokens[index - 1].word if index else ""
    return tokens[index + 1].word == "(" and not (before == "." or _BEFORE_TABLE.fullmatch(before))


def _is_computed(call: str, inside: list[list[Token]], constants: Collection[str | None]) -> bool:
    """Whether an expression, an alias or a named collection says which table a call reads."""

    def is_written(argument: list[Token]) -> bool:
        if len(argument) == 1:
            return argument[0].kind == "string" or argument[0].name not in constants
        return [each.word for each in argument[1::2]] == ["."] and len(argument) == 3

    if _TAKES_DOTTED_TEXT.fullmatch(call):
        return bool(inside) and not is_written(inside[0])
    if (at := _DATABASE_ARGUMENT.get(call)) is None or call == "HASCOLUMNINTABLE":
        return False
    if len(inside) <= at:
        return call in _REMOTE and any(each[0].kind != "string" for each in inside)
    first, *others = inside[at:]
    if call == "MERGE":
        listed = first[0].word == "REGEXP" and len(first) == 4
        return bool(others) and not (listed or is_written(first) or _is_current_database(first))
    if len(first) > 1 and first[1].word == "(" and _TABLE_FUNCTION.fullmatch(first[0].word):
        return False
    if not (is_written(first) or _is_current_database(first)):
        return True
    has_table = any("." in each.value for each in first)
    return bool(others) and not (has_table or is_written(others[0]))


def _is_current_database(argument: Sequence[Token]) -> bool:
    spelt = "".join(token.word or "?" for token in argument)
    return spelt in ("CURRENTDATABASE()", "CURRENT_DATABASE()", "DATABASE()", "SCHEMA()")


def _mentions(tokens: Sequence[Token], given: Collection[str] = ()) -> list[_Mention]:
    return [*_in_names(tokens, given), *_in_arguments(tokens)]


def _moved(database_of: DatabaseOf, ref: ConnectionRef, table: Table) -> Table:
    return _table(database_of(ref, table), table.name) if ref.is_clickhouse else table


def _ports(source: Source) -> Iterator[str]:
    for port in source.inputs:
        yield port.name
        yield from _ports(port.source)


def _outside_remote(tokens: Sequence[Token]) -> list[Token]:
    """What `remote()` names is on another server."""
    kept: list[Token] = []
    for token in tokens:
        inside = len(kept) > 1 and kept[-1].word == "(" and token.depth > kept[-1].depth
        if not (inside and kept[-2].word in _REMOTE):
            kept.append(token)
    return kept


def _in_names(tokens: Sequence[Token], given: Collection[str]) -> Iterator[_Mention]:
    """Databases and tables that are written as identifiers."""
    words = [*(token.word for token in tokens), "", "", ""]
    places = set(_table_places(tokens))
    ends = [index for index in range(len(tokens)) if words[index + 1] != "."]
    defined = {tokens[i].name for i in ends if words[i + 1 : i + 3] == ["AS", "("]}
    # With a table or an alias called shop, `shop.orders` may be one of its columns.
    aliases = defined | {
        tokens[i].name
        for i in ends
        if words[i - 1] in ("AS", ")")
        or places & {i, i - 1}
        or (i - 2 in places and words[i - 1] == ".")
        or (i - 3 in places and words[i - 2] == ".")
    }
    for index, token in enumerate(tokens):
        if token.name is None or words[index - 1] == ".":
            continue
        before = words[index - 1]
        is_call = words[index + 1] == "(" and before in ("FROM", "JOIN", ",", "IN")
        is_set = before == "IN" and token.name not in aliases
        if words[index + 1] == ".":
            name = tokens[index + 2].name if index + 2 < len(tokens) else None
            is_sure = index in places or before in ("TO", "IN") or words[index + 3] == "."
            is_sure |= (words[index - 2], before, words[index + 3]) == ("IN", "(", ")")
            if name and (is_sure or token.name not in aliases):
                yield _Mention(_table(token.name, name), token.start, token.end, _name)
        elif index < 6 and _BEFORE_DATABASE.fullmatch(" ".join(words[:index])):
            yield _Mention(_table(token.name, ""), token.start, token.end, _name)
        elif (index in places or is_set) and not is_call and token.name not in (*defined, *given):
            yield _bare(token)


def _table_places(tokens: Sequence[Token]) -> Iterator[int]:
    """The indexes at which only a table's name can start."""
    # For each open bracket: whether a query stands in it, and whether its FROM clause is running.
    querying, listing = {0: True}, {0: False}
    for index, token in enumerate(tokens):
        word, depth, before = token.word, token.depth, tokens[index - 1].word if index else ""
        if word in ("(", "[", "{"):
            querying[depth + 1] = listing[depth + 1] = False
        elif before == ".":
            continue
        elif word == "FROM" and (querying.get(depth) or before == "("):
            if before not in ("DISTINCT", "FILL"):
                listing[depth] = True
                yield index + 1
        elif (word == "JOIN" and before != "ARRAY") or (word == "," and listing.get(depth)):
            yield index + 1
        elif _ENDS_FROM.fullmatch(word):
            querying[depth], listing[depth] = querying.get(depth) or word == "SELECT", False
        # Past a statement's first words, these may be the names of columns.
        elif index < 8 and _BEFORE_TABLE.fullmatch(word) and tokens[0].word != "SELECT":
            yield index + 1


def _in_arguments(tokens: Sequence[Token]) -> Iterator[_Mention]:
    """Those that functions, engines and a dictionary's source take apart or as text."""
    of_system = any(token.name == "system" for token in tokens)
    for index, token in enumerate(tokens[:-2]):
        after = tokens[index + 2]
        compared = token.name == "database" and tokens[index + 1].word == "="
        if of_system and compared and after.kind == "string":
            yield _database(after, "")
        if not _is_call(tokens, index):
            continue
        inside = _arguments(tokens, index + 1)
        if (at := _DATABASE_ARGUMENT.get(token.word)) is not None and inside[at:]:
            yield from _in_pair(token.word, *inside[at : at + 2])
        elif _TAKES_DOTTED_TEXT.fullmatch(token.word) and inside and len(inside[0]) == 1:
            yield _dotted(inside[0][0])
        if token.word == "CLICKHOUSE" and inside:
            keys = {key.word: value for key, value in pairwise(inside[0])}
            if {"DB", "TABLE"} <= keys.keys() and "HOST" not in keys:
                yield _database(keys["DB"], keys["TABLE"].value)


def _in_pair(call: str, first: list[Token], second: Sequence[Token] = ()) -> Iterator[_Mention]:
    """A database and a table, or both in the `first` argument."""
    # merge() takes a pattern, which may match any table of the database.
    is_pattern, start = call == "MERGE", first[0].start
    table = "" if is_pattern or not second else second[0].value
    if is_pattern and not second:
        yield _Mention(_table("", ""), start, start, lambda to: f"{_string(to)}, ")
    elif _is_current_database(first):
        yield _Mention(_table("", table), start, first[-1].end, _string)
    elif len(first) == 1:
        yield (
            _database(first[0], table)
            if second and "." not in first[0].value
            else _dotted(first[0])
        )


def _sql_in_strings(tokens: Sequence[Token]) -> Iterator[Token]:
    """The queries of a dictionary whose source is this server."""
    for index, token in enumerate(tokens[:-1]):
        if token.word == "CLICKHOUSE" and tokens[index + 1].word == "(":
            inside = [each for argument in _arguments(tokens, index + 1) for each in argument]
            for key, value in pairwise(inside):
                is_sql = key.word in ("QUERY", "INVALIDATE_QUERY", "WHERE")
                if is_sql and all(each.word != "HOST" for each in inside):
                    yield value


def _arguments(tokens: Sequence[Token], bracket: int) -> list[list[Token]]:
    depth, following = tokens[bracket].depth + 1, range(bracket + 1, len(tokens))
    inside = takewhile(lambda token: token.depth >= depth, (tokens[at] for at in following))
    return comma_separated(inside, depth)


def _database(token: Token, table: str) -> _Mention:
    write = _string if token.kind == "string" else _name
    return _Mention(_table(token.value, table), token.start, token.end, write)


def _bare(name: Token) -> _Mention:
    return _Mention(_table("", name.value), name.start, name.start, _qualifier)


def _dotted(text: Token) -> _Mention:
    if text.kind != "string":
        return _bare(text)
    database, _, name = text.value.rpartition(".")
    table = _table(database.strip("`"), name.strip("`"))
    return _Mention(table, text.start, text.end, lambda to: _string(f"{to}.{name}"))


def _table(database: str, name: str) -> Table:
    return Table(schema_name=database, name=name)


def _name(text: str) -> str:
    return text if text.isidentifier() and text.isascii() else quoted(text)


def _qualifier(database: str) -> str:
    return f"{_name(database)}."


def _string(text: str) -> str:
    return quoted(text, "'")
