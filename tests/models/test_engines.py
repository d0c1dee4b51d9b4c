import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from box_fixtures import aggregates
from PIL import Image, ImageDraw, ImageFont
from support import need_module, need_tesseract, real_data

from pytest_ocrbench.benchmarks.base import Setup
from pytest_ocrbench.benchmarks.own import OWN
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import load_image
from pytest_ocrbench.models.base import Request, Spec
from pytest_ocrbench.models.engines import Engine, Rapid, Reading, Tesseract, _reading
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Span
from pytest_ocrbench.scoring.boxes import match_boxes

TEXTS = ["Harbour committee minutes", "Total amount due", "Signed in Port Ellery"]


def spec(**options):
    return Spec("engine", options=Options(options, "--ocr-model-option"))


def ask(model, image, task, **more):
    ((_, prediction),) = model.answer([Request(image, "", task=task, **more)])
    return prediction.text


@pytest.fixture(scope="module", params=[Tesseract, Rapid])
def engine(request):
    if request.param is Tesseract:
        need_tesseract("eng")
    else:
        need_module("rapidocr", "rapidocr")
    assert request.param.identify(spec(), None).weights
    return request.param(spec())


def test_an_engine_answers_every_task_from_its_boxes(engine, capfd):
    image = Image.new("RGB", (640, 480), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(32)
    boxes = [draw.textbbox((40, 60 + 120 * n), text, font) for n, text in enumerate(TEXTS)]
    for n, text in enumerate(TEXTS):
        draw.text((40, 60 + 120 * n), text, "black", font)

    for task in ("text", "text2d"):
        assert ask(engine, image, task).split() == " ".join(TEXTS).split()
    assert [line["text"] for line in json.loads(ask(engine, image, "lines"))] == TEXTS
    assert len(match_boxes(boxes, json.loads(ask(engine, image, "detect_lines")))) == 3
    found = json.loads(ask(engine, image, "find", query="TOTAL amount dve"))
    assert (len(found), match_boxes(boxes, found)) == (1, [(1, 0)])
    assert ask(engine, image, "find", query="zebra crossing") == "[]"
    assert ask(engine, image, "region", pointer=boxes[2]) == TEXTS[2]
    assert ask(engine, image, "point", pointer=(35, 200)) == TEXTS[1]
    if "paragraphs" in engine.TASKS:
        assert "Total amount due" in ask(engine, image, "paragraphs")
    assert capfd.readouterr() == ("", "")


def test_a_blank_page_has_no_boxes(engine):
    blank = Image.new("RGB", (200, 200), "white")
    assert [ask(engine, blank, task) for task in ("text", "lines")] == ["", "[]"]


def test_a_page_is_read_once_for_all_its_questions():
    reads = []

    class Counting(Engine):
        identify = None

        def read(self, image):
            reads.append(image.getpixel((0, 0)))
            return Reading(str(image.getpixel((0, 0))), [Span("a", (0, 0, 1, 1))])

    model, shades = Counting(spec()), [0, 1] * 20
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda shade: ask(model, Image.new("L", (9, 9), shade), "text"), shades)
    assert list(answers) == list(map(str, shades))
    assert sorted(reads) == [0, 1]


def test_tesseract_gives_its_own_plain_text():
    need_tesseract("eng")
    model = Tesseract(spec(psm="7"))
    lines = real_data("ajax-gt-txt-lines") / "data" / "cu31924087948174"
    benchmark = OWN.load(Setup("lines", lines))
    found, _ = aggregates(benchmark, lambda sample: ask(model, load_image(sample.image), "text"))
    assert found["cer"] == pytest.approx(0.121, abs=0.005)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lang": "eng+chi_xyz"}, "apt-get install tesseract-ocr-chi-xyz"),
        ({"lang": " "}, "name a language"),
        ({"psm": "0"}, "psm=0"),
        ({"coordinates": "0-1000"}, "works in pixels"),
    ],
)
def test_bad_options_are_refused_before_loading(options, message):
    need_tesseract("eng")
    with pytest.raises(InputError, match=message):
        Tesseract.identify(spec(**options), None)


def test_other_traineddata_is_another_model(monkeypatch, tmp_path):
    need_tesseract("eng")
    monkeypatch.setenv("TESSDATA_PREFIX", str(tmp_path))
    seen = set()
    for content in (b"one", b"two", b"one"):
        (tmp_path / "eng.traineddata").write_bytes(content)
        seen.add(Tesseract.identify(spec(), None).weights)
    assert len(seen) == 2


def test_a_missing_engine_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="apt-get install tesseract-ocr"):
        Tesseract.identify(spec(), None)
    monkeypatch.setattr("pytest_ocrbench.extras.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[rapidocr\]"):
        Rapid.identify(spec(), None)


@pytest.mark.parametrize(
    ("text", "words", "line"),
    [
        ("今天 天 气 ， 共 12 人 OK", "今天 天 气 ， 共 12 人 OK", "今天天气，共 12 人 OK"),
        ("ดีมาก เรา", "ด ี ม า ก เร า", "ดีมาก เรา"),
        ("“a” “b” 한 글", "“a” “b” 한 글", "“a” “b” 한 글"),
    ],
)
def test_tesseract_adds_no_space_to_a_script_that_has_none(text, words, line):
    rows = ["4\t1\t1\t1\t1\t0", "3\t1\t1\t1\t0\t0"]
    table = [f"{row}\t0\t0\t9\t9\t-1\t" for row in rows]
    table += [f"5\t1\t1\t1\t1\t{n}\t0\t0\t9\t9\t90\t{w}" for n, w in enumerate(words.split(), 1)]
    reading = _reading(text, "\n".join(["header", *table]))
    assert (reading.text, [span.text for span in reading.lines]) == (line, [line])


@pytest.mark.parametrize(("line", "words"), [("姓名 张三", []), ("姓名", ["姓", "名"])])
def test_a_region_has_the_spaces_of_its_line(line, words):
    class Fixed(Engine):
        identify = None

        def read(self, image):
            box = (0, 0, 9, 9)
            return Reading(line, [Span(line, box)], words=[Span(word, box) for word in words])

    assert ask(Fixed(spec()), Image.new("RGB", (9, 9)), "region", pointer=(0, 0, 9, 9)) == line
