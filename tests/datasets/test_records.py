"""JSON records as ground truth: where they are found, and what the model is asked for."""

import json

import pyarrow
import pyarrow.parquet
import pytest
from own_files import PNG, load, lost, read, write
from support import real_data

from pytest_ocrbench import OcrbenchError

GOLD = {"shop": "Café Ito", "items": [{"name": "tea", "price": 3.5}], "paid": True}
TEXT = json.dumps(GOLD, ensure_ascii=False)
QUOTED = '"' + TEXT.replace('"', '""') + '"'


def chat(answer):
    turns = [
        {"role": "user", "content": "<image>Fields?"},
        {"role": "assistant", "content": answer},
    ]
    return [{"messages": turns, "images": ["a.png"]}]


LAYOUTS = {
    "beside": {"a.json": json.dumps(GOLD, indent=2)},
    "marked": {"a.gt.json": TEXT, "a.txt": "an engine's output"},
    "in a folder": {"key/A.JSON": TEXT.encode("utf-16"), "schema.json": "{}"},
    "as text": {"a.txt": TEXT},
    "Donut's, beside": {"a.json": json.dumps({"gt_parse": GOLD, "meta": 1})},
    "an object": {"m.jsonl": [{"image": "a.png", "text": GOLD}]},
    "a string": {"m.jsonl": [{"image": "a.png", "ground_truth": TEXT}], "a.json": "{broken"},
    "CSV": {"m.csv": f"image;text\na.png;{QUOTED}\n"},
    "a chat": {"m.jsonl": chat(f"<think>Hm.</think>```json\n{TEXT}\n```")},
    "Donut's": {
        "metadata.jsonl": [{"file_name": "a.png", "ground_truth": json.dumps({"gt_parse": GOLD})}]
    },
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_gives_the_record(tmp_path, files):
    data = load(write(tmp_path, {"a.png": PNG, **files}))
    assert [(s.id, s.gold, s.form) for s in data.samples] == [("a", GOLD, "json")]
    assert (data.settings["scorer"], data.gaps) == ("json", [])
    fields = [metric.path for metric in data.metrics if metric.path]
    assert fields == ["items.name", "items.price", "paid", "shop"]
    assert (data.samples[0].prompt == "Fields?") == (files is LAYOUTS["a chat"])


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": f"[{TEXT}]"},
        *({"m.jsonl": [{"image": "a.png", "text": g}]} for g in ([GOLD], f"[{TEXT}]")),
    ],
)
def test_a_list_of_objects_is_a_record_too(tmp_path, files):
    (sample,) = load(write(tmp_path, {"a.png": PNG, **files})).samples
    assert (sample.gold, sample.prompt.split("\n")[1][:2]) == ([GOLD], "[{")


def test_json_beside_images_that_have_checks_is_not_taken_for_gold(tmp_path):
    dataset = read(write(tmp_path, {"a.png": PNG, "a.json": '{"dpi": 300}'}), checks="checks.jsonl")
    assert (dataset.pages, len(dataset.untranscribed), len(dataset.notes)) == ([], 1, 1)


def test_a_struct_in_parquet(tmp_path):
    rows = [{"image": {"bytes": PNG, "path": "a.png"}, "text": GOLD}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "test.parquet")
    assert load(tmp_path).samples[0].gold == GOLD


def test_json_beside_other_ground_truth_counts_only_when_asked_for():
    receipts = real_data("sroie-receipts") / "data"
    assert read(receipts).settings["truth"] == "icdar"
    assert "Not used (--ocr-option=truth chooses): 10 files" in read(receipts).notes[0]
    for options in ({"truth": "json"}, {"scorer": "JSON"}):
        assert set(load(receipts, **options).samples[0].gold) == {
            "company",
            "date",
            "address",
            "total",
        }


def test_a_record_or_an_image_alone_is_a_gap(tmp_path):
    files = {"a.png": PNG, "a.json": TEXT, "b.png": PNG, "c.json": TEXT}
    assert sorted(lost(read(write(tmp_path, files)))) == ["b.png", "c.json"]


def folder(path, *golds):
    files = {f"{n}.json": g if isinstance(g, str) else json.dumps(g) for n, g in enumerate(golds)}
    return write(path, files | {f"{n}.png": PNG for n in range(len(golds))})


@pytest.mark.parametrize(
    ("gold", "words"),
    [
        ('{"a": 1,\n}', r"1\.json: no JSON record .* line [12]"),
        ('{"a": 1, "a": 2}', 'the key "a" is there twice'),
        ('{"Shop": "x"}', 'both "Shop" and "shop"'),
        ({"a": [1] * 4001}, "own/1: the gold is too large .* 4,000 rows"),
    ],
)
def test_a_bad_gold_is_named(tmp_path, gold, words):
    with pytest.raises(OcrbenchError, match=words):
        load(folder(tmp_path, GOLD, gold))


def test_one_broken_record_does_not_make_prose_of_the_others(tmp_path):
    def manifest(*texts):
        rows = [{"id": str(n), "image": "a.png", "text": text} for n, text in enumerate(texts)]
        return write(tmp_path, {"a.png": PNG, "m.jsonl": rows})

    with pytest.raises(OcrbenchError, match=r"own/1: the gold is no JSON record .*scorer=text"):
        load(manifest(TEXT, TEXT[1:]))
    assert load(manifest(TEXT, TEXT[1:]), scorer="text").samples[0].gold == TEXT
    assert [s.gold for s in load(manifest(TEXT, "", '{"a": NaN}')).samples] == [
        GOLD,
        {},
        {"a": None},
    ]
    listing = load(manifest(TEXT, "a page", "another"))
    assert (listing.settings["scorer"], "the gold is JSON" in listing.notes[0]) == ("text", True)


def test_the_prompt_has_the_paths_and_no_value(tmp_path):
    other = {"items": {"name": "jam", "tags": ["red"]}, "id": 77, "note": None}
    data = load(folder(tmp_path, GOLD, other), ignore_fields="ID, page")
    prompt = data.samples[0].prompt
    assert json.loads(prompt.split("\n")[1]) == {
        "items": [{"name": "string", "price": "number", "tags": ["string"]}],
        **{"note": "string", "paid": "true or false", "shop": "string"},
    }
    assert not any(value in prompt for value in ("Ito", "tea", "3.5", "jam", "red", "77"))
    assert load(folder(tmp_path, other, GOLD), ignore_fields="id").samples[0].prompt == prompt
    assert data.samples[0].context["lists"] == ["items"]
    assert data.notes == ["ignore_fields names paths that no gold has: page."]


def test_a_schema_makes_the_prompt(tmp_path):
    schema = {"type": "object", "properties": {"shop": {"description": "at the top"}}}
    write(folder(tmp_path, GOLD), {"form.json": json.dumps(schema).encode("utf-8-sig")})
    data = load(tmp_path, schema=str(tmp_path / "form.json"))
    assert json.dumps(schema) in data.samples[0].prompt
    assert ("valid_schema" in [m.name for m in data.metrics], data.gaps) == (True, [])


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("{", "not a JSON Schema .*line 1"),
        (TEXT, 'no "type"'),
        ('{"type": "text"}', r"not a valid JSON Schema \(\$.type"),
        ('{"properties": {"a": {"pattern": "("}}}', "not a valid JSON Schema"),
        ('{"properties": {"a": {"$ref": "#/$defs/b"}}}', r"to #/\$defs/b leads to nothing"),
        ('{"$ref": "other.json"}', "to other.json leads to nothing in this file"),
    ],
)
def test_a_bad_schema_is_named(tmp_path, schema, words):
    write(folder(tmp_path, GOLD), {"schema.json": schema})
    with pytest.raises(OcrbenchError, match=rf"schema\.json: .*{words}"):
        load(tmp_path, schema=str(tmp_path / "schema.json"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"field_rules": "shpo:case"}, 'Did you mean "shop"'),
        ({"ignore_fields": "shop,items,paid"}, "no gold has a field that is scored"),
        ({"ignore_fields": "shop", "scorer": "text"}, "it is for JSON records"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, options, words):
    with pytest.raises(OcrbenchError, match=words):
        load(folder(tmp_path, GOLD), **options)
