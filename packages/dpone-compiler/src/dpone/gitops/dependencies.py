"""How a project's pipelines depend on each other, and the mistakes that span pipelines."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from dpone.gitops.hook_tables import Name, feeding, made_by_hooks
from dpone.manifest.authoring import AuthoringCompilation
from dpone.manifest.graph import ordered, reach
from dpone.manifest.reading.problems import Problems, choose
from dpone.manifest.steps.links import check_sharing, inferred
from dpone.manifest.steps.shared_design import check_same_design
from dpone.manifest.steps.step import Place

# A process: its pipeline's ID and its own name.
Node = tuple[str, str]


class Dependencies:
    """A pipeline that does not compile still counts as the writer of its targets."""

    def __init__(
        self, pipelines: Mapping[str, AuthoringCompilation], broken: Mapping[str, Collection[Place]]
    ) -> None:
        self.pipelines, self._broken = pipelines, broken
        self._uses = [
            *(((name, ""), place, frozenset[Place]()) for name in broken for place in broken[name]),
            *(
                ((name, process.step.name), process.writes, process.reads)
                for name, pipeline in pipelines.items()
                for process in pipeline.compiled
            ),
        ]
        self.writers: dict[Place, list[Node]] = defaultdict(list)
        for node, place, _ in self._uses:
            self.writers[place].append(node)
        self.after = inferred(
            {name: pipeline.after for name, pipeline in pipelines.items()},
            [(name, writes, reads) for (name, _), writes, reads in self._uses],
        )
        self.depends_on = {
            name: {step.name: set(step.depends_on) for step in pipeline.steps}
            for name, pipeline in pipelines.items()
        }
        self.hook_tables = feeding(step for each in pipelines.values() for step in each.steps)
        self._through_hooks = defaultdict[Node, set[Node]](set)
        if self.hook_tables:
            self._follow_hooks()
        self.order, self._cycles = ordered(self.after)

    def _follow_hooks(self) -> None:
        """What reads a hook's table waits for that hook, and for the loads behind a view.

        A hook may only repeat what exists already, so this never makes a cycle.
        """
        loaders, makers = defaultdict[Name, set[Node]](set), defaultdict[Name, set[Node]](set)
        for place, nodes in self.writers.items():
            loaders[place[1:]].update(nodes)
        for name, pipeline in self.pipelines.items():
            for step in pipeline.steps:
                for table, _ in made_by_hooks(step):
                    makers[table].add((name, step.name))
        # A reader of a loaded table waits for its load, whatever a hook does to that table.
        views = {table: each for table, each in self.hook_tables.items() if table not in loaders}
        reached = {
            node: reach((place[1:] for place in reads if place[1:] in views), views)
            for node, _, reads in self._uses
        }
        for sources in (loaders, {table: makers[table] for table in views}):
            for node, tables in reached.items():
                for other in sorted({each for table in tables for each in sources.get(table, ())}):
                    self._wait_unless_cycle(node, other)

    def _wait_unless_cycle(self, node: Node, other: Node) -> None:
        if node[0] == other[0]:
            needs, later, earlier = self.depends_on[node[0]], node[1], other[1]
        else:
            needs, later, earlier = self.after, node[0], other[0]
        if later not in reach([earlier], needs):
            needs[later].add(earlier)
            self._through_hooks[node].add(other)

    def needs(self) -> dict[Node, set[Node]]:
        """For each process, those that must run before it."""
        declared = {}
        for name, pipeline in self.pipelines.items():
            others = self.pipelines.keys() & pipeline.after
            earlier = [(other, s.name) for other in others for s in self.pipelines[other].steps]
            for step in pipeline.steps:
                declared[name, step.name] = [*earlier, *((name, s) for s in step.depends_on)]
                declared[name, step.name] += self._through_hooks[name, step.name]
        return inferred(declared, self._uses)

    def check(self, names: Collection[str], problems: Problems) -> None:
        """Reports the mistakes that involve one of the named pipelines."""
        for name, pipeline in self.pipelines.items():
            for process in pipeline.compiled:
                others = (node for node in self.writers[process.writes] if node[0] != name)
                if other := next(
                    (node for node in others if name in names or node[0] in names), None
                ):
                    check_sharing(process, f"pipeline '{other[0]}'", problems)
                    for each in self.pipelines[other[0]].compiled if other[1] else ():
                        if each.writes == process.writes:
                            check_same_design(process, each, f"pipeline '{other[0]}'", problems)
            for other_id in pipeline.after if name in names else ():
                if other_id not in self.pipelines and other_id not in self._broken:
                    problems.add(
                        "DPONE_DEPENDENCY_UNKNOWN",
                        pipeline.canonical.at("schedule", "after"),
                        f"The project has no pipeline '{other_id}'.",
                        choose(other_id, {*self.pipelines, *self._broken} - {name}),
                    )
        for cycle in self._cycles:
            if first := next((self.pipelines[name] for name in cycle if name in names), None):
                at = ("schedule", "after") if first.after else ()
                problems.add(
                    "DPONE_DEPENDENCY_CYCLE",
                    first.canonical.at(*at),
                    f"These pipelines wait for each other: {' -> '.join(cycle)}.",
                    "Remove a schedule.after, or move the processes that read each other's "
                    "targets into one pipeline.",
                )
