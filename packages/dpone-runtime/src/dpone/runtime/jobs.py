"""Runs the steps of several plans side by side, each as soon as what it needs has ended."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from dpone.contracts.bindings import Bindings
from dpone.contracts.errors import DponeError
from dpone.contracts.plan import ConnectionRef, Plan, Step, Table
from dpone.contracts.run import Event, RunOptions, RunReport, StepProgress, StepReport
from dpone.runtime import interrupts
from dpone.runtime.connections.resolve import resolve
from dpone.runtime.run import run_plan
from dpone.runtime.target.catalogue import Catalogues
from dpone.runtime.views.order import Read, hidden_targets, reads
from dpone.runtime.worker import Worker

_JOBS = 4
log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Task:
    """Steps that run in turn. It `needs` others to pass, and merely starts `after` some."""

    plan: Plan
    steps: tuple[Step, ...]
    needs: set["_Task"] = field(default_factory=set)
    after: set["_Task"] = field(default_factory=set)
    reports: tuple[StepReport, ...] = ()

    @property
    def only_copies(self) -> bool:
        """Hooks, Python and ClickHouse SQL may depend on other steps in ways that no plan shows."""
        return not self.plan.program and not any(
            step.pre_hooks
            or step.post_hooks
            or any(gate.sql for gate in step.gates)
            or any(ref.is_clickhouse for ref in step.source.connections)
            for step in self.steps
        )

    @property
    def stopped(self) -> bool:
        return any(report.status in ("failed", "skipped") for report in self.reports)


def run_plans(
    chosen: Sequence[tuple[Plan, Sequence[str]]],
    bindings: Bindings,
    options: RunOptions,
    on_event: Callable[[Event], None],
    jobs: int | None = None,
) -> RunReport:
    """Run the named steps of plans that are in dependency order. Events come on this thread.

    Without a number of `jobs`, a few plain copies run at once, and other steps run alone.
    """
    if jobs != 1 and len(_folders([plan for plan, _ in chosen], bindings)) > 1:
        if jobs:
            log.warning(
                "Running one process at a time: embedded ClickHouse opens one folder at once."
            )
        jobs = 1
    steps = [step for plan, names in chosen for step in plan.steps if step.name in names]
    hidden = hidden_targets(steps, bindings)
    every = _jobs(chosen, split=jobs != 1 or bool(hidden))
    if hidden:
        every = _after_what_feeds_them(every, hidden)
    if jobs is None:
        _keep_order_of_all_but_copies(every)
    catalogues = Catalogues((step.target for job in every for step in job.steps), looking=True)
    dead: dict[ConnectionRef, DponeError] = {}

    def run(job: _Task, worker: Worker, emit: Callable[[Event], None]) -> None:
        asked = options.model_copy(update={"steps": tuple(step.name for step in job.steps)})
        blocked = any(needed.stopped for needed in job.needs)
        report = run_plan(job.plan, bindings, asked, on_event=emit, worker=worker, blocked=blocked)
        job.reports = report.steps

    new_worker = partial(Worker.loading, bindings, catalogues, dead)
    if jobs == 1 or len(every) == 1 or not (jobs or any(job.only_copies for job in every)):
        with closing(new_worker()) as worker:
            for job in every:
                run(job, worker, on_event)
    else:
        from dpone.runtime.sources.python.program import prints_aside

        # A thread cannot redirect its own prints.
        with prints_aside() if any(job.plan.program for job in every) else nullcontext():
            _side_by_side(every, run, new_worker, on_event, jobs or _JOBS)
    return RunReport(steps=tuple(report for job in every for report in job.reports))


def _jobs(chosen: Sequence[tuple[Plan, Sequence[str]]], *, split: bool) -> list[_Task]:
    of_pipeline: dict[str, list[_Task]] = {}
    last_writer: dict[object, _Task] = {}
    for plan, names in chosen:
        steps = tuple(step for step in plan.steps if step.name in names)
        upstream = {job for other in plan.after for job in of_pipeline.get(other, ())}
        of_step: dict[str, _Task] = {}
        # The steps of a Python pipeline share its module, its event loop and its resources.
        for group in [(step,) for step in steps] if split and not plan.program else [steps]:
            job = _Task(plan, group, set(upstream))
            for step in group:
                job.needs |= {of_step[name] for name in step.depends_on if name in of_step} - {job}
                # Of two writers of one key, the same one must win as when they run in turn.
                job.after |= {last_writer.get(step.target.table, job)} - {job}
                of_step[step.name] = last_writer[step.target.table] = job
            of_pipeline.setdefault(plan.pipeline, []).append(job)
    return [job for own in of_pipeline.values() for job in own]


def _after_what_feeds_them(jobs: list[_Task], hidden: dict[Read, set[Table]]) -> list[_Task]:
    """A step that reads a rollup needs the loads behind it, unless these wait for that step."""

    def with_earlier(job: _Task, found: dict[_Task, None]) -> dict[_Task, None]:
        if job not in found:
            for other in sorted(job.needs | job.after, key=jobs.index):
                with_earlier(other, found)
            found[job] = None
        return found

    for job in jobs:
        behind = {t for step in job.steps for read in reads(step) for t in hidden.get(read, ())}
        for other in jobs if behind else ():
            feeds = any(step.target.table in behind for step in other.steps)
            if feeds and job not in with_earlier(other, {}):
                job.needs.add(other)
    ordered: dict[_Task, None] = {}
    for job in jobs:
        with_earlier(job, ordered)
    return list(ordered)


def _keep_order_of_all_but_copies(jobs: Sequence[_Task]) -> None:
    last_alone, copies = set[_Task](), set[_Task]()
    for job in jobs:
        job.after |= last_alone
        if job.only_copies:
            copies.add(job)
        else:
            job.after |= copies
            last_alone, copies = {job}, set()


def _side_by_side(
    jobs: Sequence[_Task],
    run: Callable[[_Task, Worker, Callable[[Event], None]], None],
    new_worker: Callable[[], Worker],
    on_event: Callable[[Event], None],
    limit: int,
) -> None:
    news: SimpleQueue[Event | _Task | BaseException] = SimpleQueue()
    stop = threading.Event()

    def emit(event: Event) -> None:
        if isinstance(event, StepProgress):
            interrupts.checkpoint()
        news.put(event)

    def work(job: _Task, worker: Worker) -> None:
        interrupts.obey(stop)
        try:
            run(job, worker, emit)
            news.put(job)
        except BaseException as error:
            news.put(error)

    def next_news() -> Event | _Task | BaseException:
        # A signal that lands on another thread is handled only when this one wakes.
        while True:
            try:
                return news.get(timeout=interrupts.POLL_SECONDS)
            except Empty:
                for worker in idle:
                    worker.write_audit()

    waiting, ended, idle = list(jobs), set[_Task](), list[Worker]()
    running: dict[_Task, tuple[threading.Thread, Worker]] = {}
    try:
        while waiting or running:
            ready = (job for job in waiting if job.needs <= ended and job.after <= ended)
            if len(running) < limit and (job := next(ready, None)):
                waiting.remove(job)
                worker = idle.pop() if idle else new_worker()
                # A daemon, so that a second Ctrl-C can leave behind a step that does not stop.
                thread = threading.Thread(target=work, args=[job, worker], daemon=True)
                running[job] = thread, worker
                thread.start()
                continue
            while not isinstance(item := next_news(), _Task):
                if isinstance(item, BaseException):
                    raise item
                on_event(item)
            ended.add(item)
            idle.append(running.pop(item)[1])
    finally:
        stop.set()
        for thread, worker in running.values():
            if thread.is_alive():
                thread.join()
            idle.append(worker)
        for worker in idle:
            worker.close()


def _folders(plans: Sequence[Plan], bindings: Bindings) -> set[Path]:
    folders = set()
    for ref in {ref for plan in plans for step in plan.steps for ref in step.connections}:
        with suppress(DponeError):  # The step that uses it will say what is wrong.
            if folder := resolve(ref, bindings).embedded:
                folders.add(Path(folder).resolve())
    return folders
