"""Every share, count and limit on the page is worked out again from the run file's JSON."""

import json
import random
import re
from collections import Counter
from urllib.parse import parse_qsl

import pytest
from triage_runs import benchmark_of, run_of
from triage_texts import OTHER, PROSE

from pytest_ocrbench.gates.calibrate import calibrate
from pytest_ocrbench.records import Sample
from pytest_ocrbench.report.markdown import markdown
from pytest_ocrbench.report.terminal import summary_lines
from pytest_ocrbench.stored.run_file import read_run, write_run
from pytest_ocrbench.stored.thresholds import Thresholds, with_accepted

OWN = """
[scans.by.shelf.c]
cer = { max = 0.02 }
[scans.regression]
wer = { tolerance = 0.001, by = ["shelf"] }
"""
ROWS = """() => [...document.querySelectorAll(".charts .slices tbody tr:has(.plot)")].map((row) => {
  const at = (selector, name) => row.querySelector(selector)?.getAttribute(name);
  const figure = row.closest("figure");
  return {
    metric: figure.querySelector("h2").textContent.split(" ")[1],
    axis: [...figure.querySelectorAll(".axis span")].map((tick) => +tick.textContent),
    cells: [...row.cells].map((cell) => cell.textContent.trim().replace(/\\s+/g, " ")),
    drawn: [at(".limit", "x1"), at(".new", "cx"), at(".old", "cx")],
    dot: at(".new", "class"),
  };
})"""
LIST = """async (address) => {
  await go(address);
  showMore(1000);
  return [...listBody.rows].map((row) => [...row.cells].map((cell) => cell.textContent));
}"""


def numbers(text):
    return [float(one) for one in re.findall(r"[-+]?\d[\d.]*", text.replace(",", " "))]


def swapped(text, count):
    return text.replace("e", "c", count)


def week(seed):
    """Damage of two kinds that don't meet, so that each one's edits are known."""
    draw, rows, planted = random.Random(seed), [], {}
    for n in range(36):
        shelf, gold = "abc"[n % 3], PROSE[: draw.randrange(500, 800)].strip()
        before = draw.randrange(4, 12)
        more = {"a": draw.randrange(-3, 3), "b": draw.randrange(0, 9), "c": 0}[shelf]
        added = f" {OTHER[: draw.randrange(40, 200)].strip()}" * (shelf == "c" and n < 12)
        sample = Sample(f"p{n}", None, gold, {"shelf": shelf})
        rows.append((sample, swapped(gold, before + more) + added, swapped(gold, before)))
        planted[sample.id] = Counter(misread=more, insertion=len(added))
    first = run_of(benchmark_of("scans", [(sample, old) for sample, _, old in rows]))
    limits = with_accepted(
        Thresholds(text=OWN), {"scans": calibrate(first.benchmarks["scans"], {})}
    )
    return run_of(benchmark_of("scans", rows), thresholds=limits), planted


@pytest.fixture(params=[0, 1])
def shown(request, show, tmp_path):
    run, planted = week(request.param)
    write_run(run, tmp_path / "run.json")
    stored = json.loads((tmp_path / "run.json").read_text())
    return show(read_run(tmp_path / "run.json")), stored, planted, run


def rises(stored, score, shelf=None):
    """Give each sample's new edits."""
    samples = stored["benchmarks"]["scans"]["samples"]
    return {
        one["id"]: one["counts"][score][0] - one["baseline"]["counts"][score][0]
        for one in samples
        if shelf in (None, one["slices"]["shelf"])
    }


def test_each_figure_is_the_files_with_the_limit_that_decided_in_all_views(shown):
    page, stored, _, run = shown
    body, seen = stored["benchmarks"]["scans"], set()
    terminal = " ".join(" ".join(text for text, _ in summary_lines(run, True, 200)).split())
    for row in page.evaluate(ROWS):
        name, count, _, course, spread, judgement = row["cells"]
        metric, part = row["metric"], None if name == "All samples" else ["shelf", name]
        changes = body["changes"]["slices"]["shelf"][name] if part else body["changes"]["aggregate"]
        old, new, low, high = (changes[metric][key] for key in ("old", "new", "low", "high"))
        assert int(count) == (body["slices"]["shelf"][name]["count"] if part else body["scored"])
        assert numbers(course) == pytest.approx([old, new][old == new :], abs=5e-4)
        assert numbers(spread) == pytest.approx([new - old, low, high] * (old != new), abs=5e-4)
        words = f"{metric} {course.replace('→', 'to')} {spread}"
        assert words in terminal
        assert words in " ".join(re.sub(r"[\\|]", "", markdown(run)).split())

        gates = [g for g in stored["gates"] if (g["metric"], g.get("slice")) == (metric, part)]
        order = ["failed", "inconclusive", "passed"]
        gate = min(gates, key=lambda one: order.index(one["outcome"]), default=None)
        if gate is None:
            continue
        assert row["dot"] == f"new {gate['outcome']}"
        assert judgement.split()[0] == gate["outcome"] or new < old
        by_tolerance = "past the tolerance" in gate["message"] or "max" not in gate
        limit = old + gate["tolerance"] if by_tolerance else gate["max"]
        written = (
            100 * gate["share"]
            if by_tolerance and "share" in gate
            else gate["tolerance"]
            if by_tolerance
            else limit
        )
        assert judgement.split()[1] == ("tolerance" if by_tolerance else "max")
        assert numbers(judgement) == [pytest.approx(written)]
        start, _, end = row["axis"]
        drawn = [at and start + (end - start) * float(at[:-1]) / 100 for at in row["drawn"]]
        assert drawn[1:] == pytest.approx([new, old], abs=1e-4)
        if (new > limit) == (gate["outcome"] != "passed"):
            assert drawn[0] == pytest.approx(limit, abs=1e-4)
            seen.add((gate["outcome"], by_tolerance))
        else:
            assert drawn[0] is None
    assert {("failed", True), ("failed", False), ("passed", False)} <= seen
    assert "inconclusive" in {outcome for outcome, _ in seen}


def test_each_share_is_of_one_total_that_the_file_gives(shown):
    page, stored, planted, _ = shown
    gates = {gate["id"]: gate for gate in stored["gates"]}
    gates["scans:regression"] = {"metric": "cer"}
    links = page.locator(":is(.findings, .causes) a").evaluate_all(
        "(links) => links.map((a) => [a.hash, (a.closest('.causes tr') ?? a).innerText])"
    )
    checked = 0
    for address, words in links:
        state = dict(parse_qsl(address[1:]))
        if (gate := gates.get(state["blame"], {})).get("metric") not in ("cer", "wer"):
            continue
        moves = rises(stored, gate["metric"], gate.get("slice", [None])[-1])
        worse = {name: move for name, move in moves.items() if move > 0}
        own = [name for name in worse if planted[name][state["cause"]] > 0]
        share = 100 * sum(map(worse.get, own)) / sum(worse.values())
        assert numbers(words) == [pytest.approx(share, abs=0.51), len(own)], words
        rows = page.evaluate(LIST, f"#blame={state['blame']}")
        shares = {name: 100 * move / sum(worse.values()) for name, move in worse.items()}
        assert {row[0]: numbers(row[-1])[0] for row in rows} == pytest.approx(shares, abs=0.051)
        checked += 1
    assert checked >= 4

    samples = stored["benchmarks"]["scans"]["samples"]
    errors = sum((Counter(one["causes"]) for one in samples), Counter())
    for row in page.locator(".causes:has-text('all error') tr:has(a)").all_inner_texts():
        cause = row.split()[0]
        count = sum(cause in one["causes"] for one in samples)
        assert numbers(row) == [
            pytest.approx(100 * errors[cause] / errors.total(), abs=0.51),
            count,
        ]
    listed = page.evaluate(LIST, "#")
    assert sum(sum(numbers(row[-1])) for row in listed) == pytest.approx(100, abs=1)


def test_each_count_is_the_files(shown):
    page, stored, planted, _ = shown
    moves, samples = rises(stored, "cer"), stored["benchmarks"]["scans"]["samples"]
    worse, better = ({n for n, move in moves.items() if sign * move > 0} for sign in (1, -1))
    counts = Counter(gate["outcome"] for gate in stored["gates"])
    counts += Counter(one["outcome"] for one in samples if one["outcome"] != "passed")
    counts += Counter(samples=len(samples), worse=len(worse), better=len(better))
    said = re.findall(r"(\d+) (\w+)", page.inner_text(".counts"))
    assert {word: int(count) for count, word in said} == counts
    assert f"{len(samples)} samples" in page.inner_text(".model")

    new, mended = numbers(page.inner_text(".balance").replace(",", ""))[:2]
    assert (new, -mended) == tuple(sum(map(moves.get, some)) for some in (worse, better))
    net = sum(one["misread"] for one in planted.values())
    assert page.locator(".confusions tr").first.inner_text().split()[-1] == f"+{net}"
    times = sum(n for one in samples for *pair, n in one["confusions"] if pair == ["e", "c"])
    assert page.inner_text(".causes:has-text('all error') .confusions tr").endswith(f"×{times}")

    rows = page.evaluate(LIST, "#")
    scores = {
        one["id"]: [one["baseline"]["scores"]["cer"], one["scores"]["cer"]] for one in samples
    }
    for name, outcome, _, _, score, _ in rows:
        assert numbers(score) == pytest.approx(scores[name][not moves[name] :], abs=5e-4)
        assert "to blame" not in outcome or name in worse
    assert {row[0] for row in page.evaluate(LIST, "#order=gain")} == better
    listed = page.locator("#about .gates .status").all_text_contents()
    assert listed == sorted(gate["outcome"] for gate in stored["gates"])

    name = max(moves, key=moves.get)
    page.evaluate("sample => go(linkTo({ sample }))", name)
    assert f"{moves[name]:.0f} edits new, 0 mended" in page.inner_text("#why")
