"""What the public benchmarks have in common: the shipped tests and limits, and the extra."""

import json
import shutil

import hub_standin
import pytest
from box_fixtures import load, omni_page
from own_files import write
from support import ROOT
from text_layouts import churro_row, files_in, sard_row, write_csv, write_parquet

from pytest_ocrbench import extras, score
from pytest_ocrbench.benchmarks import named_benchmarks
from pytest_ocrbench.benchmarks.churro import benchmark as churro
from pytest_ocrbench.benchmarks.sard import benchmark as sard
from pytest_ocrbench.errors import DataError


def test_the_shipped_tests_and_limits_from_the_hub_and_then_offline(bench, pytester, monkeypatch):
    gold = "one two three four five"
    rows = [
        churro_row(f"a/{n}", gold, kind=kind) for n, kind in enumerate(["print", "handwriting"])
    ]
    write_parquet(pytester.path / "c" / "data" / "test-00000-of-00001.parquet", rows)
    write_csv(pytester.path / "s" / "Amiri" / "0.csv", [sard_row("Amiri", n, gold) for n in (0, 1)])
    for name in ("benchmarks/test_churro.py", "benchmarks/test_sard.py", "thresholds.toml"):
        shutil.copy(ROOT / name, pytester.path)
    pytester.makepyfile(reader=f"def read(image, prompt): return {gold!r}")
    with hub_standin.serving(monkeypatch, pytester.path) as hub:
        commit = hub.publish(churro.REPO, files_in(pytester.path / "c"))
        hub.publish(sard.REPO, files_in(pytester.path / "s"))
        first = bench("--ocr-model=python:reader:read", "-n2")
        assert (first.ret, set(first.gates.values())) == (1, {"passed"})
        assert commit in first.run["benchmarks"]["churro"]["signature"]
        assert sum(path.endswith("/revision/main") for path in hub.requests) == 2
        hub.requests.clear()
        again = bench("--ocr-model=python:reader:read", "--ocr-no-cache")
        assert (again.ret, again.gates, hub.requests) == (1, first.gates, [])
    assert set(first.run["benchmarks"]) == {"churro", "sard"}
    assert len(first.gates) >= 8


@pytest.mark.parametrize("name", ["grounded", "fox", "omnidocbench", "omnidocbench-e2e"])
def test_lost_data_beside_official_predictions_fail_their_benchmark_alone(tmp_path, name):
    columns = (
        "filename,task_type,output_type,question_idx,question,expected_answer,predicted_answer"
    )
    files = {
        "r.csv": f"{columns}\na.json,reading,text,0,Read,a,a",
        "en_page.json": json.dumps([{"label": "a", "answer": "a"}]),
        "p.json": json.dumps([omni_page(text_pred="a")]),
    }
    replay = write(tmp_path, files) / ("p.json" if name == "omnidocbench" else "")
    with pytest.raises(DataError, match="gone: no such file"):
        load(name, tmp_path / "gone", replay)


def test_only_churro_and_fox_cannot_run_without_the_extra(monkeypatch, ocrbench):
    monkeypatch.setitem(extras.EXTRAS, "benchmarks", ("no_such_module",))
    assert {name for name, one in named_benchmarks().items() if one.extra} == {"churro", "fox"}
    assert ocrbench("list")[0] == 0
    assert score("sard", "a", "a")["cer"] == 0
    for scorer in ("churro", "churro-paper", "fox", "fox-official"):
        with pytest.raises(extras.MissingExtraError, match=r"\[benchmarks\]"):
            score(scorer, "a", "a")
