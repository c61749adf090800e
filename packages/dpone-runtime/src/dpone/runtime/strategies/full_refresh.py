"""full_refresh: the target becomes the source's rows."""

from dpone.runtime.extract.extract import Extracted
from dpone.runtime.extract.means import ReadPlan
from dpone.runtime.strategies.strategy import Change, LoadStrategy, all_rows
from dpone.runtime.target.journal import Writer
from dpone.runtime.target.state import ExistingTable


def replace_all(extracted: Extracted, base: ExistingTable, writer: Writer) -> Change:
    rows = all_rows(extracted.attempt, extracted.staged.table)
    return Change([rows], written=rows.count, deleted=0)


STRATEGY = LoadStrategy(
    ReadPlan(replaces=True), replace_all, lambda _: "replace all rows", rewrites=True
)
