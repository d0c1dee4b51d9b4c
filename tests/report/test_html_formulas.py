"""Formulas are typeset with their differences, and a page's explanation adds up to its scores."""

import random
import re

import pytest
from support import real_data
from triage_runs import benchmark_of, run_of
from triage_texts import HOSTILE, PROSE

from pytest_ocrbench import evaluate
from pytest_ocrbench.diagnosis.regression import as_compared
from pytest_ocrbench.records import Sample
from pytest_ocrbench.scoring.formulas import FormulaPair, tokens_of
from pytest_ocrbench.scoring.markdown import MARKDOWN_METRICS

SHAPES = """(sides) => sides.map((tokens) => {
  const shape = ({ localName, children, textContent }) =>
    children.length ? `${localName}(${[...children].map(shape)})` : textContent;
  return typeset(tokens, "wrong").flatMap((piece) => [...piece.children].map(shape)).join();
})"""


@pytest.fixture(scope="module")
def papers():
    data = real_data("omnidocbench-demo")
    name = "omnidocbench-e2e"
    return evaluate(f"replay:{data / 'end2end'}", {name: data}, benchmarks=name, cache=None)._run


def result_of(run, words):
    [benchmark] = run.benchmarks.values()
    return next(one for one in benchmark.results if words in one.sample.id)


@pytest.mark.parametrize("width", [1280, 400])
def test_a_real_page_lists_each_equation_by_its_own_number_with_its_difference(show, papers, width):
    page = show(papers, f"#sample={result_of(papers, 'physletb').sample.id}")
    page.set_viewport_size({"width": width, "height": 800})
    names = [re.search(r"\d+", one)[0] for one in page.locator(".formula > b").all_text_contents()]
    assert sorted(map(int, names)) == list(range(13, 25))
    lost_index = page.locator(".formula:has-text('equation (16)')")
    assert lost_index.locator("math .missed").all_text_contents() == ["i"]
    assert lost_index.locator("math .wrong").count() == 0
    assert "costs 0.021 of text_edit" in lost_index.inner_text()
    assert not page.locator(".formula:has-text('equation (13)')").is_visible()
    assert "equation" not in page.inner_text("#why")
    assert "the time derivative of the constraints" in page.inner_text("#texts")
    assert page.evaluate("byId('text-pane').scrollWidth - byId('text-pane').clientWidth") == 0


def test_a_long_formula_wraps_so_that_its_marks_are_seen(show, papers):
    page = show(papers, f"#sample={result_of(papers, 'Elliptic').sample.id}")
    hidden = "(boxes) => boxes.filter((box) => box.scrollWidth > box.clientWidth + 2).length"
    assert page.locator(".formula:visible .missed").count() > 5
    assert page.locator(".formula .grid").evaluate_all(hidden) == 0


def test_each_real_pages_explanation_adds_up_to_its_scores(papers):
    [benchmark] = papers.benchmarks.values()
    for result in benchmark.results:
        scored, shown = as_compared(result), as_compared(result, for_a_reader=True)
        costs = [one.cost for one in shown.formulas if one.score == "formula_edit"]
        assert sum(costs) == pytest.approx(result.scores["formula_edit"] or 0)
        assert ("table" in result.flags) == any(not pair.is_same for pair in shown.tables)
        length = sum(max(map(len, pair)) for pair in scored.parsed[0].text)
        parts = ("table", "formula", "reading_order")
        edits = sum(count for cause, count in result.causes.items() if cause not in parts)
        assert edits / length == pytest.approx(result.scores["text_edit"], abs=0.001)
        for one, other in ((scored.gold, shown.gold), (scored.answer, shown.answer)):
            assert "".join(one.split()) == "".join(other.split())
    assert "<em>rhyming</em>" in result_of(papers, "1898").details[0]


def test_a_markdown_pages_formulas_cost_its_score_and_say_what_is_new(show):
    gold = f"{PROSE}\n\n$$y=\\frac{{w}}{{r^2}} \\tag{{4}}$$\n\n$$a_i+b=c$$\n\n$$e=mc^2$$"
    sample = Sample("p", None, gold, protocol="markdown-page", form="markdown")
    old = gold.replace("a_i", "a_j")
    new = old.replace("r^2", "r^3") + "\n\n$$\\text{<svg onload=window.pwned=1>}$$"
    run = run_of(benchmark_of("scans", [(sample, new, old)], MARKDOWN_METRICS))
    result = run.benchmarks["scans"].results[0]
    costs = [one.cost for one in as_compared(result, for_a_reader=True).formulas]
    assert sum(costs) == pytest.approx(1 - result.scores["formulas"])
    page = show(run, "#sample=p")
    first = page.locator(".formula").first
    assert re.match(r"equation \(4\) costs 0.025 of formulas, and cost 0.000", first.inner_text())
    assert first.locator("mfrac msup :is(.missed, .wrong)").all_text_contents() == ["2", "3"]
    assert page.locator(".formula:visible").count() == 3
    assert page.locator("#tables svg").count() == 0


def test_formulas_get_their_shapes_and_no_input_loses_a_letter(show):
    page = show(run_of(benchmark_of("scans", [(Sample("p", None, "a"), "a")])))
    shapes = {
        r"\frac{a}{b^2}": "mfrac(mrow(a),mrow(msup(b,mrow(2))))",
        r"x_i^{n+k}": "msubsup(x,mrow(i),mrow(mrow(n,+,k)))",
        r"\sqrt[3]{x}": "mroot(mrow(x),mrow(3))",
        r"\hat{\{a\}}": "mover(mrow({,a,}),^)",
        r"\begin{pmatrix}a&b\\c&d\end{pmatrix}": (
            "(,mtable(mtr(mtd(mrow(a)),mtd(mrow(b))),mtr(mtd(mrow(c)),mtd(mrow(d)))),)"
        ),
    }

    def drawn(formulas):
        pairs = (FormulaPair("", tokens_of(one), (), 0, "") for one in formulas)
        return page.evaluate(SHAPES, [pair.marked(2000)[0] for pair in pairs])

    assert drawn(shapes) == list(shapes.values())
    draw = random.Random(0)
    pieces = [
        *"{}^_&;[]qqq²₂√",
        "\\\\",
        *[r"\frac", r"\sqrt", r"\hat", r"\{", r"\}", r"\matrix", r"\begin{cases}", r"\end{cases}"],
    ]
    soups = [" ".join(draw.choices(pieces, k=draw.randrange(25))) for _ in range(500)]
    soups += [HOSTILE.replace("\ud800", ""), "{" * 3000 + "q", "q^" * 3000, "√" * 3000 + "q"]
    wanted = [tokens_of(one)[:2000].count("q") for one in soups]
    assert [one.replace("msqrt", "").count("q") for one in drawn(soups)] == wanted
