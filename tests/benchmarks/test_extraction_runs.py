"""Records from a folder to a verdict, with what the terminal and the commands say of them."""

import csv
import json
import re
import shlex
import shutil

import pytest
from chat_standin import Standin, completion
from extraction import Forms, after, scored
from fakes import draw, junit
from runs import accepted, outcomes
from support import example, real_data

from pytest_ocrbench import ImageRef, OcrbenchError, Sample, evaluate, read_run, scored_benchmark

FIELDS = ["dueDate", *(f"f{n}" for n in range(10)), "total"]


def record(name):
    return json.dumps({field: f"{field} of {name}" for field in FIELDS})


def reading(usual, **rates):
    """Each field is wrong on its share of 40 pages, and on other pages than the next field."""

    def read(name, gold):
        page, answer = int(name[-3:]), json.loads(gold)
        for number, field in enumerate(FIELDS):
            if (page + 3 * number) % 40 < 40 * rates.get(field, usual):
                answer[field] = answer[field].replace("of", "0f")
        return json.dumps(answer, indent=4, sort_keys=True)

    return read


@pytest.fixture
def forms(weekly):
    return weekly.add("a", 40, record, ".json")


def test_better_on_eleven_fields_and_worse_on_the_twelfth(forms, ocrbench, workers):
    assert forms.run(reading(0.15), "--ocr-accept").ret == 0
    assert {f"field:{name}" for name in FIELDS} < forms.accepted.keys()
    assert forms.run(reading(0.15)).ret == 0
    done = forms.run(reading(0.025, dueDate=0.5), workers)
    fields = done.run["benchmarks"]["scans"]["changes"]["aggregate"]["fields"]
    assert (done.ret, fields["new"] > fields["old"] + 0.05) == (1, True)
    assert [gate for gate, how in done.gates.items() if how != "passed"] == [
        "scans.accepted.field:dueDate"
    ]
    assert "field:dueDate went from 0.850 to 0.500" in done.output
    assert re.search(
        r'in (a/...), dueDate: "dueDate of \1" was read as "dueDate 0f \1"', done.output
    )
    assert ocrbench("compare", "baseline.json", "run.json")[0] == 1

    code, ranking = ocrbench("rank", "baseline.json", "run.json", "--metric", "field:duedate")
    assert (code, "by field:dueDate" in ranking) == (0, True)
    assert [line.split()[0] for line in ranking.splitlines() if "0.975" in line] == sorted(
        FIELDS[1:]
    )

    assert ocrbench("export", "run.json", "-o", "leaves.csv", "--fields")[0] == 0
    rows = list(csv.DictReader((forms.path / "leaves.csv").read_text("utf-8-sig").splitlines()))
    lost = [row for row in rows if row["fault"] and not row["baseline_fault"]]
    assert (len(rows), len(lost), {row["field"] for row in lost}) == (480, 14, {"dueDate"})


@pytest.mark.parametrize(
    ("table", "line"),
    [
        ("sample", "min = 1"),
        ("aggregate", "min = 0.9"),
        ('by.folder."*"', "min = 0.9"),
        ("regression", "tolerance = 0.01"),
    ],
)
def test_a_limit_on_a_field_works_in_every_table(forms, table, line):
    forms.judge(reading(0))
    shutil.copy("run.json", "old.json")
    (forms.path / "thresholds.toml").write_text(f'[scans.{table}]\n"field:Total" = {{ {line} }}')
    baseline = {"baseline": "old.json"} if table == "regression" else {}
    assert forms.verdict(reading(0, f1=0.5), **baseline) == "pass"
    assert forms.verdict(reading(0, total=0.5), **baseline) == "fail"


def rewrite(forms, change):
    for name, gold in forms.golds.items():
        forms.golds[name] = json.dumps(change(name, json.loads(gold)))
        (forms.path / "scans" / f"{name}.json").write_text(forms.golds[name])


def test_correcting_one_field_excuses_no_other(forms):
    def reader(right):
        return lambda name, gold: json.dumps(
            json.loads(gold) | ({} if name < right else {"po": None})
        )

    rewrite(forms, lambda name, gold: gold | {"po": name if name < "a/010" else None})
    forms.accept(reader("a/006"))
    rewrite(forms, lambda name, gold: gold | {"f1": f"{gold['f1']}."})
    assert forms.verdict(reader("a/006")) == "pass"
    assert forms.verdict(reader("a/000")) == "fail"


def test_a_new_field_must_be_accepted(forms):
    forms.accept(reading(0.1))
    rewrite(forms, lambda name, gold: gold | {"tax": "7%"})
    run = forms.judge(reading(0.1))
    assert (run["verdict"], "no accepted line yet: field:tax" in run["reasons"][0]) == (
        "incomplete",
        True,
    )
    assert forms.accepts()
    assert forms.verdict(reading(0.1)) == "pass"


def test_filling_a_field_that_no_gold_fills_fails_a_better_model(forms):
    forms.accept(reading(0.2))
    run = forms.judge(lambda name, gold: json.dumps(json.loads(gold) | {"iban": "DE89"}))
    failed = [gate["id"] for gate in run["gates"] if gate["outcome"] != "passed"]
    assert failed == ["scans.accepted.not_invented"]
    assert 'iban (100%). For example, in a/000, iban: "DE89" was added' in read_run(
        "run.json"
    ).summary(width=999)


def test_a_slice_may_rightly_lack_a_field(forms):
    forms.add("b", 5, lambda name: '{"other": 1}', ".json")
    limits = '[scans.by.folder."*"]\nfields.min = 0.1\n"field:total".min = 0.9'
    (forms.path / "thresholds.toml").write_text(limits)
    assert forms.verdict(lambda name, gold: gold) == "pass"
    assert (
        forms.verdict(lambda name, gold: gold.replace('"other"', '"total": 1, "other"')) == "fail"
    )


def test_a_known_failure_may_be_bounded_by_a_field(forms):
    (forms.path / "thresholds.toml").write_text(
        '[scans.sample]\nfields = { min = 1 }\nknown_failures = ["a/000"]\n'
        '[scans.known]\n"a/000" = { "field:total" = { min = 1 } }'
    )
    assert forms.verdict(reading(0, dueDate=0.025)) == "pass"
    assert forms.verdict(lambda name, gold: gold.replace("total of a/000", "")) == "fail"


def test_answers_that_do_not_parse_miss_the_limit_on_that(forms):
    (forms.path / "thresholds.toml").write_text("[scans.aggregate]\ninvalid_json_rate.max = 0")
    for cut in (-1, 0):
        assert forms.verdict(lambda name, gold, cut=cut: gold[:cut]) == "fail"
    assert forms.verdict(reading(1)) == "incomplete"


@pytest.mark.parametrize(
    ("line", "options", "words"),
    [
        ("invalid_json_rate.max = 0", {"scorer": "text"}, "invalid_json_rate would always be 0"),
        ("box_scale_rate.max = 0", {}, "box_scale_rate would always be 0"),
        ("omission_rate.max = 0", {}, "omission_rate would always be 0"),
        ("valid_schema.min = 1", {}, "unknown metric"),
        ('"field:totl".min = 1', {}, 'Did you mean "field:total"'),
        ("field:total = { min = 1 }", {}, "Put a field's name in quotes"),
    ],
)
def test_a_limit_that_could_stop_nothing_is_refused(forms, ocrbench, line, options, words):
    options = {"truth": "json", **options}
    forms.judge(reading(0), options=options)
    shutil.copy("run.json", "old.json")
    forms.judge(reading(0.1), options=options)
    (forms.path / "thresholds.toml").write_text(f"[scans.aggregate]\n{line}")
    with pytest.raises(OcrbenchError, match=words):
        forms.judge(reading(0), options=options)
    code, output = ocrbench("compare", "old.json", "run.json")
    assert (code, words in output) == (4, True)


def test_a_models_keys_stay_text_in_junit(forms):
    forms.run(lambda name, gold: '{"<a>\\u0001\\ud800": 1}', "--junitxml=out.xml", "-n2")
    assert junit(forms.path / "out.xml")[0]["tests"] > 40


def test_stored_answers_may_be_json_files_but_not_the_gold_itself(forms):
    shutil.copytree("scans", "out")
    assert evaluate("replay:out", "scans").metrics()["scans/fields"] == 1
    assert "is also the stored answer" in " ".join(evaluate("replay:scans", "scans").reasons)


def test_a_server_is_held_to_the_schema_only_when_asked(forms, bench):
    schema = {"type": "object", "required": ["total"]}
    (forms.path / "schema.json").write_text(json.dumps(schema))
    with Standin(completion('{"total": "*1*"}')) as server:
        command = "--ocr-model=openai:m", f"--ocr-endpoint={server.url}", "--ocr-data=scans"
        command += "--ocr-limit=1", "--ocr-model-option=revision=1"
        structured = "--ocr-model-option=structured_output=on"
        assert "it needs a schema" in bench(*command, structured).output
        command += ("--ocr-option=schema=schema.json",)
        done = bench(
            *command, "--ocr-model-option=prompt=Read.", "--ocr-model-option=markup=markdown"
        )
        bench(*command, structured)
    plain, held = server.bodies
    assert "response_format" not in plain
    assert json.dumps(schema) in plain["messages"][0]["content"][1]["text"]
    assert held["response_format"]["json_schema"]["schema"] == schema
    (sample,) = done.samples("scans").values()
    assert (sample["prediction"], sample["context"]) == ('{"total": "*1*"}', {"schema": "shared"})
    read_run("run.json").report("report.html")


def test_a_benchmark_of_a_plugin_gets_its_fields(pytester):
    draw(pytester.path / "a.png", "")
    keys = scored_benchmark(lambda _: [Sample("a", ImageRef("a.png"), {"total": 5})], "json")
    run = evaluate(lambda image, prompt: prompt.split("\n")[1], benchmarks={"keys": keys})
    assert (run.metrics()["keys/field:total"], run.metrics()["keys/valid_json"]) == (0, 1)


def test_the_manuals_receipts(pytester, bench):
    for kind in ("img", "key"):
        shutil.copytree(real_data("sroie-receipts") / "data" / kind, "receipts", dirs_exist_ok=True)
    for folder in ("last-release", "this-week"):
        shutil.copytree(real_data("sroie-receipts") / "data" / "key", folder)
    for path in (pytester.path / "this-week").iterdir():
        path.write_text(path.read_text().replace('"total": "', '"total": "7'))
    (pytester.path / "thresholds.toml").write_text(example("[receipts.sample]"))
    commands = example("--ocr-data=receipts/ --ocr-accept").replace("hf:./", "replay:").splitlines()
    first, second = (bench(*shlex.split(line, comments=True)[1:]) for line in commands[:2])
    assert (first.ret, second.ret, second.gates["receipts.accepted.field:total"]) == (
        0,
        1,
        "failed",
    )


def test_real_cards_are_ranked_as_by_omni_wherever_the_cards_can_tell(pytester, ocrbench):
    cards = real_data("rise-library-cards")
    omni = {}
    for model, expected in json.loads((cards / "expected.json").read_text()).items():
        rows = map(
            json.loads, (cards / "answers" / f"{model}.jsonl").read_text("utf-8").splitlines()
        )
        lines = (
            json.dumps({"id": f"images/{r['id']}", "prediction": r["text"] or r["parsed"]})
            for r in rows
        )
        (pytester.path / "answers.jsonl").write_text("\n".join(lines))
        evaluate("replay:answers.jsonl", {"cards": cards}, label=model).save(f"{model}.json")
        omni[model] = sum(one["omni_accuracy"] for one in expected["documents"].values())
    assert ocrbench("rank", *(f"{model}.json" for model in omni), "--csv", "ranks.csv")[0] == 0
    rows = csv.DictReader((pytester.path / "ranks.csv").read_text("utf-8-sig").splitlines())
    ranks = {row["label"]: int(row["rank"]) for row in rows}
    in_omnis_order = [ranks[model] for model in sorted(omni, key=omni.get, reverse=True)]
    assert in_omnis_order == sorted(in_omnis_order)
    assert len(set(in_omnis_order)) > 1


def test_an_equal_model_passes_with_30_fields():
    verdicts = []
    for seed in range(6):
        forms = Forms.make(60, 30, seed)
        text = accepted(baseline := forms.run())
        verdicts += [after(baseline, forms.run(), text).verdict for _ in range(2)]
    assert verdicts.count("pass") >= 11


def test_inventing_a_field_that_is_mostly_blank_is_a_proven_loss():
    golds = {f"{n:03}": {"a": "x", "tip": "1" if n < 60 else None} for n in range(100)}

    def run(invented):
        wrong = {n: gold | {"tip": "2"} for n, gold in golds.items() if int(n) < 30}
        return scored(golds, golds | wrong | {n: {"a": "x", "tip": "3"} for n in invented})

    judged = after(run([]), run(list(golds)[-14:]))
    (gate,) = (one for one in judged.gates if one.gate.metric == "field:tip")
    assert (gate.outcome, "14 pages got worse" in gate.message) == ("failed", True)


def test_a_loop_neither_stops_a_good_model_nor_shields_a_bad_one():
    golds = {f"{n:03}": {"items": [{"price": f"{n}.{k}"} for k in range(4)]} for n in range(100)}

    def run(wrong, loops=()):
        spoiled = {
            n: {"items": [*golds[n]["items"][1:], {"price": "0"}]} for n in list(golds)[:wrong]
        }
        return scored(
            golds, golds | spoiled | {n: {"items": [{"price": "9"}] * 5000} for n in loops}
        )

    assert {after(run(n), run(n, ["099"])).verdict for n in (0, 20)} == {"pass"}
    worse = after(run(20, ["099"]), run(80, ["099"]))
    assert outcomes(worse)["pages.accepted.field:items.price"] == "failed"
    assert "min = 0.8" in accepted(run(20, ["099"])).partition("field:items.price")[2]


def test_the_ends_of_a_few_long_lists_count():
    golds = {f"{n:02}": {"rows": list(range(100 if n < 5 else 5))} for n in range(20)}
    cut = {name: {"rows": gold["rows"][:81]} for name, gold in golds.items()}
    judged = after(scored(golds, golds), scored(golds, cut))
    assert outcomes(judged)["pages.accepted.field:rows"] == "failed"


def test_a_slice_whose_gold_is_blank_is_perfect_until_it_is_filled():
    golds = {f"{n:02}": {"a": "x" if n < 20 else None} for n in range(40)}

    def run(**answers):
        return scored(golds, golds | answers, lambda name: {"blank": str(golds[name]["a"] is None)})

    assert (
        after(run(), run()).benchmarks["pages"].slices["blank"]["True"].estimates["fields"].value
        == 1
    )
    assert after(run(**{"39": {"a": "y"}}), run()).verdict == "pass"
    assert after(run(), run(**{str(n): {"a": "y"} for n in range(20, 40)})).verdict == "fail"
