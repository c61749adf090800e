"""The one interface behind which the three ClickHouse transports sit."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import pyarrow as pa

from dpone.contracts.errors import DponeError, Problem
from dpone.contracts.plan import Table
from dpone.runtime.connections.endpoint import Endpoint

UNKNOWN_TABLE = 60  # A server's error number.


class ClickHouseError(DponeError):
    """The server's refusal, with its error `number`; or, with none, a reply that never came."""

    def __init__(self, problem: Problem, number: int | None, detail: str = "") -> None:
        super().__init__(problem)
        self.number = number
        self.detail = detail  # All that the server said, which the message shortens.


class Client(Protocol):
    """One session, for one thread at a time. It never sends a statement twice.

    Every statement runs with the settings that would lose data quietly turned off. An interrupt
    cancels the statement in flight, and after any error the session can be used again.
    """

    endpoint: Endpoint
    memory: int  # The bytes that one statement may plan to use.

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """The rows of a result whose values are integers, strings, NULLs and lists of those."""

    def command(self, sql: str) -> int | None:
        """Run a statement to its end. Returns the rows that it wrote, if the reply says."""

    def insert(
        self,
        table: Table,
        batches: Iterable[pa.RecordBatch],
        types: Mapping[str, str] | None = None,
    ) -> None:
        """Insert by column name, in flat memory. The server casts the values with no check.

        Each chunk of rows is a statement of its own, so a failure can leave the earlier ones in.
        A caller that knows the columns' `types` saves a statement.
        """

    def stream(self, sql: str) -> Iterator[pa.RecordBatch]:
        """A result of numbers and strings, nullable or not, in batches; strings come as binary.

        The session's next statement ends a stream that has not been read to its end.
        """

    def close(self) -> None: ...
