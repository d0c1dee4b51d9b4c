"""Files that only look like ground truth, and the slices of nested folders."""

import pytest
from own_files import PNG, lost, read, simple_page, texts, write

from pytest_ocrbench.errors import InputError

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
def test_the_top_folder_can_be_gated(bench, pytester, workers, manifest):
    files = {f"{folder}/1.png": PNG for folder in FOLDERS}
    rows = [{"image": image, "text": "one"} for image in files]
    files |= {"m.jsonl": rows} if manifest else {f"{folder}/1.txt": "one" for folder in FOLDERS}
    answers = [{"id": f"{f}/1", "prediction": "one" if "effi" in f else "ono"} for f in FOLDERS]
    write(pytester.path / "scans", files)
    limits = '[scans.by.top_folder."*"]\ncer = { max = 0.1 }'
    write(pytester.path, {"answers.jsonl": answers, "thresholds.toml": limits})
    done = bench("--ocr-model=replay:answers.jsonl", "--ocr-data=scans", workers)
    assert done.gates == {
        "scans.by.top_folder.antiqua.cer": "passed",
        "scans.by.top_folder.fraktur.cer": "failed",
    }
    assert {one["slices"]["folder"] for one in done.samples("scans").values()} == set(FOLDERS)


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
