"""The markups of the models that read whole pages, as plain text and as Markdown."""

from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_ocrbench.inference.questions import finished
from pytest_ocrbench.models.markup import (
    MARKUPS,
    converted_again,
    converted_for,
    deepseek,
    markdown,
    olmocr,
    otsl,
)
from pytest_ocrbench.models.markup.chandra import chandra
from pytest_ocrbench.models.markup.doctags import doctags
from pytest_ocrbench.options import Options
from pytest_ocrbench.records import Form, Prediction, Sample

HEADER = "---\nprimary_language: en\nis_rotation_valid: True\nrotation_correction: 0\n"
HEADER += "is_table: False\nis_diagram: False\n---\n"
AT = "<|det|>[[330, 198, 558, 230], [1, 2, 3, 4]]<|/det|>"


@pytest.mark.parametrize(
    ("convert", "answer", "text"),
    [
        (markdown, "# Notice\n\nThe **pier** is *closed*.", "Notice\nThe pier is closed."),
        (markdown, "| A | B |\n|:--|--:|\n| 1 | a \\| b |", "A B\n1 a | b"),
        (markdown, '<table>\n<tr><td colspan="2">A &amp; B</td></tr><tr><td>1<td>2', "A & B\n1 2"),
        (markdown, "![A chart](page_1_2.png)\nFig. 1<br>x<sup>2</sup>", "Fig. 1\nx2"),
        (markdown, "Pay \\$5 by\\_hand", "Pay $5 by_hand"),
        (markdown, "<!-- image -->\nSee [the map](https://a.org/b).", "See the map."),
        (markdown, "| A | B |\n|-|-|\n| 1<br>2 | $x^{2}$ |", "A B\n1 2 $x^{2}$"),
        (markdown, "```python\n2*3 # *so*\n```\n*After*", "2*3 # *so*\nAfter"),
        (markdown, "<table><td>a</table>```\n$y$ <table><td>b</table>", "a\n$y$\nb"),
        (markdown, "From $5, **or** $6", "From $5, or $6"),
        (markdown, "| A | B |\n|-|-|\n| - | - |\n|---|---|\n| # 1 | 2 |", "A B\n- -\n# 1 2"),
        (markdown, "<table><tr><td># 1<td>a<tr><td>2<td>b</table>", "# 1 a\n2 b"),
        (markdown, "这是**重点**内容 **Total:**12 _so_ AT&amp;T", "这是重点内容 Total:12 so AT&T"),
        (markdown, "**If $a*b*c$ is *not* 0**", "If $a*b*c$ is not 0"),
        (
            chandra,
            "<ol><li>J. Smith</li><li>Dr. Who</li><li>(c) Tea",
            "1. J. Smith\n2. Dr. Who\n(c) Tea",
        ),
        (markdown, "If a<b x=$1+y$ and c>d, **see $z$**", "If a<b x=$1+y$ and c>d, see $z$"),
        (olmocr, f"{HEADER}# Notice", "Notice"),
        (olmocr, HEADER.strip(), ""),
        (olmocr, HEADER[:35], ""),
        (olmocr, "---\nName: Ada\n---", "---\nName: Ada\n---"),
        (deepseek, f"<|ref|>sub_title<|/ref|>{AT}\n## Notice\n\n<|ref|>te", "Notice"),
        (deepseek, f"<|ref|>image<|/ref|>{AT}\n<center>Fig. 1</center>", "Fig. 1"),
        (deepseek, f"<|ref|>Total due<|/ref|>{AT}", "Total due"),
        (deepseek, "title[[330, 198, 558, 230]]\n# Notice", "Notice"),
        (deepseek, "Cut\n<|ref|>text<|/ref|><|det|>[[33", "Cut"),
        (otsl, "<fcel>Item<lcel><nl><fcel>Tea<fcel>a < b<nl>", "Item\nTea a < b"),
        (
            chandra,
            "<h2>Notice</h2>\n<p>The <b>pier</b>\nis<br/>closed.</p>",
            "Notice\nThe pier is\nclosed.",
        ),
        (chandra, "<table><tr><th>A</th><td>1<br>2</td></tr><tr><td>B</td></tr>", "A 1 2\nB"),
        (
            chandra,
            '<ol start="3"><li><p>Tea</p></li><li>4. Milk</li></ol><ul><li>Jam',
            "3. Tea\n4. Milk\nJam",
        ),
        (
            chandra,
            '<img alt="a > b"/><p>Sign <name> &amp; <input type="checkbox" checked>',
            "Sign <name> & ☑",
        ),
        (chandra, '<p>Cut</p><div data-bbox="1 2', "Cut"),
        (chandra, "<p>If <math>a<b and c>d</math></p>", "If $a<b and c>d$"),
    ],
)
def test_a_markup_becomes_plain_text(convert, answer, text):
    assert convert(answer, "text") == text


@pytest.mark.parametrize(
    "page",
    [
        "*** COPY ***\n2 * 3 * 4 and a*b*c\n#12",
        "a word that is bro-\nken\n- an item\n1. another",
        "Tea | Milk\nsnake_case_name <name> 0<p and q>1",
        "2**3**4 __init__ Name: ____ Date: ____ R&D &copy",
        "$a *b* c$ and \\( x\\_1 *y* \\)",
        "It pays $\\$ 5,000$ if\n$$\n\\dfrac ab \\\\\n$$\n\\begin{align}a&=b\\end{align}",
        "~~~ The End ~~~\nThanks",
        "TOTAL     12\n-------\n> 65\n• a ☐\n* b\n7) c\nName:-------",
    ],
)
def test_what_is_not_markup_stays(page):
    assert markdown(page, "text") == page


def test_past_the_limit_of_the_parser_a_page_stays_as_written(monkeypatch):
    monkeypatch.setattr("pytest_ocrbench.scoring.markdown.parser.MOST_PARSED", 8)
    assert markdown("*a* b c\nd *e* f", "text") == "a b c\nd *e* f"


@pytest.mark.parametrize("reasoning", ["", "<think>A link.</think>"])
def test_an_answer_that_an_earlier_release_converted_is_converted_again(reasoning):
    words = "# See [the map](https://a.org)"
    stored = Prediction("See [the map](https://a.org)", raw=reasoning + words, markup="markdown")
    assert converted_again(stored, "markdown").text == words
    assert converted_for(stored, Sample("1", None, "")).text == "See the map"
    assert converted_for(stored, Sample("1", None, "", task="formula")).text == words


def test_chandras_blocks_become_markdown():
    page = (
        '<div data-label="Page-Header"><div><p>Almanac</p></div><p>12</p></div>'
        '<div data-label="Text"><h2>Yield</h2><ul><li>x<sup>2</sup></li></ul>'
        '<math display="block">y &lt; 1</math><pre>a\n  b</pre></div>'
        '<table border="1"><tr data-bbox="1 2"><td rowspan="2"><math>a<b</math></td></tr></table>'
    )
    body = (
        "## Yield\n\n- x<sup>2</sup>\n\n$$y < 1$$\n\n```\na\n  b\n```\n\n"
        '<table><tr><td rowspan="2">$a&lt;b$</td></tr></table>'
    )
    assert chandra(page, "markdown-body") == body
    assert chandra(page, "markdown") == f"Almanac\n\n12\n\n{body}"


def test_an_otsl_table_keeps_its_spans():
    table = '<table><tr><td colspan="2">A</td></tr><tr><td>1</td><td></td></tr></table>'
    assert otsl("<fcel>A<lcel><nl><fcel>1<ecel><nl>", "markdown") == table


@pytest.mark.parametrize("markup", MARKUPS)
def test_a_cropped_formula_keeps_its_latex(markup):
    latex, options = r"a *b* c \_ \| \[1\]", Options({"markup": markup})
    sample = Sample("1", None, latex, task="formula")
    answer = finished(Prediction(latex), options, sample)
    assert answer.text == finished(answer, options, sample).text == latex


PIECES = [
    *("<table>", "</table>", "<tr>", "<td ", "<div>", "</div>", "<ol>", "<li>", "<math>", '<p a="'),
    *("<|ref|>", "<|det|>[[1,", "<fcel>", "<nl>", "---\n", "is_table: 1\n", "|-", "| ", "# "),
    *("$", "$$", "\\(", "\\[", "*", "*a", "![", "![a](", "<img ", "<b x=", " ", "\n", "```"),
]


@pytest.mark.parametrize("markup", MARKUPS)
@given(st.lists(st.sampled_from([*PIECES, "word"])).map("".join), st.permutations(get_args(Form)))
def test_a_stored_answer_converts_again_as_a_fresh_one_would(markup, words, forms):
    first, second = (
        finished(Prediction(words), Options({"markup": markup}), Sample("1", None, "", form=form))
        for form in forms[:2]
    )
    assert converted_again(first, forms[1]) == second


@pytest.mark.parametrize("markup", MARKUPS)
@given(
    st.lists(st.text("abé1,.", min_size=1).map("x{}".format), min_size=1),
    st.sampled_from(get_args(Form)),
)
def test_no_word_is_lost(markup, words, form):
    assert MARKUPS[markup].convert(" ".join(words), form).split() == words


def test_nanonets_tags_are_markup_and_its_descriptions_are_no_text():
    page = (
        "# Deed\n<watermark>COPY</watermark>\n<img>A seal,\nred</img>\n"
        "<signature>A. Ito</signature>\n&lt;page_number&gt;4&lt;/page_number&gt;\n<img>cut of"
    )
    convert = MARKUPS["nanonets"].convert
    assert convert(page, "text") == "Deed\nCOPY\nA. Ito\n4"
    assert convert(page, "markdown-body") == "# Deed\nCOPY\n\nA. Ito"


LOC = "<loc_30><loc_55><loc_177><loc_81>"


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (
            f"<doctag><section_header_level_1>{LOC}Notice</section_header_level_1>\n"
            f"<text>{LOC}The pier is closed.</text>\n</doctag>",
            "Notice\nThe pier is closed.",
        ),
        (f"<otsl>{LOC}<ched>Item<ched>Price<nl><fcel>Tea<fcel>2<nl></otsl>", "Item Price\nTea 2"),
        (f"<picture>{LOC}<bar_chart><caption>{LOC}Rain</caption></picture>", "Rain"),
        (f"<picture>{LOC}<caption>{LOC}Rain</caption></picture>", "Rain"),
        (f"<code>{LOC}<_Python_>x = 1</code>", "x = 1"),
        (f"<text>{LOC}If a < b > c, write <name>.</text>", "If a < b > c, write <name>."),
        (f"{LOC}Served without{LOC}special tokens", "Served without\nspecial tokens"),
        (f"<doctag><text>{LOC}Cut at the lim", "Cut at the lim"),
        ("<doctag></doctag>", ""),
    ],
)
def test_doctags_become_plain_text(answer, text):
    assert doctags(answer) == text


@given(st.lists(st.text("ab <>_/1é", min_size=1).map(str.strip).filter(bool)))
def test_no_text_is_lost_with_the_tags(lines):
    lines = [line for line in lines if "<_" not in line]
    assert doctags("".join(f"<text>{LOC}{line}</text>" for line in lines)) == "\n".join(lines)
