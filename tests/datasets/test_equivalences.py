"""Tables of characters that count as others."""

import json

import pytest
from own_files import (
    PNG,
    write,
)

from pytest_ocrbench import score
from pytest_ocrbench.datasets.equivalences import read_equivalences
from pytest_ocrbench.errors import InputError

RUN = "--ocr-model=replay:answers.jsonl", "--ocr-data=scans"
TABLE = {"\uf502": "ch", "ſ": "s", "aͤ": "ä"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "\uf502,ch\nſ,s\naͤ,ä\n"),
        (
            "t.csv",
            "\ufeffOur table;\r\nFrom;To\r\n;\r\nU+F502;ch\r\nu+017f;s\r\nU+0061 U+0364;ä\r\n",
        ),
        (
            "t.csv",
            'character,replacement,note\n"U+F502","ch",a ligature\nſ,s,\naͤ,a\u0308,"old, rare"\n',
        ),
        ("t.tsv", "# MUFI\n\\uF502\tch\nſ\ts\naͤ\tä".encode("utf-16")),
        ("t.csv", "0xF502,ch\nſ,s\naͤ,ä"),
        ("t.txt", "U+F502 ch\nſ s\naͤ ä"),
        ("t.txt", "U+F502 -> ch\nſ -> s\naͤ → ä"),
        ("t.txt", "U+F502 = ch\nſ = s\naͤ = ä"),
        ("t.json", json.dumps({"U+F502": "ch", "ſ": "s", "aͤ": "ä"})),
    ],
)
def test_a_table_of_equivalences_however_it_was_typed(tmp_path, name, content):
    assert read_equivalences(write(tmp_path, {name: content}) / name) == TABLE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ſ,s\n‚,,", "line 2: expected two cells"),
        ("ſ,s\nß", "line 2: expected two cells"),
        ("ſ,s\nſ,f", 'line 2: "ſ" already stands for "s"'),
        ("ſ,s\ncolour,color", "line 2: .* is for characters"),
        ("F502,ch\nſ,s", "line 1: .* as U.F502"),
        ("ſ\ts\n\u00a0\t ", "line 2: .* a space as"),
        ("U+D800,s", "is no character"),
        ("from,to", "expected 1 to 10,000"),
    ],
)
def test_a_faulty_table_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_equivalences(write(tmp_path, {"t.csv": content}) / "t.csv")


def test_equivalences_hold_on_both_sides_and_through_chains():
    table = {"\ueada": "ſt", "ſ": "s", "\u0364": "\u0308", "١": "1"}
    for scorer in ("text", "markdown"):
        scores = score(scorer, "Fürſt 1", "Fuͤr\ueada ١", equivalences=table)
        assert (scores["cer"], scores["numbers"]) == (0, 1)
    with pytest.raises(InputError, match="circle"):
        score("text", "a", "b", equivalences={"a": "b", "b": "a"})


def test_a_changed_table_is_in_the_signature_and_scores_the_baseline_again(
    bench, pytester, ocrbench
):
    answers = [{"id": name, "prediction": "Nacht ist"} for name in "ab"]
    files = {f"scans/{name}.txt": "Na\uf502t iſt" for name in "ab"} | {"answers.jsonl": answers}
    write(pytester.path, files | {"scans/a.png": PNG, "scans/b.png": PNG, "scans/same.txt": "ſ,s"})
    words = *RUN, "--ocr-option=equivalences=scans/same.txt"
    old = bench(*words, to="old.json").run["benchmarks"]["scans"]
    write(pytester.path, {"scans/same.txt": "ſ,s\nU+F502,ch"})
    new = bench(*words).run["benchmarks"]["scans"]
    assert old["settings"]["equivalences"] != new["settings"]["equivalences"]
    assert (old["aggregate"]["cer"], new["aggregate"]["cer"]) == (0.25, 0)
    assert "notes" not in new or not new["notes"]
    assert (pytester.path / "run.json").read_text().count('"ſ":"s"') == 1

    (pytester.path / "scans" / "same.txt").unlink()
    assert "cer 0.000  none" in ocrbench("compare", "old.json", "run.json")[1]
