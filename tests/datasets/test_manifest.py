"""Tables and label lists: their columns, cells and images."""

import csv
import io
import json

import hub_standin
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_files import (
    PNG,
    book,
    encoded,
    load,
    lost,
    read,
    replayed,
    simple_page,
    texts,
    write,
)
from PIL import Image

from pytest_ocrbench import extras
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
            'line 3: duplicate id "a", as in line 2',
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


def test_only_parquet_needs_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "benchmarks", ["not_installed"])
    write(tmp_path, {"a.png": PNG, "a.txt": "a", "m.csv": "image,text\na.png,a"})
    assert texts(tmp_path) == {"a": "a"}
    write(tmp_path, {"log.parquet": parquet([{"loss": 1}])})
    with pytest.raises(extras.MissingExtraError, match=r"log\.parquet .*ignore=\*\.parquet"):
        read(tmp_path)
    assert texts(tmp_path, ignore="*.parquet") == texts(tmp_path / "m.csv") == {"a": "a"}


IMAGES = {"a.png": PNG, "b.png": PNG}


@pytest.mark.parametrize(
    "content",
    [
        'a.png\t"GATE" 4\nb.png\t[1] b.png\n',
        '\ufeffLabels\r\n\r\n.\\a.png\t"GATE" 4\t\r\n\t\r\nb.png \t[1] b.png'.encode("utf-16"),
        'a.png "GATE" 4\nb.png [1] b.png',
    ],
)
@pytest.mark.parametrize("named", ["", "rec_gt.txt"])
def test_a_list_of_texts(tmp_path, content, named):
    write(tmp_path, IMAGES | {"rec_gt.txt": content, "dict.txt": "a\nb"})
    assert texts(tmp_path / named) == {"a": '"GATE" 4', "b": "[1] b.png"}


def boxes(*words):
    points = ([[8, y], [90, y + 2], [90, y + 20], [8, y + 18]] for y in range(0, 90, 30))
    return json.dumps(
        [{"transcription": w, "points": p} for w, p in zip(words, points, strict=False)]
    )


def test_a_list_of_boxes_as_its_editor_leaves_it(tmp_path):
    labels = f"set/a.png\t{boxes('GATE', '###', '4')}\nset/b.png\t[]\n"
    files = IMAGES | {
        "Label.txt": labels,
        "fileState.txt": "C:\\set\\a.png\t1\nC:\\set\\b.png\t1\n",
    }
    dataset = read(write(tmp_path / "set", files))
    [page] = dataset.pages
    assert (page.id, page.text) == ("a", "GATE\n4")
    assert [span.box for span in page.lines] == [(8, 0, 90, 20), (8, 60, 90, 80)]
    assert lost(dataset) == ["b"]
    assert load(tmp_path / "set", tasks="detect_lines").samples[0].id == "a/detect_lines"

    write(tmp_path / "set", {"crop_img/c.png": PNG, "rec_gt.txt": "crop_img/c.png\tGATE"})
    with pytest.raises(InputError, match=r"several manifests \(Label.txt, rec_gt.txt\)"):
        read(tmp_path / "set")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("and a second line", "expected an image's path"),
        ("b.png\ttext\ten", "more cells"),
        ('b.png\t[{"transcription": "x"', "JSON"),
        ('b.png\t[{"transcription": "x", "points": []}]', '"points"'),
    ],
)
def test_a_faulty_label_is_refused_with_its_line(tmp_path, row, message):
    first = boxes("GATE 4") if "[" in row else "GATE 4"
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        read(write(tmp_path, IMAGES | {"gt.txt": f"a.png\t{first}\n{row}\n"}))


def place(dataset, top):
    [page] = dataset.pages
    return page.id, (top / page.image.path).resolve().relative_to(top).as_posix()


@pytest.mark.parametrize(
    ("typed", "image", "options"),
    [
        ("a.png", "data/set/imgs/a.png", {}),
        ("scans/a.png", "data/scans/a.png", {}),
        ("work/a.png", "work/a.png", {}),
        ("a.png", "far/away/a.png", {"image_root": "far/away"}),
        ("a.png", "data/set/x/y/a.png", {"image_root": "x/y"}),
    ],
)
def test_ids_stay_as_written_wherever_the_images_are(tmp_path, monkeypatch, typed, image, options):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {image: PNG, "data/set/m.jsonl": [{"image": typed, "text": "x"}]})
    for path in ("data/set", "data/set/m.jsonl"):
        dataset = read(tmp_path / path, **options)
        assert place(dataset, tmp_path) == (typed.removesuffix(".png"), image)
        assert not any("no row" in note for note in dataset.notes)


def test_another_machines_paths_are_found_under_the_root(tmp_path):
    rows = [{"image": "/mnt/team/scans/a.png", "text": "x", "id": "a"}]
    write(tmp_path, {"m.jsonl": rows, "copy/scans/a.png": PNG, "copy/a.png": PNG})
    assert place(read(tmp_path / "m.jsonl", image_root="copy"), tmp_path) == (
        "a",
        "copy/scans/a.png",
    )


@pytest.mark.parametrize(
    ("files", "option", "message"),
    [
        ([], [], "its images are not there (a.png). Name the folder"),
        (["clean/a.png", "dirty/a.png"], [], "could be in clean, dirty"),
        (["a.png", "empty/b.png"], ["--ocr-option=image_root=empty"], "has none of the images"),
        (["a.png"], ["--ocr-option=image_root=lost"], "no such folder"),
    ],
)
def test_missing_images_stop_the_run_before_the_model_loads(bench, site, files, option, message):
    rows = [{"image": "a.png", "text": "x"}]
    write(site.path / "set", dict.fromkeys(files, PNG) | {"m.jsonl": rows})
    done = bench(site.MODEL, "--ocr-data=set", *option)
    assert (done.ret, site.calls("load")) == (4, [])
    assert message in done.output


def test_stored_answers_need_none_of_a_manifests_images(bench, pytester):
    answers = [{"id": "a", "prediction": "x"}]
    write(pytester.path, {"m.jsonl": [{"image": "a.png", "text": "x"}], "answers.jsonl": answers})
    assert list(bench("--ocr-model=replay:answers.jsonl", "--ocr-data=m.jsonl").samples("m")) == [
        "a"
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"l.json": '{"images": [], "annotations": []}'},
            "l.json: it is one JSON object in COCO's",
        ),
        ({"l.json": '{"a.png": "GATE 4"}'}, "l.json: it is one JSON object, with the keys .a.png"),
        ({"a.json": '{"shapes": []}', "b.json": '{"shapes": []}'}, "Not read: a.json, b.json"),
        ({"data.mdb": b"\0", "lock.mdb": b"\0"}, r"Not read: data.mdb, lock.mdb \(LMDB\)"),
        ({"labels.xlsx": b"PK"}, r"labels.xlsx \(spreadsheets; save them as CSV\)"),
    ],
)
def test_a_layout_that_is_not_read_is_named_with_the_way_out(tmp_path, files, message):
    with pytest.raises(InputError, match=f"{message}.*rite a JSON Lines file"):
        read(write(tmp_path, IMAGES | files))


@pytest.mark.parametrize(
    ("labels", "what"),
    [
        ((boxes("text"), boxes("text", "###")), "classes"),
        (("0", "180"), "angles"),
        (("gt/a.json", "gt/b.json"), "files"),
    ],
)
def test_a_list_for_another_task_is_refused(tmp_path, labels, what):
    with pytest.raises(InputError, match=f"gt.txt: its labels could be {what}.*text_column=text"):
        read(write(tmp_path, IMAGES | {"gt.txt": "a.png\t{}\nb.png\t{}".format(*labels)}))


def test_placeholders_are_no_text_but_brackets_are(tmp_path):
    labels = f"a.png\t{boxes('GATE', '待识别')}\nb.png\t{boxes('4')}"
    assert texts(write(tmp_path, IMAGES | {"gt.txt": labels})) == {"b": "4"}
    assert texts(write(tmp_path, {"gt.txt": "a.png\tGATE\nb.png\t[]"})) == {"a": "GATE", "b": "[]"}


def test_no_row_gets_another_rows_or_another_splits_image(tmp_path):
    rows = [{"image": f"/mnt/{folder}/1.png", "text": "x"} for folder in ("print", "hand")]
    files = {"m.jsonl": rows, "test.jsonl": [{"image": "1.png", "text": "x"}], "train/1.png": PNG}
    write(tmp_path, files)
    with pytest.raises(InputError, match=r"line 2: both .* would be train/1\.png"):
        read(tmp_path / "m.jsonl", image_root="train")
    with pytest.raises(InputError, match="its images are not there"):
        read(tmp_path / "test.jsonl")


def listed(folder, name, content, **options):
    return list(texts(write(folder, IMAGES | {name: content}), **options).values())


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


def test_donuts_questions_are_refused(tmp_path):
    rows = [{"image": "a.png", "ground_truth": '{"gt_parses": [{"answer": "4"}]}'}]
    with pytest.raises(InputError, match=r"line 1: .* several answers"):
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


def test_an_empty_list_is_no_text(tmp_path):
    write(tmp_path, IMAGES | {"m.csv": "image,text\na.png,['one']\nb.png,[]"})
    assert (texts(tmp_path), lost(read(tmp_path))) == ({"a": "one"}, ["b"])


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
