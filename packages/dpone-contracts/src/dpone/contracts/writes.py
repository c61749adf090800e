"""The ClickHouse tables that steps write: their targets, their state, and what their hooks make."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from dpone.contracts.bindings import EVERY_TABLE
from dpone.contracts.lexer import Token, tokenize
from dpone.contracts.plan import ConnectionRef, Step, Table

_ONLY_READS = ("SELECT", "WITH", "FROM", "(", "SET", "SHOW", "DESCRIBE", "DESC", "EXISTS", "CHECK")
_KIND = r"(?:TABLE|DICTIONARY|(?:MATERIALIZED )?VIEW|DATABASE)"
# A statement's words up to the name of what it changes.
_OPENING = re.compile(
    rf"(?:(?:CREATE (?:OR REPLACE )?|REPLACE |DROP |ALTER |RENAME |DETACH |UNDROP ){_KIND}"
    r"|INSERT INTO(?: TABLE)?|DELETE FROM|UPDATE|OPTIMIZE TABLE|EXCHANGE (?:TABLES|DICTIONARIES)"
    r"|TRUNCATE(?: TABLE| DATABASE| (?:ALL )?TABLES FROM)?|USE"
    r"|SYSTEM (?:RELOAD DICTIONARY|SYNC REPLICA|(?:REFRESH|WAIT|START|STOP) VIEW"
    r"|(?:START|STOP) MERGES)) (?:IF (?:NOT )?EXISTS )?"
)
# Any other engine reads or writes something outside its own table, such as a Kafka topic.
_SELF_CONTAINED = re.compile(
    r"\w*MERGETREE|\w*LOG|MEMORY|NULL|JOIN|SET|MERGE|DICTIONARY|EMBEDDEDROCKSDB|ATOMIC"
)


@dataclass(frozen=True)
class Effect:
    """What a statement `changes`, and which of that it `creates`. A database has no table name.

    Its reach is not `known` if it may change anything else.
    """

    changes: tuple[Table, ...] = ()
    creates: tuple[Table, ...] = ()
    known: bool = True


def tables_written(steps: Iterable[Step]) -> Iterator[tuple[ConnectionRef, Table]]:
    for step in steps:
        target = step.target
        yield target.connection, target.table
        yield target.connection, Table(schema_name=target.state_schema, name=EVERY_TABLE)
        for hook in (*step.pre_hooks, *step.post_hooks):
            for statement in hook.statements if hook.connection == target.connection else ():
                made = effect_of(statement).creates
                yield from ((hook.connection, table) for table in made if table.schema_name)


def effect_of(statement: str) -> Effect:
    tokens = [token for token in tokenize(statement, "clickhouse") if token.depth < 2]
    outer = [token for token in tokens if not token.depth]
    words = [token.word or "?" for token in outer]
    text = " ".join(words) + " "
    if not words or (words[0] in _ONLY_READS and "INSERT INTO " not in text):
        return Effect()
    if re.match(r"(CREATE|DROP) TEMPORARY ", text):
        return Effect(known=_is_self_contained(tokens))
    if not (opening := _OPENING.match(text)) or " PARALLEL WITH " in text:
        return Effect(known=False)
    starts, verb = [opening[0].count(" ")], words[0]
    if "DATABASE" in opening[0] or " TABLES FROM" in opening[0] or verb == "USE":
        names = [token.name for token in outer[starts[0] :] if token.name and token.word != "SYNC"]
        database = tuple(Table(schema_name=name, name="") for name in names[:1])
        known = verb not in ("USE", "RENAME") and _is_self_contained(tokens)
        return Effect(database, database * (verb == "CREATE"), known and bool(database))
    body = words.index("AS") if "AS" in words else len(words)
    for index, word in enumerate(words[:-1]):
        further = (
            (verb in ("RENAME", "EXCHANGE", "DROP") and word in ("TO", "AND", ","))
            or (verb == "ALTER" and words[index - 1 : index + 1] == ["TO", "TABLE"])
            or ("VIEW" in opening[0] and word == "TO" and index < body)
        )
        starts += [index + 1] * (further and words[index + 1] not in ("DISK", "VOLUME"))
    named = [_table_at(outer, start) for start in starts]
    made = named[:1] if verb in ("CREATE", "REPLACE") else named[1::2] * (verb == "RENAME")
    known = words[starts[0] : starts[0] + 1] != ["FUNCTION"]
    if verb in ("CREATE", "REPLACE") and "DICTIONARY" not in opening[0]:
        known = _is_self_contained(tokens)
        # A copy of a table has its engine.
        copy = "TABLE" in opening[0] and "ENGINE" not in words and body < len(words) - 1
        named += [_table_at(outer, body + 1)] * (copy and words[body + 1] not in _ONLY_READS)
    # A materialized view becomes a part of each insert into the table that it reads.
    if ("MATERIALIZED" in opening[0] and "REFRESH" not in words[:body]) or "MODIFY QUERY" in text:
        named.append(_first_read(tokenize(statement, "clickhouse")))
    tables = tuple(filter(None, named))
    return Effect(tables, tuple(filter(None, made)), known and len(tables) == len(named))


def _is_self_contained(tokens: Sequence[Token]) -> bool:
    for index, token in enumerate(tokens[:-1]):
        if token.word == "ENGINE" and not token.depth:
            engine, *rest = (each for each in tokens[index + 1 : index + 5] if each.word != "=")
            # A table with another's path in Keeper is a replica of it.
            path = rest[1] if engine.word.startswith("REPLICATED") and len(rest) > 1 else None
            if path and path.kind == "string" and not re.search(r"\{(database|uuid)}", path.value):
                return False
            return bool(_SELF_CONTAINED.fullmatch(engine.word))
    return True


def _first_read(tokens: Sequence[Token]) -> Table | None:
    """The table in the first FROM clause that names one."""
    querying = set()
    for index, token in enumerate(tokens):
        if token.word == "SELECT":
            querying.add(token.depth)
        elif token.word == "(":
            querying.discard(token.depth + 1)
        is_clause = token.word == "FROM" and token.depth in querying
        if is_clause and (table := _table_at(tokens, index + 1)):
            return table
    return None


def _table_at(tokens: Sequence[Token], index: int) -> Table | None:
    match tokens[index : index + 3]:
        case [first, dot, second] if dot.word == "." and first.name and second.name:
            return Table(schema_name=first.name, name=second.name)
        case [first, *_] if first.name:
            return Table(schema_name="", name=first.name)
    return None
