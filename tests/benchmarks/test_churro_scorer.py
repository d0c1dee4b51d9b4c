import html
import re
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from runs import aggregate_of
from support import conformance, need_module

from pytest_ocrbench import score
from pytest_ocrbench.benchmarks.churro import scorer as churro
from pytest_ocrbench.benchmarks.churro.scorer import current_text, ends_in_copies, paper_text
from pytest_ocrbench.records import Prediction, Result, Sample
from pytest_ocrbench.scoring.bleu import sentence_bleu, tokens_13a

CHURRO = conformance("churro.jsonl")
SCORERS = ["churro", "churro-paper"]


def exactly(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


def our_names(scores):
    return {name.removeprefix("normalized_levenshtein_"): x for name, x in scores.items()}


@pytest.mark.parametrize("case", CHURRO, ids=lambda case: case["id"])
def test_churro_agrees_with_both_official_scorers(case):
    language = case["group"]["language"]
    assert {side: current_text(case[side], language) for side in ("gold", "prediction")} == (
        case["normalized"]
    )
    for scorer, key in zip(SCORERS, ("expected", "expected_paper"), strict=True):
        scores = score(scorer, case["prediction"], case["gold"], language=language)
        assert scores == exactly(our_names(case[key]))


def result(case, protocol, slices, **context):
    scores = score(protocol, case["prediction"], case["gold"], **context)
    return Result(Sample(case["id"], None, case["gold"], slices), Prediction(), scores)


def only(results, name, value):
    return [result for result in results if result.sample.slices[name] == value]


@pytest.mark.parametrize(
    ("scorer", "key"), [("churro", "unrounded"), ("churro-paper", "unrounded_paper")]
)
def test_churro_aggregates(scorer, key):
    expected = conformance("churro.aggregate.json")[key]
    headline, pages, *others = churro.Churro.METRICS
    results = []
    for case in CHURRO:
        slices = case["group"] | {"cluster": "{language}_{document_type}".format(**case["group"])}
        results.append(result(case, scorer, slices, language=slices["language"]))
    found = {metric.score: aggregate_of(metric, results) for metric in (pages, *others)}
    assert found == exactly(our_names(expected["aggregate_metrics"]))
    for name, table in (
        ("language", "main_language_metrics"),
        ("document_type", "type_metrics"),
        ("cluster", "main_language_and_type_metrics"),
    ):
        found = {
            value: aggregate_of(pages, only(results, name, value)) for value in expected[table]
        }
        assert found == exactly(expected[table])
    found = {
        t: aggregate_of(headline, only(results, "document_type", t))
        for t in expected["type_metrics"]
    }
    assert found | {"total": aggregate_of(headline, results)} == exactly(expected["cluster_mean"])


def strings_of(pieces, most=14):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


MARKUP = strings_of(
    [
        *"ab1-+*#>|[]()!<_`~.'\" \t\n\n\u00bd\u2013\uff5e\u0301",
        *("![", "](", "-\n", "---", "<p", "</p>", "<br", "/>", "</td>", "<li", "<img", "<i>"),
        *("<input ", "checked", '="', "&lt;", "&#97;", "<output>", "</output>", "[figure 1]"),
    ]
)
XML = strings_of(
    [
        *"ab& <>",
        *("<Gap/>", "<Gap>", "</Gap>", "<Gap ", "<Line>c</Line>", "<Line ", "<?xml ", "?>"),
        *("<Header>h</Header>", "<Page><Body>n</Body></Page>", "<lb/>", "&amp;"),
    ],
    most=6,
).map("<HistoricalDocument><Page><Body>{}</Body></Page></HistoricalDocument>".format)


@pytest.mark.parametrize("scorer", SCORERS)
@given(gold=st.text() | MARKUP | XML, language=st.sampled_from(["Arabic", "Latin"]))
def test_churro_gold_scores_perfectly(scorer, gold, language):
    scores = score(scorer, gold, gold, language=language)
    prepared = (current_text if scorer == "churro" else paper_text)(gold, language)
    assert scores["similarity"] == 1
    assert scores["bleu"] == (len(tokens_13a(prepared)) >= 4)


def subs(text, *rules):
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def slow_markup(text):
    """The rules for the tags in MARKUP, with no care for speed."""
    text = text.strip()
    wrapped = re.fullmatch(r"(?s)<output>(.*)</output>", text)
    text = (wrapped[1] if wrapped else re.sub(r"</?output\b[^>]*>", "", text)).strip()
    text = subs(
        text,
        (r"!\[[^\]]*\]\([^)]+\)", ""),
        (r"\[([^\]]+)\]\([^)]+\)", r"\1"),
        (r'<\s*input\b[^>]*\bchecked(="[^"]*")?[^>]*>', "[x]"),
        (r"<\s*input\b[^>]*>", "[ ]"),
        (r"<\s*br\s*/?\s*>", "\n"),
        ("</p>", "\n"),
        ("</td>", " | "),
        (r"<\s*li\b[^>]*>", ""),
        (r"</?\s*[pabi]\b[^>]*>", ""),
        (r"<\s*img\b[^>]*>", ""),
    )
    text = subs(
        html.unescape(text),
        (r"</?[a-z][^>]*>", ""),
        (r"(?m)^\s{0,3}#{1,6}\s*", ""),
        (r"(?m)^\s*[-+*]\s+", ""),
        (r"(?m)^\s*>\s?", ""),
        *((re.escape(mark), "") for mark in ("```", "**", "__", "`")),
    )
    edges = (r"\s*\|$", ""), (r"^\|\s*", ""), (r"\s*\|\s*", " | ")
    return "\n".join(subs(line.strip(), *edges) for line in text.splitlines()).strip()


def slow_general(text, paper):
    text = subs(text.lower(), ("[*_`~#]", ""), ("\u2013", "-"))
    if paper:
        text = subs(text, (r"!\[[^\]]*\]\([^)]*\)", ""), (r"(?m)^\s*\[.*\]\s*$", ""))
    text = subs(text, (r"\[figure\s+\d+\]", ""), *([(r"(?m)^>\s+", "")] if paper else []))
    text = subs(text, ("-{3,}", ""), (r"\s+([.!])", r"\1"), (r"(\w+)-\s*\n\s*(\w+)", r"\1\2"))
    text = unicodedata.normalize("NFKC", re.sub("1\u00bd", "1 \u00bd", text.strip("-")))
    return " ".join(re.sub(r"(^|\s)~(?=\w)", r"\1", text).split())


@settings(max_examples=500)
@given(MARKUP)
@example("a-\nb-\nc-\nd")
@example("a" + "\u0301\u0323\uff9e" * 40)
@example('<input checked="a>b">c')
def test_the_linear_rules_are_the_plain_ones(text):
    assert current_text(text, "Latin") == slow_general(slow_markup(text), paper=False)
    assert paper_text(text, "Latin") == slow_general(text, paper=True)


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize(
    "answer",
    [
        "&#" + "1" * 5000,
        "<HistoricalDocument><Page><Body>\ud83d</Body></Page></HistoricalDocument>",
        "<HistoricalDocument>" + "<Page><Body>words and words" * 1000,
        "<HistoricalDocument>{}{}</HistoricalDocument>".format(
            "<Page><Body>x" * 3000, "</Body></Page>" * 3000
        ),
    ],
    ids=["long entity", "half a surrogate pair", "loop of start tags", "deep nesting"],
)
def test_answers_that_crash_or_stall_the_official_code_score_badly(scorer, answer):
    assert score(scorer, answer, "The harbour master")["similarity"] < 0.1


def test_an_answer_to_an_empty_gold_scores_0():
    scores = score("churro", "one two three four", "")
    assert (scores["similarity"], scores["bleu"]) == (0, 0)


@settings(max_examples=300)
@given(st.text("ab", max_size=14))
def test_repetition_by_its_definition(text):
    tails = (text[head:] for head in range(1, int(0.8 * len(text)) + 1))
    assert ends_in_copies(text) == any(re.fullmatch(r"(.+)\1+", tail) for tail in tails)


WORDS = st.lists(st.sampled_from("abc"), max_size=30)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(WORDS, WORDS)
def test_bleu_agrees_with_nltk(gold, answer):
    need_module("nltk", "test")
    from nltk.translate import bleu_score

    assert sentence_bleu(gold, answer) == exactly(bleu_score.sentence_bleu([gold], answer))


@given(strings_of([*"a1.,-' é!\\~@", "&amp;", "lt;", "&quot;", "<skipped>"], most=25))
def test_tokens_agree_with_sacrebleu(text):
    need_module("sacrebleu", "test")
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    assert tokens_13a(text) == Tokenizer13a()(text).split()
