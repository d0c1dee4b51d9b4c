"""A file of ground truth for each image: pairing, rivals, and files that only look like one."""

import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import (
    PNG,
    alto_block,
    alto_xml,
    book,
    hocr,
    hocr_line,
    load,
    lost,
    page_xml,
    read,
    region,
    simple_page,
    texts,
    write,
)

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import load_image


@pytest.mark.parametrize(
    ("image", "truth", "name"),
    [
        ("a.png", "a.gt.txt", "a"),
        ("v1.2/a.b.JPG", "v1.2/a.b.TXT", "v1.2/a.b"),
        ("a.png", "a.png.txt", "a"),
        ("a.bin.png", "a.gt.txt", "a.bin"),
        ("Scan.png", "scan.txt", "Scan"),
        ("é.png", unicodedata.normalize("NFD", "é.txt"), "é"),
        ("a.png", "txt/a.txt", "a"),
        ("images/a.png", "a.txt", "images/a"),
        ("img/img_1.jpg", "gt/gt_img_1.txt", "img/img_1"),
        ("b/images/png/a.png", "b/ocr/truth/a_gt.txt", "b/images/png/a"),
    ],
)
def test_an_image_is_found_where_tools_put_it(tmp_path, image, truth, name):
    dataset = read(write(tmp_path, {image: PNG, truth: "text"}))
    (page,) = dataset.pages
    assert (page.id, page.text, page.image.path) == (name, "text", str(tmp_path / image))
    assert page.slices == ({"folder": name.rpartition("/")[0]} if "/" in name else {})
    assert dataset.notes == []


@pytest.mark.parametrize("named", ["IMG/x.tif", "../IMG/x.tif", "C:\\scans\\x.tif", "x.jpg"])
def test_an_image_is_found_by_the_name_inside_the_xml(tmp_path, named):
    write(tmp_path, {"w/IMG/x.tif": PNG, "w/GT/0001.xml": simple_page("a", image=named)})
    assert texts(tmp_path) == {"w/IMG/x": "a"}


def test_a_namesake_beside_the_xml_beats_a_stale_name_inside_it(tmp_path):
    files = {f"{n}.xml": simple_page(n, image="a.png") for n in "ab"}
    assert texts(write(tmp_path, files | {"a.png": PNG, "b.png": PNG})) == {"a": "a", "b": "b"}


@pytest.mark.parametrize(
    ("image", "truth"),
    [
        ("{}/{}.png", "{}/{}.txt"),
        ("{}/img/{}.png", "{}/gt/{}.txt"),
        ("images/{}/{}.png", "labels/{}/{}.txt"),
    ],
)
def test_like_named_pages_never_take_each_others_text(tmp_path, image, truth):
    pairs = [(work, page) for work in "ab" for page in "12"]
    files = {image.format(*pair): PNG for pair in pairs if pair != ("a", "2")}
    files |= {truth.format(*pair): "".join(pair) for pair in pairs if pair != ("b", "2")}
    dataset = read(write(tmp_path, files))
    assert {page.id: page.text for page in dataset.pages} == {
        image.format(work, 1)[:-4]: f"{work}1" for work in "ab"
    }
    assert lost(dataset) == [truth.format("a", 2), image.format("b", 2)]


@pytest.mark.parametrize(
    ("image", "truth"), [("{}/{}.png", "{}/{}.txt"), ("{}/img/{}.png", "{}/gt/{}.txt")]
)
def test_a_work_whose_images_are_all_gone_takes_no_others(tmp_path, image, truth):
    files = {image.format("b", page): PNG for page in "12"}
    files |= {truth.format(*pair): pair for pair in ("a1", "a2", "b1")}
    dataset = read(write(tmp_path, files))
    assert [page.text for page in dataset.pages] == ["b1"]
    assert dataset.gaps[0].endswith(f"{truth.format('a', 1)}, {truth.format('a', 2)}")


def test_litter_is_ignored_and_everything_else_is_named(tmp_path):
    litter = ["._a.png", "._a.txt", ".DS_Store", "__MACOSX/a.png", "Thumbs.db", "README.txt"]
    files = dict.fromkeys(litter, b"\xff\0") | {"a.png": PNG, "a.txt": "a", "mets.xml": "<mets/>"}
    files |= {"b.png": PNG, "b.xml": "<TEI/>", "c.txt": b"\xff", "d.png": PNG, "d.txt": "\n"}
    dataset = read(write(tmp_path, files))
    assert [(page.id, page.text) for page in dataset.pages] == [("a", "a"), ("d", "")]
    assert dataset.notes == ["Scored as blank, the ground truth is empty on 1 page: d."]
    assert lost(dataset) == ["c.txt", "b.png"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png", "a.jpg", "a.txt"], r"a.jpg, a.png\), which would duplicate"),
        (["x/a.png", "y/a.png", "a.txt"], "several images"),
        (["img/a.png", "one/a.txt", "two/a.txt"], "both one/a.txt and two/a.txt"),
        (["a.png"], "no image with ground truth was found. A page has no ground truth .*: a.png"),
        (["notes.docx"], "no image with ground truth"),
    ],
)
def test_what_is_ambiguous_or_empty_is_an_error(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / "set", {name: name for name in names}))


def test_the_kind_of_ground_truth_is_stated_and_can_be_chosen(tmp_path):
    files = {"a.png": PNG, "a.gt.txt": "gt", "a.txt": "ocr", "page/a.xml": simple_page("page")}
    dataset = read(write(tmp_path, files))
    assert (dataset.pages[0].text, dataset.settings) == ("gt", {"truth": "text"})
    assert dataset.notes[0].endswith("2 files: a.txt, page/a.xml.")
    assert texts(tmp_path, truth="PAGE") == {"a": "page"}
    with pytest.raises(InputError, match="no image with ground truth"):
        read(tmp_path, truth="alto")
    with pytest.raises(InputError, match='Did you mean "page"'):
        read(tmp_path, truth="pagexml")


@pytest.mark.parametrize(
    ("truth", "output"),
    [("a.gt.xml", "a.txt"), ("GT-PAGE/a.xml", "a.txt")],
)
def test_an_engines_output_does_not_pass_for_the_ground_truth(tmp_path, truth, output):
    write(tmp_path, {"a.png": PNG, truth: simple_page("truth"), output: "output"})
    assert texts(tmp_path) == {"a": "truth"}


@pytest.mark.parametrize("options", [{}, {"tasks": "lines"}])
def test_an_engines_output_does_not_fill_blank_or_untranscribed_pages(tmp_path, options):
    files = {f"{n}.png": PNG for n in "ab"} | {f"{n}.hocr": hocr(hocr_line("noise")) for n in "ab"}
    write(tmp_path, files | {"a.gt.txt": "", "gt/b.xml": page_xml(region("r"))})
    assert texts(tmp_path, **options) == {"a": ""}


def test_a_page_of_numbers_that_looks_like_boxes_is_refused(tmp_path):
    numbers = "10, 11, 12, 13, 14, 15, 16, 17, 18"
    write(tmp_path, {"a.png": PNG, "a.txt": numbers, "b.png": PNG, "b.txt": "b"})
    with pytest.raises(InputError, match=r"a\.txt: .* box labels or a page's text.*truth=text"):
        read(tmp_path)
    assert texts(tmp_path, truth="text") == {"a": numbers, "b": "b"}


@pytest.mark.parametrize("image", [PNG, book("PDF", 0)], ids=["png", "pdf"])
def test_one_image_leaves_the_texts_of_its_neighbours_alone(tmp_path, image):
    suffix = "png" if image is PNG else "pdf"
    write(tmp_path, {f"a.{suffix}": image, "a.txt": "a", f"a_2.{suffix}": image, "a_2.txt": "b"})
    dataset = read(tmp_path / f"a.{suffix}")
    assert ([page.text for page in dataset.pages], dataset.notes) == (["a"], [])


def test_one_file_or_a_folder_of_ground_truth_finds_its_images(tmp_path):
    files = {"a.png": PNG, "b.png": PNG, "a.txt": "a", "b.txt": "b", "page/a.xml": simple_page("p")}
    write(tmp_path, files)
    for name, expected in [("a.png", "a"), ("a.txt", "a"), ("page", "p"), ("page/a.xml", "p")]:
        assert texts(tmp_path / name) == {"a": expected}
    assert read(tmp_path / "a.txt").notes == []


@pytest.mark.parametrize("suffix", ["pdf", "tiff"])
@pytest.mark.parametrize(
    "truth",
    [
        {"doc.txt": "one\n\ftwo\n\f"},
        {"doc_1.gt.txt": "one", "doc_2.gt.txt": "two"},
        {"gt/doc-p001.txt": "one", "gt/doc-p002.txt": "two"},
        {"doc/1.txt": "one", "doc/2.txt": "two"},
        {"doc.xml": alto_xml(*(alto_block(f'<String CONTENT="{w}"/>') for w in ("one", "two")))},
        {"doc.hocr": hocr(hocr_line("one"), hocr_line("two"), images=["doc.tiff"] * 2)},
    ],
)
def test_each_page_of_a_document_is_a_sample(tmp_path, suffix, truth):
    pages = read(write(tmp_path, {f"doc.{suffix}": book(suffix.upper(), 0, 255), **truth})).pages
    assert [(page.id, page.text) for page in pages] == [("doc/1", "one"), ("doc/2", "two")]
    assert [load_image(page.image).getpixel((5, 5))[0] for page in pages] == [0, 255]


@pytest.mark.parametrize(
    "truth", [{"doc.txt": "1\f"}, {"doc.txt": "1\f2\f3"}, {"doc_0.txt": ""}, {"doc_3.txt": ""}]
)
def test_page_counts_must_agree(tmp_path, truth):
    with pytest.raises(InputError, match=r"doc.pdf has 2 page"):
        read(write(tmp_path, {"doc.pdf": book("PDF", 0, 255), **truth}))


def test_a_page_of_a_document_without_text_is_named(tmp_path):
    dataset = read(write(tmp_path, {"doc.pdf": book("PDF", 0, 255), "doc_2.txt": "two"}))
    assert [page.image.page for page in dataset.pages] == [1]
    assert lost(dataset) == ["doc/1"]


def test_one_hocr_file_for_many_images(tmp_path):
    content = hocr(hocr_line("one"), hocr_line("two"), images=["/x/p1.png", "/x/p2.png"])
    write(tmp_path, {"book.hocr": content, "p1.png": PNG, "p2.png": PNG})
    assert texts(tmp_path) == {"p1": "one", "p2": "two"}


def test_damaged_images_stay_samples_and_loading_opens_no_image(tmp_path, monkeypatch):
    files = {"a.pdf": "x", "a.txt": "1\f2", "b.png": "x", "b.xml": simple_page("b")}
    write(tmp_path, files | {"c.tif": "x", "c.txt": "c"})
    opened, real = [], Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: opened.append(p.name) or real(p, *a, **k))
    assert [sample.id for sample in load(tmp_path).samples] == ["a/1", "a/2", "b", "c"]
    assert not {"b.png", "c.tif"} & set(opened)


def test_a_folder_for_every_page_makes_no_slice(tmp_path):
    dataset = read(write(tmp_path, {f"{n}/a.{s}": "x" for n in range(101) for s in ("png", "txt")}))
    assert dataset.pages[0].slices == {}
    assert "folder" in dataset.notes[0]
    assert read(tmp_path, slice_columns="folder").pages[0].slices == {"folder": "0"}


def test_a_split_is_chosen_by_its_folder(tmp_path):
    write(tmp_path, {f"{n}/a.{s}": n for n in ("train", "test") for s in ("png", "txt")})
    assert len(texts(tmp_path)) == 2
    assert texts(tmp_path, split="test") == {"test/a": "test"}
    with pytest.raises(InputError, match='Did you mean "test"'):
        read(tmp_path, split="tset")


@pytest.mark.parametrize(("split", "other"), [("test", "extra"), ("de", "fr")])
def test_a_split_has_its_folders_pages_and_no_others(tmp_path, split, other):
    names = [f"data/{split}/a", f"data/{split}/train_ticket", f"data/{other}/blood_test"]
    write(tmp_path, {f"{name}.png": PNG for name in names} | {f"{n}.txt": "x" for n in names})
    assert list(texts(tmp_path, split=split)) == names[:2]


PAGES = {"p.png": PNG, "p.txt": "one", "q.png": PNG, "q.txt": "two"}
MARKED = {name.replace(".txt", ".gt.txt"): content for name, content in PAGES.items()}


@pytest.mark.parametrize(
    "name", ["p.png.rec.txt", "p.pred.txt", "classes.txt", "README.md", "doc/SOURCE.md"]
)
def test_a_name_that_is_never_a_pages_is_passed_over(tmp_path, name):
    dataset = read(write(tmp_path, PAGES | {name: "noise"}))
    assert ([page.text for page in dataset.pages], dataset.gaps) == (["one", "two"], [])


@pytest.mark.parametrize("pages", [PAGES, MARKED])
@pytest.mark.parametrize(
    "name", ["r.txt", "p_2.txt", "p.left.txt", "p_ocr.txt", "p.rec.gt.txt", "doc/notice.md"]
)
def test_any_other_file_without_an_image_is_a_lost_page(tmp_path, pages, name):
    assert lost(read(write(tmp_path, pages | {name: "three"}))) == [name]


@pytest.mark.parametrize("pattern", ["*.mine.txt, OLD", "p.mine.txt,./old/", "*mine*,old\\r.*"])
def test_files_can_be_ignored_by_pattern(tmp_path, pattern):
    write(tmp_path, PAGES | {"p.mine.txt": "x", "old/r.png": PNG, "old/r.txt": "x"})
    dataset = read(tmp_path, ignore=pattern)
    assert ([page.id for page in dataset.pages], dataset.gaps) == (["p", "q"], [])
    assert dataset.notes == [
        "Ignored, as --ocr-option=ignore asks: 3 files: old/r.png, old/r.txt, p.mine.txt."
    ]


@pytest.mark.parametrize(
    "label",
    [
        "0 0.512 0.430 0.310 0.120",
        "3 0.1 0.1 0.9 0.1 0.9 0.3 0.1 0.3\r\n0 1 0.5 1e-05 .2\r\n",
        "10,20,110,40",
        "10 20 110 40 word\n10 50 110 70 word",
        "10,20,110,20,110,40,10,40",
        "10,20,110,20,110,40,10,40,text\n10,50,110,50,110,70,10,70,text",
    ],
)
def test_box_labels_are_never_a_transcription(tmp_path, label):
    files = {f"images/{name}.png": PNG for name in "pqr"}
    write(
        tmp_path,
        files | {"labels/p.txt": label, "labels/q.txt": label, "labels/classes.txt": "word"},
    )
    with pytest.raises(InputError, match=r"box labels or a page's text|no image with ground truth"):
        read(tmp_path)
    write(tmp_path, {"page/p.xml": simple_page("one", image="p.png")})
    assert texts(tmp_path, ignore="labels") == {"images/p": "one"}


def test_an_empty_label_file_is_no_blank_page(tmp_path):
    write(tmp_path, PAGES | {"p.txt": "0 0.5 0.4 0.3 0.1", "q.txt": ""})
    with pytest.raises(InputError, match=r"p\.txt: .* box labels"):
        read(tmp_path)


@pytest.mark.parametrize("text", ["4000 1234 5678 9010", "1,250,000,000", "0 0 0 1 1", "12.50"])
def test_lines_of_numbers_are_transcriptions(tmp_path, text):
    assert texts(write(tmp_path, {"p.png": PNG, "p.txt": text})) == {"p": text}


def test_one_table_of_numbers_among_pages_is_scored_and_named(tmp_path):
    dataset = read(write(tmp_path, PAGES | {"r.png": PNG, "r.txt": "1 2 3 4\n5 6 7 8"}))
    assert len(dataset.pages) == 3
    assert "may be coordinates" in dataset.notes[0]


FOLDERS = ["fraktur/faust/GT-PAGE", "fraktur/woyzeck/GT-PAGE", "antiqua/effi/GT-PAGE"]


@pytest.mark.parametrize("manifest", [False, True])
def test_nested_folders_give_two_slices(tmp_path, manifest):
    files = {f"{folder}/1.png": PNG for folder in FOLDERS}
    rows = [{"image": image, "text": "one"} for image in files]
    files |= {"m.jsonl": rows} if manifest else {f"{folder}/1.txt": "one" for folder in FOLDERS}
    assert {one.id: one.slices for one in load(write(tmp_path, files)).samples} == {
        f"{folder}/1": {"folder": folder, "top_folder": folder[:7]} for folder in FOLDERS
    }


def test_the_top_folder_is_a_slice_even_where_the_folders_are_too_many(tmp_path):
    names = [f"{'ab'[n % 2]}/{n}/1" for n in range(102)]
    write(tmp_path, {f"{name}.png": PNG for name in names} | {f"{name}.txt": "x" for name in names})
    assert {tuple(page.slices.items()) for page in read(tmp_path).pages} == {
        (("top_folder", "a"),),
        (("top_folder", "b"),),
    }


@pytest.mark.parametrize("text", ["1901 12 340 55 wheat\n1902 14 360 58 rye", "12 0.9 0.8 0.9 0.7"])
def test_a_page_that_may_be_box_labels_never_drops_out_of_a_pass(tmp_path, text):
    write(tmp_path, PAGES | {"tables/t.png": PNG, "tables/t.txt": text})
    with pytest.raises(InputError, match=r"tables/t\.txt: .*truth=text"):
        read(tmp_path)
    assert texts(tmp_path, truth="text")["tables/t"] == text
    (tmp_path / "tables/t.txt").rename(tmp_path / "tables/t.gt.txt")
    assert texts(tmp_path)["tables/t"] == text


@pytest.mark.parametrize("name", ["r_gt.txt", "r.png.txt"])
@pytest.mark.parametrize("text", ["see report.pdf for details", "scan.pdf\t12 KB\nlogo.png\t3 KB"])
def test_a_page_that_mentions_files_is_no_label_list(tmp_path, name, text):
    assert read(write(tmp_path, PAGES | {name: text})).gaps[0].endswith(name)
    assert texts(write(tmp_path, {"r.png": PNG}))["r"] == text


def test_one_folders_custom_excuses_no_lost_page_in_another(tmp_path):
    files = {"hand/h1.txt": "one", "h2.xml": simple_page("two", image="h2.png")}
    assert read(write(tmp_path, MARKED | files)).gaps[0].endswith("h2.xml, hand/h1.txt")


IMAGES = {"a.png": PNG, "b.png": PNG}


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
            {"a.md": "one", "a.txt": "other"},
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
def test_one_other_text_cannot_stand_for_thirty_pages(bench, pytester, images):
    files = {f"scans/{n}.md": "gold" for n in range(1, 31)} | {"scans/1.txt": "other"}
    files |= {f"scans/{n}.png": PNG for n in range(1, 31) if images}
    files |= {f"answers/{n}.txt": "other" * (n == 1) for n in range(1, 31)}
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
