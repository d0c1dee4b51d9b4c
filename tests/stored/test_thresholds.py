import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import judged, languages, outcomes, result, run_of

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.records import Metric
from pytest_ocrbench.stored.thresholds import Thresholds

RUN = run_of(languages(Arabic=[0.1, 0.1, 0.1], German=[0.02, 0.02]), model="qwen2.5-vl-7b")
CLEAN = '[pages.by.language."*"]\ncer = { max = 0.05 }\n[pages.by.language.Arabic]\ncer.max = 0.1\n'


def test_a_named_value_wins_over_the_star_and_limits_are_inclusive():
    run = judged(RUN, CLEAN)
    assert {j.gate.id: (j.gate.max, j.outcome) for j in run.gates} == {
        "pages.by.language.German.cer": (0.05, "passed"),
        "pages.by.language.Arabic.cer": (0.1, "passed"),
    }
    assert judged(RUN, CLEAN.replace("0.1", "0.0999")).verdict == "fail"


def test_the_star_still_gates_other_metrics_of_a_named_value():
    run = judged(RUN, CLEAN.replace("cer = {", "wer = {"))
    assert outcomes(run)["pages.by.language.Arabic.wer"] == "failed"


def test_a_model_overrides_key_by_key():
    run = judged(
        RUN,
        """
        [model."qwen2.5-vl-7b".pages.aggregate]
        cer = { max = 0.5 }
        [model."qwen2.5-vl-3b".pages.aggregate]
        wer = { max = 0.9 }
        [pages.aggregate]
        cer = { max = 0.01 }
        wer = { max = 0.01 }
        """,
    )
    assert outcomes(run) == {"pages.aggregate.cer": "passed", "pages.aggregate.wer": "failed"}
    assert '[model."qwen2.5-vl-7b".pages.aggregate]' in run.gates[0].message
    assert "thresholds.toml has tables for models that did not run: qwen2.5-vl-3b." in run.notes


def test_misses_that_do_not_block_leave_the_verdict_to_the_gates():
    text = "[pages.sample]\ncer = { max = 0.05 }\nblocking = false\n[pages.aggregate]\n"
    assert judged(RUN, text + "pass_rate = { min = 0.4 }").verdict == "pass"
    assert judged(RUN, text + "pass_rate = { min = 0.5 }").verdict == "fail"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_in_another_case_means_the_same(tmp_path, encoding):
    path = tmp_path / "thresholds.toml"
    path.write_bytes(CLEAN.upper().replace("\n", "\r\n").encode(encoding))
    assert outcomes(judged(RUN, Thresholds.read(path).text)) == outcomes(judged(RUN, CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[pages.agregate]\ncer = { max = 1 }", 'table "agregate". Did you mean "aggregate"?'),
        ("[churro.agregate]\ncer = { max = 1 }", 'Did you mean "aggregate"?'),
        ("[pgaes.aggregate]\ncer = { max = 1 }", 'benchmark "pgaes". Did you mean "pages"?'),
        ('[model."qwen2.5vl-7b".pages.sample]\ncer.max = 1', 'Did you mean "qwen2.5-vl-7b"?'),
        ("[model.qwen2.5-vl-7b.pages.sample]\ncer.max = 1", "quotes around any name"),
        ("[models.m.pages.sample]\ncer.max = 1", 'unknown table "m"'),
        ("[pages.aggregate]\ncre = { max = 1 }", 'Did you mean "cer"?'),
        ("[pages.sample]\npass_rate = { min = 1 }", 'unknown metric "pass_rate"'),
        ("[pages.aggregate]\ncer = { mx = 1 }", 'Did you mean "max"?'),
        ("[pages.aggregate]\ncer = 0.05", "in the form cer = { min"),
        ("[pages.aggregate]\ncer = {}", "needs its limit"),
        ("[pages.aggregate]\ncer = { max = nan }", "Write a plain number"),
        ("[pages.aggregate]\ncer = { max = inf }", "Write a plain number"),
        ("[pages.aggregate]\ncer = { max = true }", "Write a plain number"),
        ('[pages.aggregate]\ncer = { max = "0.1" }', "Write a plain number"),
        ("[pages.aggregate]\ncer = { max = 0,05 }", "decimals with a point"),
        ("[pages.aggregate]\ncer = { max = 5% }", "fraction"),
        ("[pages.aggregate]\ncer = { min = 0.2, max = 0.1 }", "min above its max"),
        ("[pages.aggregate]\ncer.max = 1\nCER.max = 0", "given twice"),
        ("[pages.aggregate]\ncer.max = 1\n[Pages.aggregate]\ncer.max = 0", "limited twice"),
        ('[pages.by.langauge."*"]\ncer.max = 1', 'Did you mean "language"?'),
        ("[pages.by.language.Arabik]\ncer.max = 1", 'Did you mean "Arabic"?'),
        ("[pages.by.language]\ncer = { max = 1 }", "name a value of the slice too"),
        ("[pages.by.language.“*”]\ncer.max = 1", "straight quotes"),
        ('[pages.sample]\nknown_failure = ["a"]', 'Did you mean "known_failures"?'),
        ("[pages.sample]\nknown_failures = [7]", "names in quotes"),
        ('[pages.known."Arabik/0"]\ncer.max = 1', 'Did you mean "Arabic/0"?'),
        ("[pages.known]\ncer = { max = 1 }", "name the sample too"),
        ("[pages.sample]\nsamples.min = 1", 'unknown metric "samples"'),
        ("[pages.regression]\nsamples.tolerance = 1", 'unknown metric "samples"'),
        ('[pages.sample]\nblocking = "false"', "true or false"),
        ("[pages.snapshot]\ntolerence = 0.1", 'Did you mean "tolerance"?'),
        ("[pages.snapshot]\ntolerance = 2", "below 1"),
        ("[pages.regression]\ncer = { strict = true }", "needs a tolerance"),
        ('[pages.regression]\ncer = { tolerance = 0, by = ["lang"] }', 'Did you mean "language"?'),
        ("[pages]\ncer = { max = 1 }", 'unknown table "cer"'),
        ("[pages.accepted]\ntolerance = 5", 'or a share, such as "5%"'),
        ("[pages.accepted]\ntolerance = 5%", 'may be "5%"'),
        ('[pages.accepted]\ntolerance = "5,5 %"', 'or a share, such as "5%"'),
        ("[pages.accepted]\ncer = { max = 0.1, cap = 0 }", "above 0 and at most 1"),
        ("[pages.accepted]\nsamples = { min = 3 }", "a whole number"),
        ("[pages.aggregate]\ncer = { max = 0.1, cap = 0.5 }", 'unknown key "cap"'),
        ("[model.m.pages.accepted]\nsamples = 3", "Call it [pages.accepted]"),
        ("cer = 1", "must be a table"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=re.escape(message)) as refusal:
        judged(RUN, text)
    assert str(refusal.value).startswith("thresholds.toml")


def test_a_similar_name_can_be_declared_another_benchmark():
    run = judged(
        RUN, 'elsewhere = ["paged"]\n[paged.aggregate]\ncer.max = 0\n[pages2.sample]\nx.max=0'
    )
    assert "did not run: paged, pages2." in run.notes[-1]


@pytest.mark.parametrize(
    ("line", "note"), [("cer.min = 0", "it needs a max"), ("cer.max = 5", "5% is 0.05")]
)
def test_a_limit_that_cannot_catch_anything_is_pointed_out(line, note):
    assert note in judged(RUN, f"[pages.aggregate]\n{line}").notes[0]


TASKS = [
    Metric("cer", False, where={"task": ["read"]}),
    Metric("f1", True, where={"task": ["find"]}),
]


@pytest.mark.parametrize(("least", "outcome"), [(3, "passed"), (4, "failed")])
def test_the_number_of_samples_can_be_limited(least, outcome):
    text = f'[pages.aggregate]\nsamples.min = {least + 2}\n[pages.by.language."*"]\nsamples.min = 3'
    run = judged(RUN, text)
    assert {j.gate.id: (j.value, j.outcome) for j in run.gates} == {
        "pages.aggregate.samples": (5, outcome),
        "pages.by.language.Arabic.samples": (3, "passed"),
        "pages.by.language.German.samples": (2, "failed"),
    }
    assert run.gates[-1].message.startswith("samples 2 is below the minimum 3.")


KNOWN = '[pages.sample]\ncer.max = 0.1\nknown_failures = ["a/0"]\n'


@pytest.mark.parametrize(("cer", "outcome"), [(0.05, "passed"), (0.5, "xfailed"), (0.6, "failed")])
def test_a_known_failure_may_get_only_as_bad_as_its_table_says(cer, outcome):
    run = judged(run_of(languages(a=[cer, 0])), KNOWN + '[pages.known."a/0"]\ncer.max = 0.5')
    assert run.benchmarks["pages"].results[0].outcome == outcome


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [(0.5, 0.55, "xfailed"), (0.5, 0.56, "failed"), (0.98, 1, "failed"), (3, 3, "xfailed")],
)
def test_without_a_table_the_baseline_bounds_a_known_failure(old, new, outcome):
    run = judged(run_of(languages(a=[new, 0])), KNOWN, run_of(languages(a=[old, 0])))
    assert run.benchmarks["pages"].results[0].outcome == outcome


def test_a_gate_over_no_sample_fails():
    run = run_of([result("a", 0, task="read"), result("b", 0, task="other")], TASKS)
    text = '[pages.aggregate]\nf1.min = 0\n[pages.by.task."*"]\ncer.max = 0\nf1.min = 0'
    assert outcomes(judged(run, text)) == {
        "pages.aggregate.f1": "failed",
        "pages.by.task.read.cer": "passed",
        "pages.by.task.*.f1": "failed",
    }


def test_samples_that_no_star_covers_are_named():
    run = judged(run_of([result("a", 0, language="x"), result("b", 1)]), CLEAN.split("\n[")[0])
    assert run.notes == ['No language."*" gate covers samples without a language: b.']


def test_a_sample_limit_that_met_no_sample_is_pointed_out():
    run = judged(run_of([result("a", 0, task="read")], TASKS), "[pages.sample]\nf1.min = 0.5")
    assert run.notes == [
        "thresholds.toml, [pages.sample]: f1 limited nothing, as no sample had it."
    ]


def test_a_gate_on_a_task_that_was_left_out_keeps_the_run_from_passing():
    run = run_of([result("a", 0, task="read")], TASKS, left_out={"task": ["find"]})
    run = judged(run, "[pages.aggregate]\nf1.min = 0\ncer.max = 0\nsamples.min = 2")
    assert (run.verdict, outcomes(run)) == ("incomplete", {"pages.aggregate.cer": "passed"})


def test_tasks_that_a_star_would_have_covered_are_named():
    run = run_of([result("a", 0, task="read")], TASKS, left_out={"task": ["find"]})
    run = judged(run, '[pages.by.task."*"]\ncer.max = 0')
    assert run.notes == ['pages: no task."*" gate ran for find.']


WORDS = st.sampled_from(
    [
        "pages",
        "model",
        "by",
        "sample",
        "aggregate",
        "regression",
        "snapshot",
        "known",
        "samples",
        "language",
        "Arabic",
        "cer",
        "min",
        "max",
        "tolerance",
        "strict",
        "blocking",
        "known_failures",
        "elsewhere",
        "accepted",
        "collapsed",
        "cap",
        '"*"',
    ]
)
VALUES = st.sampled_from(
    ["0.1", "-1", "true", '"a"', '["language"]', "{}", "[{}]", "2026-01-01", "3", '"5%"']
)


@given(st.lists(st.tuples(st.lists(WORDS, min_size=1, max_size=6), VALUES), max_size=3) | st.text())
def test_any_file_gives_a_verdict_or_our_own_error(lines):
    text = lines if isinstance(lines, str) else "\n".join(f"{'.'.join(k)} = {v}" for k, v in lines)
    with suppress(InputError):
        assert judged(RUN, text).verdict in ("pass", "incomplete", "fail")
