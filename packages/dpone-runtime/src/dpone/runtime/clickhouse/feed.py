"""Carries rows from the thread that reads them to the one that sends them, in flat memory.

One statement takes chunk after chunk, so that the server makes few, large parts. Merging small ones
would cost it as much again as the insert.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from threading import Condition
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from dpone.runtime.interrupts import POLL_SECONDS, checkpoint

Layout = TypeVar("Layout")

# The most that one statement takes. Sizes below are shares of it.
PART_ROWS = 1 << 20
PART_BYTES = 128 << 20
# A server gives up on a request that is silent for 30 seconds.
OPEN_SECONDS = 10.0
_LEAST_CHUNK, _MOST_CHUNK = 1 / 128, 1 / 8
_FIRST_PART = 1 / 2  # The server has little to do until it has a whole part.
_MOST_WAITING = 3 / 8  # The source reads this far ahead while the server writes a part.
_ARRAY_BYTES = 512  # What Arrow spends on an array, however few values it has.


def chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The rows, with small batches joined and large ones cut."""
    held: list[pa.RecordBatch] = []
    filled = 0.0
    for batch in (batch for batch in batches if batch.num_rows):
        if held and batch.schema != held[0].schema:
            yield pa.Table.from_batches(held)
            held, filled = [], 0.0
        row = _share(batch) / batch.num_rows
        step = max(1, int(_MOST_CHUNK / row))
        for start in range(0, batch.num_rows, step):
            held.append(batch.slice(start, step))
            filled += row * held[-1].num_rows
            if filled >= _LEAST_CHUNK:
                yield pa.Table.from_batches(held)
                held, filled = [], 0.0
    if held:
        yield pa.Table.from_batches(held)


def in_parts(tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Each chunk with the number of its part. A part fills one statement."""
    number, filled = 0, 0.0
    for chunk in tables:
        share = _share(chunk)
        if filled and filled + share > (1 if number else _FIRST_PART):
            number, filled = number + 1, 0.0
        filled += share
        yield number, chunk


def _share(rows: pa.Table | pa.RecordBatch) -> float:
    """How much of one statement these rows fill, from 0 to 1."""
    batches = rows.column(0).num_chunks if isinstance(rows, pa.Table) else 1
    size = rows.nbytes + batches * rows.num_columns * _ARRAY_BYTES
    return float(max(size / PART_BYTES, rows.num_rows / PART_ROWS))


class _Waiting(NamedTuple, Generic[Layout]):
    layout: Layout
    chunk: pa.Table
    share: float


class Feed(Generic[Layout]):
    """A bounded queue of chunks. Only those with the same `layout` share a statement."""

    def __init__(self) -> None:
        self._waiting: deque[_Waiting[Layout]] = deque()
        self._changed = Condition()
        self._open = True

    def put(self, layout: Layout, chunk: pa.Table) -> bool:
        """Wait for room. False if the feed has ended."""
        with self._changed:
            while sum(each.share for each in self._waiting) >= _MOST_WAITING:
                self._changed.wait(POLL_SECONDS)
                checkpoint()
            if self._open:
                self._waiting.append(_Waiting(layout, chunk, _share(chunk)))
                self._changed.notify_all()
            return self._open

    def end(self, *, discard: bool = False) -> None:
        with self._changed:
            self._open = False
            if discard:
                self._waiting.clear()
            self._changed.notify_all()

    def drain(self, write: Callable[[Layout, Iterator[pa.Table]], None]) -> None:
        """Call `write` with the chunks of each statement, until the feed ends or `write` fails."""
        try:
            while first := self._next(None):
                write(first.layout, self._statement(first.layout))
        finally:
            self.end(discard=True)

    def _statement(self, layout: Layout) -> Iterator[pa.Table]:
        deadline = time.monotonic() + OPEN_SECONDS
        while True:
            with self._changed:
                first = self._next(deadline - time.monotonic())
                if not first or first.layout != layout:
                    return
                self._waiting.popleft()
                self._changed.notify_all()
            yield first.chunk

    def _next(self, seconds: float | None) -> _Waiting[Layout] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._open, seconds)
            return self._waiting[0] if self._waiting else None
