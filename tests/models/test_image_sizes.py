"""The size options on the back ends that have no image processor, and the boxes that come back."""

import json

import pytest
from backend_support import noise
from chat_standin import Standin, completion, sent_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from support import need_module, need_program

from pytest_ocrbench.models.geometry import at_size, fitted, sent_size
from pytest_ocrbench.options import Options

SIZES = st.tuples(st.integers(20, 5000), st.integers(20, 5000))
FINDER = """
import json
from PIL import ImageOps

def size(image, prompt):
    return "{} {}".format(*image.size)

def own(image, prompt, longest_edge):
    return f"{longest_edge} {image.width}"

def ink(image, prompt):
    return json.dumps([ImageOps.invert(image).convert("L").point(lambda v: v > 127).getbbox()])

class Keyed:
    def predict(self, requests):
        return {"texts": ["texts"] * len(requests)}
"""


def option(**values):
    return [f"--ocr-model-option={key}={value}" for key, value in values.items()]


@given(SIZES, st.integers(100, 3000), st.integers(10_000, 4_000_000))
def test_an_image_is_shrunk_no_further_than_the_bounds_ask(size, edge, area):
    width, height = fitted(size, {"longest_edge": edge, "max_pixels": area})
    assert max(width, height) <= edge
    assert width * height <= area
    scale = min(1, edge / max(size), (area / (size[0] * size[1])) ** 0.5)
    assert min(width, height) == pytest.approx(min(size) * scale, abs=2)
    assert ((width, height) == size) == (scale == 1)


def test_a_lower_bound_alone_shrinks_nothing_for_a_server():
    assert sent_size((5600, 8400), Options({"min_pixels": "9000"})) == (5600, 8400)


def test_the_resolution_follows_the_size():
    image = noise(600, 400)
    image.info["dpi"] = (300, 300)
    assert at_size(image, (300, 200)).info["dpi"] == (150, 150)


@pytest.fixture
def page(pytester):
    """A page of 2000 by 1000 with one line, and the options that ask for its box."""
    image = Image.new("RGB", (2000, 1000), "white")
    draw, line = (
        ImageDraw.Draw(image),
        {"text": "Harvest home", "font": ImageFont.load_default(120)},
    )
    draw.text((1000, 700), fill="black", **line)
    image.save(pytester.path / "page.png")
    lines = [{"text": line["text"], "bbox": draw.textbbox((1000, 700), **line)}]
    row = {"id": "p", "image": "page.png", "text": line["text"], "lines": lines}
    (pytester.path / "pages.jsonl").write_text(json.dumps(row))
    pytester.makepyfile(finder=FINDER)
    return "--ocr-data=pages.jsonl"


def only_sample(finished):
    assert finished.run, finished.output
    [sample] = finished.samples("pages").values()
    return sample


@pytest.mark.parametrize(
    ("options", "seen"),
    [
        ({"longest_edge": 500}, "500 250"),
        ({"longest_edge": 4000}, "2000 1000"),
        ({"max_pixels": 500_000}, "1000 500"),
        ({"min_pixels": 8_000_000}, "4000 2000"),
        ({"max_pixels": 500_000, "coordinates": "resized"}, "980 476"),
    ],
)
def test_a_python_model_gets_the_image_at_that_size(bench, page, options, seen):
    finished = bench("--ocr-model=python:finder:size", page, *option(**options))
    assert only_sample(finished)["prediction"] == seen


def test_a_python_model_with_a_longest_edge_of_its_own_is_left_to_it(bench, page):
    finished = bench("--ocr-model=python:finder:own", page, *option(longest_edge="auto"))
    assert only_sample(finished)["prediction"] == "auto 2000"


BOXES = "--ocr-option=tasks=detect_lines"
SHRINKING = [{"longest_edge": 1000}, {"max_pixels": 500_000}]


@pytest.mark.parametrize("options", SHRINKING, ids=str)
@pytest.mark.parametrize("model", ["python:finder:ink", "tesseract", "rapidocr"])
def test_boxes_on_a_shrunk_image_map_back_to_the_page(bench, page, model, options):
    if model == "tesseract":
        need_program("tesseract")
    elif model == "rapidocr":
        need_module("rapidocr", "rapidocr")
    sample = only_sample(bench(f"--ocr-model={model}", page, BOXES, *option(**options)))
    assert (sample["size"], sample["frame"]) == ([2000, 1000], [1000, 500])
    assert sample["scores"]["f1"] == 1


@pytest.mark.parametrize("options", SHRINKING, ids=str)
@pytest.mark.parametrize("coordinates", ["pixels", "resized"])
def test_a_servers_boxes_map_back_to_the_page(bench, page, options, coordinates):
    finder = {}
    exec(FINDER, finder)

    def reply(body):
        status, payload = completion(finder["ink"](sent_image(body), ""))
        return status, payload | {"usage": None}  # It counts no tokens to check the size by.

    server = Standin(reply)
    run = ["--ocr-model=openai:m", f"--ocr-endpoint={server.url}", page, BOXES]
    try:
        sample = only_sample(bench(*run, *option(coordinates=coordinates, **options)))
    finally:
        server.stop()
    assert sample["frame"] == pytest.approx(
        sent_image(server.bodies[0]).size, abs=14 * (coordinates == "resized")
    )
    assert sample["frame"][0] < 1020
    assert sample["scores"]["f1"] == 1


def test_a_presets_longest_edge_reaches_a_server_and_the_signature(bench, page, workers):
    server = Standin()
    try:
        finished = bench("--ocr-model=smolvlm-256m", f"--ocr-endpoint={server.url}", page, workers)
    finally:
        server.stop()
    assert sent_image(server.bodies[0]).size == (512, 256)
    [benchmark] = finished.run["benchmarks"].values()
    assert "longest_edge=512" in benchmark["signature"]


def test_a_predict_that_returns_a_dict_is_an_error(bench, page, workers):
    finished = bench("--ocr-model=python:finder:Keyed", page, workers)
    assert finished.ret == 1
    assert "predict returned a dict. Return a list" in only_sample(finished)["error"]
