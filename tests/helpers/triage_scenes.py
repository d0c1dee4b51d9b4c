"""Runs that fail in ways which the headline does not explain."""

from functools import cache

from support import need_tesseract, real_data
from triage_runs import benchmark_of, run_of
from triage_texts import PROSE, misread

from pytest_ocrbench import evaluate
from pytest_ocrbench.records import Prediction, Sample

LOOP = " and the ships" * 12
BY_LANGUAGE = '[scans.regression]\ncer = { tolerance = 0.01, by = ["language"] }\n'
CUT = [f"German/{n:02}" for n in range(24, -1, -1)]
"""The pages that lost their ends, the worst first."""


def page(language, number, gold=PROSE):
    return Sample(f"{language}/{number:02}", None, gold, {"language": language})


@cache
def languages(gain=0.25):
    """Japanese improves by about `gain`, and 25 of 30 German pages lose their ends."""
    rows = []
    for n in range(30):
        german = (PROSE[: -40 - 3 * n], PROSE) if n < 25 else (PROSE, misread(PROSE, 0.1, n))
        rows.append((page("German", n), *german))
        rows.append((page("Japanese", n), misread(PROSE, 0.2, n), misread(PROSE, 0.2 + gain, n)))
    return benchmark_of("scans", rows)


@cache
def hidden_slice(gain=0.25, thresholds=BY_LANGUAGE):
    return run_of(languages(gain), thresholds=thresholds)


@cache
def only_loops():
    """Three short loops are little beside the misreadings of the others."""
    rows = [
        (page("Latin", n), PROSE + LOOP if n < 3 else misread(PROSE, 0.3, n)) for n in range(30)
    ]
    limits = "[scans.aggregate]\nloop_rate = { max = 0 }\ncer = { max = 0.9 }"
    return run_of(benchmark_of("scans", rows), thresholds=limits)


@cache
def two_benchmarks():
    """The one that comes last by name is far worse, and the first got better on the whole."""
    rows = [(page("Latin", n), PROSE[: 560 - n] if n else PROSE, PROSE) for n in range(12)]
    limits = (
        "[zeta.regression]\ncer = { tolerance = 0.01 }\n[zeta.aggregate]\nloop_rate = { max = 0 }"
    )
    return run_of(languages(), benchmark_of("zeta", rows), thresholds=BY_LANGUAGE + limits)


@cache
def refused_connections():
    def refused(number):
        return Prediction(error=f"request {number} failed: [Errno 111] Connection refused")

    rows = [(page("Latin", n), refused(n), PROSE) for n in range(12)]
    limits = "[scans.regression]\ncer = { tolerance = 0.01 }"
    return run_of(benchmark_of("scans", rows), thresholds=limits)


def some_baseline_errors():
    """The baseline has no answer for the 2 pages that are now read worst."""
    rows = [(page("Latin", n), PROSE[:-80], PROSE[:-20]) for n in range(28)]
    rows += [(page("Latin", n), PROSE[:200]) for n in (28, 29)]
    limits = "[scans.regression]\ncer = { tolerance = 0.01 }"
    return run_of(benchmark_of("scans", rows), thresholds=limits)


@cache
def read_by_tesseract(folder, lang, limit=None):
    need_tesseract(*lang.split("+"))
    data, options = {"scans": real_data(folder)}, {"lang": lang}
    run = evaluate("tesseract", data, model_options=options, limit=limit, cache=None)._run
    return [(one.sample, one.prediction.text) for one in run.benchmarks["scans"].results]


def real_arabic():
    return read_by_tesseract("muqtabas-arabic-pages", "ara", 4)


def real_latin():
    """Fraktur, and receipts, whose gold is in capitals."""
    prints = read_by_tesseract("ocrd-page-prints/data/clauren_mimil_1815", "frk")
    return [*prints, *read_by_tesseract("sroie-receipts", "eng", 6)]
