"""The logical graph of a pipeline.py: its sources, steps and sinks, as they were wired."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dpone.contracts.plan import DataColumn, Program, Source
from dpone.manifest.reading.marked import Map, Mark
from dpone.manifest.sql.types import nullable
from dpone.manifest.steps.contract import Contract
from dpone.manifest.steps.step import Wired

if TYPE_CHECKING:
    from dpone.manifest.python.portable.frames import Frame
    from dpone.manifest.python.transformations import ParameterValue, Transformation

# In a table of several outputs, the column that says of which one a row is.
OUTPUT = "output"


@dataclass(frozen=True, eq=False)
class Stored:
    """A source, or a sink's table, described by the keys of a YAML source.

    It is `gated` if its model's rules were checked as it was loaded. A sink that masks
    its `hashed` columns finds that done already.
    """

    name: str
    keys: Map
    model: Contract | None
    gated: bool = False
    hashed: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Computed:
    """One output of a step. `size` counts the sources and steps that lead to it.

    `portable` is what its portable function comes to, with these parameters. If it has `parts`,
    it stands for those outputs together, in one table.
    """

    name: str
    mark: Mark
    of: "Transformation"
    output: str
    inputs: dict[str, "Rows"]
    parameters: dict[str, "ParameterValue"]
    size: int
    portable: "Frame | None" = None
    parts: tuple["Computed", ...] = ()

    @property
    def model(self) -> Contract:
        if not self.parts:
            return self.of.outputs[self.output]
        columns = (
            DataColumn(name=part.shared_name(each.name), type=nullable(each.type))
            for part in self.parts
            for each in part.model.columns
        )
        return Contract(self.of.name, (DataColumn(name=OUTPUT, type="String"), *columns))

    def shared_name(self, column: str) -> str:
        """A column's name in the table that this output shares with the step's others."""
        return f"{self.output}__{column}"


Rows = Stored | Computed


@dataclass(frozen=True, eq=False)
class Load:
    """A sink: the `rows` that it takes, its keys, and its `table` as other steps see it."""

    process: str
    rows: Rows
    keys: Map
    table: Stored


@dataclass
class Graph:
    """`code` gives the digest of the files' code.

    `unfused` gives, for each process that steps feed, a source in which every step stands alone and
    every input has its name. Tests run that, so that one fixture serves each implementation.
    """

    code: Callable[[], str]
    loads: list[Load] = field(default_factory=list)
    unfused: dict[str, Callable[[], Source | None]] = field(default_factory=dict)


@dataclass(frozen=True)
class Written:
    """A flow. A pipeline.py adds what feeds each process, and the program if a run may call it."""

    flow: Map
    wired: dict[str, Wired] = field(default_factory=dict)
    program: Program | None = None
    graph: Graph | None = None


def upstream(rows: Rows) -> Iterator[Rows]:
    """These rows and all that lead to them, each after what it reads."""
    for feeder in rows.inputs.values() if isinstance(rows, Computed) else ():
        yield from upstream(feeder)
    yield rows


def first_stored(rows: Rows) -> Stored:
    return next(each for each in upstream(rows) if isinstance(each, Stored))
