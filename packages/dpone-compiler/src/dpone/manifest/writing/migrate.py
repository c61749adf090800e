"""Writes a pipeline in another authoring mode, and proves that it means the same."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.manifest.authoring import AuthoringCompilation, compile_file
from dpone.manifest.grammar.documents import SETTINGS
from dpone.manifest.modes.authority import BATCH, FLOW
from dpone.manifest.project import Project
from dpone.manifest.reading.marked import Map, Mark, plain
from dpone.manifest.reading.yaml_file import read_source, read_yaml
from dpone.manifest.references import discover
from dpone.manifest.writing.layout import Mode, lay_out
from dpone.manifest.writing.yaml_text import as_yaml


@dataclass(frozen=True)
class FileEdit:
    """A file's text before and after; None where there is no file."""

    path: str
    before: str | None
    after: str | None

    @property
    def loses_comments(self) -> bool:
        """Whether the old text has a comment, apart from the editor's schema line."""
        text = self.before or ""
        ends, gaps = 0, []
        for token in yaml.scan(text, yaml.SafeLoader):
            gaps.append(text[ends : token.start_mark.index])
            ends = token.end_mark.index
        lines = "\n".join(gaps).splitlines()
        return any("#" in line and "yaml-language-server:" not in line for line in lines)


def plan_migration(project: Project, pipeline: AuthoringCompilation, mode: Mode) -> list[FileEdit]:
    """The changes, in an order in which the pipeline compiles after each. Writes nothing."""
    if pipeline.authoring_mode == "python":
        raise failure(
            "DPONE_USAGE",
            f"{pipeline.source_path} is Python, whose models and functions YAML cannot hold.",
            "Write the YAML by hand; `dpone check` shows whether the fingerprints agree.",
            stage="migrate",
            exit_code=Exit.USAGE,
        )
    kind = BATCH if mode == "classic" else FLOW
    if (pipeline.authoring_mode, pipeline.source_kind) == (mode, kind):
        return []
    primary = pipeline.source_path
    completion = (project.root / ".schemas").is_dir()
    written = {
        path: as_yaml(path, document, completion=completion)
        for path, document in lay_out(_as_flow(pipeline), mode, primary).items()
    }
    if taken := [p for p in written if p != primary and os.path.lexists(project.root / p)]:
        raise failure(
            "DPONE_SCAFFOLD_CONFLICT",
            f"Nothing was changed, because this would overwrite {', '.join(taken)}.",
            "Move it away, and run this again.",
            stage="migrate",
            exit_code=Exit.USAGE,
        )
    _prove(project, pipeline, written)
    fragments = {file.path for file in pipeline.files if file.kind == "fragment"}
    unused = sorted(fragments - _fragments_of_others(project, primary)) if fragments else []

    def text(path: str) -> str:
        return read_source(project.root, path).decode("utf-8-sig", "replace")

    return [
        *(FileEdit(path, None, after) for path, after in written.items() if path != primary),
        FileEdit(primary, text(primary), written[primary]),
        *(FileEdit(path, text(path), None) for path in unused),
    ]


def _as_flow(pipeline: AuthoringCompilation) -> dict[str, Any]:
    batch = pipeline.canonical
    processes = list(pipeline.processes)
    if pipeline.authoring_mode != "classic":
        # These are the processes as they were written, with their templates still in them.
        schemas = batch["schemas"].values()
        processes = [entry["overrides"] for schema in schemas for entry in schema["tables"]]
    processes.sort(key=lambda process: _place(process.mark))
    header = {key: batch[key] for key in SETTINGS if batch.get(key)}
    first = dict.fromkeys(("name", "source", "sink"))
    return {**plain(header), "processes": [first | _in_order(process) for process in processes]}


def _in_order(value: Any) -> Any:
    """Plain data, with keys in the order in which they were written."""
    if not isinstance(value, Map):
        return plain(value)
    return {key: _in_order(value[key]) for key in sorted(value, key=lambda k: _place(value.at(k)))}


def _place(mark: Mark) -> tuple[str, int, int]:
    return mark.path, mark.line or 0, mark.column or 0


def _prove(project: Project, pipeline: AuthoringCompilation, written: Mapping[str, str]) -> None:
    files = {file.path: read_source(project.root, file.path) for file in pipeline.files}
    files |= {path: text.encode() for path, text in written.items()}
    with TemporaryDirectory() as folder:
        copy = replace(project, root=Path(folder).resolve())
        for path, data in files.items():
            (copy.root / path).parent.mkdir(parents=True, exist_ok=True)
            (copy.root / path).write_bytes(data)
        try:
            fingerprint = compile_file(copy, pipeline.source_path).semantic_fingerprint
            reason = "Its semantic fingerprint would change."
        except DponeError as error:
            fingerprint, reason = None, error.problems[0].message
    if fingerprint != pipeline.semantic_fingerprint:
        raise failure(
            "DPONE_MIGRATION_CHANGES_MEANING",
            f"{pipeline.pipeline_id} would not mean the same in that mode. {reason}",
            "Look for SQL that uses src_schema or src_table, and for an unquoted True or False.",
            stage="migrate",
            exit_code=Exit.SAFETY,
        )


def _fragments_of_others(project: Project, primary: str) -> set[str]:
    found: set[str] = set()
    for path in discover(project):
        with suppress(DponeError):
            names = [] if path == primary else read_yaml(project.root, path).get("fragments") or []
            for name in names if isinstance(names, list) else [names]:
                found.add(posixpath.normpath(posixpath.join(posixpath.dirname(path), str(name))))
    return found
