"""What a transport does for a session, and the parts that the transports share."""

import json
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from dpone.contracts.errors import DponeError, failure
from dpone.runtime.clickhouse import errors, sql
from dpone.runtime.connections.endpoint import Endpoint

SERVER_OPTIONS = ("send_receive_timeout", "verify", "client_cert", "client_cert_key")
OPTIONS = ("connect_timeout", "lock_timeout_seconds", *SERVER_OPTIONS)
# A server reports progress on a statement that reads, and TCP keep-alive notices one that has gone.
_LONGEST_SILENCE = 3600


@dataclass(frozen=True)
class Rows:
    """What one statement inserts: `chunks` that may be yet to come, of these ClickHouse `types`."""

    schema: pa.Schema
    types: Sequence[str]
    chunks: Iterable[pa.Table]

    @property
    def structure(self) -> str:
        return sql.literal(", ".join(map("{} {}".format, self.schema.names, self.types)))


class Transport(Protocol):
    """Carries one statement at a time, once, and raises only ClickHouseError."""

    endpoint: Endpoint
    preferences: Mapping[str, str]  # Settings that this wire needs.
    patience: float  # Seconds to wait for a cancelled statement to end.

    def __init__(self, endpoint: Endpoint) -> None: ...

    def configure(self, values: Mapping[str, str]) -> None:
        """Run every later statement under these settings."""

    def rows(self, sql: str) -> list[tuple[Any, ...]]: ...

    def run(self, sql: str) -> int | None:
        """Returns the rows written, if the reply says."""

    def batches(self, sql: str) -> Generator[pa.RecordBatch]: ...

    def send(self, statement: Callable[[str], str], rows: Rows) -> None:
        """Run `statement(source)`, where `source` is a table function that gives the rows."""

    def cancel(self) -> None:
        """From another thread, ask for the statement in flight to end."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Options:
    connect_timeout: float
    send_receive_timeout: float
    verify: bool
    client_cert: str | None
    client_cert_key: str | None

    @classmethod
    def of(cls, endpoint: Endpoint) -> "Options":
        given = endpoint.options
        verify = given.get("verify", "true").lower()
        if verify not in ("true", "false"):
            raise misconfigured(endpoint, "its option `verify` is invalid", "Write true or false.")
        files = given.get("client_cert"), given.get("client_cert_key")
        for file in filter(None, (endpoint.ca_file, *files)):
            if not endpoint.secure:
                cause = f"it names the file {file}, but does not use TLS"
                raise misconfigured(endpoint, cause, "Set `secure: true`, or remove the file.")
            if not Path(file).is_file():
                raise misconfigured(endpoint, f"there is no file {file}", "Correct the path.")
        reply = seconds(endpoint, "send_receive_timeout") or _LONGEST_SILENCE
        return cls(seconds(endpoint, "connect_timeout") or 30, reply, verify == "true", *files)


def seconds(endpoint: Endpoint, option: str) -> float | None:
    text = endpoint.options.get(option)
    if text is not None and not (text.replace(".", "", 1).isdecimal() and 0 < float(text) < 1e7):
        raise misconfigured(endpoint, f"its option `{option}` is invalid", "Give it in seconds.")
    return None if text is None else float(text)


def misconfigured(endpoint: Endpoint, cause: str, fix: str) -> DponeError:
    message = f"Connection {endpoint.name} cannot be used: {cause}."
    return failure("DPONE_CLICKHOUSE_CONNECTION_INVALID", message, fix, stage="run")


def json_rows(endpoint: Endpoint, reply: bytes) -> list[tuple[Any, ...]]:
    """The rows of a JSONCompact reply."""
    try:
        return [tuple(row) for row in json.loads(reply)["data"]] if reply else []
    except (ValueError, KeyError, TypeError):
        message = "The reply is no result that dpone asked for. A query must have no FORMAT clause."
        raise errors.error(errors.STATEMENT, endpoint, message) from None
