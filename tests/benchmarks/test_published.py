"""What the public benchmarks have in common: the shipped tests and limits, and the extra."""

import shutil

import hub_standin
import pytest
from support import ROOT
from text_layouts import churro_row, files_in, sard_row, write_csv, write_parquet

from pytest_ocrbench import extras, score
from pytest_ocrbench.benchmarks import suites
from pytest_ocrbench.benchmarks.churro import benchmark as churro
from pytest_ocrbench.benchmarks.sard import benchmark as sard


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


def test_only_churro_and_fox_cannot_run_without_the_extra(monkeypatch, ocrbench):
    monkeypatch.setitem(extras.EXTRAS, "benchmarks", ("no_such_module",))
    assert {name for name, suite in suites().items() if suite.extra} == {"churro", "fox"}
    assert ocrbench("list")[0] == 0
    assert score("sard", "a", "a")["cer"] == 0
    for scorer in ("churro", "churro-paper", "fox", "fox-official"):
        with pytest.raises(extras.MissingExtraError, match=r"\[benchmarks\]"):
            score(scorer, "a", "a")
