"""What a connector provides for `changes: log`.

A log gives only the keys that changed. Their rows are then read from the table, in one snapshot
and through the ordinary reader, so a key that is delivered twice does no harm.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from dpone.contracts.errors import DponeError, Exit, Problem, failure
from dpone.contracts.model import Model, sha256
from dpone.contracts.plan import Step, Table
from dpone.runtime.connections.endpoint import Endpoint
from dpone.runtime.sources.changes import Checkpoint
from dpone.runtime.sources.source import Changes

if TYPE_CHECKING:
    from dpone.runtime.sources.key_store import KeyStore


class Unanswered(Exception):
    """Why the log cannot say what has changed. With a `gap`, it has lost some of its history."""

    def __init__(self, why: str, *, gap: bool = False) -> None:
        super().__init__(why)
        self.gap = gap


class Log(Protocol):
    """One table's log, as of a reader's snapshot. `since` is what `checkpoint` gave before."""

    def checkpoint(self, since: Checkpoint | None) -> Checkpoint:
        """From here on, the log must show every change that the snapshot lacks."""

    def changes(self, since: Checkpoint) -> Changes:
        """At least the changes that the earlier snapshot lacked and this one has.

        Raises `Unanswered` if it cannot vouch for that.
        """


class LogReader(Protocol):
    def log(self, key: Sequence[str], store: "KeyStore") -> Log:
        """Called once for each reader, on every run. Raises `not_set_up` unless the log is ready.

        A log that all tables share is copied into the `store` here, as far as the snapshot.
        """


@dataclass(frozen=True)
class LoggedTable:
    """A table whose changes go to the log of this `name`, by these `key` columns."""

    name: str
    table: Table
    key: tuple[str, ...]


@dataclass(frozen=True)
class Script:
    """`statements` to run one at a time, and the `problems` that no statement cures."""

    statements: Sequence[str] = ()
    problems: Sequence[Problem] = ()


class LogStatus(Model):
    """How much of the log is not copied yet, and how much the source keeps for dpone's sake."""

    connection: str
    name: str
    lag_bytes: int | None = None
    held_bytes: int | None = None
    danger: str | None = None  # The end of a sentence about the log.
    remedy: str | None = None


class LogModule(Protocol):
    """Further functions of a connector's module. None of them changes anything."""

    def log_setup(self, tables: Sequence[LoggedTable], endpoint: Endpoint) -> Script:
        """What is still missing for these tables."""

    def log_drop(self, names: str, keep: Collection[LoggedTable], endpoint: Endpoint) -> Script:
        """Undoes the set-up of all logs whose `names` match a pattern, but for tables to `keep`."""

    def log_status(self, names: str, endpoint: Endpoint) -> Sequence[LogStatus]:
        """The logs whose `names` match a pattern."""


def log_name(step: Step, environment: str) -> str:
    """A connection's tables share a log if they share a state database, where its keys go."""
    shared = [*(ref.name.upper() for ref in step.connections), step.target.state_schema]
    return f"{_prefix(environment)}{sha256(repr(shared).encode())[:6]}"


def log_names(environment: str) -> str:
    """A regular expression for every `log_name` of an environment."""
    return f"{_prefix(environment)}[0-9a-f]{{6}}"


def _prefix(environment: str) -> str:
    plain = "".join(c for c in environment.lower() if c.isascii() and c.isalnum())[:24]
    # Environments whose names differ only in what was left out must not share a log.
    return f"dpone_{plain}{sha256(environment.encode())[:4] * (plain != environment)}_"


def not_set_up(table: object, what: str) -> DponeError:
    return failure(
        "DPONE_CHANGES_NOT_SET_UP",
        f"The log of {table} cannot be read: {what}.",
        "Run `dpone changes setup --apply`. Without --apply, it only prints the SQL.",
        stage="source",
        exit_code=Exit.LIVE,
    )


def cannot_log(subject: object, why: str, fix: str) -> DponeError:
    return failure(
        "DPONE_CHANGES_UNAVAILABLE",
        f"`changes: log` cannot follow {subject}: {why}.",
        f"{fix} Or remove `changes: log`, and then its set-up with"
        " `dpone changes drop unused --apply`.",
        stage="source",
        exit_code=Exit.LIVE,
    )
