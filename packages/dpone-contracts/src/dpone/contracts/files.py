"""Where a source's files are, and how they are read."""

import re
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from dpone.contracts.model import Model

Format = Literal["csv", "tsv", "jsonl", "parquet", "excel"]

FILE = "file"  # The type that a pipeline gives a connection to any of the `BUCKETS`.
INTERVAL_IN_PATH = re.compile(r"\{interval_(start|end):([^{}]*)\}")
_WILDCARD = re.compile(r"[*?\[]")
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".txt"), "csv"),
    **dict.fromkeys((".tsv", ".tab"), "tsv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
}
_OF_TABLES = ("delimiter", "decimal", "quote", "escape", "names", "sheet", "keep_totals")
# The options that each format has no use for.
UNUSED_OPTIONS: dict[Format, tuple[str, ...]] = {
    "csv": ("sheet",),
    "tsv": ("sheet",),
    "jsonl": _OF_TABLES,
    "excel": ("delimiter", "quote", "escape", "encoding"),
    "parquet": (*_OF_TABLES, "encoding", "skip_rows", "date_format", "null_values"),
}


class BucketKind(NamedTuple):
    scheme: str
    airflow_types: tuple[str, ...]


BUCKETS = {
    "s3": BucketKind("s3", ("aws", "s3")),
    "gcs": BucketKind("gs", ("google_cloud_platform", "google-cloud-platform")),
    "azure": BucketKind("az", ("wasb",)),
}


class FileOptions(Model):
    """An option left out is taken from the files. An empty `quote` turns quoting off."""

    format: Format | None = None
    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
    encoding: str | None = None
    skip_rows: int | None = None
    names: tuple[str, ...] | None = None
    sheet: str | None = None
    member: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: str | None = None
    null_values: tuple[str, ...] | None = None
    keep_totals: bool | None = None
    file_column: str | None = None
    on_rewrite: Literal["fail", "replace", "keep"] | None = None
    on_late_file: Literal["fail", "merge"] | None = None
    allow_gaps: bool | None = None


def has_wildcards(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def format_of(name: str) -> Format | None:
    """The format that a file's name says it has, once it is decompressed."""
    path = PurePosixPath(name.lower())
    return _FORMATS.get((path.with_suffix("") if path.suffix in CODECS else path).suffix)


def serves(listed_type: str, used_as: str) -> bool:
    """Whether a connection of one type can be what a pipeline asks for."""
    return listed_type in BUCKETS if used_as == FILE else listed_type == used_as
