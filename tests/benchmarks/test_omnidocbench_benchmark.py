import json

import hub_standin
import pytest
from box_fixtures import aggregates, load, omni_files, omni_page, the_gold, write_files
from huggingface_hub import hf_hub_download
from support import ROOT, need_tesseract, real_data

from pytest_ocrbench import score
from pytest_ocrbench.benchmarks.omnidocbench.data import REPO, V1_5
from pytest_ocrbench.benchmarks.omnidocbench.scorer import normalize_formula, normalize_text
from pytest_ocrbench.errors import InputError
from pytest_ocrbench.images import image_size


@pytest.fixture
def data(tmp_path):
    return write_files(tmp_path / "data", omni_files())


@pytest.mark.parametrize(
    ("task", "count", "toolkit", "paper"),
    [
        ("text", 65, (0.010644, 0.013783, 0.010781), 0.156770),
        ("formula", 17, (0.161766, 0.183802, 0.186812), 0.455564),
    ],
)
def test_the_toolkits_figures_on_its_demo(task, count, toolkit, paper):
    file = real_data("omnidocbench-demo") / f"predictions_{task}.json"
    found, results = aggregates(load("omnidocbench", replay=file))
    assert len(results) == count
    assert (found["cer"], found["cer_pooled"], found["cer_page"]) == pytest.approx(
        toolkit, abs=5e-7
    )
    found, _ = aggregates(load("omnidocbench", replay=file, normalize="paper"))
    assert found[f"{task}_cer"] == pytest.approx(paper, abs=5e-7)


def test_the_toolkits_figures_by_background():
    file = real_data("omnidocbench-demo") / "predictions_text.json"
    groups = {}
    for result in aggregates(load("omnidocbench", replay=file))[1]:
        groups.setdefault(result.sample.slices.get("background"), []).append(result.scores["cer"])
    assert len(groups.pop(None)) == 12
    assert {name: (len(v), round(sum(v) / len(v), 6)) for name, v in groups.items()} == {
        "white": (44, 0.009983),
        "single_colored": (4, 0.05),
        "multi_colored": (5, 0.010526),
    }


def test_the_demo_has_386_spans_on_six_pages():
    benchmark = load("omnidocbench", real_data("omnidocbench-demo"), tasks="detection")
    assert (len(benchmark.samples), sum(len(s.gold) for s in benchmark.samples)) == (6, 386)
    assert aggregates(benchmark, the_gold)[0]["recall"] == 1


@pytest.mark.parametrize(
    ("normalize", "text", "expected"),
    [
        (normalize_text, r"Area $\alpha^2$ of km/tonne, a_b!", "Areaα2ofkmonnea_b"),
        (normalize_text, r"\(open $\beta$ and \(\gamma", "openβandgamma"),
        (normalize_text, r"\(\gamma\) $5 or $6", "γ5or6"),
        (normalize_formula, r"$$ \mathbf{A} \rightarrow B \tag{1}.$$", "{a}arrowb"),
        (normalize_formula, r"x \[ a \\] b \] \[c\]", r"a\\]b"),
        (normalize_formula, "\\hspace{1em\nx}", "\\hspace{1em\nx}"),
    ],
)
def test_the_toolkits_normalisation(normalize, text, expected):
    assert normalize(text) == expected


def test_an_empty_answer_scores_1_even_where_the_gold_normalises_to_nothing():
    assert score("omnidocbench-text", "", "(*)") == {"cer": 1}


@pytest.mark.parametrize("unit", ["\\(", "\\[", "\\tag{", "$", "{"])
def test_a_loop_is_scored_as_wrong(unit):
    answer = "$\\a" + unit * 100_000 + "$"
    assert score("omnidocbench-text", answer, "xyz")["cer"] == 1
    assert score("omnidocbench-formula", answer, "xyz", cdm=False)["cer"] == 1


def test_samples_of_english_pages(data):
    samples = load("omnidocbench", data).samples
    names = ("detection", "text-0", "text-1", "formula-2")
    assert [s.id for s in samples] == [f"{page}/{n}" for page in ("a.pdf_1", "b") for n in names]
    assert samples[0].gold == [[50.5, 100, 300, 120], [50.5, 200, 300, 220]]
    assert [image_size(sample.image) for sample in samples[:2]] == [(612, 792), (250, 60)]
    assert len(load("omnidocbench", data, english_blocks="on").samples) == 6
    assert len(load("omnidocbench", data / "OmniDocBench.json", language="all").samples) == 12


def test_detection_reports_recall_alone(data):
    answer = "[[50, 100, 300, 120], [0, 0, 9, 9], [1, 1, 8, 8]]"
    found, results = aggregates(load("omnidocbench", data, tasks="detection"), lambda _: answer)
    assert results[0].scores == {"recall": 0.5}
    assert {name for name in found if found[name] is not None} == {"recall", "recall_pooled"}


def test_the_hub_is_read_at_v1_5_and_only_needed_images_are_fetched(monkeypatch, tmp_path):
    with hub_standin.serving(monkeypatch, tmp_path) as hub:
        hub.commits[REPO, V1_5] = omni_files()
        hub.publish(REPO, {"OmniDocBench.json": b"a later version"})
        benchmark = load("omnidocbench")
        benchmark.fetch(benchmark.samples[:2])
        assert {name for name, _, _ in hub.served} == {"OmniDocBench.json", "images/a.pdf_1.png"}
    assert image_size(benchmark.samples[0].image) == (612, 792)


def test_images_are_fetched_though_the_annotations_came_from_hf_download(monkeypatch, tmp_path):
    files = omni_files()
    with hub_standin.serving(monkeypatch, tmp_path) as hub:
        hub.commits[REPO, V1_5] = hub.commits[REPO, hub.publish(REPO, files)]
        hf_hub_download(REPO, "OmniDocBench.json", repo_type="dataset", revision=V1_5)
        benchmark = load("omnidocbench")
        benchmark.fetch(benchmark.samples[:1])
    assert image_size(benchmark.samples[0].image) == (612, 792)


def test_a_block_or_page_without_a_prediction_has_no_answer(tmp_path, data):
    page = omni_page(text_pred="")
    del page["layout_dets"][1]["pred"]
    (tmp_path / "p.json").write_text(json.dumps([page]))
    benchmark = load("omnidocbench", data, replay=tmp_path / "p.json")
    assert (len(benchmark.samples), list(benchmark.answers)) == (4, ["a.pdf_1/text-0"])
    assert "score a cer of 1: 1 here" in benchmark.notes[-1]


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        ({}, "expected a JSON array"),
        ([{"page_info": {}}], "record 1: .*it lacks 'page_attribute'"),
        ([omni_page(), omni_page()], "record 2: .*a.pdf_1 comes twice"),
        ([omni_page(text_pred=5)], "record 1: .*block 1 is no string"),
        ([omni_page(language="simplified_chinese")], "language=all"),
    ],
)
def test_bad_annotations_are_named(tmp_path, pages, message):
    (tmp_path / "OmniDocBench.json").write_text(json.dumps(pages))
    with pytest.raises(InputError, match=message):
        load("omnidocbench", tmp_path)


def test_data_without_spans_give_no_recall(data):
    file = data / "OmniDocBench.json"
    file.write_text(file.read_text().replace("line_with_spans", "renamed"))
    benchmark = load("omnidocbench", data)
    assert benchmark.left_out["task"] == ("detection",)
    assert aggregates(benchmark, lambda _: "[[1, 1, 3, 3]]")[0]["recall"] is None
    with pytest.raises(InputError, match="nothing to detect"):
        load("omnidocbench", data, tasks="detection")


def test_predictions_cannot_hide_samples_of_the_data(tmp_path, data):
    def replay(second):
        (tmp_path / "p.json").write_text(json.dumps([omni_page(text_pred="Hello"), second]))
        return load("omnidocbench", data, replay=tmp_path / "p.json")

    second = omni_page("b.png", text_pred="Hello")
    assert replay(second).gaps == []
    del second["layout_dets"][0]
    assert replay(second).gaps == ["the predictions lack blocks that the data have on b"]
    retagged = replay(omni_page("b.png", "simplified_chinese", "Hello"))
    assert retagged.notes[-1].endswith("another language: b.")


def test_a_copy_of_another_size_than_v1_5_is_pointed_out(data):
    assert load("omnidocbench", data).notes[0].endswith("pages 3 of 1,355.")


def test_a_task_that_an_engine_cannot_do_is_an_error(bench, pytester):
    need_tesseract("eng")
    write_files(pytester.path / "data", omni_files())
    done = bench(
        "--ocr-model=tesseract",
        "--ocr-data=omnidocbench=data",
        f"--ocr-thresholds={ROOT / 'thresholds.toml'}",
    )
    errors = {name: s["error"] for name, s in done.samples("omnidocbench").items() if s["error"]}
    assert list(errors) == ["a.pdf_1/formula-2", "b/formula-2"]
    assert "formula" in errors["b/formula-2"]
    assert (done.ret, done.run["verdict"]) == (1, "fail")
