import json
import re

import pytest
from pages import ROWS, as_latex, as_pipes, write, write_pdf
from support import example, real_data

from pytest_ocrbench import OcrbenchError, evaluate, score
from pytest_ocrbench.scoring.checks import as_check
from pytest_ocrbench.scoring.checks.judge import Judge

RUN = "--ocr-data=scans", "--ocr-model=replay:answers", "--ocr-option=checks=checks.jsonl"
TOTAL = {"image": "a.png", "id": "total", "type": "present", "text": "Total 12.50"}
FOOTER = {"image": "b.png", "id": "footer", "type": "absent", "text": "Page 2", "last_n": 20}
BAKERY = "The Old Bakery, Mill Lane. Two loaves and six buns. Total 12.50"
EVERY_CHECK = "[scans.sample]\nchecks = { min = 1 }\n"


@pytest.fixture
def scans(pytester):
    """Page a has a transcription, and b has only a check."""
    files = {f"scans/{name}.png": None for name in "ab"}
    files |= {"scans/a.txt": BAKERY, "answers/a.txt": BAKERY, "answers/b.txt": "Thank you"}
    return write(
        pytester.path, files | {"checks.jsonl": [TOTAL, FOOTER], "thresholds.toml": EVERY_CHECK}
    )


def test_a_page_is_one_test_whose_failure_lists_the_broken_checks(bench, scans):
    done = bench(*RUN, to="baseline.json")
    assert (done.run["verdict"], list(done.samples("scans"))) == ("pass", ["a", "b"])

    order = {"image": "a.png", "type": "order", "before": "Lane", "after": "Bakery"}
    write(
        scans,
        {"answers/a.txt": BAKERY.replace("12.50", "12.80"), "checks.jsonl": [order, TOTAL, FOOTER]},
    )
    done = bench(*RUN, "--ocr-baseline=baseline.json")
    done.result.assert_outcomes(passed=1, failed=1)
    assert done.run["benchmarks"]["scans"]["aggregate"]["checks"] == pytest.approx(1 / 3)
    done.result.stdout.fnmatch_lines(
        [
            'check total newly fails: present: "Total 12.50" is missing; the nearest text is *',
            'check line 1 fails: order: "Lane" should come before "Bakery"',
            "*1 check newly fails: total (a).",
        ]
    )


@pytest.mark.parametrize(
    ("limits", "verdict"),
    [
        ("[scans.sample]\ncer = { max = 0.1 }", "incomplete"),
        ("[scans.sample]\ncer = { max = 0.1 }\nchecks = { min = 0 }", "incomplete"),
        (f"{EVERY_CHECK}blocking = false\n[scans.aggregate]\ncer = {{ max = 0.1 }}", "incomplete"),
        ("[scans.aggregate]\ncer = { max = 0.1 }\nchecks = { min = 0.5 }", "pass"),
        ("[scans.aggregate]\ncer = { max = 0.1 }\nchecks = { min = 0.9 }", "fail"),
    ],
)
def test_a_broken_check_that_no_limit_counts_is_no_pass(bench, scans, limits, verdict):
    write(scans, {"scans/b.txt": (scans / "answers/b.txt").read_text()})
    write(scans, {"answers/a.txt": BAKERY.replace("12.50", "12.80"), "thresholds.toml": limits})
    done = bench(*RUN)
    assert done.run["verdict"] == verdict
    assert ("Add a limit to [scans.aggregate]" in done.output) == (verdict == "incomplete")


@pytest.mark.parametrize(
    ("answer", "flag"),
    [
        ("", "empty"),
        ("```markdown\n![image](a.png)\n```", "empty"),
        ("Thank you" + "\n\nF\n\nG\n\nH" * 40, "loop"),
        ("I'm sorry, I can't help with that.", "refusal"),
    ],
)
def test_no_answer_does_not_pass_by_lacking_a_footer(bench, scans, answer, flag):
    write(scans, {"answers/b.txt": answer})
    done = bench(*RUN)
    assert (done.run["verdict"], done.samples("scans")["b"]["flags"]) == ("incomplete", [flag])


def test_a_page_with_neither_is_missed(bench, scans):
    write(scans, {"scans/c.png": None})
    assert bench(*RUN).run["reasons"][0].endswith("and no check: c")
    assert bench(*RUN, "--ocr-option=untranscribed=skip").run["verdict"] == "pass"


def test_an_accepted_run_gates_its_checks(bench, ocrbench, scans):
    (scans / "thresholds.toml").unlink()
    bench(*RUN)
    assert ocrbench("accept", "run.json")[0] == 0
    assert bench(*RUN, "--ocr-baseline=baseline.json").run["verdict"] == "pass"
    write(scans, {"answers/b.txt": "Thank you. Page 2"})
    done = bench(*RUN)
    assert (done.ret, done.samples("scans")["b"]["outcome"]) == (1, "xfailed")


def test_a_folder_with_no_transcription_and_its_checks_inside(pytester):
    write_pdf(pytester.path / "scans" / "2026" / "report.pdf", pages=3)
    rules = [
        {
            "pdf": "2026\\Report.pdf",
            "page": 2,
            "type": "table",
            "cell": "41.5",
            "top_heading": "Tonnes",
        },
        {"image": "scans/a.png", "type": "present", "text": "Total"},
    ]
    write(
        pytester.path, {"scans/a.png": None, "scans/2026/a.png": None, "scans/checks.jsonl": rules}
    )
    run = evaluate(
        lambda image, prompt: as_pipes(ROWS), data="scans", options={"checks": "scans/checks.jsonl"}
    )
    assert {row["id"]: row["checks"] for row in run.rows()} == {"2026/report/2": 1, "a": 0}


def test_checks_on_a_manifest_and_on_a_built_in_benchmark(pytester):
    rows = [{"id": "b", "image": "a.png", "text": "x"}, {"id": "a", "image": "b.png", "text": None}]
    write(
        pytester.path,
        {"a.png": None, "b.png": None, "pages.jsonl": rows, "c.jsonl": [TOTAL, FOOTER]},
    )
    run = evaluate(lambda image, prompt: "x", data="pages.jsonl", options={"checks": "c.jsonl"})
    assert {row["id"]: row["checks"] for row in run.rows()} == {"b": 0, "a": 1}
    write(pytester.path, {"c.jsonl": [{**TOTAL, "image": "clean/03"}]})
    run = evaluate(lambda image, prompt: BAKERY, benchmarks=["demo"], options={"checks": "c.jsonl"})
    assert [row["id"] for row in run.rows() if row.get("checks") == 1] == ["clean/03"]


def test_a_spreadsheet_gives_the_same_checks(bench, scans):
    expected = bench(*RUN).samples("scans")
    sheet = "Our checks\r\nImage;ID;Type;Text;Last N\r\n\r\n"
    sheet += "a.png;total;Present;Total 12.50;\r\nb.png;footer;absent;Page 2;20.0\r\n"
    write(scans, {"checks.csv": f"\ufeff{sheet}"})
    assert bench(*RUN[:2], "--ocr-option=checks=checks.csv").samples("scans") == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "presnt"}, 'unknown type of check "presnt". Did you mean "present"?'),
        ({"type": None}, 'the check has no "type"'),
        (
            {"max_diff": 1},
            'in a check of the type present, unknown key "max_diff". Did you mean "max_diffs"?',
        ),
        ({"text": " "}, 'a check of the type present needs a text in "text"'),
        ({"text": 12.50}, '"text" is 12.5, which is no text'),
        ({"text": "x" * 6000}, '"text" is over the limit of 5,000 characters'),
        ({"max_diffs": -1}, '"max_diffs" is -1. Write a whole number'),
        ({"max_diffs": 11}, '"max_diffs" is as long as "text", so anything matches'),
        ({"type": "absent", "last_n": 3}, '"first_n" and "last_n" count characters'),
        ({"case_sensitive": "maybe"}, "\"case_sensitive\" is 'maybe'. Write true or false"),
        ({"type": "math", "text": None, "math": "{}"}, '"math" draws nothing'),
        ({"image": None}, 'a check names its page in either "image" or "pdf"'),
        ({"image": "aa.png"}, 'in scans, unknown page "aa". Did you mean "a"?'),
        ({"page": 2}, 'in scans, unknown page "a/2"'),
        ({"page": 0}, '"page" is 0. Write a whole number, from 1'),
        ({"id": "footer"}, 'duplicate id "footer", as in line 1'),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(scans, change, message):
    write(scans, {"checks.jsonl": [FOOTER, TOTAL | change]})
    with pytest.raises(OcrbenchError, match=re.escape(f"checks.jsonl, line 2: {message}")):
        evaluate("replay:answers", "scans", options={"checks": "checks.jsonl"})


@pytest.mark.parametrize(
    ("rule", "wrong", "right"),
    [
        ({"type": "present", "text": "Total 12.50"}, "Total", "**Total**\n12.50"),
        ({"type": "math", "math": "n = 12"}, "$n = 125$", r"so \(m = n=12.\)"),
        ({"type": "math", "math": "k^2 + m"}, "$k_2 + m$", "$k^{2}+m$"),
        ({"type": "math", "math": "a + b"}, "$a + b^2$", "$a+b=c$"),
        ({"type": "baseline"}, "<!-- image -->", "Text"),
        ({"type": "baseline"}, "ha" * 40 + "\n", "ha" * 20 + "\n"),
    ],
)
def test_own_checks_do_not_pass_what_the_official_rules_let_through(rule, wrong, right):
    assert Judge(wrong).broken(as_check(rule))
    assert not Judge(right).broken(as_check(rule))
    if rule["type"] != "math":
        assert score("olmocr", wrong, rule) == {"passed": 1}


@pytest.mark.parametrize(
    ("rule", "wrong", "right"),
    [
        (
            {"type": "present", "text": "41.5"},
            ["141.5", "41.50", "-41.5", "1,41.5", "x <!-- 41.5 -->"],
            ["41.5.", "40-41.5", "$41.5$", "**41.5** t"],
        ),
        ({"type": "present", "text": "AB_12_34"}, ["AB1234"], ["$x_1$ AB_12_34", r"AB\_12\_34"]),
        ({"type": "present", "text": "Total $41"}, ["Total 41"], [r"*Total* \$41"]),
        ({"type": "present", "text": "# Title"}, ["Title"], ["# Title"]),
        (
            {"type": "absent", "text": "A & Co 1", "last_n": 20},
            ["A &amp; Co 1", r"A \& Co<br /><strong>1</strong>", f"A & Co 1\n![]({'A' * 99})"],
            ["A & Co 2"],
        ),
        ({"type": "absent", "text": "<!-- image -->"}, ["a <!-- image -->"], ["an image"]),
        ({"type": "order", "before": "Total", "after": "otal"}, ["Total"], ["Total, total"]),
        (
            {"type": "math", "math": "y = 12"},
            ["$-2y=12$", "$y=12,500$", r"$y=12\times10^3$", "y = 12"],
            [r"\$5: $y=12$", r"\begin{equation}y=12\end{equation}", r"$y=12 \quad z=1$"],
        ),
        (
            {"type": "table", "cell": "9", "up": "7"},
            [as_pipes([["a", "7"], ["-", "-"], ["b", "9"]])],
            [as_latex([["a", "7"], ["b", "$9$"]]), "<table><tr><td>7<tr><td>9</table>"],
        ),
        (
            {"type": "table", "cell": "$x^2$", "top_heading": "b"},
            ["<table><tr><th>a<tr><td>b<tr><td>$x^2$</table>"],
            ["<table><tr><th>a<tr><th>b<tr><td>x<sup>2</sup></table>"],
        ),
    ],
)
def test_own_checks_see_the_page_as_it_reads(rule, wrong, right):
    held = [answer for answer in wrong + right if not Judge(answer).broken(as_check(rule))]
    assert held == right


def test_max_diffs_is_a_number_of_edits():
    rule = as_check({"type": "present", "text": "twelve chars", "max_diffs": 1})
    assert [bool(Judge(a).broken(rule)) for a in ("twelve chors", "twelve chos")] == [
        False,
        True,
    ]


def test_the_example_in_the_docs(bench, pytester):
    rules, limits = example("Invoice 2048"), example("checks = ")
    answer = f"Invoice 2048\n\nDear Ms Ito\n\n{as_pipes(ROWS)}\n\n$y = w/A$\n\nYours faithfully"
    write(
        pytester.path,
        {"scans/invoice.png": None, "answers/invoice.md": answer, "answers/report/2.md": answer},
    )
    write(pytester.path, {"checks.jsonl": rules, "thresholds.toml": limits})
    write_pdf(pytester.path / "scans" / "report.pdf", pages=2)
    assert bench(*RUN).run["verdict"] == "pass"


def test_on_real_pages_own_checks_differ_from_the_official_in_one_script_letter(bench, pytester):
    folder = real_data("olmocr-bench-sample")
    outputs = folder / "olmocr_pipeline"
    for path in outputs.rglob("*.md"):
        name = str(path.relative_to(outputs)).replace("_pg1_repeat1.md", ".md")
        write(pytester.path / "answers", {name: path.read_text("utf-8")})
    done = bench(f"--ocr-data={folder}/pdfs", RUN[1], f"--ocr-option=checks={folder}/dataset.jsonl")
    pages = done.samples("pdfs").values()
    broken = {name: why for page in pages for name, why in page.get("broken", {}).items()}
    assert "Rs=ℐ" in broken.pop("math_2503_04086_00")
    official = json.loads((folder / "expected_scores.json").read_text())["passed"]
    assert broken.keys() == {
        name for name, passed in official.items() if not passed and "_baseline" not in name
    }
