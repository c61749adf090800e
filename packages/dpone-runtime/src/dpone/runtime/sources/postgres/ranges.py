"""Reads a table on several connections that share one snapshot, a range each.

The ranges are of `ctid`, a row's address. Every table has that key, and its ranges are as even as
the table's pages, and are read in order from disk.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from queue import Empty, Full, Queue

import pyarrow as pa
from psycopg import sql

from dpone.contracts.errors import DponeError
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.interrupts import POLL_SECONDS, checkpoint
from dpone.runtime.sources import locks
from dpone.runtime.sources.postgres.copy import Copier
from dpone.runtime.sources.postgres.errors import classified
from dpone.runtime.sources.postgres.session import (
    Connection,
    begin,
    connect,
    limit_lock_waits,
    parallel_reads,
)
from dpone.runtime.sources.postgres.types import CopyColumn

LEAST_PAGES = 1024  # A range of under 8 MB is not worth a connection.
# Before version 14, each range would scan the whole table. A grant of some columns omits ctid.
_PAGES = """
SELECT pg_relation_size(oid) / current_setting('block_size')::int FROM pg_class
WHERE oid = %s::regclass AND relkind IN ('r', 'm') AND NOT relhassubclass
  AND has_table_privilege(oid, 'SELECT') AND current_setting('server_version_num')::int >= 140000
"""
log = logging.getLogger(__name__)


def open_ranges(
    leader: Connection, endpoint: Endpoint, relation: str, rows: str, stack: ExitStack
) -> dict[Copier, str]:
    """Readers that last as long as `stack`, each with its FROM and WHERE; or none at all."""
    if (wanted := parallel_reads(endpoint)) == 1:
        return {}
    pages = pages_of(leader, relation)
    if (count := min(wanted, pages // LEAST_PAGES)) < 2:
        return {}
    [(snapshot,)] = leader.execute("SELECT pg_export_snapshot()")
    # The last range has no end, so the ranges hold every row whatever the table's size.
    bounds = [*(pages * number // count for number in range(count)), None]
    ranges = {}
    try:
        with ExitStack() as joined, classified(endpoint):
            for first, end in pairwise(bounds):
                copier = Copier(joined.enter_context(in_snapshot(snapshot, endpoint, rows)))
                joined.callback(copier.stop)
                below = f" AND ctid < '({end},0)'" if end else ""
                ranges[copier] = f"{rows} AND ctid >= '({first},0)'{below}"
            stack.push(joined.pop_all())
    except DponeError as error:
        log.warning("Reading %s on one connection. %s", relation, error)
        return {}
    return ranges


def pages_of(connection: Connection, relation: str) -> int:
    """0 for a table that cannot be read in ranges."""
    (pages,) = connection.execute(_PAGES, [relation]).fetchone() or (0,)
    return int(pages)


@contextmanager
def in_snapshot(snapshot: str, endpoint: Endpoint, rows: str) -> Iterator[Connection]:
    # Behind a change that waits for the leader's lock, this would wait until the limit.
    brief = replace(endpoint, options={**endpoint.options, locks.OPTION: "1"})
    with connect(endpoint) as connection:
        begin(connection, brief, f"SET TRANSACTION SNAPSHOT {sql.quote(snapshot)};")
        connection.execute(f"SELECT {rows} LIMIT 0", binary=True)
        connection.execute("SET LOCAL lock_timeout = DEFAULT")
        limit_lock_waits(connection, endpoint)
        yield connection


def read_ranges(
    ranges: dict[Copier, str], fields: Sequence[CopyColumn]
) -> Iterator[pa.RecordBatch]:
    """Batches as they come. Each reader holds one at most while it waits to hand it over."""
    results: Queue[pa.RecordBatch | BaseException | None] = Queue(1)
    over = threading.Event()

    def hand_over(result: pa.RecordBatch | BaseException | None) -> None:
        while not over.is_set():
            with suppress(Full):
                results.put(result, timeout=POLL_SECONDS)
                return

    def read(copier: Copier, rows: str) -> None:
        try:
            for batch in copier.batches(fields, rows):
                hand_over(batch)
            hand_over(None)
        except BaseException as error:
            hand_over(error)

    try:
        for each in ranges.items():
            threading.Thread(target=read, args=each, daemon=True).start()
        unfinished = len(ranges)
        while unfinished:
            checkpoint()
            try:
                result = results.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            if isinstance(result, BaseException):
                raise result
            if result is None:
                unfinished -= 1
            else:
                yield result
    finally:
        over.set()
