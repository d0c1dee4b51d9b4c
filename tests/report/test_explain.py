"""Each failure is explained once, and blames nothing that did not fail."""

import html
from dataclasses import replace

import pytest
import triage_scenes as scenes
from fakes import BAD, GOLD, TYPO
from hypothesis import given, settings
from hypothesis import strategies as st
from triage_runs import benchmark_of, run_of
from triage_texts import PROSE, misread

from pytest_ocrbench.report.explain import Triage
from pytest_ocrbench.report.findings import why
from pytest_ocrbench.report.markdown import markdown
from pytest_ocrbench.report.terminal import summary_lines

OWN_METRIC = """
from pytest_ocrbench import metric

@metric(higher_is_better=True)
def tidy(answer, sample):
    return float(not answer.endswith("!"))

def pytest_ocrbench_metrics():
    return {"tidy": tidy}
"""


def test_a_known_failure_is_blamed_only_for_its_own_bound(bench, site):
    site.pages(4, s01=BAD).thresholds(
        "[pages.sample]\ncer = { max = 0.05 }\nwer = { max = 0.05 }\n"
        "known_failures = ['s01']\n[pages.known.s01]\ncer = { max = 0.1 }"
    )
    output = bench(site.REPLAY, site.DATA, "-v").output
    assert "FAILED pages.sample.cer: 1 page missed the sample limit on cer (max 0.1)" in output
    assert "pages.sample.wer" not in output


@pytest.mark.parametrize(
    ("messages", "counts"),
    [
        (["HTTP 400: {'message': 'image too large'}", "HTTP 400: {'message': 'bad key'}"], [6, 6]),
        (["{'code': 'rate_limit'}", "{'code': 'invalid_api_key'}"], [6, 6]),
        (["cannot read 'ink.png' at byte 12", "cannot read 'faint.tiff' at byte 7"], [12]),
    ],
)
def test_errors_are_one_cause_only_if_they_say_the_same(messages, counts):
    run = scenes.refused_connections()
    benchmark = run.benchmarks["scans"]
    failed = [result for result in benchmark.results if result.outcome == "error"]
    results = [
        replace(one, prediction=replace(one.prediction, error=messages[number % 2]))
        for number, one in enumerate(failed)
    ]
    run = replace(run, gates=[], benchmarks={"scans": replace(benchmark, results=results)})
    (failure,) = Triage(run).failures
    assert [cause.samples for cause in failure.blame.causes] == counts


@pytest.mark.parametrize(
    "limits",
    [
        "[pages.aggregate]\ntidy = { min = 0.9 }",
        "[pages.sample]\ntidy = { min = 1 }\nblocking = false\n"
        "[pages.aggregate]\npass_rate = { min = 0.9 }",
    ],
)
def test_a_users_metric_is_not_put_down_to_a_typo_on_the_same_page(bench, site, pytester, limits):
    pytester.makeconftest(OWN_METRIC)
    site.pages(4, s01=f"{TYPO}!", s02=GOLD).thresholds(limits)
    told = " ".join(bench(site.REPLAY, site.DATA).output.partition("verdict: fail")[2].split())
    assert "1 page that your own metric marks down" in told
    assert "look first: s01 (tidy 0.000)" in told
    assert "misread" not in told


def test_a_failed_page_without_a_flag_names_its_largest_cause(bench, site):
    site.pages(2, s01=GOLD.title().replace("Fox", "Fax"))
    site.thresholds("[pages.sample]\ncer = { max = 0.05 }")
    done = bench(site.REPLAY, site.DATA)
    assert done.samples("pages")["s01"]["flags"] == []
    assert "cause: format_only: " in done.output


def test_failures_on_the_same_pages_are_one_group():
    limits = (
        f"{scenes.BY_LANGUAGE}[scans.by.language.German]\nwer = {{ max = 0.01 }}\n"
        "[scans.by.language.Japanese]\ncer = { max = 0.01 }"
    )
    groups = Triage(scenes.hidden_slice(thresholds=limits)).groups
    assert [sorted(failure.id for failure in group.failures) for group in groups] == [
        ["scans.by.language.Japanese.cer"],
        ["scans.by.language.German.wer", "scans.regression.language.German.cer"],
    ]


ANSWERS = [PROSE, PROSE[:-90], PROSE + scenes.LOOP, misread(PROSE, 0.1), "", PROSE.upper()]
LIMITS = """
[scans.sample]
cer = { max = 0.15 }
[scans.aggregate]
loop_rate = { max = 0.1 }
pass_rate = { min = 0.8 }
[scans.by.language."*"]
wer = { max = 0.1 }
[scans.regression]
cer = { tolerance = 0.01 }
"""


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), *[st.sampled_from(ANSWERS)] * 2), min_size=1, max_size=8
    )
)
def test_all_that_failed_is_explained_once_with_shares_that_add_up(pages):
    rows = [(scenes.page(language, n), new, old) for n, (language, new, old) in enumerate(pages)]
    run = run_of(benchmark_of("scans", rows), thresholds=LIMITS)
    failures = Triage(run).failures
    gates = sorted(failure.id for failure in failures if failure.kind == "gate")
    assert gates == sorted(one.gate.id for one in run.gates if one.outcome != "passed")
    blamed = {c.id for one in failures if one.kind != "gate" for c in one.blame.culprits}
    assert blamed == {r.sample.id for r in run.benchmarks["scans"].results if r.outcome == "failed"}
    verbose, document = (
        "\n".join(text for text, _ in summary_lines(run, verbose=True)),
        html.unescape(markdown(run)),
    )
    for failure in failures:
        blame = failure.blame
        assert failure.id in verbose
        assert failure.id in document
        assert sum(one.share for one in blame.causes) == pytest.approx(min(len(blame.culprits), 1))
        assert all(blame.part in one.result.sample.parts for one in blame.culprits)
        assert all(finding.text for finding in why(blame))
