"""Own data through pytest itself, the demo, outside formats and the real sets."""

import json
from pathlib import Path

import pytest
from own_files import (
    PNG,
    load,
    read,
    simple_page,
    write,
)
from support import need_tesseract, real_data

from pytest_ocrbench import ImageRef, Page, text_benchmark
from pytest_ocrbench.benchmarks.base import Setup
from pytest_ocrbench.benchmarks.demo import BENCHMARK, MANIFEST, demo_dataset
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import load_image
from pytest_ocrbench.options import Options


@pytest.mark.parametrize(
    ("old_gold", "gold"),
    [
        (
            "and the wheel ran too fast\nThe miller shut the sluice",
            "The miller shut the sluice\nand the wheel ran too fast",
        ),
        ("今 天 早 上 河 边 有 很 多 小 船 。", "今天早上河边有很多小船。"),
    ],
)
def test_a_poor_baseline_still_compares_when_its_gold_is_read_anew(bench, pytester, old_gold, gold):
    """It fits neither gold, so nothing but the texts can show that the page is the same."""
    words = "--ocr-model=replay:answers.jsonl", "--ocr-data=scans"
    files = {"scans/a.png": PNG, "answers.jsonl": [{"id": "a", "prediction": "???"}]}
    write(pytester.path, files | {"scans/a.txt": old_gold})
    bench(*words, to="old.json")
    write(pytester.path, {"scans/a.txt": gold})
    pairing = bench(*words, "--ocr-baseline=old.json").run["benchmarks"]["scans"]["pairing"]
    assert pairing == {"corrected": ["a"]}


def test_an_earlier_releases_scores_follow_todays_normalisation(bench, pytester):
    words = (
        "--ocr-model=replay:answers.jsonl",
        "--ocr-data=scans",
        "--ocr-option=normalize=punctuation",
    )
    answers = [{"id": "a", "prediction": "1250"}]
    write(pytester.path, {"scans/a.png": PNG, "scans/a.txt": "12.50", "answers.jsonl": answers})
    old = bench(*words, to="old.json").run
    del old["benchmarks"]["scans"]["scored_by"]
    [sample] = old["benchmarks"]["scans"]["samples"]
    sample["scores"]["cer"], sample["counts"]["cer"] = 0, [0, 4]
    (pytester.path / "old.json").write_text(json.dumps(old))
    run = bench(*words, "--ocr-baseline=old.json").run
    change = run["benchmarks"]["scans"]["changes"]["aggregate"]["cer"]
    assert change["old"] == change["new"] == 0.2


MODEL = "def read(image, prompt):\n    return 'one two'\n"
LABELME = """
import json

from pytest_ocrbench import Format, Span, Transcript

def read(path):
    lines = []
    for shape in json.loads(path.read_bytes())["shapes"]:
        xs, ys = zip(*shape["points"], strict=True)
        lines.append(Span(shape["label"], (min(xs), min(ys), max(xs), max(ys))))
    return [Transcript(" ".join(line.text for line in lines), lines)]

LABELME = Format([".json"], read, recognize=lambda start: '"shapes"' in start)
"""


def test_the_demo_is_small_and_its_boxes_hold_its_ink():
    pages = demo_dataset().pages
    assert len(pages) >= 12
    assert sum(path.stat().st_size for path in MANIFEST.parent.rglob("*")) < 1_000_000
    assert {page.slices["condition"] for page in pages} == {page.id[:-3] for page in pages}
    assert {page.id[:-3] for page in pages} == {"clean", "blurred", "skewed", "two-column"}
    for page in pages:
        assert page.text == "\n".join(line.text for line in page.lines)
        ink = load_image(page.image).convert("L").point(lambda grey: 255 * (grey < 128))
        assert all(ink.crop(line.box).getbbox() for line in page.lines)
        for line in page.lines:
            ink.paste(0, tuple(map(int, line.box)))
        assert ink.getbbox() is None


def test_the_demo_runs_the_grounded_tasks():
    benchmark = BENCHMARK.load(Setup("demo", options=Options({"tasks": "lines,paragraphs"})))
    first = benchmark.samples[0]
    assert (first.id, first.gold[0]["text"]) == ("clean/01/lines", "Harbour Notice 14")
    assert len(benchmark.samples) == 2 * len(demo_dataset().pages)


def test_options_reach_the_samples_and_the_signature(tmp_path):
    write(tmp_path, {"set/a.png": PNG, "set/a.txt": "a", "prompt.txt": "Read it.\r\n"})
    benchmark = load(tmp_path / "set", normalize="Case", prompt_file=str(tmp_path / "prompt.txt"))
    assert benchmark.samples[0].prompt == "Read it."
    assert benchmark.settings["normalize"] == "bidi,nfc,case,unspaced,whitespace"
    with pytest.raises(InputError, match="the grounded tasks have their own"):
        load(tmp_path / "set", normalize="case", tasks="text")


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        ([], "gave no page"),
        ([Page("a", "a.png", "a")], "must give Page"),
        ([Page("a", ImageRef("a.png"), "a")] * 2, 'duplicate id "a"'),
    ],
)
def test_a_third_partys_pages_are_checked(pages, message):
    with pytest.raises(InputError, match=message):
        text_benchmark(lambda folder: pages).load(Setup("theirs"))


def test_a_third_partys_pages_become_samples(tmp_path):
    theirs = text_benchmark(lambda top: [Page(top.name, ImageRef("a.png"), "a", {"year": 1900})])
    (sample,) = theirs.load(Setup("theirs", tmp_path)).samples
    assert (sample.id, sample.gold, sample.slices) == (tmp_path.name, "a", {"year": "1900"})
    assert Path(sample.image.path) == Path.cwd() / "a.png"


def test_a_damaged_image_fails_its_sample_and_the_run_goes_on(bench, pytester):
    files = {"a.png": PNG, "a.txt": "ONE TWO", "b.png": PNG[:60], "b.xml": simple_page("b")}
    write(pytester.path / "scans", files | {"lonely.png": PNG})
    pytester.makepyfile(model=MODEL)
    done = bench("--ocr-model=python:model:read", "--ocr-data=scans", "--ocr-option=normalize=case")
    samples = done.samples("scans")
    assert (done.ret, done.run["verdict"]) == (1, "fail")
    assert samples["a"]["scores"]["cer"] == 0
    assert "b.png: the image can't be read" in samples["b"]["error"]
    assert "lonely.png" in done.output


def test_stored_answers_inside_the_data_are_not_its_ground_truth(bench, pytester):
    files = {"a.png": PNG, "page/a.xml": simple_page("truth"), "ocr/a.txt": "tooth"}
    write(pytester.path / "scans", files)
    done = bench("--ocr-model=replay:scans/ocr", "--ocr-data=scans")
    assert done.samples("scans")["a"]["gold"] == "truth"


def test_a_format_is_found_through_its_entry_point(tmp_path, monkeypatch):
    package = {
        "their_format.py": LABELME,
        "theirs-1.dist-info/METADATA": "Name: theirs\nVersion: 1\n",
        "theirs-1.dist-info/entry_points.txt": (
            "[pytest_ocrbench.formats]\nlabelme = their_format:LABELME\n"
        ),
    }
    monkeypatch.syspath_prepend(write(tmp_path / "site", package))
    shapes = '{"shapes": [{"label": "a", "points": [[1, 2], [30, 9]]}]}'
    folder = write(tmp_path / "set", {"a.png": PNG, "a.json": shapes})
    assert load(folder, tasks="detect_lines").samples[0].gold == [[1, 2, 30, 9]]
    with pytest.raises(InputError, match=r'a.json: the format "labelme" failed on it \(KeyError'):
        read(write(folder, {"a.json": '{"shapes": [{}]}'}))


@pytest.mark.parametrize(
    ("name", "truth", "pages", "boxed", "notes"),
    [
        ("ajax-gt-txt-lines", "text", 24, 0, 0),
        ("ajax-hocr-pages", "hocr", 5, 5, 0),
        ("cremma-alto-handwriting", "alto", 8, 8, 0),
        ("muqtabas-arabic-pages", "text", 12, 0, 1),
        ("ocrd-page-prints", "page", 11, 11, 1),
        ("sroie-receipts", "icdar", 10, 10, 1),
    ],
)
def test_real_sets_are_read_from_their_top_folder(name, truth, pages, boxed, notes):
    dataset = read(real_data(name))
    with_boxes = [page for page in dataset.pages if page.lines]
    assert dataset.settings == {"truth": truth}
    assert (len(dataset.pages), len(with_boxes), len(dataset.notes)) == (pages, boxed, notes)
    assert dataset.gaps == []
    for page in with_boxes:
        assert page.text.split() == " ".join(line.text for line in page.lines).split()


def test_tesseract_reads_real_receipts_at_the_known_rate(bench):
    need_tesseract("eng")
    data = real_data("sroie-receipts")
    model = "--ocr-model=tesseract", "--ocr-model-option=psm=4"
    done = bench(*model, f"--ocr-data={data}", "--ocr-limit=2")
    cer = done.run["benchmarks"]["sroie-receipts"]["aggregate"]["cer"]
    assert cer == pytest.approx(0.491, abs=0.03)
