"""What holds of the verdict for any scores, and how it does over the weeks."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import accepted, judged, result, run_of
from simulation import Pages, loss_when_stopped, weeks

from pytest_ocrbench.records import Metric

HEADLINES = {
    "pooled": Metric("cer", False, pooled=True, maximum=None),
    "mean": Metric("cer", False, maximum=None),
    "clusters": Metric("similarity", True, across="language"),
    "pooled by page": Metric("cer", False, pooled=True, across="page", maximum=None),
    "composite": Metric("all", True, terms=[Metric("similarity", True), Metric("wer", False)]),
}
CERS = st.sampled_from([0, 0, 0.01, 0.02, 0.05, 0.1, 0.3, 0.6, 1, 4, 50])
PAGES = st.lists(
    st.tuples(CERS, CERS, st.sampled_from([10, 100, 3000]), st.sampled_from("aaabc")),
    min_size=1,
    max_size=40,
)
KINDS = st.sampled_from(list(HEADLINES))
STRICT = st.sampled_from(["true", "false"])
RANK = {"passed": 0, "inconclusive": 1, "failed": 2, "pass": 0, "incomplete": 1, "fail": 2}


def scored(pages, column, kind):
    results = [
        result(f"{n:02}", page[column], page[2], page=f"{page[3]}{n // 2}", language=page[3])
        for n, page in enumerate(pages)
    ]
    if kind == "composite":
        results = [replace(r, scores={**r.scores, "wer": min(r.scores["wer"], 1)}) for r in results]
    return run_of(results, [HEADLINES[kind]], rates=())


def judge(pages, kind, strict="false"):
    """Return a judge of candidates, by accepted lines and by the user's own."""
    old, name = scored(pages, 0, kind), HEADLINES[kind].name
    own = (
        f'[pages.regression]\n{name} = {{ tolerance = 0.02, by = ["language"], strict = {strict} }}'
    )
    text = accepted(old, own)
    return text, lambda new: judged(scored(new, 1, kind), text, old)


def mostly_worse(pages):
    return [(old, old + 0.05 * (new > 0), *rest) for old, new, *rest in pages]


def nearly_equal(pages):
    return [(old, old if n % 5 else new, *rest) for n, (old, new, *rest) in enumerate(pages)]


@settings(max_examples=200)
@given(PAGES, KINDS, st.sampled_from([list, nearly_equal, mostly_worse]), STRICT, st.data())
def test_worsening_a_page_never_improves_a_gate_or_the_verdict(pages, kind, shape, strict, data):
    pages = shape(pages)
    _, run = judge(pages, kind, strict)
    before = run(pages)
    row = data.draw(st.integers(0, len(pages) - 1))
    was, now, *rest = pages[row]
    pages[row] = (was, now + data.draw(st.sampled_from([0.01, 0.2, 1, 60])), *rest)
    after = run(pages)
    assert RANK[after.verdict] >= RANK[before.verdict]
    for old, new in zip(before.gates, after.gates, strict=True):
        assert RANK[new.outcome] >= RANK[old.outcome]


@given(PAGES, KINDS, st.data())
def test_changing_other_slices_never_changes_a_slices_gate(pages, kind, data):
    _, run = judge(pages, kind)
    others = [p if p[3] == "a" else (p[0], data.draw(CERS), *p[2:]) for p in pages]
    before, after = (
        [one for one in run(some).gates if one.gate.slice == ("language", "a")]
        for some in (pages, others)
    )
    assert before == after


@settings(max_examples=120)
@given(PAGES)
def test_pass_implies_that_every_written_limit_is_met(pages):
    pages = nearly_equal(pages)
    text, run = judge(pages, "pooled")
    table = tomllib.loads(text)["pages"]["accepted"]
    lines = {"": table} | table.get("by", {}).get("language", {})
    met = []
    for language, line in lines.items():
        cers, lengths = np.array([p[1:3] for p in pages if language in p[3]]).T
        capped = np.average(np.minimum(cers, line["cer"]["cap"]), weights=lengths)
        met.append(capped <= line["cer"]["max"] + 1e-9)
    assert all(met) or run(pages).verdict == "fail"


@given(PAGES, KINDS)
def test_blank_answers_never_pass(pages, kind):
    _, run = judge(pages, kind)
    assert run([(old, 1, *rest) for old, _, *rest in pages]).verdict != "pass"


@pytest.mark.parametrize("seed", range(3))
def test_an_equal_model_passes_most_weeks(seed):
    assert list(weeks(Pages.make(200, 5, seed), 20)).count("pass") >= 17


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("harder", [1, 10])
def test_a_slice_that_slides_is_stopped_before_it_has_lost_half(seed, harder):
    pages = Pages.make(200, 5, seed)
    pages.rates = np.minimum(pages.rates * np.where(pages.folders == 0, harder, 1), 0.5)
    assert loss_when_stopped(pages) < 0.5
