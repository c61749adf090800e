"""The files of a new project or pipeline, created all together or not at all."""

import json
import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from dpone.api.testing.grammar import TestFile
from dpone.cli.scaffolding.schedule import scheduled
from dpone.cli.text import Line, Span
from dpone.contracts.errors import DponeError, Exit
from dpone.manifest.grammar.schemas import json_schemas
from dpone.manifest.project import PROJECT_FILE
from dpone.manifest.reading.files import confine, unsafe
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Problems, problem
from dpone.manifest.recipes.recipe import Recipe, RecipeFile, filled, parameter_values
from dpone.manifest.writing.layout import Mode, lay_out
from dpone.manifest.writing.python_text import EXAMPLE_RECIPE, python_files
from dpone.manifest.writing.yaml_text import as_yaml

Files = Mapping[str, str]


def template(name: str) -> dict[str, str]:
    folder = Path(__file__).parents[1] / "templates" / name
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_text("utf-8") for file in files}


def all_schemas() -> dict[str, Any]:
    """The JSON Schema of every kind of file that a user writes, by file name."""
    return {
        **json_schemas(),
        "test.schema.json": TestFile.model_json_schema(),
        "recipe.schema.json": RecipeFile.model_json_schema(),
    }


def project_files(*, airflow: bool) -> dict[str, str]:
    project = {"schema": "dpone.project.v1", "airflow": {"enabled": airflow}}
    return {PROJECT_FILE: as_yaml(PROJECT_FILE, project, completion=True)}


def support_files(root: Path) -> dict[str, str]:
    """Files that every project needs. A project that has its own versions keeps them."""
    # A .gitignore that is there stays as it is; the generated folder then ignores itself.
    ignore = root / ".gitignore"
    covered = not ignore.is_file() or b".dpone" in ignore.read_bytes()
    return {
        **template("project"),
        **({".gitignore": ".dpone/\n"} if covered else {".dpone/.gitignore": "*\n"}),
        **{
            f".schemas/{name}": json.dumps(schema, indent=2) + "\n"
            for name, schema in all_schemas().items()
        },
    }


def pipeline_files(
    root: Path,
    pipeline: str,
    recipe: Recipe,
    parameters: Mapping[str, str],
    mode: Mode | Literal["python"],
    *,
    airflow: bool,
) -> dict[str, str]:
    values = {**parameter_values(recipe.file, parameters), "id": pipeline}
    source = filled(recipe.file.pipeline, values)
    own = {"id": pipeline, "airflow": airflow, "recipe": recipe.reference}
    source["metadata"] = {"id": pipeline, **source.get("metadata", {}), **own}
    files = filled(recipe.file.files, values)
    source = scheduled(source, files, root)
    stem = f"pipelines/{pipeline}/pipeline"
    contents = (
        python_files(source, stem, example=recipe.file.name == EXAMPLE_RECIPE and not recipe.path)
        if mode == "python"
        else lay_out(source, mode, f"{stem}.yaml")
    )
    problems = Problems()
    for path, content in files.items():
        with problems.at(Mark(recipe.path or recipe.file.name)):
            contents.setdefault(confine(path), content)
    problems.raise_errors()
    return {path: _text(path, content) for path, content in contents.items()}


def _text(path: str, content: Any) -> str:
    if isinstance(content, list):
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in content)
    return content if isinstance(content, str) else as_yaml(path, content, completion=True)


def create(root: Path, files: Files, if_missing: Files | None = None) -> list[str]:
    """Write the files that are not there yet, and return their paths.

    One of `files` that is there with other content is a conflict, and nothing is written.
    """
    wanted = {**files, **(if_missing or {})}
    new = {path: text for path, text in wanted.items() if not os.path.lexists(root / path)}
    if conflicts := [p for p, text in files.items() if p not in new and not _holds(root / p, text)]:
        message = f"Nothing was written, because this would overwrite {', '.join(conflicts)}."
        fix = "Keep what is there and edit it, or move it away and run this again."
        raise DponeError(problem("DPONE_SCAFFOLD_CONFLICT", None, message, fix, Exit.USAGE))
    problems = Problems()
    for path in new:
        if (root / path).resolve() != root / path:
            with problems.at(Mark(posixpath.dirname(path))):
                raise unsafe("This folder is behind a symbolic link.", "Make it a real folder.")
    problems.raise_errors()
    with ExitStack() as undo:
        for path, text in new.items():
            for folder in reversed((root / path).parents):
                if not folder.is_dir():
                    folder.mkdir()
                    undo.callback(folder.rmdir)
            with (root / path).open("xb") as file:
                undo.callback((root / path).unlink)
                file.write(text.encode())
        undo.pop_all()
    return list(new)


def listing(created: Sequence[str], updated: Sequence[str] = ()) -> list[Line]:
    shown = dict.fromkeys(".schemas/" if path.startswith(".schemas/") else path for path in created)
    lines: list[Line] = [(Span("created", "good"), f"  {path}") for path in shown]
    lines += [(Span("updated", "good"), f"  {path}") for path in updated]
    return lines or ["Everything is already in place."]


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and file.read_bytes().replace(b"\r\n", b"\n") == text.encode()
