"""What one thread keeps from step to step: its connections, and audit rows yet to be written."""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError
from dpone.contracts.plan import ConnectionRef, Source, Step, Target
from dpone.contracts.run import Interval, RunOptions
from dpone.runtime.clickhouse.client import Client
from dpone.runtime.publish import audit
from dpone.runtime.request import Reporter, Request
from dpone.runtime.sources import interval, registry
from dpone.runtime.sources.mapped import ColumnMap
from dpone.runtime.sources.sessions import Sessions
from dpone.runtime.sources.source import Reader
from dpone.runtime.target.catalogue import Catalogue, Catalogues

_AUDIT_DELAY = timedelta(seconds=2)
log = logging.getLogger(__name__)


class Worker:
    """The workers of one run share its `catalogues`, and what they know of dead servers."""

    def __init__(self, sessions: Sessions, catalogues: Catalogues) -> None:
        self.sessions, self.catalogues = sessions, catalogues
        self._unwritten = defaultdict[tuple[ConnectionRef, str], list[audit.Audited]](list)

    @classmethod
    def loading(
        cls, bindings: Bindings, catalogues: Catalogues, dead: dict[ConnectionRef, DponeError]
    ) -> "Worker":
        return cls(Sessions(bindings, readonly=False, loading=True, dead=dead), catalogues)

    def server_of(self, step: Step) -> tuple[Client, Catalogue]:
        ref = step.target.connection
        return self.sessions.target(ref), self.catalogues[ref]

    def request(
        self,
        step: Step,
        options: RunOptions,
        reporter: Reporter,
        open_reader: Callable[[Source], AbstractContextManager[Reader]] | None = None,
    ) -> Request:
        bound = interval.bind(step, options.interval)
        client, catalogue = self.server_of(step)
        registry.import_ahead(step.source)
        columns = ColumnMap(bound, self.sessions.bindings)
        return Request(
            columns.in_target_names(),
            options,
            selected=options.interval if bound.source != step.source else None,
            origin=registry.origin(step.source, self.sessions.bindings),
            environment=self.sessions.bindings.log_owner,
            client=client,
            catalogue=catalogue,
            open_reader=lambda: (open_reader or self.sessions.reader)(bound.source),
            reporter=reporter,
            columns=columns,
            database_prefix=prefix.text if (prefix := self.sessions.bindings.prefix) else "",
        )

    def audit_interval(self, target: Target, load: audit.Audited, interval: Interval) -> None:
        """Written at once, so that it is known which interval a killed load has left out."""
        ref = target.connection
        try:
            client, catalogue = self.sessions.target(ref), self.catalogues[ref]
            audit.record_interval(client, catalogue, target.state_schema, load, interval)
        except DponeError as error:
            log.warning("%s: the audit tables were not written: %s", load.report.step, error)

    def audit(self, target: Target, load: audit.Audited) -> None:
        """Loads of small tables share an insert, which would otherwise be a tenth of each."""
        self._unwritten[target.connection, target.state_schema].append(load)
        oldest = min(loads[0].started for loads in self._unwritten.values())
        if load.report.failures or datetime.now(UTC) - oldest > _AUDIT_DELAY:
            self.write_audit()

    def write_audit_before(self, step: Step) -> None:
        """Only a small table with no hook is sure not to keep the unwritten rows waiting."""
        if self._unwritten:
            hooked = step.pre_hooks or step.post_hooks
            if hooked or not self.catalogues[step.target.connection].is_small(step.target):
                self.write_audit()

    def close(self) -> None:
        try:
            self.write_audit()
        finally:
            self.sessions.close()

    def write_audit(self) -> None:
        while self._unwritten:
            (ref, database), loads = self._unwritten.popitem()
            try:
                audit.record(self.sessions.target(ref), self.catalogues[ref], database, loads)
            except DponeError as error:
                log.warning(
                    "%s: the audit tables were not written: %s", loads[0].report.step, error
                )
