"""Degraded copies: in the gates, the baseline and the cache, and with their boxes."""

import json
import re
from dataclasses import replace

import pytest
from box_fixtures import aggregates, fox_files, load, omni_files, the_gold, write_files
from fakes import BAD, GOLD
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from support import need_tesseract, real_data

from pytest_ocrbench import ImageRef, OcrbenchError, Sample, evaluate, load_image, scored_benchmark
from pytest_ocrbench.errors import OptionError
from pytest_ocrbench.images import image_digest, image_size
from pytest_ocrbench.images.degrading import Movement
from pytest_ocrbench.records import DEGRADATIONS, Degradation

BLUR = "--ocr-option=degrade=blur"
LIMITS = """
[pages.sample]
cer = { max = 0.05 }
[pages.aggregate]
cer = { max = 0.01 }
samples = { min = 12, max = 12 }
pass_rate = { min = 1 }
[pages.by.language."*"]
cer = { max = 0.01 }
"""
BOX = [400, 60, 560, 110]
STRENGTHS = {"blur": 1.5, "skew": 12, "jpeg": 10, "lowres": 0.37, "noise": 10}
SEES_INK = """
import json, re

def read(image, prompt):
    ink = image.convert("L").point(lambda grey: 255 * (grey < 100)).getbbox()
    if asked := re.search(r"\\[\\d+, \\d+, \\d+, \\d+\\]", prompt):
        return "WORD" if all(abs(a - b) <= 2 for a, b in zip(json.loads(asked[0]), ink)) else ""
    return json.dumps([{"text": "WORD", "bbox": ink}] if "bbox" in prompt else [ink])
"""


@pytest.fixture
def run(bench, site):
    """Replay answers that lack their first `lost` letters, and `on_blur` for the blurred copies."""
    site.pages(12)

    def go(*words, on_blur=BAD, lost=0, data=site.DATA, **keys):
        answers = dict.fromkeys(("", *(f"@{kind}" for kind in DEGRADATIONS)), GOLD[lost:])
        answers["@blur"] = on_blur
        rows = (
            {"id": f"s{number:02}{kind}", "prediction": answer, "error": answer is None}
            for number in range(12)
            for kind, answer in answers.items()
        )
        (site.path / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return bench(site.REPLAY, data, *words, **keys)

    return go


def pages(done):
    return done.run["benchmarks"]["pages"]


def test_the_headline_the_gates_and_the_snapshots_stay_on_the_originals(run, site):
    site.thresholds(LIMITS)
    plain = run("--snapshot-update", to="old.json")
    snapshots = next(site.path.rglob("*.ambr"))
    recorded = snapshots.read_text()
    done = run("--ocr-option=degrade=blur,skew,jpeg,lowres,noise", "--ocr-require-pass", "-n2")
    assert (done.ret, done.run["verdict"], done.gates) == (0, "pass", plain.gates)
    done.result.assert_outcomes(passed=60 + len(plain.gates), xfailed=12)
    before, after = pages(plain), pages(done)
    for key in ("aggregate", "intervals"):
        assert after[key].get("aggregate", after[key]) == before[key].get("aggregate", before[key])
    assert after["slices"]["language"] == before["slices"]["language"]
    assert after["settings"]["data"] == before["settings"]["data"]
    counts = {kind: one["count"] for kind, one in after["slices"]["degradation"].items()}
    assert counts == dict.fromkeys(["none", "blur", "skew", "jpeg", "lowres", "noise"], 12)
    assert "+0.214 [+0.214, +0.214]" in done.output
    run(BLUR, "--snapshot-update")
    assert snapshots.read_text() == recorded


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("cer = { max = 0.1 }", "failed"),
        ("cer = { max = 0.3 }", "passed"),
        ("paired_loss = { max = 0.1 }", "failed"),
        ("paired_loss = { max = 0.3 }", "passed"),
        ("pass_rate = { min = 0.5 }", "failed"),
    ],
)
def test_a_degradation_is_gated_by_its_slice(run, site, line, outcome):
    site.thresholds(f"{LIMITS}[pages.by.degradation.blur]\n{line}")
    done = run(BLUR)
    assert done.gates[f"pages.by.degradation.blur.{line.split()[0]}"] == outcome
    assert done.ret == (outcome == "failed")


def test_the_paired_loss_leaves_the_originals_own_error_out(run, site):
    site.thresholds('[pages.by.degradation."*"]\npaired_loss = { max = 0.2 }')
    done = run(BLUR, lost=7)
    (gate,) = done.run["gates"]
    assert (gate["outcome"], gate["value"]) == ("passed", pytest.approx((12 - 7) / 56))


@pytest.mark.parametrize(
    "table",
    [
        "[pages.by.degradation.noise]\ncer = { max = 0.5 }",
        "[pages.by.degradation.noise]\npaired_loss = { max = 0.5 }",
    ],
)
@pytest.mark.parametrize("options", [[], [BLUR]])
def test_a_gate_whose_copies_did_not_run_keeps_the_run_from_passing(run, site, table, options):
    site.thresholds(LIMITS + table)
    done = run(*options, "--ocr-require-pass")
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")
    assert "degrade=" in done.run["reasons"][0]
    assert "pages.by.degradation.noise" in done.run["reasons"][0]


def test_limits_on_copies_alone_earn_no_pass(run, site):
    site.thresholds("[pages.by.degradation.blur]\ncer = { max = 0.5 }\npaired_loss = { max = 0.5 }")
    done = run(BLUR, lost=50)
    assert set(done.gates.values()) == {"passed"}
    assert done.run["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("line", "on_blur"),
    [
        ("pass_rate = { min = 1 }", ""),  # With no sample limit, every copy passes.
        ("loop_rate = { max = 0 }", ""),
        ("empty_rate = { max = 0 }", GOLD + " and so on" * 60),
        ("cer = { max = 50 }", "zzz qqq xxx www"),
        ("paired_loss = { max = 0.9 }", ""),  # The originals have only 0.875 to lose.
    ],
    ids=["pass_rate", "loop_rate", "empty_rate", "cer", "paired_loss"],
)
def test_a_gated_degradation_needs_a_limit_that_sees_collapsed_copies(run, site, line, on_blur):
    site.thresholds(
        f"[pages.aggregate]\ncer = {{ max = 0.2 }}\n[pages.by.degradation.blur]\n{line}"
    )
    done = run(BLUR, "--ocr-require-pass", lost=7, on_blur=on_blur)
    assert set(done.gates.values()) == {"passed"}
    assert (done.ret, done.run["verdict"]) == (1, "incomplete")
    assert "[pages.by.degradation.blur]" in done.run["reasons"][0]


@pytest.mark.parametrize("line", ["cer = { max = 0.9 }", "paired_loss = { max = 0.9 }"])
def test_a_loose_limit_that_empty_copies_would_miss_is_enough(run, site, line):
    site.thresholds(f"{LIMITS}[pages.by.degradation.blur]\n{line}")
    assert run(BLUR, on_blur=GOLD[:10]).run["verdict"] == "pass"


@pytest.mark.parametrize(("most", "verdict"), [(0.9, "fail"), (1, "incomplete")])
def test_blank_copies_dont_pass_where_the_headline_counts_up(run, site, most, verdict):
    for image in (site.path / "images").glob("*.png"):
        image.with_suffix(".md").write_text(GOLD)
    site.thresholds(
        "[pages.aggregate]\ndocument = { min = 0.9 }\n"
        f"[pages.by.degradation.blur]\npaired_loss = {{ max = {most} }}"
    )
    assert run(BLUR, data="--ocr-data=pages=images", on_blur="").run["verdict"] == verdict


def test_an_error_on_a_copy_fails_the_run(run, site):
    site.thresholds(LIMITS)
    done = run(BLUR, "--ocr-report=report.html", on_blur=None)
    assert (done.ret, done.run["verdict"]) == (1, "fail")


def test_copies_are_cached_by_kind_strength_and_seed(site):
    site.pages(2, s01=BAD)
    seen = []

    def asked(seed=0, **options):
        seen.clear()
        keys = {"options": options, "model_options": {"revision": 1}, "seed": seed}
        evaluate(lambda image, prompt: seen.append(image) or "", "pages.jsonl", **keys)
        return len(seen)

    assert asked() == 2
    assert asked(degrade="blur,noise") == 4
    assert asked(degrade="Noise; BLUR = 1.50") == 0
    assert asked(degrade="blur:2,noise") == 2
    assert asked(degrade="blur,noise", seed=1) == 2


def test_copies_are_chosen_and_sharded_with_their_page(run, site, ocrbench):
    plain = run("--ocr-limit=5").samples("pages")
    chosen = run("--ocr-limit=5", BLUR).samples("pages")
    assert set(chosen) == {*plain, *(f"{name}@blur" for name in plain)}
    assert pages(run("--ocr-limit=12", BLUR))["scored"] == 24

    site.thresholds(f"{LIMITS}[pages.by.degradation.blur]\npaired_loss = {{ max = 0.1 }}")
    for index in (1, 2):
        names = run(f"--ocr-shard={index}/2", BLUR, to=f"{index}.json").samples("pages")
        assert all(f"{name.partition('@')[0]}@blur" in names for name in names)
    assert ocrbench("merge", "1.json", "2.json", "-o", "merged.json")[0] == 1
    merged, whole = json.loads((site.path / "merged.json").read_text()), run(BLUR).run
    assert merged["gates"] == whole["gates"]
    assert merged["benchmarks"]["pages"]["losses"] == whole["benchmarks"]["pages"]["losses"]


def test_stored_answers_to_copies_are_replayed_only_for_the_same_copies(run, bench, site):
    stored = pages(run(BLUR, to="stored.json"))
    replay = "--ocr-model=replay:stored.json", site.DATA
    assert pages(bench(*replay, BLUR))["losses"] == stored["losses"]
    refused = bench(*replay, f"{BLUR}:9")
    assert refused.ret == 4
    assert "only to: blur:1.5" in refused.output


def test_a_loss_on_a_subset_is_inconclusive(run, site):
    site.thresholds("[pages.by.degradation.blur]\npaired_loss = { max = 0.1 }")
    assert list(run(BLUR, "--ocr-limit=3").gates.values()) == ["inconclusive"]
    assert list(run(BLUR).gates.values()) == ["failed"]


def test_one_copy_can_be_run_again_and_its_run_opens(run, ocrbench):
    done = run(BLUR, "--ocr-sample=s03@blur", "--ocr-report=report.html")
    assert (done.ret, list(done.samples("pages"))) == (0, ["s03@blur"])
    assert ocrbench("report", "run.json", "-o", "again.html")[0] == 0


def test_a_baseline_with_or_without_copies_compares_the_originals(run, site):
    site.thresholds("[pages.regression]\ncer = { tolerance = 0.01 }")
    run(to="plain.json")
    run(BLUR, on_blur=GOLD, to="copied.json")
    for baseline in ("plain.json", "copied.json"):
        for options in ([], [BLUR], [f"{BLUR}:3"]):
            done = run(*options, f"--ocr-baseline={baseline}", on_blur="nothing")
            assert done.run["verdict"] == "pass", done.output


def test_a_regression_under_a_degradation_needs_the_same_copies(run, site):
    site.thresholds('[pages.regression]\ncer = { tolerance = 0.01, by = ["degradation"] }')
    run(to="plain.json")
    run(BLUR, on_blur=GOLD, to="good.json")
    worse = run(BLUR, "--ocr-baseline=good.json")
    assert {name for name, outcome in worse.gates.items() if outcome == "failed"} == {
        "pages.regression.degradation.blur.cer",
        "pages.regression.degradation.blur.collapsed",
    }
    for words in (
        [BLUR, "--ocr-baseline=plain.json"],
        [f"{BLUR}:0.1", "--ocr-baseline=good.json"],
        ["--ocr-baseline=good.json"],
        ["--ocr-option=degrade=jpeg", "--ocr-baseline=good.json"],
    ):
        assert run(*words, on_blur=GOLD).run["verdict"] == "incomplete"


@pytest.mark.parametrize(
    "table",
    [
        '[pages.by.degradation."*"]\npaired_loss = { max = 0.05 }',
        "[pages.by.degradation.blur]\ncer = { max = 0.05 }",
    ],
)
@pytest.mark.parametrize("degrade", ["lowres", "blur:0.1,lowres"])
def test_dropping_or_weakening_a_gated_degradation_is_no_way_to_pass(
    run, site, ocrbench, table, degrade
):
    site.thresholds(f"[pages.regression]\ncer = {{ tolerance = 0.01 }}\n{table}")
    run(f"{BLUR},lowres", on_blur=GOLD, to="baseline.json")
    done = run(f"--ocr-option=degrade={degrade}", "--ocr-baseline=baseline.json", on_blur=GOLD)
    assert done.run["verdict"] == "incomplete"
    assert "blur:1.5" in done.run["reasons"][-1]
    assert ocrbench("compare", "baseline.json", "run.json", "--require-pass")[0] == 1
    code, said = ocrbench("accept", "run.json")
    assert (code, "blur:1.5" in said.partition("agreeing")[2]) == (0, True)


def test_copies_that_go_blank_fail_even_if_the_others_improve(run, bench, site, ocrbench):
    run()
    assert ocrbench("accept", "run.json")[0] == 0
    run(BLUR)
    assert "degradation blur cer: max" in ocrbench("accept", "run.json")[1]
    answers = {"": GOLD, "@blur": BAD.replace("fax", "fox")}
    rows = [
        {"id": f"s{n:02}{end}", "prediction": answers[end]} for n in range(12) for end in answers
    ]
    rows[1]["prediction"] = ""
    (site.path / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    gates = bench(site.REPLAY, site.DATA, BLUR, "--ocr-baseline=baseline.json").gates
    assert gates["pages.accepted.degradation.blur.cer"] == "passed"
    assert gates["pages.accepted.collapsed"] == "passed"
    assert gates["pages.accepted.degradation.blur.collapsed"] != "passed"


def test_no_limit_is_written_that_blank_copies_would_meet(run, site, ocrbench):
    run(BLUR, on_blur="")
    assert "[pages.by.degradation.blur] cer" not in ocrbench("accept", "run.json")[1]


@pytest.mark.parametrize("on_blur", ["", None])
def test_ungated_copies_dont_stand_in_the_way_of_mended_gold(run, site, on_blur):
    site.thresholds("[pages.regression]\ncer = { tolerance = 0.01 }").edit("s01", text="a mix-up")
    run(BLUR, on_blur=on_blur, to="old.json")
    site.edit("s01", text=GOLD)
    assert run(BLUR, "--ocr-baseline=old.json").run["verdict"] == "pass"


def test_accepting_a_run_gates_its_copies_and_sets_the_rest_by_the_originals(run, site, ocrbench):
    run(to="plain.json")
    assert ocrbench("calibrate", "plain.json", "-o", "plain.toml")[0] == 0
    run(BLUR)
    assert ocrbench("accept", "run.json")[0] == 0
    plain, copied = ((site.path / f).read_text() for f in ("plain.toml", "thresholds.toml"))
    assert plain.strip() in copied
    against = BLUR, "--ocr-baseline=baseline.json", "--ocr-require-pass"
    assert run(*against).ret == 0
    assert run(*against, on_blur="x").gates["pages.accepted.degradation.blur.cer"] == "failed"


def test_runs_are_ranked_on_the_originals_and_each_degradation_has_a_winner(run, ocrbench):
    run(BLUR, "--ocr-label=sharp", to="a.json")
    run(BLUR, "--ocr-label=robust", lost=2, on_blur=GOLD, to="b.json")
    run(f"{BLUR}:0.2", "--ocr-label=mild", to="c.json")
    said = ocrbench("rank", "a.json", "b.json")[1]
    assert "sharp is best" in said
    assert ["blur", "12", "robust"] in [line.split()[:3] for line in said.splitlines()]
    assert "degradation" not in ocrbench("rank", "a.json", "c.json")[1]


def test_the_datas_own_slice_of_that_name_is_as_any_other(run, site):
    site.edit("s01", degradation="blur").edit("s02", degradation="none")
    on_blur = "[pages.by.degradation.blur]\ncer = { max = 0.1 }"
    site.thresholds(f"[pages.aggregate]\nsamples = {{ min = 12 }}\n{on_blur}")
    assert set(run().gates.values()) == {"passed"}
    refused = run(BLUR)
    assert refused.ret == 4
    assert 'has a slice "degradation" of its own' in refused.output


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("blurr", 'Did you mean "blur"?'),
        ("", "name at least one"),
        ("blur:1,5", "decimals with a point"),
        ("blur:0", "from 0.1 to 50"),
        ("blur:nan", "from 0.1 to 50"),
        ("lowres:50%", "as in lowres:0.5"),
        ("jpeg:7.5", "a whole number"),
        ("blur:1,blur:2", "two strengths"),
    ],
)
def test_a_bad_option_is_explained(value, message):
    with pytest.raises(OptionError, match=re.escape(message)):
        load("demo", degrade=value)


@pytest.mark.parametrize("table", ["aggregate", "by.language.Arabic", "by.degradation.none"])
def test_a_paired_loss_needs_a_table_of_copies(run, site, table):
    site.thresholds(f"[pages.{table}]\npaired_loss = {{ max = 0.1 }}")
    done = run(BLUR)
    assert done.ret == 4
    assert "[pages.by.degradation.blur]" in done.output


def test_tesseract_loses_on_noisy_receipts_and_is_asked_once(tmp_path):
    need_tesseract("eng")

    def receipts():
        return evaluate(
            "tesseract",
            {"receipts": real_data("sroie-receipts")},
            options={"degrade": "noise:60", "normalize": "case"},
            limit=1,
            cache=tmp_path,
        )

    assert receipts().metrics()["receipts/degradation=noise/paired_loss"] > 0.05
    assert "2 cache hits" in str(receipts())


def inked(path, size=(612, 792), box=BOX):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).rectangle((*box[:2], box[2] - 1, box[3] - 1), "black")
    image.save(path, dpi=(300, 300))
    return ImageRef(str(path))


def ink_of(ref):
    return load_image(ref).convert("L").point(lambda grey: 255 * (grey < 128)).getbbox()


@given(
    st.sampled_from(["skew", "lowres"]),
    st.floats(0.3, 0.99),
    st.integers(0, 9),
    st.tuples(st.integers(80, 300), st.integers(60, 200)),
)
def test_a_box_lands_on_its_ink(tmp_path, kind, share, seed, size):
    box, degradation = (
        (10, 5, 70, 40),
        Degradation(kind, share * (45 if kind == "skew" else 1), seed),
    )
    ref = replace(inked(tmp_path / "page.png", size, box), degradation=degradation)
    assert ink_of(ref) == pytest.approx(Movement.of(degradation, size).box(box), abs=1.5)
    assert image_size(ref) == load_image(ref).size


@pytest.mark.parametrize("kind", DEGRADATIONS)
def test_a_copy_differs_from_its_original_and_is_the_same_each_time(tmp_path, kind):
    original = replace(inked(tmp_path / "page.png"), crop=(350, 0, 600, 200), max_side=200)
    copy = replace(original, degradation=Degradation(kind, STRENGTHS[kind], 1))
    assert load_image(copy).tobytes() == load_image(copy).tobytes()
    assert load_image(copy).tobytes() != load_image(original).tobytes()
    assert load_image(copy).mode == "RGB"
    assert image_digest(copy) != image_digest(original)


def test_a_smaller_copy_states_its_lower_resolution(tmp_path):
    ref = replace(inked(tmp_path / "page.png"), degradation=Degradation("lowres", 0.5))
    assert load_image(ref).info["dpi"] == pytest.approx((150, 150), abs=0.1)


def test_a_model_that_sees_the_ink_is_right_on_every_copy(bench, pytester):
    inked(pytester.mkdir("pages") / "a.png")
    record = {
        "text": {"lines": [{"text": "WORD", "box": BOX}]},
        "image": {"width": 612, "height": 792},
    }
    (pytester.path / "pages/a.json").write_text(json.dumps(record))
    pytester.makepyfile(eye=SEES_INK)
    degrade = ",".join(f"{kind}:{strength}" for kind, strength in STRENGTHS.items())
    done = bench(
        *(
            "--ocr-model=python:eye:read",
            "--ocr-data=grounded=pages",
            "--ocr-report=r.html",
        ),
        *("--ocr-option=tasks=lines,detect_lines,find,region", f"--ocr-option=degrade={degrade}"),
    )
    slices = done.run["benchmarks"]["grounded"]["slices"]["degradation"]
    assert {kind: (one["f1"], one["cer"]) for kind, one in slices.items()} == dict.fromkeys(
        ["none", *DEGRADATIONS], (1, 0)
    )
    assert done.samples("grounded")["a/detect_lines@lowres"]["gold"] == [[147.7, 22.2, 206.8, 40.7]]


def test_foxs_pointers_on_the_grid_follow_too(tmp_path):
    write_files(tmp_path, fox_files())
    inked(tmp_path / "focus_benchmark_test/en_pdf_png/en_1.png", (1000, 2000), (53, 662, 61, 670))
    samples = load("fox", tmp_path, degrade="skew:20,lowres", tasks="line").samples
    for copy in (sample for sample in samples if sample.original):
        x, y = json.loads(re.search(r"\[.*\]", copy.prompt)[0])
        (width, height), (x1, y1, x2, y2) = image_size(copy.image), ink_of(copy.image)
        assert x1 <= x * width / 1000 <= x2
        assert y1 <= y * height / 1000 <= y2


def test_omnidocbenchs_crops_and_spans_have_copies(tmp_path):
    benchmark = load("omnidocbench", write_files(tmp_path, omni_files()), degrade="all")
    by_id = {sample.id: sample for sample in benchmark.samples}
    for copy in (sample for sample in benchmark.samples if sample.original):
        original = by_id[copy.original]
        moves = copy.task == "detect_lines" and copy.slices["degradation"] in ("skew", "lowres")
        assert (copy.gold != original.gold, copy.page) == (moves, original.page)
        assert copy.image.crop == original.image.crop
    benchmark.fetch(benchmark.samples)
    assert aggregates(benchmark, the_gold)[0]["recall"] == 1


def test_boxes_of_an_unknown_shape_are_refused_where_they_would_move(tmp_path):
    sample = Sample("a", inked(tmp_path / "a.png"), {"corners": BOX}, task="lines")
    own = {"own": scored_benchmark(lambda path: [sample], "grounded")}
    with pytest.raises(OcrbenchError, match=r"can't follow the image\. Leave out skew"):
        evaluate(
            lambda image, prompt: "", benchmarks=own, options={"degrade": "blur,skew"}, cache=None
        )
