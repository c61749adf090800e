"""The datasets that a process read and wrote, named as OpenLineage names them."""

import re
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote, urlsplit

from dpone.contracts.connectors import connector
from dpone.contracts.files import BUCKETS
from dpone.contracts.plan import ConnectionRef, Table
from dpone_airflow_pack.job import Job, overriding_url


def lineage(job: Job | None) -> Any:
    # Only the OpenLineage provider calls this, so it is installed.
    from airflow.providers.openlineage.extractors import OperatorLineage
    from openlineage.client.event_v2 import Dataset

    if job is None:
        return OperatorLineage()
    target, source = job.step.target, job.step.source.implemented(job.bindings.implementations)
    inputs = [_files(job, each.bucket, each.path) for each in source.stored if each.path]
    inputs += [_dataset(job, ref, table) for ref, table in source.tables]
    return OperatorLineage(
        inputs=[Dataset(*names) for names in inputs],
        outputs=[Dataset(*_dataset(job, target.connection, target.table))],
    )


def _files(job: Job, ref: ConnectionRef | None, path: str) -> tuple[str, str]:
    if ref is None:
        return "file", str(PurePath(job.bindings.file_root, path))
    listed = job.bindings.connections.get(ref.name)
    if overriding_url(ref, job.workload.bindings) or not (listed and listed.bucket):
        return f"dpone://{ref.name}", path
    name = f"{(listed.prefix or '').strip('/')}/{path}".lstrip("/")
    return f"{BUCKETS[listed.type].scheme}://{listed.bucket}", name


def _dataset(job: Job, ref: ConnectionRef, table: Table) -> tuple[str, str]:
    host, port, database = _address(job, ref)
    table = job.bindings.table(ref, table)
    row = connector(ref.type)
    address = f"{host}:{port}" if (port := port or row.default_port()) else host
    namespace = f"{row.type}://{address}" if host else f"dpone://{ref.name}"
    return namespace, f"{database}.{table}" if database and row.has_schemas else str(table)


def _address(job: Job, ref: ConnectionRef) -> tuple[str | None, int | None, str | None]:
    if url := overriding_url(ref, job.workload.bindings):
        # urlsplit would cut a password at a #, and take its start for the port.
        parts = urlsplit(re.sub("//.*@", "//", url))
        return parts.hostname, parts.port, unquote(parts.path.lstrip("/"))
    if not (listed := job.bindings.connections.get(ref.name)):
        return None, None, None
    known = job.connections.get(listed.airflow or "", {})
    host = listed.host or (known.get("host") or "").rpartition("://")[2]
    return host, listed.port or known.get("port"), listed.database or known.get("schema")
