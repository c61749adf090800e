"""`dpone-runtime`: runs a pack, logs to standard error, and prints the result as JSON."""

import argparse
import gzip
import logging
import os
import signal
import time
import traceback
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from pydantic import ValidationError

from dpone.contracts.bindings import Bindings
from dpone.contracts.document import altered, read_artifact, read_document
from dpone.contracts.errors import DponeError, Exit, Problem, failure, interrupted
from dpone.contracts.pack import parse_pack
from dpone.contracts.plan import Plan, Step
from dpone.contracts.result import RESULT_VARIABLE, Result, problem_text
from dpone.contracts.run import Event, Interval, RunOptions, StepFinished
from dpone.runtime.connections.prefix import prefixed
from dpone.runtime.interrupts import exit_if_stuck
from dpone.runtime.request import Reporter, blank_report
from dpone.runtime.run import run_hook, run_plan
from dpone.runtime.sources.sessions import Sessions
from dpone.runtime.startup import trim_imports
from dpone.runtime.target.catalogue import Catalogues
from dpone.runtime.worker import Worker

_WHEEL = "dpone-runtime"
_PROGRESS_SECONDS = 10
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger("dpone")


def main(argv: Sequence[str] | None = None) -> int:
    logging.basicConfig(format="%(message)s", handlers=[_own_records()], level=logging.INFO)
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        result = _run(_parser().parse_args(argv))
    except (Exception, KeyboardInterrupt) as error:
        result = Result(passed=False, errors=_explained(error).problems)
    _ignore_stop_signals()
    for problem in result.errors:
        log.error("%s", problem_text(problem))
    _leave_brief(result)
    print(result.model_dump_json(), flush=True)
    status = max((problem.exit_code for problem in result.errors), default=Exit.OK).value
    exit_if_stuck(status)
    return status


def _leave_brief(result: Result) -> None:
    if path := os.environ.get(RESULT_VARIABLE):
        try:
            Path(path).write_bytes(result.brief())
        except OSError as error:  # The log has the result too, and the load is done.
            log.warning("Cannot write the result to %s: %s.", path, error.strerror)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _usage(message)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "dpone-runtime", description="Run or verify a compiled pack.", allow_abbrev=False
    )
    add = parser.add_argument
    add("pack", type=Path, metavar="PACK", help="a pack; gzipped if its name ends in .gz")
    add("--fingerprint", help="refuse a pack that has another fingerprint")
    add("--bindings", type=Path, metavar="FILE", help="without it, variables give the connections")
    add("--step", action="append", metavar="NAME", help="run only this process; repeatable")
    add("--hook", metavar="ID", help="run only this hook of the one --step")
    add("--skip-hook", action="append", default=[], metavar="ID", help="a hook that runs elsewhere")
    add("--full-refresh", action="store_true", help="read everything again")
    add("--drop-archived", action="store_true", help="with it, drop archived and purged rows")
    add(
        "--verify", action="store_true", help="compare the targets with their sources; load nothing"
    )
    add("--allow-extra", action="store_true", help="with it, accept rows that are kept on purpose")
    add("--interval-start", metavar="TIME", help="ISO 8601, with a UTC offset")
    add("--interval-end", metavar="TIME", help="the first moment after the interval")
    add("--run-id", help="the caller's name for this run")
    return parser


def _run(arguments: argparse.Namespace) -> Result:
    plan = _plan(arguments.pack, arguments.fingerprint)
    bindings = (
        read_document(Bindings, arguments.bindings, wheel=_WHEEL)
        if arguments.bindings
        else Bindings(file_root=str(Path.cwd()))
    )
    plan = prefixed(plan, bindings)
    trim_imports([plan], bindings)
    options = RunOptions(
        steps=arguments.step,
        full_refresh=arguments.full_refresh,
        drop_archived=arguments.drop_archived,
        interval=_interval(arguments.interval_start, arguments.interval_end),
        run_id=arguments.run_id,
    )
    if arguments.verify:
        if arguments.hook is not None or options.full_refresh or options.drop_archived:
            raise _usage("--verify runs no hook and refreshes nothing")
        return _verify(plan, bindings, options, arguments.allow_extra)
    if arguments.allow_extra:
        raise _usage("--allow-extra needs --verify")
    if arguments.hook is not None:
        if len(arguments.step or ()) != 1:
            raise _usage("--hook needs one --step")
        log.info("%s.%s: hook %s", plan.pipeline, arguments.step[0], arguments.hook)
        run_hook(plan, bindings, arguments.step[0], arguments.hook, options)
        return Result(passed=True)
    steps = tuple(_without(arguments.skip_hook, step) for step in plan.steps)
    plan = plan.model_copy(update={"steps": steps})
    report = run_plan(plan, bindings, options, on_event=_progress_log())
    return Result(passed=report.passed, errors=report.errors, steps=report.steps)


def _verify(plan: Plan, bindings: Bindings, options: RunOptions, allow_extra: bool) -> Result:
    """Logs counts and columns. Keys and values have no place in a shared task log."""
    from dpone.runtime.inspect.verify import judge_step

    named, errors = {step.name: step for step in plan.steps}, list[Problem]()
    if unknown := set(options.steps or ()) - named.keys():
        raise _usage(f"the pack has no process {min(unknown)}")
    steps = [named[name] for name in options.steps or named]
    catalogues = Catalogues(step.target for step in steps)
    with closing(Worker(Sessions(bindings, readonly=False), catalogues)) as worker:
        for step in steps:
            reporter = Reporter(blank_report(plan.pipeline, step), _progress_log())
            verdict = judge_step(worker, step, options, reporter, 1, allow_extra)
            errors += verdict.errors
            if verdict.source_rows is not None:
                columns = ", ".join(name for each in verdict.differences for name in each.columns)
                log.info(
                    f"{plan.pipeline}.{step.name}: {'differs' if verdict.errors else 'verified'}"
                    f"{f' in {columns}' if columns else ''}, with {verdict.source_rows:,} rows in"
                    f" the source and {verdict.target_rows:,} in {verdict.target}"
                )
    return Result(passed=not errors, errors=tuple(errors))


def _plan(path: Path, fingerprint: str | None) -> Plan:
    data = read_artifact(path)
    try:
        data = gzip.decompress(data) if path.suffix == ".gz" else data
    except (OSError, EOFError, zlib.error):
        raise altered(path) from None
    pack = parse_pack(data, path, wheel=_WHEEL)
    if fingerprint not in (None, pack.fingerprint):
        raise altered(path)
    return pack.plan


def _without(hooks: Sequence[str], step: Step) -> Step:
    """Only the caller knows which hooks have tasks of their own in this very run."""
    phases = {"pre_hooks": step.pre_hooks, "post_hooks": step.post_hooks}
    kept = {phase: tuple(h for h in own if h.id not in hooks) for phase, own in phases.items()}
    return step.model_copy(update=kept)


def _interval(start: str | None, end: str | None) -> Interval | None:
    if start is None and end is None:
        return None
    try:
        interval = Interval.model_validate({"start": start, "end": end})
    except ValidationError:
        raise _usage("an interval needs a start and an end, each with a UTC offset") from None
    if interval.start >= interval.end:
        raise _usage("an interval must end after it starts")
    return interval


def _progress_log() -> Callable[[Event], None]:
    logged: dict[tuple[str, str], float] = {}

    def on_event(event: Event) -> None:
        if isinstance(event, StepFinished):
            done = event.report
            for warning in done.warnings:
                log.warning("%s", problem_text(warning))
            log.info(
                f"{done.pipeline}.{done.step}: {done.status}, {done.rows_read:,} rows read and"
                f" {done.rows_written:,} written to {done.target} in {done.seconds:.1f} s"
            )
        elif (now := time.monotonic()) >= logged.get((event.step, event.phase), now):
            logged[event.step, event.phase] = now + _PROGRESS_SECONDS
            rows = f", {event.rows:,} rows" if event.rows else ""
            log.info(f"{event.pipeline}.{event.step}: {event.phase}{rows}")

    return on_event


def _own_records() -> logging.Handler:
    """Drivers log addresses and rows, which have no place in a shared task log."""
    handler = logging.StreamHandler()
    handler.addFilter(logging.Filter(log.name))
    return handler


def _interrupt(_number: int, _frame: object) -> NoReturn:
    # Airflow signals both the process and its group; the second must not cut the clean-up short.
    _ignore_stop_signals()
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _usage(message: str) -> DponeError:
    fix = "See `dpone-runtime --help`. If Airflow sent this, upgrade dpone-runtime."
    return failure("DPONE_USAGE", f"{message}.", fix, stage="run", exit_code=Exit.USAGE)


def _explained(error: BaseException) -> DponeError:
    if isinstance(error, DponeError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return interrupted()
    # The exception's own text may hold a secret or a row, so only its frames are shown.
    traceback.print_tb(error.__traceback__)
    return failure(
        "DPONE_UNEXPECTED",
        f"dpone met a bug of its own ({type(error).__name__}).",
        "Report it with the traceback above.",
        stage="run",
        exit_code=Exit.UNEXPECTED,
    )
