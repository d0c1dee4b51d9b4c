import json
import re
import shutil

import pytest
from box_fixtures import aggregates, load, omni_files, omni_page, write_files
from hypothesis import given
from hypothesis import strategies as st
from support import need_program, real_data

from pytest_ocrbench import score
from pytest_ocrbench.benchmarks.omnidocbench.cdm import cdm, check_tool_chain, typeset
from pytest_ocrbench.benchmarks.omnidocbench.cdm import latex as commands
from pytest_ocrbench.benchmarks.omnidocbench.cdm.latex import ColouredLatex, Unusable, rewrite
from pytest_ocrbench.errors import InputError


@pytest.fixture
def tex():
    need_program("pdflatex")
    need_program("pdftoppm")


@pytest.fixture
def programs(monkeypatch, tmp_path):
    """An empty folder, as the whole PATH."""
    (tmp_path / "bin").mkdir()
    check_tool_chain.cache_clear()
    yield lambda: monkeypatch.setenv("PATH", str(tmp_path / "bin")) or tmp_path / "bin"
    check_tool_chain.cache_clear()


@pytest.mark.parametrize(
    ("gold", "prediction", "expected"),
    [
        ("x^2+y_1", "x^{2} + y_{1}", 1),
        ("y=2z+3x", "y=2x+3z", 0.714),
        (r"\frac{a}{b}\le c", r"\dfrac ab \leq c", 1),
        (r"\left(a+b\right)^2", "(a+b)^{3}", 0.833),
        (r"\mathbf{v}=\sin\theta", r"v=\mathrm{sin}\,\theta", 1),
        ("a+b=c", "a+b", 0.75),
        (r"\sqrt{x}+1", r"\frac{x}{", 0),
        ("a+b=c", "Sure:\n```latex\n$$a+b=c$$\n```", 1),
        ("a+b=c", "", 0),
        (r"\begin{pmatrix}a\\b\end{pmatrix}", r"\left(\begin{array}{c}a\\b\end{array}\right)", 1),
        (r"\text{面积}=s", r"\text{体积}=s", 0.75),
    ],
)
def test_known_values(tex, gold, prediction, expected):
    assert score("omnidocbench-formula", prediction, gold)["cdm"] == expected


def test_it_is_close_to_the_toolkit_on_its_demo(tex):
    toolkit = [0.95, 1, 0.9, 0.962, 1, 1, 0.75, 0.991, 0.783, 1, 0.963, 0.947, 1, 0.973, 0, 1]
    toolkit.append(0.821)
    file = real_data("omnidocbench-demo") / "predictions_formula.json"
    found, results = aggregates(load("omnidocbench", replay=file, cdm="on"))
    ours = [result.scores["cdm"] for result in results]
    assert found["exp_rate"] == ours.count(1) / 17
    # The toolkit fails on this one, a nearly right answer of three lines.
    assert (toolkit.pop(14), ours.pop(14) > 0.9) == (0, True)
    assert ours == pytest.approx(toolkit, abs=0.015)


def test_the_far_end_of_a_long_formula_counts(tex):
    assert cdm("a+" * 100 + "b" * 50, "a+" * 100 + "c" * 50) == (0.8, "")


def test_every_allowed_symbol_leaves_ink(tex):
    names = sorted(commands.SYMBOLS)
    rows = (" ".join(names[start : start + 20]) for start in range(0, len(names), 20))
    drawn = typeset(rewrite(r"\begin{array}{l}" + r"\\".join(rows) + r"\end{array}"))
    assert set(names) - set(drawn.tokens) == set()


def test_every_construct_can_be_typeset(tex):
    parts = [name + "{a}{b}" for name in (*commands.MARKS, *commands.WRAPPERS, *commands.SYNONYMS)]
    parts += [rf"\begin{{{name}}}{{l}}a&b\\c\end{{{name}}}" for name in commands.ARRAYS]
    parts += [r"\sqrt[3]{x}", r"{a\over b}", r"\not\in", r"\sum\limits_i^n", "f''", r"\Big\{"]
    for start in range(0, len(parts), 30):
        source = rewrite(
            r"\begin{array}{l}"
            + r"\\".join(" ".join(parts[row : row + 5]) for row in range(start, start + 30, 5))
        )
        assert typeset(source).tokens == source.tokens


FORBIDDEN = ["input", "include", "openin", "openout", "write", "immediate", "def", "csname", "let"]
FORBIDDEN += ["catcode", "special", "pdffiledump", "scantokens", "UseName", "loop", "directlua"]
PIECES = [f"\\{name}" for name in FORBIDDEN] + FORBIDDEN + ["^^5c", "\\", "{", "}", " ", "\n", "%"]
PIECES += [r"\begin{", r"\end{", r"\hspace{", r"\left", r"\not", r"\begin{array}", r"\\[", "]", "é"]


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_no_other_command_reaches_tex(latex):
    try:
        written = rewrite(latex).tex
    except Unusable:
        return
    used = set(re.findall(r"\\[a-zA-Z]+|\\.", written))
    assert not used & {f"\\{name}" for name in FORBIDDEN}
    assert set(re.findall(r"\\(?:begin|end)\{(.*?)\}", written)) <= {"array"}
    assert "^^" not in written
    assert written.isascii()


def test_an_answer_cannot_read_write_or_loop(tex, tmp_path):
    (tmp_path / "gold.tex").write_text("QQQQ")
    assert cdm("QQQQ", rf"\input{{{tmp_path}/gold.tex}}")[0] == 0
    cdm("x", rf"\immediate\openout1={tmp_path}/out \immediate\write18{{touch {tmp_path}/ran}}")
    assert [file.name for file in tmp_path.iterdir()] == ["gold.tex"]
    assert cdm("x", r"\def\a{\a}\a x") == (1, "")


def test_tex_itself_is_stopped_at_the_time_limit(tex, monkeypatch):
    monkeypatch.setattr("pytest_ocrbench.benchmarks.omnidocbench.cdm._SECONDS", 0.1)
    with pytest.raises(Unusable, match="took more than"):
        typeset(ColouredLatex(r"\def\a{\a}\a", ("x",)))


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ("x" * 6000, "more than 5,800 symbols"),
        (r"\begin{array}{l}" + "x" * 300 + r"\\x" * 200, "larger than A3"),
        (r"x\hspace{-9in}yyyy\hspace{9in}", "fall off the page"),
        ("{" * 5000, "nested more than"),
        (r"\hat" * 5000, "nested more than"),
        (r"\," * 500_000, "longer than"),
    ],
    ids=["symbols", "area", "width", "braces", "arguments", "length"],
)
def test_a_loop_scores_0_with_the_reason(tex, answer, why):
    value, hint = cdm("x", answer)
    assert value == 0
    assert why in hint


def test_missing_tex_is_an_error_only_where_cdm_is_wanted(programs, tmp_path):
    programs()
    data = write_files(tmp_path / "data", omni_files())
    assert aggregates(load("omnidocbench", data), lambda sample: "x")[0]["cdm"] is None
    for asked in ({"cdm": "on"}, {"gated": ["cdm"]}):
        with pytest.raises(InputError, match=r"needs the program pdflatex\. Install it: apt-get"):
            load("omnidocbench", data, **asked)
    with pytest.raises(InputError, match="needs the program pdflatex"):
        score("omnidocbench-formula", "x", "x")
    with pytest.raises(InputError, match="the thresholds have a limit on it"):
        load("omnidocbench", data, gated=["cdm"], cdm="off")


def test_a_tool_chain_that_breaks_during_the_run_is_an_error(tex, programs):
    check_tool_chain()
    pdftoppm = shutil.which("pdftoppm")
    folder = programs()
    (folder / "pdftoppm").symlink_to(pdftoppm)
    (folder / "pdflatex").write_text("#!/bin/sh\necho '! File upgreek.sty not found.'\nexit 1\n")
    (folder / "pdflatex").chmod(0o755)
    with pytest.raises(InputError, match=r"fails on a known formula .*upgreek\.sty not found"):
        cdm("w+7", "w+8")


def test_a_limit_turns_it_on_and_no_score_without_it_counts(tex, bench, pytester):
    pages = [omni_page("a.png", formula_pred="a+b"), omni_page("b.png", formula_pred="a+b")]
    (pytester.path / "p.json").write_text(json.dumps(pages))
    command = "--ocr-model=replay:p.json", "--ocr-benchmark=omnidocbench"
    assert "cdm" not in bench(*command).run["benchmarks"]["omnidocbench"]["aggregate"]
    pytester.makefile(".toml", thresholds="[omnidocbench.aggregate]\ncdm = { min = 0.8 }")
    (gate,) = bench(*command, "-k", "a/formula or gate").run["gates"]
    assert (gate["outcome"] != "passed", gate["value"]) == (True, 0.75)
