"""Lets SQL read its own target while that has no rows to give: missing, empty, or being rebuilt.

An empty subquery takes the target's place. A condition such as `at > (SELECT max(at) FROM target)`
then holds for every row. Left to itself it would hold for none, or skip those up to 0 or 1970.
SQL of any other shape must show that it gives a row, in each branch of a UNION.
"""

from typing import TYPE_CHECKING

from dpone.contracts.plan import Target
from dpone.runtime.clickhouse.tables import TableInfo
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.clickhouse import ClickHouseReader
from dpone.runtime.sources.source import Reader

if TYPE_CHECKING:
    from dpone.runtime.sources.own_target.model import SelfReadingSql


def for_a_load(
    reader: Reader, server: Endpoint, target: Target, info: TableInfo | None, *, empty: bool
) -> Reader:
    """The reader for a load that sees its target `empty` or not. Refuses what would lose rows."""
    if not (model := _model(reader, server, target)):
        return reader
    model.require_no_false_deletes()
    if not empty:
        return reader
    columns = model.target_columns(info)
    model.require_first_rows(columns)
    return model.emptied(columns)


def with_empty_target(
    reader: Reader, server: Endpoint, target: Target, info: TableInfo | None
) -> Reader:
    """The same reader, unless its SQL reads the target, which `info` describes if it exists."""
    model = _model(reader, server, target)
    return model.emptied(model.target_columns(info)) if model else reader


def _model(reader: Reader, server: Endpoint, target: Target) -> "SelfReadingSql | None":
    """None unless the query or the predicate reads the target."""
    if not isinstance(reader, ClickHouseReader):
        return None
    # Another server's table of that name is a source like any other. Another user's is the target.
    ours, source = reader.client.endpoint, reader.source
    if (ours.host, ours.port, ours.embedded) != (server.host, server.port, server.embedded):
        return None
    texts = source.sql or "", f"WHERE {source.predicate or ''}"
    if not any(target.table.name in text for text in texts):
        return None
    from dpone.runtime.sources.own_target.model import SelfReadingSql
    from dpone.runtime.sources.own_target.reads import Reads

    query, predicate = (Reads(text, target.table, ours.database) for text in texts)
    return (
        SelfReadingSql(reader, target, query, predicate)
        if query.places or predicate.places
        else None
    )
