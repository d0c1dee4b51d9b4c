"""The three benchmarks, run as a user would."""

import json

import pytest
from box_fixtures import LINES, SIZE, fox_files, omni_files, omni_page, pair, write_files
from support import ROOT, need_program, need_tesseract

FRAMES = {"pixels": SIZE, "resized": (616, 784), "0-1000": (1000, 1000)}
# Knows the page by heart, and speaks of places only in its own coordinates.
ORACLE = """
import json, re
from pytest_ocrbench import text2d

def read(image, prompt):
    own = [
        {"text": x["text"], "bbox": [round(v * FRAME[i % 2] / image.size[i % 2])
                                     for i, v in enumerate(x["box"])]}
        for x in LINES
    ]
    if query := re.search('reads "(.*)"', prompt):
        return json.dumps([x["bbox"] for x in own if x["text"].lower() == query[1].lower()])
    if box := re.search(r"\\[\\d+, (\\d+), \\d+, \\d+\\]", prompt):
        return "".join(x["text"] for x in own if abs(x["bbox"][1] - int(box[1])) <= 1)
    if "TEXT2D" in prompt:
        return text2d({"text": x["text"], "bbox": x["box"]} for x in LINES)
    if "TEXT" in prompt:
        return " ".join(x["text"] for x in LINES)
    return json.dumps(own if "bbox" in prompt else [x["bbox"] for x in own])
"""
THRESHOLDS = f"--ocr-thresholds={ROOT / 'thresholds.toml'}"


@pytest.mark.parametrize(
    ("spoken", "declared", "workers"),
    [
        ("pixels", "pixels", "-n0"),
        ("resized", "resized", "-n0"),
        ("0-1000", "0-1000", "-n2"),
        ("pixels", "0-1000", "-n0"),
        ("resized", None, "-n0"),
        ("0-1000", "resized", "-n0"),
    ],
)
def test_the_gold_scores_1_only_in_the_declared_convention(
    bench, pytester, spoken, declared, workers
):
    write_files(pytester.path / "pages", pair("a"))
    pytester.makepyfile(oracle=f"FRAME, LINES = {FRAMES[spoken]}, {LINES}\n{ORACLE}")
    option = [f"--ocr-model-option=coordinates={declared}"] if declared else []
    done = bench(
        "--ocr-model=python:oracle:read", "--ocr-data=grounded=pages", THRESHOLDS, workers, *option
    )
    aggregate = done.run["benchmarks"]["grounded"]["aggregate"]
    if spoken == declared:
        assert (aggregate["f1"], aggregate["composite"]) == (1, 1)
        assert (done.ret, set(done.gates.values())) == (1, {"passed"})
        assert ["there is no baseline" in reason for reason in done.run["reasons"]] == [True]
    else:
        assert aggregate["f1"] < 0.5
        assert (done.ret, done.run["verdict"]) == (1, "fail")
        detection = done.samples("grounded")["a/detect_lines"]
        assert detection["flags"] == ["box_scale"]
        assert detection["hint"].endswith(f"coordinates={spoken}")


def test_fox_pointers_reach_a_model_in_its_pixels(bench, pytester):
    write_files(pytester.path / "data", fox_files())
    pytester.makepyfile(echo="def read(image, prompt): return prompt")
    done = bench(
        "--ocr-model=python:echo:read",
        "--ocr-data=fox=data",
        "--ocr-option=scorer=fox-official",
        THRESHOLDS,
    )
    samples = done.samples("fox")
    assert samples["en/region/0"]["prediction"].endswith("[127, 330, 1273, 1650]")
    assert samples["en/line/1"]["prediction"].endswith("[72, 549]")
    assert set(done.gates.values()) == {"failed"}
    assert "METEOR is left out" in done.output


def test_a_task_that_an_engine_cannot_do_is_an_error(bench, pytester):
    need_tesseract("eng")
    write_files(pytester.path / "data", omni_files())
    done = bench("--ocr-model=tesseract", "--ocr-data=omnidocbench=data", THRESHOLDS)
    errors = {name: s["error"] for name, s in done.samples("omnidocbench").items() if s["error"]}
    assert list(errors) == ["a.pdf_1/formula-2", "b/formula-2"]
    assert "formula" in errors["b/formula-2"]
    assert (done.ret, done.run["verdict"]) == (1, "fail")


def test_a_limit_on_cdm_turns_it_on(bench, pytester):
    need_program("pdflatex")
    need_program("pdftoppm")
    (pytester.path / "p.json").write_text(json.dumps([omni_page(formula_pred="a+b")]))
    pytester.makefile(".toml", thresholds="[omnidocbench.aggregate]\ncdm = { min = 0.8 }")
    done = bench("--ocr-model=replay:p.json", "--ocr-benchmark=omnidocbench")
    assert [(gate["outcome"], gate["value"]) for gate in done.run["gates"]] == [("failed", 0.75)]


def test_stored_scores_without_cdm_do_not_count_for_its_gate(bench, pytester):
    need_program("pdflatex")
    need_program("pdftoppm")
    pages = [omni_page("right.png", formula_pred="a+b=c"), omni_page("b.png", formula_pred="zzz")]
    (pytester.path / "p.json").write_text(json.dumps(pages))
    command = "--ocr-model=replay:p.json", "--ocr-benchmark=omnidocbench"
    bench(*command)
    pytester.makefile(".toml", thresholds="[omnidocbench.aggregate]\ncdm = { min = 0.9 }")
    (gate,) = bench(*command, "-k", "right or gate").run["gates"]
    assert gate["message"].endswith("judged on 1 of 2 samples)")


def test_a_task_is_won_by_its_own_term_of_the_composite(bench, pytester, ocrbench):
    write_files(pytester.path / "pages", pair("a"))
    records = [{"text": line["text"], "bbox": line["box"]} for line in LINES]
    answers = {"garbage": [one | {"text": "zzz"} for one in records], "reader": records[:-1]}
    for label, lines in answers.items():
        pytester.makepyfile(
            **{label: f"def read(image, prompt):\n    return {json.dumps(lines)!r}"}
        )
        words = f"--ocr-model=python:{label}:read", "--ocr-data=grounded=pages"
        bench(*words, f"--ocr-label={label}", to=f"{label}.json")
    rows = map(str.split, ocrbench("rank", "garbage.json", "reader.json")[1].splitlines())
    assert ["lines", "1", "reader", "?", "cer_e2e"] in [row[:5] for row in rows]
