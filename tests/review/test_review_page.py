"""The review page in a real browser, driven by the keyboard."""

import json
import shutil

import pytest
from production import by_the_gold, review_of
from support import need_module, need_tesseract, real_data
from weekly import gold, misread

from pytest_ocrbench.datasets.own import read_own
from pytest_ocrbench.options import Options
from pytest_ocrbench.review import locating

GOLDS = {f"{n:02}": gold(str(n)) for n in range(6)}


@pytest.fixture
def review(visit, prod):
    def open_it():
        return visit(prod.path / "review.html")

    yield open_it
    if (prod.path / "review.html").exists():
        open_it().evaluate("localStorage.clear()")


def saved(page, key):
    with page.expect_download() as download:
        page.keyboard.press(key)
    return [json.loads(line) for line in download.value.path().read_text("utf-8").splitlines()]


def embedded(prod, name):
    html = (prod.path / "review.html").read_text("utf-8")
    return json.loads(html.partition(f'id="{name}">')[2].partition("</script>")[0])


def real_pages(prod, name, count):
    pages = read_own(real_data(name), Options()).pages[:count]
    (prod.path / "prod").mkdir(exist_ok=True)
    for number, page in enumerate(pages):
        shutil.copy(
            page.image.path, prod.path / "prod" / f"{name[:4]}{number}{page.image.path[-4:]}"
        )
    return {f"{name[:4]}{number}": page for number, page in enumerate(pages)}


def with_a_wrong_letter_in_some_words(text, letter, every=12):
    words = text.split()
    wrong = (n for n in range(3, len(words), every) if len(words[n]) > 3)
    for n in wrong:
        words[n] = words[n][:2] + letter + words[n][3:]
    return " ".join(words)


def test_latin_and_arabic_pages_from_the_first_key_to_the_verdict(prod, review):
    need_tesseract("eng", "ara")
    pages = real_pages(prod, "muqtabas-arabic-pages", 1) | real_pages(prod, "ocrd-page-prints", 1)
    golds = {name: " ".join(page.text.split()) for name, page in pages.items()}
    letters = {"muqt0": "ڤ", "ocrd0": "x"}
    prod.pair({n: with_a_wrong_letter_in_some_words(golds[n], letters[n]) for n in golds}, golds)
    asked, page = prod.ask(20), review()
    assert {row["sample"] for row in asked} == set(golds)
    assert sum("crop" in row for row in embedded(prod, "index")["rows"]) >= 18
    for row, judgement in zip(asked, by_the_gold(asked, golds), strict=True):
        assert [page.locator(f"#text-{s} .framed").inner_text() for s in "ab"] == [
            row["a"],
            row["b"],
        ]
        is_arabic = row["sample"] == "muqt0"
        assert page.locator("#text-a").get_attribute("dir") == ("rtl" if is_arabic else "ltr")
        if is_arabic:  # No mark cuts a word, whose letters would lose their joins.
            assert page.locator("#text-a ins").all_inner_texts() == [row["a"]]
        mark = page.locator("#viewport rect").bounding_box()
        assert 0 < mark["y"] + mark["height"] / 2 < 720
        page.keyboard.press(judgement["choice"][0])
    code, _, run = prod.compare(saved(page, "Enter"))
    assert (code, review_of(run)["better"], review_of(run)["worse"]) == (0, 20, 0)


def test_every_key_and_a_closed_tab(prod, review):
    prod.pair(GOLDS, {name: misread(text, 0.01) for name, text in GOLDS.items()})
    ids, page = [row["question"] for row in prod.ask(6)], review()
    for key in ("a", "u", "2", "s", "ArrowRight", "n", "Escape", "n"):
        page.keyboard.press(key)
    page.keyboard.press("Control+a")
    page.keyboard.type("a bus")
    page.keyboard.press("Enter")
    page.keyboard.down("a")
    page.keyboard.down("a")  # It is held down.
    page.keyboard.up("a")
    assert page.inner_text("#count") == "4 of 6 judged"

    prod.ask(7)
    page = review()
    assert page.inner_text("#count") == "4 of 7 judged"
    page.evaluate(
        "dispatchEvent.call(window, new KeyboardEvent('keydown', {key: 'ش', code: 'KeyA'}))"
    )
    assert saved(page, "w") == [
        {"question": ids[0], "choice": "b"},
        {"question": ids[1], "choice": "same"},
        {"question": ids[2], "choice": "a"},
        {"question": ids[3], "choice": "neither", "text": "a bus"},
        {"question": ids[4], "choice": "a"},
    ]


def test_undo_takes_back_the_last_step_even_of_an_earlier_tab(prod, review):
    prod.pair(GOLDS, {name: misread(text, 0.01) for name, text in GOLDS.items()})
    ids, page = [row["question"] for row in prod.ask(5)], review()
    for key in ("a", "ArrowRight", "b", "b"):
        page.keyboard.press(key)
    page = review()
    page.keyboard.press("u")
    assert [row["question"] for row in saved(page, "w")] == [ids[0], ids[2]]


def test_letters_that_look_alike_are_named(prod, review):
    prod.pair({"1": "a bank note"}, {"1": "a b\u0430nk note"})
    prod.ask()
    assert "CYRILLIC SMALL LETTER A" in review().inner_text("#names")


@pytest.mark.parametrize("width", [1280, 400])
def test_a_long_reading_turns_by_key_and_can_be_selected(prod, review, width):
    prod.pair({"1": "Start " + " ".join(GOLDS.values())}, {"1": "Start"})
    prod.ask()
    page = review()
    page.set_viewport_size({"width": width, "height": 720})
    page.keyboard.press("PageDown")
    assert max(page.eval_on_selector_all(".reading .text", "all => all.map(t => t.scrollTop)")) > 0
    skip, card = (page.locator(name).bounding_box() for name in ("#skip", "#question"))
    assert skip["y"] + skip["height"] < card["y"] + card["height"]
    box = page.locator("#text-a").bounding_box()
    page.mouse.move(box["x"] + 4, box["y"] + 14)
    page.mouse.down()
    page.mouse.move(box["x"] + 90, box["y"] + 14)
    page.mouse.up()
    assert page.inner_text("#count") == "0 of 1 judged"


def test_a_later_round_holds_only_its_own_pages_and_saves_the_earlier_judgements_too(prod, review):
    prod.pair(GOLDS, {name: text.replace("e", "c", 1) for name, text in GOLDS.items()})
    first = [{"question": row["question"], "choice": "same"} for row in prod.ask(4)]
    prod.compare(first)
    (last,) = prod.ask(5, "--judgements=j.jsonl")
    assert (prod.path / "review.html").read_text("utf-8").count('"picture":') == 1
    page = review()
    page.keyboard.press("b")
    assert saved(page, "Enter") == [*first, {"question": last["question"], "choice": "b"}]


@pytest.mark.parametrize("width", [1280, 400])
def test_an_answer_stays_text_and_all_fits_the_screen(prod, review, width):
    hostile = "</script><img src=x onerror='window.pwned=1'>\u202e\ud800"
    prod.pair({"1": f"one {hostile} two"}, {"1": "one two"})
    prod.ask()
    page = review()
    page.set_viewport_size({"width": width, "height": 720})
    texts = page.locator(".framed").all_inner_texts()
    assert "nothing" in texts
    assert any(text.startswith("</script><img src=x") for text in texts)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#skip").bounding_box()["y"] < 700


@pytest.mark.parametrize("engine", ["tesseract", "rapidocr"])
def test_the_crop_shows_the_line_that_has_the_place(prod, monkeypatch, engine):
    need_tesseract("eng") if engine == "tesseract" else need_module("rapidocr", "rapidocr")
    if engine == "rapidocr":
        monkeypatch.setattr(locating, "_LANGUAGES", {})
    pages = real_pages(prod, "sroie-receipts", 2)
    olds = {name: page.text for name, page in pages.items()}
    prod.pair(
        olds, {n: with_a_wrong_letter_in_some_words(text, "#", 5) for n, text in olds.items()}
    )
    prod.ask()
    rows, hits = embedded(prod, "index")["rows"], 0
    for row in (one for one in rows if "crop" in one):
        word, (_, top, _, bottom) = row["a"] if "#" in row["b"] else row["b"], row["box"]
        boxes = (line.box for line in pages[row["sample"]].lines if word in line.text)
        hits += any(box[1] < bottom and top < box[3] for box in boxes)
    assert hits >= 0.7 * len(rows) > 7


def test_without_an_engine_the_page_is_scrolled_to_about_the_place(prod, review, monkeypatch):
    monkeypatch.setattr(locating, "_engine_for", lambda script: None)
    text = real_pages(prod, "sroie-receipts", 1)["sroi0"].text
    prod.pair({"sroi0": text}, {"sroi0": f"{text} more"})
    prod.ask()
    page = review()
    assert page.evaluate("byId('viewport').scrollTop") > 0
    assert "% into its text" in page.inner_text("#where")
