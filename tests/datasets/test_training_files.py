"""Chat records, PaddleOCR's lists, the images' folder, and layouts that aren't read."""

import json

import pytest
from own_files import PNG, load, lost, read, texts, write

from pytest_ocrbench.errors import InputError

IMAGES = {"a.png": PNG, "b.png": PNG}
ECHO = "def read(image, prompt): return prompt"


def chat(prompt="<image>Copy it.", answer="GATE 4", images=("a.png",), **more):
    turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
    return {"messages": turns, "images": list(images), **more}


def said(*pairs, keys=("role", "content")):
    return [dict(zip(keys, pair, strict=True)) for pair in pairs]


PARTS = [{"type": "image", "image": "a.png"}, {"type": "text", "text": "Copy it."}]


@pytest.mark.parametrize(
    "record",
    [
        chat(system="Be exact."),
        chat(system="Be exact.", objects={"ref": [], "bbox": []}),
        chat(system="Be exact.", answer="<think>\n\n</think>\n\nGATE 4"),
        chat(system="Be exact.", prompt="<img>a.png</img>Copy it.", images=[]),
        {
            "messages": said(
                ("system", "Be exact."), ("user", "Copy it.\n<image>"), ("assistant", "GATE 4")
            ),
            "images": "a.png",
        },
        {
            "conversations": said(
                ("human", "<image>\nCopy it."), ("gpt", "GATE 4"), keys=("from", "value")
            ),
            "image": "a.png",
            "system": "Be exact.",
        },
        {
            "conversation": [{"human": "<image>Copy it.", "assistant": "GATE 4"}],
            "images": ["a.png"],
            "system": "Be exact.",
        },
        {
            "messages": said(
                ("system", "Be exact."),
                ("user", PARTS),
                ("assistant", [{"type": "text", "text": "GATE 4"}]),
            )
        },
        {
            "query": "<image>Copy it.",
            "response": "GATE 4",
            "images": [{"path": "a.png"}],
            "system": "Be exact.",
        },
        {
            "instruction": "<image>Copy it.",
            "input": "",
            "output": "GATE 4",
            "images": ["a.png"],
            "system": "Be exact.",
        },
    ],
)
@pytest.mark.parametrize("name", ["val.jsonl", "val.json"])
def test_chat_records_in_each_dialect(tmp_path, record, name):
    content = [record] if name.endswith("l") else json.dumps([record], indent=1)
    [sample] = load(write(tmp_path, {"a.png": PNG, name: content})).samples
    assert (sample.id, sample.gold, sample.slices) == ("a", "GATE 4", {})
    assert (sample.prompt, sample.system) == ("Copy it.", "Be exact.")


def test_each_record_is_asked_with_its_own_prompt(bench, pytester, workers):
    asked = [("a.png", "The total?"), ("a.png", "The date?"), ("b.png", "All of it.")]
    rows = [chat(f"<image>{words}", words, [image], shop=image[0]) for image, words in asked]
    write(
        pytester.path,
        {f"set/{k}": v for k, v in IMAGES.items()} | {"set/val.jsonl": rows, "m.py": ECHO},
    )
    words = "--ocr-model=python:m:read", "--ocr-data=set", workers
    samples = list(bench(*words).samples("set").values())
    assert [(one["prediction"], one["page"], one["slices"]) for one in samples] == [
        (words, image[0], {"shop": image[0]}) for image, words in asked
    ]
    write(pytester.path, {"prompt.txt": "Mine."})
    overridden = bench(*words, "--ocr-option=prompt_file=prompt.txt").samples("set")
    assert {one["prediction"] for one in overridden.values()} == {"Mine."}
    assert "that replaced yours" in bench(*words, "--ocr-model-option=prompt=Its own.").output


def test_records_that_are_no_single_page_are_named(tmp_path):
    longer = chat(images=["b.png"])
    longer["messages"] += said(("user", "Sure?"), ("assistant", "Yes."))
    unanswered = {"messages": said(("user", "<image>Copy it.")), "images": ["c.png"]}
    dataset = read(
        write(
            tmp_path,
            IMAGES | {"val.jsonl": [chat("Hello.", images=[]), chat(), longer, unanswered]},
        )
    )
    assert [(page.id, page.text) for page in dataset.pages] == [("a", "GATE 4"), ("b", "GATE 4")]
    assert dataset.notes == ["Only the first question is asked of 1 record: line 3."]
    assert lost(dataset) == ["line 1", "c"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (chat(images=["a.png", "b.png"]), "it has 2 images"),
        (chat(objects={"ref": ["gate"]}), '"objects" are boxes'),
        (chat(answer={"total": 4}), "Store its text as a string"),
        ({"messages": said(("tool", "x")), "images": ["b.png"]}, 'the role "tool"'),
        ({"messages": ["Copy it."], "images": ["b.png"]}, 'a "role" and a "content"'),
        ({"image": "b.png", "text": "x"}, "no message of the user"),
        (chat(), "duplicate id"),
        (chat(images=[], image_path="b.png"), "asks about an <image>, but names none"),
        (
            {
                "messages": said(("user", "Hi"), ("assistant", "Sure."), ("user", "<image>")),
                "images": ["b.png"],
            },
            "comes after the first question",
        ),
    ],
)
def test_a_faulty_record_is_refused_with_its_line(tmp_path, record, message):
    with pytest.raises(InputError, match=f"val.jsonl, line 2: .*{message}"):
        read(write(tmp_path, IMAGES | {"val.jsonl": [chat(), record]}))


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


def test_an_answer_that_is_marked_as_bad_is_no_transcription(tmp_path):
    good = {"messages": chat()["messages"], "image": "a.png", "label": True}
    rejected = good | {"image": "b.png", "label": False}
    dataset = read(write(tmp_path, IMAGES | {"val.jsonl": [good, rejected]}))
    assert [(page.id, page.text) for page in dataset.pages] == [("a", "GATE 4")]
    assert lost(dataset) == ["b"]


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
