"""The reference pages are what the code generates."""

import re
import tomllib
from pathlib import Path
from textwrap import dedent

import pytest
import references


@pytest.fixture(scope="module")
def pages():
    return references.generated()


@pytest.mark.slow
def test_the_pages_are_up_to_date(pages):
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert not stale, f"{', '.join(stale)}: stale. Regenerate with: {references.COMMAND}"


@pytest.mark.slow
def test_links_within_a_page_lead_to_its_headings(pages):
    for text in pages.values():
        headings = [re.sub(r"[^\w -]", "", h.lower()) for h in re.findall(r"(?m)^#+ (.*)", text)]
        assert len(set(headings)) == len(headings)
        assert set(re.findall(r"\(#(.*?)\)", text)) <= {h.replace(" ", "-") for h in headings}


def test_every_written_meaning_is_on_the_page():
    root = Path(references.__file__).parents[1]
    meanings = tomllib.loads((root / "tools/error_meanings.toml").read_text("utf-8"))
    page = (root / "docs/reference-errors.md").read_text("utf-8")
    assert [code for code in meanings if f"`DPONE_{code}`" not in page] == []


def test_new_codes_are_listed_with_their_statuses_and_messages(tmp_path):
    source = """
        _refusal = partial(failure, exit_code=Exit.SAFETY)
        _NAMED = "DPONE_NAMED"

        def _broken(part, message):
            return failure(f"DPONE_PUMP_{part}", message, "Mend it.", exit_code=Exit.LIVE)

        def pump(name):
            os.environ.get("DPONE_SPEED")
            message, fix = f"{name} is dry.", "Fill it."
            failure("DPONE_DRY", message, fix)
            _refusal(_NAMED, "Not <now> | ever.", fix)
            problem("DPONE_NOISY", "It is loud.", fix, Exit.OK)
            _broken("VALVE", "The valve is stuck.")
    """
    (tmp_path / "wheel/src").mkdir(parents=True)
    (tmp_path / "wheel/src/pump.py").write_text(dedent(source))
    assert [*references.errors(tmp_path)][-1].splitlines()[2:] == [
        "| `DPONE_DRY` | 1 | … is dry. |",
        r"| `DPONE_NAMED` | 4 | Not &lt;now> \| ever. |",
        "| `DPONE_NOISY` | warning | It is loud. |",
        "| `DPONE_PUMP_VALVE` | 3 | The valve is stuck. |",
    ]
