"""Records and whole documents in the reports, in a real browser."""

import json
import random

import pytest
from extraction import after, invoice, scored
from own_files import book, write
from triage_runs import listed, opened

from pytest_ocrbench import evaluate
from pytest_ocrbench.cli import main
from pytest_ocrbench.stored.run_file import write_run

ROWS = """(table) => [...document.querySelectorAll(`${table} tbody tr`)]
  .map((row) => [...row.children].map((cell) => cell.innerText.trim().replace(/\\s+/g, " ")))"""
HOSTILE = "<img src=x onerror='window.pwned=1'>"


@pytest.fixture(scope="module")
def weeks():
    golds = {
        f"{n:02}": {"date": f"11/03/20{n:02}", "shop": "متجر الأمل", "total": n} for n in range(30)
    }
    golds["long"] = invoice(random.Random(1), 30)
    old = golds | {"00": golds["00"] | {"shop": "متجر الامل"}}
    new = {
        n: gold | {"date": gold["date"].replace("03", "08", 1)}
        for n, gold in golds.items()
        if n < "20"
    }
    new["00"] |= {"total": "0.00", HOSTILE: HOSTILE}
    items = golds["long"]["items"]
    new["long"] = golds["long"] | {"items": [items[7] | {"price": "1"}, *items[:7], *items[8:]]}
    return scored(golds, old), scored(golds, golds | new)


def test_the_table_of_fields_leads_to_the_samples(show, weeks):
    page = show(after(*weeks))
    rows = {row[0]: row[1:] for row in page.evaluate(ROWS, ".fields")}
    assert next(iter(rows)) == "date"
    assert rows["date"] == [
        "1.000 → 0.333",
        "-0.667 [-0.846, -0.500]",
        "failed min 0.9113",
        "20 samples",
        "20 misread",
    ]
    assert rows["shop"][0] == "0.967 → 1.000"
    assert rows["shop"][2].startswith("better?")
    assert rows[HOSTILE][0] == "not in the gold"
    assert 'date: "11/03/2000" was read as "11/08/2000"' in page.inner_text(".failure")
    page.click(".fields a:text('20 samples')")
    assert sorted(listed(page, 20)) == [f"{n:02}" for n in range(20)]


@pytest.mark.parametrize("width", [1280, 400])
def test_a_sample_has_gold_baseline_and_answer_in_rows(show, weeks, width):
    page = show(after(*weeks), "#sample=00")
    page.set_viewport_size({"width": width, "height": 720})
    assert page.locator(".leaves thead th").all_inner_texts() == [
        "field",
        "gold",
        "baseline",
        "new",
    ]
    assert page.evaluate(ROWS, ".leaves") == [
        ["date", "11/03/2000", "11/03/2000", "11/08/2000 misread"],
        ["shop", "متجر الأمل", "متجر الامل misread", "متجر الأمل"],
        ["total", "0", "0", "0.00"],
        [HOSTILE, "", "", f"{HOSTILE} invented"],
    ]
    assert page.locator(".leaves .answer ins").all_inner_texts() == ["8", HOSTILE]
    assert page.locator(".leaves .gold del").all_inner_texts() == ["3"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.keyboard.press("r")
    assert '"date"' in page.inner_text("#texts .lines")


def test_of_a_long_list_the_wrong_row_is_shown(show, weeks):
    page = show(after(*weeks), "#sample=long")
    assert {row[0].partition(".")[0] for row in page.evaluate(ROWS, ".leaves")} == {"items[7]"}
    page.click("text=Show 147 right values too")
    assert len(page.evaluate(ROWS, ".leaves")) == 152


def test_several_runs_are_set_side_by_side(visit, weeks, tmp_path):
    for name, run in (("old", after(weeks[0], weeks[0])), ("new", after(*weeks))):
        write_run(run, tmp_path / f"{name}.json")
    files = [str(tmp_path / name) for name in ("old.json", "new.json", "runs.html")]
    assert main(["report", *files[:2], "--keep-order", "-o", files[2]]) == 0
    page = visit(tmp_path / "runs.html")
    assert ["date", "31", "m (old)", "1.000", "m (new)", "0.667"] in page.evaluate(ROWS, ".leads")
    page.click("#list bdi:text-is('01')")
    opened(page, "01")
    assert page.evaluate(ROWS, ".leaves")[0][2:] == ["11/03/2001", "11/08/2001 misread"]


def test_a_document_shows_each_of_its_pages(visit, pytester):
    write(pytester.path / "docs", {"a.pdf": book("PDF", 10, 90, 170), "a.json": '{"total": 1}'})
    evaluate(lambda image, prompt: json.dumps({"total": 1}), "docs").report("report.html")
    page = visit(pytester.path / "report.html", "#sample=a")
    tops = [one.bounding_box()["y"] for one in page.locator("#viewport image").all()]
    assert (len(tops), tops) == (3, sorted(set(tops)))
    assert "3 of 3 pages" in page.inner_text("#picture-note")
