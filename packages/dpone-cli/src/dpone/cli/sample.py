"""What `dpone run --sample` shows: for each process, its columns, first rows and gates."""

from dpone.api.reporting import label, labelled
from dpone.api.sampling.runner import Sample
from dpone.cli.commands.query import result_table
from dpone.cli.outcome import Outcome
from dpone.cli.text import Line, Span, count, indent, table
from dpone.runtime.sample import SampledStep

_VERDICTS = {
    "passed": Span("passed on the sampled rows", "good"),
    "failed": Span("failed", "bad"),
    "not_run": Span("not run", "warn"),
}


def sample_outcome(sample: Sample, next_command: str) -> Outcome:
    pipeline = sample.source_snapshot.pipeline_id
    files = {name: f"{sample.folder}/{name}.json" for name in ("plan", "handoff", "evidence")}
    steps = [
        {**step.evidence.model_dump(), "rows": step.first_rows.rows if step.first_rows else []}
        for step in sample.steps
    ]
    return Outcome(
        text=[
            *(line for step in sample.steps for line in _lines(pipeline, step)),
            "The temporary tables are gone, and no target or watermark changed.",
            f"Evidence: {files['evidence']}",
        ],
        data={"source_snapshot": sample.source_snapshot, **files, "steps": steps},
        errors=labelled((pipeline, s.evidence.step, p) for s in sample.steps for p in s.errors),
        warnings=labelled((pipeline, s.evidence.step, p) for s in sample.steps for p in s.warnings),
        next_command=next_command,
    )


def _lines(pipeline: str, step: SampledStep) -> list[Line]:
    facts = step.evidence
    result = Span(facts.status, "bad" if facts.status == "failed" else "warn")
    if facts.status == "sampled":
        rejected = f", {facts.rows_rejected:,} rejected" if facts.rows_rejected else ""
        result = Span(f"sampled {count(facts.rows_read, 'row')}{rejected}", "good")
    notes = [
        *(
            ("read", name, "an earlier process's sample of it" if kind == "sample" else "")
            for name, kind in facts.read.items()
        ),
        *(("gate", name, _VERDICTS[verdict]) for name, verdict in facts.gates.items()),
        *(("hook", name, _VERDICTS["not_run"]) for name in facts.hooks_not_run),
    ]
    body = table((), notes)
    if step.first_rows:
        body += ["", *table(("column", "type"), facts.columns.items())]
        body += ["", *result_table(step.first_rows)]
        if step.first_rows.truncated:
            body.append(Span(f"The first {count(len(step.first_rows.rows), 'row')}.", "dim"))
    heading = (Span(label(pipeline, facts.step), "bold"), f" -> {facts.target}: ", result)
    return [heading, *indent(body), ""]
