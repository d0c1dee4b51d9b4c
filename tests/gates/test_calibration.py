"""Calibration arms the gate, and never disarms it unasked."""

import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import judged, languages, outcomes, result, run_of
from support import ROOT

from pytest_ocrbench.errors import InputError
from pytest_ocrbench.gates.binding import fold
from pytest_ocrbench.gates.calibrate import calibrate
from pytest_ocrbench.stored.thresholds import Thresholds
from pytest_ocrbench.records import Prediction
from pytest_ocrbench.stored.run_writing import write_run
from pytest_ocrbench.suites.grounded import tasks as grounded_tasks

CERS = np.random.default_rng(0).uniform(0.02, 0.06, 20)
HARD = np.linspace(0.02, 0.6, 33)


def calibrated(run, existing="", loosen=False):
    return calibrate(judged(run), Thresholds(text=existing), loosen).text


def flagged(cers, **flags):
    """`flags` gives the rows that have each flag."""
    results = languages(a=cers)
    for flag, rows in flags.items():
        for row in rows:
            results[row] = replace(results[row], flags=(flag,))
    return run_of(results)


def test_calibrating_keeps_comments_and_other_tables():
    accepted = run_of(languages(Arabic=[*CERS, 0.9], German=CERS))
    before = """# Ours.
[churro.aggregate]
similarity = { min = 0.7 }  # From the paper.

[pages.aggregate]
# Why.
WER = { max = 0.9 }  # Too loose.
"""
    text = calibrated(accepted, before)
    for kept in ("# Ours.", "min = 0.7 }  # From the paper.", "# Why.", "# Too loose."):
        assert kept in text
    written = tomllib.loads(text)["pages"]
    assert written["sample"]["known_failures"] == ["Arabic/20"]
    assert written["aggregate"]["WER"]["max"] < 0.15
    assert judged(accepted, text, accepted).verdict == "pass"
    assert calibrated(accepted, text) == text
    worse = judged(run_of(languages(Arabic=[*CERS, 0.9], German=CERS + 0.02)), text)
    assert worse.reasons[0] == "1 gate failed: pages.by.language.German.cer"


@pytest.mark.parametrize("score", ["f1", "cer_e2e"])
def test_calibrating_limits_the_tasks_outside_the_composite(score):
    def run(paragraphs):
        good = {"cer": 0.0, "f1": 1.0, "cer_e2e": 0.0}
        results = [
            replace(
                result(f"{task}/{page}", 0, task=task),
                scores=good | (paragraphs if task == "paragraphs" else {}),
            )
            for task in grounded_tasks.TASKS
            for page in range(3)
        ]
        return run_of(results, grounded_tasks.METRICS)

    text = calibrated(run({}))
    assert judged(run({}), text, run({})).verdict == "pass"
    gate = f"pages.by.task.paragraphs.{score}"
    assert outcomes(judged(run({score: 0.5}), text))[gate] == "failed"
    assert tomllib.loads(text)["pages"]["sample"].keys() >= {"cer", "f1"}


@given(st.lists(st.floats(0, 0.99), min_size=1, max_size=40), st.data())
def test_any_page_that_comes_back_empty_fails(cers, data):
    text = calibrated(run_of(languages(a=cers)))
    cers[data.draw(st.integers(0, len(cers) - 1))] = 1
    run = judged(run_of(languages(a=cers)), text)
    assert "pages: 1 sample failed" in run.reasons


@pytest.mark.parametrize("flag", ["empty", "refusal", "loop"])
def test_a_flag_that_the_accepted_run_lacks_fails_even_where_the_score_was_as_bad(flag):
    cers = [*HARD, 2.0]
    run = judged(flagged(cers, **{flag: [33]}), calibrated(flagged(cers)))
    assert run.reasons[0] == f"1 gate failed: pages.aggregate.{flag}_rate"


def test_a_rate_that_is_not_0_gets_the_room_of_chance():
    cers = np.resize(CERS, 2000)
    text = calibrated(flagged(cers, loop=range(50)))
    found = [outcomes(judged(flagged(cers, loop=range(n)), text)) for n in (60, 61)]
    assert [one["pages.aggregate.loop_rate"] for one in found] == ["passed", "failed"]


def test_a_known_failure_may_not_get_much_worse():
    text = calibrated(run_of(languages(a=[*CERS, 0.4])))
    runs = [judged(run_of(languages(a=[*CERS, cer])), text) for cer in (0.44, 0.5)]
    known = [next(r for r in run.benchmarks["pages"].results if r.misses) for run in runs]
    assert [one.outcome for one in known] == ["xfailed", "failed"]
    mended = tomllib.loads(calibrated(run_of(languages(a=[*CERS, 0.04])), text))["pages"]
    assert (mended["sample"]["known_failures"], mended.get("known", {})) == ([], {})


def test_a_known_failure_keeps_the_bound_that_the_old_baseline_gave_it():
    listed = '[pages.sample]\ncer.max = 0.1\nknown_failures = ["a/0"]'
    run = judged(run_of(languages(a=[1, *CERS])), listed, run_of(languages(a=[0.2, *CERS])))
    calibration = calibrate(run, Thresholds(text=listed))
    assert tomllib.loads(calibration.text)["pages"]["known"] == {"a/0": {"cer": {"max": 0.25}}}
    assert calibration.unmet[0].startswith("pages/a/0: cer 1.000 is above the maximum 0.25")


@pytest.mark.parametrize(
    "theirs",
    [
        '[model.x.pages.sample]\nknown_failures = ["a/0"]',
        '[model.x.pages.known."a/0"]\ncer.max = 0.3',
    ],
)
def test_a_mended_known_failure_is_not_unbounded_for_another_model(theirs):
    text = calibrated(run_of(languages(a=[0.2, *CERS]))) + theirs
    text = calibrated(run_of(languages(a=[0.03, *CERS])), text)
    run = judged(run_of(languages(a=[0.4, *CERS]), model="x"), text)
    assert "pages: 1 sample failed" in run.reasons


LAYOUTS = [
    "[model.m]\npages.aggregate.cer.max = 0.9  # Ours.",
    "[model.m.pages]\naggregate.cer = { max = 0.9 }  # Ours.\nby.language.a.cer = { max = 0.9 }",
    "[pages.by]\nlanguage.a.cer = { max = 0.9 }  # Ours.",
    "pages.aggregate.cer.max = 0.9  # Ours.\npages.sample.cer.max = 0.9",
    "[PAGES.aggregate]\nCER.MAX = 0.9  # Ours.\n[pages.sample]\ncer.max = 0.9",
    '[pages.by.language."franc\u0327ais"]\ncer.max = 0.9  # Ours.',
    "[pages.sample]\r\ncer.max = 0.9\r\n[fox.sample]\r\n[pages.aggregate] # Ours.\r\ncer.max = 0.9",
    "pages = { aggregate = { cer = { max = 0.9 } } }  # Ours.",
    '[pages.sample]\nknown_failures = ["a/0"]\n[pages.known."a/0"]  # Ours.\ncer.max = 0.9',
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gets_the_same_limits_as_an_empty_file(layout):
    run = run_of(languages(a=[0.4, 0.5, *CERS], français=CERS))

    def limits(text):
        entries = Thresholds(text=text).entries
        return {fold(repr((e.table, e.part, e.sample, e.key))): e.value for e in entries}

    text = calibrated(run, layout)
    assert (limits(text), "# Ours." in text) == (limits(calibrated(run)), True)
    models = {entry.model for entry in Thresholds(text=text).entries}
    assert models == {"m" if "model" in layout else None}


def test_the_shipped_thresholds_can_be_calibrated_for_a_model_with_overrides():
    good = {"cer": 0.01, "f1": 0.99, "cer_e2e": 0.01}
    run = run_of(
        [replace(result(task, 0, task=task), scores=good) for task in grounded_tasks.TASKS],
        grounded_tasks.METRICS,
        "qwen2.5-vl-7b",
        name="grounded",
    )
    run = judged(replace(run, benchmarks={"grounded": run.benchmarks["pages"]}))
    shipped = Thresholds.read(ROOT / "thresholds.toml")
    before, after = tomllib.loads(shipped.text), tomllib.loads(calibrate(run, shipped).text)
    assert after["model"]["qwen2.5-vl-7b"].pop("grounded")["aggregate"]["composite"]["min"] > 0.9
    del before["model"]["qwen2.5-vl-7b"]["grounded"]
    assert after == before


def test_lost_pages_fail():
    run = judged(run_of(languages(a=CERS[:-1])), calibrated(run_of(languages(a=CERS))))
    assert run.reasons[0] == "1 gate failed: pages.aggregate.samples"


def test_ten_weeks_of_recalibrating_do_not_let_a_model_drift():
    start = np.linspace(0.1, 0.22, 33)
    first = text = calibrated(run_of(languages(a=start)))
    verdicts = []
    for week in range(1, 11):
        last, run = (run_of(languages(a=start + 0.009 * n)) for n in (week - 1, week))
        verdicts.append(judged(run, text, last).verdict)
        text = calibrated(run, text)
    assert (text, verdicts) == (first, ["pass"] + ["fail"] * 9)


def test_the_command_prints_each_change_and_weakens_only_with_loosen(ocrbench, pytester):
    write_run(judged(flagged([*HARD[:-1], 1], empty=[32])), pytester.path / "run.json")
    path = pytester.makefile(
        ".toml", thresholds="[pages.aggregate]\nempty_rate.max = 0\ncer.max = 0.9"
    )
    code, output = ocrbench("calibrate", "run.json")
    limits = tomllib.loads(path.read_text())["pages"]["aggregate"]
    assert (code, limits["empty_rate"]) == (0, {"max": 0})
    for line in (
        "kept     [pages.aggregate] empty_rate: max 0, not 0.061\n",
        f"tighter  [pages.aggregate] cer: max 0.9 to {limits['cer']['max']}\n",
        "new      [pages.aggregate] samples: min 33\n",
        "new      [pages.sample] known_failures: a/32\n",
        "pages.aggregate.empty_rate: empty_rate 0.030 is above the maximum 0",
    ):
        assert line in output
    output = ocrbench("calibrate", "run.json", "--loosen")[1]
    assert output.splitlines() == [
        "looser   [pages.aggregate] empty_rate: max 0 to 0.061",
        "Wrote 1 change to thresholds.toml.",
    ]
    assert ocrbench("calibrate", "run.json")[1] == "thresholds.toml is unchanged.\n"


EXISTING = st.sampled_from(
    [
        "",
        '[pages.by.language."*"]\nsimilarity.min = 0.7\n[pages.aggregate]\npass_rate.min = 1',
        '[pages.by.language."*"]\ncer = { min = 0.1, max = 0.6 }\nsamples.min = 2',
        '[model.m.pages.sample]\ncer.max = 0.3\nknown_failures = "x"\n[pages.sample]\nwer.max = 1',
        '[pages.sample]\nknown_failures = "a.b/0"\ncer.max = 0.3\nsimilarity.min = 0.5',
        '[pages.sample]\nknown_failures = "a.b/0"\ncer.max = 0\n[pages.known."a.b/0"]\ncer.max = 1',
        "[pages.sample]\ncer.max = 0.3\nblocking = false\n[pages.aggregate]\npass_rate.min = 0.5",
        "[pages.sample]\ncer.max = 1.115",
        "pages = { aggregate = { cer = { max = 0.3 } } }",
    ]
)
SCORES = st.sampled_from([0, 0, 0.05, 0.05, 0.25, 0.3, 0.8, 1, 3]) | st.floats(0, 1.2)
RUNS = st.lists(SCORES, min_size=8, max_size=8).map(
    lambda cers: run_of(languages(**{"a.b": cers[:6], "A.B": cers[6:]}))
)


@given(RUNS, EXISTING)
def test_with_loosen_any_accepted_run_passes_its_own_calibration(accepted, existing):
    existing = existing.replace("min = 0.1, ", "")
    calibration = calibrate(judged(accepted), Thresholds(text=existing), loosen=True)
    assert (judged(accepted, calibration.text, accepted).verdict, calibration.unmet) == ("pass", [])


@settings(max_examples=100)
@given(RUNS, RUNS, EXISTING)
def test_without_loosen_no_failure_is_cleared_and_none_is_made(accepted, other, existing):
    def failures(run, text):
        run = judged(run, text)
        samples = [r.sample.id for r in run.benchmarks["pages"].results if r.outcome == "failed"]
        return {*samples, *(name for name, one in outcomes(run).items() if one == "failed")}

    calibration = calibrate(judged(accepted), Thresholds(text=existing))
    assert failures(other, existing) <= failures(other, calibration.text)
    assert failures(accepted, existing) == failures(accepted, calibration.text)
    assert bool(calibration.unmet) == bool(failures(accepted, existing))


@settings(max_examples=25)
@given(st.lists(RUNS, min_size=4, max_size=4), st.sampled_from(["", *LAYOUTS[3:5]]))
def test_known_failures_may_come_and_go_for_weeks(weeks, text):
    for number, run in enumerate(weeks):
        text = calibrated(run, text, loosen=True) + f"[other{number}.sample]\ncer.max = 0.1\n"
        written = tomllib.loads(text)["pages"]
        assert written.get("known", {}).keys() == set(written["sample"].get("known_failures", ()))
        assert judged(run, text, run).verdict == "pass"


def test_a_run_with_errors_is_not_calibrated():
    results = languages(a=CERS)
    results[0] = replace(results[0], prediction=Prediction(error="lost"))
    with pytest.raises(InputError, match="only 19 of 20 samples have an answer"):
        calibrated(run_of(results))


def test_a_draw_is_not_calibrated():
    with pytest.raises(InputError, match="only 20 of 99 samples"):
        calibrated(run_of(languages(a=CERS), total=99))


def test_accepting_refuses_what_would_weaken_or_lose_something(ocrbench, pytester):
    def store(name, run):
        write_run(run, pytester.path / name)
        return name

    def files():
        return [(pytester.path / name).read_text() for name in ("thresholds.toml", "baseline.json")]

    good = judged(run_of(languages(a=CERS)))
    both = replace(good, benchmarks={"more": replace(good.benchmarks["pages"], name="more")})
    both.benchmarks.update(good.benchmarks)
    assert ocrbench("accept", store("both.json", both))[0] == 0
    store("named.json", replace(good, model=replace(good.model, name="old")))
    store("blank.json", judged(run_of(languages(a=[1, 1]))))
    with (pytester.path / "thresholds.toml").open("a") as file:
        file.write("[model.old.pages.aggregate]\ncer.max = 0.05\n")
    before = files()
    for arguments, message in [
        ([store("worse.json", judged(run_of(languages(a=CERS + 0.1))))], "add --loosen"),
        ([store("good.json", good)], "it lacks more, which the baseline has"),
        (["both.json", "--baseline=named.json"], "its name m lacks overrides"),
        (["blank.json", "--thresholds=new.toml"], "every answer to pages is empty"),
        ([store("other.json", replace(good, thresholds=("ci.toml", "#")))], "made with ci.toml"),
        (["both.json", "--baseline=thresholds.toml"], "name one file"),
    ]:
        code, output = ocrbench("accept", *arguments)
        assert (code, message in output, files()) == (4, True, before)
    assert ocrbench("accept", "worse.json", "--loosen")[0] == 0
    assert json.loads(files()[1]) == json.loads((pytester.path / "worse.json").read_text())
    assert ocrbench("compare", "baseline.json", "worse.json", "--require-pass")[0] == 0
