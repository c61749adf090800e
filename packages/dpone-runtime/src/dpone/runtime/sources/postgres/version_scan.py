"""Finds a table's changed rows and counts all of its rows, in one pass.

No index knows a row's version, so the search visits every row of the snapshot. The server keeps a
tally of those visits for each transaction, which is the table's count. A tally that fell short
would only make a mirror compare its keys.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa

from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.interrupts import in_background, obey, wait_for_any
from dpone.runtime.sources.postgres.copy import Copier
from dpone.runtime.sources.postgres.ranges import in_snapshot, pages_of
from dpone.runtime.sources.postgres.session import Connection
from dpone.runtime.sources.postgres.types import CopyColumn

SPLIT_PAGES = 8192  # Under 64 MB, half of the scan takes about as long as a second log-in.
# The view pg_stat_xact_all_tables shows this as seq_tup_read.
_VISITED = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM unnest(%s::oid[]) oid"
# A sequential scan would visit the other half's rows too, and so count them twice.
_BY_RANGE = "SET LOCAL enable_seqscan = off; SET LOCAL enable_tidscan = on"
_AS_BEFORE = "SET LOCAL enable_seqscan = DEFAULT; SET LOCAL enable_tidscan = DEFAULT"

Batches = Iterator[pa.RecordBatch]


@dataclass
class VersionScan:
    """Of a `relation` whose rows lie in the tables with the OIDs in `storage`.

    `total` is 0 until the scan has ended, and on a server that keeps no statistics.
    """

    leader: Connection
    copier: Copier
    endpoint: Endpoint
    relation: str
    storage: list[str]
    total: int = 0

    def batches(self, fields: Sequence[CopyColumn], rows: str, stack: ExitStack) -> Batches:
        """A second connection takes half of a large table, if one is free. `stack` ends that."""
        tallies: list[int] = []

        def read(connection: Connection, copier: Copier, part: str) -> Batches:
            if part:
                connection.execute(_BY_RANGE)
            [(before,)] = connection.execute(_VISITED, [self.storage])
            yield from copier.batches(fields, f"{rows} {part}")
            [(after,)] = connection.execute(_VISITED, [self.storage])
            tallies.append(int(after - before))
            if part:
                connection.execute(_AS_BEFORE)

        if (pages := pages_of(self.leader, self.relation)) < SPLIT_PAGES:
            yield from read(self.leader, self.copier, "")
        else:
            first, second = (f"AND ctid {sign} '({pages // 2},0)'" for sign in ("<", ">="))
            aside = self._aside(lambda other, copier: read(other, copier, second), rows, stack)
            yield from read(self.leader, self.copier, first)
            yield from aside() or read(self.leader, self.copier, second)
        self.total = sum(tallies)

    def _aside(
        self, read: Callable[[Connection, Copier], Batches], rows: str, stack: ExitStack
    ) -> Callable[[], Batches | None]:
        """Starts to read on another connection. The call gives None unless that has begun."""
        [(snapshot,)] = self.leader.execute("SELECT pg_export_snapshot()")
        taken, over, begun = threading.Lock(), threading.Event(), Future[Batches]()
        stack.callback(over.set)

        def begin() -> None:
            obey(over)
            with in_snapshot(snapshot, self.endpoint, rows) as connection:
                if not taken.acquire(blocking=False):
                    return
                batches = read(connection, copier := Copier(connection))
                try:
                    begun.set_result(chain([*islice(batches, 1)], batches))
                except BaseException as error:
                    begun.set_exception(error)
                over.wait()
                copier.stop()

        def batches() -> Batches | None:
            if taken.acquire(blocking=False):
                over.set()
                return None
            wait_for_any(begun)
            return begun.result()

        in_background(begin, "dpone-scan")
        return batches
