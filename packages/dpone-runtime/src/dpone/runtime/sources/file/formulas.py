"""Finds formulas that have never been calculated, which would load as NULL or 0."""

import re
import zipfile
from typing import IO
from xml.etree import ElementTree

_BOOK, _PARTS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
# Libraries that write formulas, such as openpyxl and XlsxWriter, leave the sums to Excel with this.
_TO_CALCULATE = re.compile(rb'fullCalcOnLoad="(1|true)"')
_FORMULA = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v>([^<]*))?')


def uncalculated(stream: IO[bytes], sheet: str, skipped: int) -> dict[bytes, int]:
    """The first such row in each column, by its letters. Empty if any formula has a result."""
    found: dict[bytes, int] = {}
    if not zipfile.is_zipfile(stream):
        return found
    with zipfile.ZipFile(stream) as archive:
        if _BOOK in archive.namelist() and _TO_CALCULATE.search(archive.read(_BOOK)):
            for formula in _FORMULA.finditer(archive.read(_part(archive, sheet))):
                if formula[3] not in (None, b"", b"0"):
                    return {}
                if int(formula[2]) > skipped:
                    found.setdefault(formula[1], int(formula[2]))
    return found


def _part(archive: zipfile.ZipFile, sheet: str) -> str:
    """The name of the sheet's XML in the archive."""
    sheets = ElementTree.fromstring(archive.read(_BOOK)).iterfind(".//{*}sheet")
    own = next(each for each in sheets if each.get("name") == sheet)
    link = next(value for key, value in own.items() if key.endswith("}id"))
    parts = ElementTree.fromstring(archive.read(_PARTS))
    path = next(each.attrib["Target"] for each in parts if each.get("Id") == link)
    return path[1:] if path.startswith("/") else f"xl/{path}"
