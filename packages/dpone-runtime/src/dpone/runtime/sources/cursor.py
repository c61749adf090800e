"""A source that is read from a watermark: the greatest cursor that an earlier read saw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, cast

from dpone.contracts.checkpoints import row_facts
from dpone.contracts.document import without_defaults
from dpone.contracts.model import Model, canonical_json, sha256
from dpone.contracts.plan import Step
from dpone.contracts.run import Interval
from dpone.runtime.clickhouse import sql
from dpone.runtime.clickhouse.server import EPOCH, Server
from dpone.runtime.sources.changes import STAGED, Checkpoint, Read
from dpone.runtime.sources.field import Field
from dpone.runtime.sources.interval import bound, covering, zone_of
from dpone.runtime.sources.registry import lacks_snapshot
from dpone.runtime.sources.scan import Scan, cursor_field
from dpone.runtime.sources.source import Column, DigestingReader, History, Window

_HOUR = 3600
_OTHER_INSERTS = "another writer's inserts into the target may hide lost rows"
# That many rows behind a watermark that is this old are read only if their digest changes.
BURST_ROWS, _BURST_AGE = 1000, timedelta(days=1)


class _Position(Model):
    """Holds only while the read's `signature` stays the same.

    A number says nothing of when it was drawn, so `marks` keeps earlier watermarks, each with
    the time at which it was first seen. The last is the current one. `writers` were at work
    during the read, each since the given time at the earliest, or 0 if nobody knows.
    `burst` has the start of the next window and the source's digest of its rows, if they are many
    and old. `source` is a digest of the source's evidence, for an append by a number.
    """

    signature: str
    marks: tuple[tuple[int, str], ...]
    read_at: int = 0
    writers: dict[str, int] = {}
    burst: tuple[str, int] | None = None
    source: str = ""

    def reach(self, lookback: int) -> int:
        """How many seconds before the read a row that it lacked may have been stamped.

        An `unknown_writer` may have stamped one at any time, so it is not counted here.
        """
        return lookback + self.read_at - min([self.read_at, *filter(None, self.writers.values())])

    @property
    def unknown_writer(self) -> str | None:
        return next((name for name, began in self.writers.items() if not began), None)


def watermark(checkpoint: Checkpoint | None) -> str | None:
    return str(checkpoint["marks"][-1][1]) if checkpoint and "marks" in checkpoint else None


def after_other_inserts(checkpoint: Checkpoint | None) -> Checkpoint | None:
    """The same watermark, but the next read looks for rows that the target lacks below it."""
    if not (checkpoint and watermark(checkpoint)):
        return None
    return checkpoint | {"writers": {_OTHER_INSERTS: 0}}


@dataclass(frozen=True)
class CursorSource:
    """`origin` says which database this is. `server` is the target's, from before the snapshot."""

    scan: Scan
    origin: str
    server: Server
    clock: Callable[[], int]
    history: History | None
    _asked: dict[str, Any] = field(default_factory=dict)
    _digests: dict[Window, int] = field(default_factory=dict)

    def describe(self, wanted: Mapping[str, str]) -> Sequence[Column]:
        return self.scan.describe(wanted)

    def read(
        self, fields: Sequence[Field], since: Checkpoint | None, interval: Interval | None
    ) -> Read:
        step = self.scan.step
        if not (cursor := cursor_field(step, fields)):
            return self.scan.within(fields, None)
        before, usual = _Position(signature=signature(step, fields, self.origin), marks=()), None
        if since and since.get("signature") == before.signature:
            before = _Position.model_validate(since)
            usual = _usual_window(cursor, before, step.source.lookback_seconds)
        unknown = before.unknown_writer
        window = wider = None if unknown else usual
        ceiling, ages = self._before_snapshot(cursor)
        now, backfill = self._now(ages, before), False
        if window and interval and cursor.type.temporal:
            start = covering(cursor, interval).since
            wider, backfill = (
                replace(window, since=min(window.since, start)),
                start <= before.marks[-1][1],
            )
        if window and not backfill and (quiet := self._past_burst(fields, cursor, before, window)):
            stays = without_defaults(now)
            return replace(
                self.scan.within(fields, quiet),
                covers="changes",
                by="cursor",
                checkpoint=lambda mark: dict(stays),
            )
        why = unknown and f"{unknown} may have added rows below the watermark"
        return replace(
            self.scan.within(fields, wider),
            covers="changes" if window else "everything",
            by="cursor" if window else None,
            aggregate=self._greatest(cursor, ceiling),
            checkpoint=partial(self._advance, fields, cursor, ceiling, now),
            covers_next=partial(self._covers, cursor, window),
            usual_start=usual.since if usual and unknown else None,
            doubted_mark=partial(self._doubted_mark, cursor, before if usual else None),
            why_everything=unknown if unknown == _OTHER_INSERTS else why,
        )

    def _doubted_mark(self, cursor: Field, before: _Position | None) -> str | None:
        if before and before.source and before.source != self._evidence(cursor):
            return before.marks[-1][1]
        return None

    def _evidence(self, cursor: Field) -> str:
        """A digest that changes if the source may have been restored. Only for appends by a number.

        A merge gets its evidence from `TrackedSource`, and a restore does not put a clock back.
        """
        appends = self.scan.step.target.strategy.mode == "incremental_append"
        if not (appends and self.history) or cursor.type.temporal:
            return ""
        if "evidence" not in self._asked:
            self._asked["evidence"] = self.history.evidence([cursor.name])
        return sha256(canonical_json(self._asked["evidence"]))[:16]

    def _past_burst(
        self, fields: Sequence[Field], cursor: Field, before: _Position, window: Window
    ) -> Window | None:
        """The window after the watermark, if it is empty and the one before has the same rows."""
        if not (before.burst and before.burst[0] == window.since and self._has_digests):
            return None
        after = bound(
            cursor, datetime.fromisoformat(before.marks[-1][1][:19]) + timedelta(seconds=1)
        )
        if self.scan.reader.count(later := replace(window, since=after)) != 0:
            return None
        return later if self._digest(fields, window) == before.burst[1] else None

    @property
    def _has_digests(self) -> bool:
        return hasattr(self.scan.reader, "digest")

    def _digest(self, fields: Sequence[Field], window: Window) -> int:
        """It is asked for once, since a source with no snapshot may change after the read."""
        if window not in self._digests:
            reader = cast(DigestingReader, self.scan.reader)
            self._digests[window] = reader.digest([f.source for f in fields], window) % 2**63
        return self._digests[window]

    def _burst(self, fields: Sequence[Field], window: Window) -> tuple[str, int] | None:
        """With no snapshot, a digest from after the read could be of rows that it never saw."""
        if not self._has_digests:
            return None
        is_sure = window in self._digests or (self.history and not lacks_snapshot(self.scan.reader))
        return window.since, self._digest(fields, window) if is_sure else -1

    def _before_snapshot(self, cursor: Field) -> tuple[str | None, Mapping[str, float | None]]:
        """The ceiling and the writers. They are asked once, since all reads share a snapshot."""
        if not self._asked:
            ceiling = self._asked["ceiling"] = self.scan.reader.ceiling(cursor.source)
            # A number's ceiling is already below whatever an open transaction holds.
            history = self.history if cursor.type.temporal or ceiling is None else None
            self._asked["writers"] = history.writers(cursor.name) if history else {}
        return self._asked["ceiling"], self._asked["writers"]

    def _now(self, ages: Mapping[str, float | None], before: _Position) -> _Position:
        """A writer that hides its age, and that the last read did not see, began after that."""
        now = self.server.now
        writers = {
            name: before.writers.get(name, before.read_at)
            if age is None
            else int(max(now - age, 0))
            for name, age in ages.items()
        }
        return before.model_copy(update={"read_at": now, "writers": writers})

    def _covers(self, cursor: Field, window: Window | None, after: Checkpoint | None) -> bool:
        """A watermark falls when the newest rows are deleted, and is gone when all are."""
        lookback = self.scan.step.source.lookback_seconds
        following = _next_window(cursor, _Position(**after), lookback) if after else None
        if not (window and following):
            return not window
        if cursor.type.temporal:
            return following.since >= window.since
        return Decimal(following.since) >= Decimal(window.since)

    def _greatest(self, cursor: Field, ceiling: str | None) -> str:
        """The SQL for the greatest staged cursor that is not ahead of the source's clock.

        For a time, also for the number of rows that are within `lookback` of it.
        """
        name = sql.name(cursor.name)
        if not cursor.type.temporal:
            return f"[toString(maxOrNull({name})), '0']"
        zone = sql.literal(zone_of(cursor, self.server))
        moment = f"toDateTime64({name}, {cursor.type.scale}, {zone})"
        past = f"{moment} <= toDateTime64({sql.literal(ceiling)}, 6, {zone})" if ceiling else "1"
        greatest, lookback = (
            f"maxOrNullIf({moment}, {past})",
            self.scan.step.source.lookback_seconds,
        )
        seconds = "toUnixTimestamp64Second(toDateTime64({}, 0, 'UTC'))".format
        start = f"(SELECT {seconds(greatest)} - {lookback} FROM {STAGED})"
        return f"[toString({greatest}), toString(countIf({seconds(moment)} >= {start}))]"

    def _advance(
        self,
        fields: Sequence[Field],
        cursor: Field,
        ceiling: str | None,
        now: _Position,
        found: Sequence[str | None],
    ) -> Checkpoint | None:
        """With no cursor among the staged rows, the next run reads everything."""
        (mark, near), lookback = found, self.scan.step.source.lookback_seconds
        if mark is None:
            return None
        if cursor.type.temporal:
            marks = [(0, mark[:10] if cursor.source_type.family == "date" else mark)]
        elif ceiling is not None:
            # The source vouches that nothing can still commit below its ceiling.
            marks = [(0, min(mark, ceiling, key=Decimal))]
        else:
            marks = [each for each in now.marks if Decimal(each[1]) <= Decimal(mark)]
            if not marks or marks[-1][1] != mark:
                marks.append((self.clock() if lookback else 0, mark))
            settled = sum(seen <= now.read_at - now.reach(lookback) for seen, _ in marks)
            marks = marks[max(settled - 1, 0) :]
        facts = {"marks": tuple(marks), "burst": None, "source": self._evidence(cursor)}
        after = now.model_copy(update=facts)
        if cursor.source_type.family == "datetime" and int(near or 0) >= BURST_ROWS:
            # While rows may still be added among them, a digest would seldom save a read.
            earliest = EPOCH + timedelta(seconds=now.read_at - now.reach(0))
            old = datetime.fromisoformat(mark[:19]) < earliest - _BURST_AGE
            if old and (window := _next_window(cursor, after, lookback)):
                after = after.model_copy(update={"burst": self._burst(fields, window)})
        return dict(without_defaults(after))


def signature(step: Step, fields: Sequence[Field], origin: str) -> str:
    """Changes with anything after which the rows already loaded may not be the source's."""
    columns = [(f.name, f.source_type.base, f.type.base, f.policy) for f in fields]
    return sha256(canonical_json([*row_facts(step, origin, sorted(columns)).values()]))


def _next_window(cursor: Field, position: _Position, lookback: int) -> Window | None:
    """Where a read starts so as to catch rows that committed late. None means everything."""
    return None if position.unknown_writer else _usual_window(cursor, position, lookback)


def _usual_window(cursor: Field, position: _Position, lookback: int) -> Window | None:
    """The same, but as if there were no writer of unknown age."""
    reach = position.reach(lookback)
    if not cursor.type.temporal:
        settled = [value for seen, value in position.marks if seen <= position.read_at - reach]
        return Window(cursor.source, settled[-1]) if settled else None
    mark = datetime.fromisoformat(position.marks[-1][1][:19])
    behind_utc = position.read_at - (mark - EPOCH).total_seconds()
    # That may be a local clock, which is put back once a year and stamps its last hour again.
    # One that is ahead of UTC needs nothing, since the ceiling keeps the watermark behind it.
    if cursor.source.wall_clock and _HOUR / 2 < behind_utc < 13 * _HOUR:
        reach += _HOUR
    if mark - datetime.min <= timedelta(seconds=reach):
        return None
    return Window(cursor.source, bound(cursor, mark - timedelta(seconds=reach)))
