import csv
import re
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pages import CLOSING, OPENING, ROWS, as_html, as_latex, as_pipes, page
from scipy.stats import spearmanr
from support import example, real_data

from pytest_ocrbench import score
from pytest_ocrbench.evaluation.scoring import Scoring
from pytest_ocrbench.records import Prediction, Sample

PARTS = ("teds", "teds_structure", "formulas", "headings", "reading_order")
SCORING = Scoring()


def examined(answer, gold=None, finish=None):
    sample = Sample("p", None, page() if gold is None else gold, protocol="markdown-page")
    result, _ = SCORING.score(sample, Prediction(answer, finish_reason=finish))
    assert result.prediction.error is None
    return result


def assert_alike(one, other):
    for answer, gold in (one, other), (other, one):
        result = examined(answer, gold)
        assert (result.scores["document"], result.scores["cer"]) == (1, 0), result.details
        assert {result.scores[part] for part in PARTS} <= {1, None}
        assert (result.flags, result.details) == ((), ())


@pytest.mark.parametrize(
    "answer",
    [
        page(table=as_pipes(ROWS)),
        page(table=as_latex(ROWS)),
        page(table=as_pipes(ROWS).replace(" |", " " * 700 + "|").replace("---", "-" * 700)),
        page(table="Crop|Field|Tonnes\n:-|:-:|-:\nBarley|North|41.5  \nOats|Mill|12"),
        page(table=as_pipes([["", "", ""], *ROWS])),
        page(table=as_pipes(ROWS).replace("| --- | --- | --- |", "|---|")),
        page(table=as_pipes(ROWS).replace("Crop", "**Crop**").replace("41.5", "$41.5$")),
        page(table=as_html(ROWS).replace("<td>", "\n\n    <TD align='left'>\n      ")),
        page(table=as_html(ROWS).replace("</td>", "").replace("</tr>", "")),
        page(table=as_html(ROWS).replace("</table>", "")),
        page(
            table=as_html(ROWS)
            .replace("<td>Crop</td>", "<thead><th><b>Crop</b></th>", 1)
            .replace("<tr><thead>", "<thead><tr>")
        ),
        page(table=f"```html\n{as_html(ROWS)}\n```"),
        page(table=f"```\n{as_pipes(ROWS)}\n```"),
        page(table=f"\\begin{{table}}[h]\\centering\n{as_latex(ROWS)}\n\\end{{table}}"),
        page(
            table=as_latex(ROWS).replace("\\\\", "\\\\ \\hline").replace("Crop", r"\textbf{Crop}")
        ),
        page(table=as_pipes(ROWS)).replace("\n\n", "\n"),
        page().replace("\n\n", "\n"),
        page().replace("\n", "\r\n"),
        f"```markdown\n{page()}\n```",
        f"```\n{page()}\n```\n",
        f"```markdown\n{page()}",
        f"---\nprimary_language: en\nis_table: False\n---\n{page()}",
        page(table=f"\\small\n\\resizebox{{\\textwidth}}{{!}}{{%\n{as_latex(ROWS)}%\n}}"),
        page(opening=OPENING.replace("grain", r"\textbf{grain}")),
        page(opening=f"\\begin{{itemize}}\n\\item {OPENING}\n\\end{{itemize}}"),
        page(
            formula="<math><mi>y</mi><mo>=</mo><mfrac><mi>w</mi>"
            "<msup><mi>r</mi><mn>2</mn></msup></mfrac></math>"
        ),
        page(heading="Harvest\n======="),
        page(heading="### **Harvest** ###"),
        page(heading="<h2>Harvest</h2>"),
        page(heading=r"\section*{Harvest}"),
        page(opening=f"<!-- image -->\n\n![a barn](my pictures/1 (a).png)\n\n{OPENING}"),
        page(opening=f"![](data:image/png;base64,{'A' * 300_000})\n{OPENING}"),
        page(opening=OPENING.replace("grain", "*grain*").replace("mill", "[__mill__](x.html)")),
        page(opening=OPENING.replace(" on ", "<br>on&nbsp;")),
        *(page(opening=f"{mark} {OPENING}") for mark in ("-", "*", "+", "•", ">", "      ")),
        page(formula=r"\[ y=\dfrac w{r^{2}} \]"),
        page(formula=r"\( y={w \over r^2} \)"),
        page(formula=r"$y = \frac{\mathrm{w}}{r²}$"),
        page(formula=r"$ y = \frac{w}{r^2} $"),
        page(formula="\\begin{equation}\ny = \\frac{w}{r^2}\\label{y}\n\\end{equation}"),
        page(formula="```math\ny = \\frac{w}{r^2}\n```"),
        page(formula=r'<math display="block">y = \frac{w}{r^2}</math>'),
        "<!DOCTYPE html><html><head><title>x</title></head><body><h1>Harvest</h1>"
        f"<p>{OPENING}</p>{as_html(ROWS)}<p>\\(y=\\frac{{w}}{{r^2}}\\)</p><p>{CLOSING}</p></body>",
    ],
    ids=lambda answer: "",
)
def test_syntax_is_free(answer):
    assert_alike(answer, page())


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (r"$\left( a+b \right)^{2} \le \sin x$", r"$(a + b)^2 \leq \operatorname{sin}\,x$"),
        (r"$x_{1}^{2} \to \alpha'$", r"$x^2_1 \rightarrow α^{\prime}$"),
        (r"$a \ne b \cdot c$", r"$a \not= b ⋅ c$"),
        (r"$\mathbf{v} \in \mathbb{R}$", r"${\bf v} \in ℝ$"),
        (r"$$\begin{aligned} a &= 1 \\ b &= 2 \end{aligned}$$", "$$a=1$$\n\n$$b=2$$"),
        (r"$$\begin{align*} a &= b \\ &= c \end{align*}$$", "$a=b=c$"),
        (
            r"$$\begin{pmatrix} a & b \\ c & d \end{pmatrix}$$",
            r"$$\left(\begin{array}{cc} a & b \\ c & d \\ \end{array}\right)$$",
        ),
        (
            r"$f=\begin{cases} 1 & x \\ 0 & y \end{cases}$",
            r"$f=\left\{\begin{array}{ll} 1 & x \\ 0 & y \end{array}\right.$",
        ),
        (r"$$a=b. \tag{3}$$", "$$a=b$$. (3)"),
        (r"Water is $\mathrm{H_2O}$ at $20^\circ$C", "Water is H<sub>2</sub>O at 20°C"),
        (r"$5\%$ of $n$ in m$^2$", "5% of *n* in m²"),
        ("It costs $5, or $6 with tax", r"It costs \$5, or \$6 with tax"),
        (r"See \[1\] and \[a note\]", "See [1] and [a note]"),
        ("1) one\n2) two", "<ol><li>one</li><li>two</li></ol>"),
        ("Net $ 1,200 $ 3,400", r"Net \$ 1,200 \$ 3,400"),
        (r"$\textbf{v}=1$", r"$\mathbf{v}=1$"),
        (r"$\varSigma_i = \varPi$ in $\textcircled{2}$", r"$\Sigma_i=\Pi$ in ②"),
        ("~~100~~ 80", "<del>100</del> 80"),
        (
            as_html([["5.2 ± 0.3", "−5.2", "<5", "p < 0.05"]]),
            as_latex([[r"$5.2 \pm 0.3$", "$-5.2$", "$<$5", "$p<0.05$"]]),
        ),
        ("|Cost ($)|Price ($)|\n|-|-|\n|1|2|", as_html([["Cost ($)", "Price ($)"], ["1", "2"]])),
        ("2*3*4", r"2\*3\*4"),
        (
            '<table><tr><td colspan="2">a</td></tr><tr><td rowspan=2>b</td><td>c</td></tr>'
            "<tr><td>5%</td></tr></table>",
            r"\begin{tabular}{ll}\multicolumn{2}{c}{a}\\ "
            r"\multirow{2}{*}{b} & c \\ & 5\%\end{tabular}",
        ),
        (
            as_pipes([["$|x|$", r"a\|b"], ["US$", "CA$"]]),
            as_html([["$|x|$", "a|b"], ["US$", "CA$"]]),
        ),
        (as_pipes([["a", "b"], ["c"]]), as_html([["a", "b"], ["c", ""]])),
        (
            as_pipes([["a", "b"], ["-", "-"], ["- 5", "# 2"]]),
            as_html([["a", "b"], ["\n-\n", "-"], ["\n- 5", "\n# 2"]]),
        ),
    ],
)
def test_these_say_the_same(one, other):
    assert_alike(one, other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *((f"${a}$", f"${b}$") for a, b in [
            ("x^2", "x^3"), ("x^2", "x_2"), ("x^{12}", "x^12"), ("n=12", "n=125"),
            ("x^{a+b}", "x^a+b"),
            (r"\frac{a}{b}", r"\frac{b}{a}"), (r"\frac{a+b}{c}", r"a+\frac{b}{c}"),
            (r"\sqrt{x}+1", r"\sqrt{x+1}"), (r"\hat{x}=1", "x=1"), ("a=X", "a=x"), ("a=-1", "a=1"),
            (r"a \leftarrow b", r"a \rightarrow b"), (r"x \in \mathbb{R}", r"x \in R"),
            (r"\begin{matrix}a&b\\c&d\end{matrix}", r"\begin{matrix}a&b&c&d\end{matrix}"),
            ("5-3", r"\begin{array}{c}5\\-3\end{array}"), ("a=1-b=2", r"a=1\\-b=2"),
            ("x=12", r"x=1 \quad 2"), ("x^{23}", "{x^2}^3"), (r"\textbf{v}=1", "v=1"),
        ]),
        (as_pipes([["Export", "○", "●"]]), as_pipes([["Export", "●", "○"]])),
        (as_pipes([["Export", "•"]]), as_pipes([["Export", ""]])),
        ("■ Approved\n□ Rejected", "□ Approved\n■ Rejected"),
        ("Age\n>65 years", "Age\n65 years"),
        ("- > 65 years", "- 65 years"),
        ("x = 10\n- 5", "x = 10\n+ 5"),
        ("Price ~~100~~ 80", "Price 100 ~~80~~"),
        ("[Co(NH3)6](SO4)3", "[Co(NH3)6](NO3)3"),
        ("where 0<p or r>1", "where 0<p and q>1"),
        ("abc = 4", "a*b*c = 4"),
        ("---\ntotal: 500\n---\nThanks", "---\ntotal: 900\n---\nThanks"),
        ("|a|b|\n|-|-|\n|--|--|\n|c|d|", "|a|b|\n|-|-|\n|c|d|"),
        ("Net $ 1,200 $ 3,400", "Net 1,200 3,400"),
        ("<math><msup><mi>x</mi><mn>2</mn></msup></math>", "<math><mi>x</mi><mn>2</mn></math>"),
        ("10<sup>2</sup>", "102"),
        ("1. one\n2. two", "1. one\n3. two"),
        ("Dear <name>, hello", "Dear , hello"),
        ("Text\n\n[1]: Smith", "Text"),
        ("Text <!-- and more", "Text"),
        ("Text\n\n" + "> " * 200 + "invented", "Text"),
        (as_pipes([["a", "b"], ["c", "d", "invented"]]), as_pipes([["a", "b"], ["c", "d"]])),
        (as_html([["0.5**", "0.3**"]]), as_html([["0.5", "0.3"]])),
        (as_html([["a"]]).replace("<tr>", "invented<tr>"), as_html([["a"]])),
    ],
)  # fmt: skip
def test_these_differ(one, other):
    assert max(score("markdown", *pair)["document"] for pair in [(one, other), (other, one)]) < 1


@pytest.mark.parametrize(
    ("answer", "worse", "flag", "named"),
    [
        (
            page(table=as_pipes([[a, c, b] for a, b, c in ROWS])),
            {"teds", "reading_order"},
            "table",
            'table 1: column 2 ("Field") became column 3',
        ),
        (
            page().replace("41.5", "47.5"),
            {"teds"},
            "table",
            'table 1: row 2, column 3 ("Tonnes"): "41.5" was read as "47.5"',
        ),
        (
            page(table=as_html([ROWS[0], ROWS[2]])),
            {"teds", "teds_structure"},
            "table",
            'table 1: 1 row missing: row 2 ("Barley")',
        ),
        (
            page(table="\n".join(map(" ".join, ROWS))),
            {"teds", "teds_structure"},
            "table",
            "(3 × 3) is missing, or not written as a table",
        ),
        (
            page() + "\n\n" + as_pipes([["x", "y"], ["1", "2"]]),
            {"teds", "teds_structure"},
            "table",
            'a table that the gold lacks: "x y 1 2"',
        ),
        (
            page().replace("r^2", "r^3"),
            {"formulas"},
            "formula",
            r'formula 1: "y=\frac{w}{r²}" was read as "y=\frac{w}{r³}"',
        ),
        (page(heading="**Harvest**"), {"headings"}, "heading", 'heading 1: "Harvest" is missing'),
        (page(closing=f"# {CLOSING}"), {"headings"}, "heading", "a heading that the gold lacks"),
        (page() + "\n\nNobody has ever counted the sheep on the hill.", set(), "insertion", ""),
        (page(opening=CLOSING, closing=OPENING), {"reading_order"}, "reading_order", ""),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 15 else "",
)
def test_content_costs_and_the_fault_is_named(answer, worse, flag, named):
    result = examined(answer)
    assert result.scores["document"] < 1
    assert {part for part in PARTS if result.scores[part] < 1} == worse
    assert result.flags == (flag,)
    assert next(iter(result.causes)) == flag
    assert named in "\n".join(result.details)


def test_exact_values():
    scores = score(
        "markdown", "# Tide\n\n" + as_html([["ab", "cx"]]), "Tide\n\n" + as_html([["ab", "cd"]])
    )
    assert (scores["cer"], scores["teds"], scores["teds_structure"]) == pytest.approx(
        (0.1, 5 / 6, 1)
    )
    # The table has half of the text, and the invented heading has the least weight.
    assert scores["document"] == pytest.approx(0.9 * (1 + 0.5 * 5 / 6) / (1 + 0.5 + 0.2))
    assert (scores["formulas"], scores["headings"]) == (None, None)


def test_a_part_that_the_gold_lacks_has_no_score_but_an_invented_table_costs():
    scores = score("markdown", as_pipes([["one", "two"], ["three", "four"]]), "one two three four")
    assert [scores[part] for part in PARTS] == [None] * 5
    assert (scores["cer"], scores["document"]) == pytest.approx((0, 1 / 1.2))


def test_a_gold_without_formulas_may_have_them_as_text():
    result = examined("The area is $A = 2r$ in all.", "The area is A = 2r in all.")
    assert "formula" not in result.flags
    assert result.scores["document"] == result.scores["similarity"] > 0.9


def test_an_empty_or_cut_answer_has_one_cause():
    empty = examined("<!-- image -->")
    assert (empty.flags, list(empty.causes)) == (("empty",), ["empty"])
    assert {empty.scores[name] for name in ("document", *PARTS)} == {0}
    cut = examined(f"# Harvest\n\n{OPENING}", finish="length")
    assert (cut.flags, list(cut.causes)) == (("truncated",), ["truncated"])
    assert score("markdown", "", "")["document"] == 1


def test_normalize_reaches_cells_and_headings():
    shouted = page(heading="# HARVEST").replace("Barley", "BARLEY")
    assert score("markdown", shouted, page(), normalize="case")["document"] == 1


@pytest.mark.parametrize(
    "loop",
    [
        "| Oats | Mill | 12 |\n" * 300,
        "| | | |\n" * 300,
        "\n<!-- image -->\n" * 300,
        "\n$$x=1$$" * 300,
        as_html([[""] * 1000]),
    ],
    ids=["rows", "empty rows", "placeholders", "formulas", "empty cells"],
)
def test_a_loop_is_flagged_whatever_it_repeats(loop):
    assert "loop" in examined(f"# Harvest\n\n{OPENING}\n\n{as_pipes(ROWS)}\n{loop}").flags


def test_a_blank_form_is_no_loop():
    form = [["Name", "Date", "Sum"], *[["", "", ""]] * 40]
    assert examined(as_html(form), as_pipes(form)).flags == ()


def test_a_spanning_cell_that_is_repeated_is_no_loop():
    title = "Grain of the lower fields"
    answer = as_pipes([[title] * 8, list("abcdefgh")])
    assert "loop" not in examined(answer, f"{title}\n\na b c d e f g h").flags


@pytest.mark.parametrize(
    ("answer", "part"),
    [
        (page(table=as_html([["x"] * 10] * 10_000)), "teds"),
        (page(table=as_pipes([list(map(str, range(n, n + 10))) for n in range(10_000)])), "teds"),
        (page(formula="$$" + r"\frac{1}{" * 10_000 + "x" + "}" * 10_000 + "$$"), "formulas"),
    ],
    ids=["html", "pipes", "formula"],
)
def test_a_runaway_gets_a_bad_score(answer, part):
    scores = score("markdown", answer, page())
    assert max(scores["document"], scores[part]) < 0.01


CELLS = st.text("abc 123.é字", max_size=6).map(str.strip)
TABLES = st.integers(2, 4).flatmap(
    lambda width: st.lists(
        st.lists(CELLS.filter(bool), min_size=width, max_size=width), min_size=1, max_size=4
    )
)
MARKUP = st.lists(
    st.sampled_from(
        [*"ab1 \n|-#*_$`{}&^<>[]()\\", "\n\n", "$$", "```", "<table>", "</table>", "<tr>", "<td>",
         "<td rowspan=0>", "<sup>", "</sup>", "<ol>", "<li>", "<h1>", "<!--", "-->",
         r"\begin{tabular}", r"\end{tabular}", r"\frac", r"\begin{array}{l}", r"\end{array}",
         r"\[", r"\]", r"\section{", "\ufdd0", "\ufdd1", "&#xFDD0;", "\ud800"]
    ),
    max_size=30,
).map("".join)  # fmt: skip


@given(TABLES)
def test_any_table_is_the_same_in_three_syntaxes(rows):
    assert_alike(as_pipes(rows), as_html(rows))
    assert_alike(as_latex(rows), as_html(rows))


@given(MARKUP, MARKUP)
def test_any_markup_is_scored_and_equals_itself(answer, gold):
    scores = examined(answer, gold).scores
    assert all(0 <= scores[name] <= 1 for name in ("document", *PARTS) if scores[name] is not None)
    assert examined(gold, gold).scores["document"] == 1


def test_the_example_in_the_docs(capsys):
    shown = example("Barley<td>")
    exec(shown)
    assert capsys.readouterr().out.splitlines() == re.findall(
        r"# (.*)", shown.partition("print")[2]
    )


def test_real_converters_rank_as_in_their_own_benchmark_and_have_one_loop():
    folder = real_data("dp-bench-markdown")
    ours, theirs = {}, {}
    for row in csv.DictReader((folder / "peer-scores.csv").read_text().splitlines()):
        engine, name = row["engine"], f"{row['id']}.md"
        texts = (
            path.read_text("utf-8")
            for path in (folder / "answers" / engine / name, folder / "gold" / name)
        )
        ours.setdefault(engine, []).append(examined(*texts))
        theirs.setdefault(engine, []).append(row)
    for metric, column in ("document", "overall"), ("teds", "teds"):
        here = [
            fmean(r.scores[metric] for r in rs if r.scores[metric] is not None)
            for rs in ours.values()
        ]
        there = [
            fmean(float(row[column]) for row in rows if row[column]) for rows in theirs.values()
        ]
        assert spearmanr(here, there).statistic >= 0.8
    loops = [
        (engine, row["id"][-3:])
        for engine, results in ours.items()
        for result, row in zip(results, theirs[engine], strict=True)
        if "loop" in result.flags
    ]
    assert loops == [("marker", "165")]
