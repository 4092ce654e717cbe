"""How reports and help look: in a notebook, as Markdown and as CSV."""

import csv
import inspect
import math
import re

import pytest
from synthetic import disc_samples

import pydcrf
from pydcrf.tuning.tables import aligned, as_markdown, percent

NAMES = ["=1+1", "a|b <i>*c*", 'x, "y"']


def test_a_report_has_the_figures_before_and_the_setting():
    report = pydcrf.evaluate(disc_samples(1), "irn")
    assert f"Setting: {pydcrf.PRESETS['irn']!r}" in repr(report)
    assert f"<td>{100 * report.before.miou:.2f}</td>" in report._repr_html_()
    *rows, overall = csv.DictReader(report.to_csv(NAMES).splitlines())
    assert [row["class"] for row in rows] == ["'=1+1", *NAMES[1:]]
    assert float(overall["IoU before"]) == round(100 * report.before.miou, 2)
    assert "\n| a\\|b \\<i\\>\\*c\\* | " in report.to_markdown(NAMES)


def test_a_samples_name_stays_text_in_a_notebook():
    report = pydcrf.evaluate([{**each, "name": "<b>"} for each in disc_samples(2)])
    assert "&lt;b&gt;" in report._repr_html_()


def test_fit_prints_few_digits_and_says_if_it_was_cut_short(capsys):
    pydcrf.fit(disc_samples(2, noise=70), "potts", params="irn", passes=3, held_out=0)
    said = capsys.readouterr().out
    assert "fitted" in said and "cut" not in said and not re.search(r"[1-9]\d{5}", said)
    pydcrf.fit(disc_samples(2), time_budget=0)
    assert "time budget cut the work short" in capsys.readouterr().out


def test_a_truth_that_counts_from_one_is_suggested():
    (sample,) = disc_samples(1)
    with pytest.raises(ValueError, match=r"void=3.*counts from 1"):
        pydcrf.evaluate([{**sample, "truth": sample["truth"] + 1}])


@pytest.mark.parametrize(
    "name", ["refine", "Refiner", "refine_masks", "refine_instances", "compare"]
)
def test_help_opens_with_a_short_signature(name):
    assert "numpy._typing" not in str(inspect.signature(getattr(pydcrf, name)))


def test_tables_line_up_and_say_what_is_undefined():
    rows = [["class", "IoU", "change"], ["a", percent(1), percent(math.nan)]]
    assert aligned(rows) == "class     IoU  change\na      100.00     n/a"
    assert as_markdown(rows, ["Fine."]) == (
        "| class | IoU | change |\n|---|--:|--:|\n| a | 100.00 | n/a |\n\nFine.\n"
    )


def test_a_search_shows_as_a_table_in_a_notebook():
    found = pydcrf.tuning.search(disc_samples(2), trials=1)
    row = f"<tr><td>tuned</td><td>{100 * found.figures['tuned'].miou:.2f}</td>"
    assert row in found._repr_html_()
