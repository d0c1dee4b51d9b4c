"""A PDF or TIFF with one gold is one sample, whose pages are asked and cached one by one."""

import json

import pyarrow.parquet
import pytest
from own_files import book, encoded, write
from PIL import Image, ImageDraw, ImageFont
from support import need_tesseract
from weekly import gold

from pytest_ocrbench import OcrbenchError, Prediction, evaluate

WORDS = {10: "The gra-", 90: "nary stood by", 170: "the river."}
GOLD = "The granary stood by the river."


class Reader:
    """It tells the pages by their grey."""

    def __init__(self, answers):
        self.answers, self.asked = answers, []

    def predict(self, requests):
        greys = [round(one.image.getpixel((5, 5))[0], -1) for one in requests]
        self.asked += greys
        return [self.answers[grey] for grey in greys]


def only_row(run):
    (row,) = run.rows()
    return row


@pytest.mark.parametrize(
    "files",
    [
        {"report.pdf": book("PDF", *WORDS), "report.txt": GOLD},
        {"report.tif": book("TIFF", *WORDS), "report.md": GOLD},
        {"report.tif": book("TIFF", *WORDS), "m.jsonl": [{"image": "report.tif", "text": GOLD}]},
    ],
)
def test_a_document_is_one_sample(pytester, files):
    write(pytester.path / "docs", files)
    answers = {grey: Prediction(text, tokens=2, seconds=1) for grey, text in WORDS.items()}
    row = only_row(evaluate(Reader(answers), "docs"))
    assert (row["id"], row["cer"], row["tokens"], row["seconds"]) == ("report", 0, 6, 3)


def test_each_page_is_cached_by_itself(bench, site, workers):
    def document(*texts):
        pages = [Image.frombytes("L", (64, 4), text.encode().ljust(256, b"\0")) for text in texts]
        tiff = encoded(pages[0], "TIFF", save_all=True, append_images=pages[1:])
        write(site.path / "docs", {"a.tif": tiff, "a.json": '{"rows": [1, 2], "total": 3}'})

    command = site.MODEL, "--ocr-data=docs", "--ocr-model-option=revision=1", workers
    document('{"rows": [1]}', '{"rows": [2], "total": 3}')
    assert bench(*command, "--ocr-accept").samples("docs")["a"]["scores"]["fields"] == 1
    assert bench(*command, "-k", "gate").run["usage"]["answers"] == 0
    assert bench("--ocr-model=replay:baseline.json", "--ocr-data=docs").run["verdict"] == "pass"
    again = bench(*command)
    assert (again.run["verdict"], again.samples("docs")["a"]["cached"]) == ("pass", True)
    assert len(site.calls("read")) == 2
    document('{"rows": [1], "total": 1}', '{"rows": [2], "total": 3}')
    assert bench(*command).samples("docs")["a"]["flags"] == ["conflict"]
    document('{"rows": [1]}', "die")
    assert bench(*command).ret == 1
    (site.path / "mended").touch()
    assert bench(*command).run["usage"]["cache_hits"] == 1


@pytest.fixture
def report(pytester):
    return write(pytester.path / "docs", {"report.tif": book("TIFF", *WORDS), "report.txt": GOLD})


def test_a_document_is_as_bad_as_its_worst_page(report):
    cut = only_row(
        evaluate(Reader(WORDS | {90: Prediction("nary", finish_reason="length")}), report)
    )
    assert "truncated" in cut["flags"]
    failed = evaluate(Reader(WORDS | {90: Prediction(error="out of ink")}), report)
    assert (failed.verdict, only_row(failed)["error"]) == ("fail", "page 2: out of ink")


@pytest.mark.parametrize("scorer", ["text", "markdown"])
@pytest.mark.parametrize("lost", [10, 90, 170])
def test_a_refused_or_empty_page_is_flagged(report, scorer, lost):
    texts = dict(zip(WORDS, (gold(str(n))[:300] for n in range(3)), strict=True))

    def flags(answer, *others):
        (report / "report.txt").write_text(" ".join(others or texts.values()))
        return only_row(
            evaluate(Reader(texts | {lost: answer}), report, options={"scorer": scorer})
        )["flags"]

    sorry = "I'm sorry, but I can't help with that request."
    assert ("refusal" in flags(sorry), flags("")) == (True, "empty")
    assert flags(sorry, *(texts | {lost: sorry}).values()) == ""
    first, last = (text for grey, text in texts.items() if grey != lost)
    assert (
        flags(
            "", first[:150], "A sentence of forty letters or so is missing here.", first[150:], last
        )
        == "omission"
    )


def test_a_document_in_parquet_needs_no_name(pytester):
    rows = [{"image": {"bytes": book("TIFF", *WORDS), "path": None}, "text": GOLD}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), pytester.path / "docs.parquet")
    assert only_row(evaluate(Reader(WORDS), "docs.parquet"))["cer"] == 0


def test_each_pages_reasoning_and_markup_are_taken_off(report):
    answers = {
        grey: f"<think>Hm.</think>```markdown\n**{text}**\n```" for grey, text in WORDS.items()
    }
    run = evaluate(Reader(answers), report, model_options={"markup": "markdown"})
    run.save("run.json")
    assert only_row(run)["cer"] == only_row(evaluate("replay:run.json", report))["cer"] == 0


def test_degraded_copies_are_of_every_page(report):
    reader = Reader(WORDS)
    rows = evaluate(reader, report, options={"degrade": "blur"}).rows()
    assert ([row["cer"] for row in rows], len(reader.asked)) == ([0, 0], 6)


def test_stored_answers_are_whole_or_by_page(report, pytester):
    rows = [{"id": f"report/{n}", "prediction": text} for n, text in enumerate(WORDS.values(), 1)]
    files = {
        "whole/report.txt": "\f".join(WORDS.values()),
        "all.jsonl": rows,
        "some.jsonl": rows[:2],
    }
    write(pytester.path, files | {f"pages/{row['id']}.txt": row["prediction"] for row in rows})
    for path in ("whole", "pages", "all.jsonl"):
        assert only_row(evaluate(f"replay:{path}", report))["cer"] == 0
    assert "page 3: no stored answer" in only_row(evaluate("replay:some.jsonl", report))["error"]


def test_gold_that_marks_its_pages_must_have_them_all(pytester):
    write(pytester.path / "docs", {"report.pdf": book("PDF", *WORDS), "report.txt": f"{GOLD}\f"})
    with pytest.raises(OcrbenchError, match="ground truth of 1 page"):
        evaluate(Reader(WORDS), "docs")


def test_a_check_is_about_the_whole_document(report, pytester):
    check = {"pdf": "report.tif", "type": "present", "text": "the river"}
    write(pytester.path, {"whole.jsonl": [check], "page.jsonl": [check | {"page": 1}]})
    assert (
        only_row(evaluate(Reader(WORDS), report, options={"checks": "whole.jsonl"}))["checks"] == 1
    )
    with pytest.raises(OcrbenchError, match=r"page\.jsonl, line 1: .* scored as a whole"):
        evaluate(Reader(WORDS), report, options={"checks": "page.jsonl"})


def test_tesseract_reads_a_pdf_whole(pytester):
    need_tesseract("eng")
    lines = ["The old mill stood by the river", "until the great flood took it away."]
    pages = [Image.new("L", (1200, 200), 255) for _ in lines]
    for page, line in zip(pages, lines, strict=True):
        ImageDraw.Draw(page).text((40, 60), line, font=ImageFont.load_default(56))
    pdf = encoded(pages[0], "PDF", save_all=True, append_images=pages[1:], resolution=300)
    write(pytester.path / "docs", {"a.pdf": pdf, "a.txt": " ".join(lines)})
    row = only_row(evaluate("tesseract", "docs/a.pdf"))
    assert row["cer"] < 0.05, json.dumps(row)
