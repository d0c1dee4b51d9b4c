"""An ordinary file loads, two possible readings are refused, and no page drops out unnamed."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import PNG, hocr, hocr_line, lost, read, replayed, simple_page, texts, write

from pytest_ocrbench.errors import InputError

IMAGES = {"a.png": PNG, "b.png": PNG}


def listed(folder, name, content, **options):
    return list(texts(write(folder, IMAGES | {name: content}), **options).values())


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("m.tsv", 'image\ttext\na.png\t"Yes."\nb.png\tNo', ['"Yes."', "No"]),
        ("m.tsv", 'image\ttext\tlang\na.png\t"Yes."\ten\nb.png\t"No."\ten', ['"Yes."', '"No."']),
        (
            "m.tsv",
            'image\ttext\na.png\t"Yes," he said\nb.png\t5" nail',
            ['"Yes," he said', '5" nail'],
        ),
        ("m.tsv", 'image\ttext\na.png\t"Come in,\nb.png\tand sit."', ['"Come in,', 'and sit."']),
        ("m.tsv", 'image\ttext\na.png\t"Yes, sir"\nb.png\tOak, elm', ['"Yes, sir"', "Oak, elm"]),
        ("m.tsv", 'image\ttext\na.png\t"""Yes."""\nb.png\t"Oak, elm"', ['"Yes."', "Oak, elm"]),
        ("m.tsv", '"image"\t"text"\n"a.png"\t"Yes."\n"b.png"\t"No"', ["Yes.", "No"]),
        ("m.tsv", 'image\ttext\na.png\t"one\ntwo"\nb.png\tNo', ["one\ntwo", "No"]),
        ("m.csv", 'image,text\na.png,"Mill Lane"\nb.png,No', ["Mill Lane", "No"]),
        ("m.csv", "image;text\r\na.png;Dear Sir\r\nb.png;thanks;\r\n", ["Dear Sir", "thanks;"]),
        ("m.csv", "image,text,\na.png,one,\nb.png,two,", ["one", "two"]),
        (
            "m.csv",
            'image,text\na.png,"Files:\nthe logo, 7 KB"\nb.png,',
            ["Files:\nthe logo, 7 KB", ""],
        ),
        ("m.csv", '\ufeffOur labels\r\n\r\na.png;"x; y"\r\nb.png;z', ["x; y", "z"]),
        ("m.csv", 'filename,words\na.png,"Yes."\nb.png,1,250,', ['"Yes."', "1,250,"]),
        ("m.csv", "filename,words\na.png,1,2\nb.png,3,4", ["1,2", "3,4"]),
        ("gt.txt", "a.png,Oak, elm\nb.png,Day, all", ["Oak, elm", "Day, all"]),
        ("gt.txt", "a.png;Mill\nb.png;Oak; elm", ["Mill", "Oak; elm"]),
        ("gt.txt", 'a.png,Mill\nb.png,"Oak, elm"', ["Mill", "Oak, elm"]),
        ("gt.txt", 'a.png,Mill\nb.png,"Yes."', ["Mill", '"Yes."']),
        ("gt.txt", '"a.png","Mill"\n"b.png","Oak"', ["Mill", "Oak"]),
        ("gt.txt", 'a.png, "Mill"\nb.png, "5\\" nail"', ["Mill", '5" nail']),
        ("gt.txt", 'a.png "Yes sir"\nb.png "No"', ['"Yes sir"', '"No"']),
        ("gt.txt", "a.png\tx, file, text\nb.png\tImage | Text", ["x, file, text", "Image | Text"]),
        ("m.tsv", 'image\ttext\n"a.png"\t"Yes"\n"b.png"\t"No"', ["Yes", "No"]),
        ("gt.txt", "image\ttext\na.png\tMill\nb.png\tOak", ["Mill", "Oak"]),
    ],
)
def test_quotes_and_commas_have_one_reading(tmp_path, name, content, expected):
    assert listed(tmp_path, name, content) == expected


@pytest.mark.parametrize(
    ("name", "content", "as_csv", "as_typed"),
    [
        ("m.tsv", 'image\ttext\na.png\t"Yes, sir"\nb.png\tNo', "Yes, sir", '"Yes, sir"'),
        ("m.csv", 'filename,words\na.png,"Yes, sir"\nb.png,No', "Yes, sir", '"Yes, sir"'),
        ("m.csv", 'image,text\na.png,"Yes."\nb.png,Oak, elm', "Yes.", '"Yes."'),
        ("m.csv", "image,text\na.png,one,\nb.png,two,", "one", "one,"),
        ("m.csv", 'image,text\na.png,"Go,\nb.png,now."', "Go,\nb.png,now.", '"Go,'),
    ],
)
def test_where_they_have_two_the_user_chooses(tmp_path, name, content, as_csv, as_typed):
    with pytest.raises(InputError, match=r"line 2: .*quoting=on .* quoting=off"):
        listed(tmp_path, name, content)
    assert listed(tmp_path, name, content, quoting="on")[0] == as_csv
    assert listed(tmp_path, name, content, quoting="off")[0] == as_typed


@pytest.mark.parametrize(
    "content",
    [
        "a.png,Mill,en\nb.png,Oak, elm,de",
        'a.png,"x, y",en\nb.png,z,en',
        "a.pgn x\nb.png y",
        "Mill,a.png\nOak,b.png",
        "a.png,Mill\nimage,text\nb.png,Oak",
    ],
)
def test_a_row_is_never_taken_for_a_header_or_a_title(tmp_path, content):
    with pytest.raises(InputError, match=r"m\.csv, line 1"):
        listed(tmp_path, "m.csv", content)


LINES = st.lists(st.text('ab ,;"', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4)


@given(LINES, st.sampled_from([",", ";", "\t"]), st.sampled_from(["m.csv", "gt.txt"]), st.data())
def test_what_a_csv_writer_wrote_is_read_right_or_refused(tmp_path, golds, separator, name, data):
    stream = io.StringIO()
    quoting = data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    rows = [("image", "text"), *((f"{n}.png", gold) for n, gold in enumerate(golds))]
    writer = csv.writer(stream, delimiter=separator, quoting=quoting)
    writer.writerows(rows[data.draw(st.integers(0, 1)) :])
    pages = replayed(write(tmp_path, {name: stream.getvalue()}) / name).pages
    assert [page.text for page in pages] == golds


@pytest.mark.parametrize(
    "rival",
    [
        "ground_truth",
        "Ground Truth",
        "GT",
        "transcription",
        "label",
        "corrected_text",
        "korrektur",
        "ocr_fixed",
        "expected_output",
    ],
)
def test_a_second_column_that_could_be_the_gold_is_refused(tmp_path, rival):
    rows = f"image,text,{rival}\na.png,Tota1 7.80,Total 7.50\nb.png,Dear Sir,Dear Sir"
    with pytest.raises(InputError, match=r'both "text" and ".*text_column=NAME'):
        listed(tmp_path, "m.csv", rows)
    assert listed(tmp_path, "m.csv", rows, text_column=rival) == ["Total 7.50", "Dear Sir"]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("text,ground_truth", "Total 7.50", "Dear  Sir"),
        ("text,label", "letter", "letter"),
        ("text,prediction", "Tota1 7.80", "Dear 5ir"),
        ("ground_truth,tesseract", "Tota1 7.80", "Dear 5ir"),
    ],
)
def test_a_column_that_could_not_is_no_rival(tmp_path, header, first, second):
    rows = f"image,{header}\na.png,Total 7.50,{first}\nb.png,Dear Sir,{second}"
    assert listed(tmp_path, "m.csv", rows) == ["Total 7.50", "Dear Sir"]


@pytest.mark.parametrize(
    "row",
    [{"text": "", "any": "Total"}, {"text": "1Z3", "label": 123}, {"text": "x", "gt_text": "y"}],
)
def test_a_rival_need_not_look_like_a_sentence(tmp_path, row):
    with pytest.raises(InputError, match="could be the ground truth"):
        listed(tmp_path, "m.jsonl", [{"image": "a.png", **row}])


def test_a_rival_in_a_late_row_counts(tmp_path):
    rows = [{"image": f"{n}.png", "text": "x"} for n in range(1500)]
    with pytest.raises(InputError, match='"text" and "gt"'):
        replayed(write(tmp_path, {"m.jsonl": [*rows, rows[0] | {"gt": "y"}]}) / "m.jsonl")


def result(**more):
    turns = [{"role": "user", "content": "Copy it."}, {"role": "assistant", "content": "GATE 9"}]
    return [{"messages": turns, "images": [image], **more} for image in IMAGES]


def test_a_result_of_inference_gives_its_labels(tmp_path):
    rows = result(response="GATE 9", labels="<think>\n</think>\nGATE 4")
    assert listed(tmp_path, "m.jsonl", rows) == ["GATE 4"] * 2
    for more, message in (({"labels": None}, "no image with ground truth"), ({}, "text_column")):
        with pytest.raises(InputError, match=message):
            listed(tmp_path, "m.jsonl", result(response="GATE 9", **more))


@pytest.mark.parametrize("key", ["label", "labels", "solution", "ground_truth"])
def test_a_chat_with_a_second_gold_is_refused(tmp_path, key):
    with pytest.raises(InputError, match=f'both "messages" and "{key}"'):
        listed(tmp_path, "m.jsonl", result(**{key: "GATE 4"}))
    for chosen, gold in ((key, "GATE 4"), ("messages", "GATE 9")):
        pages = read(tmp_path, text_column=chosen).pages
        assert [(page.text, page.prompt) for page in pages] == [(gold, "Copy it.")] * 2


DONUT = {"meta": {}, "gt_parse": {"text_sequence": "one\ntwo"}}


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        *[(cell, "one\ntwo") for cell in (DONUT, json.dumps(DONUT), ["one", "two"])],
        *[(cell, "one\ntwo") for cell in ('["one","two"]', "['one', \"two\"]", "['one'\n 'two']")],
        *[(text, text) for text in ("[1]", "[sic]", '["a"] and b', '{"total": 4}', "[]")],
    ],
)
def test_a_cells_wrapper_is_no_gold(tmp_path, cell, text):
    rows = [{"image": image, "ground_truth": cell} for image in IMAGES]
    assert listed(tmp_path, "m.jsonl", rows) == [text] * 2


def test_donuts_fields_are_no_text(tmp_path):
    rows = [{"image": "a.png", "ground_truth": '{"gt_parse": {"total": "4"}}'}]
    with pytest.raises(InputError, match=r'line 1: .* no "text_sequence"'):
        listed(tmp_path, "m.jsonl", rows)


@pytest.mark.parametrize(
    ("x", "y", "text"), [(0, 0, "top\nlow"), (200, 40, "low\ntop"), (200, 0, "low\ntop")]
)
@pytest.mark.parametrize("kind", ["paddle", "icdar", "lines"])
def test_one_column_is_read_from_the_top_and_else_the_list_decides(tmp_path, kind, x, y, text):
    boxes = {"low": [0, 40, 90, 60], "top": [x, y, x + 90, y + 20]}
    points = {t: [[a, b], [c, b], [c, d], [a, d]] for t, (a, b, c, d) in boxes.items()}
    paddle = [{"transcription": t, "points": p} for t, p in points.items()]
    icdar = [",".join(f"{a},{b}" for a, b in p) + f",{t}" for t, p in points.items()]
    lines = [{"text": t, "bbox": box} for t, box in boxes.items()]
    files = {
        "paddle": {"Label.txt": f"a.png\t{json.dumps(paddle)}"},
        "icdar": {"a.txt": "\n".join(icdar)},
        "lines": {"m.jsonl": [{"image": "a.png", "lines": lines}]},
    }
    assert texts(write(tmp_path, {"a.png": PNG, **files[kind]})) == {"a": text}


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1252", "Müller €"), ("GBK", "今天早上"), ("shift-jis", "ソフト表")]
)
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.txt", "{}"),
        ("a.md", "{}"),
        ("a.txt", "1,2,30,2,30,9,1,9,{}"),
        ("a.hocr", hocr(hocr_line("{}"), images=["a.png"])),
        ("m.csv", "image,text\na.png,{}"),
        ("gt.txt", "a.png\t{}"),
        ("m.jsonl", '{{"image": "a.png", "text": "{}"}}'),
    ],
)
def test_another_encoding_is_named_by_the_user(tmp_path, encoding, text, name, form):
    write(tmp_path, {"a.png": PNG, name: form.format(text).encode(encoding)})
    with pytest.raises(InputError, match=f"{name}, line .*--ocr-option=encoding=NAME"):
        read(tmp_path)
    assert texts(tmp_path, encoding=encoding) == {"a": text}
    with pytest.raises(InputError, match="expected an encoding"):
        read(tmp_path, encoding="base64")


@pytest.mark.parametrize(
    ("files", "words", "option"),
    [
        (
            {"a.md": "one", "a.txt": "stray"},
            "a.md and a.txt .*truth=markdown",
            {"truth": "markdown"},
        ),
        ({"a.xml": simple_page("one"), "ocr/a.txt": "no"}, "truth=page or", {"truth": "page"}),
        ({"a.txt": "one", "old/a.txt": "no"}, "old/a.txt .*ignore=", {"ignore": "old"}),
        (
            {"a.txt": "no", "m.csv": "image,text\na.png,one"},
            "m.csv, or in a.txt",
            {"truth": "manifest"},
        ),
        (
            {"a.txt": "no", "metadata.csv": "file_name,text\na.png,one"},
            "or in",
            {"truth": "manifest"},
        ),
        (
            {"gt.txt": "a.png\tno", "m.csv": "image,text\na.png,one"},
            "several",
            {"ignore": "gt.txt"},
        ),
    ],
)
def test_two_ground_truths_that_differ_are_refused(tmp_path, files, words, option):
    with pytest.raises(InputError, match=words):
        read(write(tmp_path, {"a.png": PNG, **files}))
    assert texts(tmp_path, **option) == {"a": "one"}


def test_a_set_that_mixes_encodings_is_not_garbled(tmp_path):
    write(tmp_path, IMAGES | {"a.txt": "Grüße".encode("cp1252"), "b.txt": "\ufeffGrüße"})
    assert list(texts(tmp_path, encoding="cp1252").values()) == ["Grüße"] * 2
    with pytest.raises(InputError, match=r"b\.txt: it is in UTF-8"):
        read(write(tmp_path, {"b.txt": "Grüße"}), encoding="cp1252")


def test_an_empty_list_is_no_text(tmp_path):
    write(tmp_path, IMAGES | {"m.csv": "image,text\na.png,['one']\nb.png,[]"})
    assert (texts(tmp_path), lost(read(tmp_path))) == ({"a": "one"}, ["b"])


def test_an_exports_text_wins_unless_it_is_empty(tmp_path):
    files = {f"page/{name}.xml": simple_page("page", image=f"{name}.png") for name in "ab"}
    write(tmp_path, IMAGES | files | {"txt/a.txt": "text", "txt/b.txt": ""})
    assert texts(tmp_path) == {"a": "text", "b": "page"}


def test_no_page_is_paired_across_splits_or_lost_beside_a_folder_of_gold(tmp_path):
    write(tmp_path, {f"images/test/{name}.png": PNG for name in "12"} | {"labels/test/1.txt": "x"})
    dataset = read(write(tmp_path, {"labels/train/2.txt": "y"}))
    assert lost(dataset) == ["labels/train/2.txt", "images/test/2.png"]
    write(tmp_path / "set", IMAGES | {"gt/a.txt": "x"})
    assert lost(read(tmp_path / "set/gt")) == ["b.png"]


def test_two_that_agree_are_one_reading(tmp_path):
    files = {"a.txt": "one\n", "a.xml": simple_page("one"), "m.csv": "image,text\na.png,one"}
    write(tmp_path, {"a.png": PNG, **files})
    assert read(tmp_path).settings["truth"] == "text"
    assert read(tmp_path, tasks="lines").settings["truth"] == "page"


def test_an_engines_output_does_not_stand_in_for_a_missing_gold(tmp_path):
    dataset = read(write(tmp_path, IMAGES | {"a.gt.txt": "one", "a.txt": "x", "b.txt": "y"}))
    assert ([page.text for page in dataset.pages], lost(dataset)) == (["one"], ["b.txt", "b.png"])


@pytest.mark.parametrize("images", [True, False])
def test_one_stray_text_cannot_stand_for_thirty_pages(bench, pytester, images):
    files = {f"scans/{n}.md": "gold" for n in range(1, 31)} | {"scans/1.txt": "stray"}
    files |= {f"scans/{n}.png": PNG for n in range(1, 31) if images}
    files |= {f"answers/{n}.txt": "stray" * (n == 1) for n in range(1, 31)}
    write(pytester.path, files | {"thresholds.toml": "[scans.aggregate]\ncer = { max = 0.1 }"})
    words = "--ocr-data=scans", "--ocr-model=replay:answers"
    assert bench(*words).ret == 4
    done = bench(*words, "--ocr-option=truth=markdown")
    assert (len(done.samples("scans")), done.run["verdict"]) == (30, "fail")


def test_a_folder_that_lost_half_its_images_keeps_the_rest(bench, pytester):
    files = {f"new/{n}.md": "x" for n in range(20)} | {f"new/{n}.png": PNG for n in range(10)}
    write(pytester.path / "scans", files | {"a.png": PNG, "a.txt": "x"})
    write(pytester.path / "answers", {name: "x" for name in [*files, "a.txt"] if "png" not in name})
    write(pytester.path, {"thresholds.toml": "[scans.aggregate]\ncer = { max = 0.1 }"})
    done = bench("--ocr-data=scans", "--ocr-model=replay:answers")
    assert (len(done.samples("scans")), done.run["verdict"]) == (11, "incomplete")
    assert all(f"new/{n}.md" in done.run["reasons"][0] for n in range(10, 20))


PLACES = st.tuples(st.sampled_from(["", "a/", "b/", "b/gt/"]), st.sampled_from("12"))
FILES = st.sets(st.tuples(PLACES, st.sampled_from([".png", ".txt", ".gt.txt", ".md"])), max_size=7)


@given(FILES)
def test_every_file_is_used_or_named(tmp_path_factory, files):
    names = ["".join([*place, suffix]) for place, suffix in files]
    try:
        dataset = read(write(tmp_path_factory.mktemp("set"), {name: name for name in names}))
    except InputError:
        return
    used = {name for page in dataset.pages for name in (page.text, f"{page.id}.png")}
    missed = {name for names in lost(dataset) for name in names.split(", ")}
    unused = set(names) - used - missed
    # Only a file that lost to one marked gt may be left over, and a note counts those.
    assert all(not name.endswith(".png") for name in unused)
    assert not unused or dataset.notes[0].startswith("Not used")


@pytest.mark.parametrize(
    "row",
    [
        {"text": "a\r\nb\rc"},
        {"text": ["a\r\nb", "c"]},
        {"text": {"gt_parse": {"text_sequence": "a\r\nb\rc"}}},
        {"lines": [{"text": "a\r\nb\rc", "bbox": [0, 0, 5, 5]}]},
        {
            "messages": [
                {"role": "user", "content": "Read it."},
                {"role": "assistant", "content": "a\r\nb\rc"},
            ]
        },
    ],
)
def test_line_ends_are_the_same_wherever_a_row_keeps_its_text(tmp_path, row):
    assert listed(tmp_path, "m.jsonl", [{"image": "a.png", **row}]) == ["a\nb\nc"]
