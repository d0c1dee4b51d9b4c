"""Boxes and pointers follow a degraded image. Ink shows where they should be."""

import json
import re
from dataclasses import replace

import pytest
from box_fixtures import figures, fox_files, load, omni_files, the_gold, write_files
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from pytest_ocrbench import ImageRef, OcrbenchError, Sample, evaluate, load_image, scored_benchmark
from pytest_ocrbench.images import image_digest, image_size
from pytest_ocrbench.images.degrading import Movement
from pytest_ocrbench.records import DEGRADATIONS, Degradation

BOX = [400, 60, 560, 110]
STRENGTHS = {"blur": 1.5, "skew": 12, "jpeg": 10, "lowres": 0.37, "noise": 10}
SEES_INK = """
import json, re

def read(image, prompt):
    ink = image.convert("L").point(lambda grey: 255 * (grey < 100)).getbbox()
    if asked := re.search(r"\\[\\d+, \\d+, \\d+, \\d+\\]", prompt):
        return "WORD" if all(abs(a - b) <= 2 for a, b in zip(json.loads(asked[0]), ink)) else ""
    return json.dumps([{"text": "WORD", "bbox": ink}] if "bbox" in prompt else [ink])
"""


def inked(path, size=(612, 792), box=BOX):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).rectangle((*box[:2], box[2] - 1, box[3] - 1), "black")
    image.save(path, dpi=(300, 300))
    return ImageRef(str(path))


def ink_of(ref):
    return load_image(ref).convert("L").point(lambda grey: 255 * (grey < 128)).getbbox()


@given(
    st.sampled_from(["skew", "lowres"]),
    st.floats(0.3, 0.99),
    st.integers(0, 9),
    st.tuples(st.integers(80, 300), st.integers(60, 200)),
)
def test_a_box_lands_on_its_ink(tmp_path, kind, share, seed, size):
    box, degradation = (
        (10, 5, 70, 40),
        Degradation(kind, share * (45 if kind == "skew" else 1), seed),
    )
    ref = replace(inked(tmp_path / "page.png", size, box), degradation=degradation)
    assert ink_of(ref) == pytest.approx(Movement.of(degradation, size).box(box), abs=1.5)
    assert image_size(ref) == load_image(ref).size


@pytest.mark.parametrize("kind", DEGRADATIONS)
def test_a_copy_differs_from_its_original_and_is_the_same_each_time(tmp_path, kind):
    original = replace(inked(tmp_path / "page.png"), crop=(350, 0, 600, 200), max_side=200)
    copy = replace(original, degradation=Degradation(kind, STRENGTHS[kind], 1))
    assert load_image(copy).tobytes() == load_image(copy).tobytes()
    assert load_image(copy).tobytes() != load_image(original).tobytes()
    assert load_image(copy).mode == "RGB"
    assert image_digest(copy) != image_digest(original)


def test_a_smaller_copy_states_its_lower_resolution(tmp_path):
    ref = replace(inked(tmp_path / "page.png"), degradation=Degradation("lowres", 0.5))
    assert load_image(ref).info["dpi"] == pytest.approx((150, 150), abs=0.1)


def test_a_model_that_sees_the_ink_is_right_on_every_copy(bench, pytester):
    inked(pytester.mkdir("pages") / "a.png")
    record = {
        "text": {"lines": [{"text": "WORD", "box": BOX}]},
        "image": {"width": 612, "height": 792},
    }
    (pytester.path / "pages/a.json").write_text(json.dumps(record))
    pytester.makepyfile(eye=SEES_INK)
    degrade = ",".join(f"{kind}:{strength}" for kind, strength in STRENGTHS.items())
    done = bench(
        *(
            "--ocr-model=python:eye:read",
            "--ocr-data=grounded=pages",
            "--ocr-report=r.html",
        ),
        *("--ocr-option=tasks=lines,detect_lines,find,region", f"--ocr-option=degrade={degrade}"),
    )
    slices = done.run["benchmarks"]["grounded"]["slices"]["degradation"]
    assert {kind: (one["f1"], one["cer"]) for kind, one in slices.items()} == dict.fromkeys(
        ["none", *DEGRADATIONS], (1, 0)
    )
    assert done.samples("grounded")["a/detect_lines@lowres"]["gold"] == [[147.7, 22.2, 206.8, 40.7]]


def test_foxs_pointers_on_the_grid_follow_too(tmp_path):
    write_files(tmp_path, fox_files())
    inked(tmp_path / "focus_benchmark_test/en_pdf_png/en_1.png", (1000, 2000), (53, 662, 61, 670))
    samples = load("fox", tmp_path, degrade="skew:20,lowres", tasks="line").samples
    for copy in (sample for sample in samples if sample.original):
        x, y = json.loads(re.search(r"\[.*\]", copy.prompt)[0])
        (width, height), (x1, y1, x2, y2) = image_size(copy.image), ink_of(copy.image)
        assert x1 <= x * width / 1000 <= x2
        assert y1 <= y * height / 1000 <= y2


def test_omnidocbenchs_crops_and_spans_have_copies(tmp_path):
    benchmark = load("omnidocbench", write_files(tmp_path, omni_files()), degrade="all")
    by_id = {sample.id: sample for sample in benchmark.samples}
    for copy in (sample for sample in benchmark.samples if sample.original):
        original = by_id[copy.original]
        moves = copy.task == "detect_lines" and copy.slices["degradation"] in ("skew", "lowres")
        assert (copy.gold != original.gold, copy.page) == (moves, original.page)
        assert copy.image.crop == original.image.crop
    benchmark.fetch(benchmark.samples)
    assert figures(benchmark, the_gold)[0]["recall"] == 1


def test_boxes_of_an_unknown_shape_are_refused_where_they_would_move(tmp_path):
    sample = Sample("a", inked(tmp_path / "a.png"), {"corners": BOX}, task="lines")
    own = {"own": scored_benchmark(lambda path: [sample], "grounded")}
    with pytest.raises(OcrbenchError, match=r"can't follow the image\. Leave out skew"):
        evaluate(
            lambda image, prompt: "", benchmarks=own, options={"degrade": "blur,skew"}, cache=None
        )
