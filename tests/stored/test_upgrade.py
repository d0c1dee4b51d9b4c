"""What earlier releases stored still opens, whole. tests/stored is never rewritten."""

import json
import shutil

import pytest
from backend_support import spec
from fakes import BAD, TYPO
from PIL import Image
from support import ROOT

from pytest_ocrbench import evaluate
from pytest_ocrbench.files import digest
from pytest_ocrbench.records import ImageRef, Miss, Sample
from pytest_ocrbench.stored.run_file import read_run, write_run
from pytest_ocrbench.stored.upgrade import OldAnswers

STORED = ROOT / "tests" / "stored"
LATER = STORED / "format-1-9145b42"
COMMAND = (
    "--ocr-model=python:model:read",
    "--ocr-data=pages.jsonl",
    "--ocr-name=weekly",
    "--ocr-cache=cache",
    "--ocr-model-option=revision=v1",
    "--ocr-model-option=prompt=Read.",
)


def lost(old, new, place=""):
    """Name what the old document has, and the new one lacks or has otherwise."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {p for key in old for p in lost(old[key], new.get(key), key)}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return {p for pair in zip(old, new, strict=True) for p in lost(*pair, place)}
    return set() if old == new else {place}


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.json")), ids=lambda path: path.name)
def test_a_run_file_loses_nothing_in_format_2(path, tmp_path, ocrbench):
    write_run(read_run(path), tmp_path / "new.json")
    old, new = (json.loads(one.read_text()) for one in (path, tmp_path / "new.json"))
    changed = {"format", "misses", "own_time", "stands_alone", "diagnosis"}
    if path.name == "stored.json":
        changed.add("seconds")  # Those of whole batches, which were never a score.
    assert (new["format"], lost(old, new) - changed) == (2, set())
    write_run(read_run(tmp_path / "new.json"), tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "new.json").read_text()
    assert ocrbench("report", path, "-o", "report.html")[0] == 0


def test_a_note_on_its_old_baseline_goes_when_it_gets_another(tmp_path, ocrbench):
    stored = json.loads((LATER / "failed.json").read_text())
    stored["benchmarks"]["pages"]["notes"] = ["Against the baseline, these changed: prompt (a, b)."]
    (path := tmp_path / "run.json").write_text(json.dumps(stored))
    assert "prompt (a, b)" in read_run(path).notes[-1]
    code, output = ocrbench("compare", LATER / "baseline.json", path, "-v")
    assert (code, "prompt (a, b)" in output) == (1, False)


def test_misses_and_markup_become_data():
    results = read_run(LATER / "failed.json").benchmarks["pages"].results
    assert results[1].misses == [Miss("cer", 1, "max", 0.265, "thresholds.toml, [pages.known.s01]")]
    converted = read_run(LATER / "doctags.json").benchmarks["pages"].results
    assert {result.prediction.markup for result in converted} == {"doctags"}


@pytest.mark.parametrize(
    ("folder", "pages", "baseline", "more"),
    [
        ("format-1", 4, "stored.json", []),
        (LATER.name, 8, "baseline.json", []),
        (LATER.name, 8, "baseline.json", ["--ocr-model-option=max_pixels=4096"]),
    ],
)
def test_a_stored_set_up_passes_from_its_cache(
    bench, site, ocrbench, folder, pages, baseline, more
):
    shutil.copytree(STORED / folder, site.path, dirs_exist_ok=True)
    site.pages(pages, s01=BAD, s02=TYPO)
    theirs = (site.path / "thresholds.toml").read_text()
    done = bench(*COMMAND, *more, f"--ocr-baseline={baseline}")
    assert (done.ret, done.run["verdict"]) == (0, "pass")
    assert done.run["benchmarks"]["pages"]["snapshots"] == "checked"
    assert ocrbench("accept")[0] == bench(*COMMAND, *more).ret == 0
    assert (site.path / "thresholds.toml").read_text().startswith(theirs.rstrip())
    assert site.calls("load") == []


def test_stored_shards_and_draws_are_judged(ocrbench, pytester):
    shutil.copytree(LATER, pytester.path, dirs_exist_ok=True)
    assert ocrbench("merge", "shard-1.json", "shard-2.json", "-o", "all.json")[0] == 0
    codes = [ocrbench("compare", "baseline.json", f"{n}.json")[0] for n in ("draw", "failed")]
    assert codes == [0, 1]


def adopted(stored_as, entry=None, backend="hf", sample=None, **options):
    """`stored_as` is the key under which a release of format 1 left an answer."""
    entries = {stored_as: {"text": "old", **(entry or {})}}
    old = OldAnswers(spec(backend, "m", **options), "w", {})
    return old.find(sample or Sample("a", None, ""), entries.get) is not None


def key(*weights):
    return digest(weights, {})[:32]


def test_an_answer_is_adopted_unless_a_fault_that_was_since_mended_may_have_made_it():
    plain, latest, cut = key("hf", "w"), {"blank_image": False}, {"finish_reason": "length"}
    assert adopted(plain)
    assert not adopted(plain, longest_edge=99)
    assert adopted(plain, latest, longest_edge=99)
    assert adopted(key("hf", "w shrunk first"), longest_edge=99)
    assert not adopted(plain, cut)
    assert adopted(key("hf", "w with its opening tag"), cut)
    assert not adopted(key("python", "w"), backend="python", max_pixels=9999)
    assert adopted(key("python", "w", "resized"), backend="python", max_pixels=9999)
    assert not adopted(key("openai", "w"), backend="openai")
    assert adopted(key("openai", "w"), {"prompt_tokens": 9}, backend="openai")
    assert adopted(key("openai", "w"), latest, backend="openai")
    boxes = {"backend": "python", "sample": Sample("a", None, [], task="lines"), "longest_edge": 99}
    assert not adopted(key("python", "w"), **boxes)
    assert adopted(digest(key("python", "w"), "pixels as given")[:32], **boxes)


@pytest.mark.parametrize(("ink", "is_adopted"), [("black", True), ("white", False)])
def test_an_answer_to_an_image_that_was_shown_blank_is_not_adopted(tmp_path, ink, is_adopted):
    image = Image.new("RGBA", (60, 40))
    image.paste(ink, (10, 10, 30, 20))
    image.save(tmp_path / "a.png")
    sample = Sample("a", ImageRef(str(tmp_path / "a.png")), "")
    assert adopted(key("hf", "w"), sample=sample) == is_adopted


@pytest.mark.parametrize(("edition", "verdict"), [(1, "incomplete"), (2, "pass")])
def test_a_baseline_that_was_shown_a_blank_image_flatters_nobody(pytester, edition, verdict):
    scans = pytester.mkdir("scans")
    for name, image in (("dim", Image.new("I;16", (40, 20), 4095)), ("ok", Image.new("L", (9, 9)))):
        image.save(scans / f"{name}.png")
        (scans / f"{name}.txt").write_text("some words")
    evaluate(lambda image, prompt: "", "scans").save("old.json")
    old = json.loads((pytester.path / "old.json").read_text()) | {"format": 1}
    old["benchmarks"]["scans"]["diagnosis"] = edition
    (pytester.path / "old.json").write_text(json.dumps(old))
    pytester.makefile(".toml", thresholds="[scans]\nregression.cer.tolerance=0\nsample.cer.max=0")
    run = evaluate(lambda image, prompt: "some words", "scans", baseline="old.json")
    assert run.verdict == verdict
    assert all("no answer to over a tenth of the samples: dim." in why for why in run.reasons)
