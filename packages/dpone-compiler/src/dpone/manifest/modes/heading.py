"""A pipeline's metadata and schedule, as its batch gives them."""

from dataclasses import dataclass

from dpone.contracts.errors import Exit
from dpone.contracts.plan import Schedule
from dpone.manifest.grammar import schedule as grammar
from dpone.manifest.grammar.documents import Header, Metadata
from dpone.manifest.inputs import Inputs
from dpone.manifest.pipeline_id import RULE, PipelineId, implied_id, is_pipeline_id, suggest
from dpone.manifest.reading.marked import Map
from dpone.manifest.reading.problems import Problems
from dpone.manifest.reading.validation import validate


@dataclass(frozen=True)
class Heading:
    pipeline_id: PipelineId
    metadata: Metadata
    schedule: Schedule
    after: tuple[str, ...]
    verify: grammar.Verify | None


def heading_of(batch: Map, inputs: Inputs) -> Heading:
    header = validate(Header, batch.only(*Header.model_fields), inputs.problems)[0] or Header()
    metadata, written = header.metadata or Metadata(), header.schedule or grammar.Schedule()
    name = metadata.id or implied_id(inputs.path)
    if not is_pipeline_id(name):
        message = f"Without it the pipeline is named after its file. {RULE}"
        fix = f"Add `metadata: {{id: {suggest(name)}}}`, or rename the file."
        inputs.problems.add("DPONE_PIPELINE_ID_INVALID", batch.at("metadata", "id"), message, fix)
    _check_schedule(written, batch.child("schedule"), inputs.problems)
    cron = written.cron and " ".join(written.cron.split())
    schedule = Schedule(cron=cron, **written.model_dump(exclude={"after", "cron"}))
    after = tuple(sorted(set(written.after)))
    return Heading(PipelineId(name), metadata, schedule, after, header.verify)


def _check_schedule(written: grammar.Schedule, data: Map, problems: Problems) -> None:
    for key in ("cron", "start_date"):
        if written.catchup and getattr(written, key) is None:
            message, fix = "catchup needs this to find the missed runs.", f"Add `{key}`."
            problems.add("DPONE_KEY_MISSING", data.at(key), message, fix)
    if written.timezone != "UTC" and data.marks.keys().isdisjoint(("cron", "start_date")):
        message = "This does nothing without cron or start_date."
        problems.add("DPONE_KEY_CONFLICT", data.at("timezone"), message, "Remove it.")
    if written.cron and written.after:
        message = "Airflow follows the cron and does not wait for these; only `dpone run` does."
        fix = "Remove `cron` to run when they have loaded."
        problems.add("DPONE_SCHEDULE_DOES_NOT_WAIT", data.at("after"), message, fix, Exit.OK)
