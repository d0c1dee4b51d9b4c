import csv
import io
import json

import hub_standin
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import PNG, book, encoded, load, lost, read, replayed, simple_page, texts, write
from PIL import Image

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import load_image
from pytest_ocrbench.records import Span

EXPECTED = [
    ("scans/007", "007", {"language": "N/A"}),
    ("scans/a.b", 'x; y, "z"\né', {"language": "de"}),
]
CSV = 'image,text,language\nscans/007.png,007,N/A\nscans/a.b.JPG,"x; y, ""z""\né",de\n'
ROWS = list(csv.DictReader(io.StringIO(CSV)))
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def listed_texts(path, **options):
    return {page.id: page.text for page in replayed(path, **options).pages}


def separated(separator):
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows(csv.reader(io.StringIO(CSV)))
    return stream.getvalue()


def parquet(rows, **how):
    stream = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), stream, **how)
    return stream.getvalue()


def grey(value):
    return encoded(Image.new("L", (4, 4), value))


def greys(pages):
    return {page.id: load_image(page.image).getpixel((0, 0))[0] for page in pages}


SAVED = {
    "plain.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "unicode-text.tsv": separated("\t").encode("utf-16"),
    "windows.csv": CSV.replace("\n", "\r\n").replace("scans/", ".\\scans\\"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + separated(";"),
    "header.CSV": CSV.replace("image,text,language", " File Name , TEXT,Language,,"),
    "title.csv": "Ground truth, by image,\n,,\n\n" + CSV.replace("N/A\n", "N/A\n,,\n\n"),
    "joined.csv": CSV.replace("N/A\n", "N/A\nimage,text,language\n"),
    "pandas-index.csv": "," + CSV.replace("scans/0", "0,scans/0").replace("scans/a", "1,scans/a"),
    "plain.jsonl": JSONL,
    "windows.jsonl": JSONL.replace("\n", "\r\n\r\n").replace('"text"', '"Text"').encode("utf-16"),
    "array.json": json.dumps(ROWS, indent=2),
    "paths.parquet": parquet(ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_manifest_however_it_was_saved(tmp_path, name):
    write(tmp_path, {name: SAVED[name], "scans/007.png": PNG})
    for path in (tmp_path / name, tmp_path):
        dataset = read(path)
        assert [(page.id, page.text, page.slices) for page in dataset.pages] == EXPECTED
        assert dataset.pages[0].image.path == str(tmp_path / "scans" / "007.png")
        assert dataset.notes == []


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", "image,text,lang\na.png,one, two,en\n", "line 2: the row has more cells"),
        ("m.csv", 'image,text\na.png,"one\nb.png,two\n', "line 2: the quotes don't match"),
        ("m.csv", "image,text\na.png,one\ntwo\n", 'line 3: the row has no "text"'),
        ("m.csv", "image,text\n,one\n", 'line 2: "image" holds no path'),
        ("m.csv", "image,text,Text\na.png,a,b\n", '2 columns are called "text"'),
        ("m.csv", "image;notes\na.png;a\n", 'no column "text" among "image", "notes"'),
        ("m.csv", "image,gt,transcript\na.png,a,b\n", 'both "gt" and "transcript" could be'),
        ("m.csv", "image,text\na.png,a\nb.png,é\n".encode("cp1252"), "line 3: the encoding"),
        ("m.csv", "image,text\n", "no rows"),
        ("m.csv", "", "no rows"),
        (
            "m.csv",
            "image,text\na.png,a\na.jpg,b\n",
            'line 3: duplicate id "a", as in m.csv, line 2',
        ),
        ("m.jsonl", JSONL + "{oops}", "line 3: not valid JSON"),
        ("m.jsonl", JSONL + "7", "line 3: expected a JSON object"),
        ("m.jsonl", '{"a":' * 100_000, "nested too deeply"),
        ("m.jsonl", json.dumps(ROWS[0], indent=1), "runs over several lines"),
        ("m.jsonl", [{"image": "a.png", "text": 1.50}], "holds a float"),
        ("m.jsonl", [{"image": "https://example.org/a.png", "text": ""}], "holds a URL"),
        ("m.jsonl", [{"image": "a.png", "text": "\ud800"}], "surrogate"),
        ("m.jsonl", [{"image": "a.png", "text": "", "id": "a\nb"}], "can't be a sample's id"),
        ("m.jsonl", [{"image": "a", "lines": [{"text": "a", "bbox": [9, 9, 4, 2]}]}], "x1 <= x2"),
        ("m.json", '[{"layout_dets": [], "page_info": {}}]', "--ocr-data=omnidocbench="),
        ("m.parquet", "not a table", "not a whole Parquet file"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_faulty_manifest_is_refused_with_the_place_and_the_cause(
    tmp_path, name, content, message
):
    with pytest.raises(InputError, match=message):
        replayed(write(tmp_path, {name: content}) / name)


def test_columns_can_be_named(tmp_path):
    rows = [{"Scan": "a.png", "text": "no", "Gold": "yes", "key": 7, "kind": "x", "by": "y"}]
    path = write(tmp_path, {"m.jsonl": rows}) / "m.jsonl"
    named = {"image_column": "scan", "text_column": "Gold", "id_column": "key"}
    (page,) = replayed(path, **named, slice_columns="Kind").pages
    assert (page.id, page.text, page.slices) == ("7", "yes", {"kind": "x"})
    for key in [*named, "slice_columns"]:
        with pytest.raises(InputError, match=f"{key}=typo"):
            replayed(path, **named | {key: "typo"})


def test_varied_or_long_columns_are_no_slices_unless_named(tmp_path):
    rows = [
        {"image": f"{n % 2}/{n}.png", "text": "a", "year": 1900.0 + n % 3, "serial": n}
        | {"remark": "long " * 20, "tags": ["a"], "checked": True if n else None}
        for n in range(20)
    ]
    dataset = replayed(write(tmp_path, {"m.jsonl": rows}))
    assert dataset.pages[0].slices == {"year": "1900", "folder": "0"}
    assert dataset.pages[1].slices == {"year": "1901", "checked": "true", "folder": "1"}
    assert dataset.notes[0].endswith("3 columns: serial, remark, tags.")
    assert replayed(tmp_path, slice_columns="serial").pages[3].slices == {"serial": "3"}


def test_slice_values_that_differ_only_in_spelling_are_pointed_out(tmp_path):
    rows = "image,text,lang\na,a,de\nb,b,DE\nc,c,e\u0301"
    dataset = replayed(write(tmp_path, {"m.csv": rows}))
    assert [page.slices["lang"] for page in dataset.pages] == ["de", "DE", "\u00e9"]
    assert dataset.notes[0].endswith('"de" and "DE".')


def test_no_row_or_image_vanishes(tmp_path):
    rows = [{"image": "gone.png", "text": "a"}, {"image": "b.png", "text": None}]
    dataset = read(write(tmp_path, {"m.jsonl": rows, "b.png": PNG, "c.png": PNG}))
    assert [page.id for page in dataset.pages] == ["gone"]
    assert lost(dataset) == ["b, c.png"]
    assert lost(read(tmp_path / "m.jsonl")) == ["b"]
    assert read(tmp_path, untranscribed="skip").gaps == read(tmp_path, ignore="b.*,c.*").gaps == []


def test_ids_of_images_outside_the_manifests_folder_stay_inside(tmp_path):
    write(tmp_path, {"img/a.png": grey(1), "img/b.png": grey(2)})
    rows = [{"image": name, "text": "a"} for name in ("../img/a.png", f"{tmp_path}/img/b.png")]
    write(tmp_path, {"lists/m.jsonl": rows})
    assert greys(read(tmp_path / "lists" / "m.jsonl").pages) == {"img/a": 1, "img/b": 2}


def test_lines_give_boxes_in_every_kind_of_manifest(tmp_path):
    lines = [{"text": "a", "bbox": [1, 2, 30, 9]}, {"text": "b", "bbox": [1, 12, 30, 19]}]
    quoted = json.dumps(lines).replace('"', '""')
    by_field = {key: [line[key] for line in lines] for key in ("text", "bbox")}
    files = {
        "m.jsonl": [{"image": "a.png", "lines": lines}],
        "m.csv": f'image,lines\na.png,"{quoted}"',
        "m.parquet": parquet([{"image": "a.png", "lines": by_field}]),
    }
    for name in files:
        (page,) = replayed(write(tmp_path, files) / name).pages
        assert (page.text, page.slices) == ("a\nb", {})
        assert page.lines == [Span("a", (1, 2, 30, 9)), Span("b", (1, 12, 30, 19))]


def test_the_page_column_picks_pages_of_documents_only(tmp_path):
    rows = "image,page,text\ndoc.pdf,2,a\ndoc.pdf,1,b\nleaf.tif,17,c\n"
    write(tmp_path, {"m.csv": rows, "doc.pdf": book("PDF", 0, 255), "leaf.tif": book("TIFF", 9)})
    assert greys(read(tmp_path).pages) == {"doc/2": 255, "doc/1": 0, "leaf": 9}
    for number in ("0", "3", "1.5", "x"):
        with pytest.raises(InputError, match="count from 1 to 2"):
            read(write(tmp_path, {"m.csv": rows.replace("2,a", f"{number},a")}))


def test_a_split_column_selects_rows(tmp_path):
    write(tmp_path, {"m.csv": "image,text,split\na.png,a,train\nb.png,b,Test\n"})
    assert listed_texts(tmp_path, split="test") == {"b": "b"}
    with pytest.raises(InputError, match='no column "split"'):
        read(write(tmp_path, {"m.csv": CSV}), split="test")


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("m.csv", "image,text\ntrain/a.png,a\ntest/b.png,b\nextra/c.png,c"),
        ("metadata.csv", "file_name,text,split\ntest/a.png,a,train\ntest/b.png,b,test"),
        ("test_and_train.csv", "image,text,split\ntrain/a.png,a,train\ntest/b.png,b,test"),
    ],
)
def test_rows_of_other_splits_are_not_scored_where_folders_have_splits_too(tmp_path, name, rows):
    write(tmp_path, {name: rows, "train/a.png": PNG, "test/b.png": PNG, "extra/c.png": PNG})
    assert texts(tmp_path, split="test") == {"test/b": "b"}


def test_a_table_of_a_split_may_list_images_of_any_folder(tmp_path):
    write(tmp_path, {"val.csv": "image,text,split\ntrain/a.png,a,validation", "train/a.png": PNG})
    assert texts(tmp_path, split="val") == {"train/a": "a"}


def test_a_column_of_lines_does_not_hide_the_text(tmp_path):
    lines = [{"text": "line", "bbox": [1, 2, 30, 9]}]
    rows = [{"image": "a.png", "lines": lines, "label": "bill"}, {"image": "b.png", "text": "b"}]
    write(tmp_path, {"m.jsonl": rows, "m.csv": "image,transcription,lines\na.png,a,1"})
    assert listed_texts(tmp_path / "m.jsonl") == {"a": "line", "b": "b"}
    assert listed_texts(tmp_path / "m.csv") == {"a": "a"}


def test_absolute_paths_in_a_manifest_behind_a_link(tmp_path):
    real = write(tmp_path / "mnt/disk/set", {"a.png": grey(1), "b.png": grey(2)})
    (link := tmp_path / "link").symlink_to(real)
    write(real, {"m.csv": f"image,text\n{real}/a.png,a\n{link}/b.png,b"})
    assert greys(read(link / "m.csv").pages) == {"a": 1, "b": 2}


def test_a_metadata_file_that_is_no_manifest_is_passed_over(tmp_path):
    write(tmp_path, {"metadata.csv": "title,year\nAjax,1881", "a.png": PNG})
    with pytest.raises(InputError, match='no column "image"'):
        read(tmp_path)
    assert texts(write(tmp_path, {"txt/a.txt": "a"})) == {"a": "a"}


def test_a_folder_with_a_choice_of_manifests_says_so(tmp_path):
    write(tmp_path, {"a.csv": CSV, "b.jsonl": JSONL})
    with pytest.raises(InputError, match=r"several manifests \(a.csv, b.jsonl\)"):
        read(tmp_path)
    assert texts(write(tmp_path, {"x.png": PNG, "x.txt": "x"}), truth="text") == {"x": "x"}


IMAGE_FOLDER = {
    "train/metadata.csv": "file_name,text\na.png,one\n",
    "train/a.png": grey(1),
    "test/metadata.jsonl": [{"file_name": f"{name}.png", "text": "two"} for name in "ab"],
    "test/a.png": grey(2),
    "test/b.png": grey(3),
}


def test_a_hugging_face_image_folder(tmp_path):
    dataset = read(write(tmp_path, IMAGE_FOLDER | {"test/a.txt": "two"}))
    assert greys(dataset.pages) == {"test/a": 2, "test/b": 3, "train/a": 1}
    assert dataset.pages[0].slices == {"folder": "test"}
    assert texts(tmp_path, split="train") == {"train/a": "one"}
    assert texts(tmp_path, truth="text") == {"test/a": "two"}


def shard(*values, path="{}.png"):
    rows = [{"image": {"bytes": grey(v), "path": path.format(v)}, "text": "a"} for v in values]
    return parquet(rows, row_group_size=2)


def test_images_inside_parquet_are_named_by_path_or_else_by_row(tmp_path):
    write(tmp_path, {"a.parquet": shard(5, 6, 7), "b.parquet": shard(8)})
    assert greys(read(tmp_path).pages) == {"5": 5, "6": 6, "7": 7, "8": 8}
    write(tmp_path, {"b.parquet": shard(8, path="5.png")})
    assert greys(read(tmp_path).pages) == {"a/1": 5, "a/2": 6, "a/3": 7, "b/1": 8}
    write(tmp_path, {"c.parquet": parquet([{"image": grey(9), "text": "a"}])})
    assert greys(read(tmp_path / "c.parquet").pages) == {"1": 9}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (IMAGE_FOLDER, {"test/a": 2, "test/b": 3}),
        ({"data/train-0.parquet": shard(1), "data/test-0.parquet": shard(2, 3)}, {"2": 2, "3": 3}),
        (
            {"a.png": grey(2), "a.xml": simple_page("a"), "b.png": grey(3), "b.gt.txt": "b"},
            {"a": 2, "b": 3},
        ),
    ],
    ids=["image-folder", "parquet", "pairs"],
)
def test_a_data_set_on_the_hub_downloads_images_only_when_asked(
    tmp_path, monkeypatch, files, expected
):
    folder = write(tmp_path / "repo", files)
    with hub_standin.serving(monkeypatch, tmp_path) as hub:
        commit = hub.publish("owner/name", {name: folder / name for name in files})
        benchmark = load(None, repo="owner/name")
        assert benchmark.settings["revision"] == f"owner/name@{commit}"
        benchmark.fetch(benchmark.samples[:1])
        assert hub.bytes_served("test/b.png") == hub.bytes_served("b.png") == 0
        benchmark.fetch(benchmark.samples)
        assert greys(benchmark.samples) == expected


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0")), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_csv_file(tmp_path, cells, separator):
    stream = io.StringIO()
    rows = [("image", "text"), *((f"{n}.png", cell) for n, cell in enumerate(cells))]
    csv.writer(stream, delimiter=separator).writerows(rows)
    found = listed_texts(write(tmp_path, {"m.csv": stream.getvalue()}) / "m.csv").values()
    assert [text.lstrip(" ") for text in found] == [cell.lstrip(" ") for cell in cells]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just("a.pdf"),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["text", "bbox"]), inner),
    max_leaves=6,
)
KEYS = st.sampled_from(["image", "text", "id", "lines", "page", "split", "other"])
TABLES = (
    st.lists(st.dictionaries(KEYS, VALUES, max_size=2).map(ROWS[0].__or__), max_size=2)
    | st.text('image,text;\n\r"{}[]\0').map("image,text\n".__add__)
    | st.binary()
)


@pytest.mark.parametrize("name", ["m.jsonl", "m.csv"])
@given(TABLES)
def test_any_manifest_gives_pages_or_our_error(tmp_path, name, content):
    try:
        pages = replayed(write(tmp_path, {name: content}) / name).pages
    except InputError:
        return
    for page in pages:
        assert all(isinstance(each, str) for each in (page.id, page.text, *page.slices.values()))
