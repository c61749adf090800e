"""`dpone docs`: a static site of the project's lineage, steps and recent loads."""

from pathlib import Path
from typing import Any

import click

from dpone.api.running import compiled, in_environment
from dpone.cli import options
from dpone.cli.outcome import Outcome, usage_error
from dpone.cli.site.loads import Loads, read_loads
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
    """Write a lineage site for REF, or for the whole project, as one self-contained page."""
    project, build = compiled(ref, **selection)
    path = (output or project.root / ".dpone/docs").absolute() / "index.html"
    if path.exists() and GENERATOR.encode() not in path.read_bytes():
        message = f"Nothing was written, because this would overwrite {path}."
        raise usage_error(message, "Name another folder with --output.", "DPONE_SCAFFOLD_CONFLICT")
    build, bindings = (build, None) if offline else in_environment(project, build, env)
    steps = [(pipeline.id, step) for pipeline, step in build.selected_steps]
    loads = read_loads(steps, bindings) if bindings else Loads()
    page = render(project.root.name, None if offline else env, build, loads)
    write_file(path, page.encode(errors="replace"))
    return Outcome(
        text=[
            f"Wrote a site of {count(len(steps), 'process')}: {path.as_uri()}",
            *(f"It shows no loads from {name}: {why}." for name, why in loads.missing.items()),
        ],
        data={"path": str(path), "without_loads": loads.missing},
        warnings=[*build.warnings, *loads.warnings],
        next_command=options.again("status"),
    )
