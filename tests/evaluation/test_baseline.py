"""A baseline stays of use while pages are added, mended and removed."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from fakes import BAD, GOLD
from runs import accepted, judged, languages, outcomes, run_of

from pytest_ocrbench.benchmarks.churro import scorer as churro
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.evaluation.baseline import Baseline
from pytest_ocrbench.evaluation.merging import merge
from pytest_ocrbench.evaluation.scoring import Scoring, our_source
from pytest_ocrbench.gates.verdict import rejudge
from pytest_ocrbench.records import ImageRef, Prediction, Sample
from pytest_ocrbench.scoring.text import Text
from pytest_ocrbench.stored.run_file import write_run
from pytest_ocrbench.stored.thresholds import Thresholds

REGRESSION = '[pages.regression]\ncer = { tolerance = 0.01, by = ["language"] }\n'
TEXTS = [
    "Crate 7 holds twelve glass jars and four funnels.",
    "Whoever finds my umbrella may keep it until Monday!",
    "TOTAL 9.50 CASH 10.00 CHANGE 0.50 THANK YOU",
    "Die Sitzung wurde um halb neun Uhr geschlossen.",
]
CUT = [text[:-5] for text in TEXTS]


def page(name, gold, answer=None, language="a", **fields):
    sample = Sample(name, fields.pop("image", None), gold, {"language": language}, **fields)
    return Scoring().score(sample, Prediction(gold if answer is None else answer))[0]


def pages(golds=TEXTS, answers=None):
    return [page(str(n), *pair) for n, pair in enumerate(zip(golds, answers or golds, strict=True))]


def against(old, new, text=REGRESSION, metrics=Text.METRICS, **fields):
    run, baseline = run_of(new, metrics, **fields), run_of(old, metrics, scored_by="")
    samples = [one.sample for one in new]
    paired = Baseline(baseline, Path("old.json"), Path()).pair(
        run.benchmarks["pages"], samples, "m"
    )
    run = replace(run, benchmarks={"pages": paired}, baseline=baseline.model)
    return rejudge(run, Thresholds(text=text), ())


def change(run, metric="cer"):
    found = run.benchmarks["pages"].overall.changes[metric]
    return found.old, found.new


def test_a_mended_typo_is_mended_for_the_baseline_too():
    mistyped = [TEXTS[0].replace("twelve", "tvvelve"), *TEXTS[1:]]
    run = against(pages(mistyped, TEXTS), pages())
    assert (run.verdict, change(run)) == ("pass", (0, 0))
    assert run.notes == [
        "pages: 1 sample changed since the baseline, whose answers were scored again: 0."
    ]


def test_mended_gold_does_not_hide_a_worse_model():
    """With the baseline's stored scores, this run would seem as good."""
    flawed, worse = ([text.replace(" ", sign) for text in TEXTS * 3] for sign in "_-")
    assert against(pages(flawed, TEXTS * 3), pages(TEXTS * 3, worse)).verdict == "fail"


def test_the_scores_of_other_code_are_never_trusted():
    """An earlier release may have been harsher, and then any model would beat it."""
    harsh = [
        replace(one, scores={"cer": 0.9}, counts={"cer": (45, 50)}) for one in pages(TEXTS * 3)
    ]
    run = against(harsh, pages(TEXTS * 3, [text[:-5] for text in TEXTS * 3]))
    assert (run.verdict, change(run)[0]) == ("fail", 0)


def test_two_stored_runs_are_compared_by_the_same_scores():
    kind = [replace(one, scores={"cer": 0.0}, counts={"cer": (0, 50)}) for one in pages(TEXTS, CUT)]
    old, new = change(compare(run_of(pages(TEXTS, CUT)), run_of(kind, scored_by="")))
    assert old == new > 0


@pytest.mark.parametrize(("code", "times"), [(our_source(), 0), ("another", len(TEXTS))])
def test_a_slow_scorer_runs_twice_only_after_an_upgrade(code, times):
    baseline = Baseline(run_of(pages(), scored_by=code), Path("old.json"), Path())
    samples, lines = [one.sample for one in pages()], []
    baseline.pair(run_of(pages()).benchmarks["pages"], samples, "m", Scoring(), lines.append)
    assert len(lines) == times


def stored(results, scored_by, metrics=Text.METRICS, model="m"):
    return judged(run_of(results, metrics, model, scored_by=scored_by))


def compare(old, new):
    paired = Baseline(old, Path("old.json"), Path()).pair_run(new)
    return rejudge(paired, Thresholds(text=REGRESSION), ())


def test_a_markup_is_converted_as_it_is_today():
    """An earlier release left a link's target in the text, which any model would then beat."""
    raw = f"[{GOLD}](https://example.org/page)"
    old = [
        replace(r, prediction=Prediction(raw, raw=raw, markup="markdown")) for r in pages([GOLD])
    ]
    assert change(against(old, pages([GOLD]))) == (0, 0)


def test_a_score_that_todays_scorer_withholds_is_not_kept():
    """Words were once counted in scripts without spaces."""
    chinese = page("x", "春眠不觉晓处处闻啼鸟夜来风雨声", "春眠")
    counts = {**chinese.counts, "wer": (1, 1)}
    old = replace(chinese, scores={**chinese.scores, "wer": 1.0}, counts=counts)
    run = compare(stored([*pages(), old], ""), stored([*pages(), old], "later"))
    assert change(run, "wer") == (0, 0)


@pytest.fixture
def no_scorer(monkeypatch):
    """Call it to have the scorer fail, as CDM does without TeX."""
    return lambda: monkeypatch.setattr(Text, "measure", lambda *_: 1 / 0)


@pytest.mark.parametrize("sources", [("a", "b"), ("a", our_source()), (our_source(), "b")])
def test_where_the_scorer_cannot_run_only_one_releases_scores_are_compared(no_scorer, sources):
    old, new = (stored(pages(TEXTS, CUT), source) for source in sources)
    no_scorer()
    assert compare(old, old).verdict == compare(new, new).verdict == "pass"
    with pytest.raises(InputError, match=r'old.json: .* scored again by "text"'):
        compare(old, new)


@pytest.mark.parametrize("command", ["accept", "calibrate"])
@pytest.mark.parametrize("is_paired", [False, True])
def test_limits_are_made_from_todays_scores(ocrbench, pytester, no_scorer, command, is_paired):
    """Limits from a harsher scorer would let a far worse model pass."""
    today = pages(TEXTS * 3, CUT * 3)
    harsh = [replace(one, scores={"cer": 0.6}, counts={"cer": (30, 50)}) for one in today]
    old, run = stored(harsh, "a", model="old"), stored(harsh, "a")
    if is_paired:
        write_run(old, pytester.path / "baseline.json")
        run = judged(run, "", old)
    write_run(run, pytester.path / "run.json")
    assert ocrbench(command, "run.json")[0] == 0
    written = (pytester.path / "thresholds.toml").read_text()
    assert tomllib.loads(written) == tomllib.loads(accepted(run_of(today)))
    no_scorer()
    code, output = ocrbench(command, "run.json")
    assert (code, "Another release scored pages" in output) == (4, True)


def test_shards_of_two_releases_are_not_merged():
    shards = [(name, replace(stored(pages(), name), shard=(int(name), 2))) for name in "12"]
    with pytest.raises(InputError, match="the release of pytest-ocrbench that scored pages"):
        merge(shards)


def test_another_baseline_leaves_no_note_on_the_last_one():
    run = judged(run_of(pages()), REGRESSION, run_of(pages(), settings={"prompt": "x"}))
    again = judged(run, REGRESSION, run_of(pages()))
    assert (len(run.notes), again.notes, again.benchmarks["pages"].notes) == (1, [], ())


def test_swapped_labels_may_be_put_right():
    run = against(pages([TEXTS[1], TEXTS[0], *TEXTS[2:]], TEXTS), pages())
    assert (run.verdict, run.benchmarks["pages"].pairing.corrected) == ("pass", ["0", "1"])


@pytest.mark.parametrize("texts", [TEXTS, [f"{GOLD} {n}{n}{n}{n}{n}" for n in range(4)]])
def test_rows_that_moved_under_their_ids_are_not_compared(texts):
    moved = [texts[0], *texts[2:], texts[1]]
    run = against(pages(texts), pages(moved, [texts[0], *(text[:-3] for text in moved[1:])]))
    assert (run.verdict, run.benchmarks["pages"].pairing.replaced) == (
        "incomplete",
        ["1", "2", "3"],
    )
    assert "other pages or questions" in run.reasons[-1]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ({"image": ImageRef("/a/x.png")}, {"image": ImageRef("C:\\b\\x.jpg")}, "pass"),
        ({"image": ImageRef("/a/x.png")}, {"image": ImageRef("/a/y.png")}, "incomplete"),
        ({"query": "fox"}, {"query": "dog"}, "incomplete"),
    ],
)
def test_new_gold_with_another_image_or_question_is_another_sample(old, new, verdict):
    before, now = page("x", GOLD, **old), page("x", GOLD + ".", GOLD, **new)
    assert against([*pages(), before], [*pages(), now]).verdict == verdict


def test_the_baseline_is_scored_with_todays_settings():
    old = pages(answers=[text.swapcase() for text in TEXTS])
    new = [
        page(r.sample.id, r.sample.gold, r.sample.gold[:30], context={"normalize": "case"})
        for r in old
    ]
    run = against(old, new, settings={"normalize": "case"})
    assert (run.verdict, change(run)[0]) == ("incomplete", 0)
    assert "normalize (unset, now case)" in run.notes[0]


def test_an_old_answer_is_cut_out_as_its_own_prompt_asked():
    old = page(
        "x",
        GOLD,
        f"<answer>{GOLD}</answer> Done.",
        protocol="churro-paper",
        context={"tag": "answer"},
    )
    new = page("x", GOLD, protocol="churro-paper")
    run = against([old], [new], "", metrics=churro.Churro.METRICS, settings={"libraries": "newer"})
    assert change(run, "similarity") == (1, 1)


def test_a_few_added_pages_are_named_and_can_pass():
    run = against(pages(TEXTS * 3), [*pages(TEXTS * 3), page("new", GOLD, BAD)])
    assert (run.verdict, change(run)) == ("pass", (0, 0))
    assert run.notes == ["pages: 1 sample added since the baseline, and not compared: new."]


def test_an_added_page_that_is_empty_needs_a_limit_to_judge_it():
    run = against(pages(TEXTS * 3), [*pages(TEXTS * 3), page("new", GOLD, "")])
    assert (run.verdict, "cer is bad on new," in run.reasons[0]) == ("incomplete", True)


def test_a_baseline_of_a_small_part_of_the_set_does_not_vouch_for_the_rest():
    added = [page(f"new/{n}", GOLD, BAD) for n in range(5)]
    (reason,) = against(pages(), [*pages(), *added]).reasons
    assert "no answer to over a tenth of the samples: new/0, " in reason
    limit = "[pages.aggregate]\ncer.max = 0.3"
    assert against(pages(), [*pages(), *added], REGRESSION + limit).verdict == "incomplete"


def test_removed_pages_cannot_pass_and_do_not_hide_a_failure():
    run = against(pages(), pages()[:-1])
    assert run.verdict == "incomplete"
    assert run.reasons[0].startswith("pages: samples were removed since the baseline: 3. Restore")
    assert against(pages([GOLD] * 9), pages([GOLD] * 8, [BAD] * 8)).verdict == "fail"


@pytest.mark.parametrize("slices", [{"language": "a"}, {}])
@pytest.mark.parametrize("table", ["", "b", '"*"'])
def test_a_lost_slice_value_cannot_pass(slices, table):
    old = [*pages(), page("x", GOLD, language="b")]
    new = [replace(one, sample=replace(one.sample, slices=slices)) for one in old]
    run = against(old, new, REGRESSION + f"[pages.by.language.{table}]\ncer.max = 0" * bool(table))
    assert (run.verdict, set(outcomes(run).values())) == ("incomplete", {"passed"})
    assert "language b. Restore the" in run.reasons[0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"settings": {"split": "dev"}}, r"differ in split \(dev, now unset\)"),
        ({"settings": {"seed": "1"}}, r"differ in seed \(1, now unset\)"),
        ({"planned": {"z": {}}}, "share no sample: their ids are like z and a/0"),
        ({"planned": {"a/0": {}}, "results": languages(a=[0]), "total": 9}, "a subset of 1 of 9"),
        ({"results": []}, "only 0 of its 3"),
    ],
)
def test_unlike_runs_are_refused(fields, message):
    results = languages(a=[0, 0, 0])
    old = run_of(results).benchmarks["pages"]
    old = replace(old, **{"total": len(fields.get("planned", results)), **fields})
    with pytest.raises(InputError, match=message):
        judged(run_of(results), "", replace(run_of(results), benchmarks={"pages": old}))


def test_another_prompt_is_compared_and_shown():
    old = run_of(languages(a=[0, 0]), settings={"data": "d", "prompt": "x"})
    run = judged(run_of(languages(a=[0, 0])), REGRESSION, old)
    assert run.verdict == "pass"
    assert "prompt (x, now unset)" in run.notes[0]


def test_pytest_compare_and_merge_agree_on_changed_data(bench, site, ocrbench):
    site.pages(6).thresholds(REGRESSION).edit("s01", text=GOLD + "!").edit("s02", text=GOLD + "?")
    bench(site.REPLAY, site.DATA, to="old.json")
    site.pages(7).edit("s00", id="s07")
    with (site.path / "answers.jsonl").open("a") as answers:
        answers.write(json.dumps({"id": "s07", "prediction": GOLD}))
    command = site.REPLAY, site.DATA, "--ocr-baseline=old.json"
    whole = bench(*command).run
    assert whole["benchmarks"]["pages"]["pairing"] == {
        "added": ["s06", "s07"],
        "corrected": ["s01", "s02"],
        "removed": ["s00"],
    }
    for index in (1, 2):
        bench(*command, f"--ocr-shard={index}/2", to=f"{index}.json")
    for words in (["compare", "old.json", "run.json"], ["merge", "1.json", "2.json"]):
        assert ocrbench(*words, "-o", "again.json")[0] == 1
        again = json.loads((site.path / "again.json").read_text())
        for key in ("verdict", "reasons", "benchmarks", "gates"):
            assert again[key] == whole[key]
