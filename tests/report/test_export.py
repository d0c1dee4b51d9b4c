import csv
import re

import pyarrow.parquet
import pytest
from fakes import GOLD, TYPO
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench import read_run
from pytest_ocrbench.report.export import LONGEST_CELL, with_plain_names, write_csv

ARABIC = 'كَتَبَ التِّلْمِيذُ،\n"رِسَالَةً"'


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def test_each_sample_is_a_row_in_both_formats(bench, site, ocrbench):
    bench(site.pages(4).REPLAY, site.DATA, to="old.json")
    site.pages(4, s00="=HYPERLINK(A1)", s01=ARABIC, s02=None, s03=TYPO + "\ud800")
    site.edit("s03", gold_kind="x", label="mine")
    bench(site.REPLAY, site.DATA, "--ocr-baseline=old.json", "--ocr-label=June")
    assert ocrbench("export", "run.json", "-o", "rows.CSV") == (0, "Wrote 4 rows to rows.CSV.\n")
    assert (site.path / "rows.CSV").read_bytes().startswith(b"\xef\xbb\xbflabel,benchmark,id,")
    rows = read(site.path / "rows.CSV")
    assert [row["answer"] for row in rows] == ["'=HYPERLINK(A1)", ARABIC, "", TYPO + "\\ud800"]
    assert [row["outcome"] for row in rows] == ["passed", "passed", "error", "passed"]
    assert (rows[1]["label"], rows[1]["language"], rows[1]["gold"]) == ("June", "German", GOLD)
    assert (rows[1]["baseline_cer"], rows[3]["slice_label"]) == ("0.0", "mine")

    assert ocrbench("export", "run.json", "-o", "rows.parquet")[0] == 0
    stored = pyarrow.parquet.read_table(site.path / "rows.parquet").to_pylist()
    assert [row["answer"] for row in stored[:2]] == ["=HYPERLINK(A1)", ARABIC]
    cers = [row["cer"] for row in read_run("run.json").rows()]
    assert [row["cer"] for row in stored] == [float(row["cer"]) for row in rows] == cers


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@a", "\t=1", "\r=1", " =1", "\n=1", "＝1"])
def test_what_starts_like_a_formula_stays_text_but_a_number_stays_one(tmp_path, text):
    write_csv([{text: text, "n": -0.5}], [text, "n"], tmp_path / "rows.csv")
    assert read(tmp_path / "rows.csv") == [{f"'{text}": f"'{text}", "n": "-0.5"}]


def test_a_text_that_excel_would_spill_into_the_next_row_is_cut(tmp_path):
    texts = ["a" * LONGEST_CELL, "😀" * 20_000 + "\n=1"]
    assert write_csv([{"text": text} for text in texts], ["text"], tmp_path / "rows.csv") == 1
    whole, cut = (row["text"] for row in read(tmp_path / "rows.csv"))
    assert whole == texts[0]
    assert cut.endswith("😀… [cut]")
    assert len(cut.encode("utf-16-le")) <= 2 * LONGEST_CELL


@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
def test_any_text_comes_back_and_none_is_a_formula(tmp_path, text):
    write_csv([{"a": text, "b": 1}], ["a", "b"], tmp_path / "rows.csv")
    (row,) = read(tmp_path / "rows.csv")
    assert row["a"] in (text, f"'{text}")
    assert not row["a"].lstrip().startswith(("=", "+", "-", "@"))


def test_plain_names_suit_mlflow_and_wandb_and_stay_apart():
    keys = ["scans/cer", "scans/language=ar/cer", "2024/s=a b/field:items[].x", "s/n=" + "x" * 300]
    keys += ["s/l=عربي/cer", "s/l=فارسی/cer", "s/f=a-b/cer", "s/f=a_b/cer", "s/f=A b/cer", "../a"]
    found = with_plain_names({key: number for number, key in enumerate(keys)})
    assert list(found.values()) == list(range(len(keys)))
    assert list(found)[:2] == ["scans__cer", "scans__language_ar__cer"]
    assert all(re.fullmatch("[_a-zA-Z][_a-zA-Z0-9]{0,249}", name) for name in found)
