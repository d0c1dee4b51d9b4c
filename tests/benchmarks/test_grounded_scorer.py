import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import conformance

from pytest_ocrbench import OcrbenchError, score, text2d
from pytest_ocrbench.benchmarks.grounded.scorer import Grounded
from pytest_ocrbench.models.geometry import qwen_size
from pytest_ocrbench.scoring.box_answers import read_boxes, read_records
from pytest_ocrbench.scoring.boxes import match_boxes

SIZE = (612, 792)
PAGE = [[70, top, 300 + top % 200, top + 11] for top in range(60, 760, 18)]


def by_id(case):
    return case["id"]


def measure(answer, gold=PAGE, output="box", frame=None):
    protocol = Grounded(output, SIZE, frame)
    return protocol.measure(protocol.prepare(answer, gold))


def in_frame(boxes, frame):
    return [[round(v * frame[i % 2] / SIZE[i % 2]) for i, v in enumerate(box)] for box in boxes]


@pytest.mark.parametrize("case", conformance("grounded.jsonl"), ids=by_id)
def test_scores_agree_with_the_official_scorer(case):
    found = score(
        "grounded", case["prediction"], case["gold"], output=case["output"], size=case["size"]
    )
    assert found == pytest.approx(case["expected"] | case.get("recommended", {}), abs=1e-9)


@pytest.mark.parametrize("case", conformance("text2d.jsonl"), ids=by_id)
def test_text2d_agrees_with_the_official_code(case):
    assert text2d(case["lines"]) == case["expected"]


corners = st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(4, 8), st.integers(4, 8))


def iou(a, b):
    shared = (min(a[2], b[2]) - max(a[0], b[0])) * (min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


@given(st.lists(corners, max_size=5), st.lists(corners, max_size=5))
def test_matching_is_as_good_as_the_best_of_all_assignments(gold, answer):
    def worth(pairs):
        ious = [iou(gold[i], answer[j]) for i, j in pairs if i < len(gold) and j < len(answer)]
        return sum(100 + value for value in ious if value >= 0.5)

    pairs = match_boxes(gold, answer)
    best = max(worth(enumerate(order)) for order in itertools.permutations(range(5)))
    assert worth(pairs) == pytest.approx(best)
    assert len({i for i, _ in pairs}) == len({j for _, j in pairs}) == len(pairs) == best // 100


@given(st.lists(corners.map(list), min_size=1, max_size=8))
def test_every_line_is_in_the_layout_once(boxes):
    lines = [{"text": chr(97 + n) * 3, "bbox": box} for n, box in enumerate(boxes)]
    assert sorted("".join(text2d(lines).split())) == sorted("".join(x["text"] for x in lines))


PIECES = ["[", "]", "{", "}", ",", ":", '"', "'", '"text"', '"bbox"', "70", "-1e999", "NaN", "\\"]
PIECES += ["[70, 60, 360, 71]", "```json\n", "null", "9" * 5000, '"\\ud800"', "true", "(", "\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_answer_scores_within_bounds(answer):
    records = [{"text": "a", "bbox": PAGE[0]}]
    for output, gold in (("text", "a"), ("box", PAGE), ("lines", records)):
        protocol = Grounded(output, SIZE, (1000, 1000))
        compared = protocol.prepare(answer, gold)
        (compared.answer or "").encode()
        assert all(v is None or 0 <= v <= 1 for v in protocol.measure(compared).scores.values())


@pytest.mark.parametrize("side", ["1e999", "NaN", "null", '"x"', "[1]", "true"])
def test_a_bad_coordinate_costs_only_its_box(side):
    found = measure(f"[{PAGE[0]}, [1, 2, 3, {side}]]", PAGE[:2]).scores
    assert found == pytest.approx({"precision": 1, "recall": 0.5, "f1": 2 / 3})


@pytest.mark.parametrize("answer", ["[", "```json\n[", "", "{}", "[[900, 900, 950, 950]]"])
def test_only_a_whole_empty_list_is_right_for_an_empty_target(answer):
    assert measure(answer, []).scores["f1"] == 0


def test_boxes_are_mapped_before_they_are_truncated():
    compared = Grounded("box", (2000, 2000), (1000, 1000)).prepare("[[10.9, 10.9, 20, 1200]]", [])
    assert compared.boxes.answer[0].box == (21, 21, 40, 2000)


def test_a_loop_of_10000_boxes_counts_every_one():
    cut_short = json.dumps(PAGE + [PAGE[-1]] * (10_001 - len(PAGE)))[:-6]
    measured = measure(cut_short)
    assert measured.scores["recall"] == 1
    assert measured.scores["precision"] == len(PAGE) / 10_000
    assert measured.flags == ["invalid_json"]


@pytest.mark.parametrize("write", [json.dumps, repr], ids=["json", "python"])
def test_a_long_broken_answer_keeps_all_its_records(write):
    records = [
        {"text": f"\\x{{a}}{{{n}}} [1] [2, 3]", "bbox": [1, n, 9, n + 1]} for n in range(900)
    ]
    spans = read_records(write([*records, records[0]])[:-20]).spans
    assert [span.box[1] for span in spans] == list(range(900))
    assert all(span.text.endswith("[1] [2, 3]") for span in spans)


def test_a_long_wrapped_list_keeps_all_its_boxes():
    boxes = [[1, n, 9, n + 1] for n in range(3000)]
    assert len(read_boxes(json.dumps({"boxes": boxes})[:-2]).spans) == 3000


@pytest.mark.parametrize("unit", ["{", "[", "(", '{"a":"[', '"a" ', "\\", " "])
def test_records_before_a_megabyte_of_rubbish_are_kept(unit):
    records = [{"text": "a", "bbox": box} for box in PAGE]
    answer = json.dumps(records)[:-1] + ', {"text": ' + unit * (1_000_000 // len(unit))
    assert measure(answer, records, "lines").scores["recall"] == 1


def test_too_much_broken_json_is_invalid_and_says_so(monkeypatch):
    monkeypatch.setattr("pytest_ocrbench.scoring.tolerant_json._ANSWER_COST", 5_000_000)
    records = [{"text": "a", "bbox": box} for box in PAGE]
    measured = measure(repr(records * 50), records, "lines")
    assert (measured.scores["recall"], measured.flags) == (0, ["invalid_json"])
    assert "too much broken JSON" in measured.hint


FRAMES = {"pixels": SIZE, "resized": qwen_size(SIZE), "0-1000": (1000, 1000)}


@pytest.mark.parametrize(("spoken", "declared"), list(itertools.product(FRAMES, FRAMES)))
def test_a_wrong_convention_is_flagged_with_the_right_one(spoken, declared):
    measured = measure(json.dumps(in_frame(PAGE, FRAMES[spoken])), frame=FRAMES[declared])
    if spoken == declared:
        assert (measured.scores["f1"], measured.flags) == (1, [])
    else:
        assert measured.scores["f1"] < 0.75
        assert measured.flags == ["box_scale"]
        assert measured.hint.endswith(f"--ocr-model-option=coordinates={spoken}")


def test_a_server_that_resizes_further_is_told_its_size():
    hint = measure(json.dumps(in_frame(PAGE, qwen_size(SIZE, max_pixels=200_000)))).hint
    assert "coordinates=resized, if the model sees about 392 x 504" in hint


@pytest.mark.parametrize(
    ("answer", "gold"),
    [(PAGE[:5], PAGE), ([PAGE[9]], [PAGE[3]]), ([[70, 60, 500, 760]], PAGE), ([], PAGE)],
)
def test_boxes_that_are_simply_wrong_are_not_flagged(answer, gold):
    assert measure(json.dumps(answer), gold).flags == []


@pytest.mark.parametrize(
    ("gold", "context", "message"),
    [
        ("a", {"output": "line"}, 'Did you mean "lines"'),
        (PAGE, {}, "does not go with this gold"),
        (PAGE, {"output": "lines"}, "item 1: expected"),
        (PAGE, {"output": "box", "size": (0, 5)}, "a width and a height above 0"),
    ],
)
def test_a_wrong_call_is_explained(gold, context, message):
    with pytest.raises(OcrbenchError, match=message):
        score("grounded", "[]", gold, **context)


def test_a_layout_of_absurd_width_is_refused():
    lines = [{"text": "a", "bbox": [0, 0, 1e-9, 1]}, {"text": "b", "bbox": [500, 0, 510, 1]}]
    with pytest.raises(OcrbenchError, match="characters wide"):
        text2d(lines)
