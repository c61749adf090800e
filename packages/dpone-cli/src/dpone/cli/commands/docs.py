"""`dpone docs`: a static site of the project's health, lineage and recent loads."""

from pathlib import Path
from typing import Any

import click

from dpone.api.inspecting import is_whole
from dpone.api.overview import read_overview
from dpone.api.running import compiled, in_environment
from dpone.cli import options
from dpone.cli.outcome import Outcome, usage_error
from dpone.cli.site.page import GENERATOR, render
from dpone.cli.text import count
from dpone.gitops.files import write_file


@click.command("docs")
@options.selection
@options.env
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write DIR/index.html; by default in the project's .dpone/docs.",
)
@click.option("--offline", is_flag=True, help="Connect to nothing, and leave out the loads.")
def command(
    ref: str | None, env: str, output: Path | None, offline: bool, **selection: Any
) -> Outcome:
    """Write the health and lineage of REF, or of the whole project, as one web page."""
    project, build = compiled(ref, **selection)
    path = (output or project.root / ".dpone/docs").absolute() / "index.html"
    if path.exists() and GENERATOR.encode() not in path.read_bytes():
        message = f"Nothing was written, because this would overwrite {path}."
        raise usage_error(message, "Name another folder with --output.", "DPONE_SCAFFOLD_CONFLICT")
    build, bindings = (build, None) if offline else in_environment(project, build, env)
    found = read_overview(project, build, bindings, whole=is_whole(ref, selection), impatient=True)
    # An error's message may name a host, so only the terminal shows it.
    missing = {each.name: "nothing has been loaded there yet" for each in found.unused}
    missing |= {each.name: f"it could not be read ({e.code})" for each, e in found.errors.items()}
    page = render(project.root.name, None if offline else env, found, missing)
    write_file(path, page.encode(errors="replace"))
    return Outcome(
        text=[
            f"Wrote a site of {count(len(found.selected), 'process')}: {path.as_uri()}",
            *(f"It shows no loads from {name}: {why}." for name, why in missing.items()),
        ],
        data={"path": str(path), "without_loads": missing},
        warnings=[*build.warnings, *found.warnings],
        next_command=options.again("status"),
    )
