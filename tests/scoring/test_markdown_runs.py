"""Markdown ground truth in folders, stored answers without images, DocTags, and the report."""

import shutil

import pytest
from pages import ROWS, as_html, as_pipes, page, write
from support import ROOT

from pytest_ocrbench import score
from pytest_ocrbench.models.markup.doctags import doctags
from pytest_ocrbench.report.html.details import tables_json
from pytest_ocrbench.scoring.markdown.scorer import Markdown

RUN = "--ocr-data=scans", "--ocr-model=replay:answers"
LIMITS = "[scans.sample]\ncer = { max = 0.01 }"
ALTO = (
    '<alto><Layout><Page><TextBlock><TextLine><String CONTENT="{}"/></TextLine></TextBlock>'
    "</Page></Layout></alto>"
)
A_CHECK = {"image": "a.png", "type": "absent", "text": "y"}
AT = "<loc_1><loc_2><loc_3><loc_4>"
DOCTAGS = (
    f"<doctag><page_header>{AT}Farm news</page_header>\n"
    f"<section_header_level_1>{AT}Harvest</section_header_level_1>\n<text>{AT}a < b</text>\n"
    f"<otsl>{AT}<ched>Crop<lcel><nl><fcel>Rye<fcel>R&D <1<nl><ucel><ecel><nl>"
    f"<caption>{AT}Table 1</caption></otsl>\n<formula>{AT}y = x ^ {{ 2 }}</formula>\n"
    f"<ordered_list><list_item>{AT}one</list_item><list_item>{AT}two</list_item></ordered_list>"
    f"<picture>{AT}<logo></picture></doctag>"
)
FROM_DOCTAGS = (
    "## Harvest\n\na < b\n\nTable 1\n\n"
    '<table><tr><th colspan="2">Crop</th></tr>'
    '<tr><td rowspan="2">Rye</td><td>R&amp;D &lt;1</td></tr>'
    "<tr><td></td></tr></table>\n\n$$y = x ^ { 2 }$$\n\n1. one\n\n2. two"
)


def golds(done):
    return {name: sample["gold"] for name, sample in done.samples("scans").items()}


def test_a_wrong_cell_fails_its_page_and_is_named(bench, pytester):
    files = {
        "scans/a.png": None,
        "scans/a.md": page(),
        "scans/b.png": None,
        "scans/b.gt.md": page(),
    }
    files |= {
        "answers/a.md": page(table=as_pipes(ROWS)),
        "answers/b.md": page().replace("41.5", "47.5"),
    }
    write(pytester.path, files | {"thresholds.toml": "[scans.sample]\nteds = { min = 1 }"})
    done = bench(*RUN)
    done.result.assert_outcomes(passed=1, failed=1)
    assert next(iter(done.run["benchmarks"]["scans"]["aggregate"])) == "document"
    assert 'table 1: row 2, column 3 ("Tonnes"): "41.5" was read as "47.5"' in done.output
    assert list(done.samples("scans")["b"]["causes"]) == ["table"]
    assert bench(*RUN, "--ocr-option=scorer=text").ret == 4  # It has no teds.


@pytest.mark.parametrize(
    ("files", "expected", "verdict"),
    [
        ({"a.txt": "x", "b.md": "**x**"}, {"a": "x", "b": "**x**"}, "pass"),
        ({"a.md": "x", "b.md": "x", "c.jsonl": [A_CHECK]}, {"a": "x", "b": "x"}, "pass"),
        ({"a.md": "x", "b.md": "x", "t.csv": "title,year\nTides,1"}, {"a": "x", "b": "x"}, "pass"),
        ({"gt/a.md": "x", "gt/b.markdown": "x", "a.md": "y"}, {"a": "x", "b": "x"}, "pass"),
        ({"a.md": "x", "b.md": "x", "lost.md": "x"}, {"a": "x", "b": "x"}, "incomplete"),
        ({"a.md": "x"}, {"a": "x"}, "incomplete"),
    ],
)
def test_which_markdown_files_are_ground_truth(bench, pytester, files, expected, verdict):
    write(pytester.path / "scans", {"a.png": None, "b.png": None, **files})
    write(pytester.path, {"answers/a.txt": "x", "answers/b.txt": "x", "thresholds.toml": LIMITS})
    done = bench(*RUN)
    assert (golds(done), done.run["verdict"]) == (expected, verdict)


def test_truth_and_scorer_can_be_chosen(bench, pytester):
    write(
        pytester.path,
        {"scans/a.png": None, "scans/a.txt": "x", "scans/a.md": "y", "answers/a.txt": "*x*"},
    )
    assert golds(bench(*RUN, "--ocr-option=truth=markdown")) == {"a": "y"}
    plain = *RUN, "--ocr-option=truth=text"
    assert bench(*plain).samples("scans")["a"]["scores"]["cer"] == 2
    assert bench(*plain, "--ocr-option=scorer=markdown").samples("scans")["a"]["scores"]["cer"] == 0


def test_markdown_that_is_its_own_answer_is_no_pass(bench, pytester):
    write(pytester.path, {"scans/a.md": "x", "thresholds.toml": LIMITS})
    for image in ({}, {"scans/a.png": None}):
        write(pytester.path, image)
        done = bench(RUN[0], "--ocr-model=replay:scans")
        assert done.run["verdict"] == "incomplete"
        assert "ground truth is also the stored answer" in done.output


def test_stored_answers_need_no_images_for_any_kind(bench, pytester):
    files = {"a.md": "# one", "b.gt.txt": "two", "sub/c.xml": ALTO.format("three"), "d.txt": "4\f5"}
    write(pytester.path / "scans", files | {"README.md": "About"})
    answers = {"a.md": "# one", "b.txt": "two", "sub/c.txt": "three", "d.txt": "4\f5"}
    write(pytester.path / "scans" / "answers", answers)
    write(pytester.path, {"thresholds.toml": LIMITS})
    done = bench(RUN[0], "--ocr-model=replay:scans/answers", "--ocr-report=report.html")
    assert golds(done) == {"a": "# one", "b": "two", "d/1": "4", "d/2": "5", "sub/c": "three"}
    assert done.run["verdict"] == "pass"
    assert {sample["image"] for sample in done.samples("scans").values()} == {None}
    pytester.makepyfile(m="def read(image, prompt): return ''")
    assert "no image with ground truth" in bench(RUN[0], "--ocr-model=python:m:read").output


def test_without_images_every_file_is_a_page_of_one_scorer(bench, pytester):
    files = {"a.md": "x", "a.txt": "x", "history.md": "x", "total.txt": "500", "SOURCE.md": "From"}
    write(pytester.path / "scans", files)
    write(pytester.path / "answers", {"a.md": "x", "history.md": "y", "total.md": "900"})
    scores = {name: s["scores"]["document"] for name, s in bench(*RUN).samples("scans").items()}
    assert scores == pytest.approx({"a": 1, "history": 0, "total": 2 / 3})


def test_checks_see_the_tables_of_doctags_beside_plain_ground_truth(bench, pytester):
    rule = {"image": "a.png", "type": "table", "cell": "Rye", "up": "Crop"}
    write(pytester.path, {"scans/a.png": None, "scans/a.txt": "x", "checks.jsonl": [rule]})
    pytester.makepyfile(m=f"def read(image, prompt): return {DOCTAGS!r}")
    model = "--ocr-model=python:m:read", "--ocr-model-option=markup=doctags"
    done = bench(RUN[0], *model, "--ocr-option=checks=checks.jsonl")
    assert done.samples("scans")["a"]["scores"]["checks"] == 1


def test_doctags_as_markdown():
    assert doctags(DOCTAGS, "markdown-body") == FROM_DOCTAGS
    assert doctags(DOCTAGS, "markdown") == f"Farm news\n\n{FROM_DOCTAGS}"
    assert doctags(f"{AT}one{AT}two", "markdown") == "one\n\ntwo"
    for form in ("text", "markdown"):
        assert {doctags(f"<text>{AT}a{end}", form) for end in ("</te", "</text>\n<loc_")} == {"a"}
    cut = doctags(f"<otsl>{AT}<fcel>a<fcel>b<nl><fcel>c", "markdown")
    assert score("markdown", cut, as_html([["a", "b"], ["c", ""]]))["teds"] == 1


def test_doctags_follow_the_scorer_also_from_the_cache_a_run_file_and_a_baseline(bench, pytester):
    write(pytester.path, {"scans/a.png": None, "scans/a.md": f"Farm news\n\n{FROM_DOCTAGS}"})
    pytester.makepyfile(m=f"def read(image, prompt): return {DOCTAGS!r}")
    model = RUN[0], "--ocr-model=python:m:read", "--ocr-model-option=markup=doctags"
    plain = bench(*model, "--ocr-option=scorer=text", to="plain.json").samples("scans")["a"]
    assert plain["prediction"].startswith("Farm news\nHarvest\n")
    for run in model, model, (RUN[0], "--ocr-model=replay:plain.json"):
        sample = bench(*run, "--ocr-baseline=plain.json").samples("scans")["a"]
        assert sample["scores"]["document"] == sample["baseline"]["scores"]["document"] == 1


def test_the_demo_passes_the_shipped_limits_with_its_own_gold_and_fails_without_tables(
    bench, pytester
):
    for name in ("thresholds.toml", "benchmarks/test_demo_markdown.py"):
        shutil.copy(ROOT / name, pytester.path)
    answers = shutil.copytree(
        ROOT / "pytest_ocrbench/benchmarks/demo/documents", pytester.path / "answers"
    )
    done = bench(RUN[1], "test_demo_markdown.py")
    assert (done.run["verdict"], len(done.samples("demo-markdown"))) == ("pass", 4)
    for path in answers.glob("*.md"):
        path.write_text(path.read_text().replace("|", "").replace("---", ""))
    assert bench(RUN[1], "test_demo_markdown.py").gates["demo-markdown.aggregate.teds"] == "failed"


def test_a_plugin_keeps_a_name_that_is_now_also_built_in(bench, pytester):
    write(pytester.path, {"a.png": None, "answers/a.txt": "x"})
    pytester.makeconftest(
        """
        from pytest_ocrbench import *

        class Mine(Scorer):
            METRICS = [Metric("document", True)]
            def prepare(self, prediction, gold): return Compared(gold, prediction)
            def measure(self, compared): return Measured({"document": 0.25})

        def pytest_ocrbench_scorers(): return {"markdown": Mine}
        def pytest_ocrbench_benchmarks():
            samples = [Sample("a", ImageRef("a.png"), "x")]
            return {"olmocr": scored_benchmark(lambda _: samples, "markdown")}
        """
    )
    done = bench(RUN[1], "--ocr-benchmark=olmocr", "--ocr-benchmark=demo-markdown")
    assert done.run["benchmarks"]["olmocr"]["aggregate"]["document"] == 0.25
    assert "teds" in done.run["benchmarks"]["demo-markdown"]["aggregate"]


def test_a_table_with_header_cells_is_shown_as_the_same():
    compared = Markdown().prepare(as_html(ROWS).replace("td>", "th>", 6), as_pipes(ROWS))
    assert [pair["same"] for pair in tables_json(compared.tables)] == [True]


def test_the_report_shows_tables_side_by_side_as_text(bench, pytester, visit):
    hostile = "<script>document.title='run'</script>"
    answer = page().replace("41.5", hostile).replace("<table>", "<table onclick='x()'>")
    write(pytester.path, {"scans/a.md": page(), "answers/a.md": answer})
    bench(*RUN, "--ocr-report=report.html")
    tab = visit(pytester.path / "report.html")
    tab.keyboard.press("j")
    tab.keyboard.press("Enter")
    tab.wait_for_selector("#tables td")
    assert tab.locator("#tables td").count() == 18
    assert tab.locator("#tables .missed").all_inner_texts() == ["41.5"]
    assert tab.locator("#tables .wrong").all_inner_texts() == [hostile]
    assert tab.locator("#tables script, #tables [onclick]").count() == 0
    gold, given = (tab.locator("#tables table").nth(n).bounding_box() for n in (0, 1))
    assert (gold["y"] == given["y"], gold["x"] < given["x"]) == (True, True)
    assert 'row 2, column 3 ("Tonnes")' in tab.inner_text("#why")
