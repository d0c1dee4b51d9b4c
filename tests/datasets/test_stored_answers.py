"""Folders and tables of answers, for `replay:`."""

import pytest
from own_files import alto_block, alto_xml, hocr, hocr_line, page_xml, simple_page, write

from pytest_ocrbench.datasets.answers import read_answers
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Prediction


def test_a_folder_of_texts_and_engines_output(tmp_path):
    files = {
        "clean/0.1.txt": "é\r\n b\r\n".encode("utf-16"),
        "page.xml": simple_page("p"),
        "alto.alto.xml": alto_xml(alto_block('<String CONTENT="a"/>')),
        "hocr.hocr": hocr(hocr_line("h")),
        "blank.xml": page_xml(""),
        "doc.txt": "one\n\ftwo\n\f",
    }
    expected = {"clean/0.1": "é\n b", "page": "p", "alto": "a", "hocr": "h", "blank": ""}
    expected |= {"doc/1": "one", "doc/2": "two"}
    found = read_answers(write(tmp_path, files), [*expected, "doc/3", "page/1", "gone", "x" * 999])
    assert found == {name: Prediction(text) for name, text in expected.items()}


def test_an_unreadable_file_is_its_samples_error(tmp_path):
    files = {"a.txt": b"caf\xe9s", "b.xml": "<TEI/>", "c.xml": simple_page("c")[:-9]}
    found = read_answers(write(tmp_path, files), "abc")
    assert "not UTF-8" in found["a"].error
    assert "not ALTO, PAGE or hOCR" in found["b"].error
    assert "damaged" in found["c"].error


def test_a_converters_folder_for_each_page(tmp_path):
    files = ["a/a.md", "sub/b[1]/auto/b[1].md", "c/auto/c.md", "c/vlm/c.md", "d/other.md"]
    found = read_answers(write(tmp_path, dict.fromkeys(files, "x")), ["a", "sub/b[1]", "c", "d"])
    assert "could each be the answer" in found.pop("c").error
    assert found == dict.fromkeys(["a", "sub/b[1]"], Prediction("x"))


def test_ids_cannot_reach_outside_the_folder(tmp_path):
    write(tmp_path, {"outside.txt": "a\fb", "answers/sub/a.txt": "a", "answers.txt": "a\fb"})
    ids = ["../outside", "sub/../../outside", str(tmp_path / "outside"), "../outside/1", "1", "\0"]
    assert read_answers(tmp_path / "answers", ids) == {}


def test_json_lines(tmp_path):
    rows = [
        {"id": 7, "prediction": "", "finish_reason": "length"},
        {"id": "null", "prediction": None},
        {"id": "failed", "prediction": "", "error": "out of memory"},
        {"ID": "boxes", "Prediction": [[1, 2, 3, 4]]},
        {"id": "unasked", "prediction": "x"},
    ]
    path = write(tmp_path, {"a.jsonl": rows}) / "a.jsonl"
    assert read_answers(path, ["7", "null", "failed", "boxes", "gone"]) == {
        "7": Prediction("", finish_reason="length"),
        "failed": Prediction(error="out of memory"),
        "boxes": Prediction("[[1, 2, 3, 4]]"),
    }


def test_csv(tmp_path):
    path = write(tmp_path, {"a.csv": "ID;Prediction\n007;N/A\n"}) / "a.csv"
    assert read_answers(path, ["007"]) == {"007": Prediction("N/A")}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": "a", "prediction": None}] * 2, 'line 2: duplicate id "a", as in line 1'),
        ([{"id": "a", "text": "x"}], "line 1: expected .* but the row has id, text"),
        ([{"id": None, "prediction": "x"}], 'expected a text in "id"'),
    ],
)
def test_faulty_rows_are_refused(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_answers(write(tmp_path, {"a.jsonl": rows}) / "a.jsonl", ["a"])


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="can't be read"):
        read_answers(tmp_path / "gone.jsonl", ["a"])
