import unicodedata
from pathlib import Path

import pytest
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
    "truth", [{"doc.txt": "all"}, {"doc.txt": "1\f2\f3"}, {"doc_0.txt": ""}, {"doc_3.txt": ""}]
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
