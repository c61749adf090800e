"""Finds the files that a source names, and the members of those that are archives."""

import posixpath
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from dpone.contracts.errors import DponeError, Exit, failure
from dpone.contracts.files import INTERVAL_IN_PATH, format_of, has_wildcards
from dpone.contracts.plan import FileSource
from dpone.runtime.sources.file.files import File, Store, fetching
from dpone.runtime.sources.file.pattern import Pattern

Warn = Callable[[DponeError], None]

# The folder that each kind of table keeps beside its data, and how a name in there may end.
_TABLES = {
    "Delta Lake": ("_delta_log", ("",)),
    "Hudi": (".hoodie", ("",)),
    "Iceberg": ("metadata", (".metadata.json", ".avro")),
}
TABLE_FOLDERS = {folder for folder, _ in _TABLES.values()}


def find_files(source: FileSource, store: Store, warn: Warn) -> tuple[list[File], list[str]]:
    """The files in name order, and those of the interval's paths that have none."""
    paths, found = source.interval_paths or (source.path,), dict[str, File]()
    if INTERVAL_IN_PATH.search(paths[0]):
        raise failure(
            "DPONE_INTERVAL_REQUIRED",
            f"The path {source.path} uses the interval, but this run has none.",
            "Pass --interval-start and --interval-end, or run it on a cron schedule.",
            stage="stage",
            exit_code=Exit.USAGE,
        )
    unmatched = []
    for path in paths:
        # A name may have brackets of its own.
        if "*" not in path and (file := store.file(path)):
            found[file.key] = file
        elif has_wildcards(path) and (files := _matching(Pattern(path), store, warn)):
            found |= {file.key: file for file in files}
        elif source.interval_paths:
            unmatched.append(path)
    named = paths[0] + (f" to {paths[-1]}" if len(paths) > 1 else "")
    if not found and not has_wildcards(paths[0]):
        raise failure(
            "DPONE_FILE_NOT_FOUND",
            f"{named}: there is no such file that can be read under {store.place}.",
            "Correct source.path. For the files in a folder, write a pattern: folder/*.csv.",
            stage="read",
            path=paths[0],
        )
    if not found:
        message = f"No file under {store.place} matches {named}."
        fix = "If files are due, correct source.path, or check that they have arrived."
        warn(failure("DPONE_FILE_NO_MATCH", message, fix, stage="read", exit_code=Exit.OK))
    return [found[key] for key in sorted(found)], unmatched


def _matching(pattern: Pattern, store: Store, warn: Warn) -> list[File]:
    matches = store.find(pattern)
    files = [file for file in matches if pattern.wants(file.key)]
    if len(files) < len(matches):
        formats = {format_of(file.key) for file in files} - {None}
        for path in (PurePosixPath(file.key) for file in matches if not pattern.wants(file.key)):
            if path.name.startswith("_") and format_of(path.name) in formats:
                message = f"{path} is skipped, since a name that starts with _ is a marker's."
                fix = "If it holds data, rename it. If not, narrow the pattern."
                warn(failure("DPONE_FILE_SKIPPED", message, fix, stage="read", exit_code=Exit.OK))
                break
    return files


def refuse_table_files(source: FileSource, files: Sequence[File]) -> None:
    """Such a table's folder also holds the files of rows that it has updated or deleted.

    It may be above the root, if that is one of the table's own folders.
    """
    if not (files and has_wildcards(source.path)):
        return
    store = files[0].store
    folders = {store.root / name for name in {posixpath.dirname(file.key) for file in files}}
    for folder in sorted({each for own in folders for each in (own, *own.parents)}):
        for kind, (marker, endings) in _TABLES.items():
            if kind == "Iceberg" and folder.name != "data":
                continue
            table = folder.parent if kind == "Iceberg" else folder
            if any(n.endswith(endings) for n in store.some_names(table / marker)):
                shown = posixpath.relpath(table, store.root)
                function = "deltaLake" if kind == "Delta Lake" else kind.lower()
                raise failure(
                    "DPONE_FILE_IN_TABLE",
                    f"{source.path} matches files of the {kind} table in {shown}/, whose folder"
                    " keeps rows that the table has removed.",
                    f"Read the table in a SQL transform, with ClickHouse's {function}() function,"
                    " or export its current rows to another folder.",
                    stage="read",
                )


def unpacked(source: FileSource, files: Sequence[File]) -> list[File]:
    """The files, with each zip archive's members in its place."""
    archives = [file for file in files if file.key.lower().endswith(".zip")]
    if source.member and files and not archives:
        message = f"source.options.member does not apply, since {files[0].key} is no zip archive."
        raise failure("DPONE_FILE_OPTION_INVALID", message, "Remove it.", stage="read")
    members = {file.key: list(_members(source, file)) for file in fetching(archives)}
    return [each for file in files for each in members.get(file.key, [file])]


def _members(source: FileSource, file: File) -> Iterator[File]:
    with file.open_seekable() as stream, zipfile.ZipFile(stream) as archive:
        held = sorted(name for name in archive.namelist() if not name.endswith("/"))
    pattern = Pattern(source.member or "**")
    names = [name for name in held if pattern.matches(name) and pattern.wants(name)]
    kinds = {PurePosixPath(name).suffix.lower(): name for name in names}
    if len(set(names)) < len(names):
        raise file.error("REPEATED_NAME", "two members have one name", "Pack the archive again.")
    if (held and not names) or (len(kinds) > 1 and not source.member):
        shown = ", ".join(list(kinds.values() or held)[:5])
        fix = "Set source.options.member to the name or pattern of those to read, such as '*.csv'."
        raise file.error("FORMAT_UNKNOWN", f"the archive holds {shown}", fix)
    return (replace(file, member=name) for name in names)
