"""CHURRO-DS and SARD from the command line."""

import json
import shutil
import subprocess

import hub_standin
import pytest
from PIL import Image, ImageDraw, ImageFont, features
from support import ROOT, absent, conformance, need_program, need_tesseract, real_data
from text_layouts import churro_row, files_in, png, sard_row, write_csv, write_parquet

from pytest_ocrbench.benchmarks.churro import benchmark as churro
from pytest_ocrbench.benchmarks.sard import benchmark as sard
from pytest_ocrbench.datasets.own import read_own
from pytest_ocrbench.images import read_image_bytes
from pytest_ocrbench.options import Options

LINES = (
    "خرج المسافر من المدينة في الصباح الباكر",
    "وكان الطريق طويلا بين الجبال والوديان",
    "تحفظ المكتبة كتب التاريخ والعلوم القديمة",
    "ويزورها الطلاب في كل يوم من الاسبوع",
    "وقد كتب المعلم الدرس على اللوح ثم جلس",
)
ARABIC_PAGES = (LINES, LINES[::-1])
# Tesseract reads the first two with a CER near 0.02, and the last near 0.2.
FONTS = ("Noto Naskh Arabic", "Noto Sans Arabic", "Noto Nastaliq Urdu")


def render(lines, family):
    if not features.check("raqm"):
        absent("Pillow can't shape Arabic without Raqm")
    listing = [need_program("fc-list"), "--format=%{file}\n", f"{family}:style=Regular"]
    paths = subprocess.run(listing, capture_output=True, text=True, check=True).stdout.splitlines()
    font = ImageFont.truetype(paths[0] if paths else absent(f"{family} is not installed"), 50)
    image = Image.new("RGB", (1300, 700), "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((1220, 150 + 100 * number), line, "black", font, anchor="rs")
    return png(image)


def failed(finished):
    return [name for name, outcome in finished.gates.items() if outcome != "passed"]


def test_one_weak_font_fails_its_gate_alone(bench, pytester):
    need_tesseract("ara")
    for font in FONTS:
        rows = [
            sard_row(font, number, " ".join(lines), render(lines, font))
            for number, lines in enumerate(ARABIC_PAGES)
        ]
        write_csv(pytester.path / "SARD" / font.replace(" ", "_") / "batch_0.csv", rows)
    pytester.makefile(
        ".toml", thresholds='[sard.aggregate]\ncer.max = 0.2\n[sard.by.font."*"]\ncer.max = 0.1'
    )
    finished = bench(
        "--ocr-model=tesseract", "--ocr-model-option=lang=ara", "--ocr-data=sard=SARD", "-n2"
    )
    assert (finished.ret, finished.run["verdict"], len(finished.gates)) == (1, "fail", 4)
    (gate,) = failed(finished)
    assert "Nastaliq" in gate


def test_a_baseline_is_scored_again_once_a_page_has_another_language(bench, pytester):
    # Vowel marks count in Turkish and not in Arabic, so the new label alone raises the score.
    bare = LINES[0]
    marked = "".join(f"{letter}\N{ARABIC FATHA}" if letter != " " else " " for letter in bare)
    pytester.makefile(".toml", thresholds="[churro.regression]\nsimilarity.tolerance = 0.01")

    def run(language, answer, *options, to="run.json"):
        pages = {"a": (marked, language), "b": (bare, "Arabic"), "c": (bare, "Turkish")}
        write_parquet(
            pytester.path / "pages.parquet",
            [churro_row(name, *page) for name, page in pages.items()],
        )
        answers = {"a": answer, "b": bare, "c": bare}
        lines = [json.dumps({"id": name, "prediction": text}) for name, text in answers.items()]
        (pytester.path / "answers.jsonl").write_text("\n".join(lines))
        command = "--ocr-model=replay:answers.jsonl", "--ocr-data=churro=pages.parquet"
        return bench(*command, *options, to=to)

    run("Turkish", bare, to="old.json")
    same = run("Arabic", bare, "--ocr-baseline=old.json", "--ocr-require-pass")
    assert (same.ret, same.run["verdict"]) == (0, "pass")
    # This answer beats the baseline's stored score of 0.54, but not its 1.0 as an Arabic page.
    worse = run("Arabic", bare[:30], "--ocr-baseline=old.json", "--ocr-require-pass")
    assert (worse.ret, worse.run["verdict"]) == (1, "incomplete")
    assert "churro.regression.similarity" in worse.output


@pytest.mark.parametrize("table", ["sample", "aggregate"])
def test_a_limit_on_repetition_alone_does_not_pass_a_blank_page(bench, pytester, table):
    (pytester.path / "answers.jsonl").write_text('{"id": "a", "prediction": ""}')
    write_parquet(pytester.path / "pages.parquet", [churro_row("a")])
    pytester.makefile(".toml", thresholds=f"[churro.{table}]\nrepetition.max = 0")
    done = bench("--ocr-model=replay:answers.jsonl", "--ocr-data=churro=pages.parquet")
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")


def test_churro_on_real_pages(bench, pytester):
    need_tesseract("frk")
    rows = []
    for name, part, language, kind in (
        ("ocrd-page-prints", "data/clauren_mimil_1815", "German", "print"),
        ("cremma-alto-handwriting", "data/journal-mme-de-genlis", "French", "handwriting"),
    ):
        page = read_own(real_data(name) / part, Options(), {}).pages[0]
        rows.append(churro_row(page.id, page.text, language, kind, read_image_bytes(page.image)))
    write_parquet(pytester.path / "pages.parquet", rows)
    pytester.makefile(".toml", thresholds='[churro.by.language."*"]\nsimilarity.min = 0.7')
    finished = bench(
        "--ocr-model=tesseract",
        "--ocr-model-option=lang=frk",
        "--ocr-data=churro=pages.parquet",
        "-n2",
    )
    assert (finished.ret, len(finished.gates)) == (1, 2)
    (gate,) = failed(finished)
    assert "French" in gate


def test_an_official_outputs_file_is_scored_to_the_official_figures(bench, pytester, workers):
    entries = [
        {
            "example_id": case["id"],
            "gold_text": case["gold"],
            "predicted_text": case["prediction"],
            "main_language": case["group"]["language"],
            "document_type": case["group"]["document_type"],
            "metadata": {},
        }
        for case in conformance("churro.jsonl")
    ]
    (empty,) = (entry for entry in entries if entry["example_id"].endswith("empty-prediction"))
    empty["metadata"]["benchmark_error"] = {"type": "TimeoutError"}
    (pytester.path / "outputs.json").write_text(json.dumps(entries))
    finished = bench("--ocr-model=replay:outputs.json", "--ocr-benchmark=churro", workers)
    expected = conformance("churro.aggregate.json")["unrounded"]
    found = finished.run["benchmarks"]["churro"]["aggregate"]
    assert found["similarity"] == pytest.approx(expected["cluster_mean"]["total"], abs=1e-9)
    pages = expected["aggregate_metrics"]["normalized_levenshtein_similarity"]
    assert found["page_similarity"] == pytest.approx(pages, abs=1e-9)
    assert finished.ret == 1
    assert "TimeoutError" in finished.samples("churro")[empty["example_id"]]["error"]


def test_the_shipped_tests_and_limits_from_the_hub_and_then_offline(bench, pytester, monkeypatch):
    gold = "one two three four five"
    rows = [
        churro_row(f"a/{n}", gold, kind=kind) for n, kind in enumerate(["print", "handwriting"])
    ]
    write_parquet(pytester.path / "c" / "data" / "test-00000-of-00001.parquet", rows)
    write_csv(pytester.path / "s" / "Amiri" / "0.csv", [sard_row("Amiri", n, gold) for n in (0, 1)])
    for name in ("benchmarks/test_churro.py", "benchmarks/test_sard.py", "thresholds.toml"):
        shutil.copy(ROOT / name, pytester.path)
    pytester.makepyfile(reader=f"def read(image, prompt): return {gold!r}")
    with hub_standin.serving(monkeypatch, pytester.path) as hub:
        commit = hub.publish(churro.REPO, files_in(pytester.path / "c"))
        hub.publish(sard.REPO, files_in(pytester.path / "s"))
        first = bench("--ocr-model=python:reader:read", "-n2")
        assert (first.ret, set(first.gates.values())) == (1, {"passed"})
        assert ["there is no baseline" in why for why in first.run["reasons"]] == [True, True]
        assert commit in first.run["benchmarks"]["churro"]["signature"]
        assert sum(path.endswith("/revision/main") for path in hub.requests) == 2
        hub.requests.clear()
        again = bench("--ocr-model=python:reader:read", "--ocr-no-cache")
        assert (again.ret, again.gates, hub.requests) == (1, first.gates, [])
    assert set(first.run["benchmarks"]) == {"churro", "sard"}
    assert len(first.gates) >= 8


def test_a_gated_data_set_stops_the_run_with_one_message(bench, pytester, monkeypatch):
    pytester.makepyfile(reader="def read(image, prompt): return ''")
    with hub_standin.serving(monkeypatch, pytester.path) as hub:
        hub.publish(sard.REPO, {"Amiri/0.csv": b"image_name,chunk"})
        hub.gated.add(sard.REPO)
        finished = bench("--ocr-model=python:reader:read", "--ocr-benchmark=sard", "-n2")
    assert finished.ret == pytest.ExitCode.USAGE_ERROR
    assert finished.output.count("the data set is gated") == 1
    assert "Traceback" not in finished.output
