"""No story blames what did not fail, or names a cause that nothing shows."""

from dataclasses import replace

import pytest
import triage_scenes as scenes
from fakes import BAD, GOLD, TYPO

from pytest_ocrbench.report.explain import Triage

OWN_METRIC = """
from pytest_ocrbench import metric

@metric(higher_is_better=True)
def tidy(answer, sample):
    return float(not answer.endswith("!"))

def pytest_ocrbench_metrics():
    return {"tidy": tidy}
"""


def test_a_known_failure_is_blamed_only_for_its_own_bound(bench, site, workers):
    site.pages(4, s01=BAD).thresholds(
        "[pages.sample]\ncer = { max = 0.05 }\nwer = { max = 0.05 }\n"
        "known_failures = ['s01']\n[pages.known.s01]\ncer = { max = 0.1 }"
    )
    output = bench(site.REPLAY, site.DATA, "-v", workers).output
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
    assert [cause.samples for cause in failure.account.causes] == counts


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
