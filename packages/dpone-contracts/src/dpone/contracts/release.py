"""A release: packs and DAG specs under an index, whose SHA-256 digest is the release's ID."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from dpone.contracts.document import read_artifact, read_document
from dpone.contracts.model import Model

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

INDEX_FILE = "airflow-index.json"
CURRENT_FILE = "current"


class ReleasedPipeline(Model):
    """Where a pipeline came from, and the digests of what it was compiled to."""

    source: str
    authoring_mode: str
    source_fingerprint: str
    semantic_fingerprint: str
    airflow: bool = Field(description="Whether it gets a DAG of its own.")
    dag_sha256: Digest
    pack_sha256: Digest


class Index(Model):
    schema_: Literal["dpone.airflow-index.v1"] = "dpone.airflow-index.v1"
    compiler_version: str
    pipelines: dict[str, ReleasedPipeline] = Field(
        description="A pipeline with `verify` is there a second time, under that DAG's ID."
    )


def dag_file(pipeline: str) -> str:
    return f"dags/{pipeline}.json"


def pack_file(pipeline: str) -> str:
    return f"packs/{pipeline}.json"


def read_index(path: Path, *, wheel: str = "dpone-compiler") -> Index:
    """`path` is an index, its release's folder, a `current` pointer or the folder that has one."""
    if (path / CURRENT_FILE).is_file():
        path = path / CURRENT_FILE
    if path.name == CURRENT_FILE and path.is_file():
        path = path.parent / read_artifact(path).decode(errors="replace").strip()
    return read_document(Index, path / INDEX_FILE if path.is_dir() else path, wheel=wheel)
