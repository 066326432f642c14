"""The manual's examples run as written, and the demo writes what it says."""

import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from pysciml.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run_and_print(julia, page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {"__name__": "__main__"})
    assert capsys.readouterr().out


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_demo_writes_estimates_and_plots_for_both_cohorts(julia, tmp_path):
    result = CliRunner().invoke(app, ["demo", "--output", str(tmp_path / "demo")], catch_exceptions=False)
    assert result.exit_code == 0
    assert len(list((tmp_path / "demo").glob("simulated_*_fit.png"))) == 2
    for drug, clearance in (("fluorouracil", "CL"), ("sunitinib", "CLS")):
        table = pd.read_csv(tmp_path / f"demo/simulated_{drug}_estimates.csv", index_col="name")
        assert abs(table["estimate"] - table["truth"])[clearance] < 3 * table["se"][clearance]
