"""Notices that a source gives out its numbers a second time, as after a restore or a TRUNCATE.

A merge simply reads everything when its evidence changes. An append must be surer, since it would
add a second copy of each row that was edited: so it first looks for the row at its watermark.
"""

from dpone.runtime.clickhouse import sql
from dpone.runtime.extract.attempt import Attempt
from dpone.runtime.extract.mirror import RowsMissed
from dpone.runtime.sources.changes import Read
from dpone.runtime.target.state import ExistingTable


def require_not_rewound(attempt: Attempt, read: Read, staged: str, target: ExistingTable) -> None:
    """Raises `RowsMissed` if a watermark is in doubt, and its row is not the loaded one."""
    if (mark := read.doubted_mark()) is None:
        return
    cursor, row = sql.name(attempt.step.source.cursor or ""), sql.row(attempt.shape.names)
    ours, theirs = (
        f"SELECT {row} AS __dpone__row FROM {attempt.schema.sql(table)}"
        f" WHERE {cursor} = {sql.literal(mark)}"
        for table in (staged, target.info.name)
    )
    if not attempt.schema.value(f"SELECT count() FROM ({ours}) WHERE __dpone__row IN ({theirs})"):
        raise RowsMissed
