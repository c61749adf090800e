"""The project's shared macros. A pipeline reads, and packs, only the files whose macros it uses."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from dpone.contracts.lexer import Dialect
from dpone.manifest.inputs import Inputs, sql_text
from dpone.manifest.reading.files import read_bytes
from dpone.manifest.reading.marked import Mark
from dpone.manifest.reading.problems import Invalid, choose
from dpone.manifest.sql.secrets import refuse_secrets
from dpone.manifest.templates import sandbox


@dataclass(frozen=True)
class ProjectMacros:
    """The `sandbox.Library` of one pipeline, for SQL in this `dialect`."""

    inputs: Inputs
    dialect: Dialect

    @cached_property
    def files(self) -> dict[str, str]:
        """The file of each macro, by its name."""
        found: dict[str, str] = {}
        for name, mark in self._definitions():
            if (first := found.setdefault(name, mark.path)) != mark.path:
                message = f"{first} has a macro called '{name}' too."
                self.inputs.problems.add("DPONE_TEMPLATE_INVALID", mark, message, "Rename one.")
        return found

    def path_of(self, imported: str) -> str:
        """An import may leave out the folders that its file is in."""
        files = self.inputs.project.macro_files
        if len(found := [f for f in files if f"/{f}".endswith(f"/{imported}")]) == 1:
            return found[0]
        name = posixpath.basename(imported)
        if found:
            fix = choose(imported, found)
        elif files:
            beside = posixpath.join(posixpath.dirname(files[0]), name)
            fix = f"{choose(imported, files)} Or move it to {beside}, and import '{name}'."
        else:
            fix = (
                f"Move it to macros/{name}, import '{name}', and name that folder in dpone.yaml:"
                " `sql: {macros: macros}`."
            )
        message = f"The project's macro files have no single {imported}."
        raise Invalid(message, fix, "DPONE_TEMPLATE_INVALID")

    def text(self, path: str) -> str:
        text = sql_text(*self.inputs.read(path, "sql_file", folder=""))
        try:  # A pack holds the whole file.
            refuse_secrets(text, self.dialect)
        except Invalid as error:
            self.inputs.problems.note(error, Mark(path, error.line))
        return text

    def _definitions(self) -> Iterator[tuple[str, Mark]]:
        root, problems = self.inputs.project.root, self.inputs.problems
        for path in self.inputs.project.macro_files:
            try:
                lines = sandbox.macros_in(sql_text(path, read_bytes(root, path)))
            except Invalid as error:
                problems.note(error, Mark(path, error.line))
            else:
                yield from ((name, Mark(path, line)) for name, line in lines.items())
