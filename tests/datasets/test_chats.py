"""Chat records, as fine-tuning takes them."""

import json

import pytest
from own_files import PNG, load, lost, read, write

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


def test_each_record_is_asked_with_its_own_prompt(bench, pytester):
    asked = [("a.png", "The total?"), ("a.png", "The date?"), ("b.png", "All of it.")]
    rows = [chat(f"<image>{words}", words, [image], shop=image[0]) for image, words in asked]
    write(
        pytester.path,
        {f"set/{k}": v for k, v in IMAGES.items()} | {"set/val.jsonl": rows, "m.py": ECHO},
    )
    words = "--ocr-model=python:m:read", "--ocr-data=set"
    samples = list(bench(*words).samples("set").values())
    assert [(one["prediction"], one["page"], one["slices"]) for one in samples] == [
        (words, image[0], {"shop": image[0]}) for image, words in asked
    ]
    write(pytester.path, {"prompt.txt": "Mine."})
    overridden = load(pytester.path / "set", prompt_file="prompt.txt").samples
    assert {one.prompt for one in overridden} == {"Mine."}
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


def test_an_answer_that_is_marked_as_bad_is_no_transcription(tmp_path):
    good = {"messages": chat()["messages"], "image": "a.png", "label": True}
    rejected = good | {"image": "b.png", "label": False}
    dataset = read(write(tmp_path, IMAGES | {"val.jsonl": [good, rejected]}))
    assert [(page.id, page.text) for page in dataset.pages] == [("a", "GATE 4")]
    assert lost(dataset) == ["b"]
