"""Places in the binary log, and how far a snapshot is sure to have seen."""

import re
import time
from typing import NamedTuple

from dpone.runtime.interrupts import checkpoint
from dpone.runtime.sources.mysql.history import transactions
from dpone.runtime.sources.mysql.session import MySqlSession
from dpone.runtime.sources.mysql.wire import Row

COMMIT_SECONDS = 2.0
_OFFSET_BITS = 36  # A file ends only after a transaction, so it can pass 4 GB.
_COMMITTING = re.compile(rb"^---TRANSACTION (\S+), (?:ACTIVE \(PREPARED\)|COMMITTED)", re.M)


class Position(NamedTuple):
    file: str
    offset: int

    @property
    def version(self) -> int:
        return int(self.file.rpartition(".")[2]) << _OFFSET_BITS | self.offset

    def at(self, version: int) -> "Position":
        """Another place in the same log."""
        number, offset = divmod(version, 1 << _OFFSET_BITS)
        return Position(f"{self.file.rpartition('.')[0]}.{number:06}", offset)


def status(session: MySqlSession) -> Row:
    """The log's last file, its length, and the databases that it is kept to and leaves out."""
    renamed = not session.is_mariadb and session.version >= (8, 2)
    return session.rows(f"SHOW {'BINARY LOG' if renamed else 'MASTER'} STATUS")[0][:4]


def end_of_log(session: MySqlSession) -> Position:
    return Position(*status(session)[:2])


def commits_have_ended(session: MySqlSession) -> bool:
    """Whether a snapshot taken from now on will show all that the log held before this call.

    A commit is prepared in InnoDB, then logged, and only then made visible. That takes a moment,
    or for as long as a semi-synchronous replica or an XA coordinator takes.
    """
    deadline, pending = time.monotonic() + COMMIT_SECONDS, None
    while report := transactions(session):
        now = set(_COMMITTING.findall(report))
        if not (pending := now if pending is None else pending & now):
            return True
        if time.monotonic() > deadline:
            break
        checkpoint()
        time.sleep(0.02)
    return False


def bytes_between(session: MySqlSession, start: Position, end: Position) -> int:
    if start.file == end.file:
        return end.offset - start.offset
    files = [Position(name, size) for name, size, *_ in session.rows("SHOW BINARY LOGS")]
    earlier = sum(each.offset for each in files if start.version <= each.version < end.version)
    return earlier - start.offset + end.offset
