"""A damaged run file gives our own error, and never a better verdict."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import judged, languages, run_of
from support import ROOT

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.report.markdown import markdown
from pytest_ocrbench.stored.run_file import read_run, write_run

LIMITS = """
[pages.sample]
cer = { max = 0.5 }
[pages.aggregate]
cer = { max = 0.2 }
[pages.regression]
cer = { tolerance = 0.01, by = ["language"] }
"""

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 1, "verd', "not valid JSON"),
        ("[]", "not a run file"),
        ('{"format": 99}', "Upgrade pytest-ocrbench"),
        ('{"format": 1, "verdict": "pass"}', "damaged"),
        ('{"format": 2, "verdict": "pass"}', "damaged"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_damaged_run_file_is_a_usage_error(ocrbench, pytester, content, message):
    (pytester.path / "run.json").write_text(content)
    code, output = ocrbench("compare", "run.json", "run.json")
    assert (code, "run.json" in output, message in output) == (4, True, True)


@pytest.mark.parametrize("key", ["outcome", "error", "flags", "scores", "gold", "slices"])
def test_a_sample_that_lacks_a_key_does_not_count_as_fine(tmp_path, key):
    write_run(judged(run_of(languages(a=[0]))), path := tmp_path / "run.json")
    document = json.loads(path.read_text())
    del document["benchmarks"]["pages"]["samples"][0][key]
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match=f"damaged.*{key}"):
        read_run(path)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("runs") / "run.json"


@pytest.fixture(scope="module")
def texts(path):
    """Each stored run file, in its own format and in today's."""
    found = []
    for source in sorted(STORED.glob("*/*.json")):
        write_run(read_run(source), path)
        found += [source.read_text(), path.read_text()]
    return found


@settings(max_examples=300)
@given(st.data())
def test_any_damage_to_a_run_file_gives_a_verdict_or_our_own_error(path, texts, data):
    node = document = json.loads(texts[data.draw(st.sampled_from(range(len(texts))))])
    for _ in range(data.draw(st.integers(1, 7))):
        if isinstance(node, dict | list) and node:
            parent = node
            key = data.draw(
                st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))
            )
            node = node[key]
    parent[key] = data.draw(st.sampled_from([None, "x", -1, [], {}, [1], {"a": 1}, float("nan")]))
    path.write_text(json.dumps(document))
    with suppress(InputError):
        run = read_run(path)
        assert markdown(run).startswith("## OCR verdict")
        if run.benchmarks:
            assert markdown(judged(run, LIMITS, run)).startswith("## OCR verdict")
